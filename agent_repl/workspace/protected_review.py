"""Puts a change to a protected file to the user, and takes it back unless they keep it.

What is taken back is renamed, never deleted: it may have been the user's own edit.
"""

import difflib
import os
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from agent_repl.kernel.confine.protected import VENV
from agent_repl.safe_files import shown_path
from agent_repl.sandbox.grants import Grants
from agent_repl.workspace.git_config import is_harmless
from agent_repl.workspace.protected_places import Watches
from agent_repl.workspace.protected_watch import Seen, Watch

MOST_NAMED = 5
ATTEMPTS = 4

Keeps = Callable[[str, list[str]], bool]  # asks the user, given the names and a diff


class Review:
    """The changes in one watch since `before`. `paths` are those that matter, parents first."""

    def __init__(
        self, watch: Watch, before: dict[str, Seen], watches: Watches, grants: Grants
    ) -> None:
        self._watch = watch
        self._before = before
        self._after = after = watch.seen
        self._watches = watches
        self._grants = grants
        gone = [it for it in before if _is_folder(before, it) and not _is_folder(after, it)]
        self._deleted = [path for path in gone if _is_whole(path) and self._is_codes(path)]
        self._gone = tuple(f"{it}/" for it in gone if _is_whole(it) or not self._part(it))
        paths = [path for path in sorted(before.keys() | after.keys()) if self._matters(path)]
        environments = tuple(f"{path}/" for path in paths if _is_venv(path))
        self.paths = [path for path in paths if not path.startswith(environments)]

    def put_to(self, keeps: Keeps) -> list[str]:
        notes = [f"{path} was deleted or moved." for path in self._deleted]
        if not self.paths:
            return notes
        names = listed(self.paths)
        if keeps(names, [line for path in self.paths[:MOST_NAMED] for line in self._diff(path)]):
            return [*notes, f"The user kept the change to {names}."]
        aside: list[str] = []
        review = self
        # Putting back a folder's permissions can uncover more changes in it.
        for _attempt in range(ATTEMPTS):
            for path in review.paths:
                with suppress(OSError):
                    aside += review._take_back(path)
            self._watch.survey()
            review = Review(self._watch, self._before, self._watches, self._grants)
            if not review.paths:
                break
        kept = f" The refused version is in {listed(aside)}." if aside else ""
        notes.append(f"The change to {names} was taken back: other tools run that unasked.{kept}")
        if part := self._part(self.paths[0]):
            named = shown_path(os.path.relpath(part, self._grants.workspace))
            notes.append(f"The user can allow it with --allow-write {named}.")
        if any(_is_venv(path) and path not in self._before for path in self.paths):
            notes.append(
                "A virtual environment under another name, such as env, needs no approval."
            )
        if review.paths:
            notes.append(f"Warning: {listed(review.paths)} could not be put back. Check it.")
        return notes

    def _part(self, path: str) -> str | None:
        return self._grants.protected_names.part(f"{self._watch.root}/{path}")

    def _is_codes(self, path: str) -> bool:
        """Whether code may have changed it, with no yes from the user."""
        is_linked = any(it[path].is_linked for it in (self._before, self._after) if path in it)
        full, has_other_names = f"{self._watch.root}/{path}", is_linked or not self._part(path)
        return not self._watches.is_allowed(full) and (
            has_other_names or self._watches.was_written(full)
        )

    def _matters(self, path: str) -> bool:
        before, after = self._before.get(path), self._after.get(path)
        if before == after or not self._is_codes(path):
            return False
        if after is None:
            return any(
                f"{name}/".startswith(f"{path}/") and not name.startswith(self._gone)
                for name, seen in self._before.items()
                if not (seen.is_folder or _is_whole(name)) and self._is_codes(name)
            )
        if after.is_folder and _is_venv(path):  # a new one is full of code that nobody has seen
            return before is None or before.stamp[4] != after.stamp[4] or not before.equals(after)
        if before and before.equals(after):
            return False
        if after.is_folder and (before is None or not self._part(path) or _is_whole(path)):
            return after.stamp[0] & 0o500 != 0o500  # what it holds cannot be seen
        if before and "/.venv/bin/" in f"/{path}" and after.content is None:
            return before.stamp[:3] != after.stamp[:3]  # the sweep judges a new change time alone
        if stat.S_ISREG(after.stamp[0]) and after.content is not None:
            return not self._is_harmless(path, before, after.stamp[0], after.content)
        return True

    def _is_harmless(self, path: str, before: Seen | None, mode: int, content: bytes) -> bool:
        full, name = f"{self._watch.root}/{path}", os.path.basename(path)
        if self._part(path) == full and is_git_settings(full):
            old = (before and before.content) or b""
            is_redirected = before and self._watches.remotes.redirected(full, old, content)
            return not is_redirected and runs_nothing_new(old, content, full, self._grants)
        if name == "commondir":  # that of a linked worktree
            return content == b"../..\n" and full.split("/")[-3] == "worktrees"
        if name == ".git":  # it must lead to a folder whose hooks and settings are protected
            text = os.fsdecode(content).removeprefix("gitdir: ").removesuffix("\n")
            folder = text.isprintable() and os.path.realpath(os.path.join(full, "..", text))
            is_protected = folder and self._grants.protected_names.part(f"{folder}/hooks")
            return is_protected == f"{folder}/hooks" and not (before and before.is_folder)
        if name.endswith(".git") and self._part(path) == full:
            return True  # only a folder of such a name is a repository
        was_a_way = before and before.is_folder and not self._part(path)
        return bool(was_a_way) or (full, mode, content) in self._watches.had

    def _take_back(self, path: str) -> list[str]:
        before, after = self._before.get(path), self._after.get(path)
        aside = []
        both_folders = before and after and before.is_folder and after.is_folder
        replaced = before and after and before.stamp[4] != after.stamp[4]
        if after and (not both_folders or (_is_venv(path) and replaced)):
            aside.append(self._watch.set_aside(path))
        # An empty folder would be no use in the place of a repository or an environment.
        if before and not (aside and before.is_folder and _is_whole(path)):
            self._watch.put_back(path, before)
        return aside

    def _diff(self, path: str) -> list[str]:
        if path not in self._before and _is_folder(self._after, path):
            return [f"{shown_path(path)} is a new folder."]
        old, new = (_lines(seen.get(path)) for seen in (self._before, self._after))
        changes = list(difflib.unified_diff(old, new, lineterm="", n=1))[2:]
        return [f"--- {shown_path(path)}", *changes]


def is_git_settings(part: str) -> bool:
    return part.endswith(("/config", "/config.worktree"))


def runs_nothing_new(before: bytes, after: bytes, path: str, grants: Grants) -> bool:
    return is_harmless(before, after, os.path.dirname(path), lambda it: grants.can_write(Path(it)))


def diff_lines(before: bytes | None, after: bytes) -> list[str]:
    return list(difflib.unified_diff(_text(before), _text(after), lineterm="", n=1))[2:]


def _is_venv(path: str) -> bool:
    return os.path.basename(path) == VENV


def _is_whole(path: str) -> bool:
    return _is_venv(path) or path.endswith(".git")


def _is_folder(seen: dict[str, Seen], path: str) -> bool:
    return path in seen and seen[path].is_folder


def _lines(seen: Seen | None) -> list[str]:
    return [f"({stat.filemode(seen.stamp[0])})", *_text(seen.content)] if seen else []


def _text(content: bytes | None) -> list[str]:
    lines = (content or b"").decode(errors="replace").splitlines()
    return [shown_path(line.expandtabs()) for line in lines]


def listed(paths: list[str]) -> str:
    more = f" and {len(paths) - MOST_NAMED:,} more" if len(paths) > MOST_NAMED else ""
    return ", ".join(map(shown_path, paths[:MOST_NAMED])) + more
