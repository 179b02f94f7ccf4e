"""Compares two lists of lines, in time that stays near linear whatever they hold."""

import difflib
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator

LARGEST_GAP = 250_000  # lines times lines. A larger stretch with no anchor counts as replaced


class LineDiff(difflib.SequenceMatcher[str]):
    """A patience diff: lines that occur once on each side are anchors. difflib does the rest."""

    def __init__(self, old: list[str], new: list[str]) -> None:
        super().__init__()
        self._old, self._new = old, new

    def get_matching_blocks(self) -> list[difflib.Match]:
        blocks: list[difflib.Match] = []
        ends, starts = (len(self._old), len(self._new)), (0, 0)
        for anchor in [*self._anchors(), ends]:
            matches = [*self._between(*starts, *anchor), (*anchor, int(anchor != ends))]
            for a, b, size in (match for match in matches if match[2]):
                if blocks and (blocks[-1].a + blocks[-1].size, blocks[-1].b + blocks[-1].size) == (
                    a,
                    b,
                ):
                    blocks[-1] = blocks[-1]._replace(size=blocks[-1].size + size)
                else:
                    blocks.append(difflib.Match(a, b, size))
            starts = anchor[0] + 1, anchor[1] + 1
        return [*blocks, difflib.Match(*ends, 0)]

    def counts(self) -> tuple[int, int]:
        """Of the lines added, and of those removed."""
        kept = sum(block.size for block in self.get_matching_blocks())
        return len(self._new) - kept, len(self._old) - kept

    def hunks(self) -> Iterator[str]:
        """The lines of a unified diff, without its header."""
        for group in self.get_grouped_opcodes():
            first, last = group[0], group[-1]
            yield f"@@ -{_span(first[1], last[2])} +{_span(first[3], last[4])} @@\n"
            for tag, a, a_end, b, b_end in group:
                lines = [(" " if tag == "equal" else "-") + it for it in self._old[a:a_end]]
                lines += [] if tag == "equal" else ["+" + it for it in self._new[b:b_end]]
                for line in lines:
                    yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"

    def _anchors(self) -> list[tuple[int, int]]:
        """The longest run of such lines that is in the same order on both sides."""
        in_old, in_new = Counter(self._old), Counter(self._new)
        places = {line: b for b, line in enumerate(self._new) if in_old[line] == in_new[line] == 1}
        ends: list[tuple[int, int]] = []  # for each length, the run that ends soonest
        previous = {}
        for a, line in enumerate(self._old):
            if (b := places.get(line)) is not None:
                length = bisect_left(ends, b, key=lambda pair: pair[1])
                previous[a, b] = ends[length - 1] if length else None
                ends[length : length + 1] = [(a, b)]
        run = ends[-1:]
        while run and (pair := previous[run[-1]]):
            run.append(pair)
        return run[::-1]

    def _between(self, a: int, b: int, a_end: int, b_end: int) -> Iterator[tuple[int, int, int]]:
        old, new = self._old[a:a_end], self._new[b:b_end]
        head = _common_start(old, new)
        tail = _common_start(old[head:][::-1], new[head:][::-1])
        old, new = old[head : len(old) - tail], new[head : len(new) - tail]
        yield a, b, head
        if 0 < len(old) * len(new) <= LARGEST_GAP:
            for match in difflib.SequenceMatcher(None, old, new).get_matching_blocks():
                yield a + head + match.a, b + head + match.b, match.size
        yield a_end - tail, b_end - tail, tail


def _common_start(old: list[str], new: list[str]) -> int:
    differing = (at for at, (a, b) in enumerate(zip(old, new, strict=False)) if a != b)
    return next(differing, min(len(old), len(new)))


def _span(start: int, end: int) -> str:
    return f"{start + 1}" if end - start == 1 else f"{start + (end > start)},{end - start}"
