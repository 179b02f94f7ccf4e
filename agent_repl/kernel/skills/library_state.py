"""Sees a statement set a library up where its form does not show that, by the library's globals."""

from __future__ import annotations

import ast
import gc
import sys
from functools import lru_cache
from itertools import islice
from opcode import opmap
from types import FunctionType, MethodType, ModuleType

from agent_repl.kernel.skills import code_names, kinds
from agent_repl.kernel.skills.places import Variable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Iterator, Mapping
    from types import CodeType
    from typing import Any

    from agent_repl.kernel.cells import Statement
    from agent_repl.kernel.skills.places import Place

IMPORT_NAME = opmap["IMPORT_NAME"]
MOST_FUNCTIONS = 30  # that are followed from one call
MOST_PARTS = 300  # of one global
LATEST = 40  # items of a collection
# Their state belongs to one process, is kept as data, or is only large tables of constants.
_PASSED_OVER = """asyncio atexit concurrent doctest importlib multiprocessing os random re
    subprocess tempfile threading unittest uuid agent_repl __main__ duckdb matplotlib seaborn"""
PASSED_OVER = frozenset(_PASSED_OVER.split())


class LibraryState:
    """The state that a statement's calls to libraries can reach, as it is before they run."""

    def __init__(self, code: Mapping[CodeType, Statement | None], reached: list[Place]) -> None:
        self._code = code
        self._values = {it.name: it.value for it in reached if isinstance(it, Variable)}
        self._before: list[tuple[str, Mapping[str, Any], str, set[object]]] = []
        calls = {
            call for statement in set(code.values()) if statement for call in _calls(statement)
        }
        for root, *path in calls:
            start = self._values.get(root, sys.modules.get(root))
            for package, members, name in _state_behind(start, path):
                self._before.append((package, members, name, _leaves(members.get(name))))

    def newly_held(self) -> dict[object, str]:
        """What libraries have taken in, each with the package. An object is there by its id."""
        return {
            leaf: package
            for package, members, name, before in self._before
            for leaf in _leaves(members.get(name)) - before
        }

    def changed(self, *, is_order: bool) -> list[str]:
        """The packages that have kept something which the code gave them.

        An order, which gives no result, counts whatever it changes. Other calls also change what a
        library works out for itself on first use, and will work out again.
        """
        packages: dict[str, None] = {}
        for package, members, name, before in self._before:
            after = _leaves(members.get(name))
            counted = {(int, it[1] + 1) for it in before if type(it) is tuple and it[0] is int}
            new = after - before - counted
            if before == {_leaf(None)}:  # made on first use, with defaults that may match by chance
                new -= {it for it in new if type(it) is tuple and it[0] in (int, bool)}
            if after != before and (is_order or self._given() & new):
                packages[package] = None
        return list(packages)

    def _given(self) -> set[object]:
        constants = (it for code in self._code for it in code_names.constants_in(code))
        values = (it for it in self._values.values() if not isinstance(it, ModuleType))
        return {*map(_leaf, (*constants, *values)), CELLS_CODE} - {*map(_leaf, (None, "", 0, 1))}


CELLS_CODE = "a cell's function or class"


@lru_cache(1000)
def _calls(statement: Statement) -> set[tuple[str, ...]]:
    """Each dotted name that it calls."""
    found = set()
    for node in ast.walk(statement.node):
        for callee in (
            [node.func] if isinstance(node, ast.Call) else getattr(node, "decorator_list", ())
        ):
            path: list[str] = []
            while isinstance(callee, ast.Attribute):
                path.insert(0, callee.attr)
                callee = callee.value
            if isinstance(callee, ast.Name):
                found.add((callee.id, *path))
    return found


def _state_behind(value: Any, path: list[str]) -> Iterator[tuple[str, Mapping[str, Any], str]]:
    """Each as its package, and a name among some members. It runs none of the library's code."""
    owner, function, value = _function_at(value, path)
    if not (kinds.is_code(value) or kinds.import_path(value)):
        # A variable's own object is followed as such, but its class may hold the data.
        yield from _class_tables(kinds.kind_of(value)) if path else ()
    for base in value.__mro__ if issubclass(type(value), type) else ():
        yield from _state_behind(vars(base).get("__init__"), [])  # it may register the instance
    if function and (package := kinds.package_of(function)) not in PASSED_OVER:
        yield from ((package, *place) for place in _globals_of(function))
        if isinstance(owner, type) and kinds.import_path(owner):
            yield from ((package, vars(owner), it) for it in _data_among(vars(owner), vars(owner)))
        for shared in (owner, *(function.__defaults__ or ())):
            is_object = not (kinds.is_code(shared) or kinds.is_immutable(shared))
            if is_object and kinds.import_path(shared):
                yield package, {"object": shared}, "object"


def _function_at(value: Any, path: list[str]) -> tuple[Any, FunctionType | None, Any]:
    """Its owner, the library's function that a dotted name means, and the last value on the way."""
    owner = None
    for name in path:
        if not (kinds.is_code(value) or kinds.import_path(value)):
            return owner, None, value
        bases = value.__mro__ if isinstance(value, type) else type(value).__mro__
        holders = (kinds.attributes(value), *map(vars, bases))
        owner, value = value, next((it[name] for it in holders if name in it), None)
    if type(value) is MethodType:
        owner = value.__self__
    if kinds.kind_of(value) in {MethodType, classmethod, staticmethod}:
        value = value.__func__
    is_librarys = type(value) is FunctionType and value.__module__ not in kinds.own_modules
    return owner, value if is_librarys else None, value


def reaches_state(function: object) -> bool:
    """Whether a library's function names a collection that its package keeps."""
    places = _state_behind(function, [])
    return any(isinstance(members.get(name), dict | list | set) for _it, members, name in places)


def packages_changed_by(
    code: Mapping[CodeType, Statement | None], reached: list[Place]
) -> set[str]:
    """The other packages that set-up may change, as seaborn's does matplotlib.

    Those are the ones that the functions which it calls name. One from Python's library counts
    only if it now holds their code.
    """
    values = {it.name: it.value for it in reached if isinstance(it, Variable)}
    found: set[str] = set()
    for root, *path in {it for one in set(code.values()) if one for it in _calls(one)}:
        start = _function_at(values.get(root, sys.modules.get(root)), path)[1]
        if not start or (package := kinds.package_of(start)) in sys.stdlib_module_names:
            continue
        for function, names, namespaces in _functions_from(start):
            named = [it.get(name) for it in namespaces for name in names]
            is_import = IMPORT_NAME in function.__code__.co_code[::2]
            named += map(sys.modules.get, names) if is_import else ()
            for value in filter(kinds.is_code, named):
                members = filter(kinds.is_code, kinds.attributes(value).values())
                is_standard = (other := kinds.package_of(value)) in sys.stdlib_module_names
                if not is_standard or package in map(kinds.package_of, members):
                    found.add(other)
    return (found & sys.modules.keys()) - {"numpy", "__main__", *kinds.own_modules}


@lru_cache(1000)
def _class_tables(kind: Any) -> list[tuple[str, Mapping[str, Any], str]]:
    """The public collections that all instances of a package's class share."""
    others = {*PASSED_OVER, *sys.stdlib_module_names}
    return [
        (kinds.package_of(base), vars(base), name)
        for base in kind.__mro__
        if kinds.package_of(base) not in others and base.__module__ not in kinds.own_modules
        for name in _data_among(vars(base), vars(base))
        if name[:1].islower() and type(vars(base)[name]) in (dict, list, set)
    ]


@lru_cache(1000)
def _globals_of(start: FunctionType) -> list[tuple[Mapping[str, Any], str]]:
    """The data that it names, and that the functions of its package which it names do."""
    found: dict[tuple[int, str], tuple[Mapping[str, Any], str]] = {}
    for _function, names, namespaces in _functions_from(start):
        for members in namespaces:
            found |= {(id(members), it): (members, it) for it in _data_among(members, names)}
    return list(found.values())


def _functions_from(
    start: FunctionType,
) -> Iterator[tuple[FunctionType, set[str], list[dict[str, Any]]]]:
    """It and those of its package that it leads to, each with its names and where they may be."""
    package, functions = kinds.package_of(start), [start]
    for function in islice(functions, MOST_FUNCTIONS):
        names = code_names.names_in(function.__code__).mentioned
        namespaces = [function.__globals__]
        inner = [vars(function).get("__wrapped__"), *map(function.__globals__.get, sorted(names))]
        for value in inner:
            if kinds.is_code(value) and kinds.package_of(value) == package:
                if isinstance(value, ModuleType) and vars(value) not in namespaces:
                    namespaces.append(vars(value))
                    inner += map(vars(value).get, sorted(names))
                elif type(value) is FunctionType and value not in functions:
                    functions.append(value)
        yield function, names, namespaces


def _data_among(members: Mapping[str, Any], names: Collection[str]) -> list[str]:
    present = (it for it in list(names) if it in members and not _is_incidental(it))
    values = ((name, members[name]) for name in present)
    return [name for name, it in values if not (kinds.is_code(it) or hasattr(type(it), "__get__"))]


def _is_incidental(name: object) -> bool:
    return type(name) is str and (name[:2] == "__" or "cache" in name.lower() or "memo" in name)


def _leaves(value: object) -> set[object]:
    """What lies in it, in bounded time. Of a collection, that is its size and its latest items."""
    found: set[object] = set()
    pending: list[Any] = [value]
    for number, item in enumerate(islice(pending, MOST_PARTS)):
        found.add(_leaf(item))
        kind = kinds.kind_of(item)
        if kinds.is_users_function(item) or kinds.is_users_class(item):
            found |= {CELLS_CODE} if number else set()
        elif issubclass(kind, dict):
            latest = list(islice(reversed(dict.items(item)), LATEST))
            pending += (part for pair in latest if not _is_incidental(pair[0]) for part in pair)
            pending += filter(None, [kinds.attributes(item)])
        elif kind not in kinds.ATOMS and not kinds.is_code(item):
            pending += (
                [fields] if (fields := kinds.attributes(item)) else gc.get_referents(item)[:LATEST]
            )
    return found


def _leaf(value: object) -> object:
    return (type(value), value) if kinds.kind_of(value) in kinds.ATOMS else id(value)
