"""What a job costs the second time. It replays the model-played turns of `reuse_jobs.toml`."""

import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from support.model_server import ModelServer, cell

from agent_repl import Agent
from benchmarks.bench_finding import everyday
from benchmarks.measure import Row, scratch
from benchmarks.reuse_files import make_files

JOBS = tomllib.loads(Path(__file__).with_name("reuse_jobs.toml").read_text())["job"]


class Cost(NamedTuple):
    """Of one turn. `was_offered` is whether its first request listed the skill that it called."""

    steps: int
    sent: int
    written: int
    was_offered: bool


def replay(turn: dict) -> Cost:
    """In a new conversation."""
    replies = [*map(cell, turn["cells"]), turn["answer"]]
    with ModelServer(*replies) as server, Agent(**server.options) as agent:
        agent.ask(turn["request"])
    assert turn["result"] in server.requests[-1].last, server.requests[-1].last
    skill = turn["cells"][-1].splitlines()[-1].partition("(")[0]
    return Cost(
        len(server.requests),
        sum(len(request.raw) for request in server.requests),
        len("".join([*turn["cells"], turn["answer"]]).encode()),
        f"- {skill}(" in server.requests[0].last,
    )


def first_and_again(workspace: Path, jobs: list[dict]) -> tuple[list[Cost], list[Cost]]:
    make_files(workspace)
    with Agent() as agent:
        list(agent.eval("\n".join(it.source for it in [*everyday()[0].values()][:200])))
    return [replay(job["first"]) for job in jobs], [replay(job["again"]) for job in jobs]


def rows() -> Iterator[Row]:
    with scratch() as root:
        costs = first_and_again(root / "workspace", JOBS)
    first, again = (Cost(*map(sum, zip(*it, strict=True))) for it in costs)
    count = len(JOBS)
    yield Row("Like jobs whose skill was offered", again.was_offered, "jobs", at_least=count)
    yield Row("Steps, first use", first.steps / count, "a job")
    yield Row("Steps, reuse", again.steps / count, "a job", at_most=2)
    for part, name in (("sent", "sent to the model"), ("written", "written by the model")):
        before, after = getattr(first, part), getattr(again, part)
        yield Row(f"Bytes {name}, first use", before / count, "a job")
        yield Row(f"Bytes {name}, reuse", after / count, "a job")
        yield Row(f"Bytes {name}, reuse against first use", 100 * after / before, "%", at_most=33.3)
