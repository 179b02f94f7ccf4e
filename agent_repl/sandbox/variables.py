"""The environment variables that code gets."""

import os
import pwd
import sys
from contextlib import suppress

from agent_repl.kernel.confine import within
from agent_repl.sandbox.grants import Grants
from agent_repl.sandbox.workspace import libraries
from agent_repl.settings import Settings

# These hold no secret, and results depend on them.
KEPT = """
    HOME USER LOGNAME TZ LANG LANGUAGE TERM NO_COLOR CI SOURCE_DATE_EPOCH NODE_ENV
    CC CXX CFLAGS CXXFLAGS CPPFLAGS LDFLAGS RUSTUP_TOOLCHAIN PYENV_VERSION RBENV_VERSION
"""
# Kept as far as code can read where they lead.
KEPT_PATHS = """
    SHELL JAVA_HOME GOROOT RUSTUP_HOME PYENV_ROOT RBENV_ROOT NVM_DIR VOLTA_HOME ASDF_DIR
    ASDF_DATA_DIR PKG_CONFIG_PATH CPATH LIBRARY_PATH PLAYWRIGHT_BROWSERS_PATH
"""
MB_FOR_A_BLAS_THREAD = 512  # it reserves a large buffer, which counts against the memory limit


def environment(settings: Settings, grants: Grants) -> dict[str, str]:
    """What the kernel starts with. It changes a few once it is confined, such as HOME."""
    threads = min(os.cpu_count() or 1, settings.memory_mb // MB_FOR_A_BLAS_THREAD or 1)
    roots = grants.readable + grants.writable
    programs = [os.path.dirname(sys.executable), *kept("PATH", roots), f"{grants.packages}/bin"]
    paths = {name: os.pathsep.join(kept(name, roots)) for name in KEPT_PATHS.split()}
    names = [*KEPT.split(), *(name for name in os.environ if name.startswith("LC_"))]
    found = {
        "LANG": "C.UTF-8",
        "TERM": "dumb",
        **dict.fromkeys(("USER", "LOGNAME"), _user_name()),
        **{name: os.environ[name] for name in names if name in os.environ},
        **paths,
        "SHELL": paths["SHELL"] or "/bin/sh",
        "PATH": os.pathsep.join(dict.fromkeys([*programs, "/usr/bin", "/bin"])),
        # Only the system's, since the kernel loads libraries before it is confined.
        "LD_LIBRARY_PATH": os.pathsep.join(kept("LD_LIBRARY_PATH", grants.system)),
        "AGENT_REPL_PYTHON": f"{sys.prefix}{sys.hexversion}",
        "AGENT_REPL_PYTHON_PATH": os.pathsep.join([grants.packages, *libraries()]),
        "PYTHONNOUSERSITE": "1",
        "PYTHONHASHSEED": "1",  # stored data may depend on hash(), as a Bloom filter does
        "UV_LINK_MODE": "copy",  # its cache is on another mount, of which it would warn
        # Or the user would be asked about a registry that the job does not need.
        "NPM_CONFIG_UPDATE_NOTIFIER": "false",
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "MPLBACKEND": "Agg",
        "OPENBLAS_NUM_THREADS": str(threads),
        "GIT_CONFIG_NOSYSTEM": "1",
    }
    return {name: value for name, value in found.items() if value}


def kept(variable: str, roots: list[str]) -> list[str]:
    """The paths in one of the user's variables that lie within these folders."""
    paths = filter(os.path.isabs, os.environ.get(variable, "").split(os.pathsep))
    return [path for path in paths if within(os.path.realpath(path), *roots)]


def _user_name() -> str:
    if name := os.environ.get("USER") or os.environ.get("LOGNAME"):
        return name
    with suppress(KeyError):
        return pwd.getpwuid(os.getuid()).pw_name
    return ""
