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
KEY_MAKERS = frozenset(["generate_key", "generate_private_key", "generate_parameters"])
# Code that names none of these does not do so itself.
NAMES = SOURCES | {*DRAWING_MODULES, "time_ns", "randint", "choice", "uuid4", "token_hex"}
NAMES |= {*KEY_MAKERS, "generate"}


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
        if frame and event in ("call", "c_call"):
            name = function.__qualname__ if function else frame.f_code.co_qualname
            is_key = name.rpartition(".")[2] in KEY_MAKERS or name.endswith("Key.generate")
            caller = frame if function else frame.f_back
            self.was_drawn |= (
                is_key and _is_users(caller) and bool(function or not _is_users(frame))
            )
        if event == "c_call" and function.__name__.removesuffix("_ns") in SOURCES:
            while frame and frame.f_globals.get("__name__") in DRAWING_MODULES:
                frame = frame.f_back
            self.was_drawn |= _is_users(frame)


def _is_users(frame: FrameType | None) -> bool:
    return bool(frame and frame.f_globals.get("__name__") == "__main__")
