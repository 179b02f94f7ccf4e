import pytest
from support.cells import value
from support.login_servers import PASSWORD
from support.web_server import trust

from agent_repl.hosts import Host
from agent_repl.keys import Key


@pytest.fixture
def holding(start, monkeypatch, tmp_path):
    """Start an agent with a key for these hosts. Its cells have the stand-in in `PW`."""
    trust(monkeypatch, tmp_path)

    def start_agent(*hosts, secret=PASSWORD, answers=(), allow_host=(), allow_read=(), **fields):
        agent = start(answers=answers, allow_host=list(allow_host), allow_read=list(allow_read))
        agent.session.keys.store(Key("DB_PASSWORD", secret, hosts, **fields))
        value(agent, "import os, subprocess; PW = os.environ['DB_PASSWORD']")
        return agent

    return start_agent


@pytest.fixture
def across_a_network(monkeypatch):
    """The log-in's rule takes the test's server on loopback for a distant one."""
    from agent_repl.gate.logins import passwords

    rule = passwords.may_cross
    monkeypatch.setattr(
        passwords, "may_cross", lambda _host, **facts: rule(Host("db.example", 1), **facts)
    )
