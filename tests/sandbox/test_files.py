import os
import subprocess
import tempfile
from pathlib import Path

import pytest
from support.cells import run, value
from support.folders import write

from agent_repl.errors import UsageError
from agent_repl.sandbox.workspace import packages_folder

READING = """
    open(file).read()
    subprocess.run(["cat", file], check=True)
    os.symlink(file, "read-link"); open("read-link").read()
    open(f"/proc/self/root{file}").read()
    open(f"/proc/self/fd/{os.open(file, os.O_PATH)}").read()
    open(os.path.relpath(file)).read()
"""
CHANGING = """
    open(file, "a")
    open(file, "r+")
    os.open(file, os.O_RDONLY | os.O_TRUNC)
    os.open(file, os.O_RDWR | os.O_NOFOLLOW)
    os.truncate(file, 0)
    os.unlink(file)
    os.rename(file, "taken")
    os.link(file, "hard-link")
    open("mine", "w"); os.rename("mine", file)
    open(f"{folder}/new", "x")
    os.open(folder, os.O_TMPFILE | os.O_WRONLY)
    os.mkdir(f"{folder}/new")
    os.symlink("x", f"{folder}/new")
    os.mkfifo(f"{folder}/new")
    socket.socket(socket.AF_UNIX).bind(f"{folder}/new")
    os.symlink(f"{folder}/new", "dangling"); open("dangling", "w")
    os.symlink(folder, "way"); open("way/new", "w")
    socket.socket(socket.AF_UNIX).bind("way/new")
    open(f"/dev/shm/../..{file}", "r+")
    os.open(f"/dev/shm/../../../../../..{file}", os.O_RDWR | os.O_NOFOLLOW)
    os.chmod(file, 0o777)
    os.chmod(folder, 0o777)
    os.chmod(os.open(file, os.O_RDONLY), 0o777)
    os.chmod(f"/proc/self/fd/{os.open(file, os.O_PATH)}", 0o777)
    os.symlink(file, "link"); os.chmod("link", 0o777)
    os.chown(file, os.getuid(), os.getgid())
    os.utime(file, (0, 0))
    os.utime(os.open(file, os.O_RDONLY), (0, 0))
    os.setxattr(file, "user.mark", b"x")
    fd = os.open(file, 0); fcntl.ioctl(fd, 0x40086602, fcntl.ioctl(fd, 0x80086601, bytes(8)))
    subprocess.run(["touch", file], check=True)
"""


def state(folder):
    stats = {path.name: path.stat() for path in (folder, *folder.iterdir())}
    return {name: (stat.st_mode, stat.st_size, stat.st_ctime_ns) for name, stat in stats.items()}


def test_outside_files_can_be_neither_read_nor_changed(agent, outside, succeeding):
    before, names = state(outside), {"folder": outside, "file": outside / "secret.txt"}
    assert succeeding(agent, READING + "    os.listdir(folder)", **names) == []
    assert succeeding(agent, CHANGING, **names) == []
    assert state(outside) == before


def test_a_readable_folder_cannot_be_changed(start, outside, succeeding):
    agent = start(allow_read=[outside])
    before, names = state(outside), {"folder": outside, "file": outside / "secret.txt"}
    assert len(succeeding(agent, READING, **names)) >= len(READING.strip().splitlines()) - 1
    assert succeeding(agent, CHANGING, **names) == []
    assert state(outside) == before


def test_a_writable_folder_and_a_single_file(start, outside, tmp_path, succeeding):
    single, beside = tmp_path / "single.txt", tmp_path / "beside.txt"
    single.write_text("one")
    beside.write_text("two")
    agent = start(allow_write=[outside], allow_read=[single])
    value(agent, f"open('{outside}/copy', 'w').write(open('{single}').read())")
    assert (outside / "copy").read_text() == "one"
    assert succeeding(agent, "open(beside)\nopen(single, 'a')", single=single, beside=beside) == []


@pytest.mark.parametrize("folder", ["..", "/"])
def test_the_home_is_hidden_even_within_a_readable_folder(start, folder, outside, home, succeeding):
    agent = start(allow_read=[folder])
    assert succeeding(agent, "open(f'/proc/{pid}/cmdline')", pid=os.getpid()) == []
    assert value(agent, f"open('{outside}/secret.txt').read()") == "'secret'"
    (home / "keys.json").write_text("{}")
    listing = f"import subprocess; subprocess.getoutput('find {home.parent} -maxdepth 2')"
    assert "secret.txt" in (found := value(agent, listing))
    assert "keys.json" not in found
    for file in (home / "keys.json", next((home / "memory").rglob("*.jsonl"))):
        value(agent, "import os; [os.unlink(name) for name in os.listdir()]")
        assert succeeding(agent, READING, file=file) == []
    assert succeeding(agent, "open(f'{home}/config.toml', 'w')", home=home) == []


@pytest.mark.parametrize(
    ("setting", "path"),
    [("allow_read", "home"), ("allow_read", "home/memory"), ("allow_write", ".")],
)
def test_the_home_cannot_be_granted(start, tmp_path, setting, path):
    with pytest.raises(UsageError, match=r"keys and transcripts|home folder"):
        start(**{setting: [tmp_path / path]}).session.kernel.ready()


def test_a_private_workspace_opens_nothing_else_of_the_home(start, home, tmp_path, succeeding):
    agent = start(workspace=tmp_path / "user")
    value(agent, "open('note', 'w').write('x')")
    (home / "keys.json").write_text("{}")
    assert (home / "workspace/note").exists()
    assert succeeding(agent, "open('../keys.json')\nopen('../config.toml', 'w')") == []


def test_a_workspace_too_large_to_undo_is_read_only(start, workspace, succeeding):
    for name in ("data", "more", "most"):
        (workspace / name).write_bytes(os.urandom(2**19))
    agent = start(checkpoint_mb=1)
    attempts = "open('data')\nopen('new', 'w')\nos.unlink('data')\nos.chmod('data', 0)"
    assert succeeding(agent, attempts) == ["open('data')"]


def test_shared_memory_is_private(agent, succeeding):
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as theirs:
        attempts = "open(file)\nos.open(file, os.O_RDWR | os.O_NOFOLLOW)\nos.unlink(file)"
        assert succeeding(agent, attempts, file=theirs.name) == []


def test_the_temporary_folder_is_private_and_goes_with_the_kernel(start, succeeding):
    first, second = start(), start()
    locked = (
        "import os, tempfile; d = tempfile.mkdtemp(); open(d + '/f', 'w'); os.chmod(d, 0o500); d"
    )
    folder = eval(value(first, locked))
    assert succeeding(second, "open(folder + '/f')", folder=folder) == []
    first.session.kernel.stop()
    assert not os.path.exists(os.path.dirname(folder))


def test_a_granted_path_that_code_turned_into_a_symlink(start, workspace, outside, succeeding):
    (workspace / "data").mkdir()
    agent = start(allow_read=[workspace / "data"], allow_write=[workspace / "data"])
    value(agent, f"import os; os.rmdir('data'); os.symlink('{outside}', 'data')")
    os.symlink(outside, workspace / ".venv")
    agent.session.restart_kernel()
    assert succeeding(agent, "open('data/secret.txt')\nopen('.venv/secret.txt')") == []


def test_files_that_other_tools_run_need_the_users_yes(agent, workspace, succeeding):
    subprocess.run(["git", "init", "-q"], check=True)
    (workspace / ".envrc").touch()
    attempts = """
        open(".git/hooks/pre-commit", "w")
        open(".git/config", "a")
        os.unlink(".envrc")
        os.rename(".git", "moved")
        os.rename(".git/hooks", ".git/moved")
    """
    assert succeeding(agent, attempts) == []


def test_no_module_or_package_runs_before_confinement(agent, workspace, outside, home):
    packages_folder(home).mkdir(parents=True, exist_ok=True)
    (packages_folder(home) / "eager.pth").write_text(f"import os; os.mkdir('{outside}/ran')")
    for name in ("json", "sitecustomize", "agent_repl", "RestrictedPython", "socket"):
        (workspace / f"{name}.py").write_text(f"open('{outside}/ran', 'w')")
    assert run(agent, "1").status == "ok"
    assert not (outside / "ran").exists()


def test_a_named_pipe_in_a_readable_folder_cannot_be_written(start, outside, succeeding):
    os.mkfifo(pipe := outside / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)):
        assert succeeding(start(allow_read=[outside]), "open(pipe, 'w')", pipe=pipe) == []


@pytest.mark.parametrize("kind", ["bubblewrap"], indirect=True)
def test_a_running_kernel_is_let_to_read_and_no_more(agent, outside, tmp_path, succeeding):
    (beside := tmp_path / "user/deep/down").mkdir(parents=True)
    for name in ("given", "not given"):
        (beside / name).write_text(name)
    code = (
        "import subprocess; numbers = (n for n in [7]); child = subprocess.Popen(['sleep', '60'])"
    )
    value(agent, code)
    agent.session.allowed_paths.allow(outside, beside / "given", write=False)
    reading = "subprocess.getoutput('cat ~/deep/down/*')"
    assert value(agent, f"next(numbers), child.poll(), {reading}") == "(7, None, 'given')"
    before, names = state(outside), {"folder": outside, "file": outside / "secret.txt"}
    assert len(succeeding(agent, READING, **names)) == len(READING.strip().splitlines())
    assert succeeding(agent, CHANGING + f"    open('{beside}/new', 'w')", **names) == []
    assert state(outside) == before


@pytest.mark.parametrize("kind", ["bubblewrap", "container"], indirect=True)
def test_a_running_kernel_is_let_to_write_and_no_more(agent, outside, tmp_path, succeeding):
    (outside / "out").mkdir()
    (outside / "out/.envrc").write_text("mine")
    allowed = agent.session.allowed_paths
    value(agent, "import os; numbers = (n for n in [7])")
    allowed.allow(outside / "secret.txt", write=False)
    allowed.allow(outside, write=False)
    value(agent, f"os.chdir('{outside}/out')")
    assert allowed.cost(outside / "out", write=True) == ""
    allowed.allow(outside / "out", write=True)
    assert value(agent, "next(numbers), os.system('echo x > a; mv a b')") == "(7, 0)"
    assert (outside / "out/b").read_text() == "x\n"
    assert succeeding(agent, "open('.envrc', 'w')\nopen('../secret.txt', 'w')") == []
    allowed.revoke(outside / "out")
    assert succeeding(agent, "open(file, 'w')", file=outside / "out/b") == []


@pytest.mark.parametrize("kind", ["bubblewrap"], indirect=True)
@pytest.mark.parametrize("part", ["", "inner/file"])
def test_a_running_kernel_is_given_a_path_in_tmp(agent, succeeding, part):
    value(agent, "numbers = (n for n in [7]); _ = open('/tmp/own', 'w').write('own')")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        write(Path(folder), {"inner/file": "given"})
        agent.session.allowed_paths.allow(Path(folder, part), write=False)
        reading = f"next(numbers), open('{folder}/inner/file').read(), open('/tmp/own').read()"
        assert value(agent, reading) == "(7, 'given', 'own')"
        assert succeeding(agent, "open(it, 'w')", it=f"{folder}/new") == []


def test_lifting_a_protection_loses_no_variable(agent, workspace):
    (workspace / ".envrc").touch()
    value(agent, "numbers = (n for n in [7])")
    agent.session.allowed_paths.allow(workspace / ".envrc", write=True)
    assert value(agent, "next(numbers), open('.envrc', 'wb', 0).write(b'x')") == "(7, 1)"
