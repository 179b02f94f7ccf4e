"""Python that looks at itself, or starts workers, behaves in a cell as it does in a script."""

import pytest
from support.cells import run, value
from support.command import agent_repl
from support.model_server import cell
from support.turns import Turn

from agent_repl import Agent

DEFINITIONS = """
import functools, math, multiprocessing, os
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
SCALE, offset = 10, None

@dataclass
class Point:
    x: int
    def moved(self):
        return Point(self.x * SCALE + (offset or 0))

@functools.cache
def fib(n):
    return n if n < 2 else fib(n - 1) + fib(n - 2)

def move(point):
    return point.moved(), math.isqrt(fib(point.x + 10))

def set_offset(number):
    global offset
    offset = number
"""


@pytest.fixture
def agent():
    with Agent() as running:
        yield running


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver", None])
@pytest.mark.parametrize("sandbox", ["auto", "landlock"])
def test_pools_work_with_every_start_method(method, sandbox):
    with Agent(sandbox=sandbox) as agent:
        run(agent, f"{DEFINITIONS}\ncontext = multiprocessing.get_context({method!r})")
        pool = "with context.Pool(2, set_offset, (5,)) as pool:\n"
        moved = value(agent, pool + "    got = pool.map(move, [Point(1), Point(2)])\ngot")
        assert moved == "[(Point(x=15), 9), (Point(x=25), 12)]"
        assert value(agent, "type(got[0][0]) is Point") == "True"
        executor = "SCALE = 100\nwith ProcessPoolExecutor(1, context) as pool:\n"
        code = executor + "    got = [*pool.map(Point.moved, [Point(1)]), *pool.map(fib, [9])]\ngot"
        assert value(agent, code) == "[Point(x=100), 34]"


def test_a_restored_skill_runs_in_a_spawned_worker():
    assert agent_repl("eval", DEFINITIONS).returncode == 0
    code = """
import multiprocessing
SCALE = 7
with multiprocessing.get_context("spawn").Pool(1) as pool:
    print(pool.map(move, [Point(1)]))"""
    assert agent_repl("--new", "eval", code).stdout == "[(Point(x=10), 9)]\n"


def test_a_worker_that_cannot_get_a_global_says_so_and_does_not_hang(agent):
    code = """
import multiprocessing, sqlite3
db = sqlite3.connect(":memory:")
def count(_): return db.total_changes
def double(n): return 2 * n
pool = multiprocessing.get_context("spawn").Pool(1)
pool.map(count, [1])"""
    assert "count cannot be sent to a worker" in run(agent, code).error
    assert value(agent, "pool.map(double, [1])") == "[2]"


@pytest.mark.parametrize(
    ("code", "shown"),
    [
        ("import inspect\ndef me(): return inspect.currentframe().f_code.co_name\nme()", "'me'"),
        ("import sys\nx = 3\n(lambda: sys._getframe().f_back.f_globals['x'])()", "3"),
        ("try: 1 / 0\nexcept Exception as e: n = e.__traceback__.tb_frame.f_lineno\nn", "2"),
        ("__builtins__.len('ab')", "2"),
        ("x = 4\n(lambda: 0).__globals__['x']", "4"),
    ],
)
def test_frames_and_builtins_are_open(agent, code, shown):
    assert value(agent, code) == shown


@pytest.mark.parametrize("code", ["pip install sympy", "%pip install -q sympy"])
def test_a_shell_command_to_install_is_led_to_the_helper(agent, code):
    assert 'Call install("NAME")' in run(agent, code).error


def test_the_source_of_a_class_is_found_and_also_after_a_restart():
    first = "class Shape:\n    def area(self):\n        return 1\n"
    second = "@dataclass\nclass Shape:\n    side: int\n"
    agent_repl("eval", f"from dataclasses import dataclass\n{first}Old = Shape\n{second}")
    code = "import inspect\nprint(inspect.getsource(Old), inspect.getsource(Shape), sep='', end='')"
    assert agent_repl("eval", code).stdout == first + second


def test_a_printed_frame_is_as_wide_as_a_bare_one_unless_the_cell_chose(agent):
    code = "import pandas as pd\ndf = pd.DataFrame({f'column{n}': [n] for n in range(40)})\n"
    result = run(agent, code + "print(df)\ndf")
    assert result.output == result.value + "\n"
    assert all(f"column{number}" in result.output for number in range(40))
    assert "column20" not in value(agent, "pd.set_option('display.max_columns', 4)\ndf")


@pytest.mark.parametrize(("window", "is_whole"), [(None, True), (200_000, True), (8_000, False)])
def test_a_source_file_is_read_in_one_step_if_the_window_allows(server, window, is_whole):
    server.add(cell("for n in range(1000): print(f'line {n} of a long source file, as it is')"), "")
    server.add("Done.")
    with Agent(**server.options, context_window=window) as agent:
        output = Turn(agent).results[0].output
    assert "line 999" in output
    assert ("line 500 " in output) == is_whole


def test_the_model_is_told_once_which_packages_there_are(server):
    server.add("One.", "Two.")
    with Agent(**server.options) as agent:
        agent.ask("Hi")
        agent.ask("Again")
    text = server.requests[1].text
    assert text.count("Installed packages: ") == 1
    assert ("pandas" in text, "duckdb" in text, "wcwidth" in text) == (True, True, False)


def test_a_shell_command_runs_in_the_sandbox_and_the_model_sees_it(server, workspace, tmp_path):
    server.add("Seen.")
    lines = f"!echo one > a; cat a; echo two > {tmp_path}/outside; exit 3\n!!! help\n"
    done = agent_repl(*server.flags, input=lines)
    assert "Exit status 3." in done.stdout
    assert ((workspace / "a").read_text(), (tmp_path / "outside").exists()) == ("one\n", False)
    told = server.requests[0].last
    assert "[The user ran this shell command:]\necho one" in told
    assert "[Its result:]\none\n" in told
    assert told.endswith("!!! help")
