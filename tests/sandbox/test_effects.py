"""What the kernel learns of a statement's effects, and what a guard stops."""

import sqlite3
import subprocess
import sys
import textwrap
from contextlib import closing

import pytest
from support.cells import value
from support.web_server import WebServer, trust

SETUP = """
import ctypes, logging, os, socket, sqlite3, subprocess, sys, tempfile, threading, time
from agent_repl.kernel import effects

def watch(code):
    with effects.Watch() as seen:
        exec(code, globals())
    found = {"effects": sorted(seen.effects)}
    for name in ("read", "listed", "written", "held"):
        found[name] = sorted(map(os.path.relpath, getattr(seen, name)))
    return {name: paths for name, paths in found.items() if paths}

def guard(code):
    try:
        with effects.Guard():
            exec(code, globals())
    except effects.Blocked as blocked:
        return str(blocked)
"""
FILE, PROCESS, NETWORK = "changes a file", "starts a process", "uses the network"


class Cells:
    def __init__(self, agent, workspace):
        self.agent = agent
        self.folder = workspace
        self.run(SETUP)

    def run(self, code):
        return value(self.agent, textwrap.dedent(code))

    def watch(self, code):
        return eval(self.run(f"watch({textwrap.dedent(code)!r})"))

    def guard(self, code):
        return eval(self.run(f"[guard({textwrap.dedent(code)!r})]"))[0]

    def files(self):
        found = (path for path in self.folder.rglob("*") if path.is_file())
        return {path.name: (path.read_bytes(), path.stat().st_mode) for path in found}


@pytest.fixture
def cells(agent, workspace):
    (workspace / "a.csv").write_text("x\n1\n2\n")
    (workspace / "sub").mkdir()
    return Cells(agent, workspace)


def make_database(path, journal):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(f"pragma journal_mode={journal}; create table t (x);")


CHANGES = {
    "open('new', 'x').close()": ["new"],
    "open('a.csv', 'wb').close()": ["a.csv"],
    "with open('a.csv', 'a') as f: f.write('34')": ["a.csv"],
    "with open('a.csv', 'r+') as f: f.truncate(1)": ["a.csv"],
    "os.truncate('a.csv', 0)": ["a.csv"],
    "os.chmod('a.csv', 0o600)": ["a.csv"],
    "os.link('a.csv', 'hard')": ["hard"],
    "os.symlink('a.csv', 'soft')": ["soft"],
    "os.mkdir('sub/deep')": ["sub/deep"],
    "os.rmdir('sub/deep')": ["sub/deep"],
    "os.rename('a.csv', 'sub/b.csv')": ["a.csv", "sub/b.csv"],
    "os.remove('sub/b.csv')": ["sub/b.csv"],
    "ctypes.CDLL(None).creat(b'native', 0o600)": ["native"],
}


def test_each_change_is_stopped_by_a_guard_and_seen_by_a_watch(cells):
    for code, written in CHANGES.items():
        before = cells.files()
        assert cells.guard(code) == FILE, code
        assert cells.files() == before, code
        seen = cells.watch(code)
        assert (seen["effects"], seen["written"]) == (["file"], written), code


def test_what_changes_nothing_of_the_users_is_no_effect(cells):
    assert cells.run("effects.sees_native_code()") == "True"
    for code in [
        "x = 1",
        "os.makedirs('sub', exist_ok=True)",
        "import pathlib; pathlib.Path('missing').unlink(missing_ok=True)",
        "with open(os.devnull, 'w') as f: f.write('x')",
        "with tempfile.TemporaryDirectory() as d, open(d + '/f', 'w') as f: f.write('x')",
        "import multiprocessing; multiprocessing.get_context('fork').Lock()",
        "import asyncio; asyncio.run(asyncio.sleep(0))",
        "import getpass, pwd; pwd.getpwall()",
        "open('a.csv', 'a').close()",
        "logging.FileHandler('a.csv').close()",
    ]:
        assert cells.guard(code) is None, code
        assert cells.watch(code) == {}, code


def test_reading_is_seen(cells):
    assert cells.watch("open('a.csv').read()") == {"read": ["a.csv"]}
    assert cells.watch("f = open('sub/../a.csv', 'rb')") == {"read": ["a.csv"], "held": ["a.csv"]}
    assert cells.watch("f.close(); os.listdir('sub'); os.listdir('/usr')") == {"listed": ["sub"]}
    assert cells.watch("open('a.csv'); os.chdir('sub'); open('../a.csv'); os.chdir('..')") == {
        "read": ["a.csv"]
    }
    stamps = cells.run("""
        with effects.Watch() as seen:
            open('a.csv').close(), open(os.__file__).close(), open('/etc/passwd').close()
            ctypes.CDLL(None).open(b'missing', 0)
        seen.read""")
    status = (cells.folder / "a.csv").stat()
    assert eval(stamps) == {
        f"{cells.folder}/a.csv": (status.st_size, status.st_mtime_ns),
        f"{cells.folder}/missing": None,
    }


def test_an_inner_watch_keeps_its_findings_and_unguarded_code_has_none(cells):
    seen = cells.watch("""
        os.mkdir('before')
        inner = watch("os.mkdir('inner'); open('a.csv')")
        with effects.unguarded():
            os.mkdir('lifted')
        os.mkdir('after')""")
    assert seen == {"effects": ["file"], "written": ["after", "before"]}
    assert eval(cells.run("inner")) == {
        "effects": ["file"],
        "written": ["inner"],
        "read": ["a.csv"],
    }
    assert cells.guard("with effects.unguarded(): open('lifted/f', 'w').write('x')") is None
    assert cells.guard("watch('os.mkdir(\"no\")')") == FILE


def test_polars_and_duckdb(cells):
    assert cells.guard("import duckdb, polars") is None
    for code in ["polars.scan_csv('a.csv').collect()", "duckdb.sql(\"from 'a.csv'\").fetchall()"]:
        assert cells.watch(code) == {"read": ["a.csv"]}
        assert cells.guard(code) is None
    for code in [
        "polars.read_csv('a.csv').write_parquet('out')",
        "polars.scan_csv('a.csv').sink_csv('out')",
        "duckdb.sql(\"copy (select 1) to 'out'\")",
    ]:
        before = cells.files()
        assert cells.guard(code) == FILE, code
        assert cells.files() == before
        assert "out" in cells.watch(code)["written"]
    cells.run("with duckdb.connect('d.db') as d: d.sql('create table t (x int)')")
    seen = cells.watch("d = duckdb.connect('d.db')")
    assert seen == {"read": ["d.db", "d.db.wal"], "held": ["d.db"]}
    assert cells.watch("d.sql('insert into t values (1)')")["effects"] == ["file"]
    assert cells.watch("d.sql('insert into t values (2)')")["effects"] == ["file"]
    cells.run("d.close()")
    assert cells.guard("d = duckdb.connect('d.db'); d.sql('from t').fetchall()") is None
    assert cells.guard("d.sql('insert into t values (3)')") == FILE
    assert cells.run("d.close(); duckdb.connect('d.db').sql('from t').fetchall()") == "[(1,), (2,)]"


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_sqlite(cells, journal):
    make_database(cells.folder / "s.db", journal)
    connect = "c = sqlite3.connect('s.db', isolation_level=None); c.execute('select * from t')"
    assert cells.watch(connect) == {"read": ["s.db"], "held": ["s.db"]}
    assert cells.watch("c.close()") == {}
    assert cells.guard(connect) is None
    for _ in range(2):
        assert cells.watch("c.execute('insert into t values (1)')")["effects"] == ["file"]
        assert cells.watch("c.execute('select * from t').fetchall()").get("effects") is None
        assert cells.guard("c.execute('insert into t values (2)')") == FILE
    assert cells.run("c.execute('select * from t').fetchall()") == "[(1,), (1,)]"


def test_a_log_that_is_opened_again_goes_on_where_it_was(cells):
    assert cells.guard("log = open('a.csv', 'w'); log.write('header')") is None
    assert cells.guard("log.write('replayed')") == FILE
    assert cells.watch("log.write('3')") == {
        "effects": ["file"],
        "written": ["a.csv"],
        "held": ["a.csv"],
    }
    cells.run("log.close()")
    assert (cells.folder / "a.csv").read_text() == "x\n1\n2\n3"


def test_a_guard_stops_code_that_retries_and_hides_output(cells):
    cells.run("held = os.open('a.csv', os.O_WRONLY)")
    for attempt in ["os.mkdir('new')", "os.write(held, b'9')", "subprocess.run('true')"]:
        loop = f"while True:\n try: print('tried'); {attempt}\n except Exception: pass"
        [result] = [
            event.text()
            for event in cells.agent.eval(f"print(guard({loop!r}))")
            if type(event).__name__ == "CellResult"
        ]
        assert result.strip() in (FILE, PROCESS)
    assert cells.guard("try: os.mkdir('new')\nexcept BaseException: pass") == FILE
    assert cells.run("os.write(held, b'9')") == "1"


def test_processes_and_threads(cells):
    for code in ["subprocess.run(['wc', 'a.csv', 'no'])", "os.system('wc <a.csv >/dev/null')"]:
        assert cells.watch(code) == {"effects": ["process"], "read": ["a.csv"]}
        assert cells.guard(code) == PROCESS
    assert cells.guard("os.fork() or os._exit(0)") == PROCESS
    assert cells.guard("with effects.unguarded(): os.fork() or os._exit(0)") is None
    assert cells.watch("threading.Thread(target=int).start()") == {"effects": ["thread"]}
    assert cells.guard("threading.Thread(target=int).start()") == "starts a thread"


def test_a_process_from_an_earlier_cell_is_left_alone(cells):
    cells.run("""
        script = "read line; cat a.csv > copy; echo done"
        server = subprocess.Popen(script, shell=True, stdin=-1, stdout=-1, bufsize=0)""")
    assert cells.guard("server.stdin.write(b'\\n'); server.stdout.readline()") is None
    assert (cells.folder / "copy").read_text() == "x\n1\n2\n"


def test_a_guard_in_a_fork_or_a_thread(cells):
    cells.run("""
        held = os.open('a.csv', os.O_WRONLY)
        def in_a_fork(code):
            if not (child := os.fork()):
                os._exit(bool(guard(code)))
            os.mkdir(f'made-{child}')
            return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        def in_a_thread(code):
            found = []
            swallowed = f"try: {code}\\nexcept OSError: pass"
            thread = threading.Thread(target=lambda: found.append(guard(swallowed)))
            thread.start(), thread.join()
            return int(bool(found[0]))
        attempts = ["time.sleep(0.05)", "os.mkdir('new')", "os.write(held, b'9')"]""")
    assert cells.run("[*map(in_a_fork, attempts)]") == "[0, 1, 1]"
    assert cells.run("[*map(in_a_thread, attempts)]") == "[0, 1, 1]"
    assert (cells.folder / "a.csv").read_text() == "x\n1\n2\n"


def test_only_an_installed_package_may_have_effects_as_it_is_imported(cells):
    body = "import os, subprocess\nsubprocess.run('true')\nos.makedirs(__name__ + '-cache')\n"
    packages = cells.folder / "lib/site-packages"
    packages.mkdir(parents=True)
    for path in (packages / "one.py", packages / "two.py", cells.folder / "own.py"):
        path.write_text(body)
    (packages / "plugins.py").write_text("import own")
    cells.run(f"sys.path.append({str(packages)!r})")
    assert cells.guard("def lazy():\n import one\nlazy()") is None
    assert cells.watch("import two") == {}
    assert cells.guard("import own") == cells.guard("import plugins") == PROCESS
    assert cells.watch("import own")["effects"] == ["file", "process"]


def test_open_is_still_like_the_built_in_one(cells):
    found = cells.run("""
        import copy, io, pickle
        class Holder:
            opener = open
        Holder().opener(file='a.csv').read(1), pickle.loads(pickle.dumps(open)) is io.open, open""")
    assert found == "('x', True, <built-in function open>)"


def test_a_mapped_file(cells):
    cells.run("import numpy; numpy.zeros(4, 'u1').tofile('m')")
    assert cells.guard("m = numpy.memmap('m', mode='r+'); m[0] = 9") == FILE
    assert cells.guard("m = numpy.memmap('m', mode='r+'); m.sum()") is None
    for place in (1, 2):
        assert cells.watch("m.sum()") == {}
        assert cells.watch(f"m[{place}] = 1")["written"] == ["m"]
        assert cells.guard("m[3] = 9; m.flush()") == FILE
    assert cells.run("m.tolist()") == "[0, 1, 1, 0]"
    assert (cells.folder / "m").read_bytes() == b"\0\1\1\0"


@pytest.mark.parametrize("tls", [False, True])
def test_a_request_on_a_connection_that_is_open(start, workspace, monkeypatch, tmp_path, tls):
    trust(monkeypatch, tmp_path)
    with WebServer(tls=tls) as web:
        cells = Cells(start(allow_host=[web.host]), workspace)
        get = f"session.get({web.url!r})"
        assert cells.guard("import requests; session = requests.Session()") is None
        assert cells.guard(get) == NETWORK
        assert cells.watch(get) == {"effects": ["network"]}
        cells.run("connect, socket.socket.connect = socket.socket.connect, None")
        assert cells.watch(get) == {"effects": ["network"]}
        assert cells.guard(get) == NETWORK
        assert len(web.requests) == 2


def test_a_native_client_on_a_connection_that_is_open(cells):
    cells.run("""
        door = socket.create_server(tempfile.gettempdir() + '/door', family=socket.AF_UNIX)
        line = socket.socket(socket.AF_UNIX)
        line.connect(door.getsockname())""")
    send = "ctypes.CDLL(None).send(line.fileno(), b'%s', 1, socket.MSG_NOSIGNAL)"
    assert cells.guard(send % "g") == NETWORK
    assert cells.watch(send % "w") == {"effects": ["network"]}
    assert cells.run("door.accept()[0].recv(9)") == "b'w'"


def test_a_helper_is_an_effect_but_the_kernels_own_lines_are_not(start, workspace):
    calls = []

    def ping() -> None:
        """Count a call."""
        calls.append(1)

    cells = Cells(start(tools=[ping]), workspace)
    assert cells.guard("ping()") == "calls a helper"
    assert cells.watch("ping()") == {"effects": ["host"]}
    assert calls == [1]
    own = """
        from agent_repl.kernel import channel
        channel.call_host('_certificate')
        with channel.dial(channel.CALL) as line:
            line.sendall(b'{', socket.MSG_NOSIGNAL)"""
    assert cells.guard(own) is None
    assert cells.watch(own) == {}


def test_audit_events_stand_in_where_no_warden_sees_calls(workspace):
    """The restricted sandbox lets no cell import the kernel, so this takes a plain process."""
    (workspace / "a.csv").write_text("x\n1\n2\n")
    (workspace / "sub").mkdir()
    unheard = ("ctypes", "f.truncate")
    changes = {code: it for code, it in CHANGES.items() if not any(map(code.count, unheard))}
    script = f"""{SETUP}
from agent_repl.kernel.confine import Plan
plan, here = Plan(), os.getcwd()
vars(plan).update(workspace=here, granted=[here], writable=[here], scratch="/no", packages="/no")
plan.kind = "seatbelt"
effects.install(plan, None, -1)
assert not effects.sees_native_code()
assert watch("open('a.csv'); os.listdir('sub')") == dict(read=["a.csv"], listed=["sub"])
assert watch("subprocess.run(['test', 'a.csv'])") == dict(effects=["process"], read=["a.csv"])
assert guard("os.makedirs('sub', exist_ok=True); log = open('a.csv', 'w')") is None
assert guard("log.write('3'); log.flush()") == {FILE!r}
log.close()
assert open("a.csv").read() == "x\\n1\\n2\\n"
for code, written in {changes!r}.items():
    assert guard(code) == {FILE!r}, code
    assert watch(code)["written"] == written, code
sqlite3.connect("s.db").execute("create table t (x)")
assert guard("c = sqlite3.connect('s.db', isolation_level=None)") is None
assert guard("c.execute('insert into t values (1)')") == {FILE!r}
assert watch("c.execute('insert into t values (1)')")["written"] == ["s.db"]
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=workspace, capture_output=True)
    assert (done.returncode, done.stderr.decode()) == (0, "")
