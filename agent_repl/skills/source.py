"""Writes out a skill with the imports, constants and private helpers that it uses."""

import ast

from agent_repl.kernel.skills.address import Address
from agent_repl.memory.skill_records import Entry
from agent_repl.skills.catalogue import Skill
from agent_repl.skills.forms import read_form
from agent_repl.skills.resolver import Resolver

MOST_NAMES = 60


def source_in_context(skill: Skill, resolver: Resolver) -> tuple[str, list[Address]]:
    """Also return the addresses of the definitions in it."""
    imports: dict[str, None] = {}
    lines: list[str] = []
    helpers: dict[Address, str] = {}
    pending = [skill.address]
    for address in pending:
        for used in _globals_used(address, resolver):
            version = (
                None if used in pending or len(pending) > MOST_NAMES else resolver.in_force(used)
            )
            if version is None or version.entry.gone:
                continue
            entry, name = version.entry, used.name
            if statement := _import_statement(entry):
                imports[statement] = None
            elif entry.skill or entry.link:
                lines.append(f"# {name} is a skill")
            elif (literal := read_form(entry).literal) is not None:
                lines.append(f"{name} = {literal}")
            elif definition := _definition(entry, resolver):
                helpers[used] = definition
                pending.append(used)
            else:
                made_by = " ".join(read_form(entry).source.split())
                state = entry.problem or "is kept as it last was" + f", from: {made_by}" * bool(
                    made_by
                )
                lines.append(f"# {name} {state}")
    if skill.project:
        lines.insert(0, f"# From another project ({skill.project}). Defining it here makes a copy.")
    head = "\n".join([*imports, *dict.fromkeys(lines)])
    parts = [head, *reversed(helpers.values()), skill.source]
    return "\n\n".join(filter(None, parts)), [skill.address, *helpers]


def _globals_used(address: Address, resolver: Resolver) -> list[Address]:
    """By its code, and by the statement that defined it."""
    found: dict[Address, None] = {}
    pending = [address]
    for place in pending:
        if version := resolver.in_force(place):
            entry = version.entry
            inputs = [Address(it.at) for it in read_form(entry).inputs]
            found |= dict.fromkeys([*map(Address, entry.uses), *inputs])
            pending += [it for it in map(Address, entry.needs) if not inputs and it not in pending]
    return [it for it in found if it.scope == address.scope and not it.is_object]


def _import_statement(entry: Entry) -> str | None:
    form, name = read_form(entry), entry.place.name
    if form.module:
        module, *submodules = form.module
        own = f"import {module}" + f" as {name}" * (name != module)
        return "\n".join(
            [own][: name != module or not submodules] + [f"import {it}" for it in submodules]
        )
    if len(form.imported) == 2 and "." not in form.imported[1]:
        module, member = form.imported
        return f"from {module} import {member}" + f" as {name}" * (name != member)
    return None


def _definition(entry: Entry, resolver: Resolver) -> str | None:
    """The statement that defined a private function or class."""
    made = (
        resolver.in_force(Address(entry.needs[0]))
        if "object" in entry.form and entry.needs
        else None
    )
    step = made and read_form(made.entry).step
    maker = resolver.in_force(Address(step.at)) if step else made
    source = read_form(maker.entry).source if maker else ""
    try:
        names = [getattr(node, "name", None) for node in ast.parse(source).body]
    except (SyntaxError, ValueError):
        return None
    return source if names == [entry.place.name] else None
