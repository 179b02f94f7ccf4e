"""Building requests, compacting and reading streams, at the usual size and at ten times that."""

import json
import time
from collections.abc import Iterator

from support.model_server import ModelServer, Reply

from agent_repl import Agent
from agent_repl.events import AssistantMessage, Call, CellResult, Record, UserMessage
from agent_repl.model.chat import Chat
from agent_repl.model.endpoint import Endpoint
from agent_repl.model.request_builder import RequestBuilder
from agent_repl.model.wire import Wanted
from agent_repl.providers import CUSTOM
from benchmarks.measure import Row, median_milliseconds, milliseconds, scratch

WIRE = Chat(Endpoint(CUSTOM, "mock", ""), Wanted())


def step(number: int) -> list[Record]:
    call = Call(f"call_{number}", f"total += {number}\nprint(describe(total))")
    result = CellResult(id=call.id, status="ok", output="a line of output\n" * 12)
    return [AssistantMessage(text="", calls=[call]), result]


def conversation(steps: int) -> list[Record]:
    records: list[Record] = []
    for number in range(steps):
        if number % 10 == 0:
            records.append(UserMessage(text=f"Do task {number}."))
        records += step(number)
    return records


def request(history: RequestBuilder, live: list[Record]) -> bytes:
    history.update(live)
    return WIRE.body(history.messages(), "conversation")


def next_request(steps: int) -> float:
    live, history = conversation(steps), RequestBuilder(WIRE, "System")
    request(history, live)

    def one_more() -> None:
        live.extend(step(len(live)))
        request(history, live)

    return median_milliseconds(one_more)


def first_request(steps: int) -> float:
    live = conversation(steps)
    return median_milliseconds(lambda: request(RequestBuilder(WIRE, "System"), live), runs=5)


def compaction(steps: int) -> float:
    """The window is just too small for the conversation. The summaries take no time."""
    with scratch(), ModelServer(default="A summary.", check=False) as server:
        with Agent(**server.options, context_window=steps * 100) as agent:
            session = agent.session
            agent.ask("Hello")
            for record in conversation(steps):
                session.transcript.append(record)
            took = milliseconds(lambda: list(session.model.reply("System", session.transcript)))
        assert "A summary." in json.dumps(server.requests[-1].messages[1])
        return took


def streamed_cell(kilobytes: int) -> float:
    """CPU time of the thread that reads it, in pieces of about a token."""
    reply = Reply("", ['print("é")\n' * (kilobytes * 1000 // 12)], piece=4)
    with scratch(), ModelServer("Hello.", reply) as server, Agent(**server.options) as agent:
        agent.ask("Hello")
        session = agent.session
        session.transcript.append(UserMessage(text="Write it."))
        began = time.thread_time()
        list(session.model.reply(session.system_prompt, session.transcript))
        return (time.thread_time() - began) * 1000


def rows() -> Iterator[Row]:
    for measure, work, usual, unit in (
        ("Build the next request", next_request, 500, "steps"),
        ("Build the first request after a restart", first_request, 500, "steps"),
        ("Compact and send", compaction, 500, "steps"),
        ("Read a streamed cell", streamed_cell, 10, "KB"),
    ):
        for size in (usual, 10 * usual):
            yield Row(f"{measure}, {size:,} {unit}", work(size), "ms")
