"""What the wire formats have in common."""

import re
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

import msgspec

from agent_repl.events import AssistantMessage, Call, Event, Image
from agent_repl.model.draft import TOOL_NAME, Counts, Draft
from agent_repl.model.endpoint import Endpoint
from agent_repl.model.pictures import Picture, fitted
from agent_repl.providers import EFFORTS, Effort

Json = dict[str, Any]

TOOL = {
    "name": TOOL_NAME,
    "description": "Run Python code. Returns its output and the value of its last expression.",
    "parameters": {
        "type": "object",
        "properties": {"code": {"type": "string"}, "timeout": {"type": "number"}},
        "required": ["code"],
    },
}


# What a provider says when the output limit is over what the model, or the account, allows.
LOWER_LIMIT = (
    r"(?:max_tokens: \d+ >|can only afford|supports at most|less than or equal to `?)\s*(\d+)"
)
SMALLEST_LOWERED_LIMIT = 1_000
EFFORT_FIELDS = ("reasoning_effort", "reasoning", "output_config")
USER_AFTER_RESULT = r"(?i)role .{0,3}user.{0,3} after role .{0,3}tool"


class Wanted(NamedTuple):
    """The settings that shape each request. None leaves one to the model."""

    effort: Effort | None = None
    output_limit: int | None = None


class Wire(ABC):
    """A wire format: how to write requests for one endpoint, and read its streams.

    A server may lack the `optional` parameters. `notices` say what the user has had to do without.
    """

    path: ClassVar[str]
    history_field: ClassVar[str]
    limit_field: str
    tool: Json
    shows_pictures_in_results = False
    takes_one_call = False  # of each reply

    def __init__(self, endpoint: Endpoint, wanted: Wanted, usual_limit: int | None = None) -> None:
        self.endpoint = endpoint
        self.effort = wanted.effort and _nearest(wanted.effort, endpoint.provider.efforts)
        self.limit = wanted.output_limit or usual_limit
        self.optional: Json = {}
        self.notices: list[str] = []
        self.sees = True
        self.refused_pictures: set[str] = set()
        self.replays_reasoning = True
        # Claude accepts its thinking back only after the very messages that it followed.
        self.binds_reasoning = endpoint.wire == "messages" or "claude" in endpoint.model
        self.must_answer_results = bool(re.search(r"(?i)stral\b", endpoint.model))  # Mistral's

    def body(self, messages: Sequence[bytes], conversation: str | None) -> bytes:
        """`messages` are already encoded. A request outside any conversation offers no tool."""
        return self._body(messages, conversation, {})

    def headers(self, conversation: str | None) -> dict[str, str]:
        routes_to_cache = conversation and self.endpoint.provider.name == "xai"
        return {"x-grok-conv-id": conversation} if conversation and routes_to_cache else {}

    def adapt(self, complaint: str) -> bool:
        """Change what the server complains of, if that can be done. Return whether it was."""
        stated = re.search(LOWER_LIMIT, complaint) if "token" in complaint else None
        if stated and self.lower_limit(int(stated[1])):
            if "afford" in complaint:
                self.notices.append(f"The balance pays for replies of only {self.limit:,} tokens.")
            return True
        if re.search(USER_AFTER_RESULT, complaint) and not self.must_answer_results:
            self.must_answer_results = True
            return True
        for name in self.optional.keys() - {"store"}:
            is_effort = name in EFFORT_FIELDS and self.effort
            named = name if "_" in name else rf"['\"`]{name}\b"
            if re.search(f"{named}|effort" if is_effort else named, complaint):
                self.optional = {key: item for key, item in self.optional.items() if key != name}
                if is_effort:
                    model = self.endpoint.name
                    self.notices.append(
                        f"{model} refuses the effort {self.effort}, and uses its own."
                    )
                return True
        return False

    def lower_limit(self, tokens: int) -> bool:
        if can_lower := SMALLEST_LOWERED_LIMIT <= tokens < (self.limit or 0):
            self.limit = tokens
        return can_lower

    def user(self, text: str, images: Sequence[Image] = ()) -> Json:
        text, pictures = self._visible(text, images)
        return {"role": "user", "content": self._parts(text, pictures) if pictures else text}

    def is_own(self, message: AssistantMessage) -> bool:
        return (message.origin, message.model) == (self.endpoint.origin, self.endpoint.name)

    def extras(self, message: AssistantMessage) -> Json:
        return message.extras if self.replays_reasoning and self.is_own(message) else {}

    def call_id(self, message: AssistantMessage, call: Call) -> str:
        """Another provider's id may have a form that this one refuses."""
        if self.is_own(message) or re.fullmatch(r"[A-Za-z0-9_-]{1,40}", call.id):
            return call.id
        return f"call_{zlib.crc32(call.id.encode()):08x}"

    @abstractmethod
    def assistant(self, message: AssistantMessage, extras: Json) -> list[Json]:
        """`extras` are those of the message that may go back."""

    @abstractmethod
    def result(self, call_id: str, text: str, images: Sequence[Image] = ()) -> Json:
        """It is given `images` only if it `shows_pictures_in_results`."""

    @abstractmethod
    def read(self, event: Json, draft: Draft) -> Iterator[Event]:
        """Add one event of the stream to the draft."""

    @abstractmethod
    def _parts(self, text: str, pictures: list[Picture]) -> list[Json]: ...

    def _body(self, messages: Sequence[bytes], conversation: str | None, more: Json) -> bytes:
        body = {"model": self.endpoint.model, "stream": True, **self.optional}
        if self.limit:
            body[self.limit_field] = self.limit
        if conversation:
            body |= {"tools": [self.tool], **more}
        body[self.history_field] = [msgspec.Raw(b",".join(messages))]
        return msgspec.json.encode(body)

    def _visible(self, text: str, images: Sequence[Image]) -> tuple[str, list[Picture]]:
        wanted = (it for it in images if self.sees and it.path not in self.refused_pictures)
        pictures = [picture for it in wanted if (picture := fitted(it.path, it.media_type))]
        if unseen := len(images) - len(pictures):
            text = f"{text}\n[{unseen} picture(s) here, which you cannot see]".lstrip()
        return text, pictures


def _nearest(effort: Effort, known: Sequence[Effort]) -> Effort:
    """Of two that are as near, the higher: so reasoning is off only if that was asked for."""
    return min(reversed(known), key=lambda it: abs(EFFORTS.index(it) - EFFORTS.index(effort)))


def arguments_of(call: Call) -> str:
    arguments = {"code": call.code, "timeout": call.timeout}
    return msgspec.json.encode({name: it for name, it in arguments.items() if it}).decode()


def read_counts(usage: Json, read: str, written: str) -> Counts:
    """The formats differ only in their words for input and output."""
    details = usage.get(f"{read}_tokens_details") or {}
    taken = int(usage.get(f"{read}_tokens") or 0)
    # Some providers count reasoning only in the total.
    given = max(
        int(usage.get(f"{written}_tokens") or 0), int(usage.get("total_tokens") or 0) - taken
    )
    cached = int(details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or 0)
    cost = usage.get("cost")
    stated = float(cost) if isinstance(cost, int | float) and cost >= 0 else None
    if stated is not None and usage.get("is_byok"):  # OpenRouter's cost is then only its own fee
        upstream = (usage.get("cost_details") or {}).get("upstream_inference_cost")
        stated = None if upstream is None else stated + float(upstream)
    return Counts(taken, given, cached, int(details.get("cache_write_tokens") or 0), stated)
