"""A conversation as a Markdown page or as a Jupyter notebook."""

import binascii
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote

import msgspec

from agent_repl.errors import UsageError
from agent_repl.events import (
    AssistantMessage,
    CellResult,
    CellStarted,
    Image,
    Record,
    SubagentStarted,
    TurnEnded,
    UserMessage,
)
from agent_repl.keys import Keys
from agent_repl.memory.format import Conversation
from agent_repl.memory.recall import local_time

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

Cleaner = Callable[[str], str]


class Prose(NamedTuple):
    """A part of an export that is text."""

    markdown: str
    images: Sequence[Image] = ()


class Cell(NamedTuple):
    """A part of an export that is a cell, with its result."""

    code: str
    result: CellResult


def render(
    header: Conversation, live: Sequence[Record], suffix: str, keys: Keys, clean: Cleaner
) -> str:
    """The conversation in the format that a file's suffix stands for, with keys masked."""
    suffix = suffix.lower()
    if suffix == ".ipynb":
        notebook = keys.mask_data(as_notebook(header, live, clean))
        return msgspec.json.format(msgspec.json.encode(notebook), indent=1).decode() + "\n"
    if suffix in ("", ".md", ".markdown", ".txt"):
        return keys.mask(as_markdown(header, live, clean))
    raise UsageError(f"Cannot export as {suffix}. Use .md for Markdown, .ipynb for a notebook.")


def as_markdown(header: Conversation, live: Sequence[Record], clean: Cleaner) -> str:
    """The conversation as a Markdown document.

    `clean` drops control codes. It runs before escaping, since dropping them can join up markup.
    """
    blocks: list[str] = []
    for part in _parts(header, live, clean):
        if isinstance(part, Prose):
            blocks.append(part.markdown)
            images = part.images
        else:
            blocks += [
                _fenced(clean(part.code), "python"),
                _fenced(clean(part.result.text()), "text"),
            ]
            images = part.result.images
        blocks += [f"![picture]({quote(image.path)})" for image in images]
    return "\n\n".join(blocks) + "\n"


def as_notebook(header: Conversation, live: Sequence[Record], clean: Cleaner) -> dict[str, Any]:
    cells: list[dict[str, Any]] = []
    count = 0
    for number, part in enumerate(_parts(header, live, clean)):
        cell: dict[str, Any]
        if isinstance(part, Prose):
            attached = {f"picture-{n}": data for n, data in enumerate(_bundles(part.images))}
            shown = "".join(f"\n\n![picture](attachment:{name})" for name in attached)
            cell = {"cell_type": "markdown", "source": part.markdown + shown}
            cell |= {"attachments": attached} if attached else {}
        else:
            count += 1
            cell = {"cell_type": "code", "source": part.code, "execution_count": count}
            cell["outputs"] = list(_outputs(part.result, count))
        cells.append({"id": f"cell-{number}", "metadata": {}, **cell})
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    metadata = {"kernelspec": kernel, "language_info": {"name": "python"}}
    return {"nbformat": 4, "nbformat_minor": 5, "metadata": metadata, "cells": cells}


def _fenced(text: str, language: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("```+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def _parts(header: Conversation, live: Sequence[Record], clean: Cleaner) -> Iterator[Prose | Cell]:
    yield Prose(f"# Conversation {header.id}\n\nStarted {local_time(header.created)}.")
    running: dict[str, str] = {}
    answer_begun = True
    for record in live:
        if isinstance(record, AssistantMessage) and not answer_begun:
            answer_begun = True
            yield Prose("## Assistant")
        match record:
            case UserMessage(text=text):
                answer_begun = False
                yield Prose(f"## User\n\n{_literal(clean(text))}", record.images)
            case AssistantMessage(text=text) if text.strip():
                text = clean(text)
                yield Prose(text.strip("\n") if _is_inert(text) else _fenced(text, "markdown"))
            case CellStarted():
                running[record.id] = record.code
                if record.by == "user":
                    yield Prose("## User")
            case CellResult() if record.id in running:
                yield Cell(running.pop(record.id), record)
                if links := [quote(page.url, "%/:?#[]@!$&'()*+,;=") for page in record.sources]:
                    yield Prose("\n".join(f"- <{link}>" for link in links))
            case SubagentStarted():
                yield Prose(_literal(clean(f"(Sub-agent {record.id}: {record.task})")))
            case TurnEnded(message=message) if message:
                yield Prose(_literal(f"({clean(message)})"))


def _literal(text: str) -> str:
    plain = re.match(r"[^\W\d]|\(", text) and not re.search(r"[\n\r`*_<\[\\$~]|&\S+;", text)
    return text if plain or not text else _fenced(text, "text")


def _is_inert(markdown: str) -> bool:
    """Whether a viewer would run and fetch nothing for it, and show what follows as it is."""
    if not re.search(r"<|!\[|```|~~~", markdown):
        return True
    blocks = _parser().parse(f"{markdown}\n\n# end")
    tokens = [token for block in blocks for token in block.children or [block]]
    return blocks[-1].type == "heading_close" and not any(
        token.type in ("html_block", "html_inline", "image")
        or (token.type == "text" and "![" in token.content)
        for token in tokens
    )


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    return MarkdownIt().enable("table")


def _outputs(result: CellResult, count: int) -> Iterator[dict[str, Any]]:
    if result.output:
        yield {"output_type": "stream", "name": "stdout", "text": result.output}
    for bundle in _bundles(result.images):
        yield {"output_type": "display_data", "data": bundle, "metadata": {}}
    if result.value is not None:
        value = {"data": {"text/plain": result.value}, "metadata": {}}
        yield {"output_type": "execute_result", "execution_count": count, **value}
    if lines := (result.error or "").splitlines():
        name, _, message = lines[-1].partition(": ")
        yield {"output_type": "error", "ename": name, "evalue": message, "traceback": lines}
    if result.notes:
        yield {"output_type": "stream", "name": "stderr", "text": "\n".join(result.notes) + "\n"}


def _bundles(images: Sequence[Image]) -> Iterator[dict[str, str]]:
    for image in images:
        with suppress(OSError):  # the user may have removed it
            data = Path(image.path).read_bytes()
            yield {image.media_type: binascii.b2a_base64(data, newline=False).decode()}
