"""Keeps the host from importing a module that a cell put in the workspace.

A script that uses the Python API has its own folder, often the workspace, first on `sys.path`.
"""

import os
import sys
import time
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path


class _Finder:
    def __init__(self, exposed: list[str]) -> None:
        self._exposed = exposed
        self._since = time.time()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        found = None if path else PathFinder.find_spec(name, self._exposed)
        if found is None or not self._changed(found):
            return None
        others = [entry for entry in sys.path if entry not in self._exposed]
        if real := PathFinder.find_spec(name, others):
            return real
        raise ModuleNotFoundError(
            f"{name} is not imported while an Agent is open: a cell may have written it.", name=name
        )

    def _changed(self, found: ModuleSpec) -> bool:
        places = [found.origin, *(found.submodule_search_locations or ())]
        return any(os.lstat(place).st_ctime > self._since for place in places if place)


def refuse_planted_modules(workspace: Path) -> Callable[[], None]:
    """Return what ends the refusal."""
    exposed = [entry for entry in sys.path if _is_exposed(Path(entry).resolve(), workspace)]
    finder = _Finder(exposed)
    if exposed:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), finder)
    return lambda: sys.meta_path.remove(finder) if exposed else None


def _is_exposed(entry: Path, workspace: Path) -> bool:
    return entry.is_relative_to(workspace) and not entry.is_relative_to(sys.prefix)
