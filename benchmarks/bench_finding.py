"""How often the search finds the right skill, and what offering skills costs.

`python -m benchmarks.bench_finding FOLDER` measures it on CoSQA (Huang et al., 2021), whose
`functions.json.gz` and `queries.json` are in that folder.
"""

import gzip
import json
import random
import re
import statistics
import sys
import time
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

from agent_repl import Agent
from agent_repl.memory.skill_records import Definition, Entry, StateChanged
from agent_repl.memory.store import Store, new_id
from benchmarks.measure import Row, milliseconds, scratch

Skills = dict[str, Definition]
Requests = list[tuple[str, str]]  # each with the name of the right skill


def everyday() -> tuple[Skills, Requests]:
    lines = Path(__file__).with_name("everyday_skills.txt").read_text().splitlines()
    skills, requests = {}, []
    for call, doc, request in (line.split(" | ") for line in lines if not line.startswith("#")):
        name = call.partition("(")[0]
        skills[name] = Definition(call.removeprefix(name), doc, f'def {call}:\n    """{doc}"""')
        requests.append((request, name))
    return skills, requests


def cosqa(folder: Path) -> tuple[Skills, Requests]:
    """Some are Python 2, so none is parsed. Each gets its number, as many share a name."""
    skills, names = {}, {}
    for source, number in json.loads(
        gzip.decompress((folder / "functions.json.gz").read_bytes())
    ).items():
        head = re.search(r"(?s)def _*(\w+)\s*(\(.*?\))", source) or ["", "function", "()"]
        doc = re.search(r"(?s)(\"\"\"|''')(.*?)\1", source)
        names[number] = f"{head[1]}_{number}"
        skills[names[number]] = Definition(head[2], doc[2] if doc else "", source)
    queries = json.loads((folder / "queries.json").read_text())
    return skills, [(it["query"], names[it["function"]]) for it in queries]


def record(home: Path, skills: Skills) -> None:
    """Ten to a conversation. They can be found, but have no form by which to come back."""
    entries = [Entry(f":{name}", {"literal": "0"}, skill=made) for name, made in skills.items()]
    home.mkdir(exist_ok=True)
    for start in range(0, len(entries), 10):
        transcript = Store(home).start(str(Path.cwd()), "repl")
        ten = entries[start : start + 10]
        transcript.append(StateChanged(version=new_id(), time=time.time(), entries=ten))
        transcript.close()


def found(name: str, skills: Skills, requests: Requests, target: float) -> Iterator[Row]:
    with scratch() as root:
        record(root / "home", skills)
        with Agent() as agent:
            search = agent.session.skills.finder.search
            hits = [right in [it.name for it in search(text, 5)] for text, right in requests]
    for part, share in (("tuned on", hits[::2]), ("held out", hits[1::2])):
        measure = f"Right skill in the first five, {name}, the {len(share)} requests {part}"
        yield Row(measure, 100 * statistics.mean(share), "%", at_least=target)


def many(count: int) -> Skills:
    """Each has the name of one everyday skill, and the descriptions of two others."""
    chance, real, skills = random.Random(0), everyday()[0], {}
    for number in range(count):
        name, *others = chance.sample(sorted(real), 3)
        doc = " ".join(real[it].doc for it in others)
        skills[f"{name}_{number}"] = Definition(real[name].signature, doc, real[name].source)
    return skills


def offering(count: int) -> Iterator[Row]:
    from support.model_server import ModelServer

    messages = [text for text, _right in everyday()[1]]
    with scratch() as root, ModelServer(default="Done.") as server:
        record(root / "home", many(count))
        size = f"{count:,} skills"
        for when in ("which builds the index", "in a later conversation"):
            with Agent() as agent:
                first = milliseconds(partial(agent.session.skills.briefing, messages[0]))
                yield Row(f"The first offer, {when}, {size}", first, "ms")
        with Agent(**server.options) as agent:
            agent.ask(messages[1])
            sent = len(server.requests[0].raw)
            yield Row(f"The whole first request, {size}", sent, "bytes", at_most=6000)
            offer = agent.session.skills.briefing
            long = [" ".join(messages[at : at + 8]) for at in range(0, 160, 8)]
            for kind, texts in (("a sentence", messages[:40]), ("eight sentences", long)):
                cost = statistics.median(milliseconds(partial(offer, it)) for it in texts)
                yield Row(f"An offer for {kind}, {size}", cost, "ms", at_most=20)


def rows() -> Iterable[Row]:
    yield from found("everyday words (model-labelled)", *everyday(), target=70)
    yield from offering(10_000)


if __name__ == "__main__":
    for row in found("CoSQA", *cosqa(Path(sys.argv[1]).resolve()), target=55):
        print(f"{row.measure}: {row.value:.1f}%")
