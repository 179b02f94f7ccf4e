"""Another project can call a skill's code. It gets none of its data, and changes none."""

import json

import pytest
from support.web_server import WebServer

TODO = (
    "import json\ntodos = json.load(open('todo.json'))\n"
    "def add(item):\n    todos.append(item)\n"
    "    with open('todo.json', 'w') as file: json.dump(todos, file)\n    return todos"
)


@pytest.fixture
def other(tmp_path):
    (folder := tmp_path / "other").mkdir()
    return folder


def test_a_frame_that_was_written_out_is_not_written_again(start, workspace, other):
    start()(
        "import polars as pl\ndf = pl.DataFrame({'a': range(600_000)})\ndf.write_csv('out.csv')\n"
        "def total(): return df['a'].sum()"
    )
    (other / "out.csv").write_text("theirs")
    before = (workspace / "out.csv").stat().st_mtime_ns
    assert start(workspace=other)("total()") == str(sum(range(600_000)))
    assert start()("total()") == str(sum(range(600_000)))
    assert (other / "out.csv").read_text() == "theirs"
    assert (workspace / "out.csv").stat().st_mtime_ns == before


def test_data_from_a_file_stays_in_its_project(start, workspace, other):
    (workspace / "todo.json").write_text('["secret plan"]')
    (other / "todo.json").write_text('["theirs"]')
    start()(TODO)
    there = start(workspace=other)
    result = there.run("add('x')")
    assert "todos was read from todo.json in another project" in result.text()
    assert "secret plan" not in result.text() + there("skills.source('add')")
    assert there("import json\ntodos = json.load(open('todo.json'))\nadd('x')") == "['theirs', 'x']"
    assert start(workspace=other)("add('y')") == "['theirs', 'x', 'y']"
    assert start()("add('z')") == "['secret plan', 'z']"


@pytest.mark.parametrize(
    "made",
    [
        "kept = {'deep': [types.SimpleNamespace(text=open('note.txt').read())]}",
        "import polars as pl\nkept = pl.read_csv('note.txt').columns",
        "import duckdb\nkept = duckdb.sql(\"from read_text('note.txt')\").fetchall()",
        "import subprocess\nkept = subprocess.check_output(['cat', 'note.txt'])",
        "raw = open('note.txt').read()\nkept = []\nkept.append(raw.strip())\ndel raw",
        "class Box: pass\nBox.text = open('note.txt').read()\nkept = Box",
        "def load():\n    global kept\n    kept = open('note.txt').read()\nload()",
        "text = open('note.txt').read()\ndef kept(text=text): return text",
        "text = open('note.txt').read()\nkept = (lambda it: lambda: it)(text)",
        "import sqlite3\nkept = sqlite3.connect(':memory:')\nkept.execute('create table t(x)')\n"
        "kept.execute('insert into t values (?)', [open('note.txt').read()])",
    ],
)
def test_it_stays_whatever_its_type_and_however_deep(start, workspace, other, made):
    (workspace / "note.txt").write_text("classified\n")
    start()(f"import types\n{made}\ndef peek(): return kept")
    result = start(workspace=other).run("peek()")
    assert "peek was not restored" in result.text()
    assert "in another project" in result.text()
    assert start().run("peek()").status == "ok"


def test_a_list_that_waits_for_its_file_is_the_projects_too(start, other):
    start()(
        TODO.replace(
            "json.load(open('todo.json'))", "[] if not os.path.exists('todo.json') else 0"
        ).replace("import json", "import json, os"),
        "add('mine')",
    )
    assert "in another project" in start(workspace=other).notes("add('x')")
    assert not (other / "todo.json").exists()
    assert start()("add('more')") == "['mine', 'more']"


def test_data_from_a_host_stays_in_its_project(start, other):
    with WebServer() as web:
        web.routes["/rate"] = b"7"
        start(allow_host=[web.host])(
            f"import requests\nsession = requests.Session()\nsession.get('{web.url}/rate')",
            f"RATE = session.get('{web.url}/rate').json()\ndef rate(): return RATE",
        )
    assert start()("rate()") == "7"
    assert "RATE came from a request" in start(workspace=other).notes("rate()")


def test_the_environment_stays_in_its_project(start, other):
    start()(
        "import os, subprocess\nos.environ['DATABASE_URL'] = 'mine'\n"
        "URL = os.getenv('DATABASE_URL')\n"
        "def sh(line): return subprocess.getoutput(line)\ndef url(): return URL\n"
        "def region(): return os.environ.get('DATABASE_URL', 'none')"
    )
    there = start(workspace=other)
    assert there("import os\nsh('echo $DATABASE_URL'), os.getenv('DATABASE_URL')") == "('', None)"
    assert "in another project" in there.notes("url()")
    assert there("region()") == "'none'"
    assert start()("sh('echo $DATABASE_URL')") == "'mine'"


def test_only_set_up_that_registers_code_reaches_another_project(start, other):
    start()(
        "import json, yaml\nclass Money: pass\njson.LIMIT = 5\n"
        "yaml.add_representer(Money, lambda out, it: out.represent_scalar('!m', '1'))\n"
        "def dump(): return yaml.dump(Money()), getattr(json, 'LIMIT', None)"
    )
    result = start(workspace=other).run("dump()")
    assert result.value == repr(("!m '1'\n", None))
    assert "not repeated. Run again what the code relies on:\njson.LIMIT = 5" in result.text()


def test_redefining_a_skill_elsewhere_makes_a_copy(start, other):
    start()(
        "import re\ndef parse(text): return re.split(',', text)\n"
        "def first(text): return parse(text)[0]"
    )
    there = start(workspace=other)
    assert "parse is a skill of another project" in there.notes("parse('a,b')")
    there("def parse(text): return re.split(';', text)")
    assert there("first('a,b;c')") == start(workspace=other)("first('a,b;c')") == "'a,b'"
    assert start()("first('a,b;c'), parse('a,b')") == "('a', ['a', 'b'])"


def test_a_name_that_was_not_meant_as_a_skill_is_not_one(start, other):
    start()("def rows(): return 1\ndef mean(x): return 'mine'\ndef glob(x): return 'mine'")
    there = start(workspace=other)
    assert (
        there("try:\n    found = rows\nexcept NameError:\n    found = 'unset'\nfound") == "'unset'"
    )
    for cell in ("mean([1, 2])", "glob.glob('*')"):
        assert "NameError" in there.run(cell).error
    assert there("skills.source('mean')\nmean(1)") == "'mine'"


@pytest.mark.parametrize(
    "cell",
    [
        "import utils\ndef rate(): return utils.RATE",
        "def rate():\n    import utils\n    return utils.RATE",
    ],
)
def test_a_module_of_the_project_is_said_to_be_that(start, workspace, other, cell):
    (workspace / "utils.py").write_text("RATE = 1")
    start()(cell)
    text = start(workspace=other).run("rate()").text()
    assert f"imports utils.py in another project ({workspace})" in text
    assert "install" not in text
    assert start()("rate()") == "1"


def test_a_change_elsewhere_is_that_projects_own(start, other):
    here = start()
    here("ITEMS = ['a']\ndef put(x): ITEMS.append(x); return ITEMS", "put('undone')")
    assert start(workspace=other)("put('b')") == "['a', 'undone', 'b']"
    here.agent.undo()
    assert here("ITEMS") == start()("put(0)[:-1]") == "['a']"
    assert start(workspace=other)("put('c')") == "['a', 'undone', 'b', 'c']"


def test_recorded_calls_stay_in_their_project(start, other):
    start()("def double(x): return x * 2", "double('private')")
    there = start(workspace=other)
    there("double(1)")
    assert "private" not in there.notes("def double(x): return x * 3")


def test_the_listing_marks_what_cannot_come_back(start, workspace, other):
    (workspace / "todo.json").write_text(json.dumps([]))
    start()(TODO, "def fine(): pass")
    there = start(workspace=other)
    [note] = there.session.skills.briefing()
    assert "- fine() [from workspace]" in note.text
    assert "add(item)" not in note.text
    found = there("skills.search('add')")
    assert "add(item) [cannot come back: todos was read from todo.json in another" in found
