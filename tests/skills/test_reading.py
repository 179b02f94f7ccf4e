"""A statement gets every variable that it reads, and one that only reads stores nothing."""

import pytest

from agent_repl.kernel.skills import kinds, process, set_up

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
    assert not any(map(kinds.is_variable, [*process.SETTINGS, set_up.SET_UP]))
