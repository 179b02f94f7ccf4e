"""One workspace's checkpoints on disk, which several agents may share.

    latest              the last snapshot, which spares the next one reading unchanged files
    tally               a byte for each turn and for each 4 MB read, since the last pruning
    copies/HASH         the contents of files
    turns/TURN-CONV     what a turn changed, and what an undo of it kept
    running/TURN-CONV   the snapshot that an unfinished turn began with, and the log of what code
                        has written; its agent locks it, and its mtime is a heartbeat
    halfway/TURN-CONV   an empty file, while the turn is being undone or redone
    RANDOM.draft        a file being written, or the marker of an ended turn, kept for the next

An agent holds a shared lock on the vault through a turn. Pruning needs the vault to itself.
"""

import copy
import errno
import fcntl
import os
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path

import msgspec

from agent_repl.encryption import home_secret
from agent_repl.safe_files import Tree, opened
from agent_repl.workspace.authorship import Authorship, Entry
from agent_repl.workspace.changes import Author, TurnChanges, differing
from agent_repl.workspace.copies import Copies
from agent_repl.workspace.snapshot import Camera, Snapshot
from agent_repl.workspace.stamps import SECOND, Stamp, stamp_of, time_resolution

PRUNE_AFTER = 20
NEW_FILE = os.O_CREAT | os.O_EXCL
LOG_ROOM = 2**13
LOG_LAG = SECOND // 100
DEATH_MARGIN = SECOND // 20


class Vault:
    """Its files alone: enough to prune it."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.turns = directory / "turns"
        self.running = directory / "running"
        self.halfway = directory / "halfway"
        self.latest = directory / "latest"
        self.tally = directory / "tally"

    @contextmanager
    def locked(self, how: int = fcntl.LOCK_SH) -> Iterator[None]:
        with opened(str(self.directory), os.O_RDONLY) as lock:
            fcntl.flock(lock, how)
            yield

    def read_changes(self, name: str) -> TurnChanges | None:
        try:
            return msgspec.msgpack.decode((self.turns / name).read_bytes(), type=TurnChanges)
        except (FileNotFoundError, ValueError):
            return None

    def write_changes(self, name: str, changes: TurnChanges) -> None:
        self._replace(self.turns / name, msgspec.msgpack.encode(changes))

    def mark_ended(self, name: str) -> None:
        (self.running / name).unlink(missing_ok=True)

    def read_snapshot(self, path: Path) -> Snapshot | None:
        try:
            return Snapshot.decode(next(_parts(path.read_bytes()), b""))
        except (FileNotFoundError, ValueError):
            return None

    def _replace(self, path: Path, content: bytes) -> Stamp:
        draft = self.directory / f"{os.urandom(6).hex()}.draft"
        try:
            with draft.open("wb") as file:
                file.write(content)
                file.flush()
                draft.replace(path)
                return stamp_of(os.fstat(file.fileno()))
        except OSError:
            draft.unlink(missing_ok=True)
            raise


class WorkspaceVault(Vault):
    """`folder` tells apart projects that a container mounts at the same path."""

    def __init__(self, home: Path, folder: str, workspace: Path) -> None:
        secret = home_secret(home)  # with a new one, vaults start afresh: its id is in their names
        place = os.fsencode(f"{folder}\0{workspace}")
        name = f"{zlib.crc32(place):08x}{zlib.crc32(place[::-1]):08x}-{secret.id}"
        super().__init__(home / "checkpoints" / name)
        self.root = Tree(str(workspace))
        self.copies = Copies(self.directory / "copies", secret.key)
        self._remembered: tuple[Stamp, Snapshot] | None = None
        self._spare_marker = f"{self.directory}/{os.urandom(6).hex()}.draft"
        self._spare_starts_with: Snapshot | None = None

    def as_in(self, turn: TurnChanges) -> "WorkspaceVault":
        """With the git folder that this turn covered, which the turn itself may have wrecked."""
        vault = copy.copy(self)
        vault.root = Tree(str(self.root), os.fsdecode(turn.git_folder))
        return vault

    def create(self) -> None:
        if not self.halfway.exists():
            self.directory.parent.mkdir(mode=0o700, exist_ok=True)
            inside = (self.copies.directory, self.turns, self.running, self.halfway)
            for folder in (self.directory, *inside):
                folder.mkdir(mode=0o700, exist_ok=True)

    @property
    def remembered_snapshot(self) -> Snapshot | None:
        """The one that `last_snapshot` would not have to read, if it is still the last."""
        return self._remembered[1] if self._remembered else None

    def last_snapshot(self) -> Snapshot:
        """Always the one on disk: the copies of any other may have been pruned."""
        try:
            stamp = stamp_of(self.latest.stat())
        except FileNotFoundError:
            return Snapshot()
        if not self._remembered or self._remembered[0] != stamp:
            self._remembered = stamp, self.read_snapshot(self.latest) or Snapshot()
        return self._remembered[1]

    def write_snapshot(self, snapshot: Snapshot) -> None:
        self._remembered = self._replace(self.latest, snapshot.encode()), snapshot

    def find(self, turn: str) -> str | None:
        """A fork finds its parent's turns too."""
        return next((name for name in os.listdir(self.turns) if name.startswith(f"{turn}-")), None)

    def mark_running(self, name: str, start: Snapshot, changes: TurnChanges) -> int:
        """The turn counts as abandoned once the returned descriptor is closed."""
        path = f"{self.running}/{name}"
        is_written = self._reuse_marker(path, start)
        marker = os.open(path, os.O_WRONLY | (0 if is_written else NEW_FILE), 0o600)
        try:
            fcntl.flock(marker, fcntl.LOCK_EX)
            if is_written:
                os.utime(marker)
            else:  # the room is for the log, in case code fills the disk
                _write(marker, _framed(start.encode()) + bytes(LOG_ROOM))
            os.lseek(marker, -LOG_ROOM, os.SEEK_END)
            if not changes.steps:  # else the turn goes on for its jobs, and has its record
                with opened(
                    f"{self.turns}/{name}", os.O_WRONLY | os.O_CREAT | os.O_TRUNC
                ) as record:
                    _write(record, msgspec.msgpack.encode(changes))
        except OSError:
            os.close(marker)
            for folder in [self.running] + [self.turns] * (not changes.steps):
                (folder / name).unlink(missing_ok=True)
            raise
        return marker

    def set_marker_aside(self, name: str, start: Snapshot) -> None:
        """End a turn whose log is empty. The next may then not have to write `start` again."""
        with suppress(FileNotFoundError):
            os.rename(f"{self.running}/{name}", self._spare_marker)
            self._spare_starts_with = start

    def drop_spare_marker(self) -> None:
        if self._spare_starts_with:
            self._spare_starts_with = None
            with suppress(OSError):
                os.unlink(self._spare_marker)

    def _reuse_marker(self, path: str, start: Snapshot) -> bool:
        if self._spare_starts_with is start:
            self._spare_starts_with = None
            with suppress(FileNotFoundError):  # pruning removes every draft
                os.rename(self._spare_marker, path)
                return True
        self.drop_spare_marker()
        return False

    def extend_log(self, marker: int, entries: list[Entry]) -> None:
        data = _framed(msgspec.msgpack.encode(entries))
        if (written := os.write(marker, data)) < len(data):
            os.lseek(marker, -written, os.SEEK_CUR)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def mark_halfway(self, name: str) -> None:
        self.halfway.mkdir(mode=0o700, exist_ok=True)
        (self.halfway / name).touch()

    def halfway_turns(self) -> set[str]:
        return {path.name.partition("-")[0] for path in self.halfway.glob("*")}

    def count_turn(self, bytes_read: int) -> bool:
        """Add a turn to the tally of what there may be to prune, and say whether that is due."""
        with opened(str(self.tally), os.O_WRONLY | os.O_CREAT | os.O_APPEND) as tally:
            os.write(tally, b"." * (1 + min(bytes_read >> 22, PRUNE_AFTER)))
            return os.lseek(tally, 0, os.SEEK_CUR) > PRUNE_AFTER

    def changed_at(self, path: str) -> int | None:
        try:
            return os.lstat(os.path.join(self.root, path)).st_ctime_ns
        except OSError:
            return None

    def settle_abandoned(self, check: Callable[[], None]) -> None:
        """Finish the record of each turn whose agent was killed, or found the disk full."""
        for name in os.listdir(self.running):
            if not (self.turns / name).exists():
                continue  # its agent may be about to lock it
            with suppress(BlockingIOError):
                if changes := self.whole_changes(name, check):
                    self.write_changes(name, changes)
                self.mark_ended(name)

    def whole_changes(
        self, name: str, check: Callable[[], None] = lambda: None
    ) -> TurnChanges | None:
        """Writes nothing, as the disk may be full. Raises BlockingIOError for a running turn."""
        with suppress(FileNotFoundError), (self.running / name).open("rb") as marker:
            fcntl.flock(marker, fcntl.LOCK_SH | fcntl.LOCK_NB)
            last_seen = os.fstat(marker.fileno()).st_mtime_ns
            start, changes = self.read_snapshot(self.running / name), self.read_changes(name)
            if start and changes:
                changes.ended = last_seen + time_resolution(last_seen) + DEATH_MARGIN
                known, looked = changes.replay(start), time.time_ns()
                now = Camera(self.as_in(changes).root, self.copies, check).take(known, budget=None)
                log = self._read_log(name, changes.began)
                authors = log.attribute(known, now, differing(known, now), looked, idle=False)
                for path, author in authors.items():
                    version = now.versions.get(path)
                    is_file = version and not version.is_folder
                    if (
                        author is Author.OTHER
                        and abs(self._last_change(path) - last_seen) < LOG_LAG
                    ):
                        authors[path] = Author.CODE  # it came too late for the log
                    elif author is Author.OTHER:
                        authors[path] = Author.UNKNOWN
                    elif is_file and self._last_change(path) > changes.ended:
                        authors[path] = Author.BOTH
                changes.add(known, now, authors)
                return changes
        return self.read_changes(name)

    def _last_change(self, path: str) -> int:
        """For a path that is gone, that of the nearest folder."""
        return self.changed_at(path) or (self._last_change(os.path.dirname(path)) if path else 0)

    def _read_log(self, name: str, began: int) -> Authorship:
        authorship = Authorship(self.root, began)
        with suppress(FileNotFoundError, ValueError):  # the last batch may be cut short
            for batch in islice(_parts((self.running / name).read_bytes()), 1, None):
                for entry in msgspec.msgpack.decode(batch, type=list[Entry]):
                    authorship.add(entry)
        return authorship


def _write(file: int, data: bytes) -> None:
    while data:
        data = data[os.write(file, data) :]


def _framed(part: bytes) -> bytes:
    return len(part).to_bytes(8) + part


def _parts(data: bytes) -> Iterator[bytes]:
    """Those that `_framed` has joined. A bare snapshot never starts with a zero."""
    start = 0
    if not data.startswith(b"\0"):
        yield data
        return
    while size := int.from_bytes(data[start : start + 8]):
        start += 8 + size
        yield data[start - size : start]
