"""Who may be reached, and how the user decides it."""

import socket
import time
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.cells import ScriptedUser, run, value
from support.command import agent_repl
from support.model_server import cell

from agent_repl.errors import Failure
from agent_repl.events import Irreversible


def get(url):
    return f"import urllib.request; urllib.request.urlopen('{url}').status"


class SlowUser(ScriptedUser):
    def ask(self, question):
        time.sleep(self.seconds)
        return super().ask(question)


def test_yes_lasts_for_the_conversation_even_after_a_restart(start, web):
    agent = start(answers=["yes"])
    assert [value(agent, get(web.url)) for _ in range(2)] == ["200", "200"]
    (question,) = agent.questions
    assert web.host in question.text
    assert list(question.choices) == ["yes", "always", "no"]
    agent.close()
    assert value(start(resume=True), get(web.url)) == "200"
    assert run(start(), get(web.url)).status == "error"


def test_always_lasts_for_every_conversation(start, web):
    assert value(start(answers=["always"]), get(web.url)) == "200"
    assert value(start(), get(web.url)) == "200"


def test_every_public_site_leaves_out_this_machine(start, proxy, web):
    agent = start(answers=["every"])
    assert [value(agent, get(f"https://{name}.test")) for name in "ab"] == ["200", "200"]
    assert len(agent.questions) == 1
    assert run(agent, get(web.url)).status == "error"


def test_no_holds_for_the_rest_of_the_turn(start, web, server):
    server.add(cell(get(web.url)), cell(get(web.url)), "I may not.")
    agent = start(answers=["no", "yes"], **server.options)
    agent.ask("Fetch it.")
    assert all("declined" in result for result in server.requests[-1].results)
    assert (len(agent.questions), web.requests) == (1, [])
    assert value(agent, get(web.url)) == "200"


def test_many_connections_make_one_question(start, web):
    agent = start(answers=["yes"])
    code = f"""
import concurrent.futures, urllib.request
with concurrent.futures.ThreadPoolExecutor(8) as pool:
    replies = list(pool.map(urllib.request.urlopen, ['{web.url}'] * 8))
len(replies)"""
    assert (value(agent, code), len(agent.questions)) == ("8", 1)


def test_a_headless_run_is_refused_and_told_the_flag(web):
    refused = agent_repl("eval", get(web.url))
    assert (refused.returncode, f"--allow-host {web.host}" in refused.stderr) == (1, True)
    assert agent_repl("--allow-host", web.host, "eval", get(web.url)).stdout == "200\n"


@pytest.mark.parametrize(
    "code",
    [
        "httpx.get(url, timeout=2, verify=False).status_code",
        "(await httpx.AsyncClient(timeout=2, verify=False).get(url)).status_code",
    ],
)
def test_the_users_time_counts_against_neither_the_cell_nor_the_client(code, start, plain):
    user = SlowUser("yes")
    user.seconds = 2.5
    agent = start(user=user)
    value(agent, f"import anyio, httpcore, httpx; url = '{plain.url}'")
    agent.change_settings(timeout=2.4)
    assert value(agent, code) == "200"


@pytest.mark.parametrize(
    "call",
    [
        "urllib.request.urlopen(urllib.request.Request(url, body), timeout=2).status",
        "requests.post(url, body, timeout=2).status_code",
        "(await httpx.AsyncClient(timeout=2).post(url, content=body)).status_code",
        "from aiohttp import ClientSession, ClientTimeout\n"
        "(await ClientSession(timeout=ClientTimeout(sock_read=2)).post(url, data=body)).status",
    ],
)
def test_questions_about_a_key_do_not_run_out_the_clients_timeout(call, start, web, secret):
    user = SlowUser("yes", "yes")
    user.seconds = 1.2
    agent = start(web, user=user)
    agent.session.keys.add("TOKEN", secret, [])
    code = f"""
import httpx, os, requests, urllib.request
url, body = '{web.url}?k=' + os.environ['TOKEN'], os.environ['TOKEN'].encode().ljust(2_000_000)
{call}"""
    web.routes["/"] = "hello"
    assert value(agent, code) == "200"
    (request,) = web.requests
    assert request.query["k"] == request.body.decode().strip() == secret


def test_a_request_whose_client_gave_up_meanwhile_is_not_sent(start, plain, secret, workspace):
    class WaitsForTheClientToGiveUp(ScriptedUser):
        def ask(self, question):
            while not (workspace / "gave-up").exists():
                time.sleep(0.01)
            return super().ask(question)

    agent = start(plain, user=WaitsForTheClientToGiveUp("yes"))
    agent.session.keys.add("TOKEN", secret, [])
    code = f"""
import asyncio, httpx, os
client = httpx.AsyncClient(headers={{'X-Key': os.environ['TOKEN']}})
await client.get('{plain.url}', headers={{'X-Key': ''}})
try:
    await asyncio.wait_for(client.post('{plain.url}'), 1)
except TimeoutError:
    open('gave-up', 'w').close()"""
    assert "send it again" in run(agent, code).notes[0]
    assert [request.method for request in plain.requests] == ["GET"]


def test_code_cannot_use_up_the_agents_descriptors(start, plain, monkeypatch):
    monkeypatch.setattr("agent_repl.gate.gate.MOST_CONNECTIONS", 3)
    code = f"import socket; [socket.create_connection({plain.server_address}) for _ in range(4)]"
    result = run(start(allow_host=["127.0.0.1"]), code)
    assert result.status == "error"
    assert "at most 3 connections" in result.notes[0]


def test_hosts_are_allowed_listed_and_revoked(start, web, plain):
    agent = start(plain)
    session = agent.session
    session.gate.allowed.allow(web.url + "/page")
    session.gate.allowed.allow("*.Example.com", always=True)
    assert session.gate.allowed.listing() == [
        (plain.host, "--allow-host or config.toml"),
        (web.host, "this conversation"),
        ("*.example.com", "always"),
    ]
    again = f"client.get('{web.url}').status_code"
    assert value(agent, f"import httpx; client = httpx.Client(); {again}") == "200"
    session.gate.allowed.revoke(web.host)
    session.gate.allowed.revoke("*.example.com")
    assert value(agent, again) == "403"
    assert len(session.gate.allowed.listing()) == 1
    with pytest.raises(Failure, match="still"):
        session.gate.allowed.revoke(plain.host)
    with pytest.raises(Failure, match="not among"):
        session.gate.allowed.revoke(web.host)


def test_a_damaged_list_of_hosts_allows_nothing_and_is_named(start, web, home):
    agent = start()
    (home / "hosts.json").write_text('{"hosts": ["not a host"]}')
    assert "hosts.json" in run(agent, get(web.url)).notes[0]


def test_undo_hears_of_requests(start, web):
    events = start(web).eval(f"{get(web.url)}; {get(web.url)}")
    assert [event.what for event in events if isinstance(event, Irreversible)] == [
        f"GET {web.host}"
    ]


@pytest.mark.parametrize(
    "request_text",
    [
        "\x00\x01\r\n\r\n",
        "GET / HTTP/1.1\r\nHost: HOST\r\n\r\n",
        "GET ftp://HOST/ HTTP/1.1\r\nHost: HOST\r\n\r\n",
        "GET http://HOST/ HTTP/1.1\r\nHost: elsewhere.test\r\n\r\n",
        "GET http://HOST/ HTTP/1.1\r\nHost: elsewhere.test://HOST\r\n\r\n",
        "CONNECT 127.0.0.1 HTTP/1.1\r\nHost: HOST\r\n\r\n",
        "GET http://HOST/ HTTP/1.1\r\nHost: HOST\r\nLong: " + "x" * 2**19,
    ],
    ids=range(7),
)
def test_a_bad_request_is_answered_and_goes_nowhere(request_text, start, plain):
    near, far = socket.socketpair()
    start(plain).session.gate.serve(far)
    with near:
        near.sendall(request_text.replace("HOST", plain.host).encode())
        assert near.recv(10) == b"HTTP/1.1 4"
    assert plain.requests == []


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
def test_no_jumble_of_requests_crashes_or_hangs_the_gate(start, plain):
    agent = start(plain)
    agent.session.mailbox.ask = lambda _question: None
    host = plain.host.encode()
    pieces = [
        *(b"CONNECT %b HTTP/1.1\r\n" % host, b"POST http://%b/ HTTP/1.1\r\n" % host),
        *(b"GET / HTTP/1.0\r\n", b"HEAD / HTTP/1.1\r\n", b"Host: %b\r\n\r\n" % host, b"\r\n"),
        *(b"Content-Length: 3\r\n", b"Transfer-Encoding: chunked\r\n", b"0\r\n\r\n", b"\x16\x03"),
        *(b"Expect: 100-continue\r\n", b"Prefer: respond-async\r\n", b"Upgrade: websocket\r\n"),
        *(b"Authorization: Basic \xff=\r\n", b"Host: \xff\r\n", b"Host:\r\n\r\n"),
    ]
    starts = [pieces[0], pieces[1], pieces[0] + pieces[4], pieces[0] + pieces[4] + pieces[2]]

    @given(st.sampled_from(starts), st.lists(st.sampled_from(pieces), max_size=6))
    def check(first, rest):
        near, far = socket.socketpair()
        agent.session.gate.serve(far)
        with near, suppress(ConnectionError):
            near.settimeout(30)
            near.sendall(b"".join([first, *rest]))
            near.shutdown(socket.SHUT_WR)
            assert near.makefile("rb").read().startswith(b"HTTP/1.1 ")

    check()
