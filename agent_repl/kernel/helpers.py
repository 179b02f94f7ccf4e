"""Puts the host's functions among the built-ins, where every cell and skill finds them."""

from __future__ import annotations

import builtins
import importlib
import warnings

from agent_repl.kernel.channel import call_host
from agent_repl.kernel.display import show
from agent_repl.kernel.jobs import Jobs
from agent_repl.kernel.subagents import subagent
from agent_repl.kernel.tracebacks import CommandFailed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class HostFunction:
    """A function that runs in the host. Its arguments and its result are plain data."""

    def __init__(self, name: str, signature: str, doc: str) -> None:
        self.__name__ = self.__qualname__ = name
        self.__doc__ = f"{name}{signature}\n\n{doc}"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return call_host(self.__name__, *args, **kwargs)
        finally:
            importlib.invalidate_caches()  # it may have installed or written a module

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.__name__, "", "")

    def __repr__(self) -> str:
        return f"<function {self.__doc__}>"


class HostServer(HostFunction):
    """An MCP server as a cell sees it. Each attribute is one of its tools."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        value, remarks = super().__call__(*args, **kwargs)
        if remarks:
            print(remarks)
        return value

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return lambda *args, **kwargs: self(name, *args, **kwargs)


def _shell(command: str) -> None:
    """Runs the user's `!COMMAND`."""
    import shutil
    import subprocess

    if status := subprocess.call([shutil.which("bash") or "sh", "-c", command]):
        raise CommandFailed(f"Exit status {status if status > 0 else 128 - status}.")


def install_helpers(descriptions: list[list[Any]]) -> None:
    vars(builtins).update(jobs=Jobs(), subagent=subagent)
    for name, signature, doc, members in descriptions:
        vars(builtins)[name] = (HostServer if members else HostFunction)(name, signature, doc)
        if members:
            vars(builtins).setdefault(f"{name}_mcp", vars(builtins)[name])
    vars(builtins).update(show=show, _shell=_shell)
    # Figures are shown when the cell ends, so plt.show() has nothing to warn about.
    warnings.filterwarnings("ignore", "FigureCanvasAgg is non-interactive")
