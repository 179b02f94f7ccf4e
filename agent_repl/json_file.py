"""A small JSON file in the home, which several agents may read and change at once."""

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from agent_repl.errors import Failure

T = TypeVar("T")


class JsonFile(Generic[T]):
    """A JSON file that several agents may read and change at once.

    `kind` is the type of the contents. Called with nothing, it gives those of a missing file.
    """

    def __init__(self, path: Path, kind: Callable[[], T]) -> None:
        self.path = path
        self._kind = kind

    def read(self) -> T:
        try:
            text = self.path.read_text(encoding="utf-8-sig")
            value: T = msgspec.json.decode(text, type=self._kind)
        except FileNotFoundError:
            return self._kind()
        except OSError as error:
            raise Failure(f"Cannot read {self.path}: {error.strerror}.") from None
        except UnicodeDecodeError:
            raise Failure(f"{self.path} is not UTF-8 text. Save it as UTF-8.") from None
        except ValueError as error:
            raise Failure(f"{self.path} is damaged ({error}). It is left as it is.") from None
        return value

    @contextmanager
    def edit(self) -> Iterator[T]:
        """Give the latest contents, to change in place.

        Every other edit in this folder waits until the block ends: ask and nest nothing in it.
        """
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            folder = os.open(self.path.parent, os.O_RDONLY)
            try:
                fcntl.flock(folder, fcntl.LOCK_EX)
                value = self.read()
                yield value
                self._replace(value)
                os.fsync(folder)
            finally:
                os.close(folder)
        except OSError as error:
            raise Failure(f"Cannot save {self.path}: {error.strerror}.") from None

    def _replace(self, value: T) -> None:
        draft = self.path.with_suffix(".draft")
        try:
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
                file.write(msgspec.json.format(msgspec.json.encode(value)) + b"\n")
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self.path)
        finally:
            draft.unlink(missing_ok=True)
