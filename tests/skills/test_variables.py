"""A continued conversation has all its variables, and so has a kernel that replaces another."""

import pytest
from support.command import agent_repl

HUGE = "import numpy as np, pandas as pd\ndf = pd.DataFrame({'a': np.arange(3_000_000), 'b': 0.5})"


def stored_bytes(home):
    return b"".join(path.read_bytes() for path in home.rglob("*") if path.is_file())


def test_they_come_back_on_first_use(start):
    chat = start()
    chat(HUGE, "n, text, table = len(df), str(1) * 3, {str(n): [n] for n in range(50_000)}")
    chat("df.loc[0, 'b'] = 9\ntable['new'] = 1")
    chat.restart()
    assert chat("import sys\nn, text, 'pandas' in sys.modules") == "(3000000, '111', False)"
    assert ("df", "", "(not loaded yet)") in chat.session.skills.variables()
    assert chat("float(df.b[:2].sum()), len(table)") == "(9.5, 50001)"


@pytest.mark.parametrize(
    "made", [HUGE, "import polars as pl\ndf = pl.DataFrame({'a': range(3_000_000)})"]
)
def test_a_kernel_that_crashes_at_once_loses_none(start, made):
    chat = start()
    chat(made + "\nsmall = [1]\nimport os")
    result = chat.run("small.append(2)\nos._exit(1)")
    assert (result.status, "gone" in result.text()) == ("crashed", False)
    assert chat("int(df['a'].sum()), small") == f"({sum(range(3_000_000))}, [1])"


def test_allowing_a_folder_loses_none(start, tmp_path):
    chat = start()
    chat(HUGE)
    chat.session.restart_kernel()
    assert chat("len(df)") == "3000000"


def test_those_that_cannot_be_kept_are_named(start):
    chat = start()
    chat("import subprocess\nchild = subprocess.Popen(['cat'], stdin=-1)\nfine = [1]")
    assert "These variables are gone: child." in chat.notes("import os\nos._exit(1)")
    [note] = [it.text for it in chat.restart().session.skills.briefing() if it.topic is None]
    assert "These variables are gone: child." in note
    assert "child was not restored: it cannot be stored" in chat.notes("child")


@pytest.mark.parametrize("size", [10, 20_000, 1_000_000])
def test_what_they_share_stays_shared(start, size):
    chat = start()
    chat(f"rows = [{{'n': n}} for n in range({size})]", "row = rows[-1]\nother = [7]")
    for count in (1, 2):
        chat.restart()("row['n'] = row.get('seen', 0)\nrow['seen'] = row['n'] + 1")
        assert chat.restart()("rows[-1]['seen'], rows[-1] is row") == f"({count}, True)"
    chat("row = dict(row)")
    assert chat.restart()("rows[-1] is row, rows[-1] == row") == "(False, True)"


@pytest.mark.parametrize("size", [10, 100_000, 2_000_000])
def test_reading_one_does_not_undo_anothers_change(start, size):
    start()(f"ALL = list(range({size}))\ndef last(): return ALL[-1]\ndef put(x): ALL.append(x)")
    reader, writer = start(), start()
    reader("last()")
    writer("put('new')")
    writer.agent.close()
    reader("last()")
    reader.agent.close()
    assert start()("last()") == "'new'"


@pytest.mark.parametrize("size", [10, 2_000_000])
def test_undo_and_redo_take_them_back_and_forth(start, size):
    chat = start()
    chat(f"big = list(range({size}))\nkept = 'a' * 2", "big.append('x')\nadded = 1\ndel kept")
    chat.agent.undo()
    assert chat.session.skills.variables() and "added" not in str(chat.session.skills.variables())
    chat.agent.redo()
    assert chat("big[-1], added, 'kept' in dir()") == "('x', 1, False)"
    chat.agent.undo()
    chat.agent.undo()
    assert chat("big[-1], kept") == f"({size - 1}, 'aa')"


def test_nothing_is_readable_in_what_is_stored(start, home, workspace):
    (workspace / "in.txt").write_text("an unrecognised password")
    chat = start()
    chat("text = open('in.txt').read()\nboxed = [text] * 2\nmany = (text * 900_000).encode()")
    chat.restart()
    assert b"unrecognised" not in stored_bytes(home)
    assert chat("text == boxed[1], len(many)") == "(True, 21600000)"


@pytest.mark.parametrize("fault", ["missing", "damaged"])
def test_a_lost_value_costs_only_itself(start, home, fault):
    chat = start()
    chat("lost = [1]\ndef uses(): return lost")
    before = set(home.glob("values/names/*"))
    chat("kept = [2]\ndef other(): return kept")
    for path in before:
        path.unlink() if fault == "missing" else path.write_bytes(path.read_bytes()[:-1] + b"?")
    assert "uses was not restored: lost has a value that is" in chat.restart().notes("uses()")
    assert chat("other()") == "[2]"


def test_a_change_that_was_never_stored_falls_back_and_says_so(start, home):
    chat = start()
    chat("big = list(range(2_000_000))")
    chat.restart()
    before = set(home.glob("values/names/*"))
    chat("big.append('x')")
    chat.restart()
    for path in set(home.glob("values/names/*")) - before:
        path.unlink()
    result = chat.run("len(big)")
    assert (result.value, "as it was before its last cell" in result.text()) == ("2000000", True)


@pytest.mark.parametrize("fate", ["keep", "forget"])
def test_deleting_a_conversation_deletes_them(start, home, fate):
    chat = start()
    chat("import os\nnoise = os.urandom(3_000_000)\nRATES = [2]\ndef rate(): return RATES")
    name = chat.id
    chat.agent.close()
    assert len(stored_bytes(home / "values")) > 3_000_000
    done = agent_repl("conversations", "delete", name, "--yes", "--skills", fate)
    assert done.returncode == 0, done.stderr
    assert len(stored_bytes(home / "values")) < 10_000
    assert b"noise" not in stored_bytes(home / "memory")
    assert start().run("rate()").value == ("[2]" if fate == "keep" else None)


def test_old_variables_are_pruned_before_any_skills_data(start):
    first = start(values_mb=8)
    first("import os\nDATA = os.urandom(2_000_000)\ndef size(): return len(DATA)")
    first("old = os.urandom(3_000_000)")
    second = start(values_mb=8)
    second("import os\nnew = os.urandom(4_000_000)")
    assert "old was not restored: it has a value that is no longer stored" in first.restart().notes(
        "old"
    )
    assert start()("size()") == "2000000"
    assert second.restart()("len(new)") == "4000000"


def test_a_change_to_a_large_dict_costs_little_disk(start, home):
    chat = start()
    chat("import os\nINDEX = {os.urandom(8).hex(): os.urandom(40).hex() for _ in range(30_000)}")
    first = len(stored_bytes(home / "values"))
    for number in range(10):
        chat(f"INDEX['{number}'] = 'x'")
    assert len(stored_bytes(home / "values")) < first * 1.2
    assert chat.restart()("len(INDEX)") == "30010"
