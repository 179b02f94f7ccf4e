"""Files that the user sends with a message."""

import io
import os
import stat
from pathlib import Path
from typing import NamedTuple

from agent_repl.errors import Failure

ATTACHMENT_LIMIT = 20 * 2**20  # of what can go into a message


class Attachment(NamedTuple):
    """A file of any kind. UTF-8 text and pictures go into the message, and code opens the rest.

    If it has a `path`, `data` need only be the file's start, of over `ATTACHMENT_LIMIT` bytes.
    """

    name: str
    data: bytes
    path: Path | None = None

    @classmethod
    def read(cls, path: str | Path) -> "Attachment":
        real = Path(path).expanduser()
        try:
            with real.open("rb") as file:
                data = file.read(ATTACHMENT_LIMIT + 1)
                can_reopen = stat.S_ISREG(os.fstat(file.fileno()).st_mode)
        except OSError as error:
            raise Failure(f"Cannot attach {path}: {error.strerror}.") from None
        if len(data) > ATTACHMENT_LIMIT and not can_reopen:
            raise Failure(f"{path} is no file, and is over the limit of {len(data) >> 20} MB.")
        return cls(str(path), data, real.resolve() if can_reopen else None)


def as_text(data: bytes) -> str | None:
    """None for anything but UTF-8 text."""
    try:
        return None if b"\0" in data else io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()
    except UnicodeDecodeError:
        return None
