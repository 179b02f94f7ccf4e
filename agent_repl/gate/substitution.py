"""Swaps stand-ins for keys, in a request to the host that each key is for."""

import base64
import binascii
import json
from collections.abc import Callable
from contextlib import AbstractContextManager
from urllib.parse import quote

from msgspec import Struct

from agent_repl.gate.allowed import AllowedHosts, rule, rule_for
from agent_repl.gate.http_peer import Headers
from agent_repl.gate.reports import Reports
from agent_repl.hosts import Host
from agent_repl.keys import Key, Keys
from agent_repl.user import YES_OR_NO, Question

PLAIN_IN_A_PATH = "/:@!$&'()*+,;="


def is_for(key: Key, destination: Host) -> bool:
    return any(rule(text).covers(destination) for text in key.hosts)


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
            not key.hosts or is_for(key, self.destination)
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
        for key in self.keys.keys_in(data):
            if obstacle := self._obstacle(key, in_body=in_body):
                self.reports.note(
                    f"{self.destination} got the stand-in of {key.name}, not the key: {obstacle}"
                )
            else:
                data = data.replace(key.stand_in.encode(), written(key.secret).encode())
                self.swapped = True
        return data

    def _obstacle(self, key: Key, *, in_body: bool) -> str | None:
        destination, wanted = self.destination, rule_for(self.destination)
        if not is_safe_route(destination, secure=self.secure):
            return "a key is never sent over plain HTTP. Use https."
        if not key.hosts or (in_body and not key.in_body):
            key = self._consult(key, wanted, in_body=in_body)
        if not key.hosts:
            return (
                "the user has not said which host it is for. "
                f"They can, with /keys bind {key.name} {wanted}"
            )
        if not is_for(key, destination):
            return f"it is only for {', '.join(key.hosts)}."
        if in_body and not key.in_body:
            return (
                "the user has not agreed to its going in a request's body. Put it in a header, "
                f"or they can agree with /keys body {key.name}"
            )
        return None

    def _consult(self, key: Key, wanted: Host, *, in_body: bool) -> Key:
        keys, self.asked = self.keys, True
        with self.waiting(), self.allowed.asking:
            key = keys.get(key.name) or key  # another request may have asked meanwhile
            if not key.hosts and self._agrees(f"Is the key {key.name} for {wanted}?"):
                key = keys.bind(key.name, str(wanted))
            if in_body and not key.in_body and is_for(key, self.destination):
                question = f"Let {key.name} go in the body of requests to {wanted}?"
                if self._agrees(question, "A service may store or publish what a body holds."):
                    key = keys.update(key.name, in_body=True)
        return key

    def _agrees(self, question: str, detail: str = "") -> bool:
        return self.allowed.ask(Question(question, YES_OR_NO, detail=detail)) == "yes"


# Masking must know every form that is written here, because a server may echo it.
def _for_path(secret: str) -> str:
    return secret if quote(secret, safe=PLAIN_IN_A_PATH) == secret else quote(secret)


def _for_query(secret: str) -> str:
    return quote(secret, safe="")
