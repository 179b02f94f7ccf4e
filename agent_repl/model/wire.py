"""What the two wire formats have in common."""

import binascii
import re
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

import msgspec

from agent_repl.events import AssistantMessage, Call, Event, Image
from agent_repl.model.draft import TOOL_NAME, Counts, Draft
from agent_repl.model.endpoint import Endpoint

Json = dict[str, Any]

TOOL = {
    "name": TOOL_NAME,
    "description": "Run Python code. Returns its output and the value of its last expression.",
    "parameters": {
        "type": "object",
        "properties": {"code": {"type": "string"}},
        "required": ["code"],
    },
}


class Wire(ABC):
    """A wire format: how to write requests for one endpoint, and read its streams."""

    path: ClassVar[str]
    history_field: ClassVar[str]
    tool: ClassVar[Json]

    def __init__(self, endpoint: Endpoint, optional: Json) -> None:
        self.endpoint = endpoint
        self.sees = True
        self.replays_reasoning = True
        self._optional = optional

    def body(self, messages: Sequence[bytes], conversation: str | None) -> bytes:
        """`messages` are already encoded. A request outside any conversation offers no tool."""
        body = {"model": self.endpoint.model, "stream": True, **self._optional}
        if conversation:
            body["tools"] = [self.tool]
            if self.endpoint.provider.wire == "responses":
                body["prompt_cache_key"] = conversation
        body[self.history_field] = [msgspec.Raw(b",".join(messages))]
        return msgspec.json.encode(body)

    def headers(self, conversation: str | None) -> dict[str, str]:
        routes_to_cache = conversation and self.endpoint.provider.name == "xai"
        return {"x-grok-conv-id": conversation} if conversation and routes_to_cache else {}

    def adapt(self, complaint: str) -> bool:
        """Do without a parameter that the server complains of. Return whether there was one."""
        for name in self._optional.keys() - {"store"}:
            if re.search(name if "_" in name else rf"['\"`]{name}\b", complaint):
                self._optional = {key: item for key, item in self._optional.items() if key != name}
                return True
        return False

    def user(self, text: str, images: Sequence[Image] = ()) -> Json:
        urls = [url for image in images if self.sees and (url := _data_url(image))]
        if unseen := len(images) - len(urls):
            text = f"{text}\n[{unseen} picture(s) here, which you cannot see]".lstrip()
        return {"role": "user", "content": self._with_pictures(text, urls) if urls else text}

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
    def assistant(self, message: AssistantMessage) -> list[Json]: ...

    @abstractmethod
    def result(self, call_id: str, text: str) -> Json: ...

    @abstractmethod
    def read(self, event: Json, draft: Draft) -> Iterator[Event]:
        """Add one event of the stream to the draft."""

    @abstractmethod
    def _with_pictures(self, text: str, urls: list[str]) -> list[Json]: ...


def arguments_of(call: Call) -> str:
    return msgspec.json.encode({"code": call.code} if call.code else {}).decode()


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


def _data_url(image: Image) -> str | None:
    try:
        data = binascii.b2a_base64(Path(image.path).read_bytes(), newline=False)
    except OSError:
        return None
    return f"data:{image.media_type};base64,{data.decode()}"
