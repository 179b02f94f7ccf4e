"""Records what the files that code left open get when the kernel stops and closes them."""

import os
from collections.abc import Callable

from agent_repl.workspace.changes import Author, Step, TurnChanges
from agent_repl.workspace.snapshot import Camera
from agent_repl.workspace.vault import WorkspaceVault


def record_flushes(
    vault: WorkspaceVault, names: list[str], held: set[str] | None, stop: Callable[[], object]
) -> None:
    """`names` are the turns that changed files, in order. `held` is None if it is not known."""
    inside = f"{vault.root}/"
    wanted = {os.fsencode(it.removeprefix(inside)) for it in held or () if it.startswith(inside)}
    turns: dict[str, TurnChanges] = {}
    watched: list[tuple[str, str, Step, int]] = []
    for name in reversed(names):
        turn = vault.read_changes(name)
        if turn is None or turn.undone:
            continue
        turns[name] = turn
        for path in turn.steps.keys() if held is None else wanted & turn.steps.keys():
            step, ctime = turn.steps[path][-1], vault.changed_at(os.fsdecode(path))
            is_file = step.after and not step.after.is_folder
            if is_file and step.author is not Author.OTHER and ctime and ctime <= turn.ended:
                watched.append((name, os.fsdecode(path), step, ctime))
        if not (wanted := wanted - turn.steps.keys()):
            break
    stop()
    camera = Camera(vault.root, vault.copies)
    changed = set()
    for name, file, step, ctime in watched:
        if vault.changed_at(file) != ctime:
            step.after = camera.version(file, None)
            changed.add(name)
    for name in changed:
        vault.write_changes(name, turns[name])
