"""The prompt as a Python prompt, while its text starts with /py."""

import re
from collections.abc import Callable

from prompt_toolkit.document import Document
from prompt_toolkit.formatted_text import ANSI, StyleAndTextTuples, to_formatted_text
from prompt_toolkit.lexers import Lexer

COMMAND = re.compile(r"/py\s")


def is_code(text: str) -> bool:
    return bool(COMMAND.match(text))


def is_unfinished(text: str) -> bool:
    """Whether a bracket, a string or a block is still open."""
    import codeop
    import warnings

    with warnings.catch_warnings(action="ignore"):
        try:
            return codeop.compile_command(text.removeprefix("/py").strip(), symbol="exec") is None
        except (SyntaxError, ValueError, OverflowError, MemoryError, RecursionError):
            return False  # running it gives the message


class OwnCodeLexer(Lexer):
    """A lexer that colours the prompt's text as Python if it starts with /py."""

    def lex_document(self, document: Document) -> Callable[[int], StyleAndTextTuples]:
        lines = document.lines
        if not (is_code(document.text) and "".join(lines).isprintable()):
            return lambda number: [("", lines[number])]
        from agent_repl.terminal.drawing.highlight import Highlighter

        painted = list(map(Highlighter("python").finish, lines))
        return lambda number: to_formatted_text(ANSI(painted[number]))
