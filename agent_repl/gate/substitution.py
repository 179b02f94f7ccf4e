"""Swaps stand-ins for keys, in a request to the host that each key is for."""

import base64
import binascii
import json
import re
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import NamedTuple
from urllib.parse import quote

from msgspec import Struct

from agent_repl.gate.allowed import AllowedHosts
from agent_repl.gate.http_peer import Request, header
from agent_repl.gate.reports import Reports
from agent_repl.hosts import Host
from agent_repl.keys import Key, Keys, issued
from agent_repl.keys.service_accounts import account_in

PLAIN_IN_A_PATH = "/:@!$&'()*+,;="


def is_safe_route(destination: Host, *, secure: bool) -> bool:
    return secure or destination.is_loopback()


class Use(NamedTuple):
    """One stand-in in a request. `key` has its name and value, and is `owner` or a token of it.

    A key that `signs` is not sent. One that is `harmless` may cross plain HTTP.
    """

    key: Key
    owner: Key
    in_body: bool = False
    signs: bool = False
    harmless: bool = False

    @property
    def subject(self) -> Key:
        """The key whose hosts count. A refresh token goes only where its owner does."""
        is_own = self.key is self.owner or self.key.name.startswith(issued.REFRESH)
        return self.owner if is_own else issued.bearer(self.owner)


class Substitution(Struct):
    """The swapping of stand-ins for keys in one request. `granted` has those that may be swapped.

    Any other stand-in is sent as it is, and the model is told why.
    Questions to the user are asked within `waiting()`.
    """

    keys: Keys
    allowed: AllowedHosts
    reports: Reports
    destination: Host
    waiting: Callable[[], AbstractContextManager[None]]
    secure: bool
    asked: bool = False
    withheld: bool = False
    granted: dict[str, Use] = {}

    def reads_body(self) -> bool:
        """Whether there is a key that might go in the body."""
        return any(
            key.is_open or issued.bearer(key).is_for(self.destination)
            for key in self.keys.all()
            if not key.provider
        )

    def uses_in(self, data: bytes) -> list[Use]:
        uses = [Use(key, key) for key in self.keys.keys_in(data)]
        for name in issued.names_in(data):
            if found := issued.find(self.keys.all(), name):
                uses.append(Use(*found))
            elif not self.keys.get(name):
                self.reports.note(f"The token {name} is no longer kept. Ask for another.")
        return uses

    def uses_in_head(self, request: Request) -> list[Use]:
        values = [value for name, value in request.headers if name.lower() != b"host"]
        login = _basic_login(header(request.headers, b"authorization"))
        return self.uses_in(b"\n".join([request.target, login, *values]))

    def settle(self, uses: Iterable[Use]) -> None:
        """Decide on all of the request's stand-ins, with one question at most."""
        uses = [use for use in uses if self._may_be_sent(use)]
        consent, destination = self.keys.consent, self.destination
        subjects = {use.subject.name: use.subject for use in uses}
        in_body = {use.subject.name for use in uses if use.in_body}
        outcome: list[tuple[Key, str | None]] = [(key, None) for key in subjects.values()]
        if not all(consent.is_settled(key, destination, key.name in in_body) for key, _ in outcome):
            self.asked = True
            with self.waiting(), self.allowed.asking:
                outcome = consent.settle(subjects.values(), destination, self.allowed.ask, in_body)
        settled = {key.name: (key, obstacle) for key, obstacle in outcome}
        for use in uses:
            latest, obstacle = settled[use.subject.name]
            if obstacle:
                self.withhold(use.key, obstacle)
            elif use.key is use.owner:
                self.granted[use.key.name] = use._replace(key=latest, owner=latest)
            else:
                self.granted[use.key.name] = use

    def withhold(self, key: Key, obstacle: str) -> None:
        self.withheld = True
        self.reports.note(
            f"{self.destination} got the stand-in of {key.name}, not the key: {obstacle}"
        )

    def swap_all(self, request: Request, *, in_body: bool) -> None:
        path, mark, query = request.target.partition(b"?")
        request.target = self.swap(path, _for_path) + mark + self.swap(query, _for_query)
        request.headers = [(name, self._in_header(name, value)) for name, value in request.headers]
        if in_body and isinstance(request.body, bytes):
            content_type = header(request.headers, b"content-type").lower()
            is_form = b"x-www-form-urlencoded" in content_type
            written = _for_query if is_form else _for_json if b"json" in content_type else str
            request.replace_body(self.swap(request.body, written))

    def swap(self, data: bytes, written: Callable[[str], str] = str) -> bytes:
        for key in (use.key for use in self.granted.values() if not use.signs):
            if (stand_in := key.stand_in.encode()) in data:
                if key.name.startswith(issued.ID):  # code has it with its claims in front
                    data = re.sub(rb"(?<![\w-])eyJ[\w-]++\.[\w-]++\.(?=%b)" % stand_in, b"", data)
                data = data.replace(stand_in, written(key.secret).encode())
        return data

    def _in_header(self, name: bytes, value: bytes) -> bytes:
        if name.lower() == b"authorization" and (login := _basic_login(value)):
            swapped = self.swap(login)
            return value if swapped == login else value[:6] + base64.b64encode(swapped)
        return value if name.lower() == b"host" else self.swap(value)

    def _may_be_sent(self, use: Use) -> bool:
        if not (use.harmless or is_safe_route(self.destination, secure=self.secure)):
            self.withhold(use.key, "a key is never sent over plain HTTP. Use https.")
        elif not use.signs and account_in(use.key.secret):
            self.withhold(use.key, "a service account only signs. Give its JSON to google-auth.")
        else:
            return True
        return False


def _basic_login(authorization: bytes) -> bytes:
    try:
        is_basic = authorization[:6].lower() == b"basic "
        return base64.b64decode(authorization[6:].strip(), validate=True) if is_basic else b""
    except binascii.Error:
        return b""


# Masking must know every form that is written here, because a server may echo it.
def _for_path(secret: str) -> str:
    return secret if quote(secret, safe=PLAIN_IN_A_PATH) == secret else quote(secret)


def _for_query(secret: str) -> str:
    return quote(secret, safe="")


def _for_json(secret: str) -> str:
    return json.dumps(secret)[1:-1]
