"""What a sub-agent is given, and what it gives back."""

import pytest
from support.cells import run, value
from support.sandboxes import LINUX_KINDS, require
from support.subagents import side_by_side, task
from support.web_server import WebServer

from agent_repl import Agent

CLASSES = """
import enum, datetime, pydantic, pandas as pd
from dataclasses import dataclass
from typing import Literal

class Level(enum.Enum):
    LOW = "low"

@dataclass
class Finding:
    line: int
    level: Level

class Report(pydantic.BaseModel):
    day: datetime.date
    findings: list[Finding]
"""
# The type, a value that must go back to be mended, the mended value, and what the caller gets.
TYPES = [
    ("str", "3", "'three'", "'three'"),
    ("int", "'3'", "3", "3"),
    ("int", "True", "__import__('numpy').int64(3)", "3"),
    ("float", "None", "2", "2.0"),
    ("None", "0", "", "None"),
    ("list[int]", "[1, 'x']", "[1, 2]", "[1, 2]"),
    ("dict[str, int | None]", "{'a': 1.5}", "{'a': None}", "{'a': None}"),
    ("Literal['a', 'b']", "'c'", "'b'", "'b'"),
    ("Finding", "Finding('x', Level.LOW)", "Finding(1, Level.LOW)", "Finding(1, Level.LOW)"),
    ("list[Finding]", "[{'line': 1}]", "[{'line': 1, 'level': 'low'}]", "[Finding(1, Level.LOW)]"),
    (
        "Report",
        "{'day': 'soon', 'findings': []}",
        "Report(day='2024-01-02', findings=[Finding(1, Level.LOW)])",
        "Report(day='2024-01-02', findings=[Finding(1, Level.LOW)])",
    ),
]


def test_a_mismatch_goes_back_to_be_mended(agent, server):
    value(agent, CLASSES)
    for kind, wrong, right, expected in TYPES:
        call = f"subagent({task(f'done({wrong})', f'done({right})')}, returns={kind})"
        check = f"got, want = {call}, {expected}\ngot == want and type(got) is type(want)"
        assert value(agent, check) == "True", kind
        assert "done() takes" in server.requests[-1].results[0], kind


def test_large_values_go_both_ways_and_enter_no_prompt(agent, server):
    value(agent, "import pandas as pd\nframe = pd.DataFrame({'word': ['zebra'] * 10**6})")
    cells = task("done(frame.assign(n=len(text)))")
    code = f"back = subagent({cells}, pd.DataFrame, frame=frame, text='zebra' * 10**6)"
    assert value(agent, f"{code}\nback.shape, int(back.n[5])") == "((1000000, 2), 5000000)"
    [request] = server.requests
    assert "zebra" not in request.text
    assert "frame: DataFrame, shape (1000000, 1)" in request.text


def test_it_has_the_skills_but_not_the_callers_variables(agent, server):
    with Agent() as earlier:
        value(earlier, "STEP = 10\ndef older(n):\n    return n + STEP")
    value(agent, "import math\nsecret, RATE, rows = 1, 2, [1]\ndef scaled(n):\n    return n * RATE")
    cells = task(
        "secret",
        "math",
        "RATE = secret = 100\nrows.append(2)\ndef made(): pass\ndone(scaled(older(len(rows))))",
    )
    assert value(agent, f"subagent({cells}, int, rows=rows)") == "24"
    assert ["NameError" in it for it in server.requests[-1].results] == [True, True]
    assert value(agent, "secret, RATE, rows") == "(1, 2, [1])"
    assert "NameError" in run(agent, "made").error
    assert "scaled" in server.requests[0].text


def test_a_class_that_a_function_made_comes_back_as_itself(agent):
    code = f"""
from dataclasses import dataclass
def go():
    @dataclass
    class Local:
        n: int
    return subagent({task("done(Local(1))")}, Local) == Local(1)
go()"""
    assert value(agent, code) == "True"


def test_each_has_its_own_random_numbers(agent):
    draws = task("import numpy\ndone(float(numpy.random.rand()))")
    code = f"import numpy.random\nlen({{subagent({draws}, float) for _ in range(3)}})"
    assert value(agent, code) == "3"


def test_ordinary_python_works_in_it(agent):
    value(agent, "import asyncio\nawait asyncio.sleep(0)")
    code = """
import asyncio, multiprocessing, subprocess
def square(n): return n * n
with multiprocessing.get_context("fork").Pool(2) as pool:
    squares = pool.map(square, [2, 3])
await asyncio.sleep(0.01)
kept = open("left-open", "w"); kept.write("text")
done([*squares, subprocess.check_output(["echo", "hi"])])
raise SystemError"""
    assert value(agent, f"subagent({task(code)}, list)") == "[4, 9, b'hi\\n']"
    assert value(agent, "await asyncio.sleep(0.01)\nopen('left-open').read()") == "'text'"


def test_a_reply_without_done_is_text_or_a_failure(agent, server):
    assert value(agent, f"subagent({task('say: Fine.')})") == "'Fine.'"
    assert value(agent, f"subagent({task('say: 4', 'done(4)')}, int)") == "4"
    assert "It said: No idea." in run(agent, f"subagent({task('say: No idea.')}, int)").error
    gives_up = task("done(RuntimeError('no such column'))")
    assert "gave up: no such column" in run(agent, f"subagent({gives_up})").error


def test_a_wrong_call_is_refused_before_any_request(agent, server):
    for call, problem in [
        ("subagent('')", "not empty"),
        ("subagent('x' * 10**6)", "Pass data as a variable"),
        ("subagent('Go.', returns='int')", "takes a type"),
        ("subagent('Go.', returns=list['Missing'])", "Missing"),
        ("subagent('Go.', done=1)", "cannot be called 'done'"),
        ("subagent('Go.', model='openai:gpt')", "subagent_model"),
    ]:
        assert problem in run(agent, call).error
    assert server.requests == []


def test_a_users_own_subagent_and_done_keep_working(agent, server):
    value(agent, "def done(n):\n    return -n")
    assert value(agent, f"subagent({task('done(1)')}, int), done(1)") == "(1, -1)"
    value(agent, "def subagent():\n    return 'mine'")
    with Agent() as later:
        assert value(later, "subagent(), done(2)") == "('mine', -2)"


@pytest.mark.parametrize("sandbox", LINUX_KINDS[:2])
def test_it_can_use_polars_after_its_caller_has(server, sandbox):
    with Agent() as earlier:
        value(earlier, "import polars\ndef top(frame):\n    return frame.sort('a').tail(1)")
    inner = task("done(top(frame))")
    cells = task(
        "secret",
        "assert get_current_date() and 'packages' in install.__doc__; keep(7)",
        f"import polars\nbest = subagent({inner}, polars.DataFrame, frame=frames[n])",
        "done(Report(day='2024-01-02', findings=[Finding(best.item() + kept(), Level.LOW)]))",
    )
    with Agent(**server.options, sandbox=require(sandbox)) as agent:
        value(agent, CLASSES)
        value(
            agent,
            "import polars as pl\nsecret, KEPT = 1, []\n"
            "frames = [pl.DataFrame({'a': range(n)}).reverse().sort('a') for n in (9, 10**5)]",
        )
        skills = "def keep(n): KEPT.append(n)\ndef kept(): return sum(KEPT)\n"
        value(agent, skills + side_by_side(2, f"subagent({cells}, Report, frames=frames, n=n)"))
        found = (
            "[it.findings for it in results] == [[Finding(n, Level.LOW)] for n in (15, 100_006)]"
        )
        assert value(agent, f"{found}, type(results[0]) is Report, KEPT") == "(True, True, [])"
        assert "NameError" in server.requests[-1].results[0]
        in_job = f"jobs.start(lambda: subagent({inner}, pl.DataFrame, frame=frames[0])).result(60)"
        assert value(agent, f"{in_job}.item()") == "8"
        locked = "import threading; subagent('Go.', lock=threading.Lock())"
        assert "make that value itself" in run(agent, locked).error


def test_its_workers_get_its_own_functions(agent):
    code = """
import multiprocessing
def which(_): return {!r}
with multiprocessing.get_context("forkserver").Pool(1) as pool:
    got = pool.map(which, [0])
"""
    value(agent, code.format("the caller's"))
    assert value(agent, f"subagent({task(code.format('own') + 'done(got)')}, list)") == "['own']"


@pytest.mark.parametrize("sandbox", LINUX_KINDS[:2])
def test_they_share_no_connection_and_no_place_in_a_file(server, workspace, sandbox):
    (workspace / "big").write_text("x" * 100_000)
    cells = task("done([{web.get(f'{url}/{n}').text for _ in range(20)}, len(file.read())])")
    call = f"subagent({cells}, list, n=n, web=web, url=url, file=file)"
    with WebServer() as site:
        site.routes = {f"/{it}": f"/{it}" for it in [0, 1, 2, 3, "own"]}
        options = {"sandbox": require(sandbox), "allow_host": [site.url]}
        with Agent(**server.options, **options) as agent:
            value(agent, f"import requests\nweb, url = requests.Session(), {site.url!r}")
            value(agent, "web.get(url)\nfile = open('big')\nfile.read(10)")
            got = value(agent, side_by_side(4, call))
            assert got == str([[{f"/{n}"}, 99_990] for n in range(4)])
            assert value(agent, "web.get(url + '/own').text, len(file.read())") == "('/own', 99990)"


def test_it_gets_no_module_that_another_thread_has_half_imported(agent, workspace):
    (workspace / "slow.py").write_text("import time\ntime.sleep(2)\nLAST = 1")
    code = f"""
import sys, threading, time
threading.Thread(target=__import__, args=["slow"]).start()
while "slow" not in sys.modules: time.sleep(0.01)
subagent({task("import slow; done(slow.LAST)")}, int)"""
    assert value(agent, code) == "1"


def test_it_is_shown_its_own_pictures_and_reads_its_own_long_output(agent, server):
    cells = task(
        "from PIL import Image; show(Image.new('RGB', (9, 9))); print('ab' * 10**5 + 'c')",
        "done(read_output(1, start=2 * 10**5))",
    )
    result = run(agent, f"subagent({cells})")
    assert (result.value, result.images) == ("'c\\n'", [])
    assert "data:image/png" in server.requests[-1].text
