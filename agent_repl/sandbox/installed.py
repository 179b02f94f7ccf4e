"""Tells the model which packages cells can import."""

import os
import re
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

# Worth naming even where they are only another package's dependency.
_WELL_KNOWN = """
    beautifulsoup4 cryptography httpx jinja2 lxml matplotlib numpy openpyxl pandas pillow pyarrow
    pydantic pyyaml requests rich scipy sqlalchemy
"""
WELL_KNOWN = _WELL_KNOWN.split()
OWN_NAME = "eval-agent-repl"
REQUIREMENT = re.compile(rb"\nRequires-Dist: *([\w.-]++)(?![^;\n]*+;.*\bextra *==)")
LONGEST_LIST = 400


def packages_note(folders: list[str], workspace: Path) -> str:
    """The packages in the first of `folders` come first: they were installed for cells."""
    stamps = tuple((it, os.stat(it).st_mtime_ns) for it in folders if os.path.isdir(it))
    names = _notable(stamps)
    shown = ", ".join(names)[: LONGEST_LIST + 1]
    if len(shown) > LONGEST_LIST:
        shown = shown.rpartition(", ")[0]
        shown += f" and {len(names) - shown.count(', ') - 1} more"
    has_own = os.path.lexists(workspace / ".venv/bin/python")
    project = " The project's own are for .venv/bin/python." if has_own else ""
    return f"Installed packages: {shown or 'none'}.{project}"


@lru_cache(1)
def _notable(stamps: tuple[tuple[str, int], ...]) -> list[str]:
    """Those that someone chose: the well known, and those that no other package brought along."""
    installed, required = [], {OWN_NAME}
    for folder, _stamp in stamps:
        names = []
        for entry in sorted(os.listdir(folder)):
            if entry.endswith(".dist-info"):
                names.append(_normal(entry.partition("-")[0]))
                with suppress(OSError), open(f"{folder}/{entry}/METADATA", "rb", 0) as file:
                    headers = file.read(2**17).partition(b"\n\n")[0]  # a licence may come first
                    required.update(_normal(it.decode()) for it in REQUIREMENT.findall(headers))
        installed += sorted(names, key=lambda name: name not in WELL_KNOWN)
    return [name for name in dict.fromkeys(installed) if name in WELL_KNOWN or name not in required]


def _normal(name: str) -> str:
    return name.lower().replace("_", "-").replace(".", "-")
