"""The board: memory in the kernel through which it and the warden talk about effects.

The kernel puts up whether it is watching, and the warden puts up what it saw. So a statement that
does nothing costs no system call. A forked child has its own copy, at the same address. Code can
write on the board too: it serves skills, and neither the sandbox nor undo rests on it.
"""

from __future__ import annotations

import os

from agent_repl.kernel.confine import Unconfined

# The board starts with these 64-bit fields. The kernel sets the first three, the warden the rest.
# A period is a stretch of time under one watch. EFFECTS and LENGTH are those of SEEN_IN.
# OPENED counts the user's files that were opened to write, and MAPPED those mapped to write.
TOKEN, PERIOD, MODE, SEEN_IN, EFFECTS, LENGTH, OPENED, MAPPED = range(8)
HEADER = 8 * 8
SIZE = 4 << 20
OFF, WATCHING, GUARDING = range(3)
EFFECT_BITS = {"file": 1, "process": 2, "network": 4}
# After the fields come notes: one of these letters, a path and a zero byte. The path of WRITABLE
# follows the file's size and time of change as it was opened, each ended by a space. That of
# BEFORE follows the time of change that it had before the call, and a space.
READ, LISTED, WRITTEN, WRITABLE, BEFORE, ARGUMENT = "rlwuba"


class Board:
    """A block of the kernel's memory that the warden reads and writes.

    It is made before the fork, so that both know its address. `libc` is where the C library's code
    lies in the kernel and its forks. A program that they start has it elsewhere, which lets a
    seccomp filter tell whose call it sees.
    """

    def __init__(self) -> None:
        import ctypes  # the kernel may be one that does without it

        library = ctypes.CDLL(None)
        library.calloc.restype = ctypes.c_void_p
        self.address: int = library.calloc(SIZE, 1)  # takes no memory until it is written on
        self.token = int.from_bytes(os.urandom(8))
        self.libc = _mapping_of(ctypes.cast(library.syscall, ctypes.c_void_p).value or 0)
        self.memory = memoryview((ctypes.c_char * SIZE).from_address(self.address)).cast("B")


def _mapping_of(address: int) -> range:
    with open("/proc/self/maps", "rb") as lines:
        for line in lines:
            start, end = line[: line.index(b" ")].split(b"-")
            if address < int(end, 16):
                return range(int(start, 16), int(end, 16))
    raise Unconfined("the C library is not among its mappings")
