"""Checkpoints that version 0.1.0 wrote. They do not say whose a change was.

The home has four turns. One moved notes.txt and edited data.txt. One only slept, while the user
saved thesis.md. One was undone. The last removed last.txt, and then the agent was killed.
"""

import shutil
from pathlib import Path

import pytest
from support.folders import contents

from agent_repl import Agent

SAMPLE = Path(__file__).with_name("written_by_0.1.0")


@pytest.fixture
def agent(home, workspace):
    shutil.copytree(SAMPLE / "home", home)
    shutil.copytree(SAMPLE / "workspace", workspace, dirs_exist_ok=True)
    for path in workspace.rglob("*"):
        path.chmod(0o755 if path.is_dir() else 0o644)
    (vault,) = (home / "checkpoints").iterdir()
    (transcript,) = (home / "memory").iterdir()
    with Agent(resume=transcript.stem.rpartition("-")[2]) as resumed:
        vault.rename(resumed.session.watcher.checkpoints.vault.directory)  # named after its path
        yield resumed


def texts(workspace):
    return {name: data for name, (_mode, data) in contents(workspace).items() if data}


def test_by_default_all_is_doubtful_and_the_users_edit_stays(agent, workspace):
    before = contents(workspace)
    doubtful = [set(agent.undo().doubtful) for _turn in range(3)]
    assert doubtful == [
        {"last.txt"},
        {"thesis.md"},
        {"data.txt", "notes.txt", "old", "old/notes.txt"},
    ]
    assert contents(workspace) == before


def test_all_of_it_can_be_undone_and_redone(agent, workspace):
    after = contents(workspace)
    for _turn in range(3):
        agent.undo(everything=True)
    assert texts(workspace) == {
        "notes.txt": b"draft\n",
        "data.txt": b"one\n",
        "thesis.md": b"chapter 1\n",
        "last.txt": b"keep\n",
    }
    for _turn in range(3):
        agent.redo()
    assert contents(workspace) == after


def test_redo_of_its_undo_says_that_the_files_were_not_kept(agent):
    agent.undo()
    (dropped,) = agent.redo(review=lambda _report: "no").alternatives
    assert "0.1.0" in " ".join(agent.redo(dropped).lasting)
