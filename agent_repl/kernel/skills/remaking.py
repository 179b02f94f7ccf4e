"""Makes functions, classes and libraries' objects again, by replaying their steps in order."""

from __future__ import annotations

from contextlib import suppress
from types import CellType, FunctionType

from agent_repl.kernel.effects import Blocked
from agent_repl.kernel.skills import state
from agent_repl.kernel.skills.address import Address
from agent_repl.kernel.skills.origins import relative
from agent_repl.kernel.skills.places import ABSENT, Made
from agent_repl.kernel.skills.replay import FAILURES, NotRestored, Replay, compiled, failure_from

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

    from agent_repl.kernel.skills.ledger import Ledger
    from agent_repl.kernel.skills.places import Entry

_throwaways: list[object] = []  # copies of inputs whose finalisers must never run


class Remaker:
    """The replays of one restoration. `made` are the objects that it has added to the ledger.

    `entry` gives an address's entry, and `load` the value that a form stands for. `spare` keeps
    the other objects that a step made, until they are asked for.
    """

    def __init__(
        self,
        ledger: Ledger,
        entry: Callable[[Address], Entry],
        load: Callable[[dict[str, Any], Address], Any],
        spare: dict[Address, object],
    ) -> None:
        self._ledger = ledger
        self._entry = entry
        self._load = load
        self._spare = spare
        self._failed: dict[Address, NotRestored] = {}
        self._ran: dict[Address, Replay | None] = {}
        self.made: list[Made] = []
        self.left_out: dict[Made, list[str]] = {}  # the steps of its history that did not run

    def get(self, address: Address) -> Made:
        if address not in self._ledger.places and address not in self._failed:
            try:
                if "step" in self._entry(address)["form"]:
                    self._run(*self._plan([address], []))
                elif old := self._entry(address)["form"].get("format1"):
                    self._load({"format1": old}, address)  # which hands it to `take`
                else:
                    self._make_directly(address)
            except FAILURES as error:
                self.fail(address, error)
        if address in self._failed:
            raise self._failed[address]
        if not isinstance(made := self._ledger.places.get(address), Made):
            raise NotRestored("refers to itself in a way that cannot be made again")
        return made

    def take(self, objects: dict[Address, object]) -> None:
        """Objects that were made from format 1 records, and may have a history since."""
        self._spare.update(objects)
        self._run(*self._plan(list(objects), []))

    def run_step(self, address: Address, names: Iterable[str] = ()) -> Replay:
        """A step for its own sake. The values of these variables are in its results."""
        self._run(*self._plan([], [address]))
        if names:
            return self._replay(address, names)
        replay = self._ran.get(address) or self._replay(address)
        if not (replay.error or replay.drew_on_chance):  # so that it is not run again for these
            made = replay.results.keys() - self._ledger.places.keys()
            self._spare.update({address: replay.results[address] for address in made})
        return replay

    def _plan(
        self, objects: list[Address], steps: list[Address]
    ) -> tuple[list[Address], list[Address]]:
        """The objects that are not in memory and that these need, and their steps in order."""
        planned: dict[Address, None] = {}
        times: dict[Address, int] = {}
        pending = [*objects, *(it for step in steps for it in self._entry(step).get("needs", ()))]
        for address in map(Address, pending):
            if address in planned or address in self._ledger.places or address in self._failed:
                continue
            try:
                entry = self._entry(address)
            except NotRestored as error:
                self.fail(address, error)
                continue
            planned[address] = None
            own = [it["at"] for it in entry["form"].get("history", ())]
            if "step" not in entry["form"]:
                pending += entry.get("needs", ())
            elif address not in self._spare:
                own.append(entry["form"]["step"]["at"])
            for step in map(Address, own):
                if step not in times and step not in self._ran:
                    with suppress(NotRestored):  # it is reported when its turn comes
                        times[step] = 0
                        times[step] = self._entry(step)["form"]["time"]
                        pending += self._entry(step).get("needs", ())
        return list(planned), sorted(times, key=times.__getitem__)

    def _run(self, objects: list[Address], steps: list[Address]) -> None:
        forms = {address: self._entry(address)["form"] for address in objects}
        for address in objects:
            if address in self._spare:
                self._adopt(address, self._spare.pop(address))
        self._ran |= dict.fromkeys(steps)
        for step in steps:
            replay, error = None, None
            try:
                replay = self._ran[step] = self._replay(step)
                error = None if self._entry(step)["form"].get("raised") else replay.error
            except FAILURES as failure:
                error = failure
            for address, form in forms.items():
                if form.get("step", {}).get("at") == step and address not in self._ledger.places:
                    self._take_result(address, replay, error)
                elif any(it["at"] == step for it in form.get("history", ())):
                    self._judge_change(address, step, replay, error)
            results = replay.results if replay else {}
            self._spare.update({address: results[address] for address in results.keys() - forms})
        for address in forms:
            made = self._ledger.places.get(address)
            if isinstance(made, Made) and made.is_backed:
                # What the replay left pending was committed the first time.
                with suppress(Exception):
                    type(made.value).rollback(made.value)

    def _take_result(
        self, address: Address, replay: Replay | None, error: BaseException | None
    ) -> None:
        """A step that was stopped at its first effect may have made the object before that."""
        form = self._entry(address)["form"]
        value = replay.results.get(address, ABSENT) if replay else ABSENT
        is_there = value is not ABSENT and type(value).__name__ == form["type"]
        if not is_there or (error and not isinstance(error, Blocked)):
            self.fail(address, error or NotRestored("is not what its statement makes now"))
        elif replay and replay.drew_on_chance and _keeps_what_it_drew(form["kind"], value):
            self.fail(address, NotRestored("drew on the clock or on chance when it was made"))
        else:
            read = replay.watch.read if replay else ()
            self._adopt(address, value).loaded_from = set(map(relative, read))

    def _judge_change(
        self, address: Address, step: Address, replay: Replay | None, error: BaseException | None
    ) -> None:
        made = self._ledger.places.get(address)
        if not isinstance(made, Made) or state.is_database(made.value):
            return
        if error and made.kind == "library" and not (made.is_backed or isinstance(error, Blocked)):
            self._ledger.drop(made)
            self.fail(address, error)
        elif error or (replay and replay.drew_on_chance and made.kind == "library"):
            try:
                text = self._entry(step)["form"]["source"].partition("\n")[0][:60]
            except NotRestored:
                text = "a statement whose record is not at hand"
            self.left_out.setdefault(made, []).append(text)

    def _replay(self, address: Address, names: Iterable[str] = ()) -> Replay:
        """Objects are given the state that they had then, and afterwards what they have now."""
        form = self._entry(address)["form"]
        inputs: dict[Address, object] = {}
        present: list[tuple[Made, dict[str, Any]]] = []
        together: dict[str, Any] = {}
        first_failure = None
        try:
            for given in form.get("inputs", ()):
                place = Address(given["at"])
                try:
                    if "part" not in given:
                        value = self._load(given, address) if "link" not in given else ABSENT
                    else:
                        if given["stored"] not in together:
                            together[given["stored"]] = self._load(given, address)
                        value = together[given["stored"]][given["part"]]
                    if place.is_object:
                        present.append((made := self.get(place), state.whole_state(made)))
                        state.set_state(made, value)
                except FAILURES as error:
                    value, failure = ABSENT, failure_from(error)
                    failure.culprit = failure.culprit or (None if place.is_object else place)
                    first_failure = first_failure or failure
                if not place.is_object:
                    inputs[place] = value
            for given in form.get("inputs", ()):
                if "link" in given:
                    inputs[Address(given["at"])] = inputs.get(given["link"]["at"], ABSENT)
            _throwaways.extend(
                it
                for it in inputs.values()
                if hasattr(type(it), "__del__") and id(it) not in self._ledger.made_by_id
            )
            scope = Address(form["globals"]["at"]).scope
            wanted: dict[Any, tuple[str, str]] = {name: (scope, name) for name in names}
            for it in form.get("makes", ()):
                wanted[Address(it["at"])] = Address(it["globals"]["at"]).scope, it["path"]
            replay = Replay(self._ledger, form, inputs, wanted)
        finally:
            for made, whole in present:
                state.set_state(made, whole, whole=True)
        if replay.error and first_failure and not isinstance(replay.error, Blocked):
            replay.error = first_failure
        return replay

    def _make_directly(self, address: Address) -> None:
        """A closure's cell, or a function whose statement did more than define it."""
        form = self._entry(address)["form"]
        if form["kind"] == "cell":
            self._adopt(address, CellType())
            return
        name, number = form["code"]
        statement = compiled(form["source"], form.get("lazy_annotations", False))
        code = [it for it in statement.inner_code if it.co_name == name][number]
        cells = tuple(self.get(Address(it["at"])).value for it in form.get("closure", ()))
        namespace = self._ledger.namespace(Address(form["globals"]["at"]).scope)
        self._adopt(address, FunctionType(code, namespace, None, None, cells or None))

    def _adopt(self, address: Address, value: object) -> Made:
        form = self._entry(address)["form"]
        made = Made(address, form["kind"], value)
        made.form = {it: form[it] for it in HOW_IT_IS_MADE if it in form}
        made.history = {Address(it["at"]): it.get("defines", "") for it in form.get("history", ())}
        made.skipped, made.is_backed = form.get("skipped", []), form.get("backed", False)
        made.has_old_inputs = form.get("old_inputs", False)
        made.replay_seconds = form.get("seconds", 0.0)
        state.note_as_made(made, is_repeatable=True)
        self.made.append(self._ledger.add(made))
        return made

    def fail(self, address: Address, error: BaseException) -> None:
        self._failed.setdefault(address, failure_from(error))


HOW_IT_IS_MADE = ("step", "type", "source", "lazy_annotations", "code", "globals", "format1")


def _keeps_what_it_drew(kind: str, value: Any) -> bool:
    """A function's or a plain class's data is set from its stored state."""
    if kind == "class":
        return state.is_made_by_library(value) or hasattr(value, "__dataclass_fields__")
    return kind == "library"
