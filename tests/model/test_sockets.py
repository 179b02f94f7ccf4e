"""Breaking off a request from another thread."""

import socket
import threading
from contextlib import suppress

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


@pytest.mark.parametrize("scheme", ["socks5", "socks5h", "socks"])
def test_requests_go_through_the_users_socks_proxy(server, start, monkeypatch, scheme):
    def carry(source, target):
        with suppress(OSError):
            while data := source.recv(2**16):
                target.sendall(data)

    def play_proxy():
        client = listener.accept()[0]
        with client, socket.create_connection(("127.0.0.1", server.port)) as model:
            for reply in (b"\5\0", b"\5\0\0\1" + bytes(6)):
                heard.append(client.recv(99))
                client.sendall(reply)
            threading.Thread(target=carry, args=(model, client), daemon=True).start()
            carry(client, model)

    heard = []
    server.add("Hello.")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=play_proxy, daemon=True).start()
        monkeypatch.setenv("all_proxy", f"{scheme}://127.0.0.1:{listener.getsockname()[1]}")
        assert start(base_url="http://models.test/v1").ask("Hi") == "Hello."
    assert b"models.test" in heard[1]
