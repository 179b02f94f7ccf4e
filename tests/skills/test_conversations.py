"""What a name means when there are several conversations."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.command import agent_repl

PAIR = "def helper(): return 'old'\ndef caller(): return helper()"


def undo(chat):
    changes = chat.session.skills.changes_in(chat.session.transcript.last_turn())
    chat.agent.undo()
    return [(it.name, it.change) for it in changes]


def test_each_conversation_keeps_its_own_globals(start):
    start()("BASE_URL = 'a'\ndef _url(): return BASE_URL\ndef first(): return _url()")
    start()("BASE_URL = 'b'\ndef _url(): return BASE_URL * 2\ndef second(): return _url()")
    assert start()("BASE_URL = 'c'\nfirst(), second()") == "('a', 'bb')"


def test_the_order_in_which_a_name_is_looked_up(start, tmp_path):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    own = start()
    own("def which(): return 'own'\ndef sum(x): return 'own'")
    start()("def which(): return 'folder'")
    start(workspace=elsewhere)("def which(): return 'latest'\ndef only(): return 'there'")
    assert own.restart()("which(), sum([1])") == "('own', 'own')"
    assert start()("which(), sum([1]), only()") == "('folder', 1, 'there')"


@pytest.mark.parametrize(
    ("first", "expected"),
    [("1", "old"), ("caller()", "old"), ("helper()", "new"), ("skills.source('helper')", "new")],
)
def test_callers_follow_only_a_conversation_that_knew_the_old_skill(start, first, expected):
    start()(PAIR)
    second = start()
    second(first)
    second.restart()("def helper(): return 'new'")
    assert second("caller()") == start()("caller()") == repr(expected)


def test_a_loaded_caller_follows_at_once_and_goes_back_on_undo(start):
    start()(PAIR)
    second = start()
    second("caller(), helper()")
    assert second("def helper(): return 'new'\ndef helper2(): pass") is None
    assert undo(second) == [("helper", "changed"), ("helper2", "new")]
    assert second("caller(), helper()") == "('old', 'old')"
    assert second("def helper(): return 'newer'", "caller()") == "'newer'"


def test_a_skill_keeps_the_other_conversations_skill_that_it_was_written_with(start):
    maker = start()
    maker("def base(): return 1")
    start()("def on_top(): return base() + 10")
    start()("def base(): return 500")
    assert start()("on_top(), base()") == "(11, 500)"
    maker("def base(): return 2")
    assert start()("on_top()") == "12"
    maker("del base")
    assert start()("on_top(), base()") == "(12, 500)"


def test_del_forgets_only_what_this_conversation_made(start):
    start()("def theirs(): return 1")
    chat = start()
    chat("def mine(): return 2", "theirs()")
    chat.restart()("del mine, theirs")
    assert "NameError" in start().run("mine").error
    assert start()("theirs()") == "1"


def test_state_is_shared_and_recorded_by_whoever_changes_it(start):
    maker = start()
    maker(
        "N, LOG = 0, []\ndef tick():\n    global N\n    N += 1\n    LOG.append(N)\n    return LOG"
    )
    before = maker.session.transcript.path.read_bytes()
    start()("tick()")
    assert start()("tick()") == "[1, 2]"
    assert maker.session.transcript.path.read_bytes() == before
    assert maker.restart()("tick(), N") == "([1, 2, 3], 3)"


def test_a_registry_gains_another_conversations_handler(start):
    start()("ALL = []\ndef add(f): ALL.append(f); return f\ndef run(): return [f() for f in ALL]")
    start()("WORD = 'mine'\n@add\ndef _handler(): return WORD")
    assert start()("run()") == "['mine']"


def test_two_changes_that_conflict_are_reported(start):
    one, two = start(), start()
    one("LOG = []\ndef log(x): LOG.append(x); return LOG")
    assert "two conversations" not in two.notes("log('two')")
    assert "LOG was changed by two conversations at once" in one.notes("log('one')")
    result = start().run("log('three')")
    assert result.value == "['one', 'three']"
    assert f"that by {two.id} is lost" in result.text()


def test_a_fork_has_its_own_copy(start):
    parent = start()
    parent("LOG = []\ndef log(x): LOG.append(x); return LOG", "log(1)")
    fork = start(resume=parent.id)
    assert fork("log('fork')") == "[1, 'fork']"
    assert parent.restart()("log('parent')") == "[1, 'parent']"
    assert fork.restart()("log(2)") == "[1, 'fork', 2]"
    assert len(fork.session.skills.catalogue.history("log")) == 1


def test_undo_takes_back_definitions_and_data_and_keeps_the_rest(start):
    chat = start()
    chat("LOG, x, big, late = [1], 1, list(range(9999)), 5\ndef log(): return LOG")
    chat("LOG.append(2)\nx, y = 2, 3\ndef log(): return 0\ndef added(): return late")
    assert undo(chat) == [("log", "changed"), ("added", "new")]
    assert chat("log(), x, len(big), late") == "([1], 1, 9999, 5)"
    assert all("NameError" in chat.run(name).error for name in ("y", "added"))
    assert start()("log()") == "[1]"


def test_a_running_agent_sees_what_another_defines(start):
    one, two = start(), start()
    assert "NameError" in one.run("late()").error
    two("def late(): return 'here'")
    assert one("late()") == "'here'"


def test_eight_agents_at_once(start):
    def define(number):
        return agent_repl("--new", "eval", f"def f{number}(): return {number}").returncode

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(define, range(8))) == [0] * 8
    assert start()(" + ".join(f"f{number}()" for number in range(8))) == "28"


@pytest.mark.parametrize("fault", ["deleted", "corrupt", "unwritable"])
def test_the_index_is_only_a_cache(start, home, fault):
    running = start()
    running("def f(): return 1", "skills.search()")
    if fault == "corrupt":
        [index] = (home / "cache").glob("skills-*")
        index.write_bytes(index.read_bytes()[:50] + b"junk" * 9000)
    else:
        shutil.rmtree(home / "cache")
    if fault == "unwritable":
        (home / "cache").write_text("not a folder")
    running("def g(): return f() + 1")
    assert start()("g()") == "2"
