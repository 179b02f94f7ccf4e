"""Copies Agent Skills folders into the home.

`writable` are the folders that code can write in. No link that lies in one is followed.
"""

import os
from pathlib import Path

from agent_repl import safe_files
from agent_repl.errors import Failure
from agent_repl.sandbox.skill_roots import MANIFESTS, imported_root, skills_at
from agent_repl.skills.folders import Folder, describe, folder_name
from agent_repl.skills.folders.files import Snapshot
from agent_repl.skills.folders.manifest import parse_manifest
from agent_repl.user import User


def skill_folders_at(given: Path, writable: list[Path]) -> list[Path]:
    """`given` is a skill's folder, its SKILL.md, or a collection of skills."""
    real = safe_files.resolve_trusted_links(
        given.parent if given.name in MANIFESTS else given, writable
    )
    if not os.path.isdir(real):
        raise Failure(f"{given} is not a folder.")
    found = skills_at(real)
    if not found:
        raise Failure(f"Neither {given} nor a folder in it has a SKILL.md.")
    return found


def import_folder(
    path: Path, home: Path, writable: list[Path], user: User, *, force: bool
) -> Folder:
    files = Snapshot(safe_files.resolve_trusted_links(path, writable))
    name = folder_name(parse_manifest(files.manifest(), path).name)
    if not name:
        raise Failure(f"{path / 'SKILL.md'}: the name needs a letter or a digit.")
    folder = describe(name, "imported", files)
    target = imported_root(home) / name
    real, replace = safe_files.choose_target(target, writable, user, force=force)
    safe_files.write_folder(real, files.contents, files.executable, replace=replace)
    return folder._replace(path=real)
