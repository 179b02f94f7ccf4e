"""The warden's record of the paths that code changed, which the host reads for undo.

It is a ring in a file that only those two hold, so the warden never waits for the host. The file
starts with the count of bytes ever added. A reader that is over a ring behind has missed some.
"""

from __future__ import annotations

import os

COUNT_SIZE = 8
RING_SIZE = 32 << 20


class Record:
    """The writing end. An entry has the fields of the host's `Write`, each ended by 0."""

    def __init__(self, file: int) -> None:
        self._file = file
        self._count = 0
        self._advance(0)  # an empty file means that nothing is recorded

    def add(self, kind: str, path: str, to: str, *numbers: int) -> None:
        entry = os.fsencode(f"{kind}\0{path}\0{to}\0") + b"%d\0" * len(numbers) % numbers
        start = self._count % RING_SIZE
        room = RING_SIZE - start
        try:
            written = os.pwrite(self._file, entry[:room], COUNT_SIZE + start)
            written += os.pwrite(self._file, entry[room:], COUNT_SIZE) if entry[room:] else 0
        except OSError:
            written = 0
        if written == len(entry):
            self._advance(written)
        else:
            self.add_gap()

    def add_gap(self) -> None:
        """Something may have changed that the record does not hold."""
        self._advance(RING_SIZE + 1)

    def _advance(self, length: int) -> None:
        self._count += length
        try:
            os.pwrite(self._file, self._count.to_bytes(COUNT_SIZE), 0)
        except OSError:
            os.ftruncate(self._file, 0)
