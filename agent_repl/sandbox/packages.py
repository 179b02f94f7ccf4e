"""`install()`: packages for cells, kept in the agent's home."""

import sys
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from agent_repl.errors import Failure
from agent_repl.events import Irreversible
from agent_repl.mailbox import Mailbox, run_to_end
from agent_repl.sandbox.workspace import packages_folder
from agent_repl.settings import Settings
from agent_repl.user import YES_OR_NO, Question, User

if TYPE_CHECKING:
    from packaging.requirements import Requirement


MOST_AT_ONCE = 50


def install_packages(
    packages: Iterable[str | list[str]],
    settings: Settings,
    mailbox: Mailbox,
    cell_over: threading.Event,
) -> str:
    """Runs on a background thread, while the cell that called it waits."""
    from agent_repl.wheels import install_wheels, parse_requirement, versions_in

    texts = [text for item in packages for text in (item if isinstance(item, list) else [item])]
    if not 0 < len(texts) <= MOST_AT_ONCE:
        raise Failure(f"install() takes 1 to {MOST_AT_ONCE} names, as in install('pandas').")
    folder = packages_folder(settings.home)
    missing = _missing([parse_requirement(text) for text in texts], folder)
    if not missing:
        return f"Already there: {', '.join(texts)}. Just import it."
    if not settings.allow_install:
        _get_consent(mailbox, ", ".join(missing))
    before = versions_in(folder)
    steps = install_wheels(folder, missing, cache=settings.home / "cache/uv", stop=cell_over.is_set)
    with mailbox.paused():
        added = run_to_end(steps, mailbox.post)
    for package in added:
        mailbox.post(Irreversible(kind="package", what=package))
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


def _get_consent(user: User, names: str) -> None:
    answer = user.ask(Question(f"Install {names}?", YES_OR_NO))
    if answer is None:
        raise Failure(f"{names} was not installed. The user can allow that with --allow-install.")
    if answer != "yes":
        raise Failure(f"The user declined to install {names}.")
