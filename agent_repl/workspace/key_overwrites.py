"""Notices when a cell writes a mask or a stand-in over a real key in a file."""

import os
from collections.abc import Iterable
from contextlib import suppress

from agent_repl.keys import Keys
from agent_repl.keys.marks import count_marks
from agent_repl.safe_files import open_file, open_parent, shown_path
from agent_repl.workspace.checkpoints import Checkpoints

LARGEST_FILE = 2**18


class KeyOverwrites:
    """The check of the files that a cell wrote against their copies in the checkpoint."""

    def __init__(self, checkpoints: Checkpoints, keys: Keys) -> None:
        self._checkpoints = checkpoints
        self._keys = keys
        self._reported: set[tuple[str, str]] = set()

    def begin_turn(self) -> None:
        self._reported.clear()

    def after_cell(self, code: str, written: set[str] | None) -> list[str]:
        """`written` has absolute paths, or is None if the sandbox cannot tell."""
        paths: Iterable[str]
        if written is not None:
            inside = f"{self._checkpoints.root}/"
            paths = (path.removeprefix(inside) for path in written if path.startswith(inside))
        elif count_marks(code) or self._keys.environment() or "llm(" in code:
            paths = self._checkpoints.changed_files()  # slow, so only if code may have a mark
        else:
            return []
        return [note for path in sorted(paths) if (note := self._check(path))]

    def _check(self, path: str) -> str | None:
        snapshot = self._checkpoints.snapshot
        if snapshot is None:
            if count_marks(self._text(path)) and self._any_new(path, {""}):
                return (
                    f"Warning: this cell wrote a mask or stand-in into {shown_path(path)}. If a "
                    "real key stood there, it is lost: this turn has no checkpoint."
                )
            return None
        old = snapshot.versions.get(path)
        if not old or old.is_folder or old.is_unread or not 0 < old.size <= LARGEST_FILE:
            return None
        if not count_marks(now := self._text(path)):
            return None
        try:
            before = b"".join(self._checkpoints.vault.copies.read(old.content))
        except OSError:
            return None
        text = before.decode(errors="replace")
        lost = self._secrets(text) - self._secrets(now)
        if count_marks(now) <= count_marks(text) or not self._any_new(path, lost):
            return None
        what = "a real key" if len(lost) == 1 else f"{len(lost)} real keys"
        return (
            f"Warning: this cell wrote a mask or stand-in over {what} in {shown_path(path)}. The "
            "user can take the turn back with /undo. Edit such a file in code, without retyping "
            "the masked lines."
        )

    def _any_new(self, path: str, secrets: set[str]) -> bool:
        new = {(path, secret) for secret in secrets} - self._reported
        self._reported |= new
        return bool(new)

    def _secrets(self, text: str) -> set[str]:
        return {key.secret for key in self._keys.masker().find(text)}

    def _text(self, path: str) -> str:
        with (
            suppress(OSError),
            open_parent(self._checkpoints.root, path) as place,
            open_file(*place) as file,
        ):
            return os.read(file, LARGEST_FILE).decode(errors="replace")
        return ""
