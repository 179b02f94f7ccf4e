"""Random cells and restarts, compared with an interpreter that never restarted."""

import os
import random
import sqlite3
from contextlib import closing

import pytest

SEEDS = range(int(os.environ.get("AGENT_REPL_TEST_SEEDS", "5")))
CELLS = 45

PRELUDE = """
import dataclasses, functools, itertools, json, re, sqlite3
from collections import Counter, defaultdict, deque
d0, d1, d2, n0, n1, n2, REGISTRY = [], [0], [[1]], 0, 1, 2, {}
def f0(x): return x
f1 = f2 = f3 = f0
class C0:
    count = 0
    def __init__(self, x=0): self.items = [x]
    def __repr__(self): return f"{type(self).__name__}({len(self.items)})"
    def run(self, x): return x
C1 = C0
o0 = o1 = C0()
def register(thing):
    global n0
    n0 += 1
    REGISTRY[thing.__name__ + str(n0 % 3)] = thing
    return thing
def effect(label):
    with open(LOG, "a") as file:
        file.write(label + " ")
    return len(label)
db = sqlite3.connect(LOG + ".db", isolation_level=None)
db.execute("create table writes(x)")
def native(x): return db.execute("insert into writes values (?)", [x]).rowcount
def show(value, seen=()):
    if type(value) is not list or any(value is it for it in seen):
        return "cycle" if type(value) is list else repr(value)
    return [show(item, (*seen, value)) if len(seen) < 3 else 0 for item in value[-4:]]
def state():
    lists = [it for it in (*d0, *d1, d2, o1.items) if type(it) is list]
    same = [a is b for a in (d0, d1, d2, o0.items) for b in lists]
    return [*map(show, (d0, d1, d2)), same, n0, n1, n2, o0, o1, o0 is o1, sorted(REGISTRY)]
"""
# A function calls only those with a lower number, so that none recurs for ever.
TEMPLATES = [
    "{d} = [{k}]",
    "{d} = {d2}",
    "{d} = list({d2})",
    "{d}.append({d2})",
    "{d}.append({k})",
    "{d}.append(Counter(a={k}))",
    "{d}[:] = {d}[-2:]",
    "alias = {{'to': [{d}]}}\nalias['to'][0].append({k})",
    "{n} = {n2} + {k}",
    "{n} = effect('n{k}')",
    "def {f}(x): return x + {n} + len({d})",
    "def {f}(x):\n    global {n}\n    {n} += 1\n    return {n}",
    "def {f}(x):\n    {d}.append(x)\n    return len({d})",
    "def {f}(x, kept={d}, limit={n}):\n    kept.append(x)\n    return len(kept) + limit",
    "def {f}(x, seen=[]):\n    seen.append(x)\n    return len(seen)\n{f}(effect('call'))",
    "def {f}(x): return {lower}(x) + 1",
    "def {f}(x): return _helper{k}(x)\ndef _helper{k}(x): return x * {n}",
    "{f} = lambda x, old={lower}: old(x) + {k}",
    "{f} = functools.partial(lambda by, x: x * by + {n}, {n2})",
    "{f} = functools.lru_cache(2)({lower})",
    "{f} = {o}.run",
    "def _make(start):\n    def step(x):\n        nonlocal start\n        start += x\n"
    "        return start\n    return step\n{f} = _make(effect('closure'))",
    "if {n} % 2:\n    def {f}(x): return {k}\nelse:\n    def {f}(x): return -{k}",
    "@register\ndef {f}(x): return x - {k}",
    "_ids = itertools.cycle([{k}, 7])\ndef {f}(x): return next(_ids)",
    "_word = re.compile('a{{{k}}}')\ndef {f}(x): return len(_word.findall('a' * 9))",
    "def {f}(x): return {k}\n1 / 0\ndef {f}(x): return 'never'",
    "class C1(C0):\n    size = {n} + effect('body')\n    def run(self, x):\n"
    "        return super().run(x) + self.size",
    "@register\nclass C1(C1):\n    def run(self, x):\n        C0.count += 1\n"
    "        self.items.append(x)\n        return C0.count",
    "@dataclasses.dataclass\nclass C1:\n    x: int = {n}\n    items: list = dataclasses.field("
    "default_factory=list, repr=False)\n    def run(self, x): return self.x + x",
    "{o} = C1()",
    "{o} = {o2}",
    "{o}.items = {d}",
    "C0.count += {k}",
    "C0.run = lambda self, x: x + {k}",
    "native({k})",
    "db.execute('insert into writes values ({k})').rowcount",
    "def _save(x): return native(x) + {n}\n_save({k})",
    "_steps = (n * {k} for n in itertools.count({n}))\ndef {f}(x): return next(_steps)",
    "{f}({k})",
    "{o}.run({k})",
]
QUESTIONS = ["f0(1)", "f1(2)", "f2(1)", "f3(3)", "o0.run(1), isinstance(o1, C1)", "C1().run(2)"]


def random_cell(chance):
    number = chance.randint(1, 3)
    names = {"f": f"f{number}", "lower": f"f{chance.randrange(number)}", "k": chance.randint(1, 4)}
    for kind, count in (("d", 3), ("n", 3), ("o", 2)):
        names |= {kind + end: f"{kind}{chance.randrange(count)}" for end in ("", "2")}
    return chance.choice(TEMPLATES).format(**names)


@pytest.mark.parametrize("seed", SEEDS)
def test_skills_are_as_if_nothing_had_restarted(seed, start, plain_python, workspace):
    chance = random.Random(seed)
    conversation, reference = start(), plain_python()
    conversation("LOG = 'kernel.log'", PRELUDE, "effect('start')")
    reference(f"LOG = 'plain.log'\n{PRELUDE}\neffect('start')")
    story = []

    def compare(cell, where=conversation):
        story.append(cell)
        result = where.run(cell)
        try:
            expected = reference(cell), False
        except Exception:
            expected = None, True
        told = "\n".join([*story, result.text()])
        assert (result.value, result.status != "ok") == expected, told
        assert "not restored" not in result.text(), told

    for _ in range(CELLS):
        compare("\n".join(random_cell(chance) for _ in range(chance.randint(1, 3))))
        if chance.random() < 0.15:
            if chance.random() < 0.3:
                story.append("# in another conversation")
                compare(f"f{chance.randrange(4)}(1), state()", other := start())
                other.agent.close()
            story.append("# restart")
            conversation.restart()
        if chance.random() < 0.3:
            compare(chance.choice([*QUESTIONS, "state()"]))
    conversation.restart()
    for question in [*chance.sample(QUESTIONS, len(QUESTIONS)), "state()"]:
        compare(question)
    assert (workspace / "kernel.log").read_text() == (workspace / "plain.log").read_text()
    assert written(workspace / "kernel.log.db") == written(workspace / "plain.log.db")


def written(path):
    with closing(sqlite3.connect(path)) as database:
        return database.execute("select * from writes").fetchall()


READERS = [
    "int(open('n.txt').read())",
    "[int(line) for line in open('n.txt')][0]",
    "int(pl.read_csv('n.txt', has_header=False)[0, 0])",
    "duckdb.sql(\"from read_csv('n.txt', header=false)\").fetchall()[0][0]",
    "int(subprocess.check_output(['cat', 'n.txt']))",
]
KEEPERS = [
    "kept = {read}\ndef number(): return kept",
    "raw = [{read}]\nkept = {{'deep': [tuple(raw)]}}\ndef number(): return kept['deep'][0][0]",
    "kept = []\ndef number(): return kept[-1]\nkept.append({read})",
    "class Box:\n    kept = {read}\ndef number(): return Box.kept",
    "def number(kept={read}): return kept",
    "number = (lambda kept: lambda: kept)({read})",
    "@functools.cache\ndef _load(): return {read}\ndef number(): return _load()\nnumber()",
    "kept = pl.DataFrame({{'n': [{read}]}})\nkept.write_csv('out.csv')\n"
    "def number(): return kept['n'][0]",
    "con = duckdb.connect()\ncon.execute('create table t as select ? n', [{read}])\n"
    "con.execute(\"copy t to 'out.csv'\")\ndef number(): return con.sql('from t').fetchall()[0][0]",
]


@pytest.mark.parametrize("seed", SEEDS)
def test_no_skill_is_stale_leaks_or_writes_again(seed, start, workspace, tmp_path):
    """A file changes behind a skill, which is called from its own project and from another."""
    chance = random.Random(seed)
    (elsewhere := tmp_path / "elsewhere").mkdir()
    (elsewhere / "n.txt").write_text("-1\n")
    (elsewhere / "out.csv").write_text("theirs")
    for keeper in chance.sample(KEEPERS, 3):
        (source := workspace / "n.txt").write_text(f"{(now := chance.randrange(10**6))}\n")
        cell = keeper.format(read=chance.choice(READERS))
        maker = start()
        maker("import duckdb, functools, subprocess, polars as pl", cell)
        (workspace / "out.csv").write_text("ours")
        has_changed = False
        for step in chance.choices(["edit", "restart", "new", "elsewhere"], k=4):
            if step == "edit":
                source.write_text(f"{(now := now + 1)}\n")
                has_changed = True
                continue
            chat = (
                maker.restart()
                if step == "restart"
                else start(workspace=elsewhere if step == "elsewhere" else workspace)
            )
            result = chat.run("number()")
            told = f"{cell}\n# {step}\n{result.text()}"
            if "number was not restored" in result.text():
                assert (
                    has_changed
                    or step == "elsewhere"
                    or "never repeated" in told
                    or "cannot be stored" in told
                ), told
            else:
                assert result.value == ("-1" if step == "elsewhere" else str(now)), told
        assert (workspace / "out.csv").read_text() == "ours", cell
        assert (elsewhere / "out.csv").read_text() == "theirs", cell
