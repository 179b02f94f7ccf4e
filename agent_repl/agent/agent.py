"""The loop: ask the model, run its cells, repeat. It yields events and never prints."""

import threading
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self

from agent_repl.agent.cells import CODE_LIMIT, TOO_LONG
from agent_repl.agent.session import Opener, Session
from agent_repl.errors import Failure, LimitReached, UsageError
from agent_repl.events import (
    AssistantMessage,
    Call,
    Event,
    Notice,
    TurnEnded,
    TurnStarted,
    UserMessage,
)
from agent_repl.interrupts import deferred, interrupted_when_dropped, relay
from agent_repl.memory.format import ConversationKind
from agent_repl.memory.store import Store, new_id
from agent_repl.memory.transcript import Transcript
from agent_repl.settings import load_settings
from agent_repl.user import Nobody, User

if TYPE_CHECKING:
    from agent_repl.attachments import Attachment

Events = Generator[Event, None, None]


class Agent:
    """One conversation with a model, and the sandbox that runs its code.

    `tools` are your own functions, which cells can call. `resume` is a conversation's id, or True
    for this folder's last. `user` answers questions; without one, they are all refused. The other
    keywords are the settings of `config.toml`.
    """

    def __init__(
        self,
        *,
        tools: Sequence[Callable[..., Any]] = (),
        resume: str | bool = False,
        user: User | None = None,
        kind: ConversationKind = "api",
        **settings: Any,
    ) -> None:
        def opener(store: Store, folder: str) -> Transcript:
            if isinstance(resume, str):
                return store.resume(store.find(resume))
            last = store.last(folder, *CONTINUES[kind]) if resume else None
            return store.resume(last) if last else store.start(folder, kind)

        self.settings = load_settings(**settings)
        self._tools = tools
        self._user = user or Nobody()
        self._one_turn = threading.Lock()
        self._closed = False
        self.session = Session(self.settings, self._user, tools, opener)

    def turn(self, text: str, attachments: Sequence["Attachment"] = ()) -> Events:
        """Answer a message. The last event is a `TurnEnded`, however the turn ends."""
        return interrupted_when_dropped(self._as_turn(self._converse(text, attachments)))

    def resend(self, message: UserMessage) -> Events:
        """Answer a message of the transcript again, as a new turn."""
        return interrupted_when_dropped(self._as_turn(self._answer(message)))

    def eval(self, code: str, *, show_whole: bool = False) -> Events:
        """Run one cell with no model, as a turn of its own."""
        return interrupted_when_dropped(self._as_turn(self._run_own_cell(code, show_whole)))

    def ask(self, text: str) -> str:
        """Run a turn and return its answer. Raise `Failure` if it has none."""
        seen: list[Event] = []
        relay(self.turn(text), lambda it: seen.append(it) if isinstance(it, ENDINGS) else None)
        match seen:
            case [*_, AssistantMessage(text=answer), TurnEnded(outcome="done")]:
                return answer
            case [*_, TurnEnded(outcome="failed" | "limit" as outcome, message=message)]:
                raise (LimitReached if outcome == "limit" else Failure)(message)
        raise KeyboardInterrupt

    def switch(self, opener: Opener) -> None:
        """Go on in another conversation, with the same settings."""
        other = Session(self.settings, self._user, self._tools, opener)
        try:
            _ = other.transcript  # if it cannot be opened, this conversation goes on
            with deferred():
                self.session, other = other, self.session
        finally:
            other.close()

    def close(self) -> None:
        self._closed = True
        self.session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()

    def _loop(self) -> Events:
        session = self.session
        for _step in range(self.settings.max_steps):
            reply = yield from session.model.reply(session.system_prompt, session.transcript)
            if not reply.calls:
                return
            for call in reply.calls:
                yield from session.cells.run(call)
        raise LimitReached(
            f"Stopped at the limit of {self.settings.max_steps} steps (--max-steps)."
        )

    def _converse(self, text: str, attachments: Sequence["Attachment"]) -> Events:
        from agent_repl.attachments import compose_message

        yield from self._answer(compose_message(self.session, text, attachments))

    def _answer(self, message: UserMessage) -> Events:
        session = self.session
        yield from session.mail()
        yield from session.model.connect()
        yield from self._begin()
        for note in session.briefing():
            yield session.transcript.append(note)
        yield session.transcript.append(message)
        yield from self._loop()

    def _run_own_cell(self, code: str, show_whole: bool) -> Events:
        from agent_repl.attachments import admit_code

        if len(code) > CODE_LIMIT:
            raise Failure(TOO_LONG)
        shown, runs = admit_code(self.session, code)
        call = Call(new_id(), shown)
        yield from self._begin()
        result = yield from self.session.cells.run(call, "user", runs, show_whole=show_whole)
        if result.status != "ok":
            raise (LimitReached if result.status == "timeout" else Failure)("")

    def _begin(self) -> Events:
        with deferred():  # or the checkpoint's thread could be left running, with its lock
            started = self.session.transcript.append(TurnStarted(turn=new_id(), time=time.time()))
            self.session.watcher.begin_turn(started.turn, self.session.transcript.header.id)
        self.session.mark_exposed_tools()
        yield started
        yield from self.session.mail()

    def _as_turn(self, work: Events) -> Events:
        if self._closed:
            raise UsageError("This agent is closed.")
        if self._one_turn.locked():
            raise UsageError(
                "This agent is in the middle of a turn. Finish or close that turn's events "
                "first, or use another Agent."
            )
        events: list[Event] = []
        ended, settled = TurnEnded(outcome="interrupted", message="Interrupted."), False
        attempt = self._attempt(work)
        with self._one_turn:
            while not settled:  # Ctrl-C may land anywhere before it is held back
                try:
                    ended = (yield from attempt) or ended  # None once it has ended
                    with deferred():
                        settled = True
                        try:
                            self._settle(ended, events)
                        except Failure as error:
                            ended = TurnEnded(outcome="failed", message=str(error))
                except KeyboardInterrupt:
                    pass
        for event in [*events, ended]:
            with suppress(KeyboardInterrupt):
                yield event

    def _attempt(self, work: Events) -> Generator[Event, None, TurnEnded]:
        try:
            self.session.kernel.start()
            _ = self.session.user_tools  # one that does not load must not fail a cell
            yield from work
        except Failure as error:
            limited = isinstance(error, LimitReached)
            message = self.session.keys.mask(str(error))
            return TurnEnded(outcome="limit" if limited else "failed", message=message)
        return TurnEnded(outcome="done")

    def _settle(self, ended: TurnEnded, events: list[Event]) -> None:
        session = self.session
        if not session.transcript.turn_is_open():
            return
        try:
            events += session.transcript.close_open_cells()
            events += session.skills.end_turn()
        finally:  # the workspace is checked even if the home's disk is full
            events += (Notice(text=text, level="warning") for text in session.watcher.end_turn())
        events += session.mail()
        session.transcript.append(ended)
        session.transcript.save()


ENDINGS = (AssistantMessage, TurnEnded)
CONTINUES: dict[ConversationKind, tuple[ConversationKind, ...]] = {
    "repl": ("repl",),
    "print": ("repl", "print"),
    "eval": ("eval",),
    "api": ("api",),
}


def run_agent(text: str, **options: Any) -> str:
    """Run one turn in a new conversation and return the answer. `options` are `Agent`'s."""
    with Agent(**options) as agent:
        return agent.ask(text)
