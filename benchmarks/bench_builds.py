"""How much longer a build or a test run takes in each sandbox than outside.

BENCH_PROJECTS may name a folder of your own projects. Each that has a `bench.sh` is timed too.
"""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from support.cells import value
from support.sandboxes import works

from agent_repl import Agent
from benchmarks.measure import Row, scratch, side_by_side

KINDS = ("bubblewrap", "landlock")
TARGET = 1.1
RUN = "subprocess.run({!r}, shell=True, check=True, capture_output=True)"
TIMED = (
    "import subprocess, time; began = time.perf_counter(); {}; time.perf_counter() - began"
).format
C_FILE = """\
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
static int order(const void *a, const void *b) {{ return strcmp(a, b); }}
void sort{0}(char (*rows)[8], int n) {{ qsort(rows, n, 8, order); while (n--) puts(rows[n]); }}
"""
TEST_FILE = """\
import json, pytest
@pytest.mark.parametrize("n", range(20))
def test_round_trip(n, tmp_path):
    (tmp_path / "n.json").write_text(json.dumps(list(range(n * 500))))
    assert len(json.loads((tmp_path / "n.json").read_text())) == n * 500
"""
LIBRARY = os.path.dirname(os.__file__)
# Those with no target spend much of their time making files, each of which the warden must record.
JOBS = {
    "make, 20 C files": ("make -Bs -j2 CFLAGS=-O2 $(ls *.c | sed s/c$/o/)", TARGET),
    "pytest, 200 tests": (f"{sys.executable} -B -m pytest -q -p no:cacheprovider", TARGET),
    "a new venv, with pip": (f"rm -rf env; {sys.executable} -m venv env", None),
    "untar and delete": ("tar xf ../library.tar --one-top-level=out && rm -r out", None),
}


def make_project(folder: Path) -> None:
    folder.mkdir()
    for number in range(20):
        (folder / f"f{number}.c").write_text(C_FILE.format(number))
    for number in range(10):
        (folder / f"test_{number}.py").write_text(TEST_FILE)
    packing = ["tar", "cf", folder.parent / "library.tar", "-C", LIBRARY]
    subprocess.run([*packing, "email", "encodings", "asyncio", "xml"], check=True)


def outside(command: str) -> float:
    began = time.perf_counter()
    subprocess.run(command, shell=True, check=True, capture_output=True)
    return time.perf_counter() - began


def inside(agent: Agent, command: str) -> float:
    return float(value(agent, TIMED(RUN.format(command))))


def rows() -> Iterator[Row]:
    chosen = os.environ.get("BENCH_PROJECTS")
    scripts = sorted(Path(chosen).resolve().glob("*/bench.sh")) if chosen else []
    with scratch() as root, ExitStack() as stack:
        os.environ["PATH"] = f"{Path(sys.executable).parent}:/usr/local/bin:/usr/bin:/bin"
        make_project(root / "workspace/sample")
        jobs = {name: (f"cd sample; {command}", most) for name, (command, most) in JOBS.items()}
        for folder in (script.parent for script in scripts):
            shutil.copytree(folder, folder.name, symlinks=True)
            jobs[folder.name] = f"cd '{folder.name}' && sh bench.sh", TARGET
        agents = {
            kind: stack.enter_context(Agent(sandbox=kind, checkpoints=False, timeout=3600))
            for kind in filter(works, KINDS)
        }
        for name, (command, most) in jobs.items():
            trials = {kind: partial(inside, agent, command) for kind, agent in agents.items()}
            times = side_by_side({"outside": partial(outside, command), **trials}, runs=5)
            yield Row(f"{name}: outside", times["outside"], "s")
            for kind in agents:
                yield Row(f"{name}: {kind}", times[kind] / times["outside"], "× that", most)
