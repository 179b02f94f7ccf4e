"""What a cell costs beyond plain CPython, and the size of the fixed prompt."""

import json
import subprocess
import sys
from collections import deque
from collections.abc import Iterator
from functools import partial

from support.cells import value
from support.model_server import ModelServer

from agent_repl import Agent, run_agent
from agent_repl.events import Call
from benchmarks.measure import Row, median_milliseconds, milliseconds, scratch, side_by_side

WORKLOADS = {
    "recursion": "def fib(n):\n    return n if n < 2 else fib(n - 1) + fib(n - 2)\nfib(33)",
    "top-level loop": "d = {}\nfor n in range(3 * 10**6): d[n % 1000] = d.get(n % 1000, 0) + n",
    "methods": (
        "class Total:\n    n = 0\n    def add(self, n):\n        self.n += n\n"
        "total = Total()\nfor n in range(3 * 10**6):\n    total.add(n)"
    ),
    "deepcopy": (
        "import copy\nrows = [{'n': n, 'tags': [n]} for n in range(1000)]\n"
        "for _ in range(60):\n    copy.deepcopy(rows)"
    ),
    "id()": "for n in range(3 * 10**6):\n    id(n)",
}
# Python's open() is wrapped, and the warden opens a file that is to be written.
FILE_WORKLOADS = {
    "reading a small file": (
        "with open('small', 'w') as file:\n    file.write('text')\n"
        "for _ in range(30_000):\n    with open('small') as file:\n        file.read()"
    ),
    "logging to a file": (
        "import logging\nlogging.basicConfig(filename='log', filemode='w')\n"
        "for n in range(30_000):\n    logging.warning('step %d', n)"
    ),
}
NEW_FILES = 2000
CREATING = f"""
import os
os.mkdir(folder := os.urandom(8).hex())
for n in range({NEW_FILES}):
    open(os.path.join(folder, str(n)), "w").close()
"""
# Each run has a process of its own, since two processes can differ by a tenth on the same code.
PLAIN = """
import sys, time
began = time.perf_counter()
exec(sys.argv[1], {})
print((time.perf_counter() - began) * 1000)
"""


def empty_cell() -> float:
    """One cell of a turn: sent, run, masked, checked for skills and recorded."""
    with Agent() as agent:
        value(agent, "pass")
        cells = agent.session.cells
        return median_milliseconds(lambda: deque(cells.run(Call("id", "pass")), 0), runs=1001)


def in_a_cell(code: str) -> float:
    with Agent() as agent:
        value(agent, "def warm(): pass")
        return milliseconds(lambda: value(agent, code))


def in_plain_python(code: str) -> float:
    return float(subprocess.check_output([sys.executable, "-c", PLAIN, code]))


def rows() -> Iterator[Row]:
    with scratch():
        with ModelServer("Hello.") as server:
            run_agent("Hi", **server.options)
        body = server.requests[0].body
        size = len(json.dumps([body["messages"], body["tools"]]).encode())
        yield Row("Fixed prompt with its tool schema", size, "bytes", at_most=2500)
        yield Row("Empty cell within a turn, by an internal call", empty_cell(), "ms")
        with Agent() as agent:
            own_turn = median_milliseconds(lambda: value(agent, "pass"), runs=101)
        yield Row("Empty cell as a turn of its own, synced to disk", own_turn, "ms")
        for name, code in (WORKLOADS | FILE_WORKLOADS).items():
            trials = {"cell": partial(in_a_cell, code), "plain": partial(in_plain_python, code)}
            times = side_by_side(trials, runs=9)
            target = 1.05 if name in WORKLOADS else 1.1
            yield Row(f"Cell ÷ CPython: {name}", times["cell"] / times["plain"], "×", target)
        added = in_a_cell(CREATING) - in_plain_python(CREATING)
        yield Row("Added to creating a file, with its checkpoint", added / NEW_FILES, "ms")
