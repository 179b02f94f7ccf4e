"""Which of the workspace's skill folders the user trusts. Trust is of contents, not of a path."""

import hashlib
import os
from pathlib import Path

from agent_repl.errors import Failure
from agent_repl.json_file import JsonFile
from agent_repl.skills.folders.files import Snapshot


class Trust:
    """The workspace's skill folders that the user has trusted, each by a hash of its contents."""

    def __init__(self, home: Path, workspace: Path) -> None:
        self._file = JsonFile(home / "trusted-skills.json", dict[str, str])
        self._workspace = workspace

    def open(self, path: Path) -> Snapshot:
        """The folder's files, if they are the ones that the user trusted."""
        trusted = self._file.read().get(_key(path))
        if trusted and _digest(files := self.look(path)) == trusted:
            return files
        state = "has changed since it was trusted" if trusted else "is not trusted"
        raise Failure(f"{path} {state}. `/skills trust {path.name}` lets it load.")

    def covers(self, path: Path) -> bool:
        try:
            self.open(path)
        except Failure:
            return False
        return True

    def look(self, path: Path) -> Snapshot:
        if not path.is_relative_to(self._workspace):  # the user's own link leads in
            parent = Path(os.path.realpath(path.parent))
            inside = parent.is_relative_to(self._workspace)
            path = parent / path.name if inside else Path(os.path.realpath(path))
        return Snapshot(path)

    def holds(self, path: Path, files: Snapshot) -> bool:
        return self._file.read().get(_key(path)) == _digest(files)

    def grant(self, path: Path, files: Snapshot) -> None:
        with self._file.edit() as trusted:
            trusted[_key(path)] = _digest(files)

    def revoke(self, path: Path) -> None:
        with self._file.edit() as trusted:
            trusted.pop(_key(path), None)


def _key(path: Path) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")


def _digest(files: Snapshot) -> str:
    digest = hashlib.sha256()
    for name, data in sorted(files.contents.items()):
        digest.update(b"%s\0%d\0" % (os.fsencode(name), len(data)))
        digest.update(data)
    return digest.hexdigest()
