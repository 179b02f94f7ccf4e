"""The bubblewrap command line: new namespaces, in which only what was granted is mounted."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from glob import escape, glob

from agent_repl.errors import Failure
from agent_repl.kernel.confine import within
from agent_repl.kernel.confine.memory_files import ACCOUNTS, open_accounts
from agent_repl.remembered import PROJECTS
from agent_repl.sandbox.grants import Grants

# Not PATH, which may lead into a folder that code can write in.
PLACES = ("/usr/bin/bwrap", "/usr/local/bin/bwrap", "/run/current-system/sw/bin/bwrap")
# The warden is process 1, so code cannot kill it, and everything ends with it.
ISOLATION = ("--unshare-all", "--as-pid-1", "--cap-drop", "ALL", "--chdir", "/")
LARGEST_COPY = 2**18


def command(grants: Grants, pinned: list[int], *, read_only: bool = False) -> list[str]:
    """Adds to `pinned` the descriptors that the command needs, for the caller to pass and close.

    With `read_only`, the protected files are mounted so.
    """
    program = next(filter(os.path.exists, PLACES), None)
    if program is None:
        raise Failure("it is not installed")
    mounts: dict[str, tuple[str, ...]] = {"/proc": ("--proc",), "/dev": ("--dev",)}
    mounts["/dev/shm"] = ("--tmpfs",)
    # Root needs no capability to change the machine's settings in /proc/sys.
    sealed = ["/proc", "/dev"] if "/" in grants.readable else ["/proc", "/dev", "/"]
    shown: list[str] = []
    # With no warden to answer DNS, programs need this to find localhost.
    hosts = filter(os.path.exists, ["/etc/hosts"] * read_only)
    real = {path: grants.resolved(path) for path in [*grants.readable, *hosts]}
    for path in sorted(set(real.values()), key=len):
        if within(path, grants.home) or not within(path, *shown):
            shown.append(path)
            copied = path in grants.system and within(path, "/etc") and _copy(path, grants, pinned)
            mounts[path] = copied or ("--ro-bind-fd", _pin(path, pinned))
    if within(grants.home, *shown):
        mounts[grants.home] = ("--tmpfs",)
        sealed.append(grants.home)
    writable = [*grants.writable, *filter(None, [grants.own_home])]
    mounts |= {path: ("--bind-fd", _pin(path, pinned)) for path in writable}
    for path in grants.protected if read_only else ():
        mounts[path] = ("--ro-bind-fd", _pin(path, pinned))
        # A mount point cannot be renamed away.
        while within(path := os.path.dirname(path), *grants.writable) and path not in mounts:
            mounts[path] = ("--bind-fd", _pin(path, pinned))
    mounted = ["/proc", "/dev", *shown, *grants.writable]
    for spelling in [*grants.spellings, *(path for path in real if real[path] != path)]:
        for link, target in links_on_the_way(spelling):
            if not within(link, *mounted):
                mounts[link] = ("--symlink", target)
    # A skill from another project may have stored the path of an allowed ~/file.
    for home in glob(f"{escape(grants.home)}/{PROJECTS}/*/home") if grants.allowed_in_home else []:
        mounts.setdefault(home, ("--symlink", grants.users_home))
    if (in_tmp := mounted_in_tmp(grants)) is not None:
        mounts["/tmp"] = ("--tmpfs",)
        # Or a file that is saved beside the workspace would seem to be saved, and then vanish.
        on_the_way = [path for path in in_tmp if path not in mounts]
        mounts |= dict.fromkeys(on_the_way, ("--tmpfs",))
        sealed += on_the_way
    return [
        program,
        *ISOLATION,
        *(word for path in sorted(mounts, key=len) for word in (*mounts[path], path)),
        *(word for path in sealed for word in ("--remount-ro", path)),
        "--",
    ]


def mounted_in_tmp(grants: Grants) -> list[str] | None:
    """The entries of code's own /tmp that lead to real files. None: it was given the real /tmp."""
    paths = [*map(grants.resolved, grants.readable), *grants.writable]
    if within("/tmp", *paths) or os.path.islink("/tmp") or grants.home == "/tmp":
        return None
    inside = (path for path in paths if within(path, "/tmp"))
    return list({"/".join(path.split("/")[:3]) for path in inside})


def _pin(path: str, pinned: list[int]) -> str:
    """Open a path so that it is mounted by descriptor, not by name.

    Another agent's code may put a symlink there at any moment, to have its target mounted.
    """
    pinned.append(descriptor := os.open(path, os.O_PATH))
    if os.readlink(f"/proc/self/fd/{descriptor}") != path:
        raise Failure(f"{path} was replaced while it started")
    return str(descriptor)


def _copy(path: str, grants: Grants, pinned: list[int]) -> tuple[str, ...]:
    """A small file is copied in much sooner than it is mounted. Empty for anything else.

    The copy is in the root folder, which is sealed.
    """
    with suppress(OSError):
        mode, size = (status := os.lstat(path)).st_mode, status.st_size
        if stat.S_ISREG(mode) and mode & stat.S_IROTH and size < LARGEST_COPY:
            if path == ACCOUNTS and grants.own_home:
                pinned.append(open_accounts(grants.own_home))
            else:
                pinned.append(os.open(path, os.O_RDONLY | os.O_NOFOLLOW))
            return "--perms", f"{stat.S_IMODE(mode):04o}", "--file", str(pinned[-1])
    return ()


def links_on_the_way(path: str) -> Iterator[tuple[str, str]]:
    """A link gives no access: it only lets code use the path that the user knows."""
    reached = "/"
    for name in filter(None, path.split("/")):
        reached = os.path.normpath(os.path.join(reached, name))
        if os.path.islink(reached):
            link, reached = reached, os.path.realpath(reached)
            yield link, reached
