"""Undo and the user's git repository."""

import os
import shutil

import pytest
from support.folders import contents, git, write

from agent_repl.terminal.commands import COMMANDS
from agent_repl.terminal.screen import Screen

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="needs git")


@pytest.fixture
def shell(turn):
    """Runs commands in a cell. `commit TEXT` does what the function of that name does."""
    set_up = """
git() { command git -c user.name=Test -c user.email=test@example.com "$@"; }
commit() { printf %s "$1" > a.txt; git add a.txt; git commit -m "$1"; }
"""
    return lambda script: turn(f"subprocess.run(['sh', '-ec', {set_up + script!r}], check=True)")


def commit(workspace, text):
    write(workspace, {"a.txt": text})
    git("add", "a.txt")
    git("commit", "-m", text)


@pytest.fixture
def repository(workspace):
    git("init")
    commit(workspace, "first")
    return workspace


def subjects():
    git("fsck", "--full")
    return git("log", "--format=%s").split()


def test_a_checkpoint_and_its_undo_write_nothing_there(repository, turn, undo):
    before = contents(repository)
    turn("os.remove('a.txt')")
    undo()
    assert contents(repository) == before


def test_a_deleted_repository_comes_back(repository, turn, undo):
    before = contents(repository)
    turn("shutil.rmtree('.git', ignore_errors=True)")
    assert not (repository / ".git/HEAD").exists()
    undo()
    assert contents(repository) == before


def test_a_commit_and_a_switch_of_branch_are_taken_back(repository, shell, undo):
    branch = git("branch", "--show-current")
    shell("git checkout -b feature; commit second")
    git("branch", "saved")
    assert undo().count(".git") == 1
    assert (subjects(), git("branch", "--show-current")) == (["first"], branch)
    assert not git("status", "--porcelain")
    assert git("log", "-1", "--format=%s", "saved") == "second\n"


def test_a_repository_is_undone_commit_by_commit_until_it_is_gone(workspace, shell, undo):
    for text in ("first", "second", "third"):
        shell(f"git init; commit {text}")
    for _turn in range(3):
        undo()
    assert not contents(workspace)


def test_a_commit_made_while_the_question_waits_keeps_the_repository(workspace, agent, shell):
    shell("git init; commit first")
    screen = Screen()
    screen.interactive = True
    screen.ask = lambda _question: commit(workspace, "mine") or "yes"
    COMMANDS["undo"].run(agent, screen, [])
    assert subjects() == ["mine", "first"]


def test_a_repository_that_the_user_has_used_since_is_left_whole(repository, shell, undo):
    shell("commit second")
    commit(repository, "mine")
    before = contents(repository)
    assert ".git: changed since" in undo("--all")
    assert contents(repository) == before


@pytest.mark.parametrize("agent", ["landlock"], indirect=True)  # no mount holds .git in place
def test_history_comes_back_after_a_fresh_init(repository, shell, undo):
    shell("rm -rf .git; git init; commit other")
    undo()
    assert subjects() == ["first"]


def test_an_editor_refreshing_the_index_changes_nothing(repository, shell, undo):
    shell("git rm --cached a.txt")
    git("reset")
    assert ".git" not in undo()


def test_a_new_repository_goes_unless_the_user_has_used_it(workspace, shell, undo):
    for used in (False, True):
        shell("git init; commit first")
        if used:
            git("tag", "mine")
        undo()
        assert (workspace / ".git").exists() == used
    assert subjects() == ["first"]


def test_git_status_in_between_leaves_nothing_staged(repository, shell, undo, redo):
    shell("commit second")
    for step, log in [(undo, ["first"]), (redo, ["second", "first"]), (undo, ["first"])]:
        os.utime(repository / "a.txt", (1e9, 1e9))
        assert not git("status", "--porcelain")  # it rewrites the index
        assert "changed since" not in step()
        assert subjects() == log
    assert not git("status", "--porcelain")


def test_what_the_user_has_staged_since_stays_staged(repository, shell, undo):
    shell("commit second")
    write(repository, {"mine.txt": "mine"})
    git("add", "mine.txt")
    undo()
    assert subjects() == ["first"]
    assert "A  mine.txt" in git("status", "--porcelain")


def test_a_repository_that_is_gone_is_redone_commit_by_commit(workspace, shell, undo, redo):
    for text in ("first", "second"):
        shell(f"git init; commit {text}")
    for step in (undo, undo, redo, redo):
        step()
    assert subjects() == ["second", "first"]
    assert not git("status", "--porcelain")


def test_a_repository_that_redo_had_to_leave_is_still_kept(repository, shell, undo, redo):
    shell("commit second")
    undo()
    with next(repository.glob(".git/refs/heads/*")).open("a"):
        assert ".git: " in redo()
    assert subjects() == ["first"]
    undo()
    redo()
    assert subjects() == ["second", "first"]
