"""Where data came from: which files, and whether it must stay in its project."""

from __future__ import annotations

import os
import zlib
from contextlib import suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from agent_repl.kernel.effects import Watch

MISSING = "missing"
LARGEST_HASHED = 16 * 2**20  # a larger file is known by its size and time alone
MOST_HASHED = 5  # files of one statement
MOST_FILES = 50  # in one folder, before they are described together
SIDE_FILES = ("-wal", "-shm", "-journal", ".wal")  # a database removes these as it closes
ANY = "/*"

workspace = ""


class Origin:
    """What a value was made from. It never changes, so values share it.

    `files` maps a path, or `FOLDER/*SUFFIX` for all such files, to its stamp as it was read. A
    path in the workspace is relative to it. `private` says why other projects may not have it.
    """

    def __init__(self, files: dict[str, str] | None = None, private: str = "") -> None:
        self.files = files or {}
        self.private = private

    def __or__(self, other: Origin) -> Origin:
        """Both together. Where they differ on a file, the other's stamp counts."""
        if other is NOWHERE or other is self:
            return self
        if self is NOWHERE:
            return other
        return Origin(self.files | other.files, self.private or other.private)

    def without_files(self) -> Origin:
        return Origin(private=self.private) if self.files else self

    def restamped(self, written: Iterable[str]) -> Origin:
        """After the conversation's own code wrote these files, which makes nothing stale."""
        names = {name for path in map(relative, written) for name in (path, _pattern(path))}
        if names.isdisjoint(self.files):
            return self
        return Origin(
            self.files | {it: stamp(it) for it in names & self.files.keys()}, self.private
        )

    def staleness(self) -> str | None:
        """How the first file that is no longer as it was read has changed."""
        for path, old in self.files.items():
            if not is_unchanged(path, old):
                gone = stamp(path, hashed=False) == MISSING
                return f"was read from {path}, which " + (
                    "is gone or out of reach" if gone else "has changed"
                )
        return None


NOWHERE = Origin()


def origin_of(watch: Watch, more: Iterable[str] = ()) -> Origin:
    """What a statement took in. `more` are files that it depends on and did not open."""
    paths = [relative(it) for it in (*watch.read, *more) if not it.endswith(SIDE_FILES)]
    listed = {relative(folder) for folder in watch.listed}
    alike: dict[str, list[str]] = {}
    for path in paths:
        alike.setdefault(_pattern(path), []).append(path)
    files = {
        name: stamp(name, hashed=len(paths) <= MOST_HASHED)
        for pattern, group in alike.items()
        for name in (
            [pattern] if len(group) > MOST_FILES or pattern.rpartition(ANY)[0] in listed else group
        )
    }
    if files:
        return Origin(files, f"was read from {next(iter(files))}")
    if folders := listed - {"."}:  # an import lists the workspace too
        return Origin(private=f"was read from {min(folders)}")
    if watch.effects & {"network", "host", "process"}:
        return Origin(private="came from a request or a program")
    return NOWHERE


def relative(path: str) -> str:
    return "." if path == workspace else path.removeprefix(f"{workspace}/")


def current_folder() -> str:
    try:
        return relative(os.getcwd())
    except OSError:
        return "."


def enter(folder: str) -> None:
    """If it is gone, code that needs it says so."""
    with suppress(OSError):
        os.chdir(os.path.join(workspace, folder))


def stamp(name: str, *, hashed: bool = True) -> str:
    """`SIZE TIME CHECKSUM`. A pattern's size and time are checksums of those of its files."""
    path = os.path.join(workspace, name)
    try:
        if ANY in name:
            folder, _, suffix = path.rpartition(ANY)
            found = [it for it in os.scandir(folder) if os.path.splitext(it.name)[1] == suffix]
            files = sorted((it.name, it.stat()) for it in found if it.is_file())
            sizes = zlib.crc32(ascii([(name, it.st_size) for name, it in files]).encode())
            return f"{sizes} {sum(it.st_mtime_ns for _name, it in files)} "
        status = os.stat(path)
        identity = f"{status.st_size} {status.st_mtime_ns} "
        if hashed and status.st_size <= LARGEST_HASHED and os.path.isfile(path):
            if not _checksums.get(path, "").startswith(identity):
                _checksums[path] = identity + _checksum(path)
            return _checksums[path]
    except OSError:
        return MISSING
    return identity


def is_unchanged(name: str, old: str) -> bool:
    """A file that was only touched, or was put back as it was, has not changed."""
    now = stamp(name, hashed=False)
    if old.startswith(now):
        return True
    size, _time, checksum = (*old.split(" "), "", "")[:3]
    return bool(checksum) and now.startswith(f"{size} ") and stamp(name).endswith(f" {checksum}")


_checksums: dict[str, str] = {}


def _checksum(path: str) -> str:
    # Closing a descriptor drops the process's locks on that file, which a database relies on.
    with suppress(OSError):
        if any(os.path.realpath(it.path) == path for it in os.scandir("/dev/fd")):
            return ""
    import hashlib

    from agent_repl.kernel.effects import unguarded

    with unguarded(), open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:24]


def _pattern(path: str) -> str:
    return (os.path.dirname(path) or ".") + ANY + os.path.splitext(path)[1]
