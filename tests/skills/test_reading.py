"""A statement gets every variable that it reads, and one that only reads stores nothing."""

import pytest

from agent_repl.kernel.skills import kinds, process
from agent_repl.kernel.skills.address import SET_UP
from agent_repl.kernel.skills.saving import MOST_SAVES

SALES = "import duckdb, pandas as pd\nsales = pd.DataFrame({'a': [1, 2]})\nlim = 1"
PADDING = " ".join(f"word{number}" for number in range(150))


def test_a_query_in_a_variable_finds_what_it_names(start):
    chat = start()
    chat(SALES, "q = 'a > @lim'")
    assert chat.restart()("len(sales.query(q))") == "1"


@pytest.mark.parametrize(
    ("made", "query"),
    [
        ("Q = {!r}", "Q"),
        ("Q = {{'sum': [{!r}]}}", "Q['sum'][0]"),
        ("class Q: text = {!r}", "Q.text"),
    ],
)
def test_a_skills_query_finds_what_it_names(start, made, query):
    chat = start()
    chat(SALES, made.format(f"/* {PADDING} */ select sum(a) from sales"))
    chat(f"def run(): return duckdb.sql({query}).fetchall()")
    assert chat.restart()("run()") == start()("run()") == "[(3,)]"


def test_a_function_in_a_lazy_frame_sees_its_globals(start):
    chat = start()
    chat(
        "import polars as pl\nK = 2\nscaled = pl.col('a').map_elements(lambda x: x * K, pl.Int64)",
        "def times(x): return x * K",
        "lazy = pl.LazyFrame({'a': [1]}).select(pl.col('a').map_elements(times, pl.Int64))",
        "other = pl.LazyFrame({'a': [2]}).select(scaled)",
        "K = 3",
    )
    assert chat.restart()("lazy.collect().item()") == "3"
    assert chat.restart()("other.collect().item()") == "6"
    assert chat("K = 4", "lazy.collect().item(), other.collect().item()") == "(4, 8)"


def test_names_that_start_with_two_underscores_are_variables(start):
    chat = start()
    chat("__version__ = '1.2'\n__x = [3]\n__y = 4\ndef v(): return __version__, __x, __name__")
    assert chat.restart()("__y") == "4"
    names = {it[0] for it in chat.session.skills.variables()}
    assert names == {"__version__", "__x", "__y", "v"}
    assert chat("v()") == start()("v()") == "('1.2', [3], '__main__')"


def test_the_kernels_own_globals_are_not_variables():
    assert not any(map(kinds.is_variable, [*process.SETTINGS, SET_UP]))


def recorded(chat):
    return [
        it for record in chat.session.transcript.records for it in getattr(record, "entries", ())
    ]


ROWS = "rows = [{{'id': n, 'tags': [n, 0]}} for n in range({})]"
HELPERS = """import heapq, operator
def get(n): return rows[n]['id']
def tags(n): return rows[n]['tags']
def size(items): return len(items)
def push(items): heapq.heappush(items, -1)
def apply(do, to): do(to, -1)"""
READS = [
    "len(rows)",
    "r['id']",
    "k = len(rows)",
    "k = rows[5]['id']",
    "k = get(1)",
    "k = [size(rows)]",
    "k = sum(it['id'] for it in rows)",
    "print(max(rows, key=lambda it: it['id']))",
    "'rows' in globals()",
    "'other' in dir()",
]


@pytest.mark.parametrize("alias", ["r = rows[0]", "for r in rows: pass"])
def test_reading_a_huge_list_stores_it_no_more(start, alias):
    chat = start()
    chat(ROWS.format(100_000), HELPERS, alias)
    for _save in range(MOST_SAVES + 1):  # by then, one has looked at all of it
        chat("rows[0]['id']")
    for cell in READS:
        count = len(recorded(chat))
        chat(cell)
        assert ":rows" not in [it.address for it in recorded(chat)[count:]], cell


CHANGES = [
    ["r['tags'].append(-1)"],
    ["k = r['tags'].pop()"],
    ["k = heapq.heappush(r['tags'], -1)"],
    ["heapq.heappush(tags(0), -1)"],
    ["tags(0).__iadd__([-1])"],
    ["k = push(rows[0]['tags'])"],
    ["apply(list.append, rows[0]['tags'])"],
    ["operator.setitem(min(rows, key=len)['tags'], 0, -1)"],
    ["k = sorted([rows[0]['tags']], key=list.pop)[0][0]"],
    ["part = tags(0)", "part.append(-1)"],
    ["part = (1, min(rows, key=len))", "part[1]['tags'].append(-1)"],
    ["for part in rows[:1]: pass", "part['tags'] += [-1]"],
    ["add = r['tags'].append", "add(-1)"],
    ["globals()['rows'][0]['tags'].append(-1)"],
    ["heapq.heappush(globals().get('r')['tags'], -1)"],
    ["def repr(it): it.append(-1)", "repr(rows[0]['tags'])"],
]


@pytest.mark.parametrize("cells", CHANGES, ids=lambda it: it[-1])
def test_a_change_that_looks_like_a_read_is_stored(start, cells):
    chat = start()
    chat(ROWS.format(20_000), HELPERS, "r = rows[0]" * ("r['" in str(cells) or "'r'" in str(cells)))
    changed = chat(*cells, "rows[0]['tags']")
    assert chat.restart()("rows[0]['tags']") == changed != "[0, 0]"


@pytest.mark.parametrize("size", [20_000, 500_000])
def test_a_read_that_changes_a_value_is_stored(start, size):
    chat = start()
    chat(f"import collections\nbig = [*range({size}), collections.defaultdict(int)]")
    chat("k = big[-1]['a']")
    chat.restart()("big[-1]['b']")
    assert chat.restart()("dict(big[-1])") == "{'a': 0, 'b': 0}"


def test_a_polars_frame_is_stored_only_when_it_may_have_changed(start):
    chat = start()
    chat("import polars as pl\np = pl.DataFrame({'a': range(2_000_000)})")
    chat("def hd(frame): return frame.head()\ndef grow(frame): frame.extend(frame.head(1))")
    count = len(recorded(chat))
    chat("p2 = p.head()", "hd(p)", "print(hd(p))", "p2[0, 'a'] = 7")
    assert ":p" not in [it.address for it in recorded(chat)[count:]]
    for number, cell in enumerate(
        ["grow(p)", "p.pipe(grow)", "add = p.extend\nadd(p2.head(1))"], 1
    ):
        chat(cell)
        assert chat.restart()("len(p), p[0, 'a']") == f"({2_000_000 + number}, 0)"


def test_asking_for_one_name_loads_no_other(start):
    chat = start()
    chat("a, b = [1], [2]")
    assert chat.restart()("'a' in globals(), 'c' in dir()") == "(True, False)"
    assert ("b", "", "(not loaded yet)") in chat.session.skills.variables()
    assert chat("'a' in globals() and globals()[chr(98)]") == "[2]"
