"""Starts a kernel in the best sandbox that works here, and ends it."""

import json
import os
import select
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from agent_repl.errors import Failure
from agent_repl.interrupts import deferred
from agent_repl.kernel.confine import (
    END,
    INTERRUPT,
    READY,
    RETIRE,
    SOME_LEFT,
    SOME_SPARED,
    UNSUPERVISED,
    WIDEN,
    within,
)
from agent_repl.kernel.confine.family import Family
from agent_repl.sandbox import backends, bubblewrap, preparation
from agent_repl.sandbox.grants import Grants, Reach
from agent_repl.sandbox.processes import Moment, Processes
from agent_repl.sandbox.variables import environment
from agent_repl.sandbox.workspace import choose_workspace, with_remembered
from agent_repl.sandbox.writes import Write, WriteRecord, open_for_writing
from agent_repl.settings import Settings, load_settings

BOOT = "from agent_repl.kernel.boot import main; main()"
START_SECONDS = 60
END_SECONDS = 10
SPARED_SECONDS = 130
CHECK_INTERVAL = 0.05


def launch_early(**options: object) -> "KernelProcess | None":
    """Have a kernel start while the rest of the agent is imported. `Kernel.adopt` takes it over."""
    with suppress(Failure):  # the agent meets the same fault, and reports it
        settings = with_remembered(load_settings(**options))
        return launch(settings, choose_workspace(settings)[0])
    return None


def launch(
    settings: Settings, workspace: Path, *, writable: Reach = "repository"
) -> "KernelProcess":
    """Does not wait: call `wait_ready` before using the process."""
    return KernelProcess(settings, Grants(settings, workspace, writable=writable))


class KernelProcess:
    """`output` is a pipe that holds the kernel's stdout and stderr.

    With `trial`, the targets for `kernel.confine.trial`, it runs that instead of cells.
    """

    kind: str
    control: socket.socket
    switchboard: socket.socket
    output: int
    processes: Processes

    def __init__(self, settings: Settings, grants: Grants, trial: object = None) -> None:
        self.settings = settings
        self.grants = self.first_grants = grants
        self.lent: list[str] = []  # see `widening`
        self._untried = backends.candidates(settings)
        self._warden: subprocess.Popen[bytes] | None = None
        self._ready = False
        self._report = b""  # the warden's, of how the kernel ended
        self._unsupervised = False
        self._trial = trial
        self.passed_over: dict[str, str] = {}
        self._start_next()

    @property
    def announcement(self) -> str | None:
        sentences = [backends.ANNOUNCEMENTS.get(self.kind), *self.grants.warnings()]
        return " ".join(filter(None, sentences)) or None

    @property
    def holds_changes(self) -> bool:
        """Whether the warden asks for a verdict before code changes a protected file."""
        return self.kind in backends.WITH_RECORD and not self._unsupervised

    @property
    def read_only(self) -> list[str]:
        """The protected paths that this kernel cannot change at all."""
        enforced = self._unsupervised or self.kind == "seatbelt"
        return self.grants.still_protected() if enforced else []

    def wait_ready(self, check: Callable[[], object] = lambda: None) -> None:
        """Wait for a kernel that has passed its probe, or raise `Failure`. `check` may raise."""
        while not self._ready:
            if self._warden is None:
                raise Failure(backends.explain_failure(self.settings, self.passed_over))
            for _ in range(round(START_SECONDS / CHECK_INTERVAL)):
                if answered := _readable(self.control, CHECK_INTERVAL):
                    break
                check()
            with deferred():
                self._ready = answered and self._hear_ready()
                self.take_sightings()  # the probe's
                if not self._ready:
                    self._pass_over()
                elif _readable(self.output, 0):  # such as Python's warnings about hidden folders
                    os.read(self.output, 2**16)

    def is_starting(self) -> bool:
        return not (self._ready or self._warden is None or _readable(self.control, 0))

    def alive(self) -> bool:
        """The warden reports on the lifeline when the kernel has ended, and may stay a while."""
        warden = self._warden
        return warden is not None and warden.poll() is None and not _readable(self._lifeline, 0)

    def is_finishing(self) -> bool:
        return self.processes.kernel_is_finishing()

    def interrupt(self, since: Moment) -> None:
        """Send Ctrl-C to the kernel, and to what it has started since then."""
        self.processes.interrupt(since)
        with suppress(OSError):
            self._lifeline.send(INTERRUPT)

    def retire(self) -> str | None:
        """End only the kernel. If other processes are left, return how it ended."""
        if not (self._warden and self._ready):
            return None
        with suppress(OSError):
            self._lifeline.send(RETIRE)
        with suppress(OSError):
            self.control.shutdown(socket.SHUT_RDWR)
        self._hear_report()
        if not self._report.startswith(SOME_LEFT):
            return None
        ending, self._report = self._report[1:], b""
        return ending.decode(errors="replace")

    def take_writes(self) -> list[Write] | None:
        """What code may have changed since the last call, in order. None: that cannot be told."""
        if not self._ready:  # no code has run
            return [] if self.kind in backends.WITH_RECORD else None
        return self._record.take()

    def widen_warden(self, fields: dict[str, object]) -> None:
        text = json.dumps(fields).encode()
        with deferred(), suppress(OSError):
            self._lifeline.sendall(WIDEN + len(text).to_bytes(4) + text)

    def open_mount_namespace(self) -> int | None:
        """Under bubblewrap, a descriptor of the one that code is in."""
        assert self._warden
        for member in self._family.members():
            if member.parent != self._warden.pid:
                with suppress(OSError):
                    found = os.open(f"/proc/{member.pid}/ns/mnt", os.O_RDONLY)
                    if self._family.member(member.pid):  # its number was not given out again
                        return found
                    os.close(found)
        return None

    def take_sightings(self) -> list[tuple[str, str]]:
        """What the warden's lookout has seen since the last call: each kind, with its text."""
        try:
            data = os.read(self._sightings, 2**16) if self._warden else b""
        except BlockingIOError:
            return []
        return [entry.partition(" ")[::2] for entry in os.fsdecode(data).split("\0")[:-1]]

    def open_for_writing(self) -> set[str] | None:
        """The files that code can write through what it holds now. None: that cannot be told."""
        if self.kind not in backends.WITH_RECORD:
            return None
        if (warden := self._warden) is None or not self._ready:
            return set()
        members = self._family.members()
        if self.kind == "bubblewrap":  # there, the process that was started is the warden's parent
            members = [member for member in members if member.parent != warden.pid]
        paths = open_for_writing([member.pid for member in members])
        return paths and {
            it for it in paths if within(it, *self.grants.writable) and os.path.isfile(it)
        }

    def kill(self) -> str:
        """End the kernel and all its descendants. Return how the kernel ended.

        A child that is sending a value to the host may finish that, in the background.
        """
        warden, self._warden = self._warden, None
        if warden is None:
            return ""
        with self.control, self.switchboard:
            with suppress(OSError):
                self._lifeline.send(END)
            for line in (self.control, self.switchboard):
                with suppress(OSError):
                    line.shutdown(socket.SHUT_RDWR)
            while not self._report or self._report.startswith(SOME_LEFT):
                if not self._hear_report():
                    break
            report, self._report = self._report, b""
            if report.startswith(SOME_SPARED):
                waiting = (warden, self._lifeline, SPARED_SECONDS)
                threading.Thread(target=_end, args=waiting, daemon=True).start()
            else:
                _end(warden, self._lifeline, 0)
            self._record.close(complete=bool(report))
            os.close(self.output)
            os.close(self._sightings)
        return report[1:].decode(errors="replace") or "its sandbox was ended from outside"

    def _hear_ready(self) -> bool:
        """Linux says who sent it, by the id that the kernel has outside its sandbox."""
        assert self._warden
        word, senders, _flags, _address = self.control.recvmsg(1, socket.CMSG_SPACE(12))
        kernel = int.from_bytes(senders[0][2][:4], sys.byteorder) if senders else 0
        self.processes = Processes(self._family, kernel, self._warden.pid)
        return word == READY

    def _hear_report(self) -> bool:
        self._report = b""
        with suppress(OSError):
            if _readable(self._lifeline, END_SECONDS):
                self._report = self._lifeline.recv(1024)
        return bool(self._report)

    def _pass_over(self) -> None:
        said = os.read(self.output, 2**16) if _readable(self.output, 1) else b""
        ending = self.kill()
        why = said.decode(errors="replace").strip() or ending
        if self._unsupervised or why != UNSUPERVISED:
            self.passed_over[self.kind], self._unsupervised = why, False
        else:  # so mounts must protect the files that the warden would
            self._untried.insert(0, self.kind)
            self._unsupervised = True
        self._start_next()

    def _start_next(self) -> None:
        while self._untried and self._warden is None:
            self.kind = self._untried.pop(0)
            pinned: list[int] = []
            try:
                self._start(pinned)
            except (Failure, OSError) as error:
                self.passed_over[self.kind] = str(error)
            finally:
                for descriptor in pinned:
                    os.close(descriptor)

    def _start(self, pinned: list[int]) -> None:
        wrapper, read_only = [], self._unsupervised
        if self.kind == "bubblewrap":
            wrapper = bubblewrap.command(self.grants, pinned, read_only=read_only)
        variables = environment(self.settings, self.grants)
        plan = preparation.plan(self.kind, self.settings, self.grants, read_only=read_only)
        plan["trial"] = self._trial
        pairs = {name: socket.socketpair() for name in ("control", "switchboard", "lifeline")}
        if sys.platform == "linux":
            pairs["control"][0].setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        theirs = {name: far.fileno() for name, (_near, far) in pairs.items()}
        self._record = WriteRecord()
        theirs["record"] = self._record.file
        self.output, writer = os.pipe()
        self._sightings, far_end = plan["sightings"] = os.pipe()
        os.set_blocking(self._sightings, False)
        pinned.append(far_end)
        try:
            self._warden = subprocess.Popen(
                [*wrapper, *preparation.python_command(BOOT), json.dumps(plan | theirs)],
                stdin=subprocess.DEVNULL,
                stdout=writer,
                stderr=writer,
                cwd="/",
                env=variables,
                pass_fds=(*theirs.values(), *pinned, self._sightings),
                start_new_session=True,
            )
        except OSError:
            os.close(self.output)
            os.close(self._sightings)
            self._record.close(complete=True)
            raise
        finally:
            os.close(writer)
            for _near, far in pairs.values():
                far.close()
        self.control, self.switchboard, self._lifeline = (near for near, _far in pairs.values())
        self._family = Family(0, self._warden.pid)
        preparation.compile_kernel(variables)


def _end(warden: subprocess.Popen[bytes], lifeline: socket.socket, patience: float) -> None:
    with lifeline:
        _readable(lifeline, patience)
    if patience:  # a warden that was still waiting ends its family now
        with suppress(subprocess.TimeoutExpired):
            warden.wait(END_SECONDS)
    if warden.poll() is None:
        with suppress(OSError):
            os.killpg(warden.pid, signal.SIGKILL)
        warden.wait()


def _readable(source: socket.socket | int, seconds: float) -> bool:
    poller = select.poll()
    poller.register(source, select.POLLIN)
    return bool(poller.poll(seconds * 1000))
