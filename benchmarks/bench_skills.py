"""Whether launch, a first call, the prompt and a cell cost more as the home and the data grow."""

import statistics
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec

from agent_repl import Agent
from agent_repl.events import CellResult, CellStarted, Record
from agent_repl.memory.skill_records import StateChanged
from agent_repl.memory.store import Store
from benchmarks.measure import AGENT_REPL, Row, median_milliseconds, milliseconds, scratch

SKILL = (
    'RATE_0 = [2]\ndef skill_0(x):\n    """Scale a number by the rate."""\n    return x * RATE_0[0]'
)
SKILLS, RECORDS, CONVERSATIONS = 10_000, 100_000, 1_000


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
            text = change.replace(b"_0", b"_%d" % copy).replace(b":#", b":#%d" % copy)
            text = text.replace(b':#%d"' % copy, b':#"')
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
        prompt = session.system_prompt + "".join(note.text for note in session.skills.briefing())
        yield Row(f"Prompt with its list, {size}", len(prompt.encode()), "bytes", at_most=5000)
        search = median_milliseconds(lambda: session.skills.catalogue.search("scale rate"), 3)
        yield Row(f"Searching {SKILLS:,} skills", search, "ms")


def large_namespace(root: Path) -> Iterator[Row]:
    with Agent(home=root / "a") as small, Agent(home=root / "b") as large:
        for agent, cells in ((small, 1), (large, 125_000_000)):
            run(agent, f"import numpy\ntable = numpy.ones({cells})\nrows = [0] * {cells // 100}")
            run(agent, "def first(): return table[0], rows[:1]")
        for name, code in (("An empty cell", "1"), ("A skill that reads it", "first()")):
            times = ratio(lambda: run(large, code), lambda: run(small, code), 200)  # noqa: B023
            yield Row(f"{name}, with a 1 GB table against a tiny one", times, "×", at_most=1.2)
        for items in (10_000, 100_000):
            run(
                small,
                f"index = {{str(n): n for n in range({items})}}\ndef find(k): return index[k]",
            )
            cost = median_milliseconds(lambda: run(small, "find('1')"), 5)
            yield Row(f"A turn that reads a recorded dict of {items:,} items", cost, "ms")


def rows() -> Iterator[Row]:
    with scratch() as root:
        yield from large_home(root)
        yield from large_namespace(root)
