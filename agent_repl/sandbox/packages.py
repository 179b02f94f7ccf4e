"""`install()`: packages for cells, kept in the agent's home."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from agent_repl.errors import Failure
from agent_repl.events import CellResult, Irreversible
from agent_repl.user import Question

if TYPE_CHECKING:
    from packaging.requirements import Requirement

    from agent_repl.agent.session import Session

MOST_AT_ONCE = 50


def packages_folder(home: Path) -> Path:
    """Where this Python's packages go. Wheels for one version do not work in another."""
    return home / "packages" / f"{sys.implementation.cache_tag}{sys.abiflags}"


def install(session: "Session", *packages: str | list[str]) -> str:
    """Runs on a background thread, while the cell that called it waits."""
    from agent_repl.wheels import parse_requirement, versions_in

    records, start = session.transcript.records, len(session.transcript.records)
    texts = [text for item in packages for text in (item if isinstance(item, list) else [item])]
    if not 0 < len(texts) <= MOST_AT_ONCE:
        raise Failure(f"install() takes 1 to {MOST_AT_ONCE} names, as in install('pandas').")
    folder = packages_folder(session.settings.home)
    missing = _missing([parse_requirement(text) for text in texts], folder)
    if not missing:
        return f"Already there: {', '.join(texts)}. Just import it."
    _get_consent(session, ", ".join(missing))

    def cell_has_ended() -> bool:
        ended = (isinstance(record, CellResult) for record in records[start:])
        return not session.kernel.busy or any(ended)

    before = versions_in(folder)
    with session.mailbox.paused():
        added = _install(session, folder, missing, cell_has_ended)
    for package in added:
        session.mailbox.post(Irreversible(kind="package", what=package))
    replaced = [
        name
        for name, version in versions_in(folder).items()
        if before.get(name, version) != version
    ]
    warning = f" If {', '.join(replaced)} was imported, the old version runs until a restart."
    return f"Installed {', '.join(added) or 'nothing new'}.{warning if replaced else ''}"


def _missing(wanted: "list[Requirement]", folder: Path) -> list[str]:
    import sysconfig

    from agent_repl.wheels import unfinished_in, versions_in

    present = versions_in(Path(sysconfig.get_path("purelib"))) | versions_in(folder)
    is_sound = not unfinished_in(folder)

    def is_present(package: "Requirement") -> bool:
        # Whatever the index has under a standard module's name is not that module.
        if package.name in sys.stdlib_module_names:
            return True
        if package.extras or package.name not in present or not is_sound:
            return False
        return package.specifier.contains(present[package.name], prereleases=True)

    return [str(package) for package in wanted if not is_present(package)]


def _get_consent(session: "Session", names: str) -> None:
    if session.settings.allow_install:
        return
    answer = session.mailbox.ask(Question(f"Install {names}?", {"yes": "yes", "no": "no"}))
    if answer is None:
        raise Failure(f"{names} was not installed. The user can allow that with --allow-install.")
    if answer != "yes":
        raise Failure(f"The user declined to install {names}.")


def _install(
    session: "Session", folder: Path, names: list[str], stop: Callable[[], bool]
) -> list[str]:
    from agent_repl.wheels import install_wheels

    steps = install_wheels(folder, names, cache=session.settings.home / "cache" / "uv", stop=stop)
    try:
        while True:
            session.mailbox.post(next(steps))
    except StopIteration as end:
        return list(end.value)
