"""Lets a running kernel read more, where its sandbox can do that. Landlock's rules cannot grow."""

import os
import subprocess
from typing import Any

from agent_repl.kernel.confine import within
from agent_repl.sandbox import bubblewrap, preparation
from agent_repl.sandbox.grants import Grants
from agent_repl.sandbox.launch import END_SECONDS, KernelProcess
from agent_repl.sandbox.variables import environment
from agent_repl.settings import Settings

MOUNT = "from agent_repl.kernel.confine.mounting import add; add({}, {!a}, {!a})"


def additions(process: KernelProcess, grants: Grants) -> list[str] | None:
    """The paths to mount for these grants. None if they need a new kernel."""
    old = process.grants
    mounted = [*map(old.resolved, old.readable), *old.writable]
    added = [it for it in map(grants.resolved, grants.readable) if not within(it, *mounted)]
    is_only_more = (
        (grants.writable, grants.unprotected) == (old.writable, old.unprotected)
        and set(old.readable) <= set(grants.readable)
        and not old.replaced()
    )
    would_cover = any(
        within(path, *added) for path in (*mounted, old.home, "/tmp", "/proc", "/dev")
    )
    in_tmp = bubblewrap.mounted_in_tmp(old) or []
    fits = not any(within(it, "/tmp") and not within(it, *in_tmp) for it in added)
    is_possible = process.kind == "bubblewrap" and is_only_more and fits and not would_cover
    return [it for it in added if not within(it, *set(added) - {it})] if is_possible else None


def widen(process: KernelProcess, settings: Settings, grants: Grants) -> dict[str, Any] | None:
    """Return what the kernel must be told, or None if it needs replacing after all."""
    added = additions(process, grants)
    if added is None or (namespace := process.open_mount_namespace()) is None:
        return None
    mounted = ["/proc", "/dev", *map(grants.resolved, grants.readable), *grants.writable]
    ways = (link for it in grants.spellings for link in bubblewrap.links_on_the_way(it))
    links = {link: target for link, target in ways if not within(link, *mounted)}
    before, after = environment(process.settings, process.grants), environment(settings, grants)
    try:
        subprocess.run(
            preparation.python_command(MOUNT.format(namespace, added, links)),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            cwd="/",
            env=before,
            pass_fds=[namespace],
            timeout=END_SECONDS,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):  # as before Linux 5.12
        return None
    finally:
        os.close(namespace)
    process.settings, process.grants = settings, grants
    changed = {name: (before.get(name), it) for name, it in after.items() if before.get(name) != it}
    return {"paths": added, "links": [grants.users_home, grants.home_links], "variables": changed}
