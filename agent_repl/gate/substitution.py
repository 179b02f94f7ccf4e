"""Swaps stand-ins for keys, in a request to the host that each key is for."""

import base64
import binascii
import json
from collections.abc import Callable
from contextlib import AbstractContextManager
from urllib.parse import quote

from msgspec import Struct

from agent_repl.gate.allowed import AllowedHosts
from agent_repl.gate.http_peer import Headers
from agent_repl.gate.reports import Reports
from agent_repl.hosts import Host
from agent_repl.keys import Key, Keys

PLAIN_IN_A_PATH = "/:@!$&'()*+,;="


def is_for(key: Key, destination: Host) -> bool:
    return key.is_for(destination)


def is_safe_route(destination: Host, *, secure: bool) -> bool:
    return secure or destination.is_loopback()


class Substitution(Struct):
    """The swapping of stand-ins for keys in one request.

    A stand-in that may not be swapped is sent as it is, and the model is told why.
    Questions to the user are asked within `waiting()`.
    """

    keys: Keys
    allowed: AllowedHosts
    reports: Reports
    destination: Host
    waiting: Callable[[], AbstractContextManager[None]]
    secure: bool
    asked: bool = False
    swapped: bool = False

    def reads_body(self) -> bool:
        """Whether there is a key that might go in the body."""
        return any(
            key.is_open or is_for(key, self.destination)
            for key in self.keys.all()
            if not key.provider
        )

    def in_target(self, target: bytes) -> bytes:
        path, mark, query = target.partition(b"?")
        return self._swap(path, _for_path) + mark + self._swap(query, _for_query)

    def in_headers(self, headers: Headers) -> Headers:
        return [(name, self._in_header(name.lower(), value)) for name, value in headers]

    def in_body(self, body: bytes, content_type: bytes) -> bytes:
        def written(secret: str) -> str:
            if b"x-www-form-urlencoded" in content_type.lower():
                return _for_query(secret)
            return json.dumps(secret)[1:-1] if b"json" in content_type.lower() else secret

        return self._swap(body, written, in_body=True)

    def _in_header(self, name: bytes, value: bytes) -> bytes:
        if name == b"host":
            return value
        if name == b"authorization" and value[:6].lower() == b"basic ":
            try:
                login = base64.b64decode(value[6:].strip(), validate=True)
            except binascii.Error:
                return self._swap(value, str)
            if (swapped := self._swap(login, str)) != login:
                return value[:6] + base64.b64encode(swapped)
        return self._swap(value, str)

    def _swap(self, data: bytes, written: Callable[[str], str], *, in_body: bool = False) -> bytes:
        for key, obstacle in self._settled(self.keys.keys_in(data), in_body=in_body):
            if obstacle:
                self.reports.note(
                    f"{self.destination} got the stand-in of {key.name}, not the key: {obstacle}"
                )
            else:
                data = data.replace(key.stand_in.encode(), written(key.secret).encode())
                self.swapped = True
        return data

    def _settled(self, found: list[Key], *, in_body: bool) -> list[tuple[Key, str | None]]:
        consent, destination = self.keys.consent, self.destination
        if not is_safe_route(destination, secure=self.secure):
            return [(key, "a key is never sent over plain HTTP. Use https.") for key in found]
        if all(consent.is_settled(key, destination, in_body) for key in found):
            return [(key, None) for key in found]
        self.asked = True
        with self.waiting(), self.allowed.asking:
            names = [key.name for key in found if in_body]
            return consent.settle(found, destination, self.allowed.ask, names)


# Masking must know every form that is written here, because a server may echo it.
def _for_path(secret: str) -> str:
    return secret if quote(secret, safe=PLAIN_IN_A_PATH) == secret else quote(secret)


def _for_query(secret: str) -> str:
    return quote(secret, safe="")
