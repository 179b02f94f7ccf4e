"""Which globals a function or a statement can reach."""

from __future__ import annotations

import ast
import warnings
from functools import lru_cache
from itertools import islice

from agent_repl.kernel.names import Names, nested_code, words_in, words_in_strings
from agent_repl.kernel.skills.address import ALL_NAMES, NAMES_IN_TEXT, Address
from agent_repl.kernel.skills.kinds import attributes, is_users_class, is_variable, kind_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Iterable, Iterator
    from types import CodeType
    from typing import Any

    from agent_repl.kernel.cells import Statement

# Code that uses one of these can reach names that it does not spell out.
INDIRECT = frozenset(["eval", "exec", "globals"])
NAMESPACES = frozenset(["globals", "locals", "vars", "dir"])
LISTINGS = ("dir()", "vars()", "locals()", "modules[__name__]", "import __main__", "testmod(")
# Libraries look the names in a query up among their caller's variables.
QUERIES = frozenset(["sql", "query", "eval", "execute", "sqldf"])
_FILLS = "create|insert|update|delete|merge|copy|import|register|append|nextval|to_table|to_view"
FILLS = rf"(?i)\b({_FILLS})(\b|_)"
MOST_PARTS = 200  # of one value, that are looked at for the text of a query

names_in = lru_cache(1000)(Names)


def only_defines(statement: Statement) -> bool:
    """Whether it is a `def` with no decorator, so that nothing in its body runs yet."""
    node = statement.node
    return isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and not node.decorator_list


def runs_calls(statement: Statement) -> bool:
    is_decorated = bool(getattr(statement.node, "decorator_list", ()))
    return is_decorated or (statement.makes_calls and not only_defines(statement))


def needed_by(statement: Statement, scope: str) -> list[Address]:
    """The globals that must be in memory before it runs."""
    if only_defines(statement):
        return [Address.of(scope, name) for name in statement.names.now]
    names = list(statement.names.read)
    if isinstance(statement.node, ast.Import):  # `xml` may need other submodules too
        names += [
            alias.name.partition(".")[0] for alias in statement.node.names if "." in alias.name
        ]
    optional = optional_names(statement.program, statement.text, scope)
    return [*(Address.of(scope, name) for name in names), *optional]


def optional_names(code: CodeType, source: str, scope: str) -> Iterator[Address]:
    """Those that it binds, or may look up by text. It can run without them."""
    names = names_in(code)
    found = [*names.bound_later, *(names.bound if code.co_name != "<module>" else ())]
    listings = LISTINGS[3 * (code.co_name != "<module>") :]
    if any(it in source for it in listings) or not INDIRECT.isdisjoint(names.read):
        spelled = _spelled_out(source)
        found += [ALL_NAMES] if spelled is None else spelled
    has_query = not QUERIES.isdisjoint(names.mentioned) or any(map(_is_formula, strings_in(code)))
    if ALL_NAMES not in found and has_query:
        found += [NAMES_IN_TEXT, *list(words_in_strings(code))[:100]]
    return (Address.of(scope, name) for name in found)


@lru_cache(1000)
def _spelled_out(source: str) -> list[str] | None:
    """The names in `"x" in globals()` and `globals().get("x")`, if it finds names only so."""
    if not source or any(it in source for it in LISTINGS[3:]):
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            nodes = list(ast.walk(ast.parse(source)))
    except SyntaxError:
        return None
    asked: dict[ast.AST, str] = {}
    for node in nodes:
        match node:
            case (
                ast.Compare(ast.Constant(str(name)), [ast.In() | ast.NotIn()], [ast.Call(func, [])])
                | ast.Subscript(ast.Call(func, []), ast.Constant(str(name)))
                | ast.Call(ast.Attribute(ast.Call(func, []), "get"), [ast.Constant(str(name)), *_])
            ) if getattr(func, "id", "") in NAMESPACES and is_variable(name):
                asked[func] = name
    finders = (it for it in nodes if isinstance(it, ast.Name) and it.id in INDIRECT | NAMESPACES)
    return list(asked.values()) if asked and all(it in asked for it in finders) else None


def _is_formula(text: str) -> bool:
    """Such as "y ~ np.log(x)", whose names are looked up as a query's are."""
    return "~" in text[1:] and "~/" not in text and "\n" not in text


def may_fill_table(code: Collection[CodeType], values: Iterable[object]) -> bool:
    """Whether this code, which can reach these values, may put rows in a DuckDB database."""
    import re

    texts = [*(it for one in code for it in strings_in(one))]
    texts += (word for value in values for word in words_in_value(value))
    texts += (name for one in code for name in names_in(one).mentioned)
    return any(re.search(FILLS, text) for text in texts)


def words_in_value(value: Any) -> dict[str, None]:
    """The names that a query could mention, if it is this value or lies in it."""
    words: dict[str, None] = {}
    pending = [value]
    for item in pending:
        kind, room = kind_of(item), MOST_PARTS - len(pending)
        if kind is str:
            words |= words_in(item)
        elif kind in {list, tuple, dict}:
            pending += islice(item.values() if kind is dict else item, room)
        elif is_users_class(item) or is_users_class(kind):
            members = vars(item) if issubclass(kind, type) else attributes(item)
            pending += islice((it for name, it in members.items() if name != "__doc__"), room)
    return words


def constants_in(code: CodeType) -> Iterator[object]:
    for constant in (it for inner in nested_code(code) for it in inner.co_consts):
        yield from constant if type(constant) is tuple else [constant]


def strings_in(code: CodeType) -> Iterator[str]:
    return (it for inner in nested_code(code) for it in inner.co_consts if type(it) is str)
