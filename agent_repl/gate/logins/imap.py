"""IMAP: commands go one at a time, and LOGIN and AUTHENTICATE are swapped, until one succeeds."""

import re
from collections.abc import Callable

from agent_repl.gate.layered_socket import LayeredSocket
from agent_repl.gate.logins.framing import Malformed, line_size, read, read_command
from agent_repl.gate.logins.passwords import Passwords
from agent_repl.gate.logins.sasl import WITHHELD, Sasl, within_reach
from agent_repl.gate.logins.tunnel import Tunnel

COMMAND = re.compile(rb'([^\s(){%*"\\+]+) ([A-Za-z]+)(?: (.*))?')
ARGUMENT = re.compile(rb'"((?:[^"\\]|\\.)*)"(?: |\Z)|([^ "{][^ ]*)(?: |\Z)')
LITERAL = re.compile(rb"\{(\d{1,9})(\+?)\}\Z")


def log_in(tunnel: Tunnel, passwords: Passwords) -> None:
    client, server = tunnel.client, tunnel.server
    client.send(within_reach(greeting := read(server, line_size)))
    logged_in = not greeting.upper().startswith(b"* OK")
    while not logged_in:
        line = read_command(client)
        command = COMMAND.fullmatch(line)
        verb = command[2].upper() if command else b""
        if not command or (LITERAL.search(line) and verb != b"LOGIN"):
            client.put_back(line + b"\r\n")
            return
        attempt = _Command(tunnel, passwords, command[1])
        if verb == b"LOGIN":
            reply = attempt.login(read_arguments(client, command[3] or b""))
        elif verb == b"AUTHENTICATE":
            reply = attempt.authenticate((command[3] or b"").split(b" ", 1))
        else:
            reply = attempt.send(line)
        if verb == b"STARTTLS" and _is_ok(reply):
            tunnel.start_tls(_ask_for_tls, reply)
            continue
        if verb in (b"LOGIN", b"AUTHENTICATE"):
            logged_in = _is_ok(reply)
            if passwords.swapped_user and not logged_in:
                reply = command[1] + b" NO " + WITHHELD
        client.send(passwords.masked(within_reach(reply)))
        if reply.startswith(b"+"):
            return


def read_arguments(client: LayeredSocket, text: bytes) -> list[bytes]:
    """Those of LOGIN. Each is a word, a quoted string, or a length that the bytes follow."""
    arguments: list[bytes] = []
    while text and len(arguments) <= 2:
        if literal := LITERAL.match(text):
            if not literal[2]:
                client.send(b"+ OK\r\n")
            arguments.append(read(client, _exactly(int(literal[1]))))
            text = read_command(client).removeprefix(b" ")
        elif found := ARGUMENT.match(text):
            arguments.append(found[2] or re.sub(rb"\\(.)", rb"\1", found[1]))
            text = text[found.end() :]
        else:
            break
    if text or len(arguments) != 2:
        raise Malformed("LOGIN takes a user and a password")
    return arguments


def _exactly(size: int) -> Callable[[bytes], int]:
    return lambda _data: size


class _Command:
    """One command on its way to the server. The methods return the line that ends its reply."""

    def __init__(self, tunnel: Tunnel, passwords: Passwords, tag: bytes) -> None:
        self._tunnel = tunnel
        self._passwords = passwords
        self._tag = tag

    def send(self, line: bytes) -> bytes:
        self._tunnel.server.send(line + b"\r\n")
        while (reply := read(self._tunnel.server, line_size)).startswith(b"* "):
            while literal := LITERAL.search(reply.rstrip(b"\r\n")):
                reply += read(self._tunnel.server, _exactly(int(literal[1])))
                reply += read(self._tunnel.server, line_size)
            self._tunnel.client.send(self._passwords.masked(within_reach(reply)))
            if reply.upper().startswith(b"* BAD"):  # it did not find the tag
                raise Malformed("the server could not read a command")
        return reply

    def login(self, arguments: list[bytes]) -> bytes:
        line = self._tag + b" LOGIN"
        for value in (self._passwords.swap_user(arguments[0]), self._passwords.swap(arguments[1])):
            if re.fullmatch(rb"[ -~]*", value):
                line += b' "%b"' % re.sub(rb'["\\]', rb"\\\g<0>", value)
                continue
            if not (reply := self.send(line + b" {%d}" % len(value))).startswith(b"+"):
                return reply
            line = value
        return self.send(line)

    def authenticate(self, words: list[bytes]) -> bytes:
        sasl, client = Sasl(words[0], self._passwords), self._tunnel.client
        opening = [self._tag, b"AUTHENTICATE", words[0], *map(sasl.response, words[1:])]
        reply = self.send(b" ".join(opening))
        while reply.startswith(b"+"):
            client.send(self._passwords.masked(reply))
            reply = self.send(sasl.response(read_command(client), reply[1:]))
        if not _is_ok(reply):
            sasl.refused()
        return reply


def _is_ok(reply: bytes) -> bool:
    return reply.upper().split()[1:2] == [b"OK"] and not reply.startswith(b"+")


def _ask_for_tls(server: LayeredSocket) -> None:
    read(server, line_size)
    server.send(b"a STARTTLS\r\n")
    while read(server, line_size).startswith(b"* "):
        pass
