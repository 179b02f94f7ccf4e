"""State that native code, a library's pickle or a program hides comes back, or is reported."""

from textwrap import dedent

import pytest
from support.web_server import WebServer

PRECISION = "print(np.array([1 / 3]))"
CONTEXTS = {
    "an open context": f"""
        import numpy as np
        options = np.printoptions(precision=2)
        options.__enter__()
        ---
        {PRECISION}""",
    "a context that was left": f"""
        import numpy as np
        options = np.printoptions(precision=2)
        options.__enter__()
        ---
        options.__exit__(None, None, None)
        ---
        {PRECISION}""",
    "a context that was deleted": f"""
        import numpy as np
        options = np.printoptions(precision=2)
        options.__enter__()
        ---
        del options
        ---
        {PRECISION}""",
    "a context that a function opens and no variable holds": """
        import numpy as np
        def strict(): return np.errstate(divide="raise").__enter__()
        strict()
        ---
        print(np.geterr())""",
    "a stack of contexts": """
        import contextlib, pandas as pd
        stack = contextlib.ExitStack()
        stack.enter_context(pd.option_context("display.precision", 2))
        ---
        print(pd.Series([1 / 3]))""",
    "patches": """
        import platform
        from unittest import mock
        mock.patch("platform.node", return_value="here").start()
        patch = mock.patch("platform.machine", lambda: "abacus")
        patch.start()
        ---
        name = platform.machine()
        patch.stop()
        ---
        print(platform.node(), name, platform.machine())""",
    "what a patch gives as it starts": """
        import platform
        from unittest import mock
        patch = mock.patch("platform.node")
        node = patch.start()
        ---
        node.return_value = "there"
        ---
        print(platform.node())""",
    "a context that is open once it is made": """
        import polars as pl
        config = pl.Config(float_precision=2)
        ---
        print(pl.Series([1 / 3]))""",
    "native state that a call with a result sets": """
        import numpy as np
        from numpy._core.multiarray import _set_madvise_hugepage as swap
        old = swap(not np._core.multiarray._get_madvise_hugepage())
        ---
        print(np._core.multiarray._get_madvise_hugepage())""",
    "a lock that was released": """
        import threading
        first, second = threading.Lock(), threading.Lock()
        first.acquire()
        second.__enter__()
        ---
        first.release()
        second.release()
        ---
        print(first.locked(), second.locked())""",
    "tracing that was stopped": """
        import tracemalloc
        tracemalloc.start()
        ---
        tracemalloc.stop()
        ---
        print(tracemalloc.is_tracing())""",
    "a setting that was first made beside a question": """
        import os, numpy as np
        for mode in ["old"]: os.environ["MODE"] = mode; root = float(np.sqrt(4))
        ---
        os.environ["MODE"] = "new"
        ---
        print(np.pi, os.environ["MODE"])""",
    "a limit on thread pools": """
        import numpy
        from threadpoolctl import threadpool_info, threadpool_limits
        threadpool_limits(7)
        ---
        print({it["num_threads"] for it in threadpool_info()})""",
    "a limit on thread pools that a variable holds": """
        import numpy
        from threadpoolctl import threadpool_info, threadpool_limits
        limits = threadpool_limits(7)
        ---
        print({it["num_threads"] for it in threadpool_info()})""",
    "a part of what a call gives": """
        import decimal
        decimal.getcontext().traps[decimal.DivisionByZero] = False
        ---
        print(decimal.Decimal(1) / 0)""",
    "objects that libraries only lend": """
        import decimal, logging
        from lxml import etree
        context = decimal.getcontext()
        log = logging.getLogger("shop")
        functions = etree.FunctionNamespace(None)
        ---
        TIMES = 2
        context.traps[decimal.DivisionByZero] = False
        log.setLevel(5)
        functions["more"] = lambda _context, text: text * TIMES
        ---
        print(decimal.Decimal(1) / 0, logging.getLogger("shop").level)
        print(etree.XML("<a/>").xpath("more('b')"))""",
    "a question that draws from a seeded generator": """
        import numpy as np, scipy.stats
        np.random.seed(1)
        first = float(scipy.stats.norm.rvs())
        ---
        second = scipy.stats.norm.mean()
        ---
        print(np.random.rand())""",
}
STORE = """
    import hashlib, sqlite3
    ROWS = {i: {"n": 0, "s": str(i)} for i in range(60000)}
    CONFIG = {"limits": {"most": 1}}
    con, sums = sqlite3.connect(":memory:"), hashlib.md5()
    con.execute("create table notes (text)")
    on_disk = sqlite3.connect("/dev/null")
    def _row(i): return ROWS[i]
    def bump(i): _row(i)["n"] += 1; return True
    def note(text): return con.execute("insert into notes values (?)", [text]).lastrowid
    def notes(): return con.execute("select * from notes").fetchall()
    def add(data): sums.update(data); return True
"""
MODULES = {
    "a change deep in a large global": """
        from store import bump as count
        import store
        ---
        count(30000)
        ---
        row = store.ROWS[40000]; row["n"] += 1
        ---
        store.bump(30000)
        print(store.ROWS[30000], store.ROWS[40000])""",
    "variables that are parts of globals": """
        import store
        limits, row = store.CONFIG["limits"], store.ROWS[50000]
        ---
        limits["most"] += 1; row["n"] += 1
        ---
        print(store.CONFIG, store.ROWS[50000])""",
    "a database in memory": """
        import store
        store.note("a")
        ---
        print(store.note("b"), store.notes())""",
}
SHELF = """
import collections, os
os.environ["SHELF_MODE"] = "quick"
class Parameter:
    def __init__(self): self._value, self._steps, self.unit, self._fd = 8, (1, 2), "m", 99
    def __getstate__(self):
        return {"_value": float(self._value), "_steps": [*self._steps], "_fd": None}
class Lazy:
    def __init__(self): self._is_open, self._lock = True, __import__("threading").Event()
    def __getstate__(self): return {"_is_open": False, "_lock": None}
class Client:
    def __init__(self): self.connected, self._line = True, __import__("threading").Event()
    def __getstate__(self): return {"connected": False, "_line": None}
class Model:
    def __init__(self): self.history = collections.deque([1])
    def __getstate__(self): return {"history": None}
_state = []
def swap(value): return globals()["_" + "state"].append(value) or 1
def state(): return globals()["_" + "state"]
"""


@pytest.mark.parametrize("case", CONTEXTS | MODULES)
def test_a_restart_changes_nothing(case, same_after_restarts):
    for result in same_after_restarts((CONTEXTS | MODULES)[case], {"store.py": STORE}):
        assert all(note.startswith("Restored data") for note in result.notes), result.notes


@pytest.mark.parametrize(
    ("opening", "leaving"),
    [
        ("patch.start()", "patch.stop()"),
        ("fake = patch.__enter__()", "patch.__exit__(None, None, None)"),
        ("mock.patch('platform.node', str).start()", "mock.patch.stopall()"),
    ],
)
def test_an_open_context_stays_in_its_conversation_and_is_told_of(start, opening, leaving):
    first = start()
    first("import platform\nfrom unittest import mock\ndef node(): return platform.node()")
    real = first("node()")
    first("patch = mock.patch('platform.node', str)", opening)
    result = start().run("node()")
    assert result.value == real
    assert f"Run again what the code relies on:\n{opening}" in result.text()
    first(leaving)
    assert start().notes("node()") == ""


def test_a_skill_brings_no_calls_to_a_package_that_it_does_not_use(start, package):
    start()(package, "def double(x): return 2 * x", "old = shelf.swap('theirs')")
    assert start()(package, "double(1)", "shelf.state()") == "[]"


def test_a_call_that_waited_is_not_replayed(start, package):
    chat = start()
    chat(package, "import time", "old = shelf.swap(time.sleep(1.01))")
    assert chat.restart()("shelf.state()") == "[]"


def test_what_a_package_puts_in_the_environment_stays_with_that_package(start, package):
    start()(
        f"import os; {package}; os.environ['OURS'] = '1'",
        "def double(x): return 2 * x",
    )
    chat = start()
    assert "os.environ values for OURS, now" in chat.notes("double(1)")
    assert chat("import os", "'SHELF_MODE' in os.environ") == "False"


def test_a_call_that_may_be_set_up_comes_with_a_skill_and_yields_to_ours(start, package):
    start()(package, "def state(): return shelf.state()", "old = shelf.swap('theirs')")
    assert start()("state()") == "['theirs']"
    assert start()(package, "old = shelf.swap('ours')", "state()") == "['ours']"


def test_many_questions_do_not_crowd_out_a_setter(start, package):
    chat = start()
    chat(package, "old = shelf.swap('a')", "\n".join(["n = len(shelf.state())"] * 80))
    assert chat.restart()("shelf.state()") == "['a']"


def test_what_a_librarys_pickle_alters_is_put_right(start, package):
    chat = start()
    chat(package, "it, lazy = shelf.Parameter(), shelf.Lazy()")
    result = chat.restart().run("vars(it), lazy._is_open")
    assert result.value == "({'_value': 8, '_steps': (1, 2), '_fd': None, 'unit': 'm'}, False)"
    assert not result.notes


def test_what_a_librarys_pickle_drops_is_told_of(start, package):
    chat = start()
    chat(package, "models = [shelf.Model()]")
    assert "its library does not store Model.history" in chat.restart().notes("len(models)")


def test_a_flag_that_a_librarys_pickle_resets_with_what_it_drops_stays_so(start, package):
    chat = start()
    chat(package, "client = shelf.Client()")
    result = chat.restart().run("client.connected")
    assert result.value == "False"
    assert "its library does not store Client.connected" in result.text()


def test_storing_a_response_does_not_read_its_stream(start):
    with WebServer() as web:
        web.routes["/"] = b"abc"
        chat = start(allow_host=[web.host])
        chat(f"import requests\nreply = requests.get('{web.url}/', stream=True)")
        assert chat("reply.raw.read()") == "b'abc'"


def test_native_state_in_a_module_is_told_of_once_code_has_used_it(start, workspace):
    (workspace / "store.py").write_text(dedent(STORE))
    chat = start()
    chat("import store", "store.notes(), len(store.ROWS)")
    assert chat.restart().notes("store.add(b'a')") == ""
    assert "built up in store.sums was not restored" in chat.restart().notes("store.notes()")


def test_undo_takes_back_a_change_to_a_modules_database(start, workspace):
    (workspace / "store.py").write_text(dedent(STORE))
    chat = start()
    chat("import store", "store.note('a')")
    chat.agent.undo()
    assert chat("store.notes()") == "[]"


@pytest.mark.parametrize("change", ["edited", "deleted", "replaced by an older file"])
@pytest.mark.parametrize("place", ["workspace/.config", "outside"])
def test_a_skill_is_told_of_any_file_that_its_program_could_read(
    start, workspace, tmp_path, place, change
):
    (outside := tmp_path / "outside").mkdir()
    (folder := workspace / ".config" if "." in place else outside).mkdir(exist_ok=True)
    for name in ("older", "rows"):
        (folder / name).write_text(name)
    (workspace / "total.sh").write_text(f"cat {folder}/rows")
    settings = {"allow_read": [str(outside)]}
    start(**settings)(
        "import subprocess\nROWS = subprocess.check_output(['sh', 'total.sh'])",
        "def rows(): return ROWS",
    )
    (workspace / ".mypy_cache").mkdir()
    (workspace / ".mypy_cache/CACHEDIR.TAG").touch()
    assert "may have read" not in start(**settings).notes("rows()")
    if change == "edited":
        (folder / "rows").write_text("2")
    elif change == "deleted":
        (folder / "rows").unlink()
    else:
        (folder / "older").rename(folder / "rows")
    notes = start(**settings).notes("rows()")
    assert "may have read" in notes
    assert folder.name in notes


def test_a_package_that_was_started_still_patches_another(start, workspace):
    (folder := workspace / "site-packages").mkdir()
    (folder / "real.py").write_text("def get(): return 'real'")
    (folder / "fake.py").write_text(
        "import real\nreplies = []\n"
        "def start(): real.get = lambda: replies[0]\n"
        "def add(reply): replies.append(reply)"
    )
    chat = start()
    chat(f"import sys; sys.path.append({str(folder)!r}); import fake, real")
    chat("fake.start()", "fake.add('mocked')")
    assert chat.restart()("real.get()") == "'mocked'"
