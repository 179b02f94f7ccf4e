"""Keeps the host from importing a module that a cell put in the workspace.

A script that uses the Python API has its own folder, often the workspace, first on `sys.path`.
Imports belong to the whole process, so one finder guards the workspaces of all open agents.
"""

import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path


class _Guard:
    """A finder that passes over modules changed since code could first write where they lie."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._agents: list[list[str]] = []  # for each, the entries of `sys.path` that it exposes
        self._exposed_since: dict[str, float] = {}  # replaced, never changed: imports take no lock

    def add(self, entries: list[str]) -> None:
        with self._lock:
            self._agents.append(entries)
            self._exposed_since = dict.fromkeys(entries, time.time()) | self._exposed_since
            # It is never taken out: another thread's import could then skip the finder after it.
            if entries and self not in sys.meta_path:
                sys.meta_path.insert(sys.meta_path.index(PathFinder), self)

    def remove(self, entries: list[str]) -> None:
        with self._lock:
            self._agents.remove(entries)
            left = (entry for exposed in self._agents for entry in exposed)
            self._exposed_since = {entry: self._exposed_since[entry] for entry in left}

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        exposed = {} if path else self._exposed_since
        unsafe = {entry for entry, since in exposed.items() if _has_changed(name, entry, since)}
        if not unsafe:
            return None
        if real := PathFinder.find_spec(name, [it for it in sys.path if it not in unsafe]):
            return real
        raise ModuleNotFoundError(
            f"{name} is not imported while an Agent is open: a cell may have written it.", name=name
        )


_GUARD = _Guard()


def guard_imports(workspace: Path) -> Callable[[], None]:
    """Guard this workspace until the returned function is called."""
    entries = [entry for entry in sys.path if _is_exposed(Path(entry).resolve(), workspace)]
    _GUARD.add(entries)
    return lambda: _GUARD.remove(entries)


def _is_exposed(entry: Path, workspace: Path) -> bool:
    return entry.is_relative_to(workspace) and not entry.is_relative_to(sys.prefix)


def _has_changed(module: str, entry: str, since: float) -> bool:
    found = PathFinder.find_spec(module, [entry])
    places = [found.origin, *(found.submodule_search_locations or ())] if found else []
    return any(os.lstat(place).st_ctime > since for place in places if place)
