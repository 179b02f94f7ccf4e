"""Breaking off a request from another thread."""

import threading

import pytest
from support.model_server import Reply, Stall

from agent_repl.model.client import DONE, Client
from agent_repl.model.endpoint import Endpoint
from agent_repl.model.provider_errors import Transient
from agent_repl.providers import CUSTOM

BODY = b'{"model": "mock", "stream": true, "messages": [{"role": "user", "content": "Hi"}]}'


@pytest.mark.parametrize("after", [0, 2], ids=["before the reply", "in the reply"])
@pytest.mark.parametrize("earlier", [0, 1], ids=["new connection", "reused connection"])
def test_abort_breaks_off_a_request_and_not_the_next(server, earlier, after):
    client, stall = (
        Client(Endpoint(CUSTOM, "mock", server.url)),
        Stall(Reply("Long", piece=1), after),
    )

    def ask():
        return list(client.stream("/chat/completions", BODY, {}))

    server.add(*["First."] * earlier, stall, "Next.")
    for _ in range(earlier):
        ask()
    threading.Thread(target=lambda: stall.reached.wait(60) and client.abort()).start()
    with pytest.raises(Transient):
        ask()
    stall.release()
    assert ask()[-1] == DONE
    client.close()
