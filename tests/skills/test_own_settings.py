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
