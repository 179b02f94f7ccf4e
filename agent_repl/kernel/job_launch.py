"""Starts a job. The kernel starts a keeper, in a session of its own, whose child is the job.

The host gets three descriptors: a line on which the job and the keeper report, the job's output,
and the job's own switchboard.
"""

from __future__ import annotations

import os
import signal
import socket
import sys
from contextlib import suppress
from functools import partial
from json import loads  # by name, as a cell may patch the module

from agent_repl.kernel import channel, effects, fork_safety
from agent_repl.kernel.confine import JOB

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

KEEPER = [sys.executable, "-I", "-S", os.path.join(os.path.dirname(__file__), "job_keeper.py")]
LONGEST_TITLE = 2_000

_keepers: set[int] = set()


def launch(
    work: Any, args: tuple[Any, ...], kwargs: dict[str, Any], wake: bool | None
) -> tuple[str, int]:
    """Return the job's id and its number."""
    if not callable(work):
        title, words = _command(work, args, kwargs)
        return _start(title, wake, partial(_spawn_keeper, words, **kwargs))
    title = f"{getattr(work, '__name__', type(work).__name__)}()"
    work = partial(work, *args, **kwargs)
    if reason := fork_safety.why_unsafe(work):
        from agent_repl.kernel.job_results import run_in_new_python
        from agent_repl.kernel.new_python import become, pack

        with pack(run_in_new_python, work, reason) as file:
            fork_safety.await_imports()
            return _start(title, wake, run=lambda *given: become(file, given[-1], *given))
    fork_safety.prepare_to_fork()
    fork_safety.await_imports()
    run = partial(_run_in_copy, work, fork_safety.draw_seed())
    return _start(title, wake, run=run)


def _start(
    title: str,
    wake: bool | None,
    spawn: Callable[[int, int], None] | None = None,
    run: Callable[[str, socket.socket, socket.socket], None] | None = None,
) -> tuple[str, int]:
    """Have the host take the job on. Then `spawn` a command, or fork and `run` a function."""
    _collect_keepers()
    reader, writer = os.pipe()
    own, hosts = socket.socketpair()
    with channel.dial(JOB) as line, own, hosts, open(reader), open(writer, "w"):
        line.settimeout(None)
        request = {"title": title[:LONGEST_TITLE], "is_command": not run, "wake": wake}
        socket.send_fds(line, [channel.encode(request)], [reader, hosts.fileno()])
        reply = loads(line.recv(4096) or b'{"error": "The host did not answer."}')
        if "error" in reply:
            raise channel.HostError(reply["error"])
        if run:
            _fork_keeper(partial(run, reply["id"], line, own), line.fileno(), writer)
        elif spawn:
            spawn(line.fileno(), writer)
    return reply["id"], reply["number"]


def _command(work: Any, args: tuple[Any, ...], options: dict[str, Any]) -> tuple[str, list[str]]:
    """How it is shown, and its words."""
    import shlex

    if not (work and isinstance(work, str | os.PathLike | list | tuple)):
        raise TypeError(
            f"jobs.start() takes a function or a command, not {work!r:.60}. "
            "Write jobs.start(f, x), not jobs.start(f(x))."
        )
    if unknown := options.keys() - {"cwd", "env"}:
        raise TypeError(f"A command takes cwd and env, not {', '.join(unknown)}.")
    if not os.path.isdir(folder := options.get("cwd") or "."):
        raise FileNotFoundError(f"There is no folder {folder}.")
    # Now, as a job that the host has taken on would wake the model with its failure to start.
    if not all(isinstance(it, str) for it in (options.get("env") or {}).values()):
        raise TypeError("The values of env must be strings.")
    if not isinstance(work, str):
        words = [*map(str, [work, *args] if isinstance(work, os.PathLike) else [*work, *args])]
        return shlex.join(words), words
    script = " ".join([work, *(shlex.quote(str(it)) for it in args)])
    return script, ["bash" if os.path.exists("/bin/bash") else "sh", "-c", script]


def _collect_keepers() -> None:
    for keeper in [*_keepers]:
        with suppress(ChildProcessError):
            if not os.waitpid(keeper, os.WNOHANG)[0]:
                continue
        _keepers.discard(keeper)


def _fork_keeper(run: Callable[[], object], line: int, output: int) -> None:
    """Return once the keeper has left the kernel's session, where a timeout would end it."""
    effects.flush_output()
    has_left, leaving = os.pipe()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        with open(leaving, "w"):
            if not (keeper := fork_safety.fork()):
                _be_keeper(run, line, output, leaving)
        _keepers.add(keeper)
        os.read(has_left, 1)
    finally:
        os.close(has_left)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _be_keeper(run: Callable[[], object], line: int, output: int, leaving: int) -> None:
    """It never returns. As a program of its own, it holds none of the kernel's memory or files."""
    try:
        os.setsid()
        os.write(leaving, b".")
        for number in (1, 2):
            os.dup2(output, number)
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # which drops one that is pending
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        if sys.platform == "linux":
            from agent_repl.kernel.confine import linux

            linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)
        if job := fork_safety.fork():
            with suppress(OSError):  # the job may have been quicker
                os.setpgid(job, job)
            os.set_inheritable(line, True)
            os.execve(KEEPER[0], [*KEEPER, str(line), str(job)], {})
        os.setpgid(0, 0)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        run()
    except BaseException as error:
        os.write(2, f"{type(error).__name__}: {error}\n".encode(errors="replace"))
    finally:
        os._exit(127)


def _spawn_keeper(
    words: list[str], line: int, output: int, cwd: Any = None, env: dict[str, str] | None = None
) -> None:
    """A command needs no copy of the namespace."""
    import subprocess

    keeper = subprocess.Popen(
        [*KEEPER, str(line), "0", *words],
        stdout=output,
        stderr=output,
        pass_fds=[line],
        start_new_session=True,
        cwd=cwd,
        # Or a Python program's output would not show until it ended.
        env={"PYTHONUNBUFFERED": "1", **(os.environ if env is None else env)},
    )
    keeper.returncode = 0  # so that it is not collected twice
    _keepers.add(keeper.pid)


def _run_in_copy(
    work: Callable[[], Any],
    seed: Callable[[], object],
    name: str,
    line: socket.socket,
    switchboard: socket.socket,
) -> None:
    from agent_repl.kernel.job_results import run_function

    fork_safety.stop_sharing([line, switchboard])
    seed()
    _settle_files()  # which drops what the kernel has buffered, and will write itself
    run_function(work, name, line, switchboard, _settle_files)
    os._exit(0)


def _settle_files() -> None:
    """The end of a watch flushes the files that are left open."""
    with effects.Watch():
        pass
