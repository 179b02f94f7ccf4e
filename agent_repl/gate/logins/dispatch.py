"""Recognises a connection's protocol, has its log-in completed, and carries the rest."""

import re
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module

from agent_repl.gate.allowed import AllowedHosts
from agent_repl.gate.layered_socket import LayeredSocket, splice
from agent_repl.gate.logins import redis
from agent_repl.gate.logins.echoes import EchoMask, is_distinctive
from agent_repl.gate.logins.framing import Malformed
from agent_repl.gate.logins.passwords import Passwords
from agent_repl.gate.logins.tunnel import Tunnel
from agent_repl.gate.reports import Dropped
from agent_repl.keys import Keys, root_certificate
from agent_repl.keys.marks import STAND_IN_PREFIX

# How each protocol opens, on any port: with the client's first bytes, or with the server's.
# Each name is that of a module here, with a function `log_in`.
OPENINGS = {"postgres": rb"\0\0..(\x04\xd2\x16[./0]|\0\x03)", "redis": rb"\*\d|PING\r?\n"}
GREETINGS = {
    "mysql": rb"..\0\0(\n\d|\xff)",
    "smtp": rb"220|421|554",
    "imap": rb"(?i)\* (OK|PREAUTH|BYE)",
    "redis": rb"-(ERR|DENIED)",
}
ENOUGH_TO_TELL = 9
PATIENCE = 0.05


def protocol_of(first: bytes, *, from_server: bool) -> str | None:
    starts = GREETINGS if from_server else OPENINGS
    return next((name for name, start in starts.items() if re.match(start, first, re.S)), None)


def carry(keys: Keys, allowed: AllowedHosts, tunnel: Tunnel, *, server_first: bool) -> None:
    """Serve the connection to its end. Where no key is at stake, its bytes pass untouched."""
    destination, passwords = tunnel.destination, Passwords(keys, allowed, tunnel)
    protocol = _recognise(
        tunnel.server if server_first else tunnel.client, from_server=server_first
    )
    own = passwords.known_to_server()
    if not protocol and passwords.cannot_complete("this protocol") and own:
        return
    if not protocol and own:
        raise Dropped(
            f"This connection to {destination} was closed: it is not HTTP, and {own[0].name}, "
            "which is for that host, cannot be masked in it. If the key is for another port, the "
            "user can add it anew with that port."
        )
    if not (own or allowed.names_port(destination)):
        with tunnel.reports.deciding():
            allowed.require_port(destination)
    server = tunnel.server
    tunnel.reports.sent(f"a connection to {destination}")
    trusts_only_gate = protocol == "postgres" and root_certificate.is_needed(keys)
    if protocol and (trusts_only_gate or passwords.are_at_stake()):
        _log_in(protocol, tunnel, passwords)
    splice(
        tunnel.client,
        server,
        _echo_mask(tunnel, passwords, protocol),
        _stand_in_watch(keys, tunnel, passwords, protocol),
    )


def _recognise(link: LayeredSocket, *, from_server: bool) -> str | None:
    """The first bytes may come in pieces, or be all that an unknown protocol sends for now."""
    data, protocol = b"", None
    with suppress(TimeoutError):
        while not protocol and len(data) < ENOUGH_TO_TELL and (more := link.receive(PATIENCE)):
            protocol = protocol_of(data := data + more, from_server=from_server)
    link.put_back(data)
    return protocol


def _log_in(protocol: str, tunnel: Tunnel, passwords: Passwords) -> None:
    try:
        import_module(f"{__package__}.{protocol}").log_in(tunnel, passwords)
    except Malformed as error:
        raise Dropped(f"The {protocol} log-in to {tunnel.destination} failed: {error}.") from None


def _echo_mask(
    tunnel: Tunnel, passwords: Passwords, protocol: str | None
) -> Callable[[bytes], bytes]:
    known = passwords.known_to_server()
    forms = [(b"", key.secret.encode()) for key in known if is_distinctive(key)]
    if protocol == "redis":
        forms += [form for key in known for form in redis.shown_as(key.secret.encode())]
    note = f"A reply from {tunnel.destination} held a password, which code got as asterisks."
    return EchoMask(forms, tunnel.server, lambda: tunnel.reports.note(note)) if forms else bytes


def _stand_in_watch(
    keys: Keys, tunnel: Tunnel, passwords: Passwords, protocol: str | None
) -> Callable[[bytes], bytes]:
    """A filter that changes nothing, and explains each stand-in that goes out as it is."""
    prefix, explained = STAND_IN_PREFIX.encode(), set()

    def watch(data: bytes) -> bytes:
        if protocol == "mysql" and _changes_user(data) and passwords.known_to_server():
            tunnel.reports.note("A stand-in cannot log in by COM_CHANGE_USER. Connect anew.")
        for key in keys.keys_in(data) if prefix in data else ():
            if key.name in explained:
                continue
            explained.add(key.name)
            if not (key.is_open or key.is_for(tunnel.destination)):
                passwords.not_swapped(key, f"it is only for {', '.join(key.hosts)}.")
            elif protocol:
                passwords.not_swapped(
                    key, "it is swapped only in the log-in, as a client connects."
                )
            else:
                passwords.cannot_complete("this protocol", [key])
        return data

    return watch


def _changes_user(data: bytes) -> bool:
    """Whether this is one whole packet of MySQL's COM_CHANGE_USER, whose password is scrambled."""
    return data[3:5] == b"\0\x11" and int.from_bytes(data[:3], "little") == len(data) - 4
