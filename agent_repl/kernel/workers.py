"""Gives `spawn` and `forkserver` workers the functions and classes that cells define.

Such a worker expects to find them by running the main script again, and the kernel has none. So it
is given a short script whose `__getattr__` asks the kernel for each name, with the globals that
it uses.
"""

from __future__ import annotations

import functools
import io
import operator
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import AuthenticationError, current_process
from multiprocessing.connection import Connection, Listener
from types import FunctionType
from typing import Any, NamedTuple

import cloudpickle  # type: ignore[import-untyped]

from agent_repl.kernel.skills.imports import SCRIPT as SKILL_SCRIPT

CACHED_FUNCTION = type(functools.cache(len))
WORKERS_HALF = os.path.join(os.path.dirname(__file__), "worker_main.py")
SCRIPT = '__getattr__ = __import__("runpy").run_path({path!r})["Definitions"]({address!r}).get'


@functools.cache
def main_script() -> str:
    """Start answering workers, and return the path of the script that they run."""
    listener = Listener(authkey=current_process().authkey, backlog=128)
    path = f"{listener.address}.py"
    with open(path, "w", encoding="utf-8") as file:
        file.write(SCRIPT.format(path=WORKERS_HALF, address=listener.address))
    answer(listener, lambda name: getattr(sys.modules["__main__"], name))
    return path


def answer(listener: Listener, find: Callable[[str], object]) -> None:
    """From now on, send whoever connects what `find` gives for the names that they ask for."""
    threading.Thread(target=_accept, args=(listener, find), daemon=True).start()


def _accept(listener: Listener, find: Callable[[str], object]) -> None:
    while True:
        with suppress(AuthenticationError, ConnectionError, EOFError):  # a worker that was ended
            threading.Thread(target=_answer, args=(listener.accept(), find), daemon=True).start()


def _answer(worker: Connection, find: Callable[[str], object]) -> None:
    """One pickler serves all of a worker's requests, so that what it gets shares its globals."""
    stream = io.BytesIO()
    pickler = Pickler(stream)
    with worker, suppress(EOFError, OSError):
        while name := worker.recv_bytes().decode():
            stream.seek(0)
            stream.truncate()
            try:
                pickler.dump(find(name))
            except Exception as error:
                worker.send(str(error))
                return
            worker.send(None)
            worker.send_bytes(stream.getvalue())


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Also sends cached functions and skill folders' code by value, as no worker can find them."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is CACHED_FUNCTION and value.__module__ == "__main__":
            return operator.call, (_CacheDecorator(**value.cache_parameters()), value.__wrapped__)
        name = str(value.__module__) if isinstance(value, FunctionType | type) else ""
        if name.startswith(SKILL_SCRIPT) and name in sys.modules and not sys.modules[name].__spec__:
            cloudpickle.register_pickle_by_value(sys.modules[name])
        return super().reducer_override(value)


class _CacheDecorator(NamedTuple):
    """Is unpickled as `functools.lru_cache(maxsize, typed)`."""

    maxsize: int | None
    typed: bool

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.lru_cache, tuple(self)
