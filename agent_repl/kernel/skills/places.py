"""The things that have an address: variables, objects that are made again, and statements."""

from __future__ import annotations

from agent_repl.kernel.skills import clock
from agent_repl.kernel.skills.address import Address
from agent_repl.kernel.skills.origins import NOWHERE, current_folder
from agent_repl.kernel.skills.snapshot import Snapshot

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from types import CodeType
    from typing import Any, Literal, TypeVar

    from agent_repl.kernel.cells import Statement

    T = TypeVar("T")
    Entry = dict[str, Any]
    Kind = Literal["function", "cell", "class", "container", "library"]

ABSENT: Any = object()


class Place:
    """Something whose value changes, and is recorded again when it has.

    `mates` share an object with it, and so are stored together with it. `recorded` is its latest
    entry, and `base` the version of that entry if it was restored.
    """

    def __init__(self, address: Address) -> None:
        self.address = address
        self.snapshot = Snapshot()
        self.origin = NOWHERE
        self.mates: set[Place] = set()
        self.may_hold: set[Made] = set()  # what may lie in the unseen part of a large value
        self.recorded: Entry | None = None
        self.base: str | None = None
        self.stored = Snapshot()  # the last one that went to the store
        self.stored_with: set[Place] = set()
        self.identity = self.stored_identity = id(ABSENT)  # of its value, now and when stored
        self.is_huge = False  # too large to pickle in this process
        self.edits = 0  # how many statements may have changed it while it was large
        self.plain_at = -1  # its `edits`, when a save found nothing in it that changes when read
        self.pending: Any = None  # the background save that will tell its digest and its mates

    def links(self) -> Iterator[Place | Address]:
        """What code that has this can also reach."""
        yield from self.snapshot.made
        yield from self.may_hold
        yield from self.mates


class Variable(Place):
    """A global of one scope. If it stands for another scope's skill, `link` is that address."""

    def __init__(self, address: Address, namespace: dict[str, Any]) -> None:
        super().__init__(address)
        self.namespace = namespace
        self.name = address.name
        self.link: Address | None = None
        self.skill: dict[str, Any] | None = None
        self.source = ""  # of the statement that bound it, if that is short
        self.reread: Address | None = None  # the step that gives it again from its files
        self.held_by: list[str] = []  # the names of the objects that have it among their `tables`
        self.linked: set[Variable] = set()  # those that share its data through native code
        self.was_linked_to: list[str] = []  # the names of those, in an earlier kernel
        self.fixed_form: tuple[dict[str, Any], object] | None = None  # a literal or an import

    def links(self) -> Iterator[Place | Address]:
        yield from super().links()
        yield from [self.link] if self.link else ()
        yield from self.linked

    def unlink(self) -> None:
        for other in self.linked:
            other.linked.discard(self)
        self.linked, self.was_linked_to = set(), []

    @property
    def value(self) -> Any:
        return self.namespace.get(self.name, ABSENT)


class Made(Place):
    """An object that is made again and not copied. Its snapshot is of its state.

    It is found by a path once `maker` has run. A function or a closure's cell can do without a
    maker. `history` are the later steps that changed it, and `skipped` the text of those that did
    and cannot be repeated. Its code reads the globals in `uses` and perhaps those in `may_use`.
    """

    def __init__(self, address: Address, kind: Kind, value: Any) -> None:
        super().__init__(address)
        self.kind = kind
        self.value = value
        self.form: dict[str, Any] = {}  # how it is made
        self.maker: Step | None = None
        self.root = ""  # the variable from which the path starts
        self.cells: list[Made] = []
        self.history: dict[Address, str] = {}  # each with the subclass that it defines, if any
        self.replay_seconds = 0.0
        self.skipped: list[str] = []
        self.problem = ""
        self.doubt = ""  # why it may not come back
        self.holds: dict[Made, None] = {}
        self.tables: dict[Address, str] = {}  # the variables' tables in it, each with its path
        self.uses: dict[Address, None] = {}
        self.may_use: dict[Address, None] = {}
        self.code: dict[CodeType, Statement | None] = {}  # the user's code in it
        self.as_made: dict[str, Any] = {}  # the part of its state that making it gives
        self.overlaid: set[str] = set()  # the public attributes that skipped steps changed
        self.fingerprint = 0, 0
        self.loaded_from: set[str] = set()  # the files that making it reads
        self.has_old_inputs = False  # its steps are given data from files, and do not read them
        self.is_backed = False  # its state is in a file or on a server

    def links(self) -> Iterator[Place | Address]:
        yield from super().links()
        yield from self.cells
        yield from self.holds
        yield from self.uses
        yield from self.may_use


class Step:
    """One run of a top-level statement, with the values that it started from."""

    def __init__(self, statement: Statement, scope: str) -> None:
        self.address = Address.new()
        self.statement = statement
        self.source = statement.text
        self.scope = scope
        self.inputs: dict[Place, Snapshot] = {}
        self.large_inputs: dict[Place, object] = {}  # held until the end of the cell
        self.bystanders: set[Place] = set()  # reached only because a library was handed them
        self.has_constants = False  # what a class's body computed has become an input
        self.time = clock.now_ns()
        self.folder = current_folder()
        self.seconds = self.cpu_seconds = 0.0
        self.value: object = None
        self.raised: type[BaseException] | None = None
        self.origin = NOWHERE
        self.registered: dict[object, str] = {}  # ids that libraries took in, with each package
        self.kept: set[int] = set()  # ids of objects that stand for a library's own state
        self.makes: dict[Address, tuple[str, str]] = {}  # each object's scope and path
        self.problem = ""
        self.is_repeatable = True  # it had no effect, and drew on neither the clock nor chance
        self.is_set_up = self.is_recorded = self.changed_an_object = False

    @property
    def summary(self) -> str:
        text = " ".join(self.source[:200].split())
        return shortened(text, 60)

    def with_no_statement(self) -> Step:
        """A step that only gives its inputs."""
        step = Step(self.statement, self.scope)
        step.source, step.inputs, step.large_inputs = (
            "pass",
            dict(self.inputs),
            dict(self.large_inputs),
        )
        return step

    def addresses(self, names: Iterable[str]) -> list[Address]:
        return [Address.of(self.scope, name) for name in names]


def shortened(source: str, length: int) -> str:
    """Never cut inside a string: the part that was left of a key would not be masked."""
    if len(source) <= length:
        return source
    start = source[:length]
    return start[: max(start.rfind('"'), start.rfind("'")) + 1 or length] + "…"


def link_sharers(places: Iterable[Place], *, exactly: bool = False) -> None:
    """Make mates of those that share an object, and part those that no longer do.

    A large value's snapshot does not show all that it holds, so it keeps its mates, unless the
    snapshots are `exactly` those that will be stored and the value is not a huge one.
    """
    shared = {it: it.snapshot.mutable for start in places for it in (start, *start.mates)}
    unseen = (it for it in shared if (it.is_huge if exactly else it.snapshot.large))
    pairs = [(place, mate) for place in unseen for mate in place.mates & shared.keys()]
    for group in sharing_groups(shared, pairs):
        for place in group:
            place.mates = set(group) if len(group) > 1 else set()


def sharing_groups(shared: dict[T, set[int]], pairs: Iterable[tuple[T, T]] = ()) -> list[list[T]]:
    """Part them so that any two with an item in common are together, as is each of `pairs`."""
    leaders = {key: key for key in shared}

    def leader(key: T) -> T:
        while leaders[key] != key:
            leaders[key] = leaders[leaders[key]]
            key = leaders[key]
        return key

    links = list(pairs)
    owners: dict[int, T] = {}
    by_size = sorted(shared, key=lambda it: len(shared[it]))
    for key in by_size:  # the largest set comes last, and so is never gone through
        links += [(key, other) for other in {owners[it] for it in owners.keys() & shared[key]}]
        if key != by_size[-1]:
            owners |= dict.fromkeys(shared[key], key)
    for one, other in links:
        leaders[leader(one)] = leader(other)
    groups: dict[T, list[T]] = {}
    for key in shared:
        groups.setdefault(leader(key), []).append(key)
    return list(groups.values())
