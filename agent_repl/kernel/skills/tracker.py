"""Notes in the ledger what a statement has bound and changed, and where its data came from."""

from __future__ import annotations

import ast
import os

from agent_repl.kernel.skills import chance, code_names, describe, imports, kinds, process, sharing
from agent_repl.kernel.skills.address import Address
from agent_repl.kernel.skills.discovery import Discovery, is_declaration
from agent_repl.kernel.skills.histories import Histories
from agent_repl.kernel.skills.origins import NOWHERE, Origin, origin_of
from agent_repl.kernel.skills.places import ABSENT, Made, Place, Variable, link_sharers
from agent_repl.kernel.skills.writes import writes_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from agent_repl.kernel.effects import Watch
    from agent_repl.kernel.skills.ledger import Ledger
    from agent_repl.kernel.skills.places import Step

ASKS_IF_THERE = frozenset(["exists", "is_file", "isfile"])
LONGEST_SOURCE = 300
SLOWEST_REREAD = 5.0


class Tracker:
    """Follows one statement, which can reach the places in `reached`, from just before it runs.

    Afterwards, `bound` are the variables that it bound or deleted, and `changed` all that differ.
    """

    def __init__(self, ledger: Ledger, step: Step, reached: list[Place]) -> None:
        self._ledger = ledger
        self._step = step
        self._reached = reached
        self._identities = self._identities_now()
        made = [it for it in reached if isinstance(it, Made)]
        self.code = {code: statement for it in made for code, statement in it.code.items()}
        self.code[step.statement.program] = step.statement
        self.mentions = {it for code in self.code for it in code_names.names_in(code).mentioned}
        self.written = [it for it in reached if not (it.snapshot.large and self._only_reads(it))]
        self.bound: list[Variable] = []
        self.changed: list[Place] = []
        for place in reached:
            self._take_input(place)
        if step.statement.may_act:
            sharing.join_inputs(step, ledger)

    def finish(self, watch: Watch) -> None:
        ledger, step = self._ledger, self._step
        imports.note_submodules(step.statement, ledger.submodules)
        self.bound = self._find_bound()
        for variable in self.bound:
            self._note_binding(variable)
        held_before = {
            made for place in (*self.bound, *self._reached) for made in place.snapshot.made
        }
        named = filter(None, map(ledger.places.get, step.addresses(step.statement.names.bound)))
        mates = (mate for variable in self.bound for mate in variable.mates)
        places = list(dict.fromkeys([*self.bound, *self.written, *named, *mates]))
        step.is_repeatable = not (watch.effects or chance.NAMES & self.mentions)
        roots = [it for it in places if isinstance(it, Variable) and it.value is not ABSENT]
        discovery = Discovery(ledger, step, roots)
        is_function = is_declaration(step.statement.node) and not step.statement.has_class
        discovery.functions_by_step = is_function and not (watch.effects or step.problem)
        libraries = [it for it in places if isinstance(it, Made) and it.kind == "library"]
        self.changed = [it for it in places if it not in libraries and self._refresh(it, discovery)]
        step.origin = self._origin(watch)
        self._follow_objects(watch, discovery, places, libraries)
        self._spread_origin(watch, discovery.found)
        sharing.suspect_in_large(places, self.changed)
        link_sharers([*places, *discovery.found, *self._reached])
        for place in [*self.changed, *discovery.found]:
            ledger.dirty |= dict.fromkeys([place, *place.mates])
        for place in places:
            if place.snapshot.large:
                ledger.dirty |= dict.fromkeys([place, *place.mates])
        if step.address in ledger.steps:
            self._check_large_inputs()
        if held_before - {made for it in places for made in it.snapshot.made}:
            ledger.release_unused()

    def _follow_objects(
        self, watch: Watch, discovery: Discovery, places: list[Place], libraries: list[Made]
    ) -> None:
        histories = Histories(self._ledger, self._step, watch, answers=self._answers())
        older = [it for it in places if isinstance(it, Made)]
        looks = [histories.extend(made) for made in older]
        self.changed += [made for made in libraries if discovery.refresh(made)]
        self._ledger.dirty |= dict.fromkeys(libraries)
        if not (watch.effects or self._step.problem or self._step.raised):
            self.changed += sharing.adopt_split(self._ledger, discovery, self.bound, places)
        done = 0
        while done < len(discovery.found) or looks:
            for made in discovery.found[done:]:
                done += 1
                looks.append(histories.begin(made))
                discovery.refresh(made)
            if not (watch.effects or self._step.problem or self._step.raised):
                results = self.bound if self._step.statement.makes_calls else []
                inside = [it.ids for it in looks if it]
                self.changed += sharing.adopt_held(inside, discovery, results, places)
            looks = []

    def _refresh(self, place: Place, discovery: Discovery) -> bool:
        """Return whether it has changed. For a large value, that goes by the statement's form."""
        is_new = discovery.refresh(place) or place in self.bound
        if not place.snapshot.large:
            place.may_hold, place.is_huge = set(), False
            return is_new
        if place in self.bound:
            place.may_hold, place.is_huge = set(), False
        elif not self._writes(place, surely=True):
            return False
        if not sharing.is_table(place):
            place.may_hold |= {it for it in self._reached if isinstance(it, Made)}
        return True

    def _take_input(self, place: Place) -> None:
        step = self._step
        if isinstance(place, Made) and (place.kind == "library" or place.snapshot.form == {}):
            return
        step.inputs[place] = place.snapshot
        if place.snapshot.large and isinstance(place, Variable):
            step.large_inputs[place] = place.value
        elif place.snapshot.large or place.snapshot.problem:
            del step.inputs[place]  # the statement may well not need it

    def _check_large_inputs(self) -> None:
        """They are stored as they are at the end of the cell, so they must not change before."""
        for step in self._ledger.steps.values():
            for place, value in step.large_inputs.items():
                if isinstance(place, Variable) and place in self.changed and place.value is value:
                    step.problem = (
                        f"cannot be stored, and was made from {place.name}, since changed"
                    )

    def _find_bound(self) -> list[Variable]:
        ledger, after = self._ledger, self._identities_now()
        names = [
            Address.of(scope, name)
            for scope, identities in after.items()
            if identities != (before := self._identities.get(scope, {}))
            for name in {**before, **identities}
            if before.get(name) != identities.get(name) and kinds.is_variable(name)
        ]
        # What a restore has bound in mid-statement is in the ledger already.
        return [it for it in map(ledger.variable, names) if it.identity != id(it.value)]

    def _note_binding(self, variable: Variable) -> None:
        step, statement = self._step, self._step.statement
        variable.link, variable.fixed_form, variable.reread = None, None, None
        is_named = variable.address.scope == step.scope and variable.name in statement.names.bound
        variable.source = statement.text * (is_named and len(statement.text) <= LONGEST_SOURCE)
        value = variable.value
        if value is ABSENT:
            variable.skill = None
        elif is_named or not (variable.skill and kinds.is_skill(value)):
            variable.skill = describe.skill(variable.name, value, statement) if is_named else None
        if (form := is_named and describe.literal_form(value, statement)) or (
            form := imports.import_form(variable.name, value, statement)
        ):
            variable.fixed_form = form, value

    def _origin(self, watch: Watch) -> Origin:
        inherited, more = NOWHERE, []
        for place in self._reached:
            if isinstance(place, Made) and place.is_backed:  # it reads its file as that is now
                inherited |= place.origin.without_files()
                more += [it for it in place.origin.files if "*" not in it]
            else:
                inherited |= place.origin
        if not (self.changed or self._step.address in self._ledger.steps or self._has_objects()):
            return inherited  # nothing that it read is kept
        if ASKS_IF_THERE & self.mentions:
            more += self._missing_files()
        if {"environ", "getenv"} & self.mentions and process.has_own_environment(self._ledger):
            inherited |= Origin(private="was read from the environment")
        return inherited | origin_of(watch, more)

    def _has_objects(self) -> bool:
        return any(isinstance(it, Made) and it.kind in ("library", "class") for it in self._reached)

    def _missing_files(self) -> Iterator[str]:
        """`load(PATH) if exists(PATH) else []` depends on that file, though it opened none."""
        values = (it.value for it in self._reached if isinstance(it, Variable))
        texts = [os.fspath(it) for it in values if type(it) is str or isinstance(it, os.PathLike)]
        for text in [*texts, *(it for code in self.code for it in code_names.strings_in(code))]:
            looks_like_one = len(text) < 200 and text.isprintable() and "://" not in text
            if (
                looks_like_one
                and os.path.splitext(text)[1][1:].isalnum()
                and not os.path.exists(text)
            ):
                yield os.path.abspath(text)

    def _spread_origin(self, watch: Watch, found: list[Made]) -> None:
        step = self._step
        for place in self.changed:
            if isinstance(place, Variable) and place.snapshot.form:
                is_number = "literal" in place.snapshot.form and not place.fixed_form
                place.origin = (
                    step.origin if is_number else imports.origin_of_module(place.snapshot.form)
                )
            elif place in self.bound:
                place.origin = step.origin
            elif not (isinstance(place, Made) and place.kind == "library"):
                place.origin |= step.origin
            if isinstance(place, Variable):
                can_repeat = not (watch.effects or step.raised or step.problem or step.large_inputs)
                is_loading = (
                    place in self.bound and place.origin.files and step.seconds < SLOWEST_REREAD
                )
                place.reread = None
                if can_repeat and is_loading and self._is_sole_source():
                    place.reread, self._ledger.steps[step.address] = step.address, step
        for made in found:
            made.origin |= imports.origin_of_code(made.code.values())
        for place in self._ledger.places.values() if watch.written else ():
            is_ours = place.address.scope == step.scope or place in self._reached or place in found
            if is_ours and (origin := place.origin.restamped(watch.written)) is not place.origin:
                place.origin = origin
                self._ledger.dirty[place] = None

    def _is_sole_source(self) -> bool:
        """Whether running the statement again reads all that its result depends on."""
        return not any(it.origin.files or it in self.changed for it in self._reached)

    def _answers(self) -> bool:
        step = self._step
        if "print" in step.statement.names.now or isinstance(step.statement.node, ast.Assert):
            return True
        values = [it.value for it in self.bound if it.snapshot.data or it.snapshot.large]
        values += [it.value for it in self.bound if "literal" in (it.snapshot.form or ())]
        if isinstance(step.statement.node, ast.Expr):
            return kinds.is_plain_result(step.value)
        return isinstance(step.statement.node, ast.Assign) and bool(values)

    def _only_reads(self, place: Place) -> bool:
        return sharing.is_table(place) and not place.mates and not self._writes(place, surely=False)

    def _writes(self, place: Place, *, surely: bool) -> bool:
        if not isinstance(place, Variable):
            return not surely
        if not surely and not code_names.INDIRECT.isdisjoint(self.mentions):
            return True
        found = (writes_of(it) for it in set(self.code.values()) if it)
        return any(place.name in (it.changes if surely else it.may_change) for it in found)

    def _identities_now(self) -> dict[str, dict[str, int]]:
        namespaces = ((scope, dict(vars(it))) for scope, it in self._ledger.scopes.items())
        return {scope: dict(zip(it, map(id, it.values()), strict=True)) for scope, it in namespaces}
