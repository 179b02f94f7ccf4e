"""The bubblewrap command line: new namespaces, in which only what was granted is mounted."""

import os
from collections.abc import Iterator

from agent_repl.errors import Failure
from agent_repl.kernel.confine import within
from agent_repl.sandbox.grants import Grants

# Not PATH, which may lead into a folder that code can write in.
PLACES = ("/usr/bin/bwrap", "/usr/local/bin/bwrap", "/run/current-system/sw/bin/bwrap")
# The warden is process 1, so code cannot kill it, and everything ends with it.
ISOLATION = ("--unshare-all", "--as-pid-1", "--cap-drop", "ALL", "--chdir", "/")


def command(grants: Grants, pinned: list[int]) -> list[str]:
    """Adds to `pinned` the descriptors that the command needs, for the caller to pass and close."""
    program = next(filter(os.path.exists, PLACES), None)
    if program is None:
        raise Failure("it is not installed")
    mounts: dict[str, tuple[str, ...]] = {"/proc": ("--proc",), "/dev": ("--dev",)}
    mounts["/dev/shm"] = ("--tmpfs",)
    # Root needs no capability to change the machine's settings in /proc/sys.
    sealed = ["/proc", "/dev"] if "/" in grants.readable else ["/proc", "/dev", "/"]
    shown: list[str] = []
    real = {path: grants.resolved(path) for path in grants.readable}
    for path in sorted(set(real.values()), key=len):
        if within(path, grants.home) or not within(path, *shown):
            shown.append(path)
            mounts[path] = ("--ro-bind-fd", _pin(path, pinned))
    if within(grants.home, *shown):
        mounts[grants.home] = ("--tmpfs",)
        sealed.append(grants.home)
    mounts |= {path: ("--bind-fd", _pin(path, pinned)) for path in grants.writable}
    for path in grants.protected:
        mounts[path] = ("--ro-bind-fd", _pin(path, pinned))
        # A mount point cannot be renamed away.
        while within(path := os.path.dirname(path), *grants.writable) and path not in mounts:
            mounts[path] = ("--bind-fd", _pin(path, pinned))
    mounted = ["/proc", "/dev", *shown, *grants.writable]
    for spelling in [*grants.spellings, *(path for path in real if real[path] != path)]:
        for link, target in _links_on_the_way(spelling):
            if not within(link, *mounted):
                mounts[link] = ("--symlink", target)
    return [
        program,
        *ISOLATION,
        *(word for path in sorted(mounts, key=len) for word in (*mounts[path], path)),
        *(word for path in sealed for word in ("--remount-ro", path)),
        "--",
    ]


def _pin(path: str, pinned: list[int]) -> str:
    """Open a path so that it is mounted by descriptor, not by name.

    Another agent's code may put a symlink there at any moment, to have its target mounted.
    """
    pinned.append(descriptor := os.open(path, os.O_PATH))
    if os.readlink(f"/proc/self/fd/{descriptor}") != path:
        raise Failure(f"{path} was replaced while it started")
    return str(descriptor)


def _links_on_the_way(path: str) -> Iterator[tuple[str, str]]:
    """A link gives no access: it only lets code use the path that the user knows."""
    reached = "/"
    for name in filter(None, path.split("/")):
        reached = os.path.normpath(os.path.join(reached, name))
        if os.path.islink(reached):
            link, reached = reached, os.path.realpath(reached)
            yield link, reached
