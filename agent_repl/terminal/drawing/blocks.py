"""Has markdown-it say, as each line of a reply comes, which blocks that line is in.

Parsing the whole reply again for every line would take quadratic time. So a line is parsed after
only those earlier lines that can change its meaning, such as the ones that began the open blocks.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Literal, NamedTuple

from markdown_it import MarkdownIt
from markdown_it.token import Token

Kind = Literal[
    "empty", "paragraph", "heading", "rule", "indented", "fence", "code", "fence_end", "table"
]
CONTAINERS = {"blockquote_open", "bullet_list_open", "ordered_list_open", "list_item_open"}
DEEPEST = 60
# A bar in code, or after a backslash, divides no table's cells. The parser gets a stand-in for it.
LITERAL_BARS = re.compile(r"(?<!`)`[^`]+`|\\\|")
BAR = "\x01"


class Line(NamedTuple):
    """One line of Markdown, without the marks of the quotes and lists that it is in.

    Those are drawn as `margin`, and as `hanging` on any further rows. A table's line has `cells`.
    """

    kind: Kind
    margin: str
    hanging: str
    text: str = ""
    continues: bool = False  # the paragraph or table of the line before
    cells: Sequence[str] = ()
    aligned_right: Sequence[int] = ()


class BlockReader:
    """A parser of one document, fed a line at a time. The lines hold no control characters."""

    def __init__(self) -> None:
        self._context: list[str] = []

    def read(self, source: str) -> Line:
        lines, tokens = self._parse(source)
        self._context = [lines[number] for number in _still_needed(tokens, len(lines) - 1)]
        return _last_line(lines, tokens)

    def peek(self, source: str) -> Line:
        """What an unfinished line would be if it ended here."""
        return _last_line(*self._parse(source))

    def _parse(self, source: str) -> tuple[list[str], list[Token]]:
        lines = [*self._context, LITERAL_BARS.sub(lambda found: found[0].replace("|", BAR), source)]
        return lines, _parser().parse("\n".join(lines) + "\n")


@cache
def _parser() -> MarkdownIt:
    """Underlined headings and link definitions would change lines that are already shown."""
    parser = MarkdownIt("commonmark", {"html": False, "maxNesting": DEEPEST + 2}).enable("table")
    return parser.disable(["lheading", "reference", "inline", "text_join"])


def _span(token: Token) -> range:
    """The numbers of the block's lines."""
    return range(*token.map or [0])


def _latest_blocks(tokens: list[Token]) -> list[Token]:
    """The last block, after the containers that it is in."""
    path: list[Token] = []
    for token in tokens:
        if token.map and all(outer.type in CONTAINERS for outer in path[: token.level]):
            path[token.level :] = [token]
    return path


def _still_needed(tokens: list[Token], last: int) -> list[int]:
    """Where the open blocks began, and both edges of any other block that began there."""
    starts = {_span(block)[0] for block in _latest_blocks(tokens) if block.tag not in ("ul", "ol")}
    needed = {last, *starts}
    for token in tokens:
        if token.map and token.map[0] in starts and token.type not in CONTAINERS:
            first, end = token.map
            needed |= {first + (token.tag == "table"), end - 1}
            needed |= {end} - {other.map[0] for other in tokens if other.map}  # an empty line
    return sorted(number for number in needed if number <= last)


def _last_line(lines: list[str], tokens: list[Token]) -> Line:
    last = len(lines) - 1
    path = [block for block in _latest_blocks(tokens) if last in _span(block)]
    margin = hanging = ""
    for block in path:
        first = _span(block)[0]
        if block.type == "blockquote_open":
            margin, hanging = margin + "│ ", hanging + "│ "
        elif block.type == "list_item_open":
            # Models often indent a list under an item by less than CommonMark asks.
            indent = len(lines[first]) - len(lines[first].lstrip()) if block.level == 1 else 0
            mark = " " * indent + (f"{block.info}{block.markup} " if block.info else "• ")
            margin += mark if first == last else " " * len(mark)
            hanging += " " * len(mark)
    line = Line("empty", margin, hanging)
    if len(path) > DEEPEST:  # the parser drops what lies deeper
        return Line("paragraph", "", "", lines[last].replace(BAR, "|"))
    if not path or (leaf := path[-1]).type in CONTAINERS:
        return line
    inner = tokens[next(at for at, token in enumerate(tokens) if token is leaf) :]
    if leaf.tag == "table":
        return _table_line(line, inner, lines)
    content = inner[1].content if leaf.nesting else leaf.content.removesuffix("\n")
    kind, text = _kind(leaf), content.rpartition("\n")[2]
    if kind in ("fence", "fence_end"):
        text = "".join(leaf.info.split()[:1]) if kind == "fence" else ""
    return line._replace(kind=kind, text=text.replace(BAR, "|"), continues=len(_span(leaf)) > 1)


def _kind(leaf: Token) -> Kind:
    if leaf.type != "fence":
        kinds: dict[str, Kind] = {"p": "paragraph", "hr": "rule", "code": "indented"}
        return kinds.get(leaf.tag, "heading")
    if len(_span(leaf)) == 1:
        return "fence"
    return "code" if leaf.content.count("\n") == len(_span(leaf)) - 1 else "fence_end"


def _table_line(line: Line, tokens: list[Token], lines: list[str]) -> Line:
    """A table is known only at its second line, which therefore gives the heading's cells."""
    is_new = len(_span(tokens[0])) == 2
    number = len(lines) - 1 - is_new
    cells = [it.content for it in tokens if it.type == "inline" and number in _span(it)]
    styles = [token.attrGet("style") for token in tokens if token.type == "th_open"]
    right = [at for at, style in enumerate(styles) if style == "text-align:right"]
    row = [cell.replace("\\" + BAR, BAR).replace(BAR, "|") for cell in _all(cells, lines[number])]
    return line._replace(kind="table", continues=not is_new, cells=row, aligned_right=right)


def _all(cells: list[str], source: str) -> Iterator[str]:
    """The parser drops the cells for which the heading has no column."""
    yield from cells
    for cell in cells:
        source = source.partition(cell or "|")[2]
    if surplus := source.strip("| "):
        yield surplus
