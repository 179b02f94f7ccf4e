"""The first half of the wiring: the parts that need neither a kernel nor a model."""

import os
import re
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from msgspec.structs import replace

from agent_repl.agent.given_variables import GivenVariables
from agent_repl.cancellation import Cancellation
from agent_repl.events import Notice
from agent_repl.keys import Keys
from agent_repl.mailbox import Mailbox
from agent_repl.memory.pictures import pictures_folder
from agent_repl.memory.store import Store
from agent_repl.memory.transcript import Transcript
from agent_repl.model.trace import Trace, trace_path
from agent_repl.remembered import Remembered
from agent_repl.sandbox.import_guard import guard_imports
from agent_repl.sandbox.repository import Repository, find_repository
from agent_repl.sandbox.workspace import (
    choose_workspace,
    folder_identity,
    in_image,
    with_remembered,
)
from agent_repl.settings import ROUTINES, TRUSTED_TOOLS, Settings
from agent_repl.user import User

if TYPE_CHECKING:
    from agent_repl.agent.routines.proposals import Proposals
    from agent_repl.gate import Gate
    from agent_repl.gate.publishing import Publisher
    from agent_repl.memory.values import ValueStore
    from agent_repl.tools.trust import TrustedFiles

T = TypeVar("T")
Opener = Callable[[Store, str], Transcript]  # given the store and the project's identity


class part(Generic[T]):
    """Like `cached_property`, but built once even if two threads ask, under its session's lock."""

    def __init__(self, build: Callable[[Any], T]) -> None:
        self._build = build

    def __get__(self, session: "Services", _owner: type) -> T:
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


class Services:
    """A conversation's settings, keys, stores and gate, on which `Session` builds.

    Each part is imported and built on first use, which keeps launch quick. `settings` is replaced
    when the user changes one, so a part that must follow such changes is given a function.
    """

    def __init__(
        self,
        settings: Settings,
        user: User,
        opener: Opener,
        cancellation: Cancellation,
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
        self._opener = opener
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

    @part
    def values(self) -> "ValueStore":
        from agent_repl.memory.values import ValueStore

        return ValueStore(self.settings.home, self.settings.values_mb)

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

    def mark_exposed_tools(self) -> None:
        if os.access(f"{self.settings.home}/{TRUSTED_TOOLS}", os.F_OK):
            self.trusted_files.mark_exposed()

    def on_close(self, closer: Callable[[], object]) -> None:
        self._closers.append(closer)

    def _has_routines(self) -> bool:
        return os.access(f"{self.settings.home}/{ROUTINES}", os.F_OK)

    def close(self) -> None:
        while self._closers:
            self._closers.pop()()

    def _notify(self, text: str) -> None:
        self.mailbox.post(Notice(text=text))
