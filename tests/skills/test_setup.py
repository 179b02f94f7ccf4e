"""What cells do to libraries and to the process is done again, or the model is told of it."""

import pytest
from support.web_server import WebServer

IMPORTS = "import abc, csv, heapq, json, logging, os, pathlib, random, sys, time, warnings, yaml"


@pytest.mark.parametrize(
    ("cell", "question"),
    [
        ("random.seed(42)\nrandom.random()", "random.random()"),
        ("from random import seed\nif True: seed(1)", "random.random()"),
        ("def set_seed(n): random.seed(n)\nset_seed(3)", "random.random()"),
        ("import numpy as np\nnp.random.seed(1)\nnp.random.rand()", "np.random.rand()"),
        ("root = logging.getLogger()\nroot.setLevel(10)", "logging.root.level"),
        ("logging.getLogger('a').setLevel(10)", "logging.getLogger('a').level"),
        ("def start(): logging.basicConfig(level=10)\nstart()", "logging.root.level"),
        ("json.FLAG = 1", "json.FLAG"),
        (
            "_real = json.dumps\njson.dumps = lambda it, **how: _real(it, indent=0)",
            "json.dumps([1])",
        ),
        ("pathlib.Path.shout = 1", "pathlib.Path.shout"),
        ("warnings.filters.clear()", "warnings.filters"),
        ("csv.register_dialect('pipes', delimiter='|')", "list(csv.reader(['a|b'], 'pipes'))"),
        ("class Base(abc.ABC): pass\nBase.register(int)", "isinstance(1, Base)"),
        ("os.environ['TZ'] = 'Asia/Tokyo'; time.tzset()", "time.localtime(0).tm_hour"),
        (
            "yaml.add_representer(range, lambda to, it: to.represent_int(len(it)))",
            "yaml.dump([range(2)])",
        ),
        (
            "import duckdb\nduckdb.sql('create table t as select 42')",
            "duckdb.sql('from t').fetchall()",
        ),
    ],
)
def test_set_up_comes_back_with_a_skill(start, tmp_path, cell, question):
    program = f"{IMPORTS}\ndef ask(): return {question}", cell
    expected = start(home=tmp_path / "unbroken")(*program, "ask(), ask()")
    start()(*program)
    assert f"({start()('ask()')}, {start()('ask()')})" == expected


def test_the_model_is_told_of_another_conversations_set_up_once(start):
    start()(f"{IMPORTS}\ndef one(): return 1\ndef two(): return 2", "json.FLAG = 1")
    other = start()
    assert other.notes("one()") == "Its conversation's set-up was run again:\njson.FLAG = 1"
    assert other.notes("two()") == ""


def test_set_up_that_did_work_is_told_of_and_not_repeated(start, workspace):
    start()(
        f"{IMPORTS}\ndef one(): return 1",
        "def init():\n    json.FLAG = 1\n    with open('log', 'a') as file: file.write('x')\n"
        "init()",
    )
    assert "not repeated. Run again what the code relies on:\ninit()" in start().notes("one()")
    assert (workspace / "log").read_text() == "x"


def test_the_current_folder_is_its_own_conversations(start):
    chat = start()
    chat("import os\nos.mkdir('inner')\ndef where(): return os.path.basename(os.getcwd())")
    chat("os.chdir('inner')")
    assert chat.restart()("where()") == "'inner'"
    result = start().run("where()")
    assert (result.value, "os.chdir('inner')" in result.text()) == ("'workspace'", True)


def test_a_seed_does_not_reach_a_skill_that_draws_nothing(start):
    start()("import random\nrandom.seed(1)\ndef one(): return 1")
    cell = "one()\nimport random\nrandom.random()"
    assert start()(cell) != repr(__import__("random").Random(1).random())


def test_ordinary_calls_are_not_set_up(start):
    start()(
        f"{IMPORTS}\ndef mode(): return os.environ['MODE']\nrows = [2, 1]",
        "random.shuffle(rows); heapq.heapify(rows); time.sleep(0); rows.append(1); rows[0] = 0",
        "os.environ['MODE'] = 'fast'; sys.path.append('lib')",
        "def later(): random.seed(1)",
        "import matplotlib.pyplot as plt\nplt.plot([1]); plt.grid(); plt.show(); plt.close()",
    )
    result = start().run("import matplotlib.pyplot\nmode()")
    assert (result.value, len(result.notes), result.images) == ("'fast'", 1, [])
    assert "os.environ values for MODE" in result.notes[0]


def test_a_search_path_added_after_the_skill_comes_back(start, workspace):
    (workspace / "lib").mkdir()
    (workspace / "lib/units.py").write_text("INCH = 2.54")
    start()("def inch(): import units; return units.INCH", "import sys; sys.path.append('lib')")
    assert start()("inch()") == "2.54"


def test_a_client_keeps_what_a_request_set_and_the_model_is_told_of_the_rest(start):
    with WebServer() as web:
        web.routes["/token"] = b"abc"
        start(allow_host=[web.host])(
            "import httpx\n_client = None\ndef client():\n    global _client\n"
            f"    _client = _client or httpx.Client(base_url='{web.url}')\n    return _client\n"
            "def login(): client().headers['x-user'] = client().get('/token').text",
            "client().get('/token')",
            "login()",
        )
        result = start(allow_host=[web.host]).run("client().headers['x-user']")
        assert (result.value, len(web.requests)) == ("'abc'", 2)
        assert "made anew, and may lack what `login()` changed in it" in result.text()


@pytest.mark.parametrize(
    "source",
    [
        "_it = None\ndef client():\n    global _it\n"
        "    if not _it: _it = httpx.Client(base_url=URL)\n    return _it",
        "@functools.cache\ndef client(): return httpx.Client(base_url=URL)",
        "class Api:\n    def __init__(self): self.url, self._it = URL, None\n"
        "    def get(self):\n        if not self._it: self._it = httpx.Client(base_url=self.url)\n"
        "        return self._it\napi = Api()\ndef client(): return api.get()",
        "class Api:\n    def __init__(self, url): self.http = httpx.Client(base_url=url)\n"
        "@functools.lru_cache(1)\ndef api(): return Api(URL)\ndef client(): return api().http",
    ],
    ids=["global", "cache", "attribute", "inside a cached object"],
)
def test_a_client_first_made_in_another_conversation_comes_back(start, source):
    start()(f"import functools, httpx\nURL = 'https://a.test'\n{source}")
    start()("client().headers['user'] = 'me'")
    for _again in range(2):
        found = start()("str(client().base_url), client().headers['user']")
        assert found == "('https://a.test', 'me')"


def test_a_skill_leaves_the_settings_of_a_logger_that_it_shares(start):
    start()("import logging\nlog = logging.getLogger(__name__)\ndef work(): log.info('done')")
    other = start()
    other("import logging\nmine = logging.getLogger(__name__)\nmine.setLevel(10)", "work()")
    assert other("mine.level") == "10"


def test_a_log_file_is_added_to(start, workspace):
    start()(
        "import logging\nlog = logging.getLogger('app')\n"
        "log.addHandler(logging.FileHandler('app.log', 'w'))\n"
        "def warn(text): log.warning(text)\nwarn('one')"
    )
    start()("warn('two')")
    assert (workspace / "app.log").read_text() == "one\ntwo\n"


def test_a_change_to_the_last_of_many_files_is_seen(start, workspace):
    for number in range(80):
        (workspace / f"{number}.txt").write_text("1")
    start()(
        "import numpy as np\nall_ = np.array([int(open(f'{n}.txt').read()) for n in range(80)])\n"
        "def total(): return int(all_.sum())"
    )
    assert start()("total()") == "80"
    (workspace / "79.txt").write_text("2")
    assert start()("total()") == "81"


@pytest.mark.parametrize(
    "cell", ["import tax\nrate = tax.rate", "import tax", "from tax import rate"]
)
def test_an_edited_module_is_told_of(start, workspace, cell):
    (workspace / "tax.py").write_text("def rate(): return 1")
    start()(cell, f"def owed(): return {'rate' if 'rate' in cell else 'tax.rate'}()")
    assert "tax.py" not in start().notes("owed()")
    (workspace / "tax.py").write_text("def rate(): return 2")
    assert "tax.py has changed" in start().notes("owed()")
