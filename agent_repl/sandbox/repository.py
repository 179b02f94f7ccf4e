"""Finds the git repository that a workspace is part of, without running git."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from agent_repl.safe_files import open_file, open_real_folder
from agent_repl.sandbox.workspace import handed_over

LARGEST_READ = 2**20


class Repository(NamedTuple):
    """A work tree, and the folder of its history if that lies elsewhere.

    It does for a linked worktree and for a submodule.
    """

    top: Path
    git_folder: Path | None = None


def find_repository(workspace: Path, home: Path) -> Repository | None:
    """None also for one that code must not have, such as a repository of the user's whole home."""
    ceilings = os.environ.get("GIT_CEILING_DIRECTORIES", "").split(os.pathsep)
    with suppress(OSError):
        own = workspace.stat()
        for top in (workspace, *workspace.parents):
            if top != workspace and str(top) in map(os.path.realpath, filter(None, ceilings)):
                break
            if not os.path.lexists(top / ".git"):
                continue
            found = (top / ".git").lstat()
            is_foreign = (found.st_uid, found.st_dev) != (own.st_uid, own.st_dev)
            if top != workspace and (is_foreign or handed_over(top, home)):
                break
            if (top / ".git/HEAD").exists():
                return Repository(top)
            folder = _git_folder(top)
            return Repository(top, folder) if folder and not handed_over(folder, home) else None
    return None


def repository_top(workspace: Path, home: Path) -> Path:
    """The workspace itself, if it is in no repository."""
    repository = find_repository(workspace, home)
    return repository.top if repository else workspace


def worktree_pointers(repository: Repository) -> list[str]:
    """The `.git` file of each linked worktree. git prunes a worktree if it cannot see that."""
    found = []
    for own in (repository.git_folder or repository.top / ".git").glob("worktrees/*"):
        pointer = Path(os.path.normpath(own / _text(own / "gitdir").strip().replace("\0", "")))
        if pointer.name == ".git" and _target(pointer) == own:
            found.append(str(pointer))
    return found


def _target(pointer: Path) -> Path | None:
    named = re.fullmatch(r"gitdir: ([^\0\n]+?)\s*", _text(pointer))
    return Path(os.path.realpath(pointer.parent / named[1])) if named else None


def _git_folder(top: Path) -> Path | None:
    """Code may have written the `.git` file, so it counts only if its target points back."""
    own = _target(top / ".git")
    if own is None or own.is_relative_to(top) or not (own / "HEAD").exists():
        return None
    if own.parent.name == "worktrees":
        back = _text(own / "gitdir").strip().replace("\0", "")
        return own.parent.parent if os.path.realpath(own / back) == str(top / ".git") else None
    trees = re.findall(r'(?m)^\s*worktree = "?([^\0\n"]+)', _text(own / "config"))
    return own if trees and os.path.realpath(own / trees[-1]) == str(top) else None


def _text(path: Path) -> str:
    with suppress(OSError), open_real_folder(path.parent) as at, open_file(at, path.name) as file:
        return os.fsdecode(os.read(file, LARGEST_READ))
    return ""
