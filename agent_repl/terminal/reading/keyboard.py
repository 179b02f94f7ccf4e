"""Holds the terminal's input with echo off, and keeps what is typed while nothing asks for it."""

import select
import sys
import termios
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

from agent_repl.terminal.drawing.canvas import emit
from agent_repl.terminal.drawing.style import can_redraw

if TYPE_CHECKING:
    from prompt_toolkit.input import Input
    from prompt_toolkit.key_binding import KeyPress

ENTER = ("c-m", "c-j")
PASTE = "<bracketed-paste>"
MARK_PASTES, UNMARK_PASTES = "\x1b[?2004h", "\x1b[?2004l"
INPUT_FLAGS, LOCAL_FLAGS, CHARACTERS = 0, 3, 6


class Keyboard:
    """The terminal's input. `ahead` holds the keys that the next prompt starts with."""

    def __init__(self) -> None:
        self.is_present = sys.stdin is not None and sys.stdin.isatty()
        self.ahead: list[KeyPress] = []
        self.last_typed = 0.0
        self._usual_mode: list[Any] | None = None

    @cached_property
    def input(self) -> "Input":
        from agent_repl.terminal.reading.pasting import paste_ready_input

        return paste_ready_input(sys.stdin)

    @contextmanager
    def held(self) -> Iterator[None]:
        """The terminal must never echo by itself: a pasted key could not be erased again."""
        if self._usual_mode or not self.is_present:
            yield
            return
        self._usual_mode = termios.tcgetattr(sys.stdin)
        try:
            self._take()
            yield
        finally:
            self._give_back()
            self._usual_mode = None

    @contextmanager
    def released(self) -> Iterator[None]:
        self.collect()
        self._give_back()
        usual, self._usual_mode = self._usual_mode, None
        try:
            yield
        finally:
            self._usual_mode = usual
            self._take()

    def _take(self) -> None:
        if self._usual_mode:
            mode: list[Any] = [*self._usual_mode[:CHARACTERS], [*self._usual_mode[CHARACTERS]]]
            mode[INPUT_FLAGS] &= ~termios.ICRNL
            mode[LOCAL_FLAGS] &= ~(termios.ECHO | termios.ICANON | termios.IEXTEN)
            mode[LOCAL_FLAGS] |= termios.NOFLSH  # Ctrl-C drops neither typing nor half a frame
            mode[CHARACTERS][termios.VMIN], mode[CHARACTERS][termios.VTIME] = 1, 0
            _switch(mode, MARK_PASTES)

    def read(self, seconds: float | None) -> "list[KeyPress]":
        """The keys that come within this time. A closed terminal raises EOFError."""
        if not select.select([sys.stdin], [], [], seconds)[0]:
            return []
        keys = self.input.read_keys()
        if self.input.closed:
            raise EOFError
        return keys

    def collect(self) -> None:
        with suppress(EOFError):
            while self._usual_mode and select.select([sys.stdin], [], [], 0)[0]:
                self.ahead += self.read(0)
                self.last_typed = time.monotonic()

    def drop_ctrl_c(self) -> bool:
        """Whether the next key that was typed ahead is Ctrl-C. If so, it is used up."""
        is_next = bool(self.ahead) and self.ahead[0].key == "c-c"
        del self.ahead[:is_next]
        return is_next

    def hold_back(self) -> None:
        """Turn what was typed ahead into a draft, which no Enter in it sends."""
        if count := len(self.ahead):
            from prompt_toolkit.key_binding import KeyPress
            from prompt_toolkit.keys import Keys

            draft = typed_text(self.ahead[:count]).rstrip("\n")
            self.ahead[:count] = [KeyPress(Keys.BracketedPaste, draft)]

    def _give_back(self) -> None:
        if self._usual_mode:
            _switch(self._usual_mode, UNMARK_PASTES)


def typed_text(keys: "Iterable[KeyPress]") -> str:
    """What these keys spell, with the simplest editing applied."""
    typed: list[str] = []
    in_sequence = False
    for press in keys:
        if press.key == "c-h":
            del typed[-1:]
        elif press.key == "c-u":
            typed.clear()
        elif press.key in ENTER:
            typed.append("\n")
        elif press.key == PASTE or (len(press.key) == 1 and not in_sequence):
            typed += press.data.replace("\r\n", "\n").replace("\r", "\n")
        in_sequence = press.key == "escape"
    return "".join(typed)


def _switch(mode: list[Any], paste_marking: str) -> None:
    with suppress(termios.error):  # the terminal may have been closed
        termios.tcsetattr(sys.stdin, termios.TCSANOW, mode)
    if can_redraw():
        emit(paste_marking)
