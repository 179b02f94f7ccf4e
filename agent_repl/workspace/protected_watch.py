"""Notices that a few named files have changed, and puts them back."""

import os
import stat
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from fnmatch import filter as matching
from typing import NamedTuple

from agent_repl.kernel.confine.protected import SET_ASIDE, VENV
from agent_repl.safe_files import (
    FOLDER_FLAGS,
    make_folder,
    open_file,
    open_folder,
    open_parent,
    opened,
    read_chunks,
    replace_file,
)
from agent_repl.workspace.stamps import Stamp, is_fresh, stamp_of

INERT = (SET_ASIDE, ".sample", "__pycache__")
LARGEST_KEPT = 2**18
MOST_KEPT = 2**24
DEEPEST = 100


class Seen(NamedTuple):
    """`content` is None for a folder, and for a file too large to keep."""

    stamp: Stamp
    owner: tuple[int, int]
    content: bytes | None = None
    is_linked: bool = False

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.stamp[0])

    def equals(self, other: "Seen") -> bool:
        if self.is_folder or self.content is not None:
            return (self.stamp[0], self.content) == (other.stamp[0], other.content)
        return self.stamp == other.stamp


class Watch:
    """Some paths in `root`. A folder that a pattern names is watched with all that is in it.

    Between surveys, the commands of a virtual environment are not looked at.
    """

    def __init__(
        self,
        root: str,
        on_write: Callable[[str], None],
    ) -> None:
        self._on_write = on_write
        self.root = root
        self.seen: dict[str, Seen] = {}
        self._patterns: list[list[str]] = []
        self._ctimes: list[tuple[str, int]] = []
        self._ctimes_cover_all = False
        self._room = 0

    def follow(self, patterns: Iterable[str]) -> None:
        """Watch these instead, as they are now."""
        split = [pattern.split("/") for pattern in patterns]
        if split != self._patterns:
            self._patterns = split
            self.survey()

    def extend(self, patterns: Iterable[str], *, as_it_is: bool) -> list[str]:
        """Watch these too. Unless taken `as_it_is`, what is there is new to the next survey.

        Return the paths that were taken.
        """
        added = [it for it in (each.split("/") for each in patterns) if it not in self._patterns]
        found: dict[str, Seen] = {}
        if added:
            self._patterns, self._ctimes, self._room = self._patterns + added, [], MOST_KEPT
        if added and as_it_is:
            with suppress(OSError), open_folder(self.root, "") as top:
                self._visit(top, "", added, found)
        taken = [path for path in found if path not in self.seen]
        self.seen = found | self.seen
        return taken

    def look(self, path: str) -> Seen | None:
        self._room = LARGEST_KEPT
        with suppress(OSError), open_parent(self.root, path) as place:
            return self._look(*place)
        return None

    def accept(self, path: str, content: bytes) -> None:
        """The user has agreed that a file gets these contents."""
        blank = Seen((stat.S_IFREG | 0o644, 0, 0, 0, 0), (-1, -1))
        self.seen[path] = self.seen.get(path, blank)._replace(content=content)

    def rename(self, path: str, to: str) -> None:
        """Within its folder."""
        with open_parent(self.root, path, unlock=True) as (folder, name):
            os.rename(name, os.path.basename(to), src_dir_fd=folder, dst_dir_fd=folder)
        for changed in (path, to):
            self._on_write(f"{self.root}/{changed}")

    def looks_unchanged(self) -> bool:
        """A new name changes its folder's ctime, so paths that do not exist cost nothing."""
        try:
            for path, ctime in self._ctimes:
                if os.lstat(path).st_ctime_ns != ctime:
                    return False
        except OSError:
            return False
        return bool(self._ctimes)

    def survey_if_touched(self) -> dict[str, Seen]:
        """Like `survey`, but it reads nothing if the change times prove that to be needless."""
        return self.seen if self._ctimes_cover_all and self.looks_unchanged() else self.survey()

    def survey(self) -> dict[str, Seen]:
        """Look again, and return what was seen before."""
        taken = time.time_ns()
        found: dict[str, Seen] = {}
        self._room = MOST_KEPT
        stamps: dict[str, Stamp] = {}
        with suppress(OSError), open_folder(self.root, "", unlock=True) as top:
            stamps[self.root] = stamp_of(os.fstat(top))
            self._visit(top, "", self._patterns, found)
            if targets := self._link_targets(found):
                self._visit(top, "", targets, found)
        for path, seen in found.items():
            if seen.is_folder or _is_urgent(path):
                stamps[f"{self.root}/{path}"] = seen.stamp
        self._ctimes = [
            (path, -1 if is_fresh(stamp, taken) else stamp[3]) for path, stamp in stamps.items()
        ]
        has_links = any(stat.S_ISLNK(seen.stamp[0]) for seen in found.values())
        self._ctimes_cover_all = len(stamps) > len(found) and not has_links
        before, self.seen = self.seen, found
        return before

    def set_aside(self, path: str) -> str:
        """Rename it to what no tool runs, and return the new path."""
        with open_parent(self.root, path, unlock=True) as (folder, name):
            new = name[:100] + SET_ASIDE
            with suppress(FileNotFoundError):
                os.lstat(new, dir_fd=folder)
                new = f"{name[:100]}-{os.urandom(3).hex()}{SET_ASIDE}"
        self.rename(path, aside := path.removesuffix(name) + new)
        return aside

    def put_back(self, path: str, seen: Seen) -> None:
        mode, _size, mtime, *_rest = seen.stamp
        with open_parent(self.root, path, unlock=True) as (folder, name):
            if seen.is_folder:
                make_folder(folder, name, mode, seen.owner)
            elif seen.content is not None:
                replace_file(folder, name, mode, [seen.content], seen.owner, mtime)
        self._on_write(f"{self.root}/{path}")

    def _visit(
        self, folder: int, prefix: str, patterns: list[list[str]], found: dict[str, Seen]
    ) -> None:
        below: dict[str, list[list[str]]] = {}
        listing: list[str] | None = None
        for first, *rest in patterns:
            names = [first]
            if "*" in first:
                listing = os.listdir(folder) if listing is None else listing
                names += [name for name in matching(listing, first) if not name.endswith(INERT)]
            for name in names:
                below.setdefault(name, []).append(rest or ["*"])
        for name, inner in below.items():
            with suppress(OSError):
                seen = found[prefix + name] = self._look(folder, name)
                if seen.is_folder and prefix.count("/") < DEEPEST:
                    with opened(name, FOLDER_FLAGS, folder) as child:
                        self._visit(child, f"{prefix}{name}/", inner, found)

    def _look(self, folder: int, name: str) -> Seen:
        status = os.lstat(name, dir_fd=folder)
        content = None
        with suppress(OSError):
            if stat.S_ISLNK(status.st_mode):
                content = os.readlink(os.fsencode(name), dir_fd=folder)
            elif stat.S_ISREG(status.st_mode) and status.st_size <= min(LARGEST_KEPT, self._room):
                self._room -= status.st_size
                with open_file(folder, name) as file:
                    content = b"".join(read_chunks(file, status.st_size))
        is_linked = stat.S_ISREG(status.st_mode) and status.st_nlink > 1
        return Seen(stamp_of(status), (status.st_uid, status.st_gid), content, is_linked)

    def _link_targets(self, found: dict[str, Seen]) -> list[list[str]]:
        """A hook that links to `scripts/check` makes that file a hook, and so can a setting."""
        named = []
        for path, seen in found.items():
            if stat.S_ISLNK(seen.stamp[0]) and VENV not in path.split("/"):
                named.append(path)
            elif path.endswith(".git/config") and b"path" in (seen.content or b"").lower():
                from agent_repl.workspace.git_config import named_files

                folder = os.path.dirname(path)
                named += (os.path.join(folder, it) for it in named_files(seen.content or b""))
        targets = (os.path.realpath(os.path.join(self.root, path)) for path in named)
        inside = self.root + "/"
        return [path.removeprefix(inside).split("/") for path in targets if path.startswith(inside)]


def _is_urgent(path: str) -> bool:
    return "/.venv/bin/" not in f"/{path}" or path.endswith(("/activate", "/python"))
