"""Scales and converts a picture to what every provider takes.

The strictest limits are Anthropic's 2,000 pixels, once a request has many pictures, and xAI's
choice of PNG and JPEG. Larger pictures would only be scaled down by the provider.
"""

import binascii
import io
import warnings
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from PIL import Image

LONGEST_SIDE = 2_000
MOST_BYTES = 1_500_000  # so that a request of 32 MB holds a cell's 16 pictures
JPEG_QUALITIES = (85, 60, 30)
MOST_SUSPECTS = 8


class Picture(NamedTuple):
    """A picture as it is sent."""

    media_type: str
    base64: str

    @property
    def url(self) -> str:
        return f"data:{self.media_type};base64,{self.base64}"


@lru_cache(32)
def fitted(path: str, media_type: str) -> Picture | None:
    """None for a file that is gone, or that must be converted and cannot be."""
    from PIL import Image

    try:
        data = Path(path).read_bytes()
    except OSError:
        return None
    fits = media_type in ("image/png", "image/jpeg") and len(data) <= MOST_BYTES
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(io.BytesIO(data)) as image:
            if not fits or max(image.size) > LONGEST_SIDE:
                fits = False
                media_type, data = _converted(image)
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError):
        if not fits:  # of the others, the provider is the judge
            return None
    return Picture(media_type, binascii.b2a_base64(data, newline=False).decode())


def pictures_to_leave_out(
    held: list[str], refused: set[str], *, oldest: bool
) -> Iterator[set[str]]:
    """The sets of paths to try a refused request without, of which the last is all of them.

    If there are too many, ever more of the `oldest` go. Any other refusal does not say which
    picture is at fault, so each of the latest is tried.
    """
    suspects = [path for path in dict.fromkeys(reversed(held)) if path not in refused]
    if oldest:
        halvings = range(1, len(suspects).bit_length())
        yield from ({*refused, *suspects[len(suspects) >> it :]} for it in halvings)
    elif len(suspects) > 1:
        yield from ({*refused, path} for path in suspects[:MOST_SUSPECTS])
    if suspects:
        yield {*refused, *suspects}


def _converted(image: "Image.Image") -> tuple[str, bytes]:
    """PNG keeps text sharp, so JPEG is only for a photograph or what is otherwise too large."""
    from PIL import Image, ImageOps

    is_photograph = image.format == "JPEG"
    image.draft("RGB", (LONGEST_SIDE, LONGEST_SIDE))
    scaled = ImageOps.exif_transpose(image).convert("RGBA")
    scaled.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    flat = Image.new("RGB", scaled.size, "white")
    flat.paste(scaled, mask=scaled)
    forms = [("png", 0)] * (not is_photograph) + [("jpeg", it) for it in JPEG_QUALITIES]
    for kind, quality in forms:
        flat.save(saved := io.BytesIO(), kind, quality=quality, compress_level=3)
        if saved.tell() <= MOST_BYTES:
            return f"image/{kind}", saved.getvalue()
    raise ValueError("It is too large at every quality.")
