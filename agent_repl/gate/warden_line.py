"""The gate's side of a program's connect(), which the warden holds until it has an answer."""

import errno
import os
import socket

from agent_repl.errors import Failure
from agent_repl.gate.reports import Unreachable
from agent_repl.kernel.confine import CONNECT_FOR_KERNEL, DIALLING

LONGEST_MESSAGE = 512
HANDOVER_SECONDS = 30


class WardenLine:
    """A connection on which the warden has one thing to say. Code can open one too, and lie.

    `kind` is the message's first byte, and `passed` a socket that came with it.
    """

    def __init__(self, line: socket.socket) -> None:
        self._line = line
        message, self.passed = receive_socket(self._line)
        self.kind, self.text = message[:1], message[1:].removesuffix(b"\n")

    def say_dialling(self) -> None:
        self._line.sendall(DIALLING)

    def refuse(self, error: Failure) -> None:
        # Some programs, such as wget, try again for minutes after EACCES.
        denied = errno.EACCES if self.kind == CONNECT_FOR_KERNEL else errno.EHOSTUNREACH
        code = error.errno if isinstance(error, Unreachable) else denied
        self._line.sendall(bytes([code]))

    def take_client(self) -> None:
        """Let the connect succeed. The program's connection takes over this line's descriptor."""
        self._line.settimeout(HANDOVER_SECONDS)
        self._line.sendall(b"\0")
        _message, client = receive_socket(self._line)
        if client is None:
            raise ConnectionAbortedError
        with client:
            os.dup2(client.fileno(), self._line.fileno(), inheritable=False)


def receive_socket(line: socket.socket) -> tuple[bytes, socket.socket | None]:
    """A message, and the socket that came with it."""
    message, descriptors, _flags, _address = socket.recv_fds(line, LONGEST_MESSAGE, 1)
    sockets = []
    for descriptor in descriptors:  # there is room for two
        os.set_inheritable(descriptor, False)
        try:
            sockets.append(socket.socket(fileno=descriptor))
        except OSError:
            os.close(descriptor)
    return message, sockets[0] if sockets else None
