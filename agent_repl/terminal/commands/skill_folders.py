"""The actions of `/skills` that deal in Agent Skills folders."""

from argparse import Namespace
from pathlib import Path

from agent_repl.errors import Failure, UsageError
from agent_repl.sandbox.skill_roots import AGENTS_SKILLS
from agent_repl.skills.book import SkillBook
from agent_repl.skills.catalogue import Skill
from agent_repl.skills.folders import Folder, actions, describe, folder_name
from agent_repl.skills.folders.files import Snapshot
from agent_repl.terminal.screen import Screen
from agent_repl.user import User, confirm

MOST_DATA_SHOWN = 20
DATA_WIDTH = 100


def export(
    writable: list[Path], user: User, book: SkillBook, screen: Screen, arguments: Namespace
) -> None:
    from agent_repl.skills.folders.exporting import data_in

    bundle, real = actions.export_skill(
        book,
        arguments.name,
        Path(arguments.folder),
        writable,
        user,
        force=arguments.force,
    )
    screen.say(f"Exported {bundle.skill.name} to {real}")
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


def import_(
    home: Path,
    writable: list[Path],
    user: User,
    book: SkillBook,
    screen: Screen,
    arguments: Namespace,
) -> None:
    problems = []
    named = map(Path, arguments.paths)
    for path in [it for given in named for it in actions.skill_folders_at(given, writable)]:
        try:
            folder = actions.import_folder(path, home, writable, user, force=arguments.force)
        except Failure as error:
            problems.append(str(error))
            continue
        _announce(book, screen, "Imported", folder)
    if problems:
        raise Failure("\n".join(problems))


def trust(book: SkillBook, screen: Screen, arguments: Namespace) -> None:
    present = {path.name: path for path in book.folders.in_workspace()}
    wanted = [name if name in present else folder_name(name) for name in arguments.names]
    if not present or set(wanted) - set(present):
        missing = ", ".join(sorted(set(wanted) - set(present))) or "skill"
        raise Failure(f"There is no {missing} in the workspace's {AGENTS_SKILLS} or the like.")
    if not (arguments.yes or screen.interactive):
        raise UsageError(f"Read {', '.join(wanted or present)} first, then add --yes.")
    trusted = book.folders.trust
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
        elif arguments.yes or _user_trusts(book, screen, folder, files):
            trusted.grant(present[name], files)
            _announce(book, screen, "Trusted", folder)
    if problems:
        raise Failure("\n".join(problems))


def _user_trusts(book: SkillBook, screen: Screen, folder: Folder, files: Snapshot) -> bool:
    screen.note(f"{folder.path} holds: {', '.join(files.contents)}")
    screen.code(book.keys.mask(files.manifest()), "markdown")
    if folder.script:
        screen.code(book.keys.mask(folder.script.source))
    return confirm(screen, f"Trust {folder.name} as it is now?")


def _announce(book: SkillBook, screen: Screen, verb: str, folder: Folder) -> None:
    if not folder.script:
        screen.say(f"{verb} {folder.name}, as instructions.")
        return
    name = folder.script.name
    screen.say(f"{verb} {name}{folder.script.signature}")
    if packages := folder.script.packages:
        screen.note(f"It needs: {', '.join(packages)}.")
    if isinstance(actions.look_up(book, name), Skill):
        screen.warn(f"A cell made its own {name}, which wins until `skills forget {name}`.")
