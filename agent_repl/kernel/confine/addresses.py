"""Socket addresses, as system calls give and take them."""

from __future__ import annotations

import errno
import os
import socket
import struct

MAPPED = "::ffff:"  # an IPv6 socket names an IPv4 address so
LOOPBACK = "127.0.0.1"

Endpoint = tuple[str, int]


def parse(raw: bytes) -> str | Endpoint:
    """A Unix socket's name, or an IP address with its port."""
    family, port = struct.unpack("H", raw[:2].ljust(2))[0], int.from_bytes(raw[2:4], "big")
    if family == socket.AF_INET and len(raw) >= 8:
        return socket.inet_ntop(family, raw[4:8]), port
    if family == socket.AF_INET6 and len(raw) >= 24:
        return socket.inet_ntop(family, raw[8:24]), port
    if family == socket.AF_UNIX and raw[2:]:
        is_abstract = raw[2] == 0
        return os.fsdecode(raw[2:] if is_abstract else raw[2:].partition(b"\0")[0])
    raise OSError(errno.EAFNOSUPPORT, os.strerror(errno.EAFNOSUPPORT))


def pack(endpoint: Endpoint) -> bytes:
    family = family_of(endpoint)
    head = struct.pack("H", family) + endpoint[1].to_bytes(2, "big")
    address = socket.inet_pton(family, endpoint[0])
    return head + (
        address + bytes(8) if family == socket.AF_INET else bytes(4) + address + bytes(4)
    )


def family_of(endpoint: Endpoint) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in endpoint[0] else socket.AF_INET


def meant_by(address: str) -> str:
    """The address that a connection to this one arrives at."""
    address = address.removeprefix(MAPPED) if "." in address else address
    return {"0.0.0.0": LOOPBACK, "::": "::1"}.get(address, address)


def is_loopback(address: str) -> bool:
    return address.startswith("127.") or address == "::1"


def spelled(name: str, port: int) -> str:
    return f"[{name}]:{port}" if ":" in name else f"{name}:{port}"
