"""The store of values alone, from a real kernel: its speed, and the disk that versions take."""

import resource
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from support.cells import value

from agent_repl import Agent
from benchmarks.measure import Row, scratch

PRELUDE = """
import os, pickle, random, statistics, time
from agent_repl.kernel import stored
def save(thing, like=None):
    upload = stored.Upload([name := os.urandom(12).hex()], like)
    pickle.Pickler(upload, 5).dump(thing)
    upload.finish()
    return name
def load(name):
    with stored.download(name) as file:
        return pickle.load(file)
def timed(work, runs=1):
    times = []
    for _ in range(runs):
        began = time.perf_counter()
        work()
        times.append((time.perf_counter() - began) * 1000)
    return statistics.median(times)
def put(count):
    stored.put([(os.urandom(12).hex(), b'x' * 100, None) for _ in range(count)])
def versions(rows, entry):
    data, name = {f'key{row}': entry() for row in range(rows)}, None
    for step in range(300):
        key = f'new{step}' if step % 3 == 0 else chance.choice(list(data))
        if step % 3 == 2:
            del data[key]
        else:
            data[key] = entry()
        name = save(data, name)
    assert load(name) == data
def write_plainly(thing):
    with open('plain', 'wb') as file:
        pickle.dump(thing, file, 5)
chance = random.Random(1)
towns = [chance.randbytes(4).hex() for _ in range(3000)]
"""
DICTS = {
    "texts": "70_000, lambda: chance.randbytes(chance.randint(10, 20)).hex()",
    "records that share texts": (
        "75_000, lambda: {'n': chance.random(), 'town': chance.choice(towns), "
        "'tags': [1] * chance.randint(0, 3)}"
    ),
}


def rows() -> Iterator[Row]:
    with scratch() as root, Agent(checkpoints=False) as agent:
        value(agent, PRELUDE)
        yield from _speed(agent, root / "home")
    for kind, arguments in DICTS.items():
        with scratch() as root, Agent(timeout=600) as agent:
            value(agent, f"{PRELUDE}versions({arguments})")
            yield Row(f"300 versions of a 3 MB dict of {kind}", _disk(root / "home"), "MB", 20)


def _speed(agent: Agent, home: Path) -> Iterator[Row]:
    def timed(code: str, runs: int = 1) -> float:
        return float(value(agent, f"timed(lambda: {code}, {runs})"))

    yield Row("The first small value", timed("put(1)"), "ms")
    yield Row("One small value", timed("put(1)", 200), "ms", 1)
    yield Row("Ten small values", timed("put(10)", 50), "ms")
    value(agent, "import numpy, pandas; numbers = numpy.random.default_rng(0).random")
    value(agent, "array = save(numbers(12_500_000))")
    yield Row("Loading a 100 MB array", timed("load(array)", 5), "ms", 100)
    value(agent, "frame = pandas.DataFrame(numbers((12_500_000, 10)), copy=False)")
    yield Row("Pickling a 1 GB frame to a plain file", timed("write_plainly(frame)"), "ms")
    value(agent, "os.remove('plain')")
    delays: list[float] = []
    done = threading.Event()
    watcher = threading.Thread(target=_note_delays, args=(delays, done))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    watcher.start()
    saving = timed("save(frame)")
    done.set()
    watcher.join()
    grown = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak) / 1024
    yield Row("Saving it", saving, "ms")
    yield Row("Meanwhile, the longest delay to a thread of the host", max(delays), "ms", 50)
    yield Row("Meanwhile, the growth of the host's peak memory", grown, "MB", 50)
    before = _disk(home)
    yield Row("Saving it again", timed("save(frame)"), "ms")
    value(agent, "frame['new'] = frame[0] + 1; _ = save(frame)")
    yield Row("Disk for that, and for one with a new 100 MB column", _disk(home) - before, "MB")


def _note_delays(delays: list[float], done: threading.Event) -> None:
    while not done.is_set():
        began = time.perf_counter()
        time.sleep(0.005)
        delays.append((time.perf_counter() - began) * 1000 - 5)


def _disk(home: Path) -> float:
    return sum(path.stat().st_blocks * 512 for path in (home / "values").rglob("*")) / 1e6
