"""Carries out a plan. Each path is checked once more, just before it is changed."""

import errno
import os
import shutil
import stat
from collections import deque

from agent_repl.errors import Failure
from agent_repl.safe_files import make_folder, open_folder, open_parent, replace_file
from agent_repl.workspace.plan import EDITED, Change, Plan, is_litter
from agent_repl.workspace.snapshot import Camera, same
from agent_repl.workspace.vault import WorkspaceVault

FULL = (errno.ENOSPC, errno.EDQUOT)
MENDABLE = (*FULL, errno.EROFS)


def restore(vault: WorkspaceVault, plan: Plan) -> dict[str, str]:
    """Return the paths that could not be taken back after all, with the reason."""
    camera = Camera(vault.root, vault.copies)
    changes = list(plan.changes.values())
    removals = [change for change in reversed(changes) if change.before is None]
    # On a full disk, what frees room must come first.
    shrinking = [change for change in changes if _shrinks(change)]
    others = [change for change in changes if change.before and not _shrinks(change)]
    missed: dict[str, str] = {}
    for change in [*removals, *shrinking, *others]:
        try:
            now = camera.version(change.path, change.after)
            if change.is_due(now):
                _take_back(vault, change, exists=now is not None)
            elif not same(now, change.before):
                missed[change.path] = EDITED
        except OSError as error:
            if error.errno in MENDABLE:
                raise Failure(
                    f"Cannot restore {change.path}: {error.strerror}. "
                    "Mend that and undo again: it goes on from here."
                ) from None
            missed[change.path] = error.strerror or str(error)
    return missed


def _shrinks(change: Change) -> bool:
    _path, before, after = change
    if before is None or after is None or before.is_folder or after.is_folder:
        return False
    return after.size > before.size


def _take_back(vault: WorkspaceVault, change: Change, *, exists: bool) -> None:
    path, before, after = change
    read = vault.copies.read
    removes = exists and (before is None or change.changes_kind)
    if removes and after and after.is_folder:
        with open_folder(vault.root, path, unlock=True) as folder:
            for name in os.listdir(folder):
                if after.is_skipped or is_litter(f"{path}/{name}"):
                    _remove(folder, name)
    with open_parent(vault.root, path, unlock=True) as (folder, name):
        if removes:
            (os.rmdir if after and after.is_folder else os.unlink)(name, dir_fd=folder)
        if before and before.is_folder:
            make_folder(folder, name, before.mode, before.owner)
        elif before:
            # A changed file gets a new mtime, so that build tools see that it changed again.
            mtime = None if after else before.mtime
            try:
                replace_file(folder, name, before.mode, read(before.content), before.owner, mtime)
            except OSError as error:
                if not (error.errno in FULL and _shrinks(change)):
                    raise
                # The turn's version may be what filled the disk, so it has to go first.
                deque(read(before.content), maxlen=0)  # raises if the copy is damaged
                os.unlink(name, dir_fd=folder)
                replace_file(folder, name, before.mode, read(before.content), before.owner, mtime)


def _remove(folder: int, name: str) -> None:
    is_folder = stat.S_ISDIR(os.lstat(name, dir_fd=folder).st_mode)
    (shutil.rmtree if is_folder else os.unlink)(name, dir_fd=folder)
