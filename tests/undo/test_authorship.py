"""Undo takes back what code did, and nothing that someone else did at the same time."""

import os
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest
from support.cells import ScriptedUser, value
from support.folders import contents, write
from support.model_server import cell

from agent_repl import Agent
from agent_repl.events import CellOutput, CellResult
from agent_repl.workspace.authorship import Authorship, Entry
from agent_repl.workspace.changes import Author
from agent_repl.workspace.snapshot import Snapshot, Version

on_each_sandbox = pytest.mark.parametrize("agent", ["bubblewrap", "landlock"], indirect=True)
SET_UP = """
import os, shutil, sqlite3, time
from pathlib import Path
def pause():
    print("paused", flush=True)
    while not os.path.exists("go"):
        time.sleep(0.01)
"""


@pytest.fixture
def during(agent, workspace):
    """Runs a cell, and calls `meanwhile` when it has come to `pause()`."""

    def run(code, meanwhile):
        for event in agent.eval(SET_UP + code):
            if isinstance(event, CellOutput) and "paused" in event.text:
                wait_for_closed_files(agent)
                meanwhile()
                (workspace / "go").touch()
            elif isinstance(event, CellResult):
                assert event.status == "ok", event.text()
        (workspace / "go").unlink()

    return run


def wait_for_closed_files(agent):
    """The agent takes a moment to see that code has closed a file."""
    writes, deadline = agent.session.watcher.checkpoints.writes, time.monotonic() + 60
    writes.update()
    while set(map(os.fsdecode, writes._unfinished)) - agent.session.kernel.open_for_writing():
        assert time.monotonic() < deadline
        time.sleep(0.01)
    time.sleep(0.02)  # file times are no finer than this


def texts(workspace):
    return {name: data for name, (_mode, data) in contents(workspace).items() if data is not None}


@on_each_sandbox
def test_what_the_user_does_during_a_cell_stays(agent, during, workspace):
    write(workspace, {"thesis.md": "old", "saved.md": "old", "gone.md": "old", "src/a": "old"})

    def work():
        write(workspace, {"thesis.md": "mine", "saved.tmp": "mine", "out/note": "mine"})
        os.replace(workspace / "saved.tmp", workspace / "saved.md")
        (workspace / "gone.md").unlink()

    during("os.mkdir('out'); Path('out/made').touch(); pause(); os.remove('src/a')", work)
    report = agent.undo()
    mine = dict.fromkeys(["thesis.md", "saved.md", "out/note"], b"mine")
    assert texts(workspace) == mine | {"src/a": b"old"}
    assert report.doubtful["thesis.md"] == "changed from outside the sandbox"


@on_each_sandbox
def test_what_a_second_agent_writes_during_a_cell_stays(agent, during, workspace):
    with Agent() as other:
        during("Path('one').touch(); pause()", lambda: value(other, "open('two', 'w').close()"))
        agent.undo()
        assert list(contents(workspace)) == ["two"]
        other.undo()
    assert not contents(workspace)


@on_each_sandbox
@pytest.mark.parametrize(
    "code",
    [
        "append(); pause()",
        "pause(); append()",
        "append(); pause(); append()",
        "pause(); os.rename('d', 'e')",
    ],
)
def test_a_file_that_both_changed_is_doubtful(agent, during, workspace, code):
    write(workspace, {"d/a": "old"})

    def edit():
        with (workspace / "d/a").open("a") as file:
            file.write(" mine")

    during("def append():\n    with open('d/a', 'a') as file: file.write('!')\n" + code, edit)
    after = contents(workspace)
    assert "changed by code, and from outside the sandbox too" in agent.undo().doubtful.values()
    assert any(b"mine" in text for text in texts(workspace).values())
    agent.redo()
    agent.undo(everything=True)
    assert texts(workspace) == {"d/a": b"old"}
    agent.redo()
    assert contents(workspace) == after


@pytest.mark.parametrize(
    ("code", "meanwhile", "kept"),
    [
        ("os.rename('d', 'e'); pause()", "mv mine e/", "e/mine/f"),
        ("os.rename('d', 'e'); pause()", "mkdir d; cp -p mine/f d/", "d/f"),
        ("os.rename('d', 'e'); open('e/a', 'w').close(); pause()", "cat mine/f > e/a", "e/a"),
        ("open('d/a', 'w').close(); pause(); os.rename('d', 'e')", "cat mine/f > d/a", "e/a"),
        ("held = open('d/a', 'a'); pause()", "cp mine/f t; mv t d/a", "d/a"),
        ("held = open('d/a', 'a'); time.sleep(0.5); pause()", "cat mine/f > d/a", "d/a"),
        ("os.mkdir('.cache'); pause()", "cp mine/f .cache/", ".cache/f"),
    ],
)
def test_what_the_user_puts_where_code_works_stays(agent, during, workspace, code, meanwhile, kept):
    write(workspace, {"d/a": "old", "mine/f": "mine"})
    during(code, lambda: subprocess.run(meanwhile, shell=True, check=True))
    agent.undo()
    assert (workspace / kept).read_text() == "mine"


@on_each_sandbox
@pytest.mark.parametrize(
    "script",
    [
        "mkdir -p $TMPDIR/out/deep; echo > $TMPDIR/out/deep/f; mv $TMPDIR/out .",
        "echo > d/s/new; mv d m; mv m/s f; echo >> f/b; mv m f/m; mkdir d; echo > d/a",
        "echo > d/a; rm d/s/b; sleep 0.2; mv d t; mv e d; mv t e",
        "mkdir -p node_modules/t/u; echo > node_modules/t/u/f; mv node_modules/t node_modules/p",
        "exec 3>> d/a; echo >&3; sleep 0.1; mv d/a d/a.1; echo > d/a; sed -i s/^/x/ d/a",
    ],
)
def test_what_code_alone_moves_about_goes_back(agent, turn, workspace, script):
    write(workspace, {"d/a": "1", "d/s/b": "2", "e/a": "3"})
    before = contents(workspace)
    turn(f"subprocess.run({script!r}, shell=True, check=True)")
    assert not agent.undo().doubtful
    assert contents(workspace) == before


@on_each_sandbox
def test_every_way_in_which_code_writes_is_seen(agent, turn, workspace):
    write(workspace, dict.fromkeys(["held", "mapped", "child", "linked", "target"], "old"))
    os.link(workspace / "linked", workspace / "alias")
    (workspace / "link").symlink_to("target")
    turn("""import mmap
held = open('held', 'r+b', buffering=0)
with open('mapped', 'r+b') as file: view = mmap.mmap(file.fileno(), 0)""")
    before = contents(workspace)
    turn("""
held.write(b'new'); held.close(); view[:] = b'new'; view.close()
subprocess.run('echo new > child; mkdir -p t/u; echo new > t/u/f; mv t v', shell=True)
Path('linked').write_text('new'); Path('link').write_text('new')
Path(os.environ['TMPDIR'], 'f').touch(); shutil.move(os.environ['TMPDIR'] + '/f', 'fetched')""")
    assert not agent.undo().doubtful
    assert contents(workspace) == before


def test_a_background_job_is_code_too(server, workspace):
    def after_the_job(_request):
        (workspace / "go").touch()
        while not (workspace / "late").exists():
            time.sleep(0.01)
        return cell("job.wait()")

    job = "until [ -e go ]; do sleep 0.01; done; echo > late"
    server.add(cell(f"import subprocess; job = subprocess.Popen({job!r}, shell=True)"))
    server.add(after_the_job, "Done.")
    with Agent(**server.options) as agent:
        agent.ask("go")
        agent.undo()
    assert list(contents(workspace)) == ["go"]


def test_what_the_users_own_function_writes_is_doubtful(workspace):
    def export():
        write(workspace, {"export.csv": "rows"})

    with Agent(tools=[export]) as agent:
        value(agent, "export(); open('made', 'w').close()")
        assert list(agent.undo().doubtful) == ["export.csv"]
    assert list(contents(workspace)) == ["export.csv"]


def test_where_the_sandbox_cannot_tell_all_is_doubtful(workspace, undo, redo):
    write(workspace, {"a": "old"})
    with Agent(sandbox="restricted", user=ScriptedUser()) as agent:
        value(agent, "with open('a', 'w') as file: file.write('new')")
        assert "a: it is not known who changed it" in undo(agent=agent)
        assert texts(workspace) == {"a": b"new"}
        redo(agent=agent)
        undo("--all", agent=agent)
    assert texts(workspace) == {"a": b"old"}


@on_each_sandbox
@pytest.mark.parametrize(
    "code",
    [
        "os.rename('.cache/runs/model.bin', 'model.bin')",
        "os.rename('.cache/runs', 'runs')",
        "os.rename('.cache', 'cache')",
        "os.rename('.cache/runs/model.bin', 'm'); os.mkdir('d'); os.rename('m', 'd/best.bin')",
        "shutil.copy2('.cache/runs/model.bin', 'best.bin'); shutil.rmtree('.cache')",
        "shutil.copy('.cache/runs/model.bin', '.'); shutil.rmtree('.cache')",
    ],
)
def test_the_only_copy_of_a_file_from_a_cache_folder_is_never_lost(agent, turn, workspace, code):
    write(workspace, {".cache/runs/model.bin": "weights"})
    turn(code)
    after = contents(workspace)
    agent.undo()
    assert b"weights" in texts(workspace).values()
    agent.redo()
    agent.undo(everything=True)
    agent.redo()
    assert contents(workspace) == after


def test_a_download_by_way_of_a_cache_folder_goes(agent, turn, workspace):
    (workspace / ".cache").mkdir()
    turn("Path('.cache/part').write_text('new'); os.rename('.cache/part', 'file')")
    agent.undo()
    assert not texts(workspace)


INSERT = "db = sqlite3.connect('app.db'); db.execute('insert into t values (2)'); db.commit()\n"
PROGRAM = """
import sqlite3, sys
db = sqlite3.connect('app.db', isolation_level=None)
for line in sys.stdin:
    print(db.execute(line).fetchall(), flush=True)
"""


@pytest.fixture(params=["wal", "delete"])
def database(request, workspace):
    with closing(sqlite3.connect("app.db")) as db:
        db.executescript(f"pragma journal_mode={request.param}; create table t as select 1")


@pytest.fixture
def program(database):
    """The user's own program, which has the database open. It runs the statements given to it."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", PROGRAM], text=True, **pipes) as process:

        def run(statement):
            print(statement, file=process.stdin, flush=True)
            return process.stdout.readline()

        run("select * from t")
        run.process = process
        yield run


def rows():
    with closing(sqlite3.connect("app.db")) as db:
        assert db.execute("pragma integrity_check").fetchall() == [("ok",)]
        return [number for (number,) in db.execute("select * from t")]


@on_each_sandbox
@pytest.mark.parametrize("closes", ["db.close()", ""])
@pytest.mark.parametrize("then", ["idles", "commits", "commits and ends", "commits and dies"])
def test_a_database_that_the_users_program_uses_stays(agent, turn, program, closes, then):
    turn(INSERT + closes)
    if then != "idles":
        program("insert into t values (3)")
    if then.endswith(("ends", "dies")):
        program.process.stdin.close() if then.endswith("ends") else program.process.kill()
        program.process.wait()
    report = agent.undo(everything=True)
    assert list(report.left | report.missed) == ["app.db"]
    assert rows() == ([1, 2] if then == "idles" else [1, 2, 3])


@on_each_sandbox
def test_a_commit_from_outside_to_a_database_that_code_has_open_stays(
    agent, turn, during, database
):
    turn(INSERT)
    command = [sys.executable, "-c", "import sqlite3; " + INSERT.replace("2", "3")]
    during("pause()", lambda: subprocess.run(command, check=True))
    assert "app.db" in agent.undo().doubtful
    assert rows() == [1, 2, 3]


def test_a_file_that_code_opens_twice_is_still_its_own(agent, turn, workspace):
    turn("first, second = open('log', 'a'), open('log', 'a')")
    turn("second.close()\nwith open('log', 'a') as third: time.sleep(0.2); third.write('x')")
    assert not agent.undo().doubtful
    assert texts(workspace) == {"log": b""}


@on_each_sandbox
@pytest.mark.parametrize("closes", ["db.close()", ""])
def test_a_database_goes_back_with_its_side_files(agent, turn, database, closes):
    turn(INSERT + closes)
    turn(INSERT.replace("2", "3") + closes)
    agent.undo()
    agent.undo()
    assert rows() == [1]
    agent.redo()
    agent.redo()
    assert rows() == [1, 2, 3]


def test_a_file_that_another_program_is_writing_stays(agent, turn, workspace):
    write(workspace, {"log": "old"})
    turn("Path('log').write_text('new')")
    with (workspace / "log").open("a"):
        assert agent.undo().left == {"log": "another program has it open"}
    assert texts(workspace) == {"log": b"new"}


def test_moves_are_shown_as_moves(agent, turn, workspace):
    write(workspace, {f"{number}.pdf": str(number) for number in range(47)})
    write(workspace, {"a.jpg": "same", "b.jpg": "same", "x.txt": "x", "src/deep/m.py": "m"})
    turn("""
os.mkdir('Documents'); os.mkdir('Pictures'); os.rename('x.txt', 'y.txt'); os.rename('src', 'lib')
for path in Path().glob('*.pdf'): shutil.move(path, 'Documents')
for path in Path().glob('*.jpg'): shutil.move(path, 'Pictures')""")
    assert agent.undo().steps[1:] == [
        "move 47 files from Documents/ back to ./",
        "move 2 files from Pictures/ back to ./",
        "move lib/ back to src/ (1 inside)",
        "move y.txt back to x.txt",
        "remove Documents/",
        "remove Pictures/",
    ]
    assert "move 47 files from ./ to Documents/" in agent.redo().steps


@pytest.mark.parametrize(("called", "author"), [(15, Author.CODE), (25, Author.BOTH)])
def test_a_call_that_was_recorded_late_is_not_taken_for_someone_elses(called, author):
    log = Authorship("/w", began=0)
    log.add(Entry("write", 10, b"/w/a"))
    log.add(Entry("closed", 20, b"/w/a", mtime=16))
    log.add(Entry("write", called, b"/w/a", mtime=11))
    new = Snapshot(versions={"a": Version(0o100644, "new", mtime=26)})
    assert log.attribute(Snapshot(), new, ["a"], looked=30, idle=False) == {"a": author}
