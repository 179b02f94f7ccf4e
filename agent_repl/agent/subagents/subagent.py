"""One sub-agent's conversation, from its task to its value."""

import time
from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager, closing
from typing import Annotated

from msgspec import Meta, Struct

from agent_repl.agent.runner import Events
from agent_repl.agent.subagents.cells import SubagentCells
from agent_repl.errors import Failure
from agent_repl.events import (
    AssistantMessage,
    Call,
    CellResult,
    Event,
    Note,
    SideRequest,
    TurnStarted,
    UserMessage,
)
from agent_repl.memory.store import new_id
from agent_repl.model.connection import Connection
from agent_repl.model.dialogue import Dialogue

Loop = Callable[
    [
        Callable[[], Generator[Event, None, AssistantMessage]],
        Callable[[Call], Generator[Event, None, CellResult]],
        int,
        Callable[[], bool],
    ],
    Events,
]
Text = Annotated[str, Meta(max_length=100_000)]

INSTRUCTIONS = """\
You are a sub-agent: a program has given you one task, and waits for a value. Finish with a cell \
that calls done(value). Nobody reads your replies or answers questions. Your variables may be \
large, so print only parts of them. What you define is not saved, and you have no jobs. If the \
task cannot be done, do not make up a value: call done(RuntimeError("the reason"))."""
REMINDER = "You have returned nothing yet. Run a cell that calls done(value)."


class Order(Struct):
    """A cell's call of `subagent`. The values stay in the sandbox: this only describes them."""

    task: Text
    returns: Text
    schema: Text
    values: Text
    model: Annotated[str, Meta(max_length=200)] | None = None

    def message(self) -> str:
        parts = [self.task]
        parts += [f"Your variables:\n{self.values}"] * bool(self.values)
        parts.append(f"Call done(value), where value is of type {self.returns}.")
        parts += [f"Its classes are defined already. Their fields: {self.schema}"] * bool(
            self.schema
        )
        return "\n\n".join(parts)


class Subagent:
    """A conversation of one turn, which ends at the first `done` that fits.

    `spent` is told of each request, `in_budget` is held during one, and `check_budget` raises if no
    more may be made. If text was asked for, a last reply with no cell will do as the `answer`.
    """

    def __init__(
        self,
        order: Order,
        system: str,
        connection: Connection,
        cells: SubagentCells,
        spent: Callable[[SideRequest], object],
        in_budget: Callable[[], AbstractContextManager[None]],
        check_budget: Callable[[], object],
    ) -> None:
        self.answer: str | None = None
        self._order = order
        self._cells = cells
        self._transcript = cells.transcript
        self._spent = spent
        self._in_budget = in_budget
        self._check_budget = check_budget
        self._counted = 0
        self._was_reminded = False
        system = f"{system}\n\n{INSTRUCTIONS}"
        self._dialogue = Dialogue(connection, system, self._transcript, cells.trace, self._check)

    def turn(self, loop: Loop, briefing: Sequence[Note]) -> Events:
        transcript, cells = self._transcript, self._cells
        yield transcript.append(TurnStarted(turn=new_id(), time=time.time()))
        for record in (*briefing, UserMessage(text=self._order.message())):
            yield transcript.append(record)
        steps = loop(self._reply, cells.run, cells.settings().max_steps, self._may_end)
        with closing(steps):
            for event in steps:
                yield event
                if cells.has_returned:
                    return

    def _reply(self) -> Generator[Event, None, AssistantMessage]:
        with self._in_budget():
            try:
                return (yield from self._dialogue.reply())
            finally:
                self._count()

    def _may_end(self) -> bool:
        """After a reply with no cell."""
        reply = self._transcript.live[-1]
        assert isinstance(reply, AssistantMessage)
        if self._order.returns == "str":
            self.answer = reply.text.strip()
            return True
        if self._was_reminded:
            raise Failure(f"It did not call done(). It said: {reply.text.strip()[:2000]}")
        self._was_reminded = True
        self._transcript.append(UserMessage(text=REMINDER))
        return False

    def _check(self) -> None:
        self._count()
        self._check_budget()

    def _count(self) -> None:
        """From the transcript, which also has the replies that ended in a failure."""
        new, self._counted = (
            self._transcript.records[self._counted :],
            len(self._transcript.records),
        )
        for record in new:
            if isinstance(record, AssistantMessage | SideRequest):
                self._spent(SideRequest(purpose="subagent", model=record.model, usage=record.usage))
