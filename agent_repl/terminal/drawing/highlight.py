"""Highlights code a line at a time, so that a line costs the same however many came before."""

from functools import lru_cache
from typing import Any

from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name
from pygments.token import Comment, Generic, Keyword, Name, Number, Operator, String
from pygments.util import ClassNotFound

from agent_repl.terminal.drawing.style import Style, is_coloured, paint

LONGEST_HIGHLIGHTED = 1_000
STYLES: dict[Any, Style] = {
    Comment: "dim",
    Keyword: "magenta",
    Operator.Word: "magenta",
    String: "green",
    Number: "cyan",
    Name.Function: "bold",
    Name.Class: "bold",
    Name.Decorator: "cyan",
    Name.Tag: "cyan",
    Generic.Inserted: "green",
    Generic.Deleted: "red",
    Generic.Heading: "bold",
    Generic.Subheading: "cyan",
}


class Highlighter:
    """The colouring of one block of code. `finish` takes a whole line, `preview` an open one."""

    def __init__(self, language: str) -> None:
        self._lexer = _lexer(language.lower()) if is_coloured() else None
        self._opener = ""  # the line that began a string or comment which is still open

    def finish(self, line: str) -> str:
        painted, is_open = self._paint(line)
        self._opener = (self._opener or line + "\n") if is_open else ""
        return painted

    def preview(self, line: str) -> str:
        return self._paint(line)[0]

    def _paint(self, line: str) -> tuple[str, bool]:
        if self._lexer is None or len(line) > LONGEST_HIGHLIGHTED:
            return line, bool(self._opener)
        source = self._opener + line + "\n"
        parts, is_open, position = [], False, 0
        for kind, text in self._lexer.get_tokens(source):
            own = text[max(len(self._opener) - position, 0) :]
            position += len(text)
            parts.append(paint(own.removesuffix("\n"), _style(kind)))
            is_open = String in kind.split() or kind is Comment.Multiline
        return "".join(parts), is_open


def literal(code: str) -> str:
    """Code with nothing hidden, as one who approves it needs: control characters are spelt out."""
    code = code.replace("\r\n", "\n").replace("\r", "\n")  # as Python reads it
    return "".join(
        letter if letter.isprintable() or letter in "\n\t" else repr(letter)[1:-1]
        for letter in code
    )


def highlighted(code: str, language: str) -> list[str]:
    return list(map(Highlighter(language).finish, literal(code).rstrip("\n").split("\n")))


@lru_cache(maxsize=32)
def _lexer(language: str) -> Lexer | None:
    try:
        return get_lexer_by_name(language, stripnl=False) if language else None
    except ClassNotFound:
        return None


@lru_cache(maxsize=256)
def _style(kind: Any) -> Style:
    """`kind` is a token type, for which Pygments has no public class."""
    return next((STYLES[part] for part in reversed(kind.split()) if part in STYLES), "")
