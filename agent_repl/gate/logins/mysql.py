"""MySQL and MariaDB: the log-in is relayed until the client's answer shows that it has a stand-in.

From there on the gate answers the server itself, and gives the client the verdict.
"""

from hashlib import sha1, sha256
from itertools import cycle
from typing import NamedTuple

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from agent_repl.gate.layered_socket import LayeredSocket
from agent_repl.gate.logins.framing import Malformed, read
from agent_repl.gate.logins.passwords import Passwords
from agent_repl.gate.logins.tunnel import Tunnel
from agent_repl.gate.reports import Abandoned

WITH_DATABASE, WITH_TLS, WITH_PLUGIN, WITH_LONG_ANSWER = 1 << 3, 1 << 11, 1 << 19, 1 << 21
OK, MORE, SWITCH, ERROR = b"\x00", b"\x01", b"\xfe", b"\xff"
ACCEPTED, SEND_PASSWORD = MORE + b"\x03", MORE + b"\x04"
NATIVE, CACHING = b"mysql_native_password", b"caching_sha2_password"
SHA256, CLEAR = b"sha256_password", b"mysql_clear_password"
ASK_FOR_PUBLIC_KEY = {CACHING: b"\x02", SHA256: b"\x01"}


class Challenge(NamedTuple):
    """The method by which the server wants the password, and its salt."""

    plugin: bytes
    salt: bytes

    def answer(self, password: bytes) -> bytes:
        if self.plugin == NATIVE:
            once = sha1(password).digest()
            return _xor(once, sha1(self.salt + sha1(once).digest()).digest())
        if self.plugin == CACHING:
            once = sha256(password).digest()
            return _xor(once, sha256(sha256(once).digest() + self.salt).digest())
        return password + b"\0"


class Response(NamedTuple):
    """A client's packet, cut around its answer. In the first, `before` ends ahead of its length."""

    before: bytes
    answer: bytes
    after: bytes = b""
    plugin: bytes = b""

    def holding(self, answer: bytes) -> bytes:
        if not self.before:
            return answer
        length = bytes([len(answer)]) if len(answer) < 251 else b"\xfc" + _little(len(answer), 2)
        return self.before + length + answer + self.after


class _Packets:
    """One side's packets. Each carries the number after that of the last."""

    def __init__(self, link: LayeredSocket) -> None:
        self._link = link
        self.is_encrypted = False
        self._number = -1

    def read(self) -> bytes:
        packet = read(self._link, packet_size)
        self._number = packet[3]
        return packet[4:]

    def send(self, body: bytes) -> None:
        self._number = (self._number + 1) % 256
        self._link.send(_little(len(body), 3) + bytes([self._number]) + body)

    def exchange(self, body: bytes) -> bytes:
        self.send(body)
        return self.read()


def log_in(tunnel: Tunnel, passwords: Passwords) -> None:
    client, server = _Packets(tunnel.client), _Packets(tunnel.server)
    client.send(greeting := server.read())
    if greeting.startswith(ERROR):
        return
    first = client.read()
    if len(first) == 32 and _flags(first) & WITH_TLS:
        server.send(request := first)
        tunnel.start_tls(lambda link: _ask_for_tls(_Packets(link), request))
        server.is_encrypted = True
        first = client.read()
    response = parse_response(first)
    challenge = Challenge(response.plugin, salt_in(greeting))
    while not (given := _stand_in(passwords, challenge, response.answer)):
        reply = server.exchange(response.holding(response.answer))
        if reply == ACCEPTED:
            client.send(reply)
            reply = server.read()
        if reply.startswith(ERROR) and not _can_recognise(challenge, server):
            passwords.cannot_complete(_name(challenge))
        client.send(reply)
        if reply.startswith((OK, ERROR)):
            return
        challenge = parse_switch(reply) if reply.startswith(SWITCH) else challenge
        response = Response(b"", client.read())
    verdict = _complete(server, passwords, challenge, response, given)
    if verdict.startswith(OK) and challenge.plugin == CACHING:
        client.send(ACCEPTED)
    client.send(passwords.masked(verdict) if verdict.startswith(ERROR) else verdict)


def packet_size(data: bytes) -> int:
    return 4 + int.from_bytes(data[:3], "little") if len(data) >= 4 else 4


def salt_in(greeting: bytes) -> bytes:
    rest = greeting[1:].partition(b"\0")[2]  # what follows the server's version
    return rest[4:12] + rest[31:43]


def parse_response(body: bytes) -> Response:
    flags, start = _flags(body), body.find(b"\0", 32) + 1  # the user's name ends there
    if not 0 < start < len(body):
        raise Malformed("the client's handshake is cut short")
    size, at = body[start], start + 1
    if flags & WITH_LONG_ANSWER and size == 0xFC:
        size, at = int.from_bytes(body[at : at + 2], "little"), at + 2
    if size > len(body) - at or (size > 250) != (at > start + 1):
        raise Malformed("the length of the client's answer is wrong")
    after = body[at + size :]
    rest = after.partition(b"\0")[2] if flags & WITH_DATABASE else after
    plugin = rest.partition(b"\0")[0] if flags & WITH_PLUGIN else b""
    return Response(body[:start], body[at : at + size], after, plugin or NATIVE)


def parse_switch(body: bytes) -> Challenge:
    plugin, _, salt = body[1:].partition(b"\0")
    return Challenge(plugin, salt[:20])


def _ask_for_tls(server: _Packets, request: bytes) -> None:
    server.read()
    server.send(request)


def _stand_in(passwords: Passwords, challenge: Challenge, answer: bytes) -> bytes | None:
    if challenge.plugin not in (NATIVE, CACHING, SHA256, CLEAR):
        return None
    return next((one for one in passwords.stand_ins() if challenge.answer(one) == answer), None)


def _can_recognise(challenge: Challenge, server: _Packets) -> bool:
    is_readable = challenge.plugin == SHA256 and server.is_encrypted
    return is_readable or challenge.plugin in (NATIVE, CACHING, CLEAR)


def _complete(
    server: _Packets, passwords: Passwords, challenge: Challenge, response: Response, given: bytes
) -> bytes:
    """Answer the server until it gives its verdict, and return that."""
    reply = SWITCH
    while not reply.startswith((OK, ERROR)):
        if reply == ACCEPTED:
            reply = server.read()
        elif reply == SEND_PASSWORD or challenge.plugin in (SHA256, CLEAR):
            reply = _send_password(server, challenge, response, passwords.swap(given))
        elif reply.startswith(SWITCH) and challenge.plugin in (NATIVE, CACHING):
            answer = challenge.answer(passwords.swap(given, hidden=True))
            reply = server.exchange(response.holding(answer))
        else:
            passwords.cannot_complete(_name(challenge))
            raise Abandoned
        response = Response(b"", b"")
        challenge = parse_switch(reply) if reply.startswith(SWITCH) else challenge
    return reply


def _send_password(
    server: _Packets, challenge: Challenge, response: Response, password: bytes
) -> bytes:
    """Nobody vouches for the public key, so encrypting with it does not count as hiding."""
    if server.is_encrypted or challenge.plugin not in ASK_FOR_PUBLIC_KEY:
        return server.exchange(response.holding(password + b"\0"))
    reply = server.exchange(response.holding(ASK_FOR_PUBLIC_KEY[challenge.plugin]))
    if not reply.startswith(MORE):
        return reply
    digest = hashes.SHA1()
    try:
        key = serialization.load_pem_public_key(reply[1:])
        if not isinstance(key, rsa.RSAPublicKey):
            raise ValueError
        salted = _xor(password + b"\0", challenge.salt)
        encrypted = key.encrypt(salted, padding.OAEP(padding.MGF1(digest), digest, None))
    except (ValueError, UnsupportedAlgorithm):
        raise Malformed("the server's public key cannot encrypt the password") from None
    return server.exchange(encrypted)


def _name(challenge: Challenge) -> str:
    name = challenge.plugin[:40].decode("ascii", "replace")
    return f"{name} without TLS" if challenge.plugin == SHA256 else name


def _flags(response: bytes) -> int:
    return int.from_bytes(response[:4], "little")


def _little(number: int, size: int) -> bytes:
    return number.to_bytes(size, "little")


def _xor(data: bytes, mask: bytes) -> bytes:
    return bytes(a ^ b for a, b in zip(data, cycle(mask), strict=False))
