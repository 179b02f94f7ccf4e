"""The warden's record of what code changed, and the children that it spares."""

import os
import time

import pytest
from support.cells import run, value
from support.folders import contents, write

from agent_repl import Agent
from agent_repl.kernel.confine.record import RING_SIZE, Record
from agent_repl.sandbox.writes import WriteRecord


@pytest.fixture
def kernel(agent):
    value(agent, "import ctypes, mmap, os, subprocess, tempfile, threading, time")
    assert agent.session.kernel.take_writes() == []
    return agent.session.kernel


@pytest.fixture
def record(kernel, monkeypatch, workspace):
    """Takes the writes. Undo, which otherwise does so, is told nothing."""
    take = kernel.take_writes
    monkeypatch.setattr(kernel, "take_writes", lambda: None)

    def taken():
        writes = take()
        return writes and [
            (it.kind, *(os.path.relpath(path, workspace) for path in (it.path, it.to) if path))
            for it in writes
        ]

    return taken


def test_the_changes_of_the_kernel_and_its_programs_come_in_order(agent, record, workspace):
    (workspace / "real").mkdir()
    (workspace / "link").symlink_to("real")
    code = """
open("link/a", "w").close(), open("link/a").close(), tempfile.mkstemp()
os.makedirs("real", exist_ok=True)
os.system("cd link; mkdir d; mv a d/b; chmod 600 d/b; echo > /dev/null; rm d/b; rm -f missing")"""
    value(agent, code)
    assert record() == [
        ("open", "real/a"),
        ("mkdir", "real/d"),
        ("move", "real/a", "real/d/b"),
        ("attributes", "real/d/b"),
        ("remove", "real/d/b"),
    ]
    assert record() == []


def test_the_record_outlasts_a_kernel(agent, kernel, record):
    assert run(agent, "os.mkdir('first'); os._exit(1)").status != "ok"
    value(agent, "import os; os.mkdir('second')")
    kernel.stop()
    assert record() == [("mkdir", "first"), ("mkdir", "second")]
    assert kernel.open_for_writing() == set()


def test_a_path_that_is_swapped_during_the_call_is_recorded_as_used(agent, record, workspace):
    code = """
name, going = ctypes.create_string_buffer(b"0000"), True
def swap():
    while going:
        name.value = b"%04d" % (time.time_ns() // 1000 % 10_000)
threading.Thread(target=swap).start()
for _ in range(100):
    ctypes.CDLL(None).mkdir(name, 0o700)
going = False"""
    value(agent, code)
    assert {path for _kind, path in record()} == set(os.listdir(workspace))


def test_a_change_that_the_warden_cannot_see_is_refused_or_owned_up_to(agent, record, workspace):
    run(agent, "ctypes.CDLL(None).prctl(4, 0, 0, 0, 0); os.mkdir('hidden')")
    made = (workspace / "hidden").exists()
    assert record() in ([None, [("mkdir", "hidden")]] if made else [[]])


@pytest.mark.parametrize("kind", ["bubblewrap", "landlock"], indirect=True)
def test_a_named_pipe_still_waits_for_its_reader(agent, record):
    script = "mkfifo p; (sleep 0.2; cat p > copy) & echo hi > p; wait; cat copy"
    assert value(agent, f"import subprocess; subprocess.getoutput({script!r})") == "'hi'"
    assert record() == [("open", "p"), ("open", "copy")]
    agent.change_settings(timeout=0.3)
    assert run(agent, "kept = object(); open('p', 'w')").error.endswith("Timed out after 0.3 s.")
    agent.change_settings(timeout=60)
    assert value(agent, "type(kept)") == "<class 'object'>"


@pytest.mark.parametrize("kind", ["bubblewrap", "landlock"], indirect=True)
def test_a_write_through_a_symlink_leaves_no_gap(agent, record, workspace):
    for name, target in {"log": "/dev/stdout", "first": "second", "second": "new"}.items():
        (workspace / name).symlink_to(target)
    assert value(agent, "subprocess.getoutput('echo hi > log; echo > first')") == "'hi'"
    assert record() == [("open", "new")]


WITH_A_SLASH = """
import os
errors = []
for call, *paths in [
    (os.rename, "a", "b/"), (os.rename, "a", "new/"), (os.rename, "link/", "new"),
    (os.unlink, "link/"), (os.symlink, "a", "new/"), (os.link, "a", "new/"), (os.mkfifo, "new/"),
    (open, "d/", "x"), (open, "new/", "w"), (open, "new/new/", "w"),
    (os.mkdir, "e/"), (os.rename, "e/", "f/"), (os.rmdir, "f/"),
]:
    try:
        call(*paths)
    except OSError as error:
        errors.append((paths, error.errno))
"""


@pytest.mark.parametrize("kind", ["bubblewrap", "landlock"], indirect=True)
def test_a_final_slash_asks_for_a_folder_as_it_does_outside(agent, workspace):
    write(workspace, {"a": "a", "b": "b", "d/c": "c"})
    (workspace / "link").symlink_to("d")
    before, outside = contents(workspace), {}
    exec(WITH_A_SLASH, outside)
    assert value(agent, f"{WITH_A_SLASH}errors == {outside['errors']}") == "True"
    assert contents(workspace) == before


def test_files_that_are_open_for_writing(agent, kernel, workspace):
    code = """
open("read", "w").close(), open("mapped", "w").write("x")
held = open("read"), open("log", "a"), tempfile.NamedTemporaryFile()
with open("mapped", "r+") as file:
    ctypes.CDLL(None).mmap(None, 1, 3, mmap.MAP_SHARED, file.fileno(), 0)
with open("childs", "w") as file:
    child = subprocess.Popen(["sleep", "60"], stdout=file)"""
    value(agent, code)
    assert kernel.open_for_writing() == {f"{workspace}/{it}" for it in ("log", "mapped", "childs")}


def test_the_restricted_sandbox_cannot_tell():
    with Agent(sandbox="restricted") as agent:
        agent.session.kernel.ready()
        assert agent.session.kernel.take_writes() is None
        assert agent.session.kernel.open_for_writing() is None


def test_the_ring_wraps_and_never_drops_an_entry_silently():
    reader = WriteRecord()
    writer, path = Record(reader.file), "/" + "x" * 4000
    for entries, fits in [(RING_SIZE // 6000, True)] * 2 + [(RING_SIZE // 4000, False), (1, True)]:
        for number in range(entries):
            writer.add("open", path, "", number, 0, 0, 0)
        taken = reader.take()
        found = taken and [(it.path, it.time_ns) for it in taken]
        assert found == ([(path, number) for number in range(entries)] if fits else None)
    reader.close(complete=False)
    assert reader.take() is None


SPARING = """
from agent_repl.kernel import effects
def child(name, spared):
    log, order = os.open(name + ".log", os.O_WRONLY | os.O_CREAT), os.open(name, os.O_RDWR)
    if not (pid := os.fork()):
        with mmap.mmap(order, 2) as shared:
            while shared[0] != ord("g"):
                time.sleep(0.01)
            for attempt in (lambda: os.write(log, b"x"), lambda: os.mkdir("late")):
                try:
                    attempt()
                except OSError:
                    pass
            shared[1] = ord("d")
        os._exit(0)
    if spared:
        effects.spare(pid)
child("spared", True), child("other", False)
time.sleep(0.1)"""


def test_a_spared_child_outlives_the_kernel_but_can_write_nothing_new(start, workspace):
    for name in ("spared", "other"):
        (workspace / name).write_text("--")
    agent = start(timeout=1)
    value(agent, "import mmap, os, time" + SPARING)
    assert run(agent, "time.sleep(60)").status == "timeout"
    agent.session.kernel.stop()
    for name in ("other", "spared"):
        with open(workspace / name, "r+") as file:
            file.write("g")
    while (workspace / "spared").read_text() != "gd":
        time.sleep(0.01)
    assert (workspace / "other").read_text() == "g-"
    assert (workspace / "spared.log").read_text() == ""
    assert not (workspace / "late").exists()


def test_a_spared_child_with_children_of_its_own_is_ended(agent):
    code = """
import os, time
from agent_repl.kernel import effects
if not (pid := os.fork()):
    os.fork() or os.setsid()
    time.sleep(60)
effects.spare(pid)
time.sleep(0.2)
os._exit(3)"""
    assert "status 3" in run(agent, code).text()
