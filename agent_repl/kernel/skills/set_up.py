"""Finds the statements that set a library up, such as `yaml.add_representer(...)`.

They bind nothing, so no variable leads to them. They are replayed when their library is next used
by code from the same conversation.
"""

from __future__ import annotations

import ast
import sys
from functools import lru_cache
from opcode import opmap
from types import BuiltinFunctionType, FunctionType, MethodType

from agent_repl.kernel.cells import statement_of
from agent_repl.kernel.skills import code_names, kinds
from agent_repl.kernel.skills.writes import MUTATORS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import CodeType
    from typing import Any

    from agent_repl.kernel.cells import Statement

SETTERS = (
    r"(\w+_)?seed\w*|set(_\w+|[a-zA-Z]*)|tzset|\w*[cC]onfig(ure)?|(register|install|patch)\w*"
    r"|add((_|[A-Z])\w+)?|use|rc|(en|dis)able\w*|simplefilter|filterwarnings|field_size_limit|umask"
    r"|listen\w*|create_(function|aggregate|collation)|mount|load_extension|init\w*"
)
# A call whose result is kept is seldom set-up, but these return the old value.
SWAPPERS = r"set_\w+|set(err\w*|locale|bufsize|default\w+)|field_size_limit|umask"
# In a package, these set it up even where their result is used.
SWITCHES = r"set(up|_\w+|[A-Z]\w*)|(register|enable|install)\w*|activate|login|init|configure"
STORES = frozenset(opmap[f"{a}_{b}"] for a in ("STORE", "DELETE") for b in ("ATTR", "SUBSCR"))
DRAWERS = ("matplotlib", "seaborn")
DRAWING = r"plt|pyplot|sns|seaborn|\w*plot\w*|hist|draw\w*|ax(es)?|fig(ure)?"
REPLACERS = r"set\w*|\w*[cC]onfig(ure)?|use|rc|update|field_size_limit"  # the last call counts
QUERIES = ("sql", "execute", "query")
# DuckDB's tables are kept as data. Its settings and temporary tables are not among that.
ALTERS = (
    r"""(?is).*?\(f?["']+(\s|\\n)*(set|load|pragma|create (or replace )?(temp|secret))\w*\s.*"""
)
# These are kept as data, or belong to one kernel alone.
NOT_SET_UP = (
    r"(os\.environ|sys\.path\.|(np\.|numpy\.)?random\.seed).*|.*getcontext\(\)\.(prec|rounding)"
)
NEVER_REPEATED = ("os", "posix", "signal", "atexit", "faulthandler", "resource")
GETTERS = ("getLogger", "every")  # a setter on what these give is set-up too
DEEPEST = 3


def library_set_up(node: ast.AST, namespace: dict[str, Any], depth: int = 0) -> Iterator[str]:
    """The package of each library that it sets up, following calls into the user's functions."""
    for target, method in _targets(node, namespace) + _swaps(node, namespace):
        value = namespace.get(_root(target, through_calls=not method))
        function = kinds.users_function(value) if isinstance(target, ast.Name) else None
        if function and method and depth < DEEPEST:
            for inner in _body_of(function):
                yield from library_set_up(inner, function.__globals__, depth + 1)
        elif is_librarys(value) and not _matches(NOT_SET_UP, ast.unparse(target)):
            is_inside = isinstance(getattr(target, "value", None), ast.Attribute | ast.Subscript)
            mutates = method in MUTATORS and (is_inside or not kinds.is_code(value))
            is_seed = method == "seed" and kinds.package_of(value) in (
                "random",
                "numpy",
                "builtins",
            )
            alters = method in QUERIES and _matches(ALTERS, ast.unparse(node))
            if (not method or mutates or alters or _is_setter(method)) and not is_seed:
                yield package_for(value)


def options_set(node: ast.AST, namespace: dict[str, Any], depth: int = 0) -> Iterator[str]:
    """A name for each option of a library that it gives a value, whatever the library is called."""
    import re

    for target, method in _targets(node, namespace) + _swaps(node, namespace):
        value = namespace.get(root := _root(target, through_calls=not method))
        function = kinds.users_function(value) if isinstance(target, ast.Name) else None
        if function and method and depth < DEEPEST:
            for inner in _body_of(function):
                yield from options_set(inner, function.__globals__, depth + 1)
        elif is_librarys(value) and (not method or _matches(REPLACERS, method)):
            owner = (
                "" if isinstance(value, type(sys)) else (kinds.import_path(value) or ("", root))[1]
            )
            path = owner + ast.unparse(target).removeprefix(root)
            for option in _options_given(node) if method else [""]:
                words = re.findall(r"\w+", f"{package_for(value)} {path} {option}")
                yield ".".join(it for it in words if it not in ("options", "set_option", "update"))


def _options_given(node: ast.AST) -> list[str]:
    """Those that a setter's call names: by keyword, as a dict's keys, or before their value."""
    call = getattr(node, "value", None)
    if not isinstance(call, ast.Call):
        return []
    keys = [key for it in call.args if isinstance(it, ast.Dict) for key in it.keys if key]
    first = call.args[:1] * (len(call.args) + len(call.keywords) > 1)
    named = [ast.unparse(it) for it in keys or first] or [it.arg or "" for it in call.keywords]
    return named or [""]


def library_order(node: ast.stmt, namespace: dict[str, Any], value: object) -> str | None:
    """The installed package that it calls, unless the call is made for its result."""
    if not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)):
        return None
    root = namespace.get(_root(node.value.func))
    if not is_librarys(root) or package_for(root) in {*sys.stdlib_module_names, "agent_repl"}:
        return None
    if getattr(node.value.func, "attr", "") == "seed" or package_for(root) == "matplotlib":
        return None
    if package_for(root).lstrip("_") == "duckdb":  # its orders change tables
        return None
    given = (namespace.get(getattr(it, "id", "")) for it in node.value.args)
    return package_for(root) if value is None or any(map(kinds.is_skill, given)) else None


def library_calls(
    node: ast.AST, namespace: dict[str, Any], depth: int = 0
) -> Iterator[tuple[ast.expr, str]]:
    """What it calls in libraries, with each package. In a function, only for no result."""
    for callee in (it.func for it in ast.walk(node) if isinstance(it, ast.Call)):
        function = kinds.users_function(namespace.get(getattr(callee, "id", "")))
        if function and depth < DEEPEST:
            for order in (it for it in _body_of(function) if isinstance(it, ast.Expr)):
                for inner, _name in _targets(order, {}):
                    alone = ast.Call(inner, [], [])
                    yield from library_calls(alone, function.__globals__, depth + 1)
        elif package := package_called(callee, namespace):
            yield callee, package


def package_called(
    callee: ast.expr, namespace: dict[str, Any], *, through_calls: bool = True
) -> str:
    """The library that it starts from, if any. A module of the user's is none."""
    root = namespace.get(_root(callee, through_calls=through_calls))
    package = package_for(root) if is_librarys(root) else ""
    return "" if package in kinds.own_modules else package


def resolved(node: ast.expr, namespace: dict[str, Any]) -> object:
    """What a dotted name stands for, as far as that can be told without running code."""
    if isinstance(node, ast.Attribute):
        return kinds.attributes(resolved(node.value, namespace)).get(node.attr)
    return namespace.get(getattr(node, "id", ""))


def looks_like_set_up(node: ast.AST, namespace: dict[str, Any], depth: int = 0) -> bool:
    """Whether it sets an attribute or calls a setter, on whatever object."""
    for target, method in _targets(node, {}):
        if _is_setter(method) or (not method and isinstance(target, ast.Attribute)):
            return True
        function = kinds.users_function(namespace.get(getattr(target, "id", "")))
        if function and depth < DEEPEST and "(" not in method:
            body = list(_body_of(function))
            if body and all(looks_like_set_up(it, function.__globals__, depth + 1) for it in body):
                return True
    return False


@lru_cache(1000)
def may_set(code: CodeType) -> bool:
    """Whether it names a setter or assigns to a part of something, which is quick to tell."""
    names = code_names.names_in(code).mentioned
    has_setter = any(_matches(f"{SETTERS}|{SWITCHES}|getattr", it) for it in names)
    return has_setter or not (MUTATORS.isdisjoint(names) and STORES.isdisjoint(code.co_code[::2]))


def has_temporary_table(source: str) -> bool:
    """Later changes to one are not followed, so it must not come back as it first was."""
    return _matches(r"(?is).*\bcreate (or replace )?temp.*", source)


def has_figures() -> bool:
    pyplot = sys.modules.get("matplotlib.pyplot")
    return bool(pyplot and hasattr(pyplot, "get_fignums") and pyplot.get_fignums())


def may_draw(statement: Statement, mentions: set[str]) -> bool:
    """Whether set-up also draws on an open figure. `mentions` are the names in all that it runs."""
    is_alone = mentions <= statement.names.mentioned and not hasattr(statement.node, "body")
    return any(_matches("setp|set_cmap" if is_alone else DRAWING, it) for it in mentions)


def _body_of(function: Any) -> Iterator[ast.stmt]:
    """Its statements that assign to a part of something, or call something."""
    code, statement = function.__code__, statement_of.get(id(function.__code__))
    for definition in statement.definitions() if statement else ():
        if definition.name == code.co_name:
            parts = (it for line in definition.body for it in ast.walk(line))
            lines = (it for it in parts if isinstance(it, ast.stmt))
            names = function.__globals__
            yield from (it for it in lines if _targets(it, names) + _swaps(it, names))


def is_librarys(value: object) -> bool:
    if kinds.kind_of(value) in kinds.ATOMS or kinds.is_skill(value):
        return False
    if type(value) is MethodType:
        return is_librarys(value.__self__)
    return kinds.is_code(value) or bool(kinds.import_path(value))


def name_called(callee: ast.expr, namespace: dict[str, Any]) -> str:
    """A library's setter goes by its own name, whatever variable holds it."""
    name: str = getattr(callee, "attr", None) or getattr(callee, "id", "")
    return (isinstance(callee, ast.Name) and setter_name(namespace.get(name))) or name


def setter_name(value: Any) -> str:
    """Its name, if it is a library's function or method that is named like a setter."""
    function = value.__func__ if type(value) is MethodType else value
    if kinds.kind_of(function) not in (FunctionType, BuiltinFunctionType) or kinds.is_skill(
        function
    ):
        return ""
    owner = getattr(value, "__self__", None)
    is_setter = _matches(f"{SETTERS}|{SWITCHES}", function.__name__)
    return function.__name__ if is_setter and (owner is None or is_librarys(owner)) else ""


def package_for(value: Any) -> str:
    """A native function may not know its module, and is then looked for."""
    if type(value) is BuiltinFunctionType and not (value.__module__ or kinds.noted_path(value)):
        modules = list(sys.modules.items())
        owners = (it for it in modules if kinds.attributes(it[1]).get(value.__name__) is value)
        return next((name for name, _it in owners if name != "__main__"), "").partition(".")[0]
    value = value.__func__ if type(value) is MethodType else value
    path = None if isinstance(value, type(sys)) else kinds.import_path(value)
    return path[0].partition(".")[0] if path else kinds.package_of(value)


def _targets(node: ast.AST, namespace: dict[str, Any]) -> list[tuple[ast.expr, str]]:
    """What a statement assigns to or deletes from, or what it calls with the name of that."""
    targets: list[ast.expr] = []
    calls: list[ast.expr] = []
    match node:
        case ast.Expr(ast.Call(ast.Name("setattr" | "delattr"), [owner, name, *_])):
            targets = [ast.Attribute(owner, str(getattr(name, "value", "_")))]
        case ast.Expr(ast.Call(called)):
            calls = [called]
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            calls = [it.func if isinstance(it, ast.Call) else it for it in node.decorator_list]
        case ast.Assign() | ast.Delete():
            targets = node.targets
        case ast.AugAssign():
            targets = [node.target]
    named = [(it, name_called(it, namespace) or "(") for it in calls]
    return named + [(it, "") for it in targets if isinstance(it, ast.Attribute | ast.Subscript)]


def _swaps(node: ast.AST, namespace: dict[str, Any]) -> list[tuple[ast.expr, str]]:
    """The setter in `old = np.seterr(all="raise")`, with its name."""
    call = node.value if isinstance(node, ast.Assign | ast.AnnAssign | ast.Return) else None
    if not (isinstance(call, ast.Call) and (call.args or call.keywords)):
        return []
    return [it for it in _targets(ast.Expr(call), namespace) if _matches(SWAPPERS, it[1])]


def _root(node: ast.expr, *, through_calls: bool = False) -> str:
    """The variable that an expression starts from."""
    match node:
        case ast.Attribute(owner) | ast.Subscript(owner):
            return _root(owner, through_calls=through_calls)
        case ast.Call(owner) if through_calls or getattr(owner, "attr", "") in GETTERS:
            return _root(owner, through_calls=through_calls)
    return getattr(node, "id", "")


def _is_setter(name: str) -> bool:
    return _matches(SETTERS, name)


def _matches(pattern: str, text: str) -> bool:
    import re

    return bool(re.fullmatch(pattern, text))
