"""Decides whether keys may go to a host, with at most one question for a request."""

from collections.abc import Callable, Collection, Iterable
from typing import TYPE_CHECKING

from agent_repl.keys import issued
from agent_repl.keys.editing import EditableKeyring
from agent_repl.keys.store import Key
from agent_repl.keys.tokens import pattern
from agent_repl.user import YES_OR_NO, Question

if TYPE_CHECKING:
    from agent_repl.hosts import Host

BODY_RISK = "A service may store or publish what a body holds."
_READ_AWS_KEYS = ("boto3", "botocore", "s3fs", "s3", "aws")  # with no word of them in the code
_MANY_HOSTS = ".amazonaws.com"  # one for each service, region and bucket: each is asked about


class Consent:
    """What the user has agreed that each key may do, and the asking for more.

    A new host is asked about before any request to it can be read. That question therefore names
    the keys that are `expected_at` the host, and its answer settles the first request with each.
    """

    def __init__(self, keys: EditableKeyring) -> None:
        self._keys = keys
        self._code = ""
        self.unused_tokens: set[str] = set()  # the keys whose new tokens have gone nowhere yet
        self.declined: set[str] = set()  # offers that are not made after each cell again
        self._answers: dict[tuple[str, Host], bool] = {}

    def begin_cell(self, code: str) -> None:
        self._code = code
        self._answers.clear()

    def expected_at(self, destination: "Host") -> list[Key]:
        """The keys that code is probably about to send to this host, and that need consent."""
        keys, words = self._keys, set(pattern(r"\w+").findall(self._code))
        expected = []
        for key in (self._meant(key, destination) for key in keys.all()):
            if key.provider or key.in_code or self.is_settled(key, destination):
                continue
            is_named = not words.isdisjoint((key.name, key.stand_in, *key.former_names))
            is_aws = destination.name.endswith(_MANY_HOSTS) or not words.isdisjoint(_READ_AWS_KEYS)
            is_named |= key.name.startswith("AWS_") and is_aws
            if key.is_for(destination) or (is_named and key.is_open):
                expected.append(key)
        fresh = (issued.bearer(key) for key in keys.all() if key.name in self.unused_tokens)
        return expected + [key for key in fresh if not key.is_for(destination)]

    def answered(self, keys: Iterable[Key], destination: "Host", *, agreed: bool) -> None:
        self._answers |= {(key.name, destination): agreed for key in keys}

    def describe(self, keys: Iterable[Key]) -> str:
        return " and ".join(
            key.name if self._keys.may_use(key) else f"{key.name} (pasted in {key.project})"
            for key in keys
        )

    def is_settled(self, key: Key, destination: "Host", in_body: bool = False) -> bool:
        """Whether the key may go there as it is. If not, `settle` has the last word."""
        is_clear = key.is_for(destination) and (key.in_body or not in_body)
        return is_clear and self._keys.may_use(key) and not self._rivals(key, destination)

    def settle(
        self,
        found: Iterable[Key],
        destination: "Host",
        ask: Callable[[Question], str | None],
        in_body: Collection[str] = (),
    ) -> list[tuple[Key, str | None]]:
        """Each key of one request, with why it may not go, or None if it may.

        `in_body` names those that stand in its body. Use the keys that are returned: each has the
        name that was found, but of two projects' keys of one name it is the one for this host.
        """
        keys = {key.name: self._meant(key, destination) for key in found}
        body = {keys[name].name for name in in_body if name in keys}
        wanting = {
            key.name: key
            for key in keys.values()
            if not self.is_settled(key, destination, key.name in body)
            and (key.is_open or key.is_for(destination))
            and not (self._keys.may_use(key) and self._rivals(key, destination))
        }
        unasked = [key for name, key in wanting.items() if (name, destination) not in self._answers]
        if unasked:
            agreed = ask(self._question(unasked, destination, body)) == "yes"
            self.answered(unasked, destination, agreed=agreed)
        for name, key in wanting.items():
            if self._answers.get((name, destination)):
                self._grant(key, destination, in_body=name in body)
                del self._answers[name, destination]
        keys = {name: self._meant(key, destination) for name, key in keys.items()}
        return [
            (key.called(name), self._obstacle(key, destination, in_body=name in in_body))
            for name, key in keys.items()
        ]

    def _meant(self, key: Key, destination: "Host") -> Key:
        """The latest key of this name. Of several in other projects, the one for this host."""
        if (name := issued.owner_name(key)) != key.name:
            return issued.bearer(self._keys.get(name) or key.called(name))
        key = self._keys.get(key.name) or key
        return next((it for it in self._keys.namesakes(key) if it.is_for(destination)), key)

    def _rivals(self, key: Key, destination: "Host") -> list[Key]:
        namesakes = self._keys.namesakes(key)
        return [it for it in namesakes if it.is_for(destination) and it.secret != key.secret]

    def _question(self, keys: list[Key], destination: "Host", body: Collection[str]) -> Question:
        wanted, names = _wanted(destination), self.describe(keys)
        in_body = any(key.name in body and not key.in_body for key in keys)
        where = f"in the body of requests to {wanted}" if in_body else f"to {wanted}"
        if not all(map(self._keys.may_use, keys)):
            text = f"Let this project send {names} {where}?"
        elif in_body or len(keys) > 1 or issued.owner_name(keys[0]) != keys[0].name:
            text = f"Let {names} go {where}?"
        else:
            text = f"Is the key {names} {'also ' if keys[0].hosts else ''}for {wanted}?"
        return Question(text, YES_OR_NO, detail=BODY_RISK if in_body else "")

    def _grant(self, key: Key, destination: "Host", *, in_body: bool) -> None:
        keys = self._keys
        if (name := issued.owner_name(key)) != key.name:
            owner = keys.share(keys.named(name))
            if not key.is_for(destination):
                keys.bind(name, _wanted(destination), tokens_only=True)
            keys.update(name, in_body=owner.in_body or in_body)
            return
        if not keys.may_use(key):
            key = keys.share(key)
        hosts = key.hosts if key.is_for(destination) else (*key.hosts, _wanted(destination))
        is_guess = destination.name.endswith(_MANY_HOSTS)
        keys.update(key.name, hosts=hosts, in_body=key.in_body or in_body, is_guess=is_guess)

    def _obstacle(self, key: Key, destination: "Host", *, in_body: bool) -> str | None:
        name = issued.owner_name(key)
        if not key.is_for(destination) and not key.is_open:
            return f"it is only for {', '.join(key.hosts)}."
        if not self._keys.may_use(key):
            return f"it belongs to another project. {how_to_allow([key.called(name)])}"
        if not key.is_for(destination):
            owner, host = self._keys.get(name), _wanted(destination)
            unsaid = "that it is for this host" if key.hosts else "which host it is for"
            bind = f"/keys bind {name} {host}{' --tokens' * (name != key.name)}"
            if name == key.name and owner and not self._keys.is_stored(owner):
                bind = f"`agent-repl keys add {name} --host {host}`"
            return f"the user has not said {unsaid}. They can, with {bind}"
        if self._rivals(key, destination):
            return (
                "several other projects have a key of that name for this host. The user can give "
                f"one another name, with `keys rename {key.name} NEW` in its project."
            )
        if in_body and not key.in_body:
            return (
                "the user has not agreed to its going in a request's body. Put it in a header, "
                f"or they can agree with /keys body {name}"
            )
        return None


def how_to_allow(keys: list[Key]) -> str:
    flags = " ".join(f"--allow-key {key.name}" for key in keys)
    return (
        f"The user can let this project use it with {flags} or, in the REPL, /allow {keys[0].name}"
    )


def _wanted(destination: "Host") -> str:
    """A whole web site, but only one port of anything else."""
    is_site = destination.is_public() and destination.port in (80, 443)
    return str(destination._replace(port=None) if is_site else destination)
