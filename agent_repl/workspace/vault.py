"""One workspace's checkpoints on disk, which several agents may share.

    latest              the last snapshot, which spares the next one reading unchanged files
    tally               a byte for each turn and for each 4 MB read, since the last pruning
    copies/HASH         the contents of files
    turns/TURN-CONV     a turn's history
    running/TURN-CONV   the snapshot that an unfinished turn began with; its agent locks it, and
                        its mtime says when a cell was last seen running

An agent holds a shared lock on the vault through a turn. Pruning needs the vault to itself.
"""

import fcntl
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from agent_repl.encryption import home_secret
from agent_repl.safe_files import opened
from agent_repl.workspace.changes import TurnChanges
from agent_repl.workspace.copies import Copies
from agent_repl.workspace.snapshot import Camera, Snapshot
from agent_repl.workspace.stamps import SECOND, Stamp, stamp_of, time_resolution

PRUNE_AFTER = 20
HEARTBEAT = 0.02
DEATH_MARGIN = SECOND // 20


class Vault:
    """Its files alone: enough to prune it."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.turns = directory / "turns"
        self.running = directory / "running"
        self.latest = directory / "latest"
        self.tally = directory / "tally"

    @contextmanager
    def locked(self, how: int = fcntl.LOCK_SH) -> Iterator[None]:
        with opened(str(self.directory), os.O_RDONLY) as lock:
            fcntl.flock(lock, how)
            yield

    def read_history(self, name: str) -> TurnChanges | None:
        try:
            return msgspec.msgpack.decode((self.turns / name).read_bytes(), type=TurnChanges)
        except (FileNotFoundError, ValueError):
            return None

    def write_history(self, name: str, history: TurnChanges) -> None:
        self._replace(self.turns / name, msgspec.msgpack.encode(history))

    def read_snapshot(self, path: Path) -> Snapshot | None:
        try:
            return Snapshot.decode(path.read_bytes())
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
        self.root = str(workspace)
        self.copies = Copies(self.directory / "copies", secret.key)
        self._remembered: tuple[Stamp, Snapshot] | None = None

    def create(self) -> None:
        if not self.running.exists():
            self.directory.parent.mkdir(mode=0o700, exist_ok=True)
            for folder in (self.directory, self.copies.directory, self.turns, self.running):
                folder.mkdir(mode=0o700, exist_ok=True)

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

    def mark_running(self, name: str, start: Snapshot, history: TurnChanges) -> int:
        """The turn counts as abandoned once the returned descriptor is closed."""
        marker = os.open(self.running / name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            fcntl.flock(marker, fcntl.LOCK_EX)
            with open(marker, "wb", closefd=False) as file:
                file.write(start.encode())
            self.write_history(name, history)
        except OSError:
            os.close(marker)
            (self.running / name).unlink(missing_ok=True)
            raise
        return marker

    def count_turn(self, bytes_read: int) -> bool:
        """Add a turn to the tally of what there may be to prune, and say whether that is due."""
        with self.tally.open("ab") as tally:
            tally.write(b"." * (1 + min(bytes_read >> 22, PRUNE_AFTER)))
            return tally.tell() > PRUNE_AFTER

    def changed_at(self, path: str) -> int | None:
        try:
            return os.lstat(f"{self.root}/{path}").st_ctime_ns
        except OSError:
            return None

    def settle_abandoned(self, camera: Camera) -> None:
        """Finish the history of each turn whose agent was killed, or found the disk full."""
        for name in os.listdir(self.running):
            if not (self.turns / name).exists():
                continue  # its agent may be about to lock it
            with suppress(BlockingIOError):
                if history := self.whole_history(name, camera):
                    self.write_history(name, history)
                (self.running / name).unlink(missing_ok=True)

    def whole_history(self, name: str, camera: Camera) -> TurnChanges | None:
        """Writes nothing, as the disk may be full. Raises BlockingIOError for a running turn."""
        with suppress(FileNotFoundError), (self.running / name).open("rb") as marker:
            fcntl.flock(marker, fcntl.LOCK_SH | fcntl.LOCK_NB)
            last_seen = os.fstat(marker.fileno()).st_mtime_ns
            start, history = self.read_snapshot(self.running / name), self.read_history(name)
            if start and history:
                history.ended = ended = last_seen + time_resolution(last_seen) + DEATH_MARGIN
                known = history.replay(start)
                now = camera.take(known, budget=None)
                # A deleted file counts as the turn's: bringing it back overwrites nothing.
                history.add(known, now, lambda path: (self.changed_at(path) or 0) <= ended)
                return history
        return self.read_history(name)
