"""What the store's files hold, and how they are encrypted and checked.

A pickle is split in two. Each large buffer in it (an array, a column) is cut into blocks of its
own, so that its blocks stay the same whatever changes around it. All the rest is the *stream*,
which is cut into segments, each compressed alone or against a segment of an earlier version.
"""

import os
import threading
from collections.abc import Iterator

import msgspec
from msgspec import Struct

from agent_repl.encryption import SEAL_OVERHEAD, Encryption
from agent_repl.kernel.stored import Damaged, Missing, StoreError
from agent_repl.memory.values.folder import HASH_SIZE, Folder, length_of_needs, list_of_needs

BLOCK_SIZE = 2**20
SEGMENT_SIZE = 4 * 2**20
LARGEST_BLOCK = 2 * SEGMENT_SIZE
LARGEST_MANIFEST = 64 * 2**20
DAMAGED = "The stored value is damaged."


class Segment(Struct, array_like=True):
    """A piece of the stream.

    The block `whole` holds it compressed. With a `base` that block need not exist, since the block
    `delta` holds it too, compressed against the base. Should `whole` be written later, it stands
    in for a delta or a base that is lost.
    """

    whole: bytes
    delta: bytes = b""
    base: "Segment | None" = None

    def chain(self) -> list["Segment"]:
        """Itself, its base, and so on."""
        return [self, *self.base.chain()] if self.base else [self]


class Buffer(Struct, array_like=True):
    """A large buffer, which belongs after the first `position` bytes of the stream."""

    position: int
    blocks: list[bytes]


class Manifest(Struct, array_like=True):
    """One value. Its stream is the segments, and then `tail`."""

    tail: bytes = b""
    segments: list[Segment] = []
    buffers: list[Buffer] = []

    def needs(self) -> Iterator[bytes]:
        for segment in self.segments:
            for link in segment.chain():
                yield from filter(None, (link.whole, link.delta))
        for buffer in self.buffers:
            yield from buffer.blocks

    def content(self) -> object:
        """Equal for two uploads of the same bytes, whatever their deltas were made against."""
        return self.tail, [segment.whole for segment in self.segments], self.buffers


class Files:
    """Reads and writes manifests and blocks. A read gives verified bytes, or raises Damaged."""

    def __init__(self, folder: Folder, encryption: Encryption) -> None:
        self.folder = folder
        self._encryption = encryption
        self._scratch = threading.local()

    def hash(self, kind: bytes, content: bytes | memoryview) -> bytes:
        hasher = self._encryption.hasher()
        hasher.update(kind)
        hasher.update(content)
        return hasher.digest()[:HASH_SIZE]

    def write_manifest(self, names: list[str], manifest: Manifest) -> None:
        """A name keeps its first content: code must not change another conversation's value."""
        needs, body = list_of_needs(manifest.needs()), msgspec.msgpack.encode(manifest)
        room = self._room("sealed", len(body) + SEAL_OVERHEAD)
        with self.folder.locked():
            new = [name for name in names if self._is_free(name, manifest)]
            try:
                for name in names:
                    sealed = self._encryption.seal(body, name.encode() + needs, room)
                    self.folder.write(f"{self.folder.names}/{name}", needs + sealed)
            except OSError:
                for name in new:
                    if os.path.exists(path := f"{self.folder.names}/{name}"):
                        os.unlink(path)
                raise

    def read_manifest(self, name: str) -> Manifest:
        try:
            with open(f"{self.folder.names}/{name}", "rb") as file:
                data = file.read(min(os.fstat(file.fileno()).st_size, LARGEST_MANIFEST))
            end = length_of_needs(data)
            label, room = name.encode() + data[:end], memoryview(bytearray(len(data)))
            body = self._encryption.unseal(memoryview(data)[end:], label, room)
            return msgspec.msgpack.decode(body, type=Manifest)
        except FileNotFoundError:
            raise Missing("The value is not in the store.") from None
        except ValueError:
            raise Damaged(DAMAGED) from None

    def size_of(self, block: bytes) -> int:
        """Zero if there is no such block."""
        try:
            return os.stat(self._path(block)).st_size
        except FileNotFoundError:
            return 0

    def is_sound(self, block: bytes) -> bool:
        try:
            self.read_block(block)
        except Damaged:
            return False
        return True

    def write_block(self, block: bytes, content: bytes | memoryview) -> None:
        self.folder.require_room(len(content))
        room = self._room("sealed", len(content) + SEAL_OVERHEAD)
        self.folder.write(self._path(block), self._encryption.seal(content, block, room))

    def read_block(self, block: bytes) -> memoryview:
        """The result is overwritten by this thread's next read."""
        try:
            with open(self._path(block), "rb", buffering=0) as file:
                size = min(os.fstat(file.fileno()).st_size, LARGEST_BLOCK)
                sealed = self._room("sealed", size)
                sealed = sealed[: file.readinto(sealed)]
            return self._encryption.unseal(sealed, block, self._room("plain", size))
        except (OSError, ValueError):
            raise Damaged(DAMAGED) from None

    def read_segment(self, segment: Segment) -> bytes:
        from agent_repl.memory.values.compression import expand

        if segment.base and not self.is_sound(segment.whole):
            base = self.read_segment(segment.base)
            return expand(self.read_block(segment.delta), base)
        return expand(self.read_block(segment.whole))

    def read_value(self, manifest: Manifest) -> Iterator[memoryview]:
        """The value in pieces, each of which is good until the next is asked for."""
        buffers = manifest.buffers[::-1]
        position = 0
        for segment in [*manifest.segments, None]:
            stream = memoryview(self.read_segment(segment) if segment else manifest.tail)
            while buffers and (before := buffers[-1].position - position) <= len(stream):
                yield stream[:before]
                stream, position = stream[before:], position + before
                yield from map(self.read_block, buffers.pop().blocks)
            yield stream
            position += len(stream)

    def _is_free(self, name: str, manifest: Manifest) -> bool:
        if not os.access(f"{self.folder.names}/{name}", os.F_OK):
            return True
        try:
            if self.read_manifest(name).content() != manifest.content():
                raise StoreError("Another value is already stored under that name.")
        except (Missing, Damaged):
            return True
        return False

    def _path(self, block: bytes) -> str:
        return f"{self.folder.blocks}/{block.hex()}"

    def _room(self, purpose: str, size: int) -> memoryview:
        """Memory that this thread uses again: getting new memory takes longer than the cipher."""
        if len(getattr(self._scratch, purpose, b"")) <= size:
            setattr(self._scratch, purpose, bytearray(size + 1))
        return memoryview(getattr(self._scratch, purpose))[:size]
