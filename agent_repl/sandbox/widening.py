"""Lets a running kernel do more with files, as far as its sandbox can grow.

Bubblewrap's gets new mounts, and under `container` the warden alone decides. Landlock's rules
cannot grow, so there the question about a protected file can be lifted, and a path can be lent:
the warden opens its files for the kernel to read. It does not see every open of other programs.
"""

import os
import subprocess
from typing import Any

from agent_repl.kernel.confine import WIDENED_FIELDS, within
from agent_repl.sandbox import bubblewrap, preparation
from agent_repl.sandbox.grants import Grants
from agent_repl.sandbox.launch import END_SECONDS, KernelProcess
from agent_repl.sandbox.variables import environment
from agent_repl.settings import Settings

MOUNT = "from agent_repl.kernel.confine.mounting import add; add({}, {!a}, {!a}, {!a})"


def additions(process: KernelProcess, grants: Grants, *, lend: bool) -> dict[str, bool] | None:
    """The new paths, and whether each is writable. None if they need a new kernel."""
    old = process.grants
    had, wanted = _reachable(old), _reachable(grants)
    added = {it: False for it in wanted if not within(it, *had)}
    added |= {it: True for it in grants.writable if not within(it, *old.writable)}
    is_only_more = (
        all(within(it, *wanted) for it in had)
        and all(within(it, *grants.writable) for it in old.writable)
        and set(old.unprotected) <= set(grants.unprotected)
        and not old.replaced()
    )
    if not is_only_more:
        return None
    needs_warden = any(added.values()) or old.unprotected != grants.unprotected
    if process.kind == "bubblewrap":
        own = (old.workspace, *old.writable, old.home, "/tmp", "/proc", "/dev")
        would_cover = any(within(path, *added) for path in own)
        is_possible = not would_cover and (process.holds_changes or not needs_warden)
    else:
        needs_rules = any(added.values()) if lend else bool(added)
        is_possible = process.kind == "container" or (
            process.kind == "landlock" and not needs_rules
        )
    outermost = {it: added[it] for it in added if added[it] or not within(it, *set(added) - {it})}
    return outermost if is_possible else None


def widen(
    process: KernelProcess, settings: Settings, grants: Grants, *, lend: bool
) -> dict[str, Any] | None:
    """Return what the kernel must be told, or None if it needs replacing after all."""
    added = additions(process, grants, lend=lend)
    if added is None:
        return None
    before, after = environment(process.settings, process.grants), environment(settings, grants)
    if process.kind == "bubblewrap" and not _mount(process, grants, added, before):
        return None
    if process.kind == "landlock":
        process.lent += added
    plan = preparation.plan(process.kind, settings, grants) | {"lent": process.lent}
    process.widen_warden({name: plan[name] for name in WIDENED_FIELDS})
    process.settings, process.grants = settings, grants
    changed = {name: (before.get(name), it) for name, it in after.items() if before.get(name) != it}
    links = [grants.users_home, grants.home_links]
    return {"paths": list(added), "links": links, "variables": changed}


def _reachable(grants: Grants) -> list[str]:
    return [*map(grants.resolved, grants.readable), *grants.writable]


def _mount(
    process: KernelProcess, grants: Grants, added: dict[str, bool], variables: dict[str, str]
) -> bool:
    if (namespace := process.open_mount_namespace()) is None:
        return False
    mounted = ["/proc", "/dev", *_reachable(grants)]
    ways = (link for it in grants.spellings for link in bubblewrap.links_on_the_way(it))
    links = {link: target for link, target in ways if not within(link, *mounted)}
    now, was = (set(bubblewrap.mounted_in_tmp(it) or []) for it in (grants, process.grants))
    try:
        subprocess.run(
            preparation.python_command(MOUNT.format(namespace, added, links, list(now - was))),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            cwd="/",
            env=variables,
            pass_fds=[namespace],
            timeout=END_SECONDS,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):  # as before Linux 5.12
        return False
    finally:
        os.close(namespace)
    return True
