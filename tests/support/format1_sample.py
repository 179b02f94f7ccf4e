"""The conversations in `skills/format1_home/`. Commit 2a6066c wrote them, by running this file.

With that commit unpacked in OLD: `PYTHONPATH=OLD python -P tests/support/format1_sample.py`.
"""

import os
import shutil
import sqlite3
import threading
from contextlib import closing
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

FROZEN = Path(__file__).parents[1] / "skills/format1_home"
WRITTEN_IN = Path("/tmp/format1-sample")
PROJECT = "alpha"
FILES = {
    "todo.json": '["milk"]',
    "sales.csv": "amount\n1\n2\n",
    "limit.txt": "7",
    "cached.txt": "kept",
    "notes/a.txt": "first",
    "utils.py": "def shout(text):\n    return text.upper()\n",
}

# A list is one conversation, with a turn for each cell.
CONVERSATIONS = {
    "report": [
        "import statistics as st\nSCALE = 2\ndef avg(xs): return st.mean(xs) * SCALE",
        "def report(xs): return f'avg {avg(xs)}'\nreport([1, 2, 6])",
        "def version(): return 1",
        "def version(): return 2",
    ],
    "shared": [
        "inner = [1]\nleft, right, same = {'l': inner}, (inner,), inner\n"
        "def push(x): left['l'].append(x)\ndef peek(): return right[0]\n"
        "def alias(): return same",
        "def counter():\n    n, seen = 0, inner\n    def step():\n        nonlocal n\n"
        "        n += 1\n        return n, len(seen)\n    return step\ntick = counter()\ntick()",
        "push(2)",
    ],
    "classes": [
        "KINDS, ORDER = {}, []\ndef register(cls):\n    KINDS[cls.__name__] = cls\n"
        "    ORDER.append(cls.__name__)\n    return cls",
        "@register\nclass Account:\n    opened, log = 0, ORDER\n"
        "    def __init__(self): Account.opened += 1\nFIRST = Account()\n"
        "def kinds(): return list(KINDS), ORDER, isinstance(FIRST, KINDS['Account'])",
        "from functools import lru_cache\nCALLS = []\n@lru_cache\n"
        "def square(n):\n    CALLS.append(n)\n    return n * n\nsquare(3)",
        "from functools import singledispatch\n@singledispatch\ndef label(x): return 'other'\n"
        "@label.register\ndef _(x: int): return 'int'",
    ],
    "linked": ["def doubled(xs): return avg(xs) * 2", "def dates(): return [get_current_date]"],
    "files": [
        "import csv, glob, json\ntodos = json.load(open('todo.json'))\ndef add(item):\n"
        "    todos.append(item)\n    with open('todo.json', 'w') as file: json.dump(todos, file)\n"
        "    return todos",
        "PATH = 'sales.csv'\ndef load():\n    with open(PATH) as file: "
        "return list(csv.DictReader(file))\nrows = load()",
        "def total(): return sum(int(row['amount']) for row in rows)",
        "LIMIT = int(open('limit.txt').read())\ndef limit(): return LIMIT",
        "NOTES = {}\nfor path in glob.glob('notes/*.txt'): NOTES[path] = open(path).read()\n"
        "def notes(): return NOTES",
        "from utils import shout\ndef greet(): return shout('hi')",
        "UNITS = {'k': 1000}\ndef units(): return UNITS",
    ],
    "reader": [
        "CACHE, hits = {}, 0\nSOURCE = 'cached.txt'\ndef _read(): return open(SOURCE).read()\n"
        "def refresh(): CACHE['text'] = _read()\ndef cached(): return CACHE\n"
        "def hit():\n    global hits\n    hits += 1\n    return hits"
    ],
    "visitor": ["refresh()", "hit()"],
    "request": [
        "from urllib.request import urlopen\nPAGE = urlopen('URL/limit.txt').read()\n"
        "def page(): return PAGE"
    ],
    "databases": [
        "import sqlite3\nro = sqlite3.connect('file:p.db?mode=ro', uri=True)\n"
        "def query(sql): return ro.execute(sql).fetchall()",
        "rw = sqlite3.connect('p.db')\ndef insert(x):\n"
        "    with rw: rw.execute('insert into t values (?)', [x])",
        "locked = sqlite3.connect('p.db')\nlocked.execute('pragma query_only = on')\n"
        "def guarded(sql): return locked.execute(sql).fetchall()",
    ],
    "settings": [
        "import decimal, os, random\nos.environ['DATABASE_URL'] = 'alpha-db'\nrandom.seed(1)\n"
        "decimal.getcontext().prec = 3\ndef url(): return os.environ.get('DATABASE_URL')\n"
        "def third(): return str(decimal.Decimal(1) / 3)"
    ],
    "polars": [
        "import polars as pl\ndf = pl.DataFrame({'a': range(600_000)})\ndf.write_csv('out.csv')\n"
        "def frame_sum(): return df['a'].sum()"
    ],
}


def write_files(workspace):
    """As they were before the first cell."""
    for name, text in FILES.items():
        (workspace / name).parent.mkdir(exist_ok=True)
        (workspace / name).write_text(text)
    with closing(sqlite3.connect(workspace / "p.db")) as database:
        database.executescript("create table t(x); insert into t values (1);")
    for path in workspace.rglob("*"):
        os.utime(path, (1e9, 1e9))


def freeze():
    from agent_repl.conversations.deletion import delete

    from agent_repl import Agent
    from agent_repl.memory.format import VERSION

    assert VERSION == 1
    (workspace := WRITTEN_IN / "workspace").mkdir(parents=True)
    write_files(workspace)
    os.chdir(workspace)
    server = HTTPServer(("127.0.0.1", 0), SimpleHTTPRequestHandler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    host = f"127.0.0.1:{server.server_port}"
    settings = {"home": WRITTEN_IN / "home", "project": PROJECT, "allow_host": [host]}

    def converse(cells):
        with Agent(**settings, discover=False) as agent:
            for cell in cells:
                events = list(agent.eval(cell.replace("URL/", f"http://{host}/")))
                assert "ok" in [getattr(it, "status", "") for it in events], events
            return agent.session.transcript.path

    for cells in CONVERSATIONS.values():
        converse(cells)
    deleted = converse(["KEPT = [1]\ndef kept():\n    KEPT.append(0)\n    return KEPT"])
    with Agent(**settings, discover=False) as agent:
        delete(agent.session, deleted, keep_skills=True)
    shutil.rmtree(FROZEN, ignore_errors=True)
    shutil.copytree(WRITTEN_IN / "home/memory", FROZEN)
    shutil.rmtree(WRITTEN_IN)


if __name__ == "__main__":
    freeze()
