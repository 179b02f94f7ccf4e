"""Records one turn: a snapshot before its first cell, and what has changed at each later look.

It also looks while no cell runs, so that a file which the user saves then has a copy to go back to.
"""

import fcntl
import os
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import PurePosixPath

from agent_repl.interrupts import deferred
from agent_repl.workspace.changes import Author, TurnChanges, differing
from agent_repl.workspace.code_writes import CodeWrites
from agent_repl.workspace.scan import SKIPPED_NAMES, TooLarge
from agent_repl.workspace.snapshot import UNTRUSTED, Camera, Snapshot
from agent_repl.workspace.vault import WorkspaceVault

HEARTBEAT = 0.02
HEARTBEAT_IN_A_CELL = 0.005  # a kill loses what code wrote since the last one
LOOK_EVERY = 0.1
REST_PER_LOOK = 10  # times as long as the look took
FEW_FILES = 500  # so few can be checked in about a millisecond


class _Stale(Exception):
    """A cell has begun, or the turn has ended, so the look is given up."""


class LateThread:
    """Runs work on a thread after a moment, unless newer work has replaced it by then.

    So a run of turns that each end within that moment does not start a thread for each.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting: Callable[[], None] | None = None

    def start(self, work: Callable[[], None]) -> None:
        with self._lock:
            if self._waiting is None:
                threading.Thread(target=self._run, daemon=True, name="checkpoint").start()
            self._waiting = work

    def _run(self) -> None:
        time.sleep(HEARTBEAT)
        with self._lock:
            work, self._waiting = self._waiting, None
        if work:
            work()


class Recorder:
    """The taker of one turn's snapshots, on a thread, and the changes that it has found.

    `ready` is set once the first snapshot is taken, or `problem` says why there is none.
    If it `has_jobs`, code may write between cells as it does in one.
    """

    def __init__(
        self, vault: WorkspaceVault, writes: CodeWrites, name: str, budget: float, late: LateThread
    ) -> None:
        self._vault = vault
        self._writes = writes
        self.name = name
        self._budget = budget
        self.snapshot = self._start = Snapshot()
        self.changes = TurnChanges(writes.began, git_folder=os.fsencode(vault.root.git_folder))
        self._marker: int | None = None
        self._lock = threading.Lock()
        self._cells = 0
        self._cells_seen = 0
        self._cell_running = self.has_jobs = False
        self._cells_at_look: int | None = None
        self._looks_failed = False
        self._unsaved = False
        self._entries_saved = 0
        self._ending = threading.Event()
        self.camera = Camera(vault.root, vault.copies, self._check)
        self.ready = threading.Event()
        self.problem: Exception | None = None
        self._thread_at_work = threading.Lock()
        self._vault_lock = ExitStack()  # held until `finish`, so that no copy in use is pruned
        if self._reuse_last_snapshot():
            self.ready.set()
            late.start(self._run)
        else:
            threading.Thread(target=self._run, daemon=True, name="checkpoint").start()

    def begin_cell(self, outside: list[bytes]) -> None:
        with self._lock:
            self.changes.outside = outside
            if self._marker is None:
                self.changes.skipped = [os.fsencode(path) for path in self.snapshot.skipped]
                self._start = self.snapshot
                self._writes.skip(self.snapshot.skipped)
                with deferred():  # or the marker could stay locked
                    self._marker = self._vault.mark_running(self.name, self.snapshot, self.changes)
            self._cells += 1
            self._cell_running = True

    def end_cell(self) -> None:
        self._cell_running = False
        self._beat()

    def rescue(self, absolute: str) -> None:
        """Code is about to replace or remove this file. Keep it if someone else has changed it."""
        path = absolute.removeprefix(f"{self._vault.root}/")
        with self._lock:
            old = self.snapshot
            folders = [str(it) for it in reversed(PurePosixPath(path).parents[:-1])]
            is_skipped = any(it in old.versions and not old.covers(it) for it in folders)
            if self._marker is None or path.startswith("/") or is_skipped:
                return
            camera = Camera(self._vault.root, self._vault.copies)
            now = camera.glance(path)
            if (
                now is None
                or now.size > self._budget
                or not SKIPPED_NAMES.isdisjoint(path.split("/"))
            ):
                return
            known = old.versions.get(path)
            if known and (known.mode, known.mtime) == (now.mode, now.mtime):
                return
            if (author := self._writes.author_so_far(old, path, now)) is Author.CODE:
                return
            authors = {it: self._writes.folder_author(it) for it in folders if not old.covers(it)}
            kept = {name: it for name in (*authors, path) if (it := camera.keep(name))}
            stamps = old.stamps | dict.fromkeys(kept, UNTRUSTED)
            self.snapshot = Snapshot(stamps, old.versions | kept, old.size, old.skipped)
            self.changes.add(old, self.snapshot, authors | {path: author})
            self._writes.start_afresh(absolute)
            self._vault.write_changes(self.name, self.changes)

    def finish(self) -> bool:
        """Take the last look, if a cell ran, and say whether one did."""
        with self._lock:
            self._ending.set()
            marker, self._marker = self._marker, None
        if marker is None:
            self._vault_lock.close()
            return False
        try:
            with self._vault_lock, self._thread_at_work:
                if self._cells != self._cells_seen or self._looks_failed or self.has_jobs:
                    # It copies nothing: the next turn does that while the model replies.
                    camera, began = Camera(self._vault.root, self._vault.copies), time.time_ns()
                    self._record(camera.take(self.snapshot, budget=None), began)
                for path in self.changes.git_indexes():  # undo has to see what they stage
                    with suppress(OSError):
                        Camera(self._vault.root, self._vault.copies).keep(path)
                if self.changes.steps:
                    self.changes.ended = time.time_ns()
                    self._vault.write_changes(self.name, self.changes)
                if self.snapshot is self._start and not self._writes.log:
                    self._vault.set_marker_aside(self.name, self._start)
                else:
                    self._vault.mark_ended(self.name)
        finally:
            os.close(marker)
        return True

    def _reuse_last_snapshot(self) -> bool:
        """A small workspace that has not changed is checked sooner than a thread could start."""
        vault, last = self._vault, self._vault.remembered_snapshot
        if last is None or len(last.stamps) > FEW_FILES or last.size > self._budget:
            return False
        with suppress(OSError):
            self._vault_lock.enter_context(vault.locked(fcntl.LOCK_SH | fcntl.LOCK_NB))
            is_current = not os.listdir(vault.running) and vault.last_snapshot() is last
            if is_current and last.fingerprint.matches(vault.root, self._check):
                self.snapshot = last
                return True
        return False

    def _run(self) -> None:
        with self._thread_at_work:
            if not self.ready.is_set():
                self._take_first_snapshot()
            if not self.problem:
                self._keep_looking()

    def _take_first_snapshot(self) -> None:
        try:
            self._vault.create()
            with ExitStack() as held:
                held.enter_context(self._vault.locked())
                self._vault.settle_abandoned(self._check)
                last = self._vault.last_snapshot()
                self.snapshot = self.camera.take(last, self._budget)
                if self.snapshot is not last or not last.stamps:
                    self._vault.write_snapshot(self.snapshot)
                with self._lock:
                    self._check()
                    self._vault_lock.push(held.pop_all())
        except Exception as error:
            self.problem = error
        finally:
            self.ready.set()

    def _keep_looking(self) -> None:
        allowance = self.camera.bytes_read + self._budget  # a busy log must not fill the disk
        next_look = time.monotonic() + LOOK_EVERY
        cells_at_last_beat, pause = 0, 0.0
        while not self._ending.wait(pause):
            calm, cells_at_last_beat = cells_at_last_beat == self._cells, self._cells
            due = self._cells != self._cells_seen or time.monotonic() > next_look
            self._writes.update()
            self._beat()
            if calm and due and not (self._cell_running or self._looks_failed or self.has_jobs):
                began = time.thread_time()
                try:
                    self._look()
                    self._looks_failed = self.camera.bytes_read > allowance
                except (OSError, TooLarge):
                    self._looks_failed = True  # the last look needs no room, and sees the rest
                rest = (time.thread_time() - began) * REST_PER_LOOK
                next_look = time.monotonic() + max(rest, LOOK_EVERY)
            pause = HEARTBEAT_IN_A_CELL if self._cell_running else HEARTBEAT

    def _look(self) -> None:
        with suppress(_Stale):
            with self._lock:
                self._cells_at_look = self._cells
                self._check()
            began = time.time_ns()
            snapshot = self.camera.take(self.snapshot, self._budget)
            with self._lock:
                self._check()
                self._record(snapshot, began)

    def _record(self, new: Snapshot, began: int) -> None:
        old, idle = self.snapshot, self._cells == self._cells_seen and not self.has_jobs
        self.snapshot, self._cells_seen = new, self._cells
        paths = differing(old, new)
        chmodded = self._writes.modes_changed_by_others(old, new, paths)
        authors = self._writes.attribute(old, new, paths, began, idle=idle)
        if self._cells and authors:
            self.changes.add(old, new, authors)
            self.changes.keep_modes(path for path in chmodded if authors[path] is Author.CODE)
            self._unsaved = True
        if self._unsaved:
            self._vault.write_changes(self.name, self.changes)
            self._unsaved = False

    def _check(self) -> None:
        overtaken = self._cells_at_look not in (None, self._cells)
        if overtaken or self._cell_running or self._ending.is_set():
            raise _Stale

    def _beat(self) -> None:
        """Leave on disk what it takes to finish the record if this agent is killed."""
        with self._lock, suppress(OSError):
            if self._marker is not None:
                if entries := self._writes.log[self._entries_saved :]:
                    self._vault.extend_log(self._marker, entries)
                    self._entries_saved += len(entries)
                os.utime(self._marker)
