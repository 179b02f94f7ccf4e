"""What a forked copy must not inherit: others' locks, native threads, and open connections."""

from __future__ import annotations

import fcntl
import os
import socket
import stat
import sys
import time
from _thread import get_ident
from contextlib import suppress
from functools import partial
from types import FunctionType, ModuleType

from agent_repl.kernel import effects
from agent_repl.kernel.names import nested_code

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

OMP_PAUSE_SOFT = 1
LONGEST_IMPORT = 30.0
POOLS = ("ThreadPoolExecutor", "ProcessPoolExecutor", "Pool", "ThreadPool")
POOLS_ARE_FROM = ("concurrent.", "multiprocessing.")


def needs_polars(values: list[object]) -> bool:
    """Whether a copy would hang on these, for lack of the threads of polars."""
    packages = (_module_of(it).partition(".")[0] for it in _named(values))
    return "polars" in sys.modules and "polars" in packages


def refuse_pools(values: list[object]) -> None:
    """A copy would wait for ever on a pool, whose threads it lacks."""
    for value in _named(values):
        if (kind := type(value)).__name__ in POOLS and kind.__module__.startswith(POOLS_ARE_FROM):
            raise TypeError(
                f"A job cannot use a {kind.__name__} that was made outside it. "
                "Make the pool inside the function."
            )


def draw_seed() -> Callable[[], object]:
    """Return what gives a copy its own random numbers. They still follow from a cell's seed."""
    if (random := sys.modules.get("numpy.random")) is None:
        return lambda: None
    return partial(random.seed, random.randint(2**31, size=4))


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
    try:
        numbers = [*map(int, os.listdir("/dev/fd"))]
    except OSError:
        numbers = [*range(1024)]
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


def _named(values: list[Any]) -> Iterator[Any]:
    """These, and the globals and modules that the cells' functions among them name."""
    seen = set(map(id, values))
    for value in values:
        yield value
        if isinstance(value, FunctionType) and value.__code__.co_filename.startswith("<"):
            names = {name for code in nested_code(value.__code__) for name in code.co_names}
            known = (value.__globals__, sys.modules)
            named = [space[name] for space in known for name in names if name in space]
            values += [it for it in named if id(it) not in seen]
            seen.update(map(id, named))


def _module_of(value: object) -> str:
    if isinstance(value, FunctionType):
        return value.__module__ or ""
    return value.__name__ if isinstance(value, ModuleType) else type(value).__module__
