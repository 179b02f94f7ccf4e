"""A test run as a job, a correction in mid-turn, and eight sub-agents that classify a log."""

import random
import threading
from collections import Counter

from support.model_server import cell
from support.subagents import with_parent

from agent_repl import Agent
from agent_repl.events import CellResult, JobEnded, SubagentEnded, SubagentStarted

LINES = {
    "ok": "INFO api: GET /orders 200",
    "db": "ERROR pg: deadlock detected",
    "net": "WARN dns: SERVFAIL",
    "disk": "ERROR fs: no space left",
}
SLOW_TEST = "import os, time\ndef test_it():\n    while not os.path.exists('go'): time.sleep(0.05)"
START = "import sys\ntests = jobs.start([sys.executable, '-m', 'pytest', '-q', 'test_slow.py'])"
FAN_OUT = """
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Literal

@dataclass
class Summary:
    counts: dict[Literal["db", "net", "disk"], int]

lines = open("app.log").read().splitlines()
parts = [lines[n::8] for n in range(8)]
with ThreadPoolExecutor(8) as pool:
    summaries = list(pool.map(lambda p: subagent("Count failures.", Summary, lines=p), parts))
dict(sorted(sum((Counter(it.counts) for it in summaries), Counter()).items()))
"""
CLASSIFY = [
    "from collections import Counter\nfound = Counter(it.split()[2] for it in lines)\nlen(found)",
    "counts = dict(db=found['pg:'], net=found['dns:'], fs=found['fs:'])\ndone(Summary(counts))",
    "counts['disk'] = counts.pop('fs')\ndone(Summary(counts))",
]


def test_the_story(server, workspace):
    kinds = random.Random(1).choices(list(LINES), [94, 3, 2, 1], k=40_000)
    (workspace / "app.log").write_text("".join(f"10:00:00 {LINES[it]}\n" for it in kinds))
    (workspace / "test_slow.py").write_text(SLOW_TEST)
    together = threading.Barrier(8, timeout=60)

    def classify(request):
        together.wait()
        assert "deadlock" not in request.text and "example line" not in request.text
        return cell(CLASSIFY[len(request.results)])

    replies = cell(START), cell(FAN_OUT), "Counted.", "The tests pass."
    server.default = with_parent(*replies, subagents=classify)
    with Agent(**server.options) as agent:
        events = []
        for event in agent.turn("Run the tests, and have eight sub-agents classify app.log."):
            events.append(event)
            if isinstance(event, SubagentStarted) and event.number == 8:
                assert agent.steer("Give an example line too.")
        assert "example line" in str(server.requests[-1].last)
        (workspace / "go").touch()
        [job] = (it for it in agent.wait() if isinstance(it, JobEnded))
    expected = Counter(it for it in sorted(kinds) if it != "ok")
    assert [it.value for it in events if isinstance(it, CellResult)] == [None, str(dict(expected))]
    assert [it.outcome for it in events if isinstance(it, SubagentEnded)] == ["done"] * 8
    assert (job.status, "1 passed" in server.requests[-1].text) == ("done", True)
    assert server.rejected == []
