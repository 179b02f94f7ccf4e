import json

import pytest
from support.cells import ScriptedUser, run, value
from support.fake_keys import PLAIN
from support.model_server import cell
from support.web_server import WebServer, trust

from agent_repl import Agent


@pytest.fixture
def agent():
    with Agent(sandbox="restricted") as agent:
        yield agent


ORDINARY = {
    """
from dataclasses import dataclass, field
@dataclass(frozen=True)
class Point:
    x: int
    tags: list[str] = field(default_factory=list)
    def __post_init__(self):
        object.__setattr__(self, "x", self.x * 2)
Point(2), vars(Point(1))
""": "(Point(x=4, tags=[]), {'x': 2, 'tags': []})",
    """
class Base:
    def __init__(self): self.n = 0; self._seen = {"k": 1}; self.__own = 5
    def __repr__(self): return f"<{type(self).__name__} {self.n} {self._seen} {self.__own}>"
class Counter(Base):
    def __init__(self):
        super().__init__()
        self.n += 1
        self._seen["k"] += 1
Counter()
""": "<Counter 1 {'k': 2} 5>",
    """
import asyncio
async def numbers():
    for n in range(3):
        yield await asyncio.to_thread(abs, -n)
async with asyncio.timeout(60):
    found = [n async for n in numbers()]
found
""": "[0, 1, 2]",
    """
import enum
class Color(enum.Enum):
    RED = 1
def describe(thing):
    match thing:
        case Color.RED: return "red"
        case {"a": [first, *rest]}: return first, rest
        case complex(real=0) | None: return "nothing"
describe(Color(1)), describe({"a": [1, 2]}), describe(1j)
""": "('red', (1, [2]), 'nothing')",
    """
import functools
def _counted(work):
    calls = 0
    @functools.wraps(work)
    def wrapper(*args, **kwargs):
        nonlocal calls
        calls += 1
        return work(*args, **kwargs) + calls
    wrapper.label = work.__name__
    return wrapper
@_counted
def five(): return 5
five(), five.label
""": "(6, 'five')",
    "from math import *\nfrom re import compile\nfloor(pi), compile('a').pattern": "(3, 'a')",
    "import collections\ncollections.namedtuple('P', 'x')(1)._asdict()": "{'x': 1}",
    "getattr('a', 'upper')(), getattr(1, 'missing', 2), (y := 3), ...": "('A', 2, 3, Ellipsis)",
    "try:\n    raise ExceptionGroup('', [OSError()])\nexcept* OSError:\n    z = 1\nz": "1",
    """
import os, pathlib, shutil, tempfile
os.makedirs("a/b")
pathlib.Path("a/b/f.txt").write_text("hi")
with tempfile.TemporaryDirectory() as folder:
    shutil.copy("a/b/f.txt", folder)
    copied = open(os.path.join(folder, "f.txt")).read()
shutil.rmtree("a")
copied, os.listdir()
""": "('hi', [])",
}


def test_ordinary_python_runs(agent):
    for code, expected in ORDINARY.items():
        assert value(agent, code) == expected


def test_every_offered_module_of_the_standard_library_imports(agent):
    from agent_repl.kernel.strict_modules import ONLY, WHOLE

    optional = {"__future__", "bz2", "lzma", "math.integer"}
    assert run(agent, f"import {', '.join(sorted({*WHOLE, *ONLY} - optional))}").error is None


def test_what_is_not_offered_is_refused_by_name(agent):
    for code, named in {
        "import subprocess": "subprocess",
        "from os import system": "os.system",
        "from os import *": "os.",
        "import os; os.system": "os.system",
        "import sys; sys.modules": "sys.modules",
        "import random; random._os": "random._os",
        "import glob; glob.os.popen": "os.popen",
        "from logging import config": "logging.config",
        "(1).__class__.__subclasses__()": "__subclasses__",
        "getattr(print, '__se' + 'lf__')": "__self__",
        "(n for n in ()).gi_frame": "gi_frame",
        "__builtins__": "__builtins__",
        "run = eval; run('1')": "eval()",
        "import json; json.loads = None": "loads",
        "import json; setattr(json.JSONDecoder, 'decode', None)": "decode",
        "import json; vars(json)": "__dict__",
        "import queue; queue.Queue()._put": "_put",
    }.items():
        error = run(agent, code).error
        assert error.startswith("Refused"), code
        assert named in error


def test_files_outside_the_workspace_are_out_of_reach(tmp_path, workspace):
    shared, outside = tmp_path / "shared", tmp_path / "outside"
    for folder in (shared, outside):
        folder.mkdir()
        (folder / "f").write_text("kept")
    (workspace / "link").symlink_to(outside)
    with Agent(sandbox="restricted", allow_read=[shared]) as agent:
        assert value(agent, "import os, pathlib, shutil; open('../shared/f').read()") == "'kept'"
        for code in (
            "open('../outside/f')",
            "pathlib.Path('link/f').read_text()",
            "os.listdir('../home')",
            "open('../shared/f', 'w')",
            "os.rename('../shared/f', 'f')",
            "shutil.rmtree('../shared')",
            "os.chmod('../outside/f', 0o777)",
            "import asyncio; await asyncio.create_subprocess_exec('true')",
        ):
            assert "restricted sandbox does not let" in run(agent, code).error, code
    assert [(folder / "f").read_text() for folder in (shared, outside)] == ["kept", "kept"]


def test_the_network_is_the_gate(tmp_path, monkeypatch):
    trust(monkeypatch, tmp_path)
    with WebServer(tls=True) as web, WebServer() as other, Agent(sandbox="restricted") as agent:
        agent.session.keys.add("ODD", PLAIN, [web.host])
        value(agent, "import os, httpx, requests, urllib.request as r; key = os.environ['ODD']")
        for call in (
            "r.urlopen(r.Request(URL, headers={'X-Key': key})).status",
            "requests.get(URL, headers={'X-Key': key}).status_code",
            "httpx.get(URL, headers={'X-Key': key}).status_code",
        ):
            assert value(agent, call.replace("URL", repr(web.url))) == "200"
            assert PLAIN in json.dumps(dict(web.requests[-1].headers))
        assert run(agent, f"r.urlopen({other.url!r})").status == "error"
        assert not other.requests


@pytest.mark.parametrize("answer", ["yes", "no", None])
def test_the_models_cells_need_approval(server, workspace, answer):
    server.add(cell("open('made', 'w').close()"), "Done.")
    with Agent(sandbox="restricted", user=ScriptedUser(answer), **server.options) as agent:
        agent.ask("go")
    assert (workspace / "made").exists() == (answer == "yes")


def test_skills_come_back_and_stay_under_the_policy():
    with Agent(sandbox="restricted") as agent:
        value(
            agent,
            """
import os, re
from dataclasses import dataclass
WORD, RATES = re.compile(r"[a-z]+"), {}
@dataclass
class Price:
    amount: float
    def convert(self, text):
        self._last = WORD.search(text).group()
        return self.amount * RATES[self._last]
def look_up(name):
    return getattr(os, name)
""",
        )
        value(agent, "RATES['eur'] = 1.5")
    with Agent(sandbox="restricted") as agent:
        assert value(agent, "Price(2).convert('1 eur'), look_up('sep')") == "(3.0, '/')"
        assert "os.system" in run(agent, "look_up('system')").error


def test_library_objects_in_skills_come_back():
    held = """
import collections, datetime, decimal, enum, functools, json, pathlib, random, requests, zoneinfo
from hashlib import sha256
from os import getcwd
from os.path import exists
class Color(enum.Enum):
    RED = 1
Pair = collections.namedtuple("Pair", "a b")
DICE, WEB, READER = random.Random(1), requests.Session(), json.JSONDecoder()
WHEN = datetime.datetime(2020, 1, 1, tzinfo=zoneinfo.ZoneInfo("Asia/Tokyo"))
DATA = [decimal.Decimal("1.5"), pathlib.Path("a"), collections.Counter("aab"), Pair(1, Color.RED)]
@functools.cache
def report():
    return (
        DATA, str(WHEN), DICE.getstate()[1][5], WEB.max_redirects, READER.decode("[1]"),
        sha256(b"").hexdigest(), exists(getcwd()),
    )
"""
    with Agent(sandbox="restricted") as agent:
        value(agent, held)
        before = value(agent, "report.__wrapped__()")
    with Agent(sandbox="restricted") as agent:
        assert value(agent, "report()") == before


def test_a_skill_that_needs_more_than_is_offered_is_not_restored():
    with Agent() as agent:
        value(agent, "from pickle import dumps\ndef pack(thing): return dumps(thing)")
    with Agent(sandbox="restricted") as agent:
        assert "does not offer the module pickle" in run(agent, "pack(1)").text()


def test_the_shipped_skills_work():
    with WebServer() as web, Agent(sandbox="restricted", allow_host=[web.host]) as agent:
        assert "JST" in value(agent, "get_current_date('Asia/Tokyo')")
        assert "/page" in value(agent, f"fetch_page('{web.url}/page')")
        assert "needs a Brave key" in run(agent, "web_search('tides')").error
