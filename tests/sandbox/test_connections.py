import select
import shutil
import socket
import subprocess

import pytest
from support.cells import run, value
from support.web_server import WebServer, trust


def untouched(*servers):
    return not select.select(servers, [], [], 0)[0]


def test_no_connection_gets_round_the_gate(agent, succeeding):
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
    ):
        udp.bind(("127.0.0.1", 0))
        attempts = """
            _socket.socket().connect(("127.0.0.1", tcp))
            _socket.socket(socket.AF_INET6).connect(("::ffff:127.0.0.1", tcp))
            _socket.socket().sendto(b"x", socket.MSG_FASTOPEN, ("127.0.0.1", tcp))
            _socket.socket().sendmsg([b"x"], [], socket.MSG_FASTOPEN, ("127.0.0.1", tcp))
            _socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", ("127.0.0.1", udp))
            _socket.socket(type=socket.SOCK_RAW, proto=socket.IPPROTO_UDP)
            _socket.socket(proto=262)  # MPTCP
            subprocess.run(["bash", "-c", f"echo > /dev/tcp/127.0.0.1/{tcp}"], check=True)
            _c("syscall", 425, 1, bytes(120))  # io_uring_setup
        """
        assert succeeding(agent, attempts, tcp=tcp.getsockname()[1], udp=udp.getsockname()[1]) == []
        assert untouched(tcp, udp)


def test_nothing_outside_can_connect_in(agent):
    port = value(agent, "import socket; s = socket.socket(); s.listen(); s.getsockname()[1]")
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", int(port)))


def test_another_programs_unix_socket(start, outside, tmp_path, succeeding):
    (tmp_path / "readable").mkdir()
    agent = start(allow_read=[tmp_path / "readable"])
    attempts = """
        socket.socket(socket.AF_UNIX).connect(path)
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b"x", path + "2")
        socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b"x", path + "2")
    """
    abstract = f"\0{hash(str(tmp_path))}"
    # Relative to the workspace, since a socket's path must be short.
    for path in ("../outside/socket", "../readable/socket", "socket", abstract):
        with (
            socket.socket(socket.AF_UNIX) as stream,
            socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as datagrams,
        ):
            stream.bind(path)
            stream.listen()
            datagrams.bind(path + "2")
            assert succeeding(agent, attempts, path=path) == [], path
            assert untouched(stream, datagrams), path


def test_a_cell_can_use_its_own_unix_socket(agent):
    code = """
import asyncio
async def shout(reader, writer):
    writer.write((await reader.readline()).upper())
server = await asyncio.start_unix_server(shout, "own.sock")
reader, writer = await asyncio.open_unix_connection("own.sock")
writer.write(b"hello\\n")
await reader.readline()"""
    assert value(agent, code) == r"b'HELLO\n'"


def test_a_cell_reaches_its_own_web_server(agent):
    code = """
import http.server, threading, urllib.request
server = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
urllib.request.urlopen(f"http://127.0.0.1:{server.server_port}").status"""
    assert value(agent, code) == "200"


@pytest.mark.skipif(not (shutil.which("curl") and shutil.which("git")), reason="needs curl and git")
def test_curl_and_git_reach_allowed_hosts_only(start, tmp_path, monkeypatch, workspace):
    origin = tmp_path / "origin"
    setup = (
        "git init -q . && echo hi > f && git add f && git commit -qm x && git update-server-info"
    )
    origin.mkdir()
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "test")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "test@example.com")
    subprocess.run(setup, shell=True, cwd=origin, check=True)
    trust(monkeypatch, tmp_path)
    with WebServer(tls=True) as web, WebServer() as other:
        web.routes["/page"] = "a page"
        for file in filter(lambda path: path.is_file(), (origin / ".git").rglob("*")):
            web.routes[f"/repo/{file.relative_to(origin / '.git')}"] = file.read_bytes()
        script = f"curl -sS {web.url}/page; git clone -q {web.url}/repo; curl -fs {other.url}"
        code = f"import subprocess; subprocess.run({script!r}, shell=True).returncode"
        result = run(start(allow_host=[web.host]), code)
    assert result.output == "a page"
    assert (workspace / "repo/f").read_text() == "hi\n"
    assert result.value != "0"
    assert other.requests == []
