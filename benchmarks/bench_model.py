"""Building requests, compacting and reading streams, at the usual size and at ten times that."""

import json
import os
import time
from collections.abc import Iterator

from PIL import Image
from support.model_server import ModelServer, Reply

from agent_repl import Agent
from agent_repl.attachments import Attachment
from agent_repl.events import AssistantMessage, Call, CellResult, Record, UserMessage
from agent_repl.model.chat import Chat
from agent_repl.model.draft import Counts
from agent_repl.model.endpoint import Endpoint
from agent_repl.model.messages import Messages
from agent_repl.model.pictures import fitted
from agent_repl.model.prices import find_listing
from agent_repl.model.request_builder import RequestBuilder
from agent_repl.model.wire import Wanted
from agent_repl.providers import CUSTOM, PROVIDERS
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
    reply = Reply(
        "", ["".join(f'print("é{n:05}")\n' for n in range(kilobytes * 1000 // 17))], piece=4
    )
    with scratch(), ModelServer("Hello.", reply) as server, Agent(**server.options) as agent:
        agent.ask("Hello")
        session = agent.session
        session.transcript.append(UserMessage(text="Write it."))
        began = time.thread_time()
        list(session.model.reply(session.system_prompt, session.transcript))
        return (time.thread_time() - began) * 1000


def next_request_to_claude(steps: int) -> float:
    wire = Messages(Endpoint(PROVIDERS["anthropic"], "mock", ""), Wanted())
    history = RequestBuilder(wire, "System")
    history.update(conversation(steps))
    return median_milliseconds(lambda: wire.body(history.messages(), "conversation"))


def fitting_a_photograph(megapixels: int) -> float:
    with scratch() as folder:
        side = round((megapixels * 1e6) ** 0.5)
        Image.effect_noise((side // 8, side // 8), 60).resize((side, side)).save(folder / "a.jpg")
        return milliseconds(lambda: fitted(str(folder / "a.jpg"), "image/jpeg"))


def attaching(megabytes: int) -> float:
    """A whole turn with a file that is not text, and that must be copied for code."""
    with scratch() as folder, ModelServer(default="Seen.") as server:
        (folder / "data.bin").write_bytes(b"\xff" * megabytes * 10**6)
        with Agent(**server.options) as agent:
            agent.ask("Hello")
            return milliseconds(
                lambda: list(agent.turn("Read", [Attachment.read(folder / "data.bin")]))
            )


def share_of_uncached_price() -> float:
    """Fifty steps that grow to 70,000 tokens, on a server that keeps Claude's rules for caching."""
    step = Reply("", ("print('a row of the table ' * 280)",), "The next part.")
    with scratch() as folder, ModelServer(*[step] * 49, "Done.") as server:
        os.environ["ANTHROPIC_API_KEY"] = "for-the-scripted-server"
        with Agent(model="anthropic", provider_urls={"anthropic": server.url}) as agent:
            usages = [it.usage for it in agent.turn("Go") if isinstance(it, AssistantMessage)]
        price = find_listing(folder / "home", PROVIDERS["anthropic"].model, "anthropic").cost
        uncached = sum(price(Counts(it.input_tokens, it.output_tokens)) for it in usages)
    return sum(it.cost for it in usages) / uncached


def rows() -> Iterator[Row]:
    for measure, work, usual, unit in (
        ("Build the next request", next_request, 500, "steps"),
        ("Build the next request to Claude", next_request_to_claude, 500, "steps"),
        ("Fit a photograph", fitting_a_photograph, 5, "megapixels"),
        ("Attach a file that is not text", attaching, 10, "MB"),
        ("Build the first request after a restart", first_request, 500, "steps"),
        ("Compact and send", compaction, 500, "steps"),
        ("Read a streamed cell", streamed_cell, 10, "KB"),
    ):
        for size in (usual, 10 * usual):
            yield Row(f"{measure}, {size:,} {unit}", work(size), "ms")
    yield Row("Claude, 50 steps: cost ÷ uncached price", share_of_uncached_price(), "×", 0.2)
