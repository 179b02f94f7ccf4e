"""Slow work that a cancelled turn must neither wait for nor leave half done."""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")
CHECK_INTERVAL = 0.01


class Background(Generic[T]):
    """A function running on a thread of its own, which does not hold up the program's exit."""

    def __init__(self, work: Callable[[], T]) -> None:
        # Not an Event, whose `wait` is left broken if a cancelled turn raises inside it.
        self._running = threading.Lock()
        self._running.acquire()
        self._is_done = False
        self._error: BaseException | None = None
        threading.Thread(target=self._run, args=(work,), daemon=True).start()

    def result(self, check: Callable[[], object] | None = None) -> T:
        """Wait for it. `check` is called meanwhile, and gives up the wait by raising."""
        while not self._is_done:
            if self._running.acquire(timeout=CHECK_INTERVAL if check else -1):
                self._running.release()
            elif check:
                check()
        if self._error:
            raise self._error
        return self._value

    def wait(self, seconds: float) -> None:
        """Until it is done, or this time is up."""
        if self._running.acquire(timeout=seconds):
            self._running.release()

    def peek(self) -> T | None:
        """The result, if it is there."""
        return self._value if self._is_done and not self._error else None

    def _run(self, work: Callable[[], T]) -> None:
        try:
            self._value = work()
        except BaseException as error:
            self._error = error
        finally:
            self._is_done = True
            self._running.release()
