"""Gets the next reply of a conversation from one model, making room for it first."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import TypeVar

from agent_repl.errors import Failure
from agent_repl.events import (
    AssistantMessage,
    Call,
    Compaction,
    Event,
    Notice,
    Progress,
    Retrying,
    SideRequest,
    Usage,
)
from agent_repl.memory.transcript import Transcript
from agent_repl.model.compaction import FULL, SUMMARISE, Planner
from agent_repl.model.connection import Connection
from agent_repl.model.draft import HOW_TO_CALL, Draft, new_call_id
from agent_repl.model.pictures import pictures_to_leave_out
from agent_repl.model.provider_errors import (
    ImagesRejected,
    MalformedCall,
    Overflow,
    ReasoningRejected,
)
from agent_repl.model.request_builder import RequestBuilder
from agent_repl.model.token_estimate import USUAL_RATE, clip
from agent_repl.model.trace import Trace
from agent_repl.model.written_calls import written_call

T = TypeVar("T")

SMALLEST_WINDOW = 2_048
ASSUMED_WINDOW = 32_000
CRAMPED_WINDOW = 16_000
MOST_OVERFLOWS = 3
MOST_BAD_REPLIES = 4
REPEATING = "The reply kept repeating itself, and was cut short."


class Dialogue:
    """One conversation with one model. `check_budget` raises if no more may be spent."""

    def __init__(
        self,
        connection: Connection,
        system: str,
        transcript: Transcript,
        trace: Trace,
        check_budget: Callable[[], None],
    ) -> None:
        self.connection = connection
        self.request = RequestBuilder(connection.wire, system)
        self._written_for = connection.wire, connection.wire.must_answer_results
        self._transcript = transcript
        self._trace = trace
        self._check_budget = check_budget
        self._bad_replies = 0
        self._must_look = connection.endpoint.provider.cuts_silently

    def reply(self) -> Generator[Event, None, AssistantMessage]:
        if self._bad_replies >= MOST_BAD_REPLIES:
            self._bad_replies = 0
            raise Failure(
                f"{self.connection.endpoint.name} made no valid call in {MOST_BAD_REPLIES} tries. "
                "It may not support tools: try another with /model."
            )
        self.request.update(self._transcript.live)
        yield from self._warn_of_small_window()
        small = self.request.tokens < SMALLEST_WINDOW * FULL  # it fits any window
        connection = self.connection
        yield from self._make_room(
            connection.known_window if small else connection.window(wait=True)
        )
        try:
            draft, usage = yield from self._send()
            message = self._message(draft, usage)
        except MalformedCall as error:
            draft, call = Draft(), Call(new_call_id(), "", f"Not run: {error} {HOW_TO_CALL}")
            message = self._message(draft, Usage(cost=0.0))
            message.calls = [call]
        all_bad = bool(message.calls) and all(call.problem for call in message.calls)
        self._bad_replies = self._bad_replies + 1 if all_bad else 0
        self._trace.write("reply", message)
        self._transcript.append(message)
        if draft.ending == "filtered":
            reason = f" ({draft.reason[:100]})" * (draft.reason not in ("", "content_filter"))
            raise Failure(
                f"{connection.endpoint.title}'s content filter stopped the reply{reason}."
            )
        if draft.ending == "repeating":
            if not message.calls:
                raise Failure(REPEATING)
            yield Notice(text=REPEATING, level="warning")
        if draft.ending == "length" and not message.calls:
            raise Failure(
                "The answer was cut off at the output limit. "
                "Ask it to go on, or raise --max-output-tokens."
            )
        yield message
        return message

    def compact(self) -> Generator[Event, None, None]:
        self.request.update(self._transcript.live)
        before = self.request.tokens
        planner = self._planner(self.connection.window(wait=True) or ASSUMED_WINDOW)
        if plan := planner.plan_on_request():
            yield from self._carry_out(planner, plan, in_turn=False)
            after = self.request.tokens
            yield Notice(text=f"Compacted from about {before:,} tokens to about {after:,}.")
        else:
            yield Notice(text="There is nothing older than the last turn to summarise.")

    def _send(self) -> Generator[Event, None, tuple[Draft, Usage]]:
        """Pictures stay left out only if the request succeeded without them."""
        wire = self.connection.wire
        before = wire.refused_pictures, wire.sees
        try:
            return (yield from self._send_until_accepted())
        except BaseException:
            if before != (wire.refused_pictures, wire.sees):
                wire.refused_pictures, wire.sees = before
                self.request.rebuild(self._transcript.live)
            raise

    def _send_until_accepted(self) -> Generator[Event, None, tuple[Draft, Usage]]:
        connection, overflows, picture_refusal = self.connection, 0, ""
        trials: Iterator[set[str]] | None = None
        while True:
            self._check_budget()
            try:
                reply = yield from connection.send(self._messages, self._transcript.header.id)
                if picture_refusal:
                    yield Notice(text=picture_refusal, level="warning")
                return reply
            except ImagesRejected as error:
                wire = connection.wire
                trials = trials or pictures_to_leave_out(
                    self.request.pictures, wire.refused_pictures, oldest=error.are_too_many
                )
                if not wire.sees or (left_out := next(trials, None)) is None:
                    raise
                wire.refused_pictures, wire.sees = left_out, not error.is_blind
                what = "the older pictures" if error.are_too_many else "that picture"
                picture_refusal = f"{error} Going on without {what if wire.sees else 'pictures'}."
                self.request.rebuild(self._transcript.live)
            except ReasoningRejected:
                # What came before it has changed, or else the provider takes none back at all.
                wire, request, live = connection.wire, self.request, self._transcript.live
                if not wire.replays_reasoning or request.stale_until == len(live):
                    raise
                wire.replays_reasoning = wire.binds_reasoning or not request.stale_until
                request.stale_until = len(live)
                request.rebuild(live)
            except Overflow as error:
                overflows += 1
                if overflows > MOST_OVERFLOWS or not (yield from self._recover(error)):
                    raise Failure(f"{error} Send less at once, or choose a larger model.") from None
                yield Retrying(reason="The conversation was too long, and is compacted.", seconds=0)

    def _messages(self) -> list[bytes]:
        """The request as the wire now wants it."""
        wire = self.connection.wire
        if self._written_for != (wire, wire.must_answer_results):
            self._written_for, self.request.wire = (wire, wire.must_answer_results), wire
            self.request.rebuild(self._transcript.live)
        return self.request.messages()

    def _make_room(self, window: int | None) -> Generator[Event, None, None]:
        if window and self.request.tokens > window * FULL:
            planner = self._planner(window)
            self._check_fit(planner, window)
            if plan := planner.plan():
                yield from self._carry_out(planner, plan)

    def _recover(self, overflow: Overflow) -> Generator[Event, None, bool]:
        """Compact after a request was refused as too long. Return whether that was possible.

        Whatever our estimate says, the window is no larger than the request that it refused.
        """
        connection, refused = self.connection, self.request.tokens
        connection.stated_window = overflow.window or connection.stated_window
        window = connection.window(wait=True)
        planner = self._planner(min(window or refused, refused))
        if window:
            self._check_fit(planner, window)
        elif refused > SMALLEST_WINDOW:
            connection.stated_window = refused
        if plan := planner.plan() or planner.plan_on_request():
            yield from self._carry_out(planner, plan)
        return plan is not None

    def _check_fit(self, planner: Planner, window: int) -> None:
        # A short first request overstates tokens per byte, which must not refuse a long message.
        least = round(planner.least_size() * min(self.request.scale.rate, USUAL_RATE))
        if least > window:
            raise Failure(
                f"This message makes a request of about {least:,} tokens, and the window holds "
                f"{window:,}. Send less, or put it in a file for a cell to read."
            )

    def _planner(self, window: int) -> Planner:
        request = self.request
        return Planner(self._transcript.live, request.scale.weight(window), request.fixed_weight)

    def _carry_out(
        self, planner: Planner, plan: Compaction, *, in_turn: bool = True
    ) -> Generator[Event, None, None]:
        if plan.summarised_until > planner.before.summarised_until:
            passages = planner.passages(plan.summarised_until)
            for number, passage in enumerate(passages):
                if in_turn:
                    self._check_budget()
                share = number / len(passages) if len(passages) > 1 else None
                yield Progress(text="Summarising earlier messages", fraction=share)
                plan.summary = yield from self._summarise(
                    plan.summary, passage, planner.summary_size
                )
        yield self._transcript.append(plan)
        self.request.update(self._transcript.live)

    def _summarise(self, summary: str, passage: str, size: int) -> Generator[Event, None, str]:
        instructions = SUMMARISE.format(words=max(size // 8, 30))
        earlier = f"Summary of what came before: {clip(summary, size)}\n\n" if summary else ""
        for part in range(MOST_OVERFLOWS):
            record = earlier + clip(passage, len(passage.encode()) >> part)
            try:
                question = self.connection.ask(f"{record}\n\n---\n\n{instructions}")
                draft, usage = yield from _only_retries(question)
            except Overflow:
                continue
            except MalformedCall:
                break
            name = self.connection.endpoint.name
            yield self._transcript.append(SideRequest(purpose="summary", model=name, usage=usage))
            if draft.text.strip():
                return clip(draft.text.strip(), size)
            break
        return clip(earlier + passage, size)  # an excerpt is better than a stuck conversation

    def _message(self, draft: Draft, usage: Usage) -> AssistantMessage:
        text, extras = draft.text, draft.finish_extras()
        calls = draft.finish_calls(self.request.call_ids)
        if not calls and (written := written_call(text)):
            text, calls, extras = written[0], [written[1]], {}
        endpoint = self.connection.endpoint
        return AssistantMessage(
            text=text,
            calls=calls,
            model=endpoint.name,
            origin=endpoint.origin,
            reasoning=draft.reasoning,
            extras=extras,
            usage=usage,
        )

    def _warn_of_small_window(self) -> Generator[Event, None, None]:
        if not self._must_look:
            return
        yield Progress(text=f"Loading {self.connection.endpoint.model}")
        window, self._must_look = self.connection.window(wait=True), False
        if window and window < CRAMPED_WINDOW:
            yield Notice(
                text=f"The window is only {window:,} tokens, so older messages are soon "
                "summarised. Start Ollama with OLLAMA_CONTEXT_LENGTH=64000 for more.",
                level="warning",
            )


def _only_retries(events: Generator[Event, None, T]) -> Generator[Event, None, T]:
    """Pass on the waits of a request, but not its text."""
    with closing(events):
        try:
            while True:
                if isinstance(event := next(events), Retrying):
                    yield event
        except StopIteration as end:
            result: T = end.value
            return result
