"""SMTP: commands go one at a time, and AUTH is swapped, until a mail is begun."""

import re

from agent_repl.gate.layered_socket import LayeredSocket
from agent_repl.gate.logins.framing import Malformed, read, read_command
from agent_repl.gate.logins.passwords import Passwords
from agent_repl.gate.logins.sasl import WITHHELD, Sasl, within_reach
from agent_repl.gate.logins.tunnel import Tunnel

SETTING_UP = (b"EHLO", b"HELO", b"LHLO", b"NOOP", b"RSET", b"HELP", b"STARTTLS")
LONGEST_COMMAND = 510  # a server might take a longer one for two


def log_in(tunnel: Tunnel, passwords: Passwords) -> None:
    client, server = tunnel.client, tunnel.server
    client.send(read(server, reply_size))
    while True:
        command = read_command(client)
        verb = command.partition(b" ")[0].upper()
        if verb == b"AUTH":
            client.send(_authenticate(tunnel, passwords, command))
            continue
        if verb not in (*SETTING_UP, b"MAIL") or len(command) > LONGEST_COMMAND:
            client.put_back(command + b"\r\n")
            if verb in (b"USER", b"FEAT", b"SYST"):  # FTP greets as SMTP does
                passwords.cannot_complete("FTP")
            return
        reply = _exchange(server, command)
        if verb == b"STARTTLS" and reply.startswith(b"220"):
            tunnel.start_tls(_ask_for_tls, reply)
            continue
        client.send(within_reach(reply))
        if verb == b"MAIL" and not reply.startswith(b"5"):
            return


def reply_size(data: bytes) -> int:
    at = 0
    while end := data.find(b"\n", at) + 1:
        if not (code := re.compile(rb"\d{3}([- \r\n])").match(data, at)):
            raise Malformed("a reply does not start with a code")
        if code[1] != b"-":
            return end
        at = end
    return len(data) + 1


def _exchange(server: LayeredSocket, line: bytes) -> bytes:
    server.send(line + b"\r\n")
    return read(server, reply_size)


def _ask_for_tls(server: LayeredSocket) -> None:
    read(server, reply_size)
    _exchange(server, b"EHLO [127.0.0.1]")
    _exchange(server, b"STARTTLS")


def _authenticate(tunnel: Tunnel, passwords: Passwords, command: bytes) -> bytes:
    """Return the server's verdict."""
    words = command.split(b" ", 2)
    sasl = Sasl(b"".join(words[1:2]), passwords)
    reply = _exchange(tunnel.server, b" ".join([*words[:2], *map(sasl.response, words[2:])]))
    while reply.startswith(b"334"):
        tunnel.client.send(passwords.masked(reply))
        reply = _exchange(tunnel.server, sasl.response(read_command(tunnel.client), reply[4:]))
    if not reply.startswith(b"235"):
        sasl.refused()
        if passwords.swapped_user:
            return reply[:3] + b" " + WITHHELD
    return passwords.masked(reply)
