"""Carries one request to its server, and the reply back."""

import re
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from itertools import chain

import h11
from msgspec import Struct

from agent_repl.gate import masking
from agent_repl.gate.http_login import HttpLogin
from agent_repl.gate.http_peer import (
    FRAMING,
    Body,
    Headers,
    Peer,
    Request,
    gather,
    header,
    with_length,
    without,
)
from agent_repl.gate.layered_socket import splice
from agent_repl.gate.oauth import LARGEST_MESSAGE
from agent_repl.gate.ranges import Range, asks_for_bytes
from agent_repl.gate.reports import BadRequest, Dropped, Reports, Unreachable
from agent_repl.gate.server_connection import Server
from agent_repl.gate.substitution import Substitution
from agent_repl.hosts import Host
from agent_repl.keys import Keys

LARGEST_BODY_WITH_KEY = 4 * 2**20
LARGEST_BODY_TO_HASH = 32 * 2**20
LARGEST_REPLY_KEPT_WHOLE = 2**20
SECONDS_FOR_A_GRANT = 120
MAY_HOLD_TOKENS = re.compile(rb"(?i)\w+/(?:[\w.-]+\+)?(?:json|xml|x-www-form-urlencoded)(?:;|$)")
NOT_FORWARDED = (b"proxy-authorization", b"proxy-connection", b"expect", b"http2-settings")


class Exchange(Struct):
    """One HTTP request and its reply. Keys go into the request, and are masked in the reply."""

    keys: Keys
    reports: Reports
    client: Peer
    destination: Host
    substitution: Substitution
    byte_range: Range | None = None

    def run(self, head: h11.Request, target: bytes, connect: Callable[[], Server]) -> None:
        given = Request(head.method, target, head.headers.raw_items())
        login = HttpLogin(self.substitution, given)
        if self.client.http.they_are_waiting_for_100_continue:
            self.client.send(h11.InformationalResponse(status_code=100, headers=[]))
        # The body comes first, so that no client is stuck sending it during a question.
        given.body = self._request_body(given.headers, login)
        request = Request(given.method, target, self._forwarded(given.headers), given.body)
        with login.begin():
            with self.reports.deciding():
                login.complete(request)
                if self.substitution.asked and self.client.link.has_hung_up():
                    raise Dropped(gave_up(self.destination))
            if masks := login.masks():
                self._ask_for_readable(request)
            server = self._send(request, login, connect())
            # Once a server has rotated a refresh token, its reply has the only one that works.
            is_grant = login.expects_tokens() and login.sign_in and login.sign_in.is_grant
            with server.heard_out(SECONDS_FOR_A_GRANT) if is_grant else nullcontext():
                reply = self._reply_head(server)
                headers = login.keep_cookies(reply.headers.raw_items())
                body = self._checked(server.body())
                if login.expects_tokens() and reply.status_code not in (101, 204, 304):
                    headers, body = self._without_tokens(headers, body, login)
        login.explain(reply.status_code)
        if isinstance(reply, h11.InformationalResponse):
            return self._carry_websocket(reply, server, masks=masks)
        has_body = request.method != b"HEAD" and reply.status_code not in (204, 304)
        if masks:
            return self._pass_masked(reply, headers, body, has_body, is_file=bool(login.signature))
        return self._pass(reply, reply.status_code, reply.reason, headers, body)

    def _forwarded(self, headers: Headers) -> Headers:
        headers = without(headers, *NOT_FORWARDED)
        if header(headers, b"upgrade").lower() != b"websocket":
            headers = without(headers, b"upgrade")  # the gate could not read what follows
        if not header(headers, b"host"):
            headers = [(b"Host", str(self.destination).encode()), *without(headers, b"host")]
        if header(headers, b"transfer-encoding"):  # a server might go by the other one
            headers = without(headers, b"content-length")
        return headers

    def _request_body(self, headers: Headers, login: HttpLogin) -> Body:
        """It is read whole if a key might go in it, or if it must be hashed."""
        pieces = self.client.body()
        has_body = header(headers, b"content-length") or header(headers, b"transfer-encoding")
        if login.needs_whole_body():
            start, is_whole = gather(pieces, LARGEST_BODY_TO_HASH)
            if not is_whole:
                raise BadRequest(
                    f"A signed request of over {LARGEST_BODY_TO_HASH >> 20} MB must give the hash "
                    "of its body in x-amz-content-sha256."
                )
            return start
        if has_body and (login.signature or not self.substitution.reads_body()):
            return pieces
        start, is_whole = gather(pieces, LARGEST_BODY_WITH_KEY)
        if is_whole:
            return start
        if self.keys.keys_in(start):
            limit = LARGEST_BODY_WITH_KEY >> 20
            self.reports.note(f"No key is put in a request's body of over {limit} MB.")
        return chain([start], pieces)

    def _ask_for_readable(self, request: Request) -> None:
        request.headers = masking.asking_for_readable(request.headers)
        if asks_for_bytes(request.headers):
            self.byte_range = Range(self.keys, request.headers)
            if request.method == b"GET":  # with other methods, it can say where to write
                request.headers = self.byte_range.widened(request.headers)

    def _send(self, request: Request, login: HttpLogin, server: Server) -> Peer:
        if server.secure and header(request.headers, b"connection").lower() == b"close":
            request.headers = without(request.headers, b"connection")  # another client can use it
        login.sign(request)
        try:
            outgoing = h11.Request(
                method=request.method,
                target=server.prefix + request.target,
                headers=request.headers + server.headers,
            )
        except h11.LocalProtocolError:  # its text would quote the key
            raise BadRequest("The key has characters that a header cannot hold.") from None
        self.reports.sent(f"{request.method[:20].decode()} {self.destination}")
        try:
            server.peer.send_message(outgoing, request.body)
        except OSError:
            # A server may answer and hang up early. Most clients read only once they have sent all.
            if not isinstance(request.body, bytes):
                deque(request.body, maxlen=0)
        return server.peer

    def _without_tokens(
        self, headers: Headers, body: Iterator[bytes], login: HttpLogin
    ) -> tuple[Headers, Iterator[bytes]]:
        is_grant = login.sign_in and login.sign_in.is_grant
        content_type = header(headers, b"content-type")
        # Scripts often send JSON as text. Text of no stated length may be a stream.
        is_text = content_type.startswith(b"text/") and header(headers, b"content-length")
        if not (is_grant or is_text or MAY_HOLD_TOKENS.match(content_type)):
            return headers, body
        body = self._checked(masking.plain_body(body, headers))
        start, is_whole = gather(body, LARGEST_MESSAGE)
        headers = without(headers, b"content-encoding", *FRAMING)
        if is_whole:
            start = login.keep_tokens(start)
            return with_length(headers, start), iter([start])
        if is_grant:
            limit = LARGEST_MESSAGE >> 20
            raise Unreachable(f"The reply with tokens is over {limit} MB, and is withheld.")
        return headers, chain([start], body)

    def _pass_masked(
        self,
        reply: h11.Response,
        headers: Headers,
        pieces: Iterator[bytes],
        has_body: bool,
        *,
        is_file: bool,
    ) -> None:
        status = reply.status_code
        reason, headers = masking.masked_head(self.keys, reply.reason, headers)
        body: Body = pieces
        is_part = status == 206 or (status == 200 and header(headers, b"content-range"))
        if self.byte_range and has_body and is_part:
            status, (headers, body) = 206, self.byte_range.narrowed(_unsummed(headers), pieces)
        elif has_body:
            headers, body = self._masked(headers, pieces, is_file=is_file and status == 200)
        self._pass(reply, status, reason, headers, body)

    def _pass(
        self, reply: h11.Response, status: int, reason: bytes, headers: Headers, body: Body
    ) -> None:
        # h11 checks a list of headers anew, but not those that it has read itself.
        checked = reply.headers if headers == reply.headers.raw_items() else headers
        head = h11.Response(status_code=status, reason=reason, headers=checked)
        self.client.send_message(head, body)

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

    def _masked(
        self, headers: Headers, body: Iterator[bytes], *, is_file: bool
    ) -> tuple[Headers, Body]:
        """A mask changes the length: a small reply gets the new one, and a large one none.

        But S3's clients need a file's length, and check its bytes against a sum.
        """
        length = header(headers, b"content-length")
        if length and int(length) <= LARGEST_REPLY_KEPT_WHOLE:
            whole = b"".join(body)
            plain = self._checked(masking.plain_body([whole], headers))
            text, is_all = gather(plain, 2 * LARGEST_REPLY_KEPT_WHOLE)
            if is_all and (masked := self.keys.mask_bytes(text)) == text:
                return headers, whole
            if is_file:
                self.reports.note(f"A key was masked in what {self.destination} sent.")
            if is_all and not masking.is_compressed(headers):
                return with_length(_unsummed(headers), masked), masked
            body = iter([whole])
        elif length and is_file and not masking.is_compressed(headers):
            withheld = f"A file from {self.destination} holds a key, and is too large to mask."
            return headers, masking.free_of_keys(self.keys, body, withheld)
        body = self._checked(masking.masked_body(self.keys, body, headers))
        return without(_unsummed(headers), b"content-length"), body

    def _checked(self, body: Iterator[bytes]) -> Iterator[bytes]:
        try:
            yield from body
        except (OSError, h11.ProtocolError, zlib.error):
            raise Dropped(f"The reply of {self.destination} is cut short or damaged.") from None

    def _carry_websocket(
        self, reply: h11.InformationalResponse, server: Peer, *, masks: bool
    ) -> None:
        reason, headers = reply.reason, reply.headers.raw_items()
        if masks:
            reason, headers = masking.masked_head(self.keys, reason, headers)
        self.client.send(type(reply)(status_code=101, reason=reason, headers=headers))
        links = self.client.release(), server.release()
        if not masks:
            return splice(*links)
        from agent_repl.gate.websocket import MaskedFrames

        return splice(*links, MaskedFrames(self.keys).feed)


def _unsummed(headers: Headers) -> Headers:
    """For a body that the gate has changed."""
    return [pair for pair in headers if not pair[0].lower().startswith(b"x-amz-checksum-")]


def gave_up(destination: Host) -> str:
    return (
        f"The client gave up on {destination} while the user was answering a question about it. "
        "The request was not sent: send it again."
    )
