from contextlib import ExitStack

import pytest
from support.terminal import Terminal


@pytest.fixture
def start(server):
    """Starts a REPL on the scripted model, and waits until its conversation has loaded."""
    with ExitStack() as running:

        def start(*flags, **options):
            terminal = running.enter_context(Terminal(*server.flags, *flags, **options))
            terminal.wait_for("/help for commands")
            if options.get("env", {}).get("TERM") != "dumb":
                terminal.wait_until(
                    lambda: terminal.at_prompt() and not terminal.screen.endswith("…")
                )
            return terminal

        yield start


@pytest.fixture
def repl(start):
    return start()


@pytest.fixture
def key():
    return "BSA" + "x7Kq2mV9pL4nR8tW3yZ6cB1dF5gH"
