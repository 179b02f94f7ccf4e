"""The parts that serve one conversation. Each is built on first use, which keeps launch quick."""

import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from agent_repl.agent.cells import Cells
from agent_repl.events import Event, Irreversible, Note, Notice, Record
from agent_repl.interrupts import deferred
from agent_repl.keys import Keys
from agent_repl.mailbox import Mailbox
from agent_repl.memory.pictures import pictures_folder
from agent_repl.memory.store import Store
from agent_repl.memory.transcript import Transcript
from agent_repl.model.trace import Trace, trace_path
from agent_repl.sandbox.helpers import Helper, answer_call, built_in_helpers
from agent_repl.sandbox.import_guard import refuse_planted_modules
from agent_repl.sandbox.kernel import Kernel
from agent_repl.sandbox.launch import launch
from agent_repl.sandbox.switchboard import Switchboard
from agent_repl.sandbox.workspace import choose_workspace, folder_identity
from agent_repl.settings import TRUSTED_TOOLS, Settings
from agent_repl.user import User

if TYPE_CHECKING:
    from agent_repl.gate import Gate
    from agent_repl.memory.skills import SkillBook
    from agent_repl.memory.values import ValueStore
    from agent_repl.model import Model
    from agent_repl.workspace.watcher import WorkspaceWatcher

T = TypeVar("T")
Opener = Callable[[Store, str], Transcript]


class Session:
    """`opener` is given the store and this folder's identity, and returns the transcript."""

    def __init__(
        self, settings: Settings, user: User, tools: Sequence[Callable[..., Any]], opener: Opener
    ) -> None:
        self.settings = settings
        self.folder = folder_identity(settings)
        self.workspace, why_private = choose_workspace(settings)
        self.workspace_writable = True
        self.marked_tools: set[str] = set()
        self.store = Store(settings.home)
        self.mailbox = Mailbox(user)
        self.keys = Keys(
            settings.home,
            self.mailbox,
            notify=lambda text: self.mailbox.post(Notice(text=text)),
        )
        self.cells = Cells(self)
        self._tools = tools
        self._opener = opener
        self._gate: Gate | None = None
        self._gate_lock = threading.Lock()
        self._values: ValueStore | None = None
        self._values_lock = threading.Lock()
        self._closers: list[Callable[[], object]] = [self.mailbox.close]
        self.on_close(refuse_planted_modules(self.workspace))
        if why_private:
            self.mailbox.post(Notice(text=why_private))

    @cached_property
    def transcript(self) -> Transcript:
        transcript = self._opener(self.store, self.folder)
        self.on_close(transcript.close)
        for warning in transcript.warnings:
            self.mailbox.post(Notice(text=warning, level="warning"))
        return transcript

    @property
    def open_transcript(self) -> Transcript | None:
        """The transcript if it is in use. Asking does not open it, as a shell command must not."""
        return vars(self).get("transcript")

    @cached_property
    def trace(self) -> Trace:
        if not self.settings.trace:
            return Trace(None, self.keys)
        path = trace_path(self.settings.home, self.transcript.header.id)
        self.mailbox.post(Notice(text=f"Tracing to {path}"))
        return Trace(path, self.keys)

    @property
    def pictures(self) -> Path:
        return pictures_folder(self.settings.home, self.transcript.header.id)

    @cached_property
    def kernel(self) -> Kernel:
        kernel = Kernel(
            lambda: launch(self.settings, self.workspace, writable=self.workspace_writable),
            self._greeting,
            Switchboard(
                partial(answer_call, self),
                lambda line: self.gate.serve(line),
                lambda line: self.values.serve(line),
            ),
            self.mailbox,
            self.keys,
        )
        self.on_close(kernel.stop)
        return kernel

    @cached_property
    def skills(self) -> "SkillBook":
        from agent_repl.memory.skills import SkillBook

        skills = SkillBook(self)
        self.on_close(skills.close)
        return skills

    @cached_property
    def model(self) -> "Model":
        from agent_repl.model import Model

        model = Model(self.settings, self.keys, self.mailbox, self.trace)
        self.on_close(model.close)
        return model

    @property
    def gate(self) -> "Gate":
        with self._gate_lock:  # the first use comes from a background thread
            if self._gate is None:
                from agent_repl.gate import Gate

                self._gate = Gate(self.settings, self.keys, self.mailbox, self.transcript.records)
                self.on_close(self._gate.close)
            return self._gate

    @property
    def values(self) -> "ValueStore":
        with self._values_lock:  # the first use may come from a background thread
            if self._values is None:
                from agent_repl.memory.values import ValueStore

                self._values = ValueStore(self.settings.home, self.settings.values_mb)
            return self._values

    def gate_notes(self) -> list[str]:
        """What the gate refused since the last look. A client may have hidden it from the model."""
        return self._gate.take_notes() if self._gate else []

    @cached_property
    def watcher(self) -> "WorkspaceWatcher":
        from agent_repl.workspace.checkpoints import Checkpoints
        from agent_repl.workspace.vault import WorkspaceVault
        from agent_repl.workspace.watcher import WorkspaceWatcher

        def set_writable(writable: bool) -> None:
            self.workspace_writable = writable
            self.restart_kernel()

        settings, kernel = self.settings, self.kernel
        vault = partial(WorkspaceVault, settings.home, self.folder, self.workspace)
        megabytes = settings.checkpoint_mb if settings.checkpoints else None
        checkpoints = Checkpoints(vault, megabytes, kernel, self.mailbox, set_writable)
        watcher = WorkspaceWatcher(self.workspace, checkpoints, kernel, self.keys, self.mailbox)
        self.on_close(watcher.close)
        return watcher

    @property
    def writable_folders(self) -> list[Path]:
        return [self.workspace, *self.settings.allow_write]

    def mark_exposed_tools(self) -> None:
        if (self.settings.home / TRUSTED_TOOLS).exists():
            from agent_repl.tools.trust import mark_exposed

            mark_exposed(self)

    @cached_property
    def user_tools(self) -> dict[str, Helper]:
        if not (self._tools or self.settings.tool_files or self.settings.mcp_servers):
            return {}
        from agent_repl.tools import load_tools

        return load_tools(self, self._tools)

    @cached_property
    def helpers(self) -> dict[str, Helper]:
        return built_in_helpers(self) | self.skills.helpers() | self.user_tools

    @cached_property
    def system_prompt(self) -> str:
        from agent_repl.agent.prompt import system_prompt

        return system_prompt(self)

    def mail(self) -> list[Event]:
        """What background work has reported since the last look."""
        posted = self.mailbox.drain(serve=False)
        return [event for item in posted for event in self._recorded(item)]

    def recording(self, events: Generator[Event, None, T]) -> Generator[Event, None, T]:
        """Pass on a kernel request's events, saving the records that background work posted."""
        interrupted = False
        try:
            while True:
                event = events.throw(KeyboardInterrupt) if interrupted else next(events)
                try:
                    interrupted = False
                    yield from self._recorded(event)
                except KeyboardInterrupt:
                    interrupted = True
        except StopIteration as end:
            result: T = end.value
            return result
        finally:
            events.close()

    def briefing(self) -> Iterator[Note]:
        """What the model should know before it reads the user's message, if it does not yet."""
        told = {
            record.topic: record.text for record in self.transcript.live if isinstance(record, Note)
        }
        for note in [*self.skills.briefing(), Note(text=self.keys.listing(), topic="keys")]:
            if note.text and (note.topic is None or told.get(note.topic) != note.text):
                yield note

    def restart_kernel(self) -> None:
        """Have the next cell run in a new kernel, as a change to what code may touch needs."""
        self.kernel.stop()
        self.skills.kernel_replaced()

    def on_close(self, closer: Callable[[], object]) -> None:
        self._closers.append(closer)

    def close(self) -> None:
        with deferred():
            while self._closers:
                self._closers.pop()()

    def _recorded(self, event: Event) -> Iterator[Event]:
        if not isinstance(event, Record):
            yield event
        elif not (isinstance(event, Irreversible) and event in self.transcript.last_turn()):
            yield self.transcript.append(event)

    def _greeting(self) -> dict[str, Any]:
        visible = (item for item in self.helpers.items() if not item[0].startswith("_"))
        return {
            "helpers": [[name, h.signature, h.doc, h.members] for name, h in visible],
            "skills": self.skills.greeting(),
        }
