"""The values of variables, kept beside the transcripts as pickles that the host never opens."""

import os
import socket
import threading
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from agent_repl.encryption import SECRET_FILE, Encryption, home_secret
from agent_repl.errors import Failure
from agent_repl.kernel.stored import StoreError
from agent_repl.memory.values.files import Files, Manifest
from agent_repl.memory.values.folder import Folder, is_name
from agent_repl.memory.values.line import Download, Line, Put, Upload
from agent_repl.memory.values.writer import LARGEST_TAIL, Writer

LARGE_BUFFER = 256 * 2**10  # a pickler's frames of opcodes stay below half of this
PRUNE_TO = 0.8
OPEN_LINES = 256
# These bound the host's memory, since a line takes next to none until its data flows.
WRITING_AT_ONCE = 4
READING_AT_ONCE = 16
WAIT_FOR_TURN = 300.0
WAIT_FOR_EARLIER_VERSION = 5.0


class ValueStore:
    """The home's store of values. Several agents may use it at once."""

    def __init__(self, home: Path, budget_mb: int) -> None:
        self._home = home
        self._budget_mb = budget_mb
        self._budget = budget_mb * 2**20
        self._folder = Folder(home / "values")
        self._opened: tuple[object, Files] | None = None
        self._lines = threading.Semaphore(OPEN_LINES)
        self._writing = threading.Semaphore(WRITING_AT_ONCE)
        self._reading = threading.Semaphore(READING_AT_ONCE)
        self._uploads: set[Line] = set()
        self._uploads_changed = threading.Condition()

    def has(self, name: str) -> bool:
        return bool(is_name(name)) and os.access(f"{self._folder.names}/{name}", os.F_OK)

    def has_settled(self, name: str, seconds: float) -> bool:
        """Return True once no agent is taking an upload of this name."""
        return not is_name(name) or self._folder.await_upload(name, seconds)

    def names(self) -> dict[str, float]:
        """Every name, with when it was written."""
        return self._folder.written()

    def delete(self, names: Iterable[str]) -> None:
        """Their bytes leave the disk, except those that another value shares."""
        if names := list(names):
            with self._deleting(), self._folder.sweep() as sweep:
                for name in names:
                    sweep.delete(name)

    def is_over_budget(self) -> bool:
        with suppress(OSError):
            return os.path.isdir(self._folder.path) and self._folder.usage() > self._budget
        return False

    def prune(self, first: Iterable[str], then: Iterable[str]) -> None:
        """Delete from `first` and then from `then`, oldest first, until well under the budget."""
        groups = set(first), set(then)
        with self._deleting(), self._folder.sweep() as sweep:
            written = self.names()
            for group in groups:
                for name in sorted(group & written.keys(), key=written.__getitem__):
                    if sweep.usage <= self._budget * PRUNE_TO:
                        return
                    sweep.delete(name)

    def progress(self) -> tuple[int, int]:
        """How many uploads this process is taking, and how many bytes of them have arrived."""
        with self._uploads_changed:
            return len(self._uploads), sum(line.taken for line in self._uploads)

    def wait(self, seconds: float) -> bool:
        """Return True once this process is taking no upload."""
        with self._uploads_changed:
            return self._uploads_changed.wait_for(lambda: not self._uploads, seconds)

    def serve(self, connection: socket.socket) -> None:
        """Answer one request of the kernel, in the background."""
        if self._lines.acquire(blocking=False):
            threading.Thread(target=self._serve, args=(connection,), daemon=True).start()
        else:
            connection.close()

    def _serve(self, connection: socket.socket) -> None:
        try:
            with connection, suppress(OSError, EOFError), closing(Line(connection)) as line:
                try:
                    self._answer(line)
                except StoreError as error:
                    line.refuse(error)
                except Failure as error:
                    line.refuse(StoreError(error))
                except OSError as error:
                    line.refuse(StoreError(f"Cannot use the store of values: {error.strerror}."))
        finally:
            self._lines.release()

    def _answer(self, line: Line) -> None:
        request = line.request()
        if isinstance(request, Download):
            self._download(line, request.name)
        else:
            with self._in_progress(line):
                self._folder.create()
                if isinstance(request, Put):
                    self._put(line, request)
                else:
                    self._upload(line, request)
        line.confirm()

    def _download(self, line: Line, name: str) -> None:
        while not self._folder.await_upload(name, 1):
            line.require_listener()
        files = self._files()
        with _turn(self._reading):
            for piece in files.read_value(files.read_manifest(name)):
                line.send(piece)

    def _put(self, line: Line, request: Put) -> None:
        files = self._files()
        for name, size, like in request.values:
            self._require_within_budget(size)
            if size <= LARGEST_TAIL:
                line.fill(content := memoryview(bytearray(size)))
                files.write_manifest([name], Manifest(bytes(content)))
                continue
            with closing(Writer(files, [name], like)) as writer, _turn(self._writing):
                writer.add_stream(size, line.fill)
                writer.finish()

    def _upload(self, line: Line, request: Upload) -> None:
        with closing(Writer(self._files(), request.names, request.like)) as writer:
            line.confirm()
            size = line.length()
            if request.like and request.like not in request.names:
                self._folder.await_upload(request.like, WAIT_FOR_EARLIER_VERSION)
            with _turn(self._writing):
                while size:
                    self._require_within_budget(line.taken + size)
                    add = writer.add_buffer if size >= LARGE_BUFFER else writer.add_stream
                    add(size, line.fill)
                    size = line.length()
                writer.finish()

    def _require_within_budget(self, size: int) -> None:
        if size > self._budget:
            raise StoreError(
                f"The value is larger than the {self._budget_mb} MB that the setting values_mb "
                "allows for all stored values."
            )

    def _files(self) -> Files:
        """With the secret that is in the home now: wiping the home replaces it."""
        stamp = None
        with suppress(FileNotFoundError):
            status = os.stat(f"{self._home}/{SECRET_FILE}")
            stamp = status.st_ino, status.st_ctime_ns
        opened = self._opened
        if not (stamp and opened and opened[0] == stamp):
            encryption = Encryption(home_secret(self._home).key)
            self._opened = opened = stamp, Files(self._folder, encryption)
        return opened[1]

    @contextmanager
    def _in_progress(self, line: Line) -> Iterator[None]:
        with self._uploads_changed:
            self._uploads.add(line)
        try:
            yield
        finally:
            with self._uploads_changed:
                self._uploads.remove(line)
                self._uploads_changed.notify_all()

    @contextmanager
    def _deleting(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Failure(f"Cannot delete from {self._folder.path}: {error.strerror}.") from None


@contextmanager
def _turn(turns: threading.Semaphore) -> Iterator[None]:
    if not turns.acquire(timeout=WAIT_FOR_TURN):
        raise StoreError("The store is busy with too many other values.")
    try:
        yield
    finally:
        turns.release()
