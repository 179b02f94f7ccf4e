"""Finds the files that a message attaches with `@path`."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal

from agent_repl.attachments import Attachment, checked_target
from agent_repl.errors import Failure
from agent_repl.events import Notice
from agent_repl.user import User

# Not the @ of an address, or of a name such as icon@2x.png.
AT = r"(?<![A-Za-z0-9_/\\@.+-])[@＠]"
QUOTED = r"""["“]([^"”\n]{1,1000})["”]|['‘]([^'’\n]{1,1000})['’]"""
MENTION = re.compile(rf"{AT}(?:{QUOTED}|((?:\\ |(?!{AT})\S){{1,1000}}))")
# A name ends before punctuation, or after its ending: many languages put no space there.
NAME_END = r"(?=[^\w/.-]|\.(?!\w))|\.[A-Za-z0-9]{1,8}(?![A-Za-z0-9_/]|\.[A-Za-z0-9])"
# Chinese, Japanese, Korean and Thai also go on straight after a name such as Makefile.
SCRIPT_CHANGE = r"(?<=[A-Za-z0-9])(?=[\u0e00-\u0eff\u2e80-\ud7ff])"
UNICODE_FORMS: tuple[Literal["NFC", "NFD"], ...] = ("NFC", "NFD")
CODE = re.compile(r"```.*?(?:```|\Z)|`[^`\n]*`", re.DOTALL)
FILE_LIKE = re.compile(r"[~./].*|[\w/ -]+\.\w{1,4}")
PUNCTUATION = ".,;:!?)"
MOST_ATTACHMENTS = 50
MOST_ENDS = 20
LONGEST_TYPED = 2_000  # a longer text was pasted, and may have an @ for any reason


def attachments_in(
    text: str,
    folders: Sequence[Path],
    writable: Sequence[Path],
    user: User,
    tell: Callable[[Notice], object],
) -> list[Attachment]:
    """A relative name is looked for in `folders`. One that names no file stays text."""
    found: dict[Path, str] = {}
    for word in dict.fromkeys(_words(text)):
        located = (
            (Path(os.path.abspath(place)), name)
            for name in _names_starting(word)
            for spelling in _on_disk(name)
            for folder in dict.fromkeys(folders)
            if os.path.isfile(place := os.path.join(folder, os.path.expanduser(spelling)))
        )
        if first := next(located, None):
            found.setdefault(*first)
        elif len(text) < LONGEST_TYPED and FILE_LIKE.fullmatch(bare := word.rstrip(PUNCTUATION)):
            tell(Notice(text=f"There is no file {bare}, so it is not attached.", level="warning"))
    if len(found) > MOST_ATTACHMENTS:
        raise Failure(f"A message can attach at most {MOST_ATTACHMENTS} files.")
    attached = []
    for path, name in found.items():
        attached.append(Attachment.read(checked_target(path, writable, user))._replace(name=name))
        tell(Notice(text=f"Attached {name}"))
    return attached


def _on_disk(name: str) -> Iterable[str]:
    """Files have UTF-8 names even where the locale says otherwise, as under cron."""
    return dict.fromkeys([name, os.fsdecode(name.encode(errors="replace"))])


def _words(text: str) -> Iterator[str]:
    if "@" in text or "＠" in text:
        for mention in MENTION.finditer(CODE.sub(" ", text).replace("\0", " ")):
            yield mention[1] or mention[2] or mention[3].replace("\\ ", " ")


def _names_starting(word: str) -> Iterator[str]:
    """The names that the word may stand for, the longest first, as a disk may spell them."""
    ends = {it.end() for pattern in (NAME_END, SCRIPT_CHANGE) for it in re.finditer(pattern, word)}
    for end in sorted({len(word), *sorted(ends)[:MOST_ENDS]}, reverse=True):
        name = word[:end]
        yield from dict.fromkeys([name, *(unicodedata.normalize(it, name) for it in UNICODE_FORMS)])
