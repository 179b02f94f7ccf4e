"""Conversations that outgrow the window."""

import itertools
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.cells import value
from support.model_server import Reply, cell, error
from support.model_wire import history_problem
from support.turns import Turn

from agent_repl.events import (
    AssistantMessage,
    Call,
    CellResult,
    CellStarted,
    Compaction,
    Note,
    SideRequest,
    UserMessage,
)
from agent_repl.model.chat import Chat
from agent_repl.model.endpoint import Endpoint
from agent_repl.model.request_builder import RequestBuilder
from agent_repl.model.responses import Responses
from agent_repl.model.wire import Wanted
from agent_repl.providers import CUSTOM

pytestmark = pytest.mark.usefixtures("unpriced")


def worker(steps_a_turn, code="total += 1; print('line of output ' * 40, total)"):
    """A model that runs so many cells for each message, and writes summaries when asked."""
    steps, summaries = itertools.count(1), itertools.count(1)

    def reply(request):
        if "tools" not in request.body:
            return f"Summary number {next(summaries)}."
        return cell(code) if next(steps) % (steps_a_turn + 1) else "Finished."

    return reply


def compactions(agent):
    return [record for record in agent.session.transcript.live if isinstance(record, Compaction)]


def with_tools(server):
    return [request for request in server.requests if "tools" in request.body]


@pytest.mark.parametrize("model", [None, "xai"])
def test_a_thousand_steps_and_a_restart_fit_a_small_window(server, start, model):
    server.window, server.default = 16_000, worker(19)
    for half in range(2):
        with start(model, context_window=16_000, resume=True) as agent:
            value(agent, "total = 0\ndef double(x): return 2 * x" if half == 0 else "total = 0")
            for number in range(25):
                assert agent.ask(f"Task zebra{half}x{number}") == "Finished."
                assert f"zebra{half}x{number}" in server.requests[-1].text
            assert value(agent, "double(total)") == "950"
            found = value(agent, "recall('zebra0x1')")
            made = compactions(agent)
    assert (len(with_tools(server)), server.rejected) == (1000, [])
    assert "Task zebra0x1" in found
    assert 3 < len(made) < 40


def test_one_long_turn_fits_and_keeps_its_request_whole(server, start):
    server.window, server.default = 16_000, worker(999)
    agent = start(context_window=16_000, max_steps=1000)
    value(agent, "total = 0")
    request = "Count up. " + "Mind every word of this. " * 100
    assert agent.ask(request) == "Finished."
    assert server.rejected == []
    assert all(request in sent.text for sent in with_tools(server))
    assert "Summary number" in server.requests[-1].text


def test_old_outputs_shrink_before_anything_is_summarised(server, start):
    server.default = worker(6, "print('x' * 7000)")
    agent = start(context_window=10_000)
    agent.ask("Go.")
    assert [record.summarised_until for record in compactions(agent)] == [0]
    first, *_, last = server.requests[-1].results
    assert (len(first) < 500, len(last)) == (True, 7000)
    stored = [item for item in agent.session.transcript.live if isinstance(item, CellResult)]
    assert {len(result.output) for result in stored} == {7001}


def test_each_summary_is_made_from_the_one_before_and_topic_notes_outlive_them(server, start):
    server.default = worker(0)
    agent = start(context_window=4_000)
    agent.session.transcript.append(Note(text="Old listing", topic="mine"))
    agent.session.transcript.append(Note(text="New listing", topic="mine"))
    for number in range(20):
        agent.ask(f"Message {number}. " + "words " * 200)
    summaries = [request for request in server.requests if "tools" not in request.body]
    assert "Message 0." in summaries[0].last
    assert "Summary number 1." in summaries[1].last
    last = server.requests[-1].text
    assert [text in last for text in ("New listing", "Old listing", "Message 0.")] == [1, 0, 0]
    records = agent.session.transcript.records
    assert sum(isinstance(record, SideRequest) for record in records) == len(summaries)


def test_an_overflow_teaches_the_window_and_the_turn_goes_on(server, start):
    server.window, server.default = 5_000, worker(80)
    agent = start()
    value(agent, "total = 0")
    assert agent.ask("Go.") == "Finished."
    assert len(server.rejected) == 1


def test_an_overflow_that_names_no_size_is_met_with_a_summary(server, start):
    overflow = error(400, "Too long.", code="context_length_exceeded")
    server.add("One.", overflow, "The summary.", "Two.")
    agent = start()
    agent.ask("First")
    assert agent.ask("Second") == "Two."
    assert ("The summary." in server.requests[-1].text, "One." in server.requests[-1].text) == (
        1,
        0,
    )


@pytest.mark.parametrize("options", [{"context_window": 4_000}, {}], ids=["known", "reported"])
def test_a_message_too_long_for_the_window_fails_alone(server, start, options):
    server.window, server.default = 4_000, worker(0)
    agent = start(**options)
    agent.ask("My name is Ada.")
    assert "Send less" in Turn(agent, "word " * 100_000).message
    assert compactions(agent) == []
    assert agent.ask("A short one") == "Finished."


def test_a_high_count_for_a_short_request_does_not_refuse_a_long_message(server, start):
    server.add(Reply("Hi.", usage=(1500, 0, 1)))
    server.window, server.default = 16_000, worker(0)
    agent = start(context_window=16_000)
    agent.ask("Hello")
    assert agent.ask("word " * 8000) == "Finished."


def test_a_reply_whose_results_alone_overfill_the_window_is_shrunk(server, start):
    server.window = 4_000
    server.add(cell(*["print('y' * 8000)"] * 6), "Done.")
    assert start(context_window=4_000).ask("Go.") == "Done."
    assert len(server.requests[-1].results) == 6


def test_a_failed_summary_loses_nothing(server, start):
    server.add("One.", "Two.", error(400, "No."), "The summary.", "Three.")
    agent = start(context_window=4_000)
    outcomes = [Turn(agent, f"{number} " + "words " * 700).outcome for number in range(3)]
    assert (outcomes, compactions(agent)) == (["done", "done", "failed"], [])
    server.replies.clear()
    server.default = worker(0)
    assert agent.ask("Again") == "Finished."


@pytest.mark.parametrize(
    ("model", "path", "page"),
    [
        ("vllm:mock", "/v1/models", {"data": [{"id": "mock", "max_model_len": 3000}]}),
        ("llamacpp:mock", "/props", {"default_generation_settings": {"n_ctx": 3000}}),
        (
            "lmstudio:mock",
            "/api/v0/models",
            {"data": [{"id": "mock", "loaded_context_length": 3000}]},
        ),
        ("groq:mock", "/v1/models", {"data": [{"id": "mock", "context_window": 3000}]}),
        ("ollama:mock", "/api/ps", {"models": [{"name": "mock:latest", "context_length": 3000}]}),
        (None, "/api/ps", {"models": [{"name": "mock", "context_length": 3000}]}),
    ],
)
def test_the_window_is_read_from_the_server(server, start, model, path, page):
    server.pages[path] = page
    server.window, server.default = 3_000, worker(0)
    agent = start(model, context_window=100_000 if model == "ollama:mock" else None)
    turns = [Turn(agent, "words " * 300) for _ in range(8)]
    assert (server.rejected, bool(compactions(agent))) == ([], True)
    warned = ["OLLAMA_CONTEXT_LENGTH=64000" in turn.notices for turn in turns]
    assert warned == [model == "ollama:mock"] + [False] * 7


def test_a_summary_that_comes_back_empty_handed_is_replaced_by_an_excerpt(server, start):
    server.default = lambda request: "Noted." if "tools" in request.body else Reply("", ["1"])
    agent = start(context_window=4_000)
    for number in range(4):
        agent.ask(f"My number is {number}. " + "words " * 500)
    assert "My number is 0" in compactions(agent)[0].summary


IDS = st.sampled_from("abcd")
RECORDS = st.one_of(
    st.builds(UserMessage, text=st.just("Hi")),
    st.builds(Note, text=st.just("Note"), topic=st.sampled_from([None, "keys"])),
    st.builds(CellStarted, id=IDS, code=st.just("1"), by=st.sampled_from(["user", "model"])),
    st.builds(CellResult, id=IDS, status=st.just("ok"), output=st.sampled_from(["", " ", "1"])),
    st.builds(AssistantMessage, text=st.sampled_from(["", " ", "Yes"])),
    st.sets(IDS, min_size=1).map(sorted),
    st.integers(1, 30),
)


@settings(max_examples=300)
@given(st.lists(RECORDS, max_size=30), st.sampled_from([Chat, Responses]))
def test_any_records_with_a_cut_anywhere_make_a_valid_request(drawn, kind):
    """Damaged lines can leave any record out, and move a cut between a call and its result."""
    live, reply = [], 0
    for item in drawn:
        if isinstance(item, list):
            reply += 1
            item = AssistantMessage(text="", calls=[Call(f"{id}{reply}", "1") for id in item])
        elif isinstance(item, int):
            item = Compaction(shrunk_until=item, summarised_until=min(item, len(live)), summary="S")
        elif isinstance(item, CellResult | CellStarted):
            item.id = f"{item.id[0]}{reply}"
        live.append(item)
    live.append(UserMessage(text="Last"))
    wire = kind(Endpoint(CUSTOM, "mock", ""), Wanted())
    stepwise, at_once = RequestBuilder(wire, "System"), RequestBuilder(wire, "System")
    for end in range(len(live) + 1):
        stepwise.update(live[:end])
    at_once.update(live)
    assert stepwise.messages() == at_once.messages()
    assert history_problem(json.loads(wire.body(at_once.messages(), "id"))) is None
