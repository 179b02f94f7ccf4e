"""A cell's limit: what the model is told, may ask for, and the user is asked."""

import json
import sys

import pytest
from support.cells import ScriptedUser, run
from support.command import AGENT_REPL
from support.model_server import Raw, cell
from support.turns import Turn

from agent_repl import Agent

SLOW = "import time; time.sleep(0.6); 'finished'"


def asking_for(timeout):
    function = {"name": "python_eval", "arguments": json.dumps({"code": SLOW, "timeout": timeout})}
    delta = {"tool_calls": [{"index": 0, "id": "call_1", "function": function}]}
    return Raw([{"choices": [{"delta": delta, "finish_reason": "tool_calls"}]}, "[DONE]"])


@pytest.fixture(autouse=True)
def short_limit(monkeypatch):
    monkeypatch.setattr("agent_repl.settings.USUAL_TIMEOUT", 0.2)


@pytest.mark.parametrize(
    ("asked", "given", "status"),
    [(600, None, "ok"), ("600", None, "ok"), (600, 0.2, "timeout"), (0.2, 600, "timeout")]
    + [(odd, None, "timeout") for odd in (None, -1, "soon", [], "nan")],
)
def test_the_model_can_ask_for_more_up_to_the_users_limit(server, asked, given, status):
    server.add(asking_for(asked), "Done.")
    with Agent(timeout=given, **server.options) as agent:
        assert Turn(agent).results[0].status == status
    assert (f"at most {given} s" if given else "or its timeout") in server.requests[0].system
    assert ('\\"timeout\\":600' in server.requests[1].text) == (asked in (600, "600"))


@pytest.mark.parametrize(
    ("answer", "status"), [("yes", "ok"), ("no", "timeout"), (None, "timeout")]
)
def test_the_user_is_asked_once_whether_to_wait(answer, status):
    with Agent(user=(user := ScriptedUser(answer))) as agent:
        assert run(agent, SLOW).status == status
    assert [it.text for it in user.questions] == [
        "This cell has run for 0.2 s, and goes on. Wait for it?"
    ]


def test_a_limit_that_the_user_gave_is_hard():
    with Agent(user=(user := ScriptedUser("yes")), timeout=0.2) as agent:
        assert (run(agent, SLOW).status, user.questions) == ("timeout", [])


def test_in_the_repl_the_cell_goes_on_under_the_question(server, open_repl, workspace, tmp_path):
    (program := tmp_path / "repl").write_text(
        f"#!{sys.executable}\nimport agent_repl.settings, runpy\n"
        "agent_repl.settings.USUAL_TIMEOUT = 0.5\n"
        f"runpy.run_path({AGENT_REPL!r}, run_name='__main__')"
    )
    program.chmod(0o755)
    wait = "import os, time\nwhile not os.path.exists('go'): time.sleep(0.01)\n"
    server.add(cell(wait + "print('.\\n' * 200_000); cite('http://a.b'); 6 * 7"), "Fitted.")
    repl = open_repl(program=str(program))
    repl.enter("fit it")
    repl.wait_for("Wait for it?")
    (workspace / "go").touch()
    repl.wait_for("Fitted.")
    assert "no answer needed" in repl.text
    assert server.requests[1].last.endswith("42")
