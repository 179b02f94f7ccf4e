"""Finished lines go to scrollback once. Below them, a few live rows are repainted in place."""

import errno
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from agent_repl.interrupts import deferred
from agent_repl.terminal.drawing.style import can_redraw

FRAME_SECONDS = 1 / 30
# A plain "erase down" from the top left corner makes tmux save the screen in its scrollback.
ERASE_DOWN = "\x1b[K\x1b7\x1b[C\x1b[J\x1b8"
HIDE_CURSOR, SHOW_CURSOR = "\x1b[?25l", "\x1b[?25h"
NO_WRAP, WRAP = "\x1b[?7l", "\x1b[?7h"
USUAL_SIZE = os.terminal_size((80, 24))
UNBOUNDED = 1_000_000


def terminal_size() -> os.terminal_size:
    with suppress(OSError, ValueError):
        if all(size := os.get_terminal_size(sys.stdout.fileno())):
            return size
    return USUAL_SIZE


def text_width() -> int:
    """The width to wrap at. What goes to a pipe is not wrapped."""
    return terminal_size().columns if sys.stdout.isatty() else UNBOUNDED


def emit(text: str) -> None:
    """Write at once. A terminal that has been closed must not keep a turn from ending well."""
    try:
        sys.stdout.write(text.encode(sys.stdout.encoding, "replace").decode(sys.stdout.encoding))
        sys.stdout.flush()
    except OSError as error:
        if error.errno != errno.EIO:
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


class _Showing(NamedTuple):
    """One open `Canvas.showing` block: what makes its live rows, and the sign of its end."""

    rows: Callable[[], list[str]] | None
    done: threading.Event


class Canvas:
    """The terminal's output: finished lines, and the live rows below them.

    Hold `lock` while changing what the live rows are made from: another thread paints them.
    """

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self._finished: list[str] = []
        self._after_gap = True
        self._showings: list[_Showing] = []  # the innermost last
        self._painted: list[str] = []

    @property
    def _live(self) -> Callable[[], list[str]] | None:
        innermost = self._showings[-1:]
        return innermost[0].rows if innermost else None

    def add(self, lines: Iterable[str]) -> None:
        """Queue lines for the next frame."""
        with self.lock:
            self._finished += lines
            if self._finished:
                self._after_gap = not self._finished[-1]
            if self._live is None:
                self.paint()

    def gap(self) -> None:
        """Leave one empty line, unless there is one."""
        self.add(self.missing_gap())

    def missing_gap(self) -> list[str]:
        return [] if self._after_gap else [""]

    def paint(self) -> None:
        with self.lock:
            live = self._live
            self._draw(live()[-max(terminal_size().lines - 2, 1) :] if live else [])

    def _draw(self, rows: list[str]) -> None:
        with self.lock:
            if not self._finished and rows == self._painted:
                return
            frame = "\r" + ERASE_DOWN if self._painted else ""
            frame += "".join(line + "\n" for line in self._finished)
            if rows:
                # The cursor rests on the first live row, which a resize cannot take it away from.
                back = "\x1b[A" * (len(rows) - 1)
                frame += HIDE_CURSOR + NO_WRAP + "\n".join(rows) + WRAP + "\r" + back
            elif self._painted:
                frame += SHOW_CURSOR
            self._finished, self._painted = [], rows
            emit(frame)

    @contextmanager
    def showing(self, live: Callable[[], list[str]] | None) -> Iterator[None]:
        """Keep these rows up to date until the block ends. None shows nothing for a while."""
        if not can_redraw():
            yield
            return
        outer, depth, done = self._live, len(self._showings), threading.Event()
        own = _Showing(live, done)
        try:
            with self.lock:
                self._showings.append(own)
                self.paint()
            if live and not outer:
                threading.Thread(target=self._tick, args=(done,), daemon=True).start()
            yield
        finally:
            # Ctrl-C can put this off until after an outer block's end, which must hold.
            if own in self._showings:
                del self._showings[depth:]
            with deferred():
                done.set()
                self._draw([])

    def _tick(self, done: threading.Event) -> None:
        while not done.wait(FRAME_SECONDS):
            self.paint()
