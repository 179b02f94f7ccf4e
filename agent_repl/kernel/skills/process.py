"""What cells change in the process itself. Each setting is data, kept as a hidden global."""

from __future__ import annotations

import os
import sys
from contextlib import contextmanager

from agent_repl.kernel.channel import update_environment
from agent_repl.kernel.effects import take_set_by_imports
from agent_repl.kernel.skills import origins
from agent_repl.kernel.skills.address import Address

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import Any

    from agent_repl.kernel.skills.ledger import Ledger

ENVIRONMENT, PATH, DECIMAL = "__os_environ__", "__sys_path__", "__decimal_context__"
RANDOM, NUMPY_RANDOM, FOLDER = "__random__", "__numpy_random__", "__folder__"
DUCKDB, MODULES = "__duckdb__", "__modules__"  # see `default_database` and `own_modules`
# Each with the package that must be in use before it is restored.
SETTINGS = {
    ENVIRONMENT: "",
    PATH: "",
    FOLDER: "",
    DECIMAL: "decimal",
    RANDOM: "random",
    NUMPY_RANDOM: "numpy",
    DUCKDB: "duckdb",
}
GENERATORS = {RANDOM: ("random", "getstate"), NUMPY_RANDOM: ("numpy.random", "get_state")}

READ_BY_KEY = (ENVIRONMENT, PATH, DECIMAL)  # each part of these may have come from a file

_first_environment: dict[str, str | None] = {}


class Settings:
    """The settings as they are just before a statement. Quick enough to take for every one."""

    def __init__(self, *, may_seed: bool = False) -> None:
        take_set_by_imports()  # they were not this statement's
        context = sys.modules["decimal"].getcontext() if "decimal" in sys.modules else None
        self._environment = dict(getattr(os.environ, "_data", {}))
        self._path = sys.path[:]
        self._folder = origins.current_folder()
        self._decimal = context and {"prec": context.prec, "rounding": context.rounding}
        self._generators = {it: _generator(it) for it in GENERATORS} if may_seed else None

    def changes(self, ledger: Ledger) -> Iterator[tuple[Address, dict[str, Any]]]:
        """What the statement has changed, each with the global that keeps it."""
        by_imports = take_set_by_imports()
        now = Settings()
        if self._environment != now._environment:
            expected = (
                self._environment | by_imports
            )  # a package sets those again as it is imported
            names = {os.fsdecode(it) for it, _ in expected.items() ^ now._environment.items()}
            values = {name: os.environ.get(name) for name in sorted(names)}
            # The host itself gives every kernel the stand-ins for keys.
            values = {n: it for n, it in values.items() if not str(it).startswith(f"standin_{n}_")}
            for name in values:
                old = self._environment.get(os.fsencode(name))
                _first_environment.setdefault(name, old and os.fsdecode(old))
            yield from [(Address.of("", ENVIRONMENT), values)] * bool(values)
        if self._path != now._path:
            added = [it for it in now._path if it not in self._path]
            folders = {origins.relative(os.path.abspath(it)): it == now._path[0] for it in added}
            yield from [(Address.of("", PATH), folders)] * bool(folders)
        if self._folder != now._folder:
            yield Address.of("", FOLDER), {"path": now._folder}
        if now._decimal not in (None, self._decimal or {"prec": 28, "rounding": "ROUND_HALF_EVEN"}):
            yield Address.of("", DECIMAL), dict(now._decimal or {})
        for name in GENERATORS:
            keeper = seeded(ledger, name)
            if keeper or self._generators is not None:
                state = _generator(name)
                before = ledger.variable(keeper).value["state"] if keeper else None
                if state != (before if keeper else (self._generators or {})[name]):
                    is_own = not keeper or self._generators is not None  # a new seed is this one's
                    yield (
                        keeper if keeper and not is_own else Address.of("", name),
                        {"state": state},
                    )


def seeded(ledger: Ledger, name: str) -> Address | None:
    """The global that follows this generator, once a cell has seeded it."""
    return next(
        (Address.of(it, name) for it in ledger.scopes if name in ledger.namespace(it)), None
    )


@contextmanager
def generators_kept(ledger: Ledger) -> Iterator[None]:
    """What a replay draws, the stored state of a seeded generator has had drawn already."""
    states = {name: _generator(name) for name in GENERATORS if seeded(ledger, name)}
    try:
        yield
    finally:
        for name, state in states.items():
            if state:
                apply(name, {"state": state})


@contextmanager
def environment_as(values: Any) -> Iterator[None]:
    """For a replay: cells have set only these values, and what it sets does not last."""
    if not isinstance(values, dict):
        yield
        return
    now = dict(os.environ)
    update_environment(_first_environment | values)
    try:
        yield
    finally:
        update_environment(dict.fromkeys(os.environ) | now)


def has_own_environment(ledger: Ledger) -> bool:
    return any(ENVIRONMENT in vars(scope) for scope in ledger.scopes.values())


def present(name: str, keys: Iterable[str]) -> dict[str, Any]:
    """These parts of a setting as they are now, where a later value would replace them."""
    if name == ENVIRONMENT:
        return {it: os.environ.get(it) for it in keys}
    if name == DECIMAL:
        import decimal

        return {it: getattr(decimal.getcontext(), it) for it in keys}
    return {}


def described(name: str, values: dict[str, Any]) -> str:
    """For the model, or empty if they change no result. The environment may hold secrets."""
    if not values or name == PATH:
        return ""
    if name == ENVIRONMENT:
        return f"os.environ values for {', '.join(values)}"
    if name == DECIMAL:
        return f"decimal context ({', '.join(f'{key}={it}' for key, it in values.items())})"
    return f"seed for {GENERATORS[name][0]}"


def apply(name: str, values: dict[str, Any]) -> None:
    if name == ENVIRONMENT:
        _first_environment.update(
            {it: os.environ.get(it) for it in values.keys() - _first_environment}
        )
        update_environment(values)
    elif name == PATH:
        for folder, goes_first in values.items():
            if (path := os.path.normpath(os.path.join(origins.workspace, folder))) not in sys.path:
                sys.path.insert(0 if goes_first else len(sys.path), path)
    elif name == FOLDER:
        origins.enter(values["path"])
    elif name == DECIMAL:
        import decimal

        for field, value in values.items():
            setattr(decimal.getcontext(), field, value)
    elif name in GENERATORS:
        module = __import__(GENERATORS[name][0], fromlist=["seed"])
        (module.setstate if name == RANDOM else module.set_state)(values["state"])


def take_back(name: str, values: dict[str, Any]) -> None:
    """After an undo, which then restores what earlier turns had set."""
    if name == ENVIRONMENT:
        update_environment({it: _first_environment.get(it) for it in values})
    elif name == FOLDER:
        origins.enter(".")


def _generator(name: str) -> tuple[Any, ...] | None:
    module, getter = GENERATORS[name]
    if module not in sys.modules:
        return None
    state = getattr(sys.modules[module], getter)()
    if type(state) is not tuple:  # NumPy has been given another kind of generator
        return None
    return tuple(it.tolist() if hasattr(it, "tolist") else it for it in state)
