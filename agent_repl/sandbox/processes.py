"""Tells which of a sandbox's processes a request started, so that stopping it spares the rest."""

import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from agent_repl.kernel.confine.family import Family, Member

# When a process began: the clock's tick, and its id, which orders those of one tick.
Moment = tuple[int, int]
TICK_NS = 10**9 // os.sysconf("SC_CLK_TCK")
MOST_ROUNDS = 20  # of looking for processes that were forked meanwhile


def now() -> Moment:
    if sys.platform != "linux":
        return 0, 0
    last_id = 0
    with suppress(OSError, ValueError), open("/proc/loadavg", "rb", buffering=0) as file:
        last_id = int(file.read(100).rpartition(b" ")[2])
    return time.clock_gettime_ns(time.CLOCK_BOOTTIME) // TICK_NS, last_id


class Processes:
    """The processes of one sandbox, as the host sees them. Only Linux shows any.

    A job has a session of its own. All else that cells start is in the kernel's.
    """

    def __init__(self, family: Family, kernel: int, warden: int) -> None:
        self._family = family
        self._kernel = kernel
        self._warden = warden

    def interrupt(self, since: Moment) -> None:
        """The kernel comes first, or it could see its program end and run the next statement."""
        others = [it.pid for it in self._started(since)]
        for pid in filter(None, [self._kernel, *others]):
            _send(pid, signal.SIGINT)

    def interrupt_programs(self, since: Moment) -> None:
        for member in self._started(since):
            _send(member.pid, signal.SIGINT)

    def kernel_is_finishing(self) -> bool:
        """Whether it is at work that must not be cut short, such as saving what the cell made."""
        kernel = self._family.member(self._kernel)
        return kernel is not None and kernel.holds_signals()

    def kill(self, since: Moment) -> None:
        _signal_all(lambda: self._started(since), signal.SIGKILL)

    def pause_jobs(self) -> set[int]:
        """Return the ids to `resume`.

        A job's keeper goes on, so that it can still end the job, unless it has yet to start it.
        """

        def in_jobs() -> list[Member]:
            others = (self._kernel, self._warden)
            found = {it.pid: it for it in self._family.members() if it.session not in others}
            return [it for it in found.values() if it.parent in found or _is_keeper(it.pid)]

        paused = _signal_all(in_jobs, signal.SIGSTOP)
        keepers = set(filter(_is_keeper, {member.parent for member in in_jobs()} & paused))
        resume(keepers)
        return paused - keepers

    def _started(self, since: Moment) -> list[Member]:
        """A worker that an earlier server has just forked belongs to that server.

        As in a terminal, one that has left the kernel's group is not the request's. A copy that is
        storing the last cell's values is such a process.
        """
        members = {
            it.pid: it
            for it in self._family.members()
            if it.group == self._kernel and it.pid != self._kernel
        }

        def is_new(member: Member) -> bool:
            while (member.began, member.pid) > since:
                if member.parent not in members:
                    return True
                member = members[member.parent]
            return False

        return [*filter(is_new, members.values())]


def resume(paused: set[int]) -> None:
    for pid in paused:
        _send(pid, signal.SIGCONT)


def _is_keeper(pid: int) -> bool:
    with suppress(OSError), open(f"/proc/{pid}/cmdline", "rb") as command:
        return b"/job_keeper.py\0" in command.read()
    return False


def _signal_all(find: Callable[[], list[Member]], number: int) -> set[int]:
    signalled: set[int] = set()
    for _round in range(MOST_ROUNDS):
        if not (new := {member.pid for member in find()} - signalled):
            break
        for pid in new:
            _send(pid, number)
        signalled |= new
    return signalled


def _send(pid: int, number: int) -> None:
    with suppress(OSError):
        os.kill(pid, number)
