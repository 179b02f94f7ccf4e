"""The context managers that watch code, guard against its effects, and lift both."""

from __future__ import annotations

import os
import signal
import sys
from _thread import get_ident

from agent_repl.kernel.effects.findings import Findings
from agent_repl.kernel.effects.tracker import DEEDS, Blocked, Scope, tracker

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Self

# An exception raised in one of these could keep a guard from ever being lifted.
LEAVING = ("_GeneratorContextManager.__exit__", "ExitStack.__exit__")
OWN_FILES = tuple(f"{os.path.dirname(__file__)}/{it}.py" for it in ("watch", "tracker", "held"))


class Watch(Findings):
    """A context manager that notes code's effects, except those that an inner watch notes."""

    def __enter__(self) -> Self:
        self._scope = Scope(self, tracker.scope.guard)
        tracker.enter(self._scope)
        return self

    def __exit__(self, *_error: object) -> None:
        tracker.leave(self._scope)


class Guard(Watch):
    """A watch under which every effect fails before it happens, and output is hidden.

    It raises `Blocked` at its end even if the code swallowed the failure.
    """

    def __enter__(self) -> Self:
        flush_output()
        self._outputs = {number: os.dup(number) for number in (1, 2)}
        self._scope = Scope(self, self)
        tracker.enter(self._scope)
        nowhere = os.open(os.devnull, os.O_WRONLY)
        for number in self._outputs:
            os.dup2(nowhere, number)
        os.close(nowhere)
        # Only the main thread runs handlers, so another must look for the signal itself.
        self._holds_signal = get_ident() != tracker.scopes[0].thread
        if self._holds_signal:
            self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGXFSZ])
        return self

    def __exit__(self, *error: object) -> None:
        self.lift()
        if self.effects and error[0] is not KeyboardInterrupt:
            raise Blocked(self.deed()) from None

    def deed(self) -> str:
        return next(deed for effect, deed in DEEDS.items() if effect in self.effects)

    def lift(self) -> None:
        try:
            flush_output()
            if self._holds_signal and signal.SIGXFSZ in signal.sigpending():
                signal.sigwait([signal.SIGXFSZ])
                self.effects.update(tracker.seen_by_warden() or self.effects or ["file"])
        finally:
            while self._outputs:
                number, output = self._outputs.popitem()
                os.dup2(output, number)
                os.close(output)
            tracker.leave(self._scope)
            if self._holds_signal:
                signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)


def unguarded() -> Scope:
    """Lifts the guard and the watch that are in force. Output that is hidden stays so."""
    return Scope(None, None)


def reset() -> None:
    """End this thread's watches and guards. Ctrl-C can strike just as one is being left."""
    for scope in tracker.scopes[:0:-1]:
        if scope.thread == get_ident():
            if isinstance(scope.guard, Guard):
                scope.guard.lift()
            tracker.leave(scope)


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        try:
            stream.flush()  # type: ignore[union-attr]
        except Exception:
            continue  # a cell may have closed or replaced it
    # C code buffers its own output. Only ctypes can flush that, and it is slow to import.
    if ctypes := sys.modules.get("ctypes"):
        ctypes.pythonapi.fflush(None)


def stop_code(_number: int, frame: FrameType | None) -> None:
    """Handles SIGXFSZ: the warden has refused a call, or the file size limit a write."""
    scope = tracker.scope
    if not isinstance(guard := scope.guard, Guard):
        return
    guard.effects.update(tracker.seen_by_warden() or guard.effects or ["file"])
    if scope.thread != get_ident() or frame is None:
        return
    if frame.f_code.co_filename not in OWN_FILES and frame.f_code.co_qualname not in LEAVING:
        raise Blocked(guard.deed())
