"""Ends the HTTP library's waits from another thread, by shutting down its sockets."""

import socket
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from weakref import WeakSet

import httpx2

DRAINING_TIME = 0.25


class Sockets:
    """The open sockets of one HTTP client, which has `watch` as a hook on its requests."""

    def __init__(self) -> None:
        self._lock = threading.RLock()  # a signal handler may call `hang_up`
        self._open: WeakSet[socket.socket] = WeakSet()
        self._hang_ups = 0

    def watch(self, request: httpx2.Request) -> None:
        hang_ups_before = self._hang_ups

        def trace(event: str, details: dict[str, Any]) -> None:
            if event.endswith(("connect_tcp.complete", "start_tls.complete")):
                with self._lock:
                    self._open.add(connection := details["return_value"].get_extra_info("socket"))
                    if self._hang_ups != hang_ups_before:  # given up while it was connecting
                        _shut_down(connection)

        request.extensions["trace"] = trace

    def hang_up(self) -> None:
        """Break off every request that has begun. Later ones connect anew."""
        with self._lock:
            self._hang_ups += 1
            for connection in self._open:
                _shut_down(connection)


def drain(response: httpx2.Response, rest: Iterator[object]) -> None:
    """Read to the end, so that the connection can be reused. Hang up if the server holds it."""
    connection = response.extensions["network_stream"].get_extra_info("socket")
    timer = threading.Timer(DRAINING_TIME, _shut_down, [connection])
    timer.start()
    try:
        with suppress(httpx2.HTTPError):
            deque(rest, maxlen=0)
    finally:
        timer.cancel()


def _shut_down(connection: socket.socket) -> None:
    # A TLS socket's own method first drops its encryption, while another thread may be sending.
    with suppress(OSError):
        socket.socket.shutdown(connection, socket.SHUT_RDWR)
