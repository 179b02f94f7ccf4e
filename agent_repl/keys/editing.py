"""Adds, changes and removes keys."""

from collections.abc import Callable, Iterable
from itertools import count
from typing import Any

from msgspec.structs import replace as changed

from agent_repl.errors import Failure
from agent_repl.keys import issued
from agent_repl.keys.keyring import Keyring
from agent_repl.keys.store import Key
from agent_repl.keys.validation import check_hosts, check_name, clean_secret
from agent_repl.user import confirm


class EditableKeyring(Keyring):
    """A keyring whose keys can be changed. Each change is on disk when its method returns."""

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
        """Offer a key to code for this run. It is stored only once its host rotates it.

        From then on the stored key is used in its place, as is one that the user has added.
        """
        known = self.replaceable(key.name)
        is_stored = known and self.is_stored(known) and issued.is_or_succeeds(known, key.secret)
        if not (known and is_stored and set(key.hosts) <= set(known.hosts)):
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
            if new.secret != key.secret and key.name in self._given:
                self._store_successor(new)
            elif new.secret != key.secret:
                self._masked.pop(key.secret, None)  # it is used up, and each would slow masking
                self._last = None

    def _store_successor(self, key: Key) -> None:
        """A variable's value is used up. A stored key that has its name gets another."""
        handed = (self.project,) * key.in_code
        key = changed(key, project=self.project, in_code=False, handed_to=handed)
        with self._store.edit() as stored:
            if old := stored.get(key.slot):
                names = (old.called(f"{old.name}_{number}") for number in count(2))
                old = next(it for it in names if it.slot not in stored)
                stored[old.slot] = old
            stored[key.slot] = key
        del self._given[key.name]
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
