"""One turn: how it begins, what the model is told on the way, and how it is closed."""

import time
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from msgspec.structs import replace

from agent_repl.agent.cells import CODE_LIMIT, TOO_LONG
from agent_repl.agent.messages import admit
from agent_repl.agent.runner import Events, Work
from agent_repl.agent.session import Session
from agent_repl.agent.steering import Steering
from agent_repl.attachments import Attachment
from agent_repl.errors import Failure, LimitReached
from agent_repl.events import (
    AssistantMessage,
    Call,
    CellResult,
    Event,
    Note,
    Notice,
    TurnEnded,
    TurnStarted,
    UserMessage,
)
from agent_repl.memory.store import new_id
from agent_repl.sandbox.installed import packages_note
from agent_repl.sandbox.workspace import libraries, packages_folder

if TYPE_CHECKING:
    from agent_repl.agent.subagents.subagent import Loop


class Turn:
    """A message with all that answers it, or a single cell. `run` takes either kind of work."""

    def __init__(self, session: Session, steering: Steering, loop: "Loop") -> None:
        self._session = session
        self._steering = steering
        self._loop = loop

    def run(self, work: Events) -> Work:
        """Run the work, clean up after it however it ends, and say how it ended."""
        session = self._session
        try:
            session.kernel.start()
            # A tool that does not load must fail the turn, not a cell.
            session.cancellation.interruptible(lambda: session.user_tools)
            yield from work
            ended = TurnEnded(outcome="done")
        except Failure as error:
            limited = isinstance(error, LimitReached)
            message = session.keys.mask(str(error))
            ended = TurnEnded(outcome="limit" if limited else "failed", message=message)
        except KeyboardInterrupt:
            ended = TurnEnded(outcome="interrupted", message="Interrupted.")
        if ended.outcome != "done" and ended.message and session.has_built("jobs"):
            session.jobs.stop_waiting(session.jobs.awaited())  # only the user restarts the model
        events: list[Event] = []
        try:
            with session.cancellation.shielded():
                self._end(ended, events)
        except Failure as error:
            ended = TurnEnded(outcome="failed", message=str(error))
        return [*events, ended]

    def converse(self, text: str, attachments: Sequence[Attachment]) -> Events:
        session = self._session
        text = admit(session.keys, session.transcript, text)
        yield from self.answer(lambda: session.composer.compose(text, attachments))

    def answer(self, compose: Callable[[], UserMessage]) -> Events:
        session = self._session
        yield from session.mailbox.collect()
        yield from session.model.connect()
        message = compose()  # what goes into it depends on the model's window
        self._steering.open()
        yield from self._begin()
        for note in self._briefing(message):
            yield session.transcript.append(note)
        yield session.transcript.append(message)
        steps, may_end = session.settings.max_steps, self._steering.close_if_empty
        yield from self._loop(self._reply, lambda call: session.cells.run(call), steps, may_end)
        yield from (Notice(text=text) for text in session.server_notes())  # one that was slow

    def run_own_cell(self, code: str, show_whole: bool) -> Events:
        if len(code) > CODE_LIMIT:
            raise Failure(TOO_LONG)
        session = self._session
        is_command = code.startswith("!")
        shown, runs = session.keys.admit(code, is_code=not is_command)
        if is_command:
            runs = f"_shell({runs[1:]!r})"
        call = Call(new_id(), shown)
        yield from self._begin()
        yield from self._only_cell(session.cells.run(call, "user", runs, show_whole=show_whole))

    def run_call(self, code: str, timeout: float | None) -> Events:
        if len(code) > CODE_LIMIT:
            raise Failure(TOO_LONG)
        session = self._session
        # Unlike the user's code, it stores no key: a key's host is allowed without a question.
        runs = session.keys.masker(by_shape=False).mask(code.encode(errors="replace").decode())
        session.keys.note_code(runs)
        call = Call(new_id(), session.keys.mask(runs), timeout=timeout)
        yield from self._begin()
        yield session.transcript.append(UserMessage(text="(A call from another agent.)"))
        yield session.transcript.append(AssistantMessage(text="", calls=[call]))
        yield from self._only_cell(session.cells.run(call, "model", runs))

    def _only_cell(self, cell: Generator[Event, None, CellResult]) -> Events:
        """Run the turn's one cell. If it fails, so does the turn."""
        self._session.start_watching()
        result = yield from cell
        if result.status != "ok":
            raise (LimitReached if result.status == "timeout" else Failure)("")

    def _begin(self) -> Events:
        session = self._session
        session.cancellation.check()
        yield from session.jobs.news()
        started = session.transcript.append(TurnStarted(turn=new_id(), time=time.time()))
        session.unwatched_turn = started.turn
        session.mark_exposed_tools()
        session.take_up_routine_runs()
        yield started
        yield from session.mailbox.collect()

    def _briefing(self, message: UserMessage) -> list[Note]:
        """What the model should know before it reads the user's message, if it does not yet."""
        session = self._session
        told = {it.topic: it.text for it in session.transcript.live if isinstance(it, Note)}
        folders = [str(packages_folder(session.settings.home)), *libraries()]
        packages = Note(text=packages_note(folders, session.workspace), topic="packages")
        notes = [
            packages,
            *session.facts.briefing(message.text),
            *session.skills.briefing(message.text),
            Note(text=session.keys.listing(), topic="keys"),
        ]
        return [it for it in notes if it.text and (not it.topic or told.get(it.topic) != it.text)]

    def _reply(self) -> Generator[Event, None, AssistantMessage]:
        session = self._session
        yield from session.jobs.news(for_request=True)
        yield from self._take_steering()
        return (yield from session.model.reply(session.system_prompt, session.transcript))

    def _take_steering(self) -> Events:
        session = self._session
        for text, attachments in self._steering.take():
            try:
                admitted = admit(session.keys, session.transcript, text)
                message = replace(session.composer.compose(admitted, attachments), role="steering")
            except Failure as error:
                yield Notice(text=session.keys.mask(f"Not sent: {error}"), level="warning")
                continue
            yield from session.mailbox.collect()
            for note in self._briefing(message):
                yield session.transcript.append(note)
            yield session.transcript.append(message)

    def _end(self, ended: TurnEnded, events: list[Event]) -> None:
        """Close the turn in the transcript. `events` gets what to show, even if this fails."""
        session = self._session
        session.unwatched_turn = None
        self._steering.close()
        if not session.transcript.turn_is_open():
            return
        if session.has_built("subagents"):
            session.subagents.settle()
        try:
            events += session.transcript.close_open_cells()
            events += self._take_steering()  # the next turn's request has it
            events += session.jobs.news()
            events += session.skills.end_turn()
        finally:  # the workspace is checked even if the home's disk is full
            with suppress(KeyboardInterrupt):  # at one of its questions
                events += session.watcher.end_turn()
        events += session.mailbox.collect()
        session.transcript.append(ended)
        session.transcript.save()
