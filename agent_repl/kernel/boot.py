"""The first code in the sandbox. It forks: the parent is the warden, the child the kernel."""

from __future__ import annotations

import _thread
import gc
import io
import json
import os
import resource
import signal
import site
import socket
import sys

from agent_repl.kernel import own_home
from agent_repl.kernel.confine import FAREWELL, GATE_ADDRESS, READY, Plan, Unconfined, steps, within
from agent_repl.kernel.confine.board import Board


def main() -> None:
    gc.disable()  # the kernel turns it on, once there can be something to collect
    plan = Plan()
    fields = json.loads(sys.argv.pop())
    plan.update(fields | {"scratch": f"{fields['scratch']}/agent-repl-{os.urandom(6).hex()}"})
    sys.argv[:] = [""]
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    signal.signal(signal.SIGINT, lambda *_: None)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    status = 1
    try:
        _start(plan)
        status = 0
    except (Unconfined, OSError) as error:
        print(error, file=sys.stderr, flush=True)
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(status)


def _start(plan: Plan) -> None:
    os.mkdir(plan.scratch, 0o700)
    try:
        os.mkdir(plan.temporary, 0o700)
        os.makedirs(plan.shared_memory, exist_ok=True)
        steps.before_fork(plan)
        board = Board() if plan.kind in steps.BROKERED else None
        door = socket.create_server(GATE_ADDRESS) if plan.kind == "bubblewrap" else None
        to_kernel, to_warden = socket.socketpair()
        hears_kernel, tells_warden = os.pipe()
        kernel = os.fork()
    except BaseException:
        _remove(plan.scratch)
        raise
    if kernel:
        to_warden.close()
        _be_warden(plan, kernel, to_kernel, door, hears_kernel, board)
    else:
        for wardens in filter(None, (to_kernel, door)):
            wardens.close()
        os.close(hears_kernel)
        _be_kernel(plan, to_warden, tells_warden, board)


def _be_warden(
    plan: Plan,
    kernel: int,
    to_kernel: socket.socket,
    door: socket.socket | None,
    messages: int,
    board: Board | None,
) -> None:
    from agent_repl.kernel.confine.warden import Warden

    os.close(plan.control)
    gc.enable()
    warden = Warden(plan, kernel, messages)
    is_supervisor = board and warden.answer_calls(to_kernel, board)
    if door and is_supervisor:
        door.close()
    elif door:
        warden.lead_to_gate(door)
    # Under bubblewrap, the folder goes with the mount.
    warden.run(lambda: None if plan.kind == "bubblewrap" else _remove(plan.scratch))


def _be_kernel(plan: Plan, to_warden: socket.socket, messages: int, board: Board | None) -> None:
    os.setsid()
    os.close(plan.lifeline)
    for wardens in (plan.record, *plan.sightings):
        os.close(wardens)
    control, switchboard = (socket.socket(fileno=end) for end in (plan.control, plan.switchboard))
    control.set_inheritable(False)
    switchboard.set_inheritable(False)
    # The host learns that the kernel has died when this closes, so no child may keep it.
    os.register_at_fork(after_in_child=lambda: _drop(control))
    from agent_repl.kernel import effects, network
    from agent_repl.kernel.confine.probe import probe
    from agent_repl.kernel.serve import serve

    _cap_memory(plan.memory_mb << 20)
    with to_warden:
        is_supervised = steps.in_kernel(plan, to_warden, board)
    probe(plan)
    _settle_in(plan)
    network.install(plan, is_supervised=is_supervised)
    if plan.kind == "restricted":
        from agent_repl.kernel import strict

        strict.enable(plan.workspace, plan.granted, plan.writable)
    if sys.platform == "linux" and not is_supervised:  # no warden keeps code from raising it
        resource.setrlimit(resource.RLIMIT_DATA, resource.getrlimit(resource.RLIMIT_DATA)[:1] * 2)
    _extend_path(plan)
    effects.install(plan, board, messages)
    gc.freeze()
    gc.enable()
    control.sendall(READY)
    if plan.trial:
        from agent_repl.kernel.confine.trial import try_escapes

        control.sendall(json.dumps(try_escapes(plan)).encode())
    else:
        skills = serve(control, switchboard)
        # The warden now interrupts again and again, which would fail a finaliser's file calls.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        os.write(messages, FAREWELL.ljust(8))
        skills.close()
        _save_open_files()


def _drop(line: socket.socket) -> None:
    """`close` would wait for the file object that reads from it."""
    if line.fileno() >= 0:
        os.close(line.detach())


def _settle_in(plan: Plan) -> None:
    os.chdir(plan.workspace)
    sys.dont_write_bytecode = True
    for name in ("PYTHONHASHSEED", "PYTHONNOUSERSITE"):  # for the kernel, not for what code starts
        os.environ.pop(name, None)
    own_home.move_in(plan)
    os.environ.update(
        PYTHONPATH=os.path.dirname(__file__) + "/child_python",
        PWD=plan.workspace,
        TMPDIR=plan.temporary,
        XDG_RUNTIME_DIR=plan.temporary,
        GIT_CONFIG_GLOBAL=os.environ["HOME"] + "/.gitconfig",
    )


def _extend_path(plan: Plan) -> None:
    """The standard library comes first, then the workspace, installed packages and the agent's."""
    standard = [path for path in sys.path if within(path, os.path.dirname(os.__file__))]
    last = max(sys.path.index(path) for path in standard if "-packages" not in path)
    sys.path[:], agents = sys.path[: last + 1], sys.path[last + 1 :]
    if plan.kind != "restricted":  # there, a module that a cell wrote would escape the policy
        sys.path.append(plan.workspace)
    site.addsitedir(plan.packages)
    sys.path += agents


def _cap_memory(limit: int) -> None:
    """One process gets a MemoryError at the limit. The warden watches the sum of them all."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform != "linux":
        return
    given, most = resource.getrlimit(resource.RLIMIT_DATA)
    limit = min(limit, 2**62 if given == resource.RLIM_INFINITY else given)
    resource.setrlimit(resource.RLIMIT_DATA, (limit, most))
    _thread.stack_size(min(max(limit >> 30, 1), 8) << 20)  # all of each stack counts as used


def _save_open_files() -> None:
    """What Python does at exit, without the slow rest of it."""
    files = [file for file in gc.get_objects() if issubclass(type(file), io.IOBase)]
    # A wrapper, such as gzip's, comes before the file that it writes to.
    files.sort(key=lambda file: isinstance(file, io.BufferedWriter | io.BufferedRandom | io.FileIO))
    _finish(files, "flush")
    vars(sys.modules["__main__"]).clear()  # a ZipFile, for one, completes itself as it goes
    _finish(files, "close")


def _finish(files: list[io.IOBase], method: str) -> None:
    for file in files:
        try:
            if file.writable():
                getattr(file, method)()
        except Exception:
            continue


def _remove(folder: str) -> None:
    """Nothing else runs here any more. shutil is slow to import, and stops at a locked folder."""
    try:
        os.chmod(folder, 0o700)
        for entry in list(os.scandir(folder)):
            (_remove if entry.is_dir(follow_symlinks=False) else os.unlink)(entry.path)
        os.rmdir(folder)
    except (OSError, RecursionError):
        pass
