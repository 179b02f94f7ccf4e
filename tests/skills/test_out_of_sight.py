"""What a library keeps out of sight comes back or is told of, and ordinary work gets no note."""

import pytest
from support.web_server import WebServer

SHELF = """
import ctypes
_hidden = lambda: globals()["_" + "state"]
_state = {}
def set_level(value): _hidden()["level"] = value
def setLevel(value): set_level(value); return 1
def level(): return _hidden().get("level")
WATCHED = []
def watch(it): WATCHED.append(it); return 1
def watched(): return WATCHED[0]
def save(it, path): open(path, "w").write(str(it))
def info(text): pass
def set_marks(rows, mark): rows.append(mark)
def fill(rows): rows.append(1)
class Context: pass
_context = Context()
def get_context(): return globals()["_" + "context"]
class Handle:
    def __init__(self, it): self._at = id(it); ctypes.pythonapi.Py_IncRef(ctypes.py_object(it))
    def get(self): return ctypes.cast(self._at, ctypes.py_object).value
    def __reduce__(self): return Handle, (list(self.get()),)
class Native(__import__("itertools").cycle):
    def __new__(cls, it): return super().__new__(cls, ())
    def __init__(self, it): self.get = Handle(it).get
    def __reduce__(self): raise TypeError
class Units:
    def __init__(self): self.Amount = type("Amount", (Amount,), {})
class Amount:
    def __reduce__(self): return Amount, ()
def add_sink(sink): _hidden()["sink"] = sink; return 1
def emit(line): _hidden()["sink"](line)
class Grid:
    def __init__(self, cells): self.cells, self.asked = cells[:], 0
    def total(self): self.asked += 1; return int(self.cells.sum())
"""
WORK = "open('log', 'a').write('x')"
ORDERS = {
    "a result that is thrown away": ("shelf.set_level(n)", "shelf.level()"),
    "a setter whose result is used": ("n += shelf.setLevel(n)", "shelf.level()"),
    "an import of its own": ("from shelf import set_level\n    set_level(n)", "shelf.level()"),
    "an object that is lent": (
        "context = shelf.get_context()\n    context.level = n",
        "getattr(shelf.get_context(), 'level', None)",
    ),
}
CALLERS = [
    "done = prepare(3)",
    "class Job:\n    def go(self): return prepare(3)\nprint(Job().go())",
    "done = [*map(prepare, [3])]",
]


@pytest.mark.parametrize("case", ORDERS)
def test_an_order_in_a_function_comes_back(start, package, case):
    order, question = ORDERS[case]
    chat = start()
    chat(package, f"def prepare(n):\n    {order}\n    return [n]", "done = prepare(3)")
    result = chat.restart().run(question)
    assert (result.value, result.notes) == ("3", [])


@pytest.mark.parametrize("caller", CALLERS)
def test_an_order_among_work_is_told_of(start, package, workspace, caller):
    chat = start()
    chat(package, f"def prepare(n):\n    shelf.set_level(n)\n    return {WORK}", caller)
    chat("def level(): return shelf.level()")
    assert chat.restart().notes("1 + len([])") == ""
    for conversation in (chat, start()):
        assert "relies on:\nshelf.set_level(n)  # in `" in conversation.notes("level()")
    assert (workspace / "log").read_text() == "x"


@pytest.mark.parametrize(
    "cell",
    [
        f"shelf.set_level({WORK})",
        "import time\nold = shelf.setLevel(time.sleep(1.01))",
        "import tools\ndone = tools.prepare()",
        "def prepare(): shelf.set_level(1); raise KeyError\nprepare()",
    ],
)
def test_an_order_that_is_not_replayed_is_told_of(start, package, workspace, cell):
    (workspace / "tools.py").write_text(
        f"import shelf\ndef prepare():\n    shelf.set_level(1)\n    return {WORK}"
    )
    chat = start()
    chat(package)
    chat.run(cell)
    assert "was not repeated" in chat.restart().notes("shelf.level()")


def test_another_project_is_told_of_an_order_but_not_of_its_values(start, tmp_path):
    start()(
        "import numpy as np\ndef third(): return str(np.array([1 / 3]))",
        "def prepare(client): np.set_printoptions(precision=2, nanstr='hush'); return 1",
        "done = prepare('Acme')",
    )
    (other := tmp_path / "other").mkdir()
    result = start(workspace=other).run("third()")
    assert result.value == "'[0.33333333]'"
    assert "relies on:\n# a setting of numpy" in result.text()
    assert "Acme" not in result.text()
    assert "hush" not in result.text()


def test_a_key_in_an_order_costs_no_other_set_up(start, package, workspace, home):
    key = "ghp_" + "aB3dE6gH9j" * 3 + "K2mN5p"
    (workspace / "tools.py").write_text(
        f"import shelf\ndef prepare():\n    shelf.set_level({key!r})\n    return {WORK}"
    )
    chat = start()
    chat(package, "import numpy as np, tools\nnp.set_printoptions(2)", "done = tools.prepare()")
    result = chat.restart().run("shelf.level() or str(np.array([1 / 3]))")
    assert result.value == "'[0.33]'"
    assert "relies on:\nshelf.set_level(" in result.text()
    assert key not in result.text()
    assert not any(key in it.read_text() for it in home.rglob("*.jsonl"))


def test_an_order_yields_to_this_conversations_own(start):
    imports, third = "import numpy as np", "def third(): return str(np.array([1 / 3]))"
    start()(imports, third, "def prepare(): np.set_printoptions(precision=2)", "done = prepare()")
    assert start()(imports, "np.set_printoptions(precision=3)", "third()") == "'[0.333]'"


def test_set_up_for_two_libraries_comes_back_with_either(start, package):
    chat = start()
    chat(package, "import numpy as np\ndef prepare(): np.seterr('raise'); shelf.setLevel(3)")
    chat("prepare()")
    assert chat.restart()("shelf.level()") == "3"


def test_orders_past_the_budget_are_told_of(start, package):
    chat = start()
    chat(package, "def prepare(n): shelf.set_level(n); return n")
    chat("\n".join(f"done = prepare({n})" for n in range(60)))
    result = chat.restart().run("shelf.level()")
    assert result.value == "59"
    assert result.text().count("shelf.set_level(n)") == 3


def test_many_questions_do_not_crowd_out_an_open_context(start):
    chat = start()
    chat("import numpy as np\noptions = np.printoptions(precision=2)\noptions.__enter__()")
    chat("\n".join(f"f{n} = np.iterable\nanswer = f{n}(1)" for n in range(55)))
    assert chat.restart()("str(np.array([1 / 3]))") == "'[0.33]'"


def test_set_up_that_was_undone_before_its_library_was_used_is_forgotten(start, package):
    chat = start()
    chat(package, "def one(): return 1", "shelf.setLevel(3)")
    chat.restart()("one()")
    chat.agent.undo()
    chat.agent.undo()
    result = chat.run("shelf.level()")
    assert (result.value, result.notes) == (None, [])


def test_ordinary_work_gets_no_note(start, package):
    with WebServer() as web:
        web.routes["/"] = b'[{"k": "a", "v": 1}, {"k": "b", "v": 2}]'
        chat = start(allow_host=[web.host])
        chat(
            package,
            "import json, logging, warnings, numpy as np, pandas as pd, requests",
            f"URL = '{web.url}/'",
            "def fetch():\n    reply = requests.get(URL)\n    reply.encoding = 'utf-8'\n"
            "    reply.raise_for_status()\n    requests.post(URL, json={})\n"
            "    logging.info('got'); shelf.info('got')\n    return reply.json()",
            "def clean(rows):\n    with warnings.catch_warnings():\n"
            "        warnings.simplefilter('ignore')\n        frame = pd.DataFrame(rows)\n"
            "    frame.columns = ['k', 'v']\n    frame.set_index('k', inplace=True)\n"
            "    frame.to_csv('out.csv')\n    shelf.fill(rows)\n    shelf.save(rows, 'rows')\n"
            "    shelf.set_marks(rows, 0)\n"
            "    return frame",
            "rows = fetch()\nframe = clean(rows)\ngrid = np.eye(300)\nnp.fill_diagonal(grid, 2)",
            "np.save('grid.npy', grid)\nvalues = frame['v'].to_numpy()\nwide = pd.DataFrame(grid)",
            "json.dump(rows, open('rows.json', 'w'))\npd.read_csv('out.csv')\nshelf.fill(rows)",
        )
        cell = "grid[0] = 1; frame['w'] = 1; rows.pop(); np, pd, requests, shelf, wide, values"
        assert chat.restart().notes(cell) == ""


@pytest.mark.parametrize(
    ("opening", "leaving"),
    [
        ("patch = mock.patch.dict(os.environ, NEW)\npatch.start()", "patch.stop()"),
        ("mock.patch.dict(os.environ, NEW).start()", "mock.patch.stopall()"),
    ],
)
def test_a_patch_puts_the_environment_back(same_after_restarts, opening, leaving):
    cells = [
        "import os\nfrom unittest import mock\nos.environ['STAGE'] = 'live'",
        "NEW = {'STAGE': 'test', 'EXTRA': '1'}\n" + opening,
        "os.environ['MEANWHILE'] = '1'",
        f"during = os.environ['STAGE']\n{leaving}",
        "os.environ['LATER'] = '1'",
        "globals().get('patch')\n"
        "print(during, [*map(os.environ.get, ['STAGE', 'EXTRA', 'MEANWHILE', 'LATER'])])",
    ]
    same_after_restarts("\n---\n".join(cells))


def test_a_patch_takes_no_environment_to_another_project(start, tmp_path):
    start()(
        "import os\nfrom unittest import mock\npatch = mock.patch.dict(os.environ, STAGE='test')",
        "os.environ['CLIENT'] = 'Acme'\npatch.start()",
        "def before(): return patch._original.get('CLIENT'), os.environ.get('CLIENT')",
    )
    (other := tmp_path / "other").mkdir()
    assert "Acme" not in start(workspace=other).run("before()").text()


LINKS = {
    "a call with no result": ("shelf.watch(rows)", "shelf.watched()"),
    "a module's table": ("number = shelf.watch(rows)", "shelf.watched()"),
    "native code": ("native = shelf.Native(rows)", "native.get()"),
}


@pytest.mark.parametrize("case", LINKS)
def test_an_object_that_a_library_keeps_is_the_variables_own(start, package, case):
    statement, question = LINKS[case]
    chat = start()
    chat(package, "rows = [1]", statement, "rows.append(2)")
    chat.restart()("rows.append(3)")
    result = chat.restart().run(question)
    assert (result.value, result.notes) == ("[1, 2, 3]", [])


def test_a_link_that_cannot_come_back_is_told_of_when_it_matters(start):
    chat = start()
    chat(
        "import numpy as np, pandas as pd\nraw = np.zeros(2)\nview = pd.Series(raw[:], copy=False)"
    )
    chat("raw[0] = 1")
    result = chat.restart().run("view.tolist(), raw.tolist()")
    assert (result.value, result.notes) == ("([1.0, 0.0], [1.0, 0.0])", [])
    assert "raw shared data with view" in chat.restart().notes("raw[1] = 2")
    assert chat.restart().notes("raw[1] = 3") == ""


def test_a_link_ends_with_its_variable(start):
    chat = start()
    chat("import numpy as np, pandas as pd\nraw = np.zeros(2)")
    chat("view = pd.Series(raw[:], copy=False)", "del view")
    assert chat.restart().notes("raw[1] = 2") == ""


def test_reading_one_side_of_a_link_gets_no_note(start, package):
    chat = start()
    chat(package, "import numpy as np\ncells = np.zeros(2)", "grid = shelf.Grid(cells)")
    assert chat.restart().notes("grid.total()") == ""
    assert "grid shared data with cells" in chat.notes("grid.cells[0] = 1")


def test_what_a_setter_is_given_stays_the_variables_own(start, package):
    chat = start()
    chat(package, "lines = []", "shelf.add_sink(lines.append)", "shelf.emit('a')")
    chat.restart()("shelf.emit('b')")
    assert chat.restart()("lines") == "['a', 'b']"


def test_a_pickle_that_gives_another_class_is_told_of(start, package):
    chat = start()
    chat(package, "units = shelf.Units()\namount = units.Amount()")
    assert "does not store Amount.__class__" in chat.restart().notes("amount")


def test_an_order_that_was_given_again_is_no_longer_told_of(start):
    chat = start()
    order = "np.set_printoptions(precision=2)"
    chat("import numpy as np", f"def prepare():\n    {order}\n    return {WORK}", "n = prepare()")
    assert order in chat.restart().notes("np.eye(1)")
    chat(order)
    result = chat.restart().run("str(np.array([1 / 3]))")
    assert (result.value, result.notes) == ("'[0.33]'", [])


def test_a_log_goes_on_into_its_buffer(same_after_restarts):
    same_after_restarts("""
        import io, logging
        buffer = io.StringIO()
        logging.basicConfig(stream=buffer, format="%(message)s")
        ---
        logging.warning("a"); open("log", "a").write("x")
        ---
        logging.warning("b"); print(buffer.getvalue())""")


def test_what_a_library_makes_on_first_use_is_no_set_up(start):
    chat = start()
    chat(
        "import rich", f"def show():\n    rich.print([1])\n    return {WORK} == True", "n = show()"
    )
    assert chat.restart().notes("rich.print([2])") == ""


def test_garbage_is_no_link(start):
    chat = start()
    chat("def count(rows):\n    def again(): return again, rows\n    return [len(rows)]")
    chat("import numpy as np\nrows = np.zeros(2)", "counts = count(rows)")
    assert chat.restart().notes("rows[0] = 2") == ""


def test_a_method_stays_what_it_was_when_its_object_gets_another(same_after_restarts):
    same_after_restarts("""
        import textwrap
        wrapper = textwrap.TextWrapper(width=3)
        fill = wrapper.fill
        wrapper.fill = lambda text: fill(text).upper()
        ---
        print(wrapper.fill("ab cd"), fill("ab cd"))""")


def test_another_conversation_is_told_of_a_package_that_was_started(start, workspace):
    (folder := workspace / "site-packages").mkdir()
    (folder / "real.py").write_text("def get(): return 'real'")
    (folder / "fake.py").write_text("import real\ndef start(): real.get = str\ndef stop(): pass")
    first = start()
    first(f"import sys; sys.path.append({str(folder)!r}); import fake, real")
    first("def get(): return real.get()", "fake.start()")
    assert "relies on:\nfake.start()" in start().notes("get()")
    first("fake.stop()")
    assert start().notes("get()") == ""
