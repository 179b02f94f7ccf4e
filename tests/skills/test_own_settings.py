"""One process serves all conversations' code. What this one has set itself stands."""

import random

import pytest

IMPORTS = "import decimal, logging, os, random, numpy as np, pandas as pd"
DOTENV = "import os\nfor line in open('.env'): os.environ.setdefault(*line.strip().split('='))"


@pytest.mark.parametrize(
    ("setting", "question"),
    [
        ("os.environ['N'] = '{}'", "int(os.environ['N'])"),
        ("decimal.getcontext().prec = {}", "decimal.getcontext().prec"),
        ("pd.set_option('display.precision', {})", "pd.options.display.precision"),
        (
            "def start(): np.set_printoptions(precision={})\nstart()",
            "np.get_printoptions()['precision']",
        ),
        ("logging.getLogger('a').setLevel({})", "logging.getLogger('a').level"),
    ],
)
def test_this_conversations_setting_stands(start, setting, question):
    start()(IMPORTS, setting.format(3), f"def ask(): return {question}")
    chat = start()
    result = chat.run(f"{IMPORTS}\n{setting.format(5)}\nask(), {question}")
    assert (result.value, "this conversation" in result.text()) == ("(5, 5)", True)
    assert chat.restart()(f"ask(), {question}") == "(5, 5)"


def test_only_the_option_that_both_set_is_left_out(start):
    start()(
        "import pandas\npandas.options.display.precision = 1\npandas.options.display.max_rows = 4",
        "def ask(): return pandas.options.display.precision, pandas.options.display.max_rows",
    )
    assert start()("import pandas as pd\npd.set_option('display.precision', 2)\nask()") == "(2, 4)"


def test_a_setting_that_comes_with_a_skill_is_told_of(start):
    start()(
        "import decimal\ndecimal.getcontext().prec = 3\ndef third(): return decimal.Decimal(1) / 3"
    )
    result = start().run("third()")
    assert (result.value, "decimal context (prec=3)" in result.text()) == ("Decimal('0.333')", True)


def test_a_seed_after_a_skills_own_is_this_conversations(start):
    start()("import random\nrandom.seed(1)\ndef draw(): return random.random()")
    chat, theirs = start(), random.Random(1)
    assert chat("draw()") == repr(theirs.random())
    chat("import random\nrandom.seed(2)")
    assert chat.restart()("draw()") == repr(random.Random(2).random())
    assert start()("draw()") == repr(theirs.random())


def test_settings_are_read_anew_from_a_file_that_has_changed(start, workspace):
    (workspace / ".env").write_text("A=old\nB=old\nC=old")
    maker = start()
    maker(DOTENV + "\nos.environ['B'] = 'set'", "def ask(): return [*map(os.getenv, 'ABC')]")
    (workspace / ".env").write_text("A=newer\nB=newer")
    for chat in (start(), maker.restart()):
        result = chat.run("ask()")
        assert result.value == "['newer', 'set', None]"
        assert ".env, which has changed" in result.text()
    assert start()(DOTENV, "ask()") == "['newer', 'newer', None]"


def test_a_setting_from_data_whose_file_has_changed_is_reported(start, workspace):
    (workspace / "url").write_text("old")
    start()(
        "import os\nurl = open('url').read()\nos.environ['URL'] = url",
        "def ask(): return os.getenv('URL')",
    )
    assert start()("ask()") == "'old'"
    (workspace / "url").write_text("newer")
    result = start().run("ask()")
    assert result.value is None
    assert "was not restored. It was set by:\nos.environ['URL'] = url" in result.text()


def test_code_that_asks_for_a_variable_finds_no_skill(start, tmp_path):
    start()("def rows(): return 1\ndef load(): return 2")
    (other := tmp_path / "other").mkdir()
    chat = start(workspace=other)
    for probe in [
        "try: rows\nexcept: found = None",
        "try: found = rows\nexcept Exception: found = None",
        "try: len(rows)\nexcept (KeyError, NameError): found = None",
        "if True:\n    try: rows\n    except NameError: found = None",
        "def ask():\n    try: return rows\n    except NameError: return None\nfound = ask()",
        "import contextlib\nfound = None\nwith contextlib.suppress(NameError): found = rows",
    ]:
        assert chat(f"found = 0\n{probe}\nfound is None") == "True", probe
    assert chat.restart()("ask() is None") == "True"
    assert chat("try: rows\nexcept NameError: found = load()\nfound") == "2"
    assert chat("try: found = rows()\nexcept Exception: found = None\nfound") == "1"


@pytest.mark.parametrize(
    ("cell", "question", "answer"),
    [
        (
            "plt.plot([1]); pd.set_option('display.precision', 2)",
            "pd.options.display.precision",
            "2",
        ),
        ("plt.plot([1]); plt.rcParams['font.size'] = 3", "plt.rcParams['font.size']", "3.0"),
        ("line = plt.plot([1]); plt.setp(line, color='r')", "plt.get_fignums()", "[]"),
        ("def draw(): plt.rc('font', size=3); plt.plot([1])\ndraw()", "plt.get_fignums()", "[]"),
        ("old = np.seterr(divide='raise')", "np.geterr()['divide']", "'raise'"),
        ("old = csv.field_size_limit(9)", "csv.field_size_limit()", "9"),
    ],
)
def test_set_up_is_seen_beside_a_figure_or_in_an_assignment(start, cell, question, answer):
    imports = "import csv, matplotlib.pyplot as plt, numpy as np, pandas as pd"
    start()(f"{imports}\ndef ask(): return {question}", cell)
    result = start().run("ask()")
    assert (result.value, result.images) == (answer, [])


DUCK = """import duckdb
duckdb.sql('create table t(a int)')
def add(x): return duckdb.execute('insert into t values (?)', [x]).fetchall()
def rows(): return [a for a, in duckdb.sql('from t').fetchall()]"""


def test_the_default_database_keeps_every_row(start):
    chat = start()
    chat(DUCK, "add(1)\n" + "duckdb.sql('insert into t values (9)')\n" * 2)
    chat("query = 'insert into t values (2)'\nduckdb.sql(query)")
    chat("result = duckdb.execute('insert into t values (3)')")
    chat("duckdb.sql('select 4').insert_into('t')", "duckdb.sql('set threads = 1')")
    assert chat.restart()("rows()") == "[1, 9, 9, 2, 3, 4]"
    assert chat("result\nrows()") == "[1, 9, 9, 2, 3, 4]"
    assert chat("duckdb.sql(\"select current_setting('threads')\").fetchall()") == "[(1,)]"
    visitor = start()
    visitor("add(5)", "import duckdb\nduckdb.sql('create table mine as select 6')")
    assert start()("rows()") == "[1, 9, 9, 2, 3, 4, 5]"
    cell = "if True:\n    import duckdb as d\n    found = d.sql('from mine').fetchall()\nfound"
    assert visitor.restart()(cell) == "[(6,)]"


def test_reading_the_default_database_records_no_change(start):
    start()(DUCK, "add(1)")
    reader, writer = start(), start()
    reader("rows()")
    writer("add(2)")
    reader("rows()")
    assert start()("rows()") == "[1, 2]"


def test_a_skills_tables_join_this_conversations_or_are_reported(start):
    start()(DUCK, "add(1)")
    chat = start()
    chat("import duckdb\nduckdb.sql('create table mine as select 6')")
    assert chat("rows(), duckdb.sql('from mine').fetchall()") == "([1], [(6,)])"
    result = start().run("import duckdb\nduckdb.sql('create table t as select 7')\nrows()")
    assert (result.value, "were not restored" in result.text()) == ("[7]", True)


def test_what_the_default_database_lacks_is_reported(start, workspace, tmp_path):
    (workspace / "a.csv").write_text("a\n1\n")
    start()(DUCK, "duckdb.sql(\"insert into t from 'a.csv'\")")
    start()("rows()")
    (workspace / "a.csv").write_text("a\n22\n")
    assert "a.csv, which has changed" in start().notes("rows()")
    (other := tmp_path / "other").mkdir()
    result = start(workspace=other).run("rows()")
    assert (result.value, "in another project" in result.text()) == (None, True)
    chat = start()
    chat("import duckdb\nduckdb.sql('create temp table u(a int)')")
    assert "create temp table" in chat.restart().notes("duckdb.sql('select 1')")


def test_undo_takes_rows_of_the_default_database_back(start):
    maker = start()
    maker(DUCK, "add(1)")
    for chat in (maker, start()):
        chat("add(2)")
        chat.agent.undo()
        assert chat("rows()") == "[1]"


def test_the_same_statement_with_other_data_is_set_up_too(start):
    start()(
        "import csv\ndef ask(): return {'a', 'b'} <= {*csv.list_dialects()}",
        "name = 'a'\ncsv.register_dialect(name)\nname = 'b'\ncsv.register_dialect(name)",
    )
    assert start()("ask()") == "True"
