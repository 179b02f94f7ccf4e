"""`keys.json`, which several agents read and change at once."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import replace

from agent_repl.errors import Failure
from agent_repl.json_file import JsonFile
from agent_repl.keys.marks import one_way_mask, stand_in
from agent_repl.keys.tokens import SHORTEST_PASSWORD

if TYPE_CHECKING:
    from agent_repl.hosts import Host


class Key(Struct, frozen=True, omit_defaults=True):
    """A secret, its name, and where it may go. A model `provider`'s key is never for code.

    With no `hosts`, the user is asked at its first use. `in_body` lets the gate put it in a
    request's body. `in_code` hands code the real value.
    """

    name: str
    secret: Annotated[str, Meta(min_length=SHORTEST_PASSWORD)]
    hosts: tuple[str, ...] = ()
    provider: str | None = None
    in_body: bool = False
    in_code: bool = False  # on disk it means every project, as 0.1.0 saved it
    project: str | None = None  # where it was pasted; None is every project
    shared_with: tuple[str, ...] = ()
    handed_to: tuple[str, ...] = ()
    former_names: tuple[str, ...] = ()  # their variables and stand-ins still work
    is_guess: bool = False  # a sentence gave its hosts, so another host is asked about
    as_typed: str = ""  # its escaped form in the URL or file that it came in
    is_common: bool = False  # a plain word: masked only where the text calls it a password
    scheme: str = ""  # the kind of server that a password was pasted for, such as "postgres"
    user: str = ""  # whose password it is, if the paste left no doubt
    verify_tls: bool = False  # the paste asked for the server's certificate to be checked
    in_clear: bool = False  # it may cross a network without verified TLS
    tokens: tuple[tuple[str, str], ...] = ()  # the names and values of those that its host issued
    token_hosts: tuple[str, ...] = ()  # where only those tokens may go
    first_digest: str = ""  # that of the user's own value, once its host has rotated it

    def serves(self, project: str) -> bool:
        return self.project in (None, project) or project in self.shared_with

    def is_for(self, destination: "Host") -> bool:
        return any(_rule(text).covers(destination) for text in self.hosts)

    def called(self, name: str) -> "Key":
        return replace(self, name=name)

    @property
    def is_open(self) -> bool:
        """Whether its use at a new host is put to the user, and not refused."""
        return self.is_guess or not self.hosts

    @property
    def slot(self) -> "Slot":
        return self.project, self.name

    @property
    def spelling(self) -> dict[str, Any]:
        """The fields that describe the secret, and so change with it."""
        fields = ("as_typed", "is_common", "tokens", "first_digest")
        return {field: getattr(self, field) for field in fields}

    @property
    def stand_in(self) -> str:
        return stand_in(self.name)

    @property
    def mark(self) -> str:
        """What replaces it in text: a stand-in only where that would work as the key did."""
        return one_way_mask(self.name) if self.provider or self.in_code else self.stand_in

    @property
    def purpose(self) -> str:
        """For the user, to follow the key's name."""
        if self.provider:
            return f"for the model provider {self.provider}"
        return f"for {', '.join(self.hosts) or 'no host yet: you are asked at its first use'}"

    def __repr__(self) -> str:
        return f"<key {self.name}>"


Slot = tuple[str | None, str]  # a key's project and name
Stored = dict[Slot, Key]


@lru_cache(maxsize=1024)
def _rule(text: str) -> "Host":
    from agent_repl.hosts import parse_host

    return parse_host(text, wildcards=True)


class _Saved(Struct):
    """The contents of `keys.json`."""

    keys: list[Key] = []


class KeyStore:
    """The keys that are saved in the home."""

    def __init__(self, home: Path) -> None:
        self._file = JsonFile(home / "keys.json", _Saved)
        self._path = str(self._file.path)
        self._read: tuple[object, Stored] = (None, {})

    def read(self) -> Stored:
        """The keys, oldest first: the very same dict until the file changes."""
        try:
            status = os.stat(self._path)
            version: object = (status.st_ino, status.st_mtime_ns, status.st_size)
        except FileNotFoundError:
            version = ()
        except OSError as error:
            raise Failure(f"Cannot read {self._path}: {error.strerror}.") from None
        known, keys = self._read
        if version != known:
            keys = {key.slot: key for key in self._file.read().keys} if version else {}
            self._read = (version, keys)
        return keys

    @contextmanager
    def renewing(self, name: str) -> Iterator[None]:
        """Hold this while a refresh token is in use. It may work only once, in one agent."""
        with self.edit():  # if its successor could not be saved, it must not be used up
            pass
        with open(self._file.path.with_name(f"keys.{name}.lock"), "a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    @contextmanager
    def edit(self) -> Iterator[Stored]:
        """Give the latest keys, to change in place. Ask nothing inside: it holds a lock."""
        with self._file.edit() as saved:
            keys = {key.slot: key for key in saved.keys}
            yield keys
            saved.keys = list(keys.values())
        self._read = (None, {})
