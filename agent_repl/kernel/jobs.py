"""`jobs`, as cells see it. The host keeps each job's state, so it outlasts this kernel."""

from __future__ import annotations

import time

from agent_repl.kernel import effects
from agent_repl.kernel.channel import call_host

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any


class JobFailed(RuntimeError):
    """A job ended with no result."""


class Job:
    """Work that runs beside the conversation. `jobs[number]` gives it again."""

    def __init__(self, id: str, number: int) -> None:
        self.id = id
        self.number = number

    @property
    def done(self) -> bool:
        """Whether it has ended, in whatever way."""
        return bool(_ask("state", self.id)["status"] != "running")

    def result(self, timeout: float | None = None) -> Any:
        """Wait for the function's value, or raise its exception.

        A command gives a CompletedProcess, whose `stdout` has stderr too.
        """
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while True:
            left = deadline - time.monotonic()
            state = _ask("wait", self.id, max(min(left, 1), 0))
            if state["status"] != "running":
                break
            if left <= 0:
                raise TimeoutError(f"Job {self.number} is still running.")
        _ask("collect", self.id)
        if state["exit"] is not None:
            from subprocess import CompletedProcess

            return CompletedProcess(state["title"], state["exit"], self.output())
        from agent_repl.kernel.job_results import load_result

        return load_result(self.id, state, JobFailed)

    def output(self) -> str:
        """What it has printed so far."""
        return str(_ask("output", self.id))

    def cancel(self) -> bool:
        """End it, with all that it has started. Return whether it was still running."""
        return bool(_ask("cancel", self.id))

    def __repr__(self) -> str:
        return f"<{_ask('state', self.id)['summary']}>"


class Jobs:
    """Work that goes on between cells and turns: see help(jobs.start). Iterate it to list them."""

    def start(self, work: Any, /, *args: Any, wake: bool | None = None, **kwargs: Any) -> Job:
        """Run a function, or a command, in the background. Return a Job at once.

        A function gets `args` and `kwargs`, and a copy of the namespace as it is now: only its
        result comes back. A command is a string for bash, or a list of words; it may have `cwd`
        and `env`. A job has result(timeout=None), output(), done and cancel().

        Do not poll. Do other work, or end your turn: you are told when the job ends, by a new
        turn if need be. Pass wake=False for what never ends, such as a server.
        """
        from agent_repl.kernel.job_launch import launch

        effects.note("host")
        return Job(*launch(work, args, kwargs, wake))

    def __iter__(self) -> Iterator[Job]:
        return (Job(*known) for known in _ask("list"))

    def __getitem__(self, number: int) -> Job:
        for job in self:
            if job.number == number:
                return job
        raise KeyError(f"There is no job {number!r}.")

    def __reduce__(self) -> tuple[Any, ...]:
        return Jobs, ()

    def __repr__(self) -> str:
        return "\n".join(map(repr, self)) or "<no jobs: jobs.start(function_or_command, *args)>"


def _ask(*request: Any) -> Any:
    effects.note("host")  # the answer changes with time, so no replay may rely on it
    return call_host("_job", *request)
