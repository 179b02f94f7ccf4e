"""The kernel's sockets. One can lead only to the gate, or to a server that code itself runs.

The warden makes each TCP socket, and keeps a copy until it is bound or connected. It acts on that
copy, so the options that the caller set and its place in an epoll set all hold.
"""

from __future__ import annotations

import errno
import os
import socket
import struct

from agent_repl.kernel.confine import (
    CONNECT,
    CONNECT_FOR_BROWSER,
    CONNECT_FOR_KERNEL,
    LISTENING,
    STOPPED,
    Plan,
    addresses,
    resolver,
)
from agent_repl.kernel.confine.addresses import LOOPBACK, Endpoint
from agent_repl.kernel.confine.calls import LATER, Call, as_int, failure
from agent_repl.kernel.confine.datagrams import Datagrams
from agent_repl.kernel.confine.loopback import Loopback
from agent_repl.kernel.confine.rules import SOCKET_TYPE
from agent_repl.kernel.confine.tunnels import Tunnel, Tunnels
from agent_repl.kernel.confine.unix_sockets import UnixSockets
from agent_repl.kernel.confine.waiting import Waiting
from agent_repl.kernel.confine.witness import Witness

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

CALLS = frozenset("socket connect bind listen getsockname getpeername recvfrom".split())  # noqa: SIM905
LONGEST_ADDRESS = 128
WHY_NOT_BOUND = {errno.EACCES: b"port", errno.ENOPROTOOPT: b"server"}
MOST_UNUSED = 256
MOST_REMEMBERED = 10_000


class _Seeming:
    """The addresses that code gave a socket, which differ from those that it really has."""

    local: Endpoint | None = None
    peer: Endpoint | None = None
    tunnel: Tunnel | None = None


class Sockets:
    """The handler of the system calls that make a socket, or that give or read its address."""

    def __init__(self, plan: Plan, witness: Witness, dial: Callable[[], socket.socket]) -> None:
        self._witness = witness
        self._dial = dial
        self._writes_by_file = plan.kind == "container"
        self.waiting = Waiting()
        self._unix = UnixSockets(plan, witness)
        self._resolver = resolver.Resolver()
        self._datagrams = Datagrams(
            self._resolver, self.waiting, lambda: self._tell(STOPPED + b"udp")
        )
        self._loopback = Loopback(self.waiting, has_namespace=plan.kind == "bubblewrap")
        self.tunnels = Tunnels(self._loopback.door, self.waiting, dial)
        self._unused: dict[int, socket.socket] = {}  # by inode, oldest first, as is the next
        self._seeming: dict[int, _Seeming] = {}

    def serve(self, call: Call) -> int | None:
        if call.name == "socket":
            return self._make(call, *map(as_int, call.arguments[:3]))
        try:
            inode = os.stat(f"{call.proc}/fd/{as_int(call.arguments[0])}").st_ino
        except OSError:
            inode = 0
        if call.name in ("getsockname", "getpeername"):
            return self._show_address(call, inode)
        if call.name == "listen":
            return self._listen(call, inode)
        if inode in self._datagrams.families:
            return self._serve_datagrams(call, inode)
        if call.name not in ("connect", "bind"):
            return None
        address = _read_address(call, *call.arguments[1:3])
        if isinstance(address, str):
            return self._unix.serve(call, address)
        self._witness.effect("network")
        return (self._bind if call.name == "bind" else self._connect)(call, inode, address)

    def _make(self, call: Call, family: int, kind: int, protocol: int) -> int:
        if kind & SOCKET_TYPE == socket.SOCK_DGRAM and protocol in (0, socket.IPPROTO_UDP):
            return self._datagrams.open(call, family, kind)
        if kind & SOCKET_TYPE != socket.SOCK_STREAM:
            return self._tell(STOPPED + b"raw", call, errno.EACCES)
        if protocol not in (0, socket.IPPROTO_TCP):
            raise failure(errno.EPROTONOSUPPORT)
        made = socket.socket(family)
        self._unused[inode := os.fstat(made.fileno()).st_ino] = made
        self._seeming.pop(inode, None)  # inode numbers come round again
        if len(self._unused) > MOST_UNUSED:
            self._unused.pop(next(iter(self._unused))).close()
        return call.return_descriptor(made.fileno(), kind)

    def _take(self, call: Call, inode: int, address: Endpoint) -> tuple[socket.socket, _Seeming]:
        """The warden's copy of the caller's socket, or else a new one that takes its place."""
        line, family = self._unused.get(inode), addresses.family_of(address)
        if line and line.family != family:
            raise failure(errno.EAFNOSUPPORT)
        if line:
            del self._unused[inode]
        else:
            descriptor = as_int(call.arguments[0])
            flags = int(call.field(f"fdinfo/{descriptor}", b"flags"), 8)
            line = socket.socket(family)
            line.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, call.name == "bind")
            line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            call.give(line.fileno(), flags, instead_of=descriptor)
        self._witness.connected(line.fileno())
        return line, self._remember(os.fstat(line.fileno()).st_ino)

    def _remember(self, inode: int) -> _Seeming:
        self._seeming[inode] = seeming = _Seeming()
        if len(self._seeming) > MOST_REMEMBERED:
            del self._seeming[next(iter(self._seeming))]
        return seeming

    def _bind(self, call: Call, inode: int, address: Endpoint) -> int:
        if inode in self._seeming:
            raise failure(errno.EINVAL)
        line, seeming = self._take(call, inode, address)
        with line:
            try:
                seeming.local = address[0], self._loopback.bind(line, address)
            except OSError as error:
                del self._seeming[os.fstat(line.fileno()).st_ino]
                if error.errno not in WHY_NOT_BOUND:
                    raise
                return self._tell(STOPPED + WHY_NOT_BOUND[error.errno], call, errno.EACCES)
            try:
                os.close(call.copy(as_int(call.arguments[0])))
            except OSError:  # the warden will not have the socket when listen() comes
                return self._announce(call, line)
        return 0

    def _listen(self, call: Call, inode: int) -> int:
        """A Unix socket is listening since it was bound."""
        if unbound := self._unused.get(inode):
            address = "0.0.0.0" if unbound.family == socket.AF_INET else "::", 0
            if self._bind(call, inode, address) == LATER:
                return LATER
        try:
            copy = call.hold(call.copy(as_int(call.arguments[0])))
        except OSError:
            return 0
        seeming = self._seeming.get(os.fstat(copy).st_ino)
        if not (seeming and seeming.local):
            return 0
        with socket.socket(fileno=os.dup(copy)) as line:
            return self._announce(call, line)

    def _announce(self, call: Call, line: socket.socket) -> int:
        message = LISTENING + str(self._loopback.listen(line)).encode()
        return self._tell(message, call, passing=self._loopback.line_for_gate())

    def _connect(self, call: Call, inode: int, address: Endpoint) -> int:
        if (earlier := self._seeming.get(inode)) and earlier.peer:
            # Clients call again to learn how a connection that was in progress has turned out.
            code = earlier.tunnel.outcome if earlier.tunnel else errno.EISCONN
            if code in (errno.EISCONN, errno.EALREADY):
                raise failure(code)
            if earlier.tunnel and earlier.tunnel.silent_door:
                del self._seeming[inode]
                raise failure(code)
        line, seeming = self._take(call, inode, address)
        if self._loopback.reach(line, address):
            seeming.peer = address
            line.close()
            return 0
        name = self._resolver.name_of(addresses.meant_by(address[0]))
        request = self._kind_of_connect(call) + addresses.spelled(name, address[1]).encode()
        seeming.tunnel = self.tunnels.open(call, line, request)
        seeming.peer = address
        return LATER

    def _kind_of_connect(self, call: Call) -> bytes:
        if self._witness.is_kernel:
            return CONNECT_FOR_KERNEL
        return CONNECT_FOR_BROWSER if _is_browser(call) else CONNECT

    def _show_address(self, call: Call, inode: int) -> int | None:
        address = None
        if call.name == "getsockname" and (family := self._datagrams.families.get(inode)):
            address = LOOPBACK if family == socket.AF_INET else "::1", 0
        elif seeming := self._seeming.get(inode):
            is_connected = not seeming.tunnel or seeming.tunnel.outcome == errno.EISCONN
            peer = seeming.peer if is_connected else None
            address = seeming.local if call.name == "getsockname" else peer
        return 0 if address and self._put_address(call, address, *call.arguments[1:3]) else None

    def _put_address(self, call: Call, address: Endpoint, place: int, size_place: int) -> bool:
        """Some containers let the warden write nothing. The socket's real address must do there."""
        packed, (room,) = addresses.pack(address), struct.unpack("I", call.read(size_place, 4))
        try:
            call.write(place, packed[:room], by_file=self._writes_by_file)
            call.write(size_place, struct.pack("I", len(packed)), by_file=self._writes_by_file)
        except OSError:
            return False
        return True

    def _serve_datagrams(self, call: Call, inode: int) -> int | None:
        if call.name == "recvfrom":  # a resolver checks that the answer is from whom it asked
            if (seeming := self._seeming.get(inode)) and seeming.peer:
                self._put_address(call, seeming.peer, *call.arguments[4:6])
            return None
        place = call.arguments[4:6] if call.name == "sendto" else call.arguments[1:3]
        address = _read_address(call, *place)
        if isinstance(address, str):
            raise failure(errno.EAFNOSUPPORT)
        if call.name == "bind" and address in (("0.0.0.0", 0), ("::", 0)):
            return 0
        if call.name != "bind" and address[1] == resolver.PORT:
            self._remember(inode).peer = address
            return 0 if call.name == "connect" else None
        # Clients connect so, and send nothing, to learn whether IPv4 or IPv6 has a route.
        is_probe = call.name == "connect" and (":" in address[0] or address[0] == "0.0.0.0")
        if is_probe or _is_browser(call):
            raise failure(errno.ENETUNREACH)
        return self._tell(STOPPED + b"udp", call, errno.EACCES)

    def _tell(
        self, news: bytes, call: Call | None = None, code: int = 0, passing: int | None = None
    ) -> int:
        """The call gets `code` once the gate has heard, so the news is in its cell's result."""

        def finish() -> None:
            self.waiting.close(line)
            if call:
                call.answer_if_waiting(code)

        try:
            line = self._dial()
            socket.send_fds(line, [news + b"\n"], [] if passing is None else [passing])
        except OSError:
            if code:
                raise failure(code) from None
            return 0
        self.waiting.add(line, finish)
        return LATER


def _is_browser(call: Call) -> bool:
    """It tries much of its own accord. This spares the user questions, and allows nothing."""
    return os.path.basename(os.readlink(call.proc + "/exe")).startswith(("chrom", "headless_shell"))


def _read_address(call: Call, pointer: int, size: int) -> str | Endpoint:
    return addresses.parse(call.read(pointer, min(size & 0xFFFF, LONGEST_ADDRESS)))
