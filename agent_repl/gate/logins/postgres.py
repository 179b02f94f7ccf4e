"""PostgreSQL: the gate learns from the client which password it holds, and logs in itself."""

import hashlib
import hmac
import secrets
from base64 import b64decode, b64encode
from collections.abc import Iterable

from scramp import ScramClient, ScramException, ScramMechanism  # type: ignore[import-untyped]

from agent_repl.gate.layered_socket import LayeredSocket
from agent_repl.gate.logins.framing import Malformed, read
from agent_repl.gate.logins.passwords import Passwords
from agent_repl.gate.logins.tunnel import Tunnel
from agent_repl.gate.reports import Abandoned, Dropped

CANCEL, TLS, GSS = (b"\x04\xd2\x16" + bytes([last]) for last in b"\x2e\x2f\x30")
CLEARTEXT, MD5, SASL, SASL_CONTINUE, SASL_FINAL = (n.to_bytes(4) for n in (3, 5, 10, 11, 12))
SCRAM, BOUND_SCRAM = "SCRAM-SHA-256", "SCRAM-SHA-256-PLUS"
REQUIRE_MAY_VERIFY = " If PGSSLROOTCERT is set, even sslmode=require verifies it."
NO_CLIENT_CERTIFICATE = (
    "A client certificate cannot pass the proxy that logs in with the user's keys. It steps aside "
    "once the user has run /keys hand on each key for this host, and /keys bind on any with none."
)


def log_in(tunnel: Tunnel, passwords: Passwords) -> None:
    client, server = tunnel.client, tunnel.server
    while (startup := read(client, startup_size))[4:] in (TLS, GSS):
        answer = b"N" if startup[4:] == GSS or client.tls else _ask_for_tls(server)
        if answer == b"S":
            tunnel.start_tls(_ask_for_tls, answer, REQUIRE_MAY_VERIFY)
            continue
        client.send(answer)
        if answer != b"N":
            return  # it starts an error message
    server.send(startup)
    if startup[4:8] == CANCEL:
        return
    user = user_in(startup)
    while (request := read(server, message_size)).startswith(b"v"):  # a lower protocol version
        client.send(request)
    method = request[5:9] if request.startswith(b"R") else b""
    mechanisms = [name for name in (BOUND_SCRAM, SCRAM) if name.encode() + b"\0" in request]
    if method == CLEARTEXT:
        server.send(message(b"p", passwords.swap(_ask_for_password(tunnel)) + b"\0"))
    elif method == MD5:
        password = passwords.swap(_ask_for_password(tunnel), hidden=True)
        server.send(message(b"p", b"md5" + _md5(_md5(password + user) + request[9:]) + b"\0"))
    elif method == SASL and mechanisms:
        _log_in_by_scram(tunnel, passwords, user, mechanisms)
    else:
        if client.tls and b"requires a valid client certificate" in request:
            tunnel.reports.note(NO_CLIENT_CERTIFICATE)
        server.put_back(request)  # a refusal, or a log-in that takes no password


def startup_size(data: bytes) -> int:
    if len(data) < 4:
        return 4
    if (size := int.from_bytes(data[:4])) < 8:
        raise Malformed("a start-up message is too short")
    return size


def message_size(data: bytes) -> int:
    if len(data) < 5:
        return 5
    if (size := int.from_bytes(data[1:5])) < 4:
        raise Malformed("a message is shorter than its header")
    return 1 + size


def message(kind: bytes, body: bytes) -> bytes:
    return kind + (4 + len(body)).to_bytes(4) + body


def user_in(startup: bytes) -> bytes:
    fields = startup[8:].split(b"\0")
    return dict(zip(fields[::2], fields[1::2], strict=False)).get(b"user", b"")


def _ask_for_tls(server: LayeredSocket) -> bytes:
    server.send(message(b"", TLS))
    return read(server, lambda _data: 1)


def _ask(client: LayeredSocket, request: bytes) -> bytes:
    client.send(message(b"R", request))
    answer = read(client, message_size)
    if not answer.startswith(b"p"):
        raise Abandoned  # it has no password, and says goodbye
    return answer[5:]


def _ask_for_password(tunnel: Tunnel) -> bytes:
    with tunnel.reports.deciding():
        try:
            return _ask(tunnel.client, CLEARTEXT).removesuffix(b"\0")
        except (Abandoned, OSError):
            raise Dropped(
                f"The client gave {tunnel.destination} no password. If it has one, leave out "
                "channel_binding and require_auth: a proxy logs in for it, and binds the channel."
            ) from None


def _log_in_by_scram(
    tunnel: Tunnel, passwords: Passwords, user: bytes, mechanisms: list[str]
) -> None:
    """A client may insist on SCRAM, but SCRAM shows the gate only a password that it can guess.

    So the client is challenged if a key is known to be this user's, and else simply asked.
    """
    signature = b""
    if any(key.user.encode() == user for key in passwords.known_to_server()):
        given, signature = _challenge(tunnel.client, passwords.stand_ins(), mechanisms)
    else:
        given = _ask_for_password(tunnel)
    password = passwords.swap(given, hidden=True)
    try:
        accepted = _answer_challenge(tunnel, password.decode(), mechanisms)
    except (ScramException, ValueError):  # their text may quote the password
        passwords.cannot_complete("this server's SCRAM, which is unusual or could not be verified")
        raise Dropped(f"The SCRAM log-in to {tunnel.destination} broke down.") from None
    if accepted and signature:
        tunnel.client.send(message(b"R", SASL_FINAL + b"v=" + b64encode(signature)))


def _challenge(
    client: LayeredSocket, stand_ins: Iterable[bytes], mechanisms: list[str]
) -> tuple[bytes, bytes]:
    """The stand-in that the client holds, and the signature that it expects in return.

    If it holds none, a random password, so that the refusal is the server's own. The channel that
    the client binds ends at the gate, and needs no check.
    """
    offer = b"".join(name.encode() + b"\0" for name in mechanisms)
    first = _ask(client, SASL + offer + b"\0").partition(b"\0")[2][4:].split(b",", 2)[-1]
    nonce = first.partition(b",r=")[2].partition(b",")[0] + secrets.token_hex().encode()
    salt = secrets.token_bytes(16)
    challenge = b"r=%b,s=%b,i=4096" % (nonce, b64encode(salt))
    final, _, encoded = _ask(client, SASL_CONTINUE + challenge).rpartition(b",p=")
    signed = b",".join([first, challenge, final])
    try:
        proof = b64decode(encoded)
    except ValueError:
        raise Malformed("a SCRAM proof is not base64") from None
    for stand_in in stand_ins:
        _, stored, server_key, _ = ScramMechanism(SCRAM).make_auth_info(
            stand_in.decode(), 4096, salt
        )
        pairs = zip(proof, hmac.digest(stored, signed, "sha256"), strict=False)
        if hashlib.sha256(bytes(a ^ b for a, b in pairs)).digest() == stored:
            return stand_in, hmac.digest(server_key, signed, "sha256")
    return secrets.token_hex().encode(), b""


def _answer_challenge(tunnel: Tunnel, password: str, mechanisms: list[str]) -> bool:
    """Return whether the server accepts it. Its verdict is left unread, for the client."""
    server = tunnel.server
    binding = ("tls-server-end-point", server.tls) if tunnel.client.tls else None
    scram = ScramClient(mechanisms, "*", password, binding)  # the start-up message names the user

    def exchange(answer: bytes, expected: bytes) -> str:
        server.send(message(b"p", answer))
        reply = read(server, message_size)
        if reply.startswith(b"E"):
            server.put_back(reply)
            return ""
        if reply[:1] + reply[5:9] != b"R" + expected or not reply[9:]:
            raise Malformed("the server left SCRAM unfinished")
        return reply[9:].decode()

    first = scram.get_client_first().encode()
    opening = scram.mechanism_name.encode() + b"\0" + len(first).to_bytes(4) + first
    if not (challenge := exchange(opening, SASL_CONTINUE)):
        return False
    scram.set_server_first(challenge)
    if signature := exchange(scram.get_client_final().encode(), SASL_FINAL):
        scram.set_server_final(signature)
    return bool(signature)


def _md5(data: bytes) -> bytes:
    return hashlib.md5(data).hexdigest().encode()
