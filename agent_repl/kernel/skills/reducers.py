"""Rebuilds the objects that `taking_apart` has reduced.

Stored values name the public functions here by this module's path, so none of them may move.
"""

from __future__ import annotations

import io
from functools import cache, lru_cache, partial, update_wrapper

from agent_repl.kernel.skills import kinds

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def set_with_extras(value: Any, parts: tuple[dict[str, Any], dict[str, Any]]) -> None:
    """Only values that earlier releases stored name this."""
    getattr(value, "__setstate__", kinds.attributes(value).update)(parts[0])
    kinds.attributes(value).update(parts[1])


def set_instance(value: Any, state: Any) -> None:
    """Runs none of the class's own methods, which would do again what they did the first time."""
    attributes, contents = state
    variables, slots = attributes if type(attributes) is tuple else (attributes, None)
    kinds.attributes(value).update(variables or {})
    for name, item in (slots or {}).items():
        object.__setattr__(value, name, item)
    if contents is not None:
        refill(value, contents)


def refill(value: Any, contents: Any) -> None:
    base: Any = next(base for base in (list, dict, set) if isinstance(value, base))
    base.clear(value)
    (list.extend if base is list else base.update)(value, contents)


def cached(function: Any, maxsize: int | None, typed: bool, results: list[Any]) -> Any:
    """An `lru_cache` that already holds these results, though the function has not run."""
    switch: Any = partial(lambda *_args, **_kwargs: result)
    wrapper = lru_cache(maxsize, typed)(switch)
    for args, kwargs, result in results:  # noqa: B007
        wrapper(*args, **kwargs)
    switch.__setstate__((function, (), {}, None))
    return update_wrapper(wrapper, function)


def context_variable(name: str, defaults: list[Any], values: list[Any]) -> Any:
    """Each list has one item, or none."""
    from contextvars import ContextVar

    variable: Any = ContextVar(name, default=defaults[0]) if defaults else ContextVar(name)
    for value in values:
        variable.set(value)
    return variable


def set_each(value: object, attributes: dict[str, Any]) -> None:
    for name, item in attributes.items():
        setattr(value, name, item)


def spacious_set(items: list[Any], slots: int) -> set[Any]:
    """An item that comes too early is moved on by a filler with its hash, as a collision would."""
    fillers: list[object] = [_Filler(slots - 1 - n) for n in range(slots // 4 - len(items))]
    made = set(dict.fromkeys([*items, *fillers]) if len(items) * 2 < slots else items)
    for _move in range(min(slots // 4, 100)):
        order = (it for it in made if type(it) is not _Filler)
        early = [found for found, wanted in zip(order, items, strict=True) if found is not wanted]
        if not early:
            break
        made.remove(early[0])
        fillers.append(_Filler(hash(early[0])))
        made.update([fillers[-1], early[0]])
    for filler in fillers:
        made.discard(filler)
    return made


class _Filler:
    def __init__(self, number: int) -> None:
        self._number = number

    def __hash__(self) -> int:
        return self._number


def made_by_base(kind: Any, arguments: tuple[Any, ...]) -> Any:
    base = next(it for it in kind.__mro__ if not kinds.is_users_class(it))
    base.__init__(value := base.__new__(kind, *arguments), *arguments)
    return value


def geometries(wkb: Any, grid_sizes: Any) -> Any:
    """One of Shapely's or an array of them, with the precision that its own pickle leaves out."""
    shapely = __import__("shapely")
    plain = shapely.from_wkb(wkb)
    snapped = shapely.set_precision(plain, grid_sizes, mode="pointwise")
    if not (shapely.get_coordinates(plain) == shapely.get_coordinates(snapped)).all():
        raise ValueError("a geometry has points that are off the grid of its precision")
    return shapely.set_srid(snapped, shapely.get_srid(plain))


def geometry_array(kind: Any, wkb: Any, grid_sizes: Any, crs: object) -> Any:
    return kind(geometries(wkb, grid_sizes), crs=crs)


def closed_file(name: object) -> io.StringIO:
    with io.StringIO() as file:
        file.name = name
    return file


def named_row(name: str, fields: tuple[str, ...], values: tuple[Any, ...]) -> Any:
    return _row_class(name, fields)(*values)


def database_row(names: list[str], values: tuple[Any, ...]) -> Any:
    import sqlite3

    return sqlite3.Row(_cursor_with_columns(*names), values)


@cache
def _row_class(name: str, fields: tuple[str, ...]) -> Any:
    from collections import namedtuple

    return namedtuple(name, fields, rename=True)


@cache
def _cursor_with_columns(*names: str) -> Any:
    import sqlite3
    from contextlib import closing

    columns = ", ".join('0 AS "{}"'.format(name.replace('"', '""')) for name in names)
    with closing(sqlite3.connect(":memory:")) as database:
        return database.execute(f"SELECT {columns}")
