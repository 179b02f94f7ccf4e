"""`llm(prompt)`, which cells call."""

from threading import Event as Flag

from agent_repl.errors import Failure
from agent_repl.events import Event, Progress, Retrying, SideRequest
from agent_repl.mailbox import Mailbox, run_to_end
from agent_repl.memory.transcript import Transcript
from agent_repl.model.model import Model


def llm(
    prompt: str, model: Model, transcript: Transcript, mailbox: Mailbox, cell_over: Flag
) -> str:
    """Runs on a thread of its own, beside other calls."""

    def report(event: Event) -> None:
        if cell_over.is_set():
            raise Failure("The cell ended before the model answered.")
        if isinstance(event, Retrying):
            event = Progress(text=f"{event.reason} Trying again in {event.seconds:.0f} s.")
        if isinstance(event, Progress):
            mailbox.post(event)

    if not isinstance(prompt, str) or not prompt.strip():
        raise Failure("llm() takes a string that is not empty.")
    with mailbox.paused():  # a local model may have to be downloaded
        connection = run_to_end(model.connected(), report)
    model.check_budget(transcript)
    draft, usage = run_to_end(connection.ask(prompt), report)
    model.spent(SideRequest(purpose="llm", model=connection.endpoint.name, usage=usage))
    if draft.ending != "done":
        raise Failure(f"The model's answer was cut off ({draft.ending}).")
    return draft.text
