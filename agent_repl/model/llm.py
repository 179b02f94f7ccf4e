"""`llm(prompt)`, which cells call."""

from collections.abc import Generator
from contextlib import closing
from typing import TYPE_CHECKING, TypeVar

from agent_repl.errors import Failure
from agent_repl.events import Event, Progress, Retrying, SideRequest

if TYPE_CHECKING:
    from agent_repl.agent.session import Session

T = TypeVar("T")


def llm(session: "Session", prompt: str) -> str:
    """Runs on a thread of its own, beside other calls."""
    if not isinstance(prompt, str) or not prompt.strip():
        raise Failure("llm() takes a string that is not empty.")
    model = session.mailbox.call(lambda: session.model)  # built once, on the turn's thread
    with session.mailbox.paused():  # a local model may have to be downloaded
        connection = _finish(session, model.connected())
    model.check_budget(session.transcript)
    draft, usage = _finish(session, connection.ask(prompt))
    model.spent(SideRequest(purpose="llm", model=connection.endpoint.name, usage=usage))
    if draft.ending != "done":
        raise Failure(f"The model's answer was cut off ({draft.ending}).")
    return draft.text


def _finish(session: "Session", events: Generator[Event, None, T]) -> T:
    with closing(events):
        try:
            while session.kernel.busy:
                event = next(events)
                if isinstance(event, Retrying):
                    event = Progress(text=f"{event.reason} Trying again in {event.seconds:.0f} s.")
                if isinstance(event, Progress):
                    session.mailbox.post(event)
        except StopIteration as end:
            result: T = end.value
            return result
    raise Failure("The cell ended before the model answered.")
