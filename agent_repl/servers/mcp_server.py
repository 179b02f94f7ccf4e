"""`agent-repl mcp`: serves `python_eval` to another agent, on stdin and stdout."""

import asyncio
import secrets
import sys
from contextlib import aclosing, closing, suppress
from typing import Annotated, Any

import msgspec
from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server
from msgspec import Meta, Struct

from agent_repl import __version__
from agent_repl.agent.prompt import tool_description
from agent_repl.errors import Failure
from agent_repl.events import (
    CellOutput,
    CellResult,
    Event,
    FilesChanged,
    JobEnded,
    Notice,
    SkillChanged,
    TurnEnded,
)
from agent_repl.servers.served import Asked, ServedAgent, close_on_signals, encoded
from agent_repl.settings import Amount
from agent_repl.user import Question

Context = ServerRequestContext[Any, Any]
ANSWER_TIME = 600.0  # seconds, for a question whose client may have given up without a word
ANSWER_TIME_WITH_QUEUE = 45.0  # what is left of it once another call is waiting
HEARTBEAT = 10.0  # seconds between reports of progress, which keep a client waiting
FORMS = types.ClientCapabilities(
    elicitation=types.ElicitationCapability(form=types.FormElicitationCapability())
)
SEARCH = "Find the user's saved Python skills by what they do. Call them in python_eval."


class Cell(Struct):
    """The arguments of `python_eval`."""

    code: str
    timeout: Annotated[Amount, Meta(description="Seconds, for a long job")] | None = None


class Search(Struct):
    """The arguments of `search_skills`."""

    query: Annotated[str, Meta(max_length=10_000)]
    limit: Annotated[int, Meta(ge=1, le=100)] = 10


class _Call:
    """One call of `python_eval`. Its `steps` are its questions, and then its result."""

    def __init__(self, *, may_ask: bool) -> None:
        self.may_ask = may_ask
        self.steps: asyncio.Queue[Asked | types.CallToolResult] = asyncio.Queue()
        self.asked: Asked | None = None
        self.task: asyncio.Task[None] | None = None


class Tools:
    """The tools of one agent. Calls run one at a time, each as a turn that can be undone.

    An older client is sent a question during the call. A newer one gets it as the call's result,
    and calls again with the answer: meanwhile the cell waits, in `_paused`.
    """

    def __init__(self, served: ServedAgent) -> None:
        self._served = served
        self._in_turn = asyncio.Lock()
        self._paused: dict[str, _Call] = {}
        self._description = ""

    async def list_tools(self, _context: Context, _params: object) -> types.ListToolsResult:
        self._description = self._description or await self._served.call(self._describe)
        return types.ListToolsResult(
            tools=[
                types.Tool(
                    name="python_eval", description=self._description, input_schema=_schema(Cell)
                ),
                types.Tool(
                    name="search_skills",
                    description=SEARCH,
                    input_schema=_schema(Search),
                    annotations=types.ToolAnnotations(read_only_hint=True),
                ),
            ]
        )

    async def call_tool(
        self, context: Context, params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        try:
            if params.request_state:
                return await self._follow(context, self._resumed(params))
            self._hurry_questions()
            if params.name == "python_eval":
                cell = msgspec.convert(params.arguments or {}, Cell, strict=False)
                call = _Call(may_ask=context.session.check_client_capability(FORMS))
                call.task = asyncio.create_task(self._run(cell, call))
                return await self._follow(context, call)
            if params.name == "search_skills":
                search = msgspec.convert(params.arguments or {}, Search, strict=False)
                return _text(await self._served.call(lambda: self._search(search)))
        except (Failure, msgspec.ValidationError) as error:
            return _text(str(error), is_error=True)
        raise MCPError(types.INVALID_PARAMS, "The tools are python_eval and search_skills.")

    def _describe(self) -> str:
        session = self._served.agent.session
        session.kernel.start()
        skills = [note.text for note in session.skills.briefing()]
        tools = {}
        with suppress(Failure):  # the first call reports it
            tools = session.user_tools
        parts = (tool_description(tools, session.workspace, session.keys), session.keys.listing())
        return "\n\n".join(filter(None, [*parts, *skills]))

    def _search(self, search: Search) -> str:
        session = self._served.agent.session
        finder = session.skills.finder
        lines = finder.lines(finder.search(search.query, search.limit))
        return session.keys.mask("\n".join(lines)) or "No skill fits. Write one in python_eval."

    async def _run(self, cell: Cell, call: _Call) -> None:
        events: list[Event] = []
        try:
            async with self._in_turn:
                turn = self._served.agent.call(cell.code, cell.timeout)
                async with aclosing(self._served.follow(turn)) as batches:
                    async for item in (item async for batch in batches for item in batch):
                        if isinstance(item, Event):
                            events += [item] * (not isinstance(item, CellOutput))
                        elif call.may_ask and not item.question.hidden:  # no keys in forms
                            call.steps.put_nowait(item)
                        else:
                            item.answer(None)
            call.steps.put_nowait(_result(events))
        except Exception as error:
            call.steps.put_nowait(_text(self._served.agent.session.keys.mask(str(error)), True))

    async def _follow(
        self, context: Context, call: _Call
    ) -> types.CallToolResult | types.InputRequiredResult:
        session, waited = context.session, 0.0
        try:
            while True:
                try:
                    step = await asyncio.wait_for(call.steps.get(), HEARTBEAT)
                except TimeoutError:
                    await session.report_progress(waited := waited + HEARTBEAT)
                    continue
                if not isinstance(step, Asked):
                    return step
                form = _form(step.question)
                if not session.can_send_request:
                    self._paused[state := secrets.token_hex(16)], call.asked = call, step
                    asyncio.get_running_loop().call_later(ANSWER_TIME, self._give_up, state)
                    requests: Any = {"question": types.ElicitRequest(params=form)}
                    return types.InputRequiredResult(input_requests=requests, request_state=state)
                ask = session.elicit_form(form.message, form.requested_schema, context.request_id)
                step.answer(_answer_in(await step.put(ask)))
        except BaseException:
            if call.task:
                call.task.cancel()
            raise

    def _resumed(self, params: types.CallToolRequestParams) -> _Call:
        call = self._paused.pop(params.request_state or "", None)
        if not (call and call.asked):
            raise Failure("That question is no longer open.")
        call.asked.answer(_answer_in((params.input_responses or {}).get("question")))
        return call

    def _hurry_questions(self) -> None:
        """A client that sends a new call may never come back to the question of an earlier one."""
        for state in self._paused:
            asyncio.get_running_loop().call_later(ANSWER_TIME_WITH_QUEUE, self._give_up, state)

    def _give_up(self, state: str) -> None:
        if (call := self._paused.get(state)) and call.asked:
            call.may_ask = False
            call.asked.answer(None)


def serve(options: dict[str, Any]) -> None:
    async def main() -> None:
        with closing(ServedAgent(options)) as served:
            _ = served.agent.session.transcript  # a wrong --resume is wrong usage
            close_on_signals(lambda: [served])
            tools = Tools(served)
            server = Server(
                "agent-repl",
                version=__version__,
                instructions="Sandboxed Python whose functions last, as the user's skills.",
                on_list_tools=tools.list_tools,
                on_call_tool=tools.call_tool,
            )
            async with stdio_server() as (reading, writing):
                sys.stdout = sys.stderr  # or what a tool printed would be flushed to it at exit
                await server.run(reading, writing, server.create_initialization_options())

    try:
        asyncio.run(main())
    except* BrokenPipeError:  # the client has left in mid-call
        sys.unraisablehook = lambda _: None  # the SDK's file fails again as it is finalised


def _schema(arguments: type) -> dict[str, Any]:
    schema: dict[str, Any] = msgspec.json.schema(arguments)["$defs"][arguments.__name__]
    # Not every model's provider takes `anyOf`, so an optional argument has its plain type.
    plain = {name: it.get("anyOf", [it])[0] for name, it in schema["properties"].items()}
    return {"type": "object", "properties": plain, "required": schema["required"]}


def _form(question: Question) -> types.ElicitRequestFormParams:
    answer: dict[str, Any] = {"type": "string", "title": "Answer"}
    if choices := question.choices:
        answer |= {"enum": list(choices), "enumNames": list(choices.values())}
    return types.ElicitRequestFormParams(
        message=f"{question.text}\n\n{question.detail}".strip(),
        requested_schema={
            "type": "object",
            "properties": {"answer": answer},
            "required": ["answer"],
        },
    )


def _answer_in(response: object) -> object:
    if not isinstance(response, types.ElicitResult) or response.action == "cancel":
        return None
    return (response.content or {}).get("answer") if response.action == "accept" else "no"


def _result(events: list[Event]) -> types.CallToolResult:
    lines, images, has_failed = [], [], True
    for event in events:
        match event:
            case CellResult():
                lines.append(event.text())
                lines += [f"[Source: {source.title} {source.url}]" for source in event.sources]
                images += event.images
            case JobEnded():
                lines.append(event.text())
            case SkillChanged(name=name, change=change):
                lines.append(f"[Skill {name}: {change}]")
            case FilesChanged():
                lines.append(f"[{event.text()}]")
            case Notice(text=text):
                lines.append(f"[{text}]")
            case TurnEnded(outcome=outcome, message=message):
                lines.append(message)
                has_failed = outcome != "done"
    result = _text("\n".join(filter(None, lines)), has_failed)
    result.content += [
        types.ImageContent(type="image", data=data, mime_type=kind)
        for data, kind in encoded(images)
    ]
    return result


def _text(text: str, is_error: bool = False) -> types.CallToolResult:
    content = types.TextContent(type="text", text=text)
    return types.CallToolResult(content=[content], is_error=is_error)
