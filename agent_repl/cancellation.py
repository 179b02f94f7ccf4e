"""Stops a turn. Any thread may ask, and the thread that runs the turn stops at a safe point."""

import signal
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from queue import Empty, SimpleQueue
from types import FrameType
from typing import TypeVar

from agent_repl.background import Background
from agent_repl.interrupts import RETRY_AFTER, SignalHandler, is_fragile, wrapping_sigint

T = TypeVar("T")

PATIENCE = 2.0  # seconds that a cancelled turn has to stop, before it is pressed harder


class Cancelled(KeyboardInterrupt):
    """The turn was cancelled. It is a KeyboardInterrupt so that no `except Exception` hides it."""


class Cancellation:
    """One agent's request to stop, which its parts share.

    Our own code cooperates: it calls `check` between steps, and has `on_cancel` end its waits.
    The user's code cannot be expected to, so it runs under `interruptible`.
    """

    def __init__(self) -> None:
        self.is_final = False  # the agent is closing, so the user is asked nothing more
        self._lock = threading.RLock()  # `cancel` may run in a signal handler, over its holder
        self._is_open = False
        self._is_shielded = False
        self._requested_at: float | None = None
        self._callbacks: list[Callable[[], object]] = []
        self._thread_in_user_code: int | None = None
        self._user_code_ends = 0  # tells one stay in the user's code from the next
        self._handles_sigint = False
        self._has_sent_sigint = False

    @property
    def requested(self) -> bool:
        return self._requested_at is not None and not self._is_shielded

    def check(self) -> None:
        if self.requested:
            raise Cancelled

    def cancel(self, *, final: bool = False) -> None:
        """Outside a `scope` there is nothing to stop, and later work is not affected."""
        with self._lock:
            self.is_final |= final
            if not self._is_open:
                return
            self._requested_at = self._requested_at or time.monotonic()
            for callback in [] if self._is_shielded else [*self._callbacks]:
                callback()
            if self._thread_in_user_code is not None:
                self._raise_in(self._thread_in_user_code)

    @contextmanager
    def scope(self) -> Iterator[None]:
        """A piece of work that can be cancelled. One inside another is part of the outer one."""
        if self._is_open:
            yield
            return
        try:
            self._is_open = True
            yield
        finally:
            with self._lock:
                self._is_open, self._requested_at = False, None

    @contextmanager
    def shielded(self) -> Iterator[None]:
        """Cleaning up, which runs to its end. Only a question in it gives way to a new `cancel`."""
        was_shielded, self._is_shielded = self._is_shielded, True
        try:
            yield
        finally:
            self._is_shielded = was_shielded

    @contextmanager
    def on_cancel(self, callback: Callable[[], object]) -> Iterator[None]:
        """Have `callback` end the block's wait. An error that this causes becomes `Cancelled`."""
        try:
            self._callbacks.append(callback)
            yield
        except Exception:
            self.check()
            raise
        finally:
            with self._lock:
                self._callbacks.remove(callback)

    def sleep(self, seconds: float) -> None:
        alarm: SimpleQueue[None] = SimpleQueue()  # unlike an Event, safe in a signal handler
        with self.on_cancel(lambda: alarm.put(None)):
            self.check()
            try:
                alarm.get(timeout=seconds)
            except Empty:
                return
        raise Cancelled

    def checked(self, events: Generator[T, None, None]) -> Generator[T, None, None]:
        """Pass on the events of work that reports often, and close it when cancelled."""
        with closing(events):
            for event in events:
                yield event
                self.check()

    def interruptible(self, work: Callable[[], T]) -> T:
        """Run the user's code on this thread. `cancel` raises in it, wherever it has got to."""
        outer = self._thread_in_user_code
        try:
            try:
                self._thread_in_user_code = threading.get_ident()
                if self.requested or self.is_final:
                    raise Cancelled
                return work()
            finally:
                self._leave_user_code(outer)
        except KeyboardInterrupt:  # the code may also have raised it by itself
            self._leave_user_code(outer)
            self._requested_at = self._requested_at or (time.monotonic() if self._is_open else None)
            raise

    def wait_for(self, work: Callable[[], T], meanwhile: Callable[[], object] | None = None) -> T:
        """Like `interruptible`, for code that may block for ever and can run on any thread.

        Only the main thread can be woken from a system call. Any other leaves the code to a
        thread of its own, and stops waiting for that. It then calls `meanwhile` as it waits.
        """

        def check() -> None:
            self.check()
            if meanwhile:
                meanwhile()

        if self._handles_sigint or not self._is_open:
            return self.interruptible(work)
        return self.interruptible(lambda: Background(work).result(check))

    @contextmanager
    def on_ctrl_c(self) -> Iterator[None]:
        """In this block, Ctrl-C calls `cancel` instead of raising wherever it lands."""
        with wrapping_sigint(self._handle_sigint) as is_installed:
            handled_before, self._handles_sigint = self._handles_sigint, is_installed
            try:
                yield
            finally:
                self._handles_sigint = handled_before

    def _handle_sigint(self, usual: SignalHandler, number: int, frame: FrameType | None) -> None:
        if self._has_sent_sigint:  # by `cancel`, so the program's own handler is not told of it
            self._has_sent_sigint = False
            if self._thread_in_user_code is not None:
                raise Cancelled
            return
        is_stuck = self.requested and time.monotonic() > (self._requested_at or 0) + PATIENCE
        try:
            usual(number, frame)
        except KeyboardInterrupt:
            self.cancel()
        if is_stuck:
            raise Cancelled

    def _leave_user_code(self, outer: int | None) -> None:
        with self._lock:
            self._thread_in_user_code = outer
            self._user_code_ends += outer is None

    def _raise_in(self, thread: int) -> None:
        if thread == threading.get_ident():
            raise Cancelled
        if self._handles_sigint:
            self._has_sent_sigint = True
            signal.pthread_kill(thread, signal.SIGINT)
        else:
            self._raise_until_it_leaves(thread, self._user_code_ends)

    def _raise_until_it_leaves(self, thread: int, ends_before: int) -> None:
        """The exception comes when that thread next runs Python code. A finaliser can drop it."""
        import ctypes  # first, since an import would let that thread run on after the check

        raise_in_thread = ctypes.pythonapi.PyThreadState_SetAsyncExc
        arguments = ctypes.c_ulong(thread), ctypes.py_object(Cancelled)
        with self._lock:
            if self._thread_in_user_code != thread or self._user_code_ends != ends_before:
                return
            # In `Thread.start`, Python 3.11 would raise in the new thread, and hang this one.
            if is_safe := not is_fragile(sys._current_frames().get(thread)):
                raise_in_thread(*arguments)
        delay = PATIENCE if is_safe else RETRY_AFTER
        again = threading.Timer(delay, self._raise_until_it_leaves, [thread, ends_before])
        again.daemon = True
        again.start()
