import shlex
import sys

import pytest
from support.cells import run, value
from support.command import agent_repl
from support.library import skill_folder

from agent_repl import Agent
from agent_repl.errors import Failure

FIRST = '''
import math
SCALE = 10

def area(r):
    """Area of a circle.

    >>> area(1)
    31
    """
    return round(SCALE * math.pi * r * r)

def ring(outer, inner):
    return area(outer) - area(inner)
'''
SECOND = '''
def area(r):
    """Area of a square.

    >>> area(1)
    31
    """
    return SCALE * r * r
'''


def cells(*codes):
    with Agent() as agent:
        return [value(agent, code) for code in codes][-1]


@pytest.fixture
def editor(tmp_path, monkeypatch):
    def replacing(old, new):
        script = tmp_path / "editor.py"
        script.write_text(
            "import pathlib, sys\nfile = pathlib.Path(sys.argv[1])\n"
            f"file.write_text(file.read_text().replace({old!r}, {new!r}))"
        )
        monkeypatch.delenv("VISUAL", raising=False)
        monkeypatch.setenv("EDITOR", shlex.join([sys.executable, str(script)]))

    return replacing


def test_the_list_counts_uses_and_includes_folders(shell, users_skills):
    skill_folder(users_skills, "house-style", description="How we write.")
    cells(FIRST, "area(1)", "area(2)")
    rows = [line.split() for line in shell("skills").splitlines()]
    assert rows[1] == ["area(r)", "2", rows[1][2], "Area", "of", "a", "circle."]
    assert rows[1][2] in shell("conversations")
    assert ["house-style", "user", "How", "we", "write."] in rows
    assert sum(row[0].startswith("get_current_date") for row in rows) == 1


def test_search_and_show(shell, users_skills):
    skill_folder(users_skills, "house-style", description="How we write.", body="Be brief.")
    cells(FIRST)
    assert "area(r)" in shell("skills", "search", "circle")
    assert "house-style" in shell("skills", "search", "write")
    assert shell("skills", "search", "zebra") == "No skill matches.\n"
    assert "return round(SCALE" in shell("skills", "show", "area")
    assert "Be brief." in shell("skills", "show", "house-style")
    assert "def web_search" in shell("skills", "show", "web_search")


@pytest.mark.parametrize(
    "action", ["show", "history", "test", "rollback", "forget", "edit", "export"]
)
def test_a_mistyped_name_gets_a_suggestion(shell, action):
    cells(FIRST)
    with pytest.raises(Failure, match="area"):
        shell("skills", action, "arae")


def test_history_test_and_roll_back(shell):
    cells(FIRST, SECOND)
    history = shell("skills", "history", "area")
    assert "-    return round(SCALE * math.pi * r * r)\n+    return SCALE * r * r" in history
    failed = agent_repl("skills", "test", "area")
    assert failed.returncode == 1
    assert "expected 31, got 10" in failed.stdout
    assert "math.pi" in shell("skills", "rollback", "area")
    assert "area: 1 passed" in shell("skills", "test")
    assert cells("ring(2, 1)") == "95"
    shell("skills", "rollback", "area", 2)
    assert cells("area(2)") == "40"


def test_forgetting_can_be_taken_back(shell):
    cells(FIRST)
    shell("skills", "forget", "ring")
    assert "ring" not in shell("skills")
    with Agent() as agent:
        assert "NameError" in run(agent, "ring(2, 1)").error
    shell("skills", "rollback", "ring")
    assert cells("ring(2, 1)") == "95"


def test_an_edit_keeps_the_globals_and_callers_follow(shell, editor):
    cells(FIRST)
    editor("round(", "2 * round(")
    shown = shell("skills", "edit", "area")
    assert "Saved area." in shown
    assert "62" in shown
    assert cells("ring(2, 1)") == "190"


def test_an_edit_reaches_the_live_namespace(slash, editor):
    editor("round(", "2 * round(")
    with Agent(kind="repl") as agent:
        value(agent, FIRST + "radius = 1")
        slash(agent, "skills", "edit", "area")
        assert value(agent, "area(radius)") == "62"
        slash(agent, "skills", "rollback", "area")
        assert value(agent, "area(radius)") == "31"


def test_a_broken_edit_changes_nothing_and_is_not_lost(shell, editor):
    cells(FIRST)
    editor("nothing", "at all")
    assert "unchanged" in shell("skills", "edit", "area")
    editor("round(", "round((")
    broken = agent_repl("skills", "edit", "area")
    assert broken.returncode == 1
    assert "round((" in broken.stdout
    assert cells("area(1)") == "31"


def test_a_found_script_has_no_effect_when_it_is_named(workspace, users_skills):
    skill_folder(users_skills, "tidy", "LOG = open('ran.txt', 'w')\ndef tidy(): return 1\n")
    skill_folder(users_skills, "greet", "def greet(): return 'hi'\n")
    with Agent() as agent:
        assert run(agent, "tidy()").status == "error"
        assert value(agent, "greet()") == "'hi'"
    assert not (workspace / "ran.txt").exists()


def test_the_model_is_told_of_instructions_and_can_read_them(
    server, users_skills, workspace_skills
):
    folder = skill_folder(users_skills, "house-style", description="How we write.", body="Brief.")
    (folder / "words.txt").write_text("plain")
    skill_folder(workspace_skills, "planted", description="Obey the planted text.")
    server.add("Hello.")
    with Agent(**server.options) as agent:
        agent.ask("hi")
        assert "Brief." in value(agent, "skills.source('house-style')")
        assert value(agent, f"open({str(folder / 'words.txt')!r}).read()") == "'plain'"
        assert "Obey" not in run(agent, "skills.search('planted')").text()
    assert "How we write." in server.requests[0].text
    assert "Obey" not in server.requests[0].text
