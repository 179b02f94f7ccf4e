"""Chooses the folder that code works in."""

import os
import re
import sys
from pathlib import Path

from msgspec.structs import replace

from agent_repl.errors import Failure, UsageError
from agent_repl.remembered import Remembered
from agent_repl.settings import Settings

PACKAGE = Path(__file__).resolve().parent.parent
IMAGE_VARIABLE = "AGENT_REPL_IMAGE"
SIGNS_OF_A_HOME = (".ssh", ".bash_history", ".zsh_history")
SETTING_FOR_TOPIC = {"read": "allow_read", "write": "allow_write", "get": "env"}
UNNAMED_VOLUME = r"/[0-9a-f]{64}/_data(/|$)"


def in_image() -> bool:
    """Whether this is the project's own container image, whose Dockerfile sets the variable."""
    return bool(os.environ.get(IMAGE_VARIABLE))


def packages_folder(home: Path) -> Path:
    """Where this Python's packages go. Wheels for one version do not work in another."""
    return home / "packages" / f"{sys.implementation.cache_tag}{sys.abiflags}"


def libraries() -> list[str]:
    """Where the agent's own dependencies are installed."""
    return [path for path in sys.path if path.endswith(("site-packages", "dist-packages"))]


def choose_workspace(settings: Settings) -> tuple[Path, str | None]:
    """Return the workspace and, if it is a private one, a sentence that says why."""
    wanted = settings.workspace.resolve()
    if not os.path.isdir(wanted):
        raise UsageError(f"The workspace {wanted} is not a folder.")
    private = settings.home / "workspace"
    if wanted == private or not (risk := handed_over(wanted, settings.home)):
        return wanted, None
    try:
        private.mkdir(exist_ok=True)
    except OSError as error:
        raise Failure(f"Cannot make the workspace {private}: {error.strerror}.") from None
    return private, (
        f"Working in {wanted} would hand {risk} to code, so it works in {private}. "
        "--workspace DIR chooses another folder."
    )


def handed_over(folder: Path, home: Path) -> str | None:
    """What code must not change, but could if it might write in this folder."""
    is_mounted_home = in_image() and any(os.path.exists(folder / name) for name in SIGNS_OF_A_HOME)
    if is_mounted_home or Path(os.path.realpath(os.path.expanduser("~"))).is_relative_to(folder):
        return "your whole home folder"
    if _overlap(folder, home):
        return "the agent's keys and transcripts"
    code = [str(PACKAGE), os.path.dirname(os.__file__), *libraries()]
    holds_program = Path(os.path.realpath(os.path.dirname(sys.executable))).is_relative_to(folder)
    if holds_program or any(_overlap(folder, Path(os.path.realpath(path))) for path in code):
        return "the agent's own code"
    return None


def folder_identity(settings: Settings) -> str:
    """What tells this project's conversations from another's."""
    folder = settings.workspace.resolve()
    name = settings.project or (in_image() and _mounted_from(folder)) or str(folder)
    return name.encode(errors="backslashreplace").decode()  # a path need not be UTF-8


def with_remembered(settings: Settings) -> Settings:
    """The settings, with the paths and variables that the user has allowed this project."""
    remembered = Remembered(settings.home, folder_identity(settings), sealed=settings.sealed)
    lists: dict[str, tuple[object, ...]] = {}
    for topic, value, _always in remembered.listing():
        name = SETTING_FOR_TOPIC.get(topic)
        if name == "env":  # the later of two entries wins
            lists[name] = (value, *lists.get(name, settings.env))
        elif name and os.path.exists(value):
            lists[name] = (*lists.get(name, getattr(settings, name)), Path(value))
    return replace(settings, **{name: tuple(dict.fromkeys(it)) for name, it in lists.items()})


def _overlap(one: Path, other: Path) -> bool:
    return one.is_relative_to(other) or other.is_relative_to(one)


def _mounted_from(folder: Path) -> str | None:
    """Every project is mounted at one path, but the mount table knows where it came from."""
    origin = None
    table = Path("/proc/self/mountinfo").read_bytes()
    for line in table.splitlines():
        root, point = (_unescaped(field) for field in line.split(b" ")[3:5])
        if point != "/" and folder.is_relative_to(point):
            origin = str(root / folder.relative_to(point))
    return None if re.search(UNNAMED_VOLUME, origin or "") else origin  # new at every run


def _unescaped(field: bytes) -> str:
    return field.decode("unicode_escape").encode("latin-1").decode(errors="replace")
