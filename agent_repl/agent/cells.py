"""Takes one cell from its code to its recorded result."""

import binascii
import time
from collections.abc import Generator
from typing import TYPE_CHECKING, Literal

from msgspec.structs import replace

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
from agent_repl.interrupts import deferred
from agent_repl.memory.pictures import save_picture
from agent_repl.sandbox.kernel import Reply
from agent_repl.sandbox.output import LongOutputs, Output
from agent_repl.user import confirm

if TYPE_CHECKING:
    from agent_repl.agent.session import Session

CODE_LIMIT = 1_000_000
TOO_LONG = f"Not run: a cell can have at most {CODE_LIMIT:,} characters."
MOST_PICTURES = 16
MOST_SOURCES = 50


class Cells:
    def __init__(self, session: "Session") -> None:
        self._session = session
        self._pictures: list[Image] = []
        self._sources: dict[str, Source] = {}
        self.long_outputs = LongOutputs()
        self.code = ""  # of the latest cell

    def run(
        self,
        call: Call,
        by: Literal["model", "user"] = "model",
        runs: str = "",
        *,
        show_whole: bool = False,
    ) -> Generator[Event, None, CellResult]:
        """`runs` is the code as typed, where the call holds it masked.

        With `show_whole`, the output and the value are cut only in the transcript.

        After Ctrl-C the result is recorded, and then KeyboardInterrupt is raised.
        """
        session = self._session
        if refusal := self._refusal(call, by):
            refused = CellResult(id=call.id, status="refused", error=refusal)
            yield session.transcript.append(refused)
            return refused
        self.code = call.code
        session.keys.note_public(call.code)
        if path := session.kernel.start().grants.replaced():
            session.restart_kernel()
            yield Notice(text=f"{path} was replaced, so code now runs in a new kernel.")
        yield from session.watcher.before_cell(call.code, session.settings.allow_write)
        yield session.transcript.append(CellStarted(id=call.id, code=call.code, by=by))
        self._pictures, self._sources = [], {}
        output = Output(session.keys, show_whole=show_whole)
        began = time.perf_counter()
        timeout = session.settings.timeout
        request = session.kernel.request("run", timeout, output, code=runs or call.code)
        reply = yield from session.recording(request)
        with deferred():
            events = [*output.finish(), *session.mail()]
            result = self._result(call, reply, output, time.perf_counter() - began)
            changes, result.notes = session.skills.after_cell(call, reply)
        try:
            yield from events
            result.notes += session.kernel.background.take_notes(self.long_outputs)
            result.notes += session.gate_notes()
            result.notes += session.watcher.after_cell()
        finally:
            session.transcript.append(result)
            session.trace.write("cell", {"code": call.code, "result": result})
        has_more = show_whole and result.value
        yield replace(result, value=str(reply.body["value"])) if has_more else result
        yield from changes
        if reply.stopped == "interrupted":
            raise KeyboardInterrupt
        return result

    def add_picture(self, encoded: str) -> None:
        if len(self._pictures) >= MOST_PICTURES:
            raise Failure(f"A cell can show at most {MOST_PICTURES} pictures.")
        picture = save_picture(self._session.pictures, binascii.a2b_base64(encoded))
        if picture not in self._pictures:
            self._pictures.append(picture)

    def cite(self, url: str, title: str = "") -> None:
        if not str(url).startswith(("http://", "https://")):
            raise Failure("cite() takes an http or https address.")
        if len(self._sources) < MOST_SOURCES:
            self._sources.setdefault(url, Source(url[:2000], str(title)[:200]))

    def _refusal(self, call: Call, by: str) -> str | None:
        if call.problem:
            return call.problem
        if len(call.code) > CODE_LIMIT:
            return TOO_LONG
        settings = self._session.settings
        must_ask = by == "model" and (settings.approve or settings.sandbox == "restricted")
        if must_ask and not confirm(self._session.mailbox, "Run this cell?", call.code, "python"):
            return "Not run: the user did not approve this cell."
        return None

    def _shortened(self, reply: Reply, part: str) -> str | None:
        text, unsent = reply.body.get(part), reply.body.get(f"{part}_unsent")
        dropped = unsent if isinstance(unsent, int) and unsent > 0 else 0
        return self.long_outputs.shorten(str(text), dropped=dropped) if text else None

    def _result(self, call: Call, reply: Reply, output: Output, seconds: float) -> CellResult:
        value, error = self._shortened(reply, "value"), self._shortened(reply, "error")
        status: CellStatus = "error" if error else "ok"
        if reply.lost:
            status, error = "crashed", f"The kernel was lost: {reply.lost}."
        if reply.stopped and error:
            status = reply.stopped
            limit = self._session.settings.timeout
            why = f"Timed out after {limit:g} s." if status == "timeout" else "Interrupted."
            error = f"{error.removesuffix('KeyboardInterrupt').rstrip()}\n{why}".lstrip()
        return CellResult(
            id=call.id,
            status=status,
            output=output.text(self.long_outputs),
            value=value,
            error=error,
            images=self._pictures,
            sources=list(self._sources.values()),
            seconds=round(seconds, 4),
        )
