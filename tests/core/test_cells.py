import time

import pytest
from support.cells import ScriptedUser, run, value
from support.model_server import cell

from agent_repl import Agent
from agent_repl.errors import UsageError
from agent_repl.events import CellOutput, CellResult


@pytest.fixture
def agent():
    with Agent() as running:
        yield running


def test_the_namespace_lasts_and_the_last_expression_is_the_value(agent):
    assert value(agent, "x = 20") is None
    result = run(agent, "print('hi')\nx + 22")
    assert (result.output, result.value, result.text()) == ("hi\n", "42", "hi\n42")


def test_ordinary_python_is_accepted(agent):
    code = """
from dataclasses import dataclass
from enum import Enum
from math import *

def plus_one(function):
    return lambda: function() + 1

@plus_one
def five():
    return 5

class Colour(Enum):
    RED = 1

@dataclass
class Counter:
    n: int = 0
    def bump(self):
        self.n += 1

class Child(Counter):
    def __init__(self):
        super().__init__()

def _outer():
    total = 0
    def inner():
        nonlocal total
        total += 1
    inner()
    match total:
        case 1:
            return type(total).__name__
counts = {"a": 1}
counts["a"] += 1
"""
    value(agent, code)
    answer = value(agent, "five(), Colour.RED.name, Child(), _outer(), counts, floor(pi)")
    assert answer == "(6, 'RED', Child(n=0), 'int', {'a': 2}, 3)"


def test_top_level_await(agent):
    assert value(agent, "import asyncio\nawait asyncio.sleep(0, 'done')") == "'done'"
    assert value(agent, "asyncio.run(asyncio.sleep(0, 7))") == "7"


def test_output_includes_subprocesses_and_c_code(agent):
    code = """
import ctypes, os, subprocess, sys
print("python")
subprocess.run(["echo", "child"])
os.write(2, b"descriptor\\n")
_ = ctypes.CDLL(None).puts(b"c")
"""
    assert run(agent, code).output == "python\nchild\ndescriptor\nc\n"


def test_a_traceback_shows_only_the_cells_lines(agent):
    result = run(agent, "import json\ndef parse(text):\n    return json.loads(text)\nparse('{')")
    assert result.status == "error"
    assert "return json.loads(text)" in result.error
    assert "JSONDecodeError" in result.error
    assert ".py" not in result.error


def test_a_syntax_error_runs_nothing(agent):
    result = run(agent, "print('ran')\ndef broken(:")
    assert (result.status, result.output) == ("error", "")
    assert "SyntaxError" in result.error
    assert "def broken(:" in result.error


def test_a_timeout_keeps_the_namespace(agent):
    value(agent, "before = 1")
    agent.change_settings(timeout=0.5)
    result = run(agent, "while True: pass")
    assert result.status == "timeout"
    assert "Timed out after 0.5 s" in result.error
    agent.change_settings(timeout=60)
    assert value(agent, "before") == "1"


@pytest.mark.parametrize(
    ("code", "timeout"),
    [
        ("import os; os._exit(1)", 60),
        ("import ctypes; ctypes.string_at(0)", 60),
        ("import itertools; sum(itertools.repeat(0))", 0.5),
    ],
)
def test_a_lost_kernel_is_replaced_with_its_skills(agent, code, timeout):
    value(agent, "table = [1, 2]\ndef double(n):\n    return 2 * n")
    agent.change_settings(timeout=timeout)
    result = run(agent, code)
    agent.change_settings(timeout=60)
    assert "kernel was lost" in result.error
    assert "as they were before this cell" in " ".join(result.notes)
    assert value(agent, "double(21), table") == "(42, [1, 2])"


def test_a_huge_power_ends_at_the_limit():
    with Agent(timeout=1) as agent:
        assert run(agent, "7 ** 10**10").status == "timeout"


def test_a_memory_hog_meets_the_cap():
    with Agent(memory_mb=300) as agent:
        result = run(agent, "hog = []\nwhile True: hog.append(bytearray(10**7))")
        assert "memory" in result.text().lower()
        assert value(agent, "hog = None\n1 + 1") == "2"


def test_exit_does_not_end_the_kernel(agent):
    value(agent, "kept = 1")
    assert "SystemExit: 3" in run(agent, "import sys; sys.exit(3)").error
    assert value(agent, "kept") == "1"


def test_stdin_is_empty(agent):
    assert "EOFError" in run(agent, "input()").error
    assert value(agent, "import subprocess; subprocess.run(['cat']).returncode") == "0"


def test_50_mb_of_output_stays_small_everywhere(server):
    server.add(cell("print('start' + 'x' * 50_000_000 + 'end')"), "Done.")
    with Agent(**server.options) as agent:
        shown = "".join(e.text for e in agent.turn("Go") if isinstance(e, CellOutput))
        assert agent.session.transcript.path.stat().st_size < 30_000
    [sent] = server.requests[-1].results
    for text, longest in ((shown, 10_000), (sent, 25_000)):
        assert len(text) < longest
        assert text.startswith("start")
        assert text.rstrip().endswith("end")


def test_the_rest_of_a_long_output_can_be_read(agent):
    output = run(agent, "for n in range(20_000): print(n)").output
    assert "\n5000\n" not in output
    assert "read_output(1, start=12000)" in output
    assert "\n5000\n" in run(agent, "print(read_output(1, start=12000))").output


def test_a_progress_bar_is_kept_in_its_last_state(agent):
    assert run(agent, "for n in range(101): print(f'\\r{n}%', end='')").output == "100%"


def test_bytes_that_are_not_text_do_no_harm(agent):
    result = run(agent, "import os\nos.write(1, b'a\\xffb')\nprint('\\ud800')")
    assert result.output == "a\ufffdb\\ud800\n"


def test_a_figure_is_saved_in_the_home(agent, home):
    result = run(agent, "import matplotlib.pyplot as plt\nplt.plot([1, 2])\nplt.show()")
    [image] = result.images
    assert image.path.startswith(str(home))
    with open(image.path, "rb") as file:
        assert file.read(4) == b"\x89PNG"
    assert run(agent, "1").images == []


def test_a_cell_that_is_not_approved_does_not_run(server, workspace):
    server.add(cell("open('no', 'w').close()", "open('yes', 'w').close()"), "Done.")
    with Agent(**server.options, approve=True, user=ScriptedUser("no", "yes")) as agent:
        results = [e.status for e in agent.turn("Go") if isinstance(e, CellResult)]
    assert results == ["refused", "ok"]
    assert [path.name for path in workspace.iterdir()] == ["yes"]


def test_a_file_out_of_reach_says_how_to_allow_it(agent, tmp_path):
    (tmp_path / "outside").write_text("text")
    assert run(agent, f"open({str(tmp_path / 'outside')!r})").text().count("/allow") == 1
    assert "/allow" not in run(agent, "open('missing')").text()


def test_an_error_is_described_even_if_the_current_folder_is_gone(agent):
    code = "import os\nos.mkdir('d')\nos.chdir('d')\nos.rmdir('../d')\nopen('missing')"
    assert run(agent, code).status == "error"


def test_a_stand_in_used_as_a_name_points_to_the_environment(agent):
    key = agent.session.keys.add("STOCK_KEY", "made-up-" + "4711", ["127.0.0.1:1"])
    assert 'os.environ["STOCK_KEY"]' in run(agent, f"token = {key.stand_in}").error


FLOOD = """
import os, threading, time
def _flood():
    while not os.path.exists("go"):
        time.sleep(0.01)
    for n in range(30_000):
        print("line", n)
    open("done", "w").close()
threading.Thread(target=_flood).start()
kept = 1
"""


def test_a_thread_can_print_more_than_a_pipe_holds_between_cells(agent, workspace):
    value(agent, FLOOD)
    (workspace / "go").touch()
    while not (workspace / "done").exists():
        time.sleep(0.01)
    result = run(agent, "kept")
    assert result.value == "1"
    assert result.notes[0].startswith("Printed in the background, between cells:\nline 0\n")
    assert "line 29999" in result.text()
    assert not run(agent, "kept").notes


def test_the_count_of_characters_cut_is_true_of_a_huge_value(agent):
    assert f"[{3_000_002 - 24_000:,} characters cut;" in value(agent, "'x' * 3_000_000")


def test_a_conversation_goes_on_if_another_cannot_be_opened(workspace):
    (workspace / "inner").mkdir()
    with Agent(workspace="inner") as agent:
        value(agent, "kept = 1")
        (workspace / "inner").rename(workspace / "moved")
        with pytest.raises(UsageError):
            agent.switch(lambda store, folder: store.start(folder, "api"))
        (workspace / "moved").rename(workspace / "inner")
        assert value(agent, "kept") == "1"
