"""What the warden's sockets wait for. The warden has one thread, and must never block on them."""

from __future__ import annotations

import select
import socket

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


class Waiting:
    """Sockets, each with a function to call when it can be read. The warden polls `fileno()`."""

    def __init__(self) -> None:
        self._poller = select.epoll()
        self._handlers: dict[int, tuple[socket.socket, Callable[[], object]]] = {}

    def fileno(self) -> int:
        return self._poller.fileno()

    def add(self, line: socket.socket, handler: Callable[[], object]) -> None:
        line.setblocking(False)
        self._poller.register(line, select.EPOLLIN)
        self._handlers[line.fileno()] = line, handler

    def close(self, line: socket.socket) -> None:
        if self._handlers.pop(line.fileno(), None):
            self._poller.unregister(line)
        line.close()

    def handle_one(self) -> None:
        for descriptor, _events in self._poller.poll(0, 1):
            line, handler = self._handlers[descriptor]
            try:
                handler()
            except OSError:
                self.close(line)
