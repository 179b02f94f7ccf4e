import pytest
from support.cells import value
from support.sandboxes import require

from agent_repl import Agent
from agent_repl.terminal.commands import COMMANDS
from agent_repl.terminal.screen import Screen

IMPORTS = "import os, shutil, sqlite3, subprocess, time\nfrom pathlib import Path\n"


@pytest.fixture
def agent(request):
    kind = getattr(request, "param", None)
    with Agent(sandbox=require(kind)) if kind else Agent() as running:
        yield running


@pytest.fixture
def turn(agent):
    return lambda code: value(agent, IMPORTS + code)


@pytest.fixture
def undo(request, capsys):
    """Runs `/undo --yes`, and returns what it showed."""
    return _command("undo", request, capsys)


@pytest.fixture
def redo(request, capsys):
    return _command("redo", request, capsys)


def _command(name, request, capsys):
    def run(*words, agent=None):
        agent = agent or request.getfixturevalue("agent")
        COMMANDS[name].run(agent, Screen(), ["--yes", *words])
        return "".join(capsys.readouterr())

    return run
