"""Data remembers its file, and no restart repeats a write."""

import json
import os
import sqlite3
import subprocess
import sys

import pytest
from support.command import agent_repl

SALES = "import csv\nrows = list(csv.DictReader(open('sales.csv')))\n"
TOTAL = "def total(): return sum(int(row['amount']) for row in rows)"
TODO = (
    "import json\ntodos = json.load(open('todo.json'))\n"
    "def add(item):\n    todos.append(item)\n"
    "    with open('todo.json', 'w') as file: json.dump(todos, file)"
)


@pytest.fixture
def sales(workspace):
    (path := workspace / "sales.csv").write_text("amount\n1\n2\n")
    return path


def test_data_that_was_only_read_is_read_anew(start, sales):
    chat = start()
    chat(SALES + TOTAL, "total()")
    sales.write_text("amount\n5\n6\n")
    result = start().run("total()")
    assert (result.value, "read anew from sales.csv" in result.text()) == ("11", True)
    assert "read anew" not in chat.restart().notes("total()")
    sales.write_text("amount\n7\n")
    assert start()("total()") == "7"


def test_data_that_was_changed_since_is_reported(start, sales):
    chat = start()
    chat(SALES + TOTAL, "rows.append({'amount': 10})")
    sales.write_text("amount\n5\n")
    later = start()
    result = later.run("total()")
    assert "NameError" in result.error
    assert (
        "total was not restored: rows was read from sales.csv, which has changed" in result.text()
    )
    assert (
        "[cannot come back: rows was read"
        in agent_repl("skills", env=os.environ | {"COLUMNS": "300"}).stdout
    )
    assert chat.restart()("skills.keep_stale('rows')\ntotal()") == "13"
    assert start()("total()") == "13"


def test_binding_it_again_mends_the_skill_for_good(start, sales):
    start()(SALES + "rows = rows[:1]\n" + TOTAL)
    sales.write_text("amount\n5\n6\n")
    later = start()
    assert "Bind rows again" in later.notes("total()")
    assert later(SALES + "total()") == start()("total()") == "11"


def test_a_file_that_was_only_touched_has_not_changed(start, sales):
    start()(SALES + "rows = rows[:1]\n" + TOTAL)
    sales.write_text(sales.read_text())
    assert start()("total()") == "1"


def test_a_variable_that_no_skill_uses_comes_back_with_a_remark(start, sales):
    chat = start()
    chat(SALES + "count = len(rows)")
    sales.write_text("amount\n5\n")
    result = chat.restart().run("count")
    assert result.value == "2"
    assert "it was read from sales.csv, which has changed since" in result.text()


def test_the_users_edit_is_never_erased(start, workspace):
    (todo := workspace / "todo.json").write_text("[]")
    chat = start()
    chat(TODO, "add('a')")
    assert chat.restart().notes("add('b')").startswith("Restored data: todos")
    todo.write_text('["a", "b", "by hand"]')
    assert "add was not restored" in chat.restart().notes("add('c')")
    assert json.loads(todo.read_text()) == ["a", "b", "by hand"]


@pytest.mark.parametrize("name", ["token.json", "api_key.txt", "secret password.csv", "ünï.txt"])
def test_a_file_can_have_any_name(start, workspace, name):
    (workspace / name).write_text("abc")
    start()(f"text = open({name!r}).read()\ntext += '!'\ndef read(): return text")
    assert start()("read()") == "'abc!'"


def test_a_new_file_in_a_folder_that_was_read_is_seen(start, workspace):
    (folder := workspace / "data").mkdir()
    (folder / "a.txt").write_text("1")
    start()(
        "import glob\nparts = [open(it).read() for it in sorted(glob.glob('data/*.txt'))]\n"
        "def both(): return parts"
    )
    (folder / "notes.md").write_text("no matter")
    assert "anew" not in start().notes("both()")
    (folder / "b.txt").write_text("2")
    assert start()("both()") == "['1', '2']"


def test_reading_a_file_does_not_taint_what_was_only_looked_at(start, sales):
    start()(
        "CONFIG = {'path': 'sales.csv'}\ntext = open(CONFIG['path']).read()\n"
        "def path(): return CONFIG"
    )
    sales.unlink()
    assert start()("path()") == "{'path': 'sales.csv'}"


def test_a_read_only_connection_stays_so(start, workspace):
    with sqlite3.connect(workspace / "p.db") as database:
        database.executescript("create table t(x); insert into t values (1)")
    start()(
        "import sqlite3\ncon = sqlite3.connect('file:p.db?mode=ro', uri=True)\n"
        "def query(sql):\n    with con: return con.execute(sql).fetchall()",
        "query('select * from t')",
    )
    database.execute("insert into t values (2)").connection.commit()
    later = start()
    assert "readonly database" in later.run("query('delete from t')").error
    assert later("query('select * from t')") == "[(1,), (2,)]"


@pytest.mark.parametrize(
    "opening",
    [
        "import sqlite3\ncon = sqlite3.connect('a.db')",
        "import sqlite3\ncon = sqlite3.connect('a.db', isolation_level=None)",
        "import sqlite3\ncon = sqlite3.connect('a.db')\ncon.execute('pragma journal_mode=wal')",
        "import duckdb\ncon = duckdb.connect('a.db')",
        "import duckdb\ncon = duckdb.connect('a.db')\ncon.execute('create table u(x int)')\n"
        "con.begin()",
    ],
)
def test_an_insert_is_not_repeated(start, opening):
    chat = start()
    chat(opening, "con.execute('create table t(x int)')", "con.execute('insert into t values (1)')")
    chat(
        "con.commit()",
        "def put(x):\n    con.execute(f'insert into t values ({x})')\n    con.commit()",
    )
    for count in (2, 3):
        assert (
            chat.restart()("put(0)\ncon.execute('select count(*) from t').fetchone()")
            == f"({count},)"
        )


def test_a_file_that_was_open_goes_on_where_it_was(start, workspace):
    chat = start()
    chat(
        "out = open('log.txt', 'w')\nout.write('one ')\ndef say(text): out.write(text); out.flush()"
    )
    chat.restart()("say('two')")
    assert (workspace / "log.txt").read_text() == "one two"


def test_a_file_is_closed_when_its_variable_goes(start, workspace):
    chat = start()
    chat(
        "import zipfile\nz = zipfile.ZipFile('a.zip', 'w')\nz.writestr('x', '1')\nz = None\n"
        "found = zipfile.ZipFile('a.zip').read('x')"
    )
    assert chat("found") == "b'1'"


@pytest.mark.parametrize(
    ("code", "after"),
    [
        ("N = 0\ndef look(path):\n    global N\n    N += 1\n    return open(path).read(), N", "2"),
        (
            "ASKED = []\ndef look(path):\n    ASKED.append(path)\n"
            "    return open(path).read(), len(ASKED)",
            "2",
        ),
        (
            "class Reader:\n    hits = 0\n    def read(self, path):\n        self.hits += 1\n"
            "        return open(path).read(), self.hits\nreader = Reader()\n"
            "def look(path): return reader.read(path)",
            "2",
        ),
        (
            "SEEN = {}\ndef look(path):\n    text = open(path).read()\n"
            "    return SEEN.setdefault(path, text), 0",
            None,
        ),
        (
            "SEEN = []\ndef _keep(it): SEEN.append(it)\n"
            "def look(path): _keep(open(path).read()); return SEEN",
            None,
        ),
    ],
)
def test_counting_the_reads_of_a_file_is_not_data_from_it(start, sales, code, after):
    start()(code, "look('sales.csv')")
    sales.write_text("new")
    assert start().run("look('sales.csv')").value == (after and f"('new', {after})")


def test_the_only_copy_of_an_overwritten_file_is_kept(start, sales):
    chat = start()
    chat("original = open('sales.csv').read()")
    chat.restart()("open('sales.csv', 'w').close()")
    assert chat.restart()("original") == repr("amount\n1\n2\n")


def test_source_code_that_is_read_is_data_like_any_other(start, workspace):
    (app := workspace / "app.py").write_text("x = 1\n")
    start()(
        "text = open('app.py').read()\n"
        "def patch(old, new): open('app.py', 'w').write(text.replace(old, new))"
    )
    app.write_text("x = 1\ny = 2\n")
    start()("patch('1', '3')")
    assert app.read_text() == "x = 3\ny = 2\n"


@pytest.mark.parametrize("calls", [["add('a')"], ["todos.append('a')", "save()"]])
def test_a_list_that_began_empty_is_tied_to_the_file_that_keeps_it(start, workspace, calls):
    start()(
        "import json\ntodos = []\ndef save():\n"
        "    with open('todo.json', 'w') as file: json.dump(todos, file)\n"
        "def add(item): todos.append(item); save()",
        *calls,
    )
    start()("add('b')")
    (todo := workspace / "todo.json").write_text('["a", "b", "by hand"]')
    assert "todos was saved to todo.json, which has changed" in start().notes("add('c')")
    assert json.loads(todo.read_text()) == ["a", "b", "by hand"]
    todo.unlink()
    assert start()("add('c'); open('todo.json').read()") == repr('["a", "b", "c"]')


def test_a_log_or_an_export_ties_nothing_to_its_file(start, workspace):
    start()(
        "import json\nseen = []\n"
        "def log(item): seen.append(item); json.dump(seen, open('log', 'a')); return len(seen)\n"
        "def export(path): json.dump(seen, open(path, 'w'))",
        "log(1)",
        "export('out.json')",
    )
    for name in ("log", "out.json"):
        (workspace / name).write_text("edited")
    assert start()("log(2)") == "2"


@pytest.mark.parametrize("folder", ["data", "."])
def test_a_listing_that_was_kept_notices_a_new_file(start, workspace, folder):
    (workspace / folder).mkdir(exist_ok=True)
    (workspace / folder / "a.txt").write_text("1")
    start()(
        f"import glob\nnames = sorted(glob.glob('{folder}/*.txt'))\ndef count(): return len(names)",
        "parts = [open(it).read() for it in names]\ndef both(): return parts",
    )
    (workspace / folder / "notes.md").write_text("no matter")
    assert start()("both()") == "['1']"
    (workspace / folder / "b.txt").write_text("2")
    assert start()("count()") == "2"
    assert "both was not restored" in start().notes("both()")


def test_a_change_that_is_still_in_a_databases_log_is_seen(start, workspace):
    def commit_and_leave_the_log(sql):
        code = "import os, sqlite3, sys\nit = sqlite3.connect('a.db')\n"
        code += "it.executescript(sys.argv[1]); os._exit(0)"
        subprocess.run([sys.executable, "-c", code, sql], cwd=workspace, check=True)

    commit_and_leave_the_log("pragma journal_mode=wal; create table t(x); insert into t values (1)")
    start()(
        "import sqlite3\ncon = sqlite3.connect('a.db')",
        "rows = con.execute('select * from t').fetchall()\ndef count(): return len(rows)",
    )
    assert start()("count()") == "1"
    commit_and_leave_the_log("insert into t values (2)")
    assert "rows was read from a.db, which has changed" in start().notes("count()")


def test_changes_that_were_saved_are_not_made_to_the_file_again(start, workspace):
    (path := workspace / "a.txt").write_text("")
    (workspace / "paper.py").write_text(
        "import threading\nclass Paper:\n    def __init__(self, path):\n"
        "        self._lines, self._lock = open(path).readlines(), threading.Lock()\n"
        "    def add(self, line): self._lines.append(line)\n"
        "    def save(self, path): open(path, 'w').writelines(self._lines)"
    )
    chat = start()
    chat("import paper\ndoc = paper.Paper('a.txt')", "doc.add('one\\n')", "doc.save('a.txt')")
    chat.restart().run("doc.save('a.txt')")
    assert path.read_text() == "one\n"


def test_a_mending_value_can_take_several_statements_and_a_restart(start, sales):
    start()(SALES + "rows = rows[1:]\n" + TOTAL)
    sales.write_text("amount\n5\n6\n")
    later = start()
    assert "open('sales.csv'))); rows = rows[1:]`" in later.notes("total()")
    assert "skills that lacked rows" in later.restart().notes(SALES)
    assert later("rows = rows[1:]", "total()") == "6"
    assert later("rows = []", "total()") == start()("total()") == "6"


def test_a_result_that_was_never_shown_is_not_recorded(start, workspace, home):
    (workspace / "notes").write_text("swordfish")
    start()("WORD = open('notes').read()\ndef use(): return WORD", "word = use()")
    assert not [it for it in home.rglob("*.json*") if "swordfish" in it.read_text()]


REPLACING = [
    "open('sales.csv', 'w').write('amount\\n9\\n')",
    "open('sales.csv', 'a').write('9\\n')",
    "import os; open('new', 'w').write('amount\\n9\\n'); os.replace('new', 'sales.csv')",
]


@pytest.mark.parametrize("write", REPLACING)
@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("edited", [False, True])
def test_only_someone_elses_write_makes_data_stale(start, sales, write, restarts, edited):
    chat = start()
    chat(SALES + TOTAL)
    if edited:
        sales.write_text("amount\n0\n0\n")
    (chat.restart() if restarts else chat)(write)
    assert chat.restart()("total()") == ("9" if edited else "3")


def test_data_that_is_restored_after_a_write_in_the_same_cell_is_as_it_was(start, sales):
    chat = start()
    chat(SALES + TOTAL)
    assert chat.restart()(REPLACING[0] + "\ntotal()") == chat.restart()("total()") == "3"


def test_a_shelf_goes_on_from_what_it_saved(start):
    chat = start()
    chat(
        "import dbm.dumb, shelve\nshelf = shelve.Shelf(dbm.dumb.open('s'))\n"
        "def bump(): shelf['n'] = shelf.get('n', 0) + 1; shelf.sync(); return shelf['n']\nbump()"
    )
    assert chat.restart()("bump()") == "2"


@pytest.mark.parametrize(
    ("library", "inserts"), [("sqlite3", False), ("sqlite3", True), ("duckdb", True)]
)
def test_a_database_in_memory_comes_from_what_went_into_it(start, sales, library, inserts):
    start()(
        f"import {library}\ncon = {library}.connect(':memory:')\n"
        "con.execute('create table t(x text)')\ntext = open('sales.csv').read()\n"
        "def count(): return con.execute('select count(*) from t').fetchall()[0][0]",
        "print(con.execute('insert into t values (?)', [text]).fetchall())"
        if inserts
        else "print(count(), text)",
    )
    sales.write_text("new")
    later = start()
    assert ('skills.keep_stale("con")' in later.notes("count()")) == inserts
    assert later("skills.keep_stale('con')\ncount()") == str(int(inserts))


def test_a_library_has_time_to_complete_its_file_when_the_kernel_ends(start, workspace):
    (workspace / "slow.py").write_text(
        "import os, threading, time\nclass Store:\n"
        "    def __init__(self): self.lock = threading.Lock()\n"
        "    def __del__(self):\n        time.sleep(0.4)\n"
        "        for _ in range(300): os.mkdir('part'); os.rmdir('part')\n"
        "        os.mkdir('complete')"
    )
    chat = start()
    chat("import slow\nstore = slow.Store()")
    chat.agent.close()
    assert (workspace / "complete").exists()
