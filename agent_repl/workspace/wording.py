"""Puts the changes of a plan into a few lines for the user."""

import os
from collections import Counter, defaultdict
from collections.abc import Hashable

from agent_repl.safe_files import shown_path
from agent_repl.workspace.plan import Change, repository_of
from agent_repl.workspace.snapshot import Version

MOVES_NAMED = 12


def describe(changes: dict[str, Change], *, back: bool) -> list[str]:
    """A move is shown as one, and a repository or a whole folder takes one line."""
    moves = _find_moves(changes)
    lines, covered = _describe_moves(moves, changes, "back to" if back else "to")
    rest = {path: change for path, change in changes.items() if path not in covered}
    return lines + _describe_others(rest, "bring back" if back else "create")


def _find_moves(changes: dict[str, Change]) -> dict[str, str]:
    """Pair each file that goes with one of the same contents that comes."""
    files = [it for it in changes.values() if not repository_of(it.path)]
    coming: dict[Hashable, dict[str, None]] = defaultdict(dict)
    for path, before, after in files:
        if before and not after and not before.is_folder:
            for key in (*_keys(path, before), (before.size, before.mtime)):
                coming[key][path] = None
    moves: dict[str, str] = {}
    taken: set[str] = set()
    for choice in (0, 1):  # those that keep their name are paired first
        for path, before, after in files:
            if after and not before and not after.is_folder and path not in moves:
                key = (after.size, after.mtime) if after.is_unread else _keys(path, after)[choice]
                while coming[key] and path not in moves:
                    if (target := coming[key].popitem()[0]) not in taken:
                        moves[path] = target
                        taken.add(target)
    return dict(sorted(moves.items()))


def _keys(path: str, version: Version) -> tuple[Hashable, Hashable]:
    """Empty files are all alike, so it takes the same mtime to make them the same file."""
    same_file = version.content, 0 if version.size else version.mtime
    return (same_file, os.path.basename(path)), same_file


def _describe_moves(
    moves: dict[str, str], changes: dict[str, Change], to: str
) -> tuple[list[str], set[str]]:
    groups: dict[tuple[str, str], list[str]] = defaultdict(list)
    for source, target in moves.items():
        groups[_differing_starts(source, target)].append(source)
    lines, covered = [], {*moves, *moves.values()}
    for (source, target), paths in groups.items():
        going, coming = changes.get(source), changes.get(target)
        if going and coming and going.removes_folder and not coming.after:
            lines.append(f"move {_folder(source)} {to} {_folder(target)} ({len(paths):,} inside)")
            covered |= {source, target}
            for path, change in changes.items():
                twin = target + path.removeprefix(source)
                if path.startswith(f"{source}/") and change.removes_folder and twin in changes:
                    covered |= {path, twin}
        elif len(paths) > 1 and len(moves) > MOVES_NAMED:
            lines.append(f"move {len(paths):,} files from {_folder(source)} {to} {_folder(target)}")
        else:
            lines += [f"move {shown_path(path)} {to} {shown_path(moves[path])}" for path in paths]
    return lines, covered


def _differing_starts(one: str, other: str) -> tuple[str, str]:
    while one and other and os.path.basename(one) == os.path.basename(other):
        one, other = os.path.dirname(one), os.path.dirname(other)
    return one, other


def _folder(path: str) -> str:
    return f"{shown_path(path or '.')}/"


def _describe_others(changes: dict[str, Change], create: str) -> list[str]:
    inside: Counter[str] = Counter()
    top_of: dict[str, str] = {}
    for path, change in changes.items():
        top = top_of.get(os.path.dirname(path)) or repository_of(path) or path
        inside[top] += top != path
        if not (change.before and change.after) or change.changes_kind or top != path:
            top_of[path] = top
    lines = []
    for path, count in inside.items():
        verb, slash = "restore", "/"
        if path in changes:
            _path, before, after = changes[path]
            verb = "remove" if before is None else "restore" if after else create
            version = before or after
            slash = "/" if version and version.is_folder else ""
        lines.append(
            f"{verb} {shown_path(path)}{slash}" + (f" ({count:,} inside)" if count else "")
        )
    return lines
