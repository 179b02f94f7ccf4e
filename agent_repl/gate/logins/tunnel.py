"""A client's connection and its server's, and the start of TLS on both in mid-protocol."""

import os
import ssl
import time
from collections.abc import Callable
from contextlib import closing
from functools import cached_property, lru_cache

from agent_repl.gate.authority import Authority
from agent_repl.gate.layered_socket import LayeredSocket
from agent_repl.gate.reports import Dropped, Reports
from agent_repl.gate.server_connection import Server
from agent_repl.hosts import Host

# Takes a new connection to the point where the server expects TLS.
Prelude = Callable[[LayeredSocket], object]
VERDICT_SECONDS = 600
TRUST_THE_GATE = (
    "TLS passes through a proxy, which has verified the server. Give the client the file "
    'os.environ["SSL_CERT_FILE"] as its authority (sslrootcert, --ssl-ca).'
)
TRUST_THE_SERVER = (
    "The server's certificate cannot be verified. The user can name a private authority in "
    "SSL_CERT_FILE before starting the agent."
)


class Tunnel:
    """A connection from the sandbox to an allowed `destination`, in another protocol than HTTP.

    `connect` gives its link to the server, and `dial` a further one. `tls_context` answers as a
    host, with a certificate that the sandbox trusts.
    """

    def __init__(
        self,
        client: LayeredSocket,
        destination: Host,
        connect: Callable[[], Server],
        dial: Callable[[], Server],
        tls_context: Callable[[Host], ssl.SSLContext],
        reports: Reports,
    ) -> None:
        self.reports = reports
        self.client = client
        self.destination = destination
        self._connect = connect
        self._dial = dial
        self._tls_context = tls_context

    @cached_property
    def server(self) -> LayeredSocket:
        return self._connect().peer.link

    @property
    def is_verified(self) -> bool:
        """Whether TLS has shown that the server is the destination."""
        tls = self.server.tls
        return bool(self.client.tls and tls and tls.context.check_hostname)

    def start_tls(self, prelude: Prelude, go_ahead: bytes = b"", hint: str = "") -> None:
        """Start TLS with the server, send the client `go_ahead`, and start TLS with it.

        No protocol says whether the client wants the certificate checked. So the client is shown
        one that it can verify only if the gate could verify the server's, and decides for itself.
        `hint` is added to what the model hears if the client then refuses the server.
        """
        destination = self.destination
        verdicts = _verdicts(_context(verify=True), int(time.monotonic() // VERDICT_SECONDS))
        if (verifiable := verdicts.get(destination)) is None:
            verifiable = verdicts[destination] = self._can_verify(prelude)
        try:
            self.server.start_tls(_context(verify=verifiable), destination.name)
        except OSError as error:
            verdicts.pop(destination, None)
            raise Dropped(f"Cannot start TLS with {destination}: {error}.") from None
        context_for = self._tls_context if verifiable else _untrusted_authority().context_for
        with self.reports.deciding():
            self.client.send(go_ahead)
            try:
                self.client.start_tls(context_for(Host(destination.name)))
            except OSError:
                advice = TRUST_THE_GATE if verifiable else TRUST_THE_SERVER + hint
                raise Dropped(f"The client broke off TLS with {destination}. {advice}") from None

    def _can_verify(self, prelude: Prelude) -> bool:
        """A failed check ends its connection, so it is made on a spare one."""
        with closing(self._dial().peer.link) as spare:
            prelude(spare)
            try:
                spare.start_tls(_context(verify=True), self.destination.name)
            except ssl.SSLCertVerificationError:
                return False
            except OSError as error:
                raise Dropped(f"Cannot start TLS with {self.destination}: {error}.") from None
            spare.finish()
        return True


def secure_unverified(server: LayeredSocket, destination: Host) -> None:
    """Start TLS with any certificate, unless that is done already."""
    context = _context(verify=False)
    if not (server.tls and server.tls.context is context):
        server.start_tls(context, destination.name)


@lru_cache(maxsize=1)
def _verdicts(_trust: ssl.SSLContext, _period: int) -> dict[Host, bool]:
    """Whether each server's certificate could be verified, with these authorities, of late."""
    return {}


def _context(*, verify: bool) -> ssl.SSLContext:
    return _context_for(verify, os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))


@lru_cache(maxsize=2)
def _context_for(verify: bool, *_variables: str | None) -> ssl.SSLContext:
    """Unlike the context for HTTPS it names no protocol: PostgreSQL 17 refuses any but its own."""
    if verify:
        return ssl.create_default_context()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


@lru_cache(maxsize=1)
def _untrusted_authority() -> Authority:
    return Authority()
