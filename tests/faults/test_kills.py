"""`kill -9` at random moments. `make faults` makes 1,000 kills, and `make test` 16."""

import itertools
import json
import os
import random
import subprocess
import time

import msgspec
import pytest
from support.cells import run, value
from support.command import AGENT_REPL, agent_repl
from support.model_server import cell
from support.subagents import follow_task, is_subagent, side_by_side, task

from agent_repl import Agent
from agent_repl.events import Record
from agent_repl.memory.format import read_transcript

HOMES, KILLS = (40, 25) if os.environ.get("AGENT_REPL_TEST_LONG") else (2, 8)
RECORD_TYPES = {kind.__name__ for kind in Record.__subclasses__()}
CELL = """
import subprocess
subprocess.Popen(["sleep", "600"], start_new_session=True)
jobs.start("trap '' TERM; sleep 600", wake=False)
jobs.start(subprocess.run, ["sleep", "600"], wake=False)
with open("ran", "a") as log:
    log.write("{0}\\n")
FACTOR_{0} = {0}
def skill_{0}():
    return FACTOR_{0}
print("working")
{0}
"""


def start(*arguments):
    command = [AGENT_REPL, "--json", *arguments]
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)


def kill_somewhere(process, chance, events):
    """Kill it during start-up or soon after some event. Return all that it showed."""
    count = chance.randrange(events)
    lines = list(itertools.islice((line for line in process.stdout if b"Delta" not in line), count))
    time.sleep(chance.uniform(0, 0.004 if count else 0.3))
    process.kill()
    process.wait()
    with process.stdout:
        return [json.loads(line) for line in [*lines, *process.stdout] if line.endswith(b"\n")]


@pytest.mark.parametrize("seed", range(HOMES))
def test_nothing_shown_is_lost_and_nothing_runs_twice(seed, server, home, workspace, survivors):
    chance = random.Random(seed)
    numbers = itertools.count(1)

    def new_cell():
        return CELL.format(next(numbers))

    def reply(request):
        return "Done." if request.messages[-1]["role"] == "tool" else cell(new_cell(), new_cell())

    server.default = reply
    shown = []
    for _ in range(KILLS):
        if chance.random() < 0.5:
            shown += kill_somewhere(start("eval", new_cell()), chance, 8)
        else:
            process = start(*server.flags, "--continue", "-p", "Go")
            shown += kill_somewhere(process, chance, 24)
        assert survivors() == set()

    assert agent_repl(*server.flags, "--continue", "-p", "Go").stdout == "Done.\n"
    assert server.rejected == []
    transcripts = [read_transcript(path) for path in home.glob("memory/*.jsonl")]
    stored = [json.loads(msgspec.json.encode(r)) for each in transcripts for r in each.records]
    assert [e for e in shown if e["type"] in RECORD_TYPES and e not in stored] == []
    with Agent() as agent:
        for event in shown:
            if event["type"] == "CellResult" and event["status"] == "ok":
                assert value(agent, f"skill_{event['value']}()") == event["value"]
    ran = (workspace / "ran").read_text().split()
    assert len(ran) == len(set(ran))


def test_a_killed_agents_job_is_reported_and_undone(server, home, workspace, survivors):
    (workspace / "old").write_text("old")
    job = "until [ -e go ]; do sleep 0.01; done; echo new > old; touch made; sleep 600"
    server.add(cell(f"jobs.start({job!r})"), "Started.")
    with start(*server.flags, "-p", "Go") as process:
        next(line for line in process.stdout if b"Waiting for job" in line)
        (workspace / "go").touch()
        [marker] = home.glob("**/running/*")
        while b"/made" not in marker.read_bytes():
            time.sleep(0.01)
        process.kill()
    assert survivors() == set()
    assert agent_repl("undo", "--yes").returncode == 0
    assert (sorted(os.listdir(workspace)), (workspace / "old").read_text()) == (
        ["go", "old"],
        "old",
    )
    assert agent_repl("redo", "--yes").returncode == 0
    server.add("It was cut short.")
    agent_repl(*server.flags, "--continue", "-p", "And?")
    assert "was cut short. The agent was killed." in server.requests[-1].text


def test_a_kill_during_the_first_of_two_calls(server, workspace):
    first = "open('ran', 'a').write('1'); print('started')\nwhile True: pass"
    server.add(cell(first, "open('ran', 'a').write('2')"), "Carrying on.")
    with start(*server.flags, "-p", "Go") as process:
        next(line for line in process.stdout if b"CellOutput" in line)
        process.kill()
    assert agent_repl(*server.flags, "--continue", "-p", "Go on").stdout == "Carrying on.\n"
    assert ["Interrupted" in result for result in server.requests[-1].results] == [True, True]
    assert (workspace / "ran").read_text() == "1"


@pytest.mark.parametrize("seed", range(HOMES // 2))
def test_no_subagent_outlives_the_agent_or_loses_what_was_shown(seed, server, home, survivors):
    chance = random.Random(seed)
    sleeper = "import subprocess; subprocess.Popen(['sleep', '600']); print(n)"
    own = task(sleeper, f"done(subagent({task(sleeper, 'done(n)')}, int, n=n))")

    def reply(request):
        if is_subagent(request):
            return follow_task(request)
        code = side_by_side(3, f"subagent({own}, int, n=n)")
        return "Done." if request.messages[-1]["role"] == "tool" else cell(code)

    server.default = reply
    shown = []
    for _ in range(KILLS // 2):
        shown += kill_somewhere(start(*server.flags, "--continue", "-p", "Go"), chance, 80)
        assert survivors() == set()
    assert agent_repl(*server.flags, "--continue", "-p", "Go").stdout == "Done.\n"
    assert server.rejected == []
    stored = {
        path.stem: json.loads(msgspec.json.encode(read_transcript(path).records))
        for path in home.glob("memory/*.subagents/*.jsonl")
    }
    theirs = [it for it in shown if it["type"] == "SubagentEvent"]
    assert theirs
    assert [it for it in theirs if it["event"] not in stored[it["id"]]] == []


def test_a_busy_subagent_ends_with_its_killed_caller(server):
    server.default = follow_task
    inner = task("import os; os.kill(os.getppid(), 9)\nwhile True: pass")
    with Agent(**server.options) as agent:
        assert "kernel was lost" in run(agent, f"subagent({task(f'subagent({inner})')})").error
        left = "import psutil, time; time.sleep(1)\n"
        left += (
            "[it for it in psutil.Process().parent().children(True) if it.status() == 'running']"
        )
        assert value(agent, f"{left} == [psutil.Process()]") == "True"
