import os
import subprocess
import sys

import pytest
from support.library import skill_folder

from agent_repl.errors import Failure, UsageError
from agent_repl.skills.folders import SkillFolders, folder_name

DOUBLE = "def double_it(n):\n    return 2 * n\n"


@pytest.fixture
def folders(home, workspace):
    return SkillFolders(home, workspace)


def own(folders):
    return {folder.name: folder for folder in folders.all(shipped=False)}


@pytest.mark.parametrize(
    ("python", "folder"),
    [
        ("a_b", "a-b"),
        ("Point", "point"),
        ("a__b_", "a-b"),
        ("größe", "größe"),
        ("x" * 70, "x" * 64),
    ],
)
def test_folder_names(python, folder):
    assert folder_name(python) == folder


def test_a_script_gives_its_name_and_other_folders_give_instructions(folders, users_skills):
    block = '# /// script\n# dependencies = [\n#   "rich>=14",\n# ]\n# ///\n'
    skill_folder(users_skills, "double-it", block + DOUBLE)
    skill_folder(users_skills, "house-style", description="How we write.", body="Be brief.")
    script = folders.script("double_it")
    assert (script.signature, script.packages) == ("(n)", ["rich>=14"])
    assert folders.script("house_style") is None
    assert "Be brief." in folders.source("house-style")
    assert folders.source("nothing") is None


@pytest.mark.parametrize(
    ("extra", "loads"),
    [
        ("print('hello')", False),
        ("for n in range(3):\n    double_it(n)", False),
        ("try:\n    double_it(1)\nexcept OSError:\n    pass", False),
        ("if __name__ == '__main__':\n    print(double_it(1))", True),
        ("try:\n    import ujson\nexcept ImportError:\n    ujson = None", True),
        ("__all__ = ['double_it']\ndouble_it(1)", True),
    ],
)
def test_a_program_is_not_taken_for_a_module(folders, users_skills, extra, loads):
    skill_folder(users_skills, "double-it", f"{DOUBLE}{extra}\n")
    assert bool(folders.script("double_it")) == loads


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff---\r\nname: a\r\ndescription: Use when: asked\r\n---\r\nBody",
        "\n--- \nname: 'a'\ndescription: >\n  Use when:\n  asked\nversion: 2\n---\t",
        '---\n# note\ndescription: "Use when: asked"  \nname: a\n---\n---\nBody',
        "---\nname: a\ndescription: Use when:\n  asked\nmetadata:\n  x: y\n---\n",
        "---\nname: a\nargument-hint: [x] [y]\ndescription: 'Use when: asked'\nglobs: *.py\n---\n",
        "---\ndescription: |\n  Use when:\n\n  asked\nglobs: *.py\n---\n",
        "---\nname:\u00a0a\ndescription:\tUse\u00a0when: asked\nmetadata:\n\tx: y\n---\n",
    ],
)
def test_front_matter_as_people_save_it(folders, users_skills, text):
    (skill_folder(users_skills, "a") / "SKILL.md").write_bytes(text.encode())
    assert own(folders)["a"].description == "Use when: asked"


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"# No front matter", "must start with YAML front matter"),
        (b"---\nname: bad\n---\n", "description: TEXT"),
        (b"---\nname: \x1b[1mbad\n---\n", "control character"),
        (b"---\n- a list\n---\n", "description: TEXT"),
        (b"---\nname: bad\nx: [1\n  description: d\n---\n", "description: TEXT"),
        (b"---\nname: " + b"[" * 5000 + b"\n---\n", "SKILL.md"),
        ("---\nname: bad\n---\n".encode("utf-16"), "not UTF-8"),
    ],
    ids=range(7),
)
def test_a_broken_folder_costs_only_itself(folders, users_skills, data, cause):
    (skill_folder(users_skills, "bad") / "SKILL.md").write_bytes(data)
    skill_folder(users_skills, "double-it", DOUBLE)
    assert cause in own(folders)["bad"].problem
    assert [folder.name for folder in folders.listing(shipped=False)] == ["double-it"]


def test_a_broken_script_or_a_pipe_is_reported(folders, users_skills):
    skill_folder(users_skills, "double-it", "def double_it(:\n")
    (users_skills / "pipe" / "scripts").mkdir(parents=True)
    os.mkfifo(users_skills / "pipe" / "SKILL.md")
    assert folders.script("double_it") is None
    assert "double_it.py, line 1" in own(folders)["double-it"].problem
    assert "no SKILL.md" in own(folders)["pipe"].problem


def test_a_lookup_lists_no_root_and_imports_no_yaml(home, workspace, users_skills):
    skill_folder(users_skills, "double-it", DOUBLE)
    program = f"""
import sys
from pathlib import Path
from agent_repl.skills.folders import SkillFolders
listed = []
sys.addaudithook(lambda e, a: e in ("os.listdir", "os.scandir") and listed.append(str(a[0])))
folders = SkillFolders(Path({str(home)!r}), Path.cwd())
assert folders.script("double_it") and not folders.script("other")
assert "yaml" not in sys.modules and {str(users_skills)!r} not in listed
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_trust_is_of_contents(folders, workspace_skills, shell, user):
    folder = skill_folder(workspace_skills, "double-it", DOUBLE)
    assert folders.script("double_it") is None
    assert folders.listing(shipped=False) == []
    with pytest.raises(Failure, match="is not trusted"):
        folders.source("double-it")
    with pytest.raises(UsageError, match="--yes"):
        shell("skills", "trust")
    user.answers += ["no", "yes"]
    assert "return 2 * n" in shell("skills", "trust")
    assert folders.script("double_it") is None
    shell("skills", "trust", "double_it")
    assert folders.script("double_it").origin == "workspace"
    (folder / "notes.md").write_text("Also do this.")
    assert folders.script("double_it") is None
    assert "has changed since it was trusted" in shell("skills")
    shell("skills", "trust", "--yes")
    shell("skills", "forget", "double_it")
    assert folders.script("double_it") is None
    assert folder.exists()


@pytest.mark.parametrize("linked", ["double-it/SKILL.md", "double-it/scripts", "double-it", ""])
def test_no_link_is_followed_in_the_workspace(folders, workspace_skills, tmp_path, shell, linked):
    skill_folder(workspace_skills, "double-it", DOUBLE)
    shell("skills", "trust", "--yes")
    (workspace_skills / linked).rename(tmp_path / "outside")
    (workspace_skills / linked).symlink_to(tmp_path / "outside")
    assert folders.script("double_it") is None
    with pytest.raises(Failure, match="link"):
        shell("skills", "trust", "--yes")


def test_the_users_link_into_the_workspace_needs_trust(folders, workspace, users_skills, shell):
    users_skills.mkdir(parents=True)
    (users_skills / "double-it").symlink_to(skill_folder(workspace, "double-it", DOUBLE))
    assert folders.script("double_it") is None
    shell("skills", "trust", "--yes")
    assert folders.script("double_it")


def test_an_untrusted_folder_hides_no_other(folders, workspace_skills, users_skills):
    skill_folder(workspace_skills, "double-it", DOUBLE)
    skill_folder(users_skills, "double-it", DOUBLE)
    assert folders.script("double_it").origin == "user"
    assert [folder.origin for folder in folders.listing(shipped=False)] == ["user"]


def test_folders_that_await_trust_are_known(folders, workspace_skills, shell):
    folder = skill_folder(workspace_skills, "double-it", DOUBLE)
    (workspace_skills / "no-skill").mkdir()
    assert folders.untrusted() == [folder]
    shell("skills", "trust", "double-it", "--yes")
    assert folders.untrusted() == []
    (folder / "notes.md").touch()
    assert folders.untrusted() == [folder]


def test_a_collection_can_be_linked_in_or_imported(folders, users_skills, tmp_path, shell, home):
    skill_folder(tmp_path / "pack/skills/writing", "double-it", DOUBLE, body="Be brief.")
    users_skills.mkdir(parents=True)
    (users_skills / "pack").symlink_to(tmp_path / "pack/skills")
    assert [folder.line() for folder in own(folders).values()] == [
        "double-it (instructions: read skills.source('double-it')): Does a thing."
    ]
    assert "Be brief." in folders.source("double-it")
    shell("skills", "import", tmp_path / "pack")
    assert os.listdir(home / "skills") == ["double-it"]


def test_a_collection_in_the_workspace_needs_trust(folders, users_skills, workspace):
    folder = skill_folder(workspace / "pack", "notes")
    users_skills.mkdir(parents=True)
    (users_skills / "pack").symlink_to(folder.parent)
    assert folders.listing(shipped=False) == []
    assert folders.untrusted() == [users_skills / "pack/notes"]


@pytest.mark.parametrize("line", ["import common", "from common import x", "from . import common"])
def test_a_script_that_imports_its_neighbours_is_a_program(folders, users_skills, line):
    (skill_folder(users_skills, "double-it", f"{line}\n{DOUBLE}") / "scripts/common.py").touch()
    assert folders.script("double_it") is None
    assert "instructions" in own(folders)["double-it"].line()


def test_a_one_word_name_shows_the_instructions_and_the_script(folders, users_skills, shell):
    skill_folder(users_skills, "twice", "def twice(n): return 2 * n", body="Be brief.")
    for text in (folders.source("twice"), shell("skills", "show", "twice")):
        assert "Be brief." in text
        assert "return 2 * n" in text


def test_the_model_is_told_of_a_skill_that_only_the_user_may_start(folders, users_skills):
    skill_folder(users_skills, "deploy", description="Ships.\ndisable-model-invocation: true")
    assert own(folders)["deploy"].line().endswith("Use only if the user names it. Ships.")


PLACES = (".claude/skills", "skills/.curated", "plugins/office/.codex/skills/documents", ".github")


def test_a_clone_is_imported_wherever_it_keeps_its_skills(shell, folders, tmp_path):
    clone = tmp_path / "clone"
    for number, place in enumerate(PLACES):
        skill_folder(clone / place, f"skill-{number}")
    skill_folder(clone / ".cursor/skills", "skill-0")
    (clone / ".agents").symlink_to(".claude")
    for place in (".git/x", "node_modules/x", ".venv/lib"):
        skill_folder(clone / place, "not-theirs")
    assert shell("skills", "import", clone).count("Imported") == len(PLACES)
    assert sorted(own(folders)) == [f"skill-{number}" for number in range(len(PLACES))]


@pytest.mark.parametrize("place", [".claude/skills", ".github/skills", "skills"])
def test_another_agents_skill_in_the_workspace_loads_once_trusted(shell, folders, workspace, place):
    skill_folder(workspace / place, "double-it", DOUBLE)
    (workspace / place / "not-a-skill").mkdir()
    assert folders.script("double_it") is None
    assert [path.name for path in folders.untrusted()] == ["double-it"]
    shell("skills", "trust", "--yes")
    assert folders.script("double_it").signature == "(n)"
    assert list(own(folders)) == ["double-it"]
