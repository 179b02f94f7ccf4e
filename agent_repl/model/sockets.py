"""Ends the HTTP library's waits from another thread, by shutting down its sockets."""

import select
import socket
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from weakref import WeakSet

import httpx2

DRAINING_TIME = 0.25
KEEP_ALIVE = 60


class Sockets:
    """The open sockets of one HTTP client, which has `watch` as a hook on its requests."""

    def __init__(self) -> None:
        self._lock = threading.RLock()  # a signal handler may call `hang_up`
        self._open: WeakSet[socket.socket] = WeakSet()
        self.hang_ups = 0
        self._idle: tuple[socket.socket, float] | None = None  # and since when

    def watch(self, request: httpx2.Request) -> None:
        hang_ups_before = self.hang_ups

        def trace(event: str, details: dict[str, Any]) -> None:
            if event.endswith(("connect_tcp.complete", "start_tls.complete")):
                with self._lock:
                    self._open.add(connection := details["return_value"].get_extra_info("socket"))
                    if self.hang_ups != hang_ups_before:  # given up while it was connecting
                        _shut_down(connection)

        request.extensions["trace"] = trace

    def hang_up(self) -> None:
        """Break off every request that has begun. Later ones connect anew."""
        with self._lock:
            self.hang_ups += 1
            for connection in self._open:
                _shut_down(connection)

    def drain(self, response: httpx2.Response, rest: Iterator[object]) -> None:
        """Read to the end, so that the connection can be reused. Hang up if the server holds it."""
        connection = response.extensions["network_stream"].get_extra_info("socket")
        timer = threading.Timer(DRAINING_TIME, _shut_down, [connection])
        timer.start()
        try:
            with suppress(httpx2.HTTPError):
                deque(rest, maxlen=0)
        finally:
            timer.cancel()
        self._idle = connection, time.monotonic()

    def take_idle(self) -> bool:
        """Whether the next request can count on a connection that is already open."""
        with self._lock:
            idle, self._idle = self._idle, None
        if not idle or time.monotonic() - idle[1] > KEEP_ALIVE / 2:
            return False
        with suppress(OSError, ValueError):  # it is closed
            return not select.select([idle[0]], [], [], 0)[0]  # a hang-up makes it readable
        return False


def _shut_down(connection: socket.socket) -> None:
    # A TLS socket's own method first drops its encryption, while another thread may be sending.
    with suppress(OSError):
        socket.socket.shutdown(connection, socket.SHUT_RDWR)
