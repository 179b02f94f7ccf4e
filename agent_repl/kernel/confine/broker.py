"""The warden's answers to the system calls that seccomp sends it."""

from __future__ import annotations

import errno
import fcntl
import os
import socket

from agent_repl.kernel.confine import Plan, memory_cap, observed, sockets
from agent_repl.kernel.confine.calls import ADDRESS, LATER, Call, as_int, failure, let_pass, receive
from agent_repl.kernel.confine.family import Family
from agent_repl.kernel.confine.files import Files
from agent_repl.kernel.confine.lookout import Lookout
from agent_repl.kernel.confine.memory_files import ACCOUNTS
from agent_repl.kernel.confine.own_files import OwnFiles
from agent_repl.kernel.confine.protected import Hold
from agent_repl.kernel.confine.rules import AIMED_AT_A_PROCESS, OBSERVED, VAST, WRITING
from agent_repl.kernel.confine.witness import Witness

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

SET_FLAGS, WAKE_ON_SAME_CPU = 0x40082104, 1
SA_FLAGS_AT, SA_RESTART = 8, 0x10000000
SHELLS = ("/dash", "/busybox")
ONLY_OBSERVED = frozenset(OBSERVED.split())
PID_ARGUMENT = dict.fromkeys(AIMED_AT_A_PROCESS.split(), 0) | {"setpriority": 1}


class Broker:
    """The part of the warden that takes each held system call, and has it made or refused."""

    def __init__(
        self,
        plan: Plan,
        family: Family,
        listener: int,
        witness: Witness,
        hold: Hold,
        dial_gate: Callable[[], socket.socket],
    ) -> None:
        self._plan = plan
        self._family = family
        self._listener = listener
        self.sockets = sockets.Sockets(plan, witness, dial_gate)
        self._witness = witness
        self._hold = hold
        self._own_files = OwnFiles(plan, family)
        self._lookout = Lookout(plan)
        is_plain = plan.kind == "landlock" and not plan.above_home
        starts = [*self._lookout.readable, *(it + "\0" for it in plan.readable if it != ACCOUNTS)]
        self._plainly_readable = tuple(map(os.fsencode, starts)) if is_plain else ()
        try:  # noqa: SIM105  (contextlib is slow to import)
            fcntl.ioctl(listener, SET_FLAGS, WAKE_ON_SAME_CPU)
        except OSError:
            pass  # before Linux 6.6, where an answer takes longer

    def learn(self, plan: Plan) -> None:
        """The plan has more paths now."""
        for part in (self._witness, self._hold, self._lookout):
            part.learn(plan)

    def answer_one(self) -> None:
        try:
            notice = receive(self._listener)
            is_a_programs = self._plainly_readable and notice[ADDRESS] not in self._witness.libc
            if is_a_programs and let_pass(self._listener, notice, self._plainly_readable):
                return
            call = Call(self._listener, notice)
            self._witness.begin(call)
            try:
                result, code = self._decide(call), 0
            except Exception as error:  # the arguments can be anything, and the warden must live
                result, code = 0, getattr(error, "errno", None) or errno.EINVAL
            self._witness.end()
            self._lookout.see(call, code, by_kernel=self._witness.watching)
            if result != LATER:
                call.answer(result, code)
        except OSError:
            pass  # the caller was interrupted or killed meanwhile

    def _decide(self, call: Call) -> int | None:
        if self._family.is_ending and not self._may_outlive_kernel(call):
            raise failure(errno.EPERM)
        if call.is_opening:
            if (
                opened := self._own_files.open(call, by_kernel=self._witness.is_kernel)
            ) is not None:
                if call.is_reading:
                    observed.see_reading(call, self._witness, *call.opening)
                return opened
            if call.is_reading and self._plan.kind != "container" and not self._witness.watching:
                return None
        if call.name in sockets.CALLS or (call.name == "sendto" and call.arguments[4]):
            return self.sockets.serve(call)
        if call.name == "mmap" and call.arguments[1] >= VAST and not self._witness.is_kernel:
            memory_cap.make_room(call.pid, call.arguments[1])
        if memory_cap.is_change(call):
            return memory_cap.change(call, self._plan, self._family)
        if call.name in ONLY_OBSERVED:
            return observed.see(call, self._witness)
        if call.name == "rt_sigaction":
            self._have_shell_restart_calls(call)
            return None
        if call.name in ("setsid", "setpgid"):
            return None  # asked only so that none leaves its group while the warden kills them
        if call.name in PID_ARGUMENT:
            target = as_int(call.arguments[PID_ARGUMENT[call.name]])
            if self._plan.kind != "bubblewrap":
                self._check_target(target)
            if call.name == "kill" and as_int(call.arguments[1]) and target != call.pid:
                self._witness.effect("process")
            return None
        return Files(self._plan, call, self._witness, self._hold).serve()

    def _have_shell_restart_calls(self, call: Call) -> None:
        """Add SA_RESTART to a shell's handler for SIGCHLD, as bash does for itself.

        Without it, a background job that ends fails the call that waits for the warden: a glob
        then matches nothing, or `kill` sends nothing. Other programs may count on that EINTR.
        """
        address = call.arguments[1] + SA_FLAGS_AT
        try:
            if os.readlink(call.proc + "/exe").endswith(SHELLS):
                flags = int.from_bytes(call.read(address, 8), "little") | SA_RESTART
                by_file = self._plan.kind == "container"
                call.write(address, flags.to_bytes(8, "little"), by_file=by_file)
        except OSError:
            pass  # the call goes on as it is

    def _may_outlive_kernel(self, call: Call) -> bool:
        """A spared child may read, to import what it needs, and send on the lines that it has."""
        if call.name in ("open", "openat"):
            return not call.arguments[1 + (call.name == "openat")] & WRITING
        return call.name in ("sendto", "sendmsg", "getsockname")

    def _check_target(self, pid: int) -> None:
        if pid > 0 and not self._family.member(pid):
            raise failure(errno.EPERM if os.path.exists(f"/proc/{pid}") else errno.ESRCH)
        if pid < 0 and all(member.group != -pid for member in self._family.members()):
            raise failure(errno.ESRCH)
