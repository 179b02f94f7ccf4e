"""The kernel and all the processes that descend from it, as the warden sees them."""

from __future__ import annotations

import os
import resource
import signal
import sys

PAGE = os.sysconf("SC_PAGE_SIZE")
# What the kernel blocks while it does work of its own: Ctrl-C, and what timers and children send.
HELD_SIGNALS = (
    *(signal.SIGINT, signal.SIGCHLD, signal.SIGUSR1, signal.SIGUSR2),
    *(signal.SIGALRM, signal.SIGPROF, signal.SIGVTALRM),
)


class Member:
    """One process, as /proc shows it at this moment."""

    def __init__(self, pid: int) -> None:
        with open(f"/proc/{pid}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
        self.pid = pid
        self.parent = int(fields[1])
        self.group = int(fields[2])
        self.session = int(fields[3])
        self.began = int(fields[19])
        self.resident = int(fields[21]) * PAGE
        self._blocked = int(fields[29])

    def holds_signals(self) -> bool:
        return all(self._blocked >> number - 1 & 1 for number in HELD_SIGNALS)

    def own_memory(self) -> int:
        """Counts a page that processes share only once among them, and no page of a file."""
        try:
            with open(f"/proc/{self.pid}/smaps_rollup", "rb") as file:
                lines = [line for line in file if line.startswith((b"Pss_Anon", b"Pss_Shmem"))]
        except PermissionError:
            return self.resident
        except OSError:
            return 0
        return sum(int(line.split()[1]) for line in lines) * 1024


class Family:
    """The kernel and its descendants. On Linux the warden adopts orphans, so daemons count too."""

    def __init__(self, kernel: int, warden: int) -> None:
        self.kernel = kernel
        self.spared: set[int] = set()
        self._warden = warden
        self.status: int | None = None
        self.is_ending = self.is_left = False  # left: it has gone on without its kernel
        self._strangers: set[int] = set()

    def member(self, pid: int) -> Member | None:
        try:
            found = ancestor = Member(pid)
            while ancestor.parent != self._warden:
                ancestor = Member(ancestor.parent)
        except (OSError, IndexError):
            return None
        return found

    def members(self) -> list[Member]:
        if sys.platform != "linux":
            return []
        pids = {int(name) for name in os.listdir("/proc") if name.isdigit()}
        found = [member for pid in pids - self._strangers if (member := self.member(pid))]
        self._strangers = pids - {member.pid for member in found}
        return found

    def interrupt(self) -> None:
        """Only on Linux can the others be told apart, and so spared."""
        if self.status is None:
            _send(self.kernel if sys.platform == "linux" else -self.kernel, signal.SIGINT)

    def reap(self) -> bool:
        """Collect those that have ended. Return whether any is left."""
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if not pid:
                return True
            self.spared.discard(pid)
            if pid == self.kernel and self.status is None:
                self.status = os.waitstatus_to_exitcode(status)

    def spare(self, pid: int) -> None:
        """Those that have ended are forgotten, since their numbers can be given out again."""
        self.spared = {it for it in (*self.spared, pid) if it != self.kernel and self.member(it)}

    def kill_kernel(self) -> None:
        if self.status is None:
            _send(self.kernel, signal.SIGKILL)
            self.status = os.waitstatus_to_exitcode(os.waitpid(self.kernel, 0)[1])

    def kill(self) -> None:
        """End all but the spared, which can write to no file from now on."""
        if not (self.is_ending or self.is_left):  # later, the number may be another group's
            _send(-self.kernel, signal.SIGKILL)
        self.is_ending = True
        self.kill_kernel()
        while self.reap():
            self._strangers.clear()
            members = self.members()
            others = [member for member in members if member.pid not in self.spared]
            if members and not others:
                break
            self.spared -= {member.parent for member in others}  # it might never collect them
            # A whole group at once, so that a process cannot outrun this by forking.
            for group in {member.group for member in others}:
                _send(-group, signal.SIGKILL)
        self.spared = {pid for pid in self.spared if self.member(pid) and _forbid_writing(pid)}


def _forbid_writing(pid: int) -> bool:
    try:
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, 0))
    except OSError:
        return False
    return True


def _send(target: int, number: int) -> None:
    try:  # noqa: SIM105  (contextlib is slow to import)
        os.kill(target, number)
    except OSError:
        pass
