"""Turns what the user typed and attached into a message, with its keys stored and masked."""

from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec import Struct

from agent_repl.attachments import ATTACHMENT_LIMIT, Attachment, as_text
from agent_repl.errors import Failure
from agent_repl.events import AssistantMessage, UserMessage
from agent_repl.keys import Keys
from agent_repl.memory.pictures import picture_format, save_picture
from agent_repl.memory.transcript import Transcript

ALWAYS_FITS = 4_000  # bytes of text, in any model's window


def admit(keys: Keys, transcript: Transcript, text: str) -> str:
    """The user's own words, with each key stored and replaced by its stand-in."""
    turn = reversed(transcript.last_turn())
    asked = next((record.text for record in turn if isinstance(record, AssistantMessage)), "")
    return keys.admit(text, reply=asked).text


class Composer(Struct, kw_only=True):
    """Puts a message together. `room` gives the bytes that the model's window holds, if known."""

    keys: Keys
    home: Path
    pictures: Path
    copies: Path
    code_can_read: Callable[[Path], bool]
    room: Callable[[], int | None]

    def compose(self, admitted_text: str, attached: Sequence[Attachment]) -> UserMessage:
        """Text that fits goes into the message. Pictures are saved. Other files are described."""
        message, parts = UserMessage(text=""), [admitted_text]
        wanted = sum(len(attachment.data) for attachment in attached)
        room = (wanted > ALWAYS_FITS and self.room()) or len(attached) * ATTACHMENT_LIMIT
        for attachment in attached:
            label = self.keys.mask(attachment.name.encode(errors="replace").decode())
            data, attachment = attachment.data, attachment._replace(name=label)
            is_whole = len(data) <= ATTACHMENT_LIMIT
            text = as_text(data) if is_whole else None
            if is_whole and picture_format(data):
                message.images.append(save_picture(self.pictures, data))
            elif text is not None and len(data) <= room:
                room -= len(data)
                content = self.keys.mask(text).removesuffix("\n")
                parts.append(f"<attachment name={label!r}>\n{content}\n</attachment>")
            else:
                path = self._path_for_code(attachment, message.files)
                why = "not UTF-8 text" if is_whole and text is None else "too long to show"
                parts.append(self.keys.mask(file_reference(label, path, why)))
        message.text = "\n\n".join(part for part in parts if part.strip())
        if not (message.text or message.images):
            raise Failure("The message is empty.")
        return message

    def _path_for_code(self, attachment: Attachment, copies: list[str]) -> Path:
        from agent_repl.memory.attached_files import save_copy

        if (path := attachment.path) and self.code_can_read(path):
            return path
        if path and path.is_relative_to(self.home):
            raise Failure(
                f"Code cannot be given {path}: the agent keeps keys and transcripts there."
            )
        copy = save_copy(self.copies, attachment)
        copies.append(str(copy))
        return copy


def file_reference(name: str, path: Path, why_not_shown: str) -> str:
    """How the model is told of a file that only code can read."""
    import mimetypes

    kind = mimetypes.guess_type(path)[0] or "unknown"
    try:
        size = path.stat().st_size
    except OSError as error:
        raise Failure(f"Cannot attach {path}: {error.strerror}.") from None
    return (
        f"<attachment name={name!r} path={str(path)!r} type={kind!r} bytes={size}>\n"
        f"It is {why_not_shown}. Open it in a cell.\n</attachment>"
    )
