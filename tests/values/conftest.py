import socket

import pytest

from agent_repl.kernel import channel
from agent_repl.memory.values import ValueStore


@pytest.fixture
def connect(monkeypatch):
    """Have `stored`, called in this process, talk to the given store."""

    def connect(store):
        def dial(_purpose):
            near, far = socket.socketpair()
            store.serve(far)
            return near

        monkeypatch.setattr(channel, "dial", dial)
        return store

    return connect


@pytest.fixture
def store(home, connect):
    return connect(ValueStore(home, 1000))
