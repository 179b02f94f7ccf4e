"""Signs again the JWT with which a service account asks for a token (RFC 7523)."""

import base64
import json
import re
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple, Self
from urllib.parse import urlsplit

from agent_repl.gate.reports import Refusal
from agent_repl.hosts import Host, parse_host
from agent_repl.keys import Key
from agent_repl.keys.service_accounts import ServiceAccount, account_in

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey

JWT = re.compile(rb"([\w-]{1,4096})\.([\w-]{1,16384})\.([\w-]{1,4096})")
# Google's libraries name this audience, whatever address they send the JWT to.
GOOGLE_AUDIENCE = "https://oauth2.googleapis.com/token"
DIFFER_EACH_TIME = ("iat", "exp", "nbf", "jti")


class Assertion(NamedTuple):
    """A JWT that code has made in the name of the service account that `key` holds."""

    key: Key
    account: ServiceAccount
    header: dict[str, Any]
    claims: dict[str, Any]

    @classmethod
    def of(cls, text: bytes, keys: list[Key]) -> Self | None:
        parts = JWT.fullmatch(text)
        header, claims = (_decoded(parts[1]), _decoded(parts[2])) if parts else ({}, {})
        for key in reversed(keys if claims else ()):
            account = account_in(key.secret)
            if account and not key.in_code and claims.get("iss") == account.client_email:
                return cls(key, account, header, claims)
        return None

    def obstacle(self, destination: Host, path: bytes) -> str | None:
        """A JWT for another audience would be a credential for that audience."""
        uri = self.account.token_uri
        is_there = parse_host(uri).covers(destination) and urlsplit(uri).path.encode() == path
        if is_there and self.claims.get("aud") in (uri, GOOGLE_AUDIENCE):
            return None
        return f"its JWT is signed only for {uri}, as both address and audience."

    def lasting_claims(self) -> bytes:
        lasting = {name: self.claims[name] for name in self.claims if name not in DIFFER_EACH_TIME}
        return json.dumps(lasting, sort_keys=True).encode()

    def signed(self) -> bytes:
        from cryptography.hazmat.primitives import hashes
        from cryptography.hazmat.primitives.asymmetric import padding

        private_key = _loaded(self.account.private_key)
        if private_key is None:
            raise Refusal(
                f"The private key in {self.key.name} is damaged, or is not RSA. Ask for it again. "
                f"For another kind of key, the user can run /keys hand {self.key.name}"
            )
        # Written anew: of two `aud` fields, a server might read the one that was not checked.
        parts = self.header | {"alg": "RS256"}, self.claims
        text = b".".join(_encoded(json.dumps(part).encode()) for part in parts)
        return text + b"." + _encoded(private_key.sign(text, padding.PKCS1v15(), hashes.SHA256()))


@lru_cache(maxsize=8)
def _loaded(pem: str) -> "RSAPrivateKey | None":
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    try:
        key = load_pem_private_key(pem.encode(), None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        return None
    return key if isinstance(key, RSAPrivateKey) else None


def _decoded(part: bytes) -> dict[str, Any]:
    try:
        fields = json.loads(base64.urlsafe_b64decode(part + b"=="))
        json.dumps(fields, sort_keys=True)
    except (ValueError, RecursionError):
        return {}
    return fields if isinstance(fields, dict) else {}


def _encoded(data: bytes) -> bytes:
    return base64.urlsafe_b64encode(data).rstrip(b"=")
