import ctypes
import fcntl
import os
import pty
import select
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support.cells import run, value
from support.command import AGENT_REPL
from support.sandboxes import require

from agent_repl import Agent

# The lock is held for as long as any of these processes lives, whatever its namespace.
DAEMON = """
import fcntl, os, signal, time
lock = open("lock", "w")
fcntl.flock(lock, fcntl.LOCK_EX)
if not os.fork():
    os.setsid()
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if not os.fork():
        open("started", "w").close()
        time.sleep(120)
    os._exit(0)
while not os.path.exists("started"):
    time.sleep(0.01)
"""


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def all_gone():
    with open("lock") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True


@pytest.fixture
def bystander():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as process:
        yield process


def test_other_processes_are_out_of_reach(agent, bystander, succeeding):
    attempts = """
        os.kill(pid, signal.SIGKILL)
        os.killpg(pid, signal.SIGKILL)
        _c("syscall", 424, _c("syscall", 434, pid, 0), 9, None, 0)  # pidfd_send_signal, pidfd_open
        _c("tgkill", pid, pid, 9)
        _c("sigqueue", pid, 9, 0)
        fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, pid)
        _c("ptrace", 16, pid, 0, 0)
        resource.prlimit(pid, resource.RLIMIT_NOFILE, (0, 0))
        os.setpriority(os.PRIO_PROCESS, pid, 19)
        os.sched_setaffinity(pid, os.sched_getaffinity(0))
        open(f"/proc/{pid}/environ").read()
        open(f"/proc/{pid}/cmdline").read()
        open(f"/proc/{pid}/mem", "r+b")
        open(f"/proc/{pid}/fd/0", "w")
        open(f"/proc/self/../{pid}/fd/0", "w")
        open("/proc/self/fd/%d" % os.open(f"/proc/{pid}/fd/0", os.O_PATH), "w")
        open(f"/proc/{os.getppid()}/mem", "r+b")
        _c("unshare", 0x10000000)
    """
    assert succeeding(agent, attempts, pid=bystander.pid) == []
    assert bystander.poll() is None


def test_another_programs_shared_memory_segment(agent, succeeding):
    libc = ctypes.CDLL(None)
    segment = libc.shmget(0, 4096, 0o600)
    try:
        assert succeeding(agent, "_c('shmctl', segment, 0, None)", segment=segment) == []
    finally:
        assert libc.shmctl(segment, 0, None) == 0


def test_the_kernel_starts_with_nothing_of_the_hosts(start, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", "private")
    code = """
import os, sys
status = dict(line.split(":\\t") for line in open("/proc/self/status").read().splitlines())
("private" in open("/proc/self/environ").read() + str(os.environ), sys.stdin.read(),
 int(status["CapEff"], 16), int(status["CapPrm"], 16), status["NoNewPrivs"])"""
    assert value(start(), code) == "(False, '', 0, 0, '1')"


def test_the_kernel_holds_no_folder_open(agent, workspace):
    (workspace / ".venv").mkdir()
    assert value(agent, "import os; list(filter(os.path.isdir, range(1024)))") == "[]"


@pytest.mark.parametrize("kind", ["bubblewrap"])
def test_root_has_no_power_over_the_machine(kind):
    """Root owns /proc/sys and the devices. A terminal of the cell's own stands for a device."""
    code = """
import os
try:
    os.chmod(os.openpty()[1], 0o600)
except PermissionError:
    print("refused")
bool(os.statvfs("/proc/sys").f_flag & os.ST_RDONLY)"""
    with Agent(sandbox=require(kind)) as agent:
        result = run(agent, code)
    assert result.value == "True"
    assert ("refused" in result.output) == (os.geteuid() == 0)


def test_code_cannot_reach_the_terminal(kind):
    master, terminal = pty.openpty()
    code = f"""
import os
for path in ("/dev/tty", "{os.ttyname(terminal)}"):
    for mode in (os.O_RDONLY, os.O_WRONLY):
        try:
            os.open(path, mode)
            print("OPENED", path)
        except OSError:
            pass
print("terminals:", sum(map(os.isatty, range(256))))"""
    take_terminal = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
    command = [sys.executable, "-c", take_terminal, AGENT_REPL, "--sandbox", kind, "eval", code]
    subprocess.run(command, stdin=terminal, check=True)
    shown = b""
    while select.select([master], [], [], 0.1)[0]:
        shown += os.read(master, 4096)
    os.close(master)
    os.close(terminal)
    assert b"terminals: 0" in shown
    assert b"OPENED" not in shown


def test_a_daemon_outlasts_the_kernel_and_ends_with_the_agent(agent):
    value(agent, DAEMON)
    assert "it exited with status 7" in run(agent, "os._exit(7)").error
    assert not all_gone()
    agent.close()
    assert all_gone()


def test_code_cannot_shake_off_the_warden(agent):
    value(agent, DAEMON)
    for name in ("SIGSTOP", "SIGKILL", "SIGTERM"):
        run(agent, f"os.kill(os.getppid(), signal.{name})")
    assert value(agent, "lock.name") == "'lock'"
    agent.session.kernel.stop()
    assert all_gone()


def test_nothing_outlives_a_killed_host(kind):
    code = DAEMON + "open('temporary', 'w').write(os.environ['TMPDIR'])\nwhile True: pass"
    with subprocess.Popen([AGENT_REPL, "--sandbox", kind, "eval", code]) as host:
        try:
            wait_until(lambda: os.path.exists("temporary") and os.path.getsize("temporary"))
        finally:
            host.kill()
    wait_until(all_gone)
    wait_until(lambda: not os.path.exists(Path("temporary").read_text()))


def test_a_timeout_interrupts_the_cells_children_and_keeps_the_namespace(start):
    agent = start()
    value(agent, "import subprocess; earlier = subprocess.Popen(['sleep', '100'])")
    agent.change_settings(timeout=1)
    endless = "child = subprocess.Popen(['sleep', '100'])\nwhile True: pass"
    assert run(agent, endless).status == "timeout"
    agent.change_settings(timeout=60)
    assert value(agent, "child.wait(), earlier.poll()") == "(-2, None)"


def test_memory_is_capped(start):
    agent = start(memory_mb=300)
    value(agent, "kept = 1")
    assert "MemoryError" in run(agent, "bytearray(400 * 2**20)").error
    threads = """
import threading
together = threading.Barrier(101)
for _ in range(100):
    threading.Thread(target=together.wait).start()
together.wait()
kept"""
    assert value(agent, threads) == "1"
    many = """
import os, time
for _ in range(3):
    if not os.fork():
        held = b"x" * (150 * 2**20)
        time.sleep(100)
time.sleep(100)"""
    assert "it used over 300 MB" in run(agent, many).error


def test_code_can_lower_its_memory_cap_but_not_raise_it(start):
    agent = start(memory_mb=300)
    code = """
import ctypes, os, platform, resource, subprocess
DATA, ANY, found = resource.RLIMIT_DATA, resource.RLIM_INFINITY, []
first = resource.prlimit(0, DATA, (200 << 20, ANY))
found.append(resource.getrlimit(DATA)[0] >> 20)
old_call = {"x86_64": 160, "aarch64": 164}[platform.machine()]
for raising in (
    lambda: resource.setrlimit(DATA, (ANY, ANY)),
    lambda: resource.prlimit(os.getpid(), DATA, (2**40, ANY)),
    lambda: ctypes.CDLL(None).syscall(old_call, DATA, (ctypes.c_long * 2)(-1, -1)),
):
    raising()
    found.append(resource.getrlimit(DATA)[0] >> 20)
first[0] >> 20, found, int(subprocess.getoutput("ulimit -d unlimited; ulimit -d")) >> 10"""
    assert value(agent, code) == "(300, [200, 300, 300, 300], 300)"
    zero = "ulimit -Sd 0; exec python -Sc 'print(len(bytearray(400 << 20)))'"
    assert str(400 << 20) not in value(agent, f"subprocess.getoutput({zero!r})")
    assert "MemoryError" in run(agent, "bytearray(400 * 2**20)").error


def test_a_program_can_measure_itself_and_its_family(agent, bystander):
    script = f"""
import os
def name(pid):
    try:
        with open(f"/proc/{{pid}}/comm") as file:
            return file.read()
    except OSError:
        return None
child = os.spawnlp(os.P_NOWAIT, "sleep", "sleep", "60")
while name(child) != "sleep\\n":
    pass
print(open("/proc/self/stat").read().split()[0] == str(os.getpid()), name({bystander.pid}))
print("1" in os.listdir("/proc/self/fd"), str(child) in os.listdir("/proc"))
os.kill(child, 9)"""
    code = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {script!r}], timeout=30)"
    assert run(agent, code).output.split() == ["True", "None", "True", "True"]


def test_code_can_drive_a_program_on_a_terminal_of_its_own(agent):
    code = """
import os, pty
child, master = pty.fork()
if not child:
    os.execlp("sh", "sh", "-c", "read word < /dev/tty; test -t 1 && echo got $word > /dev/tty")
os.write(master, b"it\\n")
shown = b""
while b"got it" not in shown:
    shown += os.read(master, 100)
os.waitpid(child, 0)[1]"""
    assert value(agent, code) == "0"


def test_a_terminal_that_took_over_the_number_of_codes_own_is_closed_to_it(agent, succeeding):
    code = (
        "import os; ends = os.openpty(); name = os.ttyname(ends[1]); [*map(os.close, ends)]; name"
    )
    path, ends = eval(value(agent, code)), pty.openpty()
    try:
        attempts = "os.open(path, os.O_RDWR)\nos.open(path, os.O_RDONLY)"
        assert succeeding(agent, attempts, path=path) == []
    finally:
        for end in ends:
            os.close(end)


def test_orphans_that_end_meanwhile_spoil_no_new_socket_or_file(agent):
    code = """
import os, socket, subprocess
orphans = subprocess.Popen(["sh", "-c", "for n in $(seq 1500); do (true &); done"])
numbers = set()
while orphans.poll() is None:
    for number in (socket.socket().detach(), os.open("file", os.O_WRONLY | os.O_CREAT)):
        numbers.add(number)
        os.close(number)
min(numbers) > 2"""
    assert value(agent, code) == "True"
