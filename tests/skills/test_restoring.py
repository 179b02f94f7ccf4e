"""No effect is repeated, and what cannot come back says why."""

import os
import shutil
import signal
import subprocess
import sys

import pytest
from support.web_server import WebServer

from agent_repl.errors import Failure
from agent_repl.events import SkillChanged
from agent_repl.memory.skill_records import StateChanging
from agent_repl.sandbox.kernel import Reply


def test_a_call_beside_the_definition_is_not_repeated(start, workspace):
    chat = start()
    chat("def send():\n    with open('sent', 'a') as file: file.write('x')\nsend()")
    assert chat.restart()("callable(send)") == "True"
    assert (workspace / "sent").read_text() == "x"


def test_only_what_was_defined_before_an_error_is_a_skill(start):
    chat = start()
    events = list(chat.agent.eval("def f(): return 1\n1 / 0\ndef g(): return 2"))
    assert [it.name for it in events if isinstance(it, SkillChanged)] == ["f"]
    assert chat.restart()("f()") == "1"
    assert "NameError" in chat.run("g").error


def test_imported_and_private_functions_are_not_skills(start):
    start()("from json import dumps\ndef _inner(): return 1\ndef outer(): return _inner()")
    other = start()
    assert other("outer()") == "1"
    assert "NameError" in other.run("_inner").error
    assert "NameError" in other.run("dumps").error


def test_a_wrapped_partial_is_a_skill(start):
    start()("from functools import cache, partial\nbinary = cache(partial(int, base=2))")
    assert start()("binary('11')") == "3"


def test_values_from_the_clock_and_from_chance_come_back(start):
    chat = start()
    before = chat(
        "import dataclasses, datetime, enum, random, time, numpy\n"
        "SEED, NOW, NOISE = random.random(), datetime.datetime.now(), numpy.random.rand(2)\n"
        "@dataclasses.dataclass\nclass Job:\n    made: float = time.time()\n"
        "class Luck(enum.Enum):\n    A = random.random()\n"
        "def drawn(): return SEED, NOW, NOISE.tolist(), Job(), Luck.A\ndrawn()"
    )
    result = chat.restart().run("drawn()")
    assert result.value == before, result.text()
    assert "Restored data: SEED (" in result.notes[0]


@pytest.mark.parametrize("rows", [3, 600_000])
def test_a_data_frame_comes_back_until_its_file_changes(start, workspace, rows):
    sales = workspace / "sales.csv"
    sales.write_text("amount\n" + "2\n" * rows)
    chat = start()
    chat("import pandas as pd\nraw = pd.read_csv('sales.csv')", "df = raw.dropna()\ndf.head()")
    chat("df['double'] = df.amount * 2", "def total(): return int(df.double.sum())")
    assert chat.restart()("total()") == str(4 * rows)
    sales.write_text("amount\n5\n")
    result = chat.restart().run("total()")
    assert "NameError" in result.error
    assert "total was not restored: df was read from sales.csv, which has changed" in result.text()
    assert "def total()" in result.text()
    assert chat("df = pd.read_csv('sales.csv').assign(double=1)\ntotal()") == "1"


@pytest.mark.parametrize(
    ("made", "reason"),
    [
        ("thing = open('log', 'wb')", "thing was made by code that changes a file"),
        ("import subprocess\nthing = subprocess.Popen(['cat'], stdin=-1)", "starts a process"),
        ("import tempfile\nthing = tempfile.mkdtemp()", "thing is the path of a temporary file"),
        ("thing = 'gh' 'p_' 'a1B2c3D4e5F6' 'a1B2c3D4e5F6' 'a1B2c3D4e5F6'", "thing held a key"),
        ("import httpx, time\nthing = httpx.Client(timeout=time.time())", "drew on the clock"),
        (
            "thing = (n for n in range(3))\nprint(next(thing), file=open('log', 'w'), flush=True)",
            "thing cannot be stored, and was changed by code that changes a file",
        ),
    ],
)
def test_what_cannot_come_back_is_reported_and_costs_only_itself(start, made, reason):
    chat = start()
    chat(f"{made}\ndef use(): return thing\ndef caller(): return use()\ndef fine(): return 1")
    result = chat.restart().run("print(fine())\ncaller()")
    assert result.output == "1\n"
    assert "NameError" in result.error
    [note] = result.notes
    assert note.startswith("caller was not restored: ")
    assert reason in note


def test_a_class_is_not_rebuilt_by_writing_again(start, workspace):
    chat = start()
    chat(
        "def logged(cls):\n    print('made')\n    with open('log', 'a') as file: file.write('x')\n"
        "    return cls\n@logged\nclass Loud: pass"
    )
    result = chat.restart().run("Loud")
    assert "Loud was not restored: it was made by code that changes a file" in result.text()
    assert (result.output, (workspace / "log").read_text()) == ("", "x")


def test_a_missing_package_is_named(start, workspace):
    (workspace / "weather.py").write_text("SKY = 'blue'")
    chat = start()
    chat("import weather\ndef sky(): return weather.SKY")
    (workspace / "weather.py").unlink()
    assert "needs the package weather" in chat.restart().notes("sky()")


def test_a_module_is_found_where_a_cell_put_it_on_the_path(start, workspace):
    (workspace / "lib").mkdir()
    (workspace / "lib/units.py").write_text("INCH = 2.54")
    start()("import sys\nsys.path.append('lib')\nimport units\ndef inch(): return units.INCH")
    assert start()("inch()") == "2.54"


def test_a_change_that_could_not_be_saved_is_saved_with_the_next(start, monkeypatch):
    chat = start()
    chat("A = B = 0\ndef both(): return A, B")
    append = chat.session.transcript.append

    def refuse_changes(record):
        if isinstance(record, StateChanging):
            raise Failure("The disk is full.")
        return append(record)

    with monkeypatch.context() as full:
        full.setattr(chat.session.transcript, "append", refuse_changes)
        assert list(chat.agent.eval("A = 1"))[-1].outcome == "failed"
    chat("B = 2")
    assert start()("both()") == "(1, 2)"


def test_a_lost_kernel_gets_its_skills_back(start):
    chat = start()
    chat("SEEN = []\ndef see(x): SEEN.append(x); return SEEN\nscratch = 1", "see(1)")
    assert "as they were before this cell" in chat.notes("import os\nsee(2)\nos._exit(1)")
    assert chat("see(3), scratch") == "([1, 3], 1)"


def test_what_an_interrupted_cell_did_is_recorded(start):
    chat = start(timeout=1)
    assert chat.run("N = [1]\ndef n(): return N\nwhile True: N[0] = 2").status == "timeout"
    assert start()("n()") == "[2]"


def test_a_change_behind_a_large_container_is_found(start):
    chat = start()
    chat("ROW = []\ndef row(): return ROW", "table = [0] * 5000 + [ROW]", "table[-1].append(1)")
    assert chat.restart()("row()") == "[1]"


def test_a_global_that_a_private_function_sets_is_recorded(start):
    chat = start()
    chat("MODE = 1\ndef mode(): return MODE")
    chat.restart()("def _set():\n    global MODE\n    MODE = 2\n_set()")
    assert start()("mode()") == "2"


def test_a_response_comes_back_with_no_new_request(start):
    with WebServer() as web:
        web.routes["/rate"] = b"7"
        start(allow_host=[web.host])(
            f"import requests\nreply = requests.get('{web.url}/rate')\nRATE = reply.json()\n"
            "def rate(): return RATE, reply.status_code, reply.text"
        )
        assert start(allow_host=[web.host])("rate()") == "(7, 200, '7')"
        assert len(web.requests) == 1


def test_a_skill_survives_kill_9_right_after_its_cell(start):
    script = (
        "import os; from agent_repl import Agent\n"
        "for event in Agent().eval('N = [7]\\ndef n(): return N'):\n"
        "    if type(event).__name__ == 'CellResult': os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    assert start()("n()") == "[7]"


def test_a_damaged_line_does_not_bring_back_older_data(start, home):
    chat = start()
    chat(
        "RATE = 1\ndef rate(): return RATE\ndef other(): return 0",
        "RATE = 20000 + 2",
        "skills.search()",
    )
    path = chat.session.transcript.path
    path.write_text(path.read_text().replace('"literal":"20002"', '"literal":'))
    shutil.rmtree(home / "cache")
    assert "RATE was last changed in a line of a transcript that is damaged" in (
        chat.restart().notes("rate()")
    )
    assert chat("other()") == "0"


def test_skills_work_with_pickle_multiprocessing_and_inspect(start):
    source = "def _square(x):\n    return x * x  # exactly\n"
    start()(
        f"import multiprocessing, inspect\n{source}"
        "def squares():\n    with multiprocessing.Pool(1) as pool: return pool.map(_square, [2])\n"
        "def text(): return inspect.getsource(_square)\nclass Point: pass\n"
        "import pickle, pathlib\npathlib.Path('point').write_bytes(pickle.dumps(Point()))"
    )
    other = start()
    assert (
        other("import pickle\ntype(pickle.load(open('point', 'rb')))") == "<class '__main__.Point'>"
    )
    assert other("squares(), text()") == repr(([4], source))


def test_a_large_value_is_freed_when_it_is_deleted(start):
    chat = start()
    chat("import numpy, weakref\nbig = numpy.zeros(30_000_000)\ndef size(): return big.size")
    chat("alive = weakref.ref(big)\nhalf = big.size // 2", "del big")
    assert chat("alive() is None") == "True"


def test_restored_source_obeys_the_policy_in_force(start):
    start()("import subprocess\ndef shell(): return subprocess\nclass Box:\n    n = [1]")
    start()("from os import system\ndef call(): return system\ndef peek(x): return x.__code__")
    strict = start(sandbox="restricted")
    assert strict("Box().n") == "[1]"
    for name in ("shell", "call", "peek"):
        assert "refused here" in strict.notes(name)


def test_an_invalid_report_is_not_recorded(start):
    chat = start()
    _events, notes = chat.session.skills.after_cell(Reply({"skills": {"entries": [1]}}))
    assert "not valid" in notes[0]
    assert not os.path.exists(chat.session.transcript.path)
