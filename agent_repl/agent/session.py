"""The wiring: builds the parts that serve one conversation, and gives each what it needs."""

import os
import re
import threading
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from msgspec.structs import replace

from agent_repl.agent.cells import Cells, Exhibits
from agent_repl.agent.given_variables import GivenVariables
from agent_repl.agent.messages import Composer
from agent_repl.cancellation import Cancellation
from agent_repl.errors import Failure
from agent_repl.events import Notice
from agent_repl.interrupts import deferred
from agent_repl.keys import Keys, root_certificate
from agent_repl.mailbox import Mailbox
from agent_repl.memory.pictures import pictures_folder
from agent_repl.memory.store import Store
from agent_repl.memory.transcript import Transcript
from agent_repl.model.trace import Trace, trace_path
from agent_repl.remembered import Remembered, attachments_folder
from agent_repl.sandbox.grants import Grants, Reach
from agent_repl.sandbox.helpers import Helper, answer_call, describe_helpers
from agent_repl.sandbox.import_guard import guard_imports
from agent_repl.sandbox.kernel import Kernel
from agent_repl.sandbox.launch import launch
from agent_repl.sandbox.output import LongOutputs
from agent_repl.sandbox.repository import Repository, find_repository
from agent_repl.sandbox.switchboard import HostCall, Switchboard
from agent_repl.sandbox.workspace import (
    choose_workspace,
    folder_identity,
    in_image,
    with_remembered,
)
from agent_repl.settings import ROUTINES, SAVED_SERVERS, TRUSTED_TOOLS, Settings
from agent_repl.user import User

if TYPE_CHECKING:
    from agent_repl.agent.allowed_paths import AllowedPaths
    from agent_repl.agent.facts import Facts
    from agent_repl.agent.jobs import Jobs
    from agent_repl.agent.routines.proposals import Proposals
    from agent_repl.agent.subagents.manager import Subagents
    from agent_repl.agent.subagents.subagent import Loop
    from agent_repl.agent.undo import Undoer
    from agent_repl.gate import Gate
    from agent_repl.gate.publishing import Publisher
    from agent_repl.memory.values import ValueStore
    from agent_repl.model.model import Model
    from agent_repl.skills.book import SkillBook
    from agent_repl.tools.trust import TrustedFiles
    from agent_repl.workspace.watcher import WorkspaceWatcher

T = TypeVar("T")
Opener = Callable[[Store, str], Transcript]  # given the store and the project's identity


class part(Generic[T]):
    """Like `cached_property`, but built once even if two threads ask, under its session's lock."""

    def __init__(self, build: Callable[["Session"], T]) -> None:
        self._build = build

    def __get__(self, session: "Session", _owner: type) -> T:
        built: dict[str, T] = vars(session)
        with session.building:
            if (name := self._build.__name__) not in built:
                built[name] = self._build(session)
            return built[name]


# A cell that matches both may end before the server that it has started is listening.
STARTS_A_SERVER = (
    r"Popen\(|\bstart\(|\s&\W*$",
    r"serve|\bport\b|\bdev\b|corn\b|flask|streamlit|vite|\bapp\b|npm",
)


class Session:
    """The parts that serve one conversation. Only the agent and the front ends hold one.

    Each part is imported and built on first use, which keeps launch quick. `settings` is replaced
    when the user changes one, so a part that must follow such changes is given a function.
    """

    def __init__(
        self,
        settings: Settings,
        user: User,
        tools: Sequence[Callable[..., Any]],
        opener: Opener,
        cancellation: Cancellation,
        loop: "Loop",
    ) -> None:
        self.settings = with_remembered(settings)
        self.cancellation = cancellation
        self.building = threading.RLock()
        self.folder = folder_identity(settings)
        self.workspace, why_private = choose_workspace(settings)
        self.repository = find_repository(self.workspace, settings.home) or Repository(
            self.workspace
        )
        self.top = self.repository.top
        self.workspace_writable: Reach = "repository"
        self.remembered = Remembered(settings.home, self.folder, sealed=settings.sealed)
        self.store = Store(settings.home)
        self.mailbox = Mailbox(user, cancellation, lambda it: self.transcript.append_posted(it))
        self.keys = Keys(
            settings.home,
            self.mailbox,
            self._notify,
            project=self.folder,
            workspace=self.workspace,
            allowed=settings.allow_key,
            sealed=settings.sealed,
        )
        self.long_outputs = LongOutputs(
            lambda: self.model.room(wait=False) if self.has_built("model") else None
        )
        self.exhibits = Exhibits(lambda: self.pictures)
        self.unwatched_turn: str | None = None  # has begun, but has no checkpoint yet
        self._tools = tools
        self._opener = opener
        self._loop = loop
        self._runs_taken_up: set[str] = set()
        self._closers: list[Callable[[], object]] = [self.mailbox.close]
        self.on_close(guard_imports(self.top))
        if why_private:
            self._notify(why_private)

    @part
    def transcript(self) -> Transcript:
        transcript = self._opener(self.store, self.folder)
        self.on_close(transcript.close)
        for warning in transcript.warnings:
            self.mailbox.post(Notice(text=warning, level="warning"))
        return transcript

    @part
    def trace(self) -> Trace:
        if not self.settings.trace:
            return Trace(None, self.keys)
        path = trace_path(self.settings.home, self.transcript.header.id)
        self._notify(f"Tracing to {path}")
        return Trace(path, self.keys)

    @part
    def kernel(self) -> Kernel:
        def greeting() -> dict[str, Any]:
            return {"helpers": describe_helpers(self.helpers), "skills": self.skills.greeting()}

        def answer(call: HostCall) -> dict[str, Any]:
            return answer_call(
                call, self.helpers, kernel, self.keys, self.mailbox, self.cancellation
            )

        kernel = Kernel(
            lambda: launch(self.settings, self.workspace, writable=self.workspace_writable),
            greeting,
            Switchboard(
                answer,
                lambda it: self.gate.serve(it),
                lambda it: self.values.serve(it),
                lambda it: self.watcher.serve(it),
                lambda it: self.jobs.serve(it),
                lambda it: self.subagents.serve(it),
            ),
            self.mailbox,
            self.keys,
            self.cancellation,
        )
        kernel.variables = lambda: root_certificate.with_variable(
            self.keys.with_handed(self.variables.for_code()), self.keys, self.settings.home
        )
        kernel.before_stop = lambda: self.skills.await_saves() if self.has_built("values") else None
        self.on_close(kernel.stop)
        return kernel

    @part
    def cells(self) -> Cells:
        from agent_repl.agent.wall_notes import WallNotes

        return Cells(
            settings=lambda: self.settings,
            kernel=self.kernel,
            transcript=self.transcript,
            keys=self.keys,
            skills=self.skills,
            watcher=self.watcher,
            exhibits=self.exhibits,
            long_outputs=self.long_outputs,
            walls=WallNotes(allowed=lambda: self.allowed_paths, user=self.mailbox),
            server_notes=self.server_notes,
            routine_notes=self.routine_notes,
            gate_notes=lambda: self.gate.take_notes() if self.has_built("gate") else [],
            mailbox=self.mailbox,
            trace=self.trace,
            cancellation=self.cancellation,
        )

    @part
    def jobs(self) -> "Jobs":
        from agent_repl.agent.jobs import Jobs

        jobs = Jobs(lambda: self.settings, self.transcript, self.kernel, self.keys, self.mailbox)
        self.mailbox.keeps_questions = jobs.running
        return jobs

    @part
    def subagents(self) -> "Subagents":
        from agent_repl.agent.subagents.manager import Subagents

        subagents = Subagents(
            cells=self.cells,
            store=self.store,
            loop=self._loop,
            model=lambda: self.model,
            system_prompt=lambda: self.system_prompt,
            pictures=lambda: self.pictures,
            gate_notes=lambda: self.gate.take_notes(keep=True) if self.has_built("gate") else [],
        )
        self.on_close(subagents.close)
        return subagents

    @part
    def composer(self) -> Composer:
        return Composer(
            keys=self.keys,
            home=self.settings.home,
            pictures=self.pictures,
            copies=attachments_folder(self.settings.home, self.folder) / self.transcript.header.id,
            code_can_read=lambda path: self.kernel.start().grants.can_read(path),
            room=lambda: self.model.room(wait=True),
        )

    @part
    def skills(self) -> "SkillBook":
        from agent_repl.skills.book import SkillBook

        skills = SkillBook(
            home=self.settings.home,
            project=self.folder,
            workspace=self.workspace,
            transcript=lambda: self.transcript,
            open_transcript=lambda: self.open_transcript,
            values=lambda: self.values,
            kernel=self.kernel,
            timeout=lambda: self.settings.cell_limit(),
            keys=self.keys,
        )
        self.on_close(skills.close)
        return skills

    @part
    def model(self) -> "Model":
        from agent_repl.model.model import Model

        if self.settings.sealed:
            raise Failure("A routine runs with no model.")

        def keep_choice(model: str, base_url: str | None) -> None:
            self.settings = replace(self.settings, model=model, base_url=base_url)

        model = Model(
            lambda: self.settings,
            self.keys,
            self.mailbox,
            self.trace,
            self.cancellation,
            keep_choice,
            self.start_watching,
        )
        self.on_close(model.close)
        return model

    @part
    def gate(self) -> "Gate":
        from agent_repl.gate import Gate

        gate = Gate(self.settings, self.keys, self.mailbox, self.transcript, self.publisher)
        self.on_close(gate.close)
        return gate

    @part
    def publisher(self) -> "Publisher":
        from agent_repl.gate.publishing import Publisher

        ports = self.settings.publish
        publisher = Publisher(ports, self.remembered, self.mailbox, in_container=in_image())
        self.on_close(publisher.close)
        return publisher

    def server_notes(self, code: str = "") -> list[str]:
        """Where code's servers can be reached, if that is news. `code` has just run."""
        if all(re.search(pattern, code) for pattern in STARTS_A_SERVER):
            self.publisher.await_server()
        if not self.has_built("publisher"):
            return []
        return self.publisher.review(ask=not self.cancellation.requested)

    @part
    def facts(self) -> "Facts":
        from agent_repl.agent.facts import Facts

        return Facts(
            index=self.skills.index,
            store=self.store,
            transcript=lambda: self.transcript,
            keys=self.keys,
            mailbox=self.mailbox,
        )

    @part
    def proposals(self) -> "Proposals":
        from agent_repl.agent.routines.proposals import Proposals

        return Proposals(
            settings=lambda: self.settings,
            project=self.folder,
            workspace=self.workspace,
            store=self.store,
            keys=self.keys,
            allowed_hosts=lambda: self.gate.allowed,
            variables=self.variables.for_code,
            mailbox=self.mailbox,
        )

    def routine_notes(self, succeeded: bool, changed_skills: bool) -> list[str]:
        """What a cell that has just ended means for routines."""
        if not (self.has_built("proposals") or (changed_skills and self._has_routines())):
            return []
        return self.proposals.after_cell(succeeded=succeeded, changed_skills=changed_skills)

    def take_up_routine_runs(self) -> None:
        """Or this kernel would go on from the data that its skills had before those runs."""
        if self.kernel.greeted and self._has_routines():
            from agent_repl.agent.routines.saved import SavedRoutines

            runs = SavedRoutines(self.settings.home).conversations_in(self.folder)
            self.skills.take_up(runs - self._runs_taken_up)
            self._runs_taken_up = runs

    def _has_routines(self) -> bool:
        return os.access(f"{self.settings.home}/{ROUTINES}", os.F_OK)

    @part
    def values(self) -> "ValueStore":
        from agent_repl.memory.values import ValueStore

        return ValueStore(self.settings.home, self.settings.values_mb)

    @part
    def watcher(self) -> "WorkspaceWatcher":
        from agent_repl.workspace.checkpoints import Checkpoints
        from agent_repl.workspace.vault import WorkspaceVault
        from agent_repl.workspace.watcher import WorkspaceWatcher

        def set_writable(writable: Reach) -> None:
            self.workspace_writable = writable
            self.restart_kernel()

        settings, kernel = self.settings, self.kernel
        vault = partial(WorkspaceVault, settings.home, self.folder)
        megabytes = settings.checkpoint_mb if settings.checkpoints else None
        checkpoints = Checkpoints(
            vault, self.repository, self.workspace, megabytes, kernel, self.mailbox, set_writable
        )
        watcher = WorkspaceWatcher(
            checkpoints, kernel, self.keys, self.mailbox, self.remembered, self.has_jobs
        )
        self.on_close(watcher.close)
        return watcher

    @part
    def undoer(self) -> "Undoer":
        from agent_repl.agent.undo import Undoer

        return Undoer(
            self.transcript, self.watcher, self.skills, self.kernel, self.restart_kernel, self.jobs
        )

    @part
    def allowed_paths(self) -> "AllowedPaths":
        from agent_repl.agent.allowed_paths import AllowedPaths

        def keep(settings: Settings) -> None:
            self.skills.finish()  # the kernel may be replaced next
            self.settings = settings

        return AllowedPaths(
            settings=lambda: self.settings,
            keep=keep,
            grants=lambda it: Grants(it, self.workspace, writable=self.workspace_writable),
            kernel=self.kernel,
            restart=self.restart_kernel,
            unsaved=self.skills.unsaved_variables,
            remembered=self.remembered,
            transcript=self.transcript,
        )

    @part
    def variables(self) -> GivenVariables:
        def keep(entries: tuple[str, ...]) -> None:
            self.settings = replace(self.settings, env=entries)

        admit = self.keys.admit_variable
        return GivenVariables(lambda: self.settings.env, keep, admit, self.remembered)

    @part
    def trusted_files(self) -> "TrustedFiles":
        from agent_repl.tools.trust import TrustedFiles

        home = self.settings.home
        files = TrustedFiles(home, lambda: self.writable_folders, self.keys, self.mailbox)
        self._closers.insert(0, files.close)  # last, when no code can run any more
        return files

    @part
    def built_in_helpers(self) -> dict[str, Helper]:
        from agent_repl.agent.built_in_helpers import built_in_helpers

        return built_in_helpers(
            settings=self.settings,
            transcript=self.transcript,
            kernel=self.kernel,
            keys=self.keys,
            mailbox=self.mailbox,
            exhibits=self.exhibits,
            long_outputs=self.long_outputs,
            model=lambda: self.model,
            gate=lambda: self.gate,
            facts=lambda: self.facts,
            proposals=lambda: self.proposals,
            job=lambda *request: self.jobs.answer(*request),
        )

    @part
    def user_tools(self) -> dict[str, Helper]:
        settings = self.settings
        has_servers = settings.mcp_servers or os.access(settings.home / SAVED_SERVERS, os.F_OK)
        if not (self._tools or settings.tool_files or has_servers):
            return {}
        from agent_repl.tools import UserTools
        from agent_repl.tools.event_loop import EventLoop

        kernel, trusted = self.kernel, self.trusted_files
        loop = EventLoop(lambda: kernel.request_over)
        self.on_close(loop.close)
        tools = UserTools(loop, trusted, self.keys, self.mailbox, self.exhibits.add_picture)
        return tools.load(self._tools, settings, taken=self.built_in_helpers)

    @part
    def helpers(self) -> dict[str, Helper]:
        helpers = self.built_in_helpers | self.skills.helpers() | self.user_tools
        if self.settings.sealed:
            from agent_repl.agent.built_in_helpers import for_a_routine

            return for_a_routine(helpers)
        return helpers

    @part
    def system_prompt(self) -> str:
        from agent_repl.agent.prompt import system_prompt

        workspace, top = self.workspace, self.top
        return system_prompt(
            self.user_tools, workspace, top, self.settings.system, self.keys, self.settings.timeout
        )

    @property
    def open_transcript(self) -> Transcript | None:
        """The transcript if it is in use. Asking does not open it, as a shell command must not."""
        return self.transcript if self.has_built("transcript") else None

    @property
    def pictures(self) -> Path:
        return pictures_folder(self.settings.home, self.transcript.header.id)

    @property
    def writable_folders(self) -> list[Path]:
        return [self.top, *self.settings.allow_write]

    def has_built(self, name: str) -> bool:
        return name in vars(self)

    def has_jobs(self) -> bool:
        return self.has_built("jobs") and bool(self.jobs.running())

    def start_watching(self) -> None:
        """Start the turn's checkpoint, once. It is put off until the model has its request."""
        turn, self.unwatched_turn = self.unwatched_turn, None
        if turn:
            self.watcher.begin_turn(turn, self.transcript.header.id)

    def mark_exposed_tools(self) -> None:
        if os.access(f"{self.settings.home}/{TRUSTED_TOOLS}", os.F_OK):
            self.trusted_files.mark_exposed()

    def restart_kernel(self, *, keep_others: bool = False) -> None:
        """Have the next cell run in a new kernel, as a change to what code may touch needs.

        Jobs and other processes keep their old rights, so they may stay only if none is taken away.
        """
        (self.kernel.replace if keep_others else self.kernel.stop)()
        self.skills.kernel_replaced()

    def on_close(self, closer: Callable[[], object]) -> None:
        self._closers.append(closer)

    def close(self) -> None:
        with deferred():
            if self.has_built("skills"):
                self.skills.finish()
            if self.has_built("jobs"):  # first, so that the checkpoint has all that they write
                self.jobs.close()
            while self._closers:
                self._closers.pop()()

    def _notify(self, text: str) -> None:
        self.mailbox.post(Notice(text=text))
