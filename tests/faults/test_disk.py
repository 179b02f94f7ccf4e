import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from support.cells import value
from support.command import agent_repl

from agent_repl import Agent
from agent_repl.memory.format import read_transcript

DOUBLE = "def double(n):\n    return 2 * n"
RECALL = "double(21), len(recall('double')) > 0"


def fill(disk):
    with suppress(OSError), open(disk / "filler", "wb", buffering=0) as filler:
        while True:
            filler.write(bytes(4096))


def test_a_full_disk_fails_the_turn_and_the_next_one_works(small_disk):
    with Agent() as agent:
        value(agent, DOUBLE)
        agent.session.watcher.checkpoints.vault.drop_spare_marker()  # or its room would come free
        fill(small_disk)
        ended = list(agent.eval("print('x' * 8000)"))[-1]
        assert ended.outcome == "failed"
        assert "No space left" in ended.message
        (small_disk / "filler").unlink()
        assert value(agent, "def triple(n):\n    return 3 * n\ndouble(2)") == "4"
        assert read_transcript(agent.session.transcript.path).damaged_lines == []
    assert agent_repl("eval", "triple(double(7))").stdout == "42\n"


def test_a_cell_that_cannot_be_recorded_does_not_run(small_disk, workspace):
    agent_repl("eval", DOUBLE)
    fill(small_disk)
    done = agent_repl("--new", "eval", "open('ran', 'w')")
    assert done.returncode == 1
    assert "No space left" in done.stderr
    assert "Traceback" not in done.stderr
    assert not (workspace / "ran").exists()


def test_a_read_only_home_can_be_read_and_says_why_it_cannot_run(small_disk):
    agent_repl("eval", DOUBLE)
    subprocess.run(["mount", "-o", "remount,ro", small_disk], check=True)
    done = agent_repl("eval", "double(2)")
    assert done.returncode == 1
    assert "Read-only file system" in done.stderr
    assert "Traceback" not in done.stderr
    assert "double" in agent_repl("skills").stdout
    assert agent_repl("conversations").returncode == 0


def scribble(cache, start):
    for path in filter(lambda path: path.is_file(), cache.rglob("*")):
        data = path.read_bytes()
        path.write_bytes(data[:start] + b"\xa5" * len(data[start:]))


@pytest.mark.parametrize(
    "harm",
    [shutil.rmtree, lambda cache: scribble(cache, 0), lambda cache: scribble(cache, 4096)],
    ids=["deleted", "overwritten", "overwritten after the first page"],
)
def test_losing_the_indexes_loses_nothing(home, harm):
    agent_repl("eval", DOUBLE)
    assert agent_repl("--new", "eval", RECALL).stdout == "(42, True)\n"
    harm(home / "cache")
    assert agent_repl("--new", "eval", RECALL).stdout == "(42, True)\n"


def test_eight_agents_share_one_home():
    def work(agent):
        names = [f"skill_{agent}_{round}" for round in range(3)]
        for name in names:
            done = agent_repl("eval", f"def {name}():\n    return {name!r}\n_ = recall('skill')")
            assert done.returncode == 0, done.stderr
        return names

    with ThreadPoolExecutor(8) as pool:
        names = [name for made in pool.map(work, range(8)) for name in made]
    calls = ", ".join(f"{name}()" for name in names)
    assert agent_repl("--new", "eval", f"[{calls}]").stdout == f"{names}\n"
