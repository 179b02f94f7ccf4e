"""Keeps track of where the protected files are, in the folders that code can write."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache

from agent_repl.kernel.confine import within
from agent_repl.kernel.confine.protected import (
    AT_THE_TOP,
    DEPENDENCIES,
    IN_A_GIT_FOLDER,
    IN_AN_EDITORS_FOLDER,
    PROTECTED_ENDINGS,
    VENV,
    ProtectedNames,
)
from agent_repl.sandbox.grants import Grants
from agent_repl.workspace.git_config import Remotes
from agent_repl.workspace.protected_watch import Seen, Watch
from agent_repl.workspace.scan import TooLarge, scan

IN_A_REPOSITORY = [
    f"{way}{name}" for way in ("", "modules/*/", "worktrees/*/") for name in IN_A_GIT_FOLDER
]
# A virtual environment is too large to watch whole. The rest of it is swept once a turn.
IN_AN_UNGUARDED_VENV = ("bin", "lib/*/site-packages/*.pth", "lib/*/site-packages/*customize.py")


class Watches:
    """A watch on each writable folder, and what is known of who may have changed what in it.

    Paths are absolute. The user has let code change `allowed` in this cell, and `free` from now on.
    Code has `written` these paths in this turn (None: any, for all we know). `had` has the path,
    mode and contents of the user's files that git removed, which it may therefore bring back.
    """

    def __init__(self, on_write: Callable[[str], None]) -> None:
        self.lock = threading.RLock()
        self.all: list[Watch] = []
        self.names = ProtectedNames([], [], [])
        self.workspace = ""
        self.allowed: set[str] = set()
        self.free: set[str] = set()
        self.written: set[str] | None = None
        self.had: set[tuple[str, int, bytes | None]] = set()
        self.remotes = Remotes()
        self._repositories: set[str] = set()  # the git folders that have been at a top
        self._on_write = on_write
        self._unprotected: list[str] = []
        self._git_folders: list[str] = []
        self._before_cell: dict[str, dict[str, Seen]] = {}
        self._met: set[str] = set()  # first seen when code was about to change them

    def begin_turn(
        self, grants: Grants, found: Iterable[str], unguarded: list[str]
    ) -> Iterator[tuple[Watch, dict[str, Seen]]]:
        """Take the files as they are. Yield each watch that has changed, and what it saw."""
        self.names, self.workspace = grants.protected_names, grants.workspace
        self._unprotected, self._git_folders = grants.unprotected, grants.git_folders
        self.written, self.allowed = None, set()
        known = {watch.root: watch for watch in self.all}
        self.all = [known.get(root) or Watch(root, self._on_write) for root in grants.writable]
        parts = tuple(filter(self._is_part, found))
        places = (tuple(grants.tops), parts, tuple(self._git_folders), tuple(unguarded))
        for watch in self.all:
            if watch.root in known and (before := watch.survey_if_touched()) != watch.seen:
                yield watch, before
            watch.follow(_patterns_in(watch.root, *places))

    def begin_cell(self) -> None:
        self.allowed, self._met = set(), set()
        self._before_cell = {watch.root: watch.seen for watch in self.all}
        for part in (it for it in self.names.at_the_top if it.endswith("/.git/config")):
            with suppress(FileNotFoundError):
                if self.was_there(part):
                    self._repositories.add(os.path.dirname(part))

    def locate(self, path: str) -> tuple[Watch, str]:
        for watch in self.all:
            if path.startswith(f"{watch.root}/"):
                return watch, path[len(watch.root) + 1 :]
        raise FileNotFoundError(path)

    def include(self, part: str, path: str) -> tuple[Watch, str]:
        """Watch a protected part before code changes this `path` in it, and locate that."""
        watch, inside = self.locate(part)
        taken = watch.extend(_patterns(inside), as_it_is=True)
        self._met.update(f"{watch.root}/{name}" for name in taken)
        return self.locate(path)

    def in_git_folder(self, part: str) -> bool:
        return os.path.basename(part) in IN_A_GIT_FOLDER

    def was_there(self, part: str) -> bool:
        """Whether the part, or the repository that it is in, is from before this cell.

        A repository at the top still counts once it is deleted, or code could give it new hooks.
        """
        if not self._repositories.isdisjoint((part, os.path.dirname(part))):
            return True
        watch, inside = self.locate(part)
        before = self._before_cell.get(watch.root, {})
        if self.in_git_folder(part):
            folder = os.path.dirname(inside)
            return not folder or any(f"{folder}/{name}" in before for name in IN_A_GIT_FOLDER)
        is_pointer = inside.endswith(".git") and part not in self.names.at_the_top
        return inside in before and not is_pointer  # git rewrites those, and their text decides

    def is_allowed(self, path: str) -> bool:
        return within(path, *self.allowed, *self.free, *self._unprotected)

    def was_written(self, path: str) -> bool:
        """Whether code may have changed it, or a folder on the way to it."""
        while self.written is not None and path not in self.written:
            if not (path := path.rpartition("/")[0]):
                return False
        return True

    def take_in(self, written: set[str] | None, moves: list[tuple[str, str]]) -> None:
        """Learn what code has done. A folder that it moved may hold protected files."""
        if written is None or self.written is None:
            self.written = None
        else:
            self.written |= written
        if written is None:
            self._forget_met("/")
        for source, target in moves:
            self._forget_met(target)
            with suppress(FileNotFoundError):
                self._follow_move(source, target)
        for target in {target for _source, target in moves}:
            if os.path.isdir(target) and not any(it in f"{target}/" for it in DEPENDENCIES):
                with suppress(OSError, TooLarge):
                    self.locate(target)
                    self.add_new(f"{target}/{name}" for name in scan(target, None))

    def add_new(self, paths: Iterable[str]) -> None:
        """Have the next survey find those of these paths that are protected."""
        for part in (it for it in paths if it.endswith(PROTECTED_ENDINGS) and self._is_part(it)):
            watch, inside = self.locate(part)
            watch.extend(_patterns(inside), as_it_is=False)

    def _is_part(self, path: str) -> bool:
        return self.names.part(path) == path

    def _forget_met(self, folder: str) -> None:
        """What was first seen there may have been moved in by code, and so proves nothing."""
        for path in [path for path in self._met if within(path, folder)]:
            self._met.remove(path)
            watch, inside = self.locate(path)
            watch.seen.pop(inside, None)

    def _follow_move(self, source: str, target: str) -> None:
        """Protected files that go along with an ordinary folder have not changed."""
        (old, was), (new, now) = self.locate(source), self.locate(target)
        if was in old.seen and not (self.names.part(source) or self.names.part(target)):
            for name in [name for name in old.seen if name.startswith(f"{was}/")]:
                if self.names.part(f"{old.root}/{name}") and "/.git/" not in target:
                    new.seen[now + name[len(was) :]] = old.seen.pop(name)
                    new.seen.setdefault(now, old.seen[was])


@lru_cache(16)
def _patterns_in(
    root: str,
    tops: tuple[str, ...],
    found: tuple[str, ...],
    git_folders: tuple[str, ...],
    unguarded_environments: tuple[str, ...],
) -> tuple[str, ...]:
    """What to watch below one folder, relative to it. It is the same from turn to turn."""
    parts = [f"{top}/{name}" for top in tops for name in (".git", *AT_THE_TOP)]
    patterns = {pattern for part in (*parts, *found) for pattern in _patterns(part)}
    patterns |= {f"{folder}/{it}" for folder in git_folders for it in IN_A_REPOSITORY}
    patterns |= {f"{venv}/{it}" for venv in unguarded_environments for it in IN_AN_UNGUARDED_VENV}
    return tuple(
        it.removeprefix(f"{root}/") for it in sorted(patterns) if it.startswith(f"{root}/")
    )


def _patterns(part: str) -> list[str]:
    if part.endswith(".git"):
        return [f"{part}/{name}" for name in IN_A_REPOSITORY]
    inside = {VENV: ("pyvenv.cfg",), **IN_AN_EDITORS_FOLDER}.get(os.path.basename(part), ())
    return [f"{part}/{name}" for name in inside] or [part]
