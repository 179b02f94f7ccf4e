"""Tells whether a module's global has changed, if it is very large or native code keeps it."""

from __future__ import annotations

import gc
import math
import pickle
import sys
import zlib
from contextlib import suppress
from types import FunctionType, SimpleNamespace

from agent_repl.kernel.skills import code_names, kinds, state
from agent_repl.kernel.skills.pickling import Pickler, take

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import Any

    from agent_repl.kernel.skills.ledger import Ledger

DEEPEST = 4


def names_run(mentions: Iterable[str]) -> set[str]:
    """These names, and those in the code of the user's modules that they may lead to."""
    members: dict[str, list[object]] = {}
    for module in filter(None, map(sys.modules.get, list(kinds.own_modules))):
        for name, value in list(vars(module).items()):
            members.setdefault(name, []).append(value)
    pending = list(mentions)
    found = set(pending)
    for name in pending:
        new = {it for value in members.get(name, ()) for it in _names_in(value)} - found
        found |= new
        pending += new
    return found


def _names_in(value: Any) -> Iterator[str]:
    """An object stands for all the methods of its class, and a table for its functions."""
    kind = value if isinstance(value, type) else type(value)
    bases = (it for it in kind.__mro__ if it.__module__ in kinds.own_modules)
    parts = [value, *(it for base in bases for it in vars(base).values())]
    if type(value) in (dict, list, tuple) and len(value) < code_names.MOST_PARTS:
        parts += value.values() if type(value) is dict else value
    for part in parts:
        for inner in [part.fget, part.fset] if type(part) is property else kinds.layers(part):
            function = getattr(inner, "__func__", None) if type(inner) in state.METHODS else inner
            if type(function) is FunctionType and function.__module__ in kinds.own_modules:
                yield from code_names.names_in(function.__code__).mentioned
        if type(part) is classmethod:
            yield from _names_in(part.__func__)


def digest(value: object, ledger: Ledger) -> object:
    """Of a large value. Python's own pickler is many times quicker, and will mostly do."""
    sums = [0]

    def write(data: Any) -> None:
        with pickle.PickleBuffer(data).raw() as view:
            sums[0] = zlib.crc32(view, sums[0])

    sink = SimpleNamespace(write=write)
    with suppress(Exception):
        pickle.dump(value, sink, 5)
        return sums[0]
    with suppress(Exception):
        Pickler(sink, ledger, math.inf, deep=True).write(value)
        return sums[0]
    return object()


def ids_in(value: object) -> set[int]:
    """Of the collections and objects in the first levels of a large value."""
    found: set[int] = set()
    level = [value]
    for _depth in range(DEEPEST):
        level = [it for it in gc.get_referents(*level) if kinds.kind_of(it) not in kinds.ATOMS]
        level = [it for it in level if id(it) not in found and not kinds.is_code(it)]
        found.update(map(id, level))
    return found


def native_marks(natives: list[Any], ledger: Ledger) -> list[object]:
    """One that shows nothing of its state gets a new mark each time, as any use may change it."""
    marks: list[object] = []
    for native in natives:
        if state.is_sqlite(native):
            marks += _sqlite_marks(native)
        elif not (state.is_cursor(native) or kinds.is_code(native) or kinds.import_path(native)):
            snapshot = take(native, ledger, 2**20)[0]
            marks.append(
                snapshot.digest or (digest(native, ledger) if snapshot.large else object())
            )
    return marks


def _sqlite_marks(connection: Any) -> list[object]:
    """A database in a file keeps its own data."""
    cursor = sys.modules["sqlite3"].Cursor
    with suppress(Exception):  # it is closed, or is another thread's
        if not cursor(connection).execute("PRAGMA database_list").fetchall()[0][-1]:
            tables = cursor(connection).execute("PRAGMA schema_version").fetchall()
            return [connection.total_changes, connection.in_transaction, tables]
    return []
