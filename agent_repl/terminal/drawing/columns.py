"""Lays out a table. One that is too wide is shown in parts, so that no number is cut in two."""

from collections.abc import Container, Iterator, Sequence
from itertools import zip_longest

from rich.cells import cell_len
from rich.text import Text

from agent_repl.terminal.drawing.canvas import text_width
from agent_repl.terminal.drawing.rich_text import WORD, painted_row, wrapped_rows

GAP = "  "
LONGEST_WHOLE_WORD = 20


class _Column:
    """One column of a table: its cells, and the widths that it could take."""

    def __init__(self, cells: Sequence[Text], *, is_right: bool) -> None:
        self.cells = cells
        self.is_right = is_right
        lines = [line for cell in cells for line in cell.plain.split("\n")]
        words = [word.rstrip() for line in lines for word in WORD.findall(line)]
        self.widest = max(1, *map(cell_len, lines))
        self.longest_word = max([1, *map(cell_len, words)])
        self.narrowest = min(self.longest_word, LONGEST_WHOLE_WORD)

    def rows(self, number: int, width: int) -> list[str]:
        rows = []
        for row in wrapped_rows(self.cells[number], width):
            padding = " " * (width - cell_len(row.plain.rstrip()))
            rows.append(padding + painted_row(row) if self.is_right else painted_row(row) + padding)
        return rows


def table_lines(
    heading: Sequence[Text],
    rows: Sequence[Sequence[Text]],
    aligned_right: Container[int] = (),
    margin: int = 0,
) -> list[str]:
    for cell in heading:
        cell.stylize("bold")
    by_column = zip_longest(*([heading, *rows] if any(heading) else rows), fillvalue=Text())
    columns = [_Column(cells, is_right=at in aligned_right) for at, cells in enumerate(by_column)]
    room = text_width() - margin
    return [line for part in _parts(columns, room) for line in ["", *_lines(part, room)]][1:]


def _parts(columns: list[_Column], room: int) -> Iterator[list[_Column]]:
    """Each part starts with the first column, which names the rows."""
    part: list[_Column] = []
    for column in columns:
        if len(part) > 1 and _spare([it.narrowest for it in [*part, column]], room) < 0:
            yield part
            part = [columns[0]]
        part.append(column)
    if part:
        yield part


def _lines(columns: list[_Column], room: int) -> Iterator[str]:
    widths = _widths(columns, room)
    for number in range(len(columns[0].cells)):
        cells = [column.rows(number, width) for column, width in zip(columns, widths, strict=True)]
        for pieces in zip_longest(*cells, fillvalue=""):
            padded = (piece or " " * width for piece, width in zip(pieces, widths, strict=True))
            yield GAP.join(padded).rstrip()


def _widths(columns: list[_Column], room: int) -> list[int]:
    """Spare room goes first to long names, which are there to be copied, and then to prose."""
    widest = [column.widest for column in columns]
    if _spare(widest, room) >= 0:
        return widest
    widths = [column.narrowest for column in columns]
    for wanted in ([min(column.longest_word, room // 2) for column in columns], widest):
        while _spare(widths, room) > 0:
            if not (short := [at for at, width in enumerate(widths) if width < wanted[at]]):
                break
            widths[min(short, key=widths.__getitem__)] += 1
    return widths


def _spare(widths: list[int], room: int) -> int:
    return room - sum(widths) - len(GAP) * (len(widths) - 1)
