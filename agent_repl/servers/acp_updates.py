"""Turns the agent's events into the updates that an editor shows."""

import math
import re
from collections.abc import Iterable, Iterator
from typing import Any

from acp import schema
from acp.schema import PermissionOption, ToolCallLocation, ToolCallProgress, ToolCallStart

from agent_repl import events
from agent_repl.events import CellResult, Event
from agent_repl.memory.store import new_id
from agent_repl.servers.served import encoded
from agent_repl.user import Question

REPLAYED = (
    events.UserMessage,
    events.AssistantMessage,
    events.CellStarted,
    CellResult,
    events.TurnEnded,
)
LONGEST_LIVE_OUTPUT = 8_000  # each update replaces the last, so it sends only the end
LONGEST_TITLE = 80
PERMISSIONS: dict[str, Any] = {
    "no": "reject_once",
    "read-only": "reject_once",
    "always": "allow_always",
    "every": "allow_always",
}


class Diffs(Event):
    """A turn's changes to files, with the texts that `Agent.changed_texts` gives."""

    title: str
    texts: list[tuple[str, str | None, str]]


class Updates:
    """The updates for one run of events. With `replay`, they are a transcript's records."""

    def __init__(self, *, replay: bool = False) -> None:
        self._replay = replay
        self._code: dict[str, str] = {}
        self._cell = self._output = ""

    def of(self, event: Event, *, is_last: bool = True) -> Iterator[Any]:
        """Output is held back unless its event `is_last` of those that are waiting."""
        match event:
            case events.TextDelta(text=text):
                yield schema.AgentMessageChunk(content=_text(text))
            case events.ReasoningDelta(text=text):
                yield schema.AgentThoughtChunk(content=_text(text))
            case events.UserMessage() if self._replay:
                yield schema.UserMessageChunk(content=_text(event.text))
                for picture in _pictures(event.images):
                    yield schema.UserMessageChunk(content=picture)
            case events.AssistantMessage():
                if self._replay and event.reasoning:
                    yield schema.AgentThoughtChunk(content=_text(event.reasoning))
                if self._replay and event.text:
                    yield schema.AgentMessageChunk(content=_text(event.text))
                for call in event.calls:
                    yield self._announced(call.id, call.code)
            case events.CellStarted():
                if event.id not in self._code:
                    yield self._announced(event.id, event.code)
                self._cell, self._output = event.id, ""
                yield ToolCallProgress(tool_call_id=event.id, status="in_progress")
            case events.CellOutput(text=text):
                self._output = (self._output + text)[-LONGEST_LIVE_OUTPUT:]
                if is_last and self._cell:
                    content = self._content(self._cell, self._output)
                    yield ToolCallProgress(tool_call_id=self._cell, content=content)
            case CellResult() if event.id in self._code:
                yield self._finished(event)
            case Diffs():
                yield _changed_files(event.title, event.texts)
            case events.Notice(text=text):
                yield aside(text)
            case events.JobEnded(was_collected=False):
                yield aside(event.summary())
            case events.SkillChanged(name=name, change=change):
                yield aside(f"Skill {name}: {change}")
            case events.Retrying(reason=reason, seconds=seconds):
                yield aside(f"{reason} Trying again in {math.ceil(seconds)} s.")
            case events.TurnEnded(outcome=outcome, message=message):
                for unrun in self._code:
                    yield ToolCallProgress(tool_call_id=unrun, status="failed")
                self._code.clear()
                if message and (outcome == "limit" or self._replay):
                    yield aside(message)

    def _announced(self, cell: str, code: str) -> ToolCallStart:
        self._code[cell] = code
        lines = [line for line in map(str.strip, code.splitlines()) if line] or ["python_eval"]
        title = next((it for it in lines if not it.startswith(("import ", "from "))), lines[0])
        return ToolCallStart(
            tool_call_id=cell,
            title=title[:LONGEST_TITLE],
            kind="execute",
            status="pending",
            content=self._content(cell),
            raw_input={"code": code},
        )

    def _finished(self, result: CellResult) -> Any:
        content = self._content(result.id, result.text())
        content += [schema.ContentToolCallContent(content=it) for it in _pictures(result.images)]
        content += [
            schema.ContentToolCallContent(
                content=schema.ResourceContentBlock(name=source.title or source.url, uri=source.url)
            )
            for source in result.sources
        ]
        del self._code[result.id]
        self._cell = ""
        is_ok = result.status == "ok"
        return ToolCallProgress(
            tool_call_id=result.id, status="completed" if is_ok else "failed", content=content
        )

    def _content(self, cell: str, output: str = "") -> list[Any]:
        return [*_fenced(self._code[cell], "python"), *_fenced(output)]


def aside(text: str) -> Any:
    """What the agent itself says, apart from the model's words. It is not read as Markdown."""
    plain = re.sub(r"[\\`*\[\]<>]|(?<!\w)_", r"\\\g<0>", text)
    return schema.AgentMessageChunk(content=_text("\n\n> " + plain.replace("\n", "\n> ") + "\n\n"))


def _changed_files(title: str, texts: Iterable[tuple[str, str | None, str]]) -> ToolCallStart:
    diffs: list[Any] = [
        schema.FileEditToolCallContent(path=path, old_text=old, new_text=new)
        for path, old, new in texts
    ]
    locations = [ToolCallLocation(path=diff.path) for diff in diffs]
    return ToolCallStart(
        tool_call_id=new_id(),
        title=title,
        kind="edit",
        status="completed",
        content=diffs,
        locations=locations,
    )


def permission_request(question: Question) -> tuple[ToolCallStart, list[PermissionOption]]:
    """A question is a tool call of its own: on the cell's, it would replace the code."""
    detail = _fenced(question.detail, question.lexer)
    call = ToolCallStart(
        tool_call_id=new_id(), title=question.text, kind="other", status="pending", content=detail
    )
    return call, [
        PermissionOption(
            option_id=answer,
            name=label[:1].upper() + label[1:],
            kind=PERMISSIONS.get(answer, "allow_once"),
        )
        for answer, label in question.choices.items()
    ]


def _fenced(text: str, language: str = "") -> list[Any]:
    """Editors read content as Markdown, in which a cell's output could load a remote picture."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    block = _text(f"{fence}{language}\n{text.rstrip()}\n{fence}")
    return [schema.ContentToolCallContent(content=block)] if text else []


def _text(text: str) -> schema.TextContentBlock:
    return schema.TextContentBlock(text=text)


def _pictures(images: list[events.Image]) -> list[schema.ImageContentBlock]:
    return [schema.ImageContentBlock(data=data, mime_type=kind) for data, kind in encoded(images)]
