"""Jobs that use libraries whose threads, workers or open files a forked copy lacks."""

from support.cells import run, value


def test_polars_is_found_however_the_function_reaches_it(agent, workspace):
    (workspace / "own.py").write_text(
        "import polars as p\ndef last(): return p.DataFrame({'a': range(10**5)}).sort('a').height"
    )
    value(
        agent,
        "import functools, own, polars as pl\n"
        "frames = {'x': [pl.DataFrame({'a': range(10**5)}).sort('a', descending=True)]}\n"
        "def rows(frame): return frame.sort('a').height\n"
        "class Box:\n    def rows(self): return rows(self.frame)\n"
        "box = Box(); box.frame = frames['x'][0]\n"
        "def closed(frame): return lambda: rows(frame)",
    )
    for work in [
        "lambda: rows(frames['x'][0])",
        "box.rows",
        "functools.partial(rows, box.frame)",
        "closed(box.frame)",
        "lambda: own.last()",
    ]:
        assert value(agent, f"jobs.start({work}).result(60)") == "100000", work
    unrelated = "import threading; jobs.start(lambda lock: lock.locked(), threading.Lock())"
    assert value(agent, f"{unrelated}.result(60)") == "False"


def test_it_does_not_write_to_a_duckdb_file_behind_the_kernels_back(agent):
    value(
        agent,
        "import duckdb\ncon = duckdb.connect('a.db'); con.execute('create table t (n int)')\n"
        "def add():\n    with duckdb.connect('a.db') as c: c.execute('insert into t values (1)')",
    )
    assert "lock" in run(agent, "jobs.start(add).result(60)").error
    assert "DuckDB file" in run(agent, "jobs.start(lambda: con.execute('drop table t'))").error
    value(agent, "con.close(); jobs.start(add).result(60)")
    assert value(agent, "duckdb.connect('a.db').sql('from t').fetchall()") == "[(1,)]"


def test_joblib_starts_workers_of_its_own(agent):
    value(
        agent,
        "from joblib import Parallel, delayed\n"
        "def spread(): return Parallel(2)(delayed(abs)(-n) for n in range(3))\nspread()",
    )
    assert value(agent, "jobs.start(spread).result(60), spread()") == "([0, 1, 2], [0, 1, 2])"


def test_a_pool_of_threads_works_and_one_of_processes_is_refused(agent):
    value(
        agent,
        "import concurrent.futures as futures, multiprocessing\n"
        "pools = [futures.ThreadPoolExecutor(1), futures.ProcessPoolExecutor(1)]\n"
        "pools.append(multiprocessing.Pool(1))\n"
        "def use(n): return list(pools[n].map(abs, [-1]))\n[use(n) for n in range(3)]",
    )
    assert value(agent, "jobs.start(use, 0).result(60)") == "[1]"
    for number in (1, 2):
        assert "made outside this job" in run(agent, f"jobs.start(use, {number}).result(60)").error
    assert value(agent, "[use(n) for n in range(3)]") == "[[1], [1], [1]]"


def test_its_commits_to_sqlite_outlast_the_kernels_connection(agent):
    value(
        agent,
        """
import sqlite3
con = sqlite3.connect("a.db")
con.executescript("pragma journal_mode = wal; create table t (n)")
def add():
    own = sqlite3.connect("a.db", isolation_level=None)
    own.execute("insert into t values (1)")
    open("began", "w").close()
    hold()
    own.execute("insert into t values (2)")
job = jobs.start(add)
hold("began"); con.close(); open("go", "w").close(); job.result(60)""",
    )
    rows = "sqlite3.connect('a.db').execute('select n from t').fetchall()"
    assert value(agent, rows) == "[(1,), (2,)]"


def test_it_ends_when_its_threads_have(agent, workspace):
    code = "threading.Timer(0.5, lambda: open('late', 'w').close()).start()"
    value(agent, f"import threading; jobs.start(lambda: {code}).result(60)")
    assert (workspace / "late").exists()
