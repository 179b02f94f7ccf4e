"""What the user does to a file during a cell, when that cell goes on to change the same file."""

import os
import stat
import time
from functools import partial

import pytest
from support.cells import value
from support.folders import write
from support.sandboxes import LINUX_KINDS, require

from agent_repl import Agent

IMPORTS = "import os, shutil\n"


@pytest.fixture(params=LINUX_KINDS)
def during(request):
    """Runs a cell, in which `user()` does something outside the sandbox. Returns the agent."""
    actions = []

    def user():
        time.sleep(0.15)
        agent.session.watcher.checkpoints.writes.update(settle=True)  # a busy machine is late
        actions.pop()()

    def run(action, code):
        actions.append(action)
        value(agent, IMPORTS + code)
        return agent

    with Agent(sandbox=require(request.param), tools=[user]) as agent:
        yield run


@pytest.mark.parametrize(
    "code",
    [
        "user(); os.remove('docs/new/a')",
        "user(); shutil.rmtree('docs')",
        "user(); open('docs/new/a', 'w').close()",
        "user(); open('b', 'w').close(); os.rename('b', 'docs/new/a')",
        "user(); os.rename('docs/new/a', 'b'); os.remove('b')",
        "os.mkdir('docs/new'); open('docs/new/a', 'w').close(); user(); os.remove('docs/new/a')",
    ],
)
def test_a_file_that_the_user_makes_comes_back(during, workspace, code):
    write(workspace, {"docs/old": "old"})
    agent = during(lambda: write(workspace, {"docs/new/a": "mine"}), code)
    agent.undo()
    assert (workspace / "docs/new/a").read_text() == "mine"
    assert (workspace / "docs/old").read_text() == "old"
    assert not (workspace / "b").exists()
    agent.redo()
    assert not (workspace / "docs/new/a").exists() or not (workspace / "docs/new/a").read_text()


def test_extended_attributes_stay(during, workspace):
    write(workspace, {"a": "first"})
    tag = partial(os.setxattr, workspace / "a", "user.tag", b"red")
    try:
        tag()
    except OSError:
        pytest.skip("this file system has none")
    during(tag, "open('a', 'a').write('code'); user()").undo()
    assert (workspace / "a").read_text() == "first"
    assert os.getxattr(workspace / "a", "user.tag") == b"red"


def test_an_edit_that_code_overwrites_comes_back(during, workspace):
    write(workspace, {"a": "first"})
    during(lambda: write(workspace, {"a": "mine"}), "user(); open('a', 'w').close()").undo()
    assert (workspace / "a").read_text() == "mine"


@pytest.mark.parametrize(
    "code",
    [
        "user(); open('a', 'a').write('code')",
        "user(); open('a', 'w').write('code')",
        "open('a', 'w').write('code'); user()",
        "os.system('sed -i s/first/code/ a'); user()",
        "user(); os.system('sed -i s/first/code/ a')",
    ],
)
def test_the_users_permissions_stay(during, workspace, code):
    write(workspace, {"a": "first"})
    during(lambda: os.chmod(workspace / "a", 0o700), code).undo()
    assert (workspace / "a").read_text() == "first"
    assert stat.S_IMODE((workspace / "a").stat().st_mode) == 0o700
