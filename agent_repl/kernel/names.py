"""Which global names a piece of compiled code uses."""

from __future__ import annotations

from opcode import EXTENDED_ARG, opmap
from types import CodeType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

CO_FUNCTION = 0x1
LOAD_GLOBAL = opmap["LOAD_GLOBAL"]
LOADS = {opmap.get(name) for name in ("LOAD_NAME", "LOAD_GLOBAL", "LOAD_FROM_DICT_OR_GLOBALS")}
GLOBAL_STORES = {opmap["STORE_GLOBAL"], opmap["DELETE_GLOBAL"]}
STORES = {opmap["STORE_NAME"], opmap["DELETE_NAME"], *GLOBAL_STORES}
DELETES = {opmap["DELETE_NAME"], opmap["DELETE_GLOBAL"]}
NAMING = LOADS | STORES
# The globals that Python itself keeps in a module.
_PYTHONS = "name doc package loader spec builtins annotations warningregistry"
PYTHONS_NAMES = frozenset(f"__{it}__" for it in [*_PYTHONS.split(), "conditional_annotations"])
# Built-in helpers that a user's own skill or tool replaces, as that may be older than they are.
YIELDING_HELPERS = frozenset(["done", "jobs", "remember", "schedule", "subagent"])


class Names:
    """The global names that some code uses. Each group is a dict used as an ordered set.

    `now` are read when the code runs, and `later` only by the functions that it defines.
    `borrowed` are those read before the code itself has bound them.
    """

    def __init__(self, code: CodeType) -> None:
        self.now: dict[str, None] = {}
        self.later: dict[str, None] = {}
        self.borrowed: dict[str, None] = {}
        self.bound: dict[str, None] = {}
        self.bound_later: dict[str, None] = {}
        self.deleted: set[str] = set()
        self.mentioned: set[str] = set()  # attributes and modules too
        self._scan(code, top=True, deferred=False)
        self.read = self.now | self.later

    def _scan(self, code: CodeType, *, top: bool, deferred: bool) -> None:
        stored = set()
        for operation, name in _naming_instructions(code):
            reads = operation in LOADS or (top and operation in DELETES)
            if reads and name[0] != "<" and name not in PYTHONS_NAMES:
                (self.later if deferred else self.now)[name] = None
                if name not in stored and name not in self.bound:
                    self.borrowed[name] = None
            if operation in STORES:
                stored.add(name)
                if top or operation in GLOBAL_STORES:
                    (self.bound_later if deferred else self.bound)[name] = None
                if top and operation in DELETES:
                    self.deleted.add(name)
        self.mentioned.update(code.co_names)
        for inner in code.co_consts:
            if isinstance(inner, CodeType):
                is_comprehension = inner.co_name[0] == "<" and inner.co_name != "<lambda>"
                waits = bool(inner.co_flags & CO_FUNCTION) and not is_comprehension
                self._scan(inner, top=False, deferred=deferred or waits)


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from nested_code(inner)


def words_in_strings(code: CodeType) -> dict[str, None]:
    """The names that `eval` or `globals()` could be given from this code's own strings."""
    words: dict[str, None] = {}
    for inner in nested_code(code):
        for constant in inner.co_consts:
            for text in constant if isinstance(constant, tuple) else (constant,):
                if isinstance(text, str):
                    words |= words_in(text)
    return words


def words_in(text: str) -> dict[str, None]:
    import re

    return dict.fromkeys(re.findall(r"[^\W\d]\w*", text[:10_000]))


def _naming_instructions(code: CodeType) -> Iterator[tuple[int, str]]:
    # The dis module does this too, but is slow both to import and to run.
    if not code.co_names:
        return
    instructions = code.co_code
    high = 0
    for operation, low in zip(instructions[::2], instructions[1::2], strict=True):
        if operation in NAMING:
            yield operation, code.co_names[(high | low) >> (operation == LOAD_GLOBAL)]
        high = (high | low) << 8 if operation == EXTENDED_ARG else 0
