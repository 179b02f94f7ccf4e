"""What each back end does before the fork, and then in the kernel."""

from __future__ import annotations

import os
import signal
import socket
import sys

from agent_repl.kernel.confine import UNSUPERVISED, Plan, Unconfined
from agent_repl.kernel.confine.board import Board

ON_LINUX = sys.platform == "linux"
BROKERED = ("bubblewrap", "landlock", "container")


def before_fork(plan: Plan) -> None:
    if plan.kind != "restricted" and (plan.kind in BROKERED) != ON_LINUX:
        raise Unconfined(f"it does not exist on {sys.platform}")
    if not ON_LINUX:
        return
    from agent_repl.kernel.confine import linux

    linux.drop_privileges()
    linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)
    linux.prctl(linux.PR_SET_DUMPABLE, 0)  # closes the warden's memory and descriptors
    if plan.kind == "landlock":
        from agent_repl.kernel.confine import landlock

        landlock.confine_warden(plan)


def in_kernel(plan: Plan, to_warden: socket.socket, board: Board | None) -> bool:
    """Return whether the warden gets the kernel's system calls."""
    if ON_LINUX:
        from agent_repl.kernel.confine import linux

        linux.prctl(linux.PR_SET_DUMPABLE, 1)  # the warden reads its calls' arguments
        linux.prctl(linux.PR_SET_PDEATHSIG, signal.SIGKILL)
    if plan.kind == "landlock":
        from agent_repl.kernel.confine import landlock

        landlock.confine_kernel(plan)
    if plan.kind == "seatbelt":
        from agent_repl.kernel.confine import seatbelt

        seatbelt.confine_kernel(plan)
    if board and (listener := _filter_calls(plan, board.libc)) is not None:
        with open(listener, "rb", buffering=0):  # with it, code could answer its own calls
            # Not `send_fds`, which may import: nobody could answer for the files that it opened.
            rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, listener.to_bytes(4, sys.byteorder))
            to_warden.sendmsg([b"."], [rights])
        return True
    return False


def _filter_calls(plan: Plan, libc: range) -> int | None:
    from agent_repl.kernel.confine import rules, seccomp

    kind = plan.kind
    chosen = [] if kind == "container" else rules.quiet_reading()
    chosen += rules.sockets() + rules.always() + rules.memory_cap()
    if kind != "bubblewrap" or os.geteuid() == 0:  # root owns the devices that bubblewrap shares
        chosen += rules.extended_attributes()
    if kind != "bubblewrap":
        chosen += rules.without_namespaces()
    if kind == "container":
        chosen += rules.without_landlock()
    chosen += rules.looked_at(kind, all_folders=bool(plan.above_home))
    chosen += rules.changes() + rules.effects() + rules.reservations() + rules.shell_handlers()
    try:
        return seccomp.install(chosen, libc)
    except OSError as error:
        if kind != "bubblewrap":
            raise Unconfined(f"seccomp user notification fails here ({error.strerror})") from None
    # A process can have one supervisor, and some container hosts are that already.
    if plan.protected is None:
        raise Unconfined(UNSUPERVISED)
    return seccomp.install(rules.always())
