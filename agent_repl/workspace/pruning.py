"""Keeps checkpoints within their limits of number, age and size."""

import fcntl
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

from agent_repl.workspace.vault import Vault

TURNS_KEPT = 100
LONGEST_KEPT = 30 * 24 * 3600


def prune(vault: Vault, budget: float) -> None:
    """Keep the newest turn, and as many before it as the limits allow.

    Only age ends what an undo has kept, since there may be no other copy of that.
    Pruning is put off if another agent is in mid-turn.
    """
    with suppress(OSError), vault.locked(fcntl.LOCK_EX | fcntl.LOCK_NB):
        newest_first = sorted(vault.turns.iterdir(), key=_age)
        needed = _copies_in_snapshots(vault)
        for position, path in enumerate(newest_first):
            changes = vault.read_changes(path.name)
            copies = changes.copies() if changes else {}
            is_spare = not (changes and changes.undone)
            if is_spare:
                budget -= sum(size for name, size in copies.items() if name not in needed)
            is_extra = is_spare and (position >= TURNS_KEPT or budget < 0)
            if position and (is_extra or _age(path) > LONGEST_KEPT):
                path.unlink()
                vault.mark_ended(path.name)
            else:
                needed |= copies.keys()
        _sweep(vault, needed)
        vault.tally.unlink(missing_ok=True)
    for other in _vaults(vault.directory.parent):
        with suppress(OSError):
            if _age(other.directory) > LONGEST_KEPT:
                with other.locked(fcntl.LOCK_EX | fcntl.LOCK_NB):
                    shutil.rmtree(other.directory)


def delete_checkpoints(home: Path, conversation: str) -> None:
    """Copies that only it needed go too: now, or at the next pruning if an agent is in mid-turn."""
    for vault in _vaults(home / "checkpoints"):
        own = list(vault.directory.glob(f"*/*-{conversation}"))
        for path in own:
            path.unlink(missing_ok=True)
        if own:
            with suppress(OSError), vault.locked(fcntl.LOCK_EX | fcntl.LOCK_NB):
                turns = [vault.read_changes(name) for name in os.listdir(vault.turns)]
                if not turns:
                    vault.latest.unlink(missing_ok=True)
                kept = {name for changes in turns if changes for name in changes.copies()}
                _sweep(vault, kept | _copies_in_snapshots(vault))


def _copies_in_snapshots(vault: Vault) -> set[str]:
    snapshots = filter(None, map(vault.read_snapshot, [vault.latest, *vault.running.iterdir()]))
    needed = {version.content for snapshot in snapshots for version in snapshot.versions.values()}
    for name in os.listdir(vault.running):  # such a turn's last state may yet become a `before`
        if changes := vault.read_changes(name):
            needed |= {
                steps[-1].after.content for steps in changes.steps.values() if steps[-1].after
            }
    return needed


def _sweep(vault: Vault, needed: set[str]) -> None:
    copies = vault.directory / "copies"
    for name in set(os.listdir(copies)) - needed:
        (copies / name).unlink()
    for draft in vault.directory.glob("*.draft"):
        draft.unlink()
    turns = set(os.listdir(vault.turns))
    for folder in (vault.running, vault.halfway):
        for path in folder.glob("*"):
            if path.name not in turns:
                path.unlink()


def _vaults(directory: Path) -> list[Vault]:
    return [Vault(path) for path in directory.glob("*-*")]


def _age(path: Path) -> float:
    return time.time() - path.stat().st_mtime
