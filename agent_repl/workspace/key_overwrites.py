"""Notices when a cell writes a mask or a stand-in over a real key in a file."""

import os
import stat
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from agent_repl.keys import Keys
from agent_repl.keys.marks import count_marks
from agent_repl.keys.tokens import pattern
from agent_repl.safe_files import open_file, open_parent

LARGEST_FILE = 2**18
MOST_NAMED = 64
MOST_WALKED = 2000
_SKIPPED = {".git", ".venv", "venv", "node_modules", "__pycache__", "site-packages", "target"}


class _Seen(NamedTuple):
    version: tuple[int, int, int]
    secrets: frozenset[str]
    marks: int


class OverwriteWatcher:
    """Remembers which keys are in the files that a cell may write, and looks again afterwards.

    Those are the files that its code names, and those that held a key before. Only a cell that
    spells out a mark has the workspace searched.
    """

    def __init__(self, workspace: Path, keys: Keys) -> None:
        self._workspace = workspace
        self._keys = keys
        self._files: dict[Path, _Seen] = {}
        self._holders: dict[Path, _Seen] = {}

    def before_cell(self, code: str) -> None:
        paths = set(self._holders)
        if count_marks(code):
            paths.update(_named(code, self._workspace))
            paths.update(islice(_walk(self._workspace), MOST_WALKED))
        elif self._keys.environment() or "llm(" in code or paths:  # other ways to come by a mark
            paths.update(_named(code, self._workspace))
        looked = ((path, self._look(path)) for path in paths)
        self._holders = {path: seen for path, seen in looked if seen and seen.secrets}

    def after_cell(self) -> list[str]:
        notes = []
        for path, before in sorted(self._holders.items()):
            now = self._look(path)
            if now and now.marks > before.marks and (lost := before.secrets - now.secrets):
                what = "a real key" if len(lost) == 1 else f"{len(lost)} real keys"
                notes.append(
                    f"Warning: this cell wrote a mask or stand-in over {what} in "
                    f"{path.relative_to(self._workspace)}. The user can take the turn back "
                    "with /undo. Edit such a file in code, without retyping the masked lines."
                )
        return notes

    def _look(self, path: Path) -> _Seen | None:
        """Code controls these paths, so only a regular file inside the workspace is read."""
        try:
            status = os.lstat(path)
            version = (status.st_ino, status.st_ctime_ns, status.st_size)
            if (seen := self._files.get(path)) and seen.version == version:
                return seen
            if not stat.S_ISREG(status.st_mode) or status.st_size > LARGEST_FILE:
                return None
            workspace = self._workspace
            inside = str(path.relative_to(workspace))
            with (
                open_parent(str(workspace), inside) as (parent, name),
                open_file(parent, name) as fd,
            ):
                text = os.read(fd, LARGEST_FILE).decode(errors="replace")
        except (OSError, ValueError):
            return None
        secrets = frozenset(key.secret for key in self._keys.masker().find(text))
        self._files[path] = seen = _Seen(version, secrets, count_marks(text))
        return seen


def _named(code: str, workspace: Path) -> Iterator[Path]:
    if "'" in code or '"' in code:
        literals = pattern(r"""["']([\w./ -]{2,200})(?=["'])""").findall(code)
        for literal in islice(dict.fromkeys(literals), MOST_NAMED):
            if os.path.lexists(joined := os.path.join(workspace, literal)):
                path = Path(os.path.realpath(joined))
                if path.is_relative_to(workspace):
                    yield path


def _walk(workspace: Path) -> Iterator[Path]:
    """Nearest first, since that is where settings are kept."""
    folders = [workspace]
    for folder in islice(folders, MOST_WALKED):
        try:
            with os.scandir(folder) as listing:
                entries = list(islice(listing, MOST_WALKED))
        except OSError:
            continue
        for entry in entries:
            if not entry.is_dir(follow_symlinks=False):
                yield Path(entry.path)
            elif entry.name not in _SKIPPED:
                folders.append(Path(entry.path))
