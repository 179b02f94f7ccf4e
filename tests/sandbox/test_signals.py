"""A signal, whenever it comes and whoever handles it, costs neither the kernel nor a variable."""

import os
import signal
import sys
import threading

import pytest
from support.cells import run, value

from agent_repl.events import CellOutput

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="the host signals by process id")
SLOW_TO_SAVE = """import os, time
class Value:
    def __getstate__(self):
        {}
        return dict(was_stored=True)
"""


@linux_only
@pytest.mark.parametrize("attempt", range(8))
def test_interrupts_that_go_on_while_the_first_save_imports_its_modules(start, workspace, attempt):
    agent, over = start(), threading.Event()
    run(agent, "0")
    processes = agent.session.kernel.start().processes

    def interrupt_again_and_again():
        while not over.wait(0.0001):
            if (workspace / "begun").exists():
                os.kill(processes._kernel, signal.SIGINT)

    (storm := threading.Thread(target=interrupt_again_and_again)).start()
    try:
        result = run(agent, "import time; kept = 1; open('begun', 'w'); time.sleep(60)")
    finally:
        over.set()
        storm.join()
    assert result.status == "error"
    assert value(agent, "kept") == "1"


def test_a_timer_that_a_cell_leaves_running_spoils_no_save(start, workspace):
    (workspace / "slow.py").write_text(SLOW_TO_SAVE.format("[os.listdir() for _ in range(3000)]"))
    agent = start()
    code = """import signal, slow
signal.signal(signal.SIGALRM, lambda *_: None)
kept = [slow.Value()], signal.setitimer(signal.ITIMER_REAL, 0.0002, 0.0002)"""
    assert run(agent, code).notes == []
    run(agent, "import os; os._exit(1)")
    assert value(agent, "kept[0][0].was_stored") == "True"


def test_a_handler_that_raises_between_cells_is_reported(start, workspace):
    agent = start()
    code = """import os, signal
def too_slow(*_):
    open('raised', 'w').close()
    raise TimeoutError('too slow')
signal.signal(signal.SIGUSR1, too_slow)
os.getpid()"""
    before = value(agent, code)
    os.kill(agent.session.kernel.start().processes._kernel or int(before), signal.SIGUSR1)
    while not (workspace / "raised").exists():
        threading.Event().wait(0.01)
    result = run(agent, "os.getpid()")
    assert result.value == before
    assert "TimeoutError: too slow" in result.output + "".join(result.notes)


def test_code_and_its_programs_have_the_mask_that_code_set(start):
    agent = start()
    run(
        agent,
        "import signal, subprocess; signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])",
    )
    assert value(
        agent, "x = [1]; signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])"
    ) == (repr({signal.SIGALRM}))
    asks = "import signal; print(signal.pthread_sigmask(signal.SIG_BLOCK, []))"
    code = f"import sys; subprocess.check_output([sys.executable, '-c', {asks!r}])"
    assert value(agent, code) == r"b'set()\n'"


@linux_only
def test_a_stopped_cell_keeps_a_value_that_is_slow_to_save(start, workspace):
    (workspace / "slow.py").write_text(SLOW_TO_SAVE.format("time.sleep(1.1)"))
    agent = start()
    code = "import slow, time\nfor _ in 'a':\n kept = [slow.Value()]; print(); time.sleep(60)"
    for event in agent.eval(code):
        if isinstance(event, CellOutput):
            agent.cancel()
    assert event.outcome == "interrupted"
    assert value(agent, "len(kept)") == "1"


def test_a_background_job_that_ends_fails_none_of_the_shells_calls(agent):
    script = """for i in $(seq 300); do
        sleep 0 &
        echo > file; set -- fil*; test "$1" = file || echo no match; kill -0 $$
    done; wait"""
    assert value(agent, f"import subprocess; subprocess.getoutput({script!r})") == "''"


def test_another_programs_handler_keeps_its_flags(agent):
    program = """import ctypes, signal
signal.signal(signal.SIGCHLD, print)
signal.siginterrupt(signal.SIGCHLD, True)  # with the same call as dash
ctypes.CDLL(None).sigaction(signal.SIGCHLD, None, action := (ctypes.c_int * 38)())
FLAGS, SA_RESTART = 34, 0x10000000
print(action[FLAGS] != 0, action[FLAGS] & SA_RESTART)"""
    code = f"import subprocess, sys; subprocess.check_output([sys.executable, '-c', {program!r}])"
    assert value(agent, code) == r"b'True 0\n'"
