"""Finds the skills that a sub-agent's cells name. They keep the globals that they were made in."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from typing import TYPE_CHECKING

from agent_repl.kernel.skills.address import Address
from agent_repl.kernel.skills.places import ABSENT, Variable

if TYPE_CHECKING:
    from agent_repl.kernel.skills.keeper import Keeper

_elsewhere: Callable[[str], object] | None = None


def ask_elsewhere(get: Callable[[str], object]) -> None:
    """In a process that is no copy of the kernel. `get` gives a skill, or None."""
    global _elsewhere
    _elsewhere = get


def leave_callers_cell() -> None:
    """In a forked copy, where the statement that forked it never ends."""
    _keeper().running = None
    take_notes()


def find(names: list[str]) -> dict[str, object]:
    if _elsewhere:
        return {name: it for name in names if (it := _elsewhere(name)) is not None}
    keeper, wanted = _keeper(), [Address.of("", it) for it in names]
    keeper.loader.load(wanted, wanted)
    found = (it for it in map(keeper.ledger.places.get, wanted) if isinstance(it, Variable))
    return {it.name: it.value for it in found if (it.skill or it.link) and it.value is not ABSENT}


def take_notes() -> list[str]:
    """What the model should hear of the skills that were restored for it, or were not."""
    ledger = _keeper().ledger
    notes, ledger.notes = ledger.notes, {}
    return [*notes.values()]


def _keeper() -> Keeper:
    keeper: Keeper = vars(builtins)["<keeper>"]
    return keeper
