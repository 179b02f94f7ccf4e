"""Messages that go into a running turn."""

import pytest
from support.model_server import cell
from support.turns import Turn

from agent_repl import Agent
from agent_repl.events import CellStarted

KEY = "BSA" + "x7Kq2mV9pL4nR8tW3yZ6cB1dF5gH"
BUILD = "import os, time\nprint('buil' + 'ding')\nwhile not os.path.exists('go'): time.sleep(0.01)"


@pytest.mark.parametrize("provider", ["", "openai", "anthropic"])
def test_it_is_in_the_next_request_and_undo_takes_the_turn(
    server, workspace, provider, monkeypatch
):
    options = server.options
    if provider:
        monkeypatch.setenv(f"{provider.upper()}_API_KEY", "not-a-key")
        options = {"model": f"{provider}:mock", "provider_urls": {provider: server.url}}
    server.add(cell("open('a', 'w').close()", "2"), cell("open('b', 'w').close()"), "Done.")
    with Agent(**options) as agent:
        assert not agent.steer("Too early.")
        for event in agent.turn("Build it."):
            if isinstance(event, CellStarted) and event.code == "2":
                assert agent.steer(f"Use my Brave key {KEY} instead.")
        assert (event.outcome, server.rejected) == ("done", [])
        assert not agent.steer("Too late.")
        assert "Use my Brave key" in str(server.requests[1].last)
        assert server.requests[2].messages[:-2][-1]["role"] == "user"
        assert "was stopped" not in server.requests[2].text
        assert KEY not in server.requests[2].text + agent.session.transcript.path.read_text()
        assert agent.undo().opening == "Build it."
        assert (agent.session.transcript.live, list(workspace.iterdir())) == ([], [])


def test_one_that_comes_during_the_answer_is_answered_too(server):
    with Agent(**server.options) as agent:
        server.add(lambda _request: agent.steer("In French.") and "Hello.", "Bonjour.")
        assert Turn(agent).answer == "Bonjour."


def test_one_that_a_cancelled_turn_never_sent_is_in_the_next(server):
    server.add(cell("1"), "Yes.")
    with Agent(**server.options) as agent:
        for event in agent.turn("Build it."):
            if isinstance(event, CellStarted):
                agent.steer("Not the docs.")
                agent.cancel()
        agent.ask("Go on.")
    assert "Not the docs." in server.requests[1].text


def test_enter_steers_in_the_repl_and_later_queues(open_repl, server, workspace):
    server.add(cell(BUILD), "Built.", "Deployed.")
    repl = open_repl()
    repl.enter("build it")
    repl.wait_for("building")
    repl.send(f"/later deploy it\rmy Brave key is {KEY}\rtwo \\\rlines\r/cost\ra draft")
    repl.wait_for("a draft")
    (workspace / "go").touch()
    repl.wait_for("Deployed.")
    repl.wait_for_prompt("a draft")
    steered = server.requests[1].last
    assert "my Brave key is" in steered and "two \nlines" in steered
    assert "deploy" not in steered and server.requests[2].last.endswith("deploy it")
    assert KEY not in repl.text + server.requests[2].text
    assert repl.text.index("› my Brave key is") < repl.text.index("Built.")
