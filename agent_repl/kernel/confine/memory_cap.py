"""The cap on one process's memory, which is its soft RLIMIT_DATA.

The warden could not raise a hard limit for a program that only reserves addresses. So the limit is
soft, and the warden makes each change that code asks for, and never goes above the cap.
"""

from __future__ import annotations

import errno
import resource
import struct

from agent_repl.kernel.confine import Plan
from agent_repl.kernel.confine.calls import Call, as_int, failure
from agent_repl.kernel.confine.family import Family

LIMITS = struct.Struct("QQ")
UNLIMITED = 2**64 - 1  # which Python calls -1 before 3.15


def make_room(pid: int, size: int) -> None:
    """Raise a program's cap by what it reserves. What it really uses still counts in the sum."""
    soft, hard = resource.prlimit(pid, resource.RLIMIT_DATA)
    if hard == resource.RLIM_INFINITY != soft:
        resource.prlimit(pid, resource.RLIMIT_DATA, (soft + size, hard))


def is_change(call: Call) -> bool:
    is_prlimit = call.name == "prlimit64" and as_int(call.arguments[1]) == resource.RLIMIT_DATA
    return call.name == "setrlimit" or (is_prlimit and bool(call.arguments[2]))


def change(call: Call, plan: Plan, family: Family) -> int:
    """Programs often raise a soft limit to the hard one. That succeeds, and leaves the cap."""
    first, second, third, fourth = call.arguments[:4]
    pid, new, old = (0, second, 0) if call.name == "setrlimit" else (as_int(first), third, fourth)
    if pid and not family.member(pid):
        raise failure(errno.EPERM)
    soft, hard = LIMITS.unpack(call.read(new, LIMITS.size))
    before = resource.prlimit(pid or call.pid, resource.RLIMIT_DATA)
    most = min(max(before[0], plan.memory_mb << 20), 2**62)
    soft = min(soft, most) or int(hard != 0)  # Linux takes 0 to mean the hard limit
    hard = resource.RLIM_INFINITY if hard == UNLIMITED else hard
    resource.prlimit(pid or call.pid, resource.RLIMIT_DATA, (soft, hard))
    if old:
        packed = LIMITS.pack(*(limit & UNLIMITED for limit in before))
        call.write(old, packed, by_file=plan.kind == "container")
    return 0
