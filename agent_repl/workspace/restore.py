"""Carries out a plan, for an undo or a redo. First it keeps all that it will remove or overwrite.

The record of what is kept is saved before any file changes, so a kill at any point loses nothing.
"""

import errno
import os
import re
import stat
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from agent_repl.errors import Failure
from agent_repl.safe_files import (
    DRAFT_PREFIX,
    make_folder,
    open_file,
    open_parent,
    replace_file,
    shown_path,
)
from agent_repl.workspace.changes import Author, Step, TurnChanges, database_files
from agent_repl.workspace.plan import EDITED, Change
from agent_repl.workspace.scan import SKIPPED, list_folder
from agent_repl.workspace.snapshot import Camera, Version, same
from agent_repl.workspace.vault import WorkspaceVault

FULL = (errno.ENOSPC, errno.EDQUOT)
MENDABLE = (*FULL, errno.EROFS)
UNREADABLE = "it cannot be read, so no copy could be kept"


class Restoration:
    """One undo or redo of a turn's files. `missed` has the paths that stayed after all, and why.

    With `discard`, what is in the way goes with no copy kept, which needs no room.
    """

    def __init__(self, vault: WorkspaceVault, name: str, turn: TurnChanges, *, discard: bool):
        self._vault = vault
        self._name = name
        self._turn = turn
        self._discard = discard
        self._camera = Camera(vault.root, vault.copies, unlock=True)
        self._changes: list[Change] = []
        self._states: dict[str, tuple[int, ...] | None] = {}
        self.missed: dict[str, str] = {}

    def keep(self, changes: Iterable[Change]) -> None:
        """Copy what is in the way. That changes nothing, so it may be interrupted."""
        for path, before, planned in changes:
            with self._needing_room(f"keep a copy of {shown_path(path)}"):
                now = planned if self._discard else self._camera.keep(path)
            self._states[path] = self._state(path)
            if now and planned and now.is_folder and planned.is_folder:
                now = Version(now.mode & ~SKIPPED, owner=now.owner)
            elif not _is_as_planned(now, planned):
                self.missed[path] = EDITED
            elif now and now.is_unread and not self._discard:
                self.missed[path] = UNREADABLE
            if path not in self.missed:
                self._changes.append(Change(path, before, now))

    def undo(self) -> None:
        turn = self._turn
        for path, before, now in self._changes:
            name = os.fsencode(path)
            if name not in turn.steps:  # it is in a folder that checkpoints skip
                folder = turn.steps.get(os.path.dirname(name))
                turn.steps[name] = [Step(None, now, folder[-1].author if folder else Author.CODE)]
            if now or not turn.steps[name][-1].after:  # else an earlier attempt has cleared it
                turn.steps[name][-1].after = now
            turn.undone[name] = Step(before, turn.steps[name][-1].after, Author.CODE)
        for path, _before, _now in self._changes:  # redo checks the rest of a database too
            for name in filter(turn.steps.__contains__, map(os.fsencode, database_files(path))):
                unchanged = turn.steps[name][-1].after
                turn.undone.setdefault(name, Step(unchanged, unchanged, Author.CODE))
        with self._needing_room("record the undo"):
            self._save_halfway()
        self._apply("undo")
        turn.undone_at = time.time_ns()
        with suppress(OSError):  # without the time, a redo is only more careful with databases
            self._vault.write_changes(self._name, turn)

    def begin_redo(self) -> None:
        for path, before, now in self._changes:
            name = os.fsencode(path)
            undone = self._turn.undone.get(name)
            if now and not (undone and same(now, undone.before)):  # the next undo brings it back
                self._turn.steps[name] = [Step(now, before, Author.CODE)]
        with self._needing_room("record the redo"):
            self._save_halfway()

    def finish_redo(self, *, is_whole: bool) -> None:
        """What could not be brought back stays kept, for another undo and redo."""
        self._apply("redo")
        if is_whole and not self.missed:
            self._turn.undone.clear()
        for path, _before, _now in self._changes:
            if path not in self.missed:
                self._turn.undone.pop(os.fsencode(path), None)
        with suppress(OSError):
            self._vault.write_changes(self._name, self._turn)

    def _save_halfway(self) -> None:
        self._vault.write_changes(self._name, self._turn)
        self._vault.mark_ended(self._name)
        self._vault.mark_halfway(self._name)

    @contextmanager
    def _needing_room(self, what: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if not self._discard:
                raise Failure(
                    f"Nothing was changed: cannot {what} in {self._vault.directory.parent}: "
                    f"{error.strerror}. Make room, or use `undo --discard`, which keeps no copies."
                ) from None

    def _apply(self, verb: str) -> None:
        removals = [change for change in reversed(self._changes) if change.before is None]
        # On a full disk, what frees room must come first.
        shrinking = [change for change in self._changes if _shrinks(change)]
        others = [change for change in self._changes if change.before and not _shrinks(change)]
        for change in [*removals, *shrinking, *others]:
            try:
                if self._state(change.path) == self._states[change.path]:
                    self._take_back(change)
                else:
                    self.missed[change.path] = EDITED
            except OSError as error:
                if error.errno in MENDABLE:
                    raise Failure(
                        f"Cannot restore {shown_path(change.path)}: {error.strerror}. "
                        f"Mend that and {verb} again: it goes on from here."
                    ) from None
                self.missed[change.path] = error.strerror or str(error)

    def _state(self, path: str) -> tuple[int, ...] | None:
        """Changes if the file does, but not when a folder's contents or another hard link go."""
        with suppress(OSError), open_parent(self._vault.root, path, unlock=True) as (folder, name):
            found = os.lstat(name, dir_fd=folder)
            is_folder = Version(found.st_mode).is_folder
            return () if is_folder else (found.st_ino, found.st_size, found.st_mtime_ns)
        return None

    def _take_back(self, change: Change) -> None:
        path, before, now = change
        read = self._vault.copies.read
        with open_parent(self._vault.root, path, unlock=True) as (folder, name):
            if now and (before is None or change.changes_kind):
                (os.rmdir if now.is_folder else os.unlink)(name, dir_fd=folder)
            if before and before.is_folder:
                make_folder(folder, name, before.mode, before.owner)
            elif before:
                # A changed file gets a new mtime, so that build tools see that it changed again.
                details = before.owner, None if now else before.mtime
                attributes = _extended_attributes(folder, name) if now else {}
                try:
                    replace_file(folder, name, before.mode, read(before.content), *details)
                except OSError as error:
                    if not (error.errno in FULL and _shrinks(change)):
                        raise
                    # The turn's version may be what filled the disk, so it has to go first.
                    deque(read(before.content), maxlen=0)  # raises if the copy is damaged
                    os.unlink(name, dir_fd=folder)
                    replace_file(folder, name, before.mode, read(before.content), *details)
                for key, value in attributes.items():
                    with suppress(OSError), open_file(folder, name) as file:
                        os.setxattr(file, key, value)
                        os.fchmod(file, stat.S_IMODE(before.mode))  # an access list sets it too


def remove_drafts(root: str, turn: TurnChanges) -> None:
    """Clear away the half-written files of an undo or a redo that was killed."""
    for folder in {os.path.dirname(os.fsdecode(name)) for name in turn.undone}:
        for name in list_folder(root, folder):
            if re.fullmatch(re.escape(DRAFT_PREFIX) + "[0-9a-f]{12}", name):
                with suppress(OSError), open_parent(root, f"{folder}/{name}", unlock=True) as place:
                    os.unlink(name, dir_fd=place[0])


def _extended_attributes(folder: int, name: str) -> dict[str, bytes]:
    """Those of a file that is about to be replaced, such as its tags and its access list."""
    with suppress(OSError, AttributeError), open_file(folder, name) as file:  # only Linux has them
        return {key: os.getxattr(file, key) for key in os.listxattr(file)}
    return {}


def _is_as_planned(now: Version | None, planned: Version | None) -> bool:
    if now and planned and (planned.is_unread or now.is_unread):
        return (now.mode, now.mtime) == (planned.mode, planned.mtime or now.mtime)
    return same(now, planned)


def _shrinks(change: Change) -> bool:
    _path, before, after = change
    if before is None or after is None or before.is_folder or after.is_folder:
        return False
    return after.size > before.size
