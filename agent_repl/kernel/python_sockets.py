"""Leads Python's sockets to the gate, where no warden gets the kernel's system calls to do that.

None of this confines anything: the sandbox does.
"""

from __future__ import annotations

import _socket
import errno
import os
import socket
import sys

from agent_repl.kernel import channel, effects
from agent_repl.kernel.confine import GATE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

LOOPBACK = ("127.0.0.1", "localhost", "::1", "0.0.0.0", "")
LOOPBACK_ANSWERS_WITHIN_MS = 5

_own_loopback = False
_getaddrinfo = socket.getaddrinfo


def install(*, own_loopback: bool) -> None:
    """`own_loopback`: the kernel has a network namespace, where it may listen and connect."""
    global _own_loopback
    _own_loopback = own_loopback
    socket.getaddrinfo = _look_up
    for method in (_connect, _connect_ex, _setsockopt, _getpeername, _getsockname):
        setattr(socket.socket, method.__name__.lstrip("_"), method)


def _look_up(
    host: Any, port: Any, family: int = 0, type: int = 0, proto: int = 0, flags: int = 0
) -> list[Any]:
    """A name stands for its own address: the gate resolves it, once the user has allowed it."""
    name = host.decode() if isinstance(host, bytes) else host
    if not name or flags & (socket.AI_PASSIVE | socket.AI_NUMERICHOST) or _is_address(name):
        return _getaddrinfo(host, port, family, type, proto, flags)
    found = _getaddrinfo("::1" if family == socket.AF_INET6 else "127.0.0.1", port, 0, type, proto)
    return [(*kind, (name, *address[1:])) for *kind, address in found]


def _is_address(name: str) -> bool:
    return ":" in name or name.replace(".", "").isdigit()


def _connect(self: socket.socket, address: Any) -> None:
    is_tcp = self.family in (socket.AF_INET, socket.AF_INET6) and self.type == socket.SOCK_STREAM
    if not (is_tcp and isinstance(address, tuple)):
        return _socket.socket.connect(self, address)
    sys.audit("socket.connect", self, address)
    effects.note("network")
    host, port = address[:2]
    name = host.decode() if isinstance(host, bytes) else host
    if _own_loopback and name in LOOPBACK and _connected_within_sandbox(self, address):
        return None
    timeout = self.gettimeout()
    with channel.dial(GATE) as line:
        _open_tunnel(line, name, port, timeout)
        os.dup2(line.fileno(), self.fileno(), inheritable=False)
    return self.settimeout(timeout)


def _connect_ex(self: socket.socket, address: Any) -> int:
    try:
        _connect(self, address)
    except OSError as error:
        return error.errno or errno.EAGAIN
    return 0


def _setsockopt(self: socket.socket, level: int, *option: Any) -> None:
    try:
        _socket.socket.setsockopt(self, level, *option)
    except OSError:
        if level == socket.SOL_SOCKET or not _leads_to_gate(self):
            raise  # a line to the gate has no TCP options, and needs none


def _getpeername(self: socket.socket) -> Any:
    name = _socket.socket.getpeername(self)
    return ("127.0.0.1", 0) if _leads_to_gate(self) else name


def _getsockname(self: socket.socket) -> Any:
    return ("127.0.0.1", 0) if _leads_to_gate(self) else _socket.socket.getsockname(self)


def _leads_to_gate(line: socket.socket) -> bool:
    is_internet = line.family in (socket.AF_INET, socket.AF_INET6)
    return is_internet and not isinstance(_socket.socket.getsockname(line), tuple)


def _connected_within_sandbox(line: socket.socket, address: Any) -> bool:
    """A server that a cell started comes before one on the user's machine."""
    try:
        _socket.socket.connect(line, address)
    except BlockingIOError:
        import select

        poller = select.poll()
        poller.register(line, select.POLLOUT)
        if not poller.poll(LOOPBACK_ANSWERS_WITHIN_MS):
            raise  # the server is there, but busy, perhaps in this very event loop
        return not line.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
    except TimeoutError:
        raise
    except OSError:
        return False
    return True


def _open_tunnel(line: socket.socket, name: str, port: int, timeout: float | None) -> None:
    """The client's timeout starts only once the user has allowed the host."""
    target = f"[{name}]" if ":" in name else name.encode("idna").decode()
    # An event loop must not wait for the server too: it hears of a failure when it next reads.
    wish = "Prefer: respond-async" if timeout == 0 else "Expect: 100-continue"
    line.settimeout(None)
    line.sendall(f"CONNECT {target}:{port} HTTP/1.1\r\nHost: gate\r\n{wish}\r\n\r\n".encode())
    status, reason = _read_status(line)
    if status == "100":
        line.settimeout(timeout)
        status, reason = _read_status(line)
    if status == "403":
        raise PermissionError(errno.EACCES, reason)
    if status != "200":
        raise ConnectionRefusedError(errno.ECONNREFUSED, reason)


def _read_status(line: socket.socket) -> tuple[str, str]:
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        # A byte at a time, because what follows is the server's and must stay unread.
        if not (byte := line.recv(1)):
            raise ConnectionResetError(errno.ECONNRESET, "The gate closed the connection.")
        head += byte
    _version, status, reason = head.decode().partition("\r\n")[0].split(" ", 2)
    return status, reason
