"""Everything that the user sends passes through here: its size is checked and its keys masked."""

import io
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from agent_repl.errors import Failure
from agent_repl.events import AssistantMessage, Image, UserMessage
from agent_repl.memory.pictures import picture_format, save_picture
from agent_repl.safe_files import open_file, open_parent

if TYPE_CHECKING:
    from agent_repl.agent.session import Session
    from agent_repl.keys.admission import Admitted

MESSAGE_LIMIT = 20_000_000
ATTACHMENT_LIMIT = 20 * 2**20
INSTRUCTIONS_LIMIT = 2**17


class Attachment(NamedTuple):
    """A file's contents: UTF-8 text or a picture."""

    name: str
    data: bytes

    @classmethod
    def read(cls, path: str | Path) -> "Attachment":
        try:
            with Path(path).expanduser().open("rb") as file:
                return cls(str(path), file.read(ATTACHMENT_LIMIT + 1))
        except OSError as error:
            raise Failure(f"Cannot attach {path}: {error.strerror}.") from None


def admit(session: "Session", text: str) -> str:
    """The user's own words, with each key stored and replaced by its stand-in."""
    turn = reversed(session.transcript.last_turn())
    asked = next((record.text for record in turn if isinstance(record, AssistantMessage)), "")
    return session.keys.admit(_within_limit(text), reply=asked).text


def admit_code(session: "Session", code: str) -> "Admitted":
    """The user's own code: `text` to keep and to show, and `code` to run."""
    return session.keys.admit(_within_limit(code), is_code=True)


def compose_message(session: "Session", text: str, attached: Sequence[Attachment]) -> UserMessage:
    parts = [admit(session, text)]
    images: list[Image] = []
    for name, data in attached:
        if len(data) > ATTACHMENT_LIMIT:
            raise Failure(f"{name} is over the limit of {ATTACHMENT_LIMIT >> 20} MB.")
        if picture_format(data):
            images.append(save_picture(session.pictures, data))
        else:
            content = session.keys.mask(decode_text(name, data)).removesuffix("\n")
            label = name.encode(errors="replace").decode()
            parts.append(f"<attachment name={label!r}>\n{content}\n</attachment>")
    if not (message := "\n\n".join(part for part in parts if part.strip())) and not images:
        raise Failure("The message is empty.")
    return UserMessage(text=message, images=images)


def project_instructions(workspace: Path) -> str:
    """The workspace's AGENTS.md. Code can make it a link, so it must lead to a file inside."""
    path = Path(os.path.realpath(workspace / "AGENTS.md"))
    if not path.is_relative_to(workspace) or not path.is_file():
        return ""
    try:
        inside = str(path.relative_to(workspace))
        with open_parent(str(workspace), inside) as (folder, name), open_file(folder, name) as file:
            data = os.read(file, INSTRUCTIONS_LIMIT + 1)
    except OSError as error:
        raise Failure(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > INSTRUCTIONS_LIMIT:
        raise Failure(f"{path} is over the limit of {INSTRUCTIONS_LIMIT >> 10} KB.")
    return decode_text(str(path), data).strip()


def _within_limit(text: str) -> str:
    if len(text) > MESSAGE_LIMIT:
        raise Failure(f"That message is over the limit of {MESSAGE_LIMIT:,} characters.")
    return text.encode(errors="replace").decode()


def decode_text(name: str, data: bytes) -> str:
    try:
        if b"\0" not in data:
            return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()
    except UnicodeDecodeError:
        pass
    raise Failure(f"{name} is not UTF-8 text. Save it as UTF-8, or let a cell open it.")
