"""What the model is shown, and that providers can cache it."""

import json

import pytest
from support.cells import run
from support.model_server import Reply, cell, error
from support.turns import Turn

from agent_repl.attachments import Attachment
from agent_repl.events import TurnStarted, TurnUndone

pytestmark = pytest.mark.usefixtures("unpriced")

PICTURE = Attachment("dot.png", b"\x89PNG\r\n\x1a\n" + bytes(20))


def history(request):
    return request.body.get("messages") or request.body["input"]


@pytest.mark.parametrize("model", [None, "openai", "xai", "deepseek", "gemini"])
def test_each_request_extends_the_one_before(server, start, model):
    server.add(Reply("So.", ["def f(): return 1", "f()"], "Hmm."), "One.", error(400, "No."))
    server.add(cell("1 / 0"), "Two.", cell("f()"), "Three.")
    with start(model) as agent:
        agent.ask("First")
        Turn(agent, "This one fails")
        run(agent, "def g(): return 2")
        agent.ask("Second")
    start(model, resume=True).ask("After a restart")
    for earlier, later in zip(server.requests, server.requests[1:], strict=False):
        assert history(later)[: len(history(earlier))] == history(earlier)
        for name in earlier.body.keys() - {"messages", "input"}:
            assert later.body[name] == earlier.body[name]


def test_caching_is_asked_for_where_it_must_be(server, start):
    server.default = "Hi."
    agents = [start(name) for name in ("openai", "xai", "openrouter", "openrouter:qwen/qwen3.5")]
    for agent in agents:
        agent.ask("Hello")
    openai, xai, claude, other = server.requests
    assert openai.body["prompt_cache_key"] == agents[0].session.transcript.header.id
    assert xai.body["prompt_cache_key"] == agents[1].session.transcript.header.id
    assert xai.headers["x-grok-conv-id"] == xai.body["prompt_cache_key"]
    marks = [message["content"][-1]["cache_control"] for message in claude.messages]
    assert marks == [{"type": "ephemeral"}] * 2
    assert "cache" not in str([other.body.keys(), other.messages[1], other.headers])


def test_caching_is_asked_for_under_openrouters_alias_for_claude(server, start):
    server.add("Hi.")
    start("openrouter:~anthropic/claude-sonnet-latest").ask("Hello")
    assert server.requests[0].last[-1]["cache_control"] == {"type": "ephemeral"}


def test_a_cell_that_the_user_ran_is_shown_as_theirs(server, start):
    server.add("I see.")
    agent = start()
    run(agent, "answer = 6 * 7; answer")
    agent.ask("What did I get?")
    assert (
        "user ran this cell:]\nanswer = 6 * 7; answer\n[Its result:]\n42" in server.requests[0].last
    )


def test_an_undone_turn_is_not_sent(server, start):
    server.default = "Fine."
    agent = start()
    agent.ask("Keep this")
    agent.session.transcript.append(
        TurnUndone(turn=Turn(agent, "Drop this").of(TurnStarted)[0].turn)
    )
    agent.ask("And this")
    sent = server.requests[-1].text
    assert [text in sent for text in ("Keep this", "Drop this", "And this")] == [True, False, True]


@pytest.mark.parametrize("model", [None, "openai"])
def test_pictures_go_to_a_model_that_sees(server, start, workspace, model):
    (workspace / "dot.png").write_bytes(PICTURE.data)
    server.add(cell("show('dot.png')", "1"), "A dot.")
    assert Turn(start(model), "What is it?", [PICTURE]).answer == "A dot."
    shown = [
        "data:image/png;base64,iVBOR" in json.dumps(item) for item in server.requests[1].messages
    ]
    assert shown == [False, True, False, False, False, True]


def test_a_model_that_cannot_see_is_told_of_the_picture_instead(server, start):
    def blind(request):
        refused = error(500, "image input is not supported - hint: provide the mmproj")
        return refused if "base64" in request.text else "I cannot see it."

    server.default = blind
    agent = start()
    assert "without pictures" in Turn(agent, "What is it?", [PICTURE]).notices
    assert "1 picture(s) here, which you cannot see" in server.requests[1].last
    agent.ask("Never mind.")
    assert len(server.requests) == 3


def test_the_trace_has_each_request_and_reply_but_not_the_key(server, start, home):
    server.add(cell("1"), "Done.")
    start("groq", trace=True).ask("Go.")
    text = next(home.glob("traces/*")).read_text()
    kinds = [json.loads(line)["kind"] for line in text.splitlines()]
    assert kinds == ["request", "reply", "cell", "request", "reply"]
    assert "groq-test-key" not in text
