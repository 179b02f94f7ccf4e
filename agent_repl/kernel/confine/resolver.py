"""Answers the sandbox's DNS queries with stand-in addresses. It looks nothing up.

A connection to such an address goes to the gate under the name, and the gate resolves that once the
user has allowed it. So a query can carry nothing out.
"""

from __future__ import annotations

import binascii
import socket
import struct

from agent_repl.kernel.confine.addresses import LOOPBACK

PORT = 53
FIRST_ADDRESS, ADDRESSES = 0xC6120000, 2**17  # 198.18.0.0/15, which is routed nowhere
MOST_NAMES = 50_000
HEADER = struct.Struct("!2sHHHHH")
IS_REPLY, PLAIN_ANSWER = 0x8000, 0x8580
NO_SUCH_NAME, NOT_IMPLEMENTED = 3, 4
A, PTR, AAAA, HTTPS = 1, 12, 28, 65
SECONDS_TO_KEEP = 3600
NAME_BYTES = frozenset(b"abcdefghijklmnopqrstuvwxyz0123456789-_")


class Resolver:
    """The names that code has asked for, each with its stand-in address."""

    def __init__(self) -> None:
        self._names: dict[str, str] = {}
        machine = socket.gethostname().lower()
        self._own_names = {"localhost", machine, f"localhost.{machine.partition('.')[2]}"}

    def name_of(self, address: str) -> str:
        """Any other address stands for itself."""
        return self._names.get(address, address)

    def answer(self, query: bytes) -> bytes | None:
        """None if it is not a query."""
        if not (parsed := _parse(query)):
            return None
        labels, kind, end = parsed
        name, data, code = b".".join(labels).decode("latin-1"), b"", 0
        if not (labels and all(map(NAME_BYTES.issuperset, labels))):
            code = NO_SUCH_NAME
        elif kind in (A, PTR):
            data = self._address_of(name) if kind == A else self._name_at(name)
            code = 0 if data else NO_SUCH_NAME
        elif kind not in (AAAA, HTTPS):  # clients ask for these too, and do without them
            code = NOT_IMPLEMENTED
        head = HEADER.pack(query[:2], PLAIN_ANSWER | code, 1, bool(data), 0, 0)
        record = struct.pack("!HHHIH", 0xC000 | HEADER.size, kind, 1, SECONDS_TO_KEEP, len(data))
        return head + query[HEADER.size : end] + (record + data if data else b"")

    def _address_of(self, name: str) -> bytes:
        """It follows from the name, so that an address which a skill kept is not another host's."""
        if name in self._own_names:
            return socket.inet_aton(LOOPBACK)
        number = binascii.crc32(name.encode())
        while True:
            packed = (FIRST_ADDRESS + number % ADDRESSES).to_bytes(4, "big")
            address = socket.inet_ntoa(packed)
            if address not in self._names and len(self._names) >= MOST_NAMES:
                return b""
            if self._names.setdefault(address, name) == name:
                return packed
            number += 1

    def _name_at(self, reverse: str) -> bytes:
        address = ".".join(reversed(reverse.removesuffix(".in-addr.arpa").split(".")))
        if not (name := "localhost" if address == LOOPBACK else self._names.get(address)):
            return b""
        return b"".join(bytes([len(label)]) + label for label in (name + ".").encode().split(b"."))


def _parse(query: bytes) -> tuple[list[bytes], int, int] | None:
    """The labels of the name that is asked for, the kind of record, and where the question ends."""
    if len(query) < HEADER.size:
        return None
    _id, flags, questions, *_counts = HEADER.unpack_from(query)
    labels, at = [], HEADER.size
    while at < len(query) and 0 < query[at] < 64:
        labels.append(query[at + 1 : at + 1 + query[at]].lower())
        at += 1 + query[at]
    if flags & IS_REPLY or questions != 1 or at + 5 > len(query) or query[at] or at > 266:
        return None
    return labels, int.from_bytes(query[at + 1 : at + 3], "big"), at + 5
