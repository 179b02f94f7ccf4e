"""Takes snapshots, and gives an address to each object in them that must be made again."""

from __future__ import annotations

import ast
import os
from functools import partial
from types import CellType, FunctionType, MethodType, ModuleType, SimpleNamespace

from agent_repl.kernel.cells import statement_of
from agent_repl.kernel.skills import code_names, imports, kinds, state
from agent_repl.kernel.skills.address import Address
from agent_repl.kernel.skills.inspection import Contents, parts_of, paths_to
from agent_repl.kernel.skills.places import ABSENT, Made, Place, Variable
from agent_repl.kernel.skills.snapshot import Snapshot

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    from agent_repl.kernel.skills.ledger import Ledger
    from agent_repl.kernel.skills.places import Kind, Step

SMALL = 128 * 2**10  # bytes: such a value is pickled after each statement that can reach it
SLOW_SECONDS = 0.02
MOST_OPAQUE = 20  # objects in one value that are made again, before the whole value is
ANNOTATE = "__annotate__"  # the function that gives annotations, from Python 3.14 on
HOLDERS = frozenset([list, tuple, dict, partial, MethodType, SimpleNamespace])


class Discovery:
    """One search for the objects in some values. `found` are those that have got an address.

    `roots` are the variables from which a path may lead to an object that `step` has made.
    """

    def __init__(
        self, ledger: Ledger, step: Step | None = None, roots: Iterable[Variable] = ()
    ) -> None:
        self._ledger = ledger
        self._step = step
        self._roots = list(roots)
        self.found: list[Made] = []
        self.functions_by_step = self.did_work = self.was_just_read = False

    def refresh(self, place: Place, limit: int = SMALL) -> bool:
        """Give it a new snapshot, unless it is known to be as it was. Return whether it got one."""
        old = place.snapshot
        if old.large and old.seconds > SLOW_SECONDS and limit == SMALL and self._is_same(place):
            return True
        try:
            new = self._snapshot(place, limit)
        except Exception as error:  # looking at an object can run any of its code
            new = Snapshot(problem=f"could not be recorded ({type(error).__name__}: {error})"[:300])
        if isinstance(place, Variable):
            place.identity = id(place.value)
        if new.is_like(old) and (new.mutable == old.mutable or not place.mates):
            old.mutable = new.mutable
            return False
        place.snapshot = new
        return True

    def adopt(self, values: list[Any], kind: Kind | None = None) -> bool:
        """Return whether any of them got an address. Only a function can do without a path."""
        by_step = [it for it in values if kind or isinstance(it, type) or self.functions_by_step]
        paths = self._paths(by_step)
        count = len(self.found)
        for value in values:
            if id(value) in self._ledger.made_by_id:
                continue
            if (
                isinstance(value, type)
                and kinds.is_comparable(value)
                and value in self._ledger.released
            ):
                released = self._ledger.released.pop(value)
                released.value = value
                self.found.append(self._ledger.add(released))
            elif id(value) in paths or not (kind or isinstance(value, type)):
                self._add(value, kind or _kind_of(value), paths.get(id(value)))
        return len(self.found) > count

    def _add(self, value: Any, kind: Kind, path: tuple[str, str] | None) -> None:
        made, step = Made(Address.new(), kind, value), self._step
        if step and self.did_work and any(id(value) in it.mutable for it in step.inputs.values()):
            # Work has made it unstorable. It comes back as it was before that.
            made.skipped = [] if self._has_same_data(value, step) else [step.summary]
            step = step.with_no_statement()
        if path and step:
            made.maker, made.root = step, path[1].partition(".")[0].partition("[")[0]
            step.makes[made.address] = path
            made.form = {"step": {"at": step.address}, "type": type(value).__name__}
            self._ledger.steps[step.address] = step
        elif kind == "function":
            statement, code = statement_of[id(value.__code__)], value.__code__
            alike = [id(it) for it in statement.inner_code if it.co_name == code.co_name]
            if (scope := self._ledger.scope_of(value.__globals__)) is None:
                return
            made.form = {
                "source": statement.text,
                "lazy_annotations": bool(statement.flags),
                "code": [code.co_name, alike.index(id(code))],
                "globals": {"at": Address.of(scope, "#")},
            }
        self.found.append(self._ledger.add(made))
        if kind == "function" and value.__closure__:
            self.adopt(list(value.__closure__))
            made.cells = [self._ledger.made_by_id[id(cell)] for cell in value.__closure__]
        state.note_as_made(made, is_repeatable=not step or step.is_repeatable)
        look_inside(made, self._ledger)

    def _has_same_data(self, value: object, step: Step) -> bool:
        """Whether it has only gained connections or threads since the step took it as an input."""
        from agent_repl.kernel.skills.unpickling import copy_of

        for place, snapshot in step.inputs.items():
            is_it = isinstance(place, Variable) and place.value is value
            if is_it and not hasattr(type(value), "__del__"):
                old, new = (
                    Contents(it, self._ledger.made_by_id) for it in (copy_of(snapshot), value)
                )
                return old.fingerprint[1] == new.fingerprint[1] and not new.has_opaque_data
        return False

    def _paths(self, values: list[Any]) -> dict[int, tuple[str, str]]:
        """Each as a scope, and an expression among its globals."""
        found: dict[int, tuple[str, str]] = {}
        for scope in dict.fromkeys(it.address.scope for it in self._roots) if values else ():
            roots = {it.name: it.value for it in self._roots if it.address.scope == scope}
            for identity, (path, _value) in paths_to(set(map(id, values)), roots).items():
                found.setdefault(identity, (scope, path))
        return found

    def _is_same(self, place: Place) -> bool:
        return not isinstance(place, Variable) or place.identity == id(place.value)

    def _snapshot(self, place: Place, limit: int) -> Snapshot:
        from agent_repl.kernel.skills.taking_apart import Unstorable

        try:
            value = content_of(place)
        except Unstorable as problem:
            return Snapshot(problem=str(problem))
        if isinstance(place, Made) and not value:
            return Snapshot(form={})
        if isinstance(place, Variable) and (plain := self._plain(place, value)):
            return plain
        from agent_repl.kernel.skills import pickling

        take = pickling.take if self.was_just_read else pickling.take_readable
        snapshot, unknown = take(value, self._ledger, limit)
        while self.adopt(unknown) or (snapshot.problem and self._adopt_opaque(value)):
            if isinstance(place, Variable) and (plain := self._plain(place, value)):
                return plain
            snapshot, unknown = take(value, self._ledger, limit)
        if unknown:
            return Snapshot(problem=f"holds {unknown[0].__name__}, whose source is not known")
        if isinstance(place, Variable) and self._drops_callback(value, snapshot):
            self.adopt([value], "library")
            return self._plain(place, value) or snapshot
        if isinstance(place, Made):  # its state is a new dict each time, which nothing shares
            snapshot.mutable.discard(id(value))
        return snapshot

    def _plain(self, variable: Variable, value: Any) -> Snapshot | None:
        """The snapshot of a value that needs no pickle."""
        if value is ABSENT:
            return Snapshot(form={"gone": True})
        if _is_temporary(value):
            return Snapshot(problem="is the path of a temporary file, which goes with its kernel")
        if variable.link:
            return Snapshot(form={"link": {"at": variable.link}})
        if variable.fixed_form and variable.fixed_form[1] is value:
            return Snapshot(form=variable.fixed_form[0])
        variable.fixed_form = None
        if value is None or (type(value) in {bool, int, float} and abs(value) < 2**63):
            return Snapshot(form={"literal": repr(value)})
        is_code = kinds.is_users_function(value) or kinds.is_users_class(value)
        if is_code and not kinds.import_path(value):
            self.adopt([value])
        step = self._step
        if step and (
            id(value) in step.kept or (id(value) in step.registered and _has_identity(value))
        ):
            self.adopt([value], "library")
        if made := self._ledger.made_by_id.get(id(value)):
            snapshot = Snapshot(form={"object": {"at": made.address}})
            snapshot.made[made] = None
            return snapshot
        if isinstance(value, ModuleType) and self._ledger.scope_of(vars(value)) is None:
            name = value.__name__
            names = [name, *self._ledger.submodules.get(name, ())]
            return Snapshot(form={"module": names} | imports.version_form(name))
        if type(value) not in kinds.ATOMS and (path := kinds.import_path(value)):
            kinds.note_import(value, *path)  # a later cell may patch the module
            return Snapshot(form={"import": list(path)} | imports.version_form(path[0]))
        return None

    def _drops_callback(self, value: Any, snapshot: Snapshot) -> bool:
        """Whether the step gave it a function that its library leaves out of a pickle."""
        save = getattr(type(value), "__getstate__", None)
        if not (self._step and snapshot.data and isinstance(save, FunctionType)):
            return False
        statement, namespace = self._step.statement, self._ledger.namespace(self._step.scope)
        passed = {id(it) for it in map(namespace.get, statement.passed) if type(it) is FunctionType}
        if not (passed or statement.inner_code) or kinds.package_of(save) in ("__main__", "pandas"):
            return False
        contents = Contents(value, self._ledger.made_by_id)
        held = [made.value for made in contents.holds if made.kind == "function"]
        given = passed & {*map(id, held)}
        inner = (it for it in (*held, *contents.functions) if it.__code__ in statement.inner_code)
        return bool({*given, *map(id, inner)} - {id(made.value) for made in snapshot.made})

    def _adopt_opaque(self, value: Any) -> bool:
        if not self._step:
            return False
        parts = self._opaque_parts(value, set())
        return self.adopt(parts, "library") or self.adopt([value], "library")

    def _opaque_parts(self, value: Any, seen: set[int]) -> list[Any]:
        """The outermost objects in it that are a library's and cannot be pickled."""
        from agent_repl.kernel.skills.pickling import take_readable
        from agent_repl.kernel.skills.taking_apart import is_all_users

        kind = type(value)
        if kind in kinds.ATOMS or id(value) in seen or len(seen) > 2000:
            return []
        seen.add(id(value))
        if not take_readable(value, self._ledger, SMALL)[0].problem:
            return []
        is_holder = kind in HOLDERS or kind.__module__ == "collections"
        if is_holder or (kinds.is_users_class(kind) and is_all_users(kind)):
            parts = [it for _path, part in parts_of(value) for it in self._opaque_parts(part, seen)]
            if len(parts) <= MOST_OPAQUE:
                return parts
        return [value]


def content_of(place: Place) -> Any:
    """What its snapshot is taken of."""
    if isinstance(place, Made):
        return state.stored_state(place)
    assert isinstance(place, Variable)
    return place.value


def look_inside(made: Made, ledger: Ledger) -> Contents | None:
    """Find the code in it, and so the globals that it reads. Its state is seen by its snapshot."""
    contents = None
    functions = [made.value] if made.kind == "function" else []
    if made.kind in ("class", "library"):
        contents = Contents(made.value, ledger.made_by_id)
        functions = contents.functions
        made.holds |= contents.holds
    for function in functions:
        code, scope = function.__code__, ledger.scope_of(function.__globals__)
        if scope is None:
            continue
        annotate = function if code.co_name == ANNOTATE else getattr(function, ANNOTATE, None)
        if kinds.is_users_function(annotate):  # only a look at the annotations needs their names
            names = code_names.names_in(annotate.__code__).read  # type: ignore[union-attr]
            made.may_use |= {Address.of(scope, name): None for name in names}
        if function is not annotate and code not in made.code:
            made.code[code] = statement = statement_of.get(id(code))
            made.uses |= {Address.of(scope, name): None for name in code_names.names_in(code).read}
            source = statement.text if statement else ""
            made.may_use |= dict.fromkeys(code_names.optional_names(code, source, scope))
    ledger.wanted.update(made.uses)
    return contents


def is_declaration(node: ast.stmt) -> bool:
    return isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)


def _has_identity(value: Any) -> bool:
    """Whether it is a package's object that equals only itself, and that no import gives."""
    is_object = kinds.is_from_package(value) and not (
        kinds.is_code(value) or kinds.import_path(value)
    )
    kind: Any = type(value)
    return is_object and kind.__hash__ is object.__hash__


def _is_temporary(path: Any) -> bool:
    folder = os.environ.get("TMPDIR", "")
    is_path = type(path) is str or str(type(path).__module__).startswith("pathlib")
    return is_path and "/agent-repl-" in folder and os.fspath(path).startswith(folder)


def _kind_of(value: object) -> Kind:
    return "class" if isinstance(value, type) else "cell" if type(value) is CellType else "function"
