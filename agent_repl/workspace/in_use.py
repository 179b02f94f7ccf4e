"""Finds out whether some program has a file open for writing."""

import fcntl
import os
import signal
import struct
import sys
from contextlib import suppress

from agent_repl.safe_files import open_file, open_parent

# C's `struct flock`, with room to spare: a write lock on the whole file.
LOCK_TYPE_AT = 0 if sys.platform == "linux" else 20
WHOLE_FILE = bytes(LOCK_TYPE_AT) + struct.pack("h", fcntl.F_WRLCK) + bytes(64)
NETWORK_FILE_SYSTEMS = ("nfs", "cifs", "smb")


def is_in_use(root: str, path: str) -> bool:
    """Where a lease cannot tell, a lock still gives away a database that is in use."""
    with suppress(OSError), open_parent(root, path) as place, open_file(*place) as file:
        return _refuses_a_lease(file) or _is_locked(file)
    return False


def _refuses_a_lease(file: int) -> bool:
    """Linux gives a read lease only on a file that nobody has open for writing."""
    if sys.platform == "linux":
        try:
            # Whoever opens the file during the lease has a signal sent to us. SIGIO would be fatal.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
        except BlockingIOError:
            return not _is_on_the_network(file)  # there it only means that the server gave none
        except OSError:
            pass  # it is another user's file, or the file system has no leases
    return False


def _is_locked(file: int) -> bool:
    (kind,) = struct.unpack_from("h", fcntl.fcntl(file, fcntl.F_GETLK, WHOLE_FILE), LOCK_TYPE_AT)
    return bool(kind != fcntl.F_UNLCK)


def _is_on_the_network(file: int) -> bool:
    device = os.fstat(file).st_dev
    with open("/proc/self/mountinfo", errors="replace") as table:
        mounts = (
            line for line in table if line.split()[2] == f"{os.major(device)}:{os.minor(device)}"
        )
        return next(mounts, "").partition(" - ")[2].startswith(NETWORK_FILE_SYSTEMS)
