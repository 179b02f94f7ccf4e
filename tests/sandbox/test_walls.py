import os
import shutil
import socket
import sqlite3
import subprocess
from contextlib import closing

import pytest
from support.cells import ScriptedUser, run, value
from support.command import agent_repl
from support.model_server import cell
from support.sandboxes import require
from support.terminal import Terminal

from agent_repl import Agent
from agent_repl.errors import Failure
from agent_repl.events import CellResult, Notice

READING = [
    "open(file).read()",
    "try:\n    open(file)\nexcept OSError:\n    pass",
    "import sqlite3; sqlite3.connect(f'file:{file}?mode=ro', uri=True)",
    "subprocess.run(['cat', file])",
    "subprocess.run(['ls', file], stderr=subprocess.DEVNULL).returncode",
    "os.system(f'cat {file} 2>/dev/null')",
    "subprocess.run(['sh', 'job.sh'], capture_output=True, check=True)",
    "subprocess.getoutput('sh job.sh')",
    "open('link').read()",
    "os.path.exists('../outside/secret.txt')",
]
WRITING = [
    "open(f'{folder}/new', 'w')",
    "os.system('sh write.sh 2>/dev/null')",
    "os.makedirs(f'{folder}/a/b')",
]


def program(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def notes(agent, code):
    return [note for note in run(agent, code).notes if "sandbox" in note or "own" in note]


@pytest.fixture
def user(tmp_path):
    return tmp_path / "user"


def test_a_stopped_file_is_named_with_the_way_to_allow_it(agent, outside, workspace):
    file = outside / "secret.txt"
    (workspace / "job.sh").write_text(f"cp {file} copy")
    (workspace / "write.sh").write_text(f"touch {outside}/new")
    (workspace / "link").symlink_to(file)
    run(agent, f"import os, subprocess; file, folder = {str(file)!r}, {str(outside)!r}")
    for code in READING:
        (note,) = notes(agent, code)
        assert "does not let code read" in note, code
        flag = note.split("--allow-read ")[1].split()[0]
        assert os.path.samefile(flag, file), code
    for code in WRITING:
        (note,) = notes(agent, code)
        assert f"--allow-write {outside} or" in note, code


def test_routine_probes_and_missing_files_are_no_walls(agent, user, outside, kind):
    for name in (".netrc", ".gitconfig", ".curlrc", "../pyproject.toml", "../package.json"):
        (user / name).touch()
    code = f"""
import getpass, mimetypes, os, ssl, subprocess
mimetypes.init(), ssl.create_default_context(), getpass.getuser()
for name in ("~" + os.sep + ".netrc", os.pardir + os.sep + "pyproject.toml"):
    try:
        open(os.path.expanduser(name))
    except OSError:
        pass
os.system("git init -q; git status; id; python -m this >/dev/null; rm -f x; mkdir -p $PWD/a/b")
os.system("cd a/b && ls ../b")
print("{outside}/secret.txt", "GET /api/users: 404 Not Found", sep="\\n")
subprocess.run(["awk", "/a/b/ {{}}", "/dev/null", "url=http://example.com/a/b"])
os.system("cat missing" + "; echo > /tmp/f.$$; cat /tmp/f.$$" * {kind == "bubblewrap"})"""
    result = run(agent, code)
    assert (result.status, result.notes) == ("ok", [])
    if kind != "bubblewrap":
        assert run(agent, f"os.system('cat {outside}/missing; no-such-program')").notes == []


@pytest.mark.parametrize("answer", [None, "no"])
def test_notes_do_not_tell_whether_an_outside_path_exists(
    workspace, user, outside, monkeypatch, answer
):
    hidden = outside / "hidden"
    (workspace / "link").symlink_to(hidden / "link")
    monkeypatch.setenv("PATH", f"{hidden}/bin:{os.environ['PATH']}")
    cells = [
        *(f"open('{path}')" for path in (hidden / "file", hidden / "link", "link", "link/x")),
        f"open('{hidden}/new', 'w')",
        f"os.unlink('{hidden}/file')",
        f"os.path.exists('{hidden}/file')",
        f"socket.socket(socket.AF_UNIX).connect('{hidden}/socket')",
        f"subprocess.run(['{hidden}/bin/mytool'])",
        "os.system('mytool; uname')",
        "open(os.path.expanduser('~/papers/a.txt'))",
        "os.system('mkdir -p ~/papers; touch ~/papers/b.txt ~/.profile')",
    ]

    def seen():
        asked = ScriptedUser(*[answer] * 20)
        with Agent(sandbox=require("bubblewrap"), user=asked) as agent:
            run(agent, "import os, socket, subprocess")
            events = [event for code in cells for event in agent.eval(code)]
        told = [event.text for event in events if isinstance(event, Notice)]
        return [event.notes for event in events if isinstance(event, CellResult)], told, asked

    for_model, *_ = seen()
    assert all(for_model)
    for path in ("bin/mytool", "bin/uname", "file"):
        program(hidden / path, "")
    program(user / "papers/a.txt", "")
    program(user / ".profile", "")
    (hidden / "link").symlink_to(outside / "secret.txt")
    with socket.create_server(f"{hidden}/socket", family=socket.AF_UNIX):
        again, for_user, asked = seen()
    assert again == for_model
    assert "Let code run your mytool" in str([question.text for question in asked.questions])
    assert (f"--allow-read {hidden}/bin " in str(for_user)) == (answer is None)


def test_the_user_is_asked_and_no_variable_is_lost(start, outside):
    asked = ScriptedUser("always")
    agent = start(user=asked)
    reading = f"open('{outside}/secret.txt').read()"
    (note,) = notes(agent, f"rows = [1, 2]\n{reading}")
    assert "try again" in note
    assert f"read {outside}/secret.txt?" in asked.questions[0].text
    assert value(agent, f"rows, {reading}") == "([1, 2], 'secret')"
    assert value(start(), reading) == "'secret'"


def test_reading_is_allowed_without_losing_what_cannot_be_stored(start, outside, succeeding):
    (outside / "data").mkdir()
    (outside / "data/a.txt").write_text("a")
    (outside / "data/link").symlink_to(outside / "secret.txt")
    with closing(sqlite3.connect(outside / "data/b.db")) as database:
        database.execute("create table t as select 7")
    asked = ScriptedUser("yes")
    agent = start(user=asked)
    value(agent, "import os, sqlite3, subprocess; cat = subprocess.Popen('cat', stdin=-1)")
    assert "try again" in notes(agent, f"os.listdir(folder := '{outside}/data')")[0]
    code = f"""(cat.poll(), sorted(os.listdir(folder)), open(folder + "/a.txt").read(),
        os.path.exists("{outside}/data/a.txt"),
        sqlite3.connect(f"file:{{folder}}/b.db?mode=ro", uri=True)
        .execute("select * from t").fetchone())"""
    assert run(agent, code).text() == "(None, ['a.txt', 'b.db', 'link'], 'a', True, (7,))"
    assert [question.text for question in asked.questions] == [
        f"Let code read everything in {outside}/data?"
    ]
    attempts = """
        open(folder + "/link")
        open(folder + "/../secret.txt")
        os.open("../secret.txt", os.O_RDONLY, dir_fd=os.open(folder, os.O_RDONLY))
        open(folder + "/a.txt", "r+")
        open("/proc/self/fd/%d" % os.open(folder + "/a.txt", os.O_RDONLY), "w")
        os.fchmod(os.open(folder + "/a.txt", os.O_RDONLY), 0o777)
        open(folder + "/new", "w")"""
    assert succeeding(agent, attempts) == []


def test_programs_get_a_lent_path_with_a_new_kernel(outside):
    asked = ScriptedUser("yes", None, "yes")
    search = f"os.system('grep -rh secret {outside} 2>/dev/null')"
    with Agent(sandbox=require("landlock"), user=asked) as agent:
        value(agent, "import os, subprocess; child = subprocess.Popen(['cat'], stdin=-1)")
        assert "only its own Python" in notes(agent, f"os.listdir('{outside}')")[0]
        assert "until the kernel restarts" in notes(agent, search)[0]
        assert "try again" in notes(agent, search)[0]
        assert asked.questions[2].text == (
            f"Let programs too read everything in {outside}? "
            "The kernel will restart, and code must make child again."
        )
        assert run(agent, search).output == "secret\n"


def test_a_no_is_not_asked_again_and_credentials_are_never_offered(start, outside, user, kind):
    (user / ".ssh").mkdir()
    (user / ".ssh/id_rsa").touch()
    asked = ScriptedUser("no", "yes")
    agent = start(user=asked)
    for _ in range(2):
        (note,) = notes(agent, f"open('{outside}/secret.txt')")
        assert ("not try another way" in note, "declined" in note) == (True, kind != "bubblewrap")
    assert "--allow-read" in notes(agent, f"open('{user}/.ssh/id_rsa')")[0]
    assert len(asked.questions) == 1


def test_what_cannot_be_allowed_says_so(start, home, user, outside, kind):
    asked = ScriptedUser()
    agent = start(user=asked)
    assert "keys and transcripts" in notes(agent, f"open('{home}/cache/canary')")[0]
    assert "whole home folder" in notes(agent, f"open('{user}/new', 'w')")[0]
    with socket.create_server(f"{outside}/s", family=socket.AF_UNIX):
        code = f"import socket; socket.socket(socket.AF_UNIX).connect_ex('{outside}/s')"
        assert "Unix sockets cannot be allowed" in notes(agent, code)[0]
    (note,) = notes(agent, f"open('/tmp/{os.urandom(8).hex()}.png', 'w')")
    assert ("goes with the kernel" if kind == "bubblewrap" else "$TMPDIR") in note
    assert asked.questions == []


def test_a_path_from_the_home_means_the_users_file(start, user):
    (user / "data").mkdir()
    (user / "data/a.csv").write_text("1")
    agent = start(user=ScriptedUser("yes"))
    reading = "from pathlib import Path; (Path.home() / 'data' / 'a.csv').read_text()"
    assert f"read {user}/data/a.csv" in notes(agent, reading)[0]
    assert value(agent, reading) == "'1'"
    assert "not the user's home" in notes(agent, "(Path.home() / 'out.txt').write_text('')")[0]


TOOLCHAINS = {
    "rustup": (".cargo/bin", {".cargo/bin/rustup": "", ".rustup/real": "echo 1.0"}),
    "pyenv": (".pyenv/shims", {".pyenv/real": "echo 1.0"}),
    "nvm": (".nvm/versions/node/v9/bin", {".nvm/versions/node/v9/lib/real": "echo 1.0"}),
}


@pytest.mark.parametrize("name", TOOLCHAINS)
@pytest.mark.parametrize("call", ["subprocess.run(['mytool'])", "os.system('mytool')"])
def test_a_toolchain_takes_one_question(start, user, monkeypatch, name, call, succeeding):
    folder, files = TOOLCHAINS[name]
    for path, text in files.items():
        program(user / path, text)
    program(user / folder / "mytool", f"exec ~/{path}")
    (user / ".cargo").mkdir(exist_ok=True)
    (user / ".cargo/credentials.toml").touch()
    monkeypatch.setenv("PATH", f"{user / folder}:{os.environ['PATH']}")
    asked = ScriptedUser("yes")
    assert "try again" in notes(start(user=asked), f"import os, subprocess; {call}")[0]
    later = start(user=asked)
    assert value(later, "import subprocess; subprocess.getoutput('mytool')") == "'1.0'"
    assert len(asked.questions) == 1
    assert succeeding(later, f"open('{user}/.cargo/credentials.toml')") == []


def test_a_program_that_is_not_the_one_of_the_users_shell(agent, user, monkeypatch):
    program(user / "bin/uname", "echo theirs")
    monkeypatch.setenv("PATH", f"{user}/bin:{os.environ['PATH']}")
    assert f"run {user}/bin/uname" in str(list(agent.eval("import os; os.system('uname; true')")))


def test_the_repl_asks_there_and_then(server, outside):
    reading = cell(f"import os; os.system('cat {outside}/secret.txt')")
    server.add(reading, reading, "Read it.")
    with Terminal(*server.flags) as terminal:
        terminal.wait_for_prompt()
        terminal.enter("go")
        terminal.answer("Let code read", "y")
        terminal.wait_for("Read it.")
    assert "try again" in server.requests[1].results[-1]
    assert server.requests[2].results[-1].startswith("secret")


def test_variables_are_given_and_credentials_arrive_as_stand_ins(monkeypatch):
    password = "Zq7" + os.urandom(12).hex()
    monkeypatch.setenv("DATABASE_URL", f"postgres://app:{password}@db.example.com/shop")
    monkeypatch.setenv("MODE", "fast")
    flags = ["--env", "MODE", "--env", "DATABASE_URL", "--env", "PAIR=a=b", "--env", "UNSET"]
    code = "import os; os.system('echo $MODE $PAIR ${UNSET-no}; echo $DATABASE_URL | rev')"
    first, url, _status = agent_repl(*flags, "eval", code).stdout.splitlines()
    assert first == "fast a=b no"
    assert password not in url[::-1]
    assert url[::-1].endswith("@db.example.com/shop")
    assert agent_repl("--env", "=x", "eval", "1").returncode == 2


def test_a_variable_is_given_to_the_running_kernel_and_remembered(home):
    getting = "import os; os.getenv('MODE')"
    with Agent() as agent:
        value(agent, "numbers = (n for n in range(3))")
        agent.session.variables.give("MODE=fast", always=True)
        assert value(agent, f"{getting}, next(numbers)") == "('fast', 0)"
        with pytest.raises(Failure, match="credential"):
            agent.session.variables.give(f"API_TOKEN={os.urandom(16).hex()}", always=True)
    with Agent() as agent:
        assert value(agent, getting) == "'fast'"
        agent.session.variables.revoke("MODE")
        assert value(agent, getting) is None
    assert "MODE" not in subprocess.getoutput(f"cat {home}/projects/*/allowed.json")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root could write there outside")
def test_root_is_told_of_another_users_folder(agent, workspace):
    (workspace / "theirs").mkdir()
    os.chown(workspace / "theirs", 1234, 1234)
    assert "theirs is another user's" in notes(agent, "open('theirs/new', 'w')")[0]


def test_a_question_names_the_variables_that_a_new_kernel_would_lack(start, kind, outside):
    if kind != "landlock":
        pytest.skip("the running kernel is widened")
    asked = ScriptedUser("no")
    code = "import subprocess; kept = 1; child = subprocess.Popen(['cat'], stdin=subprocess.PIPE)"
    run(start(user=asked), f"{code}; open('{outside}/new', 'w')")
    assert asked.questions[0].text.endswith("will restart, and code must make child again.")


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_a_clone_that_borrows_objects_gets_them_after_one_question(outside, workspace, kind):
    def git(*words):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        subprocess.run(["git", *identity, *words], check=True, capture_output=True)

    git("init", outside)
    git("-C", outside, "commit", "--allow-empty", "-m", "First")
    git("clone", "--shared", outside, workspace)
    user = ScriptedUser("yes")
    with Agent(sandbox=kind, user=user) as agent:
        assert "The user has now allowed it" in " ".join(notes(agent, "!git log"))
        assert f"{outside}/.git/objects" in user.questions[0].text
        assert "First" in run(agent, "!git log").output
