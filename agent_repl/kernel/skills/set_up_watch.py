"""Sees what one statement does to the process and its libraries, and has that recorded."""

from __future__ import annotations

import ast

from agent_repl.kernel.skills import code_names, kinds, process, set_up, sharing, state
from agent_repl.kernel.skills.discovery import Discovery
from agent_repl.kernel.skills.library_state import LibraryState, packages_changed_by
from agent_repl.kernel.skills.origins import Origin, origin_of
from agent_repl.kernel.skills.places import Made
from agent_repl.kernel.skills.possible_set_up import orders_of, possible_set_up
from agent_repl.kernel.skills.quiet_set_up import CONTEXT_CALLS, SWITCHES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from agent_repl.kernel.effects import Watch
    from agent_repl.kernel.skills.address import Address
    from agent_repl.kernel.skills.ledger import Ledger
    from agent_repl.kernel.skills.places import Step
    from agent_repl.kernel.skills.scope_set_up import ScopeSetUp
    from agent_repl.kernel.skills.tracker import Tracker

SLOWEST = 2.0  # seconds, for a statement that is replayed
HELD = ("library", "container")  # the kinds of object that a library may hold on to


class SetUpWatch:
    """The settings and the libraries' state from just before a statement, to compare afterwards."""

    def __init__(self, ledger: Ledger, record: ScopeSetUp, step: Step, tracker: Tracker) -> None:
        self._ledger = ledger
        self._record = record
        self._step = step
        self._tracker = tracker
        self._settings = process.Settings(may_seed="seed" in tracker.mentions)
        code = tracker.code if code_names.runs_calls(step.statement) else {}
        self._libraries = LibraryState(code, tracker.written)
        self._objects: dict[Address, dict[str, Any]] = {}
        self._changed_settings = False  # other than the environment, which a replay puts back

    def note_registered(self, watch: Watch) -> None:
        """A copy of an object that a library has registered would be a stranger to it."""
        step = self._step
        if not (watch.effects or step.raised):
            gained = [it for it in self._tracker.links.gained if not sharing.is_table(it)]
            may_hold = step.statement.names.bound or gained
            step.registered = self._libraries.newly_held() if may_hold else {}
            if gained and (packages := self._named_by_form()):  # it may lie too deep to be seen
                step.registered |= {id(it.value): packages[0] for it in gained}
            self._objects = self._record.log.quiet.find_objects(step, self._tracker.mentions)

    def note_settings(self, watch: Watch) -> None:
        ledger, step = self._ledger, self._step
        for address, values in self._settings.changes(ledger):
            variable = ledger.variable(address)
            if address.name != process.ENVIRONMENT:
                self._changed_settings = True
            elif not watch.read and CONTEXT_CALLS & self._tracker.mentions:
                # A patch notes the environment as it starts, and puts that back as it stops.
                variable.namespace.setdefault(address.name, {})
                Discovery(ledger).refresh(variable)
                step.inputs[variable] = variable.snapshot
                step.origin |= Origin(private="was read from the environment")
            else:
                self._changed_settings = True
            variable.namespace[address.name] = variable.namespace.get(address.name, {}) | values
            variable.origin = Origin(private="is a setting")
            Discovery(ledger).refresh(variable)
            ledger.dirty[variable] = None
            if address.name in process.READ_BY_KEY:
                can_repeat = not (watch.effects or step.raised or step.large_inputs)
                can_repeat &= step.seconds < SLOWEST
                can_repeat &= not any(place.origin.files for place in step.inputs)
                origin = step.origin | origin_of(watch)
                self._record.log.add_source(
                    step, address.name, {*values}, origin, can_repeat=can_repeat
                )

    def note_statement(self, watch: Watch, own_modules: list[str]) -> None:
        """If it is set-up. It is known to be so for these modules of the user's."""
        step, log = self._step, self._record.log
        orders = orders_of(step, self._tracker)
        if not step.raised and (step.statement.names.now or own_modules):
            self._note_set_up(watch, own_modules, [it.package for it in orders])
        is_plain = not (watch.effects or step.raised or step.is_set_up or step.problem)
        # Settings are data. A replay would put an old value over the one that was stored.
        may_repeat = is_plain and not (watch.read or self._changed_settings)
        call, namespace = None, self._ledger.namespace(step.scope)
        if not (log.was_last(step) or self._objects):
            call = possible_set_up(step, self._tracker, namespace, orders, may_repeat=may_repeat)
        if call and "text" in call and (others := self._also_changed() - {call["package"]}):
            call["others"] = sorted({*others, *call.get("others", ())})
        log.quiet.note(step, self._tracker, self._objects, call)
        if call and "at" in call:
            log.keep(step)

    def _note_set_up(self, watch: Watch, own_modules: list[str], ordered: list[str]) -> None:
        step, statement = self._step, self._step.statement
        packages = self._by_form(watch) or [name.partition(".")[0] for name in own_modules]
        made = (it for it in map(self._ledger.places.get, step.makes) if isinstance(it, Made))
        held = {it.address: id(it.value) for it in made if it.kind in HELD}
        held = {
            address: identity for address, identity in held.items() if identity in step.registered
        }
        packages = packages or [*map(step.registered.__getitem__, held.values())]
        packages = packages or self._by_state(watch)
        draws = set_up.has_figures() and set_up.may_draw(statement, self._tracker.mentions)
        if packages := [name for name in packages if not (draws and name in set_up.DRAWERS)]:
            # One that opens a log is replayed too: it is stopped if it would do more than that.
            only_opens = watch.effects <= {"file"} and watch.written <= watch.held
            can_repeat = only_opens and step.seconds < SLOWEST and not draws
            can_repeat &= not any(name in set_up.NEVER_REPEATED for name in packages)
            can_repeat &= not ("duckdb" in packages and set_up.has_temporary_table(step.source))
            crosses = self._registers_code() and not step.origin.private
            packages += [*ordered, *self._also_changed()]
            self._record.log.add(step, packages, [*held], can_repeat=can_repeat, crosses=crosses)
            step.registered = {}

    def _also_changed(self) -> set[str]:
        """What a started mock has patched must not bring it into another conversation."""
        if SWITCHES & self._step.statement.names.mentioned:
            return set()
        return packages_changed_by(self._tracker.code, self._tracker.written)

    def _named_by_form(self) -> list[str]:
        namespace, parts = self._ledger.namespace(self._step.scope), self._step.statement.parts()
        return [it for part in parts for it in set_up.library_set_up(part, namespace)]

    def _by_form(self, watch: Watch) -> list[str]:
        step, statement = self._step, self._step.statement
        namespace, packages = self._ledger.namespace(step.scope), self._named_by_form()
        # With a figure open, any call that returns nothing may have drawn.
        did_more = (
            watch.effects or self._tracker.changed or step.large_inputs or set_up.has_figures()
        )
        if packages or did_more or step.seconds >= SLOWEST:
            return packages
        return [*filter(None, [set_up.library_order(statement.node, namespace, step.value)])]

    def _by_state(self, watch: Watch) -> list[str]:
        """A statement that changes a replayed object is in its history, or must not be."""
        statement, reached = self._step.statement, {*self._tracker.written} - self._step.bystanders
        for made in (it for it in reached if isinstance(it, Made) and it.kind == "library"):
            is_followed = made.is_backed or made.skipped or self._step.address in made.history
            if is_followed or watch.effects or state.is_database(made.value):
                return []
        gives_nothing = isinstance(statement.node, ast.Expr) and self._step.value is None
        is_direct = len(self._tracker.code) == 1 and "print" not in statement.names.now
        return self._libraries.changed(is_order=gives_nothing and is_direct and not watch.effects)

    def _registers_code(self) -> bool:
        statement, namespace = self._step.statement, self._ledger.namespace(self._step.scope)
        is_decorated = isinstance(statement.node, ast.FunctionDef | ast.ClassDef)
        return is_decorated or any(kinds.is_skill(namespace.get(name)) for name in statement.passed)
