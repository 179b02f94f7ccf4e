"""The loop: ask the model, run its cells, repeat. It yields events and never prints."""

from collections.abc import Callable, Generator, Sequence
from typing import TYPE_CHECKING, Any, Self

from msgspec.structs import replace

from agent_repl.agent.runner import Events, Runner, Work
from agent_repl.agent.services import Opener
from agent_repl.agent.session import Session
from agent_repl.agent.steering import Steering
from agent_repl.agent.turn import Turn
from agent_repl.attachments import Attachment
from agent_repl.cancellation import Cancellation
from agent_repl.errors import Failure, Interrupted, LimitReached
from agent_repl.events import (
    AssistantMessage,
    Call,
    CellStarted,
    Event,
    TurnEnded,
    TurnStarted,
    UserMessage,
)
from agent_repl.interrupts import deferred, on_ctrl_c
from agent_repl.memory.format import ConversationKind
from agent_repl.memory.store import Store
from agent_repl.memory.transcript import Transcript
from agent_repl.settings import Settings, load_settings
from agent_repl.user import Nobody, User

if TYPE_CHECKING:
    from agent_repl.agent.conversations.manager import Conversations
    from agent_repl.agent.facts import Facts
    from agent_repl.agent.jobs import Jobs
    from agent_repl.agent.routines.manager import Routines
    from agent_repl.agent.undo import Review, UndoReport

# For each kind of agent, the kinds of conversation that `resume=True` may continue.
CONTINUES: dict[ConversationKind, tuple[ConversationKind, ...]] = {
    "repl": ("repl",),
    "print": ("repl", "print"),
    "eval": ("eval",),
    "api": ("api",),
    "routine": (),
}


def loop(
    ask_model: Callable[[], Generator[Event, None, AssistantMessage]],
    run_cell: Callable[[Call], Generator[Event, None, object]],
    max_steps: int,
    may_end: Callable[[], bool],
) -> Events:
    """The loop of every agent and sub-agent. `may_end` is false if the model has more to hear."""
    for _step in range(max_steps):
        reply = yield from ask_model()
        if not reply.calls and may_end():
            return
        for call in reply.calls:
            yield from run_cell(call)
    raise LimitReached(f"Stopped at the limit of {max_steps} steps (--max-steps).")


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

        self._kind = kind
        self._tools = tools
        self._user = user or Nobody()
        self._cancellation = Cancellation()
        self._steering = Steering()
        self._runner = Runner(self._cancellation, lambda: self.session.mailbox.claim())
        self.session = self._wire(load_settings(**settings), opener)

    @property
    def settings(self) -> Settings:
        return self.session.settings

    @property
    def conversations(self) -> "Conversations":
        from agent_repl.agent.conversations.manager import Conversations

        return Conversations(
            home=self.settings.home,
            folder=self.session.folder,
            store=self.session.store,
            keys=self.session.keys,
            skills=lambda: self.session.skills,
            current=lambda: self.session.open_transcript,
            start_another=self.start_conversation,
            remove_routines=lambda: self.routines.remove_all(),
        )

    @property
    def facts(self) -> "Facts":
        return self.session.facts

    @property
    def routines(self) -> "Routines":
        from agent_repl.agent.routines.manager import Routines

        return Routines(self.settings)

    @property
    def jobs(self) -> "Jobs":
        return self.session.jobs

    def turn(self, text: str, attachments: Sequence[Attachment] = ()) -> Events:
        """Answer a message. The last event is a `TurnEnded`, however the turn ends."""
        return self._run(lambda turn: turn.converse(text, attachments))

    def steer(self, text: str, attachments: Sequence[Attachment] = ()) -> bool:
        """Put a message into the running turn's next request. Any thread may call it.

        Return False if the model is not at work, and so the message needs a turn of its own.
        """
        return self._steering.add(text, attachments)

    def wait(self, *, block: bool = True) -> Events:
        """Wait for the jobs that the model is waiting for, and give it a turn as they end.

        Meanwhile jobs can put questions to the user. Without `block`, do only what is due now.
        """
        session, jobs = self.session, self.jobs
        if not (jobs.running() or jobs.awaited() or jobs.has_news):
            return
        from agent_repl.agent.waiting import attend

        for _turn in range(self.settings.max_steps):
            yield from self._runner.run(
                attend(jobs, session.mailbox, self._cancellation, block=block)
            )
            due = ", ".join(str(job.started.number) for job in jobs.due())
            if self._cancellation.is_final or not due:
                return
            yield from self.resend(
                UserMessage(text=f"[Job {due} has ended. Go on.]", role="waking")
            )
        if jobs.awaited():
            jobs.stop_waiting(jobs.awaited())
            yield TurnEnded(outcome="limit", message="Jobs woke the model too often (--max-steps).")

    def with_jobs(self, turn: Events) -> Events:
        """The turn's events, and those of the turns that its jobs lead to."""
        yield from turn
        if self.jobs.awaited():
            yield from self.wait()

    def resend(self, message: UserMessage) -> Events:
        """Answer a message of the transcript again, as a new turn."""
        return self._run(lambda turn: turn.answer(lambda: message))

    def eval(self, code: str, *, show_whole: bool = False) -> Events:
        """Run one cell with no model, as a turn of its own. `!COMMAND` runs a shell command."""
        return self._run(lambda turn: turn.run_own_cell(code, show_whole))

    def call(self, code: str, timeout: float | None = None) -> Events:
        """Run a cell that another agent's model wrote, as a turn. It has only a model's rights."""
        return self._run(lambda turn: turn.run_call(code, timeout))

    def ask(self, text: str) -> str:
        """Run a turn, wait for its jobs, and return the answer. Raise `Failure` if it has none."""
        events = self.with_jobs(self.turn(text))
        with on_ctrl_c(self.cancel) as presses:
            endings = [it for it in events if isinstance(it, AssistantMessage | TurnEnded)]
        match endings:
            case [*_, AssistantMessage(text=answer), TurnEnded(outcome="done")]:
                return answer
            case [*_, TurnEnded(outcome="failed" | "limit" as outcome, message=message)]:
                raise (LimitReached if outcome == "limit" else Failure)(message)
        raise KeyboardInterrupt if presses else Interrupted("Interrupted.")

    def cancel(self) -> None:
        """Stop the turn, if there is one. Any thread may call it, and it does not wait."""
        self._runner.cancel()

    def switch_model(self, name: str) -> Events:
        return self._runner.run(self.session.model.switch(name))

    def compact(self) -> Events:
        """Have the model summarise the older turns, to free its window."""
        session = self.session
        return self._runner.run(session.model.compact(session.system_prompt, session.transcript))

    def finish_saving(self) -> Events:
        """Wait for large variables to be stored, with progress. `close` waits too, in silence."""
        if self.session.has_built("values"):
            yield from self._runner.run(self.session.skills.saving_progress(self._cancellation))

    def change_settings(self, **changes: Any) -> None:
        """Replace settings that are read at each use: `approve`, `timeout`, `effort`, the paths."""
        self.session.settings = replace(self.settings, **changes)

    def undo(
        self, *, everything: bool = False, discard: bool = False, review: "Review | None" = None
    ) -> "UndoReport":
        """Take back the last turn. `review` is shown the plan first, and may refuse it."""
        with self._runner.reserved():
            return self.session.undoer.undo(review, everything=everything, discard=discard)

    def redo(
        self, turn: str = "", *, everything: bool = False, review: "Review | None" = None
    ) -> "UndoReport":
        """Take back the last undo, or that of the turn with this id."""
        with self._runner.reserved():
            return self.session.undoer.redo(turn, review, everything=everything)

    def diff(self) -> str:
        """What the last turn did to files, as a patch in which keys are masked."""
        from agent_repl.agent.undo import patch_of

        with self._runner.reserved():
            return patch_of(self.session.transcript.live, self.session.watcher)

    def changed_texts(self, most: int | None = None) -> list[tuple[str, str | None, str]]:
        """For each text file that the last turn changed: its path, its old text and its new."""
        with self._runner.reserved():
            records = self.session.transcript.last_turn()
            if not any(isinstance(record, CellStarted) for record in records):
                return []
            turn = next(it.turn for it in records if isinstance(it, TurnStarted))
            return self.session.watcher.changed_texts(turn, most)

    def start_conversation(self) -> None:
        self.switch(lambda store, folder: store.start(folder, self._kind))

    def resume_conversation(self, conversation: str) -> None:
        """`conversation` is an id, or the start of one."""
        self.switch(lambda store, _folder: store.resume(store.find(conversation)))

    def fork_conversation(self) -> None:
        """Go on in a copy of this conversation."""
        parent = self.session.transcript
        if not parent.live:
            raise Failure("This conversation is empty, so there is nothing to fork.")
        header = replace(parent.header, folder=self.session.folder, kind=self._kind)
        self.switch(lambda store, _folder: store.fork(header, parent.records))

    def switch(self, opener: Opener) -> None:
        """Go on in another conversation, with the same settings."""
        other = self._wire(self.settings, opener)
        try:
            _ = other.transcript  # if it cannot be opened, this conversation goes on
            with deferred():
                self.session, other = other, self.session
        finally:
            other.close()

    def close(self) -> None:
        """Cancel the turn, wait for its end, and stop the sandbox. Any thread may call it."""
        self._runner.close(then=self.session.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()

    def _wire(self, settings: Settings, opener: Opener) -> Session:
        return Session(settings, self._user, self._tools, opener, self._cancellation, loop)

    def _run(self, work: Callable[[Turn], Events]) -> Events:
        def whole() -> Work:
            turn = Turn(self.session, self._steering, loop)
            return (yield from turn.run(work(turn)))

        return self._runner.run(whole())


def run_agent(text: str, **options: Any) -> str:
    """Run one turn in a new conversation and return the answer. `options` are `Agent`'s."""
    with Agent(**options) as agent:
        return agent.ask(text)
