"""Keeps sub-agents that run side by side from passing the turn's cost limit together."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from agent_repl.cancellation import Cancellation

MARGIN = 2  # a request may cost this many times the dearest so far
CHECK_INTERVAL = 0.02


class Budget:
    """Lets a request start only if money would be left after those that are under way.

    A price is known only afterwards, so the first request goes alone.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._under_way = 0
        self._dearest: float | None = None

    @contextmanager
    def request(
        self, left: Callable[[], float | None], cancellation: Cancellation
    ) -> Iterator[None]:
        """`left` gives the dollars left, if there is a limit. Count the cost before leaving."""
        with self._changed:
            while not self._has_room(left()):
                self._changed.wait(CHECK_INTERVAL)
                cancellation.check()
            self._under_way += 1
        try:
            yield
        finally:
            with self._changed:
                self._under_way -= 1
                self._changed.notify_all()

    def note(self, cost: float) -> None:
        with self._changed:
            self._dearest = max(self._dearest or 0, cost)

    def _has_room(self, left: float | None) -> bool:
        if not self._under_way or left is None:
            return True
        return self._dearest is not None and self._under_way * self._dearest * MARGIN < left
