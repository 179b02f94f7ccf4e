"""What a forked copy must not inherit: others' locks, native threads, and open connections."""

from __future__ import annotations

import fcntl
import gc
import os
import socket
import stat
import sys
import time
import warnings
from _thread import get_ident
from contextlib import suppress
from functools import partial
from itertools import islice
from types import BuiltinFunctionType, FunctionType, ModuleType

from agent_repl.kernel import effects
from agent_repl.kernel.forked_pools import disown_pools
from agent_repl.kernel.names import nested_code

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator
    from typing import Any

OMP_PAUSE_SOFT = 1
LONGEST_IMPORT = 30.0
MOST_PARTS = 100  # that are looked at in one container
MOST_OBJECTS = 20_000
DUCKDB_HEADER = (8, b"DUCK")  # where in the file, and what is there
SQLITE_HEADER, SQLITE_WAL_MODE = (0, b"SQLite format 3"), (18, b"\2")


def unsafe_packages() -> dict[str, str]:
    """Those that a copy must not use, each with the reason.

    polars would wait for ever for its threads. A database library would believe that it holds the
    kernel's locks on a file, even for a new connection, and so would lose what it writes.
    """
    found = {"polars": "polars is in use"} if "polars" in sys.modules else {}
    for number in _descriptors() if {"duckdb", "sqlite3"} & sys.modules.keys() else ():
        if _is_written_file(number, DUCKDB_HEADER):
            found["duckdb"] = "a DuckDB file is open for writing"
        elif _is_written_file(number, SQLITE_HEADER, SQLITE_WAL_MODE):
            found["sqlite3"] = found["sqlalchemy"] = "an SQLite file is open in WAL mode"
    return found


def why_unsafe(work: object) -> str | None:
    """The reason, if this function leads to one of those packages."""
    unsafe = unsafe_packages()
    packages = (_module_of(it).partition(".")[0].lstrip("_") for it in _reached(work))
    return next(filter(None, map(unsafe.get, packages)), None) if unsafe else None


def fork() -> int:
    with warnings.catch_warnings(action="ignore"):  # of threads, which the copy does not have
        return os.fork()


def draw_seed() -> Callable[[], object]:
    """Return what gives a copy its own random numbers. They still follow from a cell's seed."""
    seeders = []
    if random := sys.modules.get("random"):
        seeders.append(partial(random.seed, random.getrandbits(128)))
    if random := sys.modules.get("numpy.random"):
        seeders.append(partial(random.seed, random.randint(2**31, size=4)))
    return lambda: [seed() for seed in seeders]


def prepare_to_fork() -> None:
    with suppress(OSError), effects.unguarded(), open("/proc/self/maps") as maps:
        for path in {line[line.index("/") : -1] for line in maps if "/libgomp" in line}:
            import ctypes

            with suppress(OSError, AttributeError):  # OpenMP makes new threads when it needs them
                ctypes.CDLL(path, os.RTLD_NOLOAD).omp_pause_resource_all(OMP_PAUSE_SOFT)


def await_imports() -> None:
    """A module that another thread is importing would stay locked and half made in the copy."""
    locks, deadline = vars(sys.modules["_frozen_importlib"])["_module_locks"], time.monotonic()
    while time.monotonic() < deadline + LONGEST_IMPORT and any(
        getattr(lock(), "owner", None) not in (None, get_ident()) for lock in [*locks.values()]
    ):
        time.sleep(0.005)


def stop_sharing(own: list[socket.socket]) -> None:
    """In the copy: find each connection but its `own` hung up on, and read files independently.

    Otherwise copies that use one HTTP session would get each other's replies. Now it reconnects.
    A listening socket stays, so that a job can run a server that a cell has made.
    """
    disown_pools()
    numbers = _descriptors()
    dead, other_end = socket.socketpair()
    other_end.close()
    with dead:
        for number in {*numbers} - {0, 1, 2, dead.fileno(), *(it.fileno() for it in own)}:
            with suppress(OSError):
                mode, flags = os.fstat(number).st_mode, fcntl.fcntl(number, fcntl.F_GETFL)
                if stat.S_ISSOCK(mode):
                    if not _is_listening(number):
                        os.dup2(dead.fileno(), number, inheritable=False)
                elif stat.S_ISREG(mode) and flags & os.O_ACCMODE == os.O_RDONLY:
                    with open(f"/proc/self/fd/{number}", "rb", buffering=0) as again:
                        again.seek(os.lseek(number, 0, os.SEEK_CUR))
                        os.dup2(again.fileno(), number, inheritable=False)


def _descriptors() -> list[int]:
    try:
        return [*map(int, os.listdir("/dev/fd"))]
    except OSError:
        return [*range(1024)]


def _is_written_file(number: int, *marks: tuple[int, bytes]) -> bool:
    try:
        is_written = fcntl.fcntl(number, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDWR
        return is_written and all(os.pread(number, len(mark), at) == mark for at, mark in marks)
    except OSError:
        return False


def _is_listening(number: int) -> bool:
    timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(None)  # or wrapping it would make the kernel's socket non-blocking
    try:
        with socket.socket(fileno=os.dup(number)) as it:
            return bool(it.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN))
    except OSError:
        return False
    finally:
        socket.setdefaulttimeout(timeout)


def _reached(start: object) -> Iterator[object]:
    """What it holds or names, nearest first. Libraries' code is not looked into."""
    found, seen = [start], {id(start)}
    for value in islice(found, MOST_OBJECTS):
        yield value
        with suppress(Exception):  # looking at an object can run any of its code
            new = {id(it): it for it in _parts(value) if id(it) not in seen}
            seen.update(new)
            found += new.values()


def _parts(value: Any) -> Iterable[object]:
    if isinstance(value, FunctionType | ModuleType | type):
        if not _is_users(_module_of(value)):
            return getattr(value, "__closure__", None) or ()  # a decorator's wrapper
        if not isinstance(value, FunctionType):
            return [*vars(value).values(), *getattr(value, "__bases__", ())]
        names = {name for code in nested_code(value.__code__) for name in code.co_names}
        known = (value.__globals__, sys.modules)
        named = [space[name] for space in known for name in names if name in space]
        return [*named, value.__closure__, value.__defaults__, value.__kwdefaults__]
    if isinstance(value, dict | list | tuple | set):
        return [*islice(value.values() if isinstance(value, dict) else value, MOST_PARTS)]
    return gc.get_referents(value)[:MOST_PARTS]


def _is_users(module: str) -> bool:
    path = getattr(sys.modules.get(module), "__file__", None)
    return module == "__main__" or bool(path and not effects.is_installed(path))


def _module_of(value: object) -> str:
    if isinstance(value, ModuleType):
        return value.__name__
    is_code = isinstance(value, FunctionType | BuiltinFunctionType | type)
    return str((value if is_code else type(value)).__module__)
