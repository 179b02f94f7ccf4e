"""Where Agent Skills folders lie. Every sandbox is allowed to read them."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Literal

from agent_repl.sandbox.workspace import PACKAGE

Origin = Literal["workspace", "imported", "shipped", "user"]

AGENTS_SKILLS = ".agents/skills"
MANIFESTS = ("SKILL.md", "skill.md")
# Where a repository may keep skills: the shared place first, and then other agents' own.
_OTHER_AGENTS = ("claude", "codex", "cursor", "gemini", "github", "opencode", "windsurf")
REPOSITORY_ROOTS = (AGENTS_SKILLS, *(f".{agent}/skills" for agent in _OTHER_AGENTS), "skills")
COLLECTION_LEVELS = 6
NEVER_SEARCHED = (".git", ".hg", ".venv", ".tox", "node_modules", "site-packages", "__pycache__")


def imported_root(home: Path) -> Path:
    return home / "skills"


def readable_roots(home: Path) -> list[Path]:
    """What code must be able to read, since instructions refer to the files beside them."""
    with suppress(OSError):  # a sandbox cannot be given a folder that is made after it starts
        imported_root(home).mkdir(exist_ok=True)
    return [root for root in shared_roots(home).values() if os.path.isdir(root)]


def shared_roots(home: Path) -> dict[Origin, Path]:
    """The folders of skills that are the same in every workspace."""
    in_wheel = PACKAGE / "shipped_skills"
    return {
        "imported": imported_root(home),
        "shipped": in_wheel if in_wheel.is_dir() else PACKAGE.parent / "skills",
        "user": Path(os.path.expanduser("~"), AGENTS_SKILLS),
    }


def skills_at(folder: Path, levels: int = COLLECTION_LEVELS) -> list[Path]:
    """The folder if it is a skill, or else the skills in it. No link below it is searched."""
    if has_manifest(folder):
        return [folder]
    inner = sorted(folders_in(folder) if levels else [], key=lambda it: it.name.startswith("."))
    return [it for path in inner for it in skills_at(path, 0 if path.is_symlink() else levels - 1)]


def has_manifest(folder: Path) -> bool:
    return any(os.path.lexists(folder / name) for name in MANIFESTS)


def folders_in(root: Path) -> list[Path]:
    try:
        with os.scandir(root) as entries:
            names = [entry.name for entry in entries if os.path.isdir(entry)]
    except OSError:
        return []
    return [root / name for name in sorted(names) if name not in NEVER_SEARCHED]
