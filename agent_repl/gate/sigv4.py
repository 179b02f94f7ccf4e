"""Signs again a request that code signed with the stand-in of an AWS key (Signature Version 4).

The client's own signature shows which stand-in it took for the secret, and how it spelt the path
and the query for signing. So keys need no pairing, and services no table of their habits.
"""

import hashlib
import hmac
import posixpath
import re
from collections.abc import Callable, Iterable
from itertools import product
from typing import NamedTuple, Self
from urllib.parse import quote, unquote_to_bytes

from agent_repl.gate.http_peer import Request, header
from agent_repl.keys import Key

ALGORITHM = b"AWS4-HMAC-SHA256"
AUTHORIZATION = re.compile(
    ALGORITHM + rb" +Credential=([^, ]+), *SignedHeaders=([^, ]+), *Signature=(\w+) *"
)
CREDENTIAL = re.compile(rb"(.+)/(\d{8}/[^/]*/([^/]+)/aws4_request)")
IN_QUERY = (b"X-Amz-Credential", b"X-Amz-SignedHeaders", b"X-Amz-Signature")
SESSION_TOKEN = b"X-Amz-Security-Token"
UNSIGNED = b"UNSIGNED-PAYLOAD"
MOST_SIGNED_HEADERS = 200

Spelling = Callable[[bytes], bytes]


class Signature(NamedTuple):
    """What a request says of its signature: in its `Authorization` header, or if `presigned`,
    in its query.
    """

    key_id: bytes
    scope: bytes
    service: bytes
    signed_headers: bytes
    value: bytes
    time: bytes
    session_token: bytes
    presigned: bool

    @classmethod
    def of(cls, request: Request) -> Self | None:
        in_header = AUTHORIZATION.fullmatch(header(request.headers, b"authorization"))
        if in_header:
            credential, names, value = in_header.groups()
            time = header(request.headers, b"x-amz-date") or _date_header(request)
            token = header(request.headers, SESSION_TOKEN.lower())
        elif ALGORITHM in request.target:
            query = {name: unquote_to_bytes(value) for name, value in _query(request.target)}
            credential, names, value = (query.get(name, b"") for name in IN_QUERY)
            time, token = query.get(b"X-Amz-Date", b""), query.get(SESSION_TOKEN, b"")
        else:
            return None
        parts = CREDENTIAL.fullmatch(credential)
        if not parts or names.count(b";") >= MOST_SIGNED_HEADERS:
            return None
        return cls(parts[1], parts[2], parts[3], names, value, time, token, not in_header)

    def stated_hash(self, request: Request) -> bytes:
        """What stands for the body in the signature. If nothing does, the body must be hashed."""
        unsigned = UNSIGNED if self.presigned and self.service.startswith(b"s3") else b""
        return header(request.headers, b"x-amz-content-sha256") or unsigned

    def signs_each_chunk(self, request: Request) -> bool:
        return self.stated_hash(request).startswith(b"STREAMING-AWS4-")


class Signer(NamedTuple):
    """The key with whose stand-in a request was signed, and the way in which it was."""

    key: Key
    signature: Signature
    body_hash: bytes
    spell_path: Spelling
    spell_query: Spelling

    @classmethod
    def find(
        cls, request: Request, signature: Signature, keys: Iterable[tuple[Key, str]]
    ) -> Self | None:
        """Each key comes with what code has for it."""
        body = request.body if isinstance(request.body, bytes) else b""
        body_hash = signature.stated_hash(request) or _sha256(body)
        paths: list[Spelling] = [bytes, _encoded_twice, _path_encoded]
        queries: list[Spelling] = [bytes, _query_encoded]
        for spell_path, spell_query, (key, secret) in product(paths, queries, keys):
            signer = cls(key, signature, body_hash, spell_path, spell_query)
            if signer._compute(request, secret) == signature.value:
                return signer
        return None

    def sign(self, request: Request, secret: str, swap: Callable[[bytes], bytes]) -> None:
        """Change the request in place. `swap` gives the real key id and session token."""
        old, present = self.signature, {name.lower() for name, _value in request.headers}
        credential, token = swap(old.key_id) + b"/" + old.scope, swap(old.session_token)
        names = b";".join(name for name in old.signed_headers.split(b";") if name in present)
        signer = self._replace(signature=old._replace(signed_headers=names))
        if old.presigned:
            _set_in_query(request, {IN_QUERY[0]: credential, IN_QUERY[1]: names})
            _set_in_query(request, {SESSION_TOKEN: token})
            _set_in_query(request, {IN_QUERY[2]: signer._compute(request, secret)})
        else:
            _set_header(request, SESSION_TOKEN, token)
            parts = ALGORITHM, credential, names, signer._compute(request, secret)
            value = b"%b Credential=%b, SignedHeaders=%b, Signature=%b" % parts
            _set_header(request, b"Authorization", value)

    def _compute(self, request: Request, secret: str) -> bytes:
        signature = self.signature
        query = sorted(
            (self.spell_query(name), self.spell_query(value))
            for name, value in _query(request.target)
            if name != b"X-Amz-Signature"
        )
        values: dict[bytes, list[bytes]] = {}
        for name, value in request.headers:
            values.setdefault(name.lower(), []).append(b" ".join(value.split()))
        canonical = (
            request.method,
            self.spell_path(request.path),
            b"&".join(map(b"=".join, query)),
            *(
                name + b":" + b",".join(values.get(name, ()))
                for name in dict.fromkeys(signature.signed_headers.split(b";"))
            ),
            b"",
            signature.signed_headers,
            self.body_hash,
        )
        text = ALGORITHM, signature.time, signature.scope, _sha256(b"\n".join(canonical))
        digest = b"AWS4" + secret.encode()
        for part in (*signature.scope.split(b"/"), b"\n".join(text)):
            digest = hmac.digest(digest, part, "sha256")
        return digest.hex().encode()


def _sha256(data: bytes) -> bytes:
    return hashlib.sha256(data).hexdigest().encode()


def _date_header(request: Request) -> bytes:
    from email.utils import parsedate

    parts = parsedate(header(request.headers, b"date").decode("latin-1"))
    return b"%04d%02d%02dT%02d%02d%02dZ" % parts[:6] if parts else b""


def _query(target: bytes) -> list[tuple[bytes, bytes]]:
    return [pair.partition(b"=")[::2] for pair in target.partition(b"?")[2].split(b"&") if pair]


def _encoded_twice(path: bytes) -> bytes:
    """As every service but S3 has it."""
    normal = b"/" + posixpath.normpath(path).lstrip(b"/")
    ending = b"/" if path.endswith(b"/") and normal != b"/" else b""
    return quote(normal + ending).encode()


def _path_encoded(path: bytes) -> bytes:
    return quote(unquote_to_bytes(path)).encode()


def _query_encoded(part: bytes) -> bytes:
    return quote(unquote_to_bytes(part.replace(b"+", b" ")), safe="").encode()


def _set_header(request: Request, wanted: bytes, new: bytes) -> None:
    request.headers = [
        (name, new if name.lower() == wanted.lower() else value) for name, value in request.headers
    ]


def _set_in_query(request: Request, new: dict[bytes, bytes]) -> None:
    pairs = (
        (name, quote(new[name], safe="").encode() if name in new else value)
        for name, value in _query(request.target)
    )
    request.target = request.path + b"?" + b"&".join(map(b"=".join, pairs))
