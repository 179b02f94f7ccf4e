"""What the gate adds to a request and to a download, from a real kernel, over TLS."""

import ast
import multiprocessing
import os
import resource
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import repeat

from support.cells import value
from support.web_server import Reply, WebServer, authority

from agent_repl import Agent
from benchmarks.measure import Row, milliseconds, scratch

MB = 10**6
CLIENT = """
import http.client, os, socket, ssl, statistics, time

_context = ssl.create_default_context(cadata=AUTHORITY)

def _connect():
    return http.client.HTTPSConnection(HOST, context=_context)

def _requests(keep_alive, path="/"):
    line, times = _connect(), []
    for _ in range(200):
        began = time.perf_counter()
        line.request("GET", path, headers={"X-Key": os.environ.get("TOKEN", "")})
        line.getresponse().read()
        if not keep_alive:
            line.close()
        times.append(time.perf_counter() - began)
    return statistics.median(times) * 1000

def _new_connections():
    times = []
    for _ in range(200):
        began = time.perf_counter()
        socket.create_connection(HOST.split(":")).close()
        times.append(time.perf_counter() - began)
    return statistics.median(times) * 1000

def _download(megabytes):
    line, began = _connect(), time.perf_counter()
    line.request("GET", f"/download?megabytes={megabytes}")
    reply, size = line.getresponse(), 0
    while piece := reply.read(2**20):
        size += len(piece)
    return size / 1e6 / (time.perf_counter() - began)
"""


@contextmanager
def server_in_another_process() -> Iterator[str]:
    block = os.urandom(MB)

    def download(request):
        megabytes = int(request.query["megabytes"])
        return Reply(repeat(block, megabytes), headers={"Content-Length": megabytes * MB})

    web = WebServer(tls=True)
    web.routes["/download"] = download
    web.routes["/last"] = Reply(b"{}", headers={"Connection": "close"})
    process = multiprocessing.get_context("fork").Process(target=web.serve_forever)
    process.start()
    try:
        yield web.host
    finally:
        process.kill()
        web.server_close()


def peak_megabytes() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (MB if sys.platform == "darwin" else 1000)


def rows() -> Iterator[Row]:
    pem = authority().cert_pem
    with scratch() as root, server_in_another_process() as host:
        pem.write_to_path(root / "authority.pem")
        os.environ["SSL_CERT_FILE"] = str(root / "authority.pem")
        client = f"HOST, AUTHORITY = {host!r}, {pem.bytes().decode()!r}\n{CLIENT}"
        direct: dict = {}
        exec(client, direct)
        with Agent(allow_host=[host]) as agent:
            value(agent, client)
            first = milliseconds(lambda: value(agent, "_connect().connect()"))
            yield Row("First connection, with the gate's start", first, "ms")
            yield from measured(agent, direct, "no key")
            added = float(value(agent, "_new_connections()")) - direct["_new_connections"]()
            yield Row("Added to a bare TCP connect", added, "ms", at_most=2)
            agent.session.keys.add("TOKEN", "tok" + os.urandom(16).hex(), [host])
            yield from measured(agent, direct, "a key's host")


def measured(agent: Agent, direct: dict, case: str) -> Iterator[Row]:
    def in_kernel(code: str) -> float:
        return ast.literal_eval(value(agent, code))

    calls = {
        "open connection": "_requests(True)",
        "client connects anew": "_requests(False)",  # the gate can reuse its own connection
        "client and gate connect anew": "_requests(False, '/last')",
    }
    for connection, call in calls.items():
        added = in_kernel(call) - eval(call, direct)
        yield Row(f"Added to a request, {connection}, {case}", added, "ms", at_most=2)
    yield Row(f"Download of 100 MB, {case}", in_kernel("_download(100)"), "MB/s", at_least=100)
    before, began = peak_megabytes(), time.process_time()
    yield Row(f"Download of 1 GB, {case}", in_kernel("_download(1000)"), "MB/s", at_least=100)
    yield Row(f"Host CPU time for 1 GB, {case}", time.process_time() - began, "s")
    yield Row(f"Host memory added by 1 GB, {case}", peak_megabytes() - before, "MB", at_most=5)
