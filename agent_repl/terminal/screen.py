"""What commands draw with. Text is shown as it is, on a terminal or in a pipe."""

import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

from agent_repl.interrupts import on_ctrl_c
from agent_repl.terminal.drawing.canvas import Canvas
from agent_repl.terminal.drawing.spinner import Spinner
from agent_repl.terminal.drawing.style import Style
from agent_repl.terminal.drawing.wrapping import marked, wrapped
from agent_repl.terminal.reading.keyboard import Keyboard
from agent_repl.terminal.text import printable

if TYPE_CHECKING:
    from agent_repl.events import Event, Notice, TurnEnded, TurnOutcome
    from agent_repl.terminal.drawing.subagents import SubagentRows
    from agent_repl.terminal.drawing.turn_view import TurnView
    from agent_repl.user import Question


class Leaving(BaseException):
    """A request to end the REPL, as the end of its input does."""


class Screen:
    """The terminal, as commands draw on it. It is also the `User` that questions are put to.

    Whatever is slow to import loads on first use.
    """

    def __init__(self) -> None:
        self.canvas = Canvas()
        self.keyboard = Keyboard()
        self.interactive = self.keyboard.is_present and (sys.stdout.isatty() or sys.stderr.isatty())
        self._view: TurnView | None = None
        self.last_outcome: TurnOutcome = "done"

    @cached_property
    def _subagents(self) -> "SubagentRows":
        from agent_repl.terminal.drawing.subagents import SubagentRows

        return SubagentRows()

    def say(self, text: str, style: Style = "") -> None:
        self.write(wrapped(text, style))

    def note(self, text: str) -> None:
        self.say(text, "dim")

    def warn(self, text: str) -> None:
        if sys.stdout.isatty():
            self.write(marked("!", text))
        else:
            print(printable(text), file=sys.stderr)

    def table(self, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        from rich.text import Text

        from agent_repl.terminal.drawing.columns import table_lines

        head, *body = (
            [Text(printable(str(cell)).expandtabs(4)) for cell in row] for row in [columns, *rows]
        )
        self.write(table_lines(head, body))

    def code(self, source: str, lexer: str = "python") -> None:
        from agent_repl.terminal.drawing.highlight import highlighted

        self.write(highlighted(source, lexer))

    def ask(self, question: "Question") -> str | None:
        if not self.interactive:
            return None
        from agent_repl.terminal.reading.questions import put_question

        with self.canvas.lock:
            is_shown = self._view is not None and self._view.make_way(question)
        with self.canvas.showing(None), self.keyboard.held():
            return put_question(self.canvas, self.keyboard, question, show_detail=not is_shown)

    def play(
        self, events: "Generator[Event, None, None]", cancel: Callable[[], object]
    ) -> "TurnEnded | None":
        """Draw the events as they come. Ctrl-C calls `cancel`, which is to end them."""
        from agent_repl.terminal.drawing.turn_view import TurnView

        view = self._view = TurnView(self.canvas, self.keyboard, self._subagents)
        try:
            with on_ctrl_c(cancel), closing(events), self.canvas.showing(view.live_rows):
                try:
                    for event in events:
                        view.show(event)
                finally:
                    view.finish()
        finally:
            self._view = None
        if view.ended:
            self.last_outcome = view.ended.outcome
        return view.ended

    def tell(self, notice: "Notice") -> None:
        (self.warn if notice.level == "warning" else self.note)(notice.text)

    @contextmanager
    def working(self) -> Iterator[None]:
        """Show a spinner if the block is slow."""
        spinner = Spinner(self.keyboard)
        with self.canvas.showing(spinner.rows):
            yield

    @contextmanager
    def handed_over(self) -> Iterator[None]:
        """Let another program use the terminal."""
        with self.canvas.showing(None), self.keyboard.released():
            yield

    def edit(self, text: str, suffix: str = ".py") -> str:
        from agent_repl.terminal.reading.editor import edit_text

        with self.handed_over():
            return edit_text(text, suffix)

    def write(self, lines: Iterable[str]) -> None:
        """Show lines that are already painted and printable."""
        self.canvas.add(lines)
        self.canvas.paint()
