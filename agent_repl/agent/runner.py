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


class _Task:
    """A turn, or other work that yields events, and those of its events not yet read."""

    def __init__(self, work: Work) -> None:
        self.work = work
        self.unread: deque[Event] = deque()
        self.has_begun = self.is_over = False


class Runner:
    """Runs one agent's tasks, one at a time, on whichever thread reads their events.

    A task that is left unfinished, by its reader or by `close`, is cancelled and then run to its
    end, so that the transcript says how it ended. `on_step` is called on the thread that is about
    to run it.
    """

    def __init__(self, cancellation: Cancellation, on_step: Callable[[], object]) -> None:
        self._cancellation = cancellation
        self._on_step = on_step
        self._running = threading.RLock()  # held from one event to the next
        self._is_in_step = False
        self._task: _Task | None = None
        self._cancels = 0
        self._vacancy = threading.Lock()
        self._after_task: Callable[[], object] | None = None

    def run(self, work: Work) -> Events:
        """`work` starts at the first read, but can be cancelled from now on."""
        return self._read(_Task(self._scoped(work, self._cancels)))

    @contextmanager
    def reserved(self) -> Iterator[None]:
        """Keep tasks out while the caller does work that yields no events."""
        self._admit(_Task(event for event in list[Event]()))
        try:
            with self._running:
                self._on_step()
                yield
        finally:
            self._task = None

    def cancel(self, *, final: bool = False) -> None:
        self._cancels += 1
        self._cancellation.cancel(final=final)

    def close(self, then: Callable[[], object]) -> None:
        """End the task, refuse any other, and call `then`."""
        self._after_task = then
        self.cancel(final=True)
        with self._running:
            if self._is_in_step:  # the task itself is calling, and `_step` does the rest
                return
            if task := self._task:
                self._finish(task)
            then()

    def _scoped(self, work: Work, cancels_before: int) -> Work:
        with self._cancellation.scope():
            if self._cancels != cancels_before:
                self._cancellation.cancel()
            return (yield from work)

    def _read(self, task: _Task) -> Events:
        try:
            self._admit(task)
            while task.unread or not task.is_over:
                self._step(task)
                try:
                    if task.unread:
                        yield task.unread.popleft()
                except KeyboardInterrupt:  # thrown in by a reader that got Ctrl-C
                    self._cancellation.cancel()
        finally:
            if self._task is task and not task.has_begun:
                self._task = None
            elif self._task is task:
                self._cancellation.cancel()
                self._finish(task)

    def _admit(self, task: _Task) -> None:
        with self._vacancy:
            if self._cancellation.is_final:
                raise UsageError("This agent is closed.")
            if self._task:
                raise UsageError(
                    "This agent is in the middle of a turn. Finish or close that turn's events "
                    "first, or use another Agent."
                )
            self._task = task

    def _finish(self, task: _Task) -> None:
        while not task.is_over:
            self._step(task)

    def _step(self, task: _Task) -> None:
        """Run the task up to its next event."""
        with self._running, self._cancellation.on_ctrl_c():
            if task.is_over:
                return
            try:
                self._is_in_step = task.has_begun = True
                self._on_step()
                task.unread.append(next(task.work))
            except StopIteration as end:
                task.unread += end.value or ()
                task.is_over = True
            except BaseException:
                task.work.close()
                task.is_over = True
                raise
            finally:
                self._is_in_step = False
                if task.is_over:
                    self._task = None
                    if self._after_task:
                        self._after_task()
