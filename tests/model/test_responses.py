"""The Responses format, and moving a conversation between the formats."""

import pytest
from support.model_server import Raw, Reply, cell, error
from support.model_wire import response_events
from support.turns import Turn

from agent_repl.events import CodeDelta, ReasoningDelta, Retrying

pytestmark = pytest.mark.usefixtures("unpriced")


def events(text="", arguments=None):
    calls = [("call_x", arguments)] if arguments else []
    return list(response_events(Reply(text, reasoning="Hmm."), calls, (100, 0, 10)))


@pytest.mark.parametrize("provider", ["openai", "xai"])
def test_a_turn_is_stateless_and_its_reasoning_comes_back_in_place(server, start, provider):
    server.add(Reply("First.", ["1", "2"], "Thinking.", piece=4), "Done.")
    turn = Turn(start(provider))
    assert (turn.values, turn.answer) == (["1", "2"], "Done.")
    assert "".join(delta.text for delta in turn.of(ReasoningDelta)) == "Thinking."
    assert [(delta.index, delta.text) for delta in turn.of(CodeDelta)] == [(0, "1"), (1, "2")]
    request = server.requests[1]
    assert (request.path, request.body["store"]) == ("/v1/responses", False)
    assert request.body["tools"][0]["name"] == "python_eval"
    kinds = [item["type"] for item in request.body["input"][2:]]
    assert kinds == ["reasoning", "message", *["function_call"] * 2, *["function_call_output"] * 2]
    assert request.body["input"][2]["encrypted_content"] == "sealed"


def test_switching_in_mid_conversation_keeps_the_history_but_not_the_reasoning(
    server, start, monkeypatch
):
    monkeypatch.setenv("GROQ_API_KEY", "groq-test-key")
    monkeypatch.setenv("OPENAI_API_KEY", "openai-test-key")
    agent = start("xai")
    for number, name in enumerate(["xai", "groq", "openai", "xai"]):
        list(agent.session.model.switch(name))
        server.add(Reply("", [str(number)], f"thought {number}"), "Done.")
        agent.ask("Go.")
        assert server.requests[-1].headers["authorization"] == f"Bearer {name}-test-key"
    last = server.requests[-1]
    assert last.results == ["0", "1", "2", "3"]
    assert [f"thought {number}" in last.text for number in range(4)] == [True, False, False, True]
    assert "sealed" not in server.requests[4].text


@pytest.mark.parametrize(
    "ending",
    [
        [],
        ["[DONE]"],
        [{"type": "response.failed", "response": {"error": {"code": "server_error"}}}],
        [{"type": "error", "code": "server_error", "message": "Oops."}],
    ],
)
def test_a_stream_that_does_not_complete_is_retried_and_its_call_never_runs(server, start, ending):
    server.add(Raw(events(arguments='{"code": "1"}')[:-1] + ending), "Whole.")
    turn = Turn(start("openai"))
    assert (turn.results, turn.answer, len(turn.of(Retrying))) == ([], "Whole.", 1)


def test_an_incomplete_call_is_not_run_and_leaves_no_dangling_reasoning(server, start):
    details = {"incomplete_details": {"reason": "max_output_tokens"}}
    ending = {"type": "response.incomplete", "response": details}
    server.add(Raw([*events(arguments='{"code": "1')[:-2], ending]), "Sorry.")
    turn = Turn(start("openai"))
    assert (turn.results[0].status, turn.answer) == ("refused", "Sorry.")
    assert "sealed" not in server.requests[1].text


def test_a_server_that_sends_only_the_finished_response_is_understood(server, start):
    server.add(Raw(events(arguments='{"code": "7"}')[-1:]), Raw(events("Seven.")[-1:]))
    turn = Turn(start("xai"))
    assert (turn.values, turn.answer) == (["7"], "Seven.")


def test_a_model_without_reasoning_summaries_is_asked_without_them(server, start):
    server.add(error(400, "Your organization must be verified.", param="reasoning.summary"))
    server.add(cell("1"), "Done.")
    assert start("openai").ask("Go.") == "Done."
    assert ["reasoning" in request.body for request in server.requests] == [True, False, False]


@pytest.mark.parametrize(
    "refused",
    [
        error(400, "It could not be verified.", code="invalid_encrypted_content"),
        error(400, "Item 'fc_1' was provided without its required 'reasoning' item: 'rs_1'."),
        error(400, "Item 'rs_1' of type 'reasoning' was provided without its required following"),
    ],
)
def test_reasoning_that_is_refused_does_not_block_the_conversation(server, start, refused):
    server.add(Reply("One.", reasoning="Hmm."), refused, "Two.")
    agent = start("openai")
    assert [agent.ask("Go."), agent.ask("Go on.")] == ["One.", "Two."]
    assert ["sealed" in request.text for request in server.requests] == [False, True, False]


def test_null_fields_of_an_item_are_not_sent_back(server, start):
    stream = events("Hi.")
    stream[-1]["response"]["output"][0] |= {"content": None, "status": None}
    server.add(Raw(stream), "Done.")
    agent = start("xai")
    assert (agent.ask("One."), agent.ask("Two.")) == ("Hi.", "Done.")
    assert server.requests[1].body["input"][2].keys() == {
        *("type", "id", "summary", "encrypted_content")
    }
