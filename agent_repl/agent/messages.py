"""Turns what the user typed and attached into a message, with its keys stored and masked."""

from collections.abc import Sequence
from pathlib import Path

from agent_repl.attachments import ATTACHMENT_LIMIT, Attachment, decode_text
from agent_repl.errors import Failure
from agent_repl.events import AssistantMessage, Image, UserMessage
from agent_repl.keys import Keys
from agent_repl.memory.pictures import picture_format, save_picture
from agent_repl.memory.transcript import Transcript


def admit(keys: Keys, transcript: Transcript, text: str) -> str:
    """The user's own words, with each key stored and replaced by its stand-in."""
    turn = reversed(transcript.last_turn())
    asked = next((record.text for record in turn if isinstance(record, AssistantMessage)), "")
    return keys.admit(text, reply=asked).text


def compose_message(
    keys: Keys, pictures: Path, admitted_text: str, attached: Sequence[Attachment]
) -> UserMessage:
    """Text files go into the message. Pictures are saved in the folder `pictures`."""
    parts = [admitted_text]
    images: list[Image] = []
    for name, data in attached:
        if len(data) > ATTACHMENT_LIMIT:
            raise Failure(f"{name} is over the limit of {ATTACHMENT_LIMIT >> 20} MB.")
        if picture_format(data):
            images.append(save_picture(pictures, data))
        else:
            content = keys.mask(decode_text(name, data)).removesuffix("\n")
            label = name.encode(errors="replace").decode()
            parts.append(f"<attachment name={label!r}>\n{content}\n</attachment>")
    if not (message := "\n\n".join(part for part in parts if part.strip())) and not images:
        raise Failure("The message is empty.")
    return UserMessage(text=message, images=images)
