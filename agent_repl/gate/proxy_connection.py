"""Serves one connection from the kernel, which the warden led here or which asks as of a proxy."""

import re
import select
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache

import h11

from agent_repl.errors import Failure, UsageError
from agent_repl.gate.admission import destination_of
from agent_repl.gate.allowed import WEB_PORTS, AllowedHosts
from agent_repl.gate.connection_pool import ConnectionPool
from agent_repl.gate.exchange import Exchange, gave_up
from agent_repl.gate.http_peer import Peer, header, with_length
from agent_repl.gate.layered_socket import LayeredSocket, wait_for
from agent_repl.gate.logins.dispatch import carry
from agent_repl.gate.logins.passwords import agrees_to_unverified
from agent_repl.gate.logins.tunnel import Tunnel, secure_unverified
from agent_repl.gate.reports import (
    Abandoned,
    BadRequest,
    Dropped,
    Refusal,
    Reports,
    Unreachable,
    Unverified,
)
from agent_repl.gate.server_connection import Server, ServerSide
from agent_repl.gate.substitution import Substitution
from agent_repl.gate.warden_line import WardenLine
from agent_repl.hosts import LOOPBACK_NAMES, Host, parse_host
from agent_repl.kernel.confine import CONNECT_FOR_BROWSER, CONNECT_FOR_KERNEL
from agent_repl.keys import Keys

TLS_HANDSHAKE = b"\x16"
FOR_LOCALHOST = b"\0\x09localhost"  # as a handshake names its server
LOOKS_LIKE_HTTP = re.compile(rb"[A-Z-]+( (/|\* |https?://)|\Z| \Z)")
ABSOLUTE_TARGET = re.compile(rb"(?i)(https?)://(?:[^/?#]*@)?([^/?#]*)(.*)")
SILENCE_BEFORE_SERVER_SPEAKS = 1.0
A_MOMENT = 0.01
MOST_READ_BEFORE_REFUSING = 2**26


class ProxyConnection:
    """One client in the sandbox: checks where each of its requests goes, and carries it there."""

    def __init__(
        self,
        client: socket.socket,
        keys: Keys,
        allowed: AllowedHosts,
        reports: Reports,
        pool: ConnectionPool[Server],
        tls_context: Callable[[Host], ssl.SSLContext],
    ) -> None:
        self._keys = keys
        self._allowed = allowed
        self._reports = reports
        self._tls_context = tls_context
        self._client = Peer(LayeredSocket(client), h11.SERVER)
        self._tunnel: Host | None = None
        self._tunnel_is_secure = False
        self._is_python = False
        self._server = ServerSide(pool, allowed, self._client.link)
        self._failure: Refusal | None = None

    def serve(self, held: WardenLine | None = None) -> None:
        """`held` is a connect() that the warden holds. Without it, the client says where to go."""
        try:
            goes_on = self._take_over(held) if held else True
            while goes_on:
                goes_on = self._serve_request()
            self._client.link.finish()
            self._server.release_to_pool()
        except Dropped as error:
            self._reports.note(str(error))
        except h11.RemoteProtocolError:
            if not self._client.link.has_hung_up():
                self._refuse(BadRequest("The request is not valid HTTP/1.1."))
        except Failure as error:
            self._refuse(error)
        except (Abandoned, h11.LocalProtocolError):
            pass
        finally:
            self._server.close()

    def _take_over(self, held: WardenLine) -> bool:
        try:
            asked, is_browser = _host(held.text), held.kind == CONNECT_FOR_BROWSER
            destination = destination_of(asked, self._allowed, self._reports, is_browser=is_browser)
            self._require(destination)
            if not destination.is_loopback():
                held.say_dialling()
            self._server.prepare(destination)
        except Failure as error:
            self._reports.note(str(error))
            held.refuse(error)
            return False
        held.take_client()
        self._client.link.became_tcp()
        self._is_python = held.kind == CONNECT_FOR_KERNEL
        self._tunnel = destination
        return self._enter_tunnel(destination)

    def _called(self, destination: Host, name: str) -> Host:
        """The client has now said which of the names of this machine's loopback it meant."""
        if name != destination.name and {name, destination.name} <= set(LOOPBACK_NAMES):
            chosen = self._allowed.choose([Host(name, destination.port), destination])
            if chosen in destination.spellings():
                self._server.rename(chosen)
                self._tunnel = destination = chosen
        return destination

    def _serve_request(self) -> bool:
        """Return whether another can follow."""
        try:
            request = self._client.next()
        except ConnectionResetError:
            return False  # a client may close with the end of TLS unread
        if not isinstance(request, h11.Request):
            return False
        if request.method == b"CONNECT":
            return self._open_tunnel(request)
        destination, secure, target = self._locate(request)
        # Node's client takes an interim reply for an error, and so do WebSocket clients.
        upgrades = header(request.headers.raw_items(), b"upgrade")
        self._client.skips_interim_replies = (
            self._is_python and request.http_version == b"1.1" and not upgrades
        )
        self._require(destination)  # each time, so that revoking a host ends its connections
        keys, reports, client = self._keys, self._reports, self._client
        swap = Substitution(keys, self._allowed, reports, destination, client.kept_waiting, secure)
        exchange = Exchange(keys, reports, client, destination, swap)
        exchange.run(request, target, lambda: self._connect(destination, secure=secure))
        self._server.end_request()
        return self._client.start_next_cycle()

    def _locate(self, request: h11.Request) -> tuple[Host, bool, bytes]:
        """Where a request goes, whether over TLS, and its path."""
        destination, secure, target = self._tunnel, self._tunnel_is_secure, request.target
        named = [header(request.headers.raw_items(), b"host")]
        if absolute := ABSOLUTE_TARGET.fullmatch(target):
            scheme, authority, path = absolute.groups()
            target = path if path.startswith(b"/") else b"/" + path
            named.append(authority)
            if destination is None:
                secure, host = scheme.lower() == b"https", _host(authority)
                destination = Host(host.name, host.port or (443 if secure else 80))
        if destination is None or not (target.startswith(b"/") or target == b"*"):
            raise BadRequest("This is a proxy: a request to it must name an http or https URL.")
        # One address can serve many sites, and it picks one by this name.
        for host in map(_host, filter(None, named)):
            if self._tunnel and not secure:
                destination = self._called(destination, host.name)
            is_loopback = {host.name, destination.name} <= set(LOOPBACK_NAMES)
            if not host.covers(Host(host.name, destination.port) if is_loopback else destination):
                raise Refusal(f"A request to {destination} may not name another host, {host}.")
        return destination, secure, target

    def _require(self, destination: Host) -> None:
        with self._reports.deciding():
            if self._allowed.require(destination) and self._client.link.has_hung_up():
                raise Dropped(gave_up(destination))

    def _open_tunnel(self, request: h11.Request) -> bool:
        destination = _host(request.target)
        if self._tunnel or destination.port is None:
            raise BadRequest("CONNECT takes HOST:PORT, once.")
        self._require(destination)
        # The kernel's sockets ask to hear of the user's consent before the server is reached.
        answers_early = header(request.headers.raw_items(), b"prefer") == b"respond-async"
        established = h11.Response(status_code=200, reason="OK", headers=[])
        self._is_python = answers_early or self._client.http.they_are_waiting_for_100_continue
        if self._client.http.they_are_waiting_for_100_continue:
            self._client.send(h11.InformationalResponse(status_code=100, headers=[]))
        if not isinstance(self._client.next(), h11.EndOfMessage):
            raise BadRequest("CONNECT takes no body.")
        if answers_early:
            self._client.send(established)
        self._server.prepare(destination)
        if not answers_early:
            self._client.send(established)
        self._tunnel = destination
        self._client = Peer(self._client.release(), h11.SERVER)
        return self._enter_tunnel(destination)

    def _enter_tunnel(self, destination: Host) -> bool:
        opening = self._opening(destination)
        if opening and opening.startswith(TLS_HANDSHAKE):
            address = "127.0.0.1" if destination.name == "localhost" else destination.name
            destination = self._called(
                destination, "localhost" if FOR_LOCALHOST in opening else address
            )
            self._start_tls(destination)
            opening = self._opening(destination)
        if opening == b"" or (opening and LOOKS_LIKE_HTTP.match(opening)):
            return True
        tunnel = Tunnel(
            self._client.link,
            destination,
            lambda: self._connect(destination, secure=self._tunnel_is_secure, for_http=False),
            lambda: self._server.dial(destination, tunnel=True),
            self._tls_context,
            self._reports,
        )
        carry(self._keys, self._allowed, tunnel, server_first=opening is None)
        return False

    def _opening(self, destination: Host) -> bytes | None:
        """The client's first bytes, or None if the server speaks first."""
        client = self._client.link
        # Behind the user's proxy no server is connected yet, and it may be waiting to speak.
        may_greet = not (self._server.current or self._failure or destination.port in WEB_PORTS)
        if may_greet and client.peek() is None and not wait_for({client: select.POLLIN}, A_MOMENT):
            with suppress(Unreachable):  # that proxy may carry nothing but HTTP to this port
                self._connect(destination, secure=self._tunnel_is_secure, for_http=False)
        while (opening := client.peek()) is None:
            watched, patience = {client: select.POLLIN}, None
            if not (server := self._server.current):
                patience = SILENCE_BEFORE_SERVER_SPEAKS
            elif not server.used:
                if greeting := server.peer.link.peek():
                    return None
                if greeting is None:
                    watched[server.peer.link] = select.POLLIN
            if not wait_for(watched, patience):
                self._connect(destination, secure=self._tunnel_is_secure, for_http=False)
        return opening

    def _start_tls(self, destination: Host) -> None:
        try:
            self._client.link.start_tls(self._tls_context(Host(destination.name)))
        except OSError:
            raise Dropped(
                f"The client broke off TLS with {destination}. HTTPS passes through a proxy, whose "
                "authority is in the file that SSL_CERT_FILE names. Give `java` the option that is "
                "in MAVEN_OPTS."
            ) from None
        self._tunnel_is_secure = True
        try:
            self._connect(destination, secure=True)
        except Refusal as refusal:
            self._failure = refusal  # the client can be told only in answer to its request

    def _connect(self, destination: Host, *, secure: bool, for_http: bool = True) -> Server:
        if isinstance(self._failure, Unverified) and not for_http:
            with self._reports.deciding():
                agreed = agrees_to_unverified(self._keys, self._allowed, destination)
            if agreed:
                server = self._server.connect(destination, secure=False, for_http=False)
                secure_unverified(server.peer.link, destination)
                return server
        if self._failure:
            raise self._failure
        return self._server.connect(destination, secure=secure, for_http=for_http)

    def _refuse(self, error: Failure) -> None:
        """The explanation is in the status line too, which is all that many clients show."""
        self._reports.note(str(error))
        text = " ".join(str(error).split()).encode("ascii", "replace")
        headers = [(b"Content-Type", b"text/plain"), (b"Connection", b"close")]
        refusal = h11.Response(
            status_code=error.status if isinstance(error, Refusal) else 502,
            reason=text,
            headers=with_length(headers, text),
        )
        with suppress(h11.ProtocolError):
            self._client.send_message(refusal, text)
        # Closing with a request unread would reset the connection, and lose the explanation.
        self._client.link.finish()
        unread = MOST_READ_BEFORE_REFUSING
        while unread > 0 and (data := self._client.link.receive(timeout=1)):
            unread -= len(data)


@lru_cache(maxsize=64)
def _host(text: bytes) -> Host:
    try:
        host = parse_host(text.decode("ascii", "replace"))
    except UsageError as error:
        raise BadRequest(str(error)) from None
    if not set(b"/?#'\" ").isdisjoint(text):  # a person may type these, but a server reads on
        raise BadRequest(f"The request does not name {host} plainly.")
    return host
