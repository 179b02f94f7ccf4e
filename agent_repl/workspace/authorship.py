"""Tells whose a change to the workspace was, from a log of the system calls that code made."""

import os
import stat
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Literal

from msgspec import Struct

from agent_repl.workspace.changes import Author
from agent_repl.workspace.scan import TooLarge, scan
from agent_repl.workspace.snapshot import Snapshot, Version

REPLACED = -1  # as the mtime of a closed file: someone else has put another in its place


class Entry(Struct, array_like=True, gc=False):
    """One line of the log. Paths are absolute. An mtime of 0 means no file, or none known.

    write   code is about to open, make or alter `path`, which has this `mtime`
    attributes  it is about to change its permissions, owner or times
    remove  it is about to remove `path`
    move    it is about to move `path` to `to`, where it finds a file with `to_mtime`
    closed  code can no longer be writing `path`, and has left it with this `mtime` and `mode`
    kept    `path` was copied into the snapshot as it then was
    shared  someone else has had `path` open to write, while code had
    looked  a snapshot that was begun at this `time` is recorded
    blind   there are calls that the log lacks
    """

    kind: Literal[
        "write", "attributes", "remove", "move", "closed", "kept", "shared", "looked", "blind"
    ]
    time: int
    path: bytes = b""
    mtime: int = 0
    to: bytes = b""
    to_mtime: int = 0
    mode: int = 0


class _Touch(Struct):
    """What code did to one path since the last snapshot.

    `found` has the files that code met there or moved there, each with the mtime that it had.
    `shared` says that someone else changed the file between two of code's calls.
    `arrived` is when it came from the temporary folder, where the log does not see what code does.
    """

    found: dict[bytes, int] = {}
    moved: bool = False
    closed: Entry | None = None
    is_new: bool = True
    shared: bool = False
    gone: bool = False
    arrived: int = 0
    sets_mode: bool = False


class Authorship:
    """The paths that code has touched in one turn, which `began` at that time."""

    def __init__(self, root: str, began: int) -> None:
        self._prefix = os.fsencode(root).rstrip(b"/") + b"/"
        self._began = self._last_look = began
        self._touches: dict[bytes, _Touch] = {}
        self._beneath: dict[bytes, set[bytes]] = defaultdict(set)
        self._removed: dict[bytes | int, tuple[bytes, int]] = {}  # by last name, and by mtime
        self._carried: set[tuple[str, int, int]] | None = None
        self._new_caches: set[str] = set()
        self._inodes: set[int] | None = None  # of the touched files, once they are asked for
        self._blind = False

    def add(self, entry: Entry) -> None:
        self._inodes = None
        match entry.kind:
            case "write":
                self._touch(entry.path, entry.mtime, entry.time)
            case "attributes":
                self._touch(entry.path, entry.mtime, entry.time).sets_mode = True
            case "kept" if self._touches.pop(entry.path, None):
                for folder in folders_of(entry.path):
                    self._beneath[folder].discard(entry.path)
            case "remove":
                removed = self._touch(entry.path, entry.mtime, entry.time)
                removed.gone = removed.sets_mode = True
                for key in (os.path.basename(entry.path), entry.mtime):
                    self._removed[key] = (entry.path, entry.mtime)
            case "move":
                self._move(entry)
            case "closed" if touch := self._touches.get(entry.path):
                if touch.closed:  # it was closed already when its folder was moved
                    touch.shared |= entry.mtime != 0 and touch.closed.mtime not in (0, entry.mtime)
                touch.closed = entry
            case "shared" if touch := self._touches.get(entry.path):
                touch.shared = True
            case "looked":
                self._forget_before(entry.time)
            case "blind":
                self._blind = True

    def touched_in(self, folder: bytes) -> set[bytes]:
        return self._beneath.get(folder, set())

    def has_touched(self, path: str) -> bool:
        full = self._absolute(path)
        return bool(self._touches.get(full) or self._moved_folder(full))

    def is_anothers_mode(self, path: str, before: Version, now: Version) -> bool:
        """Whether someone else has changed the permissions of a file that code also changed."""
        full = self._absolute(path)
        touch = self._touches.get(full) if 0 < before.mode ^ now.mode <= 0o777 else None
        if touch is None or self._blind:
            return False
        if touch.closed and touch.closed.mode not in (0, now.mode):
            return True
        return not (touch.sets_mode or touch.moved or self._moved_folder(full))

    def attribute(
        self, old: Snapshot, new: Snapshot, paths: list[str], looked: int, *, idle: bool
    ) -> dict[str, Author]:
        """Say who changed these paths between two snapshots. The `new` one was begun at `looked`.

        `idle` says that no cell ran in between.
        """
        if self._blind:
            return dict.fromkeys(paths, Author.UNKNOWN)
        self._carried = None
        authors = {
            path: self._author(path, old.versions, new.versions.get(path), looked, idle)
            for path in paths
        }
        for path in [path for path in paths if authors[path] is Author.OTHER]:
            if self._is_linked_to_a_touched_file(path):
                authors[path] = Author.CODE
        for path in [path for path in new.skipped if authors.get(path) is Author.CODE]:
            if path not in old.versions:
                self._new_caches.add(path)
            if path in self._new_caches and self._holds_anothers_file(path):
                authors[path] = Author.BOTH
        return authors

    def _absolute(self, path: str) -> bytes:
        return os.fsencode(path) if path.startswith("/") else self._prefix + os.fsencode(path)

    def _holds_anothers_file(self, path: str) -> bool:
        """A skipped folder that code made is removed whole, so all in it must be code's."""
        folder = self._absolute(path)
        with suppress(OSError, TooLarge):
            for name, (mode, *_, ctime, _inode) in scan(os.fsdecode(folder), covered=None).items():
                if stat.S_ISREG(mode) and ctime > self._last_look and "__pycache__" not in name:
                    full = folder + b"/" + os.fsencode(name)
                    if full not in self._touches and not self._came_from_temporary(full):
                        return True
        return False

    def _came_from_temporary(self, path: bytes) -> bool:
        above = filter(None, map(self._touches.get, folders_of(path)))
        with suppress(OSError):
            return os.lstat(path).st_ctime_ns <= max((it.arrived for it in above), default=0)
        return False

    def _was_carried(self, path: str, now: Version, old: Mapping[str, Version]) -> bool:
        """Whether the snapshot has this very file in one of the folders that code moved."""
        if self._carried is None:
            self._carried = {
                (os.path.basename(name), version.size, version.mtime)
                for name, version in old.items()
                if self._moved_folder(self._absolute(name))
            }
        return (os.path.basename(path), now.size, now.mtime) in self._carried

    def _is_linked_to_a_touched_file(self, path: str) -> bool:
        with suppress(OSError):
            status = os.lstat(self._absolute(path))
            if status.st_nlink > 1 and stat.S_ISREG(status.st_mode):
                if self._inodes is None:
                    self._inodes = set(map(_inode, self._touches))
                return status.st_ino in self._inodes
        return False

    def _author(
        self, path: str, old: Mapping[str, Version], now: Version | None, looked: int, idle: bool
    ) -> Author:
        full = self._absolute(path)
        own = self._touches.get(full)
        carrier = self._moved_folder(full)
        touch = own or carrier
        if touch is None:
            by_code = now and now.is_skipped and self.touched_in(full)
            return Author.CODE if by_code else Author.OTHER
        if idle and not touch.is_new:  # code merely has it open, as another program may
            return Author.UNKNOWN
        if own and _changed_after_closing(own, now, looked):
            return Author.BOTH
        verdicts = {
            self._source(name, mtime, old, now, full) for name, mtime in touch.found.items()
        }
        if now and path not in old:  # between file systems, a move is a copy and a removal
            twins = self._removed.get(os.path.basename(full)), self._removed.get(now.mtime)
            for twin in filter(None, twins):
                verdicts |= {self._source(*twin, old, now, full)} - {Author.BOTH}
        only_seems_carried = now and not (
            own or now.is_skipped or self._was_carried(path, now, old)
        )
        if only_seems_carried and not (
            Author.MOVED_IN in verdicts or self._came_from_temporary(full)
        ):
            return Author.BOTH
        return next((it for it in (Author.BOTH, Author.MOVED_IN) if it in verdicts), Author.CODE)

    def _source(
        self, name: bytes, mtime: int, old: Mapping[str, Version], now: Version | None, here: bytes
    ) -> Author:
        """Whose the file was that code found at `name`, and that is now `here`."""
        if not mtime:
            return Author.CODE
        path = os.fsdecode(name.removeprefix(self._prefix))
        known = old.get(path)
        if known and not (known.is_unread and name != here):
            return Author.CODE if known.is_folder or known.mtime == mtime else Author.BOTH
        above = (old.get(os.fsdecode(folder)) for folder in folders_of(os.fsencode(path)))
        if not (known or path.startswith("/") or any(it and it.is_skipped for it in above)):
            return Author.BOTH  # someone made it after the snapshot
        oldest = min(mtime, now.mtime or mtime) if now else self._began
        return Author.MOVED_IN if oldest < self._began else Author.CODE

    def _touch(self, path: bytes, mtime: int, time: int) -> _Touch:
        touch = self._touches.get(path)
        if touch is None:
            carrier = self._moved_folder(path)
            touch = self._register(path, _Touch(dict(carrier.found) if carrier else {path: mtime}))
        elif touch.closed and touch.closed.time < time:  # else `closed` may show this very call
            touch.shared |= mtime != 0 and touch.closed.mtime not in (0, mtime)
        touch.closed, touch.is_new, touch.gone = None, True, False
        return touch

    def _move(self, entry: Entry) -> None:
        is_temporary = not (entry.mtime or entry.path.startswith(self._prefix))
        is_by_host = entry.path == entry.to
        source = self._touch(entry.path, entry.mtime, entry.time)
        target = self._touch(entry.to, entry.to_mtime, entry.time)
        target.found = source.found | target.found
        target.shared |= source.shared
        source.moved = target.moved = source.gone = True
        target.arrived = entry.time if is_temporary or is_by_host else source.arrived
        for path in list(self.touched_in(entry.path)):
            inner = self._touches.pop(path)
            for folder in folders_of(path):
                self._beneath[folder].remove(path)
            self._register(entry.to + path[len(entry.path) :], inner).is_new = True

    def _register(self, path: bytes, touch: _Touch) -> _Touch:
        self._touches[path] = touch
        for folder in folders_of(path):
            self._beneath[folder].add(path)
        return touch

    def _moved_folder(self, path: bytes) -> _Touch | None:
        above = map(self._touches.get, folders_of(path))
        return next((touch for touch in above if touch and touch.moved), None)

    def _forget_before(self, looked: int) -> None:
        """A call that was not over when the snapshot began may show only in the next one."""
        touches = self._touches
        self._touches, self._beneath, self._removed = {}, defaultdict(set), {}
        self._last_look, self._blind = looked, False
        for path, touch in touches.items():
            if touch.closed is None or touch.closed.time >= looked:
                self._register(path, _Touch({}, touch.moved, touch.closed, bool(touch.closed)))
                self._touches[path].sets_mode = touch.sets_mode


def _changed_after_closing(touch: _Touch, now: Version | None, looked: int) -> bool:
    if now.is_folder if now else touch.gone:
        return False
    closed, mtime = touch.closed, now.mtime if now else 0
    return touch.shared or bool(closed and closed.time < looked and closed.mtime != mtime)


def _inode(path: bytes) -> int:
    try:
        return os.lstat(path).st_ino
    except OSError:
        return 0


def folders_of(path: bytes) -> tuple[bytes, ...]:
    """Nearest first."""
    return _with_folders(path.rpartition(b"/")[0])


@lru_cache(maxsize=4096)
def _with_folders(folder: bytes) -> tuple[bytes, ...]:
    found = []
    while folder:
        found.append(folder)
        folder = folder.rpartition(b"/")[0]
    return tuple(found)
