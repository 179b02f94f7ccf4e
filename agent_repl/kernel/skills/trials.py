"""Tries things in a forked copy of the kernel, where they can change nothing."""

from __future__ import annotations

import os
import select
import signal
import sys
import warnings
from contextlib import suppress
from json import dumps, loads  # by name, as a cell may patch the module

from agent_repl.kernel.effects import Blocked, flush_output, unguarded
from agent_repl.kernel.skills import clock, kinds, pickle_repair

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator
    from typing import Any

    from agent_repl.kernel.skills.snapshot import Snapshot

# These work on a pool of native threads, which a forked copy does not have.
CANNOT_FORK = frozenset(["polars", "duckdb"])
READS_ITS_PICKLES = frozenset(["numpy", "pandas", "__main__", "agent_repl"])
SECONDS_TO_READ = 1.0

_readable: set[type] = set()
_unreadable: dict[str | None, str] = {}  # by digest


def in_a_copy(work: Callable[[], Iterable[Any]], seconds: float) -> list[Any]:
    """What the work yields in this time. It must be fit for JSON."""
    reading, writing = os.pipe()
    flush_output()
    try:
        with unguarded(), warnings.catch_warnings(action="ignore"):
            child = os.fork()
    except OSError:  # there is no memory, or no process, for a copy
        child = -1
    if not child:
        try:
            for item in work():
                os.write(writing, dumps(item).encode() + b"\n")
        finally:
            os._exit(0)
    os.close(writing)
    received = b""
    deadline, arrivals = clock.seconds() + seconds, select.poll()
    arrivals.register(reading, select.POLLIN)
    try:
        while arrivals.poll(max(deadline - clock.seconds(), 0) * 1000):
            if not (data := os.read(reading, 2**16)):
                break
            received += data
    finally:
        os.close(reading)
        if child > 0:
            with suppress(OSError), unguarded():
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, 0)
    return [loads(line) for line in received.split(b"\n")[:-1]]


def why_unreadable(snapshot: Snapshot, copy: Callable[[], Snapshot]) -> str:
    """Some libraries cannot read their own pickles. Each of their classes is tried once.

    `copy` reads the value back and pickles the result. A library that makes classes as it runs, as
    pint does for each registry, may give an object another class: see `replaced_classes`.
    """

    def attempt() -> Iterator[str | int]:
        try:
            classes = copy().classes
        except (Exception, Blocked) as error:
            yield f"cannot be read back once stored ({type(error).__name__}: {str(error)[:200]})"
            return
        namesakes = {it.__name__ for it in classes - snapshot.classes}
        yield from (id(it) for it in snapshot.classes - classes if it.__name__ in namesakes)

    untried = set(filter(_is_in_doubt, snapshot.classes - _readable))
    if not untried or not CANNOT_FORK.isdisjoint(map(kinds.package_of, snapshot.classes)):
        return ""
    if snapshot.digest not in _unreadable:
        found = in_a_copy(attempt, SECONDS_TO_READ)
        if not (problems := [it for it in found if type(it) is str]):
            pickle_repair.replaced_classes.update(it for it in untried if id(it) in found)
            _readable.update(untried)
            return ""
        _unreadable[snapshot.digest] = problems[0]
    return _unreadable[snapshot.digest]


def _is_in_doubt(kind: type) -> bool:
    """An exception is made again from its `args`, which its class may well not take."""
    if issubclass(kind, type):
        return False
    packages = {kinds.package_of(base) for base in kind.__mro__} - READS_ITS_PICKLES
    is_odd_error = issubclass(kind, BaseException) and packages != {"builtins"}
    return is_odd_error or not packages <= sys.stdlib_module_names
