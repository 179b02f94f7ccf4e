"""The client's side of SOCKS5 (RFC 1928 and 1929), for a user whose own proxy speaks it."""

from agent_repl.gate.layered_socket import HANDSHAKE_SECONDS, LayeredSocket
from agent_repl.hosts import Host

NO_LOGIN, PASSWORD = b"\0", b"\2"
IPV4, NAME, IPV6 = b"\1", b"\3", b"\4"


def open_tunnel(link: LayeredSocket, destination: Host, user: bytes, password: bytes) -> None:
    """The proxy resolves the name. Raise `ConnectionError` if it does not connect."""
    link.send(b"\5" + _counted(NO_LOGIN + PASSWORD * bool(user)))
    method = _read(link, 2)[1:]
    if method == PASSWORD:
        link.send(b"\1" + _counted(user) + _counted(password))
    if method not in (NO_LOGIN, PASSWORD) or (method == PASSWORD and _read(link, 2)[1]):
        raise ConnectionError("it did not accept the login")
    if address := destination.address():
        target = (IPV4 if address.version == 4 else IPV6) + address.packed
    else:
        target = NAME + _counted(destination.name.encode())
    link.send(b"\5\1\0" + target + (destination.port or 0).to_bytes(2))
    head = _read(link, 4)
    if head[1]:
        raise ConnectionError(f"it answered with code {head[1]}")
    _read(link, ({IPV4: 4, IPV6: 16}.get(head[3:]) or _read(link, 1)[0]) + 2)  # its own address


def _counted(data: bytes) -> bytes:
    if len(data) > 255:
        raise ConnectionError("its login is too long")
    return bytes([len(data)]) + data


def _read(link: LayeredSocket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (more := link.receive(HANDSHAKE_SECONDS)):
            raise ConnectionError("it hung up")
        data += more
    link.put_back(data[size:])
    return data[:size]
