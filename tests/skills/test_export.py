"""A skill as one module, which must give in plain Python what the skill gives in a kernel."""

import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from agent_repl.errors import Failure
from agent_repl.skills import actions as skill_actions


def exported(chat, name="main"):
    return skill_actions.bundle(chat.session.skills, name)


def result_of(bundle):
    script = bundle.source + "print(repr(main()))"
    done = subprocess.run([sys.executable, "-"], input=script, capture_output=True, text=True)
    assert done.returncode == 0, script + done.stderr
    return done.stdout.strip()


def test_a_bundle_runs_by_itself(start):
    start()("def shout(text): return text.upper()")
    start()(
        "import datetime, re, numpy as np, pathlib\nfrom dataclasses import dataclass\n"
        "from collections import Counter\n"
        "WORD, DAY, HANDLERS, LIMIT = re.compile(r'\\w+'), datetime.date(2020, 1, 2), {}, 2\n"
        "def _handles(f):\n    HANDLERS[f.__name__] = f\n    return f\n"
        "@dataclass\nclass Rule:\n    size: int = LIMIT\n"
        "RULE, WEIGHTS, SEEN, HERE = Rule(5), np.array([1, 2]), Counter('aa'), pathlib.Path('a')\n"
        "@_handles\ndef first(text, limit=LIMIT): return WORD.findall(shout(text))[:limit]\n"
        "def main(): return HANDLERS['first']('a b c'), DAY, RULE, WEIGHTS.sum(), SEEN, HERE\n"
        "def unrelated(): return llm('x')"
    )
    chat = start()
    bundle = skill_actions.bundle(chat.session.skills, "main")
    assert (bundle.packages, bundle.helpers) == (["numpy"], [])
    assert "unrelated" not in bundle.source
    script = bundle.source + "print(main())"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.strip() == chat("main()"), script + done.stderr
    assert skill_actions.bundle(chat.session.skills, "unrelated").helpers == ["llm"]


def test_a_bundle_imports_what_made_its_classes_and_clients(start):
    start()(
        "import os, httpx",
        "client = httpx.Client(headers={'k': os.name})\n"
        "class Api:\n    def key(self, sep=os.sep): return client.headers['k'] + sep",
    )
    bundle = skill_actions.bundle(start().session.skills, "Api")
    namespace = {}
    exec(bundle.source, namespace)
    assert (namespace["Api"]().key(), bundle.packages) == ("posix/", ["httpx"])


def test_a_bundle_has_its_logger_and_thread_variables(start):
    start()(
        "import logging, threading\nlocal, log = threading.local(), logging.getLogger('bundle')\n"
        "local.n = 2; log.setLevel(10)\ndef both(): return local.n, log.level"
    )
    script = skill_actions.bundle(start().session.skills, "both").source + "print(both())"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "(2, 10)\n"


PROGRAMS = {
    "rebound inputs": """
N = 1
def first(n=N): return n
N = 2
def second(n=N): return n
N = 3
def main(): return first(), second(), N
""",
    "closures": """
def counter():
    n = 0
    def add(by=1):
        nonlocal n
        n += by
        return n
    return add, lambda: n
add, read = counter()
add(5)
TABLE = {'double': lambda x: 2 * x, 'half': lambda x: x / 2}
if True:
    def fact(n: int = 3): return n * fact(n - 1) if n else 1
def main(): return add(), read(), TABLE['double'](4), TABLE['half'](4), fact(), fact.__name__
""",
    "decorators": """
import functools
SEEN = []
def listed(f):
    SEEN.append(f)
    return f
def scaled(f):
    @functools.wraps(f)
    def wrapper(x): return 10 * f(x)
    return wrapper
@listed
@scaled
def a(x): return x
@listed
@functools.cache
def b(x): return x + 1
def c(x, memo={}): return memo.setdefault('first', x)
c(7)
c = scaled(c)
half = functools.partial(round, ndigits=1)
def main(): return [f(1) for f in SEEN], SEEN[1] is b, c(1), a.__name__, half(1.26)
""",
    "classes": """
import enum, typing, collections
from datetime import datetime, timezone
class Color(enum.Enum):
    RED = 1
class Point(typing.NamedTuple):
    x: int
class Node:
    count = 0
    made = []
    def __init__(self, parent=None):
        Node.count += 1
        self.parent, self.children = parent, []
    @classmethod
    def kinds(cls): return [it.__name__ for it in cls.__subclasses__()]
class Leaf(Node):
    __slots__ = ('color',)
    def __init__(self, parent):
        super().__init__(parent)
        self.color = Color.RED
ROOT = Node()
ROOT.children.append(Leaf(ROOT))
Node.made.append(ROOT)
Node.twice = lambda self: 2
RING = [Point(1), collections.deque([1], 3), collections.defaultdict(list), {1.5, float('inf')}]
RING.append(RING)
WHEN = datetime(2020, 1, 2, tzinfo=timezone.utc), datetime(2020, 1, 2).date()
def main():
    leaf = ROOT.children[0]
    shares = leaf.parent is ROOT is Node.made[0], RING[-1] is RING
    return shares, leaf.color, Node.count, Node.kinds(), leaf.twice(), RING[:3], WHEN, datetime.min
""",
    "set-up": """
import decimal, yaml, json
class Money:
    pass
yaml.add_representer(Money, lambda dumper, it: dumper.represent_str('money'))
yaml.api_base = 'http://127.0.0.1:1'
decimal.getcontext().prec = 3
def main(): return yaml.dump([Money()]), yaml.api_base, decimal.Decimal(1) / 3
""",
    "sqlite": """
import sqlite3
db = sqlite3.connect(':memory:')
db.execute('create table t (name)')
db.executemany('insert into t values (?)', [('a',), ('b',)])
db.commit()
db.create_function('up', 1, lambda text: text.upper())
def main(): return db.execute('select up(name) from t').fetchall()
""",
    "flask": """
from flask import Flask
app = Flask('shop')
app.config['TAX'] = 2
PRICES = {'tea': 1}
@app.get('/price/<name>')
def price(name): return {'price': PRICES[name] * app.config['TAX']}
@app.errorhandler(404)
def missing(error): return 'none', 404
PRICES['tea'] = 4
def main(): return [app.test_client().get(it).text for it in ('/price/tea', '/x')]
""",
    "pydantic": """
from pydantic import BaseModel, Field, field_validator
class Item(BaseModel):
    name: str
    tags: list[str] = Field(default_factory=lambda: ['new'])
    @field_validator('name')
    @classmethod
    def upper(cls, it): return it.upper()
class Order(BaseModel):
    items: list[Item]
USUAL = Order(items=[{'name': 'tea'}])
def main(): return USUAL, USUAL.model_dump(exclude_unset=True), Item(name='jam')
""",
    "sqlalchemy": """
from sqlalchemy import create_engine, event, select
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column
class Base(DeclarativeBase):
    pass
class User(Base):
    __tablename__ = 'users'
    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str]
@event.listens_for(User, 'before_insert')
def shout(mapper, connection, user): user.name = user.name.upper()
engine = create_engine('sqlite://')
Base.metadata.create_all(engine)
def main():
    with Session(engine) as session:
        session.add(User(name='ann'))
        return session.scalars(select(User.name)).all()
""",
    "tenacity": """
import httpx
from tenacity import retry, stop_after_attempt
TRIES = []
def answer(request):
    TRIES.append(1)
    return httpx.Response(200 if len(TRIES) == 3 else 500, text=request.headers['k'])
client = httpx.Client(transport=httpx.MockTransport(answer), base_url='http://127.0.0.1:1')
client.headers['k'] = 'v'
@retry(stop=stop_after_attempt(3))
def main(): return client.get('/').raise_for_status().text, len(TRIES)
""",
    "pandas": """
import numpy as np, pandas as pd
pd.set_option('display.precision', 1)
FRAME = pd.DataFrame({
    'name': ['a', None], 'n': [1.26, np.nan], 'kind': pd.Categorical(['y', 'x']),
    'when': pd.to_datetime(['2020-01-02', None], utc=True), 'count': pd.array([1, None]),
}, index=pd.date_range('2020', periods=2))
TOTALS = FRAME.groupby(['kind', 'count']).n.sum()
GRID, MEAN = np.eye(2, dtype='float32'), np.float64(2)
ROWS = np.ones(1, np.dtype([('a', 'u1'), ('b', 'f8')], align=True))
def main(): return str(FRAME), str(FRAME.dtypes), FRAME.index, str(TOTALS), GRID, MEAN, ROWS[0]['b']
""",
    "polars": """
import polars as pl
FRAME = pl.DataFrame({'name': ['a', None], 'n': [1, 2]})
def main(): return FRAME.rows(), FRAME.schema
""",
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_an_export_gives_what_the_skill_gives(start, name):
    if name in ("flask", "pydantic", "sqlalchemy", "tenacity", "pandas", "polars"):
        pytest.importorskip(name)
    maker = start()
    maker(PROGRAMS[name])
    live, restored = exported(maker), exported(start())
    assert result_of(live) == result_of(restored) == maker("main()"), restored.source


def test_a_decorators_own_data_is_exported(start):
    chat = start()
    chat(
        "def counted(f):\n    seen = []\n    return lambda: seen.append(f()) or len(seen)",
        "@counted\ndef main(): pass",
        "main(), main()",
    )
    assert result_of(exported(chat)) == chat("main()") == "3"


def test_a_mended_skill_that_is_built_on_others(start):
    start()("RATE = 2\ndef _by(x): return x * RATE\ndef double(x): return _by(x)")
    start()("RATE = 3\ndef triple(x, *, RATE_=1): return x * RATE")
    start()("RATE = [5]\ndef main(): return double(1), triple(1), (lambda RATE: RATE)(0), RATE")
    start()("double(1)", "import math\ndef double(x): return math.floor(_by(x) + 10.5)")
    assert result_of(exported(start())) == start()("main()") == "(12, 3, 0, [5])"


def test_data_that_is_gone_and_trials_are_left_behind(start):
    chat = start()
    chat(
        "import functools, logging\nCACHE = {'a': 'confidential'}\nlog = logging.getLogger('x')",
        "@functools.cache\ndef main(n=0):\n    log.setLevel(n or 5)\n    return CACHE",
        "main(int('0' * len('confidential')) + 7)",
        "CACHE.clear()\nUNRELATED = ['confidential', CACHE]",
    )
    assert "confidential" not in exported(chat).source + exported(start()).source


def test_a_client_made_on_first_use_is_made_on_first_use_again(start):
    chat = start()
    chat(
        "import httpx\nclient = None\ndef main(word='a'):\n    global client\n"
        "    client = client or httpx.Client()\n    return word, client.is_closed",
        "main('confidential')",
    )
    for bundle in (exported(chat), exported(start())):
        assert "confidential" not in bundle.source
        assert result_of(bundle) == "('a', False)"


def test_an_export_repeats_no_write(start, workspace):
    start()(
        "import sqlite3\ndb = sqlite3.connect('shop.db')\ndb.execute('create table t (n)')",
        "db.execute('insert into t values (1)')",
        "db.commit()",
        "def main(): return db.commit()",
    )
    assert result_of(exported(start())) == "None"
    with closing(sqlite3.connect(workspace / "shop.db")) as database:
        assert database.execute("select n from t").fetchall() == [(1,)]


@pytest.mark.parametrize(
    ("code", "wanted"),
    [
        ("import pandas as pd\ndef main(path): return pd.read_excel(path)", "openpyxl"),
        ("import pandas as pd\ndef main(path): pd.DataFrame().to_parquet(path)", "pyarrow"),
        ("import pandas as pd\ndef main(text): return pd.read_html(text)", "lxml"),
        ("from bs4 import BeautifulSoup\ndef main(it): return BeautifulSoup(it, 'lxml')", "lxml"),
        ("import pandas as pd\ndef main(path): return pd.read_csv(path)", None),
    ],
)
def test_optional_packages_are_declared(start, code, wanted):
    pytest.importorskip("pandas"), pytest.importorskip(wanted or "pandas")
    chat = start()
    chat(code)
    packages = exported(chat).packages
    assert wanted in packages if wanted else packages == ["pandas"]


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("import numpy\nDATA = numpy.ones(10**7)", "DATA takes the export's data over.*a file"),
        ("import pyarrow\nDATA = pyarrow.array(['a'])", "DATA holds a .* as source.*a file"),
        ("import mine as DATA", "imports mine.py"),
    ],
)
def test_what_cannot_be_written_is_refused(start, workspace, code, message):
    pytest.importorskip("pyarrow" if "pyarrow" in code else "numpy")
    (workspace / "mine.py").write_text("")
    chat = start()
    chat(code, "def main(): return DATA")
    with pytest.raises(Failure, match=message):
        exported(chat)


def test_another_projects_data_and_environment_stay_there(start, workspace, tmp_path, monkeypatch):
    (workspace / "rows.txt").write_text("confidential")
    start()(
        "import os, yaml\nos.environ['REGION'] = 'confidential'\nROWS = open('rows.txt').read()",
        "yaml.api_base = ROWS",
        "def rows(): return ROWS\ndef main(): return os.name, yaml.dump(1)",
    )
    (other := tmp_path / "other").mkdir()
    monkeypatch.chdir(other)
    chat = start()
    assert "confidential" not in exported(chat).source
    assert exported(chat).left_out == ["yaml.api_base = ROWS"]
    with pytest.raises(Failure, match="another project"):
        exported(chat, "rows")
