"""`keys.json`, which several agents read and change at once."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from agent_repl.errors import Failure
from agent_repl.json_file import JsonFile
from agent_repl.keys.marks import one_way_mask, stand_in
from agent_repl.keys.tokens import SHORTEST_KEY


class Key(Struct, frozen=True, omit_defaults=True):
    """A secret, its name, and where it may go. A model `provider`'s key is never for code.

    With no `hosts`, the user is asked at its first use. `in_body` lets the gate put it in a
    request's body. `in_code` hands code the real value.
    """

    name: str
    secret: Annotated[str, Meta(min_length=SHORTEST_KEY)]
    hosts: tuple[str, ...] = ()
    provider: str | None = None
    in_body: bool = False
    in_code: bool = False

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


class _Saved(Struct):
    """The contents of `keys.json`."""

    keys: list[Key] = []


class KeyStore:
    """The keys that are saved in the home."""

    def __init__(self, home: Path) -> None:
        self._file = JsonFile(home / "keys.json", _Saved)
        self._path = str(self._file.path)
        self._read: tuple[object, dict[str, Key]] = (None, {})

    def read(self) -> dict[str, Key]:
        """The keys by name, oldest first: the very same dict until the file changes."""
        try:
            status = os.stat(self._path)
            version: object = (status.st_ino, status.st_mtime_ns, status.st_size)
        except FileNotFoundError:
            version = ()
        except OSError as error:
            raise Failure(f"Cannot read {self._path}: {error.strerror}.") from None
        known, keys = self._read
        if version != known:
            keys = {key.name: key for key in self._file.read().keys} if version else {}
            self._read = (version, keys)
        return keys

    @contextmanager
    def edit(self) -> Iterator[dict[str, Key]]:
        """Give the latest keys, to change in place. Ask nothing inside: it holds a lock."""
        with self._file.edit() as saved:
            keys = {key.name: key for key in saved.keys}
            yield keys
            saved.keys = list(keys.values())
        self._read = (None, {})
