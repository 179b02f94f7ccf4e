"""Renders Markdown as it streams. Each line is laid out once, so the cost stays linear."""

import re

from rich.text import Text

from agent_repl.terminal.drawing.blocks import BlockReader, Line
from agent_repl.terminal.drawing.canvas import UNBOUNDED, terminal_size, text_width
from agent_repl.terminal.drawing.columns import table_lines
from agent_repl.terminal.drawing.highlight import Highlighter
from agent_repl.terminal.drawing.inline import is_closed, styled
from agent_repl.terminal.drawing.rich_text import painted_row, wrapped_rows
from agent_repl.terminal.drawing.style import paint
from agent_repl.terminal.text import printable

MATHS_ENDS = {"$$": "$$", "\\[": "\\]"}
LINE_BREAK = re.compile(r"<br ?/?>")
PIECE = 600  # a longer line is laid out a piece at a time
PREVIEWED_ROWS = 20
NARROWEST, WIDEST = 12, 120


class MarkdownStream:
    """One reply. `feed` and `finish` return finished lines, `preview` those that may change."""

    def __init__(self) -> None:
        self._blocks = BlockReader()
        self._open = ""  # the source after the last newline
        self._held: Line | None = None  # the next line may close its emphasis, or make it a table's
        self._table: list[Line] = []
        self._long_line: tuple[Line, Text] | None = None  # one that is partly shown; its last row
        self._highlighter: Highlighter | None = None  # within a fence
        self._maths_end = ""
        self._gap: list[str] | None = None  # None until something has been shown

    def feed(self, text: str) -> list[str]:
        *whole, rest = text.split("\n")
        rows = []
        for piece in whole:
            self._open += piece
            rows += self._long_line_so_far()
            source, self._open = _clean(self._open), ""
            rows += self._take(source)
        self._open += rest
        return rows + self._long_line_so_far()

    def preview(self) -> list[str]:
        source = _clean(self._open[: 2 * PIECE])
        rows = _rows(self._held) if self._held else []
        rows += _table_rows(self._table[:1] + self._table[1:][-PREVIEWED_ROWS:])
        if self._long_line:
            rows += _wrap(self._long_line[0], self._long_line[1] + styled(source))[0]
        elif self._maths_end:
            rows.append(source)
        elif (line := self._blocks.peek(source)).text.strip(" `") and line.text[0] != "|":
            if line.kind == "code" and self._highlighter:
                rows.append(_margin(line.margin) + self._highlighter.preview(line.text))
            else:
                rows += _rows(line)
        return (self._gap or []) + rows if rows else []

    def finish(self) -> list[str]:
        rows = self.feed("\n") if self._open or self._long_line else []
        return rows + self._release()

    def _take(self, source: str) -> list[str]:
        if self._long_line:
            (line, last_row), self._long_line = self._long_line, None
            return self._spaced(_wrap(line, last_row + styled(source))[0])
        if self._maths_end:
            if not source.strip() or self._maths_end in source:
                self._maths_end = ""
            return [source]
        line, held = self._blocks.read(source), self._held
        if line.kind == "table":
            self._table.append(line)
            self._held = None  # it was the heading
            return []
        if held and _can_join(held, line):
            line, self._held = held._replace(text=f"{held.text}\n{line.text}"), None
        return self._release() + self._spaced(self._lay_out(line))

    def _lay_out(self, line: Line) -> list[str]:
        if line.kind == "code" and self._highlighter:
            return [_margin(line.margin) + self._highlighter.finish(line.text)]
        self._highlighter = Highlighter(line.text) if line.kind == "fence" else None
        if line.kind == "empty" and not line.margin.strip():
            self._gap = None if self._gap is None else [""]
            return []
        if line.kind == "paragraph" and line.text in MATHS_ENDS:
            self._maths_end = MATHS_ENDS[line.text]
            return [_margin(line.margin) + line.text]
        if line.kind == "paragraph" and ("|" in line.text or not is_closed(line.text)):
            self._held = line
            return []
        return _rows(line)

    def _release(self) -> list[str]:
        """Lay out what has waited. A table waits for its end, since any row may widen a column."""
        rows = (_rows(self._held) if self._held else []) + _table_rows(self._table)
        self._held, self._table = None, []
        return self._spaced(rows)

    def _long_line_so_far(self) -> list[str]:
        is_prose = not (self._highlighter or self._maths_end or self._table)
        if len(self._open) <= 2 * PIECE or not is_prose:
            return []
        if not self._long_line and (
            self._open.lstrip().startswith("|")
            or self._blocks.peek(_clean(self._open[:PIECE])).kind != "paragraph"
        ):
            return []
        rows, done = self._release(), 0
        while len(self._open) - done > 2 * PIECE:
            piece = _first_piece(self._open[done : done + PIECE])
            done += len(piece)
            if self._long_line:
                line, text = self._long_line[0], self._long_line[1] + styled(_clean(piece))
            else:
                line = self._blocks.read(_clean(piece))
                text = styled(line.text + " " * piece.endswith(" "))
            (*full, _unfinished), last_row = _wrap(line, text)
            self._long_line = line._replace(margin=line.hanging if full else line.margin), last_row
            rows += self._spaced(full)
        self._open = self._open[done:]
        return rows

    def _spaced(self, rows: list[str]) -> list[str]:
        if rows:
            rows, self._gap = (self._gap or []) + rows, []
        return rows


def _can_join(held: Line, line: Line) -> bool:
    """Whether the line goes on with the held one, and would lose neither an indent nor a table."""
    is_plain = not (
        line.text.startswith(" ") or line.text in MATHS_ENDS or "|" in held.text + line.text
    )
    return line.kind == "paragraph" and line.continues and is_plain and len(held.text) <= PIECE


def _rows(line: Line) -> list[str]:
    match line.kind:
        case "fence" | "fence_end":  # lines above and below, so that only code gets copied
            return [paint(f"{line.margin}─── {line.text}".rstrip(), "dim")]
        case "rule":
            return [paint(line.margin + "─" * min(terminal_size().columns, 40), "dim")]
        case "indented":
            return [f"{_margin(line.margin)}    {line.text}"]
    text = styled(line.text)
    if line.kind == "heading":
        text.stylize("bold")
    return _wrap(line, text)[0]


def _wrap(line: Line, text: Text) -> tuple[list[str], Text]:
    """Also return the last row unpainted, since more text could join it."""
    width = text_width() if text_width() == UNBOUNDED else min(text_width(), WIDEST)
    rows = wrapped_rows(text, max(width - len(line.hanging), NARROWEST))
    return _behind_margins(line, list(map(painted_row, rows))), rows[-1]


def _table_rows(table: list[Line]) -> list[str]:
    if not table:
        return []
    head, *body = ([styled(LINE_BREAK.sub("\n", cell)) for cell in row.cells] for row in table)
    first = table[0]
    return _behind_margins(first, table_lines(head, body, first.aligned_right, len(first.hanging)))


def _behind_margins(line: Line, rows: list[str]) -> list[str]:
    return [
        (_margin(line.hanging if number else line.margin) + row).rstrip()
        for number, row in enumerate(rows)
    ]


def _margin(marks: str) -> str:
    return paint(marks, "dim" if marks.strip() else "")


def _first_piece(source: str) -> str:
    """The longest start of the text that ends between words, outside any markup if it can."""
    end = len(source)
    while (end := source.rfind(" ", PIECE // 3, end)) > 0:
        if is_closed(source[:end]):
            return source[: end + 1]
    return source


def _clean(line: str) -> str:
    return printable(line).expandtabs(4)
