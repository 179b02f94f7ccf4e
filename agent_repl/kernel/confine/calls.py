"""A system call that seccomp holds until the warden answers.

The caller can change its memory and its descriptors at any moment. So where those decide what is
allowed, the warden does the work itself, on its own copy, and never lets the call go on.
"""

from __future__ import annotations

import _thread
import ctypes
import errno
import fcntl
import os
import struct
import time

from agent_repl.kernel.confine import linux
from agent_repl.kernel.confine.rules import AT_FDCWD, WRITING
from agent_repl.kernel.confine.syscalls import NUMBERS, syscall

RECEIVE, ANSWER, ADD_DESCRIPTOR = 0xC0502100, 0xC0182101, 0x40182103
IS_WAITING = 0x40082102
RESTART_IF_ASKED = 512  # ERESTARTSYS: Linux makes it EINTR, unless the handler has SA_RESTART
GO_ON = AT_THIS_NUMBER = 1
AS_ANSWER = 2
USUAL_PATH = 256
PIPE_INTERVAL = 0.002
LATER = -1  # in place of a result: the handler will answer the call itself
LONGEST_PATH = 4096
NOTICE = struct.Struct("=QIIiIQ6q")
ADDRESS = 5  # of its fields, the one that says which instruction made the call
REPLY = struct.Struct("=QqiI")
OPENAT = NUMBERS["openat"]
NAMES = {number: name for name, number in NUMBERS.items()}


def failure(code: int) -> OSError:
    return OSError(code, os.strerror(code))


def as_int(argument: int) -> int:
    """The C `int` in a 64-bit register."""
    return (argument + 2**31) % 2**32 - 2**31


def receive(listener: int) -> tuple[int, ...]:
    notice = bytearray(NOTICE.size)
    fcntl.ioctl(listener, RECEIVE, notice)
    return NOTICE.unpack(notice)


def let_pass(listener: int, notice: tuple[int, ...], starts: tuple[bytes, ...]) -> bool:
    """Let the call go on if it opens a file to read, by a relative path or one that starts so.

    It is for speed, and decides nothing: Landlock still judges the call.
    """
    identity, pid, _flags, number, _machine, _address, _folder, address, flags = notice[:9]
    if number != OPENAT or flags & WRITING or not (path := linux.read_memory(pid, address, 128)):
        return False
    if not path.startswith(starts) and path.startswith((b"/", b"..")):
        return False
    fcntl.ioctl(listener, ANSWER, bytearray(REPLY.pack(identity, 0, 0, GO_ON)))
    return True


class OutOfReach(OSError):
    """The warden cannot make this call as the caller would."""


class Call:
    """One held system call: its name and arguments, and access to the process that made it."""

    has_read_memory = False  # some systems let no process read another's

    def __init__(self, listener: int, notice: tuple[int, ...]) -> None:
        self._listener = listener
        self._id, pid, _flags, number, _machine, address, *arguments = notice
        self._held: list[int] = []
        self._texts: dict[int, str] = {}
        self._returned: tuple[int | str, int] | None = None
        self.paths: list[str] = []  # those that it names, as the warden reaches them
        self.pid: int = pid
        self.address: int = address  # of the instruction that made the call
        self.arguments: list[int] = arguments
        self.name = NAMES[number]
        self.proc = f"/proc/{pid}"
        self.is_opening = self.name in ("open", "openat")
        a, b, c = arguments[:3]
        # If it is, these are its folder, the address of its path and its flags.
        self.opening = (AT_FDCWD, a, b) if self.name == "open" else (as_int(a), b, c)
        self.is_reading = self.is_opening and not self.opening[2] & WRITING

    def read(self, address: int, size: int) -> bytes:
        data = linux.read_memory(self.pid, address, size)
        if data is None:  # some containers forbid that way
            try:
                memory = self.hold(os.open(self.proc + "/mem", os.O_RDONLY))
            except OSError as error:  # the caller has closed its memory to others
                raise OutOfReach(*error.args) from None
            try:
                data = os.pread(memory, size, address)
            except OSError:
                raise failure(errno.EFAULT) from None
        Call.has_read_memory = True
        return data

    def write(self, address: int, data: bytes, *, by_file: bool) -> None:
        """Bubblewrap's /proc is read-only, and some containers forbid the other way."""
        if by_file:
            os.pwrite(self.hold(os.open(self.proc + "/mem", os.O_WRONLY)), data, address)
        else:
            source = ctypes.cast(ctypes.c_char_p(data), ctypes.c_void_p).value
            ours, theirs = (struct.pack("PN", start, len(data)) for start in (source, address))
            syscall("process_vm_writev", self.pid, ours, 1, theirs, 1, 0)

    def text(self, address: int) -> str:
        if address not in self._texts:
            text, end, _rest = self.read(address, USUAL_PATH).partition(b"\0")
            if not end:
                text, end, _rest = self.read(address, LONGEST_PATH).partition(b"\0")
            if not end:
                raise failure(errno.ENAMETOOLONG)
            self._texts[address] = os.fsdecode(text)
        return self._texts[address]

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

    def copy(self, descriptor: int) -> int:
        """The warden's own copy of one of the caller's descriptors. Docker's rules forbid this."""
        process = self.hold(syscall("pidfd_open", int(self.field("status", b"Tgid")), 0))
        return syscall("pidfd_getfd", process, descriptor, 0)

    def return_descriptor(self, held: int | str, flags: int) -> int:
        """Answer with this descriptor. A path is a named pipe's, to open when it has a reader."""
        self._returned = held, flags
        return 0

    def answer_if_waiting(self, error: int) -> None:
        try:  # noqa: SIM105  (contextlib is slow to import)
            self.answer(0, error)
        except OSError:
            pass  # the caller was killed meanwhile

    def answer(self, result: int | None, error: int = 0) -> None:
        """A result of None lets the call go on."""
        try:
            if self._returned and not error:
                held, flags = self._returned
                if isinstance(held, str):
                    others, self._held = self._held, []
                    _thread.start_new_thread(self._await_reader, (held, flags, others))
                    return
                result = self._answer_with(held, flags)
                if result is None:
                    return
        except (OSError, RuntimeError) as problem:  # there are too many files or threads
            result, error = 0, getattr(problem, "errno", errno.EMFILE)
        finally:
            while self._held:
                os.close(self._held.pop())
        reply = REPLY.pack(self._id, result or 0, -error, GO_ON * (result is None))
        fcntl.ioctl(self._listener, ANSWER, bytearray(reply))

    def _answer_with(self, descriptor: int, flags: int) -> int | None:
        """Return None if that has answered the call too, which saves waking the caller twice."""
        os.set_blocking(descriptor, not flags & os.O_NONBLOCK)
        request = struct.pack("=QIiiI", self._id, AS_ANSWER, descriptor, 0, flags & os.O_CLOEXEC)
        try:
            fcntl.ioctl(self._listener, ADD_DESCRIPTOR, bytearray(request))
        except OSError:  # before Linux 5.14
            return self.give(descriptor, flags)
        return None

    def _await_reader(self, pipe: str, flags: int, held: list[int]) -> None:
        """Runs on a thread. A signal does not wake the caller, so this looks out for one."""
        code = errno.ENXIO
        while code == errno.ENXIO:
            time.sleep(PIPE_INTERVAL)
            try:
                with open(self.proc + "/status", "rb") as file:
                    status = dict(line.partition(b":")[::2] for line in file)
                pending = int(status[b"SigPnd"], 16) | int(status[b"ShdPnd"], 16)
                fcntl.ioctl(self._listener, IS_WAITING, struct.pack("Q", self._id))
                if pending & ~int(status[b"SigBlk"], 16):
                    raise failure(RESTART_IF_ASKED)
                held.append(os.open(pipe, os.O_WRONLY | os.O_NONBLOCK))
                code = self.return_descriptor(held[-1], flags)
            except OSError as error:
                code = error.errno or errno.EINVAL
        self._held = held
        try:  # noqa: SIM105  (contextlib is slow to import)
            self.answer(0, code)
        except OSError:
            pass  # the caller has gone
