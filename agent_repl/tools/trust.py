"""Keeps the host from running a file that a cell may have rewritten.

An agent marks the known files that its code can write, and takes the mark off when it closes and
finds them unchanged. So a change to a file with no mark is the user's own.
"""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from agent_repl.errors import Failure
from agent_repl.json_file import JsonFile
from agent_repl.safe_files import FOLDER_FLAGS, open_file, opened, read_whole
from agent_repl.settings import TRUSTED_TOOLS
from agent_repl.user import confirm

if TYPE_CHECKING:
    from agent_repl.agent.session import Session

LARGEST = 2**28
LONGEST_SHOWN = 20_000
CLOSED = 0


class Trusted(Struct):
    """`marks` are process ids, or `CLOSED` for an agent that found the file changed."""

    digest: str
    marks: list[int] = []


def vouch_for(session: "Session", path: Path) -> None:
    """The user has named this file, which stands for a yes to it as it is when first seen."""
    record = _record(session)
    known = record.read()
    # Code may have swapped a known file for a symlink, so that the user's name now leads here.
    if str(path) not in known and str(path) not in map(os.path.realpath, known):
        with record.edit() as known:
            known.setdefault(str(path), Trusted(_digest(_read(path))))
    mark_exposed(session)


def read_trusted(session: "Session", path: Path) -> bytes:
    """Read a program. If code could have changed it, it must be one that the user agreed to."""
    content = _read(path)
    record = _record(session)
    known = record.read()
    trusted = known.get(str(path))
    if trusted and (trusted.digest == _digest(content) or not trusted.marks):
        return content
    if is_writable(session, path) or str(path) in map(os.path.realpath, known):
        source = session.keys.mask(content.decode(errors="replace"))
        if len(source) > LONGEST_SHOWN:
            source = source[:LONGEST_SHOWN] + "\n# (the rest is not shown)"
        problem = f"{path} has changed, and a cell may have done it"
        if not confirm(
            session.mailbox, f"{problem}. Run it outside the sandbox?", source, "python"
        ):
            raise Failure(
                f"Not run: {problem}. Confirm the change once in the REPL, or keep the file "
                "outside the workspace."
            )
        with record.edit() as known:
            known.setdefault(str(path), Trusted("")).digest = _digest(content)
        mark_exposed(session)
    return content


def mark_exposed(session: "Session") -> None:
    """Must come before code runs, also in an agent that uses no tools."""
    record, marked = _record(session), session.marked_tools
    new = [name for name in record.read().keys() - marked if is_writable(session, Path(name))]
    if not new:
        return
    with record.edit() as known:
        for name in new:
            trusted, digest = known[name], _digest_now(name)
            if not trusted.marks or trusted.digest == digest:
                trusted.digest, trusted.marks = digest, list(filter(_is_running, trusted.marks))
            trusted.marks.append(os.getpid())
    if not marked:
        session.on_close(lambda: _unmark(session, marked))
    marked.update(new)


def _unmark(session: "Session", marked: set[str]) -> None:
    session.kernel.stop()
    with suppress(Failure), _record(session).edit() as known:
        for name in marked & known.keys():
            trusted = known[name]
            trusted.marks = [mark for mark in trusted.marks if mark != CLOSED]
            with suppress(ValueError):
                trusted.marks.remove(os.getpid())
            if trusted.digest != _digest_now(name):
                trusted.marks.append(CLOSED)


def _is_running(mark: int) -> bool:
    try:
        return mark != CLOSED and os.getpgid(mark) >= 0
    except ProcessLookupError:
        return False


def _record(session: "Session") -> JsonFile[dict[str, Trusted]]:
    return JsonFile(session.settings.home / TRUSTED_TOOLS, dict[str, Trusted])


def _digest_now(name: str) -> str:
    try:
        return _digest(_read(Path(name)))
    except Failure:
        return ""


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def is_writable(session: "Session", path: Path) -> bool:
    return any(map(path.is_relative_to, session.writable_folders))


def _read(path: Path) -> bytes:
    try:
        with opened(str(path.parent), FOLDER_FLAGS) as folder, open_file(folder, path.name) as file:
            return read_whole(file, LARGEST, path)
    except OSError as error:
        raise Failure(f"Cannot read {path}: {error.strerror}.") from None
