"""Sub-agents side by side: their limits and rights, and what they share with the turn."""

import json
import threading
import time

import pytest
from support.cells import ScriptedUser, run, value
from support.command import agent_repl
from support.model_server import Reply, Stall, cell, error
from support.subagents import follow_task, is_subagent, side_by_side, task, with_parent
from support.turns import Turn
from support.web_server import WebServer

from agent_repl import Agent
from agent_repl.agent.subagents import manager
from agent_repl.events import CellResult, SubagentEnded, SubagentStarted
from agent_repl.memory.format import read_transcript

ECHO = f"subagent({task('done(n * 2)')}, int, n=n)"


def test_sixteen_run_at_once_and_more_wait(agent, server):
    together, counts = threading.Barrier(16, timeout=60), []

    def reply(request):
        if len(server.requests) <= 16:
            together.wait()
            counts.append(len(server.requests))
            together.wait()
        return follow_task(request)

    server.default = reply
    assert value(agent, side_by_side(20, ECHO)) == str(list(range(0, 40, 2)))
    assert counts == [16] * 16


def test_one_that_fails_costs_nothing_else(server):
    tasks = [task("done(1)"), task("import os; os._exit(1)"), task("1"), task("done(4)")]
    code = f"""
def attempt(text):
    try:
        return subagent(text, int)
    except RuntimeError as error:
        return str(error).partition(": ")[2]
{side_by_side(4, f"attempt([{', '.join(tasks)}][n])")}"""
    with Agent(**server.options, max_steps=3) as agent:
        first, crashed, endless, last = eval(value(agent, code))
        assert (first, last) == (1, 4)
        assert "kernel was lost" in crashed
        assert "limit of 3 steps" in endless
        server.add(error(401, "Wrong key."))
        assert "wants a key" in value(agent, f"attempt({tasks[0]})")


def test_depth_and_number_are_limited(agent, server, monkeypatch):
    third = "try: subagent('Deeper.')\nexcept RuntimeError as error: done(f'{n} {error}')"
    second = f"done(subagent({task(third)}, n=n + 1))"
    events = list(agent.eval(f"subagent({task(second)}, n=1)"))
    outer, inner = (it for it in events if isinstance(it, SubagentStarted))
    assert (outer.parent, inner.parent) == (None, outer.id)
    [result] = (it for it in events if isinstance(it, CellResult))
    assert result.value.startswith("'2 ")
    assert "at most 2 deep" in result.value
    monkeypatch.setattr(manager, "MOST_IN_A_TURN", 2)
    assert "at most 2 sub-agents" in run(agent, f"[{ECHO} for n in range(3)]").error
    assert value(agent, f"[{ECHO} for n in range(2)]") == "[0, 2]"


def test_they_share_the_turns_cost_limit(server):
    costly = Reply(cells=("1",), usage=(100_000, 0, 1))
    server.default = with_parent(cell("subagent('Go on.', int)"), subagents=lambda _: costly)
    with Agent(base_url=server.url, model="gpt-4o", max_cost=0.6) as agent:
        turn = Turn(agent)
        assert (turn.outcome, turn.of(SubagentEnded)[0].outcome) == ("limit", "limit")
        assert sum(map(is_subagent, server.requests)) == 3
        assert agent.session.model.status(agent.session.transcript).turn.cost > 0.75


def test_side_by_side_they_pass_the_cost_limit_no_further_than_one_would(server):
    def costly(_request):
        time.sleep(0.3)  # long enough for the others to ask too
        return Reply(cells=("1",), usage=(100_000, 0, 1))

    server.default = with_parent(cell(side_by_side(8, "subagent('Go.', int)")), subagents=costly)
    with Agent(base_url=server.url, model="gpt-4o", max_cost=1.1) as agent:
        assert Turn(agent).outcome == "limit"
    assert sum(map(is_subagent, server.requests)) == 5


def test_far_from_the_cost_limit_they_still_run_side_by_side(server):
    together = threading.Barrier(4, timeout=60)

    def reply(request):
        if request is not server.requests[0]:
            together.wait()
        return follow_task(request)

    server.default = reply
    with Agent(base_url=server.url, model="gpt-4o", max_cost=5) as agent:
        assert value(agent, side_by_side(5, ECHO)) == "[0, 2, 4, 6, 8]"


def test_a_cheaper_model(server):
    with Agent(**server.options, subagent_model="small") as agent:
        value(agent, f"subagent({task('done(None)')}, None)")
        value(agent, f"subagent({task('done(None)')}, None, model='tiny')")
        assert value(agent, f"subagent({task('done(model)')}, list, model=[1])") == "[1]"
    assert [it.body["model"] for it in server.requests] == ["small", "tiny", "small"]


def test_undo_takes_back_what_they_wrote(agent, workspace):
    (workspace / "0").write_text("before")
    writes = task("open(str(n), 'w').write('after'); done()")
    value(agent, side_by_side(2, f"subagent({writes}, None, n=n)"))
    assert [it.read_text() for it in workspace.iterdir()] == ["after"] * 2
    agent.undo()
    assert [it.read_text() for it in workspace.iterdir()] == ["before"]


def test_cancelling_stops_them_all_and_keeps_the_kernel(agent, server, workspace):
    stall = Stall()
    server.add(stall)
    value(agent, "kept = 1")
    spin = task("open('spinning', 'w').close()\nwhile True: pass")

    def cancel():
        while not (stall.reached.is_set() and (workspace / "spinning").exists()):
            time.sleep(0.01)
        agent.cancel()

    threading.Thread(target=cancel, daemon=True).start()
    events = list(agent.eval(side_by_side(3, f"subagent({spin})")))
    assert [it.outcome for it in events if isinstance(it, SubagentEnded)] == ["interrupted"] * 3
    assert events[-1].outcome == "interrupted"
    assert value(agent, "kept") == "1"


def test_waiting_for_them_is_not_the_cells_time_unless_the_user_set_a_limit(server, monkeypatch):
    monkeypatch.setattr("agent_repl.settings.USUAL_TIMEOUT", 2.0)
    slow = f"subagent({task('import time; time.sleep(60)', 'time.sleep(1); done(1)')}, int)"
    with Agent(**server.options) as agent:
        assert value(agent, slow) == "1"
        assert "Timed out after 2 s" in server.requests[-1].results[0]
    with Agent(**server.options, timeout=2) as agent:
        assert run(agent, slow).status == "timeout"


def test_their_questions_come_one_at_a_time(server, workspace):
    class Slow(ScriptedUser):
        asking = threading.Lock()

        def ask(self, question):
            assert self.asking.acquire(blocking=False)
            time.sleep(0.05)
            self.asking.release()
            return super().ask(question)

    user = Slow("no", "no", "no", "yes", "yes", "yes")
    asks = task("open('ran', 'w')", "say: Refused.")
    with Agent(**server.options, user=user, approve=True) as agent:
        assert value(agent, side_by_side(3, f"subagent({asks})")) == str(["Refused."] * 3)
        assert value(agent, side_by_side(3, ECHO)) == "[0, 2, 4]"
    assert not (workspace / "ran").exists()
    assert {it.text for it in user.questions} == {f"Sub-agent {n}: Run this cell?" for n in "123"}


def test_it_is_in_the_same_sandbox_and_sees_no_key(agent, server, tmp_path):
    key = "BSA" + "x7Kq2mV9pL4nR8tW3yZ6cB1dF5gH"
    (tmp_path / "user/private").write_text("hidden")
    cells = task(
        f"open({str(tmp_path / 'user/private')!r}).read()",
        "import os; print(os.environ['BRAVE_API_KEY'], open('note').read())",
        "done(os.environ['BRAVE_API_KEY'])",
    )
    (tmp_path / "workspace/note").write_text(key)
    code = f"import os; subagent({cells}) == os.environ['BRAVE_API_KEY']"
    server.default = with_parent(cell(code), "Done.")
    assert Turn(agent, f"BRAVE_API_KEY={key}").values == ["True"]
    results = server.requests[-2].results
    assert ["Error" in it for it in results] == [True, False]
    assert not any(key in it.text or "hidden" in str(it.results) for it in server.requests)


def test_the_restricted_policy_holds_in_it(server):
    cells = task("import subprocess", "done({'a': 'x'})", "done({'a': 1})")
    with Agent(**server.options, sandbox="restricted", user=ScriptedUser(*["yes"] * 3)) as agent:
        assert value(agent, f"subagent({cells}, dict[str, int])") == "{'a': 1}"
        assert "Refused" in server.requests[-1].results[0]
        assert "Refused" in run(agent, "subagent('Go.', list['print(1)'])").error


def test_a_routine_cannot_call_one(server):
    with Agent(**server.options, sealed=True) as agent:
        assert "A routine cannot call subagent()" in run(agent, "subagent('Go.')").error
    assert server.requests == []


def test_those_of_a_job_go_on_between_turns_and_end_with_it(agent, server):
    stall = Stall(cell("done(5)"))
    server.add(stall)
    value(agent, "job = jobs.start(subagent, 'Go.', int)")
    assert stall.reached.wait(30)
    stall.release()
    assert value(agent, "job.result()") == "5"
    server.add(stall := Stall())
    value(agent, "job = jobs.start(subagent, 'Go.', int)")
    assert stall.reached.wait(30)
    events = list(agent.eval("job.cancel(); import time; time.sleep(1)"))
    assert [it.outcome for it in events if isinstance(it, SubagentEnded)] == ["interrupted"]


@pytest.mark.parametrize("removal", [["delete", "last", "--yes"], ["wipe", "--yes"]])
def test_their_events_are_in_json_and_their_transcripts_go_with_the_parent(server, home, removal):
    code = f"subagent({task('print(111 * 6)', 'done(1)')}, int)"
    lines = agent_repl(*server.flags, "--json", "eval", code).stdout.splitlines()
    events = [it for it in map(json.loads, lines) if it["type"].startswith("Subagent")]
    assert (events[0]["type"], events[-1]["outcome"]) == ("SubagentStarted", "done")
    assert "666\n" in [it["event"].get("output") for it in events[1:-1]]
    id = events[0]["id"]
    assert "666" in agent_repl("conversations", "export", id[:6], "-").stdout
    assert id in agent_repl("conversations", "export", "last", "-").stdout
    assert id not in agent_repl("conversations", "list", "--all").stdout
    assert agent_repl("conversations", *removal).returncode == 0
    assert not [it for it in home.rglob("*.jsonl") if "666" in it.read_text()]


def test_a_new_host_is_put_to_the_user_once_and_a_refusal_holds(server):
    with WebServer() as site, Agent(**server.options, user=(user := ScriptedUser("no"))) as agent:
        fetch = task(f"import requests; done(requests.get({site.url!r}).ok)", "done(False)")
        assert value(agent, side_by_side(3, f"subagent({fetch}, bool)")) == str([False] * 3)
        assert (len(user.questions), site.requests) == (1, [])
        assert "The user declined" in server.requests[-1].results[0]


def test_a_cell_that_ignores_its_limit_ends_only_its_own_subagent(server, monkeypatch):
    monkeypatch.setattr("agent_repl.settings.USUAL_TIMEOUT", 2.0)
    deaf = task("import signal; signal.signal(2, signal.SIG_IGN)\nwhile True: pass")
    with Agent(**server.options) as agent:
        assert "did not stop when interrupted" in run(agent, f"kept = 1; subagent({deaf})").error
        assert value(agent, "kept") == "1"


def test_closing_the_agent_ends_a_jobs_subagent(server):
    server.add(stall := Stall())
    with Agent(**server.options) as agent:
        value(agent, "jobs.start(subagent, 'Go.', int)")
        assert stall.reached.wait(30)
    [path] = agent.settings.home.glob("memory/*.subagents/*")
    assert read_transcript(path).records[-1].outcome == "interrupted"
