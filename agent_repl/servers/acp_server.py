"""`agent-repl acp`: serves an editor over the Agent Client Protocol, on stdin and stdout."""

import asyncio
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import aclosing, closing, contextmanager, suppress
from datetime import UTC, datetime
from itertools import islice
from typing import Any, Literal

import acp
import msgspec
from acp import RequestError, schema

from agent_repl import __version__
from agent_repl.agent import Agent, Events
from agent_repl.errors import Failure, UsageError
from agent_repl.events import FilesChanged, TurnEnded, TurnOutcome, TurnStarted
from agent_repl.servers.acp_commands import available, is_command, run_command
from agent_repl.servers.acp_inputs import message_in, server_entries
from agent_repl.servers.acp_updates import (
    REPLAYED,
    Diffs,
    Updates,
    aside,
    permission_request,
)
from agent_repl.servers.served import Asked, ServedAgent, close_on_signals
from agent_repl.settings import load_settings

LONGEST_REQUEST = 2**28
MOST_DIFFS = 50
PAGE = 50  # conversations
PAUSE = 0.02  # seconds in which more events gather, so that a flood makes few updates
INVALID_PARAMS, INTERNAL_ERROR = -32602, -32603
STOP_REASONS: dict[TurnOutcome, Literal["end_turn", "max_turn_requests", "cancelled"]] = {
    "done": "end_turn",
    "limit": "max_turn_requests",
    "interrupted": "cancelled",
}


class EditorAgent:
    """The protocol's agent. Each of its sessions is a conversation, and has that one's id."""

    def __init__(self, options: dict[str, Any]) -> None:
        self._options = options
        self.sessions: dict[str, ServedAgent] = {}
        self._offers: dict[str, asyncio.Task[None]] = {}

    def on_connect(self, editor: acp.Client) -> None:
        self._editor = editor

    async def initialize(self, **_request: Any) -> schema.InitializeResponse:
        return schema.InitializeResponse(
            protocol_version=acp.PROTOCOL_VERSION,
            agent_info=schema.Implementation(name="agent-repl", version=__version__),
            auth_methods=[],
            agent_capabilities=schema.AgentCapabilities(
                load_session=True,
                prompt_capabilities=schema.PromptCapabilities(image=True, embedded_context=True),
                mcp_capabilities=schema.McpCapabilities(http=True, sse=True),
                session_capabilities=schema.SessionCapabilities(
                    list=schema.SessionListCapabilities(), close=schema.SessionCloseCapabilities()
                ),
            ),
        )

    async def new_session(
        self, cwd: str, mcp_servers: Any = None, **_rest: Any
    ) -> schema.NewSessionResponse:
        served = await self._open(cwd, mcp_servers, resume=False)
        self.sessions[session_id := served.agent.session.transcript.header.id] = served
        self._offer_commands(session_id)
        return schema.NewSessionResponse(session_id=session_id)

    async def load_session(
        self, cwd: str, session_id: str, mcp_servers: Any = None, **_rest: Any
    ) -> schema.LoadSessionResponse:
        if not session_id:
            raise RequestError.session_not_found(session_id)
        await self.close_session(session_id)
        served = self.sessions[session_id] = await self._open(cwd, mcp_servers, resume=session_id)
        updates, session = Updates(replay=True), served.agent.session
        for record in list(session.transcript.live):
            if not isinstance(record, REPLAYED):
                continue
            masked = session.keys.mask_data(msgspec.to_builtins(record))  # keys stored since
            for update in updates.of(msgspec.convert(masked, type(record))):
                await self._editor.session_update(session_id, update)
        self._offer_commands(session_id)
        return schema.LoadSessionResponse()

    async def list_sessions(
        self, cwd: str | None = None, cursor: str | None = None, **_rest: Any
    ) -> schema.ListSessionsResponse:
        start = int(cursor) if cursor and cursor.isdecimal() else 0

        def listed() -> Iterator[schema.SessionInfo]:
            for entry in served.agent.conversations.summaries():
                if isinstance(entry, Failure) or not entry.title:
                    continue
                folder = entry.header.folder
                if folder == served.agent.session.folder if cwd else os.path.isabs(folder):
                    used = datetime.fromtimestamp(entry.last_used, UTC).isoformat()
                    yield schema.SessionInfo(
                        session_id=entry.header.id,
                        cwd=cwd or folder,
                        title=entry.title,
                        updated_at=used,
                    )

        with _as_request_error():
            served = ServedAgent({"workspace": cwd} | self._options)
            try:
                page = await served.call(lambda: list(islice(listed(), start, start + PAGE)))
            finally:
                served.close()
        more = str(start + PAGE) if len(page) == PAGE else None
        return schema.ListSessionsResponse(sessions=page, next_cursor=more)

    async def close_session(self, session_id: str, **_rest: Any) -> schema.CloseSessionResponse:
        if served := self.sessions.pop(session_id, None):
            await asyncio.to_thread(served.close)
        return schema.CloseSessionResponse()

    async def prompt(self, session_id: str, prompt: Any, **_rest: Any) -> schema.PromptResponse:
        if not (served := self.sessions.get(session_id)):
            raise RequestError.session_not_found(session_id)
        with _as_request_error():
            if served.is_busy:
                raise UsageError("This conversation is in the middle of a turn. Cancel it first.")
            text, attached = message_in(prompt, served.agent.session.writable_folders)
            if is_command(text):
                told = await served.call(lambda: run_command(served.agent, text))
                await self._editor.session_update(session_id, aside(told))
                return schema.PromptResponse(stop_reason="end_turn")
            ended = await self._show(
                session_id, served, served.agent.with_jobs(served.agent.turn(text, attached))
            )
            if ended.outcome == "failed":
                raise Failure(ended.message)
        return schema.PromptResponse(stop_reason=STOP_REASONS[ended.outcome])

    async def cancel(self, session_id: str, **_rest: Any) -> None:
        if served := self.sessions.get(session_id):
            served.cancel()

    def _offer_commands(self, session_id: str) -> None:
        async def offer() -> None:
            await asyncio.sleep(PAUSE)  # the editor must first get the answer that has the id
            with suppress(ConnectionError):
                await self._editor.session_update(session_id, available())

        self._offers[session_id] = asyncio.create_task(offer())

    async def _open(self, cwd: str, servers: Any, resume: str | bool) -> ServedAgent:
        with _as_request_error():
            if not os.path.isabs(cwd):
                raise UsageError("cwd must be an absolute path.")
            options = {"workspace": cwd} | self._options
            entries = server_entries(servers or []) | load_settings(**options).mcp_servers
            served = ServedAgent(options | {"mcp_servers": entries, "resume": resume})
            try:
                await served.call(lambda: served.agent.session.transcript)
                await served.call(served.agent.session.kernel.start)
            except BaseException:
                served.close()
                raise
        return served

    async def _show(self, session_id: str, served: ServedAgent, turn: Events) -> TurnEnded:
        updates, has_begun = Updates(), False
        ended = TurnEnded(outcome="interrupted")
        async with aclosing(served.follow(_with_diffs(turn, served.agent))) as batches:
            async for batch in batches:
                for item in batch:
                    if isinstance(item, Asked):
                        # Before the turn begins, the question is whether something is a key. An
                        # editor that rejects all requests would say no, and the model would get it.
                        if has_begun and item.question.choices:
                            await self._ask(session_id, item)
                        item.answer(None)
                        continue
                    has_begun |= isinstance(item, TurnStarted)
                    ended = item if isinstance(item, TurnEnded) else ended
                    for update in updates.of(item, is_last=item is batch[-1]):
                        await self._editor.session_update(session_id, update)
                await asyncio.sleep(PAUSE)
        return ended

    async def _ask(self, session_id: str, asked: Asked) -> None:
        call, options = permission_request(asked.question)
        await self._editor.session_update(session_id, call)
        subject = schema.ToolCallUpdate(**call.model_dump(exclude={"session_update"}))
        response = await asked.put(self._editor.request_permission(session_id, subject, options))
        answer = getattr(response.outcome, "option_id", None) if response else None
        asked.answer(answer)
        is_allowed = any(it.option_id == answer and "allow" in it.kind for it in options)
        update = schema.ToolCallProgress(
            tool_call_id=call.tool_call_id, status="completed" if is_allowed else "failed"
        )
        await self._editor.session_update(session_id, update)


def serve(options: dict[str, Any]) -> None:
    async def main() -> None:
        reader, writer = await acp.stdio_streams(LONGEST_REQUEST)
        # Those are copies. What a user's tool reads or prints must not touch the protocol.
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        agent: Any = EditorAgent(options)
        close_on_signals(agent.sessions.values)
        try:
            await acp.run_agent(agent, writer, reader)
        finally:
            for served in agent.sessions.values():
                served.close()

    load_settings(**options)  # a wrong setting is reported at once
    for stream in (sys.stdin, sys.stdout):
        mode = os.fstat(stream.fileno()).st_mode
        if not (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)):
            raise UsageError("acp is for an editor to start, with pipes for stdin and stdout.")
    asyncio.run(main())


def _with_diffs(turns: Events, agent: Agent) -> Events:
    """The texts are read as each turn ends, since a job may lead to another."""
    with closing(turns):
        for event in turns:
            if isinstance(event, FilesChanged):
                event = Diffs(title=event.text(), texts=[])
                with suppress(Failure):
                    event.texts = agent.changed_texts(MOST_DIFFS)
            yield event


@contextmanager
def _as_request_error() -> Iterator[None]:
    """Editors show an error's message, so the reason goes there."""
    try:
        yield
    except Failure as error:
        code = INVALID_PARAMS if isinstance(error, UsageError) else INTERNAL_ERROR
        raise RequestError(code, str(error)) from None
