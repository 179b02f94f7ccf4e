"""Sees what code does to the world outside the kernel, and stops it when that must not happen.

The warden sees the system calls, those of native code included. Where there is no such warden,
Python's audit events stand in for it.
"""

from agent_repl.kernel.effects.hooks import (
    around_users_imports,
    install,
    spare,
    take_set_by_imports,
)
from agent_repl.kernel.effects.paths import is_in_own_tmp, is_installed
from agent_repl.kernel.effects.tracker import Blocked, note, sees_native_code
from agent_repl.kernel.effects.watch import Guard, Watch, flush_output, reset, unguarded

__all__ = [
    "Blocked",
    "Guard",
    "Watch",
    "around_users_imports",
    "flush_output",
    "install",
    "is_in_own_tmp",
    "is_installed",
    "note",
    "reset",
    "sees_native_code",
    "spare",
    "take_set_by_imports",
    "unguarded",
]
