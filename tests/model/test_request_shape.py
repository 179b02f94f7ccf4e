"""Effort, output limits, custom addresses and pictures, as each provider wants them."""

import base64
import io
import os
import re

import pytest
from PIL import Image
from support.command import agent_repl
from support.model_server import Http, Raw, Reply, cell, error
from support.model_wire import chunk
from support.turns import Turn

from agent_repl.attachments import Attachment
from agent_repl.errors import UsageError
from agent_repl.model import repetition

NO_TOOLS = error(400, "Function tools with reasoning_effort are not supported", param="effort")


@pytest.mark.parametrize(
    ("model", "effort", "wanted"),
    [
        ("openai", "xhigh", {"reasoning": {"summary": "auto", "effort": "xhigh"}}),
        ("xai", "max", {"reasoning": {"effort": "high"}, "max_output_tokens": 5000}),
        ("anthropic", "minimal", {"output_config": {"effort": "low"}, "max_tokens": 5000}),
        ("anthropic", "none", {"thinking": {"type": "disabled"}}),
        ("openrouter", "max", {"reasoning": {"effort": "xhigh"}, "max_tokens": 5000}),
        ("gemini", "low", {"reasoning_effort": "low"}),
        ("groq", "minimal", {"reasoning_effort": "low"}),
        ("deepseek", "none", {"thinking": {"type": "disabled"}}),
        ("vllm:mock", "none", {"chat_template_kwargs": {"enable_thinking": False}}),
        (None, "high", {"reasoning_effort": "high", "max_tokens": 5000}),
    ],
)
def test_effort_and_the_limit_are_mapped(server, start, unpriced, model, effort, wanted):
    server.add("One.", "Two.")
    start(model, effort=effort, max_output_tokens=5000).ask("Hi")
    assert wanted.items() <= server.requests[0].body.items()
    start(model).ask("Hi")
    assert not re.search(r'effort|"disabled"|enable_thinking', server.requests[1].text)


def test_the_effort_changes_in_mid_conversation(server):
    server.add("One.", "Two.", "Three.")
    lines = "hi\n/effort high\nhi\n/effort default\nhi\n/effort hard\n"
    done = agent_repl(*server.flags, "--effort", "low", input=lines)
    assert [it.body.get("reasoning_effort") for it in server.requests] == ["low", "high", None]
    assert "minimal" in done.stdout + done.stderr
    assert "the levels are none, minimal" in agent_repl("--effort", "hard", "-p", "hi").stderr


def test_a_refused_effort_is_told_of_and_the_limit_is_never_dropped(server, start):
    server.add(
        error(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."),
        error(400, "This model does not support parameter reasoning_effort."),
        "Hello.",
    )
    assert "refuses the effort low" in Turn(start(effort="low", max_output_tokens=90)).notices
    assert server.requests[-1].body["max_completion_tokens"] == 90


def test_openrouter_is_given_a_limit_that_the_balance_can_pay(server, start, unpriced):
    poor = "You requested up to 32000 tokens, but can only afford {}."
    server.add(error(402, poor.format(9000)), "Hello.", error(402, poor.format(12)))
    agent = start("openrouter")
    assert "only 9,000 tokens" in Turn(agent).notices
    assert [it.body["max_tokens"] for it in server.requests] == [32_000, 9_000]
    assert "no credit" in Turn(agent).message


def test_a_server_that_refuses_tools_with_reasoning_is_asked_in_responses(server, start):
    server.add(NO_TOOLS, Reply("", ("6 * 7",), "Hm."), "42.")
    assert Turn(start()).answer == "42."
    assert [it.wire for it in server.requests] == ["chat", "responses", "responses"]
    assert "sealed" in server.requests[-1].text
    assert not any('"none"' in it.text for it in server.requests)


@pytest.mark.parametrize("wire", ["responses", "messages"])
def test_an_address_names_its_format_and_keeps_it_after_a_switch(server, start, monkeypatch, wire):
    monkeypatch.setenv("AGENT_REPL_API_KEY", "gateway-key")
    server.add("One.", "Two.")
    agent = start(base_url=f"{server.url}/{wire}?api-version=2026-11-01-preview")
    agent.ask("Hi")
    list(agent.switch_model("other"))
    agent.start_conversation()
    agent.ask("Hi")
    assert {it.path for it in server.requests} == {f"/v1/{wire}?api-version=2026-11-01-preview"}
    header = "api-key" if wire == "responses" else "authorization"
    assert server.requests[1].headers[header].endswith("gateway-key")


@pytest.mark.parametrize("typed", ["antropic:claude-x", "opnai", "Gemeni:flash"])
def test_a_mistyped_provider_is_not_taken_for_a_model(server, start, typed):
    agent = start()
    with pytest.raises(UsageError, match=r"Did you mean (anthropic:claude-x|openai|gemini:flash)"):
        list(agent.switch_model(typed))
    server.pages["/v1/models"] = {"data": [{"id": "llama3:latest"}]}
    list(agent.switch_model("llama3"))
    assert agent.settings.model == "llama3"


def picture(kind, size, *, noisy=False):
    pixels = os.urandom(size[0] * size[1] * 3) if noisy else bytes(size[0] * size[1] * 3)
    Image.frombytes("RGB", size, pixels).save(saved := io.BytesIO(), kind)
    return Attachment(f"picture.{kind}", saved.getvalue())


def pictures_sent(request):
    found = re.findall(r"data:image/\w+;base64,([^\"]+)", request.text)
    return [base64.b64decode(it) for it in found]


def test_pictures_are_scaled_and_converted_and_small_ones_are_left(server, start):
    small = picture("png", (40, 30))
    others = [picture("png", (1700, 1700), noisy=True), picture("png", (1200, 9000))]
    server.add("Seen.")
    Turn(start("xai"), "Look", [small, *others, picture("gif", (8, 8)), picture("webp", (9, 9))])
    sent = pictures_sent(server.requests[0])
    assert (sent[0], max(map(len, sent)) <= 1_500_000) == (small.data, True)
    assert [(it.format, it.size) for it in map(Image.open, map(io.BytesIO, sent[1:]))] == [
        ("JPEG", (1700, 1700)),
        ("PNG", (267, 2000)),
        ("PNG", (8, 8)),
        ("PNG", (9, 9)),
    ]


def test_a_refusal_costs_that_picture_alone(server, start):
    first, bad, third, later = (picture("png", (side, side)) for side in (1, 2, 3, 4))
    server.default = lambda it: (
        error(400, "Could not process image") if bad.data in pictures_sent(it) else "Seen."
    )
    agent = start()
    assert "without that picture" in Turn(agent, "Look", [first, bad, third]).notices
    assert Turn(agent, "And this", [later]).notices == ""
    assert pictures_sent(server.requests[-1]) == [first.data, third.data, later.data]


def test_with_too_many_pictures_the_older_ones_go(server, start):
    shown = [picture("png", (side, side)) for side in range(1, 7)]
    too_many = error(400, "Too much media: 0 document pages + 5 images > 4")
    server.default = lambda it: too_many if len(pictures_sent(it)) > 4 else "Seen."
    agent = start()
    notices = [Turn(agent, "Look", [it]).notices for it in shown]
    assert pictures_sent(server.requests[-1]) == [it.data for it in shown[3:]]
    assert ["older pictures" in it for it in notices] == [False] * 4 + [True, False]


def test_a_fault_that_only_mentions_an_image_costs_no_picture(server, start):
    shown, agent = picture("png", (2, 2)), start()
    server.add(Http(502, '<html><div style="background-image: none">Bad gateway</div>'), "Seen.")
    assert Turn(agent, "Look", [shown]).answer == "Seen."
    assert pictures_sent(server.requests[-1]) == [shown.data]
    server.add(*[error(400, "The worker's image is being rebuilt")] * 2, "Seen.")
    assert [Turn(agent).outcome, Turn(agent).outcome] == ["failed", "done"]
    assert pictures_sent(server.requests[-1]) == [shown.data]


@pytest.mark.parametrize("model", ["mock", "Devstral-Small"])
def test_a_server_that_wants_a_reply_after_each_result_still_gets_the_picture(server, start, model):
    def mistral(request):
        roles = " ".join(message["role"] for message in request.messages)
        refusal = error(400, "Unexpected role 'user' after role 'tool'")
        return refusal if "tool user" in roles else "Seen."

    server.add(cell("from PIL import Image\nshow(Image.new('RGB', (3, 3)))"))
    server.default = mistral
    agent = start()
    list(agent.switch_model(model))
    assert Turn(agent).answer == "Seen."
    assert len(pictures_sent(server.requests[-1])) == 1
    assert len(server.requests) == (3 if model == "mock" else 2)


def test_geminis_reasons_for_stopping_are_read(server, start, unpriced):
    server.add(
        Raw([chunk("function_call_filter: MALFORMED_FUNCTION_CALL"), "[DONE]"]),
        Raw([chunk(content="It was the best"), chunk("content_filter: RECITATION"), "[DONE]"]),
    )
    turn = Turn(start("gemini"))
    assert (turn.outcome, "RECITATION" in turn.message) == ("failed", True)
    assert "could not read" in server.requests[1].results[0]


@pytest.mark.parametrize("model", [None, "openai", "anthropic"])
@pytest.mark.parametrize("cycle", [("1",), ("1", "2")])
def test_a_call_that_is_repeated_without_end_runs_once(server, start, unpriced, model, cycle):
    server.add(cell(*cycle * 500), "Done.")
    turn = Turn(start(model))
    assert (turn.answer, turn.values, server.rejected) == ("Done.", list(cycle), [])
    assert "repeating itself" in turn.notices


def test_a_call_that_is_made_three_times_runs_three_times(server, start):
    server.add(cell("1", "1", "1"), "Done.")
    assert Turn(start()).values == ["1"] * 3


def test_text_that_goes_on_repeating_is_cut_and_kept_once(server, start, monkeypatch):
    endless = Reply("The sum is 4. " + "Let me check that again. " * 5_000, piece=7)
    monkeypatch.setattr(repetition, "PATIENCE", 0)
    server.add(endless, Reply("".join(f"| row {n} | 0 |\n" for n in range(3_000)), piece=50))
    agent = start()
    turn = Turn(agent)
    assert (turn.outcome, "repeating itself" in turn.message) == ("failed", True)
    kept = agent.session.transcript.last_turn()[-2].text
    assert (kept.startswith("The sum is 4."), len(kept) < 70) == (True, True)
    assert "row 2999" in agent.ask("A table")
