"""Adds up tokens and money, for the turn and for the conversation. Undone turns still count."""

import threading

from agent_repl.events import AssistantMessage, SideRequest, TurnStarted, Usage, UserMessage
from agent_repl.memory.transcript import Transcript

NOTHING = Usage(cost=0.0)


def money(cost: float | None) -> str:
    if cost is None:
        return "unknown"
    return f"${cost:,.2f}" if cost >= 1 or not cost else f"${cost:.4f}"


def plus(first: Usage, second: Usage | None) -> Usage:
    second = second or Usage()
    return Usage(
        first.input_tokens + second.input_tokens,
        first.cached_tokens + second.cached_tokens,
        first.output_tokens + second.output_tokens,
        None if first.cost is None or second.cost is None else first.cost + second.cost,
    )


class Spending:
    """The tokens and money that a conversation has used. Any thread may call it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._read = 0
        self._turn = self._turn_before = self._total = NOTHING
        self._unrecorded: dict[int, SideRequest] = {}

    def expect(self, request: SideRequest) -> None:
        """Count a request that is still on its way to the transcript."""
        with self._lock:
            self._unrecorded[id(request)] = request

    def totals(self, transcript: Transcript) -> tuple[Usage, Usage]:
        """The usage of the last turn, and that of the whole conversation.

        A turn that a job starts counts with the one before, or each would have a new `max_cost`.
        """
        with self._lock:
            read, turn, total = self._read, self._turn, self._total
            for record in (new := transcript.records[read:]):
                if isinstance(record, TurnStarted):
                    turn, self._turn_before = NOTHING, turn
                elif isinstance(record, UserMessage) and record.role == "waking":
                    turn = plus(turn, self._turn_before)
                elif isinstance(record, AssistantMessage | SideRequest):
                    turn, total = plus(turn, record.usage), plus(total, record.usage)
                    self._unrecorded.pop(id(record), None)
            self._read, self._turn, self._total = read + len(new), turn, total
            for request in self._unrecorded.values():
                turn, total = plus(turn, request.usage), plus(total, request.usage)
            return turn, total
