"""Attends to jobs between turns: puts their questions to the user, and shows their news."""

import select
from collections.abc import Generator

from agent_repl.agent.jobs import Jobs
from agent_repl.cancellation import Cancellation
from agent_repl.events import Event, Progress, TurnEnded
from agent_repl.mailbox import Mailbox


def attend(
    jobs: Jobs, mailbox: Mailbox, cancellation: Cancellation, *, block: bool
) -> Generator[Event, None, None]:
    """With `block`, go on until a job that the model is waiting for has ended, if there is one."""
    poller = select.poll()
    poller.register(mailbox.bell, select.POLLIN)
    with cancellation.on_cancel(mailbox.ring):
        while not cancellation.requested:
            mailbox.answer_bell()
            is_due = bool(jobs.due())
            yield from mailbox.collect()
            while mailbox.serve_call(refuse=cancellation.requested):
                yield from mailbox.collect()
            yield from jobs.news()
            if is_due or not (block and (awaited := jobs.awaited())):
                return
            started = awaited[0].started
            more = f" and {len(awaited) - 1} more" * (len(awaited) > 1)
            yield Progress(text=f"Waiting for job {started.number} ({started.title[:40]}){more}")
            if not cancellation.requested:
                poller.poll()
    jobs.stop_waiting(jobs.awaited())
    yield TurnEnded(outcome="interrupted", message="Interrupted.")
