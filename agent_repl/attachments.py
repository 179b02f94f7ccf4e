"""Files that the user sends with a message."""

import io
import os
import stat
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from agent_repl.errors import Failure
from agent_repl.user import User, confirm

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


def checked_target(path: Path, writable: Sequence[Path], user: User) -> Path:
    """Code can make links where it writes, and so choose which file the user seems to name."""
    target = path.resolve()
    starts_inside, ends_inside = (any(map(it.is_relative_to, writable)) for it in (path, target))
    question = f"{path.name} leads to {target}. Attach that file?"
    if starts_inside and not ends_inside and not confirm(user, question):
        raise Failure(f"Not sent: {path} leads out of the workspace, to {target}.")
    return target
