"""Lets signals reach a cell's code, and holds them back from the kernel's own work.

A signal fails a call that waits for the warden with EINTR, even if its handler does nothing, and
Python does not retry all such calls. A handler that a cell left behind can also raise.
"""

from __future__ import annotations

import os
import signal
import sys
from contextlib import contextmanager

from agent_repl.kernel import cells, effects
from agent_repl.kernel.confine.family import HELD_SIGNALS
from agent_repl.kernel.effects.watch import OWN_FILES as WATCHES_FILES
from agent_repl.kernel.tracebacks import OWN_FILES as CELL_FILES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator
    from types import FrameType

FRAGILE_FILES = ("<frozen importlib", *WATCHES_FILES)


class Signals:
    """The signals of a process that runs cells on its main thread."""

    def __init__(self) -> None:
        self._is_interruptible = self._was_interrupted = False
        self._cells_mask: Iterable[int] | None = None  # while they are held
        signal.signal(signal.SIGINT, self._interrupt)
        os.register_at_fork(after_in_child=self.release)

    def hold(self) -> None:
        if self._cells_mask is None:
            self._cells_mask = signal.pthread_sigmask(signal.SIG_BLOCK, ())
            signal.pthread_sigmask(signal.SIG_BLOCK, HELD_SIGNALS)  # a handler may raise in it

    def release(self) -> None:
        """The handlers of those that came meanwhile run now, and may raise."""
        mask, self._cells_mask = self._cells_mask, None
        if mask is not None:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def attempt(self, work: Callable[[], object]) -> BaseException | None:
        """Only this work can be interrupted. Signals are held from its end."""
        try:
            try:
                self._is_interruptible = True
                self.release()
                work()
            finally:
                self._is_interruptible = False
                self.hold()
        except BaseException as error:
            return error
        finally:
            self.hold()
            effects.reset()
            signal.signal(signal.SIGINT, self._interrupt)  # the work may have set its own handler
        return None

    @contextmanager
    def shielded(self) -> Iterator[None]:
        """Holds them back in the middle of a cell."""
        was_interruptible, self._is_interruptible = self._is_interruptible, False
        self._was_interrupted = False
        try:
            self.hold()
            yield
        finally:
            self._is_interruptible = was_interruptible
            if was_interruptible:
                self.release()
        if self._was_interrupted and was_interruptible:  # another thread took the signal
            raise KeyboardInterrupt

    def _interrupt(self, _number: int, frame: FrameType | None) -> None:
        self._was_interrupted = True
        if not self._is_interruptible:
            return
        if not (fragile := _fragile_call(frame)):
            raise KeyboardInterrupt
        self._interrupt_after(fragile)

    def _interrupt_after(self, fragile: FrameType) -> None:
        """Or sooner, if it turns out to be importing a module of the user's."""

        def trace(frame: FrameType, event: str, _argument: object) -> None:
            is_users = frame.f_code.co_name == "<module>" and _is_users(frame)
            if is_users or (frame is fragile and event == "return"):
                sys.settrace(None)
                self._is_interruptible = True
                self.release()
                raise KeyboardInterrupt

        self._is_interruptible = False
        self.hold()  # by which the host sees that it is to wait
        fragile.f_trace, fragile.f_trace_lines = trace, False
        sys.settrace(trace)


def _fragile_call(frame: FrameType | None) -> FrameType | None:
    """The outermost call under way that must not be cut short, with no code of the user's in it.

    A library such as pandas that is left half imported can never be imported again.
    """
    found = None
    while frame and not _is_users(frame):
        if frame.f_code.co_filename.startswith(FRAGILE_FILES) or _ends_statement(frame):
            found = frame
        frame = frame.f_back
    return found


def _ends_statement(frame: FrameType) -> bool:
    """Whether it is the call that notes what a statement has changed."""
    caller = frame.f_code.co_name == "__exit__" and frame.f_back
    return bool(caller and caller.f_code.co_filename == cells.__file__)


def _is_users(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    return file.startswith(CELL_FILES) if file[:1] == "<" else not effects.is_installed(file)
