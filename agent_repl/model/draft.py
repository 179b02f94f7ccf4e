"""A reply while it streams, whichever format it comes in."""

import json
import os
import re
from collections import Counter
from collections.abc import Container, Iterator
from typing import Any, Literal, NamedTuple

from agent_repl.events import Call, CodeDelta, Event, ReasoningDelta, TextDelta
from agent_repl.model.repetition import Repetition, without_repeats

Ending = Literal["done", "length", "filtered", "repeating"]
MOST_EQUAL_CALLS = 8  # in one reply
LONGEST_TIMEOUT = 86_400.0
TOOL_NAME = "python_eval"
HOW_TO_CALL = f'Call {TOOL_NAME} again, with the arguments {{"code": "..."}}.'

_CODE_STARTS = re.compile(r'"code"\s*:\s*"')
# As much of a JSON string as can be decoded: no half escape, and no half of a surrogate pair.
_DECODABLE = re.compile(
    r'(?:[^"\\]++|\\["\\/bfnrt]|\\u[dD][89abAB]HH\\uHHHH|\\u(?![dD][89abAB])HHHH)*+'.replace(
        "H", "[0-9a-fA-F]"
    )
)


def encodable(text: str) -> str:
    """Join the halves of surrogate pairs, and replace those that have no other half."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def new_call_id() -> str:
    return f"call_{os.urandom(8).hex()}"


class Counts(NamedTuple):
    """Tokens as the provider counted them. `input` includes `cached` and `cache_written`."""

    input: int
    output: int
    cached: int = 0
    cache_written: int = 0
    cost: float | None = None


class DraftCall:
    """A tool call while it streams. Its code is shown as it is decoded from the partial JSON."""

    def __init__(self, index: int) -> None:
        self.index = index
        self.id = ""
        self.name = ""
        self.arguments: list[str] = []
        self.extra: Any = None
        self._unshown = ""
        self._in_code = False

    def extend(self, arguments: str) -> Iterator[Event]:
        self.arguments.append(arguments)
        self._unshown += arguments
        if not self._in_code:
            start = _CODE_STARTS.search(self._unshown)
            self._unshown = self._unshown[start.end() if start else -32 :]
            self._in_code = bool(start)
        if self._in_code and (ready := _DECODABLE.match(self._unshown)) and ready[0]:
            self._unshown = self._unshown[ready.end() :]
            code = json.loads(f'"{ready[0]}"', strict=False)
            yield CodeDelta(index=self.index, text=encodable(code))

    def finish(self, call_id: str, cut_short: bool) -> Call:
        if self.name.removeprefix("functions.") != TOOL_NAME:
            name = encodable(self.name[:80])
            return Call(call_id, "", f"Not run: there is no tool {name!r}. {HOW_TO_CALL}")
        if cut_short:  # some servers close the JSON of half a call
            problem = "the call was cut off at your output limit. Write shorter cells."
            return Call(call_id, "", f"Not run: {problem}")
        code = code_in(arguments := "".join(self.arguments))
        if code and code.strip():
            return Call(call_id, encodable(code), timeout=_timeout_in(arguments))
        return Call(call_id, "", f"Not run: the arguments were empty or broken. {HOW_TO_CALL}")


def code_in(arguments: str) -> str | None:
    try:
        code = json.loads(arguments, strict=False)["code"]
    except (ValueError, LookupError, TypeError, RecursionError):
        return None
    return code if isinstance(code, str) else None


def _timeout_in(arguments: str) -> float | None:
    """Small models write a number as a string. What is no time at all counts as not given."""
    try:
        seconds = float(json.loads(arguments, strict=False)["timeout"])
    except (ValueError, LookupError, TypeError, OverflowError):
        return None
    return min(seconds, LONGEST_TIMEOUT) if seconds > 0 else None


class Draft:
    """A reply while it streams. `ending` is None until it is over, and `reason` is the
    provider's own word for it.
    """

    def __init__(self) -> None:
        self.calls: list[DraftCall] = []
        self.places: dict[object, DraftCall] = {}
        self.extras: dict[str, Any] = {}
        self.counts: Counts | None = None
        self.ending: Ending | None = None
        self.reason = ""
        self._repetition = Repetition()
        self._call_counts: Counter[str] = Counter()
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._length_when_cut = 0
        self._blank = True
        self._thought_tail: str | None = None  # inside <think>: what may begin its closing tag

    @property
    def text(self) -> str:
        return encodable(self._split()[1])

    @property
    def reasoning(self) -> str:
        return encodable("".join(self._reasoning) + self._split()[0])

    @property
    def length(self) -> int:
        arguments = (part for call in self.calls for part in call.arguments)
        return self._length_when_cut or sum(map(len, (*self._text, *self._reasoning, *arguments)))

    def _split(self) -> tuple[str, str]:
        """Tell reasoning from text. Some servers leave it at the text's start, in <think> tags."""
        text = "".join(self._text)
        thought, closed, answer = text.lstrip().removeprefix("<think>").partition("</think>")
        inline = closed and text.lstrip().startswith("<think>")
        return (thought.strip(), answer.lstrip()) if inline else ("", text)

    def write(self, text: str) -> Iterator[Event]:
        if not text:
            return
        if self._blank and text.lstrip().startswith("</think>"):  # the template opened it
            text = f"<think>{text}"
        self._text.append(text)
        if self._blank and text.lstrip().startswith("<think>"):
            text, self._thought_tail = text.lstrip().removeprefix("<think>"), ""
        self._blank = self._blank and not self._text[-1].strip()
        if self._thought_tail is not None:
            thought, closed, text = (self._thought_tail + text).partition("</think>")
            held = "" if closed else thought[1 - len("</think>") :]
            self._thought_tail = None if closed else held
            if thought := thought.removesuffix(held):
                yield ReasoningDelta(text=encodable(thought))
        if text:
            yield TextDelta(text=encodable(text))

    def think(self, text: str) -> Iterator[Event]:
        if text:
            self._reasoning.append(text)
            yield ReasoningDelta(text=encodable(text))

    def start_call(self, place: object) -> DraftCall:
        """`place` is how the provider's later events refer to it."""
        call = self.places[place] = DraftCall(len(self.calls))
        self.calls.append(call)
        return call

    def cut_at_second_call(self) -> bool:
        """End the reply if a second call has begun, and keep only the first."""
        if len(self.calls) < 2:
            return False
        self._length_when_cut, self.calls, self.ending = self.length, self.calls[:1], "done"
        return True

    def cut_if_repeating(self, event: Event) -> bool:
        """Call it with each event. If it ends the reply, each call and the text are left once."""
        for call in self.calls[self._call_counts.total() : -1]:
            self._call_counts["".join(call.arguments)] += 1
        text = event.text if isinstance(event, TextDelta | ReasoningDelta | CodeDelta) else ""
        has_equal_calls = max(self._call_counts.values(), default=0) > MOST_EQUAL_CALLS
        if not (has_equal_calls or self._repetition.is_endless_after(text)):
            return False
        self._length_when_cut = self.length
        for parts in (self._text, self._reasoning):
            parts[:] = [without_repeats("".join(parts), self._repetition.period)]
        whole = {code_in("".join(call.arguments)): call for call in reversed(self.calls)}
        self.calls = [
            call for call in self.calls if call in whole.values() and call is not whole.get(None)
        ]
        self.ending, self.extras = "repeating", {}
        return True

    def finish_calls(self, used_ids: Container[str]) -> list[Call]:
        calls: dict[str, Call] = {}
        for call in self.calls:
            fresh = (
                call.id and call.id.isascii() and call.id not in used_ids and call.id not in calls
            )
            call_id = call.id if fresh else new_call_id()
            calls[call_id] = call.finish(
                call_id, self.ending == "length" and call is self.calls[-1]
            )
        return list(calls.values())

    def finish_extras(self) -> dict[str, Any]:
        extras = dict(self.extras)
        if any(call.extra for call in self.calls):
            extras["calls"] = [call.extra for call in self.calls]
        return json.loads(encodable(json.dumps(extras, ensure_ascii=False))) if extras else {}
