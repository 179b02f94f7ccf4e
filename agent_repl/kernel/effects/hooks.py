"""Wraps the few of Python's functions that the warden cannot see, or not cheaply enough."""

from __future__ import annotations

import _io
import _thread
import builtins
import io
import os
import signal
import sys
from contextlib import nullcontext
from importlib import machinery

from agent_repl.kernel.confine import QUIET_OPEN, SPARE, Plan, board
from agent_repl.kernel.effects import paths
from agent_repl.kernel.effects.findings import MOST_PATHS
from agent_repl.kernel.effects.tracker import Scope, note, tracker
from agent_repl.kernel.effects.watch import stop_code

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from contextlib import AbstractContextManager
    from typing import Any

READING_MODES = frozenset(["r", "rb", "rt", "br", "tr"])
THREAD_STARTERS = ("start_new_thread", "start_new", "start_joinable_thread")
# By this file name, tracebacks and warnings pass over a function as over the rest of importing.
IMPORTLIB = "<frozen importlib._bootstrap>"
BUFFER_SIZE = io.DEFAULT_BUFFER_SIZE

_python_open: Any = io.open
_os_open = os.open
_to_warden = -1
_set_by_imports: dict[bytes, bytes] = {}


def install(plan: Plan, kernels_board: board.Board | None, to_warden: int) -> None:
    """Call once, in the confined kernel, when `sys.path` is complete."""
    global _to_warden
    _to_warden = to_warden
    paths.learn(plan)
    if kernels_board:
        tracker.use(kernels_board)
    if not tracker.has_warden:
        from agent_repl.kernel.effects import audit

        sys.addaudithook(audit.hear)
    signal.signal(signal.SIGXFSZ, stop_code)
    signal.signal(signal.SIGURG, tracker.guard_new_mappings)
    os.register_at_fork(after_in_child=_after_fork)
    # The restricted sandbox keeps cells from changing a library's functions, but not its objects.
    finish: Callable[[Any], Any] = (lambda it: it) if plan.kind == "restricted" else _Builtin
    opening = finish(_like(_python_open, _open))
    for module in (builtins, io, _io):
        vars(module)["open"] = opening
    for name in ("chdir", "fchdir"):
        vars(os)[name] = finish(_preceded(vars(os)[name], tracker.settle_names))
    os.supports_fd.add(os.chdir)
    _see_threads(finish)
    _excuse_imports()


def spare(pid: int) -> None:
    """Let this forked child finish sending to the host, though the kernel is stopped or dies.

    It must have its line to the host by then: afterwards it can make none, nor write a file.
    """
    try:
        os.setpgid(pid, pid)  # Ctrl-C goes to the kernel's group
    except OSError:
        return  # it has ended already
    os.write(_to_warden, SPARE + (pid or os.getpid()).to_bytes(7))


def around_users_imports(around: Callable[[Any], AbstractContextManager[object]]) -> None:
    """Have each of the user's modules run inside this context, which is given the module."""
    loader: Any = machinery.SourceFileLoader
    execute = loader.exec_module

    def run(self: Any, module: Any) -> None:
        with nullcontext() if paths.is_installed(str(self.path)) else around(module):
            execute(self, module)

    run.__code__ = run.__code__.replace(co_filename=IMPORTLIB)
    loader.exec_module = _like(execute, run)


def take_set_by_imports() -> dict[bytes, bytes]:
    """What installed packages have put in the environment as they loaded, since the last call."""
    taken = dict(_set_by_imports)
    _set_by_imports.clear()
    return taken


def _after_fork() -> None:
    tracker.scopes[0].thread = _thread.get_ident()
    tracker.start_afresh()


class _Builtin(staticmethod):  # type: ignore[type-arg]
    """A function that, like a built-in one, does not become a method when a class holds it."""

    def __reduce__(self) -> str:
        return self.__func__.__name__

    def __repr__(self) -> str:
        return f"<built-in function {self.__func__.__name__}>"


def _open(
    file: Any,
    mode: str = "r",
    buffering: int = -1,
    encoding: str | None = None,
    errors: str | None = None,
    newline: str | None = None,
    closefd: bool = True,
    opener: Any = None,
) -> Any:
    if opener is None and mode in READING_MODES:
        # Given a size, open() does not ask whether this is a terminal, which pays for the opener.
        size = BUFFER_SIZE if buffering == -1 else buffering
        return _python_open(file, mode, size, encoding, errors, newline, closefd, _open_quietly)
    guard = tracker.scope.guard
    if guard and opener is None and mode in ("w", "wt", "tw"):
        opener = _open_to_go_on
    opened = _python_open(file, mode, buffering, encoding, errors, newline, closefd, opener)
    if opened.writable():
        tracker.buffers.add(opened, guard)
    return opened


def _open_quietly(name: str | bytes, flags: int) -> int:
    """Noting the name here is several times faster than having the warden do it."""
    if len(opened := tracker.opened) < 3 * MOST_PATHS:
        opened.add(name)
    try:
        return _os_open(name, flags | QUIET_OPEN)
    except (PermissionError, FileNotFoundError):
        pass  # the warden may open it all the same, or must know what stopped it
    return _os_open(name, flags)


def _open_to_go_on(name: str | bytes, flags: int) -> int:
    """A log that a replay opens again keeps what it holds."""
    if paths.is_users(os.path.realpath(os.fsdecode(name))):
        flags = flags & ~os.O_TRUNC | os.O_APPEND
    descriptor = _os_open(name, flags, 0o666)
    if flags & os.O_APPEND and os.path.isfile(name):
        os.lseek(descriptor, 0, os.SEEK_END)  # or an encoding would write its byte order mark again
    return descriptor


def _see_threads(finish: Callable[[Any], Any]) -> None:
    """To the warden, a thread of Python's looks like one of a native library's pool."""
    threading = vars(sys.modules["threading"]) if "threading" in sys.modules else {}
    for name in vars(_thread).keys() & THREAD_STARTERS:
        vars(_thread)[name] = finish(_preceded(vars(_thread)[name], lambda: note("thread")))
        if "_" + name in threading:
            threading["_" + name] = vars(_thread)[name]


def _excuse_imports() -> None:
    """What an installed package does as it is imported, such as filling a cache, is no effect."""
    loaders: Any = machinery.SourceFileLoader, machinery.SourcelessFileLoader
    extensions: Any = machinery.ExtensionFileLoader
    for loader in (*loaders, extensions):
        loader.exec_module = _importing(loader.exec_module, lambda self, *_: self.path)
    # Reading a module's source is no data, even if the module is the user's.
    loaders[0].get_data = _importing(loaders[0].get_data, lambda *_: os.__file__)
    extensions.create_module = _importing(extensions.create_module, lambda self, *_: self.path)
    finder: Any = machinery.PathFinder  # it lists the workspace, in search of modules
    finder.find_spec = classmethod(_importing(finder.find_spec.__func__, lambda *_: os.__file__))


def _importing(step: Callable[..., Any], file_of: Callable[..., Any]) -> Callable[..., Any]:
    def run(*args: Any, **kwargs: Any) -> Any:
        scope = tracker.scope
        if (scope.watch or scope.paused) and scope.thread == _thread.get_ident():
            is_installed = paths.is_installed(str(file_of(*args)))
            if is_installed and scope.watch:
                environment = getattr(os.environ, "_data", {})
                before = dict(environment)
                try:
                    with Scope(None, None, paused=scope):
                        return step(*args, **kwargs)
                finally:
                    if environment != before:
                        _set_by_imports.update(environment.items() - before.items())
            if scope.paused and not is_installed:
                with Scope(scope.paused.watch, scope.paused.guard):
                    return step(*args, **kwargs)
        return step(*args, **kwargs)

    run.__code__ = run.__code__.replace(co_filename=IMPORTLIB)
    return _like(step, run)


def _preceded(function: Callable[..., Any], first: Callable[[], None]) -> Any:
    def run(*args: Any, **kwargs: Any) -> Any:
        first()
        return function(*args, **kwargs)

    return _like(function, run)


def _like(original: Any, wrapper: Callable[..., Any]) -> Callable[..., Any]:
    for name in ("__name__", "__qualname__", "__doc__"):
        setattr(wrapper, name, getattr(original, name))
    wrapper.__module__ = "os" if original.__module__ == "posix" else original.__module__
    return wrapper
