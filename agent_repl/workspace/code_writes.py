"""Follows the sandbox's record of what code writes. Every check of the workspace starts from it."""

import os
import threading
import time
from typing import NamedTuple, Protocol

from agent_repl.sandbox.writes import Write
from agent_repl.workspace.authorship import REPLACED, Authorship, Entry, folders_of
from agent_repl.workspace.changes import Author
from agent_repl.workspace.other_writers import OtherWriters
from agent_repl.workspace.snapshot import Snapshot, Version
from agent_repl.workspace.stamps import SECOND

# A file is in the record a moment before code holds it open. So if code does not hold it, it counts
# as closed only after a while: the shorter time if it has changed, and the longer if it has not.
CALL_TAKES = SECOND // 30
CALL_MAY_TAKE = SECOND // 2
REST_PER_CHECK = 20  # times as long as it took to find which files code holds open


class WriteSource(Protocol):
    """What `Kernel` knows of code's writes. None means that its sandbox cannot tell."""

    def take_writes(self) -> list[Write] | None: ...

    def open_for_writing(self) -> set[str] | None: ...


class _Call(NamedTuple):
    """Code's last call on a path: when it was, the mtime before it, and the file that it opened."""

    time: int
    mtime: int
    inode: int = 0


class CodeWrites:
    """The log of what code has written in this turn, which any thread may bring up to date.

    It also notes how code left each file, so that a later change is known to be someone else's.
    """

    def __init__(self, root: str, source: WriteSource) -> None:
        self._root = root
        self._source = source
        self._lock = threading.RLock()
        self._authorship = Authorship(root, 0)
        self._unfinished: dict[bytes, _Call] = {}
        self._others = OtherWriters()
        self._recent: set[bytes] | None = set()
        self._moves: list[tuple[str, str]] = []
        self._skipped: set[bytes] = set()
        self._ways: set[bytes] = set()  # the skipped folders, and those that hold them
        self._next_check = 0
        self.log: list[Entry] = []
        self.began = 0

    def begin_turn(self) -> None:
        """What a background job wrote before is in the turn's first snapshot."""
        with self._lock:
            self.update(settle=True)
            self._others.keep_only({call.inode for call in self._unfinished.values()})
            self.began = time.time_ns()
            self._authorship, self.log = Authorship(self._root, self.began), []
            for path in self._unfinished:
                self._add(Entry("write", self.began, path))
            self._recent, self._moves, self._skipped = set(), [], set()

    def skip(self, folders: list[str]) -> None:
        """The checkpoint lacks these, so it is enough to know that code wrote somewhere in each."""
        self._skipped = {os.fsencode(os.path.join(self._root, folder)) for folder in folders}
        self._ways = self._skipped.union(*map(folders_of, self._skipped))

    def update(self, *, settle: bool = False) -> None:
        """With `settle`, no cell is running, so every recorded call is taken to be over."""
        with self._lock:
            self._collect()
            now = time.time_ns()
            if self._unfinished and (settle or now > self._next_check):
                self._note_closed(now, settle)

    def take_recent(self) -> set[str] | None:
        """After a cell: the paths that code may have changed since the last call, if known."""
        with self._lock:
            still_open = set(self._unfinished)
            self.update(settle=True)
            recent, self._recent = self._recent, set()
            return None if recent is None else set(map(os.fsdecode, recent | still_open))

    def take_moves(self) -> list[tuple[str, str]]:
        """What code has renamed since the last call, and to what, in order."""
        with self._lock:
            moves, self._moves = self._moves, []
            return moves

    def count_as_code(self, path: str) -> None:
        """The host has changed this absolute path on code's behalf."""
        with self._lock:
            name, now = os.fsencode(path), time.time_ns()
            self._add(Entry("move", now, name, to=name))  # a move covers all that is beneath
            self._add(Entry("closed", now, name, _state(name)[0]))

    def attribute(
        self, old: Snapshot, new: Snapshot, paths: list[str], looked: int, *, idle: bool
    ) -> dict[str, Author]:
        """Say who changed these paths, given a `new` snapshot that was begun at `looked`."""
        with self._lock:
            self.update()
            authors = self._authorship.attribute(old, new, paths, looked, idle=idle)
            if self.log and self.log[-1].kind != "looked":
                self._add(Entry("looked", looked))
            return authors

    def modes_changed_by_others(self, old: Snapshot, new: Snapshot, paths: list[str]) -> list[str]:
        with self._lock:
            self.update()
            before, after, is_others = old.versions, new.versions, self._authorship.is_anothers_mode
            return [
                path
                for path in paths
                if path in before and path in after and is_others(path, before[path], after[path])
            ]

    def author_so_far(self, old: Snapshot, path: str, now: Version) -> Author:
        with self._lock:
            self.update()
            new = Snapshot(versions={path: now})
            return self._authorship.attribute(old, new, [path], time.time_ns(), idle=False)[path]

    def folder_author(self, path: str) -> Author:
        with self._lock:
            return Author.CODE if self._authorship.has_touched(path) else Author.OTHER

    def start_afresh(self, path: str) -> None:
        """The snapshot now has this absolute path as it is, so earlier calls on it do not count."""
        with self._lock:
            self._unfinished.pop(os.fsencode(path), None)
            self._add(Entry("kept", time.time_ns(), os.fsencode(path)))

    def _collect(self) -> None:
        writes = self._source.take_writes()
        if writes is None:
            self._recent = None
            if not (self.log and self.log[-1].kind == "blind"):
                self._add(Entry("blind", time.time_ns()))
        for write in writes or ():
            path, to = os.fsencode(write.path), os.fsencode(write.to or "")
            if write.kind not in ("move", "remove") and (folder := self._skipped_folder_of(path)):
                if not self._authorship.touched_in(folder):
                    self._add(Entry("write", write.time_ns, folder + b"/*"))
                if self._recent is not None:
                    self._recent.add(path)
                continue
            kind = "write" if write.kind == "open" or write.kind == "mkdir" else write.kind
            self._add(Entry(kind, write.time_ns, path, write.mtime_ns, to, write.to_mtime_ns))
            inode = write.inode
            if inode:
                self._others.opened(inode)
            elif write.kind == "attributes" and path in self._unfinished:
                inode = self._unfinished[path].inode
            self._unfinished[path] = _Call(write.time_ns, write.mtime_ns, inode)
            if path in self._ways and kind in ("move", "remove"):  # another may take its name
                self._skipped -= {it for it in self._skipped if (it + b"/").startswith(path + b"/")}
            if write.to:
                self._moves.append((write.path, write.to))
            if to:  # what is open in a folder stays so when the folder moves
                self._unfinished[to] = _Call(write.time_ns, write.to_mtime_ns)
                inside = self._authorship.touched_in(to)
                self._unfinished |= dict.fromkeys(inside, _Call(write.time_ns, -1))

    def _skipped_folder_of(self, path: bytes) -> bytes | None:
        return min(self._skipped.intersection(folders_of(path)), default=None)

    def _note_closed(self, now: int, settle: bool) -> None:
        due = {
            path: call
            for path, call in self._unfinished.items()
            if settle or now - call.time > CALL_TAKES
        }
        if not due:
            return
        self._others.count_closes()
        began = time.thread_time_ns()
        held = set(map(os.fsencode, self._source.open_for_writing() or ()))
        self._next_check = now + (time.thread_time_ns() - began) * REST_PER_CHECK
        states = {path: _state(path, due[path].inode) for path in due.keys() - held}
        seen = time.time_ns()
        self._collect()  # code may have opened one of them again meanwhile
        for path, call in due.items():
            if call.inode and self._others.has_had_one(path, call.inode, is_held=path in held):
                self._add(Entry("shared", seen, path))
        for path, (mtime, mode) in states.items():
            call = due[path]
            is_over = settle or mtime != call.mtime or now - call.time > CALL_MAY_TAKE
            if is_over and self._unfinished[path] is call:
                del self._unfinished[path]
                self._add(Entry("closed", seen, path, mtime, mode=mode))

    def _add(self, entry: Entry) -> None:
        self.log.append(entry)
        self._authorship.add(entry)
        if self._recent is not None and entry.path:
            self._recent.update(filter(None, (entry.path, entry.to)))


def _state(path: bytes, inode: int = 0) -> tuple[int, int]:
    """Its mtime and mode. An editor that saves by renaming leaves another file than code opened."""
    try:
        status = os.lstat(path)
    except OSError:
        return 0, 0
    return status.st_mtime_ns if inode in (0, status.st_ino) else REPLACED, status.st_mode
