"""Reads and writes the front matter of a SKILL.md."""

import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import yaml

from agent_repl.errors import Failure

LONGEST_DESCRIPTION = 1024
LONGEST_FRONT_MATTER = 2**15


class Manifest(NamedTuple):
    """The front matter of a SKILL.md. `on_request` means: use it only if the user names it."""

    name: str
    description: str
    on_request: bool


def parse_manifest(text: str, folder: Path) -> Manifest:
    place = folder / "SKILL.md"
    fenced = re.match(r"\s*---[ \t]*\n(.*?\n)?---[ \t]*$", text[:LONGEST_FRONT_MATTER], re.S | re.M)
    if not fenced:
        raise Failure(
            f"{place} must start with YAML front matter of at most "
            f"{LONGEST_FRONT_MATTER >> 10} KB, between two lines of ---."
        )
    try:
        fields = _fields((fenced[1] or "").replace("\u00a0", " ").expandtabs(2))
    except yaml.reader.ReaderError:
        raise Failure(f"{place}: its front matter holds a control character.") from None
    except RecursionError:
        raise Failure(f"{place}: its front matter is nested too deeply.") from None

    def field(name: str) -> str:
        value = fields.get(name)
        return " ".join(value.split())[:LONGEST_DESCRIPTION] if isinstance(value, str) else ""

    if not field("description"):
        raise Failure(f"{place}: its front matter needs a line `description: TEXT`.")
    on_request = field("disable-model-invocation").lower() == "true"
    return Manifest(field("name") or folder.name, field("description"), on_request)


def front_matter(name: str, description: str) -> str:
    # The reference validator ends the front matter at the first ---, even inside a line.
    description = re.sub("-{3,}", "--", " ".join(description.split()))[:LONGEST_DESCRIPTION]
    fields = {"name": name, "description": description}
    return f"---\n{yaml.safe_dump(fields, sort_keys=False, allow_unicode=True, width=2**12)}---\n"


def _fields(front: str) -> dict[str, object]:
    with suppress(yaml.MarkedYAMLError):
        return _mapping(front)
    # Many published skills have a line that is not YAML, such as `argument-hint: [a] [b]`.
    fields: dict[str, object] = {}
    for entry in re.finditer(r"(?m)^([\w-]+):(.*(?:\n(?: .*)?$)*)", front):
        try:
            fields |= _mapping(entry[0])
        except yaml.MarkedYAMLError:
            fields[entry[1]] = entry[2]
    return fields


def _mapping(text: str) -> dict[str, object]:
    # The base loader keeps every value as text, so that `name: 2048` or `no` stays what it is.
    loaded = yaml.load(text, yaml.BaseLoader)
    return loaded if isinstance(loaded, dict) else {}
