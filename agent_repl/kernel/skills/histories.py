"""Decides which statements are replayed to make an object again, and which are left out."""

from __future__ import annotations

import ast
import io
from abc import ABCMeta

from agent_repl.kernel.skills import chance, code_names, kinds, orm, set_up, state
from agent_repl.kernel.skills.discovery import SMALL, is_declaration, look_inside

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from agent_repl.kernel.cells import Statement
    from agent_repl.kernel.effects import Watch
    from agent_repl.kernel.skills.inspection import Contents
    from agent_repl.kernel.skills.ledger import Ledger
    from agent_repl.kernel.skills.places import Made, Step

MOST_STEPS = 300
MOST_SECONDS = 30.0  # for all the steps of one object
SLOWEST_QUESTION = 0.5  # a statement that is run for its answer, and may change nothing
MOST_SKIPPED = 3
BRINGS_DATA = frozenset(["network", "host", "process"])
DEEDS = {
    "network": "uses the network",
    "host": "calls a helper",
    "process": "starts a process",
    "thread": "starts a thread",
    "file": "changes a file",
}


class Histories:
    """What one statement adds to objects' replays.

    It `answers` if it printed or bound data. `may_fill` tells whether it may add rows to a table.
    """

    def __init__(
        self,
        ledger: Ledger,
        step: Step,
        watch: Watch,
        *,
        answers: bool,
        may_fill: Callable[[], bool],
    ) -> None:
        self._ledger = ledger
        self._step = step
        self._watch = watch
        self._answers = answers
        self._may_fill = may_fill
        self._deed = next((DEEDS[it] for it in DEEDS if it in watch.effects), "")

    def begin(self, made: Made) -> Contents | None:
        """For an object that the statement has made."""
        step, statement = self._step, self._step.statement
        made.replay_seconds = step.seconds
        if not made.maker or made.kind in ("function", "cell"):
            return None
        # What a function makes on its first use is there by the time that its effect is stopped.
        is_result = (
            made.maker is step and made.root in statement.names.bound and not step.has_constants
        )
        if step.problem:
            made.problem = step.problem
        elif step.seconds > MOST_SECONDS:
            made.problem = f"cannot be stored, and took over {MOST_SECONDS:.0f} s to make"
        elif is_result and self._watch.effects - {"file"}:
            made.problem = f"cannot be stored, and was made by code that {self._deed}"
        elif is_result and self._deed and not _reopens(made.value):
            made.doubt = "cannot be stored, and was made by code that changes a file"
        elif made.kind == "library" and chance.NAMES & statement.names.mentioned:
            made.doubt = "cannot be stored, and was made by code that draws on the clock or chance"
        self._hold_code(made)
        if made.kind != "library":
            if made.kind == "class" and state.is_made_by_library(made.value):
                # It may look up the names in its annotations and strings once they are defined.
                made.may_use |= dict.fromkeys(step.addresses(statement.names.now))
                made.may_use |= dict.fromkeys(step.addresses(_classes_in_strings(statement)))
            return None
        if kinds.package_of(made.value).lstrip("_") == "duckdb":  # a relation hides its connection
            given = (it for snapshot in step.inputs.values() for it in snapshot.made)
            made.holds |= {it: None for it in given if state.is_duckdb(it.value)}
        contents = self._look(made)
        made.as_made = public_pickles(made, self._ledger)
        return contents

    def extend(self, made: Made) -> Contents | None:
        """For an older object that the statement could reach."""
        if made.kind == "class":
            self._extend_class(made)
        if made.kind != "library":
            return None
        if state.is_cursor(made.value):
            made.overlaid.add("used")
        before = made.fingerprint
        contents = self._look(made)
        has_changed = made.fingerprint != before
        self._step.changed_an_object |= has_changed
        is_used = self._step.statement.may_act and made not in self._step.bystanders
        if not (has_changed or (is_used and (contents.is_opaque or _is_switch(made.value)))):
            return contents
        public = public_pickles(made, self._ledger) if has_changed else made.as_made
        if made.is_backed and kinds.package_of(made.value) == "sqlalchemy" and self._is_orm_data():
            pass  # it is in the database, or in the session's state
        elif self._can_repeat(made):
            self._append(made)
        elif state.is_database(made.value) or state.is_cursor(made.value):
            pass  # all that matters of one is in its state
        elif not self._only_connected(made, contents, before):
            self._skip(made, contents, has_changed)
            made.overlaid |= {it for it in public if public[it] != made.as_made.get(it)}
        made.as_made = public
        only_asks = state.is_duckdb(made.value) and not self._may_fill()
        if made.is_backed or not (only_asks or state.is_sqlite(made.value)):  # its state shows it
            made.origin |= self._step.origin
        return contents

    def _can_repeat(self, made: Made) -> bool:
        step = self._step
        only_opens = self._watch.effects == {"file"} and self._watch.written <= self._watch.held
        if self._deed and not (only_opens and self._configures()):
            return False
        if step.problem or step.raised is KeyboardInterrupt:
            return False
        if len(made.history) >= MOST_STEPS or made.replay_seconds + step.seconds > MOST_SECONDS:
            return False
        if _has_position(made.value):
            return True
        if self._configures():
            return True
        if made.is_backed or (state.is_database(made.value) and not state.is_duckdb(made.value)):
            # A write that waits in memory looks harmless. Only a transaction can be taken back.
            return hasattr(type(made.value), "rollback") and not (self._answers or step.raised)
        return not self._answers or step.seconds < SLOWEST_QUESTION

    def _only_connected(self, made: Made, contents: Contents, before: tuple[int, int]) -> bool:
        """Whether all that changed is its connections or threads, which it makes as it needs."""
        is_request = not self._watch.effects.isdisjoint(["network", "thread"])
        is_same = made.fingerprint[1] == before[1] and not contents.has_opaque_data
        return is_request and is_same and not _has_position(made.value)

    def _skip(self, made: Made, contents: Contents, has_changed: bool) -> None:
        is_question = self._answers and not self._deed
        if made.is_backed and (is_question or not has_changed) and not _has_position(made.value):
            return
        made.skipped = list(dict.fromkeys([*made.skipped, self._step.summary]))[:MOST_SKIPPED]
        took_in_data = (
            contents.is_native and not made.is_backed and BRINGS_DATA & self._watch.effects
        )
        if _has_position(made.value) or took_in_data:
            why = f"code that {self._deed}" if self._deed else "code that cannot be run again"
            made.problem = made.problem or f"cannot be stored, and was changed by {why}"

    def _extend_class(self, made: Made) -> None:
        """A subclass, a listener or a registration changes more than its state shows."""
        step, node, cls = self._step, self._step.statement.node, made.value
        namespace = self._ledger.namespace(step.scope)
        if (self._deed and not step.has_constants) or step.problem or step.raised:
            return
        by_library = state.is_made_by_library(cls)
        subclass = namespace.get(node.name) if isinstance(node, ast.ClassDef) else None
        if isinstance(subclass, type) and cls in subclass.__bases__:
            if not by_library:  # a new definition takes the place of the old
                name = subclass.__name__
                made.history = {
                    it: defines for it, defines in made.history.items() if defines != name
                }
                made.holds = {
                    it: None for it in made.holds if getattr(it.value, "__name__", "") != name
                }
            self._append(made, subclass.__name__)
            if known := self._ledger.made_by_id.get(id(subclass)):
                made.holds[known] = None
        elif any(namespace.get(it) is cls for it in step.statement.names.now):
            if all(namespace.get(it) is not cls for it in _not_just_called(step.statement)):
                return
            registers = type(cls) is ABCMeta and "register" in step.statement.names.mentioned
            is_call = isinstance(node, ast.Expr) and "print" not in step.statement.names.now
            is_order = is_call and (step.value is None or step.value is True)
            if registers or (by_library and (is_order or self._configures())):
                self._append(made)

    def _configures(self) -> bool:
        node = self._step.statement.node
        if is_declaration(node):
            return bool(getattr(node, "decorator_list", ()))
        return set_up.looks_like_set_up(node, self._ledger.namespace(self._step.scope))

    def _is_orm_data(self) -> bool:
        """`session.add(row)` and `row.name = ...` look like set-up too, but they are data."""
        statement, namespace = self._step.statement, self._ledger.namespace(self._step.scope)
        given = (it for snapshot in self._step.inputs.values() for it in snapshot.made)
        if not any(it.is_backed and orm.is_session(it.value) for it in given):
            return False
        owners = (getattr(it, "value", None) for it in getattr(statement.node, "targets", ()))
        sets_option = any(orm.is_session(namespace.get(getattr(it, "id", ""))) for it in owners)
        return not (sets_option or {"listen", "listens_for"} & statement.names.mentioned)

    def _append(self, made: Made, defines: str = "") -> None:
        step = self._step
        made.history[step.address] = defines
        made.replay_seconds += step.seconds
        self._ledger.steps[step.address] = step
        self._ledger.dirty[made] = None
        if not defines:
            self._hold_code(made)

    def _hold_code(self, made: Made) -> None:
        """Native code may keep a function that it was given, where no look inside finds it."""
        step = self._step
        namespace = self._ledger.namespace(step.scope)
        made.may_use |= dict.fromkeys(step.addresses(step.statement.names.later))
        for name in step.statement.passed if made.kind == "library" else ():
            if given := self._ledger.made_by_id.get(id(namespace.get(name))):
                made.holds |= {given: None} if given.kind in ("function", "class") else {}
        for name in step.statement.names.now if made.maker is step else ():
            source = self._ledger.made_by_id.get(id(namespace.get(name)))
            if source and source.kind == made.kind == "library":  # as a query is built on another
                made.may_use |= source.may_use
                made.holds |= {it: None for it in source.holds if it.kind == "function"}

    def _look(self, made: Made) -> Contents:
        contents = look_inside(made, self._ledger)
        assert contents
        made.fingerprint = contents.fingerprint
        opened = contents.is_opaque and self._watch.held & self._watch.read.keys()
        made.is_backed |= bool(contents.has_descriptor or opened)
        made.is_backed |= any(it.is_backed for it in contents.holds)
        return contents


def public_pickles(made: Made, ledger: Ledger) -> dict[str, bytes]:
    from agent_repl.kernel.skills.pickling import take

    taken = ((name, take(it, ledger, SMALL)) for name, it in state.public_data(made.value).items())
    return {name: it.data for name, (it, unknown) in taken if it.data and not unknown}


def _classes_in_strings(statement: Statement) -> list[str]:
    """As in `Nested("Author")`, by which the library finds a class that it has registered."""
    names = (it.rpartition(".")[2] for it in code_names.strings_in(statement.program))
    return [it for it in names if it.isidentifier() and it[0].isupper() and not it.isupper()]


def _not_just_called(statement: Statement) -> set[str]:
    """The names in a statement, but for those that it only calls, as to make an instance."""
    nodes = list(ast.walk(statement.node))
    called = {it.func for it in nodes if isinstance(it, ast.Call)}
    names = {it.id for it in nodes if isinstance(it, ast.Name) and it not in called}
    return names.intersection(statement.names.now)


def _is_switch(value: object) -> bool:
    """Whether it is a package's context that is no resource, and so acts on something else."""
    is_context = hasattr(type(value), "__exit__") and not hasattr(type(value), "close")
    return is_context and kinds.is_from_package(value)


def _has_position(value: object) -> bool:
    """Whether every use moves it on, as for a generator or a file that is being read."""
    if isinstance(value, io.IOBase):
        return not value.closed and not value.writable()
    return hasattr(type(value), "__next__") and not hasattr(type(value), "execute")


def _reopens(value: object) -> bool:
    """Whether making it again opens its file without changing it."""
    is_log = kinds.package_of(value) == "logging" or isinstance(value, io.TextIOBase)
    return is_log or hasattr(type(value), "rollback")
