"""Functions that repeat a skill, and `skills tidy`."""

import pytest
from support.cells import run, value
from support.command import agent_repl
from support.terminal import Terminal

from agent_repl import Agent

SLUGIFY = '''
import re
def slugify(title):
    """Make a URL slug from a title.

    >>> slugify("Hello, World")
    'hello-world'
    """
    return re.sub(r"[^a-z0-9]+", "-", title.lower()).strip("-")
'''
TO_PATH = """
import re
def to_path(text):
    lowered = text.lower()
    return re.sub(r"[^a-z0-9]+", "-", lowered).strip("-")
"""
REWRITTEN = '''
def url_slug(heading):
    """Make a URL slug from a title."""
    return "-".join("".join(c if c.isalnum() else " " for c in heading.casefold()).split())
'''
MILES = "def to_km(miles):\n    'Convert miles to kilometres.'\n    return miles * 1.609"


def cells(*codes, **settings):
    """The last one's result, in a new conversation."""
    with Agent(**settings) as agent:
        return [run(agent, code) for code in codes][-1]


@pytest.mark.parametrize("code", [TO_PATH, REWRITTEN])
def test_the_result_says_that_a_function_repeats_a_skill(code):
    cells(SLUGIFY, MILES)
    [note] = cells(code).notes
    assert "nearly repeats the skill slugify(title): Make a URL slug from a title." in note


@pytest.mark.parametrize(
    "code",
    [
        "def to_miles(km):\n    'Convert kilometres to miles.'\n    return km / 1.609",
        "def slug(title):\n    'Make a URL slug from a title.'\n    return slugify(title)[:9]",
        "import re\ndef digits(text): return re.sub(r'[^0-9]+', '', text)",
        SLUGIFY,
        TO_PATH.replace("to_path", "test_slug"),
    ],
)
def test_opposites_wrappers_new_versions_and_scratch_repeat_nothing(code):
    cells(SLUGIFY, MILES)
    assert "repeats" not in cells(code).text()


def test_a_merge_is_checked_agreed_to_and_can_be_rolled_back(shell, user):
    cells(SLUGIFY, "slugify('A b')", "slugify('c')")
    cells(TO_PATH, "to_path('X & Y')")
    shown = agent_repl("skills", "tidy")
    assert "Merge to_path into slugify" in shown.stdout
    assert "1 of to_path's and 3 of its own" in shown.stdout
    user.answers += ["no", "yes"]
    assert "Nothing was changed" in shell("skills", "tidy")
    assert "Retired to_path" in shell("skills", "tidy")
    assert "to_path" not in shell("skills")
    assert "NameError" in cells("to_path('a')").error
    assert cells("slugify('a b')").value == "'a-b'"
    assert "Nothing to tidy" in shell("skills", "tidy")
    shell("skills", "rollback", "to_path")
    assert cells("to_path('a b')").value == "'a-b'"


def test_skills_that_differ_or_cannot_be_compared_both_stay(shell):
    cells(SLUGIFY)
    cells(REWRITTEN, "url_slug('Café')")
    cells(MILES)
    cells(MILES.replace("to_km", "in_km"))
    shown = " ".join(shell("skills", "tidy", "--yes").split())
    assert "for url_slug('Café'), slugify gives 'caf', not 'café'" in shown
    assert "no example or recorded call could compare them" in shown
    assert "Nothing to tidy" in shown


def test_the_twin_that_others_use_is_the_one_that_is_kept(shell):
    cells(SLUGIFY, "slugify('a')", "slugify('b')")
    cells(TO_PATH)
    cells("def _part(text): return to_path(text)\ndef link(text): return '/' + _part(text)")
    assert "Merge slugify into to_path" in shell("skills", "tidy", "--yes")
    assert cells("link('A b')").value == "'/a-b'"


def test_scratch_and_failing_skills_are_retired_unless_they_are_used(slash):
    cells("def main(): return 'old'")
    cells("def test_a(): pass\ndef main(): test_a()", "def tmp(x): return x\ndef total(x): tmp(x)")
    picky = "def picky(x):\n    '''\n    >>> picky(1)\n    1.0\n    '''\n    return 1 / x"
    cells(picky, "def broken(x): return x.nothing", *["picky(0)", "broken(1)"] * 3)
    with Agent() as agent:
        value(agent, "main()")
        shown = slash(agent, "skills", "tidy", "--yes")
        assert "Retired main, test_a, broken." in shown
        assert "picky keeps failing, but stays: its examples pass" in shown
        assert "NameError" in run(agent, "main()").error
        value(agent, "total(1)")
        for name in ("test_a", "main"):
            slash(agent, "skills", "rollback", name)
        assert value(agent, "main()") is None


def test_tidying_and_rolling_back_leave_other_projects_alone(shell, tmp_path):
    (other := tmp_path / "other").mkdir()
    cells("def main(): return 'theirs'\ndef demo(): return 'theirs'", workspace=other)
    cells("def main(): return 'ours'")
    cells("demo()", "def demo(): return 'our copy'")
    assert "Retired demo, main." in shell("skills", "tidy", "--yes")
    assert cells("main(), demo()", workspace=other).value == "('theirs', 'theirs')"
    for name in ("demo", "main"):
        shell("skills", "rollback", name)
    assert cells("main(), demo()").value == "('ours', 'our copy')"
    assert cells("main(), demo()", workspace=other).value == "('theirs', 'theirs')"


def test_in_the_repl_a_merged_skill_is_no_longer_offered(server):
    cells("\n".join(f"def scale_{n}(x): return x * {n}" for n in range(20)))
    cells(SLUGIFY, "slugify('a')")
    cells(TO_PATH)
    server.default = "Done."
    with Terminal(*server.flags) as terminal:
        terminal.wait_for_prompt()
        terminal.run("turn this text to a path, or a slug")
        assert "- to_path(text)" in server.requests[-1].last
        terminal.enter("/skills tidy")
        terminal.answer("Merge them?", "y")
        terminal.wait_for("Retired to_path")
        terminal.wait_for_prompt()
        terminal.run("/new")
        terminal.run("turn this text to a path, or a slug")
        terminal.leave()
    assert "- slugify(title)" in server.requests[-1].last
    assert "to_path" not in server.requests[-1].last


def test_a_repeat_is_known_by_its_first_sentence():
    more = "It keeps bookmarks, and skips whatever is encrypted or cannot be opened."
    with Agent() as agent:
        run(agent, f"def merge_pdfs(paths):\n    'Join several PDF files into one. {more}'")
        result = run(agent, "def glue(files):\n    'Join several PDF files into one.'")
    assert "glue nearly repeats the skill merge_pdfs" in result.text()


def test_what_a_routine_uses_is_not_retired(shell):
    cells("def step1(): return 1\ndef main(): return step1()\ndef tmp(): pass")
    shell("schedule", "add", "main()", "daily", "--yes")
    assert "Retired tmp." in shell("skills", "tidy", "--yes")
    assert cells("main()").value == "1"
