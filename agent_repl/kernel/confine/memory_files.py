"""Files that have no name, for the host and the warden to hand out."""

from __future__ import annotations

import os
import sys

ACCOUNTS = "/etc/passwd"


def file_in_memory(name: str) -> int:
    if sys.platform != "linux":
        return os.open(os.devnull, os.O_RDONLY)
    if hasattr(os, "memfd_create"):
        return os.memfd_create(name)
    from agent_repl.kernel.confine.linux import call  # conda's Python is built without it

    return call("memfd_create", name.encode(), 1)  # MFD_CLOEXEC


def open_accounts(own_home: str) -> int:
    """A copy of /etc/passwd that gives this user code's home. Java, for one, ignores $HOME."""
    with open(ACCOUNTS, "rb") as file:
        accounts = [line.split(b":") for line in file]
    for fields in accounts:
        if len(fields) == 7 and fields[2] == b"%d" % os.getuid():
            fields[5] = os.fsencode(own_home)
    os.pwrite(copy := file_in_memory("passwd"), b"".join(map(b":".join, accounts)), 0)
    return copy
