"""Things that a plain copy or replay would get wrong come back right, or the model is told."""

import time

import pytest

from agent_repl.skills import actions
from agent_repl.skills.retention import Census

HOLDER = """
        import numpy as np, pandas as pd, flask
        grid, frame = np.zeros(50_000), pd.DataFrame({"a": np.zeros(50_000)})
        app = flask.Flask("app")
        app.config["grid"], app.frame = grid, frame
"""
CASES = {
    "large tables that a replayed object holds": f"""{HOLDER}
        ---
        grid[0] += 1; frame.loc[0, "a"] += 1
        ---
        app.config["grid"][1] += 5
        ---
        grid[2] += 1; app.frame.loc[1, "a"] += 1
        print(grid[:3], app.config["grid"] is grid, frame.a.sum(), app.frame is frame)""",
    "an object that cannot be read back": """
        import urllib.error, subprocess
        error = subprocess.CalledProcessError(returncode=2, cmd="ls")
        kept = {"error": urllib.error.ContentTooShortError("short", b"ab")}
        ---
        print(error.returncode, kept["error"].content)""",
    "a metaclass that cannot be compared": """
        class Meta(type):
            def __eq__(cls, other): raise RuntimeError
            def __hash__(cls): return 1
        class Odd(metaclass=Meta): seen = []
        odd = Odd()
        def look(): odd.seen.append(1); return odd.seen
        ---
        print(look())""",
    "a weak set": """
        import weakref
        class Node: pass
        node = Node(); nodes = weakref.WeakSet([node])
        ---
        print(node in nodes)""",
    "a part of a variable that a replayed object holds": """
        import flask
        class Box:
            def __init__(self): self.bytes = bytearray(2)
        box, SETTINGS, app = Box(), {"db": {"n": 0}}, flask.Flask("app")
        view = memoryview(box.bytes)
        app.config["db"] = SETTINGS["db"]
        ---
        box.bytes[0] += 1; SETTINGS["db"]["n"] += 1
        print(list(view), app.config["db"])""",
    "an object that its library has registered": """
        from blinker import signal
        EVENTS = []
        saved = signal("saved")
        @saved.connect
        def on_saved(sender): EVENTS.append(sender)
        def save(n): signal("saved").send(n); return EVENTS
        ---
        save(1)
        ---
        print(save(2))""",
}


@pytest.mark.parametrize("case", CASES)
def test_a_restart_changes_nothing(case, same_after_restarts):
    same_after_restarts(CASES[case])


@pytest.mark.parametrize("equality", ["raise RuntimeError", "return True"])
def test_a_class_that_cannot_be_hashed_fails_no_cell(start, equality):
    chat = start()
    chat(f"class Meta(type):\n    def __eq__(cls, other): {equality}")
    chat("class Odd(metaclass=Meta): n = 1", "odd = Odd()\ndef look(it): return odd.n")
    assert chat("look(odd)", "[odd][0].n") == "1"
    result = chat.restart().run("look(odd)")
    assert result.value == "1" or "was not restored" in result.text()


def test_a_table_that_an_object_cannot_be_given_again_is_told_of(start):
    chat = start()
    chat("import numpy as np\ngrid = np.zeros(50_000)\nrows = (it for it in [grid, grid])")
    assert "has a copy of its own of grid" in chat.restart().notes("next(rows)[0]")


def test_a_pickle_that_cannot_be_read_is_told_of_when_it_is_made(start, workspace):
    (workspace / "odd.py").write_text(
        "class Odd:\n    def __init__(self): self.n = open('made', 'a').write('x')\n"
        "    def __setstate__(self, state): raise ValueError('never')"
    )
    notes = start().notes("import odd\nit = odd.Odd()\ndef look(): return it.n")
    assert "After a restart, look may not come back: it cannot be stored" in notes


def test_the_reason_for_a_missing_name_is_not_preceded_by_other_advice(start):
    chat = start()
    chat("import tempfile\nchild = tempfile.mkdtemp()")
    text = chat.restart().run("child").text()
    assert ("child was not restored" in text, "Define or import" in text) == (True, False)
    assert "Define or import other first" in chat.run("other").text()


def test_a_threads_last_change_is_kept_and_its_end_is_told_of_once(start, workspace):
    chat = start()
    chat(
        "import os, threading, time\nSTATE = {}\ndef work():\n"
        "    while not os.path.exists('go'): time.sleep(0.01)\n"
        "    STATE['done'] = True; open('done', 'w').close(); time.sleep(60)\n"
        "threading.Thread(target=work, name='worker', daemon=True).start()",
        "from concurrent.futures import ThreadPoolExecutor as Pool\nPool().submit(int).result()",
    )
    (workspace / "go").touch()
    while not (workspace / "done").exists():
        time.sleep(0.01)
    result = chat.restart().run("STATE")
    assert result.value == "{'done': True}"
    [note] = [it for it in result.notes if it.startswith("These threads ended")]
    assert (note.endswith("# worker"), note.count("\n")) == (True, 1)
    assert "threads" not in chat.restart().notes("STATE")


def test_a_skill_is_told_of_files_that_its_program_may_have_read(start, workspace):
    (workspace / "total.sh").write_text("cat data/rows")
    (workspace / "data").mkdir()
    (workspace / "data/rows").write_text("1")
    start()(
        "import subprocess\nROWS = subprocess.check_output(['sh', 'total.sh'])",
        "def rows(): return ROWS",
    )
    assert "may have read" not in start().notes("rows()")
    (workspace / "data/rows").write_text("2")
    assert "may have read data/rows, changed since" in start().notes("rows()")


def test_a_copy_of_a_variable_follows_a_changed_env_file(start, workspace):
    (workspace / ".env").write_text("URL=http://one")
    start()(
        "import httpx, os\nfor line in open('.env'): os.environ.setdefault(*line.split('='))",
        "URL = os.environ['URL']\nclient = httpx.Client(base_url=os.getenv('URL'))",
        "def where(): return URL, client.base_url.host",
    )
    for host in ("one", "second", "the-third"):
        (workspace / ".env").write_text(f"URL=http://{host}")
        assert start()("where()") == f"('http://{host}', '{host}')"


def test_a_query_does_not_tie_a_database_to_the_files_that_it_reads(start, workspace):
    for name in ("kept.csv", "other.csv"):
        (workspace / name).write_text("a\n1\n")
    start()(
        "import duckdb\ncon = duckdb.connect()\ncon.execute(\"create table t as from 'kept.csv'\")",
        "print(con.execute(\"from t, 'other.csv'\").fetchall())",
        "def rows(): return con.execute('from t').fetchall()",
    )
    (workspace / "other.csv").write_text("a\n22\n")
    assert start()("rows()") == "[(1,)]"
    (workspace / "kept.csv").write_text("a\n22\n")
    assert "kept.csv, which has changed" in start().notes("rows()")


QUERY = "def main(): return duckdb.sql(QUERIES['total']).fetchall()"
FRAME = "sales = pd.DataFrame({'n': [1, 2]})"
TEXT = "QUERIES = {'total': 'select sum(n) from sales'%s}"


@pytest.mark.parametrize("cells", [(FRAME, TEXT % f", 0: '{' ' * 400}'"), (TEXT % "", FRAME)])
def test_a_frame_that_only_a_query_names_is_kept_and_exported(start, cells):
    maker = start()
    maker("import duckdb, pandas as pd\nunused = pd.DataFrame()", *cells, QUERY)
    skills = start().session.skills
    source = actions.bundle(skills, "main").source
    assert ("sales =" in source, "unused" in source) == (True, False)
    census = Census(skills.index)
    census.find_current()
    needed = {version.entry.place.name for version in census.needed_by_skills()}
    assert ("sales" in needed, "unused" in needed) == (True, False)
