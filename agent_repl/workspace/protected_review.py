"""Puts a change to a protected file to the user, and takes it back unless they keep it.

What is taken back is renamed, never deleted: it may have been the user's own edit.
"""

import difflib
import os
import stat
from collections.abc import Callable
from contextlib import suppress

from agent_repl.safe_files import shown_path
from agent_repl.sandbox.protected_paths import VENV
from agent_repl.workspace.git_config import is_harmless
from agent_repl.workspace.protected_watch import Seen, Watch

MOST_NAMED = 5
ATTEMPTS = 4

Keeps = Callable[[str, list[str]], bool]  # asks the user, given the names and a diff


class Review:
    """`paths` are those that differ in a way that matters, parents first."""

    def __init__(self, watch: Watch, before: dict[str, Seen]) -> None:
        self._watch = watch
        self._before = before
        self._after = after = watch.seen
        wholes = (path for path in before if _is_whole(path) and _is_folder(before, path))
        self._deleted = [path for path in wholes if not _is_folder(after, path)]
        self._repositories = [path for path in before if path.endswith("/.git")]
        paths = [path for path in sorted(before.keys() | after.keys()) if self._matters(path)]
        self.paths = [path for path in paths if not (path.startswith(".venv/") and VENV in paths)]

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
            review = Review(self._watch, self._before)
            if not review.paths:
                break
        kept = f" The refused version is in {listed(aside)}." if aside else ""
        notes.append(f"The change to {names} was taken back: other tools run that unasked.{kept}")
        if VENV in self.paths and VENV not in self._before:
            notes.append(
                "A virtual environment under another name, such as env, needs no approval."
            )
        if review.paths:
            notes.append(f"Warning: {listed(review.paths)} could not be put back. Check it.")
        return notes

    def _matters(self, path: str) -> bool:
        before, after = self._before.get(path), self._after.get(path)
        if after is None:
            deleted = tuple(f"{whole}/" for whole in self._deleted)
            return not f"{path}/".startswith(deleted) and any(
                f"{name}/".startswith(f"{path}/") and not name.startswith(deleted)
                for name, seen in self._before.items()
                if not seen.is_folder
            )
        if after.is_folder and self._only_leads_to_a_repository(path):
            return after.stamp[0] & 0o500 != 0o500 and not (before and before.equals(after))
        if after.is_folder and path == VENV:  # a new one is full of code that nobody has seen
            return before is None or before.stamp[4] != after.stamp[4] or not before.equals(after)
        if after.is_folder and before is None:
            return after.stamp[0] & 0o500 != 0o500  # what it holds cannot be seen
        if before and before.equals(after):
            return False
        if before and path.startswith(".venv/bin/") and after.content is None:
            return before.stamp[:3] != after.stamp[:3]  # the sweep judges a new change time alone
        if "/.git/" in f"/{path}" and path.endswith("/config") and stat.S_ISREG(after.stamp[0]):
            old = before.content or b"" if before else None
            return after.content is None or not is_harmless(old, after.content)
        return True

    def _only_leads_to_a_repository(self, path: str) -> bool:
        return ".git" not in path.split("/") and any(
            name.startswith(f"{path}/") for name in self._repositories
        )

    def _take_back(self, path: str) -> list[str]:
        before, after = self._before.get(path), self._after.get(path)
        aside = []
        both_folders = before and after and before.is_folder and after.is_folder
        replaced = before and after and before.stamp[4] != after.stamp[4]
        if after and (not both_folders or (path == VENV and replaced)):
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


def _is_whole(path: str) -> bool:
    return path == VENV or os.path.basename(path) == ".git"


def _is_folder(seen: dict[str, Seen], path: str) -> bool:
    return path in seen and seen[path].is_folder


def _lines(seen: Seen | None) -> list[str]:
    if seen is None:
        return []
    text = (seen.content or b"").decode(errors="replace")
    return [
        f"({stat.filemode(seen.stamp[0])})",
        *(shown_path(line.expandtabs()) for line in text.splitlines()),
    ]


def listed(paths: list[str]) -> str:
    more = f" and {len(paths) - MOST_NAMED:,} more" if len(paths) > MOST_NAMED else ""
    return ", ".join(map(shown_path, paths[:MOST_NAMED])) + more
