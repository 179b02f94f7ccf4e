import pytest
from support.subagents import follow_task

from agent_repl import Agent


@pytest.fixture
def server(server):
    server.default = follow_task
    return server


@pytest.fixture
def agent(server):
    with Agent(**server.options) as agent:
        yield agent
