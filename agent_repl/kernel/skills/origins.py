"""Where data came from: which files, and whether it must stay in its project."""

from __future__ import annotations

import os
import zlib
from contextlib import suppress
from enum import StrEnum

from agent_repl.kernel.skills import clock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from agent_repl.kernel.effects import Watch

MISSING = "missing"
READ, SAVED = "was read from ", "was saved to "
LARGEST_HASHED = 16 * 2**20  # a larger file is known by its size and time alone
MOST_HASHED = 5  # files of one statement
MOST_FILES = 50  # in one folder, before they are described together
LOGS = ("-wal", ".wal")
SIDE_FILES = (*LOGS, "-shm", "-journal")  # a database removes these as it closes
ANY = "/*"
NAMES = "/**"  # after a folder: the names in it, whatever the files hold

workspace = ""


class Change(StrEnum):
    """What has become of a file. Only a kernel can tell whether one that was touched differs."""

    DIFFERS = "has changed"
    TOUCHED = "has been saved since"
    GONE = "is gone"
    UNSEEN = "is gone or out of reach"


class Staleness:
    """A file that has changed since data was read from it, or was saved to it.

    Its text goes on from the name of a variable.
    """

    def __init__(self, path: str, change: Change, *, was_saved: bool) -> None:
        self.path = path
        self.source = (SAVED if was_saved else READ) + path
        self.mended = f"read anew from {path}, which {change}"
        self._change = change

    def __str__(self) -> str:
        return f"{self.source}, which {self._change}"


class Origin:
    """What a value was made from. It never changes, so values share it.

    `files` maps a path, `FOLDER/*SUFFIX` for all such files, or `FOLDER/**` for a listing, to its
    stamp as it was read. A path in the workspace is relative to it. `private` says why other
    projects may not have it. `program` is when a program first ran for it: nothing tells which
    files that read, beyond those on its command line.
    """

    def __init__(
        self, files: dict[str, str] | None = None, private: str = "", program: float = 0
    ) -> None:
        self.files = files or {}
        self.private = private
        self.program = program

    def __or__(self, other: Origin) -> Origin:
        """Both together. Where they differ on a file, the other's stamp counts."""
        if other is NOWHERE or other is self:
            return self
        if self is NOWHERE:
            return other
        program = min(filter(None, (self.program, other.program)), default=0)
        return Origin(self.files | other.files, self.private or other.private, program)

    def without_files(self) -> Origin:
        return Origin(private=self.private) if self.files or self.program else self

    def as_now(self) -> Origin:
        return Origin({path: stamp(path) for path in self.files}, self.private)

    def listings(self) -> set[str]:
        return {it.removesuffix(NAMES) for it in self.files if it.endswith(NAMES)}

    def restamped(self, watch: Watch) -> Origin:
        """After the conversation's own code wrote files, which makes nothing stale.

        A file that someone else had changed before that stays so.
        """
        files = dict(self.files)
        for written in watch.written:
            path, before = _main_file(relative(written)), watch.before.get(written)
            old = files.get(relative(written), MISSING)
            if not before or old == MISSING or was_as_read(relative(written), before, old):
                files |= {it: "" for it in (path, _pattern(path), _listing(path)) if it in files}
        files |= {name: stamp(name) for name, old in files.items() if not old}
        return self if files == self.files else Origin(files, self.private, self.program)

    def staleness(self) -> Staleness | None:
        """Of the first file that is no longer as it was read."""
        for path, old in self.files.items():
            if not is_unchanged(path, old):
                is_gone = stamp(path, hashed=False) == MISSING
                if why := self.explain(path, Change.UNSEEN if is_gone else Change.DIFFERS):
                    return why
        return None

    def explain(self, path: str, change: Change) -> Staleness | None:
        """Nothing is lost by writing again a file that has gone."""
        was_saved, is_gone = self.private == SAVED + path, change in (Change.GONE, Change.UNSEEN)
        return None if was_saved and is_gone else Staleness(path, change, was_saved=was_saved)


NOWHERE = Origin()


def origin_of(
    watch: Watch, more: Iterable[str] = (), listed: Iterable[str] = (), *, lists: bool = False
) -> Origin:
    """What a statement took in.

    `more` are files that it depends on and did not open, and `listed` the folders whose listings
    it was given. Libraries list the workspace in search of plug-ins, so that counts only if the
    code itself `lists`.
    """
    paths = [relative(it) for it in (*watch.read, *more) if not it.endswith(SIDE_FILES)]
    folders = {relative(folder) for folder in watch.listed}
    known_whole = folders.union(listed)
    alike: dict[str, list[str]] = {}
    for path in paths:
        alike.setdefault(_pattern(path), []).append(path)
    names = [
        name
        for pattern, group in alike.items()
        for name in (
            [pattern]
            if len(group) > MOST_FILES or pattern.rpartition(ANY)[0] in known_whole
            else group
        )
    ]
    if not names:
        counted = folders if lists else folders - {"."}
        names = [folder + NAMES for folder in sorted(counted, key=len)[:MOST_FILES]]
    program = clock.now() * ("process" in watch.effects)
    if names:
        files = {name: stamp(name, hashed=len(paths) <= MOST_HASHED) for name in names}
        return Origin(files, READ + names[0], program)
    if watch.effects & {"network", "host", "process"}:
        return Origin({}, "came from a request or a program", program)
    return NOWHERE


def saved_to(path: str) -> Origin:
    return Origin({relative(path): stamp(relative(path))}, SAVED + relative(path))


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
    """`SIZE TIME CHECKSUM`. A pattern's size and time are checksums of those of its files.

    A database whose latest changes are still in its log has no checksum, and then the log's stamp.
    """
    path = os.path.join(workspace, name)
    try:
        if name.endswith(NAMES):
            names = sorted(it for it in os.listdir(path.removesuffix(NAMES)) if it[0] not in "._")
            return f"{zlib.crc32(ascii(names).encode())} 0 "
        if ANY in name:
            folder, _, suffix = path.rpartition(ANY)
            found = [it for it in os.scandir(folder) if os.path.splitext(it.name)[1] == suffix]
            files = sorted((it.name, it.stat()) for it in found if it.is_file())
            sizes = zlib.crc32(ascii([(name, it.st_size) for name, it in files]).encode())
            return f"{sizes} {sum(it.st_mtime_ns for _name, it in files)} "
        status = os.stat(path)
        identity = f"{status.st_size} {status.st_mtime_ns} "
        for log in filter(os.path.exists, (path + it for it in LOGS)):
            if (logged := os.stat(log)).st_size:
                return f"{identity} {logged.st_size} {logged.st_mtime_ns} "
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


def was_as_read(name: str, mtime: int, old: str) -> bool:
    """Whether the file, when this was its time of change, was that of the `old` stamp."""
    _size, then, checksum = (*old.split(" "), "", "")[:3]
    last_seen = _checksums.get(os.path.join(workspace, name), "")  # it may have been touched
    return then == str(mtime) or (bool(checksum) and last_seen.endswith(f" {mtime} {checksum}"))


def after_own_writes(
    files: dict[str, str], rewritten: dict[str, tuple[int, str]]
) -> dict[str, str]:
    """`rewritten` has each file's time of change before those writes, and its stamp afterwards."""
    return files | {
        name: stamp
        for name, (mtime, stamp) in rewritten.items()
        if was_as_read(name, mtime, files.get(name, ""))
    }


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


def _main_file(path: str) -> str:
    return next((path.removesuffix(it) for it in LOGS if path.endswith(it)), path)


def _listing(path: str) -> str:
    return (os.path.dirname(path) or ".") + NAMES


def _pattern(path: str) -> str:
    return (os.path.dirname(path) or ".") + ANY + os.path.splitext(path)[1]
