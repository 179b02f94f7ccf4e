"""Keeps a finished TLS connection for a moment, for clients that connect anew for each request."""

import threading
from typing import Generic, TypeVar

from agent_repl.hosts import Host

T = TypeVar("T")

IDLE_SECONDS = 1.0  # well under the time after which servers hang up
MOST_IDLE = 16


class ConnectionPool(Generic[T]):
    """Idle connections. The thread that used one last waits with it, and closes it if untaken."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._offers: dict[threading.Event, tuple[Host, T]] = {}

    def offer(self, destination: Host, connection: T) -> bool:
        """Wait a moment for someone to take it. Return whether anyone did."""
        taken = threading.Event()
        with self._lock:
            if len(self._offers) >= MOST_IDLE:
                return False
            self._offers[taken] = destination, connection
        taken.wait(IDLE_SECONDS)
        with self._lock:
            return self._offers.pop(taken, None) is None

    def take(self, destination: Host) -> T | None:
        with self._lock:
            for taken, (host, connection) in self._offers.items():
                if host == destination:
                    del self._offers[taken]
                    taken.set()
                    return connection
        return None
