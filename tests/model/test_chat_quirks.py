"""The liberties that Chat Completions servers take, and what they demand in return."""

import json
import socket
from contextlib import suppress

import pytest
from support.model_server import Http, Raw, Reply, cell, error
from support.model_wire import chunk
from support.turns import Turn

from agent_repl.events import CodeDelta, ReasoningDelta, Retrying, TextDelta
from agent_repl.model.endpoint import Endpoint
from agent_repl.model.local.engine import Engine
from agent_repl.providers import LOCAL

pytestmark = pytest.mark.usefixtures("unpriced")


def call(arguments=None, name="python_eval", **fields):
    function = {"name": name, "arguments": arguments}
    return chunk(tool_calls=[{"function": function, **fields}])


def code(source):
    return json.dumps({"code": source})


def stream(*chunks, finish="stop"):
    return Raw([*chunks, chunk(finish), "[DONE]"])


def test_text_reasoning_and_code_stream_before_the_reply(server, start):
    server.add(Reply("Let me see.", ["'é😀' * 2\n"], "Hmm, so.", piece=3), "Done.")
    turn = Turn(start())
    assert "".join(delta.text for delta in turn.of(CodeDelta)) == "'é😀' * 2\n"
    assert "".join(delta.text for delta in turn.of(ReasoningDelta)) == "Hmm, so."
    assert "".join(delta.text for delta in turn.of(TextDelta)) == "Let me see.Done."
    assert server.requests[1].results == ["'é😀é😀'"]


def test_the_request_has_one_tool_one_system_message_and_no_sampling_options(server, start):
    server.add("Hi.")
    start(system="Be brief.").ask("Hello")
    body = server.requests[0].body
    assert set(body) == {"model", "stream", "stream_options", "tools", "messages"}
    assert [tool["function"]["name"] for tool in body["tools"]] == ["python_eval"]
    assert [message["role"] for message in body["messages"]] == ["system", "user"]


@pytest.mark.parametrize(
    "chunks",
    [
        [call(code("1"), id="a"), call(code("2"), id="b")],
        [call(code("1"), id="a", index=0), call(code("2"), id="b", index=0)],
        [call('{"code', id="a"), call('": "1"}', None), call(code("2"), id="b")],
        [call(code("1")), call(code("2"))],
        [call(code("1"), id="same", index=0), call(code("2"), id="same", index=1)],
        [call({"code": "1"}, id="a", index=0), call({"code": "2"}, id="b", index=1)],
        [
            call('{"code"', id="a", index=0),
            call('{"code"', id="b", index=1),
            call(':"1"}', None, index=0),
            call(':"2"}', None, index=1),
        ],
    ],
    ids=["no index", "index 0", "neither", "no ids", "one id", "objects", "interleaved"],
)
def test_calls_are_told_apart_and_run_although_the_reply_ends_in_stop(server, start, chunks):
    server.add(stream(*chunks), "Done.")
    turn = Turn(start())
    assert (turn.values, turn.answer) == (["1", "2"], "Done.")


def test_an_id_reused_across_replies_and_a_restart_is_replaced(server, start):
    server.add(*[stream(call(code("1"), id="call_0", index=0))] * 2, "Done.")
    first = start()
    first.ask("Go.")
    first.close()
    server.add(stream(call(code("2"), id="call_0", index=0)), "Again.")
    assert start(resume=True).ask("Go.") == "Again."
    assert server.requests[-1].results == ["1", "1", "2"]


@pytest.mark.parametrize(
    "ending",
    [["[DONE]"], [chunk("stop")], [chunk("tool_calls"), chunk("stop"), "[DONE]"]],
    ids=["no reason", "no closing mark", "two reasons"],
)
def test_any_sign_of_an_ending_will_do(server, start, ending):
    server.add(Raw([call(code("1"), id="a", index=0), *ending]), "Done.")
    assert Turn(start()).values == ["1"]


def test_empty_choices_null_deltas_and_content_lists_are_tolerated(server, start):
    parts = [{"type": "text", "text": "Hel"}, {"type": "text", "text": "lo."}]
    odd = [{"choices": []}, {"choices": None}, {"choices": [{"delta": None}]}, {}]
    server.add(stream(*odd, chunk(content=None, tool_calls=None), chunk(content=parts)))
    assert start().ask("Hi") == "Hello."


@pytest.mark.parametrize("arguments", ["", "{}", '{"code": "open(1', "[]", '{"code": 5}'])
def test_a_call_with_broken_arguments_is_not_run_and_history_stays_valid(server, start, arguments):
    server.add(stream(call(arguments, id="a", index=0)), "Sorry.")
    turn = Turn(start())
    assert (turn.results[0].status, turn.answer) == ("refused", "Sorry.")
    assert "empty or broken" in server.requests[1].last
    assert server.requests[1].messages[2]["tool_calls"][0]["function"]["arguments"] == "{}"


def test_a_call_stopped_by_the_output_limit_is_not_run_even_if_its_json_was_closed(server, start):
    chunks = call(code("1"), id="a", index=0), call(code("delete_all"), id="b", index=1)
    server.add(stream(*chunks, finish="length"), "Sorry.")
    assert [result.status for result in Turn(start()).results] == ["ok", "refused"]
    assert "cut off" in server.requests[1].last


def test_a_call_of_another_tool_is_not_run(server, start):
    server.add(stream(call(code("1"), "bash", id="a", index=0)), "Sorry.")
    assert Turn(start()).results[0].status == "refused"
    assert "no tool 'bash'" in server.requests[1].last


@pytest.mark.parametrize(("reason", "words"), [("length", "cut off"), ("content_filter", "filter")])
def test_an_unfinished_answer_fails_the_turn_but_is_kept(server, start, reason, words):
    server.add(stream(chunk(content="The first half"), finish=reason), "The rest.")
    agent = start()
    turn = Turn(agent)
    assert (turn.outcome, turn.replies) == ("failed", [])
    assert words in turn.message
    assert agent.ask("Go on.") == "The rest."
    assert "The first half" in server.requests[1].text


GROQ = {
    "message": "Failed to call a function.",
    "code": "tool_use_failed",
    "failed_generation": "x",
}


@pytest.mark.parametrize("failure", [Http(400, {"error": GROQ}), Raw([{"error": GROQ}])])
def test_the_model_tries_again_after_groq_cannot_parse_its_call(server, start, failure):
    server.add(failure, cell("1"), "Done.")
    assert Turn(start("groq")).answer == "Done."
    assert "could not read the model's call" in server.requests[1].last


def demands_reasoning(request):
    replies = [message for message in request.messages if message["role"] == "assistant"]
    if any("reasoning_content" not in message for message in replies):
        return error(400, "The reasoning_content must be passed back.")
    return Reply("Fine.", reasoning="secret thought")


def test_reasoning_goes_back_after_a_restart_and_only_to_its_provider(server, start):
    server.add(Reply("", ["1"], "first thought"), demands_reasoning)
    first = start("deepseek")
    first.ask("One")
    first.close()

    server.add("From Groq.")
    second = start("groq", resume=True)
    second.ask("Two")
    second.close()
    assert "thought" not in server.requests[-1].text
    assert "reasoning" not in server.requests[-1].text

    server.add(demands_reasoning)
    assert start("deepseek", resume=True).ask("Three") == "Fine."
    replies = [item for item in server.requests[-1].messages if item["role"] == "assistant"]
    assert [item["reasoning_content"] for item in replies] == [
        "first thought",
        "secret thought",
        "",
    ]


def test_reasoning_goes_back_to_the_same_base_url_and_to_no_other(server, start):
    server.add(Reply("One.", reasoning="private"), "Two.", "Three.")
    for url in (server.url, server.url, server.url.replace("/v1", "/other")):
        with start(resume=True, base_url=url) as agent:
            agent.ask("Go.")
    assert ["private" in request.text for request in server.requests] == [False, True, False]


def test_geminis_signature_goes_back_unchanged_even_from_a_delta_of_its_own(server, start):
    signature = {"google": {"thought_signature": "c2ln"}}
    own_delta = chunk(tool_calls=[{"extra_content": signature}])
    server.add(stream(call(code("1"), id="a"), own_delta, call(code("2"), id="b")), "Done.")
    start("gemini").ask("Go.")
    calls = server.requests[1].messages[2]["tool_calls"]
    assert [made.get("extra_content") for made in calls] == [signature, None]


def test_openrouters_reasoning_details_go_back_whole_and_in_order(server, start):
    details = [
        {"type": "reasoning.text", "index": 0, "text": "Let me "},
        {"type": "reasoning.text", "index": 0, "text": "think."},
        {"type": "reasoning.text", "index": 0, "signature": "sig"},
        {"type": "reasoning.encrypted", "index": 1, "data": "abc"},
    ]
    deltas = [chunk(reasoning=item.get("text"), reasoning_details=[item]) for item in details]
    server.add(stream(*deltas, call(code("1"), id="a", index=0)), "Done.")
    assert Turn(start("openrouter")).replies[0].reasoning == "Let me think."
    assert server.requests[1].messages[2]["reasoning_details"] == [
        {"type": "reasoning.text", "index": 0, "text": "Let me think.", "signature": "sig"},
        details[3],
    ]


def test_reasoning_left_in_the_text_is_not_part_of_the_answer(server, start):
    server.add("<think>\nHmm.\n</think>\n\nThe tag is </think>.")
    reply = Turn(start()).replies[0]
    assert (reply.reasoning, reply.text) == ("Hmm.", "The tag is </think>.")


@pytest.mark.parametrize("piece", [8, 9, 10, 1000])
def test_reasoning_left_in_the_text_streams_as_reasoning(server, start, piece):
    server.add(Reply("\n<think>Is 1 < 2? It is.</think>Yes, as <think> says.", piece=piece))
    turn = Turn(start())
    shown = ["".join(delta.text for delta in turn.of(kind)) for kind in (ReasoningDelta, TextDelta)]
    assert shown == ["Is 1 < 2? It is.", "Yes, as <think> says."]


def test_a_closing_tag_for_the_templates_empty_thought_is_no_part_of_the_answer(server, start):
    server.add(cell("1", text="</think>\n"), "\n</think>\n\nOne.")
    turn = Turn(start())
    assert (turn.answer, server.requests[1].messages[2]["content"]) == ("One.", None)
    assert "".join(delta.text for delta in turn.of(TextDelta)).strip() == "One."


def test_the_engines_reply_ends_where_a_second_call_begins(server, start, monkeypatch, tmp_path):
    def serve(engine):
        engine.endpoint = Endpoint(LOCAL, "small", server.url, "key", "the engine")
        yield from ()

    monkeypatch.setattr(Engine, "start", serve)
    (model := tmp_path / "small.gguf").touch()
    server.add(cell("6 * 7", "'a guess'"), "42.")
    turn = Turn(start(f"local:{model}"))
    assert server.requests[0].body["parallel_tool_calls"] is False
    assert [delta.text for delta in turn.of(CodeDelta)] == ["6 * 7"]
    assert (turn.answer, server.requests[1].results) == ("42.", ["42"])


def test_a_kept_connection_that_the_server_closes_is_replaced_with_no_retry(server, start):
    def hang_up(_request):
        for connection in server.connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        return "Never sent."

    server.add(cell("1"), hang_up, "Done.")
    turn = Turn(start())
    assert (turn.answer, turn.of(Retrying), len(server.requests)) == ("Done.", [], 3)


def test_blank_content_is_never_sent(server, start):
    server.add(cell("print(' ')", text="\n\n"), Reply(" \n"), "Done.")
    turn = Turn(start())
    assert (turn.answer, server.rejected) == ("Done.", [])
    assert server.requests[-1].messages[2]["content"] is None
    assert "empty reply" in turn.of(Retrying)[0].reason


def test_the_last_of_several_usage_reports_counts_and_a_missing_one_is_estimated(server, start):
    totals = [{"usage": {"prompt_tokens": 700, "completion_tokens": count}} for count in (1, 9)]
    server.add(stream(chunk(content="A.") | totals[0], totals[1]), stream(chunk(content="B" * 350)))
    agent = start()
    counted, estimated = (Turn(agent).replies[0].usage for _ in range(2))
    assert (counted.input_tokens, counted.output_tokens) == (700, 9)
    assert estimated.input_tokens > 200
    assert estimated.output_tokens == 100


def test_a_parameter_that_the_server_refuses_is_dropped(server, start):
    server.add(error(400, "Unknown field: stream_options"), "Hi.")
    assert start().ask("Hello") == "Hi."
    assert "stream_options" not in server.requests[1].body


def test_surrogates_in_either_direction_break_nothing(server, start):
    halves = [chunk(content=text) for text in ("\ud83d", "\ude00 and \ud83d")]
    server.add(stream(*halves, chunk(reasoning_details=[{"data": "\udc00"}])), "Fine.")
    agent = start(system="odd \udcff")
    assert agent.ask("odd \udcff") == "😀 and \ufffd"
    assert agent.ask("More") == "Fine."


@pytest.mark.parametrize(
    "text",
    [
        '<tool_call>[{"name": "python_eval", "arguments": {"code": "6 * 7"}}]</tool_call>',
        'I will run it.\n```json\n{"name": "python_eval", "parameters": {"code": "6 * 7"}}\n```',
        '{"type": "function", "name": "python_eval", "arguments": {"code": "6 * 7"',
        'python_eval(code="6 * 7")',
        "<function=python_eval>\n<parameter=code>6 * 7</parameter>\n</function>",
    ],
)
def test_a_call_written_as_text_is_not_an_answer_and_the_model_is_told(server, start, text):
    server.add(text, cell("6 * 7"), "42")
    turn = Turn(start())
    assert [result.status for result in turn.results] == ["refused", "ok"]
    assert "wrote this call as text" in server.requests[1].last


@pytest.mark.parametrize(
    "text",
    [
        "I have one tool, python_eval(code), which runs Python.",
        'For example:\n\n{"name": "python_eval", "arguments": {"code": "1"}}\n\nThat is all.',
        "```python\ndef f():\n    return 1\n```",
    ],
)
def test_talk_about_calls_is_an_answer(server, start, text):
    server.add(text)
    assert start().ask("How do you work?") == text


def test_a_model_that_cannot_make_calls_is_given_up_on(server, start):
    server.default = 'python_eval(code="1")'
    turn = Turn(start())
    assert (turn.outcome, len(server.requests)) == ("failed", 4)
    assert "may not support tools" in turn.message
