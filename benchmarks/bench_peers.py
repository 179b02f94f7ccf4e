"""This product beside its peers, against a scripted server that answers at once.

Runs take turns, so that a busy moment on the machine hits every program alike.
"""

import itertools
import json
import os
import re
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from support.model_server import ModelServer

from agent_repl import Agent
from benchmarks import launch, peers
from benchmarks.measure import (
    AGENT_REPL,
    Row,
    median_milliseconds,
    milliseconds,
    scratch,
    side_by_side,
)

IPYKERNEL = """
import time
began = time.perf_counter()
from jupyter_client.manager import start_new_kernel
manager, client = start_new_kernel()
def cell():
    began = time.perf_counter()
    client.execute_interactive("pass")
    return (time.perf_counter() - began) * 1000
cell()
first = (time.perf_counter() - began) * 1000
print([first, sorted(cell() for _ in range(301))[150]])
manager.shutdown_kernel(now=True)
"""


def rows() -> Iterator[Row]:
    peers.install_peers()
    # Peers make requests of their own, so everything runs where there is only loopback.
    isolated = ["bwrap", "--dev-bind", "/", "/", "--unshare-net", sys.executable, "-m", __name__]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen(isolated, stdout=subprocess.PIPE, env=environment) as process:
        yield from (Row(*json.loads(line)) for line in process.stdout)
    if process.returncode:
        sys.exit(process.returncode)


def run(command: list[str]) -> str:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
    return done.stdout


@contextmanager
def prepared(make: Callable[[str], peers.Program]) -> Iterator[tuple[ModelServer, peers.Program]]:
    with ModelServer(check=False) as server:
        yield server, make(server.url)


def do_task(server: ModelServer, program: peers.Program, steps: int, at_end=lambda: None) -> list:
    """Run a task of so many cells, and return its requests."""
    made = []

    def reply(request):
        if b'"stream":true' not in request.raw:
            return peers.TITLE
        made.append(request)
        if len(made) <= steps:
            return program.step
        at_end()
        return program.last

    server.default = reply
    run(program.task)
    assert len(made) == steps + 1, f"{program.task[0]} made {len(made)} requests"
    assert peers.OUTPUT in made[-1].raw or peers.BARE_SDK in program.task, "the cell did not run"
    return made


def compared(
    measure: str, unit: str, figures: dict[str, float], goal: float | None
) -> Iterator[Row]:
    for name, figure in figures.items():
        yield Row(f"{measure}: {name}", figure, unit)
    best = min(figure for name, figure in figures.items() if name in peers.PACKAGES)
    yield Row(
        f"**{measure}: best peer ÷ agent_repl**", best / figures["agent_repl"], "×", None, goal
    )


def launches(programs: dict) -> Iterator[Row]:
    chats = {name: program for name, (_, program) in programs.items() if program.chat}
    trials = {name: partial(launch.to_editor, it.chat, it.prompt) for name, it in chats.items()}
    yield from compared("Launch to the working editor", "ms", side_by_side(trials), None)
    trials = {
        name: partial(launch.to_first_request, chats[name].chat, programs[name][0])
        for name in ("agent_repl", "llm")
    }
    yield from compared("Launch to the first request", "ms", side_by_side(trials), 2)


def one_shots(programs: dict) -> Iterator[Row]:
    times = side_by_side(
        {
            name: lambda pair=pair: milliseconds(lambda: do_task(*pair, 1))
            for name, pair in programs.items()
        }
    )
    yield from compared("One cell and an answer", "ms", times, 1)
    ratio = times["agent_repl"] / times["bare_sdk"]
    yield Row("**One cell and an answer: agent_repl ÷ bare_sdk**", ratio, "×", at_most=1.15)


def long_task(server: ModelServer, program: peers.Program, steps: int) -> tuple[list, float]:
    """The milliseconds from each reply to the next request, and the peak memory in MB."""
    peaks = []
    made = do_task(server, program, steps, lambda: peaks.append(peak_memory(os.getpid())))
    return [(b.received - a.answered) * 1000 for a, b in itertools.pairwise(made)], peaks[0]


def peak_memory(parent: int) -> float:
    """The peak resident sizes of all its descendants, added up: shared pages count each time."""
    total = 0.0
    for children in Path(f"/proc/{parent}/task").glob("*/children"):
        with suppress(OSError, TypeError):  # it has just ended
            for child in children.read_text().split():
                status = Path(f"/proc/{child}/status").read_text()
                total += int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024 + peak_memory(
                    int(child)
                )
    return total


def steps(programs: dict) -> Iterator[Row]:
    runs = {name: long_task(*pair, 50) for name, pair in programs.items() if name != "bare_sdk"}
    for first, last, goal in ((2, 11, 2), (41, 50, 5)):
        medians = {name: statistics.median(run[0][first - 1 : last]) for name, run in runs.items()}
        yield from compared(f"Overhead per step, {first}–{last}", "ms", medians, goal)
    for name, (_gaps, peak) in runs.items():
        yield Row(
            f"Peak memory, 50 steps: {name}", peak, "MB", 100 if name == "agent_repl" else None
        )
    gaps, peak = long_task(*programs["agent_repl"], 1000)
    growth = statistics.median(gaps[495:505]) / statistics.median(gaps[1:10])
    yield Row("**Overhead per step: step 500 ÷ step 5**", growth, "×", at_most=2)
    yield Row("**Peak memory: 1,000 steps ÷ 50**", peak / runs["agent_repl"][1], "×", at_most=1.3)


def empty_cell() -> float:
    """Through the public API, where a cell is a turn of its own and ends synced to disk."""

    def cell() -> None:
        assert list(agent.eval("pass"))[-1].outcome == "done"

    with Agent() as agent:
        cell()
        return median_milliseconds(cell, runs=301)


def kernels() -> Iterator[Row]:
    def ipykernel(figure: int) -> float:
        return json.loads(run([peers.executable("ipykernel"), "-c", IPYKERNEL]))[figure]

    run([AGENT_REPL, "eval", "def double(n):\n    return 2 * n"])
    first = side_by_side(
        {
            "agent_repl": lambda: milliseconds(lambda: run([AGENT_REPL, "eval", "double(21)"])),
            "ipykernel": partial(ipykernel, 0),
        }
    )
    yield from compared("`eval` of a stored skill, or first cell", "ms", first, 4)
    later = side_by_side({"agent_repl": empty_cell, "ipykernel": partial(ipykernel, 1)}, runs=5)
    yield from compared("Empty cell", "ms", later, 5)


def main() -> None:
    with scratch(), ExitStack() as stack:
        makers = [peers.agent_repl, peers.bare_sdk, *peers.PEERS]
        programs = {make.__name__: stack.enter_context(prepared(make)) for make in makers}
        for row in itertools.chain(
            launches(programs), one_shots(programs), steps(programs), kernels()
        ):
            print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
