"""A signal, whenever it comes and whoever handles it, costs neither the kernel nor a variable."""

import os
import signal
import sys
import threading

import pytest
from support.cells import run, value
from support.folders import write

from agent_repl.events import CellOutput
from agent_repl.sandbox.workspace import packages_folder

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="the host signals by process id")
CTRL_C = "import signal; signal.raise_signal(signal.SIGINT)"
# A package that has the kernel take Ctrl-C as one function is called by another, or returns to it.
STRIKES = """import signal, sys
def at(*moment):
    def hook(frame, event, _):
        if moment == (event, frame.f_code.co_qualname, frame.f_back.f_code.co_qualname):
            sys.setprofile(None)
            signal.getsignal(2)(2, frame if event == 'call' else frame.f_back)
    sys.setprofile(hook)"""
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


@pytest.fixture
def packages(home):
    return packages_folder(home)


def test_a_package_is_never_left_half_imported(start, packages):
    """Its second import would not bind `first`, as that module is loaded already."""
    code = f"from .first import *\n{CTRL_C}\nfrom .second import *\nparts = first, second"
    write(packages, {"big/__init__.py": code, "big/first.py": "", "big/second.py": ""})
    agent = start()
    result = run(agent, "for _ in 'a':\n    import big\n    print('went on')")
    assert (result.error.splitlines()[-1], result.output) == ("KeyboardInterrupt", "")
    assert value(agent, "import big; len(big.parts)") == "2"
    assert value(agent, "import signal; signal.pthread_sigmask(signal.SIG_BLOCK, [])") == "set()"


@pytest.mark.parametrize("imported", ["script", "plugins"])
def test_a_module_of_the_users_is_stopped_at_once(start, workspace, packages, imported):
    write(packages, {"plugins.py": f"{CTRL_C}\nimport plugin"})
    write(workspace, {"script.py": f"{CTRL_C}\nprint('went on')", "plugin.py": "print('went on')"})
    result = run(start(), f"import {imported}")
    assert (result.error.splitlines()[-1], result.output) == ("KeyboardInterrupt", "")


@linux_only
def test_the_host_waits_for_a_slow_import(start, packages):
    write(packages, {"slow.py": "import time; print(flush=True); time.sleep(1.5); is_whole = True"})
    agent = start()
    for event in agent.eval("kept = 1; import slow"):
        if isinstance(event, CellOutput):
            agent.cancel()
    assert value(agent, "import sys; kept, sys.modules['slow'].is_whole") == "(1, True)"


def test_an_interrupt_just_as_a_restore_puts_up_its_guard(start, packages):
    write(packages, {"strikes.py": STRIKES})
    agent = start()
    run(agent, "def double(n): return 2 * n")
    run(agent, "import os; os._exit(1)")
    strike = "strikes.at('return', 'Tracker.enter', 'Guard.__enter__')"
    result = run(agent, f"import strikes; {strike}, open('a', 'w'); double(1)")
    assert result.error.endswith("KeyboardInterrupt")
    assert run(agent, "print(double(open('a', 'w').write('four')))").output == "8\n"


@linux_only
def test_a_program_that_starts_just_after_the_interrupt_is_stopped_too(start):
    agent = start()
    code = """import subprocess, time
try:
    print(flush=True), time.sleep(60)
finally:
    late = subprocess.Popen(['sleep', '60'])"""
    for event in agent.eval(code):
        if isinstance(event, CellOutput):
            agent.cancel()
    assert value(agent, "late.wait()") == str(-signal.SIGINT)


def test_an_interrupt_just_as_a_statement_ends_loses_no_change_to_a_large_value(start, packages):
    write(packages, {"strikes.py": STRIKES})
    agent = start()
    run(agent, "import strikes; large = bytearray(13_000_000)")
    strike = "strikes.at('call', '_GeneratorContextManager.__exit__', 'run_statements')"
    assert run(agent, f"large[0] = {strike} or 7").error.endswith("KeyboardInterrupt")
    list(agent.finish_saving())
    run(agent, "import os; os._exit(1)")
    assert value(agent, "large[0]") == "7"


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
