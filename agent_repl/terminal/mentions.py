"""Finds the files that a message attaches with `@path`."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from agent_repl.agent.session import Session
from agent_repl.attachments import Attachment
from agent_repl.errors import Failure
from agent_repl.terminal.screen import Screen
from agent_repl.user import confirm

MENTION = re.compile(
    r"""(?<![^\s(])@(?:"([^"\n]{1,1000})"|'([^'\n]{1,1000})'|((?:\\ |\S){1,1000}))"""
)
CODE = re.compile(r"```.*?(?:```|\Z)|`[^`\n]*`", re.DOTALL)
FILE_LIKE = re.compile(r"[~./].*|[\w/ -]+\.\w{1,4}")
PUNCTUATION = ".,;:!?)"
MOST_ATTACHMENTS = 50


def attachments_in(text: str, session: Session, screen: Screen) -> list[Attachment]:
    """A word that names no file, such as a decorator or a handle, stays plain text."""
    found: dict[Path, str] = {}
    for name in dict.fromkeys(_names(text)):
        bare = name.rstrip(PUNCTUATION)
        if path := _locate(name, session):
            found[path] = name
        elif path := _locate(bare, session):
            found[path] = bare
        elif FILE_LIKE.fullmatch(bare) and len(text) < 2_000:
            screen.warn(f"There is no file {bare}, so it is not attached.")
    if len(found) > MOST_ATTACHMENTS:
        raise Failure(f"A message can attach at most {MOST_ATTACHMENTS} files.")
    attached = []
    for path, name in found.items():
        attached.append(Attachment(name, Attachment.read(_checked(path, session, screen)).data))
        screen.note(f"  Attached {name}")
    return attached


def _names(text: str) -> Iterator[str]:
    if "@" in text:
        for mention in MENTION.finditer(CODE.sub(" ", text)):
            yield mention[1] or mention[2] or mention[3].replace("\\ ", " ")


def _locate(name: str, session: Session) -> Path | None:
    for folder in (session.settings.workspace, session.workspace, Path()):
        if os.path.isfile(path := os.path.join(folder, os.path.expanduser(name))):
            return Path(os.path.abspath(path))
    return None


def _checked(path: Path, session: Session, screen: Screen) -> Path:
    """Code can make links in the workspace, and so choose which file the user seems to name."""
    target = path.resolve()
    leads_out = path.is_relative_to(session.workspace) and not target.is_relative_to(
        session.workspace
    )
    if leads_out and not confirm(screen, f"{path.name} leads to {target}. Attach that file?"):
        raise Failure(f"Not sent: {path} leads out of the workspace, to {target}.")
    return target
