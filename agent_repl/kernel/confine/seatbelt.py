"""Seatbelt, the sandbox of macOS."""

from __future__ import annotations

import ctypes
import os

from agent_repl.kernel.confine import DEVICES, Plan, Unconfined, within

BASE = """\
(version 1)
(deny default)
(allow process-fork process-exec)
(allow signal (target same-sandbox))
(allow process-info* (target same-sandbox))
(allow file-read-metadata)
(allow file-read-data (literal "/"))
(allow sysctl-read (sysctl-name-prefix "hw.") (sysctl-name-prefix "machdep.cpu.")
  (sysctl-name-prefix "kern.os") (sysctl-name "kern.version" "kern.hostname" "kern.argmax"
  "kern.maxfilesperproc" "kern.usrstack64" "kern.secure_kernel" "sysctl.proc_translated"))
(allow ipc-posix-sem)
(allow ipc-posix-shm (ipc-posix-name-prefix "/psm_"))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
(allow system-socket (socket-domain AF_UNIX))"""


def confine_kernel(plan: Plan) -> None:
    problem = ctypes.c_char_p()
    library = ctypes.CDLL("/usr/lib/libSystem.dylib")
    if library.sandbox_init(os.fsencode(profile(plan)), ctypes.c_uint64(0), ctypes.byref(problem)):
        raise Unconfined(f"the profile was refused: {(problem.value or b'').decode().strip()}")


def profile(plan: Plan) -> str:
    """Of the rules that fit an operation, the last one decides."""
    reading, writing = "file-read* file-map-executable", "file-write*"
    readable = plan.readable + plan.writable
    folders = {os.path.dirname(path) for path in plan.protected or []} - set(plan.writable)
    own_sockets = f"unix-socket (subpath {_quoted(plan.temporary)})"
    return "\n".join(
        [
            BASE,
            *_rules(f"allow {reading}", [path for path in readable if not within(path, plan.home)]),
            *_rules(f"deny {reading}", [plan.home]),
            *_rules("allow file-read-metadata", [plan.home], "literal"),
            *_rules(f"allow {reading}", [path for path in readable if within(path, plan.home)]),
            *_rules("allow file-read* file-write-data", [*DEVICES, "/dev/fd"]),
            *_rules(f"allow {writing}", plan.writable),
            *_rules(f"deny {writing}", plan.protected or []),
            *_rules("deny file-write-unlink", sorted(folders), "literal"),
            f"(allow network-bind network-inbound (local {own_sockets}))",
            f"(allow network-outbound (remote {own_sockets}))",
        ]
    )


def _rules(verdict: str, paths: list[str], extent: str = "subpath") -> list[str]:
    return [f"({verdict} ({extent} {_quoted(path)}))" for path in paths]


def _quoted(path: str) -> str:
    return '"' + path.replace("\\", "\\\\").replace('"', '\\"') + '"'
