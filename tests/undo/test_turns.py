"""Undo of whole turns: messages, skills, the shell command, retry, and kills."""

import signal
import subprocess
import time

import pytest
from support.cells import run, value
from support.command import AGENT_REPL, agent_repl
from support.folders import contents, write
from support.model_server import cell
from support.terminal import Terminal

from agent_repl import Agent
from agent_repl.errors import Failure
from agent_repl.terminal.commands import COMMANDS
from agent_repl.terminal.screen import Screen
from agent_repl.workspace.recorder import Recorder


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_messages_skills_and_variables_go(server, undo):
    server.add(cell("def f(): return 1\nkept = 5"), "One.")
    server.add(cell("def f(): return 2\ndef g(): pass\nx = 1"), "Two.", "Three.")
    with Agent(**server.options) as agent:
        agent.ask("first question")
        agent.ask("second question")
        shown = undo(agent=agent)
        agent.ask("third question")
        assert value(agent, "f(), kept") == "(1, 5)"
        assert all("NameError" in run(agent, name).error for name in "gx")
    assert "restore skill f" in shown
    assert "remove skill g" in shown
    assert "first question" in server.requests[-1].text
    assert "second question" not in server.requests[-1].text


def test_with_no_turn_there_is_nothing_to_undo(undo):
    with pytest.raises(Failure, match="no turn to undo"):
        undo()
    done = agent_repl("undo", "--yes")
    assert (done.returncode, done.stderr) == (1, "agent-repl: There is no turn to undo.\n")


def test_the_shell_takes_the_folders_turns_newest_first(server, workspace):
    server.add(cell("open('second', 'w').close()"), "Done.")
    agent_repl("eval", "open('first', 'w').close()")
    agent_repl(*server.flags, "-p", "make it")
    agent_repl("eval", "open('third', 'w').close()")

    unasked = agent_repl("undo")
    assert unasked.returncode == 2
    assert "remove third" in unasked.stdout
    for left in (["first", "second"], ["first"], []):
        assert agent_repl("undo", "--yes").returncode == 0
        assert sorted(contents(workspace)) == left


def test_a_file_that_the_cell_left_open_is_taken_back(workspace):
    write(workspace, {"a": "old"})
    agent_repl("eval", "file = open('a', 'w'); file.write('new')")
    assert (workspace / "a").read_text() == "new"
    agent_repl("undo", "--yes")
    assert (workspace / "a").read_text() == "old"


def test_the_shell_leaves_a_conversation_that_is_open_elsewhere(turn, workspace):
    turn("Path('made').touch()")
    assert "Type /undo there" in agent_repl("undo", "--yes").stderr
    assert (workspace / "made").exists()


@pytest.mark.parametrize("another_turn_first", [False, True])
def test_after_a_kill_in_mid_cell(workspace, another_turn_first):
    write(workspace, {"a": "a", "b": "b", "c": "c"})
    code = (
        "import os, time; os.remove('a'); open('b', 'w').write('B'); os.mkdir('d'); time.sleep(99)"
    )
    with subprocess.Popen([AGENT_REPL, "eval", code]) as process:
        wait_until((workspace / "d").exists)
        (marker,) = workspace.parent.glob("home/checkpoints/*/running/*")
        wait_until(lambda: marker.stat().st_mtime >= (workspace / "d").stat().st_mtime)
        process.send_signal(signal.SIGKILL)
    time.sleep(0.2)
    write(workspace, {"c": "mine", "e": "mine"})
    if another_turn_first:
        agent_repl("eval", "open('b', 'w').write('later')")
        agent_repl("undo", "--yes")
    assert agent_repl("undo", "--yes").returncode == 0
    found = {name: data for name, (_mode, data) in contents(workspace).items()}
    assert found == {"a": b"a", "b": b"b", "c": b"mine", "e": b"mine"}


@pytest.mark.parametrize(("words", "notes"), [((), "mine"), (("--all",), "old")])
def test_what_the_user_saves_while_the_model_replies(server, workspace, undo, words, notes):
    write(workspace, {"shared": "old", "notes": "old"})

    def saving(name, reply):
        def respond(_request):
            wait_until(lambda: agent.session.watcher.checkpoints.recorder)
            recorder = agent.session.watcher.checkpoints.recorder
            wait_until(lambda: recorder.ready.is_set() and recorder._cells_seen == recorder._cells)
            write(workspace, {name: "mine"})
            wait_until(lambda: recorder.snapshot.versions[name].size == len("mine"))
            return reply

        return respond

    server.add(saving("shared", cell("open('shared', 'a').write('!')")), saving("notes", "Done."))
    with Agent(**server.options) as agent:
        agent.ask("go")
        undo(*words, agent=agent)
    assert (workspace / "shared").read_text() == "mine"
    assert (workspace / "notes").read_text() == notes


def test_what_the_user_saves_between_two_looks(server, workspace, undo, monkeypatch):
    monkeypatch.setattr(Recorder, "_look", lambda _self: None)

    def saving(name, reply):
        def respond(_request):
            wait_until(lambda: agent.session.watcher.checkpoints.recorder)
            agent.session.watcher.checkpoints.recorder.ready.wait()
            time.sleep(0.05)  # more than the blur of file times
            write(workspace, {name: "mine"})
            time.sleep(0.05)
            return reply

        return respond

    server.add(saving("early", cell("open('made', 'w').close()")), saving("late", "Done."))
    with Agent(**server.options) as agent:
        agent.ask("go")
        undo(agent=agent)
    assert sorted(contents(workspace)) == ["early", "late"]


def test_two_agents_on_one_workspace_each_undo_their_own(agent, turn, workspace, undo):
    with Agent() as other:
        turn("Path('one').touch()")
        value(other, "open('two', 'w').close()")
        undo(agent=agent)
        assert list(contents(workspace)) == ["two"]
        undo(agent=other)
    assert not contents(workspace)


def test_calls_of_the_users_functions_are_said_to_last(undo):
    def send_mail():
        pass

    with Agent(tools=[send_mail]) as agent:
        value(agent, "send_mail(); send_mail()")
        assert undo(agent=agent).count("Cannot be taken back:\n  called send_mail()\nUndone") == 1


def test_retry_asks_the_same_again_from_the_same_files(server, workspace):
    server.add(cell("open('log', 'a').write('1')"), "Bad.")
    server.add(cell("open('log', 'a').write('2')"), "Good.")
    with Agent(**server.options) as agent:
        agent.ask("write the log")
        COMMANDS["retry"].run(agent, Screen(), ["--yes"])
    assert (workspace / "log").read_text() == "2"
    assert server.requests[2].messages == server.requests[0].messages


def test_the_repl_shows_the_changes_and_asks(workspace):
    write(workspace, {"a.txt": "a"})
    with Terminal() as terminal:
        terminal.run("/py import os; os.remove('a.txt')")
        terminal.enter("/undo")
        terminal.wait_for("bring back a.txt")
        assert not (workspace / "a.txt").exists()
        write(workspace, {"a.txt": "saved while the question waits"})
        terminal.answer("Undo this turn?", "y")
        terminal.wait_for("Could not take back a.txt: changed since")
    assert (workspace / "a.txt").read_text() == "saved while the question waits"


def test_after_a_kill_what_the_user_saved_during_the_cell_stays(workspace):
    write(workspace, {"thesis": "old", "shared": "old"})
    code = "import time; open('shared', 'w').write('code'); open('made', 'w'); time.sleep(99)"
    with subprocess.Popen([AGENT_REPL, "eval", code]) as process:
        wait_until((workspace / "made").exists)
        (marker,) = workspace.parent.glob("home/checkpoints/*/running/*")
        wait_until(lambda: marker.read_bytes().count(b"closed") == 2)
        time.sleep(0.02)
        write(workspace, {"thesis": "mine", "shared": "mine"})
        wait_until(lambda: marker.stat().st_mtime > (workspace / "shared").stat().st_mtime + 0.02)
        process.kill()
    assert agent_repl("undo", "--yes").returncode == 0
    found = {name: data for name, (_mode, data) in contents(workspace).items()}
    assert found == {"thesis": b"mine", "shared": b"mine"}


def test_each_checkpoint_is_taken_while_the_model_replies(server, workspace, home):
    def reply(_request):
        wait_until(lambda: len(list(home.glob("checkpoints/*/copies/*"))) == len(server.requests))
        return "Done."

    server.default = reply
    with Agent(**server.options) as agent:
        for name in "ab":  # on a new connection, and on one that is already open
            write(workspace, {name: name})
            assert agent.ask("Go.") == "Done."
