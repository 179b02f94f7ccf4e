"""The Linux system calls that Python does not wrap."""

from __future__ import annotations

import ctypes
import os

from agent_repl.kernel.confine import Unconfined

PR_SET_PDEATHSIG = 1
PR_SET_DUMPABLE = 4
PR_SET_CHILD_SUBREAPER = 36
PR_SET_NO_NEW_PRIVS = 38
CAPABILITY_VERSION = 0x20080522

_libc = ctypes.CDLL(None, use_errno=True)


def call(function: str, *arguments: object) -> int:
    widened = [ctypes.c_long(value) if isinstance(value, int) else value for value in arguments]
    result: int = getattr(_libc, function)(*widened)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def map_file(*arguments: int) -> int:
    """mmap(), whose result is too wide for `call`."""
    _libc.mmap.restype = ctypes.c_long
    return int(_libc.mmap(*map(ctypes.c_long, arguments)))


def prctl(option: int, value: int) -> None:
    call("prctl", option, value, 0, 0, 0)


def drop_privileges() -> None:
    """Give up every capability, for good: running a program gives none back, even to root."""
    try:
        prctl(PR_SET_NO_NEW_PRIVS, 1)
        call("capset", (ctypes.c_uint32 * 2)(CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)())
    except OSError as error:
        raise Unconfined(f"privileges cannot be dropped ({error.strerror})") from None
