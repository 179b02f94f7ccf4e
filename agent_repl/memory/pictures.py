"""Keeps the pictures that cells show and users attach, beside their conversation."""

from pathlib import Path

from agent_repl.errors import Failure
from agent_repl.events import Image

PICTURE_LIMIT = 20 * 2**20
SIGNATURES = {b"\x89PNG\r\n": "png", b"\xff\xd8\xff": "jpeg", b"GIF87a": "gif", b"GIF89a": "gif"}


def picture_format(data: bytes) -> str | None:
    if data[:4] == b"RIFF" and data[8:12] == b"WEBP":
        return "webp"
    return next((name for start, name in SIGNATURES.items() if data.startswith(start)), None)


def pictures_folder(home: Path, conversation: str) -> Path:
    return home / "pictures" / conversation


def save_picture(folder: Path, data: bytes) -> Image:
    import hashlib

    kind = picture_format(data)
    if kind is None:
        raise Failure("That is not a PNG, JPEG, GIF or WebP picture.")
    if len(data) > PICTURE_LIMIT:
        raise Failure(f"That picture is over the limit of {PICTURE_LIMIT >> 20} MB.")
    path = folder / f"{hashlib.sha256(data).hexdigest()[:12]}.{kind}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    except OSError as error:
        raise Failure(f"Cannot save {path}: {error.strerror}.") from None
    return Image(str(path), f"image/{kind}")
