"""The kernel's connections. The warden makes each, and puts it in place of the caller's socket.

One can lead only to the gate, or to a server that the kernel's own processes run.
"""

from __future__ import annotations

import errno
import os
import socket
import struct

from agent_repl.kernel.confine import GATE_ADDRESS, Plan
from agent_repl.kernel.confine.calls import Call, as_int, failure
from agent_repl.kernel.confine.files import Files
from agent_repl.kernel.confine.witness import Witness

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    Address = str | tuple[str, int]

LONGEST_ADDRESS = 128
PATIENCE = 2.0


class Sockets:
    """The handler of the system calls that give a socket an address."""

    def __init__(
        self, plan: Plan, witness: Witness, to_gate: Callable[[socket.socket], None]
    ) -> None:
        self._witness = witness
        self._plan = plan
        self._to_gate = to_gate
        self._own_network = plan.kind == "bubblewrap"
        self._bound: set[tuple[int, int, int]] = set()

    def serve(self, call: Call) -> int:
        descriptor, pointer, size = call.arguments[:3]
        descriptor = as_int(descriptor)
        flags = int(call.field(f"fdinfo/{descriptor}", b"flags"), 8)
        family, address = _parse(call.read(pointer, min(size & 0xFFFF, LONGEST_ADDRESS)))
        # The C library tries the socket of a name service whenever it looks up a user.
        if call.name == "bind" or "/nscd/" not in str(address):
            self._witness.effect("network")
        with socket.socket(family) as made:
            made.settimeout(PATIENCE)
            if family != socket.AF_UNIX:
                made.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                made.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            (self._bind if call.name == "bind" else self._connect)(made, address, call)
            self._witness.connected(made.fileno())
            call.give(made.fileno(), flags, instead_of=descriptor)
        return 0

    def _bind(self, made: socket.socket, address: Address, call: Call) -> None:
        if isinstance(address, str) and not address.startswith("\0"):
            os.chdir(call.proc + "/cwd")
            if self._plan.kind == "container":
                _check_plain(os.path.dirname(address))
                Files(self._plan, call, self._witness).place(os.path.abspath(address))
            made.bind(address)  # by this very path, which the caller expects of getsockname()
            self._bound.add(_identity(os.lstat(address)))
        elif self._own_network:
            made.bind(address)
        else:
            raise failure(errno.EACCES)
        made.listen(socket.SOMAXCONN)

    def _connect(self, made: socket.socket, address: Address, call: Call) -> None:
        if isinstance(address, str) and not address.startswith("\0"):
            self._connect_by_file(
                made, Files(self._plan, call, self._witness).locate(address), call
            )
        elif self._own_network:
            made.connect(address)
        elif address == GATE_ADDRESS:
            self._connect_to_gate(made)
        else:
            raise failure(errno.EACCES)

    def _connect_by_file(self, made: socket.socket, path: str, call: Call) -> None:
        """Even in a folder that code was given, another program's socket is out of its reach."""
        file = call.hold(os.open(path, os.O_PATH))
        if _identity(os.fstat(file)) not in self._bound:
            raise failure(errno.EACCES)
        made.connect(f"/proc/self/fd/{file}")
        # The file may have been swapped between its making and the warden's look at it.
        if made.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED) != os.getpid():
            raise failure(errno.EACCES)

    def _connect_to_gate(self, made: socket.socket) -> None:
        """Real TCP, which every client expects. No port stays open for other programs to use."""
        with socket.create_server((GATE_ADDRESS[0], 0)) as door:
            door.settimeout(PATIENCE)
            made.connect(door.getsockname())
            far, peer = door.accept()
        with far:
            if peer != made.getsockname():
                raise failure(errno.ECONNREFUSED)
            self._to_gate(far)


def _parse(raw: bytes) -> tuple[int, Address]:
    family, port = struct.unpack("H", raw[:2])[0], int.from_bytes(raw[2:4], "big")
    if family == socket.AF_INET:
        return family, (socket.inet_ntop(family, raw[4:8]), port)
    if family == socket.AF_INET6:
        return family, (socket.inet_ntop(family, raw[8:24]), port)
    if family == socket.AF_UNIX and raw[2:]:
        abstract = raw[2] == 0
        return family, os.fsdecode(raw[2:] if abstract else raw[2:].partition(b"\0")[0])
    raise failure(errno.EAFNOSUPPORT)


def _check_plain(folder: str) -> None:
    """A way through /proc could be turned elsewhere between the check and the use."""
    if ".." in folder.split("/") or os.path.realpath(folder) != os.path.abspath(folder):
        raise failure(errno.EACCES)


def _identity(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_dev, status.st_ino, status.st_mtime_ns
