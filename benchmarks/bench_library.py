"""Searching, listing, exporting, resuming and deleting conversations, and finding skill folders."""

import os
import random
from collections.abc import Iterator
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path

from support.library import add_turn, skill_folder, start_conversation

from agent_repl import Agent
from agent_repl.memory.recall import search
from agent_repl.skills.folders import SkillFolders
from agent_repl.terminal.commands import COMMANDS
from agent_repl.terminal.screen import Screen
from benchmarks.measure import Row, median_milliseconds, milliseconds, scratch

VOCABULARY = [f"word{number}" for number in range(5000)]


def rows() -> Iterator[Row]:
    for times in (1, 10):
        with scratch() as root:
            yield from _conversations(root / "home", count=100 * times, longest=200 * times)
        with scratch() as root:
            yield from _folders(root, 30 * times)


def _conversations(home: Path, count: int, longest: int) -> Iterator[Row]:
    chance = random.Random(0)

    def words(length: int) -> str:
        return " ".join(VOCABULARY[int(5000 ** chance.random()) - 1] for _ in range(length))

    for turns in [10] * (count - 1) + [longest]:
        transcript = start_conversation(home)
        for _ in range(turns):
            add_turn(transcript, words(15), words(60), words(20), output=words(40))
        transcript.close()
    long, many = f"{longest:,} turns", f"{count:,} conversations"
    rare, common = (partial(search, home, query, 10) for query in ("word4000", "word0 word1"))
    yield Row(f"First search, which builds the index, {many}", milliseconds(rare), "ms")
    yield Row(f"Search for a rare word, {many}", median_milliseconds(rare), "ms")
    yield Row(f"Search for the commonest words, {many}", median_milliseconds(common), "ms")
    with Agent(kind="repl") as agent:

        def command(name: str, *words: str) -> None:
            with (
                open(os.devnull, "w") as nowhere,
                redirect_stdout(nowhere),
                redirect_stderr(nowhere),
            ):
                COMMANDS[name].run(agent, Screen(), list(words))

        listing = partial(command, "conversations")
        yield Row(f"List, {many}", median_milliseconds(listing, 3), "ms")
        resume = partial(command, "resume", transcript.header.id)
        yield Row(f"Resume, {long}", milliseconds(resume), "ms")
        for file in ("page.md", "page.ipynb"):
            export = partial(command, "export", file, "--force")
            yield Row(
                f"Export as {Path(file).suffix}, {long}", median_milliseconds(export, 3), "ms"
            )
        yield Row(f"Fork, {long}", milliseconds(partial(command, "fork")), "ms")
        delete = partial(command, "conversations", "delete", transcript.header.id, "--yes")
        yield Row(f"Delete one of {many}", milliseconds(delete), "ms")


def _folders(root: Path, count: int) -> Iterator[Row]:
    for number in range(count):
        script = f"def tool_{number}():\n    return {number}\n"
        skill_folder(root / "user/.agents/skills", f"tool-{number}", script)
    folders = SkillFolders(root / "home", root / "workspace")
    look_up = partial(folders.script, "tool_7")
    yield Row(f"Find a name among {count} skill folders", median_milliseconds(look_up), "ms")
    yield Row(f"List {count} skill folders", median_milliseconds(folders.listing, 3), "ms")
