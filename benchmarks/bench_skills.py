"""What skills and variables cost as the home and the data grow. dill's sessions are the peer."""

import re
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import msgspec

from agent_repl import Agent
from agent_repl.events import CellResult, CellStarted, Record
from agent_repl.memory.skill_records import StateChanged
from agent_repl.memory.store import Store
from benchmarks.measure import (
    AGENT_REPL,
    Row,
    median_milliseconds,
    milliseconds,
    scratch,
    side_by_side,
)

SKILL = (
    'RATE_0 = [2]\ndef skill_0(x):\n    """Scale a number by the rate."""\n    return x * RATE_0[0]'
)
SKILLS, RECORDS, CONVERSATIONS = 10_000, 100_000, 1_000
PRELUDE = """
import numpy, pandas, time
def array(rows): return numpy.random.default_rng().random((rows, 10))
def frame(rows): return pandas.DataFrame(array(rows), copy=False)
"""
TIMED = """
def timed(make, rows):
    began = time.perf_counter()
    made = make(rows)
    print((time.perf_counter() - began) * 1000)
    return made
"""
FLOOR = "a bare Python that reads only that one"
ROWS_IN_100_MB = 1_250_000
DICT = """
import random
chance = random.Random(1)
data = {f'key{n}': chance.randbytes(15).hex() for n in range(70_000)}
"""
# Prints the peak memory of the kernel, and then of the host, in KiB. It needs Linux.
CONTINUE = """
from agent_repl import Agent
from agent_repl.events import CellResult
PEAK = "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
with Agent(resume=True) as agent:
    events = agent.eval("assert data['key299'] == 'new'; " + PEAK)
    [result] = (it for it in events if isinstance(it, CellResult))
    print(result.text().split()[0])
    exec(PEAK)
"""


def run(agent: Agent, code: str) -> CellResult:
    [result] = [event for event in agent.eval(code) if isinstance(event, CellResult)]
    assert result.status == "ok", result.text()
    return result


def fill(home: Path, conversations: int, skills: int, records: int) -> None:
    """Each conversation gets copies of what a real kernel recorded for one skill."""
    with Agent(home=home) as agent:
        run(agent, SKILL)
        folder, real = agent.session.folder, agent.session.transcript.records
    [change] = [msgspec.json.encode(it) for it in real if isinstance(it, StateChanged)]
    for number in range(conversations):
        copies: list[Record] = []
        for copy in range(number * skills + 1, (number + 1) * skills + 1):
            text = change.replace(b"_0", b"_%d" % copy)
            text = re.sub(rb":#(?=\w)", b":#%d" % copy, text)  # each object's own address
            made = msgspec.json.decode(text, type=StateChanged)
            copies.append(msgspec.structs.replace(made, version=f"{copy}", time=made.time + copy))
        talk = [CellStarted(id="cell", code=SKILL), CellResult(id="cell", status="ok")]
        header = Store(home).start(folder, "repl").header
        transcript = Store(home).fork(header, copies + talk * ((records - skills) // 2))
        transcript.save()
        transcript.close()


def ratio(slow: Callable[[], object], quick: Callable[[], object], runs: int) -> float:
    return statistics.median(milliseconds(slow) / milliseconds(quick) for _ in range(runs))


def large_home(root: Path) -> Iterator[Row]:
    small, large = root / "small", root / "large"
    fill(small, 0, 0, 0)
    fill(large, CONVERSATIONS, SKILLS // CONVERSATIONS, RECORDS // CONVERSATIONS)

    def command(home: Path, code: str) -> Callable[[], object]:
        words = ["env", f"AGENT_REPL_HOME={home}", AGENT_REPL, "eval", code]
        return lambda: subprocess.run(words, check=True, capture_output=True)

    size = f"{SKILLS:,} skills and {RECORDS:,} records"
    yield Row(f"Building the index of {size}", milliseconds(command(large, "skill_7(1)")), "ms")
    for name, code in (
        ("Launch and an empty cell", "1"),
        ("Launch and a skill's call", "skill_0(1)"),
    ):
        times = ratio(command(large, code), command(small, code), 11)
        yield Row(f"{name}, {size} against one skill", times, "×", at_most=1.2)
    with Agent(home=large) as agent:
        session = agent.session
        notes = session.skills.briefing("scale it by the rate")
        prompt = session.system_prompt + "".join(note.text for note in notes)
        yield Row(f"Prompt with its list, {size}", len(prompt.encode()), "bytes", at_most=5000)
        search = median_milliseconds(lambda: session.skills.finder.search("scale rate"), 3)
        yield Row(f"Searching {SKILLS:,} skills", search, "ms")


def large_namespace(root: Path) -> Iterator[Row]:
    with Agent(home=root / "a") as small, Agent(home=root / "b") as large:
        for agent, cells in ((small, 1), (large, 125_000_000)):
            run(agent, f"import numpy\ntable = numpy.ones({cells})\nrows = [0] * {cells // 100}")
            run(agent, "def first(): return table[0], rows[:1]")
        for name, code in (("An empty cell", "1"), ("A skill that reads it", "first()")):
            times = ratio(lambda: run(large, code), lambda: run(small, code), 21)  # noqa: B023
            yield Row(f"{name}, with a 1 GB table against a tiny one", times, "×", at_most=1.2)
        for items in (10_000, 100_000):
            run(
                small,
                f"index = {{str(n): n for n in range({items})}}\ndef find(k): return index[k]",
            )
            cost = median_milliseconds(lambda: run(small, "find('1')"), 5)
            yield Row(f"A turn that reads a recorded dict of {items:,} items", cost, "ms")


def process(*words: str) -> str:
    return subprocess.run(words, check=True, capture_output=True, text=True).stdout


def large_frame(root: Path) -> Iterator[Row]:
    code = f"table = timed(frame, {10 * ROWS_IN_100_MB})"
    with Agent() as agent:
        run(agent, PRELUDE + TIMED)
        results: list[CellResult] = []
        turn = milliseconds(lambda: results.append(run(agent, code)))
        making = float(results[0].text().split()[0])
        yield Row("Added to a turn that made a 1 GB frame", turn - making, "ms", at_most=100)
        yield Row(
            "The next turn, which reads it", milliseconds(lambda: run(agent, "len(table)")), "ms"
        )
        yield Row("Leaving at once, which waits for its save", milliseconds(agent.close), "ms")
    kept = process(AGENT_REPL, "eval", "--resume", agent.session.transcript.header.id, "len(table)")
    assert str(10 * ROWS_IN_100_MB) in kept
    save = f"timed(dill.dump_module, {str(root / 'session')!r})"
    output = process(sys.executable, "-c", f"import dill{PRELUDE}{TIMED}{code}\n{save}")
    yield Row("dill's save of that frame", float(output.split()[1]), "ms")


def ten_variables(root: Path, kind: str) -> Iterator[Row]:
    """Whole processes, from launch to the sum of one variable. A bare Python is the floor."""
    code = PRELUDE if kind == "frame" else PRELUDE.replace(" pandas,", "")
    code += "".join(f"v{n} = {kind}({ROWS_IN_100_MB})\n" for n in range(10))
    use, session = "print(v3.sum().sum() > 0)", str(root / "session")
    process(AGENT_REPL, "eval", code)
    single = str(root / "v3")
    save = f"dill.dump_module({session!r})\npickle.dump(v3, open({single!r}, 'wb'), 5)"
    process(sys.executable, "-c", f"{code}import dill, pickle\n{save}")

    def trial(*words: str) -> Callable[[], float]:
        def work() -> None:
            assert "True" in process(*words)

        return lambda: milliseconds(work)

    load = f"import dill\ndill.load_module({session!r})\n{use}"
    bare = f"import pickle\nv3 = pickle.load(open({single!r}, 'rb'))\n{use}"
    trials = {
        FLOOR: trial(sys.executable, "-c", bare),
        "agent-repl": trial(AGENT_REPL, "eval", use),
        "dill": trial(sys.executable, "-c", load),
    }
    times = side_by_side(trials, 3)
    what = f"Continuing with ten {kind}s of 100 MB, to the first use of one"
    yield from (Row(f"{what}: {name}", it, "ms") for name, it in times.items())
    yield Row(f"{what}: faster by", times["dill"] / times["agent-repl"], "×", at_least=5)
    yield Row(f"{what}: the bare Python is faster by", times["dill"] / times[FLOOR], "×")


def changed_dict(root: Path) -> Iterator[Row]:
    what = "300 one-key changes to a 3 MB dict"
    with Agent() as agent:
        run(agent, DICT)
        turns = [milliseconds(partial(run, agent, f"data['key{n}'] = 'new'")) for n in range(300)]
    yield Row(f"{what}: each turn", statistics.median(turns), "ms")
    disk = sum(path.stat().st_blocks * 512 for path in (root / "home").rglob("*"))
    yield Row(f"{what}: the whole home on disk", disk / 1e6, "MB", at_most=20)
    peaks = sum(map(int, process(sys.executable, "-c", CONTINUE).split()))
    yield Row(f"{what}: memory to continue, host and kernel", peaks * 1024 / 1e6, "MB", at_most=150)


def small_steps(_root: Path) -> Iterator[Row]:
    with Agent() as agent:
        run(agent, SKILL)
        for name, code in (
            ("does nothing", "{n}"),
            ("binds a number", "n = {n}"),
            ("binds a small list", "items = [{n}, str({n})]"),
            ("defines a function", "def f{n}(x): return x + {n}"),
            ("calls a skill", "skill_0({n})"),
        ):
            turns = (milliseconds(partial(run, agent, code.format(n=n))) for n in range(100))
            yield Row(f"A turn that {name}", statistics.median(turns), "ms")


def rows() -> Iterator[Row]:
    parts: list[Callable[[Path], Iterator[Row]]] = [small_steps, large_frame, changed_dict]
    parts += [partial(ten_variables, kind=kind) for kind in ("frame", "array")]
    for part in (*parts, large_home, large_namespace):
        with scratch() as root:
            yield from part(root)
