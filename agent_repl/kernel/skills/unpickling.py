"""Reads what `pickling` has written."""

from __future__ import annotations

import io
import pickle
import warnings

from agent_repl.kernel.effects import Blocked, Guard
from agent_repl.kernel.skills import pickle_repair, reducers
from agent_repl.kernel.skills.imports import imported

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from agent_repl.kernel.skills.snapshot import Snapshot


class Unpickler(pickle.Unpickler):
    """Reads one value. `resolve` gives the object that a `Made`'s name stands for.

    `dropped` then names the attributes that libraries have left out of it.
    """

    def __init__(self, file: Any, resolve: Callable[[str], object]) -> None:
        super().__init__(file)
        self._resolve = resolve
        self.dropped: dict[str, None] = {}

    def read(self) -> Any:
        with warnings.catch_warnings(action="ignore"):
            value = self.load()
            while batch := self.load():
                for instance, state in batch:
                    if type(state) is dict:
                        self.dropped |= dict.fromkeys(pickle_repair.repair(instance, state))
                    elif type(state) is str:  # what else its library is known to drop
                        self.dropped[state] = None
                    elif type(state) is list:  # rows of a class's table
                        for name, key, item in state:
                            vars(instance)[name][key] = item
                    else:
                        reducers.set_instance(instance, state)
        return value

    def persistent_load(self, reference: Any) -> object:
        return self._resolve(reference) if type(reference) is str else reference

    def find_class(self, module: str, name: str) -> Any:
        return imported(module, name)


def copy_of(snapshot: Snapshot) -> Any:
    """None if it has no pickle, or that cannot be read."""
    try:
        return read_back(snapshot)
    except (Exception, Blocked):
        return None


def read_back(snapshot: Snapshot) -> Any:
    made = {it.address.name: it.value for it in snapshot.made}
    with Guard():
        return Unpickler(io.BytesIO(snapshot.data or b""), made.__getitem__).read()
