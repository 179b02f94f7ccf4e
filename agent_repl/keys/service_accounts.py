"""A service account's key file, which is stored whole, as one key.

Code gets the file with a stand-in private key. Its library signs with that, and the gate signs
again with the real one.
"""

import json
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import NamedTuple

from agent_repl.errors import UsageError
from agent_repl.keys.tokens import LONGEST_KEY, pattern

NAME = "SERVICE_ACCOUNT_JSON"
FOR_THE_MODEL = (
    "a service account's JSON (json.loads it), whose stand-in private key can only get tokens"
)
_FLAT_OBJECT = rf"\{{[^{{}}]{{200,{LONGEST_KEY}}}+\}}"


class ServiceAccount(NamedTuple):
    """The fields of a key file that say who signs, with what, and for whom."""

    client_email: str
    private_key: str
    token_uri: str

    def __repr__(self) -> str:
        return f"<service account {self.client_email}>"


@lru_cache(maxsize=64)
def _read(text: str) -> tuple[ServiceAccount, dict[str, object]] | None:
    from agent_repl.hosts import parse_host

    try:
        fields = json.loads(text, strict=False)  # a paste may have line ends in the private key
        account = ServiceAccount(*(fields[name] for name in ServiceAccount._fields))
        if all(isinstance(field, str) for field in account):
            parse_host(account.token_uri)
            if pattern(r"PRIVATE KEY-----\s+[A-Za-z0-9+/]{32}").search(account.private_key):
                return account, fields
    except (ValueError, KeyError, RecursionError, UsageError):
        pass
    return None


def account_in(secret: str) -> ServiceAccount | None:
    found = secret.startswith("{") and _read(secret)
    return found[0] if found else None


def on_one_line(text: str) -> str:
    """A key file as it is stored. Other text stays as it is."""
    found = text.startswith("{") and _read(text)
    return json.dumps(found[1]) if found else text


def find_key_files(text: str) -> Iterator[tuple[str, ServiceAccount]]:
    if '"private_key"' in text:
        for match in pattern(_FLAT_OBJECT).finditer(text):
            if '"private_key"' in match[0] and (account := account_in(match[0])):
                yield match[0], account


def for_code(secret: str) -> str:
    return json.dumps(json.loads(secret) | {"private_key": _stand_in_private_key()})


@cache
def _stand_in_private_key() -> str:
    """A valid RSA key that is no secret. It never changes, so code may store it."""
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric import rsa

    p, q, e = 2**1024 - 105, 2**1024 - 179, 65537  # the two largest primes of 1,024 bits
    d = pow(e, -1, (p - 1) * (q - 1))
    numbers = rsa.RSAPrivateNumbers(
        p, q, d, d % (p - 1), d % (q - 1), pow(q, -1, p), rsa.RSAPublicNumbers(e, p * q)
    )
    pem = numbers.private_key(unsafe_skip_rsa_key_validation=True).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return pem.decode()
