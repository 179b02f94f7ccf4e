"""Every kind of client gets through the gate, and hears why when it does not."""

import asyncio
import shutil
import socket
import threading
import time
from contextlib import suppress

import pytest
from support.cells import run, value
from support.web_server import Reply, WebServer, server_context

CLIENTS = {
    "urllib": "import urllib.request; urllib.request.urlopen(url).read().decode()",
    "requests": "import requests; requests.get(url).text",
    "httpx": "import httpx; httpx.get(url).text",
    "urllib3": "import urllib3; urllib3.request('GET', url, retries=False).data.decode()",
    "httpx async": "import httpx; (await httpx.AsyncClient().get(url)).text",
    "aiohttp": """
import aiohttp
async with aiohttp.ClientSession() as session:
    text = await (await session.get(url)).text()
text""",
    "python": """
import os, subprocess, sys
script = f"import urllib.request; print(end=urllib.request.urlopen('{url}').read().decode())"
subprocess.check_output([sys.executable, "-c", script], env=dict(os.environ), text=True)""",
    "python, with env by position": """
import subprocess, sys
script = f"import urllib.request; print(end=urllib.request.urlopen('{url}').read().decode())"
before = [-1, None, None, subprocess.PIPE, None, None, True, False, None]
with subprocess.Popen([sys.executable, "-c", script], *before, {}, text=True) as program:
    text = program.stdout.read()
assert program.returncode == 0
text""",
}
for program, options in {"curl": "-sf", "wget": "-qO-"}.items():
    if path := shutil.which(program):
        run_it = f"check_output([{path!r}, {options!r}, url], text=True, close_fds=False)"
        CLIENTS[program] = f"from subprocess import check_output; {run_it}"


@pytest.mark.parametrize("sandbox", ["bubblewrap", "landlock"])
def test_each_client_reaches_an_allowed_host_and_no_other(sandbox, start, web, plain, other):
    if sandbox == "bubblewrap" and not shutil.which("bwrap"):
        pytest.skip("bubblewrap is not installed")
    agent = start(web, plain, sandbox=sandbox)
    web.routes["/"] = plain.routes["/"] = "hello"
    for name, code in CLIENTS.items():
        for server in (web, plain):
            assert value(agent, f"url = '{server.url}/'\n{code}") == "'hello'", name
        refused = run(agent, f"url = '{other.url}/'\n{code}")
        assert refused.status == "error", name
        assert f"--allow-host {other.host}" in refused.notes[0], name
    assert other.requests == []


def test_the_restricted_sandbox_uses_the_gate_too(start, web, other):
    web.routes["/"] = "hello"
    agent = start(web, sandbox="restricted")
    assert value(agent, f"url = '{web.url}/'\n{CLIENTS['urllib']}") == "'hello'"
    assert "--allow-host" in run(agent, f"url = '{other.url}/'\n{CLIENTS['urllib']}").error


def test_a_native_client_finds_the_authority_as_it_loads(start, workspace):
    (workspace / "pycurl.py").write_text(
        "import os; PEM = open(os.environ['SSL_CERT_FILE']).read()"
    )
    agent = start()
    authority = agent.session.gate.certificate()
    assert value(agent, f"import pycurl; {authority!r} in pycurl.PEM") == "True"


def test_a_name_is_resolved_by_the_gate(start, web):
    web.routes["/"] = "hello"
    agent = start(allow_host=["localhost"])
    for name in ("urllib", "httpx async", "aiohttp"):
        code = f"url = 'https://localhost:{web.server_port}/'\n{CLIENTS[name]}"
        assert value(agent, code) == "'hello'"


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_git_reaches_an_allowed_host(start, web):
    web.routes["/project/info/refs"] = "a" * 40 + "\trefs/heads/main\n"
    web.routes["/project/HEAD"] = "ref: refs/heads/main\n"
    result = run(start(web), f"import os; os.system('git ls-remote {web.url}/project')")
    assert "refs/heads/main" in result.output, result.text()


def test_a_kernel_that_uses_no_network_builds_no_gate(start):
    agent = start()
    value(agent, "import asyncio, httpx, requests; httpx.Client(); requests.Session()")
    assert not agent.session.has_built("gate")


def test_a_server_that_is_down_raises_as_it_would_with_no_gate(start):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{reserved.getsockname()[1]}"
        agent = start(allow_host=[host])
        for name in ("requests", "httpx async"):
            result = run(agent, f"url = 'https://{host}'\n{CLIENTS[name]}")
            assert result.status == "error"
            assert result.notes == [f"Cannot connect to {host}: Connection refused."]


def test_a_certificate_that_the_user_does_not_trust_is_refused(start, monkeypatch, secret):
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    with WebServer(tls=True) as web:
        agent = start(web)
        result = run(agent, f"import httpx; httpx.get('{web.url}', verify=False).status_code")
    assert (result.value, web.requests) == ("502", [])
    assert "cannot be verified" in result.notes[0]


def test_a_connection_is_kept_alive_and_replaced_when_the_server_drops_it(start, web):
    web.routes["/last"] = Reply("bye", headers={"Connection": "close"})
    paths = ["/a", "/b", "/last", "/c"]
    code = f"import requests; s = requests.Session(); [s.get('{web.url}' + p).ok for p in {paths}]"
    assert value(start(web), code) == str([True] * 4)
    first, second, third, fourth = (request.client_port for request in web.requests)
    assert first == second == third != fourth


def test_a_client_that_connects_anew_gets_the_last_connection(start, web, other, monkeypatch):
    monkeypatch.setattr("agent_repl.gate.connection_pool.IDLE_SECONDS", 30)
    agent = start(web, other)
    for server in (web, other) * 4:
        value(agent, f"url = '{server.url}'\n{CLIENTS['urllib']}")
    assert len(web.requests) == len(other.requests) == 4
    assert len({request.client_port for request in web.requests}) < 4


def test_stray_bytes_after_a_reply_do_not_spoil_the_next(start, web):
    web.routes["/"] = Reply(b"hello and more", headers={"Content-Length": 5})
    agent = start(web)
    for _ in range(3):
        assert value(agent, f"url = '{web.url}/'\n{CLIENTS['urllib']}") == "'hello'"


def test_requests_are_served_at_once(start, web):
    all_here = threading.Barrier(20, timeout=60)
    web.routes["/"] = lambda _request: str(all_here.wait())
    code = f"""
import asyncio, httpx
async with httpx.AsyncClient(timeout=None) as client:
    replies = await asyncio.gather(*(client.get('{web.url}/') for _ in range(20)))
sorted(int(reply.text) for reply in replies)"""
    assert value(start(web), code) == str(list(range(20)))


@pytest.mark.parametrize("has_key", [False, True])
def test_a_reply_streams(has_key, start, web, secret):
    first_was_read = threading.Event()

    def events():
        yield b"data: one\n\n"
        yield b"data: two\n\n" if first_was_read.wait(60) else b"held back"

    web.routes["/events"] = Reply(events())
    web.routes["/seen"] = lambda _request: first_was_read.set() or ""
    agent = start(web)
    if has_key:
        agent.session.keys.add("TOKEN", secret, [web.host])
    code = f"""
from urllib.request import urlopen
stream = urlopen('{web.url}/events')
stream.readline(), urlopen('{web.url}/seen').status, stream.read()"""
    assert value(agent, code) == repr((b"data: one\n", 200, b"\ndata: two\n\n"))


@pytest.mark.parametrize("has_key", [False, True])
def test_large_bodies_arrive_whole(has_key, start, web, secret):
    web.routes["/"] = lambda request: request.body
    agent = start(web)
    if has_key:
        agent.session.keys.add("TOKEN", secret, [web.host])
    code = f"""
import os, requests
data = os.urandom(6_000_000)
[requests.put('{web.url}/', body).content == data for body in (data, iter([data[:9], data[9:]]))]"""
    assert value(agent, code) == "[True, True]"


@pytest.mark.parametrize("has_key", [False, True])
def test_a_reply_that_is_cut_short_is_an_error(has_key, start, web, secret):
    web.routes["/"] = Reply([b"half"], headers={"Content-Length": 9**7, "Connection": "close"})
    agent = start(web)
    if has_key:
        agent.session.keys.add("TOKEN", secret, [web.host])
    result = run(agent, f"import requests; requests.get('{web.url}/')")
    assert result.status == "error"
    assert "cut short" in result.notes[0]


def test_a_clients_timeout_holds_and_the_gate_then_lets_go(start, web):
    finished = threading.Event()
    web.routes["/"] = lambda _request: finished.wait(60) and ""
    agent = start(web)
    result = run(agent, f"import httpx; httpx.get('{web.url}/', timeout=0.5)")
    assert "Timeout" in result.error
    deadline = time.monotonic() + 30
    while agent.session.gate._clients and time.monotonic() < deadline:
        time.sleep(0.01)
    assert not agent.session.gate._clients
    finished.set()


def test_a_server_that_a_cell_started_is_reached_inside_the_sandbox(start):
    if not shutil.which("bwrap"):
        pytest.skip("bubblewrap is not installed")
    code = """
import socket
listener = socket.create_server(("127.0.0.1", 0))
client = socket.create_connection(("localhost", listener.getsockname()[1]))
listener.accept()[0].sendall(b"mine")
client.recv(4)"""
    agent = start(sandbox="bubblewrap")
    assert value(agent, code) == "b'mine'"
    more_than_its_backlog = """
import asyncio
served = await asyncio.start_server(lambda _in, out: out.close(), "127.0.0.1", backlog=4)
address = served.sockets[0].getsockname()
len(await asyncio.gather(*(asyncio.open_connection(*address) for _ in range(7))))"""
    assert value(agent, more_than_its_backlog) == "7"


def test_another_protocol_needs_a_rule_with_its_port(start):
    def greet_and_echo():
        for _ in range(2):
            with listener.accept()[0] as line:
                line.sendall(b"220 ready\r\n")
                with suppress(OSError):
                    line.sendall(line.makefile("rb").read().upper())

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=greet_and_echo, daemon=True).start()
        port = listener.getsockname()[1]
        code = f"""
import socket
line = socket.create_connection(("127.0.0.1", {port}))
greeting = line.recv(99)
if greeting:
    line.sendall(b"quit")
    line.shutdown(socket.SHUT_WR)
greeting + line.recv(99)"""
        refused = run(start(allow_host=["127.0.0.1"]), code)
        assert (refused.value, "not HTTP" in refused.notes[0]) == ("b''", True)
        assert value(start(allow_host=[f"127.0.0.1:{port}"]), code) == repr(b"220 ready\r\nQUIT")


def test_the_users_proxy_carries_both_schemes_with_its_login(start, proxy, monkeypatch):
    for scheme in ("http", "https"):
        monkeypatch.setenv(f"{scheme}_proxy", f"me:p%40ss@{proxy.host}")
    agent = start(allow_host=["*"])
    for scheme in ("http", "https"):
        value(agent, f"url = '{scheme}://site.test/page'\n{CLIENTS['requests']}")
    forwarded, tunnelled = proxy.requests
    assert (forwarded.path, tunnelled.path) == ("http://site.test:80/page", "/page")
    logins = [
        each.headers["Proxy-Authorization"] for each in (forwarded, *proxy.tunnels, tunnelled)
    ]
    assert logins == ["Basic bWU6cEBzcw==", "Basic bWU6cEBzcw==", None]


def test_a_proxy_may_itself_use_tls(start, proxy, monkeypatch):
    async def play_proxy_and_site(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await writer.start_tls(server_context("site.test"))
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello")
        writer.close()

    def fetch():
        code = f"url = 'https://site.test/'\n{CLIENTS['urllib']}"
        return value(start(allow_host=["site.test"]), code)

    async def serve_and_fetch():
        serving = asyncio.start_server(play_proxy_and_site, "127.0.0.1", ssl=server_context())
        async with await serving as server:
            port = server.sockets[0].getsockname()[1]
            monkeypatch.setenv("https_proxy", f"https://127.0.0.1:{port}")
            return await asyncio.to_thread(fetch)

    assert asyncio.run(serve_and_fetch()) == "'hello'"


def test_no_proxy_and_loopback_go_directly(start, proxy, web, monkeypatch):
    monkeypatch.setenv("no_proxy", ".direct.test")
    agent = start(allow_host=["*", web.host])
    value(agent, f"url = '{web.url}'\n{CLIENTS['urllib']}")
    result = run(agent, f"url = 'https://a.direct.test'\n{CLIENTS['urllib']}")
    assert result.notes == ["Cannot connect to a.direct.test:443: Name or service not known."]
    assert proxy.tunnels == []
