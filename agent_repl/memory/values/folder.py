"""The store's files, which several agents share and any of them may abandon at any moment.

    names/NAME    a value's manifest, which starts with the list of the blocks that it needs
    blocks/HASH   a piece of one or more values
    uploads/ID    the names and blocks of an upload in progress, locked by its agent
    usage         as many bytes long as the store takes pages of disk

Whoever adds a need for a block holds a shared lock on the folder for that moment. Deleting takes
the lock alone, and so sees every need. Nothing here requires the secret.
"""

import errno
import fcntl
import os
import re
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

HASH_SIZE = 16
PAGE = 4096
DISK_RESERVE = 64 * 2**20
is_name = re.compile(r"[0-9a-f]{24}").fullmatch


def list_of_needs(blocks: Iterable[bytes]) -> bytes:
    unique = sorted(set(blocks))
    return len(unique).to_bytes(4) + b"".join(unique)


def length_of_needs(manifest: bytes) -> int:
    return 4 + int.from_bytes(manifest[:4]) * HASH_SIZE


class Folder:
    """The store's folder in the home. It is made by the first write."""

    def __init__(self, path: Path) -> None:
        self.path = str(path)
        self.names, self.blocks, self.uploads, self._usage = (
            f"{path}/{part}" for part in ("names", "blocks", "uploads", "usage")
        )

    def create(self) -> None:
        for folder in (self.path, self.names, self.blocks, self.uploads):
            if not os.access(folder, os.F_OK):
                os.makedirs(folder, 0o700, exist_ok=True)
                if folder == self.path:
                    _append(self._usage, b"", os.O_CREAT)

    @contextmanager
    def locked(self, how: int = fcntl.LOCK_SH) -> Iterator[None]:
        lock = os.open(self.path, os.O_RDONLY)
        try:
            fcntl.flock(lock, how)
            yield
        finally:
            os.close(lock)

    def write(self, path: str, content: bytes | memoryview) -> None:
        """The file appears whole or not at all."""
        with suppress(FileNotFoundError):  # then `usage` counts afresh
            _append(self._usage, bytes(_pages(len(content))))
        draft = f"{path}.{os.urandom(6).hex()}"
        try:
            _append(draft, content, os.O_CREAT | os.O_EXCL)
            os.rename(draft, path)
        except OSError:
            _remove(draft)
            raise

    def require_room(self, size: int) -> None:
        """Values must not take the room that transcripts need."""
        disk = os.statvfs(self.path)
        reserve = min(DISK_RESERVE, disk.f_blocks * disk.f_frsize // 8)
        if disk.f_blocks and disk.f_bavail * disk.f_frsize < size + reserve:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def usage(self) -> int:
        """Bytes of disk. Between two sweeps it may be too high."""
        try:
            return os.stat(self._usage).st_size * PAGE
        except FileNotFoundError:
            with self.sweep() as sweep:
                return sweep.usage

    def written(self) -> dict[str, float]:
        found = {}
        for name in filter(is_name, _listing(self.names)):
            with suppress(FileNotFoundError):
                found[name] = os.stat(f"{self.names}/{name}").st_mtime
        return found

    @contextmanager
    def sweep(self) -> Iterator["Sweep"]:
        """Remove all that no value needs, and give the means to delete values."""
        self.create()
        with self.locked(fcntl.LOCK_EX):
            sweep = Sweep(self)
            yield sweep
            with suppress(OSError), open(self._usage, "ab") as usage:  # the disk may be full
                usage.truncate(sweep.usage // PAGE)

    def await_upload(self, name: str, seconds: float) -> bool:
        """Return True once no agent is uploading a value of this name."""
        deadline = time.monotonic() + seconds
        for upload in _listing(self.uploads):
            with suppress(FileNotFoundError), open(f"{self.uploads}/{upload}", "rb") as file:
                if name.encode() in file.readline().split():
                    while _is_locked(file.fileno()):
                        if time.monotonic() > deadline:
                            return False
                        time.sleep(0.002)
        return True


class Claim:
    """An upload's file in `uploads/`, which keeps sweeps from removing the blocks that it lists."""

    def __init__(self, folder: Folder, names: list[str]) -> None:
        self._folder = folder
        self._path = f"{folder.uploads}/{os.urandom(8).hex()}"
        with folder.locked():
            self._lock = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
            try:
                fcntl.flock(self._lock, fcntl.LOCK_EX)
                _append(self._path, " ".join(names).encode() + b"\n")
            except OSError:
                self.release()
                raise

    def add(self, *blocks: bytes) -> None:
        """Must come before looking whether the blocks exist."""
        with self._folder.locked():
            _append(self._path, b"".join(blocks))

    def release(self) -> None:
        with suppress(OSError):
            os.unlink(self._path)
        os.close(self._lock)


class Sweep:
    """A count of what needs each block, which holds while the folder is locked."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._sizes: dict[str, int] = {}
        self._needs: dict[str, bytes] = {}
        claimed = set(self._claimed_blocks())
        self._users = Counter(claimed)
        self.usage = 0
        for name in _listing(folder.names):
            if is_name(name):
                self._needs[name] = _read_needs(f"{folder.names}/{name}")
                self._users.update(_hashes(self._needs[name]))
                self._count(f"{folder.names}/{name}")
            else:
                _remove(f"{folder.names}/{name}")
        for block in _listing(folder.blocks):
            if block in self._users or block.partition(".")[0] in claimed:  # or its draft
                self._count(f"{folder.blocks}/{block}")
            else:
                _remove(f"{folder.blocks}/{block}")

    def delete(self, name: str) -> None:
        if name not in self._needs:
            return
        self._free(f"{self._folder.names}/{name}")
        for block in _hashes(self._needs.pop(name)):
            self._users[block] -= 1
            if not self._users[block]:
                self._free(f"{self._folder.blocks}/{block}")

    def _claimed_blocks(self) -> Iterator[str]:
        for upload in _listing(self._folder.uploads):
            path = f"{self._folder.uploads}/{upload}"
            with suppress(FileNotFoundError, IsADirectoryError), open(path, "rb") as file:
                if _is_locked(file.fileno()):
                    file.readline()
                    yield from _hashes(file.read())
                else:
                    _remove(path)

    def _count(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self._sizes[path] = _pages(os.stat(path).st_size) * PAGE
            self.usage += self._sizes[path]

    def _free(self, path: str) -> None:
        _remove(path)
        self.usage -= self._sizes.pop(path, 0)


def _read_needs(path: str) -> bytes:
    """A manifest that is lost needs nothing. An error that may pass must stop the sweep."""
    try:
        with open(path, "rb", buffering=0) as file:
            length = length_of_needs(file.read(4))
            return file.read(length - 4) if length <= os.fstat(file.fileno()).st_size else b""
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.EIO, errno.EISDIR):
            return b""
        raise


def _hashes(joined: bytes) -> Iterator[str]:
    return (joined[at : at + HASH_SIZE].hex() for at in range(0, len(joined), HASH_SIZE))


def _pages(size: int) -> int:
    return -(-size // PAGE)


def _append(path: str, content: bytes | memoryview, flags: int = 0) -> None:
    file = os.open(path, os.O_WRONLY | os.O_APPEND | flags, 0o600)
    try:
        while content:
            content = content[os.write(file, content) :]
    finally:
        os.close(file)


def _is_locked(file: int) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False


def _listing(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except FileNotFoundError:
        return []


def _remove(path: str) -> None:
    with suppress(FileNotFoundError, IsADirectoryError):
        os.unlink(path)
