"""Leads a caller's socket to the gate, so that connect() goes as it would with no gate.

The socket stays real TCP, whose far end the gate gets once it has reached the server.
"""

from __future__ import annotations

import errno
import os
import signal
import socket

from agent_repl.kernel.confine import DIALLING
from agent_repl.kernel.confine.addresses import Endpoint, meant_by
from agent_repl.kernel.confine.calls import Call, failure
from agent_repl.kernel.confine.loopback import PATIENCE, start_connecting
from agent_repl.kernel.confine.waiting import Waiting

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

IP_MINTTL = 21


class Tunnel:
    """One connect() that waits for the gate.

    `call` is None once it is answered. `outcome` is the errno that another connect() would get.
    """

    def __init__(self, call: Call, client: socket.socket) -> None:
        self.call: Call | None = call
        self.client = client
        self.outcome = errno.EALREADY
        self.silent_door: socket.socket | None = None
        self.source: Endpoint = ("", 0)

    def answer(self, code: int) -> None:
        call, self.call = self.call, None
        self.client.close()  # the warden's copy would keep open what the caller closes
        if call:
            call.answer_if_waiting(code)


class Tunnels:
    """The connections that are on their way to the gate. `dial` opens a line to it."""

    def __init__(self, address: str, waiting: Waiting, dial: Callable[[], socket.socket]) -> None:
        self._address = address
        self._waiting = waiting
        self._dial = dial
        self._door: socket.socket | None = None
        self._pending: set[Tunnel] = set()

    def open(self, call: Call, client: socket.socket, request: bytes) -> Tunnel:
        """Takes over the call and the socket. Even one that never blocks waits for the user."""
        line, tunnel = self._dial(), Tunnel(call, client)
        line.sendall(request + b"\n")
        self._waiting.add(line, lambda: self._hear_gate(line, tunnel))
        self._pending.add(tunnel)
        return tunnel

    def interrupt(self) -> None:
        """A held call does not wake for a signal. So end those whose process has a Ctrl-C due."""
        for tunnel in self._pending:
            try:
                if tunnel.call and _is_interrupted(tunnel.call):
                    self._leave_connecting(tunnel, errno.EINTR)
            except (OSError, ValueError):
                tunnel.answer(errno.EINTR)

    def _hear_gate(self, line: socket.socket, tunnel: Tunnel) -> None:
        try:
            verdict = line.recv(1)
            if verdict == DIALLING:
                if tunnel.call and not os.get_blocking(tunnel.client.fileno()):
                    self._leave_connecting(tunnel, errno.EINPROGRESS)
                return
            if code := verdict[0] if verdict else errno.ECONNREFUSED:
                raise failure(code)
            with self._accept(tunnel.client) if tunnel.call else _call_back(tunnel) as far:
                far.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                socket.send_fds(line, [b"."], [far.fileno()])
        except OSError as error:
            is_unread = isinstance(error, ConnectionResetError | BrokenPipeError)
            code = errno.ECONNREFUSED if is_unread else error.errno or errno.ETIMEDOUT
        tunnel.outcome = code or errno.EISCONN
        tunnel.answer(code)
        if tunnel.silent_door:
            tunnel.silent_door.close()  # a client that is still knocking is now refused
        self._pending.remove(tunnel)
        self._waiting.close(line)

    def _accept(self, client: socket.socket) -> socket.socket:
        """Any other program that comes to the door is turned away."""
        if self._door is None:
            self._door = socket.create_server((self._address, 0))
            self._door.settimeout(PATIENCE)
        start_connecting(client, self._door.getsockname())
        while True:
            far, peer = self._door.accept()
            if peer == _source(client):
                return far
            far.close()

    def _leave_connecting(self, tunnel: Tunnel, code: int) -> None:
        """Have the socket knock at a door that does not answer, so the caller can wait its way."""
        tunnel.silent_door = door = socket.create_server((self._address, 0), reuse_port=True)
        door.setsockopt(socket.IPPROTO_IP, IP_MINTTL, 255)  # drops ordinary packets in silence
        start_connecting(tunnel.client, door.getsockname())
        tunnel.source = _source(tunnel.client)
        tunnel.answer(code)


def _call_back(tunnel: Tunnel) -> socket.socket:
    """Two sockets that connect to each other become one connection: TCP's simultaneous open."""
    if tunnel.silent_door is None:
        raise failure(errno.ECONNABORTED)
    far = socket.socket()
    try:
        far.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        far.bind(tunnel.silent_door.getsockname())
        far.settimeout(PATIENCE)
        far.connect(tunnel.source)
    except OSError:
        far.close()
        raise
    return far


def _source(client: socket.socket) -> Endpoint:
    address, port = client.getsockname()[:2]
    return meant_by(address), port


def _is_interrupted(call: Call) -> bool:
    is_main_thread = int(call.field("status", b"Tgid")) == call.pid
    return is_main_thread and bool(
        int(call.field("status", b"ShdPnd"), 16) >> signal.SIGINT - 1 & 1
    )
