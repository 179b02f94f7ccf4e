"""Holds files, programs and the network under `--sandbox restricted`.

It listens to Python's audit events, so it also holds what a library does for a cell.
"""

from __future__ import annotations

import errno
import os
import socket
import sys

from agent_repl.kernel.confine import DEVICES, within

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

SYSTEM_DATA = (
    "/usr/share/zoneinfo",
    f"{sys.base_prefix}/share/zoneinfo",  # conda's
    "/etc/localtime",
    "/etc/mime.types",
    "/etc/apache2/mime.types",
)
WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
READS = ("os.listdir", "os.scandir", "os.chdir", "os.getxattr", "os.listxattr")
# Each event that changes files, with the number of its first arguments that are paths.
CHANGES = {
    "os.chflags": 1,
    "os.chmod": 1,
    "os.chown": 1,
    "os.mkdir": 1,
    "os.remove": 1,
    "os.removexattr": 1,
    "os.rename": 2,
    "os.rmdir": 1,
    "os.setxattr": 1,
    "os.truncate": 1,
    "os.utime": 1,
    "shutil.rmtree": 1,
}
_REFUSED = {
    "run other programs": "subprocess.Popen os.system os.exec os.posix_spawn os.forkpty",
    "make links": "os.link os.symlink",
    "load native code": "ctypes.dlopen sqlite3.connect",
    "use the network but through the gate": (
        "socket.bind socket.sendto socket.gethostbyname socket.gethostbyaddr socket.getnameinfo"
    ),
}
REFUSED = {event: deed for deed, events in _REFUSED.items() for event in events.split()}
WATCHED = frozenset(["open", "socket.connect", *READS, *CHANGES, *REFUSED])


def confine_effects(readable: list[str], writable: list[str]) -> None:
    own_code = os.path.dirname(os.path.dirname(__file__))
    may_write = [os.path.realpath(path) for path in (*writable, *DEVICES)]
    may_read = may_write + [os.path.realpath(path) for path in (*readable, *SYSTEM_DATA, own_code)]

    def check(path: Any, *, writing: bool) -> None:
        if isinstance(path, int):
            return
        real = os.path.realpath(os.fsdecode("." if path is None else path))
        # sys.path is read now, since installed packages join it later.
        if not (
            within(real, *(may_write if writing else may_read))
            or (not writing and within(real, *map(os.path.realpath, filter(None, sys.path))))
        ):
            deed = "change" if writing else "read"
            message = (
                f"The restricted sandbox does not let code {deed} this; the user can /allow it"
            )
            raise PermissionError(errno.EACCES, message, os.fsdecode(path or "."))

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event not in WATCHED:
            return
        if event == "open":
            check(arguments[0], writing=bool(arguments[2] & WRITING))
        elif event in READS:
            check(arguments[0], writing=False)
        elif event in CHANGES:
            for path in arguments[: CHANGES[event]]:
                check(path, writing=True)
        elif event in REFUSED or not _is_tcp(arguments[0]):
            deed = REFUSED.get(event, REFUSED["socket.bind"])
            raise PermissionError(errno.EPERM, f"The restricted sandbox does not let code {deed}.")

    sys.addaudithook(hook)


def _is_tcp(line: socket.socket) -> bool:
    """Those connections `network` leads to the gate."""
    return line.family in (socket.AF_INET, socket.AF_INET6) and line.type == socket.SOCK_STREAM
