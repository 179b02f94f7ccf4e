"""Sockets in the sandbox behave as they do outside, in any program, with no proxy variable."""

import socket
import struct
import threading
import time
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.cells import run, value
from support.sandboxes import LINUX_KINDS, require

from agent_repl.gate import socks, upstream
from agent_repl.gate.layered_socket import LayeredSocket
from agent_repl.hosts import Host
from agent_repl.kernel.confine import addresses
from agent_repl.kernel.confine.resolver import Resolver

CHILD = "import subprocess, sys; subprocess.check_output([sys.executable, '-Ic', {!r}], text=True)"


@pytest.fixture(params=LINUX_KINDS)
def kind(request):
    return require(request.param)


@pytest.fixture
def greeter(stack):
    """The port of a server that speaks first."""

    def greet():
        with suppress(OSError):
            while True:
                with listener.accept()[0] as line, suppress(OSError):
                    line.sendall(b"hello")

    listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    stack.callback(listener.shutdown, socket.SHUT_RDWR)
    threading.Thread(target=greet, daemon=True).start()
    return listener.getsockname()[1]


@pytest.fixture
def looked_up(monkeypatch):
    """The names that the gate resolves. Each leads to loopback, and `slow.*` takes its time."""
    names = []

    def resolve(host):
        names.append(host.name)
        if host.name.startswith("slow."):
            time.sleep(0.3)
        return [Host("127.0.0.1", host.port)]

    monkeypatch.setattr(upstream, "_resolve", resolve)
    for name in ("http_proxy", "https_proxy", "all_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    return names


def test_a_child_reaches_a_host_by_name_or_address(kind, start, greeter, looked_up):
    agent = start(allow_host=[f"db.internal:{greeter}", f"127.0.0.1:{greeter}"], sandbox=kind)
    script = f"""
import os, socket
assert not [name for name in os.environ if "proxy" in name.lower()]
for name in "db.internal", "DB.internal.", "127.0.0.1", "localhost", "::1", "::ffff:127.0.0.1":
    print(end=socket.create_connection((name, {greeter})).recv(5).decode())"""
    assert value(agent, CHILD.format(script)) == repr("hello" * 6)


def test_no_name_is_looked_up_before_it_is_allowed(kind, start, greeter, looked_up):
    agent = start(sandbox=kind)
    script = f"import socket; print(socket.socket().connect_ex(('secret.internal', {greeter})))"
    result = run(agent, CHILD.format(script))
    assert (result.value, looked_up) == (repr("113\n"), [])
    assert f"--allow-host secret.internal:{greeter}" in result.notes[0]


def test_a_socket_keeps_its_options_addresses_and_place_in_epoll(kind, start, greeter, looked_up):
    code = f"""
import errno, select, socket
line = socket.socket(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
line.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
copy, poller = line.dup(), select.epoll()
poller.register(line, select.EPOLLIN)
address = socket.gethostbyname("slow.internal"), {greeter}
assert line.connect_ex(address) == errno.EINPROGRESS
assert [events for _, events in poller.poll(30)] == [select.EPOLLIN]
assert line.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR) == 0
assert line.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
assert line.getpeername() == address
assert line.connect_ex(address) == errno.EISCONN
copy.recv(5)"""
    assert value(start(allow_host=[f"slow.internal:{greeter}"], sandbox=kind), code) == "b'hello'"


def test_a_connect_fails_or_times_out_as_it_would_outside(kind, start, greeter, looked_up):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        code = f"""
import socket
def outcome(port, timeout):
    try:
        socket.create_connection(("slow.internal", port), timeout)
    except OSError as error:
        return type(error).__name__
closed = {reserved.getsockname()[1]}
outcome(closed, None), outcome(closed, 30), outcome({greeter}, 0.01), outcome({greeter}, 30)"""
        got = value(start(allow_host=["slow.internal"], sandbox=kind), code)
    assert got == repr(("ConnectionRefusedError", "ConnectionRefusedError", "TimeoutError", None))


def test_a_connect_that_hangs_costs_no_variable(kind, start, monkeypatch, looked_up):
    released = threading.Event()
    monkeypatch.setattr(upstream, "_resolve", lambda _: released.wait(60) and [Host("::1", 0)])
    agent = start(allow_host=["far.internal"], sandbox=kind)
    value(agent, "import socket; kept = [socket.socket()]")
    agent.change_settings(timeout=1)
    assert run(agent, "kept[0].connect(('far.internal', 80))").status == "timeout"
    assert value(agent, "len(kept)") == "1"
    released.set()


def test_more_sockets_than_the_warden_keeps(kind, start, greeter):
    code = f"""
import socket
lines = [socket.socket() for _ in range(300)]
[line.connect(("127.0.0.1", {greeter})) or line.recv(5) for line in (lines[0], lines[-1])]"""
    agent = start(allow_host=[f"127.0.0.1:{greeter}"], sandbox=kind)
    assert value(agent, code) == "[b'hello', b'hello']"


@pytest.mark.parametrize("rule", ["localhost", "127.0.0.1"])
def test_localhost_and_its_address_are_one_host(rule, start, web):
    agent = start(allow_host=[f"{rule}:{web.server_port}"])
    for name in ("localhost", "127.0.0.1"):
        code = f"import requests; requests.get('https://{name}:{web.server_port}').status_code"
        assert value(agent, code) == "200"


def test_udp_is_stopped_and_explained(kind, start):
    agent = start(sandbox=kind)
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 0))
        server.setblocking(False)
        address = server.getsockname()
        for use in (f"sendto(b'x', {address})", f"connect({address})", "bind(('127.0.0.1', 0))"):
            script = f"import socket; socket.socket(type=socket.SOCK_DGRAM).{use}"
            result = run(agent, CHILD.format(script))
            assert "PermissionError" in result.output
            assert "UDP" in result.notes[0]
        udp = "import socket, time; line = socket.socket(type=socket.SOCK_DGRAM)"
        run(agent, f"{udp}; line.sendmsg([b'x'], [], 0, {address}); line.recv(1)")
        with pytest.raises(BlockingIOError):
            server.recv(1)


def test_a_socket_cannot_be_given_a_route(kind, start):
    agent = start(sandbox=kind)
    for option in ("socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b'lo'", "0, 4, bytes([1] * 4)"):
        code = f"import socket; socket.socket().setsockopt({option})"
        assert "PermissionError" in run(agent, code).error


def test_a_client_that_stops_writing_gets_its_answer(start, plain, monkeypatch):
    monkeypatch.setattr("agent_repl.gate.layered_socket.HALF_CLOSE_WITHIN", 30)
    plain.routes["/"] = lambda _request: time.sleep(0.2) or "hello"
    code = f"""
import socket
line = socket.create_connection({plain.server_address})
line.sendall(b"GET / HTTP/1.0\\r\\n\\r\\n")
line.shutdown(socket.SHUT_WR)
line.makefile("rb").read()[-5:]"""
    assert value(start(plain), code) == "b'hello'"


def test_another_protocol_at_a_host_with_no_port_is_asked_about(start, greeter):
    agent = start(allow_host=["127.0.0.1"], answers=["yes"])
    code = f"import socket; socket.create_connection(('127.0.0.1', {greeter})).recv(5)"
    assert [value(agent, code), value(agent, code)] == ["b'hello'"] * 2
    assert len(agent.questions) == 1


def test_a_server_greets_at_once_through_the_users_socks_proxy(
    start, stack, monkeypatch, looked_up
):
    def play_proxy_and_server():
        with listener.accept()[0] as line:
            for reply in (b"\5\2", b"\1\0", b"\5\0\0\1" + bytes(6) + b"hello"):
                heard.append(line.recv(99))
                line.sendall(reply)

    heard, listener = [], stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    threading.Thread(target=play_proxy_and_server, daemon=True).start()
    monkeypatch.setenv("all_proxy", f"socks5://me:p%40ss@127.0.0.1:{listener.getsockname()[1]}")
    monkeypatch.setattr("agent_repl.gate.proxy_connection.SILENCE_BEFORE_SERVER_SPEAKS", 600)
    code = "import socket; socket.create_connection(('mail.internal', 25)).recv(5)"
    assert value(start(allow_host=["mail.internal:25"]), code) == "b'hello'"
    assert heard == [b"\5\2\0\2", b"\1\2me\4p@ss", b"\5\1\0\3\rmail.internal\0\x19"]


@given(st.sampled_from([b"", b"\5\0", b"\5\2\1\0", b"\5\0\5\0\0"]), st.binary(max_size=30))
def test_a_socks_proxy_that_talks_nonsense_is_only_a_failed_connection(start_of_reply, rest):
    near, far = socket.socketpair()
    with near, far, suppress(ConnectionError):
        far.sendall(reply := start_of_reply + rest)
        far.shutdown(socket.SHUT_WR)
        socks.open_tunnel(link := LayeredSocket(near), Host("site.test", 80), b"me", b"word")
        assert len(reply) >= 9
        assert reply.endswith(link.receive())


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_forged_message_of_the_wardens_costs_only_its_line(start, plain):
    agent = start(plain)
    agent.session.mailbox.ask = lambda _question: None
    texts = st.sampled_from([plain.host.encode(), b"127.0.0.1", b"80", b"udp", b"x" * 5000])

    @given(st.integers(1, 5), texts | st.binary(max_size=20), st.booleans())
    def check(kind, text, passes_a_file):
        near, far = socket.socketpair()
        with near, open(__file__) as file, suppress(ConnectionError):
            socket.send_fds(near, [bytes([kind]) + text], [file.fileno()] * passes_a_file)
            near.shutdown(socket.SHUT_WR)
            agent.session.gate.serve(far)
            near.settimeout(30)
            assert len(near.makefile("rb").read()) <= 2

    check()
    assert value(agent, f"import httpx; httpx.get('{plain.url}').status_code") == "200"


@pytest.mark.parametrize("damage", ["", "not JSON", '{"key": "AAAA"}'])
def test_the_authority_lasts_and_a_damaged_one_is_replaced(damage, start, home, web):
    first = start().session.gate.certificate()
    if damage:
        (home / "authority.json").write_text(damage)
    agent = start(web)
    assert value(agent, f"import httpx; httpx.get('{web.url}').status_code") == "200"
    trusted = (home / "trust/authority.pem").read_text()
    assert trusted.startswith(agent.session.gate.certificate())
    assert trusted.startswith(first) == (not damage)
    assert run(agent, f"open('{home}/authority.json')").status == "error"


def query(name, kind=1):
    labels = b"".join(bytes([len(label)]) + label for label in name.encode().split(b"."))
    return b"id" + struct.pack("!5H", 0x100, 1, 0, 0, 0) + labels + struct.pack("!xHH", kind, 1)


@given(st.lists(st.from_regex(r"[a-z0-9]{1,63}\.test", fullmatch=True), unique=True))
def test_each_name_gets_an_address_that_leads_back_to_it(names):
    resolver = Resolver()
    found = [socket.inet_ntoa(resolver.answer(query(name))[-4:]) for name in names]
    assert list(map(resolver.name_of, found)) == names
    assert not any(Host(address).is_public() for address in found)


@given(st.integers(0, 30), st.binary(max_size=300))
def test_a_damaged_query_is_dropped_or_answered(kept, rest):
    damaged = query("example.test")[:kept] + rest
    reply = Resolver().answer(damaged)
    assert reply is None or (reply[:2] == damaged[:2] and reply[2] & 0x80)


@given(st.ip_addresses(), st.integers(0, 65535), st.integers(0, 28))
def test_an_address_is_read_whole_or_refused(address, port, size):
    packed = addresses.pack((str(address), port))
    try:
        name, read_port = addresses.parse(packed[:size])
    except OSError:
        assert size < len(packed)
    else:
        assert (type(address)(name), read_port) == (address, port)
