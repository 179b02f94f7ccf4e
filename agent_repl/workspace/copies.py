"""Copies of files, each kept once.

They are encrypted, since a workspace holds keys (in `.env`, say) that the agent does not know of.
A copy's name is a keyed hash of its contents, which also proves them when it is read.
"""

import errno
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from agent_repl.encryption import Encryption
from agent_repl.safe_files import CHUNK

NONCE_SIZE = 16


class Copies:
    def __init__(self, directory: Path, secret: bytes) -> None:
        self.directory = directory
        self._encryption = Encryption(secret)

    def name_of(self, content: Iterable[bytes]) -> str:
        hasher = self._encryption.hasher()
        for chunk in content:
            hasher.update(chunk)
        return hasher.hexdigest()

    def has(self, name: str) -> bool:
        return os.access(f"{self.directory}/{name}", os.F_OK)

    def add(self, content: Iterable[bytes]) -> str:
        nonce = os.urandom(NONCE_SIZE)
        hasher, cipher = self._encryption.hasher(), self._encryption.stream(nonce)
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
        hasher = self._encryption.hasher()
        with open(self.directory / name, "rb") as copy:
            cipher = self._encryption.stream(copy.read(NONCE_SIZE).ljust(NONCE_SIZE))
            while chunk := cipher.update(copy.read(CHUNK)):
                hasher.update(chunk)
                yield chunk
        if hasher.hexdigest() != name:
            raise OSError(errno.EIO, "Its copy is damaged")
