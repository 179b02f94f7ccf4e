"""Code runs servers for itself, and the user can open one from a browser."""

import re
import socket
import urllib.request
from pathlib import Path

import pytest
from support.cells import run, value
from support.command import agent_repl
from support.model_server import cell
from support.sandboxes import LINUX_KINDS, require

from agent_repl.errors import Failure
from agent_repl.events import Notice

SERVE = """
import subprocess, sys
open("index.html", "w").write("my page")
site = subprocess.Popen([sys.executable, "-m", "http.server", "{}"], stderr=subprocess.DEVNULL)"""


@pytest.fixture(params=LINUX_KINDS)
def kind(request):
    return require(request.param)


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@pytest.fixture(autouse=True)
def patience(monkeypatch):
    monkeypatch.setattr("agent_repl.gate.publishing.STARTING_SECONDS", 60)


def page(port):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        return opener.open(f"http://127.0.0.1:{port}", timeout=30).read().decode()
    except OSError:
        return None


def test_a_server_is_published_after_one_question(kind, start, port):
    agent = start(answers=["yes"], sandbox=kind)
    (note,) = run(agent, SERVE.format(port)).notes
    assert f"is at http://127.0.0.1:{port} " in note
    assert page(port) == "my page"
    assert (run(agent, "1").notes, len(agent.questions)) == ([], 1)
    value(agent, "site.kill(); site.wait()")
    socket.create_server(("127.0.0.1", port)).close()  # the port is the user's again
    assert run(agent, SERVE.format(port)).notes == [note]
    assert (page(port), len(agent.questions)) == ("my page", 1)


def test_an_unpublished_server_is_for_the_sandbox_alone(kind, start, port):
    agent = start(answers=["no"], sandbox=kind)
    assert f"/allow {port}" in run(agent, SERVE.format(port)).notes[0]
    assert page(port) is None
    for name in ("localhost", "127.0.0.1", "0.0.0.0"):
        code = f"import urllib.request; urllib.request.urlopen('http://{name}:{port}').read()"
        assert value(agent, code) == "b'my page'"
    assert f":{port}" in agent.session.publisher.allow(str(port))
    assert page(port) == "my page"
    agent.session.publisher.revoke(str(port))
    assert page(port) is None
    with pytest.raises(Failure, match="not a port"):
        agent.session.publisher.allow("70000")


def test_a_port_that_the_user_has_is_published_at_another(kind, start, plain):
    plain.routes["/"] = "the user's page"
    agent = start(publish=[plain.server_port], sandbox=kind)
    (note,) = run(agent, SERVE.format(plain.server_port)).notes
    assert page(note.partition("127.0.0.1:")[2].split()[0]) == "my page"
    assert page(plain.server_port) == "the user's page"


def test_a_server_that_starts_late_is_offered_as_the_turn_ends(start, server, port, workspace):
    def answer_once_it_listens(_request):
        (workspace / "go").touch()
        agent.session.publisher.await_server()
        return "It runs."

    code = f"""
import os, socket, threading, time
def later():
    while not os.path.exists("go"):
        time.sleep(0.01)
    _kept.append(socket.socket()); _kept[0].bind(("", {port})); _kept[0].listen()
_kept = []
threading.Thread(target=later).start()"""
    server.add(cell(code), answer_once_it_listens)
    agent = start(answers=["yes"], **server.options)
    notices = [event.text for event in agent.turn("Run it.") if isinstance(event, Notice)]
    assert any(f"http://127.0.0.1:{port}" in text for text in notices)


def test_a_tests_servers_behave_as_outside_and_raise_no_question(kind, start):
    code = """
import socket
for family, address in (socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1"):
    with socket.socket(family) as listener:
        listener.bind((address, 0))
        where = listener.getsockname()
        assert where[0] == address
        listener.listen()
        with socket.create_connection(where[:2]) as client, listener.accept()[0] as served:
            assert client.getpeername() == where
            served.sendall(b"x")
            assert client.recv(1) == b"x"
        assert socket.socket(family).connect_ex(where) == 0
    assert socket.socket(family).connect_ex(where) == 111"""
    agent = start(sandbox=kind)
    assert (run(agent, code).error, agent.questions) == (None, [])


def test_waiting_for_a_server_to_start_leaves_no_refusal(kind, start, port):
    code = f"""
import socket
with socket.socket() as listener:
    assert socket.socket().connect_ex(("localhost", {port})) == 111
    listener.bind(("", {port}))
    listener.listen()
    socket.create_connection(("localhost", {port})).close()"""
    agent = start(sandbox=kind)
    result = run(agent, code)
    assert (result.error, result.notes, agent.questions) == (None, [], [])


def test_a_port_that_code_once_had_leads_to_no_server_of_the_users(kind, start, port):
    agent = start(sandbox=kind)
    run(agent, f"import socket; socket.create_server(('', {port})).close()")
    # A server on every address would also get a connection to the sandbox's own.
    with socket.socket() as users:
        users.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
        users.bind(("", port))
        users.listen()
        users.setblocking(False)
        assert (
            "PermissionError"
            in run(agent, f"socket.create_connection(('127.0.0.1', {port}))").error
        )
        with pytest.raises(BlockingIOError):
            users.accept()


def test_a_bad_port_is_named():
    refused = agent_repl("--publish", "0", "eval", "1")
    assert (refused.returncode, "--publish" in refused.stderr) == (2, True)


@pytest.mark.parametrize("family", ["AF_INET", "AF_INET6"])
def test_another_program_that_finds_the_real_address_cannot_connect(kind, start, port, family):
    if kind == "bubblewrap":
        pytest.skip("the server is in a network namespace")
    code = f"""
import socket, struct
listener = socket.create_server(("", {port}), family=socket.{family})
name = b"\\0" * 128 + struct.pack("BBHi80s", 1, 0, 0, 0, b"")
try:
    listener.setsockopt(socket.IPPROTO_TCP, 32, name)  # TCP_MD5SIG_EXT with no key removes one
except PermissionError:
    print("kept")"""
    agent = start(answers=["no"], sandbox=kind)
    assert run(agent, code).output == "kept\n"
    tables = Path("/proc/net/tcp").read_text() + Path("/proc/net/tcp6").read_text()
    (found,) = re.findall(rf"(\w{{8}}):{port:04X} \w+:0000 0A", tables)
    for source in ("127.0.0.1", "127.3.2.1"):
        with pytest.raises(TimeoutError):
            address = socket.inet_ntoa(bytes.fromhex(found)[::-1]), port
            socket.create_connection(address, 0.2, (source, 0))
    own = (
        f"socket.create_connection(('localhost', {port})).send(b'x'); listener.accept()[0].recv(1)"
    )
    assert value(agent, own) == "b'x'"


@pytest.mark.parametrize("leaver", [0, 1], ids=["client", "server"])
def test_one_who_streams_learns_that_the_other_end_has_gone(kind, start, leaver):
    code = f"""
import socket, time
with socket.create_server(("127.0.0.1", 0)) as listener:
    ends = [socket.create_connection(listener.getsockname()), listener.accept()[0]]
ends.pop({leaver}).close()
ends[0].settimeout(20)
assert ends[0].recv(1) == b""
time.sleep(0.1)  # for the delayed acknowledgement, after which Linux may forget the end
while True:
    ends[0].send(bytes(1000))"""
    assert "BrokenPipeError" in run(start(sandbox=kind), code).error
