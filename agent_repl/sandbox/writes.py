"""The host's end of the warden's record of the paths that code may have changed."""

from typing import Literal

import msgspec


class Write(msgspec.Struct, frozen=True):
    """A system call by which code may have changed a path. The call itself may have failed.

    Paths are absolute, with symlinks resolved. "open" means opened so that it can be written,
    created or truncated. Only a "move" has `to`. `time_ns` is taken just before the call.
    """

    kind: Literal["open", "remove", "mkdir", "attributes", "move"]
    path: str
    to: str | None
    time_ns: int
