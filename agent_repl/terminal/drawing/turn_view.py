"""Draws a turn's events as they come.

The renderers are slow to import and a request need not wait for them, so they load on first use.
"""

import textwrap
import time
from functools import cache
from typing import Literal, Protocol

from agent_repl import events
from agent_repl.terminal.drawing import records
from agent_repl.terminal.drawing.canvas import Canvas, terminal_size
from agent_repl.terminal.drawing.spinner import Spinner, one_line
from agent_repl.terminal.drawing.style import paint
from agent_repl.terminal.drawing.subagents import SubagentRows
from agent_repl.terminal.drawing.wrapping import marked, wrapped
from agent_repl.terminal.reading.keyboard import Keyboard
from agent_repl.user import Question

THOUGHT_ROWS = 3
KEPT_CHARACTERS = 1_000

Activity = Literal["Thinking", "Writing", "Writing code", "Running"]


class Stream(Protocol):
    """Text that arrives in pieces. `feed` and `finish` give finished lines, `preview` the rest."""

    def feed(self, text: str) -> list[str]: ...
    def preview(self) -> list[str]: ...
    def finish(self) -> list[str]: ...


class Thoughts:
    """The model's reasoning. It runs through a few dim rows, and leaves one behind."""

    def __init__(self) -> None:
        self._began = time.monotonic()
        self._first = self._last = ""

    def feed(self, text: str) -> list[str]:
        self._first = (self._first + text)[:KEPT_CHARACTERS]
        self._last += text
        if len(self._last) > 2 * KEPT_CHARACTERS:
            self._last = self._last[-KEPT_CHARACTERS:]
        return []

    def preview(self) -> list[str]:
        rows = textwrap.wrap(one_line(self._last), terminal_size().columns)
        return [paint(row, "dim") for row in rows[-THOUGHT_ROWS:]]

    def finish(self) -> list[str]:
        from rich.text import Text

        from agent_repl.terminal.drawing.inline import styled

        seconds = round(time.monotonic() - self._began)
        gist = styled(one_line(self._first)).plain
        line = Text(f"Thought{f' for {seconds} s' if seconds else ''}: {gist}")
        line.truncate(terminal_size().columns, overflow="ellipsis")
        return [paint(line.plain, "dim")]


@cache
def _stream_for(activity: Activity) -> type[Stream]:
    from agent_repl.terminal.drawing.lines import CodeLines, OutputLines

    if activity == "Writing":
        from agent_repl.terminal.drawing.markdown import MarkdownStream

        return MarkdownStream
    return (
        Thoughts if activity == "Thinking" else OutputLines if activity == "Running" else CodeLines
    )


def _code_lines(code: str) -> list[str]:
    return _stream_for("Writing code")().feed(code + "\n")


class TurnView:
    """The picture of one turn. One stream is open at a time: reasoning, text, code or output."""

    def __init__(self, canvas: Canvas, keyboard: Keyboard, subagents: SubagentRows) -> None:
        self._subagents = subagents
        self._canvas = canvas
        self._keyboard = keyboard
        self._spinner = Spinner(keyboard)
        self._stream: Stream | None = None
        self._preview: list[str] | None = None
        self._previewed_at = terminal_size()
        self._written: list[str] = []  # the pieces of the cell that is on screen and has yet to end
        self._next_cell = (0, "")
        self._has_streamed = False
        self._last_error = ""
        self.ended: events.TurnEnded | None = None

    def live_rows(self) -> list[str]:
        if self._preview is None or self._previewed_at != terminal_size():
            self._preview = self._stream.preview() if self._stream else []
            if self._next_cell[1]:
                self._preview += ["", *_code_lines(self._next_cell[1])]
            self._previewed_at = terminal_size()
        return self._preview + self._subagents.rows() + self._spinner.rows()

    def show(self, event: events.Event) -> None:
        with self._canvas.lock:
            self._preview = None
            self._spinner.report("")
            self._show(event)

    def make_way(self, question: Question) -> bool:
        """Return whether the question's detail is on screen, as a cell that waits to run is."""
        self.finish()
        if is_cell := bool(question.detail) and question.lexer == "python":
            self._show_code(question.detail)
        return is_cell

    def finish(self) -> None:
        with self._canvas.lock:
            if self._stream:
                self._canvas.add(self._stream.finish())
            self._stream, self._preview, self._next_cell = None, None, (0, "")

    def _show(self, event: events.Event) -> None:
        match event:
            case events.TextDelta(text=text):
                self._reply_with("Writing", text)
            case events.ReasoningDelta(text=text):
                self._reply_with("Thinking", text)
            case events.CodeDelta(index=0, text=text):
                self._written.append(text)
                self._reply_with("Writing code", text)
            case events.CodeDelta(index=index, text=text):
                # A later cell goes to scrollback when it runs, so that its output is under it.
                so_far = self._next_cell[1] if self._next_cell[0] == index else ""
                self._next_cell = index, (so_far + text)[-KEPT_CHARACTERS:]
            case events.CellOutput(text=text):
                self._stream = self._stream or _stream_for("Running")()
                self._canvas.add(self._stream.feed(text))
            case events.Progress(text=text, fraction=fraction):
                self._spinner.report(text, fraction)
            case events.UserMessage(role="steering", text=text):
                self._canvas.gap()
                self._canvas.add(records.message_lines(text.partition("\n\n<attachment ")[0]))
            case events.JobEnded(was_collected=False):
                self._canvas.add(wrapped(event.summary(), "dim"))
            case events.UserMessage():
                self._spinner.begin("Thinking")
            case events.AssistantMessage():
                self._end_reply(event)
            case events.CellStarted():
                self._start_cell(event)
            case events.CellResult():
                self._end_cell(event)
            case events.SubagentStarted() | events.SubagentEvent() | events.SubagentEnded():
                self._canvas.add(self._subagents.take(event))
            case events.SkillChanged():
                self._canvas.add([records.skill_line(event)])
            case events.FilesChanged():
                self._canvas.add(wrapped(f"{event.text()}  (/diff)", "dim"))
            case events.Notice(text=text, level=level):
                self._canvas.add(marked("!", text) if level == "warning" else wrapped(text, "dim"))
            case events.Retrying():
                self._retry(event)
            case events.TurnEnded():
                self._end_turn(event)

    def _reply_with(self, activity: Activity, text: str) -> None:
        if type(self._stream) is not (kind := _stream_for(activity)):
            if activity != "Writing code" and not text.strip():
                return
            self.finish()
            self._canvas.gap()
            self._stream = kind()
            self._spinner.activity = activity
        assert self._stream
        self._has_streamed = True
        self._canvas.add(self._stream.feed(text))

    def _end_reply(self, reply: events.AssistantMessage) -> None:
        if not self._has_streamed:
            self._reply_with("Writing", reply.text)
        self.finish()
        self._has_streamed, self._last_error = False, ""

    def _start_cell(self, cell: events.CellStarted) -> None:
        self.finish()
        if cell.by == "model":
            self._show_code(cell.code)
        self._spinner.begin("Running")

    def _show_code(self, code: str) -> None:
        if code != "".join(self._written):
            self._canvas.gap()
            self._canvas.add(_code_lines(code))
            self._written = [code]

    def _end_cell(self, result: events.CellResult) -> None:
        self.finish()
        self._written, self._last_error = [], result.error or ""
        self._canvas.add(records.result_lines(result))
        for image in result.images:
            from agent_repl.terminal.drawing.pictures import draw_picture

            draw_picture(image, self._canvas, self._keyboard)
            self._canvas.add([records.picture_line(image)])
        self._spinner.begin("Thinking")

    def _retry(self, event: events.Retrying) -> None:
        void = " The unfinished reply is discarded." if self._has_streamed else ""
        self._stream, self._written, self._next_cell = None, [], (0, "")
        self._has_streamed = False
        if void or event.reason != self._last_error:
            self._canvas.gap()
            self._canvas.add(marked("!", event.reason + void))
        self._last_error = event.reason
        self._spinner.begin("Thinking", countdown=event.seconds)

    def _end_turn(self, ended: events.TurnEnded) -> None:
        self.finish()
        self.ended = ended
        is_said = ended.outcome == "interrupted" and self._last_error.endswith(ended.message)
        if ended.message and not is_said:
            self._canvas.gap()
            self._canvas.add(records.ending_lines(ended))
