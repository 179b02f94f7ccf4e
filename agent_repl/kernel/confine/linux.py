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
_buffer = ctypes.create_string_buffer(4096)
_memory = memoryview(_buffer)
_vectors = (ctypes.c_long * 4)(ctypes.addressof(_buffer))  # two of struct iovec: ours and theirs
_theirs = ctypes.byref(_vectors, 16)
_ONE = ctypes.c_long(1)


def call(function: str, *arguments: object) -> int:
    widened = [ctypes.c_long(value) if isinstance(value, int) else value for value in arguments]
    result: int = getattr(_libc, function)(*widened)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def read_memory(pid: int, address: int, size: int) -> bytes | None:
    """For one thread only. It stops short at the end of a mapping, and gives None if it fails."""
    _vectors[1] = _vectors[3] = size
    _vectors[2] = address
    count = _libc.process_vm_readv(pid, _vectors, _ONE, _theirs, _ONE, None) if size <= 4096 else -1
    return _memory[:count].tobytes() if count > 0 else None


def map_file(*arguments: int) -> int:
    """mmap(), whose result is too wide for `call`."""
    _libc.mmap.restype = ctypes.c_long
    return int(_libc.mmap(*map(ctypes.c_long, arguments)))


def signal_descriptor(number: int) -> int:
    """One that can be read whenever this signal is pending. The caller must block the signal."""
    mask = (ctypes.c_uint64 * 16)(1 << number - 1)
    return call("signalfd", -1, mask, os.O_CLOEXEC | os.O_NONBLOCK)


def prctl(option: int, value: int) -> None:
    call("prctl", option, value, 0, 0, 0)


def drop_privileges() -> None:
    """Give up every capability, for good: running a program gives none back, even to root."""
    try:
        prctl(PR_SET_NO_NEW_PRIVS, 1)
        call("capset", (ctypes.c_uint32 * 2)(CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)())
    except OSError as error:
        raise Unconfined(f"privileges cannot be dropped ({error.strerror})") from None
