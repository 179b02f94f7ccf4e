"""Reads one whole message of a log-in, and leaves what follows it unread."""

from collections.abc import Callable

from agent_repl.gate.layered_socket import LayeredSocket
from agent_repl.gate.reports import Abandoned

LONGEST_MESSAGE = 2**20

# The size of the message that starts the bytes. While that is unknown, any size beyond their end.
Size = Callable[[bytes], int]


class Malformed(Exception):
    """A message breaks its protocol's rules, or is too long for a log-in."""


def read(link: LayeredSocket, size_of: Size) -> bytes:
    """If the message is malformed, all of it stays unread."""
    data, taken = b"", 0
    try:
        while (size := size_of(data)) > len(data):
            if size > LONGEST_MESSAGE:
                raise Malformed(f"a message is over {LONGEST_MESSAGE:,} bytes")
            if not (more := link.receive()):
                raise Abandoned
            data += more
        taken = size
        return data[:taken]
    finally:
        link.put_back(data[taken:])


def line_size(data: bytes) -> int:
    return data.find(b"\n") + 1 or len(data) + 1


def read_command(client: LayeredSocket) -> bytes:
    """A line without its end. A server might take one with control characters for two."""
    line = read(client, line_size).removesuffix(b"\n").removesuffix(b"\r")
    if b"\r" in line or b"\0" in line:
        raise Malformed("a command holds a control character")
    return line
