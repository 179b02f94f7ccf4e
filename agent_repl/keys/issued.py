"""The tokens that a server has issued to a key. They are kept inside that key, out of sight.

A token is named after the request that got it. Asking again gives the same stand-in for a newer
token, so tokens do not pile up, and a stand-in that a skill stored goes on working.
"""

from collections import Counter
from collections.abc import Iterable

from msgspec.structs import replace as changed

from agent_repl.keys.marks import STAND_IN_PREFIX
from agent_repl.keys.store import Key
from agent_repl.keys.tokens import pattern

MOST_KEPT = 64
REFRESH = "REFRESH_TOKEN"
ID = "ID_TOKEN"
_BEARER = "'s token"
_STAND_IN = STAND_IN_PREFIX + r"([A-Z_]{1,40}_[0-9a-f]{10})_[0-9a-f]{8}"


def token_name(kind: str, request: bytes) -> str:
    import hashlib

    return f"{kind}_{hashlib.sha256(request).hexdigest()[:10]}"


def tokens_of(key: Key) -> list[Key]:
    """Oldest first. Of two with one name, the earlier is kept only so that it stays masked."""
    return [Key(name, value) for name, value in key.tokens]


def names_in(data: bytes) -> set[str]:
    """The names of the tokens whose stand-ins are in this part of a request."""
    has_any = STAND_IN_PREFIX.encode() in data
    return set(pattern(_STAND_IN).findall(str(data, "latin-1"))) if has_any else set()


def find(keys: Iterable[Key], name: str) -> tuple[Key, Key] | None:
    """The latest token of this name, and the key that it was issued to."""
    for key in keys:
        if value := dict(key.tokens).get(name):
            return Key(name, value), key
    return None


def bearer(key: Key) -> Key:
    """A key's tokens as one key, for the user's consent. A new host for them is asked about.

    An API is often on another host than the one that issues its tokens, and must not get the key.
    """
    hosts = key.hosts + key.token_hosts
    return changed(key, name=key.name + _BEARER, hosts=hosts, former_names=(), is_guess=True)


def owner_name(key: Key) -> str:
    """That of the key itself, unless it was made by `bearer`."""
    return key.name.removesuffix(_BEARER)


def with_tokens(key: Key, new: dict[str, str]) -> Key:
    """A new value under the key's own name replaces its secret: a refresh token was rotated."""
    own = (key.name, *key.former_names)
    added = [token for token in new.items() if token[0] not in own]
    tokens = [token for token in key.tokens if token not in added] + added
    newer: Counter[str] = Counter()
    ranked = []
    for position, (name, _value) in reversed(list(enumerate(tokens))):
        if newer[name] < 2:
            # Code can ask for an access token again, but a refresh token may take the user.
            is_precious = name in new or name.startswith(REFRESH)
            ranked.append((newer[name], not is_precious, -position))
        newer[name] += 1
    kept = sorted(-rank[2] for rank in sorted(ranked)[:MOST_KEPT])
    secret = next((new[name] for name in own if name in new), key.secret)
    if secret != key.secret:
        key = changed(key, secret=secret, first_digest=key.first_digest or _digest(key.secret))
    return changed(key, tokens=tuple(tokens[position] for position in kept))


def is_or_succeeds(key: Key, secret: str) -> bool:
    return key.secret == secret or key.first_digest == _digest(secret)


def _digest(secret: str) -> str:
    return token_name("", secret.encode())
