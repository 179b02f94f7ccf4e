"""Notes in the ledger what a statement has bound and changed, and where its data came from."""

from __future__ import annotations

import ast

from agent_repl.kernel.skills import chance, code_names, describe, imports, kinds, sharing
from agent_repl.kernel.skills.address import Address
from agent_repl.kernel.skills.discovery import Discovery, is_declaration
from agent_repl.kernel.skills.hidden_links import HiddenLinks
from agent_repl.kernel.skills.histories import Histories
from agent_repl.kernel.skills.places import ABSENT, Made, Place, Variable, link_sharers
from agent_repl.kernel.skills.provenance import Provenance
from agent_repl.kernel.skills.snapshot import Snapshot
from agent_repl.kernel.skills.writes import Writes, writes_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from agent_repl.kernel.effects import Watch
    from agent_repl.kernel.skills.inspection import Contents
    from agent_repl.kernel.skills.ledger import Ledger
    from agent_repl.kernel.skills.places import Step

LONGEST_SOURCE = 300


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
        self.written = list(reached)
        self._only_read: set[Place] = set()
        self._in_doubt: set[Place] = set()  # reading them may change them
        self._is_inert = False
        if any(it.snapshot.large for it in reached):
            self._pass_over_large()
        self.bound: list[Variable] = []
        self.changed: list[Place] = []
        for place in reached:
            self._take_input(place)
        if step.statement.may_act:
            sharing.join_inputs(step, ledger)
        self.links = HiddenLinks(ledger, step, reached)

    def finish(self, watch: Watch) -> None:
        """Call it once the statement has run."""
        ledger, step = self._ledger, self._step
        step.is_repeatable = not (watch.effects or chance.NAMES & self.mentions)
        self._note_bindings()
        held_before = _objects_in([*self.bound, *self._reached])
        places = self._may_have_changed()
        discovery = self._new_discovery(watch, places)
        # A library's object shows its changes only to `_follow_objects`, which needs the origin.
        libraries = [made for made in places if isinstance(made, Made) and made.kind == "library"]
        data = [place for place in places if place not in libraries]
        self.changed = [place for place in data if self._refresh(place, discovery)]
        self.links.tell_of_broken(self.changed, self._changes)

        provenance = Provenance(ledger, step, self._reached, self.code)
        is_kept = bool(self.changed or libraries or step.address in ledger.steps)
        step.origin = provenance.origin(watch, is_kept=is_kept)
        self._follow_objects(watch, discovery, places, libraries)
        provenance.spread(watch, self.bound, self.changed, discovery.found)

        sharing.suspect_in_large(places, self.changed)
        link_sharers([*places, *discovery.found, *self._reached])
        self._mark_for_saving(places, discovery.found)
        if held_before - _objects_in(places):
            ledger.release_unused()

    def may_fill_table(self) -> bool:
        values = (place.value for place in self._reached if isinstance(place, Variable))
        return code_names.may_fill_table(self.code, values)

    def give_up(self, problem: str) -> None:
        """What the statement may have changed must not come back as it was before."""
        for place in [*self.bound, *self.changed]:
            place.snapshot, place.mates, place.is_huge = Snapshot(problem=problem), set(), False
            self._ledger.dirty[place] = None

    def _note_bindings(self) -> None:
        imports.note_submodules(self._step.statement, self._ledger.submodules)
        self.bound = self._find_bound()
        for variable in self.bound:
            self._note_binding(variable)
        if self._is_inert and self._binds_only_atoms():  # so it kept no part of a large value
            self._only_read = {place for place in self._reached if place.snapshot.large}
            self._leave_out_read()

    def _may_have_changed(self) -> list[Place]:
        """With the variables that it assigns, as a new value can have the id of the old one."""
        assigned = self._step.addresses(self._step.statement.names.bound)
        known = filter(None, map(self._ledger.places.get, assigned))
        mates = (mate for variable in self.bound for mate in variable.mates)
        return list(dict.fromkeys([*self.bound, *self.written, *known, *mates]))

    def _new_discovery(self, watch: Watch, places: list[Place]) -> Discovery:
        step = self._step
        variables = (place for place in places if isinstance(place, Variable))
        roots = [variable for variable in variables if variable.value is not ABSENT]
        discovery = Discovery(self._ledger, step, roots)
        is_function = is_declaration(step.statement.node) and not step.statement.has_class
        discovery.functions_by_step = is_function and not (watch.effects or step.problem)
        discovery.did_work = bool(watch.effects)
        return discovery

    def _follow_objects(
        self, watch: Watch, discovery: Discovery, places: list[Place], libraries: list[Made]
    ) -> None:
        """Add the statement to the replays of the objects that it changed, and of those it made."""
        ledger, step = self._ledger, self._step
        can_replay = not (watch.effects or step.problem or step.raised)
        histories = Histories(
            ledger, step, watch, answers=self._answers(), may_fill=self.may_fill_table
        )
        insides = {made: histories.extend(made) for made in places if isinstance(made, Made)}
        self.changed += [made for made in libraries if discovery.refresh(made)]
        ledger.dirty |= dict.fromkeys(libraries)
        if can_replay:
            self.changed += sharing.adopt_split(
                step, ledger, discovery, self.bound, places, self.changed
            )
        self.changed += self.links.follow(
            discovery, self.bound, self.changed, places, can_replay=can_replay
        )
        results = self.bound if step.statement.makes_calls else []
        done = 0
        while insides or done < len(discovery.found):  # each look inside may find more objects
            for made in discovery.found[done:]:
                done += 1
                insides[made] = contents = histories.begin(made)
                if (
                    can_replay
                    and contents
                    and contents.is_native
                    and kinds.is_from_package(made.value)
                ):
                    self.changed += sharing.adopt_owners(made, discovery, places)
                discovery.refresh(made)
            if can_replay:
                self.changed += sharing.adopt_held(insides, discovery, results, places, step)
            for made, contents in insides.items():
                if contents:
                    self._follow_tables(made, contents, discovery, places)
            insides = {}

    def _follow_tables(
        self, made: Made, contents: Contents, discovery: Discovery, places: list[Place]
    ) -> None:
        """A table that a variable shares with an object may be changed through the object."""
        others = [it for it in map(self._ledger.places.get, made.tables) if it and it not in places]
        for table in others if self._step.statement.may_act else ():
            if discovery.refresh(table):
                table.edits += 1
                self._ledger.dirty |= dict.fromkeys([table, *table.mates])
        self._ledger.dirty |= dict.fromkeys(sharing.note_tables(made, contents, places + others))

    def _mark_for_saving(self, places: list[Place], new: list[Made]) -> None:
        """Only a save can tell whether a large value has changed."""
        large = [place for place in places if place.snapshot.large]
        for place in large:
            place.edits += place not in self._only_read or place in self.bound
        for place in [*self.changed, *new, *large]:
            self._ledger.dirty |= dict.fromkeys([place, *place.mates])
        if self._step.address in self._ledger.steps:
            self._check_large_inputs()

    def _refresh(self, place: Place, discovery: Discovery) -> bool:
        """Return whether it has changed. For a large value, that goes by the statement's form."""
        is_new = discovery.refresh(place) or place in self.bound
        if not place.snapshot.large:
            place.may_hold, place.is_huge = set(), False
            return is_new
        if place in self.bound:
            place.may_hold, place.is_huge = set(), False
        elif not self._changes(place):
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
        variable.held_by = []
        self._ledger.dirty |= dict.fromkeys(variable.linked)
        variable.unlink()
        is_named = variable.address.scope == step.scope and variable.name in statement.names.bound
        earlier = [variable.source] * (variable.name in statement.names.now)
        source = "; ".join([*earlier, statement.text])
        variable.source = source * (is_named and all(earlier) and len(source) <= LONGEST_SOURCE)
        value = variable.value
        kinds.keep_quick(value)
        if value is ABSENT:
            variable.skill = None
        elif is_named or not (variable.skill and kinds.is_skill(value)):
            variable.skill = describe.skill(variable.name, value, statement) if is_named else None
        literal = describe.literal_form(value, statement) if is_named else None
        if form := literal or imports.import_form(variable.name, value, statement):
            variable.fixed_form = form, value

    def _answers(self) -> bool:
        step = self._step
        if "print" in step.statement.names.now or isinstance(step.statement.node, ast.Assert):
            return True
        values = [it.value for it in self.bound if it.snapshot.data or it.snapshot.large]
        values += [it.value for it in self.bound if "literal" in (it.snapshot.form or ())]
        if isinstance(step.statement.node, ast.Expr):
            return kinds.is_plain_result(step.value)
        return isinstance(step.statement.node, ast.Assign) and bool(values)

    def _pass_over_large(self) -> None:
        """Leave out of `written` the large values that the code's form shows to be only read."""
        from agent_repl.kernel.skills.reading import Reading

        reading = Reading(self._step.statement, self._reached, self.code.values(), self.mentions)
        large = [it for it in self._reached if it.snapshot.large]
        self._in_doubt = set(filter(reading.may_change_by_reading, large))
        self._only_read = set(filter(reading.leaves_alone, large))
        self._is_inert = len(self._only_read) < len(large) and reading.is_inert
        self._leave_out_read()

    def _leave_out_read(self) -> None:
        unchanged = self._only_read - self._in_doubt
        self.written = [it for it in self.written if it not in unchanged]

    def _binds_only_atoms(self) -> bool:
        """Going by names too, since a new value can have the id of the one that it replaces."""
        names = {name for code in self.code for name in code_names.names_in(code).bound}
        named = (it for it in self._ledger.variables() if it.name in names)
        return all(kinds.is_immutable(it.value) for it in (*self.bound, *named))

    def _changes(self, place: Place) -> bool:
        return isinstance(place, Variable) and any(
            place.name in it.changes for it in self._writes()
        )

    def _writes(self) -> list[Writes]:
        return [writes_of(it) for it in set(self.code.values()) if it]

    def _identities_now(self) -> dict[str, dict[str, int]]:
        namespaces = ((scope, dict(vars(it))) for scope, it in self._ledger.scopes.items())
        return {scope: dict(zip(it, map(id, it.values()), strict=True)) for scope, it in namespaces}


def _objects_in(places: list[Place]) -> set[Made]:
    return {made for place in places for made in place.snapshot.made}
