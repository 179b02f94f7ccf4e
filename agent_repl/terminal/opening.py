"""Loads the agent and its conversation while the user types, and says what came back."""

import gc
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agent_repl.errors import Failure
from agent_repl.terminal.drawing.style import counted
from agent_repl.terminal.drawing.wrapping import marked, wrapped
from agent_repl.terminal.screen import Screen

if TYPE_CHECKING:
    from agent_repl.agent import Agent
    from agent_repl.agent.session import Session
    from agent_repl.mailbox import Mailbox
    from agent_repl.memory.transcript import Transcript
    from agent_repl.settings import Settings
    from agent_repl.skills.book import SkillBook
    from agent_repl.skills.finder import Finder

FOR_THE_FIRST_TURN = (
    "agent_repl.terminal.drawing.turn_view",
    "agent_repl.workspace.watcher",
    "agent_repl.terminal.drawing.markdown",
    "agent_repl.terminal.drawing.lines",
)
IMPORTS_WAIT = 0.4  # a message that was typed at once is sent first
LAST_WAIT = 2.0


class Opening:
    """The loading of a conversation, on a thread of its own, while the user can already type.

    From `begin` until `loaded` is set, the loading thread alone may touch the agent.
    """

    def __init__(self, screen: Screen, options: dict[str, Any]) -> None:
        self._screen = screen
        self._options = options
        self._agent: Agent | None = None
        self._shown: Session | None = None
        self._has_begun = False
        self._notify: Callable[[], object] = lambda: None
        self._error: Exception | None = None
        self._advice: str | None = None
        self._finder: Finder | None = None
        self._unshown: deque[list[str]] = deque()
        self.loaded = threading.Event()
        self.sandbox = ""

    @property
    def agent(self) -> "Agent":
        assert self._agent
        return self._agent

    def settings(self) -> "Settings":
        """For any thread, without waiting for the rest."""
        from agent_repl.settings import load_settings

        if self._agent:
            return self._agent.settings
        return load_settings(**{**self._options, "resume": None})

    def session(self) -> "Session | None":
        """None while it is loading."""
        return self._shown

    @property
    def agent_if_open(self) -> "Agent | None":
        return self._agent

    def begin(self, notify: Callable[[], object] = lambda: None) -> None:
        """Any thread calls `notify` when there is more to show. A later call only replaces it."""
        self._notify = notify
        if not self._has_begun:
            self._has_begun = True
            threading.Thread(target=self._run, daemon=True).start()
        elif self._unshown or (self.loaded.is_set() and not self._shown):
            notify()

    def greet(self) -> None:
        """Say what has come back so far, without waiting for the rest."""
        while self._unshown:
            self._screen.write(self._unshown.popleft())
            self._screen.canvas.gap()

    def show(self) -> None:
        """Finish loading, and say what came back: once for each conversation."""
        if self._shown is not None:
            if self._shown is self.agent.session:
                return
            self._shown, self._has_begun, self.loaded = None, False, threading.Event()
        self.begin()
        self.loaded.wait()
        if self._error:
            raise self._error
        self.greet()
        self._shown = self.agent.session
        if self._advice:
            self._screen.canvas.gap()
            self._screen.say(self._advice)

    def close(self) -> None:
        if self._has_begun:
            self.loaded.wait(LAST_WAIT)
        if self._agent:
            self._agent.close()

    def _run(self) -> None:
        try:
            self._load()
        except Exception as error:
            self._error = error
        self.loaded.set()
        self._notify()
        time.sleep(IMPORTS_WAIT)
        for name in FOR_THE_FIRST_TURN:
            import_module(name)
        if self._finder:
            with suppress(Failure):  # the first message meets it again, and reports it
                self._finder.warm_up()
        if not gc.isenabled():  # what the launch loaded is here to stay
            gc.freeze()
            gc.enable()

    def _load(self) -> None:
        from agent_repl.agent import Agent

        agent = self._agent = self._agent or Agent(kind="repl", user=self._screen, **self._options)
        with suppress(Failure):  # reported below
            agent.session.kernel.start()
        self._open_transcript(agent)
        session = agent.session
        if self._screen.interactive:
            self._tell(wrapped(_summary(session.transcript, session.skills), "dim"))
        if self._screen.interactive and session.transcript.live:
            from agent_repl.terminal.drawing.tail import tail_lines

            self._tell(tail_lines(session.transcript.live)[1:])
        self._tell(_routine_news(session.settings.home) if self._screen.interactive else [])
        self._finder = session.skills.finder if self._screen.interactive else None
        self._advice = session.model.advice()
        session.model.status(session.transcript)  # the first one adds up the whole conversation
        session.model.warm_up()
        try:
            self.sandbox = session.kernel.ready().kind
        except Failure as error:
            self.sandbox = "code cannot run"
            _warn(session.mailbox, error)

    def _tell(self, lines: list[str]) -> None:
        if lines:
            self._unshown.append(lines)
            self._notify()

    def _open_transcript(self, agent: "Agent") -> None:
        try:
            _ = agent.session.transcript
        except Failure as error:
            if isinstance(self._options["resume"], str):
                raise
            # One transcript that cannot be opened must not lock the user out of this folder.
            agent.start_conversation()
            _warn(agent.session.mailbox, error)


def _warn(mailbox: "Mailbox", error: Failure) -> None:
    from agent_repl.events import Notice

    mailbox.post(Notice(text=str(error), level="warning"))


def _routine_news(home: Path) -> list[str]:
    from agent_repl.settings import ROUTINES

    if not (home / ROUTINES).exists():
        return []
    from agent_repl.agent.routines.saved import SavedRoutines

    try:
        news = SavedRoutines(home).news()
    except Failure as error:
        news = [str(error)]
    return [line for text in news for line in marked("!", text)]


def _summary(transcript: "Transcript", book: "SkillBook") -> str:
    from agent_repl.events import UserMessage

    parts = [f"Continuing {transcript.header.id}" if transcript.live else "New conversation"]
    if messages := sum(isinstance(record, UserMessage) for record in transcript.live):
        parts.append(counted(messages, "message"))
    with suppress(Failure):  # the first cell meets it again, and reports it
        if skills := book.catalogue.count():
            parts.append(counted(skills, "skill"))
        if waiting := book.folders.untrusted():
            parts.append(f"{counted(len(waiting), 'skill folder')} awaiting /skills trust")
    return " · ".join([*parts, "/help for commands"])
