"""A system call that seccomp holds until the warden answers.

The caller can change its memory and its descriptors at any moment. So where those decide what is
allowed, the warden does the work itself, on its own copy, and never lets the call go on.
"""

from __future__ import annotations

import ctypes
import errno
import fcntl
import os
import struct

from agent_repl.kernel.confine.syscalls import NUMBERS, syscall

RECEIVE, ANSWER, ADD_DESCRIPTOR = 0xC0502100, 0xC0182101, 0x40182103
GO_ON = AT_THIS_NUMBER = 1
LONGEST_PATH = 4096
NOTICE = struct.Struct("=QIIiIQ6q")
NAMES = {number: name for name, number in NUMBERS.items()}


def failure(code: int) -> OSError:
    return OSError(code, os.strerror(code))


def as_int(argument: int) -> int:
    """The C `int` in a 64-bit register."""
    return (argument + 2**31) % 2**32 - 2**31


class OutOfReach(OSError):
    """The warden cannot make this call as the caller would."""


class Call:
    """One held system call: its name and arguments, and access to the process that made it."""

    def __init__(self, listener: int) -> None:
        notice = bytearray(NOTICE.size)
        fcntl.ioctl(listener, RECEIVE, notice)
        self._listener = listener
        self._id, pid, _flags, number, _machine, address, *arguments = NOTICE.unpack(notice)
        self._held: list[int] = []
        self._memory: int | None = None
        self.pid: int = pid
        self.address: int = address  # of the instruction that made the call
        self.arguments: list[int] = arguments
        self.name = NAMES[number]
        self.proc = f"/proc/{pid}"

    def read(self, address: int, size: int) -> bytes:
        if self._memory is None:
            try:
                self._memory = self.hold(os.open(self.proc + "/mem", os.O_RDONLY))
            except OSError as error:  # the caller has closed its memory to others
                raise OutOfReach(*error.args) from None
        try:
            return os.pread(self._memory, size, address)
        except OSError:
            raise failure(errno.EFAULT) from None

    def write(self, address: int, data: bytes, *, by_file: bool) -> None:
        """Bubblewrap's /proc is read-only, and some containers forbid the other way."""
        if by_file:
            os.pwrite(self.hold(os.open(self.proc + "/mem", os.O_WRONLY)), data, address)
        else:
            source = ctypes.cast(ctypes.c_char_p(data), ctypes.c_void_p).value
            ours, theirs = (struct.pack("PN", start, len(data)) for start in (source, address))
            syscall("process_vm_writev", self.pid, ours, 1, theirs, 1, 0)

    def text(self, address: int) -> str:
        text, end, _rest = self.read(address, LONGEST_PATH).partition(b"\0")
        if not end:
            raise failure(errno.ENAMETOOLONG)
        return os.fsdecode(text)

    def field(self, file: str, name: bytes) -> bytes:
        """A line of one of the caller's tables in /proc."""
        return (b"\n" + self.table(file)).partition(b"\n" + name + b":")[2].partition(b"\n")[0]

    def table(self, file: str) -> bytes:
        return os.read(self.hold(os.open(f"{self.proc}/{file}", os.O_RDONLY)), 4096)

    def hold(self, descriptor: int) -> int:
        """Close this once the call is answered."""
        self._held.append(descriptor)
        return descriptor

    def give(self, descriptor: int, flags: int, instead_of: int | None = None) -> int:
        """Copy a descriptor into the caller, as if opened with `flags`. Return its number there."""
        os.set_blocking(descriptor, not flags & os.O_NONBLOCK)
        how, number = (0, 0) if instead_of is None else (AT_THIS_NUMBER, instead_of)
        request = struct.pack("=QIiiI", self._id, how, descriptor, number, flags & os.O_CLOEXEC)
        return int(fcntl.ioctl(self._listener, ADD_DESCRIPTOR, bytearray(request)))

    def answer(self, result: int | None, error: int = 0) -> None:
        """A result of None lets the call go on."""
        for descriptor in self._held:
            os.close(descriptor)
        reply = struct.pack("=QqiI", self._id, result or 0, -error, GO_ON * (result is None))
        fcntl.ioctl(self._listener, ANSWER, bytearray(reply))
