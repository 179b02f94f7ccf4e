"""What the user typed, with keys masked: a file for each conversation, deleted along with it."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

LONGEST_ENTRY = 20_000
MOST_ENTRIES = 2_000


def remember(home: Path, conversation: str, text: str) -> None:
    if len(text) > LONGEST_ENTRY:
        return
    with suppress(OSError):  # the transcript reports a full disk
        (home / "history").mkdir(mode=0o700, exist_ok=True)
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT
        with open(os.open(history_path(home, conversation), flags, 0o600), "w") as file:
            file.write("\n" + json.dumps(text))  # a line that was cut short spoils no other


def recent_entries(home: Path) -> list[str]:
    """The newest first, each once."""
    entries: dict[str, None] = {}
    with suppress(OSError):
        for entry in _entries(home):
            entries[entry] = None
            if len(entries) == MOST_ENTRIES:
                break
    return list(entries)


def _entries(home: Path) -> Iterator[str]:
    for path in sorted((home / "history").iterdir(), key=os.path.getmtime, reverse=True):
        for line in reversed(path.read_bytes().splitlines()):
            with suppress(ValueError):
                yield str(json.loads(line))


def history_path(home: Path, conversation: str) -> Path:
    return home / "history" / f"{conversation}.jsonl"
