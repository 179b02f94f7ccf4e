"""The user's keys: what is stored, what code and the gate get of them, and their masking."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import replace as changed

from agent_repl.errors import Failure
from agent_repl.keys import issued, service_accounts
from agent_repl.keys.marks import STAND_IN_PREFIX
from agent_repl.keys.masking import ByteStream, Masker, TextStream
from agent_repl.keys.services import BY_NAME, OFFERED_VARIABLES, PROVIDER_VARIABLES
from agent_repl.keys.store import Key, KeyStore, Stored
from agent_repl.keys.tokens import SHORTEST_KEY, Found, is_placeholder, pattern
from agent_repl.keys.validation import check_hosts, check_name, clean_secret
from agent_repl.keys.view import View
from agent_repl.user import User, confirm

T = TypeVar("T")
SHORTEST_IN_ENVIRONMENT = 8  # local servers are given keys such as "x" and "none"
_LITERAL_WITH_A_DIGIT = r"""["']((?=[^\s"']{0,99}\d)[^\s"']{6,200}+)(?=["'])"""


class Keyring:
    """The keys that are stored or in the environment. Any thread may call any method.

    `project` is where they are used, and `allowed` names other projects' keys that it may use.
    `notify` tells the user of a key that was stored. `not_keys` are tokens that look like keys but
    are known not to be, and `pasted_providers` the providers whose keys the user has just pasted.
    """

    def __init__(
        self,
        home: Path,
        user: User,
        notify: Callable[[str], object] = lambda _text: None,
        *,
        project: str = "",
        allowed: Iterable[str] = (),
    ) -> None:
        self.project = project
        self.user = user
        self.notify = notify
        self.pasted_providers: list[str] = []
        self.not_keys: set[str] = set()
        # Possible keys in the user's own code. The cell runs with them, and all else masks them.
        self.run_as_typed: set[str] = set()
        self._store = KeyStore(home)
        self.renewing = self._store.renewing
        self._offered = {key.name: key for key in _in_environment(OFFERED_VARIABLES)}
        self._given: dict[str, Key] = {}
        self._allowed = frozenset(allowed)
        # Every key seen so far stays masked: one that is replaced or removed may still work.
        self._masked: dict[str, Key] = {}
        self._hide([*self._offered.values(), *_in_environment(PROVIDER_VARIABLES)])
        self._last: View | None = None

    def all(self) -> list[Key]:
        """The key that each name means here. Some may be other projects': see `may_use`."""
        return list(self._view().keys)

    def everywhere(self) -> list[Key]:
        """As `all`, and with other projects' keys whose names mean another key here."""
        view = self._view()
        return list(({**view.stored} | {key.slot: key for key in view.keys}).values())

    def get(self, name: str) -> Key | None:
        return self._view().named.get(name)

    def may_use(self, key: Key) -> bool:
        return self._view().may_use(key)

    def namesakes(self, key: Key) -> list[Key]:
        """If its name means another project's key here, every project's key of that name."""
        return [other for other in self._view().others if other.name == key.name]

    def secret_for(self, host: str) -> str | None:
        keys = sorted(filter(self.may_use, self.all()), key=lambda key: not key.provider)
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
        view = self._view()
        usable = filter(view.may_use, (*view.for_code, *view.others))
        return list(dict.fromkeys(host for key in usable for host in key.hosts + key.token_hosts))

    def listing(self) -> str:
        """The keys' names, stand-ins and hosts, as the model is told of them."""
        keys = [key for key in self.all() if not key.provider]
        lines = [
            f"- {key.name} = {_as_told(key)}"
            + (f", for {', '.join(key.hosts)}" if key.hosts else "")
            for key in filter(self.may_use, keys)
        ]
        if others := ", ".join(key.name for key in keys if not self.may_use(key)):
            lines.append(f"- Other projects' keys, whose first use asks the user: {others}")
        return "\n".join(["The user's keys, in os.environ:", *lines]) if lines else ""

    def is_stored(self, key: Key) -> bool:
        """Whether the key is in `keys.json`. If not, it comes from the environment."""
        return key.slot in self._view().stored and key not in self._given.values()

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
        project: str | None = None,
    ) -> Key:
        """Check and store a key. If it may not replace another, it gets a name of its own."""
        key = Key(check_name(name), clean_secret(secret, name), check_hosts(hosts), provider)
        return self.store(changed(key, project=project), replace=replace)

    def store(self, key: Key, *, ask: bool = True, replace: bool = False) -> Key:
        old = self.replaceable(key.name)
        if old and old.secret != key.secret and ask and not replace:
            question = (
                f"There is already a key called {key.name}. Replace it? If not, both are kept."
            )
            replace = confirm(self.user, question)
        with self._store.edit() as stored:
            key, old = self._view_of(stored).with_free_name(key, old if replace else None)
            if old and old.slot != key.slot:
                if (other := stored.get(key.slot)) and other.secret != key.secret:
                    key = changed(key, project=old.project)  # that key must not be lost
                else:
                    stored.pop(old.slot, None)
            stored[key.slot] = changed(key, in_code=key.in_code and not key.handed_to)
        return key

    def give(self, key: Key) -> None:
        """Offer a key to code for this run, and do not store it."""
        self._given[key.name] = key
        self.hide(key)

    def replaceable(self, name: str) -> Key | None:
        """The key that a new one of this name could replace: never another project's."""
        key = self._view().own.get(name)
        return key if key and key.name == name and key.project in (None, self.project) else None

    def rotate(self, name: str, secret: str) -> Key:
        key, secret = self.named(name), clean_secret(secret, name)
        if not self.is_stored(key):
            return self.store(changed(key, secret=secret), replace=True)
        return self._change(
            key, lambda it: changed(it, secret=secret, **Key(name, secret).spelling)
        )

    def keep_tokens(self, owner: Key, tokens: dict[str, str]) -> None:
        """Save what a server issued to a key. They are on disk when this returns."""
        for key in self.everywhere():
            is_it = key.project == owner.project and owner.name in (key.name, *key.former_names)
            new = self._change(key, lambda it: issued.with_tokens(it, tokens)) if is_it else key
            if new.secret != key.secret:
                self._masked.pop(key.secret, None)  # it is used up, and each would slow masking
                self._last = None

    def rename(self, name: str, new: str) -> Key:
        key, new = self._for_code(name), check_name(new)
        if not self.is_stored(key):
            raise Failure(f"{name} comes from the environment, so it cannot be renamed.")
        with self._store.edit() as stored:
            users = {self.project, *key.shared_with, key.project or self.project}
            taken = [it for it in stored.values() if new in (it.name, *it.former_names)]
            if new in self._offered or any(
                it.slot != key.slot and (key.project is None or any(map(it.serves, users)))
                for it in taken
            ):
                raise Failure(f"Another key is or was called {new}. Choose another name.")
            if old := stored.pop(key.slot, None):
                former = tuple(it for it in (*old.former_names, old.name) if it != new)
                stored[key.project, new] = changed(old, name=new, former_names=former)
        return self.named(new)

    def share(self, key: Key) -> Key:
        """Let this project use another's key from now on."""
        if key.serves(self.project):
            return key
        return self._change(
            key, lambda it: changed(it, shared_with=(*it.shared_with, self.project))
        )

    def allow(self, name: str, *, remove: bool = False) -> str:
        """Share a key that the user named, or stop sharing it. Return what to tell them."""
        key = self._for_code(name)
        if not remove:
            return f"This project may use {key.name} {self.share(key).purpose}."
        if self.project not in key.shared_with:
            raise Failure(f"{key.name} is not another project's key that was shared with this one.")
        rest = tuple(project for project in key.shared_with if project != self.project)
        self.update(key.name, in_code=False, shared_with=rest)
        return f"This project may no longer use {key.name}."

    def update(self, name: str, **changes: Any) -> Key:
        """Change some fields of a key that code may use. `in_code` holds for this project alone."""
        key = self._for_code(name)
        if "in_code" in changes and self.is_stored(key):
            handed = [project for project in key.handed_to if project != self.project]
            if changes["in_code"]:
                key = self.share(key)
                handed.append(self.project)
            changes |= {"in_code": False, "handed_to": tuple(handed)}
        return self._change(key, lambda it: changed(it, **changes))

    def bind(self, name: str, host: str, *, tokens_only: bool = False) -> Key:
        if tokens_only:
            return self._change(
                self._for_code(name),
                lambda it: changed(it, token_hosts=check_hosts([*it.token_hosts, host])),
            )
        return self._change(
            self._for_code(name),
            lambda it: changed(it, hosts=check_hosts([*it.hosts, host]), is_guess=False),
        )

    def unbind(self, name: str, host: str) -> Key:
        key, (host,) = self._for_code(name), check_hosts([host])
        if host not in key.hosts + key.token_hosts:
            raise Failure(f"{key.name} is not for {host}. It is {key.purpose}.")
        hosts = tuple(other for other in key.hosts if other != host)
        token_hosts = tuple(other for other in key.token_hosts if other != host)
        return self.update(name, hosts=hosts, token_hosts=token_hosts)

    def remove(self, name: str) -> None:
        if not self.is_stored(key := self.named(name)):
            raise Failure(f"{name} comes from the environment. Unset it there.")
        with self._store.edit() as stored:
            stored.pop(key.slot, None)

    def named(self, name: str) -> Key:
        if key := self.get(check_name(name)):
            if len(namesakes := self.namesakes(key)) > 1:
                projects = " and ".join(str(it.project) for it in namesakes)
                raise Failure(f"{projects} each have a key called {name}. Rename one there first.")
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

    def _change(self, key: Key, change: Callable[[Key], Key]) -> Key:
        if not self.is_stored(key):  # a saved copy would override the variable's later values
            (self._given if key.name in self._given else self._offered)[key.name] = key = change(
                key
            )
            self._last = None
            return key
        with self._store.edit() as stored:
            if key.slot in stored:
                stored[key.slot] = change(stored[key.slot])
        return self.get(key.name) or key

    def _count_as_not_keys(self, found: Iterable[Found]) -> None:
        self.not_keys.update(key.secret for key in found if not (key.mark or key.services))

    def _view(self) -> View:
        stored, view = self._store.read(), self._last
        if view is None or view.stored is not stored:
            self._last = view = self._view_of(stored)
        return view

    def _view_of(self, stored: Stored) -> View:
        self._hide(stored.values())
        return View(
            stored,
            self.project,
            offered=list(self._offered.values()),
            given=list(self._given.values()),
            allowed=self._allowed,
            masked=list(self._masked.values()),
        )

    def _hide(self, keys: Iterable[Key]) -> None:
        self._masked |= {key.secret: key for key in keys}


def _as_told(key: Key) -> str:
    if key.in_code:
        return "the real key"
    return (
        service_accounts.FOR_THE_MODEL if service_accounts.account_in(key.secret) else key.stand_in
    )


def _in_environment(names: Iterable[str]) -> list[Key]:
    keys = []
    for name in names:
        value = os.environ.get(name, "")
        if len(value) >= SHORTEST_IN_ENVIRONMENT and not is_placeholder(value):
            with suppress(Failure):
                hosts = BY_NAME[name].hosts if name in BY_NAME else ()
                keys.append(Key(name, clean_secret(value, name), hosts))
    return keys
