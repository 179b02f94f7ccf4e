"""Redis and Valkey: the password of AUTH or HELLO is swapped, until the client starts its work.

Commands go one at a time till then. So the gate knows that the server takes each for a command,
and not for part of a value.
"""

import re
from hashlib import sha256

from agent_repl.gate.logins.echoes import starred
from agent_repl.gate.logins.framing import Malformed, read
from agent_repl.gate.logins.passwords import Passwords
from agent_repl.gate.logins.tunnel import Tunnel

# What clients send as they connect. Each has one reply, and leaves the connection as it was.
SETTING_UP = (b"AUTH", b"HELLO", b"PING", b"SELECT", b"CLIENT", b"COMMAND", b"INFO")
COUNT = re.compile(rb"-1|\d{1,10}")
VALUES_PER_COUNT = {b"*": 1, b"~": 1, b">": 1, b"%": 2}


def log_in(tunnel: Tunnel, passwords: Passwords) -> None:
    client, server = tunnel.client, tunnel.server
    forms = [form for key in passwords.known_to_server() for form in shown_as(key.secret.encode())]
    while server.peek() is None:  # a server that speaks unasked is turning the client away
        try:
            command = read(client, value_size)
        except Malformed:
            return  # it may only be large, and the server can judge
        words = words_in(command)
        names = [word.upper() for word in words[:2]]
        if not words or names == [b"CLIENT", b"REPLY"]:
            client.put_back(command)
            return
        if at := password_position(words):
            words[at] = passwords.swap(words[at])
        server.send(as_command(words))
        server.put_back(start := server.receive())
        if names[0] not in SETTING_UP and not start.startswith(b"-NOAUTH"):
            return
        reply = read(server, value_size)
        if at and reply.startswith(b"-"):
            # A server that lacks the command quotes its arguments, cut off where no mask fits.
            reply = passwords.masked(re.sub(rb", with args beginning.*", b"\r", reply))
        client.send(starred(reply, forms))


def shown_as(password: bytes) -> list[tuple[bytes, bytes]]:
    """How CONFIG GET and ACL LIST show a password: a label, and the secret after it."""
    names = (b"requirepass", b"masterauth", b"primaryauth")
    settings = [(b"%b\r\n$%d\r\n" % (name, len(password)), password) for name in names]
    return [*settings, (b"", sha256(password).hexdigest().encode())]


def value_size(data: bytes) -> int:
    at, expected = 0, 1
    while expected:
        if (end := data.find(b"\r\n", at)) < 0:
            return max(at, len(data)) + 1
        kind, text = data[at : at + 1], data[at + 1 : end]
        at, expected = end + 2, expected - 1
        if kind in b"+-:_,#(":
            continue
        if kind not in b"$=!*~>%" or not COUNT.fullmatch(text):
            raise Malformed("a value has an unknown type or length")
        if kind in VALUES_PER_COUNT:
            expected += max(int(text), 0) * VALUES_PER_COUNT[kind]
        elif text != b"-1":
            at += int(text) + 2
    return at


def words_in(command: bytes) -> list[bytes]:
    """Its words, or none unless it is written exactly as clients write commands."""
    words, at = [], command.find(b"\n") + 1
    while head := re.compile(rb"\$(\d{1,10})\r\n").match(command, at):
        at = head.end() + int(head[1]) + 2
        words.append(command[head.end() : at - 2])
    return words if as_command(words) == command else []


def as_command(words: list[bytes]) -> bytes:
    return b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%b\r\n" % (len(one), one) for one in words)


def password_position(words: list[bytes]) -> int | None:
    if words[0].upper() == b"AUTH":
        return len(words) - 1 if len(words) in (2, 3) else None
    at = 4 if len(words) > 2 and words[2].upper() == b"SETNAME" else 2
    has_login = words[0].upper() == b"HELLO" and len(words) > at + 2
    return at + 2 if has_login and words[at].upper() == b"AUTH" else None
