"""What a stretch of code did, sorted into the user's files only when somebody asks."""

from __future__ import annotations

import os
import stat

from agent_repl.kernel.confine import is_sqlite_scratch
from agent_repl.kernel.effects import held, paths

MOST_PATHS = 10_000


class Findings:
    """The effects of some code, and the user's paths that it used.

    `effects` holds any of "file", "process", "network", "host" and "thread". `read` and `held`
    describe the files as they are when first asked for, so ask before more code runs.
    """

    def __init__(self) -> None:
        self.effects: set[str] = set()
        self.written: set[str] = set()
        self.before: dict[str, int] = {}  # the time of change that a written file had, if known
        self.listed: set[str] = set()
        self.opened: list[tuple[str, set[str | bytes]]] = []  # a folder, and names opened from it
        self.arguments: list[tuple[str, str]] = []  # a folder, and a word of a program run there
        self._read: dict[str, paths.Stamp | None] | None = None
        self._held: set[str] | None = None

    @property
    def read(self) -> dict[str, paths.Stamp | None]:
        """The size and time of change of each file that was read, or None if it is missing."""
        if self._read is None:
            self._read = {}
            for folder, names in self.opened:
                for name in names:
                    self._add(self._read, folder, os.fsdecode(name), may_be_missing=True)
            for folder, argument in self.arguments:
                for name in paths.named_by(argument):
                    self._add(self._read, folder, name, may_be_missing=False)
        return self._read

    @property
    def held(self) -> set[str]:
        """Those of `read` and `written` that this process has open or mapped."""
        if self._held is None:
            used = self.written.union(self.read)
            now = held.open_or_mapped() if used else set()
            names = {os.path.basename(path) for path in now}
            self._held = {
                path
                for path in used
                if os.path.basename(path) in names or os.path.islink(path)
                if os.path.realpath(path) in now
            }
        return self._held

    def wrote(self, path: str) -> None:
        self.effects.add("file")
        self.written.add(path)

    @staticmethod
    def _add(
        read: dict[str, paths.Stamp | None], folder: str, name: str, *, may_be_missing: bool
    ) -> None:
        if name.endswith(".pyc") or "\0" in name or len(read) >= MOST_PATHS:
            return
        path = os.path.join(folder, name)
        # A symlink before ".." decides where that leads.
        path = os.path.realpath(path) if "/../" in path else os.path.normpath(path)
        if path in read or not paths.is_users(path) or is_sqlite_scratch(path):
            return
        try:
            status = os.stat(path)
        except OSError:
            if may_be_missing:
                read[path] = None
            return
        if stat.S_ISREG(status.st_mode):
            read[path] = status.st_size, status.st_mtime_ns
