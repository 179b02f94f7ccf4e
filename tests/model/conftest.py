from contextlib import ExitStack

import pytest

from agent_repl import Agent
from agent_repl.model import connection
from agent_repl.providers import PROVIDERS


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(connection, "FIRST_WAIT", 0.001)


@pytest.fixture
def start(server, monkeypatch):
    """`start()` talks to the scripted server; `start("xai")` has it stand for that provider."""
    with ExitStack() as agents:

        def start(model=None, **options):
            if model is None:
                options = server.options | options
            elif model:
                provider = PROVIDERS[model.partition(":")[0]]
                if provider.needs_key:
                    monkeypatch.setenv(provider.key_variables[0], f"{provider.name}-test-key")
                options["model"] = model
            urls = dict.fromkeys(PROVIDERS, server.url) | options.pop("provider_urls", {})
            return agents.enter_context(Agent(provider_urls=urls, **options))

        yield start


@pytest.fixture
def unpriced(monkeypatch):
    """Spares a test that is not about prices the process that looks them up."""
    monkeypatch.setattr(connection, "find_listing", lambda *_: connection.Listing())
