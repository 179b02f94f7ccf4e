"""Works out what taking back some changes would do to the workspace as it is now."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePosixPath
from typing import NamedTuple

from agent_repl.safe_files import open_file, open_parent, read_chunks
from agent_repl.workspace.changes import Author, TurnChanges, database_files
from agent_repl.workspace.git_index import is_index, stages_the_same
from agent_repl.workspace.in_use import is_in_use
from agent_repl.workspace.scan import SKIPPED, TooLarge, list_folder, scan
from agent_repl.workspace.snapshot import Camera, Version, same, unread
from agent_repl.workspace.vault import WorkspaceVault

BYTECODE = "__pycache__"
LARGEST_INDEX = 2**28

EDITED = "changed since"
IN_USE = "another program has it open"
NO_COPY = "no copy was kept"
NOT_COVERED = "checkpoints skip this folder"
NOT_EMPTY = "holds other files"
NO_FOLDER = "its folder is gone"
DOUBTS: dict[Author | bool, str] = {
    Author.OTHER: "changed from outside the sandbox",
    Author.BOTH: "changed by code, and from outside the sandbox too",
    Author.MOVED_IN: "moved here from a place that has no checkpoint",
}
UNKNOWN = "it is not known who changed it"


class Change(NamedTuple):
    """This path has `after`, and is to get `before` back."""

    path: str
    before: Version | None
    after: Version | None

    @property
    def changes_kind(self) -> bool:
        return bool(self.before and self.after and self.before.is_folder != self.after.is_folder)

    @property
    def removes_folder(self) -> bool:
        is_folder = self.after and self.after.is_folder
        return bool(is_folder and not (self.before and self.before.is_folder))


class Plan:
    """The `changes` to make, parents first. `left` maps the paths that stay to the reason.

    `doubtful` are those that only a plan for `everything` would take. With `over_edits`, a file
    that has been edited since is one of them. Code holds the files `held` open (None: any of
    them, for all we know), and `needs_restart` says that it must let go first.
    """

    def __init__(
        self,
        vault: WorkspaceVault,
        turn: TurnChanges,
        held: set[str] | None,
        *,
        everything: bool,
        over_edits: bool = False,
    ) -> None:
        self.changes: dict[str, Change] = {}
        self.left: dict[str, str] = {}
        self.doubtful: dict[str, str] = {}
        self._open_in_kernel: set[str] = set()
        self._vault = vault
        self._camera = Camera(vault.root, vault.copies, unlock=True)
        self._turn = turn
        self._held = held
        self._everything = everything
        self._over_edits = over_edits
        self._choose()
        self._check_databases()
        self._check_folders()
        self._check_repositories()
        self._check_folders()  # a repository that stays keeps the folders around it
        self._add_contents_of_folders()
        open_files = (name for path in self._open_in_kernel for name in database_files(path))
        self.needs_restart = any(name in self.changes for name in open_files)

    def _choose(self) -> None:
        wanted = list(self._wanted())
        unseen = {path for path, before, _after in wanted if before and before.is_skipped}
        for path, before, after in wanted:
            if unseen and not unseen.isdisjoint(map(str, PurePosixPath(path).parents)):
                continue  # it only seems new, because the checkpoint could not see it
            was_folder = before and before.is_folder
            is_unseen = path in unseen or (after and after.is_skipped and not was_folder)
            if is_unseen and not self._is_all_the_turns(path):
                if not is_cache(path):
                    self.left[path] = NOT_COVERED
                continue
            now = self._camera.version(path, after)
            change = Change(path, before, now)
            if same(now, before):
                continue
            # An undo that was cut short may have cleared the place and not yet filled it.
            is_due = same(now, after) or (now is None and Change(path, before, after).changes_kind)
            if path.endswith("-shm") and len(self._database_of(path)) > 1:
                is_due = True  # SQLite's readers write there too, and it holds no data
            if is_index(path) and not is_due:
                if self._index_stages(path, before):
                    continue
                is_due = self._index_stages(path, after)
            if before and not (was_folder or self._has_copy(before)):
                self.left[path] = NO_COPY
            elif not (is_due or self._may_overwrite(change)):
                if BYTECODE not in path:
                    self.left[path] = EDITED
            elif not (is_due or self._everything):
                self.doubtful[path] = EDITED
            elif now and self._is_in_use(path):
                self.left[path] = IN_USE
            else:
                self.changes[path] = change

    def _wanted(self) -> Iterator[Change]:
        for name, steps in sorted(self._turn.steps.items()):
            path, last = os.fsdecode(name), steps[-1]
            whole = Change(path, steps[0].before, last.after)
            doubts = [step.author for step in steps if step.author is not Author.CODE]
            if path.startswith("/") and all(it.author is Author.OTHER for it in steps):
                continue  # the work of another work tree that shares the git folder
            if is_index(path) and any(it.author in (Author.CODE, Author.BOTH) for it in steps):
                doubts = []  # an editor has refreshed it: staging leaves other traces too
            if self._everything or not doubts:
                yield whole
                continue
            if last.author is Author.CODE:
                yield Change(path, last.before, last.after)
            is_unseen = whole.before and whole.before.is_skipped
            if not (is_unseen or is_cache(path) or same(whole.before, whole.after)):
                self.doubtful[path] = DOUBTS.get(doubts[-1], UNKNOWN)

    def _may_overwrite(self, change: Change) -> bool:
        path, before, now = change
        is_plain = not any(version and version.is_folder for version in (before, now))
        is_alone = not repository_of(path) and len(self._database_of(path)) == 1
        return self._over_edits and is_plain and is_alone

    def _is_all_the_turns(self, path: str) -> bool:
        """Whether the turn made a skipped folder and all in it, which change times can show."""
        if self._turn.steps[os.fsencode(path)][0].before:
            return False
        try:
            stamps = scan(os.path.join(self._vault.root, path), covered=None)
        except (OSError, TooLarge):
            return False
        began, ended = self._turn.began, self._turn.ended
        return all(
            not mode & SKIPPED and (stat.S_ISDIR(mode) or began <= ctime <= ended)
            for name, (mode, _size, _mtime, ctime, _inode) in stamps.items()
            if f"{BYTECODE}/" not in name
        )

    def _index_stages(self, path: str, version: Version | None) -> bool:
        """Whether git's index now differs from this version in nothing but file times."""
        with suppress(OSError), open_parent(self._vault.root, path) as at, open_file(*at) as file:
            if version and self._has_copy(version):
                now = b"".join(read_chunks(file, min(os.fstat(file).st_size, LARGEST_INDEX)))
                return stages_the_same(now, b"".join(self._vault.copies.read(version.content)))
        return False

    def _has_copy(self, version: Version) -> bool:
        return bool(version.content) and self._vault.copies.has(version.content)

    def _is_in_use(self, path: str) -> bool:
        """By another program, which would go on writing to a file that is no longer there."""
        by_code = self._held is not None and os.path.join(self._vault.root, path) in self._held
        if not (by_code or is_in_use(self._vault.root, path)):
            return False
        if by_code or self._held is None:
            self._open_in_kernel.add(path)
        return path not in self._open_in_kernel

    def _database_of(self, path: str) -> list[str]:
        """The path, with those that exist or have existed of the files that belong with it."""
        recorded, changed_at = self._turn.steps, self._vault.changed_at
        files = database_files(path)
        return [it for it in files if it == path or os.fsencode(it) in recorded or changed_at(it)]

    def _check_databases(self) -> None:
        """A database is damaged unless its main file and its side files go back together."""
        databases = map(self._database_of, [*self.changes, *self.left, *self.doubtful])
        for files in {tuple(files) for files in databases if len(files) > 1}:
            reasons = list(filter(None, map(self._keeps_its_database, files)))
            doubts = [self.doubtful[name] for name in files if name in self.doubtful]
            if reasons or doubts:
                for name in files:
                    for paths in (self.changes, self.left, self.doubtful):
                        paths.pop(name, None)
                (self.left if reasons else self.doubtful)[files[0]] = (reasons or doubts)[0]

    def _keeps_its_database(self, path: str) -> str | None:
        if self._is_in_use(path):
            return IN_USE
        if os.fsencode(path) in self._turn.steps:
            return self.left.get(path)
        now = self._camera.version(path, None)
        holds_data = now and now.size and not path.endswith("-shm")  # a mere reader leaves those
        is_newer = (self._vault.changed_at(path) or 0) > self._turn.ended
        return EDITED if holds_data and is_newer else None

    def _check_folders(self) -> None:
        restored = (PurePosixPath(path) for path, it in self.changes.items() if it.before)
        needed = {str(folder) for path in restored for folder in path.parents}
        for path, change in reversed(list(self.changes.items())):
            if change.removes_folder and not (change.after and change.after.is_skipped):
                inside = (f"{path}/{name}" for name in list_folder(self._vault.root, path))
                is_emptied = all(name in self.changes or is_litter(name) for name in inside)
                if path in needed or not is_emptied:
                    self._leave(path, NOT_EMPTY)
        for path, before, _after in list(self.changes.values()):
            if before and not self._will_be_folder(os.path.dirname(path)):
                self._leave(path, NO_FOLDER)

    def _will_be_folder(self, path: str) -> bool:
        if path in ("", self._vault.root.git_folder):
            return True
        change = self.changes.get(path)
        version = change.before if change else self._camera.version(path, None)
        return version is not None and version.is_folder

    def _check_repositories(self) -> None:
        """A repository is taken back whole or not at all."""
        members: dict[str, list[str]] = {}
        for path in dict.fromkeys([*self.changes, *self.left, *self.doubtful]):
            if repository := repository_of(path):
                members.setdefault(repository, []).append(path)
        for repository, paths in members.items():
            self._check_repository(repository, paths)

    def _check_repository(self, repository: str, paths: list[str]) -> None:
        # What the user has staged since stays, while the rest goes back.
        for index in filter(is_index, paths):
            self.left.pop(index, None)
            self.doubtful.pop(index, None)
        reasons = [self.left.pop(path) for path in paths if path in self.left]
        doubts = [self.doubtful.pop(path) for path in paths if path in self.doubtful]
        changes = [self.changes[path] for path in paths if path in self.changes]
        if reasons:
            self.left[repository] = EDITED
        elif doubts:
            self.doubtful[repository] = doubts[0]
        elif any(change.path == repository and change.before is None for change in changes):
            return
        else:  # a later branch or stash may need the objects that the turn added
            objects = (it for it in changes if "/objects/" in it.path[len(repository) :])
            changes = [change for change in objects if change.before is None]
        for change in changes:
            del self.changes[change.path]

    def _add_contents_of_folders(self) -> None:
        """Name all that goes with a folder, since each file has to be kept."""
        removed = {path for path, change in self.changes.items() if change.removes_folder}
        for folder in removed:
            if os.path.dirname(folder) not in removed:
                for name, stamp in scan(
                    os.path.join(self._vault.root, folder), covered=None
                ).items():
                    path = f"{folder}/{name}"
                    self.changes.setdefault(path, Change(path, None, unread(stamp)))
        self.changes = dict(sorted(self.changes.items()))

    def _leave(self, path: str, reason: str) -> None:
        del self.changes[path]
        self.left[path] = reason


def repository_of(path: str) -> str | None:
    if path.startswith("/"):
        named = re.match(r".*?\.(?:git|bare)(?=/)", path)
        return named[0] if named else "the git folder"
    above, found, _below = f"/{path}/".partition("/.git/")
    return f"{above}/.git"[1:] if found else None


def is_litter(path: str) -> bool:
    """It does not keep its folder from going. Undo of a later commit leaves objects behind."""
    return os.path.basename(path) == BYTECODE or "/.git/objects/" in f"/{path}"


def is_cache(path: str) -> bool:
    return path.endswith((BYTECODE, "_cache"))
