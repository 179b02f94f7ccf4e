"""The Chat Completions format, with the liberties that servers take with it."""

import json
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any

import msgspec

from agent_repl.events import AssistantMessage, Event, Image
from agent_repl.model.draft import TOOL_NAME, Draft, DraftCall, Ending, code_in
from agent_repl.model.endpoint import Endpoint
from agent_repl.model.pictures import Picture
from agent_repl.model.provider_errors import MalformedCall, Transient
from agent_repl.model.wire import TOOL, Json, Wanted, Wire, arguments_of, read_counts
from agent_repl.providers import LOCAL

ENDINGS: dict[str, Ending] = {"length": "length", "content_filter": "filtered"}
FAILED_ENDINGS = ("error", "abort", "insufficient_system_resource")
# With no limit, OpenRouter wants a balance that would pay for the model's longest reply.
OPENROUTER_OUTPUT_LIMIT = 32_000
TEMPLATE_SERVERS = ("local", "llamacpp", "vllm")  # they hand the effort to the chat template
MARKS_CACHE = ("openrouter:anthropic/", "openrouter:~anthropic/")  # with ~, an alias for the latest
# What Gemini accepts on a call that it did not sign.
UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}


class Chat(Wire):
    """The wire format of `/chat/completions`."""

    path = "/chat/completions"
    history_field = "messages"
    tool = {"type": "function", "function": TOOL}  # noqa: RUF012

    limit_field = "max_tokens"

    def __init__(self, endpoint: Endpoint, wanted: Wanted) -> None:
        provider = endpoint.provider.name
        super().__init__(endpoint, wanted, OPENROUTER_OUTPUT_LIMIT * (provider == "openrouter"))
        # A small model that may make several calls guesses the first one's result, or never stops.
        self.takes_one_call = endpoint.provider is LOCAL
        self.optional["stream_options"] = {"include_usage": True}
        if self.effort and provider == "openrouter":
            self.optional["reasoning"] = {"effort": self.effort}
        elif self.effort == "none" and provider == "deepseek":
            self.optional["thinking"] = {"type": "disabled"}
        elif self.effort:
            self.optional["reasoning_effort"] = self.effort
        if self.effort and provider in TEMPLATE_SERVERS:
            self.optional["chat_template_kwargs"] = {"enable_thinking": self.effort != "none"}

    def body(self, messages: Sequence[bytes], conversation: str | None) -> bytes:
        if conversation and self.endpoint.name.startswith(MARKS_CACHE):
            messages = [_cached(messages[0]), *messages[1:-1], _cached(messages[-1])]
        one_call = {"parallel_tool_calls": False} if self.takes_one_call else {}
        return self._body(messages, conversation, one_call)

    def adapt(self, complaint: str) -> bool:
        if "max_completion_tokens" in complaint and self.limit_field == "max_tokens":
            self.limit_field = "max_completion_tokens"
            return True
        return super().adapt(complaint)

    def assistant(self, message: AssistantMessage, extras: Json) -> list[Json]:
        provider = self.endpoint.provider.name
        item: Json = {"role": "assistant"}
        if message.text.strip():
            item["content"] = message.text
        elif provider != "gemini":  # some servers insist on the field, even beside calls
            item["content"] = None
        if provider == "deepseek":
            item["reasoning_content"] = ""
        if "reasoning_details" in extras:
            item["reasoning_details"] = extras["reasoning_details"]
        elif "reasoning_field" in extras:
            item[extras["reasoning_field"]] = message.reasoning
        signatures = extras.get("calls") or ([UNSIGNED] if provider == "gemini" else [])
        for call, extra in zip_longest(message.calls, signatures[: len(message.calls)]):
            function = {"name": TOOL_NAME, "arguments": arguments_of(call)}
            made = {"id": self.call_id(message, call), "type": "function", "function": function}
            item.setdefault("tool_calls", []).append(
                made | ({"extra_content": extra} if extra else {})
            )
        return [item]

    def result(self, call_id: str, text: str, images: Sequence[Image] = ()) -> Json:
        return {"role": "tool", "tool_call_id": call_id, "content": text}

    def read(self, event: Json, draft: Draft) -> Iterator[Event]:
        if event.get("type") == "done":
            draft.ending = draft.ending or "done"
        if usage := event.get("usage") or (event.get("x_groq") or {}).get("usage"):
            draft.counts = read_counts(usage, "prompt", "completion")
        for choice in (event.get("choices") or [])[:1]:
            yield from _read_delta(choice.get("delta") or choice.get("message") or {}, draft)
            reason = choice.get("finish_reason") or ""
            kind = reason.partition(":")[0].lower()  # Gemini adds its own reason
            if kind == "function_call_filter" or "MALFORMED_FUNCTION_CALL" in reason:
                raise MalformedCall(f"{self.endpoint.title} could not read the model's call.")
            if kind in FAILED_ENDINGS:
                raise Transient(f"{self.endpoint.title} failed in mid-reply ({reason}).")
            if reason and draft.ending in (None, "done"):
                draft.ending, draft.reason = ENDINGS.get(kind, "done"), reason

    def _parts(self, text: str, pictures: list[Picture]) -> list[Json]:
        words: list[Json] = [{"type": "text", "text": text}] if text else []
        return words + [{"type": "image_url", "image_url": {"url": it.url}} for it in pictures]


def _cached(message: bytes) -> bytes:
    """Ask for everything up to this message to be cached."""
    item = msgspec.json.decode(message)
    if isinstance(item["content"], str):
        item["content"] = [{"type": "text", "text": item["content"]}]
    item["content"][-1]["cache_control"] = {"type": "ephemeral"}
    return msgspec.json.encode(item)


def _read_delta(delta: Json, draft: Draft) -> Iterator[Event]:
    for field in ("reasoning_content", "reasoning"):
        if isinstance(thought := delta.get(field), str):
            draft.extras.setdefault("reasoning_field", field)
            if thought:
                yield from draft.think(thought)
                break
    for detail in delta.get("reasoning_details") or ():
        _add_detail(draft.extras.setdefault("reasoning_details", []), detail)
    yield from draft.write(_text_of(delta.get("content") or delta.get("refusal")))
    for part in delta.get("tool_calls") or ():
        function = part.get("function") or {}
        call = _call_for(part, function, draft)
        call.id = call.id or str(part.get("id") or "")
        call.name = call.name or str(function.get("name") or "")
        call.extra = part.get("extra_content") or call.extra
        if arguments := function.get("arguments"):
            yield from call.extend(
                arguments if isinstance(arguments, str) else json.dumps(arguments)
            )
    if delta.get("extra_content") and draft.calls:
        draft.calls[0].extra = draft.calls[0].extra or delta["extra_content"]


def _call_for(part: Json, function: Json, draft: Draft) -> DraftCall:
    """The call that a streamed piece belongs to. Servers may omit or reuse `index` and `id`."""
    index, call_id = part.get("index"), part.get("id")
    last = draft.calls[-1] if draft.calls else None
    call = last if index is None else draft.places.get(index)
    if call and call_id and call.id and call_id != call.id:
        call = next((known for known in draft.calls[::-1] if known.id == call_id), None)
    if call is None and not (call_id or function.get("name")):
        call = last
    if call and function.get("name") and call.name and _is_whole(call):
        begins_another = function.get("arguments") or index is None or not call_id
        call = None if begins_another else call
    return call or draft.start_call(index)


def _is_whole(call: DraftCall) -> bool:
    ends = bool(call.arguments) and call.arguments[-1].rstrip().endswith("}")
    return ends and code_in("".join(call.arguments)) is not None


def _add_detail(details: list[Json], detail: Json) -> None:
    """OpenRouter streams a block of reasoning in pieces, and wants it back whole."""
    last = details[-1] if details else {}
    words = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(detail.get("type", ""))
    if words and all(last.get(name) == detail.get(name) for name in ("type", "index")):
        joined = (last.get(words) or "") + (detail.get(words) or "")
        last |= {name: value for name, value in detail.items() if value} | {words: joined}
    else:
        details.append(detail)


def _text_of(content: Any) -> str:
    if isinstance(content, list):
        return "".join(part if isinstance(part, str) else part.get("text", "") for part in content)
    return "" + (content or "")
