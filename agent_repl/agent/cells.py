"""Takes one cell from its code to its recorded result."""

import binascii
import time
from collections.abc import Callable, Generator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from msgspec import Struct
from msgspec.structs import replace

from agent_repl.cancellation import Cancellation
from agent_repl.errors import Failure
from agent_repl.events import (
    Call,
    CellResult,
    CellStarted,
    CellStatus,
    Event,
    Image,
    Notice,
    Source,
)
from agent_repl.keys import Keys
from agent_repl.keys.misused_stand_ins import stand_in_notes
from agent_repl.mailbox import Mailbox
from agent_repl.memory.pictures import save_picture
from agent_repl.memory.transcript import Transcript
from agent_repl.model.trace import Trace
from agent_repl.sandbox.kernel import Kernel, Reply
from agent_repl.sandbox.output import LongOutputs, Output
from agent_repl.settings import Settings
from agent_repl.user import confirm

if TYPE_CHECKING:
    from agent_repl.agent.wall_notes import WallNotes
    from agent_repl.skills.book import SkillBook
    from agent_repl.workspace.watcher import WorkspaceWatcher

CODE_LIMIT = 1_000_000
TOO_LONG = f"Not run: a cell can have at most {CODE_LIMIT:,} characters."
MOST_PICTURES = 16
MOST_SOURCES = 50


class Exhibits:
    """The pictures that the running cell has shown, and the sources that it has cited."""

    def __init__(self, pictures_folder: Callable[[], Path]) -> None:
        self._pictures_folder = pictures_folder
        self.clear()

    def clear(self) -> None:
        self.pictures: list[Image] = []
        self.sources: dict[str, Source] = {}

    def add_picture(self, encoded: str) -> None:
        if len(self.pictures) >= MOST_PICTURES:
            raise Failure(f"A cell can show at most {MOST_PICTURES} pictures.")
        picture = save_picture(self._pictures_folder(), binascii.a2b_base64(encoded))
        if picture not in self.pictures:
            self.pictures.append(picture)

    def cite(self, url: str, title: str = "") -> None:
        if not str(url).startswith(("http://", "https://")):
            raise Failure("cite() takes an http or https address.")
        if len(self.sources) < MOST_SOURCES:
            self.sources.setdefault(url, Source(url[:2000], str(title)[:200]))


class Cells(Struct, kw_only=True):
    """Runs cells in the kernel, with all that must happen before and after each one."""

    settings: Callable[[], Settings]
    kernel: Kernel
    transcript: Transcript
    keys: Keys
    skills: "SkillBook"
    watcher: "WorkspaceWatcher"
    exhibits: Exhibits
    long_outputs: LongOutputs
    walls: "WallNotes"
    gate_notes: Callable[[], list[str]]  # its refusals, which an HTTP client may have hidden
    server_notes: Callable[[str], list[str]]
    routine_notes: Callable[[bool, bool], list[str]]
    mailbox: Mailbox
    trace: Trace
    cancellation: Cancellation

    def run(
        self,
        call: Call,
        by: Literal["model", "user"] = "model",
        runs: str = "",
        *,
        show_whole: bool = False,
    ) -> Generator[Event, None, CellResult]:
        """Run the call's code, or `runs`: the user's code as typed, where the call has it masked.

        With `show_whole`, the output and the value are cut only in the transcript.
        If the turn is cancelled, the result is recorded before `Cancelled` is raised.
        """
        self.cancellation.check()
        if refusal := self._refusal(call, by):
            refused = CellResult(id=call.id, status="refused", error=refusal)
            yield self.transcript.append(refused)
            return refused
        return (yield from self._run(call, by, runs, show_whole))

    def _run(
        self, call: Call, by: Literal["model", "user"], runs: str, show_whole: bool
    ) -> Generator[Event, None, CellResult]:
        yield from self.cancellation.checked(self._prepare(call))
        yield self.transcript.append(CellStarted(id=call.id, code=call.code, by=by))
        output = Output(self.keys, show_whole=show_whole)
        began, settings = time.perf_counter(), self.settings()
        limit, is_soft = settings.cell_limit(call.timeout), settings.timeout is None
        reply = yield from self.kernel.request(
            "run", limit, output, may_overrun=is_soft, code=runs or call.code
        )
        with self.cancellation.shielded():
            events = [*output.finish(), *self.mailbox.collect()]
            result = self._result(call, reply, output, time.perf_counter() - began)
            self.exhibits.clear()  # what a job shows between cells goes with the next one
            changes, result.notes = self.skills.after_cell(reply)
        try:
            yield from events
            result.notes += self.kernel.background.take_notes(self.long_outputs)
            result.notes += (of_gate := self.gate_notes())
            shown = f"{result.output}{result.value}"
            # Cancelling one of its questions must not keep the result from being shown.
            with self.cancellation.shielded(), suppress(KeyboardInterrupt):
                result.notes += self.watcher.after_cell()
                result.notes += self._wall_notes(call, reply, result)
                if not (of_gate or self.cancellation.requested):  # the gate saw more
                    result.notes += stand_in_notes(self.keys, call.code, shown, result.error)
                result.notes += self.server_notes(call.code * (result.status == "ok"))
                result.notes += self.routine_notes(result.status == "ok", bool(changes))
        finally:
            self.transcript.append(result)
            self.trace.write("cell", {"code": call.code, "result": result})
        has_more = show_whole and result.value
        yield replace(result, value=str(reply.body["value"])) if has_more else result
        yield from changes
        self.cancellation.check()
        return result

    def _wall_notes(self, call: Call, reply: Reply, result: CellResult) -> list[str]:
        if not self.kernel.greeted:
            return []
        parts = (result.output, result.value, result.error, reply.body.get("complaints"))
        told, may_ask = "\n".join(map(str, filter(None, parts))), not self.cancellation.requested
        notes = self.walls.after_cell(self.kernel.start(), call.code, told, ask=may_ask)
        return list(map(self.keys.mask, notes))

    def _refusal(self, call: Call, by: str) -> str | None:
        if call.problem:
            return call.problem
        if len(call.code) > CODE_LIMIT:
            return TOO_LONG
        settings = self.settings()
        must_ask = by == "model" and (settings.approve or settings.sandbox == "restricted")
        if must_ask and not confirm(self.mailbox, "Run this cell?", call.code, "python"):
            return "Not run: the user did not approve this cell."
        return None

    def _prepare(self, call: Call) -> Generator[Event, None, None]:
        self.keys.begin_cell(call.code)
        if path := self.kernel.start().grants.replaced():
            self.kernel.replace()
            self.skills.kernel_replaced()
            yield Notice(text=f"{path} was replaced, so code now runs in a new kernel.")
        yield from self.watcher.before_cell(call.code)

    def _shortened(self, reply: Reply, part: str) -> str | None:
        text, unsent = reply.body.get(part), reply.body.get(f"{part}_unsent")
        dropped = unsent if isinstance(unsent, int) and unsent > 0 else 0
        return self.long_outputs.shorten(str(text), dropped=dropped) if text else None

    def _result(self, call: Call, reply: Reply, output: Output, seconds: float) -> CellResult:
        value, error = self._shortened(reply, "value"), self._shortened(reply, "error")
        status: CellStatus = "error" if error else "ok"
        if reply.lost:
            status, error = "crashed", f"The kernel was lost: {reply.lost}."
        if reply.stopped:  # even with no error: the signal may have ended a program that it ran
            status, limit = reply.stopped, self.settings().cell_limit(call.timeout)
            why = f"Timed out after {limit:g} s." if status == "timeout" else "Interrupted."
            error = f"{(error or '').removesuffix('KeyboardInterrupt').rstrip()}\n{why}".lstrip()
        return CellResult(
            id=call.id,
            status=status,
            output=output.text(self.long_outputs),
            value=value,
            error=error,
            images=self.exhibits.pictures,
            sources=list(self.exhibits.sources.values()),
            seconds=round(seconds, 4),
        )
