"""Writes a skill, with all that it needs, as one module that runs without agent-repl.

The module does what a restoration does. It runs the statements in the `plan` in their first order,
each after the `values` that it read, and then gives every variable and object its present data.
"""

from __future__ import annotations

import sys
from contextlib import contextmanager, suppress
from types import CellType, FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

from agent_repl.kernel.cells import compile_restored, statement_of
from agent_repl.kernel.skills import kinds, process, state
from agent_repl.kernel.skills.address import Address
from agent_repl.kernel.skills.format1.export import class_data
from agent_repl.kernel.skills.imports import SCRIPT, imports_in
from agent_repl.kernel.skills.pickling import take
from agent_repl.kernel.skills.places import ABSENT, Made, Variable
from agent_repl.kernel.skills.standalone.module import Module
from agent_repl.kernel.skills.standalone.packages import requirements
from agent_repl.kernel.skills.standalone.plan import Input, Plan, PlannedStep, root_of
from agent_repl.kernel.skills.standalone.rewriting import bare_function
from agent_repl.kernel.skills.standalone.values import LARGEST, Unwritable, Values

if TYPE_CHECKING:
    from collections.abc import Iterator

    from agent_repl.kernel.skills.keeper import Keeper

ADVICE = "Save that to a file, and have the skill load it or take it as an argument."


class Standalone:
    """One export in the making."""

    def __init__(self, keeper: Keeper) -> None:
        self._keeper, self._ledger = keeper, keeper.ledger
        self._module = Module(keeper.ledger)
        self._values = Values(self._named, self._module.imported)
        self._paths: dict[int, tuple[int, str]] = {}  # each object's block, and its path after it
        self._makers: dict[Made, Address] = {}
        self._aliases: dict[int, str] = {}
        self._unfilled: list[Made] = []
        self._given: set[Address] = set()

    def written(self, address: Address) -> dict[str, Any]:
        plan, module = Plan(self._keeper, address), self._module
        variables = [it for it in plan.places if isinstance(it, Variable)]
        for variable in variables:  # the skill comes first, and so keeps its name
            module.name(variable.address)
        for step in sorted(plan.steps.values(), key=lambda it: it.form["time"]):
            self._add_step(step)
        for variable in variables:
            if earlier := plan.made_on_first_use.get(variable):
                self._bind(variable.address, earlier.value, earlier.form)
            else:
                self._bind(variable.address, variable.value, variable.snapshot.form or {})
        for made in self._unfilled:
            with _explained(f"the {type(made.value).__name__} that it needs"):
                old = class_data(made) if "format1" in made.form else {}
                self._fill(made, old | state.stored_state(made))
        if "decimal" in plan.packages:
            for field, value in (
                self._ledger.namespace(address.scope).get(process.DECIMAL, {}).items()
            ):
                module.blocks.append(
                    f"{module.imported('decimal', 'getcontext')}().{field} = {value!r}"
                )
        imports = sorted(module.imports, key=lambda line: ("__future__" not in line, line))
        blocks = filter(None, ["\n".join(imports), *self._values.tools, *module.blocks])
        source = self._values.finished("\n\n\n".join(blocks)) + "\n"
        found = (it for statement in compile_restored(source) for it, *_ in imports_in(statement))
        modules = sorted({it.partition(".")[0] for it in found} - sys.stdlib_module_names)
        return {
            "source": source,
            "modules": modules,
            "packages": sorted(
                {*requirements(modules, self._values.pinned, source), *module.packages}
            ),
            "helpers": sorted(module.helpers),
            "left_out": list(plan.left_out),
        }

    def _add_step(self, step: PlannedStep) -> None:
        module, names = self._module, step.statement.names
        for address, given in step.inputs.items():
            # What only a function of the user's reads, that function may change too.
            may_change = address.name not in names.now and kinds.is_small_and_plain(given.value)
            self._give(address, given, may_change=may_change)
        module.add_statement(step.statement, step.scope)
        if step.form.get("raised"):
            text = f"exec({module.blocks.pop()!r})"
            module.blocks.append(
                f"with {module.imported('contextlib', 'suppress')}(Exception):\n    {text}"
            )
        for making in step.form.get("makes", ()):
            made = self._ledger.places.get(making["at"])
            if isinstance(made, Made):
                self._note_path(made, Address(making["globals"]["at"]).scope, making["path"])

    def _give(self, address: Address, given: Input, *, may_change: bool) -> None:
        """Bind an input as its statement found it."""
        place, value = self._ledger.places.get(address), given.value
        was_given = address in self._given
        self._given.add(address)
        if was_given and given.made and "stored" in given.form and type(value) in (list, dict):
            return  # a registry, which the statements before this one have filled
        if isinstance(place, Made):
            with _explained(f"the {type(place.value).__name__} that it needs"):
                self._named(place.value)
                self._fill(place, value)
            return
        if isinstance(place, Variable) and not may_change and self._is_alike(value, place.value):
            value = place.value
        self._bind(address, value, given.form)
        if may_change:
            self._module.bound[self._module.name(address)] = ABSENT

    def _is_alike(self, one: object, other: object) -> bool:
        first, second = (take(it, self._ledger, 32 * LARGEST)[0] for it in (one, other))
        return first.data is not None and first.data == second.data

    def _bind(self, address: Address, value: Any, form: dict[str, Any]) -> None:
        module = self._module
        name = module.name(address, value)
        if module.bound.get(name, ABSENT) is value:
            return
        source, member = form.get("import") or ("", "")
        if isinstance(value, ModuleType):
            module.add_import(name, value, value.__name__)
        elif member.isidentifier() and not source.startswith((SCRIPT, "agent_repl")):
            module.add_import(name, value, source, member)
        else:
            with _explained(address.name):
                text = self._values.expression(value)
            module.blocks += [f"{name} = {text}"] * (text != name)
            module.bound[name] = value

    def _note_path(self, made: Made, scope: str, path: str) -> None:
        module, namespace = self._module, self._ledger.namespace(scope)
        root = root_of(path)
        name = module.name(Address.of(scope, root))
        found = {made: name + path.removeprefix(root)}
        for n, cell in enumerate(made.value.__closure__ or () if made.kind == "function" else ()):
            if id(cell) in self._ledger.made_by_id and id(cell) not in self._paths:
                found[self._ledger.made_by_id[id(cell)]] = f"{found[made]}.__closure__[{n}]"
        for part, text in found.items():
            self._paths[id(part.value)] = len(module.blocks), text
            self._makers[part] = made.form.get("step", {}).get("at", made.address)
            module.blocks.append("")  # for an alias, if one turns out to be needed
            self._unfilled.append(part)
        if path == root:
            module.bound[name] = made.value
        elif kinds.users_function(outer := namespace.get(root)) and kinds.is_skill(outer):
            with suppress(Exception):  # a library's decorator has wrapped it
                is_current = eval(path, {"__builtins__": {}}, namespace) is made.value
                if is_current and not kinds.is_users_class(type(outer)):
                    module.bound[name] = outer

    def _named(self, value: Any) -> str | None:
        """An expression for an object that the module has, or for code, which it is then given."""
        module = self._module
        if name := next((name for name, it in module.bound.items() if it is value), None):
            return name
        if isinstance(value, ModuleType):
            return module.imported(value.__name__, "")
        made = self._ledger.made_by_id.get(id(value))
        if made and id(value) not in self._aliases:
            name = self._aliases[id(value)] = module.new_name(f"_{_word_for(value)}")
            if id(value) in self._paths:
                block, path = self._paths[id(value)]
                module.blocks[block] = f"{name} = {path}"
            else:
                self._make_directly(made, name)
        return self._aliases.get(id(value))

    def _make_directly(self, made: Made, name: str) -> None:
        """A closure's cell, or a function whose statement did more than define it."""
        module, values, value = self._module, self._values, made.value
        if made.kind == "cell":
            text = values.call(CellType)
        elif "code" in made.form:
            scope = Address(made.form["globals"]["at"]).scope
            maker = module.name(Address.of(scope, f"_make{name}"))
            source = bare_function(statement_of[id(value.__code__)], value.__code__, maker)
            module.add_statement(compile_restored(source)[0], scope)
            cells = value.__closure__ or ()
            text = f"{maker}({values.each([None] * len(cells))})"
            if cells:
                kind, closure = values.expression(FunctionType), values.expression(cells)
                text = f"{kind}({text}.__code__, globals(), closure={closure})"
            if value.__name__ != "<lambda>":
                text += f"\n{name}.__name__ = {name}.__qualname__ = {value.__name__!r}"
        else:
            raise Unwritable(f"holds a {type(value).__name__} whose statement is not recorded")
        module.blocks.append(f"{name} = {text}")
        self._unfilled.append(made)

    def _fill(self, made: Made, parts: dict[str, Any]) -> None:
        """Do what `state.set_state` does."""
        values, value, blocks = self._values, made.value, self._module.blocks
        parts = {name: it for name, it in parts.items() if not self._comes_with(made, name, it)}
        if made.is_backed and made.history and hasattr(type(value), "rollback"):
            blocks.append(f"{self._named(value)}.rollback()")
        if not parts:
            return
        target = values.expression(value)
        if state.is_database(value):
            blocks.append("\n".join(self._database_lines(target, value, parts)))
        elif made.kind == "container":
            blocks.append(values.with_state(target, parts["contents"]))
        else:
            form = {"function": "__{}__", "cell": "cell_{}"}.get(made.kind, "{}")
            for name in parts.pop(state.DELETED, ()):
                blocks.append(f"del {target}.{name}")
            for name, item in parts.items():
                text = values.expression(item)
                blocks.append(f"{target}.{form.format(name)} = {text}")

    def _comes_with(self, made: Made, name: str, part: Any) -> bool:
        """Whether the statement that makes the object gives it this part, and no data is in it."""
        if made.kind == "class":
            function = kinds.users_function(getattr(part, "__func__", part))
            qualified = f"{made.value.__qualname__}.{name}"
            return bool(function and function.__code__.co_qualname == qualified)
        if name == "dict" and made.kind == "function" and "step" in made.form:
            return set(part) <= {"__wrapped__"}
        inner = self._ledger.made_by_id.get(id(part))
        return inner in self._makers and self._makers[inner] == self._makers.get(made)

    def _database_lines(self, target: str, database: Any, parts: dict[str, Any]) -> Iterator[str]:
        from agent_repl.kernel.skills.databases import ATTRIBUTES, PRAGMAS

        if parts.get("closed"):
            yield f"{target}.close()"
            return
        if "image" in parts:
            factory, database.row_factory = database.row_factory, None
            try:
                script = self._values.expression("\n".join(database.iterdump()))
            finally:
                database.row_factory = factory
            connect = self._module.imported("sqlite3", "connect")
            yield f"{connect}(':memory:').executescript({script}).connection.backup({target})"
        yield from (f"{target}.execute('PRAGMA {it} = {parts[it]}')" for it in PRAGMAS if parts[it])
        yield from (f"{target}.{it} = {self._values.expression(parts[it])}" for it in ATTRIBUTES)


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except Unwritable as error:
        raise LookupError(f"It cannot be exported: {name} {error}. {ADVICE}") from None
    except RecursionError:
        raise LookupError(f"It cannot be exported: {name} is nested too deeply. {ADVICE}") from None


def _word_for(value: Any) -> str:
    name = value.__name__ if kinds.is_code(value) else type(value).__name__.lower()
    return name if name.isidentifier() else "function"
