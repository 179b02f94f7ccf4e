"""Anthropic's Messages API, with its documented rules for caching, thinking and pictures."""

import base64
import hashlib
import io
import json
import struct
import zlib

from PIL import Image

from support.model_wire import pieces

MOST_MARKS = 4
LOOK_BACK = 20  # blocks before a mark in which the cache is searched
LEAST_CACHED = 1024


def blocks_of(body):
    """Everything that the cache counts, in its order, each with whether it is marked."""
    roles = [("tool", body.get("tools", [])), ("system", body.get("system", []))]
    for role, blocks in roles + [(it["role"], it["content"]) for it in body["messages"]]:
        for block in blocks:
            plain = {name: it for name, it in block.items() if name != "cache_control"}
            yield role, plain, "cache_control" in block


def prefixes(body):
    """For each block: a hash of the request up to its end, the tokens so far, and its mark."""
    digest, size = hashlib.sha256(), 0
    for role, block, is_marked in blocks_of(body):
        text = json.dumps([role, block], sort_keys=True)
        digest.update(text.encode())
        size += len(text)
        yield digest.hexdigest(), size // 4, is_marked


def pictures_in(blocks):
    for block in blocks:
        if block["type"] == "image":
            yield base64.b64decode(block["source"]["data"]), block["source"]["media_type"]
        elif block["type"] == "tool_result":
            yield from pictures_in(block["content"])


class Claude:
    def __init__(self):
        self.cache = set()

    def problem(self, body):
        found = list(prefixes(body))
        if "max_tokens" not in body or sum(marked for _, _, marked in found) > MOST_MARKS:
            return "max_tokens is required, and at most 4 blocks may have cache_control."
        roles = [message["role"] for message in body["messages"]]
        if roles != ["user", "assistant"] * (len(roles) // 2) + ["user"]:
            return "The roles must alternate, from user to user."
        for at, (_role, block, _marked) in enumerate(blocks_of(body)):
            if block.get("type") == "thinking" and block["signature"] != found[at - 1][0]:
                return "Invalid `signature` in `thinking` block: what precedes it has changed."
            if block.get("type") == "text" and not block["text"].strip():
                return "text content blocks must contain non-whitespace text"
        held = [it for message in body["messages"] for it in pictures_in(message["content"])]
        for data, media_type in held:
            picture = Image.open(io.BytesIO(data))
            if len(data) * 4 / 3 > 5 * 2**20 or max(picture.size) > (8000, 2000)[len(held) > 20]:
                return "image exceeds the maximum size"
            if picture.get_format_mimetype() != media_type:
                return "image does not match its media type"
        return None

    def usage(self, body):
        found = list(prefixes(body))
        marks = [at for at, it in enumerate(found) if it[2] and it[1] >= LEAST_CACHED]
        searched = (it for at in marks for it in found[max(at - LOOK_BACK + 1, 0) : at + 1])
        read = max((tokens for digest, tokens, _ in searched if digest in self.cache), default=0)
        self.cache.update(found[at][0] for at in marks)
        written = found[marks[-1]][1] - read if marks else 0
        return {
            "input_tokens": found[-1][1] - read - written,
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": written,
            "output_tokens": 1,
        }

    def events(self, reply, calls, body, output_tokens):
        message = {"type": "message", "content": [], "stop_reason": None, "usage": self.usage(body)}
        yield {"type": "message_start", "message": message}
        yield {"type": "ping"}
        parts = []
        if reply.reasoning:
            deltas = [("thinking", "thinking", it) for it in pieces(reply.reasoning, reply.piece)]
            signature = ("signature", "signature", list(prefixes(body))[-1][0])
            parts.append(({"type": "thinking", "thinking": ""}, [*deltas, signature]))
        if reply.text:
            deltas = [("text", "text", it) for it in pieces(reply.text, reply.piece)]
            parts.append(({"type": "text", "text": ""}, deltas))
        for call_id, arguments in calls:
            block = {"type": "tool_use", "id": call_id, "name": "python_eval", "input": {}}
            split = ["", *pieces(arguments, reply.piece)]
            parts.append((block, [("input_json", "partial_json", it) for it in split]))
        for index, (block, deltas) in enumerate(parts):
            yield {"type": "content_block_start", "index": index, "content_block": block}
            for kind, field, text in deltas:
                delta = {"type": f"{kind}_delta", field: text}
                yield {"type": "content_block_delta", "index": index, "delta": delta}
            yield {"type": "content_block_stop", "index": index}
        ending = {"stop_reason": "tool_use" if calls else "end_turn"}
        yield {"type": "message_delta", "delta": ending, "usage": {"output_tokens": output_tokens}}
        yield {"type": "message_stop"}


def as_chat(body):
    """The history in the shape of Chat Completions, without thinking and pictures."""

    def text_of(blocks):
        return "".join(it.get("text", "[picture]" * (it["type"] == "image")) for it in blocks)

    messages = [{"role": "system", "content": text_of(body["system"])}] if "system" in body else []
    for message in body["messages"]:
        blocks, calls = message["content"], []
        for block in blocks:
            if block["type"] == "tool_result":
                result = {
                    "tool_call_id": block["tool_use_id"],
                    "content": text_of(block["content"]),
                }
                messages.append({"role": "tool", **result})
            elif block["type"] == "tool_use":
                function = {"name": block["name"], "arguments": json.dumps(block["input"])}
                calls.append({"id": block["id"], "function": function})
        if calls or text_of(blocks):
            said = {"role": message["role"], "content": text_of(blocks) or None}
            messages.append(said | ({"tool_calls": calls} if calls else {}))
    return messages


def aws_frame(event):
    """An event as Bedrock streams it."""
    named = {":event-type": "chunk", ":content-type": "application/json", ":message-type": "event"}
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(text)) + text.encode()
        for name, text in named.items()
    )
    payload = json.dumps({"bytes": base64.b64encode(json.dumps(event).encode()).decode()}).encode()
    prelude = struct.pack(">II", len(headers) + len(payload) + 16, len(headers))
    frame = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
    return frame + struct.pack(">I", zlib.crc32(frame))
