"""The TCP servers that code runs, and the warden's way of connecting a caller's socket."""

from __future__ import annotations

import errno
import os
import select
import signal
import socket
import struct

from agent_repl.kernel.confine import LIST_PORTS
from agent_repl.kernel.confine.addresses import (
    MAPPED,
    Endpoint,
    family_of,
    is_loopback,
    meant_by,
    pack,
)
from agent_repl.kernel.confine.calls import failure
from agent_repl.kernel.confine.waiting import Waiting

PATIENCE = 2.0
MOST_LISTED = 200
TCP_MD5SIG_EXT, WITH_PREFIX = 32, 1
TCP_LINGER2, LONGEST_LINGER = 8, 120


class Loopback:
    """The sandbox's own loopback, on which a server is apart from the machine's servers.

    Bubblewrap gives it a network namespace. Without one it is a few random addresses of the
    machine's loopback, so a server gets none of the clients that are meant for the user's.
    There a server takes only packets that are signed (RFC 2385) with a key that the warden alone
    has, so no other program can connect to it.
    """

    def __init__(self, waiting: Waiting, *, has_namespace: bool) -> None:
        self._waiting = waiting
        self._has_namespace = has_namespace
        first, second, third = os.urandom(3)
        block = f"127.{first % 250 + 2}.{second}."
        self.door, self._guard, *self._own = (block + str(third % 250 + n) for n in range(1, 5))
        self._key = os.urandom(32)
        self._ports: dict[int, set[str]] = {}  # where each has been bound, as `reach` takes it
        self._listeners: dict[int, int] = {}  # the port of each, by its inode
        self._gates_end: socket.socket | None = None
        signal.signal(signal.SIGALRM, _give_up)

    def bind(self, line: socket.socket, address: Endpoint) -> int:
        """Return the port."""
        if not is_loopback(meant_by(address[0])):
            raise failure(errno.EADDRNOTAVAIL)
        if not self._has_namespace:
            address = _for_socket(line, (self._own[line.family == socket.AF_INET6], address[1]))
            self._sign(line, "0.0.0.0", prefix=0)
        line.bind(address)
        return int(line.getsockname()[1])

    def listen(self, line: socket.socket) -> int:
        """Return the port. The queue is long, since the warden cannot wait for room in it."""
        if not (self._has_namespace or meant_by(line.getsockname()[0]) in self._own):
            raise failure(errno.EACCES)  # an unbound socket would listen on every address
        line.listen(socket.SOMAXCONN)
        address, port = line.getsockname()[:2]
        self._ports.setdefault(port, set()).add(meant_by(address))
        self._listeners[os.fstat(line.fileno()).st_ino] = port
        return int(port)

    def line_for_gate(self) -> int:
        """A descriptor on which the gate can ask about a port, in order to publish it."""
        if self._gates_end is None:
            near, self._gates_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
            self._waiting.add(near, lambda: self._answer_gate(near))
        return self._gates_end.fileno()

    def reach(self, line: socket.socket, address: Endpoint) -> bool:
        """Connect to code's own server at that address. Return whether there is one."""
        name, port = meant_by(address[0]), address[1]
        if port not in self._ports or not is_loopback(name):
            return False
        if self._has_namespace:
            return _connected(line, address)
        # A server of the user's that listens on every address would take the connection too. This
        # bind fails if there is one, and keeps one from starting meanwhile.
        with socket.socket() as guard:
            try:
                guard.bind((self._guard, port))
            except OSError:
                return False
            return any(self._reach_signed(line, (own, port)) for own in sorted(self._ports[port]))

    def _reach_signed(self, line: socket.socket, address: Endpoint) -> bool:
        """Linux refuses a signed connection in silence, so an unsigned one finds a closed port."""
        self._sign(line, address[0], prefix=32)
        if _start(line, target := _for_socket(line, address)):
            return False
        if not _settled([line], 0):
            with socket.socket() as unsigned:
                if _start(unsigned, address) or line.fileno() not in _settled([line, unsigned]):
                    line.shutdown(socket.SHUT_RDWR)
                    line.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)  # which clears it
                    return False
        return _start(line, target) in (0, errno.EISCONN)

    def _sign(self, line: socket.socket, peers: str, *, prefix: int) -> None:
        """Have the socket sign its packets to those addresses, and drop unsigned ones from them."""
        fields = pack(_for_socket(line, (peers, 0))), WITH_PREFIX, prefix, len(self._key), 0
        try:
            option = struct.pack("128sBBHi80s", *fields, self._key)
            line.setsockopt(socket.IPPROTO_TCP, TCP_MD5SIG_EXT, option)
        except OSError:
            raise failure(errno.ENOPROTOOPT) from None
        # Only while a closed socket lingers can it sign the reset that tells its peer to stop.
        line.setsockopt(socket.IPPROTO_TCP, TCP_LINGER2, LONGEST_LINGER)

    def _answer_gate(self, line: socket.socket) -> None:
        """The answer is the question again, with a connection or with ports of two bytes each."""
        question = line.recv(3)
        if question == LIST_PORTS:
            alive = _listening_inodes()
            self._listeners = {it: port for it, port in self._listeners.items() if it in alive}
            ports = list(dict.fromkeys(self._listeners.values()))[:MOST_LISTED]
            line.send(question + b"".join(port.to_bytes(2) for port in ports))
            return
        port = int.from_bytes(question[1:])
        for address in ((name, port) for name in self._ports.get(port, ())):
            with socket.socket(family_of(address)) as made:
                if self.reach(made, address):
                    socket.send_fds(line, [question], [made.fileno()])
                    return
        line.send(question)


def _listening_inodes() -> set[int]:
    """To connect would disturb a server. Linux lists the sockets that listen first."""
    inodes = set()
    for table in filter(os.path.exists, ("/proc/net/tcp", "/proc/net/tcp6")):
        with open(table, "rb") as lines:
            next(lines)
            for fields in map(bytes.split, lines):
                if fields[3] != b"0A":
                    break
                inodes.add(int(fields[9]))
    return inodes


def start_connecting(line: socket.socket, address: Endpoint) -> None:
    """Connect to an IPv4 address, whichever family the socket has, and do not wait."""
    if code := _start(line, _for_socket(line, address)):
        raise failure(code)


def _for_socket(line: socket.socket, address: Endpoint) -> Endpoint:
    if line.family == socket.AF_INET:
        return address
    line.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
    return MAPPED + address[0], address[1]


def _connected(line: socket.socket, address: Endpoint) -> bool:
    if _start(line, address):
        return False
    if not _settled([line]):
        line.shutdown(socket.SHUT_RDWR)
        raise failure(errno.ETIMEDOUT)
    return _start(line, address) in (0, errno.EISCONN)  # after a refusal, this resets the socket


def _settled(lines: list[socket.socket], seconds: float = PATIENCE) -> list[int]:
    """Wait until one of these has connected or failed to. Return the descriptors that have."""
    poller = select.poll()
    for line in lines:
        poller.register(line, select.POLLOUT)
    return [descriptor for descriptor, _events in poller.poll(seconds * 1000)]


def _start(line: socket.socket, address: Endpoint) -> int:
    """Code shares the socket, and could make it block at any moment: hence the alarm."""
    was_blocking = os.get_blocking(line.fileno())
    os.set_blocking(line.fileno(), False)
    signal.setitimer(signal.ITIMER_REAL, PATIENCE)
    try:
        code = line.connect_ex(address)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        os.set_blocking(line.fileno(), was_blocking)
    return 0 if code == errno.EINPROGRESS else code


def _give_up(*_: object) -> None:
    raise failure(errno.ETIMEDOUT)
