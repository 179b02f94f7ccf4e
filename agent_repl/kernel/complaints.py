"""Keeps the end of what programs wrote to a captured stderr, which a cell may never print.

The host looks there for signs of the sandbox's walls.
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

KEPT_CHARACTERS = 2000
KEPT_PROGRAMS = 10

_heard: list[str] = []


def listen(subprocess: Any) -> None:
    from functools import wraps

    communicate = subprocess.Popen.communicate

    @wraps(communicate)
    def listening(self: Any, *args: Any, **kwargs: Any) -> Any:
        output, errors = communicate(self, *args, **kwargs)
        if said := errors or (self.returncode and output):
            end = said[-KEPT_CHARACTERS:]
            _heard.append(end if isinstance(end, str) else end.decode(errors="replace"))
            del _heard[:-KEPT_PROGRAMS]
        return output, errors

    subprocess.Popen.communicate = listening


def take() -> dict[str, str]:
    """The part of a cell's reply."""
    heard, _heard[:] = "\n".join(_heard), []
    return {"complaints": heard} if heard else {}
