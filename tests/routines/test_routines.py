"""`schedule()`, and the runs that follow."""

import os
import signal
import subprocess
import time

import pytest
from support.cells import ScriptedUser, run, value
from support.command import agent_repl
from support.fake_keys import token
from support.model_server import cell
from support.terminal import Terminal
from support.turns import Turn
from support.web_server import WebServer

from agent_repl import Agent
from agent_repl.agent.routines import running
from agent_repl.agent.routines.saved import SavedRoutines, scheduler_command

FETCH = """
import os, urllib.request
def fetch(url, key=""):
    headers = {"Authorization": os.environ.get(key, "none")}
    return urllib.request.urlopen(urllib.request.Request(url, headers=headers)).read().decode()
"""


@pytest.fixture
def saved(home):
    return SavedRoutines(home)


def schedule(code, before="", **options):
    with Agent(user=ScriptedUser("yes"), **options) as agent:
        result = run(agent, f"{before}\nschedule({code!r}, 'every morning')")
        assert "is next due" in result.text(), result.text()


def make_due(saved):
    with saved.edit(1) as routine:
        routine.due = time.time() - 5 * 86400


def run_due(saved):
    make_due(saved)
    running.run_routine(saved.home, 1, only_if_due=True)
    return saved.get(1).last


def wait_for(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_skill_whose_host_was_allowed_in_one_conversation_runs(server, saved, workspace):
    with WebServer() as web:
        web.routes["/rate"] = "1.08"
        skill = f"def save_rate():\n    open('rates', 'a').write(fetch('{web.url}/rate'))"
        server.add(cell(f"{FETCH}\n{skill}\nsave_rate()"), "Saved.")
        server.add(cell("schedule('save_rate()', 'every morning')"), "Scheduled.")
        for message in ("Save today's rate.", "Run this every morning."):
            user = ScriptedUser("yes")
            with Agent(base_url=server.url, model="scripted", user=user) as agent:
                assert Turn(agent, message).answer
        [question] = user.questions
        assert question.detail == "save_rate()"
        assert f"Hosts: {web.host}\nKeys: none\nChanges: {workspace}\n" in question.text
        assert "At 08:00 every day" in question.text and "save_rate, fetch" in question.text
        assert "Routine 1 is next due" in server.requests[-1].text
        make_due(saved)
        for expected in ("Routine 1: ok\n", ""):  # five missed mornings make one run
            done = agent_repl("schedule", "run", cwd="/")
            assert (done.stdout, done.stderr, done.returncode) == (expected, "", 0)
    assert (workspace / "rates").read_text() == "1.081.08"
    assert len(server.requests) == 4


def test_it_has_only_what_was_shown(saved, home, tmp_path):
    for name in ("shown", "later", "configured"):
        (tmp_path / name).write_text(name)
    with WebServer() as web, WebServer() as other:
        with Agent() as agent:
            agent.session.keys.add("RATES_KEY", token(seed=1), [web.host])
        code = f"""
for attempt in open("attempts").read().splitlines():
    try: print(eval(attempt))
    except Exception as error: print("refused")
fetch("{web.url}/", "RATES_KEY") and None"""
        schedule(code, FETCH, allow_read=[tmp_path / "shown"], env=["UNIT=kg"])
        with Agent() as agent:
            agent.session.keys.add("LATER_KEY", token(seed=2), [web.host, other.host])
            agent.session.gate.allowed.allow(other.host, always=True)
            agent.session.allowed_paths.allow(tmp_path / "later", write=False, always=True)
            stand_in = agent.session.keys.get("LATER_KEY").stand_in
        config = f'allow_read = ["{tmp_path}/configured"]\nallow_host = ["{other.host}"]'
        (home / "config.toml").write_text(config)
        get = "__import__('urllib.request').request"
        attempts = [f"open('{tmp_path / it}').read()" for it in ("shown", "later", "configured")]
        attempts += [f"__import__('os').environ['{it}']" for it in ("UNIT", "LATER_KEY")]
        attempts += [f"{get}.urlopen('{other.url}')", "llm('Hi')", "remember('x')", "recall('x')"]
        attempts += [f"{get}.urlopen('{web.url}/?key={stand_in}').status"]
        (tmp_path / "workspace" / "attempts").write_text("\n".join(attempts))
        last = run_due(saved)
    assert last.outcome == "ok", last
    assert last.output.split("\n")[:9] == ["shown", "refused", "refused", "kg", *["refused"] * 5]
    assert web.requests[-1].headers["Authorization"] == token(seed=1)
    assert not other.requests and token(seed=2) not in "".join(map(str, web.requests))


@pytest.mark.parametrize(
    ("change", "label"),
    [
        ("def inner(): return 9", "skill inner"),
        ("def _private(): return 9", "value definitions"),
        ("RATE = 9", "value RATE"),
    ],
)
def test_a_change_to_what_it_uses_needs_a_new_yes(saved, change, label):
    skills = "RATE = 1\ndef _private(): return RATE\ndef inner(): return _private()\n"
    schedule("outer()", skills + "def outer(): return inner()")
    with Agent(resume=True) as agent:
        value(agent, change)
        last = run_due(saved)
        assert last.outcome == "held" and label in last.error
        assert "waits for your yes" in saved.news()[0]
        user = ScriptedUser("yes")
        agent.routines.approve(1, user.ask)
    assert f"+{change.rpartition('= ')[2]}" in user.questions[0].detail
    running.run_routine(saved.home, 1, only_if_due=True)  # the one that it missed
    assert saved.get(1).last.output == "9"


def test_its_state_lasts_and_old_runs_are_deleted(saved, home, monkeypatch):
    monkeypatch.setattr(running, "KEPT_RUNS", 1)
    skill = "count, seen = 0, []\ndef tick():\n    global count\n    count += 1\n"
    schedule("tick()", skill + "    seen.append(count)\n    return seen")
    assert [run_due(saved).output for _ in range(3)] == ["[1]", "[1, 2]", "[1, 2, 3]"]
    assert len(list(home.glob("memory/*-routine-*"))) == 1
    assert "remove skill tick" in agent_repl("undo", "--yes").stdout  # the user's turn, not a run


@pytest.mark.parametrize("resume", [True, False])
def test_an_open_conversation_goes_on_from_what_a_run_did(saved, resume):
    schedule("tick()", "seen = []\ndef tick():\n    seen.append(0)\n    return len(seen)")
    with Agent(resume=resume) as agent:
        assert value(agent, "tick()") == "1"
        assert run_due(saved).output == "2"
        result = run(agent, "tick()")
        assert result.value == "3" and "lost" not in result.text()
    assert run_due(saved).output == "4"


def test_a_path_or_a_key_that_leads_elsewhere_needs_a_new_yes(saved, tmp_path):
    for name in ("first", "second"):
        (tmp_path / name).mkdir()
    (link := tmp_path / "link").symlink_to("first")
    with Agent() as agent:
        agent.session.keys.add("SHOP_KEY", token(), ["shop.test"])
        agent.session.keys.add("UNRELATED_KEY", token(seed=1), ["other.test"])
        schedule("print('SHOP_KEY')", allow_read=[link])
        assert saved.get(1).settings["allow_host"] == ["shop.test"]
        agent.session.keys.bind("SHOP_KEY", "more.test")
    link.unlink()
    link.symlink_to("second")
    assert run_due(saved).error == f"Changed since your yes: path {link}, key SHOP_KEY."


def test_what_cannot_work_is_refused_before_the_user_is_asked(saved):
    user = ScriptedUser("no")
    with Agent(user=user) as agent:
        for code, problem in {
            "url = 'x'; schedule('print(url)', 'daily')": "would not have url",
            "schedule('llm(1)', 'daily')": "would not have llm",
            "schedule('print(', 'daily')": "must be Python",
            "schedule('1', 'now and then')": "not understood",
            "schedule('1', 'daily', keys=['NONE'])": "no stored key NONE",
            "schedule('1', 'daily', replaces=7)": "no routine 7",
            "schedule('1', 'daily'); 1 / 0": "Not scheduled",
        }.items():
            assert problem in run(agent, code).text()
        assert not user.questions
        assert "declined" in run(agent, "schedule('1', 'daily')").text()
        assert saved.all() == []
        assert "waits for the user's yes" in run(agent, "schedule('6 * 7', 'daily')").text()
    assert run_due(saved) is None
    assert agent_repl("schedule", "run", 1).returncode == 1
    assert agent_repl("schedule", "approve", 1, "--yes").returncode == 0
    assert agent_repl("schedule", "pause", 1).returncode == 0
    assert run_due(saved) is None and "paused" in agent_repl("schedule").stdout
    assert agent_repl("schedule", "resume", 1).returncode == 0
    assert saved.get(1).due > time.time() and run_due(saved).output == "42"
    assert "  42\n" in agent_repl("schedule", "show", 1).stdout
    assert agent_repl("conversations", "wipe", "--yes").returncode == 0 and saved.all() == []


def test_a_damaged_file_is_named_and_stops_neither_cells_nor_a_wipe(saved):
    saved.file.path.parent.mkdir(parents=True)
    saved.file.path.write_text("{")
    assert "routines.json is damaged" in agent_repl("schedule").stderr
    with Agent() as agent:
        value(agent, "def one(): return 1")
        assert value(agent, "one()") == "1"
        agent.conversations.wipe(keep_keys=False)
    assert saved.all() == []


def test_runs_never_overlap_and_a_killed_one_is_reported(saved, workspace):
    schedule("import time\nprint(1, file=open('began', 'a'), flush=True)\ntime.sleep(100)")
    make_due(saved)
    with subprocess.Popen([*scheduler_command(saved.home), "1", "due"]) as first:
        try:
            wait_for((workspace / "began").exists)
            assert run_due(saved).outcome == "running"
            assert "running already" in agent_repl("schedule", "run", 1).stderr
        finally:
            os.kill(first.pid, signal.SIGKILL)
    assert (workspace / "began").read_text() == "1\n"
    assert "ended from outside" in saved.news()[0]
    assert not any("failed" in line for line in saved.news())


def test_a_failure_is_shown_at_the_start_and_mended(saved, server, monkeypatch, tmp_path):
    schedule("total()", "def total(): return {}['sum']")
    assert run_due(saved).outcome == "failed"
    server.add(cell("print(skills.source('total'))"), cell("def total(): return 7"), "Mended.")
    model = "--base-url", server.url, "--model", "scripted"
    with Terminal(*model, columns=200) as terminal:
        terminal.wait_for("KeyError: 'sum'")
        terminal.wait_for("agent-repl schedule mend 1")
    monkeypatch.chdir(tmp_path / "user")
    with Terminal(*model, "schedule", "mend", 1, columns=200) as terminal:
        terminal.answer("Run this code at set times", "y")
        terminal.wait_for("Routine 1 is next due")
        assert "+def total(): return 7" in terminal.text
        assert terminal.leave() == 0
    assert "KeyError: 'sum'" in server.requests[0].text
    assert run_due(saved).output == "7"


def test_it_goes_on_without_a_removed_key_once_the_user_agrees(saved):
    with Agent() as agent:
        agent.session.keys.add("SHOP_KEY", token(), ["shop.test"])
    schedule("import os; 'SHOP_KEY' in os.environ")
    assert agent_repl("keys", "remove", "SHOP_KEY").returncode == 0
    assert run_due(saved).error == "Changed since your yes: key SHOP_KEY."
    assert agent_repl("schedule", "approve", 1, "--yes").returncode == 0
    assert run_due(saved).output == "False"
