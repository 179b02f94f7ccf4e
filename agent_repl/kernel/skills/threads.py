"""Follows the threads that cells start, which change data between cells and end with the kernel."""

from __future__ import annotations

import sys

from agent_repl.kernel.cells import has_tasks
from agent_repl.kernel.skills.discovery import Discovery

TYPE_CHECKING = False
if TYPE_CHECKING:
    from threading import Thread

    from agent_repl.kernel.effects import Watch
    from agent_repl.kernel.skills.ledger import Ledger
    from agent_repl.kernel.skills.places import Place, Step
    from agent_repl.kernel.skills.tracker import Tracker

HANDING_OVER = frozenset(["submit", "apply_async", "run_coroutine_threadsafe", "create_task"])
POOLS = ("concurrent.", "multiprocessing.", "tqdm.")  # these start threads as they need them


class Threads:
    """The threads of one kernel. `shared` are the places that they may change at any time."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.shared: dict[Place, None] = {}
        self._started: dict[Thread, str] = {}  # each with its statement, if code itself started it

    def note_use(self, step: Step, tracker: Tracker, watch: Watch) -> None:
        if not (threading := sys.modules.get("threading")):
            return
        if "thread" in watch.effects or not HANDING_OVER.isdisjoint(tracker.mentions):
            self.shared |= dict.fromkeys(tracker.written)
        for thread in threading.enumerate() if "thread" in watch.effects else ():
            is_own = "start" in tracker.mentions and not _is_incidental(thread)
            self._started.setdefault(thread, step.summary * is_own)

    def running(self) -> list[str]:
        """For each: the statement that started it, with its name as a comment."""
        self._started = {thread: it for thread, it in self._started.items() if thread.is_alive()}
        return [f"{text}  # {thread.name}" for thread, text in self._started.items() if text]

    def note_changes(self) -> None:
        """At the end of a cell, and before the kernel is stopped."""
        if not self.shared:
            return
        have_ended = sys.modules["threading"].active_count() == 1 and not has_tasks()
        ledger, discovery = self._ledger, Discovery(self._ledger)
        for place in self.shared:
            if ledger.places.get(place.address) is place and not place.snapshot.problem:
                is_changed = discovery.refresh(place)
                ledger.dirty |= dict.fromkeys([place, *place.mates] * is_changed + discovery.found)
        if have_ended:
            self.shared = {}


def _is_incidental(thread: Thread) -> bool:
    work = getattr(thread, "_target", None) or type(thread)
    is_main = thread is sys.modules["threading"].main_thread()
    return is_main or str(getattr(work, "__module__", "")).startswith(POOLS)
