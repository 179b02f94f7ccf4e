import gzip
import os
import py_compile
import stat
import subprocess
import sys
import zipfile

import pytest
from support.cells import run, value

from agent_repl.sandbox.workspace import packages_folder


def test_scientific_packages(start, workspace):
    code = """
import numpy, pandas, matplotlib.pyplot as plt
frame = pandas.DataFrame(numpy.eye(200) @ numpy.eye(200))
frame.to_csv("frame.csv")
plt.plot([1, 2]); plt.savefig("plot.png")
int(pandas.read_csv("frame.csv", index_col=0).values.sum())"""
    assert value(start(memory_mb=1024), code) == "200"
    assert (workspace / "plot.png").stat().st_size


def test_the_machines_limits_are_readable_or_absent(agent):
    """DuckDB, for one, does not start if they exist but are refused."""
    value(agent, "import os; os.path.isdir('/sys/fs/cgroup') and os.listdir('/sys/fs/cgroup')")


def test_files(agent, workspace):
    code = """
import getpass, mimetypes, os, shutil, sqlite3, tarfile, tempfile, time
os.umask(0o027)
os.makedirs("a/b/", exist_ok=True)
with open("a/b/f", "w") as file:
    file.write("text")
    os.fchmod(file.fileno(), 0o751)
os.utime("a/b/f", (5, 7))
os.symlink("f", "a/b/link")
os.link("a/b/f", "a/hard")
shutil.copytree("a", "copy", symlinks=True)
os.truncate("copy/hard", 2)
os.replace("copy/hard", "copy/b/short")
with tarfile.open("a.tar", "w") as archive:
    archive.add("a")
with tempfile.TemporaryDirectory() as folder, tarfile.open("a.tar") as archive:
    archive.extractall(folder, filter="data")
    shutil.move(folder + "/a", "unpacked")
shutil.rmtree("a")
with tempfile.TemporaryFile() as file:
    file.write(b"x")
database = sqlite3.connect("data.db")
database.executescript("create table t(x); pragma journal_mode=wal; insert into t values (3)")
database.execute("select x from t").fetchone(), mimetypes.guess_type("x.html")[0]"""
    assert value(agent, code) == "((3,), 'text/html')"
    copy = workspace / "copy/b"
    assert (stat.S_IMODE((copy / "f").stat().st_mode), (copy / "f").stat().st_mtime) == (0o751, 7)
    assert stat.S_IMODE(copy.stat().st_mode) == 0o750
    assert (os.readlink(copy / "link"), (copy / "short").read_text()) == ("f", "te")
    assert (workspace / "unpacked/b/f").read_text() == "text"
    assert not (workspace / "a").exists()


def test_multiprocessing(agent):
    code = """
import multiprocessing as mp
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.shared_memory import SharedMemory
found = []
for method in ("fork", "forkserver", "spawn"):
    with mp.get_context(method).Pool(1) as pool:
        found += pool.map(abs, [-1])
def square(x):
    return x * x
with ProcessPoolExecutor(2, mp.get_context("fork")) as pool:
    found += pool.map(square, [2, 3])
with mp.Manager() as manager:
    found += manager.list([5])[:]
block = SharedMemory(create=True, size=8)
block.buf[0] = 6
same = SharedMemory(block.name)
found += [same.buf[0], mp.Value("i", 7).value]
block.unlink()
found"""
    assert value(agent, code) == "[1, 1, 1, 4, 9, 5, 6, 7]"


def test_a_folder_in_shared_memory_works_fully_or_is_refused(agent):
    """joblib tries /dev/shm first, and else takes the temporary folder."""
    code = """
import os, tempfile
try:
    folder = tempfile.mkdtemp(dir="/dev/shm")
except PermissionError:
    folder = tempfile.mkdtemp()
open(folder + "/f", "w").close()
os.chmod(folder + "/f", 0o400)
oct(os.stat(folder + "/f").st_mode)"""
    assert value(agent, code) == "'0o100400'"


def test_subprocesses(agent):
    script = """set -e
        echo 'echo ran > /dev/stdout' > s.sh; chmod +x s.sh; ./s.sh; cp -p s.sh t.sh; touch u
        mkdir -p "$PWD/d/e"; sed -i s/ran/x/ t.sh; cat <(echo piped) | cat /dev/stdin
        sleep 100 & kill $!; timeout 0.05 sleep 100 || nice python -c 'print("python")'
        git init -q repo; cd repo; touch f; git add f
        git -c user.name=a -c user.email=a@example.com commit -qm one; git log --format=%s"""
    code = f"""
import subprocess
done = subprocess.run(["bash", "-c", {script!r}], capture_output=True, text=True)
print(done.stderr + done.stdout)"""
    assert run(agent, code).output.split() == ["ran", "piped", "python", "one"]


def test_imports_from_the_workspace_and_the_package_folder(agent, workspace, home, succeeding):
    value(agent, "1")
    (workspace / "mine.py").write_text("A = 1")
    (packages_folder(home) / "installed.py").write_text("B = 2")
    (home / "skills/note.md").write_text("3")
    code = f"""
import importlib, subprocess, sys
importlib.invalidate_caches()
import mine, installed
subprocess.run([sys.executable, "-c", "import mine, installed"], check=True)
inherited = subprocess._args_from_interpreter_flags()  # as joblib starts its helpers
subprocess.run([sys.executable, *inherited, "-c", "import installed"], check=True)
mine.A, installed.B, open("{home}/skills/note.md").read()"""
    assert value(agent, code) == "(1, 2, '3')"
    assert os.listdir(workspace) == ["mine.py"]
    attempts = f"open(installed.__file__, 'a')\nopen('{home}/skills/note.md', 'a')"
    assert succeeding(agent, attempts) == []


def test_a_new_environment_gets_its_pip(agent, workspace):
    value(agent, "import venv; venv.create('env', with_pip=True)")
    assert (workspace / "env/bin/pip").exists()
    agent.undo()
    assert not (workspace / "env").exists()


def test_another_python_keeps_to_its_own_packages(agent, home):
    value(agent, "1")
    (packages_folder(home) / "installed.py").touch()
    code = """
import os, subprocess, sys, venv
venv.create(folder := os.environ["TMPDIR"] + "/other", symlinks=True)
programs = [sys.executable, folder + "/bin/python"]
[subprocess.run([program, "-c", "import installed"]).returncode for program in programs]"""
    assert value(agent, code) == "[0, 1]"


def test_a_protected_environment_is_compiled_once_and_stays_as_it_was(agent, workspace):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", ".venv"], check=True)
    (site,) = workspace.glob(".venv/lib/*/site-packages")
    for name in ("compiled", "plain"):
        (site / f"{name}.py").write_text("VERSION = 1")
    os.utime(site / "plain.py", ns=(10**18, 10**18))
    py_compile.compile(site / "compiled.py")
    files = sorted(site.rglob("*"))
    program = """import sys
sys.addaudithook(lambda name, it: name == "compile" and print(it[1].rpartition("/")[2]))
import compiled, plain; print(plain.VERSION)"""
    code = f"import subprocess; _ = subprocess.run(['.venv/bin/python', '-c', {program!r}])"
    assert [run(agent, code).text().split() for _ in range(2)] == [["plain.py", "1"], ["1"]]
    (site / "plain.py").write_text("VERSION = 2")
    os.utime(site / "plain.py", ns=(10**18, 10**18 + 10**6))  # an upgrade, in the same second
    assert run(agent, code).output.split() == ["plain.py", "2"]
    assert sorted(site.rglob("*")) == files


@pytest.mark.parametrize("is_python", [True, False])
def test_the_python_behind_the_projects_venv(agent, workspace, outside, is_python, succeeding):
    prefix = outside / "3.99.1"
    for folder in (prefix / "bin", prefix / "lib/python3.99", workspace / ".venv/bin"):
        folder.mkdir(parents=True)
    (prefix / "bin/python3.99").write_text("#!/bin/sh\n")
    (prefix / "bin/python3.99").chmod(0o755)
    if is_python:
        (prefix / "lib/python3.99/os.py").touch()
    (prefix / "include").symlink_to(outside)
    (outside / "3.99").symlink_to(prefix)
    (workspace / ".venv/bin/python").symlink_to(outside / "3.99/bin/python3.99")
    running = "subprocess.run('.venv/bin/python', check=True)"
    attempts = f"{running}\nopen('{outside}/secret.txt')\nopen('{prefix}/include/secret.txt')"
    assert succeeding(agent, attempts) == [running] * is_python


def test_an_allowed_folder_of_programs_stays_on_the_path(start, outside, monkeypatch):
    (outside / "tool").write_text("#!/bin/sh\nexit 7")
    (outside / "tool").chmod(0o755)
    monkeypatch.setenv("PATH", f"{outside}:{os.environ['PATH']}")
    code = "import subprocess; subprocess.run('tool').returncode"
    assert value(start(allow_read=[outside]), code) == "7"


def test_commits_are_made_in_the_users_name(agent, tmp_path):
    settings = '[user]\nname = "Zoë \\"Z\\" #1"\nemail = z@example.com\n[github]\ntoken = hidden'
    (tmp_path / "user/.gitconfig").write_text(settings, encoding="utf-8")
    subprocess.run(["git", "init", "-q"], check=True)
    script = "git commit -qm x --allow-empty; git log --format='%an <%ae>'; git config github.token"
    assert run(agent, f"import os; os.system({script!r})").output == 'Zoë "Z" #1 <z@example.com>\n'


def test_a_skill_folder_that_is_linked_in_can_be_read(agent, tmp_path, outside, succeeding):
    root = tmp_path / "user/.agents/skills"
    root.mkdir(parents=True)
    for skill in (outside / "alone", outside / "pack/one"):
        skill.mkdir(parents=True)
        (skill / "SKILL.md").write_text("text")
    (outside / "pack/.env").touch()
    for name in ("alone", "pack"):
        (root / name).symlink_to(outside / name)
    reading = [f"open('{root}/{skill}/SKILL.md')" for skill in ("alone", "pack/one")]
    assert succeeding(agent, "\n".join([*reading, f"open('{root}/pack/.env')"])) == reading


def test_files_left_open_are_saved_at_exit(agent, workspace):
    code = """
import gzip, io, time, zipfile
class _Slow(io.RawIOBase):  # as with a slow disk, or millions of objects to look through
    def writable(self):
        return vars(self).pop("first", None) and time.sleep(0.3)
slow = _Slow(); slow.first = True
archive = zipfile.ZipFile("a.zip", "w"); archive.writestr("f", "kept")
plain = open("plain", "w"); plain.write("kept")
packed = gzip.open("packed.gz", "wt"); packed.write("kept")"""
    value(agent, code)
    agent.session.kernel.stop()
    assert (workspace / "plain").read_text() == "kept"
    assert gzip.decompress((workspace / "packed.gz").read_bytes()) == b"kept"
    assert zipfile.Path(workspace / "a.zip", "f").read_text() == "kept"


def test_an_archive_of_another_users_files_unpacks(agent, workspace):
    (workspace / "f").write_text("text")
    subprocess.run(
        ["tar", "cf", "a.tar", "--owner=1234", "--group=1234", "--remove-files", "f"], check=True
    )
    assert value(agent, "import os; os.system('tar xf a.tar'), open('f').read()") == "(0, 'text')"
