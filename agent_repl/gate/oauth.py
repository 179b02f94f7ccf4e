"""Recognises a request for tokens: an OAuth grant, or a log-in to a site or an API."""

import json
import re
from typing import NamedTuple, Self
from urllib.parse import parse_qsl

from agent_repl.gate.http_peer import Request, header, without
from agent_repl.gate.sigv4 import Signature
from agent_repl.keys import Key

LARGEST_MESSAGE = 2**20
TOKEN_PATH = re.compile(
    rb"(?i)[/_.-](?:(?:access|get)?token|oauth2?|(?:log|sign)[_-]?in|auth|authenticate|refresh"
    rb"|session)(?:[_.-][^/]{0,40})?/?\Z"
)
TOKEN_PATH_FOR_GET = re.compile(rb"(?i)/(?:access_?|get)?token/?\Z")
# APIs also make chat sessions and refresh reports.
VAGUE_PATH = re.compile(rb"(?i)(?:refresh|session)[^/]*/?\Z")
# In a form, a query, JSON or XML.
PASSWORD_FIELD = re.compile(rb"(?i)(?:pass(?:word|wd)?|pwd?)(?:%5D)?\W{1,9}standin_")
CREDENTIAL_FIELDS = ("client_id", "client_secret", "refresh_token", "code", "username", "password")
# These do not say whose token it is, and may differ from one request to the next.
INCIDENTAL_HEADERS = (
    *(b"content-length", b"user-agent", b"date", b"traceparent", b"x-request-id"),
    *(b"x-amz-date", b"amz-sdk-invocation-id", b"amz-sdk-request", b"x-goog-api-client"),
)


class SignIn(NamedTuple):
    """A request that may be answered with tokens, as code sent it.

    `fields` are those of its query and its body. A grant is a request in OAuth's own terms.
    If it `is_log_in` beyond doubt, its reply may have a token under any name.
    """

    request: Request
    fields: dict[str, str]
    is_log_in: bool

    @classmethod
    def of(cls, request: Request, signature: Signature | None) -> Self | None:
        body, path = request.body, request.path[-200:]
        if not isinstance(body, bytes) or len(body) > LARGEST_MESSAGE:
            return None
        has_password = request.method in (b"GET", b"POST") and any(
            b"standin_" in part and PASSWORD_FIELD.search(part) for part in (body, request.target)
        )
        if signature:  # any other service's reply is the user's data, whatever its path
            is_one = signature.service == b"sts"
        elif request.method == b"POST":
            is_one = b"grant_type" in body + request.target or bool(TOKEN_PATH.search(path))
        else:
            by_query = b"grant_type=" in request.target
            is_one = request.method == b"GET" and bool(by_query or TOKEN_PATH_FOR_GET.search(path))
        if not (is_one or (has_password and not signature)):
            return None
        headers = without(request.headers, *INCIDENTAL_HEADERS)
        headers = without(headers, b"authorization") if signature else headers
        fields = _form(request.target.partition(b"?")[2]) | _fields(request, body)
        by_path = bool(TOKEN_PATH.search(path))
        has_login = header(headers, b"authorization")[:6].lower() == b"basic "
        is_clear = by_path and (has_login or not VAGUE_PATH.search(path))
        is_log_in = not signature and (has_password or is_clear or "grant_type" in fields)
        found = cls(Request(request.method, request.target, headers, body), fields, is_log_in)
        return found if signature or is_log_in or by_path else None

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
