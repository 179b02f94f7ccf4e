"""One conversation's jobs: takes each on, answers for it, and records how it ended."""

import os
import re
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import msgspec

from agent_repl.errors import Failure
from agent_repl.events import CellStarted, Event, JobEnded, JobStarted, Notice, Record
from agent_repl.keys import Keys
from agent_repl.mailbox import Mailbox
from agent_repl.memory.transcript import Transcript
from agent_repl.sandbox.job import Job
from agent_repl.sandbox.kernel import Kernel
from agent_repl.sandbox.switchboard import caller

if TYPE_CHECKING:
    from agent_repl.settings import Settings

MOST_RUNNING = 32
LONGEST_TITLE = 200
TIME_TO_END = 5.0
# Unless `wake` says otherwise, nobody waits for a job with such a title.
SERVER = r"""(?x) ^(?:\w+_)?serve(?:r|_forever)?\(\)$ | ^(?!.*\binstall\b)(?:.*[\s;&])?
    (?: http\.server | runserver | uvicorn | gunicorn | serve | --watch | tail\ -[fF]
      | (?:flask|streamlit)\ (?:\S+\ )*run | (?:npm|pnpm|yarn)\ (?:run\ )?(?:dev|start)
    ) (?:\s|$)"""


class _Request(msgspec.Struct):
    """A cell's request to start a job."""

    title: str
    is_command: bool
    wake: bool | None


class Jobs:
    """The jobs of one conversation, with those that its transcript has from earlier runs."""

    def __init__(
        self,
        settings: Callable[[], "Settings"],
        transcript: Transcript,
        kernel: Kernel,
        keys: Keys,
        mailbox: Mailbox,
    ) -> None:
        self._settings = settings
        self._transcript = transcript
        self._kernel = kernel
        self._keys = keys
        self._mailbox = mailbox
        self._lock = threading.Lock()
        self._unrecorded: deque[Job] = deque()
        self._reminders: list[Event] = []
        self._all: dict[str, Job] = {}
        self._live: list[Job] = []  # those of this run that have yet to end or to wake the model
        self._take_earlier()

    @property
    def has_news(self) -> bool:
        return bool(self._unrecorded)

    def all(self) -> list[Job]:
        return [*self._all.values()]

    def running(self) -> list[Job]:
        return [job for job in self._live if not job.over.is_set()]

    def awaited(self) -> list[Job]:
        """Those that the model is waiting for. Some may have ended since its last request."""
        return [job for job in self._live if job.wakes]

    def due(self) -> list[Job]:
        return [job for job in self.awaited() if job.over.is_set()]

    def cancel(self, *jobs: Job) -> None:
        """Return when they have ended."""
        for job in jobs:
            job.cancel()
        deadline = time.monotonic() + TIME_TO_END
        if not all(job.over.wait(deadline - time.monotonic()) for job in jobs):
            raise Failure("The job does not stop. Leaving the agent ends it.")

    def news(self, *, for_request: bool = False) -> Iterator[Event]:
        """On the turn's thread: record the jobs that have ended, and yield what is to be shown."""
        heard = self.due() * for_request
        reminders, self._reminders = self._reminders, []
        yield from reminders
        while self._unrecorded:
            yield from self._mailbox.take_events()  # its start comes first
            ended = self._unrecorded[0].ended
            assert ended
            self._transcript.append(ended)
            self._unrecorded.popleft()
            yield ended
        self.stop_waiting(heard)

    def stop_waiting(self, jobs: list[Job]) -> None:
        for job in jobs:
            job.wakes = False
        with self._lock:
            self._live = [job for job in self._live if job.wakes or not job.over.is_set()]

    def close(self) -> None:
        if running := self.running():
            with suppress(Failure):
                self.cancel(*running)
        for job in running:
            if job.ended and job.ended.status == "cancelled":
                job.end("cut short", error="The agent was closed.")
        if self._unrecorded:
            with suppress(Failure):  # the next start then finds them cut short
                deque(self.news(), maxlen=0)

    def serve(self, line: socket.socket) -> None:
        """Take on the job that a cell is about to fork. It returns at once."""
        threading.Thread(target=self._take_on, args=(line,), daemon=True).start()

    def answer(self, action: str, id: str = "", seconds: float = 0) -> Any:
        """The host's half of the `jobs` that cells see. Any thread may call it."""
        if action == "list":
            return [(job.started.id, job.started.number) for job in self.all()]
        if (job := self._all.get(id)) is None:
            raise Failure("That job is another conversation's.")
        was_running = not job.over.is_set()
        match action:
            case "output":
                return self._keys.mask(job.output())
            case "cancel":
                self.cancel(job)
                return was_running
            case "collect" if job.ended and not caller.get():
                job.wakes, job.ended.was_collected = False, job in self._unrecorded
            case "wait":
                job.over.wait(min(seconds, 1))
        ended = job.ended if job.over.is_set() else None
        return {
            "title": job.started.title,
            "status": ended.status if ended else "running",
            "summary": f"job {job.started.number} ({job.started.title}): {job.status}",
            "error": ended and ended.error,
            "exit": ended and ended.exit,
        }

    def _take_on(self, line: socket.socket) -> None:
        descriptors: list[int] = []
        try:
            line.settimeout(30)
            text, descriptors, _flags, _address = socket.recv_fds(line, 2**16, 2)
            for descriptor in descriptors:
                os.set_inheritable(descriptor, False)
            request, (pipe, own_line) = msgspec.json.decode(text, type=_Request), descriptors
            with socket.socket(fileno=os.dup(own_line)) as switchboard:
                job = self._admit(request)
                self._kernel.attend(switchboard, job.over)
        except (Failure, OSError, ValueError) as error:
            with line, suppress(OSError):
                line.sendall(msgspec.json.encode({"error": str(error)}))
            pipe = -1
        for descriptor in {*descriptors} - {pipe}:
            os.close(descriptor)
        if pipe >= 0:
            with suppress(OSError):
                line.sendall(msgspec.json.encode(job.started))
            job.follow(line, pipe, self._keys, request.is_command, lambda: self._on_end(job))

    def _admit(self, request: _Request) -> Job:
        from agent_repl.kernel.skills.snapshot import new_name

        if self._settings().sandbox == "restricted":
            raise Failure("The restricted sandbox runs no jobs. Give the cell a longer timeout.")
        if self._settings().sealed:
            raise Failure("A routine runs no jobs. Do the work in its cell.")
        title = " ".join(self._keys.mask(request.title).split())[:LONGEST_TITLE]
        cells = (it for it in reversed(self._transcript.live) if isinstance(it, CellStarted))
        is_models = next((cell.by == "model" for cell in cells), False) and self._kernel.busy
        with self._lock:
            if len(self.running()) >= MOST_RUNNING:
                raise Failure(f"At most {MOST_RUNNING} jobs can run at once.")
            number = len(self._all) + 1
            job = Job(JobStarted(id=new_name(), number=number, title=title, time=time.time()))
            job.is_server = (
                bool(re.search(SERVER, title)) if request.wake is None else not request.wake
            )
            job.wakes = is_models and not job.is_server
            self._all[job.started.id] = job
            self._live.append(job)
        self._mailbox.post(job.started)
        return job

    def _on_end(self, job: Job) -> None:
        self._unrecorded.append(job)
        job.over.set()
        self._mailbox.post(None)

    def _take_earlier(self) -> None:
        """A job with no end on record was running when its agent was killed."""
        records: list[Record] = self._transcript.records
        ends = {it.id: it for it in records if isinstance(it, JobEnded)}
        for started in (it for it in records if isinstance(it, JobStarted)):
            job = self._all[started.id] = Job(started, ends.get(started.id))
            if not job.ended:
                job.end("cut short", error="The agent was killed.")
                job.over.set()
                self._unrecorded.append(job)
        for record in reversed(records):
            if not isinstance(record, JobEnded):
                break
            if record.status == "cut short":
                self._reminders.insert(0, Notice(text=record.summary()))
