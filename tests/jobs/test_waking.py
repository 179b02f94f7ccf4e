"""How the model and the user hear of jobs."""

import json
import signal
import subprocess

import pytest
from support.command import AGENT_REPL, agent_repl
from support.model_server import Reply, cell
from support.turns import Turn

from agent_repl.events import TurnEnded

WAITS = "until [ -e go ]; do sleep 0.01; done; echo 3 passed"
STARTS = cell(f"job = jobs.start({WAITS!r})")
NEWS = f"[Job 1 ({WAITS}) is done"


@pytest.fixture
def agent(start, server):
    return start(**server.options)


def test_the_next_request_tells_of_it_once(agent, server):
    ends = "open('go', 'w').close()\nwhile not job.done: time.sleep(0.01)"
    server.add(STARTS, cell(ends), cell("1"), "Done.")
    assert agent.ask("Test it.") == "Done."
    assert [request.text.count(NEWS) for request in server.requests] == [0, 0, 1, 1]
    assert server.requests[2].last.endswith("3 passed")


def test_a_result_that_a_cell_took_is_no_news(agent, server):
    server.add(cell("jobs.start(sum, [1, 2]).result()"), "Three.")
    assert agent.ask("Add.") == "Three."
    assert "[Job 1" not in server.requests[1].text


def test_its_end_starts_a_turn(agent, server, workspace):
    server.add(cell("jobs.start(lambda: hold() or {'score': 9})"), "Started.", "It scored 9.")
    Turn(agent)
    assert not any(isinstance(it, TurnEnded) for it in agent.wait(block=False))
    (workspace / "go").touch()
    assert list(agent.wait())[-1].outcome == "done"
    assert "{'score': 9}" in server.requests[2].last
    assert (len(server.requests), server.rejected, list(agent.wait())) == (3, [], [])


@pytest.mark.parametrize("work", ["hold, wake=False", "'tail -f /dev/null'"])
def test_nobody_waits_for_a_server(agent, server, work):
    server.add(cell(f"jobs.start({work})"), "It is up.")
    assert agent.ask("Serve.") == "It is up."
    assert len(agent.jobs.running()) == 1


def test_after_a_failed_turn_only_the_user_starts_the_model(agent, server, workspace, until):
    server.add(STARTS)
    assert Turn(agent).outcome == "failed"
    (workspace / "go").touch()
    until(lambda: not agent.jobs.running())
    list(agent.wait())
    server.add("It passed.")
    assert agent.ask("And?") == "It passed."
    assert len(server.requests) == 3
    assert NEWS in server.requests[2].text


def test_print_mode_waits_and_prints_the_last_answer(server, workspace):
    server.add(STARTS, lambda _request: (workspace / "go").touch() or "Started.", "All passed.")
    done = agent_repl(*server.flags, "-p", "Test it.")
    assert (done.returncode, done.stdout) == (0, "All passed.\n")
    assert "Started." in done.stderr


def test_the_turns_that_jobs_start_share_the_cost_limit(server):
    starts = Reply(cells=("jobs.start('sleep 0.5')",), usage=(100_000, 0, 1))  # $0.25
    server.add(*[starts, "Started."] * 5, "Done.")
    limited = ["--base-url", server.url, "--model", "gpt-4o", "--max-cost", "0.6"]
    done = agent_repl(*limited, "-p", "Go.")
    assert (done.returncode, len(server.requests)) == (3, 5)


def test_piped_input_waits_too(server, workspace):
    server.add(STARTS, lambda _request: (workspace / "go").touch() or "Started.", "All passed.")
    done = agent_repl(*server.flags, input="Test it.\n")
    assert (done.returncode, "All passed." in done.stdout) == (0, True)
    assert NEWS in server.requests[2].text


def test_ctrl_c_ends_print_modes_wait(server):
    server.add(STARTS, "Started.")
    command = [AGENT_REPL, *server.flags, "--json", "-p", "Test it."]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as process:
        next(line for line in process.stdout if "Waiting for job 1" in line)
        process.send_signal(signal.SIGINT)
        rest, errors = process.communicate()
    assert (process.returncode, json.loads(rest.splitlines()[-1])["outcome"]) == (
        130,
        "interrupted",
    )
    assert "is cut short" in errors


def test_the_repl_counts_lists_and_wakes(open_repl, server, workspace):
    server.add(STARTS, "Started.", "All passed.")
    repl = open_repl()
    repl.run("test it")
    repl.wait_for("· 1 job")
    repl.run("/jobs")
    repl.wait_for("running")
    repl.send("a dra")
    repl.wait_for_prompt("a dra")
    (workspace / "go").touch()
    repl.wait_for("is done")
    repl.wait_for_prompt("a dra")
    assert len(server.requests) == 2  # not while the user is typing
    repl.send("\x03")
    repl.wait_for("All passed.")
    repl.run("/jobs 1")
    repl.wait_for("\n3 passed")
    assert "1 job" not in repl.screen.splitlines()[-1]
    assert repl.leave() == 0


def test_leaving_asks_and_the_next_start_tells(open_repl):
    repl = open_repl()
    repl.run("/py a, b = jobs.start('sleep 600'), jobs.start('sleep 700')")
    repl.run("/jobs stop 2")
    repl.wait_for("Job 2 (sleep 700) was cancelled")
    for count, leave in enumerate(["/exit\r", "\x04", "/new\r"], 1):
        repl.wait_for_prompt()
        repl.send(leave)
        repl.wait_for("ends 1 running job", count)
        repl.answer("Leave?", "n")
    repl.wait_for_prompt()
    repl.send("\x04")
    repl.wait_for("ends 1 running job", 4)
    repl.answer("Leave?", "y")
    assert repl.wait_for_exit() == 0
    open_repl().wait_for("Job 1 (sleep 600) was cut short")


def test_a_jobs_question_takes_the_place_of_an_empty_prompt(open_repl, workspace):
    repl = open_repl()
    repl.run("/py import os, time")
    repl.run(
        "/py waits = lambda: [time.sleep(0.01) for _ in iter(lambda: os.path.exists('go'), True)]"
    )
    repl.run("/py job = jobs.start(lambda: (waits(), install('not-wanted')))")
    (workspace / "go").touch()
    repl.answer("Install not-wanted?", "n")
    repl.wait_for("The user declined")


def test_a_test_run_is_steered_mended_and_run_again(agent, server, workspace):
    (workspace / "calc.py").write_text("def mean(xs): return sum(xs) / (len(xs) - 1)\n")
    (workspace / "test_calc.py").write_text(
        "import unittest, calc\nclass T(unittest.TestCase):\n"
        "    def test_mean(self): self.assertEqual(calc.mean([1, 2, 3]), 2)\n"
    )
    mends = """
from pathlib import Path
Path("calc.py").write_text(Path("calc.py").read_text().replace("(len(xs) - 1)", "len(xs)"))
def check():
    import unittest
    hold("again")
    return {"ok": unittest.main("test_calc", exit=False, argv=["x"]).result.wasSuccessful()}
job = jobs.start(check)"""
    starts = cell("jobs.start('until [ -e go ]; do sleep 0.01; done; python -m unittest')")
    server.add(
        lambda _request: agent.steer("Don't touch the tests.") and starts,
        lambda _request: (workspace / "go").touch() or "They are running.",
        cell(mends),
        lambda _request: (workspace / "again").touch() or "Mended, and running again.",
        "They pass.",
    )
    assert agent.ask("Run the tests and fix what fails.") == "They pass."
    assert server.requests[1].last.endswith("Don't touch the tests.")
    assert "AssertionError: 3.0 != 2" in server.requests[2].last
    assert "{'ok': True}" in server.requests[4].last


@pytest.mark.parametrize(
    "work", ["'a' * 1985 + key()", "'a' * 975 + key() + 'z' * 3000", "{}[key() + 'y' * 7980]"]
)
def test_shortening_its_value_or_error_shows_no_part_of_a_key(agent, server, workspace, work):
    key = "BSA" + "x7Kq2mV9pL4nR8tW3yZ6cB1dF5gH"
    (workspace / "note").write_text(f" {key} ")
    start = cell(f"def key(): return open('note').read()\njobs.start(lambda: {work})")
    server.add(start)
    server.default = "Done."
    agent.ask(f"BRAVE_API_KEY={key}")
    told = server.requests[-1].text
    assert "Job 1 has ended" in told
    assert not any(key[at : at + 8] in told for at in range(len(key) - 7))
