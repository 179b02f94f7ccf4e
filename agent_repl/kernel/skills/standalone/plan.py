"""Finds the variables, objects and statements that an exported skill needs."""

from __future__ import annotations

import ast
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from agent_repl.kernel.cells import statement_of
from agent_repl.kernel.skills import kinds, process, set_up, state
from agent_repl.kernel.skills.address import ALL_NAMES, NAMES_IN_TEXT, SET_UP, Address
from agent_repl.kernel.skills.discovery import is_declaration
from agent_repl.kernel.skills.format1 import export as format1
from agent_repl.kernel.skills.imports import imports_in
from agent_repl.kernel.skills.pickling import take
from agent_repl.kernel.skills.places import ABSENT, Made, Place, Variable
from agent_repl.kernel.skills.replay import NotRestored, compiled
from agent_repl.kernel.skills.restoration import Restoration
from agent_repl.kernel.skills.standalone.values import LARGEST

if TYPE_CHECKING:
    from collections.abc import Iterable

    from agent_repl.kernel.cells import Statement
    from agent_repl.kernel.skills.keeper import Keeper


class Input(NamedTuple):
    """A variable's value, or an object's state, as a statement found it. It refers to `made`."""

    form: dict[str, Any]
    value: Any
    made: list[Made]


class PlannedStep(NamedTuple):
    """A recorded statement, with those of its inputs that it may read as it runs."""

    statement: Statement
    scope: str
    form: dict[str, Any]
    inputs: dict[Address, Input]


class Plan:
    """All that one skill leads to. `left_out` describes the statements that it must do without.

    `made_on_first_use` has what a variable held before a skill put a client or the like in it.
    Entries come from the host, which withholds those that are private to another project.
    """

    def __init__(self, keeper: Keeper, skill: Address) -> None:
        self._ledger, self._loader = keeper.ledger, keeper.loader
        self._restoration = Restoration(keeper.ledger, keeper.saving, {})
        self.places: dict[Place, None] = {}
        self.steps: dict[Address, PlannedStep] = {}
        self.packages: set[str] = set()
        self.left_out: dict[str, None] = {}
        self.made_on_first_use: dict[Variable, Input] = {}
        self._add_globals([skill])
        size = 0
        while size != (size := len(self.steps) + len(self.places)):
            for scope in sorted({it.address.scope for it in self.places}):
                self._add_set_up(scope)

    def _add_globals(self, addresses: Iterable[Address]) -> None:
        self._loader.load(addresses := list(addresses))
        for address in addresses:
            if place := self._ledger.places.get(address):
                self._add(place)
            elif address in self._loader.failed:
                self._ledger.notes.pop(address, None)
                raise LookupError(self._loader.failed[address])

    def _add(self, place: Place) -> None:
        if place in self.places or (isinstance(place, Variable) and place.value is ABSENT):
            return
        self.places[place] = None
        assert isinstance(place, Variable | Made)
        self.packages.add(kinds.package_of(place.value))
        if isinstance(place, Variable) and (earlier := self._before_first_use(place)):
            self.made_on_first_use[place] = earlier
            return
        if isinstance(place, Made):
            self._add_object(place)
        for made in self._made_in(
            state.stored_state(place) if type(place) is Made else place.value
        ):
            self._add(made)

    def _before_first_use(self, variable: Variable) -> Input | None:
        """The call that filled it did its work too, which an export must not do on import."""
        for made in self._made_in(variable.value):
            if step := self._first_use(made):
                statement, scope, form = self._statement(step)
                earlier = self._inputs(step, statement, scope, form).get(variable.address)
                if earlier and not earlier.made:
                    return earlier
        return None

    def _first_use(self, made: Made) -> Address | None:
        """The call of a skill, if the object was made in passing by one."""
        if made.kind != "library" or made.problem or "step" not in made.form:
            return None
        with suppress(NotRestored):
            statement, scope, form = self._statement(step := Address(made.form["step"]["at"]))
            [path] = (it["path"] for it in form["makes"] if it["at"] == made.address)
            is_result = root_of(path) in statement.names.bound
            if not is_result and _is_trial(statement, self._ledger.namespace(scope)):
                return step
        return None

    def _add_object(self, made: Made) -> None:
        problem = made.problem or made.doubt * ("file" in made.doubt)
        if problem := problem or "an earlier call made" * bool(self._first_use(made)):
            raise LookupError(
                f"It needs a {type(made.value).__name__} that {problem}. "
                "Have the skill make that when it is called."
            )
        try:
            if "step" in made.form:
                self._add_step(Address(made.form["step"]["at"]))
            elif "format1" in made.form:
                self._add_format1(made)
        except NotRestored as error:
            raise LookupError(f"It needs a {type(made.value).__name__} that {error}.") from None
        for address in made.history:
            self._add_change(made, address)
        self.left_out |= dict.fromkeys(made.skipped)
        for other in (*made.cells, *made.holds):
            if other.value is not ABSENT:
                self._add(other)
        for statement in filter(None, made.code.values()):
            self._note_imports(statement)
        self._add_globals(made.uses)
        # It may look names up by text: any with `globals()`, and a table's in a query.
        for place in self._loader.load(
            [it for it in (*made.may_use, *made.uses) if not it.is_object]
        ):
            if isinstance(place, Variable) and kinds.is_variable(place.name):
                may_be_named = {place.address, Address.of(place.address.scope, NAMES_IN_TEXT)}
                is_table = may_be_named & made.may_use.keys() and hasattr(
                    type(place.value), "shape"
                )
                if is_table or Address.of(place.address.scope, ALL_NAMES) in made.may_use:
                    self._add(place)

    def _add_format1(self, made: Made) -> None:
        """Its statements are inside its entry, with no record of the globals that they reach."""
        entry = self._restoration.entry(Address(made.form["format1"]["at"]))
        steps, scope, path, time = format1.steps_for(made, entry, self._restoration.format1)
        for number, (source, lazy, values) in enumerate(steps):
            statement, inputs = compiled(source, lazy), {}
            for name in (it for it in statement.names.now if it in values):
                inputs[Address.of(scope, name)] = Input(
                    {}, values[name], self._made_in(values[name])
                )
            code = [it for given in inputs.values() for it in given.made]
            for other in code:
                self._add(other)
            for place in self._ledger.reach(it for it in code if it.kind != "library")[0]:
                if isinstance(place, Variable) and not kinds.is_users_class(place.value):
                    value = format1.stand_in(place.value, holds_code=bool(place.snapshot.made))
                    inputs.setdefault(place.address, Input({}, value, []))
            makes = [{"at": made.address, "globals": {"at": f"{scope}:#"}, "path": path}]
            form = {"time": int(time * 1e9) + number, "makes": makes * (number == len(steps) - 1)}
            if not time:  # the first line makes it, and the others may need every other object
                form = {"time": number << 64, "makes": makes * (not number)}
            step = PlannedStep(statement, scope, form, inputs)
            self.steps[Address(f"{made.address}s{number}")] = step
            self._note_imports(statement)
        for other in self._made_in(format1.class_data(made)):
            self._add(other)

    def _add_change(self, made: Made, address: Address) -> None:
        """An export runs with no guard, so it repeats neither work nor the user's own trials."""
        try:
            statement, scope, form = self._statement(address)
            node, namespace = statement.node, self._ledger.namespace(scope)
            configures = is_declaration(node) or set_up.looks_like_set_up(node, namespace)
            is_backed = made.is_backed or state.is_database(made.value)
            if form.get("raised") or (is_backed and not configures):
                return
            if statement.awaits or _is_trial(statement, namespace):
                self.left_out[statement.text] = None
            else:
                self._add_step(address)
        except NotRestored as error:
            self.left_out[f"A change to a {type(made.value).__name__} that {error}"] = None

    def _add_set_up(self, scope: str) -> None:
        if "duckdb" in self.packages and self._loader.has(Address.of(scope, process.DUCKDB)):
            self.left_out["The tables of DuckDB's default connection"] = None
        self._restoration.fetch([address := Address.of(scope, SET_UP)])
        for item in self._restoration.entries[address].get("form", {}).get("statements", ()):
            if item["package"] in self.packages:
                try:
                    self._add_step(Address(item["at"])) if "at" in item else None
                except NotRestored:
                    del item["at"]
                self.left_out |= {} if "at" in item else {item["text"]: None}

    def _add_step(self, address: Address) -> None:
        if address in self.steps:
            return
        statement, scope, form = self._statement(address)
        if statement.awaits:
            raise NotRestored("was made with `await`, which a module cannot use")
        inputs = self._inputs(address, statement, scope, form)
        self.steps[address] = PlannedStep(statement, scope, form, inputs)
        self._note_imports(statement)
        for place, given in inputs.items():
            self.packages.add(kinds.package_of(given.value))
            for made in (*given.made, *([self._ledger.places[place]] if place.is_object else ())):
                self._add(made)
        names = statement.names
        self._add_globals(Address.of(scope, it) for it in names.later | names.bound_later)

    def _inputs(
        self, step: Address, statement: Statement, scope: str, form: dict[str, Any]
    ) -> dict[Address, Input]:
        """The record has all that the statement could reach, which may be data long deleted."""
        recorded = {Address(it["at"]): it for it in form.get("inputs", ())}
        found: dict[Address, Input] = {}
        pending = [Address.of(scope, name) for name in statement.names.now]
        for address in pending:
            given = recorded.get(address, {"gone": True})
            if "link" in given:
                given = recorded.get(given["link"]["at"], {"gone": True})
            if address in found or "gone" in given:
                continue
            value = self._restoration.load(given, step)
            if address.is_object:
                self._restoration.remaker.get(address)
            self._restoration.finish()
            found[address] = Input(given, value, self._made_in(value))
            for made in found[address].made:
                if made.kind != "library" or not is_declaration(statement.node):
                    places, absent = self._ledger.reach([made])
                    pending += [*(it.address for it in places), *absent]
        return found

    def _statement(self, address: Address) -> tuple[Statement, str, dict[str, Any]]:
        form = self._restoration.entry(address)["form"]
        statement = compiled(form["source"], form.get("lazy_annotations", False))
        return statement, Address(form["globals"]["at"]).scope, form

    def _made_in(self, value: object) -> list[Made]:
        return list(take(value, self._ledger, 32 * LARGEST)[0].made)

    def _note_imports(self, statement: Statement) -> None:
        self.packages |= {module.partition(".")[0] for module, *_ in imports_in(statement)}


def root_of(path: str) -> str:
    """The variable from which the path to an object starts."""
    return path.partition(".")[0].partition("[")[0]


def _is_trial(statement: Statement, namespace: dict[str, Any]) -> bool:
    """Whether it was run for its answer: it prints, asserts, or calls a skill that gives one."""
    match statement.node:
        case ast.Assert() | ast.Expr(ast.Call(ast.Name("print"))):
            return True
        case ast.Expr(ast.Call(ast.Name(name))) | ast.Assign(
            [ast.Name()], ast.Call(ast.Name(name))
        ):
            function = kinds.users_function(namespace.get(name))
            if source := function and statement_of.get(id(function.__code__)):
                return any(type(it) is ast.Return and it.value for it in ast.walk(source.node))
    return False
