"""What the host gets ready for a kernel: its plan and its bytecode."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from agent_repl.errors import Failure
from agent_repl.kernel.confine import within
from agent_repl.sandbox import bubblewrap
from agent_repl.sandbox.grants import Grants
from agent_repl.sandbox.workspace import PACKAGE, libraries
from agent_repl.settings import Settings

# Libraries look here for the machine's limits. Some can do without it, but not with a refusal.
CONTROL_GROUPS = "/sys/fs/cgroup"
LONGEST_TEMPORARY_PATH = 40
FIND_KERNEL = """\
import sys; sys.path.insert(0, {!a}); from agent_repl import kernel; del sys.path[0]
sys.path += [path for path in {!a} if path not in sys.path]
"""
COMPILE = """\
import compileall; compileall.compile_dir(kernel.__path__[0], quiet=2, force=True)
import agent_repl.kernel.boot, agent_repl.kernel.serve, agent_repl.kernel.confine.broker"""


def python_command(code: str) -> list[str]:
    """It needs `variables.environment`. Not -I, which multiprocessing's helpers would inherit."""
    return [sys.executable, "-Pc", FIND_KERNEL.format(str(PACKAGE.parent), libraries()) + code]


def plan(
    kind: str, settings: Settings, grants: Grants, *, read_only: bool = False
) -> dict[str, object]:
    """The fields of `kernel.confine.Plan`, but for the descriptors."""
    return {
        "kind": kind,
        "workspace": grants.workspace,
        "readable": [*map(grants.resolved, grants.readable), CONTROL_GROUPS],
        "writable": grants.writable,
        "protected": list(grants.protected) if read_only or kind == "seatbelt" else None,
        "protected_names": [grants.writable, grants.tops, grants.git_folders],
        "unprotected": grants.unprotected,
        "granted": grants.granted,
        "lent": [],
        "home": grants.home,
        "own_home": grants.own_home,
        "users_home": grants.users_home,
        "home_links": grants.home_links,
        "in_tmp": bubblewrap.mounted_in_tmp(grants) if kind == "bubblewrap" else None,
        "packages": grants.packages,
        "trust": grants.trust,
        "canary": str(_canary(settings.home)),
        "memory_mb": settings.memory_mb,
        "scratch": "/dev/shm" if kind == "bubblewrap" else _temporary_folder(grants),
    }


def compile_kernel(variables: dict[str, str]) -> None:
    """A confined kernel cannot save bytecode, and would compile itself at every start."""
    kernel = PACKAGE / "kernel"
    if os.access(kernel, os.W_OK) and _lacks_bytecode(str(kernel)):
        quiet = subprocess.DEVNULL
        subprocess.run(python_command(COMPILE), stdin=quiet, stderr=quiet, cwd="/", env=variables)


def _lacks_bytecode(folder: str) -> bool:
    for entry in list(os.scandir(folder)):
        if entry.name.endswith(".py"):
            cached = f"{folder}/__pycache__/{entry.name[:-3]}.{sys.implementation.cache_tag}.pyc"
            try:
                if os.stat(cached).st_mtime < entry.stat().st_mtime <= time.time():
                    return True
            except OSError:
                return True
        elif entry.name != "__pycache__" and entry.is_dir() and _lacks_bytecode(entry.path):
            return True
    return False


def _temporary_folder(grants: Grants) -> str:
    """A temporary folder outside the granted ones, with a path short enough for sockets."""
    for place in (os.environ.get("TMPDIR") or "/tmp", "/tmp", "/var/tmp"):
        path = os.path.realpath(place)
        usable = len(path) <= LONGEST_TEMPORARY_PATH and os.access(path, os.W_OK)
        if usable and not within(path, *grants.writable):
            return path
    raise Failure("it needs a temporary folder outside the workspace: set TMPDIR to one")


def _canary(home: Path) -> Path:
    """A file beside the keys, which the probe must fail to open."""
    path = home / "cache" / "canary"
    if not os.path.exists(path):
        with suppress(OSError):
            path.parent.mkdir(exist_ok=True)
            path.touch()
    return path
