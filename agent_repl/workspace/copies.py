"""Copies of files, each kept once.

They are encrypted, since a workspace holds keys (in `.env`, say) that the agent does not know of.
A copy's name is a keyed hash of its contents, which also proves them when it is read.
"""

import errno
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from agent_repl.safe_files import CHUNK

if TYPE_CHECKING:
    from hmac import HMAC

    from cryptography.hazmat.primitives.ciphers import CipherContext

NONCE_SIZE = 16


class Copies:
    def __init__(self, directory: Path, secret: bytes) -> None:
        self.directory = directory
        self._hash_key, self._cipher_key = secret[:32], secret[32:]

    def name_of(self, content: Iterable[bytes]) -> str:
        hasher = self._hasher()
        for chunk in content:
            hasher.update(chunk)
        return hasher.hexdigest()

    def has(self, name: str) -> bool:
        return os.access(f"{self.directory}/{name}", os.F_OK)

    def add(self, content: Iterable[bytes]) -> str:
        nonce = os.urandom(NONCE_SIZE)
        hasher, cipher = self._hasher(), self._cipher(nonce)
        draft = f"{self.directory}/{nonce.hex()}.draft"
        try:
            with open(draft, "xb") as copy:
                copy.write(nonce)
                for chunk in content:
                    hasher.update(chunk)
                    copy.write(cipher.update(chunk))
            os.rename(draft, f"{self.directory}/{hasher.hexdigest()}")
        except BaseException:
            Path(draft).unlink(missing_ok=True)
            raise
        return hasher.hexdigest()

    def read(self, name: str) -> Iterator[bytes]:
        """Raises OSError after the last chunk if the copy is damaged."""
        hasher = self._hasher()
        with open(self.directory / name, "rb") as copy:
            cipher = self._cipher(copy.read(NONCE_SIZE).ljust(NONCE_SIZE))
            while chunk := cipher.update(copy.read(CHUNK)):
                hasher.update(chunk)
                yield chunk
        if hasher.hexdigest() != name:
            raise OSError(errno.EIO, "Its copy is damaged")

    def _hasher(self) -> "HMAC":
        import hmac

        return hmac.new(self._hash_key, digestmod="sha256")

    def _cipher(self, nonce: bytes) -> "CipherContext":
        from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

        # In counter mode, encrypting and decrypting are the same operation.
        return Cipher(algorithms.AES(self._cipher_key), modes.CTR(nonce)).encryptor()
