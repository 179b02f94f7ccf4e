"""Which globals a function or a statement can reach."""

from __future__ import annotations

from functools import lru_cache

from agent_repl.kernel.names import Names, nested_code, words_in_strings
from agent_repl.kernel.skills.address import ALL_NAMES, NAMES_IN_TEXT, Address

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import CodeType

# Code that uses one of these can reach names that it does not spell out.
INDIRECT = frozenset(["eval", "exec", "globals"])
LISTINGS = ("dir()", "vars()", "locals()", "modules[__name__]", "import __main__", "testmod(")
# Libraries look the names in a query up among their caller's variables.
QUERIES = frozenset(["sql", "query", "eval", "execute", "sqldf"])

names_in = lru_cache(1000)(Names)


def optional_names(code: CodeType, source: str, scope: str) -> Iterator[Address]:
    """Those that it binds, or may look up by text. It can run without them."""
    names = names_in(code)
    found = [*names.bound_later, *(names.bound if code.co_name != "<module>" else ())]
    lists_names = any(it in source for it in LISTINGS[3 * (code.co_name != "<module>") :])
    if lists_names or not INDIRECT.isdisjoint(names.read):
        found.append(ALL_NAMES)
    elif not QUERIES.isdisjoint(names.mentioned):
        found += [NAMES_IN_TEXT, *list(words_in_strings(code))[:100]]
    return (Address.of(scope, name) for name in found)


def strings_in(code: CodeType) -> Iterator[str]:
    return (it for inner in nested_code(code) for it in inner.co_consts if type(it) is str)
