"""What the host gets ready for a kernel: its environment, its plan and its bytecode."""

import json
import os
import re
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from agent_repl.errors import Failure
from agent_repl.kernel.confine import within
from agent_repl.sandbox.grants import Grants
from agent_repl.sandbox.workspace import PACKAGE, libraries
from agent_repl.settings import Settings

KEPT_VARIABLES = ("HOME", "USER", "LOGNAME", "TZ", "LANG", "LC_ALL", "LC_CTYPE")
GIT_VARIABLES = ("HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL")
GIT_SECONDS = 5
# Libraries look here for the machine's limits. Some can do without it, but not with a refusal.
CONTROL_GROUPS = "/sys/fs/cgroup"
MB_FOR_A_BLAS_THREAD = 512  # it reserves a large buffer, which counts against the memory limit
LONGEST_TEMPORARY_PATH = 40
FIND_KERNEL = """\
import sys; sys.path.insert(0, {!a}); from agent_repl import kernel; del sys.path[0]
sys.path += [path for path in {!a} if path not in sys.path]
"""
COMPILE = """\
import compileall; compileall.compile_dir(kernel.__path__[0], quiet=2, force=True)
import agent_repl.kernel.boot, agent_repl.kernel.serve, agent_repl.kernel.confine.broker"""


def python_command(code: str) -> list[str]:
    """For use with `environment`. Not -I, which multiprocessing's helpers would inherit."""
    return [sys.executable, "-Pc", FIND_KERNEL.format(str(PACKAGE.parent), libraries()) + code]


def environment(settings: Settings, grants: Grants) -> dict[str, str]:
    threads = min(os.cpu_count() or 1, settings.memory_mb // MB_FOR_A_BLAS_THREAD or 1)
    programs = [os.path.dirname(sys.executable), *_kept("PATH", grants.readable + grants.writable)]
    found = {
        "LANG": "C.UTF-8",
        **{name: os.environ[name] for name in KEPT_VARIABLES if name in os.environ},
        "PATH": os.pathsep.join([*programs, f"{grants.packages}/bin", "/usr/bin", "/bin"]),
        # Only the system's, since the kernel loads libraries before it is confined.
        "LD_LIBRARY_PATH": os.pathsep.join(_kept("LD_LIBRARY_PATH", grants.system)),
        "AGENT_REPL_PYTHON": f"{sys.prefix}{sys.hexversion}",
        "AGENT_REPL_PYTHON_PATH": os.pathsep.join([grants.packages, *libraries()]),
        "PYTHONNOUSERSITE": "1",
        "PYTHONHASHSEED": "1",  # stored data may depend on hash(), as a Bloom filter does
        "MPLBACKEND": "Agg",
        "OPENBLAS_NUM_THREADS": str(threads),
        "GIT_CONFIG_NOSYSTEM": "1",
    }
    return {name: value for name, value in found.items() if value}


def plan(kind: str, settings: Settings, grants: Grants) -> dict[str, object]:
    """The fields of `kernel.confine.Plan`, but for the descriptors."""
    return {
        "kind": kind,
        "workspace": grants.workspace,
        "readable": [*map(grants.resolved, grants.readable), CONTROL_GROUPS],
        "writable": grants.writable,
        "protected": list(grants.protected),
        "granted": grants.granted,
        "home": grants.home,
        "packages": grants.packages,
        "canary": str(_canary(settings.home)),
        "memory_mb": settings.memory_mb,
        "git_config": _git_identity(grants),
        "scratch": "/dev/shm" if kind == "bubblewrap" else _temporary_folder(grants),
    }


def compile_kernel(variables: dict[str, str]) -> None:
    """A confined kernel cannot save bytecode, and would compile itself at every start."""
    kernel = PACKAGE / "kernel"
    if os.access(kernel, os.W_OK) and _lacks_bytecode(str(kernel)):
        quiet = subprocess.DEVNULL
        subprocess.run(python_command(COMPILE), stdin=quiet, stderr=quiet, cwd="/", env=variables)


def _kept(variable: str, roots: list[str]) -> list[str]:
    folders = os.environ.get(variable, "").split(os.pathsep)
    return [path for path in folders if within(path, *roots)]


def _git_identity(grants: Grants) -> str:
    """Code's commits need the user's name. The rest of their git settings may hold secrets."""
    if not os.path.exists(f"{grants.workspace}/.git"):
        return ""
    variables = {name: os.environ[name] for name in GIT_VARIABLES if name in os.environ}
    variables["PATH"] = os.pathsep.join([*_kept("PATH", grants.system), "/usr/bin"])
    try:
        listing = subprocess.run(
            ["git", "config", "--global", "--includes", "--get-regexp", r"^user\.(name|email)$"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            cwd=grants.workspace,
            env=variables,
            errors="replace",
            timeout=GIT_SECONDS,
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return "".join(
        f"[user]\n{key} = {json.dumps(text, ensure_ascii=False)}\n"
        for key, text in re.findall(r"(?m)^user\.(name|email) (.*)", listing)
    )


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
