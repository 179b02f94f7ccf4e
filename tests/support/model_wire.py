"""OpenAI's two wire formats as real servers speak them, for the scripted model server."""

import json


def pieces(text, size):
    return [text[start : start + size] for start in range(0, len(text), size)]


def chunk(finish_reason=None, **delta):
    choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
    return {"id": "reply", "object": "chat.completion.chunk", "model": "mock", "choices": [choice]}


def chat_chunks(reply, calls, usage):
    for piece in pieces(reply.reasoning, reply.piece):
        yield chunk(reasoning_content=piece)
    for piece in pieces(reply.text, reply.piece):
        yield chunk(role="assistant", content=piece)
    for index, (call_id, arguments) in enumerate(calls):
        function = {"name": "python_eval", "arguments": ""}
        start = {"index": index, "id": call_id, "type": "function", "function": function}
        yield chunk(role="assistant", tool_calls=[start])
        for piece in pieces(arguments, reply.piece):
            yield chunk(tool_calls=[{"index": index, "function": {"arguments": piece}}])
    yield chunk("tool_calls" if calls else "stop")
    counts = {
        "prompt_tokens": usage[0],
        "prompt_tokens_details": {"cached_tokens": usage[1]},
        "completion_tokens": usage[2],
        "total_tokens": usage[0] + usage[2],
    }
    yield chunk() | {"choices": [], "usage": counts}
    yield "[DONE]"


def response_events(reply, calls, usage):
    parts = []
    if reply.reasoning:
        summary = [{"type": "summary_text", "text": reply.reasoning}]
        item = {"type": "reasoning", "summary": summary, "encrypted_content": "sealed"}
        parts.append((item, "reasoning_summary_text", reply.reasoning))
    if reply.text:
        content = [{"type": "output_text", "text": reply.text, "annotations": []}]
        item = {"type": "message", "role": "assistant", "content": content}
        parts.append((item, "output_text", reply.text))
    for call_id, arguments in calls:
        item = {"type": "function_call", "call_id": call_id, "name": "python_eval"}
        parts.append((item | {"arguments": arguments}, "function_call_arguments", arguments))
    for index, (item, kind, text) in enumerate(parts):
        item["id"] = f"item_{index}"
        place = {"output_index": index, "item_id": item["id"]}
        empty = {
            name: type(item[name])() for name in ("summary", "content", "arguments") & item.keys()
        }
        yield {"type": "response.output_item.added", **place, "item": item | empty}
        for piece in pieces(text, reply.piece):
            yield {"type": f"response.{kind}.delta", **place, "delta": piece}
        yield {"type": "response.output_item.done", **place, "item": item}
    counts = {
        "input_tokens": usage[0],
        "input_tokens_details": {"cached_tokens": usage[1]},
        "output_tokens": usage[2],
    }
    response = {"status": "completed", "output": [part[0] for part in parts], "usage": counts}
    yield {"type": "response.completed", "response": response}


def as_messages(body):
    if "messages" in body:
        return body["messages"]
    messages = []
    for item in body["input"]:
        kind = item.get("type", "message")
        if kind == "function_call":
            if messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant", "content": None})
            function = {"name": item["name"], "arguments": item["arguments"]}
            call = {"id": item["call_id"], "function": function}
            messages[-1].setdefault("tool_calls", []).append(call)
        elif kind == "function_call_output":
            result = {"tool_call_id": item["call_id"], "content": item["output"]}
            messages.append({"role": "tool", **result})
        elif kind == "message":
            content = item["content"]
            if isinstance(content, list) and all("text" in part for part in content):
                content = "".join(part["text"] for part in content)
            messages.append({"role": item["role"], "content": content})
    return messages


def history_problem(body, messages=None):
    """Why a strict server would refuse this request, if it would."""
    messages = messages or as_messages(body)
    waiting, seen = set(), set()
    for position, message in enumerate(messages):
        role, content = message["role"], message.get("content")
        calls = message.get("tool_calls", [])
        if role == "system" and position:
            return "A system message must come first."
        if "tool_calls" in message and not calls:
            return "tool_calls must not be empty."
        if not (content.strip() if isinstance(content, str) else content) and not calls:
            return f"Message {position} has no content."
        if isinstance(content, str) and not content.strip():
            return f"Message {position} has blank content."
        if role == "tool":
            if message["tool_call_id"] not in waiting:
                return f"Message {position} answers no call."
            waiting.remove(message["tool_call_id"])
        elif waiting:
            return f"The calls {sorted(waiting)} have no result."
        for call in calls:
            if not call.get("id") or call["id"] in seen:
                return f"Message {position} has a missing or repeated call id."
            if not _is_json_object(call["function"]["arguments"]):
                return f"Message {position} has arguments that are not a JSON object."
            seen.add(call["id"])
            waiting.add(call["id"])
    if waiting:
        return f"The calls {sorted(waiting)} have no result."
    roles = [message["role"] for message in messages if message["role"] != "system"]
    if not roles or roles[0] != "user" or roles[-1] == "assistant":
        return "The history must start with the user, and must not end with the assistant."
    return None


def _is_json_object(text):
    try:
        return isinstance(json.loads(text), dict)
    except (TypeError, ValueError):
        return False
