"""Notices a reply that has fallen into repeating itself, as small models' replies do."""

import time

SHORTEST_RUN = 3_000  # characters
LONGEST_PERIOD = 500
CHECK_EVERY = 250
# A user can ask for a line many times over. What does harm is a reply that goes on and on.
PATIENCE = 5.0


class Repetition:
    """Watches the end of a streamed text. `period` is the length of the part that repeats."""

    def __init__(self) -> None:
        self.period = 0
        self._tail = ""
        self._unchecked = 0
        self._since = 0.0

    def is_endless_after(self, text: str) -> bool:
        self._tail = (self._tail + text)[-SHORTEST_RUN:]
        self._unchecked += len(text)
        if self._unchecked < CHECK_EVERY or len(self._tail) < SHORTEST_RUN:
            return False
        self._unchecked, was_repeating = 0, bool(self.period)
        self.period = max(self._tail.find(self._tail[:-LONGEST_PERIOD], 1), 0)
        if not was_repeating:
            self._since = time.monotonic()
        return bool(self.period) and time.monotonic() - self._since > PATIENCE


def without_repeats(text: str, period: int) -> str:
    """The text up to where its last `period` characters begin to come again."""
    last = text[-period:]
    end = len(text)
    while 0 < period <= end - period and text.endswith(last, 0, end - period):
        end -= period
    return text[:end]
