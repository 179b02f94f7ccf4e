"""The keys as one project sees them."""

from collections.abc import Collection, Iterable

from msgspec.structs import replace as changed

from agent_repl.keys import service_accounts
from agent_repl.keys.issued import owner_name, tokens_of
from agent_repl.keys.known_values import KnownValues
from agent_repl.keys.marks import LONGEST_NAME, one_way_mask
from agent_repl.keys.store import Key, Stored


class View:
    """One project's keys and their search tables, for one version of the store. Threads share it.

    A name means the first of these that has it: a key `given` for this run, the project's own, one
    shared with it, one for every project, one `offered` by the environment, another project's.
    `allowed` names other projects' keys that may be used in this run. If it is `sealed`, no
    other key may be.
    """

    def __init__(
        self,
        stored: Stored,
        project: str,
        *,
        offered: Iterable[Key] = (),
        given: Iterable[Key] = (),
        allowed: Collection[str] = (),
        masked: Iterable[Key] = (),
        sealed: bool = False,
    ) -> None:
        self.stored = stored
        self._project = project
        self._allowed = allowed
        self._sealed = sealed
        here = [_as_seen_from(project, key) for key in stored.values()]
        self.others = [key for key in here if not key.serves(project)]
        own = sorted(
            (key for key in here if key.serves(project)),
            key=lambda key: (key.project == project, key.project is not None),
        )
        self.own = _by_name([*offered, *own, *given])
        self.named = _by_name(self.others) | self.own
        self.keys = [key for name, key in self.named.items() if name == key.name]
        self.others = [key for key in self.others if key.name not in self.own]
        self.for_code = [
            key if name == key.name else changed(key, name=name)
            for name, key in self.named.items()
            if not key.provider and (not sealed or self.may_use(key))
        ]
        self.environment = {key.name: _for_code(key) for key in self.for_code}
        self.needing_consent = {key.name for key in self.for_code if not self.may_use(key)}
        # Of two keys with one value, the one that code can use comes last, and so gives the mark.
        best_last = sorted(self.keys, key=lambda key: (key.name in self.own, not key.provider))
        marks = [(key, one_way_mask(key.name)) for key in masked]
        marks += ((it, it.stand_in) for key in (*here, *self.keys) for it in tokens_of(key))
        self.values = KnownValues([*marks, *((key, key.mark) for key in best_last)])

    def may_use(self, key: Key) -> bool:
        if key.serves(self._project) and not self._sealed:
            return True
        return any(name in self._allowed for name in (owner_name(key), *key.former_names))

    def with_free_name(self, key: Key, replaceable: Key | None) -> tuple[Key, Key | None]:
        """The key as it is to be stored, and the one whose place it takes, if any.

        It is merged with the key of its name, or gets a new name. `replaceable` is the key that the
        user agreed to replace: another agent may have stored a different one since the question.
        """
        base, number = key.name[: LONGEST_NAME - 4], 1
        while (old := self.own.get(key.name)) and old.secret != key.secret and old != replaceable:
            if old.name != key.name and key.project is None:
                return key, None  # `keys add` may take a name that a renamed key gave up
            number += 1
            key = changed(key, name=f"{base}_{number}")
        if old is None:
            return key, None
        project = key.project and old.project
        if old.secret != key.secret:
            if key.hosts in ((), old.hosts):
                login = {"user": key.user, "verify_tls": key.verify_tls} if key.hosts else {}
                return changed(
                    old, secret=key.secret, project=project, **key.spelling, **login
                ), old
            return changed(key, former_names=old.former_names), old if old.project else None
        hosts = tuple(dict.fromkeys(old.hosts + key.hosts))
        if key.project not in (None, old.project) and hosts != old.hosts:
            return changed(key, hosts=hosts), None  # the new host is for this project alone
        if hosts != old.hosts:
            scheme = old.scheme or key.scheme
            old = changed(old, scheme=scheme, is_guess=key.is_guess, in_clear=False)
        old = changed(
            old,
            user=old.user if key.user in ("", old.user) else "",
            verify_tls=old.verify_tls or key.verify_tls,
        )
        return changed(old, hosts=hosts, provider=key.provider, project=project), old


def _for_code(key: Key) -> str:
    if key.in_code:
        return key.secret
    is_account = service_accounts.account_in(key.secret)
    return service_accounts.for_code(key.secret) if is_account else key.stand_in


def _as_seen_from(project: str, key: Key) -> Key:
    return changed(key, in_code=True) if project in key.handed_to else key


def _by_name(keys: list[Key]) -> dict[str, Key]:
    """Later keys win, and a key's name wins over another's former name."""
    former = {name: key for key in keys for name in key.former_names}
    return former | {key.name: key for key in keys}
