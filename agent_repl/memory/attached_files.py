"""Keeps copies of attached files where a project's code can read them, but not change them."""

import os
import shutil
from pathlib import Path

from agent_repl.attachments import ATTACHMENT_LIMIT, Attachment
from agent_repl.errors import Failure
from agent_repl.memory.store import new_id

COPY_LIMIT = 2**30
LONGEST_NAME = 200


def too_large(name: str) -> Failure:
    return Failure(
        f"{name} is over the limit of {COPY_LIMIT >> 30} GB for a copy. "
        "Put it in the workspace, or let code read it with --allow-read."
    )


def save_copy(folder: Path, attachment: Attachment) -> Path:
    """The copy keeps the file's name, since libraries go by its ending."""
    name, data, source = attachment
    plain_name = os.path.basename(name).encode(errors="replace")[-LONGEST_NAME:]
    plain_name = plain_name.replace(b"\0", b"").lstrip(b".") or b"file"
    path = folder / new_id() / plain_name.decode(errors="ignore")
    try:
        if source and source.stat().st_size > COPY_LIMIT:
            raise too_large(name)
        path.parent.mkdir(parents=True)
        if source and len(data) > ATTACHMENT_LIMIT:
            shutil.copyfile(source, path)
        else:
            path.write_bytes(data)
    except OSError as error:
        shutil.rmtree(path.parent, ignore_errors=True)
        raise Failure(f"Cannot copy {name} to {folder}: {error.strerror}.") from None
    return path
