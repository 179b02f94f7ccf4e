"""Makes an object from its nodes. It is first made empty and then filled, so that cycles close."""

from __future__ import annotations

import copyreg
import os
import sys
from functools import partial
from types import CellType, FunctionType

from agent_repl.kernel.effects import unguarded
from agent_repl.kernel.names import nested_code
from agent_repl.kernel.skills import imports, kinds, state
from agent_repl.kernel.skills.address import Address
from agent_repl.kernel.skills.format1 import recipes
from agent_repl.kernel.skills.replay import NotRestored, compiled

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, Protocol

    from agent_repl.kernel.skills.places import Entry

    Node = dict[str, Any]

    class Graph(Protocol):
        """The objects of all entries, as a decoder needs them."""

        def object_at(self, address: Address) -> Any: ...
        def when_possible(self, address: Address, work: Callable[[], object]) -> None: ...
        def existing(self, place: Address) -> list[Any]: ...
        def note_made(self, place: Address, value: object, entry: Address, node: Node) -> None: ...
        def follow_recipe(self, decoder: Decoder, node: Node) -> Any: ...


RECONSTRUCTED = {"import": ["copyreg", "_reconstructor"]}
EMPTY: dict[str, Any] = {"list": list, "set": set, "dict": dict, "pairs": dict, "cell": CellType}
ATOMS: dict[str, Callable[[Any], object]] = {
    "int": partial(int, base=16),
    "float": float,
    "complex": complex,
    "bytes": lambda text: text.encode("latin-1"),
    "text": lambda text: text.encode("latin-1").decode(errors="surrogatepass"),
}


class NotYet(Exception):
    """It needs something that is still being made."""


class Decoder:
    """Reads the nodes of one entry."""

    def __init__(self, graph: Graph, entry: Entry) -> None:
        self.entry = entry
        self.address = Address(entry["address"])
        self._graph = graph
        self._labelled: dict[int, object] = {}

    def decode(self, node: Any) -> Any:
        if type(node) is not dict:
            return node
        if node.get("id") in self._labelled:
            return self._labelled[node["id"]]
        value, is_new = self.make(node)
        if is_new:
            self._graph.when_possible(self.address, partial(self.fill, value, node))
        return value

    def make(self, node: Node) -> tuple[Any, bool]:
        """The object, and whether it has yet to be filled. One with a `place` is made only once."""
        place = Address(self.address + node["place"]) if "place" in node else None
        existing = self._graph.existing(place) if place else []
        value = existing[0] if existing else self._make(node)
        if place and not existing:
            self._graph.note_made(place, value, self.address, node)
        if "id" in node:
            self._labelled[node["id"]] = value
        return value, not existing

    def fill(self, value: Any, node: Node) -> None:
        kind, content = next(iter(node.items()))
        if kind == "list":
            value[:] = self._all(content)
        elif kind in ("set", "dict", "pairs"):
            if kind == "dict":
                content = [(key, self.decode(item)) for key, item in content.items()]
            else:
                content = self._all(content) if kind == "set" else [*map(self._all, content)]
            value.clear()
            value.update(content)
        elif kind == "cell" and content:
            value.cell_contents = self.decode(content[0])
        elif kind in ("function", "inner"):
            for field in (*state.FUNCTION_FIELDS, "annotations", "module"):
                if field in node:
                    setattr(value, f"__{field}__", self.decode(node[field]))
        elif kind == "call":
            self._fill_instance(value, node)
        elif "attributes" in node:
            recorded = {name: self.decode(it) for name, it in node["attributes"].items()}
            recipes.set_attributes(value, recorded, node["outlines"])
        elif "digest" in node and recipes.digest(value) != node["digest"]:
            raise NotRestored("was too large to record, and its statements now give something else")

    def _make(self, node: Node) -> Any:
        kind, content = next(iter(node.items()))
        if kind in EMPTY:
            return EMPTY[kind]()
        if kind in ATOMS:
            return ATOMS[kind](content)
        match kind:
            case "part":
                return self._graph.object_at(Address(self.entry["needs"][content]))
            case "again":
                if content not in self._labelled:
                    raise NotYet
                return self._labelled[content]
            case "tuple" | "frozenset":
                return (tuple if kind == "tuple" else frozenset)(self._all(content))
            case "module":
                return next(iter([imports.imported(name, "") for name in content]))
            case "import":
                if (found := imports.imported(*content)) is None:
                    raise LookupError(f"{'.'.join(content)} held it, and is now None")
                return found
            case "statement":
                return compiled(self.decode(content), node["lazy_annotations"])
            case "function" | "inner":
                return self._function(node)
            case "call" if "options" in node:
                return _database(node["options"], *self._all(content[1:]))
            case "call":
                maker, *arguments = self._all(content)
                if maker is vars(copyreg)["__newobj__"] and kinds.users_function(
                    arguments[0].__new__
                ):
                    maker = _inherited(arguments[0], "__new__")
                return maker(*arguments)
            case "class" | "made":
                return self._graph.follow_recipe(self, node)
        raise NotRestored(f"has a record of an unknown kind ({kind})")

    def _all(self, nodes: list[Any]) -> list[Any]:
        return [self.decode(node) for node in nodes]

    def _function(self, node: Node) -> FunctionType:
        if "function" in node:
            statement, name, number, scope = self._all(node["function"])
            code = [it for it in statement.inner_code if it.co_name == name][number]
            cells = node.get("closure", [])
        else:
            module, name, free = node["inner"]
            outer = imports.imported(module, name.partition(".<locals>")[0])
            while hasattr(outer, "__wrapped__"):
                outer = outer.__wrapped__
            inner = [it for it in nested_code(outer.__code__) if it.co_qualname == name]
            # In another version of the library, the function may need fewer of its cells.
            same = [it for it in inner if [*it.co_freevars] == free]
            [code] = same or [it for it in inner if {*it.co_freevars} < {*free}]
            cells = [node["closure"][free.index(variable)] for variable in code.co_freevars]
            scope = sys.modules[module]
        closure = tuple(self._all(cells))
        return FunctionType(code, vars(scope), None, None, closure or None)

    def _fill_instance(self, value: Any, node: Node) -> None:
        contents, setter = self.decode(node.get("state")), self.decode(node.get("setter"))
        items = self._all(node.get("items", []))
        entries = [self._all(pair) for pair in node.get("entries", [])]
        if "state" in node:
            if node["call"][0] != RECONSTRUCTED:
                setter = setter or getattr(type(value), "__setstate__", None)
            (setter or _set_state)(value, contents)
        kinds.attributes(value).update(self.decode(node.get("extras")) or {})
        if ("items" in node or "entries" in node) and hasattr(type(value), "clear"):
            _inherited(type(value), "clear")(value)
        if items or entries:
            add = _inherited(type(value), "append" if items else "__setitem__")
            for arguments in [[item] for item in items] or entries:
                add(value, *arguments)


def _database(
    options: dict[str, Any], path: str, dump: str, settings: dict[str, Any], foreign_keys: int
) -> Any:
    """`options` are those of the call that opened it, which the host has found in the cells."""
    import sqlite3

    if path and not os.path.exists(path):
        raise NotRestored(f"is a connection to {path}, which is gone or out of reach")
    name, timeout = database_name(path, options), options.get("timeout", 5.0)
    with unguarded():  # only one in memory has a dump to run
        connection = sqlite3.connect(name, timeout=timeout, uri=True, check_same_thread=False)
        connection.executescript(f"{'' if path else dump}PRAGMA foreign_keys = {foreign_keys:d};")
    for setting, value in settings.items():
        setattr(connection, setting, value)
    return connection


def database_name(path: str, options: dict[str, Any]) -> str:
    from urllib.parse import quote

    return f"file:{quote(path)}?{options.get('query', '')}" if path else ":memory:"


def _inherited(kind: type, name: str) -> Any:
    """Not the user's own method, which would do again what it did the first time."""
    methods = (getattr(base, name) for base in kind.__mro__ if name in vars(base))
    return next(method for method in methods if not kinds.users_function(method))


def _set_state(value: object, contents: Any) -> None:
    variables, slots = contents if type(contents) is tuple else (contents, None)
    kinds.attributes(value).update(variables or {})
    for name, item in (slots or {}).items():
        object.__setattr__(value, name, item)
