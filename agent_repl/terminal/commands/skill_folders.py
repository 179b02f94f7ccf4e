"""The actions of `/skills` that deal in Agent Skills folders."""

from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from agent_repl import safe_files
from agent_repl.errors import Failure, UsageError
from agent_repl.sandbox.skill_roots import AGENTS_SKILLS
from agent_repl.skills import actions as skill_actions
from agent_repl.skills.catalogue import Skill
from agent_repl.skills.folders import Folder, describe, folder_name
from agent_repl.skills.folders.files import Snapshot
from agent_repl.skills.folders.trust import Trust
from agent_repl.user import confirm

if TYPE_CHECKING:
    from agent_repl.agent.session import Session
    from agent_repl.terminal.screen import Screen

MOST_DATA_SHOWN = 20
DATA_WIDTH = 100


def in_folder(skill: Skill) -> bool:
    return skill.address.is_from_folder


def look_up(session: "Session", name: str) -> Skill | Folder:
    try:
        skill = session.skills.catalogue.get(name)
    except Failure:
        if folder := session.skills.folders.find(name):
            return folder
        raise
    return (in_folder(skill) and session.skills.folders.find(name)) or skill


def made_by_cell(session: "Session", name: str) -> Skill:
    found = look_up(session, name)
    if isinstance(found, Folder):
        raise Failure(f"{name} is a folder, which you can edit or copy as it is: {found.path}")
    return found


def export(session: "Session", screen: "Screen", arguments: Namespace) -> None:
    from agent_repl.skills.folders.exporting import data_in, folder_contents

    skill = made_by_cell(session, arguments.name)
    bundle = skill_actions.bundle(session.skills, skill.name)
    contents = folder_contents(bundle, session.keys)
    given, name = Path(arguments.folder), folder_name(skill.name)
    target = safe_files.resolve_trusted_links(
        given if given.name == name else given / name, session.writable_folders
    )
    if not safe_files.holds_only(target, contents):
        raise Failure(f"{target} holds files that are not this skill's. Export to another folder.")
    real, replace = safe_files.choose_target(
        target, session.writable_folders, session.mailbox, force=arguments.force
    )
    safe_files.write_folder(real, contents, set(), replace=replace)
    screen.say(f"Exported {skill.name} to {real}")
    if bundle.left_out:
        screen.say("It does not repeat these. If it relies on one, move that into the skill:")
        for statement in bundle.left_out[:MOST_DATA_SHOWN]:
            screen.say(f"  {' '.join(statement.split())[:DATA_WIDTH]}")
    if data := data_in(bundle):
        screen.say("It carries this data, as it is now. Check it before you share the folder:")
        for statement in data[:MOST_DATA_SHOWN]:
            rest = f"… ({len(statement):,} characters)" * (len(statement) > DATA_WIDTH)
            screen.say(f"  {' '.join(statement[:DATA_WIDTH].split())}{rest}")
        if rest_count := len(data[MOST_DATA_SHOWN:]):
            screen.say(f"  and {rest_count:,} shorter statement(s)")


def import_(session: "Session", screen: "Screen", arguments: Namespace) -> None:
    from agent_repl.skills.folders.importing import import_folder, skill_folders_at

    problems, home, writable = [], session.settings.home, session.writable_folders
    for path in [it for given in arguments.paths for it in skill_folders_at(Path(given), writable)]:
        try:
            folder = import_folder(path, home, writable, session.mailbox, force=arguments.force)
        except Failure as error:
            problems.append(str(error))
            continue
        _announce(session, screen, "Imported", folder)
    if problems:
        raise Failure("\n".join(problems))


def trust(session: "Session", screen: "Screen", arguments: Namespace) -> None:
    present = {path.name: path for path in session.skills.folders.in_workspace()}
    wanted = [name if name in present else folder_name(name) for name in arguments.names]
    if not present or set(wanted) - set(present):
        missing = ", ".join(sorted(set(wanted) - set(present))) or "skill"
        raise Failure(f"There is no {missing} in {session.workspace / AGENTS_SKILLS}.")
    if not (arguments.yes or screen.interactive):
        raise UsageError(f"Read {', '.join(wanted or present)} first, then add --yes.")
    trusted = Trust(session.settings.home, session.workspace)
    problems = []
    for name in wanted or present:
        try:
            files = trusted.look(present[name])
            folder = describe(name, "workspace", files)
        except Failure as error:
            problems.append(str(error))
            continue
        if trusted.holds(present[name], files):
            screen.note(f"{name} is trusted already.")
        elif arguments.yes or _user_trusts(session, screen, folder, files):
            trusted.grant(present[name], files)
            _announce(session, screen, "Trusted", folder)
    if problems:
        raise Failure("\n".join(problems))


def forget(session: "Session", screen: "Screen", folder: Folder, *, ask: bool) -> None:
    if folder.path in session.skills.folders.in_workspace():
        Trust(session.settings.home, session.workspace).revoke(folder.path)
        screen.say(f"{folder.name} is no longer trusted. Its files stay in {folder.path}.")
    elif folder.origin != "imported":
        raise Failure(f"{folder.name} is not the agent's to delete: it is in {folder.path}.")
    elif ask and not confirm(screen, f"Delete {folder.path}?"):
        raise Failure(f"{folder.name} is kept. --yes deletes it without asking.")
    else:
        safe_files.remove_all([folder.path])
        screen.say(f"Deleted the imported copy of {folder.name}.")


def _user_trusts(session: "Session", screen: "Screen", folder: Folder, files: Snapshot) -> bool:
    screen.note(f"{folder.path} holds: {', '.join(files.contents)}")
    screen.code(session.keys.mask(files.manifest()), "markdown")
    if folder.script:
        screen.code(session.keys.mask(folder.script.source))
    return confirm(screen, f"Trust {folder.name} as it is now?")


def _announce(session: "Session", screen: "Screen", verb: str, folder: Folder) -> None:
    if not folder.script:
        screen.say(f"{verb} {folder.name}, as instructions.")
        return
    name = folder.script.name
    screen.say(f"{verb} {name}{folder.script.signature}")
    if packages := folder.script.packages:
        screen.note(f"It needs: {', '.join(packages)}.")
    if isinstance(look_up(session, name), Skill):
        screen.warn(f"A cell made its own {name}, which wins until `skills forget {name}`.")
