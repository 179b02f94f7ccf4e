"""What the gate adds to PostgreSQL, from a real kernel that has only the password's stand-in."""

import ast
import os
import time
from collections.abc import Iterator

from support.cells import value
from support.login_servers import PASSWORD, postgres
from support.web_server import authority

from agent_repl import Agent
from benchmarks.bench_gate import peak_megabytes
from benchmarks.measure import Row, scratch, side_by_side

CLIENT = """
import psycopg, statistics, time

def _connect(mode):
    return psycopg.connect(URL, password=PASSWORD, sslmode=mode, autocommit=True)

def _median(work, times):
    seconds = []
    for _ in range(times):
        began = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds) * 1000

def _log_in(mode):
    return _median(lambda: _connect(mode).close(), 5)

def _query(mode):
    with _connect(mode) as line:
        return _median(lambda: line.execute("select 1").fetchone(), 300)

def _download(mode, megabytes):
    rows = f"select repeat(md5(''), 3125) from generate_series(1, {megabytes * 10})"
    with _connect(mode) as line:
        began = time.perf_counter()
        size = sum(len(row[0]) for row in line.cursor().stream(rows))
        return size / 1e6 / (time.perf_counter() - began)

def _upload(mode, megabytes):
    row = (100_000).to_bytes(4) + b"x" * 100_000
    with _connect(mode) as line:
        line.execute("create temporary table sink (data bytea)")
        began = time.perf_counter()
        with line.cursor().copy("copy sink from stdin (format binary) where false") as copy:
            copy.write(b"PGCOPY\\n\\xff\\r\\n" + bytes(9))
            for _ in range(megabytes * 10):
                copy.write(b"\\0\\1" + row)
        return megabytes / (time.perf_counter() - began)
"""


def rows() -> Iterator[Row]:
    with postgres() as db, scratch() as root:
        authority().cert_pem.write_to_path(root / "authority.pem")
        os.environ["SSL_CERT_FILE"] = str(root / "authority.pem")
        client = f"URL = 'postgresql://app@{db.host}/shop'\n{CLIENT}"
        direct = {"PASSWORD": PASSWORD}
        exec(client, direct)
        with Agent() as agent:
            key = agent.session.keys.add("DB_PASSWORD", PASSWORD, [db.host])
            value(agent, f"PASSWORD = {key.stand_in!r}\n{client}")
            for mode, case in (("disable", "no TLS"), ("require", "TLS")):
                yield from measured(agent, direct, mode, case)


def measured(agent: Agent, direct: dict, mode: str, case: str) -> Iterator[Row]:
    def in_kernel(code: str) -> float:
        return ast.literal_eval(value(agent, code))

    def added(call: str) -> float:
        both = side_by_side(
            {"gate": lambda: in_kernel(call), "direct": lambda: eval(call, direct)}, runs=3
        )
        return both["gate"] - both["direct"]

    yield Row(f"Added to a PostgreSQL query, {case}", added(f"_query({mode!r})"), "ms", at_most=0.3)
    began = time.process_time()
    in_kernel(f"_query({mode!r})")
    yield Row("  the host's CPU time", (time.process_time() - began) * 1000 / 300, "ms")
    yield Row(f"Added to a log-in, {case}", added(f"_log_in({mode!r})"), "ms")
    for name, function in (("Result", "_download"), ("Upload", "_upload")):
        in_kernel(f"{function}({mode!r}, 20)")
        call = f"{function}({mode!r}, 500)"
        before, began = peak_megabytes(), time.process_time()
        yield Row(f"{name} of 500 MB, {case}", in_kernel(call), "MB/s", at_least=200)
        yield Row("  the host's CPU time", time.process_time() - began, "s")
        yield Row("  the host's added memory", peak_megabytes() - before, "MB", at_most=5)
        yield Row("  with no gate", eval(call, direct), "MB/s")
