"""The kinds of sandbox: which are tried, and what each has to tell the user."""

import sys

from agent_repl.sandbox.workspace import in_image
from agent_repl.settings import Settings

ANNOUNCEMENTS = {
    "container": (
        "Using the last-resort sandbox, container: the agent checks each file that code opens, "
        "which is slower than Landlock."
    ),
    "restricted": (
        "No operating-system sandbox is in force (--sandbox restricted). "
        "Read each cell before you approve it."
    ),
}
_WATCHED = "A change to .git/hooks and the like is caught after the cell, not prevented."
_HELD = "A change to .git/hooks and the like waits for your yes."
_REACH = "Any program reaches allowed hosts."
NOTES = {
    "bubblewrap": [_HELD, _REACH],
    "landlock": [_HELD, _REACH],
    "container": [ANNOUNCEMENTS["container"], _HELD, _REACH],
    "seatbelt": [
        ".git/hooks and the like are read-only. Only Python code reaches allowed hosts.",
        "Memory is not capped, and a process that detaches itself can outlive the agent.",
    ],
    "restricted": [ANNOUNCEMENTS["restricted"], _WATCHED],
}
WITH_RECORD = ("bubblewrap", "landlock", "container")


def candidates(settings: Settings) -> list[str]:
    """The kinds to try, best first."""
    if settings.sandbox != "auto":
        return [settings.sandbox]
    if sys.platform == "darwin":
        return ["seatbelt"]
    return ["landlock", "container"] if in_image() else ["bubblewrap", "landlock"]


def explain_failure(settings: Settings, problems: dict[str, str]) -> str:
    if settings.sandbox != "auto":
        return f"The {settings.sandbox} sandbox does not start: {problems[settings.sandbox]}"
    remedy = "Install bubblewrap, or choose" if "bubblewrap" in problems else "You can choose"
    return "\n".join(
        [
            "No sandbox starts here, so no code was run.",
            *(f"- {kind}: {why}" for kind, why in problems.items()),
            f"{remedy} --sandbox restricted, which allows less Python and asks before each cell.",
        ]
    )
