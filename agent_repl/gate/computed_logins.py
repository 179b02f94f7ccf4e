"""Tells from a refused request that code computed its log-in, which a stand-in cannot survive."""

import re

from agent_repl.gate.http_peer import Request, header
from agent_repl.keys.marks import STAND_IN

REFUSALS = (400, 401, 403)
NAMES_A_SIGNATURE = (
    rb"(?:[\w.-]{0,40}(?:signature|hmac|assertion)|(?:[\w.-]{0,40}[_-])?sign?)(?:[_-][\w-]{1,20})?"
)
SIGNATURE_HEADER = re.compile(rb"(?i)%b" % NAMES_A_SIGNATURE)
SIGNATURE_FIELD = re.compile(
    rb"""(?i)(?:\A|[?&"])(%b)(?:=|" ?: ?"|"\r\n\r\n)[\w+/%%.-]{20}""" % NAMES_A_SIGNATURE
)
DIGEST = re.compile(rb"[A-Za-z0-9+/_%-]{20}")
SENT_AS_IT_IS = re.compile(rb"(?i)basic .*|(?:bearer|token|api-?key) +(?!eyJ)[^\s:,]+")
MOST_SEARCHED = 2**16


def computed_part(request: Request, *, trust_url: bool) -> str | None:
    """What in the request looks computed from a key, in words for the model and the user.

    A signature in the URL counts only with `trust_url`: it may be a link that someone else made.
    """
    login = header(request.headers, b"authorization")
    if login[:7].lower() == b"digest ":
        return "Digest authentication"
    if not SENT_AS_IT_IS.fullmatch(login) and _has_digest(login):
        return "the Authorization header"
    for name, value in request.headers:
        if SIGNATURE_HEADER.fullmatch(name) and _has_digest(value):
            return f"the header {name.decode()}"
    body = request.body if isinstance(request.body, bytes) else b""
    for text in (body, request.target) if trust_url else (body,):
        if field := SIGNATURE_FIELD.search(_without_stand_ins(text)):
            return f"the field {field[1].decode()}"
    return None


def _has_digest(value: bytes) -> bool:
    return bool(DIGEST.search(_without_stand_ins(value)))


def _without_stand_ins(text: bytes) -> bytes:
    return re.sub(STAND_IN.encode() + rb"\b", b" ", text[:MOST_SEARCHED])
