"""Code's own home folder, in which links lead to the parts of the user's that code was given.

The confined kernel makes the links, since the host must not write where code can.
"""

from __future__ import annotations

import os

from agent_repl.kernel.confine import CACHES, Plan, within

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Names the links to hidden files. One that was left behind would keep a tool from making its own.
HIDDEN_LINKS = ".agent-repl-links"
# Tools must be able to write in these, even if code may read all of the user's.
SHARED_BY_TOOLS = (".config", ".local", ".local/share")

_home = ""


def move_in(plan: Plan) -> None:
    global _home
    _home = os.environ["HOME"] = plan.own_home or plan.temporary
    os.environ["AGENT_REPL_BYTECODE"] = f"{_home}/.cache/python-bytecode"  # see child_python
    _try_linking(plan.users_home, plan.home_links)


def take_in(paths: list[str], links: list[Any], variables: dict[str, list[Any]]) -> None:
    """Code may now reach these paths too. Each variable comes with its old and its new value."""
    from agent_repl.kernel.effects.paths import add_users

    add_users(paths)
    _try_linking(*links)
    try:  # noqa: SIM105  (contextlib is slow to import)
        os.chdir(os.getcwd())  # a new mount may cover the current folder
    except OSError:
        pass
    for name, (old, new) in variables.items():
        now = os.environ.get(name)
        if now == old or (old and now and old in now):  # a cell may have added to it
            os.environ[name] = now.replace(old, new) if now else new


def _try_linking(users_home: str, given: list[str]) -> None:
    try:
        _link(_home, users_home, given)
    except OSError:
        return  # the disk is full, and code may be what frees it


def _link(home: str, users_home: str, given: list[str]) -> None:
    wanted = dict(pair for name in given for pair in _parts(users_home, name))
    listing = f"{home}/{HIDDEN_LINKS}"
    earlier = set()
    if os.path.isfile(listing):
        with open(listing, "rb") as file:
            earlier = set(os.fsdecode(file.read(2**20)).split("\0")) - {""}
    for name in earlier - wanted.keys():
        if _is_link(home, users_home, name):
            os.unlink(f"{home}/{name}")
    hidden = {name for name in wanted if name.startswith(".")}
    if hidden != earlier:
        with open(listing, "wb") as file:
            file.write(os.fsencode("\0".join(hidden)))
    for name, was_named in wanted.items():
        path = f"{home}/{name}"
        if os.path.realpath(path) == os.path.realpath(f"{users_home}/{name}"):
            continue
        try:
            if was_named and os.path.lexists(path):
                _set_aside(path)
            os.makedirs(os.path.dirname(path), exist_ok=True)
            os.symlink(f"{users_home}/{name}", path)
        except OSError:
            continue  # code's own file is in the way, or another kernel was quicker


def _parts(users_home: str, name: str, *, was_named: bool = True) -> list[tuple[str, bool]]:
    if name == ".gitconfig" or (name in CACHES and not was_named):  # the host writes the first
        return []
    if name != "." and name not in SHARED_BY_TOOLS:
        return [(name, was_named)]
    try:
        inside = [os.path.normpath(f"{name}/{it}") for it in os.listdir(f"{users_home}/{name}")]
    except OSError:
        return []
    return [part for it in inside for part in _parts(users_home, it, was_named=False)]


def _is_link(home: str, users_home: str, name: str) -> bool:
    path = f"{home}/{name}"
    is_inside = within(os.path.realpath(os.path.dirname(path)), home)
    return is_inside and os.path.islink(path) and os.readlink(path) == f"{users_home}/{name}"


def _set_aside(path: str) -> None:
    """Make room for a link, and keep whatever code has put there."""
    aside = path
    while os.path.lexists(aside):
        aside += ".own"
    os.rename(path, aside)
