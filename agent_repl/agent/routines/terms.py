"""What a routine's code leads to today. The user agrees to that, and a change needs a new yes."""

import ast
import builtins
import os
from contextlib import closing
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from agent_repl.agent.routines.saved import Routine
from agent_repl.errors import UsageError
from agent_repl.kernel.names import YIELDING_HELPERS, Names
from agent_repl.kernel.skills.address import ALL_NAMES, Address
from agent_repl.keys import Keys
from agent_repl.memory.values import ValueStore
from agent_repl.sandbox.helpers import IN_A_ROUTINE
from agent_repl.sandbox.repository import repository_top
from agent_repl.settings import Settings
from agent_repl.skills.catalogue import Catalogue
from agent_repl.skills.folders import SkillFolders
from agent_repl.skills.forms import addresses_in, read_form
from agent_repl.skills.index import SkillIndex, Version
from agent_repl.skills.resolver import Resolver
from agent_repl.user import Nobody

VALUE = "value "  # starts the label of a term that the routine's own runs may change


def free_names(code: str) -> tuple[list[str], list[str]]:
    """The globals that it may get from elsewhere, and those of them that it must."""
    if code.startswith("!"):
        return [], []
    try:
        names = Names(compile(code, "<routine>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, True))
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise UsageError(f"A routine's code must be Python: {error}.") from None
    free = [it for it in names.borrowed if it not in vars(builtins) and not it.startswith("__")]
    own = {*names.bound, *names.bound_later, *IN_A_ROUTINE}
    return free, [it for it in free if it not in own and "import *" not in code]


class Terms:
    """A routine's skills, paths and keys, as a new conversation in its project would find them.

    `texts` has the text of each under a label, such as `skill report`. Data that changes as it is
    used is left out, and so are shipped skills, whose sources are in `shipped`. `versions` are the
    entries that were read, and `missing` the names that mean nothing.
    """

    def __init__(self, routine: Routine, home: Path) -> None:
        settings = routine.settings
        self.versions: list[Version] = []
        self.missing: list[str] = []
        self.shipped: list[str] = []
        self._found: dict[str, set[str]] = {}
        workspace = Path(settings["workspace"])
        with closing(SkillIndex(home, settings["project"])) as index:
            values = cache(
                lambda: ValueStore(home, Settings(home=home, workspace=workspace).values_mb)
            )
            self._add_code(routine.code, Resolver(index, values), SkillFolders(home, workspace))
        self.top = repository_top(Path(os.path.realpath(workspace)), home)
        self._add(f"path {workspace}", str(self.top))
        for path in [*settings["allow_read"], *settings["allow_write"]]:
            self._add(f"path {path}", os.path.realpath(path))
        keys = Keys(home, Nobody(), project=settings["project"])
        for name in settings["allow_key"]:
            if key := keys.get(name):
                use = (
                    "handed to code" if key.in_code else f"for {', '.join(key.hosts) or 'no host'}"
                )
                self._add(f"key {name}", use + f", from {key.project}" * (not keys.may_use(key)))
        skills = {it for label in self.named("skill") for it in self._found[f"skill {label}"]}
        self.texts = {
            label: "\n\n".join(sorted(texts - skills if label.startswith(VALUE) else texts))
            for label, texts in self._found.items()
        }

    def named(self, kind: str) -> list[str]:
        return [it.partition(" ")[2] for it in self._found if it.startswith(f"{kind} ")]

    def changed_since(self, agreed: dict[str, str]) -> list[str]:
        labels = dict.fromkeys([*agreed, *self.texts])
        return [it for it in labels if agreed.get(it, "") != self.texts.get(it, "")]

    def _add(self, label: str, text: str) -> None:
        self._found.setdefault(label, set()).add(text)

    def _add_code(self, code: str, resolver: Resolver, folders: SkillFolders) -> None:
        from agent_repl.skills.standard_names import is_standard

        catalogue = Catalogue(resolver.index, folders, lambda: "")
        free, needed = free_names(code)
        pending: list[Address] = []
        for name in free:
            skill = catalogue.find(name)
            if skill and not (skill.project and (name in YIELDING_HELPERS or is_standard(name))):
                pending.append(skill.address)
            elif name in needed:
                self.missing.append(name)
        seen = set(pending)
        for address in pending:
            leads_to = self._visit(address, resolver, folders)
            pending += sorted(leads_to - seen)
            seen |= leads_to

    def _visit(self, address: Address, resolver: Resolver, folders: SkillFolders) -> set[Address]:
        if address.is_from_folder:
            if (script := folders.script(address.name)) and script.origin == "shipped":
                self.shipped.append(script.source)
            elif script:
                self._add(f"skill {address.name}", script.source)
            return set()
        if address.name == ALL_NAMES:
            return set(resolver.index.globals_of(address.scope))
        if not (version := resolver.in_force(address)):
            return set()
        self.versions.append(version)
        entry, form = version.entry, read_form(version.entry)
        if entry.skill:
            self._add(f"skill {address.name}", entry.skill.source)
        elif address.is_object and form.source:
            self._add(f"{VALUE}definitions", form.source)
        elif form.literal is not None and not form.literal.startswith(("[", "{", "set(")):
            self._add(VALUE + address.name, form.literal)
        elif form.module or form.imported:
            self._add(VALUE + address.name, "import " + ".".join(form.module[:1] + form.imported))
        own = {name: part for name, part in entry.form.items() if name not in ("makes", "with")}
        return addresses_in(replace(entry, form=own))
