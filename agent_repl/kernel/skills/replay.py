"""Runs a recorded statement again, from the values that it had and with its effects blocked."""

from __future__ import annotations

import sys
from contextlib import suppress
from functools import lru_cache
from importlib.machinery import EXTENSION_SUFFIXES

from agent_repl.kernel import effects
from agent_repl.kernel.cells import compile_restored, run_among
from agent_repl.kernel.policy import Refused
from agent_repl.kernel.skills import chance, kinds, origins, process
from agent_repl.kernel.skills.address import Address
from agent_repl.kernel.skills.imports import NotImportable
from agent_repl.kernel.skills.places import ABSENT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    from agent_repl.kernel.cells import Statement
    from agent_repl.kernel.skills.ledger import Ledger
    from agent_repl.kernel.skills.origins import Staleness

FAILURES = (Exception, effects.Blocked, SystemExit)


class NotRestored(Exception):
    """The text goes on from a variable's name: that of the `culprit`, if another is at fault."""

    def __init__(self, reason: str | Staleness, culprit: Address | None = None) -> None:
        super().__init__(str(reason))
        self.reason = reason
        self.culprit = culprit


class Replay:
    """One run of a step. `results` has the value of each of the `wanted` paths that leads to one.

    An input that is `ABSENT` could not be restored. The statement may well not need it.
    """

    def __init__(
        self,
        ledger: Ledger,
        form: dict[str, Any],
        inputs: dict[Address, object],
        wanted: dict[Any, tuple[str, str]],
    ) -> None:
        self.results: dict[Any, object] = {}
        self.error: BaseException | None = None
        self.watch = effects.Guard()
        scope = Address(form["globals"]["at"]).scope
        namespace = ledger.namespace(scope)
        before = {name: dict(vars(module)) for name, module in ledger.scopes.items()}
        main, draws = sys.modules["__main__"], chance.Chance(enabled=False)
        folder = origins.current_folder()
        try:
            origins.enter(form.get("folder", "."))
            statement = compiled(form["source"], form.get("lazy_annotations", False))
            _require_sight(inputs.values())
            has_code = any(map(kinds.is_skill, inputs.values()))
            draws = chance.Chance(
                enabled=has_code or bool(chance.NAMES & statement.names.mentioned)
            )
            for name in statement.names.bound:
                namespace.pop(name, None)
            environment = None
            for address, value in inputs.items():
                if address.name == process.ENVIRONMENT:
                    environment = value
                    continue
                ledger.namespace(address.scope)[address.name] = value
                if value is ABSENT:
                    del ledger.namespace(address.scope)[address.name]
            sys.modules["__main__"] = ledger.scopes[scope]  # where dataclasses look names up
            with (
                process.environment_as(environment),
                process.generators_kept(ledger),
                self.watch,
                draws,
            ):
                run_among([statement], namespace)
        except FAILURES as error:
            self.error = error
        finally:
            sys.modules["__main__"] = main
            origins.enter(folder)
            for key, (where, path) in wanted.items():
                with suppress(Exception):  # the kernel wrote the path, so no policy applies
                    self.results[key] = eval(path, {"__builtins__": {}}, ledger.namespace(where))
            for name, module in ledger.scopes.items():
                old = before.get(name, {})
                for added in [it for it in vars(module) if it not in old and kinds.is_variable(it)]:
                    del vars(module)[added]
                vars(module).update(old)
        self.drew_on_chance = draws.was_drawn


@lru_cache(1000)
def compiled(source: str, lazy_annotations: bool) -> Statement:
    return compile_restored(source, lazy_annotations)[0]


def failure_from(error: BaseException) -> NotRestored:
    return NotRestored(reason_for(error), getattr(error, "culprit", None))


def reason_for(error: BaseException) -> str | Staleness:
    if isinstance(error, NotRestored):
        return error.reason
    if isinstance(error, NotImportable):
        return str(error)
    if isinstance(error, effects.Blocked):
        return f"was made by code that {error}, and that is never repeated"
    if isinstance(error, ModuleNotFoundError) and error.name:
        package = error.name.partition(".")[0]
        return f"needs the package {package}, which is not installed (install() adds it)"
    if isinstance(error, Refused):
        return f"is refused here ({error})"
    return f"could not be made again ({type(error).__name__}: {str(error)[:300]})"


def _require_sight(inputs: Iterable[object]) -> None:
    """Where the sandbox cannot stop what native code does, none of it is replayed."""
    if effects.sees_native_code():
        return
    packages = {kinds.package_of(it) for it in inputs} - {*sys.stdlib_module_names, "__main__"}
    for module in list(sys.modules.values()) if packages else ():
        name, file = (str(getattr(module, it, "")) for it in ("__name__", "__file__"))
        if (package := name.partition(".")[0]) in packages and file.endswith(
            tuple(EXTENSION_SUFFIXES)
        ):
            raise NotRestored(f"was made by {package}, whose effects this sandbox cannot block")
