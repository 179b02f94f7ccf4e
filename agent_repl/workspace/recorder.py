"""Records one turn: a snapshot before its first cell, and what has changed at each later look.

It also looks while no cell runs, so that what the user saves during a turn is not blamed on it.
"""

import os
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress

from agent_repl.interrupts import deferred
from agent_repl.workspace.changes import TurnChanges
from agent_repl.workspace.scan import TooLarge
from agent_repl.workspace.snapshot import Camera, Snapshot
from agent_repl.workspace.stamps import time_resolution
from agent_repl.workspace.vault import HEARTBEAT, WorkspaceVault

LOOK_EVERY = 0.1
REST_PER_LOOK = 10  # times as long as the look took


class _Stale(Exception):
    """A cell has begun, or the turn has ended, so the look is given up."""


class Recorder:
    """`ready` is set once the first snapshot is taken, or `problem` says why there is none."""

    def __init__(self, vault: WorkspaceVault, name: str, budget: float) -> None:
        self._vault = vault
        self._name = name
        self._budget = budget
        self.snapshot = Snapshot()
        self._history = TurnChanges(began=time.time_ns())
        self._marker: int | None = None
        self._lock = threading.Lock()
        self._cells = 0
        self._cells_seen = 0
        self._cell_running = False
        self._cells_at_look: int | None = None
        self._looks_failed = False
        self._unsaved = False
        self._idle_since = self._history.began
        self._pauses: list[tuple[int, int]] = []  # the times with no cell, since the last look
        self._ending = threading.Event()
        self.camera = Camera(vault.root, vault.copies, self._check)
        self.ready = threading.Event()
        self.problem: Exception | None = None
        self._thread = threading.Thread(target=self._run, daemon=True, name="checkpoint")
        self._thread.start()

    def begin_cell(self, outside: list[bytes]) -> None:
        with self._lock:
            self._history.outside = outside
            if self._marker is None:
                self._history.skipped = [os.fsencode(path) for path in self.snapshot.skipped]
                with deferred():  # or the marker could stay locked
                    self._marker = self._vault.mark_running(
                        self._name, self.snapshot, self._history
                    )
            self._pauses.append((self._idle_since, time.time_ns()))
            self._cells += 1
            self._cell_running = True

    def end_cell(self) -> None:
        self._idle_since = time.time_ns()
        self._cell_running = False
        self._beat()

    def finish(self) -> bool:
        """Take the last look, if a cell ran, and say whether one did."""
        with self._lock:
            self._ending.set()
            marker, self._marker = self._marker, None
        if marker is None:
            return False
        try:
            with self._vault.locked():
                self._thread.join()
                if self._cells != self._cells_seen or self._looks_failed:
                    # It copies nothing: the next turn does that while the model replies.
                    camera = Camera(self._vault.root, self._vault.copies)
                    self._record(camera.take(self.snapshot, budget=None))
                if self._history.steps:
                    self._history.ended = time.time_ns()
                    self._vault.write_history(self._name, self._history)
                (self._vault.running / self._name).unlink(missing_ok=True)
        finally:
            os.close(marker)
        return True

    @property
    def saw_changes(self) -> bool:
        return bool(self._history.steps)

    def record_flushes(self, stop_kernel: Callable[[], object]) -> None:
        """What a file that the turn left open gets when the kernel stops is the turn's too."""
        ended, changed_at = self._history.ended, self._vault.changed_at
        last_steps = {os.fsdecode(name): steps[-1] for name, steps in self._history.steps.items()}
        untouched = {
            path: ctime
            for path, step in last_steps.items()
            if step.by_cell and step.after and not step.after.is_folder
            if (ctime := changed_at(path)) and ctime <= ended
        }
        stop_kernel()
        camera = Camera(self._vault.root, self._vault.copies)
        flushed = [path for path, ctime in untouched.items() if changed_at(path) != ctime]
        for path in flushed:
            last_steps[path].after = camera.version(path, None)
        if flushed:
            self._vault.write_history(self._name, self._history)

    def _run(self) -> None:
        with ExitStack() as stack, suppress(_Stale):
            try:
                self._vault.create()
                stack.enter_context(self._vault.locked())
                self._vault.settle_abandoned(self.camera)
                last = self._vault.last_snapshot()
                self.snapshot = self.camera.take(last, self._budget)
                if self.snapshot is not last:
                    self._vault.write_snapshot(self.snapshot)
            except Exception as error:
                self.problem = error
                return
            finally:
                self.ready.set()
            self._keep_looking()

    def _keep_looking(self) -> None:
        allowance = self.camera.bytes_read + self._budget  # a busy log must not fill the disk
        next_look = time.monotonic() + LOOK_EVERY
        cells_at_last_beat = 0
        while not self._ending.wait(HEARTBEAT):
            calm, cells_at_last_beat = cells_at_last_beat == self._cells, self._cells
            due = self._cells != self._cells_seen or time.monotonic() > next_look
            if self._cell_running:
                self._beat()
            elif calm and due and not self._looks_failed:
                began = time.thread_time()
                try:
                    self._look()
                    self._looks_failed = self.camera.bytes_read > allowance
                except (OSError, TooLarge):
                    self._looks_failed = True  # the last look needs no room, and sees the rest
                rest = (time.thread_time() - began) * REST_PER_LOOK
                next_look = time.monotonic() + max(rest, LOOK_EVERY)

    def _look(self) -> None:
        with suppress(_Stale):
            with self._lock:
                self._cells_at_look = self._cells
                self._check()
            snapshot = self.camera.take(self.snapshot, self._budget)
            with self._lock:
                self._check()
                self._record(snapshot)

    def _record(self, snapshot: Snapshot) -> None:
        now = time.time_ns()
        cell_ran = self._cells != self._cells_seen
        last_pause = (self._idle_since, now + time_resolution(now))
        # A turn that failed in mid-cell has no time at which the cell ended.
        pauses = self._pauses if self._cell_running else [*self._pauses, last_pause]

        def by_cell(path: str) -> bool:
            ctime = self._vault.changed_at(path) or 0
            blur = time_resolution(ctime)
            return cell_ran and not any(since + blur < ctime < to - blur for since, to in pauses)

        last, self.snapshot, self._cells_seen = self.snapshot, snapshot, self._cells
        self._pauses, self._idle_since = [], now
        if self._cells and self._history.add(last, snapshot, by_cell):
            self._unsaved = True
        if self._unsaved:
            self._vault.write_history(self._name, self._history)
            self._unsaved = False

    def _check(self) -> None:
        overtaken = self._cells_at_look not in (None, self._cells)
        if overtaken or self._cell_running or self._ending.is_set():
            raise _Stale

    def _beat(self) -> None:
        with self._lock, suppress(OSError):
            if self._marker is not None:
                os.utime(self._marker)
