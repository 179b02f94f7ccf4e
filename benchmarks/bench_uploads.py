"""Uploads by boto3 that the gate signs again, and what issued tokens cost.

The server only counts bytes: a real one's disk and hashing would be the limit.
"""

import ast
import multiprocessing
import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager

import h11
from support.cells import value
from support.cloud_servers import AWS_ID, AWS_SECRET
from support.web_server import authority, server_context

from agent_repl import Agent
from agent_repl.keys import issued
from benchmarks.bench_gate import peak_megabytes
from benchmarks.measure import Row, milliseconds, scratch

CLIENT = """
import boto3, os, time

def _upload(megabytes):
    with open(PATH, "wb") as file:
        file.truncate(megabytes * 10**6)
    s3 = boto3.Session(*LOGIN).client("s3", "us-east-1", endpoint_url=URL, **OPTIONS)
    with open(PATH, "rb") as file:
        began = time.perf_counter()
        s3.put_object(Bucket="bucket", Key="large", Body=file)
    return megabytes / (time.perf_counter() - began)
"""


def swallow(listener: socket.socket) -> None:
    while True:
        with server_context().wrap_socket(listener.accept()[0], server_side=True) as line:
            http = h11.Connection(h11.SERVER)
            while not isinstance(event := http.next_event(), h11.EndOfMessage):
                if event is h11.NEED_DATA:
                    http.receive_data(line.recv(2**20))
                elif http.they_are_waiting_for_100_continue:
                    line.sendall(http.send(h11.InformationalResponse(status_code=100, headers=[])))
            line.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")


@contextmanager
def server_in_another_process() -> Iterator[str]:
    server_context()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        process = multiprocessing.get_context("fork").Process(target=swallow, args=(listener,))
        process.start()
        try:
            yield f"127.0.0.1:{listener.getsockname()[1]}"
        finally:
            process.kill()


def rows() -> Iterator[Row]:
    with scratch() as root, server_in_another_process() as host, Agent() as agent:
        authority().cert_pem.write_to_path(pem := str(root / "authority.pem"))
        os.environ["SSL_CERT_FILE"] = pem
        keys, url = agent.session.keys, f"https://{host}"
        login = [
            keys.add(name, secret, [host]).stand_in
            for name, secret in (("AWS_ID", AWS_ID), ("AWS_SECRET", AWS_SECRET))
        ]
        direct = {"PATH": root / "large", "LOGIN": login, "URL": url, "OPTIONS": {"verify": pem}}
        exec(CLIENT, direct)
        yield Row("Upload of 1 GB over TLS, with no gate", direct["_upload"](1000), "MB/s")
        value(agent, f"PATH, LOGIN, URL, OPTIONS = '/tmp/large', {login}, {url!r}, {{}}\n{CLIENT}")
        value(agent, "_upload(10)")
        before, began = peak_megabytes(), time.process_time()
        speed = ast.literal_eval(value(agent, "_upload(1000)"))
        yield Row("Upload of 1 GB over TLS, signed by the gate", speed, "MB/s", at_least=200)
        yield Row("Host CPU time for 1 GB", time.process_time() - began, "s")
        yield Row("Host memory added by 1 GB", peak_megabytes() - before, "MB", at_most=5)

        text = os.urandom(5 * 10**6).hex().encode()
        for count in (0, 1, issued.MOST_KEPT):
            tokens = {f"ACCESS_TOKEN_{number}": os.urandom(400).hex() for number in range(count)}
            keys.keep_tokens(keys.named("AWS_SECRET"), tokens)
            keys.mask_bytes(text)
            for size, part in ("1 kB", text[:1000]), ("10 MB", text):
                took = min(milliseconds(lambda part=part: keys.mask_bytes(part)) for _ in range(5))
                yield Row(f"Masking {size}, with {count} issued tokens", took, "ms")
