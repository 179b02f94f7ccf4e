"""The wiring: builds the parts that serve one conversation, and gives each what it needs."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from agent_repl.agent.cells import Cells, Exhibits
from agent_repl.agent.messages import Composer
from agent_repl.agent.services import Opener, Services, part
from agent_repl.cancellation import Cancellation
from agent_repl.errors import Failure
from agent_repl.interrupts import deferred
from agent_repl.keys import root_certificate
from agent_repl.remembered import attachments_folder
from agent_repl.sandbox.grants import Grants, Reach
from agent_repl.sandbox.helpers import Helper, answer_call, describe_helpers
from agent_repl.sandbox.kernel import Kernel
from agent_repl.sandbox.launch import launch
from agent_repl.sandbox.output import LongOutputs
from agent_repl.sandbox.switchboard import HostCall, Switchboard
from agent_repl.settings import SAVED_SERVERS, Settings
from agent_repl.user import User

if TYPE_CHECKING:
    from agent_repl.agent.allowed_paths import AllowedPaths
    from agent_repl.agent.facts import Facts
    from agent_repl.agent.jobs import Jobs
    from agent_repl.agent.subagents.manager import Subagents
    from agent_repl.agent.subagents.subagent import Loop
    from agent_repl.agent.undo import Undoer
    from agent_repl.model.model import Model
    from agent_repl.skills.book import SkillBook
    from agent_repl.workspace.watcher import WorkspaceWatcher

FOR_RESTORING = ("agent_repl.skills.questions", "agent_repl.memory.index")


class Session(Services):
    """The parts that serve one conversation. Only the agent and the front ends hold one.

    To the `Services` it adds the kernel, the model, and the parts that use those.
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
        super().__init__(settings, user, opener, cancellation)
        self.long_outputs = LongOutputs(
            lambda: self.model.room(wait=False) if self.has_built("model") else None
        )
        self.exhibits = Exhibits(lambda: self.pictures)
        self.unwatched_turn: str | None = None  # has begun, but has no checkpoint yet
        self._tools = tools
        self._loop = loop
        self._runs_taken_up: set[str] = set()
        self.workspace_writable: Reach = "repository"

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
        kernel.while_starting = [
            lambda: self.helpers,
            *(partial(import_module, name) for name in FOR_RESTORING),
        ]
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
    def facts(self) -> "Facts":
        from agent_repl.agent.facts import Facts

        return Facts(
            index=self.skills.index,
            store=self.store,
            transcript=lambda: self.transcript,
            keys=self.keys,
            mailbox=self.mailbox,
        )

    def take_up_routine_runs(self) -> None:
        """Or this kernel would go on from the data that its skills had before those runs."""
        if self.kernel.greeted and self._has_routines():
            from agent_repl.agent.routines.saved import SavedRoutines

            runs = SavedRoutines(self.settings.home).conversations_in(self.folder)
            self.skills.take_up(runs - self._runs_taken_up)
            self._runs_taken_up = runs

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

    def has_jobs(self) -> bool:
        return self.has_built("jobs") and bool(self.jobs.running())

    def start_watching(self) -> None:
        """Start the turn's checkpoint, once. It is put off until the model has its request."""
        turn, self.unwatched_turn = self.unwatched_turn, None
        if turn:
            self.watcher.begin_turn(turn, self.transcript.header.id)

    def restart_kernel(self, *, keep_others: bool = False) -> None:
        """Have the next cell run in a new kernel, as a change to what code may touch needs.

        Jobs and other processes keep their old rights, so they may stay only if none is taken away.
        """
        (self.kernel.replace if keep_others else self.kernel.stop)()
        self.skills.kernel_replaced()

    def close(self) -> None:
        with deferred():
            if self.has_built("skills"):
                self.skills.finish()
            if self.has_built("jobs"):  # first, so that the checkpoint has all that they write
                self.jobs.close()
            super().close()
