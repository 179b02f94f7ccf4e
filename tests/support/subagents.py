"""A scripted model for sub-agents, whose task spells out their replies."""

import json

from support.model_server import cell

MARK = "Replies: "


def task(*replies):
    """The source of a task. Each reply is a cell's code, or else is `say: TEXT`."""
    return repr(MARK + json.dumps(replies))


def is_subagent(request):
    return "You are a sub-agent" in request.system


def follow_task(request):
    said = "\n".join(str(it["content"]) for it in request.messages if it["role"] == "user")
    replies, _end = json.JSONDecoder().raw_decode(said.partition(MARK)[2])
    reply = replies[
        min(sum(it["role"] == "assistant" for it in request.messages), len(replies) - 1)
    ]
    return reply.removeprefix("say: ") if reply.startswith("say: ") else cell(reply)


def with_parent(*replies, subagents=follow_task):
    """For `ModelServer.default`: the parent gives these replies in order."""
    waiting = list(replies)
    return lambda request: subagents(request) if is_subagent(request) else waiting.pop(0)


def side_by_side(count, call):
    """A cell that makes `call`, which may use `n`, from that many threads."""
    return (
        "from concurrent.futures import ThreadPoolExecutor\n"
        f"with ThreadPoolExecutor({count}) as pool:\n"
        f"    results = list(pool.map(lambda n: {call}, range({count})))\n"
        "results"
    )
