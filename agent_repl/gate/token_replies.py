"""Finds the tokens in the reply to a log-in, and puts stand-ins in their place."""

import json
import re
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import unquote

from agent_repl.gate.http_peer import Headers
from agent_repl.keys.issued import ID, REFRESH, token_name
from agent_repl.keys.marks import stand_in
from agent_repl.keys.tokens import is_wordy, looks_random

# The usual fields, in lower case and with no signs, and what each holds.
KINDS = {
    **dict.fromkeys((b"accesstoken", b"access", b"token", b"authtoken", b"jwt"), "ACCESS_TOKEN"),
    **dict.fromkeys((b"refreshtoken", b"refresh"), REFRESH),
    b"idtoken": ID,
    b"accesskeyid": "ACCESS_KEY_ID",
    b"secretaccesskey": "SECRET_ACCESS_KEY",
    b"sessiontoken": "SESSION_TOKEN",
}
UNUSUAL = "TOKEN"
# Names of other fields, headers and cookies. One that is public gives no access, and code may
# have to compute with it, or to send it in a form.
NAMES_A_SESSION = re.compile(rb"(?i)token|sess|sid\Z|auth(?!or(?!iz))|jwt|bearer|ticket")
NAMES_A_SECRET = re.compile(NAMES_A_SESSION.pattern + rb"|secret|credential|key\Z")
IS_PUBLIC = re.compile(
    rb"(?i)[cx]srf|forgery|verification|nonce|salt|challenge|public|publishable|signature|state"
    rb"|hash|etag|cursor|page|request|trace|correlation|version|avatar|image|username"
    rb"|\A(?:sub\Z|jti|awsalb|_ga|_gid|__cf)"
)
NAMES_AN_ID = re.compile(rb"(?i)id\Z")
LONGEST_ID = 40

_NAME, _SCHEME = rb"(?P<name>[\w:.-]{1,60}+)", rb"(?:(?i:bearer|token|jwt) )?"
_VALUE = rb"(?P<value>[!#-~]{8,65536}+)"
JSON_FIELD = re.compile(rb'"%b"\s{0,99}:\s{0,99}"%b%b"' % (_NAME, _SCHEME, _VALUE))
XML_FIELD = re.compile(rb"<%b>\s{0,99}(?P<value>[!-;=-~]{8,65536}+)\s{0,99}<" % _NAME)
FORM_FIELD = re.compile(rb"(?:\A|&)%b=(?P<value>[!-%%'-~]{8,65536}+)" % _NAME)
WHOLE_BODY = re.compile(rb'\A(?P<name>)"?(?P<value>[\w+/.~-]{16,65536}+=?=?)"?\s*\Z')
WEB_PAGE = re.compile(rb"(?i)<(?:!doctype )?html")
HEADER = re.compile(_SCHEME + _VALUE + rb"\Z")
COOKIE = re.compile(rb'(?P<name>[^\s=;]{1,99})="?(?P<value>[!#-:<-~]{16,8192}+)"?(?:;|\Z)')
HTTP_ONLY = re.compile(rb"(?i); ?httponly\b")
JWT_CLAIMS = re.compile(rb"eyJ[\w-]{1,4096}+\.[\w-]{1,65536}+\.")


class _Field(NamedTuple):
    """A field of a reply. `name` is in lower case and has no signs, and `value` is decoded."""

    name: bytes
    value: str
    match: re.Match[bytes]

    @property
    def usual_kind(self) -> str | None:
        is_vague = self.name in (b"access", b"refresh")  # these may hold a role or a time
        is_word = is_vague and (len(self.value) < 32 or is_wordy(self.value))
        return None if is_word else KINDS.get(self.name)


def take_tokens(
    reply: bytes,
    identity: bytes,
    renewed: str = "",
    *,
    only_that: bool = False,
    may_be_token: Callable[[str], bool] | None = None,
) -> tuple[bytes, dict[str, str]]:
    """The reply with stand-ins in place of its tokens, and those tokens by name.

    A new refresh token takes the name `renewed`, that of the one which the request used up.
    With `only_that`, the other tokens stay. With `may_be_token`, fields of any name are judged.
    """
    fields = _fields(reply)
    unusual = _unusual(fields, may_be_token) if may_be_token else set()
    names: dict[str, str] = {}
    seen: Counter[str] = Counter()
    parts: list[bytes] = []
    end = 0
    for field in fields:
        kind, token = field.usual_kind, field.value
        if not kind and field in unusual:
            kind = REFRESH if b"refresh" in field.name else UNUSUAL
        if not kind:
            continue
        if token not in names:
            is_rotation = renewed and kind == REFRESH and not seen[kind]
            if only_that and not is_rotation:
                continue
            which = field.name if kind == UNUSUAL else b"%d" % seen[kind]
            names[token] = renewed if is_rotation else token_name(kind, which + b" " + identity)
            seen[kind] += 1
        # Clients read an ID token's claims, which are no secret without its signature.
        claims = JWT_CLAIMS.match(token.encode()) if kind == ID else None
        written = (claims[0] if claims else b"") + stand_in(names[token]).encode()
        parts += reply[end : field.match.start("value")], written
        end = field.match.end("value")
    return b"".join([*parts, reply[end:]]), {name: token for token, name in names.items()}


def _fields(reply: bytes) -> list[_Field]:
    if whole := WHOLE_BODY.match(reply):
        return [_Field(b"", whole["value"].decode(), whole)]
    start = reply.lstrip(b"\xef\xbb\xbf \t\r\n")
    syntax = {b"{": JSON_FIELD, b"[": JSON_FIELD, b"<": XML_FIELD}.get(start[:1], FORM_FIELD)
    return [
        _Field(re.sub(rb".*:|[_.-]", b"", match["name"].lower()), value, match)
        for match in (() if WEB_PAGE.match(start) else syntax.finditer(reply))
        if (value := _decoded(match["value"], syntax))
    ]


def _unusual(fields: list[_Field], may_be_token: Callable[[str], bool]) -> set[_Field]:
    """The random values that are named like secrets. If no field is, any that is not an id.

    A name that occurs more than once is that of a column in a list of records.
    """
    counts = Counter(field.name for field in fields)
    random = {
        field
        for field in fields
        if counts[field.name] == 1
        and not IS_PUBLIC.search(field.name)
        and _is_random(field.value)
        and may_be_token(field.value)
    }
    named = {field for field in random if NAMES_A_SECRET.search(field.name)}
    if named or any(field.usual_kind for field in fields):
        return named
    return {
        field
        for field in random
        if not NAMES_AN_ID.search(field.name)
        or len(field.value) > LONGEST_ID
        or field.match.string.count(b":") == 1  # a log-in that gives nothing else gives a session
    }


def take_from_headers(
    headers: Headers, name_for: Callable[[bytes, str], str | None], *, is_log_in: bool
) -> tuple[Headers, dict[str, str]]:
    """A reply's headers with stand-ins for the sessions that they hold, and those by name.

    `name_for` is given a cookie's or header's name and value. It names the token, or leaves it.
    """
    kept, tokens = [], {}
    for field, text in headers:
        is_cookie = field.lower() == b"set-cookie"
        may_hold_one = is_cookie or (is_log_in and NAMES_A_SESSION.search(field))
        if may_hold_one and (match := (COOKIE if is_cookie else HEADER).match(text)):
            label, value = match["name"] if is_cookie else field, match["value"].decode()
            is_session = not IS_PUBLIC.search(label) and _is_random(value)
            # A page's own scripts cannot read an HttpOnly cookie, so no client needs its value.
            if (is_session or HTTP_ONLY.search(text)) and (name := name_for(label, value)):
                tokens[name] = value
                start, end = match.span("value")
                text = text[:start] + stand_in(name).encode() + text[end:]
        kept.append((field, text))
    return kept, tokens


def sessions_in(cookies: bytes) -> dict[bytes, str]:
    """The sessions in a request's Cookie header, by their cookies' names."""
    found = {match["name"]: match["value"].decode() for match in COOKIE.finditer(cookies)}
    return {
        name: value
        for name, value in found.items()
        if NAMES_A_SESSION.search(name) and not IS_PUBLIC.search(name) and _is_random(value)
    }


def _is_random(value: str) -> bool:
    is_time = re.match(r"\d{4}-\d\d-\d\d", value)
    return (
        looks_random(value[:256]) and not is_time and not re.search(r"@.*\.[a-z]+\Z", value[-99:])
    )


def _decoded(value: bytes, syntax: re.Pattern[bytes]) -> str:
    """Empty if it is not a token."""
    text = value.decode()
    try:
        if syntax is JSON_FIELD:
            text = json.loads(f'"{text}"')
    except ValueError:
        return ""
    text = unquote(text) if syntax is FORM_FIELD else text
    return text if len(text) >= 8 and text.isascii() and text.isprintable() else ""
