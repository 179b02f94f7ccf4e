"""The Responses format, used statelessly: the provider stores nothing."""

from collections.abc import Iterator, Sequence

from agent_repl.events import AssistantMessage, Event, Image
from agent_repl.model.draft import TOOL_NAME, Draft
from agent_repl.model.endpoint import Endpoint
from agent_repl.model.pictures import Picture
from agent_repl.model.provider_errors import refusal
from agent_repl.model.wire import TOOL, Json, Wanted, Wire, arguments_of, read_counts


class Responses(Wire):
    """The wire format of `/responses`."""

    path = "/responses"
    history_field = "input"
    tool = {"type": "function", **TOOL, "strict": False}  # noqa: RUF012

    limit_field = "max_output_tokens"

    def __init__(self, endpoint: Endpoint, wanted: Wanted) -> None:
        super().__init__(endpoint, wanted)
        self.optional |= {"store": False, "include": ["reasoning.encrypted_content"]}
        summary = {} if endpoint.provider.name == "xai" else {"summary": "auto"}
        if reasoning := summary | ({"effort": self.effort} if self.effort else {}):
            self.optional["reasoning"] = reasoning

    def body(self, messages: Sequence[bytes], conversation: str | None) -> bytes:
        return self._body(messages, conversation, {"prompt_cache_key": conversation})

    def adapt(self, complaint: str) -> bool:
        """Summaries are for verified organisations only, and the effort must not go with them."""
        reasoning = self.optional.get("reasoning", {})
        if "summar" in complaint and {"summary", "effort"} <= reasoning.keys():
            self.optional["reasoning"] = {"effort": self.effort}
            return True
        return super().adapt(complaint)

    def assistant(self, message: AssistantMessage, extras: Json) -> list[Json]:
        calls = [
            {
                "type": "function_call",
                "call_id": self.call_id(message, call),
                "name": TOOL_NAME,
                "arguments": arguments_of(call),
            }
            for call in message.calls
        ]
        if not (recorded := extras.get("items")):
            said = [{"type": "output_text", "text": message.text}]
            item: Json = {"type": "message", "role": "assistant", "content": said}
            return [item, *calls] if message.text.strip() else [*calls]
        # Reasoning must come back in its place among the calls, and those as they were recorded.
        items = [
            item | calls.pop(0) if item["type"] == "function_call" else item for item in recorded
        ]
        while items and items[-1]["type"] == "reasoning":  # what it led to was cut off
            items.pop()
        return [*items, *calls]

    def result(self, call_id: str, text: str, images: Sequence[Image] = ()) -> Json:
        return {"type": "function_call_output", "call_id": call_id, "output": text}

    def read(self, event: Json, draft: Draft) -> Iterator[Event]:
        place = event.get("output_index")
        match event.get("type", "").removeprefix("response."):
            case "output_text.delta" | "refusal.delta":
                yield from draft.write(event["delta"])
            case "reasoning_summary_text.delta" | "reasoning_text.delta":
                yield from draft.think(event["delta"])
            case "reasoning_summary_part.added" if event.get("summary_index"):
                yield from draft.think("\n\n")
            case "output_item.added" if event["item"]["type"] == "function_call":
                call = draft.start_call(place)
                call.id, call.name = event["item"].get("call_id") or "", event["item"]["name"]
            case "function_call_arguments.delta" if place in draft.places:
                yield from draft.places[place].extend(event["delta"])
            case "output_item.done":
                yield from _read_item(event["item"], draft)
            case "completed" | "incomplete" | "failed":
                yield from self._read_ending(event["response"], event["type"], draft)
            case "" if "output" in event:  # the server does not stream
                yield from self._read_ending(event, event.get("status", ""), draft)

    def _read_ending(self, response: Json, status: str, draft: Draft) -> Iterator[Event]:
        if usage := response.get("usage"):
            draft.counts = read_counts(usage, "input", "output")
        if status.endswith("failed"):
            raise refusal(self.endpoint, None, response.get("error"))
        if output := response.get("output"):  # only here is the reasoning sure to be complete
            draft.extras["items"] = []
            for item in output:
                yield from _read_item(item, draft)
        reason = (response.get("incomplete_details") or {}).get("reason")
        cut = status.endswith("incomplete")
        draft.ending = "filtered" if reason == "content_filter" else "length" if cut else "done"

    def _parts(self, text: str, pictures: list[Picture]) -> list[Json]:
        words: list[Json] = [{"type": "input_text", "text": text}] if text else []
        return words + [
            {"type": "input_image", "image_url": it.url, "detail": "auto"} for it in pictures
        ]


def _read_item(item: Json, draft: Draft) -> Iterator[Event]:
    """Take a finished item over what was streamed of it: not every server streams its parts."""
    items = draft.extras.setdefault("items", [])
    item = {name: value for name, value in item.items() if value is not None}  # xAI refuses nulls
    if item["type"] == "function_call":
        number = sum(earlier["type"] == "function_call" for earlier in items)
        call = draft.calls[number] if number < len(draft.calls) else draft.start_call(None)
        arguments = item.get("arguments") or ""
        if not call.arguments:
            yield from call.extend(arguments)
        call.id, call.name, call.arguments = item.get("call_id") or "", item["name"], [arguments]
        items.append({name: item[name] for name in ("type", "id") if name in item})
    elif item["type"] == "message":
        parts = item.get("content") or ()
        text = "".join(part.get("text") or part.get("refusal") or "" for part in parts)
        if not draft.text:
            yield from draft.write(text)
        if text.strip():
            items.append(item)
    elif item["type"] == "reasoning" and (item.get("encrypted_content") or item.get("content")):
        items.append(item)  # with only an id, it would refer to something that was not stored
