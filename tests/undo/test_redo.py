"""Undo keeps all that it takes away, and redo brings it back."""

import contextlib
import errno
import itertools
import os
import re
import signal
import subprocess
import sys

import pytest
from support.cells import run, value
from support.command import agent_repl
from support.folders import contents, write
from support.model_server import cell
from support.terminal import Terminal

from agent_repl import Agent
from agent_repl.errors import Failure, UsageError
from agent_repl.workspace import snapshot, vault
from agent_repl.workspace.copies import Copies


def test_messages_skills_and_files_come_back(server, workspace):
    server.add(cell("def f(): return 1\nopen('a', 'w').write('1')"), "One.")
    server.add(cell("def f(): return 2\ndef g(): return 3\nopen('a', 'w').write('2')"), "Two.")
    server.add("Three.")
    with Agent(**server.options) as agent:
        agent.ask("first question")
        agent.ask("second question")
        agent.undo()
        agent.undo()
        assert not contents(workspace)
        assert "bring back skill f" in agent.redo().steps
        assert (workspace / "a").read_text() == "1"
        assert agent.redo().done
        with pytest.raises(Failure, match="no undo to redo"):
            agent.redo()
        agent.ask("third question")
        assert value(agent, "f(), g(), open('a').read()") == "(2, 3, '2')"
    assert re.findall("(?:first|second|third) question", server.requests[-1].text) == [
        "first question",
        "second question",
        "third question",
    ]


def test_other_conversations_and_exports_follow(workspace):
    agent_repl("eval", "def quokka(): return 7")
    for command, is_live in [("undo", False), ("redo", True)]:
        assert agent_repl(command, "--yes").returncode == 0
        with Agent() as other:
            assert (run(other, "quokka()").value == "7") == is_live
            other.undo()
            conversation = other.session.transcript.path
        conversation.unlink()
    assert "def quokka" in agent_repl("conversations", "export", "last", "-").stdout


def test_a_fork_can_redo_its_parents_undo(agent, turn, workspace):
    turn("Path('a').touch()")
    agent.undo()
    with Agent(resume=agent.session.transcript.header.id) as fork:
        assert fork.session.transcript.header.forked_from
        fork.redo()
    assert list(contents(workspace)) == ["a"]


def test_the_shell_goes_back_and_forth_over_conversations(server, workspace):
    server.add(cell("open('b', 'w').close()"), "Done.")
    agent_repl("eval", "open('a', 'w').close()")
    agent_repl(*server.flags, "-p", "make it")
    agent_repl("eval", "open('c', 'w').close()")
    walk = "undo:ab undo:a undo: redo:a redo:ab undo:a redo:ab redo:abc"
    for command, files in (step.split(":") for step in walk.split()):
        assert agent_repl(command, "--yes").returncode == 0
        assert "".join(sorted(contents(workspace))) == files
    done = agent_repl("redo", "--yes")
    assert (done.returncode, done.stderr) == (1, "agent-repl: There is no undo to redo.\n")


def test_after_a_new_turn_the_undone_one_is_kept(agent, turn, workspace):
    turn("Path('a').write_text('first')")
    agent.undo()
    turn("Path('a').write_text('second')")
    with pytest.raises(Failure, match="Undo the newer turns") as refusal:
        agent.redo()
    first = re.search(r"`redo (\w+)`", str(refusal.value))[1]
    agent.undo()
    assert list(agent.redo(review=lambda _report: "no").alternatives) == [first]
    agent.redo(first)
    assert (workspace / "a").read_text() == "first"
    with pytest.raises(Failure, match="No undone turn has the id zzz"):
        agent.redo("zzz")


def test_redo_leaves_what_the_user_changed_since_or_keeps_it(agent, turn, workspace):
    write(workspace, {"a": "old", "b": "old"})
    turn("Path('a').write_text('code'); Path('b').write_text('code')")
    agent.undo()
    write(workspace, {"a": "mine"})
    assert agent.redo().doubtful == {"a": "changed since"}
    assert [(workspace / name).read_text() for name in "ab"] == ["mine", "code"]
    agent.undo()
    agent.redo(everything=True)
    assert [(workspace / name).read_text() for name in "ab"] == ["code", "code"]
    agent.undo()
    assert [(workspace / name).read_text() for name in "ab"] == ["mine", "old"]


def test_large_files_and_skipped_folders_outlast_pruning(workspace, monkeypatch):
    monkeypatch.setattr(snapshot, "READ_WITHOUT_COPYING", 1000)
    monkeypatch.setattr(vault, "PRUNE_AFTER", 0)
    with Agent(checkpoint_mb=1) as agent, Agent(checkpoint_mb=1) as other:
        code = """import os, time
time.sleep(0.05)  # file times lag the clock
open('large', 'wb').write(os.urandom(3_000_000))
os.makedirs('node_modules/x'); open('node_modules/x/i.js', 'w').write('i')
os.makedirs('p/__pycache__'); open('p/__pycache__/data', 'w').write('d')"""
        value(agent, code)
        after = contents(workspace)
        for _round in range(2):
            agent.undo()
            assert not contents(workspace)
            value(other, "1")
            agent.redo()
            assert contents(workspace) == after


KILLED = """
import os, signal, sys
from agent_repl import Agent
action, left = sys.argv[1], int(sys.argv[2])
def kill_in_the_end(event, arguments):
    global left
    if event in ("os.rename", "os.remove", "os.mkdir", "os.rmdir") and (left := left - 1) < 0:
        os.kill(os.getpid(), signal.SIGKILL)
with Agent(resume=sys.argv[3]) as agent:
    agent.session.undoer
    sys.addaudithook(kill_in_the_end)
    getattr(agent, action)()
    left = 10**9
"""


@pytest.mark.parametrize("action", ["undo", "redo"])
@pytest.mark.parametrize("then", ["undo", "redo"])
def test_after_a_kill_at_any_step_either_goes_on(workspace, action, then):
    write(workspace, {"edited": "old", "removed/file": "old", "swapped": "old"})
    before = contents(workspace)
    code = """import os, shutil
shutil.rmtree('removed'); os.remove('swapped'); os.mkdir('swapped')
for name in 'edited', 'swapped/new': open(name, 'w').write('new')"""
    with Agent() as agent:
        value(agent, code)
        conversation = agent.session.transcript.header.id
    after = contents(workspace)

    def go(to):
        """A kill may have come before the first change, or after the last."""
        with Agent(resume=conversation) as resumed, contextlib.suppress(Failure):
            getattr(resumed, to)()
        assert contents(workspace) == (before if to == "undo" else after)

    for step in itertools.count():
        go("redo" if action == "undo" else "undo")
        arguments = [sys.executable, "-c", KILLED, action, str(step), conversation]
        if (status := subprocess.run(arguments).returncode) != -signal.SIGKILL:
            break
        go(then)
    assert (status, step > 5) == (0, True)


def test_the_shell_finishes_a_redo_that_was_killed(workspace):
    with Agent() as agent:
        value(agent, "for name in 'abcd': open(name, 'w').close()")
        agent.undo()
        conversation = agent.session.transcript.header.id
    subprocess.run([sys.executable, "-c", KILLED, "redo", "6", conversation])
    assert {"a"} <= set(os.listdir(workspace)) and "d" not in os.listdir(workspace)
    assert agent_repl("redo", "--yes").returncode == 0
    assert sorted(os.listdir(workspace)) == list("abcd")


def test_neither_runs_in_the_middle_of_a_turn(agent):
    events = agent.eval("1")
    next(events)
    for step in (agent.undo, agent.redo):
        with pytest.raises(UsageError, match="middle of a turn"):
            step()
    events.close()


def test_the_repl_shows_the_plan_and_asks(workspace):
    with Terminal() as terminal:
        terminal.run("/py open('a.txt', 'w').close()")
        terminal.run("/undo --yes")
        terminal.enter("/redo")
        terminal.wait_for("create a.txt")
        assert not contents(workspace)
        terminal.answer("Redo this turn?", "y")
        terminal.wait_for("Redone.")
    assert list(contents(workspace)) == ["a.txt"]


def test_with_no_room_to_keep_a_file_nothing_changes(agent, turn, workspace, monkeypatch):
    def full(*_arguments):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(Copies, "add", full)  # first, or a look in mid-turn may copy the file
    turn("Path('a').write_text('new')")
    with pytest.raises(Failure, match="Nothing was changed: cannot keep a copy of a"):
        agent.undo()
    assert (workspace / "a").exists()
    agent.undo(discard=True)
    assert not contents(workspace)
    assert agent.redo().left == {"a": "no copy was kept"}
