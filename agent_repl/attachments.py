"""Files that the user sends with a message."""

import io
from pathlib import Path
from typing import NamedTuple

from agent_repl.errors import Failure

ATTACHMENT_LIMIT = 20 * 2**20


class Attachment(NamedTuple):
    """A file's contents: UTF-8 text or a picture."""

    name: str
    data: bytes

    @classmethod
    def read(cls, path: str | Path) -> "Attachment":
        try:
            with Path(path).expanduser().open("rb") as file:
                return cls(str(path), file.read(ATTACHMENT_LIMIT + 1))
        except OSError as error:
            raise Failure(f"Cannot attach {path}: {error.strerror}.") from None


def decode_text(name: str, data: bytes) -> str:
    try:
        if b"\0" not in data:
            return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()
    except UnicodeDecodeError:
        pass
    raise Failure(f"{name} is not UTF-8 text. Save it as UTF-8, or let a cell open it.")
