"""The line after a turn that changed files, `/diff`, and `Agent.diff()`."""

import json
import shutil
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.command import AGENT_REPL
from support.folders import contents, write
from support.model_server import cell
from support.terminal import Terminal

from agent_repl import Agent
from agent_repl.errors import Failure
from agent_repl.events import FileChange, FilesChanged
from agent_repl.workspace.line_diff import LineDiff

BEFORE = {"app.py": "a\nb\nc\n", "old.txt": "x\ny\n", "notes": "moving\n", "dos": "a\r\nb\r\n"}
EDITS = r"""
import os
open('app.py', 'w').write('a\nB\nc\nd'); os.chmod('app.py', 0o755); os.remove('old.txt')
os.mkdir('docs'); os.rename('notes', 'docs/notes'); open('docs/odd\nname', 'w').write('new\n')
open('dos', 'ab').write(b'c\r\n'); os.symlink('app.py', 'link')"""


def changed(agent, code):
    return next((it for it in list(agent.eval(code)) if isinstance(it, FilesChanged)), None)


def command(*words):
    launch = [AGENT_REPL, *words]
    return subprocess.run(launch, input=b"", capture_output=True, check=True)


def test_one_line_names_the_files(agent, workspace):
    write(workspace, BEFORE)
    event = changed(agent, EDITS)
    assert event.text() == (
        r"Changed app.py +2 -1, notes → docs/notes, 'docs/odd\nname' (new) +1, dos +1, "
        "link (new) +1 and 1 more"
    )
    assert event.files[-1] == FileChange("old.txt", "deleted", 0, 2)
    assert changed(agent, "1") is None
    assert agent.diff() == ""


def test_the_patch_applies_though_the_files_have_changed_again(agent, workspace, tmp_path):
    write(workspace, BEFORE)
    copy = shutil.copytree(workspace, tmp_path / "copy")
    changed(agent, EDITS)
    after = contents(workspace)
    write(workspace, {"app.py": "the user's edit"})
    patch = command("diff").stdout  # while the conversation is open
    assert patch.decode() == agent.diff()
    subprocess.run(["git", "apply"], input=patch, cwd=copy, check=True)
    assert contents(copy) == after


def test_keys_are_masked(agent, workspace):
    old, new = ("ghp_" + letters * 6 for letters in ("a1B2c3", "Z9y8X7"))
    write(workspace, {".env": f"TOKEN={old}\nPORT=1\n", "next": f"TOKEN={new}\nPORT=2\n"})
    changed(agent, "open('.env', 'w').write(open('next').read())")
    patch = agent.diff()
    assert "-PORT=1\n+PORT=2\n" in patch
    assert "A key in it has changed" in patch
    assert old not in patch
    assert new not in patch


def test_history_binary_files_and_the_users_edits(workspace):
    def edit_by_hand():
        write(workspace, {"mine": "text"})

    with Agent(tools=[edit_by_hand]) as agent:
        code = "import os; os.system('git init -q'); open('a.bin', 'wb').write(bytes(9))"
        assert changed(agent, f"edit_by_hand(); {code}").files == [FileChange("a.bin", "new")]
        assert "Not shown" in agent.diff()


def test_with_no_turn_or_no_checkpoint_it_says_so():
    with Agent(checkpoints=False) as agent:
        with pytest.raises(Failure, match="no turn"):
            agent.diff()
        changed(agent, "open('a', 'w').close()")
        with pytest.raises(Failure, match="no checkpoint"):
            agent.diff()


def test_the_repl_shows_the_line_and_the_diff_in_colour(server, workspace):
    write(workspace, {"a": "old\n"})
    server.add(cell(r"open('a', 'w').write('new\x1b[2J\n')"), "Done.")
    with Terminal("--base-url", server.options["base_url"], "--model", "mock") as repl:
        repl.wait_for_prompt()
        repl.run("edit it")
        assert "Changed a +1 -1  (/diff)" in repl.text
        repl.run("/diff")
        assert "@@ -1 +1 @@\n-old\n+new\\x1b[2J" in repl.text
        assert "\x1b[31m-old\x1b[0m" in repl.raw


def test_scripts_get_the_line(server):
    model = ["--base-url", server.options["base_url"], "--model", server.options["model"]]
    server.add(cell("open('a', 'w').write('1')"), "Done.")
    done = command(*model, "-p", "go")
    assert (done.stdout, done.stderr) == (b"Done.\n", b"agent-repl: Changed a (new) +1\n")
    lines = command("--json", "eval", "open('a', 'w').write('2')").stdout.splitlines()
    assert json.loads(lines[-2])["files"] == [
        {"path": "a", "change": "changed", "added": 1, "removed": 1, "moved_from": None}
    ]


@given(*[st.lists(st.sampled_from("abcdefghij"), max_size=30)] * 2)
def test_any_two_texts_are_compared_rightly(old, new):
    steps = LineDiff(old, new).get_opcodes()
    assert all(old[a:b] == new[c:d] for tag, a, b, c, d in steps if tag == "equal")
    assert [line for _, a, b, _, _ in steps for line in old[a:b]] == old
    assert [line for *_, c, d in steps for line in new[c:d]] == new


def test_scattered_edits_in_a_long_file_are_counted_exactly():
    old = [f"{number}\n" for number in range(20_000)]
    new = [line if number % 2 else f"new {line}" for number, line in enumerate(old)]
    assert LineDiff(old, new).counts() == (10_000, 10_000)


def test_a_jobs_end_does_not_hide_the_changes_of_the_turn_that_started_it(server, workspace):
    starts = "open('a', 'w').write('new\\n'); jobs.start('until [ -e go ]; do sleep 0.01; done')"
    server.add(cell(starts), "Started.", "It has ended.", "Hello.")
    with Agent(**server.options) as agent:
        list(agent.turn("Go"))
        (workspace / "go").touch()
        assert list(agent.wait())[-1].outcome == "done"
        assert "+new" in agent.diff()
        assert (agent.ask("Hi"), agent.diff()) == ("Hello.", "")
