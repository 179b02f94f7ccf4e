"""Anthropic's Messages format, with its prompt cache and its thinking."""

import json
import re
from collections.abc import Iterator, Sequence

import msgspec

from agent_repl.events import AssistantMessage, Event, Image
from agent_repl.model.draft import TOOL_NAME, Counts, Draft, Ending
from agent_repl.model.endpoint import Endpoint
from agent_repl.model.pictures import Picture
from agent_repl.model.wire import TOOL, Json, Wanted, Wire, arguments_of

USUAL_OUTPUT_LIMIT = 64_000  # a limit must be given, and every current model allows this one
# For the models that cannot choose for themselves how long to think.
BUDGETS = {None: 8_000, "low": 2_000, "medium": 8_000, "high": 16_000}
LARGEST_BUDGET, SMALLEST_BUDGET = 32_000, 1_024
NO_THINKING = r"(not support|unsupported).{0,30}thinking|['\"`]thinking\b"
ENDINGS: dict[str, Ending] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "filtered",
}
ADAPTIVE = {"type": "adaptive", "display": "summarized"}
CACHED = {"cache_control": {"type": "ephemeral"}}
USER_STARTS, CONTENT_ENDS = b'{"role":"user","content":[', b"]}"


class Messages(Wire):
    """The wire format of `/messages`."""

    path = "/messages"
    history_field = "messages"
    limit_field = "max_tokens"
    shows_pictures_in_results = True
    tool = {  # noqa: RUF012
        "name": TOOL_NAME,
        "description": TOOL["description"],
        "input_schema": TOOL["parameters"],
        "eager_input_streaming": True,  # or a cell's code would come all at once, at its end
    }

    def __init__(self, endpoint: Endpoint, wanted: Wanted) -> None:
        super().__init__(endpoint, wanted, USUAL_OUTPUT_LIMIT)
        self.optional["thinking"] = {"type": "disabled"} if self.effort == "none" else ADAPTIVE
        if self.effort not in (None, "none"):
            self.optional["output_config"] = {"effort": self.effort}

    def body(self, messages: Sequence[bytes], conversation: str | None) -> bytes:
        """A side request has no system prompt, and is not worth caching."""
        if not conversation:
            return super().body(messages, conversation)
        system, *turns = _with_users_joined(messages)
        # The cache is searched only 20 blocks back from a mark, so the last request's end has one.
        for at in [at for at, turn in enumerate(turns) if turn.startswith(USER_STARTS)][-2:]:
            turns[at] = _cached(turns[at])
        prompt = {"type": "text", "text": msgspec.json.decode(system)["content"], **CACHED}
        return self._body(turns, conversation, {"system": [prompt]})

    def adapt(self, complaint: str) -> bool:
        thinking = self.optional.get("thinking", {}).get("type")
        if "eager_input_streaming" in complaint and "eager_input_streaming" in self.tool:
            self.tool = {name: it for name, it in self.tool.items() if name not in complaint}
        elif thinking == "disabled" and "disabled" in complaint:
            self.optional |= {"thinking": ADAPTIVE, "output_config": {"effort": "low"}}
            self.notices.append(f"{self.endpoint.name} always thinks, so its effort is low.")
        elif thinking == "adaptive" and "adaptive" in complaint:
            self._think_within_a_budget()
        elif thinking and re.search(NO_THINKING, complaint):
            self.optional = {name: it for name, it in self.optional.items() if name != "thinking"}
            self.notices.append(
                f"{self.endpoint.name} is asked without thinking, which it refuses."
            )
        else:
            return super().adapt(complaint)
        return True

    def lower_limit(self, tokens: int) -> bool:
        is_lowered = super().lower_limit(tokens)
        if is_lowered and "budget_tokens" in self.optional.get("thinking", {}):
            self._think_within_a_budget()
        return is_lowered

    def user(self, text: str, images: Sequence[Image] = ()) -> Json:
        return {"role": "user", "content": self._parts(*self._visible(text, images))}

    def assistant(self, message: AssistantMessage, extras: Json) -> list[Json]:
        calls = [
            {
                "type": "tool_use",
                "id": self.call_id(message, call),
                "name": TOOL_NAME,
                "input": msgspec.Raw(arguments_of(call)),
            }
            for call in message.calls
        ]
        said = [{"type": "text", "text": message.text}] if message.text.strip() else []
        # Thinking must come back in its place among the text and the calls.
        blocks = [
            calls.pop(0) if block["type"] == "tool_use" else block
            for block in extras.get("blocks") or said
            if block.get("text", block.get("signature", "?")).strip()
        ]
        while blocks and not calls and "thinking" in blocks[-1]["type"]:  # it was cut off there
            blocks.pop()
        return [{"role": "assistant", "content": [*blocks, *calls]}]

    def result(self, call_id: str, text: str, images: Sequence[Image] = ()) -> Json:
        content = self._parts(*self._visible(text, images))
        result = {"type": "tool_result", "tool_use_id": call_id, "content": content}
        return {"role": "user", "content": [result]}

    def read(self, event: Json, draft: Draft) -> Iterator[Event]:
        blocks = draft.extras.setdefault("blocks", [])
        match event.get("type"):
            case "message_start" | "message":  # the second is whole: the server does not stream
                message = event.get("message", event)
                for place, block in enumerate(message.get("content") or ()):
                    yield from _start_block(block, place, draft)
                self._read_ending(message, message, draft)
            case "content_block_start":
                yield from _start_block(event["content_block"], event["index"], draft)
            case "content_block_delta":
                delta = event["delta"]
                for field in delta.keys() & {"text", "thinking", "signature"}:
                    blocks[-1][field] += delta[field]
                yield from draft.write(delta.get("text", ""))
                yield from draft.think(delta.get("thinking", ""))
                if arguments := delta.get("partial_json"):
                    yield from draft.places[event["index"]].extend(arguments)
            case "message_delta":
                self._read_ending(event["delta"], event, draft)

    def _think_within_a_budget(self) -> None:
        budget = min(BUDGETS.get(self.effort, LARGEST_BUDGET), (self.limit or 0) // 2)
        thinking = {"type": "enabled", "budget_tokens": budget}
        self.optional = {"thinking": thinking} if budget >= SMALLEST_BUDGET else {}

    def _read_ending(self, ending: Json, counted: Json, draft: Draft) -> None:
        """Later counts are totals, but may leave out what has not changed."""
        usage = {name: it for name, it in (counted.get("usage") or {}).items() if it is not None}
        was = draft.counts or Counts(0, 0)
        cached = int(usage.get("cache_read_input_tokens", was.cached))
        written = int(usage.get("cache_creation_input_tokens", was.cache_written))
        fresh = int(usage.get("input_tokens", was.input - was.cached - was.cache_written))
        output = int(usage.get("output_tokens", was.output))
        draft.counts = Counts(fresh + cached + written, output, cached, written)
        if reason := ending.get("stop_reason"):
            draft.ending, draft.reason = ENDINGS.get(reason, "done"), reason

    def _parts(self, text: str, pictures: list[Picture]) -> list[Json]:
        words: list[Json] = [{"type": "text", "text": text}] if text.strip() else []
        sources = ({"type": "base64", "media_type": kind, "data": data} for kind, data in pictures)
        return words + [{"type": "image", "source": source} for source in sources]


def _start_block(block: Json, place: int, draft: Draft) -> Iterator[Event]:
    blocks, kind = draft.extras["blocks"], block["type"]
    if kind == "tool_use":
        blocks.append({"type": kind})
        call = draft.start_call(place)
        call.id, call.name = block["id"], block["name"]
        if block.get("input"):
            yield from call.extend(json.dumps(block["input"]))
    elif kind == "text":
        blocks.append({"type": kind, "text": block["text"]})
        yield from draft.write(block["text"])
    elif kind == "thinking":
        blocks.append({**block, "signature": block.get("signature") or ""})
        yield from draft.think(block["thinking"])
    else:
        blocks.append(block)


def _with_users_joined(messages: Sequence[bytes]) -> list[bytes]:
    """All the results of one reply's calls, and whatever the user adds, are one message."""
    joined: list[bytes] = []
    for message in messages:
        if message.startswith(USER_STARTS) and joined[-1].startswith(USER_STARTS):
            joined[-1] = joined[-1].removesuffix(CONTENT_ENDS) + b"," + message[len(USER_STARTS) :]
        else:
            joined.append(message)
    return joined


def _cached(message: bytes) -> bytes:
    """Adds the mark to the message's last block, without decoding its pictures."""
    mark = msgspec.json.encode(CACHED).removeprefix(b"{")
    return message.removesuffix(b"}" + CONTENT_ENDS) + b"," + mark + CONTENT_ENDS
