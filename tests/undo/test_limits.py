"""The size budget, failures to checkpoint, and pruning."""

import errno
import os

import pytest
from support.cells import ScriptedUser, run, value
from support.folders import write

from agent_repl import Agent
from agent_repl.workspace import pruning, vault
from agent_repl.workspace.copies import Copies
from agent_repl.workspace.pruning import delete_checkpoints

TOUCH = "open('made', 'w').close()"


@pytest.fixture
def large(workspace):
    write(workspace, {"big": "x" * 2**21})


def copies(home):
    return len(list(home.glob("checkpoints/*/copies/*")))


def test_past_the_budget_and_headless_the_workspace_is_read_only(large, workspace):
    with Agent(checkpoint_mb=1) as agent:
        result = run(agent, TOUCH)
        assert result.status == "error"
        assert "--no-checkpoints" in result.notes[0]
        assert value(agent, "len(open('big').read())") == str(2**21)
        (workspace / "big").unlink()
        value(agent, TOUCH)


def test_without_checkpoints_any_workspace_is_writable(large, home, undo):
    with Agent(checkpoint_mb=1, checkpoints=False) as agent:
        value(agent, TOUCH)
        assert "this turn has no checkpoint" in undo(agent=agent)
    assert not (home / "checkpoints").exists()


@pytest.mark.parametrize(("answer", "stays"), [("write", True), ("copy", False)])
def test_past_the_budget_the_user_is_asked_once(large, workspace, undo, answer, stays):
    user = ScriptedUser(answer)
    with Agent(checkpoint_mb=1, user=user) as agent:
        value(agent, "1")
        value(agent, TOUCH)
        undo(agent=agent)
    assert (workspace / "made").exists() == stays
    assert len(user.questions) == 1
    assert "2 MB are over the budget of 1 MB" in user.questions[0].text


def test_a_turn_with_no_cell_asks_nothing(large, server):
    server.add("Hello.")
    user = ScriptedUser()
    with Agent(checkpoint_mb=1, user=user, **server.options) as agent:
        assert agent.ask("hi") == "Hello."
    assert not user.questions


def test_a_turn_that_goes_past_the_budget_can_be_undone(workspace, undo):
    with Agent(checkpoint_mb=1) as agent:
        value(agent, "with open('huge', 'w') as file: file.truncate(2**34)")
        undo("--discard", agent=agent)
        assert not (workspace / "huge").exists()
        value(agent, TOUCH)


def test_on_a_full_disk_the_workspace_is_read_only(agent, workspace, monkeypatch):
    def full(*_arguments):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(Copies, "add", full)
    write(workspace, {"a": "a"})
    result = run(agent, "open('a', 'w')")
    assert "no space left on device" in result.notes[0]
    assert (workspace / "a").read_text() == "a"


def test_old_turns_and_their_copies_are_pruned(turn, workspace, home, undo, monkeypatch):
    monkeypatch.setattr(pruning, "TURNS_KEPT", 3)
    monkeypatch.setattr(vault, "PRUNE_AFTER", 0)
    for number in range(8):
        turn(f"Path('a').write_text('{number}')")
    assert copies(home) <= 4
    for number in "654":
        undo()
        assert (workspace / "a").read_text() == number
    assert "this turn has no checkpoint" in undo()


def test_old_copies_stay_within_the_budget(home, monkeypatch):
    monkeypatch.setattr(vault, "PRUNE_AFTER", 0)
    with Agent(checkpoint_mb=1) as agent:
        for _turn in range(8):
            value(agent, "import os; open('a', 'wb').write(os.urandom(400_000))")
    assert copies(home) <= 4


def test_deleting_a_conversations_checkpoints_spares_the_others(workspace, home, undo):
    write(workspace, {"a": "a", "b": "b"})
    with Agent() as first, Agent() as second:
        value(first, "import os; os.remove('a')")
        value(second, "import os; os.remove('b')")
        delete_checkpoints(home, first.session.transcript.header.id)
        assert copies(home) == 1
        undo(agent=second)
        assert os.listdir(workspace) == ["b"]
        delete_checkpoints(home, second.session.transcript.header.id)
    assert copies(home) == 0
