"""How soon a sub-agent starts, and what sixteen cost in time and memory."""

import statistics
import threading
import time
from collections.abc import Iterator

import psutil
from support.cells import value
from support.model_server import ModelServer, cell
from support.subagents import side_by_side

from agent_repl import Agent
from benchmarks.measure import Row, milliseconds, scratch

CALL = "subagent('Go.', list[int], data=data)"
NAMESPACES = {
    "empty": "data = None",
    "1 GB": "import numpy\ndata = [numpy.ones(10**8), [str(n) for n in range(3 * 10**6)]]",
}


def rows() -> Iterator[Row]:
    for name, code in NAMESPACES.items():
        with scratch(), ModelServer() as server, Agent(**server.options) as agent:
            value(agent, f"import time\n{code}")
            list(agent.finish_saving())
            yield Row(
                f"From the call to its first request, {name}", _start(agent, server), "ms", 100
            )
            yield from _sixteen(agent, server, name)


def _start(agent: Agent, server: ModelServer) -> float:
    server.default = cell("done([1])")
    timed = f"(time.perf_counter(), {CALL})[0]"  # that clock is the same in every process
    called = eval(value(agent, f"[{timed} for _ in range(7)]"))
    arrived = [request.received for request in server.requests]
    return statistics.median(b - a for a, b in zip(called, arrived, strict=True)) * 1000


def _sixteen(agent: Agent, server: ModelServer, name: str) -> Iterator[Row]:
    server.default = lambda request: time.sleep(1) or cell("done([1])")
    one, many = (milliseconds(lambda n=n: value(agent, side_by_side(n, CALL))) for n in (1, 16))
    yield Row(f"Sixteen against one, at 1 s a reply, {name}", many / one, "×", 1.5)
    list(agent.finish_saving())
    before, during = _memory(), []
    together = threading.Barrier(16, lambda: during.append(_memory()))

    def reply(request: object) -> object:
        if not request.results:
            return cell("import collections, re\nprint(type(data))")
        together.wait()
        return cell("done([1])")

    server.default = reply
    value(agent, side_by_side(16, CALL))
    yield Row(f"Memory of each, with the host's share, {name}", (during[0] - before) / 16, "MB", 25)


def _memory() -> float:
    host = psutil.Process()
    return sum(it.memory_full_info().pss for it in [host, *host.children(recursive=True)]) / 1e6
