"""Hands a turn's events to their reader, and sees that every turn reaches its end."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager

from agent_repl.cancellation import Cancellation
from agent_repl.errors import UsageError
from agent_repl.events import Event

Events = Generator[Event, None, None]
# It may return its last events, which are then read when the agent is already free again.
Work = Generator[Event, None, list[Event] | None]


class _Job:
    """A turn, or other work that yields events, and those of its events not yet read."""

    def __init__(self, work: Work) -> None:
        self.work = work
        self.unread: deque[Event] = deque()
        self.has_begun = self.is_over = False


class Runner:
    """Runs one agent's jobs, one at a time, on whichever thread reads their events.

    A job that is left unfinished, by its reader or by `close`, is cancelled and then run to its
    end, so that the transcript says how it ended. `on_step` is called on the thread that is about
    to run it.
    """

    def __init__(self, cancellation: Cancellation, on_step: Callable[[], object]) -> None:
        self._cancellation = cancellation
        self._on_step = on_step
        self._running = threading.RLock()  # held from one event to the next
        self._is_in_step = False
        self._job: _Job | None = None
        self._cancels = 0
        self._vacancy = threading.Lock()
        self._after_job: Callable[[], object] | None = None

    def run(self, work: Work) -> Events:
        """`work` starts at the first read, but can be cancelled from now on."""
        return self._read(_Job(self._scoped(work, self._cancels)))

    @contextmanager
    def reserved(self) -> Iterator[None]:
        """Keep jobs out while the caller does work that yields no events."""
        self._admit(_Job(event for event in list[Event]()))
        try:
            with self._running:
                self._on_step()
                yield
        finally:
            self._job = None

    def cancel(self, *, final: bool = False) -> None:
        self._cancels += 1
        self._cancellation.cancel(final=final)

    def close(self, then: Callable[[], object]) -> None:
        """End the job, refuse any other, and call `then`."""
        self._after_job = then
        self.cancel(final=True)
        with self._running:
            if self._is_in_step:  # the job itself is calling, and `_step` does the rest
                return
            if job := self._job:
                self._finish(job)
            then()

    def _scoped(self, work: Work, cancels_before: int) -> Work:
        with self._cancellation.scope():
            if self._cancels != cancels_before:
                self._cancellation.cancel()
            return (yield from work)

    def _read(self, job: _Job) -> Events:
        try:
            self._admit(job)
            while job.unread or not job.is_over:
                self._step(job)
                try:
                    if job.unread:
                        yield job.unread.popleft()
                except KeyboardInterrupt:  # thrown in by a reader that got Ctrl-C
                    self._cancellation.cancel()
        finally:
            if self._job is job and not job.has_begun:
                self._job = None
            elif self._job is job:
                self._cancellation.cancel()
                self._finish(job)

    def _admit(self, job: _Job) -> None:
        with self._vacancy:
            if self._cancellation.is_final:
                raise UsageError("This agent is closed.")
            if self._job:
                raise UsageError(
                    "This agent is in the middle of a turn. Finish or close that turn's events "
                    "first, or use another Agent."
                )
            self._job = job

    def _finish(self, job: _Job) -> None:
        while not job.is_over:
            self._step(job)

    def _step(self, job: _Job) -> None:
        """Run the job up to its next event."""
        with self._running, self._cancellation.on_ctrl_c():
            if job.is_over:
                return
            try:
                self._is_in_step = job.has_begun = True
                self._on_step()
                job.unread.append(next(job.work))
            except StopIteration as end:
                job.unread += end.value or ()
                job.is_over = True
            except BaseException:
                job.work.close()
                job.is_over = True
                raise
            finally:
                self._is_in_step = False
                if job.is_over:
                    self._job = None
                    if self._after_job:
                        self._after_job()
