"""Lets signals reach a cell's code, and holds them back from the kernel's own work.

A signal fails a call that waits for the warden with EINTR, even if its handler does nothing, and
Python does not retry all such calls. A handler that a cell left behind can also raise.
"""

from __future__ import annotations

import os
import signal
from contextlib import contextmanager

from agent_repl.kernel import effects
from agent_repl.kernel.confine.family import HELD_SIGNALS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator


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

    def _interrupt(self, _number: int, _frame: object) -> None:
        self._was_interrupted = True
        if self._is_interruptible:
            raise KeyboardInterrupt
