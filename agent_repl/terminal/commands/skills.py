"""`/skills` and `agent-repl skills`."""

import ast
import difflib
from argparse import Namespace
from collections import Counter
from collections.abc import Sequence
from functools import partial

from agent_repl.agent import Agent
from agent_repl.errors import Failure
from agent_repl.memory.recall import local_time
from agent_repl.skills import actions as skill_actions
from agent_repl.skills.book import SkillBook
from agent_repl.skills.catalogue import Skill
from agent_repl.skills.folders import Folder
from agent_repl.skills.folders.actions import forget_folder, look_up, made_by_cell
from agent_repl.skills.tidy import Proposal, tidy
from agent_repl.terminal.commands import skill_folders
from agent_repl.terminal.commands.arguments import Actions
from agent_repl.terminal.screen import Screen
from agent_repl.user import confirm

LISTED = 100
FOUND = 20
LONGEST_SUMMARY = 100
COLUMNS = ["skill", "calls", "from", "does"]


def run(agent: Agent, screen: Screen, words: list[str]) -> None:
    writable, mailbox = agent.session.writable_folders, agent.session.mailbox
    export = partial(skill_folders.export, writable, mailbox)
    import_ = partial(skill_folders.import_, agent.settings.home, writable, mailbox)
    actions = Actions("skills", "List, test, edit and share skills.")
    named = partial(actions.add, named=True)
    add = actions.add("list", _list, "the most used first (the default)")
    add("--all", action="store_true", help=f"not only the first {LISTED}")
    add = actions.add("search", _search, "find skills by what they do, in any words")
    add("words", nargs="+", metavar="WORD")
    named("show", _show, "print a skill's source, or a folder's instructions")
    named("history", _history, "every version, with what changed")
    add = actions.add("test", _test, "run examples and recorded calls, effects blocked")
    add("names", nargs="*", metavar="NAME", help="default: all that cells made")
    add = named("rollback", _roll_back, "make an earlier version the current one")
    add("version", nargs="?", type=int, metavar="VERSION", help="default: the one before")
    add = named("forget", _forget, "take a skill out of every conversation")
    add("--yes", action="store_true", help="do not ask before deleting an imported folder")
    add = actions.add("tidy", partial(_tidy, agent), "propose skills to merge and to retire")
    add("--yes", action="store_true", help="agree to every proposal")
    named("edit", _edit, "change a skill in $EDITOR")
    add = named("export", export, "save a skill as an Agent Skills folder")
    add("folder", nargs="?", default=".", metavar="DIR", help="where to put it (default: here)")
    add("--force", action="store_true", help="replace an earlier export without asking")
    add = actions.add("import", import_, "copy in Agent Skills folders")
    add("paths", nargs="+", metavar="PATH", help="a skill's folder, or a folder of them")
    add("--force", action="store_true", help="replace an earlier import without asking")
    add = actions.add("trust", skill_folders.trust, "load the workspace's skill folders")
    add("names", nargs="*", metavar="NAME", help="default: each one")
    add("--yes", action="store_true", help="do not show them and ask")
    arguments = actions.parse(words)
    arguments.handler(agent.session.skills, screen, arguments)


def _list(book: SkillBook, screen: Screen, arguments: Namespace) -> None:
    skills = sorted(book.catalogue.all(), key=lambda it: (it.is_scratch, -it.calls, -it.time))
    folders = list(book.folders.all())
    made = [it for it in skills if not it.address.is_from_folder]
    usable = [it for it in folders if not it.problem and book.catalogue.is_in_force(it)]
    found: list[Skill | Folder] = [*made, *usable]
    found.sort(key=lambda it: isinstance(it, Skill) and it.is_scratch)
    screen.table(COLUMNS, _rows(book, found if arguments.all else found[:LISTED]))
    if not arguments.all and len(found) > LISTED:
        screen.note(f"{len(found) - LISTED:,} more: --all lists them, and `search` finds them.")
    for folder in folders:
        if folder.problem:
            screen.warn(folder.problem)


def _search(book: SkillBook, screen: Screen, arguments: Namespace) -> None:
    if found := book.finder.search(" ".join(arguments.words), FOUND):
        screen.table(COLUMNS, _rows(book, found))
    else:
        screen.note("No skill matches.")


def _rows(book: SkillBook, found: Sequence[Skill | Folder]) -> list[list[str]]:
    skills = [
        it if isinstance(it, Skill) else it.script and book.catalogue.find(it.script.name)
        for it in found
    ]
    remarks, rows = book.outlook.remarks([it for it in skills if it]), []
    for it, skill in zip(found, skills, strict=True):
        origin, doc = (it.scope, it.doc) if isinstance(it, Skill) else (it.origin, it.description)
        summary = doc.strip().partition("\n")[0]
        if len(summary) > LONGEST_SUMMARY:
            summary = summary[: LONGEST_SUMMARY - 1] + "…"
        if not skill:
            rows.append([it.name, "", origin, summary])
            continue
        marks = [remarks.get(skill.name, ""), "[scratch]" * skill.is_scratch]
        calls = f"{skill.calls}" + f" ({skill.failures} failed)" * bool(skill.failures)
        does = " ".join(filter(None, [summary, *marks]))
        rows.append([_call(skill.name, skill.signature), calls, origin, does])
    return rows


def _call(name: str, signature: str) -> str:
    """With only the parameters' names, to leave room for the description."""
    try:
        (definition,) = ast.parse(f"def _{signature}: pass").body
    except (SyntaxError, ValueError):
        return name + signature
    parameters = [node for node in ast.walk(definition) if isinstance(node, ast.arg)]
    parameters.sort(key=lambda node: node.col_offset)
    return f"{name}({', '.join(node.arg for node in parameters)})"


def _show(book: SkillBook, screen: Screen, arguments: Namespace) -> None:
    found = look_up(book, arguments.name)
    if isinstance(found, Skill):
        screen.code(found.source)
        screen.note(
            f"From conversation {found.scope} in {found.project or 'this project'}, "
            f"{local_time(found.time)}. Calls: {found.calls}, of which {found.failures} failed."
        )
        if found.keeps_failing:
            screen.warn(f"It keeps failing: {found.keeps_failing}")
        return
    script = found.script if found.script and found.script.name == arguments.name else None
    if not script or found.name == arguments.name:
        screen.code(book.keys.mask(book.folders.instructions(found)), "markdown")
    if script:
        screen.code(book.keys.mask(script.source))


def _history(book: SkillBook, screen: Screen, arguments: Namespace) -> None:
    versions = book.catalogue.history(arguments.name)
    if not versions:
        made_by_cell(book, arguments.name)
    before = ""
    for number, version in enumerate(versions, start=1):
        screen.note(f"Version {number}, {local_time(version.time)}, conversation {version.scope}")
        if not before:
            screen.code(version.source)
        elif before == version.source:
            screen.say("The same source.")
        else:
            screen.code(_difference(before, version.source), "diff")
        before = version.source


def _difference(before: str, after: str) -> str:
    _, _, *hunks = difflib.unified_diff(before.split("\n"), after.split("\n"), lineterm="")
    return "\n".join(hunks)


def _test(book: SkillBook, screen: Screen, arguments: Namespace) -> None:
    names = arguments.names or [
        skill.name for skill in book.catalogue.all() if not skill.address.is_from_folder
    ]
    failing = []
    for name in names:
        try:
            outcomes = skill_actions.run_tests(book, name)
        except Failure as error:
            if len(names) == 1:
                raise
            screen.warn(f"{name}: {error}")
            failing.append(name)
            continue
        counts = Counter(outcome.status for outcome in outcomes)
        tally = ", ".join(f"{count} {status}" for status, count in counts.items())
        screen.say(f"{name}: {tally or 'no examples or recorded calls'}")
        for outcome in outcomes:
            if outcome.status == "changed":
                screen.say(f"  {outcome.example}: expected {outcome.expected}, got {outcome.got}")
            elif outcome.status == "skipped":
                screen.note(f"  {outcome.example}: skipped: {outcome.got}")
        failing += [name] * ("changed" in counts)
    if failing:
        raise Failure(f"Failed: {', '.join(failing)}.")
    if not names:
        screen.note("No cell has made a skill yet.")


def _roll_back(book: SkillBook, screen: Screen, arguments: Namespace) -> None:
    skill = skill_actions.roll_back(book, arguments.name, arguments.version)
    screen.say(f"{skill.name} is now:")
    screen.code(skill.source)


def _forget(book: SkillBook, screen: Screen, arguments: Namespace) -> None:
    found = look_up(book, arguments.name)
    if isinstance(found, Skill):
        skill_actions.forget(book, found.name)
        screen.say(f"Forgot {found.name}. `skills rollback {found.name}` brings it back.")
    else:
        screen.say(forget_folder(book.folders, found, screen, ask=not arguments.yes))


def _tidy(agent: Agent, book: SkillBook, screen: Screen, arguments: Namespace) -> None:
    declined = []

    def agree(proposal: Proposal) -> bool:
        names = ", ".join(it.name for it in proposal.retired)
        if kept := proposal.kept:
            change = f"Merge {names} into {kept.name}"
            screen.code(f"{proposal.retired[0].source}\n\n{kept.source}")
        else:
            change = f"Retire {names}"
        screen.say(f"{change}. {proposal.reason}")
        question = "Merge them?" if kept else "Retire them?" if "," in names else "Retire it?"
        agreed = bool(arguments.yes or confirm(screen, question))
        declined.extend([proposal] * (not agreed))
        return agreed

    done = tidy(book, agent.routines.users(), agree, screen.note)
    if retired := [it.name for proposal in done for it in proposal.retired]:
        screen.say(f"Retired {', '.join(retired)}. `skills rollback NAME` brings one back.")
    elif declined:
        screen.note("Nothing was changed." + " --yes agrees to all." * (not screen.interactive))
    else:
        screen.note("Nothing to tidy.")


def _edit(book: SkillBook, screen: Screen, arguments: Namespace) -> None:
    skill = made_by_cell(book, arguments.name)
    source = skill.source + "\n"
    while True:
        source = book.keys.admit(screen.edit(source), is_code=True).code
        if source.strip() in ("", skill.source.strip()):
            screen.note(f"{skill.name} is unchanged.")
            return
        try:
            notes = skill_actions.redefine(book, skill.name, source)
            break
        except Failure as error:
            if not confirm(screen, "Edit it again?", str(error)):
                screen.code(source)  # or the user's work would be lost
                raise
    screen.say(f"Saved {skill.name}.")
    for note in notes:
        screen.warn(note)
