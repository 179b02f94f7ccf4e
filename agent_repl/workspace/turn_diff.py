"""What a turn's code did to files, as a summary and as a patch."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from agent_repl.events import FileChange
from agent_repl.keys import Keys
from agent_repl.safe_files import open_file, open_parent, read_chunks, shown_path
from agent_repl.workspace.changes import Author, TurnChanges
from agent_repl.workspace.snapshot import Version, same
from agent_repl.workspace.vault import WorkspaceVault

LARGEST_COMPARED = 2**22
# A turn's end waits for the counts, so they are only for so many files, and so many bytes.
MOST_COUNTED, ROOM_FOR_COUNTED = 100, 2**22
HISTORY = r"(^|/)\.git/(?!hooks/.*(?<!\.sample)$)"


class _Edit(NamedTuple):
    """One file's change. It was at `source` if it has only moved."""

    path: str
    before: Version | None
    after: Version | None
    source: str | None = None


class TurnDiff:
    """The files that one turn changed. Those that others changed meanwhile are left out."""

    def __init__(self, vault: WorkspaceVault, turn: TurnChanges) -> None:
        self._vault = vault
        self._edits = _with_moves(list(_edits(turn)))

    def summary(self, workspace: str) -> list[FileChange]:
        """It keeps a copy of what it counts, so that the patch does not depend on later edits."""
        files: list[FileChange] = []
        room = ROOM_FOR_COUNTED
        is_top = workspace == self._vault.root

        def named(path: str) -> str:
            return shown_path(
                path if is_top else os.path.relpath(f"{self._vault.root}/{path}", workspace)
            )

        for edit in self._edits:
            path, before, after, source = edit
            counts: tuple[int | None, int | None] = None, None
            size = sum(version.size for version in (before, after) if version)
            if not source and len(files) < MOST_COUNTED and size <= room:
                room -= size
                counts = self._counts(edit) or counts
            moved_from = source and named(source)
            if before and after:
                files.append(
                    FileChange(named(path), "moved" if source else "changed", *counts, moved_from)
                )
            else:
                files.append(FileChange(named(path), "new" if after else "deleted", *counts))
        return files

    def patch(self, keys: Keys) -> str:
        """In git's format, with paths from the top of the repository."""
        return "".join(line for edit in self._edits for line in self._patch(edit, keys))

    def texts(self, keys: Keys) -> Iterator[tuple[str, str | None, str]]:
        """Each text file's full path, what it held (None if it is new), and what it holds."""
        for path, before, after, source in self._edits:
            old, new = self._text(path, before), self._text(path, after)
            if not (source or old is None or new is None):
                name = shown_path(f"{self._vault.root}/{path}")
                yield keys.mask(name), keys.mask(old) if before else None, keys.mask(new)

    def _counts(self, edit: _Edit) -> tuple[int, int] | None:
        old, new = self._text(edit.path, edit.before), self._text(edit.path, edit.after, keep=True)
        if old is None or new is None:
            return None
        if not (old and new):
            return len(_lines(new)), len(_lines(old))
        from agent_repl.workspace.line_diff import LineDiff

        return LineDiff(_lines(old), _lines(new)).counts()

    def _patch(self, edit: _Edit, keys: Keys) -> Iterator[str]:
        from agent_repl.workspace.line_diff import LineDiff

        path, before, after, source = edit
        a, b = _quoted(keys.mask(f"a/{source or path}")), _quoted(keys.mask(f"b/{path}"))
        yield f"diff --git {a} {b}\n"
        if not (before and after):
            yield f"{'new' if after else 'deleted'} file mode {_mode(after or before)}\n"
        elif _mode(before) != _mode(after):
            yield f"old mode {_mode(before)}\nnew mode {_mode(after)}\n"
        if source:
            yield f"rename from {a.replace('a/', '', 1)}\nrename to {b.replace('b/', '', 1)}\n"
        if before and after and before.content == after.content:
            return
        old, new = self._text(path, before), self._text(path, after)
        if old is None or new is None:
            yield "Not shown: it is not text, or is over 4 MB, or has changed again since.\n"
            return
        # Whole files are masked, since a few lines of a key would not be known for one.
        hunks = list(LineDiff(_lines(keys.mask(old)), _lines(keys.mask(new))).hunks())
        if hunks:
            yield f"--- {a if before else '/dev/null'}\n+++ {b if after else '/dev/null'}\n"
            yield from hunks
        was, now = ({key.secret for key in keys.masker().find(text)} for text in (old, new))
        if was - now and now - was:
            yield "A key in it has changed, which its mask may not show.\n"

    def _text(self, path: str, version: Version | None, *, keep: bool = False) -> str | None:
        """A turn's own version has no copy until the next turn, but may still be in place."""
        copies = self._vault.copies
        if version is None:
            return ""
        if version.is_unread or not version.content or version.size > LARGEST_COMPARED:
            return None
        with suppress(OSError):
            if has_copy := copies.has(version.content):
                data = b"".join(copies.read(version.content))
            elif copies.name_of([data := self._read(path, version)]) != version.content:
                return None
            if b"\0" in data:
                return None
            if keep and not has_copy:
                with suppress(OSError):  # the disk may be full
                    copies.add([data])
            return data.decode(errors="backslashreplace")
        return None

    def _read(self, path: str, version: Version) -> bytes:
        with open_parent(self._vault.root, path) as (folder, name):
            if stat.S_ISLNK(version.mode):
                return os.readlink(os.fsencode(name), dir_fd=folder)
            with open_file(folder, name) as file:
                return b"".join(read_chunks(file, version.size))


def _edits(turn: TurnChanges) -> Iterator[_Edit]:
    for name, steps in sorted(turn.steps.items()):
        own = [step for step in steps if step.author not in (Author.OTHER, False)]
        path = os.fsdecode(name)
        if own and not (path[0] == "/" or (".git/" in path and re.search(HISTORY, path))):
            versions = (own[0].before, own[-1].after)
            before, after = (it if it and not it.is_folder else None for it in versions)
            if not same(before, after):
                yield _Edit(path, before, after)


def _with_moves(edits: list[_Edit]) -> list[_Edit]:
    gone = {it.before.content: it for it in edits if it.before and it.before.size and not it.after}
    for at, (path, before, after, _source) in enumerate(edits):
        if after and not before and (old := gone.pop(after.content, None)):
            edits[at] = _Edit(path, old.before, after, old.path)
    sources = {edit.source for edit in edits}
    return [edit for edit in edits if edit.path not in sources]


def _lines(text: str) -> list[str]:
    """Only a line feed ends one, as in git."""
    *whole, last = text.split("\n")
    return [line + "\n" for line in whole] + [last] * bool(last)


def _mode(version: Version | None) -> str:
    assert version
    return (
        "120000" if stat.S_ISLNK(version.mode) else "100755" if version.mode & 0o100 else "100644"
    )


def _quoted(path: str) -> str:
    """As git writes a name that could pass for something else."""
    if path.isprintable() and not re.search(r'["\\]', path):
        return path
    escaped = re.sub(rb'[^ -~]|["\\]', lambda it: b"\\%03o" % it[0][0], os.fsencode(path))
    return f'"{escaped.decode()}"'
