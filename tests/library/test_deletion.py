import os
import re
from pathlib import Path

import pytest
from support.cells import run, value
from support.command import agent_repl
from support.library import conversation, files_holding, skill_folder
from support.model_server import cell

from agent_repl import Agent
from agent_repl.agent.conversations import deletion
from agent_repl.errors import Failure, UsageError
from agent_repl.memory.pictures import pictures_folder, save_picture
from agent_repl.memory.prompt_history import remember
from agent_repl.memory.store import Store

SECRET = "zq7marmalade"
CELL = f"""
def shout(text):
    return text.upper()

open("note.txt", "w").write("changed")
shout("{SECRET}")
"""


@pytest.fixture
def private(home, workspace, server, shell):
    """The id of a conversation whose text has reached every part of the home."""
    (workspace / "note.txt").write_text(SECRET)
    server.add(cell(CELL), "Done.")
    with Agent(kind="repl", trace=True, **server.options) as agent:
        agent.ask(f"Remember {SECRET}")
        name = agent.session.transcript.header.id
    remember(home, name, SECRET)
    save_picture(pictures_folder(home, name), b"GIF89a" + SECRET.encode())
    assert SECRET in shell("conversations", "search", SECRET)
    assert "shout" in shell("skills")
    holders = {path.relative_to(home).parts[0] for path in files_holding(home, SECRET)}
    assert holders >= {"memory", "cache", "pictures", "traces", "history"}
    return name


def assert_gone(home, name):
    assert files_holding(home, SECRET) == files_holding(home, SECRET.upper()) == []
    assert list(home.rglob(f"*{name}*")) == []


def test_deleting_leaves_no_text_and_can_keep_the_skills(home, private, shell, user):
    conversation(home, "Another one")
    with Agent() as bystander:
        value(bystander, "skills.search('upper')")
        user.answers += ["yes", "keep"]
        assert "Kept shout" in shell("conversations", "delete", private)
        assert_gone(home, private)
        assert value(bystander, "shout('a')") == "'A'"
    assert "Another one" in shell("conversations", "search", "another")
    assert private not in shell("conversations")


def test_deleting_can_forget_the_skills(home, private, shell):
    shell("conversations", "delete", private, "--yes", "--skills", "forget")
    assert_gone(home, private)
    assert files_holding(home, "text.upper()") == []
    with Agent() as agent:
        assert "NameError" in run(agent, "shout('a')").error


def test_nothing_is_deleted_without_an_answer(private, shell, user):
    with pytest.raises(UsageError, match="--yes"):
        shell("conversations", "delete", private)
    with pytest.raises(Failure, match="--skills keep or --skills forget"):
        shell("conversations", "delete", private, "--yes")
    user.answers += ["no"]
    with pytest.raises(Failure, match="Nothing is deleted"):
        shell("conversations", "delete", private)
    assert private in shell("conversations")


def test_forks_are_named_and_keep_their_pictures_until_the_last_goes(home, shell):
    picture = save_picture(pictures_folder(home, "abc123"), b"GIF89a")
    parent = conversation(home, "draw", code="plot()", images=[picture])
    forks = [Store(home).fork(parent.header, parent.records) for _ in range(2)]
    for fork in forks:
        fork.save()
        fork.close()
    first, second = (fork.header.id for fork in forks)
    shown = shell("conversations", "delete", parent.header.id, "--yes")
    assert first in shown and second in shown
    assert second in shell("conversations", "delete", first, "--yes")
    assert os.path.exists(picture.path)
    shell("conversations", "delete", second, "--yes")
    assert os.listdir(home / "pictures") == []


def test_one_that_another_agent_has_open_is_not_deleted_or_wiped(shell):
    with Agent() as other:
        value(other, "1")
        for words in (["delete", "last"], ["wipe"]):
            with pytest.raises(Failure, match="open in another agent-repl"):
                shell("conversations", *words, "--yes")
        assert other.session.transcript.path.exists()


def test_the_open_conversation_can_be_deleted(home, slash):
    with Agent(kind="repl") as agent:
        value(agent, CELL)
        slash(agent, "conversations", "delete", "last", "--yes", "--skills", "keep")
        assert value(agent, "shout('a')") == "'A'"
    assert files_holding(home, SECRET) == []


def test_an_unreadable_conversation_can_be_deleted(home, shell):
    made = conversation(home, "hello")
    made.path.write_text("rubbish\n")
    shell("conversations", "delete", made.header.id, "--yes")
    assert not made.path.exists()


def test_changes_to_another_conversations_skills_are_asked_about_too(shell):
    for code in ["SEEN = []\ndef see(x):\n    SEEN.append(x)\n    return SEEN", "see(1)"]:
        with Agent() as agent:
            value(agent, code)
    with pytest.raises(Failure, match="made or changed SEEN"):
        shell("conversations", "delete", "last", "--yes")
    shell("conversations", "delete", "last", "--yes", "--skills", "keep")
    assert "(no messages)" in shell("conversations", "--all")
    with Agent() as agent:
        assert value(agent, "see(2)") == "[1, 2]"


def test_wipe_knows_every_name_that_the_product_uses_in_the_home():
    package = Path(deletion.__file__).parents[2]
    source = "".join(path.read_text() for path in package.rglob("*.py"))
    used = set(re.findall(r'home / f?"([\w.-]+)', source))
    for constant in re.findall(r"home / ([A-Z_]+)\b", source):
        used.update(re.findall(rf'(?m)^{constant} = "([\w.-]+)', source))
    removed_apart, the_users = {"keys.json", "skills"}, {"config.toml", "mcp.json", "workspace"}
    assert used == {*deletion.REMEMBERED, *removed_apart, *the_users}


def test_wipe_leaves_only_the_users_own_files(home, private):
    skill_folder(home / "skills", "notes")
    (home / "config.toml").write_text("timeout = 5\n")
    (home / "my_tools.py").write_text("")
    agent_repl("keys", "add", "DEMO_KEY", "--host", "example.com", input="k" + "3y" * 12)
    assert agent_repl("conversations", "wipe").returncode == 2
    assert agent_repl("conversations", "wipe", "--yes", "--keep-keys").returncode == 0
    assert "DEMO_KEY" in agent_repl("keys").stdout
    assert agent_repl("conversations", "wipe", "--yes").returncode == 0
    assert sorted(os.listdir(home)) == ["config.toml", "my_tools.py"]


def test_the_agent_works_on_after_a_wipe(slash):
    with Agent(kind="repl") as agent:
        value(agent, CELL)
        slash(agent, "conversations", "wipe", "--yes")
        assert "NameError" in run(agent, "shout('a')").error
        assert value(agent, "def again(): return 1\nagain()") == "1"


def test_a_skill_that_another_conversation_also_made_is_not_called_forgotten(shell):
    for code in ("def both(): return 1", "def both(): return 2\ndef own(): return 3"):
        with Agent() as agent:
            value(agent, code)
            name = agent.session.transcript.header.id
    shown = shell("conversations", "delete", name, "--yes", "--skills", "forget")
    assert "Forgot own. Still there from elsewhere: both." in shown
