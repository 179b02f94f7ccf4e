"""Reads a line with no cursor movement: for answers, and for messages on a dumb terminal."""

import sys
from collections.abc import Callable, Sequence
from contextlib import suppress

from prompt_toolkit.key_binding import KeyPress
from prompt_toolkit.utils import get_cwidth

from agent_repl.terminal.drawing.canvas import terminal_size
from agent_repl.terminal.drawing.style import PROMPT
from agent_repl.terminal.reading.keyboard import ENTER, Keyboard, typed_text
from agent_repl.terminal.text import printable

MOOT_CHECK = 0.02


def read_message(keyboard: Keyboard) -> str:
    """The next line from a pipe or a dumb terminal. The end of input raises EOFError."""
    if keyboard.is_present:
        ahead, keyboard.ahead = keyboard.ahead, []
        return read_line(keyboard, PROMPT, start=ahead)
    line = sys.stdin.buffer.readline() if sys.stdin else b""
    if not line:
        raise EOFError
    return line.decode("utf-8-sig", "replace")


def read_line(
    keyboard: Keyboard,
    prompt: str,
    *,
    hidden: bool = False,
    start: Sequence[KeyPress] = (),
    is_moot: Callable[[], bool] | None = None,
) -> str:
    """The typing stays within one row, so that all of it can be wiped: it may hold a key.

    It raises EOFError at the end of input, and once `is_moot`.
    """
    keys: list[KeyPress] = []
    arrived = list(start)
    row = ""
    try:
        while True:
            for position, press in enumerate(arrived):
                if press.key in ENTER:
                    keyboard.ahead += arrived[position + 1 :]
                    return typed_text(keys)
                if press.key == "c-d" and not typed_text(keys):
                    raise EOFError
                keys.append(press)
            typed = typed_text(keys)
            shown = "•" * min(len(typed), 8) if hidden else printable(typed[-500:])
            row = _replace_row(row, _fitted(prompt, shown.replace("\n", " ").replace("\t", " ")))
            while not (arrived := keyboard.read(MOOT_CHECK if is_moot else None)):
                if is_moot and is_moot():
                    raise EOFError
    finally:
        _replace_row(row, "")


def _fitted(prompt: str, typed: str) -> str:
    room = terminal_size().columns - get_cwidth(prompt) - 1
    while typed and get_cwidth(typed) > room:
        typed = typed[1:]
    return prompt + typed


def _replace_row(old: str, new: str) -> str:
    stream = sys.stdout if sys.stdout.isatty() else sys.stderr
    change = new[len(old) :] if new.startswith(old) else f"\r{' ' * get_cwidth(old)}\r{new}"
    with suppress(OSError):  # the terminal may have been closed
        stream.buffer.write(change.encode(stream.encoding, "replace"))
        stream.buffer.flush()
    return new
