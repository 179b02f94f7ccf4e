"""What code builds up inside a module comes back, or the model is told that it has not."""

from textwrap import dedent

import pytest
from support.model_server import ModelServer, cell

from agent_repl import run_agent

SHOP = """
    import collections, dataclasses, enum, itertools, logging, random
    log = logging.getLogger(__name__)
    class Mode(enum.Enum): SLOW, FAST = 1, 2
    @dataclasses.dataclass
    class Settings: rate: int = 1
    class Item:
        made = 0
        def __init__(self, thing=None): Item.made += 1; self.thing = thing
    calls, mode, settings, latest = 0, Mode.SLOW, Settings(), None
    ITEMS, HOOKS, SEEN = [], {}, collections.Counter()
    _ids, _chance = itertools.count(1, 2), random.Random(1)
    remember = ITEMS.append
    def add(name):
        global calls, latest
        calls += 1; remember(name); SEEN[name] += 1; log.info("added")
        latest = Settings(calls)
        return calls, next(_ids), round(_chance.random(), 3)
    def items(): return ITEMS
    def hurry():
        global mode
        mode = Mode.FAST; settings.rate += 1
        return mode
    def hook(function): HOOKS.setdefault("all", []).append(function); return function
"""
PLUGIN = "import shop\nshop.ITEMS.append('plugged in')"
CASES = {
    "numbers, collections and a generator of chance": """
        import shop
        first = shop.add("a")
        ---
        for name in "bb": shop.add(name)
        ---
        print(shop.add("c"), shop.ITEMS, shop.SEEN, shop.latest)""",
    "names that were imported from it": """
        from shop import ITEMS, add, calls, items, settings, hurry, mode
        same, box = items(), {"items": items()}
        add("a")
        now = hurry()
        ---
        add("b"); hurry()
        print(calls, ITEMS, same, box, settings, mode, now)""",
    "a variable that shares what it made": """
        import shop
        shop.add("a")
        mine = shop.latest
        ---
        mine.rate += 10
        print(shop.latest)""",
    "functions that it was given": """
        import shop
        SCALE = [2]
        @shop.hook
        def double(n): return n * SCALE[0]
        shop.hook(lambda n: -n)
        ---
        SCALE[0] += 1
        ---
        print([hook(3) for hook in shop.HOOKS["all"]])""",
    "an import inside a function": """
        def count():
            import shop
            return shop.add("a")[0]
        count()
        ---
        print(count())""",
    "an object whose replay counts again": """
        import shop
        item = shop.Item(n for n in range(9))
        other = shop.Item()
        ---
        print(next(item.thing), shop.Item.made)""",
    "a plug-in": """
        import shop
        ---
        import plugin
        ---
        print(shop.ITEMS)""",
    "a plug-in and later changes": """
        import shop, plugin
        shop.add("a")
        ---
        print(plugin.shop.ITEMS)""",
    "a flag that stands for a library's set-up": """
        import lazy
        level = lazy.level()
        ---
        print(lazy.level())""",
    "libraries' calls that look like no set-up": """
        import copyreg, gettext, logging, fractions, mimetypes, pickle
        domain = gettext.textdomain("shop")
        copyreg.pickle(range, lambda it: (list, ((len(it),),)))
        logging.captureWarnings(True)
        mimetypes.guess_type("a.txt")
        ---
        import warnings
        print(gettext.textdomain(), pickle.loads(pickle.dumps(range(3))))
        print(warnings.showwarning.__module__)""",
}
LAZY = """
    import logging
    _done = False
    def level():
        global _done
        if not _done: logging.getLogger("lazy").setLevel(5); _done = True
        return logging.getLogger("lazy").level
"""


@pytest.fixture
def shop(workspace):
    (file := workspace / "shop.py").write_text(dedent(SHOP))
    return file


@pytest.mark.parametrize("case", CASES)
def test_a_restart_changes_nothing(case, same_after_restarts):
    files = {"shop.py": SHOP, "plugin.py": PLUGIN, "lazy.py": LAZY}
    for result in same_after_restarts(CASES[case], files):
        assert all(note.startswith("Restored data") for note in result.notes), result.notes


def test_it_goes_on_in_whichever_conversation_calls_the_skill(start, shop):
    maker = start()
    maker("import shop\ndef count(): return shop.add('a')[0]", "count()")
    second = start()
    assert [second("count()"), start()("count()")] == ["2", "3"]
    assert [second.restart()("import shop; shop.calls"), maker.restart()("count()")] == ["3", "4"]
    assert start()("import shop; shop.calls") == "0"


def test_it_is_dropped_when_the_module_is_edited_or_reloaded(start, shop):
    chat = start()
    chat("import importlib, shop", "shop.add('a')", "importlib.reload(shop)")
    assert chat.restart()("shop.calls") == "0"
    chat("n = shop.add('a')")
    shop.write_text(shop.read_text() + "# edited")
    result = chat.restart().run("shop.calls")
    assert result.value == "0"
    assert "built up in shop was not restored: it is from before shop.py changed" in result.text()
    assert "built up" not in chat.restart().notes("shop.calls")


def test_it_is_dropped_when_the_file_that_it_came_from_changes(start, shop, workspace):
    (workspace / "name").write_text("old")
    chat = start()
    chat("import shop", "n = shop.add(open('name').read())")
    (workspace / "name").write_text("newer")
    result = chat.restart().run("shop.ITEMS")
    assert (result.value, "was read from name, which has changed" in result.text()) == ("[]", True)


def test_a_flag_does_not_come_back_without_its_connection(start, workspace):
    (workspace / "db.py").write_text(
        "import sqlite3\nready, con = False, None\ndef ask():\n    global ready, con\n"
        "    if not ready: ready, con = 1, sqlite3.connect(':memory:')\n"
        "    return con.execute('select 1').fetchone()"
    )
    chat = start()
    chat("import db", "db.ask()")
    result = chat.restart().run("db.ask()")
    assert (result.value, "db.con, which cannot be stored" in result.text()) == ("(1,)", True)


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ("undo", "(1, ['a'], Settings(rate=1))"),
        ("undo undo", "(0, [], None)"),
        ("undo undo redo redo", "(2, ['a', 'b'], Settings(rate=2))"),
    ],
)
def test_it_follows_undo_and_redo(start, shop, steps, expected):
    chat = start()
    chat("import shop", "shop.add('a')", "shop.add('b')")
    for step in steps.split():
        getattr(chat.agent, step)()
    assert chat("shop.calls, shop.ITEMS, shop.latest") == expected


def test_a_reloaded_module_does_not_keep_what_was_undone(start, workspace):
    (workspace / "tax.py").write_text("def rate(): return 1")
    chat = start()
    chat("import importlib, pathlib, tax")
    chat(
        "pathlib.Path('tax.py').write_text('NEW = 0\\ndef rate(): return 22')\n"
        "importlib.reload(tax)"
    )
    chat.agent.undo()
    assert chat("tax.rate(), hasattr(tax, 'NEW')") == "(1, False)"


def test_a_librarys_caches_are_no_set_up(start):
    start()(
        "import logging, mimetypes, re, urllib.parse, json, fnmatch\ndef one(): return 1",
        "a = mimetypes.guess_type('a.txt'); b = re.sub('x+', '', 'y'); c = json.dumps([1])",
        "d = urllib.parse.quote('a b'); e = logging.getLogger('e'); f = fnmatch.fnmatch('a', '*')",
    )
    assert start().notes("one()") == ""


BOOKS = """
    import collections, itertools
    BALANCES, RULES, _numbers = collections.defaultdict(int), [], itertools.count(1)
    def rule(function): RULES.append(function); return function
    def post(text, amount):
        BALANCES[next(filter(None, (it(text) for it in RULES)), "other")] += amount
        return next(_numbers)
    def balance(): return dict(BALANCES)
"""
JANUARY = """
    import csv, ledger
    @ledger.rule
    def food(text): return "food" if text in ("Rewe", "Aldi") else None
    def book(path):
        with open(path) as f:
            return [ledger.post(r["text"], int(r["amount"])) for r in csv.DictReader(f)]
    book("jan.csv"), ledger.balance()
"""


def test_a_model_books_two_months_with_the_users_package(workspace):
    (workspace / "ledger").mkdir()
    (workspace / "ledger/__init__.py").write_text("from ledger.books import post, balance, rule")
    (workspace / "ledger/books.py").write_text(dedent(BOOKS))
    (workspace / "jan.csv").write_text("text,amount\nRewe,12\nRent,800\n")
    (workspace / "feb.csv").write_text("text,amount\nAldi,5\n")
    february = "import ledger\nbook('feb.csv'), ledger.balance()"
    with ModelServer(cell(dedent(JANUARY)), "Done.", cell(february), "Done.") as server:
        run_agent("Book jan.csv", **server.options)
        run_agent("Book feb.csv", **server.options)
    result = server.requests[-1].results[-1]
    assert "([3], {'food': 17, 'other': 800})" in result
    assert "its conversation built up in ledger.books" in result
