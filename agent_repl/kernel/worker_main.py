"""The worker's half of `workers.py`. It is run by its path, and imports nothing of the kernel."""

import io
import os
import pickle
import threading
from multiprocessing import current_process
from multiprocessing.connection import Client
from types import FunctionType
from typing import Any


class Definitions:
    """A worker's view of the kernel's `__main__`. Each name is fetched once."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._fetched: dict[str, Any] = {}
        self._namespaces: dict[int, dict[str, Any]] = {}
        self._lock = threading.RLock()
        self._owner = 0  # the process that is connected
        self._is_loading = False

    def get(self, name: str) -> Any:
        with self._lock:
            if name.startswith("__") or self._is_loading:
                raise AttributeError(f"module '__main__' has no attribute {name!r}")
            if name not in self._fetched:
                try:
                    self._fetched[name] = self._fetch(name)
                except Exception as error:
                    self._owner = 0  # the two ends no longer remember the same objects
                    self._fetched[name] = _unavailable(name, str(error))
            return self._fetched[name]

    def _fetch(self, name: str) -> Any:
        if self._owner != os.getpid():
            self._kernel = Client(self._address, authkey=current_process().authkey)
            self._stream = io.BytesIO()
            self._unpickler, self._owner = pickle.Unpickler(self._stream), os.getpid()
        self._kernel.send_bytes(name.encode())
        if problem := self._kernel.recv():
            raise pickle.PicklingError(problem)
        self._stream.seek(0)
        self._stream.truncate()
        self._stream.write(self._kernel.recv_bytes())
        self._stream.seek(0)
        # A global that the worker has set, as a pool's initializer does, must not be set back.
        kept = [(namespace, dict(namespace)) for namespace in self._namespaces.values()]
        try:
            self._is_loading = True
            value = self._unpickler.load()
        finally:
            self._is_loading = False
            for namespace, before in kept:
                namespace.update(before)
        for part in [value, *getattr(value, "__dict__", {}).values()]:
            if isinstance(part, FunctionType) and part.__globals__.get("__name__") == "__main__":
                self._namespaces[id(part.__globals__)] = part.__globals__
        return value


def _unavailable(name: str, reason: str) -> type:
    """Fails when it is used. A pool would wait for ever on a task that fails as it is unpickled."""

    def fail(*_arguments: object, **_keywords: object) -> None:
        raise pickle.PicklingError(
            f"{name} cannot be sent to a worker with the globals that it uses: {reason}. "
            "Make such things in the worker, or pass them to its initializer."
        )

    def attribute(_self: object, attribute_name: str) -> None:
        if attribute_name.startswith("__"):
            raise AttributeError(attribute_name)
        fail()

    return type(name, (), {"__init__": fail, "__getattr__": attribute, "__module__": "__main__"})
