"""Cuts an arriving value into blocks, and writes those that the store lacks."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from agent_repl.kernel.stored import Damaged, StoreError
from agent_repl.memory.values.files import (
    BLOCK_SIZE,
    SEGMENT_SIZE,
    Buffer,
    Files,
    Manifest,
    Segment,
)
from agent_repl.memory.values.folder import Claim

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

LARGEST_TAIL = 32 * 2**10
SMALL_DELTA = 12 * 2**10
LONGEST_CHAIN = 8
WORKERS = 3
Fill = Callable[[memoryview], None]  # fills the memory with the value's next bytes


class Writer:
    """One value on its way into the store. It holds a few blocks, whatever the value's size."""

    def __init__(self, files: Files, names: list[str], like: str | None) -> None:
        self._files = files
        self._names = names
        self._like = like
        self._manifest = Manifest()
        self._stream = bytearray()
        self._earlier: list[Segment] | None = None
        self._workers: ThreadPoolExecutor | None = None
        self._pending: deque[tuple[Future[bytes], Buffer, memoryview]] = deque()
        self._leaves_blocks = False
        self._claim = Claim(files.folder, names)

    def add_stream(self, size: int, fill: Fill) -> None:
        while size:
            piece = bytearray(min(size, SEGMENT_SIZE - len(self._stream), BLOCK_SIZE))
            fill(memoryview(piece))
            self._stream += piece
            size -= len(piece)
            if len(self._stream) == SEGMENT_SIZE:
                self._end_segment()

    def add_buffer(self, size: int, fill: Fill) -> None:
        """Other threads hash, encrypt and write its blocks while this one receives the next."""
        from concurrent.futures import ThreadPoolExecutor

        self._workers = self._workers or ThreadPoolExecutor(WORKERS)
        self._leaves_blocks = True
        buffer = Buffer(len(self._manifest.segments) * SEGMENT_SIZE + len(self._stream), [])
        self._manifest.buffers.append(buffer)
        for start in range(0, size, BLOCK_SIZE):
            full = len(self._pending) > WORKERS
            room = self._collect() if full else memoryview(bytearray(BLOCK_SIZE))
            fill(content := room[: size - start])
            self._pending.append((self._workers.submit(self._keep_block, content), buffer, room))

    def finish(self) -> None:
        if len(self._stream) > LARGEST_TAIL:
            self._end_segment()
        self._manifest.tail = bytes(self._stream)
        while self._pending:
            self._collect()
        self._files.write_manifest(self._names, self._manifest)
        self._leaves_blocks = False

    def close(self) -> None:
        """An unfinished value gives back its room at once, as the disk may be full."""
        if self._workers:
            self._workers.shutdown()
        self._claim.release()
        if self._leaves_blocks:
            with suppress(OSError), self._files.folder.sweep():
                pass

    def _collect(self) -> memoryview:
        """Wait for the oldest block in the workers' hands, and return the memory that it took."""
        future, buffer, room = self._pending.popleft()
        buffer.blocks.append(future.result())
        return room

    def _keep_block(self, content: memoryview) -> bytes:
        block = self._files.hash(b"b", content)
        self._claim.add(block)
        if not self._files.is_sound(block):
            self._files.write_block(block, content)
        return block

    def _end_segment(self) -> None:
        from agent_repl.memory.values.compression import compress

        self._leaves_blocks = True
        content, self._stream = memoryview(self._stream), bytearray()
        whole = self._files.hash(b"s", content)
        self._claim.add(whole)
        segment = None
        if not self._files.size_of(whole) and (earlier := self._earlier_segment()):
            with suppress(Damaged):
                segment = self._as_delta(whole, content, earlier)
        if not segment and not self._files.is_sound(whole):
            self._files.write_block(whole, compress(content))
        self._manifest.segments.append(segment or Segment(whole))

    def _earlier_segment(self) -> Segment | None:
        if self._earlier is None:
            self._earlier = []
            with suppress(StoreError, OSError):
                self._earlier = self._files.read_manifest(self._like).segments if self._like else []
        index = len(self._manifest.segments)
        return self._earlier[index] if index < len(self._earlier) else None

    def _as_delta(self, whole: bytes, content: memoryview, earlier: Segment) -> Segment | None:
        """None if the segment should be stored whole.

        Versions share a base while their deltas stay small. After a larger delta, that version
        becomes the base. Otherwise one change that renumbers a pickle's references to its shared
        objects would be paid for again in every later version.
        """
        from agent_repl.memory.values.compression import compress

        self._claim.add(*Manifest(segments=[earlier]).needs())
        if earlier.whole == whole:
            self._files.read_segment(earlier)  # raises if it is damaged
            return earlier
        base = earlier
        if earlier.base and self._files.size_of(earlier.delta) <= SMALL_DELTA:
            base = earlier.base
        if len(chain := base.chain()) == LONGEST_CHAIN:
            return None
        delta = compress(content, self._files.read_segment(base))
        if len(delta) > self._files.size_of(chain[-1].whole) // 2:
            return None
        block = self._files.hash(b"d", delta)
        self._claim.add(block)
        self._files.write_block(block, delta)
        return Segment(whole, block, base)
