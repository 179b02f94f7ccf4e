"""The user's keys: what is stored, what code and the gate get of them, and their masking."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import replace as changed

from agent_repl.errors import Failure
from agent_repl.keys.known_values import KnownValues
from agent_repl.keys.marks import LONGEST_NAME, STAND_IN_PREFIX, one_way_mask
from agent_repl.keys.masking import ByteStream, Masker, TextStream
from agent_repl.keys.services import BY_NAME, OFFERED_VARIABLES, PROVIDER_VARIABLES
from agent_repl.keys.store import Key, KeyStore
from agent_repl.keys.tokens import SHORTEST_KEY, Found, is_placeholder, pattern
from agent_repl.keys.validation import check_hosts, check_name, clean_secret
from agent_repl.user import User, confirm

T = TypeVar("T")
SHORTEST_IN_ENVIRONMENT = 8  # local servers are given keys such as "x" and "none"
_LITERAL_WITH_A_DIGIT = r"""["']((?=[^\s"']{0,99}\d)[^\s"']{6,200}+)(?=["'])"""


class _View:
    """The keys and their search tables, for one version of the store. Threads can share it."""

    def __init__(self, stored: dict[str, Key], offered: dict[str, Key], masked: list[Key]) -> None:
        self.stored = stored
        self.keys = offered | stored
        self.for_code = [key for key in self.keys.values() if not key.provider]
        self.environment = {
            key.name: key.secret if key.in_code else key.stand_in for key in self.for_code
        }
        # Of two keys with one value, the one that code can use comes last, and so gives the mark.
        marks = [(key, one_way_mask(key.name)) for key in masked]
        marks += ((key, key.mark) for key in (*self.keys.values(), *self.for_code))
        self.values = KnownValues(marks)


class Keyring:
    """The keys that are stored or in the environment. Any thread may call any method.

    `notify` tells the user of a key that was stored. `not_keys` are tokens that look like keys but
    are known not to be, and `pasted_providers` the providers whose keys the user has just pasted.
    """

    def __init__(
        self,
        home: Path,
        user: User,
        notify: Callable[[str], object] = lambda _text: None,
    ) -> None:
        self.user = user
        self.notify = notify
        self.pasted_providers: list[str] = []
        self.not_keys: set[str] = set()
        # Possible keys in the user's own code. The cell runs with them, and all else masks them.
        self.run_as_typed: set[str] = set()
        self._store = KeyStore(home)
        self._offered = {key.name: key for key in _in_environment(OFFERED_VARIABLES)}
        # Every key seen so far stays masked: one that is replaced or removed may still work.
        self._masked: dict[str, Key] = {}
        self._hide([*self._offered.values(), *_in_environment(PROVIDER_VARIABLES)])
        self._last: _View | None = None

    def all(self) -> list[Key]:
        return list(self._view().keys.values())

    def get(self, name: str) -> Key | None:
        return self._view().keys.get(name)

    def secret_for(self, host: str) -> str | None:
        keys = sorted(self.all(), key=lambda key: not key.provider)
        return next((key.secret for key in keys if host in key.hosts), None)

    def environment(self) -> dict[str, str]:
        """What code finds in `os.environ`. Do not change the result."""
        return self._view().environment

    def keys_in(self, data: str | bytes) -> list[Key]:
        """The keys whose stand-ins are in this part of a request."""
        text = data if isinstance(data, str) else str(data, "latin-1")
        if STAND_IN_PREFIX not in text:
            return []
        return [key for key in self._view().for_code if key.stand_in in text]

    def allowed_hosts(self) -> list[str]:
        return [host for key in self._view().for_code for host in key.hosts]

    def listing(self) -> str:
        """The keys' names, stand-ins and hosts, as the model is told of them."""
        lines = [
            f"- {key.name} = {'the real key' if key.in_code else key.stand_in}"
            + (f", for {', '.join(key.hosts)}" if key.hosts else "")
            for key in self._view().for_code
        ]
        return "\n".join(["The user's keys, in os.environ:", *lines]) if lines else ""

    def is_stored(self, key: Key) -> bool:
        """Whether the key is in `keys.json`. If not, it comes from the environment."""
        return key.name in self._view().stored

    def note_public(self, code: str) -> None:
        """Stop masking the key-like literals in a cell's code, such as a sample password.

        The transcript and the model have that code already, so a mask would hide nothing.
        """
        if len(code) >= SHORTEST_KEY:
            self._count_as_not_keys(self.masker().find(code))
            self.not_keys.update(pattern(_LITERAL_WITH_A_DIGIT).findall(code))

    def is_still_public(self, recorded: object) -> bool:
        """Whether data from a transcript holds none of the stored keys.

        Masking let it pass when it was recorded, so what only looks like a key in it is not one.
        """
        found = self.masker().find_in_data(recorded)
        self._count_as_not_keys(found)
        return not any(key.mark for key in found)

    def mask(self, text: str) -> str:
        return self.masker().mask(text)

    def mask_data(self, value: T) -> T:
        masked: T = self.masker().mask_data(value)
        return masked

    def mask_bytes(self, data: bytes) -> bytes:
        """Mask the stored keys only, as `byte_stream` does."""
        return self.masker(by_shape=False).mask(str(data, "latin-1")).encode("latin-1")

    def stream(self) -> TextStream:
        """A masker for text that arrives in pieces, such as a cell's output."""
        return TextStream(self.masker)

    def byte_stream(self) -> ByteStream:
        """A masker for a server's reply. It masks only stored keys: code may need other tokens."""
        return ByteStream(lambda: self.masker(by_shape=False))

    def hide_if_key(self, name: str, value: str) -> None:
        """If this variable or header holds a key, mask that from now on. Nothing is stored."""
        for found in self.masker().find(f'{name.upper()}="{value}"'):
            if not found.mark:
                self.hide(Key(name, found.secret))

    def hide(self, key: Key) -> None:
        """Mask it from now on, and do not store it."""
        self._hide([key])
        self._last = None

    def masker(self, *, by_shape: bool = True) -> Masker:
        try:
            view = self._view()
        except Failure:  # a damaged store: no cell runs, but the error's text must still be masked
            view = self._last or self._view_of({})
        return Masker(view.values, self.not_keys, by_shape=by_shape)

    def add(
        self,
        name: str,
        secret: str,
        hosts: Iterable[str],
        provider: str | None = None,
        *,
        replace: bool = False,
    ) -> Key:
        """Check and store a key. If it may not replace another, it gets a name of its own."""
        key = Key(check_name(name), clean_secret(secret, name), check_hosts(hosts), provider)
        return self.store(key, replace=replace)

    def store(self, key: Key, *, ask: bool = True, replace: bool = False) -> Key:
        old = self.get(key.name)
        if old and old.secret != key.secret and ask and not replace:
            question = (
                f"There is already a key called {key.name}. Replace it? If not, both are kept."
            )
            replace = confirm(self.user, question)
        with self._store.edit() as stored:
            key = _with_free_name(key, self._offered | stored, old if replace else None)
            stored[key.name] = key
        return key

    def update(self, name: str, **changes: Any) -> Key:
        """Change some fields of a key that code may use."""
        return self._change(name, lambda key: changed(key, **changes))

    def bind(self, name: str, host: str) -> Key:
        return self._change(name, lambda key: changed(key, hosts=check_hosts([*key.hosts, host])))

    def unbind(self, name: str, host: str) -> Key:
        key, (host,) = self._for_code(name), check_hosts([host])
        if host not in key.hosts:
            raise Failure(f"{key.name} is not for {host}. It is {key.purpose}.")
        return self.update(name, hosts=tuple(other for other in key.hosts if other != host))

    def remove(self, name: str) -> None:
        if not self.is_stored(self.named(name)):
            raise Failure(f"{name} comes from the environment. Unset it there.")
        with self._store.edit() as stored:
            stored.pop(name, None)

    def named(self, name: str) -> Key:
        if key := self.get(check_name(name)):
            return key
        raise Failure(f"There is no key called {name}. `keys list` shows them.")

    def _for_code(self, name: str) -> Key:
        key = self.named(name)
        if key.provider:
            raise Failure(
                f"{name} is a model provider's key, which code never gets. "
                "To give code such a key, add it under another name."
            )
        return key

    def _change(self, name: str, change: Callable[[Key], Key]) -> Key:
        key = self._for_code(name)
        if not self.is_stored(key):  # a saved copy would override the variable's later values
            self._offered[name] = key = change(key)
            self._last = None
            return key
        with self._store.edit() as stored:
            if name in stored:
                stored[name] = change(stored[name])
        return self.named(name)

    def _count_as_not_keys(self, found: Iterable[Found]) -> None:
        self.not_keys.update(key.secret for key in found if not (key.mark or key.services))

    def _view(self) -> _View:
        stored, view = self._store.read(), self._last
        if view is None or view.stored is not stored:
            self._last = view = self._view_of(stored)
        return view

    def _view_of(self, stored: dict[str, Key]) -> _View:
        self._hide(stored.values())
        return _View(stored, self._offered, list(self._masked.values()))

    def _hide(self, keys: Iterable[Key]) -> None:
        self._masked |= {key.secret: key for key in keys}


def _in_environment(names: Iterable[str]) -> list[Key]:
    keys = []
    for name in names:
        value = os.environ.get(name, "")
        if len(value) >= SHORTEST_IN_ENVIRONMENT and not is_placeholder(value):
            with suppress(Failure):
                hosts = BY_NAME[name].hosts if name in BY_NAME else ()
                keys.append(Key(name, clean_secret(value, name), hosts))
    return keys


def _with_free_name(key: Key, keys: dict[str, Key], replaceable: Key | None) -> Key:
    """The key as it is to be stored: merged with the one of its name, or under a new name.

    `replaceable` is the key that the user agreed to replace. Another agent may have stored a
    different one under that name since the question.
    """
    base, number = key.name[: LONGEST_NAME - 4], 1
    while (old := keys.get(key.name)) and old.secret != key.secret and old != replaceable:
        number += 1
        key = changed(key, name=f"{base}_{number}")
    if old is None:
        return key
    if old.secret == key.secret:
        hosts = tuple(dict.fromkeys(old.hosts + key.hosts))
        return changed(old, hosts=hosts, provider=key.provider)
    return changed(old, secret=key.secret) if key.hosts in ((), old.hosts) else key
