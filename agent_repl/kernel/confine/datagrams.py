"""What code gets when it asks for a UDP socket: a line to the warden, which answers DNS on it.

A real one could send to any address, since a filter cannot see where sendmsg() sends.
"""

from __future__ import annotations

import errno
import os
import socket

from agent_repl.kernel.confine.calls import Call, failure
from agent_repl.kernel.confine.resolver import Resolver
from agent_repl.kernel.confine.waiting import Waiting

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

MOST_OPEN = 512
LONGEST_QUERY = 4096


class Datagrams:
    """The stand-ins for UDP sockets that are open. `families` has each one's, by its inode.

    `stopped` is called when one carries anything else, which also closes it.
    """

    def __init__(self, resolver: Resolver, waiting: Waiting, stopped: Callable[[], object]) -> None:
        self._stopped = stopped
        self._resolver = resolver
        self._waiting = waiting
        self.families: dict[int, int] = {}

    def open(self, call: Call, family: int, flags: int) -> int:
        if len(self.families) >= MOST_OPEN:
            raise failure(errno.ENOBUFS)
        near, far = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with far:
            inode = os.fstat(far.fileno()).st_ino
            self.families[inode] = family
            self._waiting.add(near, lambda: self._answer(near, inode))
            return call.give(far.fileno(), flags)

    def _answer(self, line: socket.socket, inode: int) -> None:
        try:
            if reply := self._resolver.answer(query := line.recv(LONGEST_QUERY)):
                line.send(reply)
                return
            if query:
                self._stopped()
        except OSError:
            pass
        del self.families[inode]
        self._waiting.close(line)
