"""Code's Unix sockets. The warden makes each, and puts it in place of the caller's socket."""

from __future__ import annotations

import errno
import os
import socket

from agent_repl.kernel.confine import Plan
from agent_repl.kernel.confine.calls import Call, as_int, failure
from agent_repl.kernel.confine.loopback import PATIENCE
from agent_repl.kernel.confine.paths import Paths
from agent_repl.kernel.confine.witness import Witness


class UnixSockets:
    """The handler of bind() and connect() for them. One can lead only to code's own server."""

    def __init__(self, plan: Plan, witness: Witness) -> None:
        self._witness = witness
        self._plan = plan
        self._bound: set[tuple[int, int, int]] = set()

    def serve(self, call: Call, address: str) -> int:
        # The C library tries the socket of a name service whenever it looks up a user.
        if call.name == "bind" or "/nscd/" not in address:
            self._witness.effect("network")
        descriptor = as_int(call.arguments[0])
        flags = int(call.field(f"fdinfo/{descriptor}", b"flags"), 8)
        if address.startswith("\0") and self._plan.kind != "bubblewrap":
            raise failure(errno.EACCES)  # such a name belongs to the network namespace
        with socket.socket(socket.AF_UNIX) as made:
            made.settimeout(PATIENCE)
            (self._bind if call.name == "bind" else self._connect)(made, address, call)
            self._witness.connected(made.fileno())
            call.give(made.fileno(), flags, instead_of=descriptor)
        return 0

    def _bind(self, made: socket.socket, address: str, call: Call) -> None:
        if address.startswith("\0"):
            made.bind(address)
        else:
            address = self._plan.socket_in_tmp(address) or address
            os.chdir(call.proc + "/cwd")
            if self._plan.kind == "container":
                _check_plain(os.path.dirname(address))
                Paths(self._plan, call).place(os.path.abspath(address))
            made.bind(address)  # by this very path, which the caller expects of getsockname()
            self._bound.add(_identity(os.lstat(address)))
        made.listen(socket.SOMAXCONN)

    def _connect(self, made: socket.socket, address: str, call: Call) -> None:
        """Even in a folder that code was given, another program's socket is out of its reach."""
        if address.startswith("\0"):
            made.connect(address)
            return
        path = Paths(self._plan, call).locate(address)
        file = call.hold(os.open(path, os.O_PATH))
        if _identity(os.fstat(file)) not in self._bound:
            raise failure(errno.EACCES)
        made.connect(f"/proc/self/fd/{file}")
        # The file may have been swapped between its making and the warden's look at it.
        if made.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED) != os.getpid():
            raise failure(errno.EACCES)


def _check_plain(folder: str) -> None:
    """A way through /proc could be turned elsewhere between the check and the use."""
    if ".." in folder.split("/") or os.path.realpath(folder) != os.path.abspath(folder):
        raise failure(errno.EACCES)


def _identity(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_dev, status.st_ino, status.st_mtime_ns
