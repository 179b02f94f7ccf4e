"""Recognises a request for tokens, and turns the tokens in its reply into stand-ins."""

import json
import re
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple, Self
from urllib.parse import parse_qsl, unquote

from agent_repl.gate.http_peer import Headers, Request, header, without
from agent_repl.gate.sigv4 import Signature
from agent_repl.keys import Key
from agent_repl.keys.issued import ID, REFRESH, token_name
from agent_repl.keys.marks import stand_in
from agent_repl.keys.tokens import is_wordy

LARGEST_MESSAGE = 2**20
TOKEN_PATH = re.compile(
    rb"(?i)[/_.-](?:(?:access|get)?token|oauth2?|(?:log|sign)[_-]?in|auth|authenticate|refresh"
    rb"|session)(?:[_.-][^/]{0,40})?/?\Z"
)
TOKEN_PATH_FOR_GET = re.compile(rb"(?i)/(?:access_?|get)?token/?\Z")
CREDENTIAL_FIELDS = ("client_id", "client_secret", "refresh_token", "code", "username", "password")
# These do not say whose token it is, and may differ from one request to the next.
INCIDENTAL_HEADERS = (
    *(b"content-length", b"user-agent", b"date", b"traceparent", b"x-request-id"),
    *(b"x-amz-date", b"amz-sdk-invocation-id", b"amz-sdk-request", b"x-goog-api-client"),
)
# A reply's fields, in lower case and with no "_", and what each holds.
KINDS = {
    **dict.fromkeys((b"accesstoken", b"access", b"token", b"authtoken", b"jwt"), "ACCESS_TOKEN"),
    **dict.fromkeys((b"refreshtoken", b"refresh"), REFRESH),
    b"idtoken": ID,
    b"accesskeyid": "ACCESS_KEY_ID",
    b"secretaccesskey": "SECRET_ACCESS_KEY",
    b"sessiontoken": "SESSION_TOKEN",
}
_NAME, _VALUE = rb"(\w{3,20})", rb"([!#-~]{8,65536}+)"
JSON_FIELD = re.compile(rb'"%b"\s{0,99}:\s{0,99}"%b"' % (_NAME, _VALUE))
XML_FIELD = re.compile(rb"<%b>\s{0,99}([!-;=-~]{8,65536}+)\s{0,99}<" % _NAME)
FORM_FIELD = re.compile(rb"(?:\A|&)%b=([!-%%'-~]{8,65536}+)" % _NAME)
# A page's own scripts cannot read an HttpOnly cookie, so no client needs its value.
SESSION_COOKIE = re.compile(rb"(?i)([^\s=;]{1,99})=([!#-:<-~]{16,8192}+)(?=.*; ?httponly\b)(?=;)")
JWT_CLAIMS = re.compile(rb"eyJ[\w-]{1,4096}+\.[\w-]{1,65536}+\.")


class SignIn(NamedTuple):
    """A request that may be answered with tokens, as code sent it.

    `fields` are those of its query and its body. A grant is a request in OAuth's own terms.
    """

    request: Request
    fields: dict[str, str]

    @classmethod
    def of(cls, request: Request, signature: Signature | None) -> Self | None:
        body, path = request.body, request.path[-200:]
        if not isinstance(body, bytes) or len(body) > LARGEST_MESSAGE:
            return None
        if signature:  # any other service's reply is the user's data, whatever its path
            is_one = signature.service == b"sts"
        elif request.method == b"POST":
            is_one = b"grant_type" in body + request.target or bool(TOKEN_PATH.search(path))
        else:
            by_query = b"grant_type=" in request.target
            is_one = request.method == b"GET" and bool(by_query or TOKEN_PATH_FOR_GET.search(path))
        if not is_one:
            return None
        headers = without(request.headers, *INCIDENTAL_HEADERS)
        headers = without(headers, b"authorization") if signature else headers
        fields = _form(request.target.partition(b"?")[2]) | _fields(request, body)
        found = cls(Request(request.method, request.target, headers, body), fields)
        return found if signature or found.is_grant or TOKEN_PATH.search(path) else None

    @property
    def is_grant(self) -> bool:
        return "grant_type" in self.fields

    def field(self, name: str) -> bytes:
        return self.fields.get(name, "").encode(errors="replace")

    def is_credential(self, key: Key) -> bool:
        """Whether the body has the key only where OAuth puts it, which no server publishes."""
        if not (self.is_grant and TOKEN_PATH.search(self.request.path[-200:])):
            return False
        assert isinstance(self.request.body, bytes)
        fields = _fields(self.request, self.request.body)
        in_fields = [fields.get(name) for name in CREDENTIAL_FIELDS].count(key.stand_in)
        return self.request.body.count(key.stand_in.encode()) == in_fields

    def identity(self, claims: bytes = b"") -> bytes:
        """What is the same each time that code asks for the same token. `claims` are its JWT's."""
        request, body = self.request, self.request.body
        assert isinstance(body, bytes)
        for name in ("client_assertion", "assertion") if claims else ("client_assertion",):
            body = body.replace(self.field(name), b"")
        return repr((request.target, sorted(request.headers), body, claims)).encode()


def _fields(request: Request, body: bytes) -> dict[str, str]:
    content_type = header(request.headers, b"content-type").lower()
    if b"json" not in content_type:
        return _form(body) if b"x-www-form-urlencoded" in content_type else {}
    try:
        fields = json.loads(body)
    except (ValueError, RecursionError):
        return {}
    items = fields.items() if isinstance(fields, dict) else ()
    return {name: value for name, value in items if isinstance(value, str)}


def _form(text: bytes) -> dict[str, str]:
    return dict(parse_qsl(text.decode("latin-1")))


def take_tokens(
    reply: bytes, identity: bytes, renewed: str = "", *, only_that: bool = False
) -> tuple[bytes, dict[str, str]]:
    """The reply with stand-ins in place of its tokens, and those tokens by name.

    A new refresh token takes the name `renewed`, that of the one which the request used up.
    With `only_that`, the other tokens stay.
    """
    opening = reply.lstrip(b"\xef\xbb\xbf \t\r\n")[:1]
    field = {b"{": JSON_FIELD, b"[": JSON_FIELD, b"<": XML_FIELD}.get(opening, FORM_FIELD)
    names: dict[str, str] = {}
    seen: Counter[str] = Counter()

    def replaced(match: re.Match[bytes]) -> bytes:
        kind = KINDS.get(match[1].lower().replace(b"_", b""))
        token = _decoded(match[2], field) if kind else ""
        is_vague = match[1] in (b"access", b"refresh")  # these may hold a role or a time
        if not (kind and token) or (is_vague and (len(token) < 32 or is_wordy(token))):
            return match[0]
        if token not in names:
            is_rotation = renewed and kind == REFRESH and not seen[kind]
            if only_that and not is_rotation:
                return match[0]
            name = token_name(kind, b"%d %b" % (seen[kind], identity))
            names[token] = renewed if is_rotation else name
            seen[kind] += 1
        # Clients read an ID token's claims, which are no secret without its signature.
        claims = JWT_CLAIMS.match(token.encode()) if kind == ID else None
        written = (claims[0] if claims else b"") + stand_in(names[token]).encode()
        return reply[match.start() : match.start(2)] + written + reply[match.end(2) : match.end()]

    return field.sub(replaced, reply), {name: token for token, name in names.items()}


def take_cookies(
    headers: Headers, name_for: Callable[[bytes], str | None]
) -> tuple[Headers, dict[str, str]]:
    """A reply's headers with stand-ins for its session cookies, and those cookies by name.

    `name_for` gives the token's name for a cookie's, or None to leave that cookie.
    """
    kept, tokens = [], {}
    for field, value in headers:
        cookie = SESSION_COOKIE.match(value) if field.lower() == b"set-cookie" else None
        if cookie and (name := name_for(cookie[1])):
            tokens[name] = cookie[2].decode()
            value = b"%b=%b%b" % (cookie[1], stand_in(name).encode(), value[cookie.end() :])
        kept.append((field, value))
    return kept, tokens


def _decoded(value: bytes, field: re.Pattern[bytes]) -> str:
    """Empty if it is not a token."""
    text = value.decode()
    try:
        if field is JSON_FIELD:
            text = json.loads(f'"{text}"')
    except ValueError:
        return ""
    text = unquote(text) if field is FORM_FIELD else text
    return text if len(text) >= 8 and text.isascii() and text.isprintable() else ""
