"""Ctrl-C: when it may raise, how to hold it back, and how to turn it into a call."""

import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import FrameType

SignalHandler = Callable[[int, FrameType | None], object]

PATIENCE = 2.0  # an import that hangs must still be stoppable
RETRY_AFTER = 0.005
ONE_PRESS = 0.1  # signals this close together count as one
IMPORTING = "<frozen importlib"
WAITS = ("wait", "join", "_wait_for_tstate_lock")  # where `threading` blocks


class CtrlC:
    """The command's SIGINT handler. It raises KeyboardInterrupt where Python can take one.

    In an import, `threading` or `contextlib` it may leave a lock held or turn into another error,
    and in a finaliser it is dropped. From there the signal is sent again a moment later. One that
    closely follows another is ignored, since it would cut short the cleaning up after the first.
    """

    def __init__(self, *, on_raise: Callable[[], object] = lambda: None) -> None:
        self.enabled = True
        self._on_raise = on_raise
        self._waits = 0
        self._quiet_until = 0.0

    def install(self) -> None:
        signal.signal(signal.SIGINT, self._handle)
        sys.unraisablehook = self._report_dropped

    def enable(self) -> None:
        """For new work, which the very next signal must stop."""
        self.enabled, self._quiet_until = True, 0.0

    def _handle(self, _number: int, frame: FrameType | None) -> None:
        if not self.enabled or time.monotonic() < self._quiet_until:
            return
        if is_fragile(frame) and self._waits * RETRY_AFTER < PATIENCE:
            self._waits += 1
            self._send_again()
            return
        self._waits, self._quiet_until = 0, time.monotonic() + ONE_PRESS
        self._on_raise()
        raise KeyboardInterrupt

    def _report_dropped(self, dropped: "sys.UnraisableHookArgs") -> None:
        if issubclass(dropped.exc_type, KeyboardInterrupt):
            self._quiet_until = 0.0
            self._send_again()
        else:
            sys.__unraisablehook__(dropped)

    def _send_again(self) -> None:
        # One timer for all presses, and no lock, which the interrupted code might hold.
        signal.signal(signal.SIGALRM, lambda _number, _frame: signal.raise_signal(signal.SIGINT))
        signal.setitimer(signal.ITIMER_REAL, RETRY_AFTER)


def is_fragile(frame: FrameType | None) -> bool:
    """Whether an exception raised in this frame could leave Python's own machinery broken."""
    in_plumbing = frame and frame.f_globals.get("__name__") in ("threading", "contextlib")
    if frame and in_plumbing and frame.f_code.co_name not in WAITS:
        return True
    while frame:
        code = frame.f_code
        if code is threading.Thread.start.__code__ or code.co_filename.startswith(IMPORTING):
            return True
        frame = frame.f_back
    return False


@contextmanager
def wrapping_sigint(
    wrapper: Callable[[SignalHandler, int, FrameType | None], object],
) -> Iterator[bool]:
    """Have `wrapper` handle Ctrl-C, given the handler that it replaces. Yield whether it does.

    It does not on any thread but the main one, nor if Python has no handler for the signal.
    """
    is_main = threading.current_thread() is threading.main_thread()
    if not (is_main and callable(usual := signal.getsignal(signal.SIGINT))):
        yield False
        return
    handler = _Handler(partial(wrapper, usual))
    outer = _Handler.innermost
    try:
        signal.signal(signal.SIGINT, handler.handle)
        _Handler.innermost = handler
        yield True
    finally:
        _Handler.innermost = outer
        signal.signal(signal.SIGINT, usual)


class _Handler:
    """A SIGINT handler that `wrapping_sigint` has installed. While `held`, it only counts."""

    innermost: "_Handler | None" = None

    def __init__(self, act: SignalHandler) -> None:
        self.thread = threading.get_ident()
        self.held: list[int] | None = None
        self._act = act

    def handle(self, number: int, frame: FrameType | None) -> None:
        if self.held is None:
            self._act(number, frame)
        else:
            self.held.append(number)


@contextmanager
def deferred() -> Iterator[None]:
    """Hold Ctrl-C back until the block ends, so that it cannot leave work half done."""
    presses: list[int] = []
    handler = _Handler.innermost
    try:
        if handler and handler.thread == threading.get_ident():  # as in a turn, for each record
            held_before = handler.held
            try:
                handler.held = presses
                yield
            finally:
                handler.held = held_before
        else:
            with wrapping_sigint(lambda _usual, number, _frame: presses.append(number)):
                yield
    finally:
        if presses:
            signal.raise_signal(signal.SIGINT)


@contextmanager
def on_ctrl_c(action: Callable[[], object]) -> Iterator[list[int]]:
    """Call `action` where Ctrl-C would have raised. Yield a list that gains an item each time."""
    presses: list[int] = []

    def handle(usual: SignalHandler, number: int, frame: FrameType | None) -> None:
        try:
            usual(number, frame)
        except KeyboardInterrupt:
            presses.append(number)
            action()

    with wrapping_sigint(handle):
        yield presses
