"""Takes the kernel's connections, and serves each on a thread of its own."""

import resource
import socket
import threading
from contextlib import suppress
from typing import TYPE_CHECKING

from agent_repl.errors import Failure
from agent_repl.gate.allowed import AllowedHosts, not_allowed
from agent_repl.gate.connection_pool import ConnectionPool
from agent_repl.gate.layered_socket import LayeredSocket, splice
from agent_repl.gate.publishing import Publisher, parse_port
from agent_repl.gate.reports import Reports, nothing_listens
from agent_repl.gate.warden_line import WardenLine
from agent_repl.hosts import LOOPBACK_NAMES, Host
from agent_repl.kernel.confine import CONNECTS, LISTENING, STOPPED
from agent_repl.keys import Keys
from agent_repl.mailbox import Mailbox
from agent_repl.memory.transcript import Transcript
from agent_repl.settings import Settings

if TYPE_CHECKING:
    from agent_repl.gate.authority import Authority
    from agent_repl.gate.server_connection import Server

MOST_CONNECTIONS = 1000
DESCRIPTORS_FOR_THE_REST = 96
WHY_STOPPED = {
    b"udp": "The sandbox stopped a UDP socket. Code has only TCP, and no setting changes that.",
    b"raw": "The sandbox stopped a raw socket, as ping uses. Code has only TCP, and no setting "
    "changes that.",
    b"port": "Code cannot listen on a port below 1024. Use a higher one.",
    b"server": "Code cannot listen on a TCP port: this Linux has no TCP-MD5, which keeps other "
    "programs out. Use a Unix socket, or have the user install bubblewrap.",
}


class Gate:
    """The HTTP proxy through which all of a kernel's connections go. Any thread may call it."""

    def __init__(
        self,
        settings: Settings,
        keys: Keys,
        mailbox: Mailbox,
        transcript: Transcript,
        publisher: Publisher,
    ) -> None:
        self._keys = keys
        self._home = settings.home
        self._publisher = publisher
        self.allowed = AllowedHosts(settings, keys, mailbox, transcript)
        self._reports = Reports(keys, mailbox)
        self._pool: ConnectionPool[Server] = ConnectionPool()
        self._made_authority: Authority | None = None
        self._lock = threading.Lock()
        self._clients: set[socket.socket] = set()
        self._capacity = _capacity()

    def certificate(self) -> str:
        return self._authority().certificate

    def take_notes(self, *, keep: bool = False) -> list[str]:
        """What the model must hear about the cell that just ended: a client may have hidden it."""
        return self._reports.take_notes(keep=keep)

    def serve(self, client: socket.socket) -> None:
        with self._lock:
            if len(self._clients) < self._capacity:
                self._clients.add(client)
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()
                return
        self._reports.note(f"Code can have at most {self._capacity} connections open at once.")
        client.close()

    def close(self) -> None:
        with self._lock:
            self._capacity = 0
            for client in self._clients:
                with suppress(OSError):
                    client.shutdown(socket.SHUT_RDWR)

    def _authority(self) -> "Authority":
        from agent_repl.gate.authority import Authority

        with self._lock:
            self._made_authority = self._made_authority or Authority(self._home)
            return self._made_authority

    def _hear(self, news: WardenLine) -> None:
        if news.kind == STOPPED and news.text in WHY_STOPPED:
            self._reports.note(WHY_STOPPED[news.text])
        elif news.kind == LISTENING and news.passed:
            port = parse_port(news.text.decode("latin-1"))
            refusals = (not_allowed(Host(name, port)) for name in LOOPBACK_NAMES)
            self._reports.retract(nothing_listens(port), *refusals)
            self._publisher.listening(port, news.passed)

    def _carry(self, client: socket.socket, held: WardenLine | None) -> None:
        from agent_repl.gate.proxy_connection import ProxyConnection

        if held and (server := self._left_behind(held)):
            with server:
                held.take_client()
                client.settimeout(None)
                splice(LayeredSocket(client), LayeredSocket(server))
            return
        ProxyConnection(
            client,
            self._keys,
            self.allowed,
            self._reports,
            self._pool,
            lambda host: self._authority().context_for(host),
        ).serve(held)

    def _left_behind(self, held: WardenLine) -> socket.socket | None:
        """A server that has outlasted its kernel is code's own, though in another sandbox."""
        name, _colon, port = held.text.decode("latin-1").rpartition(":")
        is_local = name.strip("[]") in LOOPBACK_NAMES
        return self._publisher.reach(parse_port(port)) if is_local else None

    def _serve(self, client: socket.socket) -> None:
        try:
            with suppress(OSError, Failure):
                client.setblocking(True)
                kind = client.recv(1, socket.MSG_PEEK)
                if kind in (LISTENING, STOPPED):
                    self._hear(WardenLine(client))
                else:
                    self._carry(client, WardenLine(client) if kind in CONNECTS else None)
        finally:
            with self._lock:
                self._clients.remove(client)
                client.close()


def _capacity() -> int:
    """A connection takes two descriptors, and code must not leave the agent without any."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if limit == resource.RLIM_INFINITY:
        return MOST_CONNECTIONS
    return min(MOST_CONNECTIONS, (limit - DESCRIPTORS_FOR_THE_REST) // 2)
