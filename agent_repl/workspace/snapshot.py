"""What a workspace holds at one moment. Only files whose stamp has changed are read."""

import os
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import cached_property
from itertools import groupby

import msgspec
from msgspec import Struct

from agent_repl.kernel.confine.protected import PROTECTED_ENDINGS
from agent_repl.safe_files import Tree, open_file, open_folder, open_parent, read_chunks, set_mode
from agent_repl.workspace.copies import Copies
from agent_repl.workspace.scan import SKIPPED, Fingerprint, TooLarge, scan
from agent_repl.workspace.stamps import Stamp, is_fresh, stamp_of

UNREAD = "unread:"  # starts the content of a file that is known only by its stamp
UNTRUSTED: Stamp = (0, 0, 0, 0, 0)
READ_WITHOUT_COPYING = 2**28
DISK_RESERVE = 2**24


class OverBudget(TooLarge):
    """The files are too large for the budget, which the user can lift."""


class Version(Struct, array_like=True, frozen=True, gc=False):
    """One state of a path. For a file or a symlink, `content` names its copy."""

    mode: int
    content: str = ""
    size: int = 0
    mtime: int = 0
    owner: tuple[int, int] = (-1, -1)

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode & ~SKIPPED)

    @property
    def is_skipped(self) -> bool:
        return bool(self.mode & SKIPPED)

    @property
    def is_unread(self) -> bool:
        return self.content.startswith(UNREAD)


def same(one: Version | None, other: Version | None) -> bool:
    if one is None or other is None:
        return one is other
    return (one.mode, one.content) == (other.mode, other.content)


class Snapshot(Struct, dict=True):
    stamps: dict[str, Stamp] = {}
    versions: dict[str, Version] = {}
    size: int = 0
    skipped: list[str] = []
    _encoded: bytes = b""

    @cached_property
    def fingerprint(self) -> Fingerprint:
        return Fingerprint(self.stamps)

    @cached_property
    def notable(self) -> list[str]:
        """The few paths whose names could be those of protected files."""
        return [path for path in self.stamps if path.endswith(PROTECTED_ENDINGS) and path[0] != "/"]

    @cached_property
    def env_files(self) -> list[str]:
        """Programs read these without being told to, so no cell need name them."""
        return [path for path in self.stamps if ".env" in path]

    def covers(self, folder: str) -> bool:
        return folder in self.versions and not self.versions[folder].is_skipped

    def encode(self) -> bytes:
        if not self._encoded:
            stamps = list(self.stamps.values())
            versions = [self.versions[path] for path in self.stamps]
            parts = (_join(list(self.stamps)), stamps, versions, self.size, _join(self.skipped))
            self._encoded = msgspec.msgpack.encode(parts)
        return self._encoded

    @classmethod
    def decode(cls, encoded: bytes) -> "Snapshot":
        joined, stamps, versions, size, skipped = msgspec.msgpack.decode(
            encoded, type=tuple[bytes, list[Stamp], list[Version], int, bytes]
        )
        paths = _split(joined)
        return cls(
            dict(zip(paths, stamps, strict=True)),
            dict(zip(paths, versions, strict=True)),
            size,
            _split(skipped),
            encoded,
        )


class Camera:
    """The reader of one workspace. `check` is called often, and stops the work by raising.

    With `unlock`, a file or folder that denies its owner access is opened up for a moment.
    """

    def __init__(
        self,
        root: Tree,
        copies: Copies,
        check: Callable[[], None] = lambda: None,
        *,
        unlock: bool = False,
    ) -> None:
        self._unlock = unlock
        self._root = root
        self._copies = copies
        self._check = check
        self._to_read = 0
        self.bytes_read = 0

    @property
    def progress(self) -> float | None:
        return min(self.bytes_read / self._to_read, 1) if self._to_read else None

    def take(self, last: Snapshot, budget: float | None) -> Snapshot:
        """Return `last` itself if nothing has changed. With no `budget`, copy no file."""
        taken = time.time_ns()
        if last.fingerprint.matches(self._root, self._check):
            _check_budget(last.size, budget)
            return last
        stamps = scan(self._root, last.covers, self._check)
        known = last.stamps
        changed = [path for path, stamp in stamps.items() if known.get(path) != stamp]
        size = sum(stamp[1] for stamp in stamps.values() if stat.S_ISREG(stamp[0] & ~SKIPPED))
        _check_budget(size, budget)
        versions = last.versions.copy()
        for path in known.keys() - stamps.keys():
            del versions[path]
        if budget is None:
            wanted = _smallest(changed, stamps)
        else:
            wanted = changed
            self._to_read = self.bytes_read + sum(stamps[path][1] for path in changed)
            self._check_disk(self._to_read - self.bytes_read)
        versions |= {path: unread(stamps[path]) for path in changed}
        versions |= self._read(wanted, stamps, copy=budget is not None)
        skipped = [path for path, stamp in stamps.items() if stamp[0] & SKIPPED]
        stamps |= {path: UNTRUSTED for path in changed if is_fresh(stamps[path], taken)}
        return Snapshot(stamps, versions, size, skipped)

    def version(self, path: str, like: Version | None) -> Version | None:
        """What is at `path` now, in the form that can be compared with `like`."""
        return self._look_at(path, like, copy=False)

    def glance(self, path: str) -> Version | None:
        """What is at `path` now, without reading it."""
        with suppress(OSError), open_parent(self._root, path) as (folder, name):
            return unread(stamp_of(os.lstat(name, dir_fd=folder)))
        return None

    def keep(self, path: str) -> Version | None:
        """Read what is at `path` now, and see that it has a copy. Raises OSError for no room."""
        return self._look_at(path, None, copy=True)

    def _look_at(self, path: str, like: Version | None, *, copy: bool) -> Version | None:
        with ExitStack() as stack:
            try:
                folder, name = stack.enter_context(
                    open_parent(self._root, path, unlock=self._unlock)
                )
                stamp = stamp_of(os.lstat(name, dir_fd=folder))
            except OSError:
                return None
            if like and like.mode == stamp[0] | SKIPPED:
                return like
            if like and like.is_unread and same(like, unread(stamp)):
                return like
            return self._read_one(folder, name, stamp, copy=copy)

    def _read(
        self, paths: list[str], stamps: dict[str, Stamp], *, copy: bool
    ) -> Iterator[tuple[str, Version]]:
        for parent, siblings in groupby(sorted(paths, key=os.path.dirname), os.path.dirname):
            with ExitStack() as stack:
                try:
                    folder = stack.enter_context(open_folder(self._root, parent))
                except OSError:
                    continue
                for path in siblings:
                    name = path.rpartition("/")[2]
                    yield path, self._read_one(folder, name, stamps[path], copy=copy)

    def _read_one(self, folder: int, name: str, stamp: Stamp, *, copy: bool) -> Version:
        mode, size, mtime, *_rest = stamp
        if mode & SKIPPED:
            return unread(stamp)
        with ExitStack() as stack:
            try:
                status = os.lstat(name, dir_fd=folder)
                owner = (status.st_uid, status.st_gid)
                if stat.S_ISLNK(mode):
                    target = os.readlink(os.fsencode(name), dir_fd=folder)
                elif stat.S_ISREG(mode):
                    if self._unlock and not os.access(name, os.R_OK, dir_fd=folder):
                        set_mode(folder, name, mode | stat.S_IRUSR)
                        stack.callback(set_mode, folder, name, mode)
                    file = stack.enter_context(open_file(folder, name))
                else:
                    return Version(mode, mtime=0 if stat.S_ISDIR(mode) else mtime, owner=owner)
            except OSError:
                return unread(stamp)

            def content() -> Iterator[bytes]:
                for chunk in [target] if stat.S_ISLNK(mode) else read_chunks(file, size):
                    self._check()
                    yield chunk

            # From here on an OSError is the disk's, and fails the whole snapshot.
            copy_name = self._copies.name_of(content())
            if copy and not self._copies.has(copy_name):
                self._check_disk(size)
                copy_name = self._copies.add(content())
        self.bytes_read += size
        return Version(mode, copy_name, size, mtime, owner)

    def _check_disk(self, needed: int) -> None:
        """Copies must not take the room that the transcript needs."""
        if needed > DISK_RESERVE:
            disk = os.statvfs(self._copies.directory)
            if needed + DISK_RESERVE > disk.f_bavail * disk.f_frsize:
                raise OSError(0, "The disk has too little room")


def unread(stamp: Stamp) -> Version:
    """The version of a file that is known only by its stamp."""
    mode, size, mtime, ctime, _inode = stamp
    if not mode & SKIPPED and stat.S_ISDIR(mode):
        return Version(mode)
    return Version(mode, f"{UNREAD}{size}:{mtime}:{ctime}", size, mtime)


def _smallest(paths: list[str], stamps: dict[str, Stamp]) -> list[str]:
    """As many as can be read without keeping the user waiting."""
    room = READ_WITHOUT_COPYING
    by_size = sorted(paths, key=lambda path: stamps[path][1])
    return [path for path in by_size if (room := room - stamps[path][1]) >= 0]


def _check_budget(size: int, budget: float | None) -> None:
    if budget is not None and size > budget:
        raise OverBudget(
            f"its {size / 2**20:,.0f} MB are over the budget of {budget / 2**20:,.0f} MB "
            "(checkpoint_mb)"
        )


def _join(paths: list[str]) -> bytes:
    # File names need not be valid text.
    return os.fsencode("\0".join(paths))


def _split(joined: bytes) -> list[str]:
    return os.fsdecode(joined).split("\0") if joined else []
