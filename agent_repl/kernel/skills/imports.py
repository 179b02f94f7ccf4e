"""What an import gives is never copied: it is recorded by its name, and imported again."""

from __future__ import annotations

import ast
import os
import sys
from functools import cache, reduce
from types import ModuleType

from agent_repl.kernel import policy
from agent_repl.kernel.cells import compile_restored, run_among
from agent_repl.kernel.channel import call_host
from agent_repl.kernel.effects import Guard, is_installed
from agent_repl.kernel.skills import kinds, origins
from agent_repl.kernel.skills.origins import NOWHERE, Origin

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    from agent_repl.kernel.cells import Statement

# What objects are rebuilt with, whichever modules the policy lets cells import.
TOOLS = ("agent_repl.kernel.", "copyreg", "types", "_thread")
SCRIPT = "skill_"  # with a skill's name, the module of its folder's script

_versions: dict[str, tuple[object, dict[str, str]]] = {}


class NotImportable(Exception):
    """The text goes on from the name of a variable."""


def imported(module: str, name: str) -> Any:
    """A module, or a dotted name in it, if the policy in force allows it. Stored values name it."""
    if name in kinds.own_modules.get(module, ()):
        return kinds.own_modules[module][name]
    if name:
        return _imported_name(module, name)
    namespace: dict[str, Any] = {}
    run_among(compile_restored(f"import {module} as module"), namespace)  # the policy checks this
    return namespace["module"]


@cache  # a replayed statement may patch the module, and an earlier variable keep the original
def _imported_name(module: str, name: str) -> Any:
    outermost, *inner = name.split(".")
    if module == "builtins":
        return reduce(getattr, inner, run_among(compile_restored(outermost), {}))
    if not (module.startswith(SCRIPT) and _load_script(module)):
        if not module.startswith(TOOLS):
            policy.check_restored(module, outermost)
        __import__(module, fromlist=[outermost])
    return reduce(getattr, name.split("."), sys.modules[module])


def imports_in(statement: Statement) -> list[tuple[str, str | None, str]]:
    """Each as its module, the name taken from that if any, and the name that it binds."""
    found: list[tuple[str, str | None, str]] = []
    for node in ast.walk(statement.node) if "import" in statement.text else ():
        if isinstance(node, ast.Import):
            found += [(it.name, None, it.asname or it.name.partition(".")[0]) for it in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module:
            found += [(node.module, it.name, it.asname or it.name) for it in node.names]
    return found


def import_form(name: str, value: object, statement: Statement) -> dict[str, Any] | None:
    """If the statement bound the name by `from MODULE import ...`."""
    for module, member, alias in imports_in(statement):
        member = name if member == "*" else member
        if not member or alias not in (name, "*") or isinstance(value, ModuleType):
            continue
        has_been_bound = (
            module in kinds.own_modules and kinds.members_of(module).get(member) is not value
        )
        if getattr(sys.modules.get(module), member, NOWHERE) is value and not has_been_bound:
            kinds.note_import(value, module, member)
            return {"import": [module, member]} | version_form(module)
    return None


def note_submodules(statement: Statement, submodules: dict[str, dict[str, None]]) -> None:
    """After `import xml.dom`, the variable `xml` needs that import too."""
    for module, member, _alias in imports_in(statement):
        if member is None and "." in module and module in sys.modules:
            submodules.setdefault(module.partition(".")[0], {})[module] = None


def version_form(module: str) -> dict[str, str]:
    """The `version` of a module's package, and for one of the user's own, its `file`."""
    package = module.partition(".")[0]
    if package in sys.stdlib_module_names or package == "agent_repl":
        return {}
    spec = getattr(sys.modules.get(module), "__spec__", None)
    # A reload makes a new spec. An edit alone does not change what is loaded.
    if module not in _versions or _versions[module][0] is not spec:
        path = spec.origin if spec and spec.has_location else None
        if path and not is_installed(path):
            form = {
                "file": origins.relative(path),
                "version": origins.stamp(path).rpartition(" ")[2],
            }
        else:
            version = vars(sys.modules.get(package, os)).get("__version__")
            form = {
                "version": version
                if type(version) is str
                else origins.stamp(path or "", hashed=False)
            }
        _versions[module] = spec, form if path else {}
    return _versions[module][1]


def origin_of_module(form: dict[str, Any]) -> Origin:
    return Origin(private=f"imports {form['file']}") if "file" in form else NOWHERE


def origin_of_code(statements: Iterable[Statement | None]) -> Origin:
    """A function that imports one of its project's modules would get another's elsewhere."""
    for module, _member, _alias in (it for one in set(statements) if one for it in imports_in(one)):
        for file in (f"{module.partition('.')[0]}{ending}" for ending in (".py", "/__init__.py")):
            if os.path.exists(os.path.join(origins.workspace, file)):
                return Origin(private=f"imports {file}")
    return NOWHERE


def _load_script(module_name: str) -> bool:
    """Load the script of a skill from an Agent Skills folder, if that is what the name means."""
    if module_name in sys.modules:
        return sys.modules[module_name].__spec__ is None
    if not (script := call_host("_skill_script", module_name.removeprefix(SCRIPT))):
        return False
    module = sys.modules[module_name] = ModuleType(module_name)
    module.__file__ = script["path"]
    try:
        statements = compile_restored(script["source"])
        with Guard():
            run_among(statements, vars(module))
    except BaseException as error:
        del sys.modules[module_name]
        if isinstance(error, ModuleNotFoundError) and script["packages"]:
            wanted = ", ".join(map(repr, script["packages"]))
            raise NotImportable(f"needs the package {error.name}: call install({wanted})") from None
        raise
    return True
