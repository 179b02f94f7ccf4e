"""Looks inside an object that cannot be pickled: what it holds, and whether it has changed."""

from __future__ import annotations

import gc
import io
import sys
from _thread import LockType, RLock
from functools import cache, partial
from itertools import islice
from types import (
    BuiltinFunctionType,
    CellType,
    CodeType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
)

from agent_repl.kernel.skills import kinds

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import Any

    from agent_repl.kernel.skills.places import Made

MOST_OBJECTS = 20_000
MOST_ITEMS = 200  # of one collection, on the way to an object
NATIVE_TYPE = 1 << 7 | 1 << 8  # the flags of a type that cannot be called, or cannot be changed
# Native types whose state the garbage collector shows, or that no caller can see.
_TRANSPARENT = """builtins collections functools weakref types typing operator re datetime decimal
    zoneinfo abc contextvars thread ssl socket select json struct queue asyncio pydantic_core"""
TRANSPARENT = frozenset(_TRANSPARENT.split())
OPAQUE = ("builtins.bytearray", "decimal.Context")  # though their modules are among those
# Modules whose objects carry requests and jobs. Their owners make them anew as they need them.
_PLUMBING = """httpcore httpcore2 urllib3.connectionpool urllib3.poolmanager aiohttp.connector anyio
    asyncio _asyncio threading _thread _queue ssl socket"""
PLUMBING = tuple(f"{name}." for name in _PLUMBING.split())
NOTED_ON_FIRST_USE = ("_platform",)  # by the clients of model providers
SHARED = (ModuleType, CodeType, type)
LOCKS = (LockType, RLock)


class Contents:
    """What lies inside one object, up to the other `Made` objects that it `holds`.

    `is_opaque` if some of its state is in `natives`, where the `fingerprint` cannot see it.
    The fingerprint's second number, like `has_opaque_data`, leaves out connections and threads.
    `functions` are the user's functions in it that have no address of their own.
    """

    def __init__(self, root: Any, made_by_id: dict[int, Made]) -> None:
        self.ids = {id(root)}
        self.holds: dict[Made, None] = {}
        self.functions: list[FunctionType] = []
        self.natives: list[object] = []
        self.is_opaque = self.has_descriptor = False
        kind: Any = type(root)
        self.is_native = _traits(kind)[0]
        self._root, self._made_by_id = root, made_by_id
        self._marks: list[object] = []
        plumbing: list[object] = []
        pending = [root]
        self._in_fields: set[int] = set()
        if (fields := kinds.attributes(root)) and not kinds.is_code(root):
            aside = _worked_out(root)
            self.ids.add(id(fields))
            self._in_fields = set(map(id, fields.values()))
            plumbing.append(fields)
            pending.append({name: it for name, it in fields.items() if name not in aside})
        data = self._walk(pending, plumbing)
        self.has_opaque_data = self.is_opaque
        natives = self.natives[:]
        self._walk(plumbing, plumbing)
        self.natives = natives
        self.fingerprint = hash(tuple(self._marks)), hash(tuple(data))

    def _walk(self, pending: list[Any], plumbing: list[object]) -> list[object]:
        """Return the plain values and the code that it finds. It puts `plumbing` aside."""
        data: list[object] = []
        for item in pending:
            if len(self.ids) > MOST_OBJECTS:
                self.is_opaque = True
                break
            for part in self._parts(item, is_root=item is self._root):
                kind: Any = type(part)
                if kind in kinds.ATOMS:
                    self._marks.append(mark := part if part == part else None)  # NaN equals nothing
                    data.append(mark)
                    continue
                self._marks.append(identity := id(part))
                if kind is FunctionType or identity in self._made_by_id:
                    data.append(identity)
                if identity not in self.ids:
                    if made := self._made_by_id.get(identity):
                        self.holds[made] = None
                    else:
                        self.ids.add(identity)
                        (plumbing if _is_plumbing(kind) else pending).append(part)
        return data

    def _parts(self, item: Any, *, is_root: bool) -> Iterable[object]:
        kind: Any = type(item)
        if kind is FunctionType:
            if item.__globals__.get("__name__") == "__main__":
                self.functions.append(item)
            elif not is_root and kinds.import_path(item):
                return ()
            return [*(item.__closure__ or ()), item.__defaults__, item.__kwdefaults__, vars(item)]
        if issubclass(kind, SHARED):
            return [*vars(item).values(), *item.__bases__] if kinds.is_users_class(item) else ()
        if kind is dict:
            return () if "__builtins__" in item else _items(item)
        if is_root and issubclass(kind, LOCKS):
            return [repr(item).startswith("<locked")]
        is_native, has_descriptor, is_shared = _traits(kind)
        if is_shared and not is_root:
            return ()
        if kind.__module__ == "http.cookiejar":  # a jar and its policy note the time of each use
            return [it for name, it in kinds.attributes(item).items() if name != "_now"]
        kinds.attributes(item)  # its attributes show otherwise until their dict is first asked for
        self.is_opaque |= is_native
        self.natives += [item] * is_native
        self.has_descriptor |= has_descriptor
        parts = gc.get_referents(item)[:MOST_OBJECTS]
        # From Python 3.13 on, these include the attributes, which are walked by name.
        is_inline = is_root and sys.version_info >= (3, 13)
        return [it for it in parts if id(it) not in self._in_fields] if is_inline else parts


def _worked_out(item: object) -> set[str]:
    """The attributes that it fills in for itself when they are first wanted."""
    members = (it for base in type(item).__mro__ for it in vars(base).items())
    cached = (name for name, it in members if type(it).__name__ == "cached_property")
    return {*cached, *NOTED_ON_FIRST_USE}


@cache
def _is_plumbing(kind: Any) -> bool:
    is_queue = kind.__name__.endswith("Queue") and kind.__name__ != "SimpleQueue"
    is_carrier = f"{kind.__module__}.".startswith(PLUMBING) and not is_queue
    return is_carrier or kind.__name__ == "ClientState"  # whether httpx has sent a request yet


def _items(mapping: dict[Any, Any]) -> list[object]:
    return [*islice(mapping, MOST_OBJECTS), *islice(mapping.values(), MOST_OBJECTS)]


@cache
def _traits(kind: Any) -> tuple[bool, bool, bool]:
    """Whether it has native state; has a file or a socket; is shared by the whole process."""
    is_native = any(
        _is_compiled(base)
        and (
            kinds.package_of(base).lstrip("_") not in TRANSPARENT
            or hasattr(base, "__next__")
            or f"{base.__module__}.{base.__name__}" in OPAQUE
        )
        for base in kind.__mro__
    )
    in_memory = issubclass(kind, io.StringIO | io.BytesIO)
    is_shared = kind.__module__ == "logging" and kind.__name__.endswith(("Manager", "Logger"))
    return is_native, hasattr(kind, "fileno") and not in_memory, is_shared


def _is_compiled(cls: type) -> bool:
    if cls.__flags__ & NATIVE_TYPE or type(vars(cls).get("__new__")) is BuiltinFunctionType:
        return True
    return any(
        type(it) is MethodDescriptorType and it.__objclass__ is cls for it in vars(cls).values()
    )


def paths_to(targets: set[int], roots: dict[str, object]) -> dict[int, tuple[str, Any]]:
    """For each target that is found: an expression that leads to it from a root, and the object."""
    found: dict[int, tuple[str, Any]] = {}
    seen: set[int] = set()
    pending = list(roots.items())
    for path, value in pending:
        if id(value) in targets:
            found.setdefault(id(value), (path, value))
        if len(found) == len(targets) or len(pending) > MOST_OBJECTS:
            break
        if id(value) not in seen:
            seen.add(id(value))
            pending += [(form.replace("@", path, 1), part) for form, part in parts_of(value)]
    return found


def parts_of(value: Any) -> Iterator[tuple[str, Any]]:
    """Each part that an expression can lead to, with that expression. `@` stands for the value."""
    kind = type(value)
    if kind in kinds.ATOMS or issubclass(kind, ModuleType):
        return
    if issubclass(kind, list | tuple):
        yield from ((f"@[{n}]", it) for n, it in enumerate(islice(value, MOST_ITEMS)))
    elif issubclass(kind, dict):
        items = islice(dict.items(value), MOST_ITEMS)
        yield from ((f"@[{key!r}]", it) for key, it in items if type(key) in {str, int})
    if issubclass(kind, type):
        if kinds.is_users_class(value):
            yield from ((f"@.__dict__[{name!r}]", it) for name, it in list(vars(value).items()))
            yield "@.__bases__", value.__bases__
            yield "@.__class__", kind
        return
    for name in _FIELDS.get(kind, ()):
        try:
            yield f"@.{name}", getattr(value, name)
        except ValueError:  # an empty cell
            continue
    if kinds.is_users_class(kind):
        yield "@.__class__", kind
        slots = object.__getstate__(value) if hasattr(kind, "__slots__") else None
        yield from (
            (f"@.{name}", it) for name, it in (slots[1] if type(slots) is tuple else {}).items()
        )
    named = list(kinds.attributes(value).items())[:MOST_ITEMS]
    yield from ((f"@.{name}", it) for name, it in named if str(name).isidentifier())


_FIELDS: dict[type, tuple[str, ...]] = {
    FunctionType: ("__closure__", "__defaults__", "__kwdefaults__"),
    CellType: ("cell_contents",),
    MethodType: ("__func__", "__self__"),
    partial: ("func", "args", "keywords"),
    property: ("fget", "fset"),
    classmethod: ("__func__",),
    staticmethod: ("__func__",),
}
