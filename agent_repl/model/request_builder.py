"""Turns a transcript's live records into a valid request, encoding each of them only once."""

from collections.abc import Sequence

import msgspec

from agent_repl.events import (
    AssistantMessage,
    CellResult,
    CellStarted,
    Compaction,
    Image,
    JobEnded,
    Note,
    Record,
    UserMessage,
)
from agent_repl.model.draft import encodable
from agent_repl.model.token_estimate import MESSAGE_WEIGHT, Scale, result_text, weight
from agent_repl.model.wire import Json, Wire

NO_RESULT = "Interrupted. Its result is not known."
NO_MESSAGE = "(This message is lost.)"
NO_ANSWER = "(This turn was stopped before I answered.)"
STEERING = "[The user says, while you work:]"
RESULT_SEEN = "(I have the result.)"
SUMMARY = (
    "[Earlier messages are replaced by this summary; recall(query) finds their full text. "
    "Variables and skills are untouched.]"
)


def last_compaction(live: Sequence[Record]) -> tuple[int, Compaction]:
    for position in range(len(live) - 1, -1, -1):
        if isinstance(record := live[position], Compaction):
            return position, record
    return 0, Compaction()


def kept_after_summary(live: Sequence[Record], until: int, now: int) -> list[Record]:
    """The records in `live[:until]` that are sent whole beside their summary.

    Those are the last note on each topic and the user's latest request, as of position `now`.
    """
    notes: dict[str, int] = {}
    request: list[int] = []
    for position, record in enumerate(live[:now]):
        if isinstance(record, Note) and record.topic:
            notes[record.topic] = position
        elif isinstance(record, UserMessage):
            request = [position] if record.role == "opening" else [*request, position]
    return [live[position] for position in (*notes.values(), *request) if position < until]


class RequestBuilder:
    """The messages of the next request, kept up to date with the transcript.

    Records only ever add messages at the end, so each request extends the one before, until a
    compaction or an undo starts it afresh. `weight` is the request's size in bytes, roughly, which
    `scale` turns into tokens.
    """

    def __init__(self, wire: Wire, system: str) -> None:
        self.system = system
        self.scale = Scale()
        self.fixed_weight = len(encodable(system).encode()) + 5 * MESSAGE_WEIGHT
        self.wire = wire
        self.stale_until = 0  # the position before which replies go without their reasoning
        self.rebuild([])

    @property
    def tokens(self) -> int:
        return self.scale.tokens(self.weight)

    def update(self, live: Sequence[Record]) -> None:
        read = self._read
        undone = read > len(live) or (read > 0 and live[read - 1] is not self._last)
        if (
            undone
            or self._is_inconsistent
            or any(isinstance(new, Compaction) for new in live[read:])
        ):
            self.rebuild(live)
        else:
            self._extend(live)

    def rebuild(self, live: Sequence[Record]) -> None:
        self._is_inconsistent = True
        self.stale_until = min(self.stale_until, len(live))  # an undo may have shortened it
        self._compacted_at, compaction = last_compaction(live)
        self._shrunk_until = compaction.shrunk_until
        self._read = compaction.summarised_until
        self.weight = self.fixed_weight
        self.pictures: list[str] = []  # the paths of all that it holds
        self._follows_result = False
        self.call_ids: set[str] = set()
        self._messages = [
            msgspec.json.encode({"role": "system", "content": encodable(self.system)})
        ]
        self._open_calls: dict[str, str] = {}
        self._own_cells: dict[str, str] = {}
        self._user_texts: list[str] = []
        self._pictures: list[Image] = []
        self._result_pictures: list[Image] = []
        self._answered = True
        if compaction.summarised_until:
            self._user_texts.append(f"{SUMMARY}\n{compaction.summary}")
            self.weight += len(self._user_texts[0].encode())
            for record in kept_after_summary(live, compaction.summarised_until, self._compacted_at):
                self.weight += weight(record)
                if isinstance(record, UserMessage):
                    self._user_texts.append(f"[The user's latest request, in full:]\n{record.text}")
                    self._pictures += record.images
                elif isinstance(record, Note):
                    self._user_texts.append(record.text)
        self._extend(live)

    def messages(self) -> list[bytes]:
        self._is_inconsistent = True
        self._close_calls()
        self._add_user_message()
        self._is_inconsistent = False
        return self._messages

    def _extend(self, live: Sequence[Record]) -> None:
        self._is_inconsistent = True  # in case an exception cuts this short
        for position in range(self._read, len(live)):
            self._take(live[position], position)
        self._read, self._last = len(live), live[-1] if live else None
        self._is_inconsistent = False

    def _take(self, record: Record, position: int) -> None:
        shrunk = position < self._shrunk_until
        match record:
            case AssistantMessage():
                if record.usage and position >= self._compacted_at and self.wire.is_own(record):
                    self.scale.calibrate(self.weight, record.usage.input_tokens)
                self._add_reply(record, position)
            case CellResult():
                self._add_result(record, shrunk)
            case CellStarted(by="user"):
                self._own_cells[record.id] = record.code
            case Note():
                self._user_texts.append(record.text)
            case JobEnded(was_collected=False):
                self._user_texts.append(record.text())
            case UserMessage(role="steering"):
                self._user_texts.append(f"{STEERING}\n{record.text}")
                self._pictures += record.images
            case UserMessage():
                self._close_calls()
                if not self._answered:  # many chat templates refuse two user turns in a row
                    self._add(*self.wire.assistant(AssistantMessage(text=NO_ANSWER), {}))
                    self.weight += MESSAGE_WEIGHT
                self._user_texts.append(record.text)
                self._pictures += record.images
                self._add_user_message()
        self.weight += weight(record, shrunk)

    def _add_reply(self, reply: AssistantMessage, position: int) -> None:
        if not (reply.text.strip() or reply.calls):
            return
        self._close_calls()
        if self._answered and not self._user_texts:  # the user's message was on a damaged line
            self._user_texts.append(NO_MESSAGE)
        self._add_user_message()
        compacted_at = self._compacted_at if self.wire.binds_reasoning else 0
        is_stale = position < max(self.stale_until, compacted_at)
        self._add(*self.wire.assistant(reply, {} if is_stale else self.wire.extras(reply)))
        self._open_calls = {call.id: self.wire.call_id(reply, call) for call in reply.calls}
        self.call_ids.update(self._open_calls)
        self._answered = not reply.calls

    def _add_result(self, result: CellResult, shrunk: bool) -> None:
        text = result_text(result, shrunk)
        pictures = [] if shrunk else result.images
        if result.id in self._open_calls:
            inside = pictures if self.wire.shows_pictures_in_results else []
            self._add(self.wire.result(self._open_calls.pop(result.id), text, inside))
            self.pictures += (it.path for it in inside)
            self._result_pictures += pictures[len(inside) :]
        elif (code := self._own_cells.pop(result.id, None)) is not None:
            what = f"shell command:]\n{code[1:]}" if code[:1] == "!" else f"cell:]\n{code}"
            self._user_texts.append(f"[The user ran this {what}\n[Its result:]\n{text}")
            self._pictures += pictures

    def _close_calls(self) -> None:
        """Give each open call a result, and then add the pictures that the results showed.

        Providers allow nothing between a call and its result, and most no picture inside a result.
        """
        waiting, self._open_calls = self._open_calls, {}
        shown, self._result_pictures = self._result_pictures, []
        self._add(*(self.wire.result(call_id, NO_RESULT) for call_id in waiting.values()))
        if shown:
            self._add_from_user("[The cell showed this:]", shown)

    def _add_user_message(self) -> None:
        text = "\n\n".join(words for words in self._user_texts if words.strip())
        if text or self._pictures:
            self._add_from_user(text, self._pictures)
            self._answered = False
        self._user_texts, self._pictures = [], []

    def _add_from_user(self, text: str, images: list[Image]) -> None:
        if self._follows_result and self.wire.must_answer_results:
            self._add(*self.wire.assistant(AssistantMessage(text=RESULT_SEEN), {}))
        self._add(self.wire.user(text, images))
        self.pictures += (it.path for it in images)

    def _add(self, *messages: Json) -> None:
        if messages:
            self._follows_result = messages[-1].get("role") == "tool"
        self._messages += map(msgspec.json.encode, messages)
