"""The files that code may touch, whichever back end enforces that."""

import os
import stat
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Literal

from agent_repl.errors import Failure, UsageError
from agent_repl.kernel.confine import may_read, within
from agent_repl.kernel.confine.protected import PROTECTED_FOLDERS, ProtectedNames
from agent_repl.remembered import Remembered, attachments_folder, project_folder
from agent_repl.sandbox.repository import find_repository, worktree_pointers
from agent_repl.sandbox.skill_roots import readable_roots, skills_at
from agent_repl.sandbox.system_paths import outermost, project_python, system_paths
from agent_repl.sandbox.trust import trust_folder
from agent_repl.sandbox.workspace import folder_identity, handed_over, in_image, packages_folder
from agent_repl.settings import Settings

Reach = Literal["repository", "workspace", "nothing"]  # what code can write, but for allowed paths


class Grants:
    """The paths that one kernel may read and write, as they are when it starts.

    The home is hidden, but for the paths within it that are listed here. `spellings` are other
    names for the granted paths, which code is likely to use and which may go through symlinks.
    """

    def __init__(
        self, settings: Settings, workspace: Path, *, writable: Reach = "repository"
    ) -> None:
        if os.path.realpath(workspace) != str(workspace) or not os.path.isdir(workspace):
            raise Failure(f"The workspace {workspace} has been moved or deleted.")
        self._real_path: Callable[[str], str] = cache(os.path.realpath)
        self.home = str(settings.home)
        self.workspace = str(workspace)
        self.packages = str(packages_folder(settings.home))
        self.trust = trust_folder(settings.home)
        project = folder_identity(settings)
        attachments = str(attachments_folder(settings.home, project))
        for folder in (self.packages, attachments):
            with suppress(OSError):  # it must exist to be shared, and the home may be read-only
                os.makedirs(folder, exist_ok=True)
        self._missing: list[Path] = []
        self.remembered = Remembered(settings.home, project, sealed=settings.sealed)
        self.own_home = _own_home(settings, project)
        self.users_home = os.path.expanduser("~")
        to_read, to_write = settings.allow_read, settings.allow_write
        reads = self._chosen(to_read, settings, write=False)
        found = find_repository(workspace, settings.home)
        repository = [str(it) for it in found or () if it]
        own = {"repository": [self.workspace, *repository], "workspace": [self.workspace]}
        writes = self._grant_writing(own.get(writable, []), repository, to_write, settings)
        skill_folders = _skill_folders(settings.home)
        skills = [os.path.realpath(folder) for folder in skill_folders]
        python, way_to_python = project_python([self.workspace, *repository[:1]], settings)
        named = [*to_read, *to_write, *skill_folders, *way_to_python]
        self.spellings = [*map(str, named), self.users_home, os.environ.get("PWD", "/")]
        self.allowed_in_home = self._in_users_home([*to_read, *to_write])
        self.home_links = self._in_users_home([workspace, *to_read, *to_write, *skill_folders])
        self.system = system_paths()
        self.granted = [self.workspace, *repository, *reads, *skills, *python, attachments]
        self.granted += worktree_pointers(found) if found else []
        self.readable = [
            path
            for path in dict.fromkeys([*self.system, *self.granted, self.packages, self.trust])
            if os.path.exists(path) and not within(path, *self.writable)
        ]
        self.protected = {path: _identity(path) for path in self._protected()}
        self._identities = {path: _identity(path) for path in [self.workspace, *reads, *writes]}

    def can_write(self, path: Path) -> bool:
        return within(str(path), *self.writable)

    def is_protected(self, path: Path) -> bool:
        return bool(self.protected_names.part(str(path))) and not within(
            str(path), *self.unprotected
        )

    def can_read(self, path: Path) -> bool:
        return may_read(str(path), self.readable + self.writable, self.home)

    def resolved(self, path: str) -> str:
        """The real path. A granted path is not resolved again: code may have made it a symlink."""
        return path if path in self.granted else self._real_path(path)

    def replaced(self) -> str | None:
        """A granted path that now leads to another file, while the sandbox has the old one."""
        changed = (path for path, was in self._identities.items() if _identity(path) != was)
        return next(changed, None)

    def still_protected(self) -> list[str]:
        """The protected paths that can still be read-only. One that was replaced has no mount."""
        return [path for path, was in self.protected.items() if _identity(path) == was]

    def warnings(self) -> list[str]:
        found = [f"Code cannot be given {path}: it does not exist." for path in self._missing]
        if self.can_write(Path(self.workspace)) and (owner := _excluding_owner(self.workspace)):
            advice = f" Start the container with --user {owner}." if in_image() else ""
            found.append(f"Code cannot write in {self.workspace}, which is another user's.{advice}")
        return found

    def _grant_writing(
        self, own: list[str], repository: list[str], named: Sequence[Path], settings: Settings
    ) -> list[str]:
        """Return the allowed paths. One that names a protected path only lifts its protection."""
        tops = [self.workspace, *repository[:1], *map(str, named)]
        names = ProtectedNames(outermost([*own, *map(str, named)]), tops, repository[1:])
        parts = {path: names.part(str(path)) for path in named}
        lifted = [path for path, part in parts.items() if part and not part.endswith(".git")]
        self.unprotected = list(map(str, lifted))
        writes = self._chosen([it for it in named if it not in lifted], settings, write=True)
        self.writable = outermost(own + writes)
        self.git_folders = [folder for folder in repository[1:] if folder in self.writable]
        self.tops = [
            top
            for top in dict.fromkeys([self.workspace, *repository[:1], *writes])
            if within(top, *self.writable) and top not in self.git_folders and os.path.isdir(top)
        ]
        self.protected_names = ProtectedNames(self.writable, self.tops, self.git_folders)
        return writes

    def _in_users_home(self, paths: list[Path]) -> list[str]:
        """How each of these is reached from `~`. A folder that holds all of it is "."."""
        names = []
        for home in {self.users_home, os.path.realpath(self.users_home)}:
            for path in filter(os.path.exists, map(str, paths)):
                if within(home, path):
                    names.append(".")
                elif within(path, home) and not within(path, self.home):
                    names.append(os.path.relpath(path, home))
        return outermost(names)

    def _protected(self) -> list[str]:
        """The protected paths to mount read-only.

        A symlink is left out: code may have made it, to have its target mounted.
        """
        return [
            path
            for path in sorted(self.protected_names.at_the_top)
            if os.path.exists(path) and not within(path, *self.unprotected)
            if not (os.path.basename(path) in PROTECTED_FOLDERS and os.path.isdir(path))
            if os.path.realpath(path) == path
        ]

    def _chosen(self, paths: Sequence[Path], settings: Settings, *, write: bool) -> list[str]:
        """The allowed paths that still lead where they did when the user named them.

        Code may have put a symlink in the way since, to be given its target.
        """
        chosen = []
        for path in paths:
            real = Path(os.path.realpath(path))
            check_grant(real if real in paths else path, settings, write=write)
            if real not in paths or not os.path.exists(real):
                self._missing.append(path)
            elif real == path:
                chosen.append(str(path))
        return chosen


def check_grant(path: Path, settings: Settings, *, write: bool) -> None:
    """Raise `UsageError` if code may never be given this path."""
    if path.is_relative_to(settings.home):
        raise UsageError(
            f"Code cannot be given {path}: the agent keeps keys and transcripts there."
        )
    if within(str(path), "/proc", "/dev"):
        raise UsageError(f"Code cannot be given {path}: it leads to other programs and devices.")
    if write and (risk := handed_over(path, settings.home)):
        raise UsageError(f"Code cannot be allowed to write in {path}: that hands over {risk}.")
    if settings.sandbox == "restricted" and settings.home.is_relative_to(path):
        raise UsageError(f"--sandbox restricted cannot hide the agent's keys within {path}.")


def _own_home(settings: Settings, project: str) -> str:
    """The folder that is HOME to this project's code. Empty if it cannot be made."""
    folder = project_folder(settings.home, project) / "home"
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if folder.stat().st_mode & 0o700 != 0o700:  # code has locked itself out
            folder.chmod(0o700)
        return os.path.realpath(folder)
    return ""


def _skill_folders(home: Path) -> list[Path]:
    """The folders of skills that code may read.

    A symlink is followed only if it leads to a skill, since code may have made it in an earlier
    workspace.
    """
    folders = []
    for root in readable_roots(home):
        is_link = root.is_symlink()
        if not is_link:
            folders.append(root)
        with suppress(OSError), os.scandir(root) as entries:
            linked = [Path(entry) for entry in entries if is_link or entry.is_symlink()]
            folders += [skill for folder in linked for skill in skills_at(folder)]
    return folders


def _identity(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _excluding_owner(folder: str) -> str | None:
    """The `UID:GID` of a folder that code cannot write in, since it has none of root's powers."""
    with suppress(OSError):
        status = os.stat(folder)
        shared = stat.S_IWOTH | (
            stat.S_IWGRP if status.st_gid in (os.getegid(), *os.getgroups()) else 0
        )
        has_access = status.st_mode & shared if os.geteuid() == 0 else os.access(folder, os.W_OK)
        if status.st_uid != os.geteuid() and not has_access:
            return f"{status.st_uid}:{status.st_gid}"
    return None
