"""Finds, with no kernel, why a skill or a variable will not come back."""

import os
from importlib.machinery import PathFinder
from pathlib import Path
from sys import stdlib_module_names
from typing import NamedTuple

from agent_repl.kernel.skills.address import Address
from agent_repl.kernel.skills.origins import Change, Origin
from agent_repl.memory.skill_records import Entry
from agent_repl.skills.forms import Form, read_form
from agent_repl.skills.resolver import Resolver

MOST_ENTRIES = 500  # looked at for one skill


class Obstacle(NamedTuple):
    """Why something will not come back, or may not. Its text is a sentence without a subject."""

    culprit: str
    reason: str
    is_certain: bool

    def __str__(self) -> str:
        verdict = "cannot" if self.is_certain else "may not"
        return f"{verdict} come back: {self.culprit} {self.reason}"


class Obstacles:
    """The obstacles as one request finds them. A kernel finds packages in `module_folders`."""

    def __init__(self, resolver: Resolver, workspace: Path, module_folders: list[str]) -> None:
        self._resolver = resolver
        self._workspace = workspace
        self._module_folders = module_folders

    def find(self, address: Address, *, stale: bool = True) -> Obstacle | None:
        """A certain one comes before a doubt. A file that has changed counts only if `stale`."""
        found: dict[Address, str] = {address: address.name}  # each with the variable that holds it
        pending, doubt = [address], None
        for place in pending:
            version = self._resolver.in_force(place) if len(found) < MOST_ENTRIES else None
            if version is None:
                continue
            entry = version.entry
            if reason := self._obstacle(entry, stale=stale):
                obstacle = Obstacle("it" if found[place] == address.name else found[place], *reason)
                if obstacle.is_certain:
                    return obstacle
                doubt = doubt or obstacle
            is_step = "time" in entry.form  # it may well do without an input
            for other in map(
                Address, () if is_step else filter(None, (entry.link, *entry.needs, *entry.uses))
            ):
                if other not in found and not other.is_from_folder:
                    found[other] = found[place] if other.is_object else other.name
                    pending.append(other)
        return doubt

    def _obstacle(self, entry: Entry, *, stale: bool) -> tuple[str, bool] | None:
        """The reason, and whether it is certain."""
        if entry.problem:
            return entry.problem, True
        if entry.form.get("format1"):
            from agent_repl.skills.format1.lookups import obstacle

            return obstacle(entry, self._workspace, stale=stale)
        form = read_form(entry)
        if form.stored and not form.background and not self._resolver.values().has(form.stored):
            return "has a value that is no longer stored", True
        if (module := [*form.module, *form.imported][:1]) and not self._can_import(module[0], form):
            return f"needs {form.file or module[0].partition('.')[0]}, which is not there", True
        is_read_anew = (
            form.reread or form.backed or (form.kind and not (form.stored or form.old_inputs))
        )
        for path, stamp in entry.files.items() if stale and not is_read_anew else ():
            change = self._change(path, stamp)
            if change and (why := Origin(private=entry.private).explain(path, change)):
                return str(why), change is not Change.TOUCHED
        return (form.doubt, False) if form.doubt else None

    def _can_import(self, module: str, form: Form) -> bool:
        if form.file:
            return os.path.isabs(form.file) or os.path.lexists(self._workspace / form.file)
        package = module.partition(".")[0]
        if package in stdlib_module_names or package.startswith(("agent_repl", "skill_")):
            return True
        return (
            PathFinder.find_spec(package, [*self._module_folders, str(self._workspace)]) is not None
        )

    def _change(self, path: str, stamp: str) -> Change | None:
        """The path is the kernel's word, so the host opens nothing and stays in the workspace."""
        if os.path.isabs(path) or ".." in path.split("/") or "*" in path:
            return None
        try:
            status = os.stat(self._workspace / path)
        except (OSError, ValueError):
            return None if stamp == "missing" else Change.GONE
        if not stamp.startswith(f"{status.st_size} "):
            return Change.DIFFERS
        is_touched = not stamp.startswith(f"{status.st_size} {status.st_mtime_ns} ")
        return Change.TOUCHED if is_touched else None
