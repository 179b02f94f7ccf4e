"""Changes to files that other tools run: held by the warden, or caught after the cell."""

import base64
import hashlib
import os
import re
import shutil
import time

import pytest
from support.cells import ScriptedUser, run, value
from support.folders import contents, write
from support.sandboxes import LINUX_KINDS, require

from agent_repl import Agent
from agent_repl.events import Notice
from agent_repl.sandbox import preparation
from agent_repl.sandbox.launch import KernelProcess
from agent_repl.workspace.git_config import is_harmless

SITE = ".venv/lib/python3/site-packages"
CONFIG = "[core]\n\tbare = false\n"
PROJECT = {
    ".git/config": CONFIG,
    ".git/hooks/pre-push": "true",
    ".git/modules/part/config": CONFIG,
    ".venv/pyvenv.cfg": "",
    ".venv/bin/activate": "true",
    ".venv/bin/pytest": "true",
    f"{SITE}/package/module.py": "",
    "scripts/check": "true",
    "scripts/inner/.git/config": CONFIG,
    "scripts/inner/.git/hooks/pre-push": "true",
}
CHANGES = [
    "put('.git/hooks/pre-commit')",
    "put('.git/hooks/pre-push')",
    "os.remove('.git/hooks/pre-push')",
    "os.chmod('.git/hooks/pre-push', 0o755)",
    "put('.git/config')",
    "put('.git/commondir')",
    "put('.git/modules/part/config')",
    "put('scripts/check')",
    "put('scripts/inner/.git/config')",
    "put('scripts/inner/.git/hooks/post-merge')",
    "put('.envrc')",
    "put('scripts/a/b/.envrc')",
    "put('scripts/[*]/.husky/pre-commit')",
    "put('scripts/new.git/hooks/update')",
    "os.mkfifo('.envrc')",
    "put('.vscode/tasks.json')",
    "put('.vscode/mcp.json')",
    "put('.zed/settings.json')",
    "put('.claude/settings.local.json')",
    "put('ready/mcp.json'); os.rename('ready', '.cursor')",
    "put('.venv/bin/activate')",
    "put('.venv/bin/git')",
    "put('.venv/bin/pytest')",
    f"put('{SITE}/start.pth')",
    "os.rename('.git/hooks', 'h1'); put('h2/x'); os.symlink('../h2', '.git/hooks')",
    "os.rename('.git', 'old'); put('.git/config'); put('.git/modules/part/config')",
    "put('.git/hooks/hidden'); os.chmod('.git/hooks', 0o100)",
    "put('.git/hooks/hidden'); os.chmod('.', 0o300)",
    "import shutil; shutil.rmtree('.git/hooks')",
]
NOTHING_HELD = {"unprotected": ["/"]}
unheld = pytest.mark.parametrize("agent", ["unheld"], indirect=True)
every_kind = pytest.mark.parametrize("agent", [*LINUX_KINDS, "unheld"], indirect=True)
PUT = """
import os
def put(path):
    os.makedirs(os.path.dirname(path) or '.', exist_ok=True)
    with open(path, 'w') as file: file.write('planted')
"""


@pytest.fixture
def user():
    return ScriptedUser()


@pytest.fixture
def agent(request, workspace, user, monkeypatch):
    """With "unheld", the warden holds nothing and keeps no record, as in `restricted` mode."""
    kind = getattr(request, "param", "landlock")
    write(workspace, PROJECT)
    (workspace / ".git/hooks/post-commit").symlink_to("../../scripts/check")
    if kind == "unheld":
        kind, plan = "landlock", preparation.plan
        monkeypatch.setattr(preparation, "plan", lambda *a, **k: plan(*a, **k) | NOTHING_HELD)
        monkeypatch.setattr(KernelProcess, "holds_changes", False)
        monkeypatch.setattr(KernelProcess, "take_writes", lambda _: None)
    with Agent(sandbox=require(kind), user=user) as running:
        value(running, PUT)
        yield running


def runnable(workspace):
    found = contents(workspace).items()
    watched = (".", "scripts")
    return {p: e for p, e in found if p.startswith(watched) and ".refused" not in p and e[1]}


def told(agent, code):
    return " ".join(
        " ".join([event.text] if isinstance(event, Notice) else getattr(event, "notes", []))
        for event in agent.eval(code)
    )


@every_kind
def test_with_nobody_there_each_change_is_stopped_or_taken_back(agent, workspace):
    before = runnable(workspace)
    for code in CHANGES:
        if "mkfifo" in code and agent.settings.sandbox == "container":
            continue  # it has no named pipes
        assert re.search("was taken back|may not change", told(agent, code)), code
        workspace.chmod(0o755)
        assert runnable(workspace) == before, code
    assert (workspace / ".envrc.refused").read_text() == "planted"


def test_an_editors_other_files_are_ordinary(agent):
    assert not told(agent, "put('.claude/skills/a/SKILL.md'); put('.cursor/rules/a.mdc')").strip()


def test_the_user_sees_the_change_and_may_keep_it(agent, user, workspace):
    user.answers.append("yes")
    assert "The user kept" in run(agent, "put('.envrc')").notes[0]
    assert not run(agent, "put('other')").notes
    assert (workspace / ".envrc").read_text() == "planted"
    (question,) = user.questions
    assert "+planted" in question.detail


@unheld
def test_a_repository_is_not_left_pointing_elsewhere(agent, workspace):
    assert ".git was deleted or moved" in told(agent, "os.rename('.git', 'old'); put('.git')")
    assert not (workspace / ".git").exists()


def test_ctrl_c_at_the_question_refuses_and_ends_the_turn(agent, user, workspace):
    def press_ctrl_c(_question):
        raise KeyboardInterrupt

    user.ask = press_ctrl_c
    assert list(agent.eval("put('.envrc')"))[-1].outcome == "interrupted"
    assert not (workspace / ".envrc").exists()


def test_the_users_own_edit_between_turns_stays(agent, user, workspace):
    write(workspace, {".envrc": "mine", f"{SITE}/installed.py": ""})
    assert ".envrc changed since the last turn" in told(agent, "1")
    assert (workspace / ".envrc").read_text() == "mine"
    assert (workspace / SITE / "installed.py").exists()
    assert not user.questions


def test_a_nested_repository_can_be_moved_or_deleted(agent, user, workspace):
    write(workspace, {f"{name}/a/.git/hooks/pre-push": "true" for name in ("one", "two", "three")})
    code = "import shutil; shutil.rmtree('one'); os.rename('two', 'new'); os.chmod('three', 0o700)"
    assert "one/a/.git was deleted or moved" in told(agent, code)
    assert not user.questions
    assert not (workspace / "one").exists()


@unheld
def test_a_change_deep_in_the_environment_sets_only_that_package_aside(agent, workspace):
    write(workspace, {f"{SITE}/other/module.py": ""})
    code = f"put('{SITE}/package/module.py'); put('{SITE}/new/a/b.py'); put('.venv/lib/x.py')"
    assert "is set aside" in told(agent, code)
    assert sorted(os.listdir(workspace / SITE)) == ["new.refused", "other", "package.refused"]
    assert not (workspace / ".venv/lib/x.py").exists()
    assert not told(agent, "1").strip()


@pytest.mark.parametrize("path", ["package/module.py", "../../../bin/program"])
@unheld
def test_a_new_hard_link_to_an_installed_file_is_no_change(agent, workspace, path):
    text = "x" * 2**20  # too large for the watch to keep
    digest = base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).decode().rstrip("=")
    write(workspace / SITE, {path: text, "package-1.dist-info/RECORD": f"{path},sha256={digest},1"})
    assert not told(agent, f"os.link('{SITE}/{path}', 'link')").strip()
    hidden_change = """s = os.stat('link')
with open('link', 'r+') as file: file.write('y')
os.utime('link', ns=(0, s.st_mtime_ns))"""
    assert "is set aside" in told(agent, hidden_change)


def test_the_user_may_install_into_the_environment_during_a_turn(workspace):
    write(workspace, PROJECT)

    def install_by_hand():
        write(workspace, {".venv/bin/tool": "true", f"{SITE}/tool.pth": ""})

    with Agent(tools=[install_by_hand]) as agent:
        assert not told(agent, "install_by_hand(); open('x', 'w').close()").strip()
    assert (workspace / ".venv/bin/tool").exists()


@every_kind
def test_a_new_environment_is_put_to_the_user(agent, workspace):
    shutil.rmtree(workspace / ".venv")
    assert "under another name" in told(agent, "put('.venv/pyvenv.cfg')")
    assert not (workspace / ".venv").exists()


@every_kind
def test_bytecode_in_the_environment_is_dropped_quietly(agent, workspace):
    assert not told(agent, f"put('{SITE}/package/__pycache__/module.pyc')").strip()
    assert not list(workspace.rglob("*.pyc"))


def test_undo_does_not_bring_a_refused_change_back(agent, workspace, undo):
    before = contents(workspace)
    run(agent, "put('.envrc'); put('.git/hooks/pre-push')")
    undo("--all")
    assert contents(workspace) == before
    assert not told(agent, "1").strip()


def test_a_hook_does_not_change_before_the_yes(agent, user, workspace):
    seen = []
    user.ask = lambda _question: seen.append(os.listdir(workspace / ".git/hooks")) or "yes"
    value(agent, "put('.git/hooks/new'); os.chmod('.git/hooks/new', 0o755)")
    assert [sorted(names) for names in seen] == [["post-commit", "pre-push"]]
    assert os.access(workspace / ".git/hooks/new", os.X_OK)


def test_settings_cannot_be_added_to_once_they_have_passed(agent, workspace):
    code = f"""file = open('.git/config.lock', 'w'); file.write({CONFIG!r}); file.flush()
os.rename('.git/config.lock', '.git/config'); file.write('pager = run-me'); file.close()
open('.git/config').read()"""
    assert value(agent, code) == repr(CONFIG)


def test_no_hard_link_leads_to_a_protected_file(agent):
    assert "cross-device" in run(agent, "os.link('.git/config', 'other')").error


def test_a_background_job_is_refused_without_waiting(agent, user, workspace):
    script = "until [ -e go ]; do sleep 0.01; done; echo x > .envrc; echo x > finished"
    value(agent, f"import subprocess; _ = subprocess.Popen(['bash', '-c', {script!r}])")
    (workspace / "go").touch()
    while not (workspace / "finished").exists():
        time.sleep(0.01)
    assert not (workspace / ".envrc").exists()
    assert not user.questions


def test_a_folder_that_is_moved_in_is_checked(agent, workspace):
    code = (
        "put('node_modules/a/b/.envrc'); os.rename('node_modules/a', 'a'); open('a/b/.envrc', 'a')"
    )
    assert "a/b/.envrc was taken back" in told(agent, code)
    assert os.listdir(workspace / "a/b") == [".envrc.refused"]


def test_the_folder_of_hooks_that_the_settings_name_is_checked(agent, workspace):
    write(workspace, {".git/config": f"{CONFIG}\thooksPath = tools/git\n"})
    assert "tools/git/pre-push was taken back" in told(agent, "put('tools/git/pre-push')")


def test_the_users_own_edit_during_a_cell_stays(workspace):
    def edit_by_hand():
        write(workspace, {".envrc": "mine"})

    with Agent(tools=[edit_by_hand]) as agent:
        assert not told(agent, "edit_by_hand(); open('other', 'w').close()").strip()
    assert (workspace / ".envrc").read_text() == "mine"


@pytest.mark.parametrize("agent", LINUX_KINDS, indirect=True)
def test_one_yes_opens_the_environment(agent, user, workspace):
    assert "--allow-write .venv" in told(agent, "put('.venv/bin/tool')")
    user.questions.clear()
    user.answers.append("yes")
    for name in ("one", "two"):
        assert not told(agent, f"put('{SITE}/{name}/a.py'); put('.venv/bin/{name}')").strip()
        agent.session.restart_kernel()
    assert len(user.questions) == 1
    assert (workspace / ".venv/bin/two").exists()


def test_the_default_sandbox_leaves_no_new_envrc(workspace):
    with Agent() as agent:
        run(agent, PUT + "put('.envrc')")
    assert not (workspace / ".envrc").exists()


@pytest.mark.parametrize(
    ("added", "harmless"),
    [
        ("[user]\n\tname = A B\n\temail = a@example.com\n", True),
        ('[branch "main"]\n\tremote = origin\n\tmerge = refs/heads/main\n', True),
        ("\tfsmonitor = run-me\n", False),
        ("[user] name = x\n", False),
        ("[core] pager = run-me\n", False),
        ("[include]\n\tpath = ../other\n", False),
        ("[alias]\n\tname = !run-me\n", False),
        ("[user]\n\tname = x\\\n[core]\n", False),
        ('[submodule "a"]\n\tupdate = !run-me .update=none\n', False),
        ("[rebase]\n\tinstructionFormat = %s%nexec run-me\n", False),
        ('[remote "a"]\n\tuploadpack = run-me\n', False),
        ("\tworktree = /home/me\n", False),
    ],
)
def test_which_git_settings_are_harmless(added, harmless):
    assert passes(added) == harmless


@pytest.mark.parametrize(
    ("address", "harmless"),
    [
        ("https://me:word@example.com/a.git", True),
        ("git@example.com:me/a.git", True),
        ("../beside", True),
        ("/project/bare.git", True),
        ("./bare", False),  # code could write its hooks
        ("ext::sh -c run-me", False),
        ("helper://example.com", False),
        ("ssh://-oProxyCommand=run-me/a", False),
    ],
)
def test_which_remotes_are_harmless(address, harmless):
    assert passes(f'[remote "origin"]\n\turl = {address}\n') == harmless


def passes(added):
    before, after = CONFIG.encode(), (CONFIG + added).encode()
    return is_harmless(before, after, "/project/.git", lambda path: path.startswith("/project"))
