"""Keeps the host from running a file that a cell may have rewritten.

While an agent is open, it puts a mark on each trusted file that its code could write. It takes
the mark off when it closes and finds the file unchanged. So if a file with no mark has changed,
the user changed it, and is not asked.
"""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from agent_repl.errors import Failure
from agent_repl.json_file import JsonFile
from agent_repl.keys import Keys
from agent_repl.safe_files import FOLDER_FLAGS, open_file, opened, read_whole
from agent_repl.settings import TRUSTED_TOOLS
from agent_repl.user import User, confirm

LARGEST = 2**28
LONGEST_SHOWN = 20_000
CLOSED = 0


class Trusted(Struct):
    """A file's entry in `trusted-tools.json`: the contents that the user agreed to, and its marks.

    A mark is an agent's process id, or `CLOSED` for an agent that found the file changed.
    """

    digest: str
    marks: list[int] = []


class TrustedFiles:
    """The tool files and MCP programs that the user has agreed to run outside the sandbox."""

    def __init__(
        self, home: Path, writable_folders: Callable[[], list[Path]], keys: Keys, user: User
    ) -> None:
        self._saved = JsonFile(home / TRUSTED_TOOLS, dict[str, Trusted])
        self._writable_folders = writable_folders
        self._keys = keys
        self._user = user
        self._marked: set[str] = set()

    def is_writable(self, path: Path) -> bool:
        return any(map(path.is_relative_to, self._writable_folders()))

    def vouch_for(self, path: Path) -> None:
        """The user has named this file, which stands for a yes to it as it is when first seen."""
        known = self._saved.read()
        # Code may have swapped a known file for a symlink, so that the user's name now leads here.
        if str(path) not in known and str(path) not in map(os.path.realpath, known):
            with self._saved.edit() as known:
                known.setdefault(str(path), Trusted(_digest(_read(path))))
        self.mark_exposed()

    def read(self, path: Path) -> bytes:
        """Read a program. If code could have changed it, it must be one that the user agreed to."""
        content, known = _read(path), self._saved.read()
        trusted = known.get(str(path))
        if trusted and (trusted.digest == _digest(content) or not trusted.marks):
            return content
        if self.is_writable(path) or str(path) in map(os.path.realpath, known):
            self._get_consent(path, content)
            with self._saved.edit() as known:
                known.setdefault(str(path), Trusted("")).digest = _digest(content)
            self.mark_exposed()
        return content

    def mark_exposed(self) -> None:
        """Must come before code runs, also in an agent that uses no tools."""
        unmarked = self._saved.read().keys() - self._marked
        if not (new := [name for name in unmarked if self.is_writable(Path(name))]):
            return
        with self._saved.edit() as known:
            for name in new:
                trusted, digest = known[name], _digest_now(name)
                if not trusted.marks or trusted.digest == digest:
                    trusted.digest, trusted.marks = digest, list(filter(_is_running, trusted.marks))
                trusted.marks.append(os.getpid())
        self._marked.update(new)

    def close(self) -> None:
        """Take this agent's marks off. Its kernel must have been stopped."""
        if not self._marked:
            return
        with suppress(Failure), self._saved.edit() as known:
            for name in self._marked & known.keys():
                trusted = known[name]
                trusted.marks = [mark for mark in trusted.marks if mark != CLOSED]
                with suppress(ValueError):
                    trusted.marks.remove(os.getpid())
                if trusted.digest != _digest_now(name):
                    trusted.marks.append(CLOSED)

    def _get_consent(self, path: Path, content: bytes) -> None:
        source = self._keys.mask(content.decode(errors="replace"))
        if len(source) > LONGEST_SHOWN:
            source = source[:LONGEST_SHOWN] + "\n# (the rest is not shown)"
        problem = f"{path} has changed, and a cell may have done it"
        if not confirm(self._user, f"{problem}. Run it outside the sandbox?", source, "python"):
            raise Failure(
                f"Not run: {problem}. Confirm the change once in the REPL, or keep the file "
                "outside the workspace."
            )


def _is_running(mark: int) -> bool:
    try:
        return mark != CLOSED and os.getpgid(mark) >= 0
    except ProcessLookupError:
        return False


def _digest_now(name: str) -> str:
    try:
        return _digest(_read(Path(name)))
    except Failure:
        return ""


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _read(path: Path) -> bytes:
    try:
        with opened(str(path.parent), FOLDER_FLAGS) as folder, open_file(folder, path.name) as file:
            return read_whole(file, LARGEST, path)
    except OSError as error:
        raise Failure(f"Cannot read {path}: {error.strerror}.") from None
