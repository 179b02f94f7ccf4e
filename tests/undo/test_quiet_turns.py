"""Turns that change no file share their checkpoint's work. Those after them are still whole."""

import signal
import subprocess
import sys
import time

import pytest
from support.cells import run, value
from support.command import agent_repl
from support.folders import contents, write

from agent_repl import Agent
from agent_repl.workspace.vault import PRUNE_AFTER

KILLED_IN_A_LATER_TURN = """
import os, signal
from agent_repl import Agent
from agent_repl.events import CellOutput
agent = Agent()
for _ in range(3):
    list(agent.eval("1"))
code = "import os, time; os.remove('a'); time.sleep(0.5); print('removed'); time.sleep(60)"
for event in agent.eval(code):
    if isinstance(event, CellOutput):
        os.kill(os.getpid(), signal.SIGKILL)
"""


def settle():
    """A file that has only just changed is read again at every look."""
    time.sleep(0.05)


@pytest.mark.parametrize("quiet_turns", [3, PRUNE_AFTER + 1, PRUNE_AFTER + 2])
@pytest.mark.parametrize("user_saves", [{}, {"folder/a": "new"}, {"folder/b": "", "c": ""}])
def test_a_write_after_them_is_undone(agent, turn, workspace, quiet_turns, user_saves):
    write(workspace, {"folder/a": "old"})
    settle()
    for _ in range(quiet_turns):
        value(agent, "1")
    write(workspace, user_saves)
    before = contents(workspace)
    turn("shutil.rmtree('folder'); Path('c').write_text('code')")
    agent.undo()
    assert contents(workspace) == before
    assert agent.undo().lasting == []
    assert contents(workspace) == before


def test_a_kill_in_a_turn_after_them_is_undone(workspace):
    write(workspace, {"a": "old"})
    before = contents(workspace)
    settle()
    assert (
        subprocess.run([sys.executable, "-c", KILLED_IN_A_LATER_TURN]).returncode == -signal.SIGKILL
    )
    assert contents(workspace) != before
    assert agent_repl("undo", "--yes").returncode == 0
    assert contents(workspace) == before


def test_a_protected_file_that_changes_between_them_is_reported(agent, workspace):
    write(workspace, {".git/modules/lib/hooks/pre-commit": "old"})
    settle()
    for _ in range(3):
        run(agent, "1")
    (workspace / ".git/modules/lib/hooks/pre-commit").write_text("new")
    assert "pre-commit changed since the last turn" in str(list(agent.eval("1")))


def test_they_leave_nothing_behind(home):
    with Agent() as agent:
        for _ in range(3):
            value(agent, "1")
    (vault,) = (home / "checkpoints").iterdir()
    assert [*vault.glob("*.draft"), *vault.glob("running/*")] == []
