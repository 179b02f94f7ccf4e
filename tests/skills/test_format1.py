"""A home that format 1 wrote opens whole, and its skills are as safe as new ones."""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from support.format1_sample import CONVERSATIONS, FROZEN, PROJECT, WRITTEN_IN, write_files

from agent_repl.skills import actions
from agent_repl.skills.retention import carry_over

LATER = 4e9  # a file's time that is after all in the sample


@pytest.fixture(autouse=True)
def old_home(home, workspace):
    (home / "memory").mkdir(parents=True)
    for path in FROZEN.glob("*.jsonl"):
        text = path.read_text().replace(str(WRITTEN_IN / "workspace"), str(workspace))
        (home / "memory" / path.name).write_text(text)
    write_files(workspace)


@pytest.fixture
def new(start):
    return lambda: start(project=PROJECT)


@pytest.fixture
def resume(start):
    def resume(name):
        first_line = json.dumps(CONVERSATIONS[name][0].partition("\n")[0])[:-1]
        [path] = [it for it in FROZEN.glob("*.jsonl") if f'"code":{first_line}' in it.read_text()]
        return start(project=PROJECT, resume=path.stem.rpartition("-")[2])

    return resume


@pytest.fixture
def elsewhere(start, tmp_path):
    (tmp_path / "beta").mkdir()
    return lambda: start(project="beta", workspace=tmp_path / "beta")


def edit(path, text):
    path.write_text(text)
    os.utime(path, (LATER, LATER))


def marks(chat):
    book = chat.session.skills
    return book.outlook.remarks(book.catalogue.all())


def delete_keeping_skills(chat, maker):
    path = maker.session.transcript.path
    carry_over(chat.session.store, chat.session.skills.index, maker.id)
    maker.agent.close()
    path.unlink()


def test_every_skill_answers_and_reading_records_nothing(new):
    chat = new()
    assert chat("report([1, 2, 6]), doubled([1]), version()") == "('avg 6', 4, 2)"
    assert chat("peek(), kinds(), square(2 + 1) and units()") == (
        "([1, 2], (['Account'], ['Account'], True), {'k': 1000})"
    )
    assert chat("total(), limit(), notes(), page(), greet()") == (
        "(3, 7, {'notes/a.txt': 'first'}, b'7', 'HI')"
    )
    assert chat("cached()") == "{'text': 'kept'}"
    assert chat("dates()[0] is get_current_date") == "True"
    assert b"StateChanged" not in chat.session.transcript.path.read_bytes()
    assert list(marks(chat)) == ["guarded"]


@pytest.mark.parametrize("first", ["push(3)", "alias().append(3)", "peek().append(3)"])
@pytest.mark.parametrize("own", [True, False])
def test_shared_data_stays_shared(first, own, new, resume):
    chat = resume("shared") if own else new()
    chat(first)
    assert chat.restart()("tick()") == "(2, 3)"
    chat.restart()("push(4)")
    assert new()("tick(), peek(), alias() is peek()") == "((3, 4), [1, 2, 3, 4], True)"


def test_a_change_to_a_closure_alone_keeps_what_it_shares(new):
    assert new()("tick()") == "(2, 2)"
    new()("push(3)")
    assert new()("tick()") == "(3, 3)"


def test_a_new_variable_shares_with_old_ones(resume):
    chat = resume("shared")
    chat("mine, again = [same], tick")
    chat.restart()("push(3)")
    assert chat.restart()("mine, again is tick, again()") == "([[1, 2, 3]], True, (2, 3))"


def test_a_class_keeps_its_state_and_is_registered_once(new, resume):
    chat = resume("classes")
    chat("@register\nclass Savings(Account): pass", "second = Savings()")
    expected = "(['Account', 'Savings'], ['Account', 'Savings'], True)"
    assert chat.restart()("kinds()") == expected
    assert chat.restart()("Account.opened, Account.log is ORDER, type(second).__base__") == (
        "(2, True, <class '__main__.Account'>)"
    )
    assert new()("Account(), Account.opened")[-2] == "3"
    assert new()("kinds()") == expected


def test_a_cache_goes_on(resume):
    chat = resume("classes")
    assert chat("square(3), square(4), CALLS") == "(9, 16, [3, 4])"
    assert chat.restart()("square(3), square(4), CALLS") == "(9, 16, [3, 4])"


def test_a_fork_has_its_own_data(resume):
    chat = resume("shared")
    chat.agent.fork_conversation()
    chat("push(3)")
    assert chat.restart()("peek(), tick()") == "([1, 2, 3], (2, 3))"
    assert resume("shared")("peek(), tick()") == "([1, 2], (2, 2))"


def test_source_and_mending_in_place(new):
    chat = new()
    source = chat("skills.source('avg')")
    assert "import statistics as st" in source and "SCALE = 2" in source
    notes = chat.notes("def avg(xs): return st.median(xs) * SCALE")
    assert new()("report([1, 2, 6]), doubled([1, 2, 6])") == "('avg 4', 8)", notes


def test_history_rollback_and_examples(new):
    book = new().session.skills
    assert [it.source[-1] for it in book.catalogue.history("version")] == ["1", "2"]
    actions.roll_back(book, "version")
    assert new()("version()") == "1"
    assert [(it.got, it.status) for it in actions.run_tests(book, "report")] == [
        ("'avg 6'", "passed")
    ]


@pytest.mark.parametrize(
    "call",
    [
        "report([1])",
        "kinds()",
        "Account().opened",
        "tick()",
        "query('select * from t')",
        "label(1)",
    ],
)
def test_an_export_gives_the_same(call, new):
    chat = new()
    source = actions.bundle(chat.session.skills, call.partition("(")[0]).source
    command = [sys.executable, "-I", "-c", f"{source}\nprint(repr({call}))"]
    assert subprocess.check_output(command, text=True).strip() == chat(call)


def test_undoing_an_old_turn(new, resume):
    chat = resume("shared")
    assert chat("peek()") == "[1, 2]"
    chat.agent.undo()
    chat.agent.undo()
    assert chat("peek(), same is peek(), tick()") == "([1], True, (2, 1))"
    assert new()("peek()") == "[1]"


@pytest.mark.parametrize("changed", [True, False])
@pytest.mark.parametrize("maker", ["shared", "classes", "files"])
def test_skills_outlive_their_conversation(maker, changed, new, resume, elsewhere):
    if changed:
        new()("push(3), tick(), Account()")
    question = "peek(), alias() is peek(), kinds(), Account.opened, total()"
    before = new()(question)
    delete_keeping_skills(new(), resume(maker))
    assert new()(question) == before
    assert new()("tick()[0]") == str(2 + changed)
    assert "in another project" in elsewhere().notes("total()")


def test_skills_that_format_1_carried_over(new):
    assert [new()("kept()") for _ in range(2)] == ["[1, 0]", "[1, 0, 0]"]


def test_only_what_was_never_recorded_is_said_to_be_gone(resume):
    notes = [it.text for it in resume("files").session.skills.briefing() if not it.topic]
    assert notes == [
        "The kernel is new. These variables are gone: path. The others are as they were."
    ]


@pytest.mark.parametrize(
    ("file", "call"),
    [
        ("todo.json", "add('x')"),
        ("sales.csv", "total()"),
        ("limit.txt", "limit()"),
        ("cached.txt", "cached()"),
        ("notes/b.txt", "notes()"),
    ],
)
def test_data_from_a_file_that_has_changed_is_reported(file, call, new, workspace):
    edit(workspace / file, "edited")
    result = new().run(call)
    assert result.status == "error"
    assert f"was read from {file}, which has changed" in result.notes[0]
    assert (workspace / file).read_text() == "edited"
    assert new()("units()") == "{'k': 1000}"


def test_stale_data_is_marked_and_can_be_taken(new, workspace):
    edit(workspace / "sales.csv", "amount\n5\n")
    (workspace / "limit.txt").unlink()
    chat = new()
    assert "rows was read from sales.csv" in marks(chat)["total"]
    assert "limit.txt, which is gone" in marks(chat)["limit"]
    assert chat("skills.keep_stale('rows')", "total()") == "3"


def test_data_that_is_saved_by_its_skill_goes_on_and_is_still_checked(new, workspace):
    assert [new()(f"add({it})") for it in (1, 2)] == ["['milk', 1]", "['milk', 1, 2]"]
    edit(workspace / "todo.json", "[]")
    assert "todo.json, which has changed" in new().notes("add(3)")


@pytest.mark.parametrize(
    "call",
    ["add('x')", "total()", "limit()", "notes()", "cached()", "page()", "greet()", "insert(2)"],
)
def test_another_project_gets_no_data_from_outside(call, elsewhere, tmp_path):
    chat = elsewhere()
    chat(f"skills.source({call.partition('(')[0]!r})")
    result = chat.run(call)
    assert result.status == "error"
    assert "in another project (alpha)" in "".join(result.notes)
    assert not list((tmp_path / "beta").iterdir())


def test_another_project_gets_code_and_plain_data(elsewhere):
    assert (
        elsewhere()("report([1]), units(), kinds()[2], hit()") == "('avg 2', {'k': 1000}, True, 2)"
    )


def test_settings_stay_in_their_project(new, resume, elsewhere):
    for chat in (new(), resume("settings")):
        result = chat.run("url(), third()")
        assert result.value == "('alpha-db', '0.333')"
        assert "not repeated. Run again what the code relies on:\nrandom.seed(1)" in result.text()
    chat = elsewhere()
    assert chat("skills.source('url')", "import os", "url(), os.getenv('DATABASE_URL')") == (
        "(None, None)"
    )


def test_a_connection_keeps_its_options_or_is_reported(new, workspace):
    for number in (2, 3):
        chat = new()
        assert "readonly database" in chat.run("query('delete from t')").error
        chat(f"insert({number})")
    assert "options an earlier version did not record" in new().notes("guarded('delete from t')")
    with closing(sqlite3.connect(workspace / "p.db")) as database:
        assert database.execute("select x from t").fetchall() == [(1,), (2,), (3,)]


def test_a_recipe_writes_nothing(new, elsewhere, workspace, tmp_path):
    pytest.importorskip("polars")
    for chat, folder in ((new(), workspace), (elsewhere(), tmp_path / "beta")):
        (folder / "out.csv").write_text("mine")
        result = chat.run("frame_sum()")
        assert result.value == "179999700000" or "was not restored" in result.text()
        assert (folder / "out.csv").read_text() == "mine"


@pytest.mark.parametrize("damage", ['{"function":[]}', '{"class":7}', '{"call":[]}', '{"x":1}'])
def test_a_damaged_value_costs_only_its_skill(damage, new, home):
    for path in home.glob("memory/*.jsonl"):
        path.write_text(path.read_text().replace('{"dict":{"k":1000}}', damage))
    chat = new()
    assert "units was not restored: UNITS" in chat.notes("units()")
    assert chat("total()") == "3"
