"""A cell's output on its way from the kernel: decoded, masked, shown live and cut to size."""

import codecs
import os
import re
import select
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator

from agent_repl.events import CellOutput, Event, Progress
from agent_repl.keys import Keys

LONGEST_WHOLE = 48_000  # characters: most source files and test runs
LONGEST_IN_ANY_WINDOW = 8_000
SHARE_OF_WINDOW = 0.25
KEPT_AT_EACH_END = LONGEST_WHOLE // 4
SHOWN_AT_EACH_END = 4_000  # to the user
READABLE = 2**22  # characters of a long output that read_output() can still reach
PROGRESS_INTERVAL = 0.1
CHUNK = 2**16
BACKGROUND_PAUSE = 0.02  # so that a flood between cells cannot slow the prompt down
_REDRAWN = re.compile(r"^[^\n]*\r(?=[^\r\n])", re.MULTILINE)


class LongOutputs:
    """Cuts texts to what the model should read at once, and keeps the latest for `read_output`.

    `room` gives the bytes that the model's window holds, if that is known.
    """

    def __init__(self, room: Callable[[], int | None]) -> None:
        self.room = room
        self._texts: dict[int, str] = {}
        self._count = 0

    def shorten(self, text: str, tail: str = "", dropped: int = 0) -> str:
        """Cut to head and tail. `dropped` characters, ending in `tail`, followed `text`."""
        length, longest = len(text) + dropped, self._longest()
        if length <= longest + 200:
            return text
        self._count += 1
        self._texts[self._count] = text
        self._texts.pop(self._count - 4, None)
        kept = max(longest // 4, LONGEST_IN_ANY_WINDOW // 2)
        return (
            f"{text[:kept]}\n[{length - 2 * kept:,} characters cut; "
            f"print(read_output({self._count}, start={kept})) goes on from here]\n"
            f"{(text[-kept:] + tail)[-kept:]}"
        )

    def read(self, number: int, start: int = 0, length: int | None = None) -> str:
        if number not in self._texts:
            raise ValueError(f"Output {number} is no longer kept.")
        if start >= READABLE:
            raise ValueError(f"Only the first {READABLE:,} characters of an output are kept.")
        return self._texts[number][start : start + (length or self._longest())]

    def _longest(self) -> int:
        room = self.room()
        share = round(room * SHARE_OF_WINDOW) if room else LONGEST_WHOLE
        return max(LONGEST_IN_ANY_WINDOW, min(share, LONGEST_WHOLE))


class Output:
    """One cell's output: kept for its result, and turned into events as it arrives.

    After its first few thousand characters only the latest line is shown, unless `show_whole`.
    """

    def __init__(self, keys: Keys, *, show_whole: bool = False) -> None:
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        self._masker = keys.stream()
        self._show_whole = show_whole
        self._parts: list[str] = []
        self._length = 0
        self._tail = ""
        self._dropped = 0
        self._shown = ""
        self._unshown = 0
        self._unshown_tail = ""
        self._progress_at = 0.0

    def feed(self, data: bytes) -> Iterator[Event]:
        return self._accept(self._masker.feed(self._decode(data)))

    def finish(self) -> Iterator[Event]:
        yield from self._accept(self._masker.feed(self._decode(b"", True)) + self._masker.flush())
        if self._unshown > len(self._unshown_tail):
            cut = self._unshown - len(self._unshown_tail)
            yield CellOutput(text=f"\n[{cut:,} characters cut]\n")
        if self._unshown_tail:
            yield CellOutput(text=self._unshown_tail)

    def text(self, long_outputs: LongOutputs) -> str:
        return long_outputs.shorten(as_drawn("".join(self._parts)), self._tail, self._dropped)

    def _accept(self, text: str) -> Iterator[Event]:
        if not text:
            return
        if self._length < READABLE:
            self._parts.append(text)
            self._length += len(text)
        else:
            self._dropped += len(text)
            self._tail = (self._tail + text)[-KEPT_AT_EACH_END:]
        if self._show_whole:
            yield CellOutput(text=text)
            return
        if "\r" in text:
            text = _REDRAWN.sub("\r", text)
        room = 0 if self._unshown else SHOWN_AT_EACH_END - len(self._shown)
        if live := text[:room]:
            self._shown = as_drawn(self._shown + live)  # so a progress bar uses up no room
            yield CellOutput(text=live)
        if rest := text[room:]:
            self._unshown += len(rest)
            self._unshown_tail = (self._unshown_tail + rest)[-SHOWN_AT_EACH_END:]
            if (now := time.monotonic()) > self._progress_at + PROGRESS_INTERVAL:
                self._progress_at = now
                yield Progress(text=(self._unshown_tail.strip().splitlines() or [""])[-1][-200:])


class BackgroundOutput:
    """Reads what threads and children print between cells, or a full pipe would stop them.

    Whoever reads a cell's own output holds `reading` meanwhile.
    """

    def __init__(self, keys: Keys) -> None:
        self.reading = threading.Lock()
        self._keys = keys
        self._lock = threading.Lock()
        self._output: Output | None = None

    def leave_behind(self) -> None:
        """No cell will read the pipes so far, so they need not wait for one."""
        self.reading = threading.Lock()

    def watch(self, pipe: int) -> None:
        """Read this pipe on a thread, until its last writer has ended."""
        os.set_blocking(pipe, False)
        threading.Thread(target=self._watch, args=(os.dup(pipe), self.reading), daemon=True).start()

    def take_notes(self, long_outputs: LongOutputs) -> list[str]:
        if self._output is None:
            return []
        with self._lock:
            output, self._output = self._output, None
        deque(output.finish(), maxlen=0)
        text = self._keys.mask(output.text(long_outputs)).rstrip()  # a key may be newer than it
        return [f"Printed in the background, between cells:\n{text}"] if text else []

    def _watch(self, pipe: int, reading: threading.Lock) -> None:
        poller = select.poll()
        poller.register(pipe, select.POLLIN)
        try:
            while poller.poll() and self._read(pipe, reading):
                time.sleep(BACKGROUND_PAUSE)
        finally:
            os.close(pipe)

    def _read(self, pipe: int, reading: threading.Lock) -> bool:
        with reading, self._lock:
            try:
                data = os.read(pipe, CHUNK)
            except BlockingIOError:  # it was a cell's, and has been read
                return True
            if data:
                self._output = self._output or Output(self._keys)
                deque(self._output.feed(data), maxlen=0)
            return bool(data)


def as_drawn(text: str) -> str:
    """Keep only the last state of each line that was redrawn."""
    return _REDRAWN.sub("", text) if "\r" in text else text
