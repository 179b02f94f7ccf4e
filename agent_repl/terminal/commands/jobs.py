"""`/jobs`: lists jobs, shows their output, and stops them."""

from typing import TYPE_CHECKING

from agent_repl.errors import UsageError
from agent_repl.events import duration
from agent_repl.terminal.drawing.style import counted
from agent_repl.user import YES_OR_NO, Question

if TYPE_CHECKING:
    from agent_repl.agent import Agent
    from agent_repl.terminal.screen import Screen

USAGE = "/jobs lists them, /jobs NUMBER shows one's output, and /jobs stop NUMBER|all ends it."
MOST_ENDED = 10
MOST_LINES = 40


def run(agent: "Agent", screen: "Screen", words: list[str]) -> None:
    jobs = agent.jobs
    numbered = {str(job.started.number): job for job in jobs.all()}
    match words:
        case [] | ["list"]:
            shown = [*numbered.items()]
            rows = [
                (number, job.status, duration(job.seconds), job.started.title)
                for number, job in shown
                if not job.ended or (number, job) in shown[-MOST_ENDED:]
            ]
            if rows:
                screen.table(["job", "state", "time", "work"], rows)
            screen.note(USAGE if rows else "There are no jobs.")
        case ["stop" | "cancel" | "kill", *named] if named:
            if unknown := [it for it in named if it not in numbered and it != "all"]:
                raise UsageError(f"There is no job {unknown[0]}. /jobs lists them.")
            chosen = [it for it in jobs.running() if {"all", str(it.started.number)} & {*named}]
            jobs.cancel(*chosen)
            if not chosen:
                screen.say("No such job is running.")
        case [number] if number in numbered:
            lines = agent.session.keys.mask(numbered[number].output()).splitlines()
            screen.say(
                "\n".join(it[:500] for it in lines[-MOST_LINES:]) or "It has printed nothing."
            )
        case [number] if number.isdigit():
            raise UsageError(f"There is no job {number}. /jobs lists them.")
        case _:
            raise UsageError(USAGE)


def may_end_jobs(agent: "Agent", screen: "Screen") -> bool:
    """Ask before the conversation is left. With no answer to be had, it is."""
    if not (screen.interactive and (running := agent.jobs.running())):
        return True
    listing = "\n".join(f"{job.started.number}  {job.started.title}" for job in running)
    text = f"Leaving this conversation ends {counted(len(running), 'running job')}. Leave?"
    return screen.ask(Question(text, YES_OR_NO, detail=listing)) != "no"
