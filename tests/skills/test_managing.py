"""Examples as tests, the catalogue, and what the user can do to a skill."""

import pytest

from agent_repl.errors import Failure
from agent_repl.skills import actions as skill_actions
from agent_repl.skills.retention import carry_over

DOUBLE = '''def double(x):
    """Twice a number.

    >>> double(2)
    4
    """
    return x * 2'''


def test_a_redefinition_is_told_which_examples_changed(start):
    start()(DOUBLE, "print(double(0), double(x='a'))", "n = 5\ndouble(n)")
    chat = start()
    chat("skills.source('double')")
    assert chat.notes("def double(x): return x ** 2").splitlines() == [
        "Examples of double: 2 of 4 changed.",
        "double(x='a'): was 'aa', now raises TypeError: unsupported operand type(s) for ** or "
        "pow(): 'str' and 'int'",
        "double(5): was 10, now 25",
    ]
    assert "double(5)" not in chat.notes("def double(x): return x * x")


def test_an_unrelated_skill_of_the_same_name_is_not_tested_against_it(start):
    start()(DOUBLE)
    assert start().notes("def double(text): return text") == ""


def test_examples_change_nothing(start, workspace):
    chat = start()
    chat("LOG = []\nout = open('open', 'w', buffering=1)\ndef act(how): return how")
    chat("act('file'), act('handle'), act('state'), act('loop')")
    notes = chat.notes(
        "def act(how):\n    if how == 'file': open('made', 'w')\n"
        "    if how == 'handle': out.write('x\\n')\n    if how == 'state': LOG.append(1)\n"
        "    while how == 'loop': pass\n    return how"
    )
    assert "0 of 1 changed; not checked: act('file') changes a file" in notes
    assert "act('loop') takes too long" in notes
    assert chat("LOG") == "[]"
    assert not (workspace / "made").exists()
    assert (workspace / "open").read_text() == ""


def test_calls_with_effects_or_chance_prove_nothing(start):
    chat = start()
    source = "def roll(): return random.random()\ndef save(): return open('f', 'w').write('x')"
    chat("import random\n" + source, "roll()", "save()")
    assert chat.notes(source) == (
        "Examples of roll; not checked: roll() draws on the clock or on chance."
    )


def test_running_tests(start):
    start()(DOUBLE.replace("    4", "    4\n    >>> double(1)\n    3"), "double(7)")
    outcomes = skill_actions.run_tests(start().session.skills, "double")
    assert [(it.example, it.status, it.recorded) for it in outcomes] == [
        ("double(2)", "passed", False),
        ("double(1)", "changed", False),
        ("double(7)", "passed", True),
    ]


def test_search_source_and_use_counts(start):
    start()(DOUBLE, "def parse_dates(text):\n    'Find the days in a text.'", "double(1)")
    chat = start()
    assert (
        chat("skills.search('parsing date')[0]") == "'parse_dates(text): Find the days in a text.'"
    )
    assert chat("skills.source('double')") == repr(DOUBLE)
    assert "Did you mean double?" in chat.run("skills.source('doubel')").error
    assert chat.run("skills.source('zzz')").error.endswith("There is no skill zzz.")
    catalogue = chat.session.skills.catalogue
    catalogue.refresh(thorough=True)
    assert (catalogue.count(), catalogue.names("do"), catalogue.get("double").calls) == (
        2,
        ["double"],
        1,
    )


def test_roll_back_forget_and_bring_back(start):
    start()("def f(): return 1\ndef caller(): return f()", "def f(): return 2")
    chat = start()
    assert chat("f(), caller()") == "(2, 2)"
    skill_actions.roll_back(chat.session.skills, "f")
    assert chat("f(), caller()") == start()("f(), caller()") == "(1, 1)"
    skill_actions.forget(chat.session.skills, "f")
    assert "NameError" in chat.run("f").error
    assert "caller was not restored: f was forgotten" in start().notes("caller()")
    skill_actions.roll_back(chat.session.skills, "f", 2)
    assert chat("f(), caller()") == start()("f(), caller()") == "(2, 2)"
    with pytest.raises(Failure, match="versions are 1 to 4"):
        skill_actions.roll_back(chat.session.skills, "f", 9)


@pytest.mark.parametrize("in_own_conversation", [True, False])
def test_an_edited_skill_keeps_its_globals_and_its_callers(start, in_own_conversation):
    maker = start()
    maker("import math\nBY = 2\ndef f(x): return x * BY\ndef caller(): return f(3)", "f(1)")
    chat = maker if in_own_conversation else start()
    chat("f, caller()")
    notes = skill_actions.redefine(chat.session.skills, "f", "def f(x): return math.ceil(x / BY)")
    assert "f(1): was 2, now 1" in notes[-1]
    assert chat("f(3), caller()") == maker.restart()("f(3), caller()") == "(2, 2)"
    with pytest.raises(Failure, match="does not define f"):
        skill_actions.redefine(chat.session.skills, "f", "def g(): pass")


def test_skills_can_outlive_their_conversation(start, home):
    maker = start()
    maker("N = [1]\ndef base(): return N  # kept", "'private talk'")
    start()("def on_top(): return base() * 2")
    chat = start()
    assert chat.session.skills.catalogue.made_in(maker.id) == ["base"]
    carry_over(chat.session.store, chat.session.skills.index, maker.id)
    maker.session.transcript.path.unlink()
    assert chat("base(), on_top()") == "([1], [1, 1])"
    assert not any(b"private talk" in path.read_bytes() for path in home.glob("memory/*"))


def test_a_caller_of_a_deleted_conversations_skill_says_so(start):
    maker = start()
    maker("def base(): return 1")
    start()("def on_top(): return base()")
    maker.session.transcript.path.unlink()
    assert "base was defined in a conversation that is deleted" in start().notes("on_top()")


def test_a_shipped_skill_can_be_built_on(start):
    chat = start()
    chat("def today(): return get_current_date()\nalso = [get_current_date]\ndef g(): return also")
    assert start()("today()[:8] == g()[0]()[:8]") == "True"
    namespace = {}
    exec(skill_actions.bundle(chat.session.skills, "today").source, namespace)
    assert repr(namespace["today"]()[:8]) == chat("today()[:8]")


def test_variables(start):
    chat = start()
    assert chat.session.skills.variables() == []
    chat("n, rows = 1, list(range(10**5))")
    assert chat.session.skills.variables() == [("n", "int", "1"), ("rows", "list", "100,000 items")]


def test_a_slow_call_does_not_become_a_test(start):
    chat = start()
    chat("def total(n): return sum(range(n))", "total(3)", "total(3 * 10**7)")
    outcomes = skill_actions.run_tests(chat.session.skills, "total")
    assert [outcome.example for outcome in outcomes] == ["total(3)"]
