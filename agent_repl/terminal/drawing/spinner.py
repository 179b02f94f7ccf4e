"""The last live rows: what is going on and for how long, and what has been typed meanwhile."""

import math
import time

from agent_repl.terminal.drawing.canvas import terminal_size
from agent_repl.terminal.drawing.style import INDENT, PROMPT, paint
from agent_repl.terminal.reading.keyboard import Keyboard, typed_text
from agent_repl.terminal.text import printable

FRAMES = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
QUIET_SECONDS = 0.25
BAR_WIDTH = 20


class Spinner:
    """The row that shows an activity and its time, and under it what is being typed ahead."""

    def __init__(self, keyboard: Keyboard) -> None:
        self._keyboard = keyboard
        self._first_shown = time.monotonic() + QUIET_SECONDS
        self._typed = (0, "")
        self.begin("Working")

    def begin(self, activity: str, countdown: float = 0) -> None:
        self.activity = activity
        self._began = time.monotonic()
        self._resumes = self._began + countdown
        self.report("")

    def report(self, progress: str, fraction: float | None = None) -> None:
        """Show this in place of the activity."""
        self._progress = one_line(progress)
        if fraction is not None:
            done = round(min(max(fraction, 0), 1) * BAR_WIDTH)
            self._progress += f" {'━' * done}{'─' * (BAR_WIDTH - done)} {fraction:.0%}"

    def rows(self) -> list[str]:
        now = time.monotonic()
        if now < self._first_shown:
            return []
        if now < self._resumes:
            label = f"Trying again in {math.ceil(self._resumes - now)} s"
        else:
            minutes, seconds = divmod(int(now - self._began), 60)
            elapsed = f"{minutes} min {seconds} s" if minutes else f"{seconds} s"
            doing = (self._progress or self.activity)[: terminal_size().columns - len(elapsed) - 6]
            label = f"{doing} · {elapsed}"
        frame = FRAMES[int(now * 10) % len(FRAMES)]
        return [f"{paint(frame, 'cyan')} {paint(label, 'dim')}", *self._typed_row()]

    def _typed_row(self) -> list[str]:
        self._keyboard.collect()
        keys = self._keyboard.ahead
        if len(keys) != self._typed[0]:
            self._typed = len(keys), printable(typed_text(keys)[-500:]).replace("\n", " ⏎ ")
        room = terminal_size().columns - len(INDENT) - 1
        return [paint(PROMPT + self._typed[1][-room:], "dim")] if self._typed[1] else []


def one_line(text: str) -> str:
    return " ".join(printable(text).split())
