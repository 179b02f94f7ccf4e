"""Works out what undoing a turn would do to the workspace as it is now."""

import os
import stat
from collections import defaultdict
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import NamedTuple

from agent_repl.safe_files import open_folder
from agent_repl.workspace.changes import TurnChanges
from agent_repl.workspace.scan import SKIPPED, TooLarge, scan
from agent_repl.workspace.snapshot import Camera, Version, same
from agent_repl.workspace.stamps import time_resolution
from agent_repl.workspace.vault import WorkspaceVault

BYTECODE = "__pycache__"

EDITED = "changed since"
NO_COPY = "no copy was kept"
NOT_COVERED = "checkpoints skip this folder"
NOT_EMPTY = "holds other files"
NO_FOLDER = "its folder is gone"
BETWEEN_CELLS = "changed while no cell ran"
MOVED_IN = "may have been moved here"


class Change(NamedTuple):
    """The turn left `after` at this path. Undo brings back `before`."""

    path: str
    before: Version | None
    after: Version | None

    @property
    def changes_kind(self) -> bool:
        return bool(self.before and self.after and self.before.is_folder != self.after.is_folder)

    def is_due(self, now: Version | None) -> bool:
        # An undo that failed half way may have cleared the place and not yet filled it.
        return same(now, self.after) or (now is None and self.changes_kind)


class Plan:
    """`left` maps the paths that stay as they are to the reason.

    `doubtful` are those that only a plan for `everything` would take back.
    """

    def __init__(self, vault: WorkspaceVault, history: TurnChanges, *, everything: bool) -> None:
        self.changes: dict[str, Change] = {}
        self.left: dict[str, str] = {}
        self.doubtful: dict[str, str] = {}
        self._vault = vault
        self._camera = Camera(vault.root, vault.copies)
        self._history = history
        self._earlier = history.copies()
        self._everything = everything
        self._choose()
        self._check_folders()
        self._check_repositories()

    def narrow(self) -> dict[str, str]:
        """Drop what has changed while the user read the plan, and return that with the reasons."""
        now = Plan(self._vault, self._history, everything=self._everything)
        self.changes = {path: each for path, each in self.changes.items() if path in now.changes}
        return {path: reason for path, reason in now.left.items() if path not in self.left}

    def _choose(self) -> None:
        wanted = list(self._wanted())
        unseen = {path for path, before, _after in wanted if before and before.is_skipped}
        could_move_in = self._history.outside or any(
            before and before.is_unread and not is_cache(path) for path, before, _after in wanted
        )
        for change in wanted:
            path, before, after = change
            if unseen and not unseen.isdisjoint(map(str, PurePosixPath(path).parents)):
                continue  # it only seems new, because the checkpoint could not see it
            was_folder = before and before.is_folder
            is_unseen = path in unseen or (after and after.is_skipped and not was_folder)
            if is_unseen and not self._is_all_the_turns(path):
                if not is_cache(path):
                    self.left[path] = NOT_COVERED
                continue
            now = self._camera.version(path, after)
            if same(now, before):
                continue
            if not change.is_due(now):
                self.left[path] = EDITED
            elif before and not (was_folder or self._has_copy(before)):
                self.left[path] = NO_COPY
            elif could_move_in and not self._everything and self._is_only_copy(after):
                self.doubtful[path] = MOVED_IN
            else:
                self.changes[path] = change

    def _wanted(self) -> Iterator[Change]:
        for name, steps in sorted(self._history.steps.items()):
            path, last = os.fsdecode(name), steps[-1]
            whole = Change(path, steps[0].before, last.after)
            if self._everything or (len(steps) == 1 and last.by_cell):
                yield whole
                continue
            if last.by_cell:
                yield Change(path, last.before, last.after)
            skipped = any(version and version.is_skipped for version in whole[1:])
            if not (skipped or same(whole.before, whole.after)):
                self.doubtful[path] = BETWEEN_CELLS

    def _is_all_the_turns(self, path: str) -> bool:
        """Whether the turn made a skipped folder and all in it, which change times can show."""
        steps = self._history.steps[os.fsencode(path)]
        if len(steps) > 1 or steps[0].before or not steps[0].by_cell:
            return False
        try:
            stamps = scan(f"{self._vault.root}/{path}", covered=None)
        except (OSError, TooLarge):
            return False
        return all(
            not mode & SKIPPED and (stat.S_ISDIR(mode) or self._history.spans(ctime))
            for name, (mode, _size, _mtime, ctime, _inode) in stamps.items()
            if f"{BYTECODE}/" not in name
        )

    def _has_copy(self, version: Version) -> bool:
        return bool(version.content) and self._vault.copies.has(version.content)

    def _is_only_copy(self, version: Version | None) -> bool:
        """A file older than the turn may have come from a place that undo cannot refill."""
        if version and version.is_skipped:
            return True
        if version is None or not stat.S_ISREG(version.mode):
            return False
        is_old = version.mtime + time_resolution(version.mtime) < self._history.began
        return is_old and version.content not in self._earlier

    def _check_folders(self) -> None:
        for path, before, after in reversed(list(self.changes.values())):
            if not after or after.is_skipped:
                continue
            emptied = after.is_folder and not (before and before.is_folder)
            if emptied and not all(self._goes(f"{path}/{name}") for name in self._list(path)):
                self._leave(path, NOT_EMPTY)
        for path, before, _after in list(self.changes.values()):
            if before and not self._will_be_folder(os.path.dirname(path)):
                self._leave(path, NO_FOLDER)

    def _goes(self, path: str) -> bool:
        return path in self.changes or is_litter(path)

    def _list(self, path: str) -> list[str]:
        try:
            with open_folder(self._vault.root, path) as folder:
                return os.listdir(folder)
        except OSError:
            return []

    def _will_be_folder(self, path: str) -> bool:
        if not path:
            return True
        change = self.changes.get(path)
        version = change.before if change else self._camera.version(path, None)
        return version is not None and version.is_folder

    def _check_repositories(self) -> None:
        """A repository is taken back whole or not at all."""
        members: dict[str, list[str]] = defaultdict(list)
        for path in [*self.changes, *self.left, *self.doubtful]:
            if repository := repository_of(path):
                members[repository].append(path)
        for repository, paths in members.items():
            self._check_repository(repository, paths)

    def _check_repository(self, repository: str, paths: list[str]) -> None:
        # Editors refresh the index all the time, so it may stay while the rest goes back.
        self.left.pop(f"{repository}/index", None)
        self.doubtful.pop(f"{repository}/index", None)
        spoiled = any(path in self.left for path in paths)
        changes = [self.changes[path] for path in paths if path in self.changes]
        is_new = any(change.path == repository and change.before is None for change in changes)
        doubts = [self.doubtful.pop(path) for path in paths if path in self.doubtful]
        for path in paths:
            self.left.pop(path, None)
        if spoiled:
            self.left[repository] = EDITED
        elif doubts and not self._everything and (is_new or BETWEEN_CELLS in doubts):
            self.doubtful[repository] = doubts[0]
        else:
            # A later branch or stash may need the objects that the turn added.
            objects = (
                change for change in changes if "/objects/" in change.path[len(repository) :]
            )
            changes = [] if is_new else [change for change in objects if change.before is None]
        for change in changes:
            self.changes.pop(change.path, None)

    def _leave(self, path: str, reason: str) -> None:
        del self.changes[path]
        self.left[path] = reason


def repository_of(path: str) -> str | None:
    above, found, _below = f"/{path}/".partition("/.git/")
    return f"{above}/.git"[1:] if found else None


def is_litter(path: str) -> bool:
    """It does not keep its folder from going. Undo of a later commit leaves objects behind."""
    return os.path.basename(path) == BYTECODE or "/.git/objects/" in f"/{path}"


def is_cache(path: str) -> bool:
    return path.endswith((BYTECODE, "_cache"))
