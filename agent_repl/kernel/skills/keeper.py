"""Runs round each statement of a cell: restores what it needs, and notes what it makes."""

from __future__ import annotations

import ast
import builtins
import sys
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial

from agent_repl.kernel.cells import CALL_HOOK, CLASS_HOOK, Run, Statement
from agent_repl.kernel.effects import Watch, around_users_imports
from agent_repl.kernel.names import words_in_strings
from agent_repl.kernel.skills import clock, code_names, describe, kinds
from agent_repl.kernel.skills.address import Address
from agent_repl.kernel.skills.blame import failed_skills
from agent_repl.kernel.skills.default_database import DefaultDatabase
from agent_repl.kernel.skills.discovery import Discovery
from agent_repl.kernel.skills.ledger import Ledger
from agent_repl.kernel.skills.loader import Loader
from agent_repl.kernel.skills.mending import Mending
from agent_repl.kernel.skills.own_modules import OwnModules
from agent_repl.kernel.skills.places import Made, Place, Step, Variable
from agent_repl.kernel.skills.probes import probed_names
from agent_repl.kernel.skills.saving import Saving
from agent_repl.kernel.skills.scope_set_up import ScopeSetUp
from agent_repl.kernel.skills.set_up_watch import SetUpWatch
from agent_repl.kernel.skills.steady_calls import is_steady
from agent_repl.kernel.skills.threads import Threads
from agent_repl.kernel.skills.tracker import Tracker

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from types import ModuleType
    from typing import Any

    from agent_repl.kernel.skills.restoration import Restoration

MOST_CALLS = 5  # recorded for one skill, by one kernel
SLOWEST_CALL = 0.02  # CPU seconds: each redefinition runs it again, many times slower


class Cell:
    """What the running cell has done so far.

    `redefined` has each skill that replaces an earlier one, with the address of that.
    `steady_calls` are those of `calls` that would give the same result if they were made again now.
    """

    def __init__(self, scope: str = "") -> None:
        self.scope = scope
        self.bound: set[str] = set()
        self.used: set[Address] = set()
        self.ran: dict[Address, str] = {}  # the skills that it called, each with its error if any
        self.redefined: dict[Address, Address] = {}
        self.calls: list[list[str]] = []
        self.steady_calls: list[list[str]] = []


class Keeper:
    """The hook round each statement, which owns the kernel's parts for restoring and recording.

    `on_return` is told of each restoration, and `shield` holds Ctrl-C back while it records.
    """

    def __init__(
        self,
        main: ModuleType,
        on_return: Callable[[Restoration, list[Address]], object],
        shield: Callable[[], AbstractContextManager[object]],
    ) -> None:
        self.ledger = Ledger(main)
        self.saving = Saving(self.ledger)
        self.database = DefaultDatabase(self.ledger, self.saving)
        self.modules = OwnModules(self.ledger)
        self.threads = Threads(self.ledger)
        self.set_up = ScopeSetUp(self.ledger, self.database, self.modules)
        self.loader = Loader(self.ledger, self.saving, self.set_up, self._returned)
        self.mending = Mending(self.ledger, self.loader)
        self.cell = Cell()
        self.found_by_name: list[Place] = []  # in mid-statement, as for pickle.load
        self.running: Step | None = None
        self._on_return = on_return
        self._shield = shield
        self._calls: dict[int, str] = {}
        self._results: list[tuple[int, str]] = []
        self._calls_recorded: dict[str, int] = {}
        vars(builtins).update({CLASS_HOOK: self._class_hook, CALL_HOOK: self._call_hook})
        around_users_imports(self.modules.importing)

    def around(self, statement: Statement) -> AbstractContextManager[Run]:
        if statement.names.mentioned:
            return self._around(statement)
        return nullcontext(Run(self.ledger.namespace(self.cell.scope)))

    def prepare(self, statement: Statement, scope: str) -> list[Place]:
        """Restore what it names, and return all that it can reach."""
        self.database.expect(statement.names.mentioned)
        if isinstance(statement.node, ast.Delete):
            self._stand_in_for_deleted(statement, scope)
        needed = code_names.needed_by(statement, scope)
        return self.loader.load(
            needed,
            self._may_be_skills(statement, scope, needed),
            partial(words_in_strings, statement.program),
            makes_calls=statement.makes_calls and not code_names.only_defines(statement),
        )

    def _may_be_skills(
        self, statement: Statement, scope: str, needed: list[Address]
    ) -> list[Address]:
        """The globals that it reads without binding, which may mean another conversation's skill.

        A function's body is tied to such a skill as it is defined, unless its scope has the name.
        """
        probed = probed_names(statement)
        borrowed = (
            Address.of(scope, name) for name in statement.names.borrowed if name not in probed
        )
        is_in_scope = self.loader.has if scope else self.ledger.known.__contains__
        return [address for address in borrowed if address in needed or not is_in_scope(address)]

    def _returned(self, restoration: Restoration, named: list[Address]) -> None:
        self.database.after_replay()
        self.modules.after_replay()
        self._on_return(restoration, named)

    @contextmanager
    def _around(self, statement: Statement) -> Iterator[Run]:
        ledger, cell = self.ledger, self.cell
        target = None if cell.scope else self.mending.target(statement)
        scope = target.scope if target else cell.scope
        if target:
            self.mending.lend(statement, scope, cell.bound)
        reached, cell.steady_calls = self.prepare(statement, scope), []
        self._note_use(statement, scope)
        run, step = Run(ledger.namespace(scope)), Step(statement, scope)
        if handed := ledger.reach(self.set_up.log.handed)[0]:
            step.bystanders = {*handed} - {*ledger.reach(code_names.needed_by(statement, scope))[0]}
        tracker = Tracker(ledger, step, reached)
        self.saving.note_digests(tracker.written)
        settings = SetUpWatch(ledger, self.set_up, step, tracker)
        self._calls, self._results = describe.plain_calls(statement, run.namespace), []
        self.running, self.found_by_name = step, []
        main, watch = sys.modules["__main__"], Watch()
        tracker.links.count()
        began, began_thinking = clock.seconds(), clock.cpu_seconds()
        try:
            if scope:
                sys.modules["__main__"] = ledger.scopes[scope]  # where dataclasses look names up
            with watch:
                yield run
        except BaseException as error:
            step.raised = type(error)
            cell.ran |= failed_skills(error, ledger)
            raise
        finally:
            step.seconds, step.value = clock.seconds() - began, run.value
            step.cpu_seconds = clock.cpu_seconds() - began_thinking
            with self._shield():
                self.running = None
                if scope:
                    sys.modules["__main__"] = main
                tracker.written += self.found_by_name
                try:
                    self._note(step, tracker, watch, settings, target)
                except Exception as error:  # looking at an object can run any of its code
                    tracker.give_up(
                        f"could not be recorded ({type(error).__name__}: {error})"[:300]
                    )
                step.value = None
        # A result that was never shown may be a secret from a file, so it stays out of the record.
        is_private = any(it.origin.private for it in reached if not _is_code(it))
        if step.cpu_seconds < SLOWEST_CALL and not (watch.effects or watch.read or is_private):
            calls = self._new_calls(statement, scope)
            cell.calls += calls
            if calls and not self.modules.just_changed and is_steady(step, tracker, watch):
                cell.steady_calls = calls

    def _note(
        self,
        step: Step,
        tracker: Tracker,
        watch: Watch,
        settings: SetUpWatch,
        target: Address | None,
    ) -> None:
        tracker.links.count_again()
        had_skills = self._skills_at(step)
        settings.note_registered(watch)
        tracker.finish(watch)
        self._note_bound(step, tracker.bound, had_skills, target)
        settings.note_settings(watch)
        self.database.note_use(step, tracker, watch)
        self.threads.note_use(step, tracker, watch)
        self.modules.note_use(step, watch, tracker)
        settings.note_statement(watch, self.modules.set_up)

    def _stand_in_for_deleted(self, statement: Statement, scope: str) -> None:
        """A variable need not be restored to be deleted."""
        for address in (Address.of(scope, name) for name in statement.names.deleted):
            if address not in self.ledger.places and self.loader.has(address):
                variable = self.ledger.variable(address)
                variable.namespace[address.name] = None
                Discovery(self.ledger).refresh(variable)

    def _skills_at(self, step: Step) -> set[Address]:
        """The globals that the statement binds, and that may have been skills before."""
        addresses = step.addresses(step.statement.names.bound)
        variables = (
            it for it in map(self.ledger.places.get, addresses) if isinstance(it, Variable)
        )
        unloaded = (it for it in addresses if it not in self.ledger.places)
        return {it.address for it in variables if it.skill and it.recorded} | {
            it for it in unloaded if it in self.ledger.known or not it.is_own
        }

    def _note_use(self, statement: Statement, scope: str) -> None:
        names = statement.names
        for name in names.read if isinstance(statement.node, ast.Expr) else names.now:
            if address := self._skill_address(name, scope):
                self.cell.used.add(address)
                if statement.makes_calls and statement.may_act:
                    self.cell.ran.setdefault(address, "")
                if not (scope or address.is_own):
                    self.mending.seen[name] = address

    def _note_bound(
        self, step: Step, bound: list[Variable], had_skills: set[Address], target: Address | None
    ) -> None:
        for variable in bound:
            address = variable.address
            self.ledger.notes.pop(address, None)
            self.loader.forget_failures()
            refines = variable.name in self.cell.bound or variable.name in step.statement.names.now
            replaced = self.mending.follow(variable, refines=refines)
            if address.is_own:
                self.cell.bound.add(variable.name)
            if address == target:
                self.mending.share(variable, Address.of("", variable.name))
                self.ledger.notes.pop(Address.of("", variable.name), None)
                self.cell.used.add(address)
            if variable.skill and (replaced or address in had_skills):
                self.cell.redefined[address] = replaced or address
        for place in [it for it in self.ledger.dirty if isinstance(it, Made)] if bound else ():
            links = (self.ledger.places.get(it) for it in place.uses)
            self.ledger.dirty |= {it: None for it in links if isinstance(it, Variable) and it.link}

    def _new_calls(self, statement: Statement, scope: str) -> list[list[str]]:
        calls: list[list[str]] = []
        for number, result in self._results:
            name = statement.calls[number][0]
            count = self._calls_recorded[name] = self._calls_recorded.get(name, 0) + 1
            if count <= MOST_CALLS and (address := self._skill_address(name, scope)):
                calls.append([address, self._calls[number], result])
        return calls

    def _skill_address(self, name: str, scope: str) -> Address | None:
        variable = self.ledger.places.get(Address.of(scope, name))
        if not isinstance(variable, Variable):
            return None
        return variable.link or (variable.address if variable.skill else None)

    def _call_hook(self, number: int, result: object) -> object:
        is_cell = self.running and sys._getframe(1).f_code is self.running.statement.program
        if is_cell and number in self._calls and (text := describe.literal(result)):
            self._results += [(number, text)] * (result is not None)
        return result

    def _class_hook(self) -> Callable[[Any], Any]:
        """A decorator that sees a top-level statement's class before any other does."""
        step = self.running
        if not step or sys._getframe(1).f_code is not step.statement.program:
            return lambda made: made

        def note(made: Any) -> Any:
            if isinstance(made, type) and step.statement.makes_calls:
                from agent_repl.kernel.skills.class_constants import with_constants

                step.source, constants = with_constants(step.source, made)
                for name in constants:
                    constant = Variable(Address.of(step.scope, name), constants)
                    Discovery(self.ledger).refresh(constant)
                    step.inputs[constant], step.has_constants = constant.snapshot, True
            return made

        return note


def _is_code(place: Place) -> bool:
    return isinstance(place, Variable | Made) and kinds.is_code(place.value)
