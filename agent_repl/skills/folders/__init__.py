"""Agent Skills folders: finds them, and says which Python name each one gives.

The name `word_count` comes from `word-count/scripts/word_count.py`, so looking one up lists no
directory and parses no YAML.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from agent_repl.errors import Failure
from agent_repl.sandbox.repository import repository_top
from agent_repl.sandbox.skill_roots import (
    AGENTS_SKILLS,
    REPOSITORY_ROOTS,
    Origin,
    folders_in,
    has_manifest,
    shared_roots,
    skills_at,
)

if TYPE_CHECKING:
    from agent_repl.skills.folders.files import Files
    from agent_repl.skills.folders.trust import Trust

LONGEST_NAME = 64
LONGEST_LINE = 200
NESTED_LEVELS = 3


class Script(NamedTuple):
    """A folder's Python file, which defines the skill `name`."""

    name: str
    origin: Origin
    path: Path
    source: str
    signature: str

    @property
    def packages(self) -> list[str]:
        from agent_repl.skills.folders.scripts import declared_packages

        return declared_packages(self.source)


class Folder(NamedTuple):
    """An Agent Skills folder.

    One with no `script` holds instructions only. One with a `problem` cannot be used.
    """

    name: str
    origin: Origin
    path: Path
    description: str = ""
    script: Script | None = None
    problem: str = ""
    on_request: bool = False

    def line(self) -> str:
        """How the model is told of it."""
        about = "Use only if the user names it. " * self.on_request + self.description
        about = about[:LONGEST_LINE]
        if self.script:
            return f"{self.script.name}{self.script.signature}: {about}"
        return f"{self.name} (instructions: read skills.source({self.name!r})): {about}"


def folder_name(python_name: str) -> str:
    return "-".join(re.findall(r"[^\W_]+", python_name.lower()))[:LONGEST_NAME].rstrip("-")


class SkillFolders:
    """The Agent Skills folders of every origin. Of two with one name, the earlier origin wins."""

    def __init__(self, home: Path, workspace: Path) -> None:
        self._home = home
        self._workspace = workspace
        tops = dict.fromkeys([workspace, repository_top(workspace, home)])
        self._roots: list[tuple[Origin, Path]] = [
            *(("workspace", top / root) for top in tops for root in REPOSITORY_ROOTS),
            *shared_roots(home).items(),
        ]

    @cached_property
    def trust(self) -> "Trust":
        from agent_repl.skills.folders.trust import Trust

        return Trust(self._home, self._workspace)

    def script(self, name: str) -> Script | None:
        if not name.isidentifier():
            return None
        for origin, path in self._places(folder_name(name)):
            with suppress(Failure):
                if script := _script(name, origin, self._open(origin, path)):
                    return script
        return None

    def find(self, name: str) -> Folder | None:
        """The folder of this name, or whose script has it. A usable one is preferred."""
        if script := self.script(name):
            return self._read(script.origin, script.path.parent.parent)
        places = [*self._places(name), *self._places(folder_name(name))]
        places += [it for it in self._everywhere() if it[1].name == name and it not in places]
        found = [self._read(origin, path) for origin, path in places]
        return min(found, key=lambda folder: bool(folder.problem), default=None)

    def source(self, name: str) -> str | None:
        """A script's text for its Python name, and otherwise the folder's instructions.

        A one-word name stands for both.
        """
        script = self.script(name)
        if script and name != folder_name(name):
            return script.source
        folder = self.find(name)
        text = self.instructions(folder) if folder else None
        return f"{text}\n\nscripts/{name}.py:\n{script.source}" if script else text

    def instructions(self, folder: Folder) -> str:
        if folder.problem:
            raise Failure(folder.problem)
        text = self._open(folder.origin, folder.path).manifest()
        return f"{text.rstrip()}\n\n(Paths in this skill are relative to {folder.path})"

    def listing(self, limit: int | None = None, *, shipped: bool = True) -> list[Folder]:
        usable = (folder for folder in self.all(shipped=shipped) if not folder.problem)
        return list(islice(usable, limit))

    def stamp(self) -> object:
        """Changes when a folder comes or goes, or its SKILL.md, its script or its trust does."""
        paths = [f"{self._home}/trusted-skills.json"]
        for _origin, path in self._everywhere():
            script = f"scripts/{path.name.replace('-', '_')}.py"
            paths += [f"{path}/{name}" for name in ("", "SKILL.md", script)]
        stamps = {}
        for name in paths:
            with suppress(OSError):
                status = os.stat(name)
                stamps[name] = status.st_ino, status.st_size, status.st_ctime_ns
        return stamps

    def all(self, *, shipped: bool = True) -> Iterator[Folder]:
        """Every folder, the broken and the untrusted too."""
        taken: set[tuple[str, bool]] = set()
        for origin, path in self._everywhere():
            if origin == "shipped" and not shipped:
                continue
            folder = self._read(origin, path)
            if (key := (folder.name, bool(folder.script))) in taken:
                continue
            if not folder.problem:
                taken.add(key)
            yield folder

    def in_workspace(self) -> list[Path]:
        """The folders that code can change, and that therefore need the user's trust."""
        return [path for origin, path in self._everywhere() if self._needs_trust(origin, path)]

    def untrusted(self) -> list[Path]:
        """The workspace's folders that the user has not trusted as they are now."""
        return [it for it in self.in_workspace() if has_manifest(it) and not self.trust.covers(it)]

    def _everywhere(self) -> Iterator[tuple[Origin, Path]]:
        for origin, root in self._roots:
            is_borrowed = origin == "workspace" and not root.match(AGENTS_SKILLS)
            for path in folders_in(root):
                found = skills_at(path, NESTED_LEVELS)
                if is_borrowed:  # it may hold anything, such as links to the other roots
                    found = [it for it in found if os.path.realpath(it) == str(it)]
                elif not (found or path.name.startswith((".", "__"))):
                    found = [path]  # to be reported as broken
                yield from ((origin, it) for it in found)

    def _places(self, name: str) -> Iterator[tuple[Origin, Path]]:
        if name and "/" not in name and not name.startswith("."):
            for origin, root in self._roots:
                if os.path.isdir(f"{root}/{name}"):
                    yield origin, root / name

    def _needs_trust(self, origin: Origin, path: Path) -> bool:
        if origin != "user":
            return origin == "workspace"
        # ~/.agents/skills may be in the workspace, or hold a link to a folder that is.
        return self._is_in_workspace(path.parent) or self._is_in_workspace(path)

    def _is_in_workspace(self, path: Path) -> bool:
        return Path(os.path.realpath(path)).is_relative_to(self._workspace)

    def _open(self, origin: Origin, path: Path) -> "Files":
        from agent_repl.skills.folders.files import Files

        return self.trust.open(path) if self._needs_trust(origin, path) else Files(path)

    def _read(self, origin: Origin, path: Path) -> Folder:
        try:
            folder = describe(path.name, origin, self._open(origin, path))
        except Failure as error:
            return Folder(path.name, origin, path, problem=str(error))
        in_collection = (origin, path.parent) not in self._roots  # where `script` does not look
        return folder._replace(path=path, script=None if in_collection else folder.script)


def describe(name: str, origin: Origin, files: "Files") -> Folder:
    from agent_repl.skills.folders.manifest import parse_manifest

    manifest = parse_manifest(files.manifest(), files.path)
    modules = [module for module in files.modules() if folder_name(module) == name]
    script = next(filter(None, (_script(module, origin, files) for module in modules)), None)
    about = manifest.description
    return Folder(name, origin, files.path, about, script, on_request=manifest.on_request)


def _script(name: str, origin: Origin, files: "Files") -> Script | None:
    from agent_repl.skills.folders.scripts import offered_signature

    if name not in files.modules():
        return None
    files.manifest()  # without one, this is no skill
    relative = f"scripts/{name}.py"
    source, path = files.text(relative), files.path / relative
    signature = offered_signature(source, name, path, files.beside_scripts() - {name})
    return None if signature is None else Script(name, origin, path, source, signature)
