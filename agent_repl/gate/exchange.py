"""Carries one request to its server, and the reply back."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain

import h11
from msgspec import Struct

from agent_repl.gate import masking
from agent_repl.gate.http_peer import Body, Headers, Peer, gather, header, with_length, without
from agent_repl.gate.layered_socket import splice
from agent_repl.gate.ranges import Range, asks_for_bytes
from agent_repl.gate.reports import BadRequest, Dropped, Reports, Unreachable
from agent_repl.gate.server_connection import Server
from agent_repl.gate.substitution import Substitution
from agent_repl.hosts import Host
from agent_repl.keys import Keys

LARGEST_BODY_WITH_KEY = 4 * 2**20
LARGEST_REPLY_KEPT_WHOLE = 2**20
NOT_FORWARDED = (b"proxy-authorization", b"proxy-connection", b"expect", b"http2-settings")


class Exchange(Struct):
    """One HTTP request and its reply. Keys go into the request, and are masked in the reply."""

    keys: Keys
    reports: Reports
    client: Peer
    destination: Host
    substitution: Substitution
    byte_range: Range | None = None

    def run(self, request: h11.Request, target: bytes, connect: Callable[[], Server]) -> None:
        headers = without(request.headers.raw_items(), *NOT_FORWARDED)
        if header(headers, b"upgrade").lower() != b"websocket":
            headers = without(headers, b"upgrade")  # the gate could not read what follows
        if not header(headers, b"host"):
            headers = [(b"Host", str(self.destination).encode()), *without(headers, b"host")]
        if header(headers, b"transfer-encoding"):  # a server might go by the other one
            headers = without(headers, b"content-length")
        if self.client.http.they_are_waiting_for_100_continue:
            self.client.send(h11.InformationalResponse(status_code=100, headers=[]))
        body = self._request_body(headers)  # first, so that no client is stuck sending it meanwhile
        with self.reports.deciding():
            target = self.substitution.in_target(target)
            headers = self.substitution.in_headers(headers)
            if body and isinstance(body, bytes):
                given = body
                body = self.substitution.in_body(given, header(headers, b"content-type"))
                headers = headers if body == given else with_length(headers, body)
            if self.substitution.asked and self.client.link.has_hung_up():
                raise Dropped(gave_up(self.destination))
        masks = self.substitution.swapped or masking.knows_a_key(self.keys, self.destination)
        if masks:
            headers = masking.asking_for_readable(headers)
            if asks_for_bytes(headers):
                self.byte_range = Range(self.keys, headers)
                if request.method == b"GET":  # with other methods, it can say where to write
                    headers = self.byte_range.widened(headers)
        server = connect()
        if server.secure and header(headers, b"connection").lower() == b"close":
            headers = without(headers, b"connection")  # the next client can use it
        try:
            outgoing = h11.Request(
                method=request.method,
                target=server.prefix + target,
                headers=headers + server.headers,
            )
        except h11.LocalProtocolError:  # its text would quote the key
            raise BadRequest("The key has characters that a header cannot hold.") from None
        self.reports.sent(f"{request.method[:20].decode()} {self.destination}")
        with suppress(OSError):  # a server may answer and hang up before it has read everything
            server.peer.send_message(outgoing, body)
        self._pass_reply(server.peer, has_body=request.method != b"HEAD", masks=masks)

    def _request_body(self, headers: Headers) -> Body:
        """It is read whole if a key might go in it."""
        pieces = self.client.body()
        has_body = header(headers, b"content-length") or header(headers, b"transfer-encoding")
        if has_body and not self.substitution.reads_body():
            return pieces
        start, is_whole = gather(pieces, LARGEST_BODY_WITH_KEY)
        if is_whole:
            return start
        if self.keys.keys_in(start):
            limit = LARGEST_BODY_WITH_KEY >> 20
            self.reports.note(f"No key is put in a request's body of over {limit} MB.")
        return chain([start], pieces)

    def _pass_reply(self, server: Peer, *, has_body: bool, masks: bool) -> None:
        reply = self._reply_head(server)
        status, reason, headers = reply.status_code, reply.reason, reply.headers.raw_items()
        if masks:
            reason, headers = masking.masked_head(self.keys, reason, headers)
        if isinstance(reply, h11.InformationalResponse):
            self.client.send(type(reply)(status_code=status, reason=reason, headers=headers))
            return self._carry_websocket(server, masks=masks)
        pieces = self._checked(server.body())
        body: Body = pieces
        is_part = status == 206 or (status == 200 and header(headers, b"content-range"))
        if self.byte_range and has_body and is_part:
            status, (headers, body) = 206, self.byte_range.narrowed(headers, pieces)
        elif masks and has_body and status not in (204, 304):
            headers, body = self._masked(headers, pieces)
        # h11 checks a list of headers anew, but not those that it has read itself.
        checked = reply.headers if headers == reply.headers.raw_items() else headers
        head = h11.Response(status_code=status, reason=reason, headers=checked)
        return self.client.send_message(head, body)

    def _reply_head(self, server: Peer) -> h11.Response | h11.InformationalResponse:
        try:
            while True:
                reply: h11.Response | h11.InformationalResponse = server.next()
                if reply.status_code >= 200 or reply.status_code == 101:
                    return reply
        except (OSError, h11.ProtocolError) as error:
            if isinstance(error, OSError) or server.http.trailing_data == (b"", True):
                # Clients know when to try again after this, as they would with no gate.
                raise Dropped(f"{self.destination} hung up without answering.") from None
            raise Unreachable(f"The answer of {self.destination} is not valid HTTP.") from None

    def _masked(self, headers: Headers, body: Iterator[bytes]) -> tuple[Headers, Body]:
        """A mask changes the length: a small reply gets the new one, and a large one none."""
        body = self._checked(masking.masked_body(self.keys, body, headers))
        length = header(headers, b"content-length")
        if length and int(length) <= LARGEST_REPLY_KEPT_WHOLE:
            start, is_whole = gather(body, 2 * LARGEST_REPLY_KEPT_WHOLE)
            if is_whole:
                return (
                    headers if len(start) == int(length) else with_length(headers, start)
                ), start
            body = chain([start], body)
        return without(headers, b"content-length"), body

    def _checked(self, body: Iterator[bytes]) -> Iterator[bytes]:
        try:
            yield from body
        except (OSError, h11.ProtocolError, zlib.error):
            raise Dropped(f"The reply of {self.destination} is cut short or damaged.") from None

    def _carry_websocket(self, server: Peer, *, masks: bool) -> None:
        links = self.client.release(), server.release()
        if not masks:
            return splice(*links)
        from agent_repl.gate.websocket import MaskedFrames

        return splice(*links, MaskedFrames(self.keys).feed)


def gave_up(destination: Host) -> str:
    return (
        f"The client gave up on {destination} while the user was answering a question about it. "
        "The request was not sent: send it again."
    )
