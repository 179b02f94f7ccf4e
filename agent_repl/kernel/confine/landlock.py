"""Landlock: rules about files that a process lays on itself and all its descendants."""

from __future__ import annotations

import os
import stat
import struct

from agent_repl.kernel.confine import DEVICES, PROC_FILES, Plan, Unconfined, within
from agent_repl.kernel.confine.syscalls import syscall

EXECUTE, WRITE_FILE, READ_FILE, READ_DIR = 1, 2, 4, 8
REMOVE_DIR, REFER, TRUNCATE = 1 << 4, 1 << 13, 1 << 14
READ = EXECUTE | READ_FILE | READ_DIR
ALL = (1 << 15) - 1
FOR_A_FILE = EXECUTE | WRITE_FILE | READ_FILE | TRUNCATE
KNOWN_TO_VERSION = {1: REFER - 1, 2: TRUNCATE - 1}
GET_VERSION = PATH_BENEATH = 1


def confine_warden(plan: Plan) -> None:
    """The warden changes files for the kernel, and so may change no more than the kernel may."""
    rules = [(path, ALL) for path in (*plan.writable, plan.scratch)]
    rules += [(path, WRITE_FILE | TRUNCATE) for path in (*DEVICES, "/dev/ptmx", "/dev/pts")]
    rules += [(os.path.dirname(plan.scratch), REMOVE_DIR)]
    _restrict(ALL & ~READ, rules)


def confine_kernel(plan: Plan) -> None:
    rules = [(path, ALL) for path in plan.writable]
    rules += [(path, READ_FILE | WRITE_FILE | TRUNCATE) for path in DEVICES]
    rules += [("/proc/" + name, READ) for name in (os.readlink("/proc/self"), *PROC_FILES)]
    for path in plan.readable:
        rules += _readable(path, [plan.home, "/proc", "/dev"])
    _restrict(ALL, rules)


def _readable(path: str, hidden: list[str]) -> list[tuple[str, int]]:
    """Landlock has no rule that takes away. So grant what lies beside a hidden folder.

    The warden opens the folders on the way to the home, whose rule would list the home too.
    """
    if path in hidden:
        return []
    if not any(within(folder, path) for folder in hidden):
        return [(path, READ)]
    try:
        entries = [entry.path for entry in os.scandir(path) if not entry.is_symlink()]
    except OSError:
        return []
    return [rule for entry in entries for rule in _readable(entry, hidden)]


def _restrict(handled: int, rules: list[tuple[str, int]]) -> None:
    try:
        version = syscall("landlock_create_ruleset", None, 0, GET_VERSION)
    except OSError:
        raise Unconfined("this system has no Landlock, or has it switched off") from None
    handled &= KNOWN_TO_VERSION.get(version, ALL)
    ruleset = syscall("landlock_create_ruleset", struct.pack("Q", handled), 8, 0)
    for path, rights in rules:
        try:
            target = os.open(path, os.O_PATH)
        except OSError:
            continue
        if not stat.S_ISDIR(os.fstat(target).st_mode):
            rights &= FOR_A_FILE
        # Another agent's code may have put a symlink on the way.
        if rights & handled and os.readlink(f"/proc/self/fd/{target}") == path:
            rule = struct.pack("=Qi", rights & handled, target)
            syscall("landlock_add_rule", ruleset, PATH_BENEATH, rule, 0)
        os.close(target)
    syscall("landlock_restrict_self", ruleset, 0)
    os.close(ruleset)
