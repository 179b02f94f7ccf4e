"""Turns a cell's value, figures and pictures into what the host can show."""

from __future__ import annotations

import io
import os
import sys
from contextlib import nullcontext

from agent_repl.kernel.channel import call_host

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

TABLE_OPTIONS = {
    "display.width": 78,
    "display.max_columns": 60,
    "display.unicode.east_asian_width": True,
}
FIGURES_PER_CELL = 8
LONGEST_TEXT = 2**21


def show(picture: Any) -> None:
    """Show a picture to the user and to you: a path, bytes, a PIL image or a Matplotlib figure."""
    import binascii

    data = _picture_bytes(picture)
    if data is None:
        raise TypeError(f"show() cannot make a picture of a {type(picture).__name__}.")
    call_host("_picture", binascii.b2a_base64(data, newline=False).decode())


def present(value: Any) -> str | None:
    """The text for a cell's last value. A picture is shown as well."""
    if value is None:
        return None
    if not isinstance(value, type) and (_is_figure(value) or hasattr(type(value), "_repr_png_")):
        show(value)
    return repr(value)


def adapt_pandas(pandas: Any) -> None:
    """Have tables wrap instead of hiding columns, wherever a cell has not chosen otherwise."""
    if not hasattr(pandas, "option_context"):  # a module of the user's own
        return
    defaults = {name: pandas.get_option(name) for name in TABLE_OPTIONS}

    def wrapping(usual: Callable[[Any], str]) -> Callable[[Any], str]:
        def __repr__(table: Any) -> str:
            unset = (
                it for it in TABLE_OPTIONS.items() if pandas.get_option(it[0]) == defaults[it[0]]
            )
            options = sum(unset, ())
            with pandas.option_context(*options) if options else nullcontext():
                return usual(table)

        return __repr__

    for kind in (pandas.DataFrame, pandas.Series):
        kind.__repr__ = wrapping(kind.__repr__)


def fitted(part: str, text: str | None) -> dict[str, object]:
    """A part of a reply. A text that is too long to send loses its middle, and says how much."""
    if text is None or len(text) <= LONGEST_TEXT:
        return {part: text}
    half = LONGEST_TEXT // 2
    sent = f"{text[:half]}\n[{len(text) - LONGEST_TEXT:,} characters cut]\n{text[-half:]}"
    return {part: sent, f"{part}_unsent": len(text) - len(sent)}


def show_open_figures() -> None:
    """Show each pyplot figure once, as a notebook does at the end of a cell."""
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        figures = [pyplot.figure(number) for number in pyplot.get_fignums()]
        pyplot.close("all")
        for figure in figures[:FIGURES_PER_CELL]:
            show(figure)


def _is_figure(value: object) -> bool:
    figures = sys.modules.get("matplotlib.figure")
    return figures is not None and isinstance(value, figures.Figure)


def _picture_bytes(picture: Any) -> bytes | None:
    if isinstance(picture, bytes):
        return picture
    if isinstance(picture, str | os.PathLike):
        with open(picture, "rb") as file:
            return file.read()
    if _is_figure(picture):
        buffer = io.BytesIO()
        picture.savefig(buffer, format="png", bbox_inches="tight")
        return buffer.getvalue()
    png = picture._repr_png_() if hasattr(picture, "_repr_png_") else None
    return png if isinstance(png, bytes) else None
