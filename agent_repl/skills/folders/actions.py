"""What the user can do with Agent Skills folders: look up, export, import and forget them.

`writable` are the folders that code can write in. No link that lies in one is followed.
"""

import os
from contextlib import suppress
from pathlib import Path

from agent_repl import safe_files
from agent_repl.errors import Failure
from agent_repl.sandbox.skill_roots import MANIFESTS, imported_root, skills_at
from agent_repl.skills.actions import Bundle, bundle
from agent_repl.skills.book import SkillBook
from agent_repl.skills.catalogue import Skill
from agent_repl.skills.folders import Folder, SkillFolders, describe, folder_name
from agent_repl.skills.folders.files import Snapshot
from agent_repl.user import User, confirm


def look_up(book: SkillBook, name: str) -> Skill | Folder:
    """What a name means: a skill that a cell made, or a folder."""
    try:
        skill = book.catalogue.get(name)
    except Failure:
        if folder := book.folders.find(name):
            return folder
        raise
    return (skill.address.is_from_folder and book.folders.find(name)) or skill


def made_by_cell(book: SkillBook, name: str) -> Skill:
    found = look_up(book, name)
    if isinstance(found, Folder):
        raise Failure(f"{name} is a folder, which you can edit or copy as it is: {found.path}")
    return found


def export_skill(
    book: SkillBook, name: str, given: Path, writable: list[Path], user: User, *, force: bool
) -> tuple[Bundle, Path]:
    """Write the skill's folder at or in `given`. Return what it holds, and where it is."""
    from agent_repl.skills.folders.exporting import folder_contents

    exported = bundle(book, made_by_cell(book, name).name)
    contents, name = folder_contents(exported, book.keys), folder_name(exported.skill.name)
    target = safe_files.resolve_trusted_links(
        given if given.name == name else given / name, writable
    )
    if not safe_files.holds_only(target, contents):
        raise Failure(f"{target} holds files that are not this skill's. Export to another folder.")
    real, replace = safe_files.choose_target(target, writable, user, force=force)
    safe_files.write_folder(real, contents, set(), replace=replace)
    return exported, real


def forget_folder(folders: SkillFolders, folder: Folder, user: User, *, ask: bool) -> str:
    """Distrust a workspace's folder, or delete an imported one. Return what to tell the user."""
    if folder.path in folders.in_workspace():
        folders.trust.revoke(folder.path)
        return f"{folder.name} is no longer trusted. Its files stay in {folder.path}."
    if folder.origin != "imported":
        raise Failure(f"{folder.name} is not the agent's to delete: it is in {folder.path}.")
    if ask and not confirm(user, f"Delete {folder.path}?"):
        raise Failure(f"{folder.name} is kept. --yes deletes it without asking.")
    safe_files.remove_all([folder.path])
    return f"Deleted the imported copy of {folder.name}."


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
    # A repository often has one skill in several places, for several agents.
    copies: dict[tuple[str, bytes], Path] = {}
    for path in sorted(found, key=Path.is_symlink):
        copies.setdefault((path.name, _manifest_start(path)), path)
    return list(copies.values())


def _manifest_start(folder: Path) -> bytes:
    with suppress(OSError), safe_files.opened(f"{folder}/SKILL.md", safe_files.FILE_FLAGS) as file:
        return os.read(file, 2**16)
    return b""


def import_folder(
    path: Path, home: Path, writable: list[Path], user: User, *, force: bool
) -> Folder:
    from agent_repl.skills.folders.manifest import parse_manifest

    files = Snapshot(safe_files.resolve_trusted_links(path, writable))
    name = folder_name(parse_manifest(files.manifest(), path).name)
    if not name:
        raise Failure(f"{path / 'SKILL.md'}: the name needs a letter or a digit.")
    folder = describe(name, "imported", files)
    target = imported_root(home) / name
    real, replace = safe_files.choose_target(target, writable, user, force=force)
    safe_files.write_folder(real, files.contents, files.executable, replace=replace)
    return folder._replace(path=real)
