"""The home's secret, and the hashes and ciphers that checkpoints and stored values get from it.

Both hold whatever code has read, which includes keys (from `.env`, say) that the agent does not
know of and so cannot mask.
"""

import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from agent_repl.json_file import JsonFile

if TYPE_CHECKING:
    from hmac import HMAC

    from cryptography.hazmat.primitives.ciphers import CipherContext
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

SECRET_FILE = "checkpoint-secret.json"
KEY_SIZE = 64
SEAL_NONCE_SIZE = 12
SEAL_OVERHEAD = SEAL_NONCE_SIZE + 16


class Secret(Struct):
    """The contents of the secret's file. `id` tells this secret from one that replaces it."""

    id: str = ""
    key: bytes = b""


def home_secret(home: Path) -> Secret:
    """Read the secret, and make one if there is none."""
    file = JsonFile(home / SECRET_FILE, Secret)
    secret = file.read()
    if len(secret.key) != KEY_SIZE:
        with file.edit() as secret:
            if len(secret.key) != KEY_SIZE:
                secret.id, secret.key = os.urandom(4).hex(), os.urandom(KEY_SIZE)
    return secret


class Encryption:
    """The keyed hash and the ciphers of one secret. Any thread may use it."""

    def __init__(self, key: bytes) -> None:
        self._hash_key, self._cipher_key = key[:32], key[32:]

    def hasher(self) -> "HMAC":
        import hmac

        return hmac.new(self._hash_key, digestmod="sha256")

    def stream(self, nonce: bytes) -> "CipherContext":
        """For content of any length, which the caller must check by its keyed hash."""
        from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

        # In counter mode, encrypting and decrypting are the same operation.
        return Cipher(algorithms.AES(self._cipher_key), modes.CTR(nonce)).encryptor()

    def seal(self, content: bytes | memoryview, label: bytes, into: memoryview) -> memoryview:
        """Encrypt content so that it opens only unchanged, and only with the same label.

        The result is the start of `into`, and is `SEAL_OVERHEAD` bytes longer than the content.
        """
        sealed = into[: len(content) + SEAL_OVERHEAD]
        sealed[:SEAL_NONCE_SIZE] = nonce = os.urandom(SEAL_NONCE_SIZE)
        self._sealer.encrypt_into(nonce, content, label, sealed[SEAL_NONCE_SIZE:])
        return sealed

    def unseal(self, sealed: memoryview, label: bytes, into: memoryview) -> memoryview:
        """Return the content, as the start of `into`. Raises ValueError if it is damaged."""
        from cryptography.exceptions import InvalidTag

        if len(sealed) < SEAL_OVERHEAD:
            raise ValueError("cut short")
        content = into[: len(sealed) - SEAL_OVERHEAD]
        nonce, rest = sealed[:SEAL_NONCE_SIZE], sealed[SEAL_NONCE_SIZE:]
        try:
            self._sealer.decrypt_into(nonce, rest, label, content)
        except InvalidTag:
            raise ValueError("changed") from None
        return content

    @cached_property
    def _sealer(self) -> "AESGCM":
        import hmac

        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        # A key of its own, since one key must not serve two modes of a cipher.
        return AESGCM(hmac.digest(self._cipher_key, b"seal", "sha256"))
