"""Keeps a file's real keys when a cell writes it again with masks or stand-ins in their place."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from agent_repl.keys import Keys
from agent_repl.keys.marks import count_marks
from agent_repl.keys.settings_files import files_named_in
from agent_repl.safe_files import open_file, open_real_folder, replace_file, shown_path
from agent_repl.workspace.checkpoints import Checkpoints

LARGEST_FILE = 2**20
RECENT_CELLS = 20


class KeyOverwrites:
    """The check of the files that a cell wrote against what they held before.

    That comes from the checkpoint, or from a look just before the cell at the files that recent
    code names, since a checkpoint may be older, be switched off or not cover the file.
    """

    def __init__(self, checkpoints: Checkpoints, keys: Keys) -> None:
        self._workspace = str(checkpoints.workspace)
        self._checkpoints = checkpoints
        self._keys = keys
        self._reported: set[tuple[str, str]] = set()
        self._recent_code: deque[str] = deque(maxlen=RECENT_CELLS)
        self._before: dict[str, str] = {}

    def begin_turn(self) -> None:
        self._reported.clear()

    def before_cell(self, code: str) -> None:
        self._recent_code.appendleft(code)
        self._before = {}
        if count_marks(code):
            for name in [".env", *files_named_in("\n".join(self._recent_code))]:
                path = os.path.realpath(os.path.join(self._workspace, name))
                if text := _text(path):
                    self._before[path] = text

    def after_cell(self, code: str, written: set[str] | None) -> list[str]:
        """`written` has absolute paths, or is None if the sandbox cannot tell."""
        root = self._checkpoints.root
        paths: Iterable[str]
        if written is not None:
            paths = (
                path for path in written if path in self._before or path.startswith(f"{root}/")
            )
        elif count_marks(code) or self._keys.environment() or "llm(" in code:
            changed = self._checkpoints.changed_files()  # slow, so only if code may have a mark
            named = (path for path in self._before if path.startswith(f"{root}/"))
            paths = {*named, *(f"{root}/{path}" for path in changed)}
        else:
            return []
        return [note for path in sorted(paths) for note in self._check(path)]

    def _check(self, path: str) -> list[str]:
        shown = shown_path(path.removeprefix(f"{self._workspace}/"))
        old = self._before.get(path) or self._copy(path)
        if not old:
            if self._checkpoints.snapshot or not count_marks(_text(path)):
                return []
            return [
                f"Warning: this cell wrote a mask or stand-in into {shown}. If a real key stood "
                "there, it is lost: this turn has no checkpoint."
            ] * self._any_new(path, {""})
        written = _text(path)
        if written == old or not count_marks(written):
            return []
        from agent_repl.keys.restoring import restore

        notes, now = [], restore(old, written, self._keys.output_masker())
        if now != written and self._replace(path, written, now):
            notes.append(f"{shown} keeps its real keys where this cell wrote their masks.")
        else:
            now = written
        lost = {
            key.secret
            for key in self._keys.output_masker().find(old)
            if old[key.start : key.end] not in now
        }
        if count_marks(now) > count_marks(old) and self._any_new(path, lost):
            what = "a real key" if len(lost) == 1 else f"{len(lost)} real keys"
            notes.append(
                f"Warning: this cell wrote a mask or stand-in over {what} in {shown}. The user can "
                "take the turn back with /undo. Edit such a file in code, without retyping the "
                "masked lines."
            )
        return notes

    def _copy(self, path: str) -> str:
        """What the file held at the checkpoint's last look."""
        snapshot, root = self._checkpoints.snapshot, self._checkpoints.root
        old = snapshot.versions.get(path.removeprefix(f"{root}/")) if snapshot else None
        if old and not (old.is_folder or old.is_unread) and 0 < old.size <= LARGEST_FILE:
            with suppress(OSError):
                if count_marks(_text(path)):
                    copy = self._checkpoints.vault.copies.read(old.content)
                    return b"".join(copy).decode(errors="surrogateescape")
        return ""

    def _replace(self, path: str, expected: str, text: str) -> bool:
        with suppress(OSError), _parent(path) as (folder, name):
            with open_file(folder, name) as file:  # never a link, whose mode would make another
                status = os.fstat(file)
            if _text(path) == expected:  # a program may still be writing it
                content = [text.encode(errors="surrogateescape")]
                replace_file(folder, name, status.st_mode, content, (status.st_uid, status.st_gid))
                self._checkpoints.writes.count_as_code(path)
                return True
        return False

    def _any_new(self, path: str, secrets: set[str]) -> bool:
        new = {(path, secret) for secret in secrets} - self._reported
        self._reported |= new
        return bool(new)


@contextmanager
def _parent(path: str) -> Iterator[tuple[int, str]]:
    """The open folder of a real path, and the last name in it. No link is followed."""
    real = Path(path)
    with open_real_folder(real.parent) as folder:
        yield folder, real.name


def _text(path: str) -> str:
    """All of a file, or nothing if it is large."""
    with suppress(OSError), _parent(path) as place, open_file(*place) as file:
        if os.fstat(file).st_size <= LARGEST_FILE:
            with open(file, "rb", closefd=False) as reader:
                return reader.read(2 * LARGEST_FILE).decode(errors="surrogateescape")
    return ""
