"""Puts right what a library's own way of pickling alters in an object, or names what it drops.

The attributes of each such object follow the value in its pickle, and are compared once all of the
value has been read. Stored values name `Unstored` by this module's path, so it may not move.
"""

from __future__ import annotations

import sys

from agent_repl.kernel.skills import kinds
from agent_repl.kernel.skills.reducers import refill

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Container
    from typing import Any

TABLES = ("dict", "defaultdict", "WeakKeyDictionary")
WITHOUT_TABLES = sys.stdlib_module_names | {"__main__", "numpy", "pandas"}  # for speed
OWN_STATE = frozenset(["__getstate__", "__setstate__"])
OWN_MAKING = frozenset(["__reduce__", "__reduce_ex__"])
# Words in the name of an attribute whose value holds for one process only.
OF_ONE_PROCESS = frozenset(["cache", "cached", "fd", "fileno", "handle", "hash", "pid", "ptr"])

replaced_classes: set[type] = set()  # their objects come out of a pickle with a namesake


class Unstored:
    """Stands for an attribute that is not plain data, and so is left to the library."""


def has_own_way(kind: type) -> bool:
    return any(vars(base).keys() & (OWN_STATE | OWN_MAKING) for base in kind.__mro__[:-1])


def may_alter(kind: Any) -> bool:
    """Whether it has attributes, and pickles in its own way. A constant may be one of a kind."""
    sets_state = any(vars(base).keys() & OWN_STATE for base in kind.__mro__[:-1])
    can_change = kind.__hash__ in (None, object.__hash__)
    return bool(kind.__dictoffset__ and (sets_state or (can_change and has_own_way(kind))))


def attributes_of(value: object) -> dict[str, object]:
    found: dict[str, object] = {}
    for name, item in kinds.attributes(value).items():
        if type(name) is not str or not OF_ONE_PROCESS.isdisjoint(name.split("_")):
            continue
        is_data = kinds.is_small_and_plain(item) or _holds_arrays(item)
        if is_data or (name[:1] != "_" and _is_named(item)):
            found[name] = item
        elif not (callable(item) or hasattr(type(item), "close") or _is_empty(item)):
            found[name] = Unstored
        else:
            found[f"_ {name}"] = Unstored  # a resource or a hook, which the library makes anew
    return found


def repair(value: object, attributes: dict[str, object]) -> list[str]:
    """Return the public attributes that are lost, as `CLASS.NAME`."""
    present = kinds.attributes(value)
    others = (name for name, it in attributes.items() if it is Unstored or _holds_arrays(it))
    lost = [name for name in others if _is_empty(present.get(name.removeprefix("_ ")))]
    reset: list[str] = []
    for name, item in attributes.items():
        now = present.get(name, Unstored)
        if item is Unstored or now is item:
            continue
        if _holds_arrays(item):
            if type(now) is type(item) and now and _types_in(now) != _types_in(item):
                refill(now, item)  # in place, as the object's other parts may hold it too
            continue
        is_plain = kinds.is_small_and_plain(now)
        if is_plain and repr(now) == repr(item):
            continue
        # It may describe what was dropped, as `is_connected` does.
        is_safe = not lost or (is_plain and now == item) or (name[:1] != "_" and now is Unstored)
        if is_safe and (is_plain or now is Unstored):
            present[name] = item
        elif is_plain:
            reset.append(name)
    return [f"{type(value).__name__}.{name}" for name in lost + reset if name[:1] != "_"]


def side_tables(kind: type) -> list[tuple[type, str]]:
    """Where a package's class keeps something for each of some objects, as a counter of ids."""
    return [
        (base, name)
        for base in kind.__mro__
        if kinds.package_of(base) not in WITHOUT_TABLES and base.__module__ not in kinds.own_modules
        for name, table in vars(base).items()
        if type(table).__name__ in TABLES and table and "cache" not in name
        if kinds.kind_of(next(iter(table))) not in kinds.ATOMS
    ]


def rows_for(owner: type, name: str, ids: Container[int]) -> list[tuple[str, object, object]]:
    """Those for these objects, whose copies the table would not know."""
    return [(name, key, it) for key, it in list(vars(owner)[name].items()) if id(key) in ids]


def _types_in(item: object) -> list[type]:
    return [*map(kinds.kind_of, kinds.contents(item))]


def _holds_arrays(item: object) -> bool:
    """Whether it is plain data with arrays in it, which a library may turn into lists or text."""
    if kinds.kind_of(item) not in (list, dict) or "numpy" not in sys.modules:
        return False
    array = getattr(sys.modules["numpy"], "ndarray", None)
    return {*_types_in(item)} - kinds.ATOMS - kinds.COLLECTIONS - {dict} == {array}


def _is_named(item: object) -> bool:
    return kinds.is_code(item) and bool(kinds.import_path(item) or kinds.is_skill(item))


def _is_empty(item: Any) -> bool:
    return item is None or (kinds.kind_of(item) in {list, dict, set, tuple} and not item)
