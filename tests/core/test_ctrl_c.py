import itertools
import signal
import sys
import threading
from contextlib import closing, suppress

import pytest
from support.cells import value
from support.command import agent_repl

from agent_repl import Agent
from agent_repl.interrupts import on_ctrl_c

TOOLS = """
import signal, sys, threading, time

class Finalised:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)

def in_import():
    import interrupted
    time.sleep(600)

def in_a_wait():
    def watch(frame, event, _argument):
        if event == "call" and frame.f_code.co_name == "_acquire_restore":
            sys.setprofile(None)
            signal.getsignal(signal.SIGINT)(signal.SIGINT, frame)
    sys.setprofile(watch)
    threading.Event().wait(0.001)
    time.sleep(600)

def in_finaliser():
    Finalised()
    time.sleep(600)
"""
INTERRUPTED = """
import signal
signal.raise_signal(signal.SIGINT)
open("imported", "w").close()
"""


@pytest.fixture
def tools(tmp_path):
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools/interrupted.py").write_text(INTERRUPTED)
    (tmp_path / "tools/tools.py").write_text(TOOLS)
    return ["--tools", tmp_path / "tools/tools.py"]


def test_it_waits_for_an_import_to_end(tools, workspace):
    assert agent_repl(*tools, "eval", "in_import()").returncode == 130
    assert (workspace / "imported").exists()


@pytest.mark.parametrize("code", ["in_finaliser()", "in_a_wait()"])
def test_it_is_not_lost_in_pythons_own_code(tools, code):
    done = agent_repl(*tools, "eval", code)
    assert done.returncode == 130
    assert "Exception ignored" not in done.stderr


STOPPING = ("/agent.py", "/runner.py", "/cancellation.py", "/interrupts.py")


def interrupt_at(moment, work):
    """Python handles a signal as a function starts or returns. Say whether `work` got so far."""
    moments = itertools.count()

    def watch(frame, event, _argument):
        files = (place.f_code.co_filename for place in (frame, frame.f_back))
        is_ours = any(file.endswith(STOPPING) for file in files)
        if is_ours and event in ("call", "c_return") and next(moments) == moment:
            signal.raise_signal(signal.SIGINT)

    sys.setprofile(watch)
    try:
        with suppress(KeyboardInterrupt):
            work()
    finally:
        sys.setprofile(None)
    return next(moments) > moment


def test_it_leaves_no_checkpoint_running_as_a_turn_begins(monkeypatch):
    start, started = threading.Thread.start, []

    def start_and_interrupt(thread):
        start(thread)
        if thread.name == "checkpoint":
            started.append(thread)
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(threading.Thread, "start", start_and_interrupt)
    with Agent() as agent:
        assert list(agent.eval("1"))[-1].outcome == "interrupted"
    started[0].join(30)
    assert not started[0].is_alive()


def test_a_turn_ends_properly_wherever_it_lands():
    def turn():
        with closing(agent.eval("1")) as events, on_ctrl_c(agent.cancel):
            list(events)

    with Agent() as agent:
        value(agent, "kept = 1")
        for moment in itertools.count():
            if not interrupt_at(moment, turn):
                break
            assert not agent.session.transcript.turn_is_open(), moment
            assert value(agent, "kept") == "1", moment
    assert moment > 50


def test_a_job_goes_on_wherever_it_lands(workspace):
    def turn():
        with closing(agent.eval("1")) as events, on_ctrl_c(agent.cancel):
            list(events)

    with Agent() as agent:
        value(agent, "job = jobs.start('until [ -e go ]; do sleep 0.05; done; echo on > made')")
        for moment in itertools.count(0, 7):
            if not interrupt_at(moment, turn):
                break
            assert not agent.session.transcript.turn_is_open(), moment
        (workspace / "go").touch()
        assert value(agent, "job.result(60).returncode") == "0"
    assert moment > 50
