import time
from contextlib import ExitStack

import pytest
from support.terminal import Terminal

from agent_repl import Agent

# Code that blocks until the test makes the file `go`.
HOLD = """
import os, time
def hold(name="go"):
    while not os.path.exists(name):
        time.sleep(0.01)
"""


@pytest.fixture
def start():
    with ExitStack() as agents:

        def start(**options):
            agent = agents.enter_context(Agent(**options))
            list(agent.eval(HOLD))
            return agent

        yield start


@pytest.fixture
def agent(start):
    return start()


@pytest.fixture
def until():
    def until(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.01)

    return until


@pytest.fixture
def open_repl(server):
    with ExitStack() as running:

        def open_repl(**options):
            terminal = running.enter_context(Terminal(*server.flags, **options))
            terminal.wait_for("/help for commands")
            terminal.wait_until(lambda: terminal.at_prompt() and not terminal.screen.endswith("…"))
            return terminal

        yield open_repl
