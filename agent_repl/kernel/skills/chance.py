"""Notices when the user's code draws on the clock or on chance, and so would differ next time."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

_CLOCKS = "time monotonic perf_counter now utcnow today localtime gmtime ctime"
SOURCES = frozenset([*_CLOCKS.split(), "random", "getrandbits", "urandom"])
DRAWING_MODULES = ("random", "uuid", "secrets")
# Code that names none of these does not do so itself.
NAMES = SOURCES | {*DRAWING_MODULES, "time_ns", "randint", "choice", "uuid4", "token_hex"}


class Chance:
    """Profiles the code inside it, which makes that slower. `was_drawn` has the finding."""

    def __init__(self, *, enabled: bool = True) -> None:
        self.was_drawn = False
        self._enabled = enabled

    def __enter__(self) -> Chance:
        self._profiler = sys.getprofile()
        sys.setprofile(self._see_call if self._enabled else None)
        return self

    def __exit__(self, *_error: object) -> None:
        sys.setprofile(self._profiler)

    def _see_call(self, frame: FrameType | None, event: str, function: Any) -> None:
        if event == "c_call" and function.__name__.removesuffix("_ns") in SOURCES:
            while frame and frame.f_globals.get("__name__") in DRAWING_MODULES:
                frame = frame.f_back
            self.was_drawn |= bool(frame and frame.f_globals.get("__name__") == "__main__")
