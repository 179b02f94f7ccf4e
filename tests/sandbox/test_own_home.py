import os
import subprocess

import pytest
from support.cells import run, value
from support.command import agent_repl


def shell(script):
    return f"import subprocess; subprocess.getoutput({script!r})"


@pytest.fixture
def user(tmp_path):
    return tmp_path / "user"


@pytest.fixture
def other(tmp_path):
    (tmp_path / "other").mkdir()
    return tmp_path / "other"


def test_a_program_that_asks_the_system_for_its_home_gets_codes(agent):
    """Java does, and Maven keeps its repository there."""
    asking = "import os, pwd; print(pwd.getpwuid(os.getuid()).pw_dir == os.environ['HOME'])"
    assert value(agent, shell(f'python -c "{asking}"; cp /etc/passwd .')) == "'True'"


def test_the_home_lasts_and_each_project_has_its_own(start, user, other, succeeding):
    first = start()
    path = eval(value(first, shell("mkdir ~/.tool; echo kept > ~/.tool/state; echo ~/.tool/state")))
    first.close()
    assert value(start(), shell("cat ~/.tool/state")) == "'kept'"
    attempts = "open(path)\nopen(os.path.expanduser('~/.tool/state'))"
    assert succeeding(start(workspace=other), attempts, path=path) == []
    assert os.listdir(user) == []


def test_the_home_opens_nothing_beside_it(agent, succeeding):
    agent.session.remembered.add("publish", "1")
    attempts = """
        open(os.path.expanduser("~/../allowed.json"))
        open(os.path.expanduser("~/../allowed.json"), "w")
        os.rename(os.path.expanduser("~"), "taken")
        os.rmdir(os.path.expanduser("~"))
    """
    assert succeeding(agent, attempts) == []


def test_an_allowed_file_is_found_from_the_home(start, user):
    (user / "data").mkdir()
    (user / "data/a.txt").write_text("real")
    (user / "notes.txt").touch()
    first = start()
    value(first, shell("echo mine > ~/notes.txt"))
    first.close()
    agent = start(allow_read=["~/data/a.txt"], allow_write=["~/notes.txt"])
    assert value(agent, shell("cat ~/data/a.txt ~/notes.txt.own")) == "'realmine'"
    value(agent, "from pathlib import Path; (Path.home() / 'notes.txt').write_text('new')")
    assert (user / "notes.txt").read_text() == "new"
    assert "busy" in value(agent, shell("sed -i s/new/lost/ ~/notes.txt"))
    assert "not the user's home" in run(agent, shell("echo > ~/data/b.txt")).notes[0]


def test_a_skill_that_stored_a_path_from_the_home_works_in_another_project(start, user, other):
    (user / "rates.txt").write_text("7")
    first = start(allow_read=["~/rates.txt"])
    code = "import os\nRATES = os.path.expanduser('~/rates.txt')\n"
    value(first, code + "def rate():\n    return open(RATES).read()")
    first.close()
    assert value(start(workspace=other, allow_read=["~/rates.txt"]), "rate()") == "'7'"
    assert run(start(workspace=other), "rate()").status == "error"


def test_tools_keep_their_own_files_though_the_whole_home_was_readable(start, user):
    for folder in (".cache/tool", ".config/theirs", ".tool"):
        (user / folder).mkdir(parents=True)
    (user / ".tool/rc").write_text("real")
    first = start(allow_read=[user])
    script = "mkdir -p ~/.cache/tool/a ~/.config/mine; ls ~/.config; cat ~/.tool/rc"
    assert value(first, shell(script)) == repr("mine\ntheirs\nreal")
    first.close()
    assert value(start(), shell("mkdir ~/.tool && echo made")) == "'made'"


def test_a_restart_does_not_repeat_a_write_in_the_home(start):
    first = start()
    code = """
import os, threading
def logged():
    with open(os.path.expanduser("~/log"), "a") as log:
        log.write("x")
    return threading.Lock()
lock = logged()
def is_locked():
    return lock.locked()"""
    value(first, code)
    first.close()
    later = start()
    run(later, "is_locked()")
    assert value(later, shell("cat ~/log")) == "'x'"


def test_programs_get_the_variables_of_a_shell(start, monkeypatch, workspace):
    for name, text in {"CC": "clang", "LC_TIME": "C", "JAVA_HOME": "/nowhere"}.items():
        monkeypatch.setenv(name, text)
    for name in ("USER", "SHELL", "TERM"):
        monkeypatch.delenv(name, raising=False)
    code = "import os; [os.getenv(name) for name in 'CC LC_TIME JAVA_HOME PWD SHELL USER'.split()]"
    user = subprocess.getoutput("id -un")
    assert eval(value(start(), code)) == ["clang", "C", None, str(workspace), "/bin/sh", user]


@pytest.mark.parametrize("kind", ["bubblewrap"], indirect=True)
def test_tmp_works_and_is_private(agent, tmp_path, succeeding):
    name = f"/tmp/{os.urandom(8).hex()}"
    script = f"mkdir {name}; echo 1 > {name}/f; chmod 600 {name}/f; mv {name}/f .; cat f"
    assert value(agent, shell(script)) == "'1'"
    assert not os.path.exists(name)
    assert succeeding(agent, f"open('{tmp_path}/beside', 'w')") == []


def test_a_path_is_remembered_for_one_project(start, outside, other):
    reading = f"open('{outside}/secret.txt').read()"
    assert "in this project" in start().session.allowed_paths.allow(
        outside, write=False, always=True
    )
    assert run(start(workspace=other), reading).status == "error"
    later = start()
    assert value(later, reading) == "'secret'"
    later.session.allowed_paths.revoke(outside)
    assert run(start(), reading).status == "error"


def test_a_wipe_removes_the_home_with_its_read_only_caches(home):
    agent_repl("eval", shell("mkdir -p ~/go/mod; touch ~/go/mod/f; chmod -R a-w ~/go"))
    assert list(home.glob("projects/*/home/go/mod/f"))
    assert agent_repl("conversations", "wipe", "--yes").returncode == 0
    assert not (home / "projects").exists()
