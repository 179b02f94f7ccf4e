"""What one turn did to the workspace, path by path."""

import os
from collections.abc import Iterable
from enum import Enum

from msgspec import Struct
from msgspec.structs import replace

from agent_repl.workspace.git_index import is_index
from agent_repl.workspace.snapshot import UNTRUSTED, Snapshot, Version, same

DATABASE_SIDE_FILES = ("-wal", "-shm", "-journal", ".wal")  # SQLite's three, and DuckDB's


class Author(Enum):
    """Who made a change. Undo takes back only those of `CODE`, unless it is asked for all."""

    CODE = "code"
    OTHER = "other"  # the user, another program, or a function that runs outside the sandbox
    BOTH = "both"
    MOVED_IN = "moved in"  # code, which took the file from a place that has no checkpoint
    UNKNOWN = "unknown"


class Step(Struct, array_like=True):
    """One change to a path. Version 0.1.0 stored as `author` only whether a cell was running."""

    before: Version | None
    after: Version | None
    author: Author | bool


class TurnChanges(Struct):
    """The steps of one turn. `skipped` and `outside` are where code could write with no checkpoint.

    `undone` has what an undo has taken back, at the time `undone_at`, and no redo has restored.
    Paths in the `git_folder` of a linked worktree or a submodule are absolute.
    """

    began: int
    steps: dict[bytes, list[Step]] = {}
    skipped: list[bytes] = []
    outside: list[bytes] = []
    ended: int = 0
    undone: dict[bytes, Step] = {}
    undone_at: int = 0
    git_folder: bytes = b""

    def add(self, old: Snapshot, new: Snapshot, authors: dict[str, Author]) -> None:
        for path, author in authors.items():
            step = Step(old.versions.get(path), new.versions.get(path), author)
            steps = self.steps.setdefault(os.fsencode(path), [])
            if steps and steps[-1].author == author:
                steps[-1].after = step.after
            else:
                steps.append(step)
        # A database can go back only if the files of it that did not change are still the same.
        for path in authors:
            present = [name for name in database_files(path) if name in new.versions]
            for name in present if present != [path] else ():
                unchanged = Step(new.versions[name], new.versions[name], Author.CODE)
                self.steps.setdefault(os.fsencode(name), [unchanged])

    def catch_up(self, now: Snapshot) -> None:
        """Before more is added to an old record: what has changed since is not this turn's work."""
        for name, steps in self.steps.items():
            if not same(last := steps[-1].after, present := now.versions.get(os.fsdecode(name))):
                steps.append(Step(last, present, Author.OTHER))

    def keep_modes(self, paths: Iterable[str]) -> None:
        """Someone else gave these files their present permissions, which undo must leave."""
        for steps in (self.steps[os.fsencode(path)] for path in paths):
            if (step := steps[-1]).before and step.after:
                step.before = replace(step.before, mode=step.after.mode)

    def replay(self, start: Snapshot) -> Snapshot:
        """The workspace as it was when the last step was recorded."""
        stamps, versions = start.stamps.copy(), start.versions.copy()
        for name, steps in self.steps.items():
            path = os.fsdecode(name)
            if after := steps[-1].after:
                stamps[path], versions[path] = UNTRUSTED, after
            elif path in stamps:
                del stamps[path], versions[path]
        return Snapshot(stamps, versions)

    def of_the_undo(self) -> "TurnChanges":
        """What the undo did, as if that were a turn. To redo is to take that back."""
        steps = {name: [Step(it.after, it.before, Author.CODE)] for name, it in self.undone.items()}
        return TurnChanges(self.undone_at, steps, ended=self.undone_at)

    def git_indexes(self) -> list[str]:
        return list(filter(is_index, map(os.fsdecode, self.steps)))

    def copies(self) -> dict[str, int]:
        """The name and size of each copy that an undo or a redo may need."""
        befores = [step.before for steps in self.steps.values() for step in steps]
        indexes = (self.steps[os.fsencode(path)][-1].after for path in self.git_indexes())
        return _copies([*befores, *indexes, *(step.after for step in self.undone.values())])


def differing(old: Snapshot, new: Snapshot) -> list[str]:
    if old is new:
        return []
    before, after = old.versions, new.versions
    paths = [path for path, version in after.items() if before.get(path) is not version]
    paths += before.keys() - after.keys()
    return [path for path in paths if not same(before.get(path), after.get(path))]


def database_files(path: str) -> list[str]:
    """The files that would make one database with this one. The main file is the first."""
    main = next((path.removesuffix(end) for end in DATABASE_SIDE_FILES if path.endswith(end)), path)
    return [main, *(main + end for end in DATABASE_SIDE_FILES)]


def _copies(versions: Iterable[Version | None]) -> dict[str, int]:
    return {each.content: each.size for each in versions if each and not each.is_unread}
