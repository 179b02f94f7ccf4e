"""The gate's connection to a server, on behalf of one client."""

from typing import NamedTuple

import h11

from agent_repl.gate import upstream
from agent_repl.gate.allowed import AllowedHosts
from agent_repl.gate.connection_pool import ConnectionPool
from agent_repl.gate.http_peer import Headers, Peer
from agent_repl.gate.layered_socket import LayeredSocket
from agent_repl.hosts import Host


class Server(NamedTuple):
    """An open connection to a server, or to the user's own proxy.

    `prefix` and `headers` are added to each request, if that proxy is to forward it.
    """

    peer: Peer
    destination: Host
    secure: bool = False
    used: bool = False
    prefix: bytes = b""
    headers: Headers = []  # noqa: RUF012


class ServerSide:
    """One client's connection to its server, replaced when a request cannot go over it."""

    def __init__(
        self, pool: ConnectionPool[Server], allowed: AllowedHosts, client: LayeredSocket
    ) -> None:
        self._pool = pool
        self._allowed = allowed
        self._client = client
        self.current: Server | None = None

    def prepare(self, destination: Host) -> None:
        """Connect before the client has said what for, so that it hears of a failure at once."""
        if idle := self._pool.take(destination):
            idle.peer.link.client = self._client
            self.current = idle
        # Which of the user's proxies applies is known only once the client has spoken.
        elif not any(upstream.proxy_for(destination, secure=tls) for tls in (True, False)):
            self.connect(destination, secure=False)

    def connect(self, destination: Host, *, secure: bool, for_http: bool = True) -> Server:
        server = self.current
        if not (server and _can_carry(server, destination, secure=secure, for_http=for_http)):
            self.close()
            self.current = server = self.dial(destination, tunnel=secure or not for_http)
        if secure and not server.secure:
            try:
                upstream.secure(server.peer.link, destination)
            except BaseException:
                self.close()
                raise
            self.current = server = server._replace(secure=True)
        return server

    def rename(self, destination: Host) -> None:
        """The client has another name for the server that was just connected to."""
        if self.current and not self.current.secure:
            self.current = self.current._replace(destination=destination)

    def end_request(self) -> None:
        server = self.current
        # Bytes beyond the end of a reply would be taken for the start of the next.
        if server and server.peer.start_next_cycle() and not server.peer.http.trailing_data[0]:
            self.current = server._replace(used=True)
        else:
            self.close()

    def release_to_pool(self) -> None:
        """The client has finished: another may have the connection."""
        server = self.current
        is_worth_keeping = server and server.secure and server.used
        if server and is_worth_keeping and self._pool.offer(server.destination, server):
            self.current = None

    def close(self) -> None:
        if self.current:
            self.current.peer.link.close()
        self.current = None

    def dial(self, destination: Host, *, tunnel: bool) -> Server:
        allowed = self._allowed.covers
        proxy = upstream.proxy_for(destination, secure=tunnel)
        if proxy:
            link = upstream.connect_by_proxy(
                proxy, destination, allowed, self._client, tunnel=tunnel
            )
        else:
            link = upstream.connect(destination, allowed, self._client)
        server = Server(Peer(link, h11.CLIENT), destination)
        if proxy and not (tunnel or proxy.socks_login):
            return server._replace(prefix=f"http://{destination}".encode(), headers=proxy.headers)
        return server


def _can_carry(server: Server, destination: Host, *, secure: bool, for_http: bool) -> bool:
    if server.destination != destination or (server.secure and not secure):
        return False
    if server.used and not (for_http and server.secure == secure):
        return False
    try:  # a web server with something to say before a request is hanging up
        return not for_http or server.peer.link.peek() is None
    except OSError:
        return False
