"""Finds changes deep in a virtual environment where the sandbox could not see or stop them."""

import base64
import csv
import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress

from agent_repl.kernel.confine.protected import SET_ASIDE
from agent_repl.safe_files import open_file, open_parent, read_chunks
from agent_repl.workspace.protected_review import Keeps, listed
from agent_repl.workspace.protected_watch import Watch
from agent_repl.workspace.scan import SKIPPED, TooLarge, scan
from agent_repl.workspace.stamps import Stamp

PACKAGE = r"lib/[^/]+/site-packages/[^/]+"
LARGEST_HASHED = 2**31


def sweep(watch: Watch, venv: str, since: int, keeps: Keeps) -> list[str]:
    """There is no copy to put back, so a changed package that the user refuses is set aside."""
    root = f"{watch.root}/{venv}"
    try:
        stamps = scan(root, covered=None)
    except FileNotFoundError:
        return []
    except (OSError, TooLarge) as error:
        return [f"Could not check {venv} for changes: {error}."]
    touched = []
    for name, (mode, _size, mtime, ctime, _inode) in stamps.items():
        # A folder that only gained or lost entries has equal times; one that was moved has not.
        if ctime < since or (not mode & SKIPPED and stat.S_ISDIR(mode) and mtime == ctime):
            continue
        if "/__pycache__/" in name:  # any use of the environment writes these, and will again
            with suppress(OSError), open_parent(root, name, unlock=True) as (folder, file):
                os.unlink(file, dir_fd=folder)
            continue
        seen = watch.seen.get(f"{venv}/{name}")
        reviewed = seen and (seen.is_folder or seen.content is not None or mtime >= since)
        if not (reviewed or name == ".lock" or f"{SET_ASIDE}/" in f"{name}/"):
            touched.append(name)
    if not touched:
        return []
    # uv's files are hard links, whose change time moves when any other environment gets one.
    installed = dict(_installed(root, stamps, since))
    changed = [name for name in touched if not _has_hash(root, name, installed.get(name))]
    return _put_to_user(watch, venv, changed, keeps) if changed else []


def _put_to_user(watch: Watch, venv: str, changed: list[str], keeps: Keeps) -> list[str]:
    if keeps(listed([f"{venv}/{name}" for name in changed]), []):
        return []
    packages = {found[0] if (found := re.match(PACKAGE, name)) else name for name in changed}
    aside, notes = [], []
    for path in (f"{venv}/{name}" for name in sorted(packages)):
        try:
            aside.append(watch.set_aside(path))
        except FileNotFoundError:
            continue  # it went with its folder
        except OSError as error:
            notes.append(f"{listed([path])} changed and cannot be set aside: {error.strerror}.")
    watch.survey()
    if aside:
        notes.append(
            f"What changed in {venv} during the turn is set aside, as {listed(aside)}. "
            "Install it again, or check the change and rename it back."
        )
    return notes


def _installed(root: str, stamps: dict[str, Stamp], since: int) -> Iterator[tuple[str, str]]:
    """Each file's hash, from those lists of the installer's that this turn has not touched."""
    for name, stamp in stamps.items():
        folder = name.removesuffix("/RECORD")
        is_list = folder != name and folder.endswith(".dist-info")
        if is_list and max(stamp[3], stamps[folder][3]) < since:
            with suppress(OSError, ValueError, csv.Error):
                lines = b"".join(_content(root, name)).decode().splitlines()
                for path, digest, _size in csv.reader(lines):
                    yield os.path.normpath(f"{folder}/../{path}"), digest


def _has_hash(root: str, name: str, digest: str | None) -> bool:
    if not digest:
        return False
    import hashlib  # slow to load, and seldom needed

    hasher = hashlib.sha256()
    try:
        for chunk in _content(root, name):
            hasher.update(chunk)
    except OSError:
        return False
    return digest == "sha256=" + base64.urlsafe_b64encode(hasher.digest()).decode().rstrip("=")


def _content(root: str, name: str) -> Iterator[bytes]:
    with open_parent(root, name) as (folder, last), open_file(folder, last) as file:
        yield from read_chunks(file, min(os.fstat(file).st_size, LARGEST_HASHED))
