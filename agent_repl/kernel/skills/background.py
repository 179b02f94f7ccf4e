"""Stores very large values from a forked copy of the kernel, so that no cell waits for it."""

from __future__ import annotations

import gc
import hashlib
import math
import mmap
import os
import pickle
import select
import signal
import warnings
from contextlib import suppress
from json import dumps, loads  # by name, as a cell may patch the module

from agent_repl.kernel import effects, stored
from agent_repl.kernel.skills.discovery import content_of
from agent_repl.kernel.skills.entries import entry_for
from agent_repl.kernel.skills.pickling import Pickler, describe_failure
from agent_repl.kernel.skills.places import Made, Variable, sharing_groups
from agent_repl.kernel.skills.snapshot import FAILED, JOINT, SAVING, UNCHANGED, related
from agent_repl.kernel.skills.taking_apart import Unstorable
from agent_repl.kernel.skills.trials import CANNOT_FORK

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from agent_repl.kernel.skills.ledger import Ledger
    from agent_repl.kernel.skills.places import Place

    Outcome = dict[str, Any]

STALLED_SECONDS = 60
OUTCOMES_SIZE = 2**22


class BackgroundSave:
    """One save. Its values get their names, and their entries, before it starts.

    If a value turns out to equal its last version, a marker is stored in its place, and the host
    passes over its entry. Unless `name_values` is called, the save only finds the digests.
    """

    def __init__(self, ledger: Ledger, places: list[Place]) -> None:
        self._ledger = ledger
        self._places = places
        self._values = [content_of(place) for place in places]
        self._earlier = [(it.pending, it.stored.digest, it.stored_with) for it in places]
        self._may_keep = [_says_the_same(place) for place in places]
        self._is_huge = [place.is_huge for place in places]
        self._edits = {place: place.edits for place in places}
        self._packages = {it for place in places for it in place.snapshot.packages}
        self._names: list[str] = []
        self._lease: stored.Upload | None = None
        self._outcomes = mmap.mmap(-1, OUTCOMES_SIZE)
        self._running: int | None = None  # a pipe that closes when the copy ends
        self._child = 0
        self._started = False
        for place in places:
            place.pending = self

    def may_keep(self, place: Place) -> bool:
        return self._may_keep[self._places.index(place)]

    def name_values(self) -> None:
        self._names = [place.stored.name for place in self._places]
        # For as long as this is open, the host knows that it must wait before it ends the kernel.
        with suppress(stored.StoreError):
            self._lease = stored.Upload([related(name, SAVING) for name in self._names])

    def start(self) -> None:
        if self._started:
            return
        self._started = True
        try:
            if CANNOT_FORK.isdisjoint(self._packages):
                self._fork()
            elif self._names:
                self._work()
        except OSError:  # there is no memory, or no process, for a copy
            self._work()
        finally:
            self._values, self._earlier = [], []
            for place in self._places:
                if isinstance(place, Variable) and self._ledger.scope_of(place.namespace) is None:
                    place.namespace = {}  # a step's input, which only this save was holding
            if self._lease:
                self._lease.close()

    def is_done(self) -> bool:
        return self._started and (self._running is None or _has_ended(self._running, 0))

    def outcomes(self) -> list[Outcome]:
        """Wait for them. A copy that died has left none."""
        if self._running is not None:
            _has_ended(self._running, None)
        text = self._outcomes[: self._outcomes.find(b"\0", 0)]
        return loads(text) if text else [{"problem": "could not be stored"} for _ in self._places]

    def apply(self) -> None:
        """Wait for it, and note what it has found."""
        ledger = self._ledger
        for place, outcome in zip(self._places, self.outcomes(), strict=True):
            if outcome.get("changes_when_read") is False:
                place.plain_at = self._edits[place]
            if place.pending is not self:
                continue
            place.pending, place.stored.digest = None, outcome.get("digest")
            if "problem" in outcome and self._names and ledger.places.get(place.address) is place:
                name = "Some data" if place.address.is_object else place.address.name
                ledger.notes[place.address] = (
                    f"{name} will not come back after a restart: it {outcome['problem']}."
                )
            elif "mates" in outcome:
                mates = {self._places[number] for number in outcome["mates"]}
                place.stored_with = mates if len(mates) > 1 else set()
                if place not in ledger.dirty and all(
                    it.pending in (self, None) for it in place.mates
                ):
                    place.mates = set(place.stored_with)
                    found = map(ledger.places.get, outcome["made"])
                    place.may_hold = {it for it in found if isinstance(it, Made)}
        if self._running is not None:
            os.close(self._running)
            self._running = None
            with suppress(ChildProcessError):
                os.waitpid(self._child, 0)

    def _fork(self) -> None:
        effects.flush_output()
        with effects.unguarded(), warnings.catch_warnings(action="ignore"):
            reading, writing = os.pipe()
            try:
                self._child = os.fork()
            except OSError:
                os.close(reading)
                os.close(writing)
                raise
            if self._child:
                os.close(writing)
                self._running = reading
                effects.spare(self._child)
                return
            try:
                gc.disable()
                signal.signal(signal.SIGINT, signal.SIG_IGN)
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                self._child = -1
                self._work()
            finally:
                os._exit(0)

    def _work(self) -> None:
        values, names = self._values, self._names
        earlier = [self._last_version(number) for number in range(len(values))]
        must_look = not names or len(values) > 1 or (self._may_keep[0] and earlier[0][0])
        outcomes = [self._write(value, None) if must_look else {} for value in values]
        shared = {number: it.pop("mutable", set()) for number, it in enumerate(outcomes)}
        for group in sharing_groups(shared) if names else ():
            mates = {self._places[number] for number in group} if len(group) > 1 else set()
            now = [(outcomes[number].get("digest", ""), mates) for number in group]
            if all(self._may_keep[n] for n in group) and now == [earlier[n] for n in group]:
                result = _put([related(names[number], UNCHANGED) for number in group], "")
            elif len(group) > 1:
                together = {names[number]: values[number] for number in group}
                result = self._write(together, [related(it, JOINT) for it in together], parts=True)
                result.pop("digest", None)
            else:  # a small one has been stored already
                [only] = group
                result = self._write(values[only], [names[only]]) if self._is_huge[only] else {}
            result.pop("mutable", None)
            for number in group:
                outcomes[number] |= result | {"mates": group}
                if "problem" in result:
                    outcomes[number].pop("digest", None)
                    _put([related(names[number], FAILED)], result["problem"])
        self._outcomes.write(dumps(outcomes).encode())

    def _last_version(self, number: int) -> tuple[str | None, set[Place]]:
        """The digest of a value as it was last stored, and the places that it was stored with."""
        pending, digest, mates = self._earlier[number]
        if not pending:
            return digest, mates
        outcome = pending.outcomes()[pending._places.index(self._places[number])]
        if len(outcome.get("mates", ())) > 1:
            mates = {pending._places[it] for it in outcome["mates"]}
        elif "mates" in outcome:
            mates = set()
        return outcome.get("digest"), mates

    def _write(self, value: Any, names: list[str] | None, *, parts: bool = False) -> Outcome:
        """With no names, it is only looked at."""
        for deep in (False, True):
            sink = _Sink(in_copy=self._child < 0)
            try:
                sink.upload = stored.Upload(names) if names else None
                pickler = Pickler(sink, self._ledger, math.inf, deep=deep)
                pickler.write(value, parts=parts)
                if pickler.unknown:
                    raise Unstorable("holds code whose source is not known")
                if sink.upload:
                    sink.upload.finish()
            except stored.StoreError as error:
                return {"problem": f"could not be stored ({str(error).rstrip('.')})"}
            except Exception as error:
                if deep or not isinstance(error, RecursionError):
                    return {"problem": describe_failure(error)}
            else:
                break
            finally:
                if sink.upload:
                    sink.upload.close()
        made = [it.address for it in pickler.snapshot.made]
        mutable = pickler.lasting_ids() if len(self._values) > 1 else set()
        outcome = {"digest": sink.hasher.hexdigest(), "made": made, "mutable": mutable}
        return outcome | {"changes_when_read": pickler.snapshot.changes_when_read}


class _Sink:
    """A copy that stops making progress, as on a lock that a lost thread held, is ended."""

    def __init__(self, *, in_copy: bool) -> None:
        self.hasher = hashlib.sha256()
        self.upload: stored.Upload | None = None
        self._in_copy = in_copy
        self.write(b"")

    def write(self, data: Any) -> int:
        with pickle.PickleBuffer(data).raw() as view:
            if self._in_copy:
                signal.alarm(STALLED_SECONDS + (view.nbytes >> 24))
            self.hasher.update(view)
            return self.upload.write(view) if self.upload else view.nbytes


def _says_the_same(place: Place) -> bool:
    """Whether its last entry still holds, if its value has not changed."""

    def without_value(entry: dict[str, Any]) -> tuple[Any, ...]:
        rest = {name: it for name, it in entry.items() if name not in ("form", "needs")}
        return rest, entry["form"].get("history"), entry["form"].get("held_by")

    if not place.recorded or "stored" not in place.recorded.get("form", ()):
        return False
    if not place.is_huge and place.snapshot.digest != place.stored.digest:
        return False
    return without_value(place.recorded) == without_value({"form": {}} | entry_for(place))


def _put(names: list[str], text: str) -> Outcome:
    with suppress(stored.StoreError):
        stored.put([(name, text.encode(), None) for name in names])
    return {}


def _has_ended(pipe: int, seconds: int | None) -> bool:
    poller = select.poll()
    poller.register(pipe, select.POLLIN)
    return bool(poller.poll(seconds))
