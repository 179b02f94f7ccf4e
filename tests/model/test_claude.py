"""Claude through Anthropic's own API, Bedrock and Vertex."""

import json
import subprocess
import sys
import threading

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from support.model_server import Raw, Reply, cell, error
from support.turns import Turn

from agent_repl.events import AssistantMessage, Call, CellResult, CodeDelta, ReasoningDelta
from agent_repl.events import UserMessage as Asked
from agent_repl.model.draft import Counts
from agent_repl.model.prices import find_listing

MODEL = "claude-sonnet-5-6"


def kinds(request, at):
    return [block["type"] for block in request.body["messages"][at]["content"]]


def thoughts(request):
    blocks = (block for message in request.body["messages"] for block in message["content"])
    return [block["thinking"] for block in blocks if block["type"] == "thinking"]


def test_thinking_is_shown_and_replayed_and_results_go_together(server, start):
    server.add(Reply("Let me see.", ("6 * 7", "'é'"), "Two sums.", piece=3), "42.")
    turn = Turn(start("anthropic"))
    assert (turn.answer, turn.values) == ("42.", ["42", "'é'"])
    assert "".join(it.text for it in turn.of(ReasoningDelta)) == "Two sums."
    assert "".join(it.text for it in turn.of(CodeDelta)) == "6 * 7'é'"
    request = server.requests[1]
    assert request.path == "/v1/messages"
    assert request.headers["authorization"] == "Bearer anthropic-test-key"
    assert kinds(request, 1) == ["thinking", "text", "tool_use", "tool_use"]
    assert kinds(request, 2) == ["tool_result", "tool_result"]
    assert request.body["thinking"] == {"type": "adaptive", "display": "summarized"}
    assert (len(server.connections), server.rejected) == (1, [])


@pytest.mark.parametrize("cells_a_step", [1, 12])
def test_fifty_steps_cost_at_most_a_fifth_of_the_uncached_price(server, start, home, cells_a_step):
    code = f"print('a row of the table ' * {280 // cells_a_step})"
    calls = tuple(f"{code}  # {number}" for number in range(cells_a_step))
    server.add(*[Reply("", calls, "The next part.")] * 49, "Done.")
    usages = [reply.usage for reply in Turn(start("anthropic")).replies]
    price = find_listing(home, MODEL, "anthropic").cost
    uncached = sum(price(Counts(it.input_tokens, it.output_tokens)) for it in usages)
    assert (len(usages), usages[-1].input_tokens > 65_000) == (50, True)
    assert sum(it.cost for it in usages) < uncached / 5


def test_a_cells_picture_is_in_its_result(server, start):
    server.add(cell("from PIL import Image\nshow(Image.new('RGB', (30, 9000)))"), "Black.")
    assert Turn(start("anthropic")).answer == "Black."
    [result] = server.requests[1].body["messages"][-1]["content"]
    assert [part["type"] for part in result["content"]] == ["text", "image"]


def test_only_the_thinking_from_before_a_compaction_is_dropped(server, start):
    agent = start("anthropic", context_window=8_000)
    long = Reply("", ("print('x' * 7_000)",), "old")
    server.add(*[long] * 4, Reply("", ("1",), "new"), "Done.")
    assert Turn(agent).answer == "Done."
    assert (thoughts(server.requests[1]), server.rejected) == (["old"], [])
    assert thoughts(server.requests[-1])[-1] == "new"
    assert thoughts(server.requests[-1]).count("old") < 4


def test_changed_instructions_cost_only_the_earlier_thinking(server, start):
    server.add(Reply("One.", reasoning="old"), Reply("", ("1",), "new"), "Two.")
    with start("anthropic") as first:
        first.ask("Hi")
    assert start("anthropic", resume=True, system="Be brief.").ask("Again") == "Two."
    assert (thoughts(server.requests[-1]), len(server.rejected)) == (["new"], 1)


def test_a_conversation_from_the_chat_completions_route_goes_on(server, start):
    agent = start("anthropic")
    origin = {"origin": "anthropic", "model": f"anthropic:{MODEL}"}
    extras = {"reasoning_field": "reasoning_content"}
    for record in (
        Asked(text="Sum it."),
        AssistantMessage(text="", calls=[Call("toolu_1", "1 + 1")], extras=extras, **origin),
        CellResult(id="toolu_1", status="ok", value="2"),
        AssistantMessage(text="2.", **origin),
    ):
        agent.session.transcript.append(record)
    server.add("Yes.")
    assert agent.ask("Sure?") == "Yes."
    assert (server.requests[0].results, server.rejected) == (["2"], [])


def test_an_older_model_thinks_within_a_budget_and_its_own_limit(server, start):
    server.add(
        error(400, "max_tokens: 64000 > 32000, which is the maximum allowed number of tokens"),
        error(400, "adaptive thinking is not supported on this model"),
        "Hello.",
    )
    assert start("anthropic:claude-haiku-4-5", effort="low").ask("Hi") == "Hello."
    body = server.requests[-1].body
    assert (body["max_tokens"], "output_config" in body) == (32_000, False)
    assert body["thinking"] == {"type": "enabled", "budget_tokens": 2_000}


def test_a_model_that_cannot_stop_thinking_says_so(server, start):
    server.add(error(400, '"thinking.type.disabled" is not supported for this model.'), "Hello.")
    assert "always thinks" in Turn(start("anthropic", effort="none")).notices
    assert server.requests[-1].body["output_config"] == {"effort": "low"}


def test_overload_in_mid_stream_is_retried_and_a_refusal_fails(server, start):
    overloaded = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    refused = {"type": "message_delta", "delta": {"stop_reason": "refusal"}}
    server.add(Raw([overloaded]), Raw([refused, {"type": "message_stop"}]))
    turn = Turn(start("anthropic"))
    assert (turn.outcome, len(server.requests)) == ("failed", 2)
    assert "stopped the reply (refusal)" in turn.message


def test_a_cell_can_ask_claude(server, start):
    server.add(cell("llm('Greet')"), "Hello.", "Done.")
    assert Turn(start("anthropic")).values == ["'Hello.'"]
    assert not {"system", "tools"} & server.requests[1].body.keys()


@pytest.fixture
def no_cloud(monkeypatch):
    for name in ("AWS_PROFILE", "AWS_BEARER_TOKEN_BEDROCK", "AWS_SESSION_TOKEN", "CLOUDSDK_CONFIG"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("NO_GCE_CHECK", "true")


def test_bedrock_signs_with_the_users_aws_credentials(server, start, monkeypatch, no_cloud):
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name, raising=False)
    assert "Cannot sign in to Amazon Bedrock" in Turn(start("bedrock")).message
    monkeypatch.setenv("AWS_REGION", "eu-west-2")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "tester")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "made-up")
    server.add(Reply("", ("6 * 7",), "Hm."), "42.")
    turn = Turn(start("bedrock"))
    assert (turn.answer, turn.values, server.rejected) == ("42.", ["42"], [])
    assert f"/model/global.anthropic.{MODEL}/" in server.requests[0].path
    assert "/eu-west-2/bedrock/aws4_request" in server.requests[0].headers["authorization"]
    assert turn.replies[0].usage.cost > 0


def test_vertex_signs_in_with_a_service_account(server, start, monkeypatch, tmp_path, no_cloud):
    pem = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    account = {"type": "service_account", "project_id": "shop", "private_key": pem.decode()}
    account |= {"client_email": "agent@shop.test", "token_uri": f"{server.url}/token"}
    account["universe_domain"] = "shop.test"  # it signs its own tokens, and asks no server
    (tmp_path / "account.json").write_text(json.dumps(account))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "account.json"))
    monkeypatch.setenv("ANTHROPIC_VERTEX_PROJECT_ID", "shop")
    monkeypatch.setenv("CLOUD_ML_REGION", "global")
    server.add("Hello.")
    assert start("vertex").ask("Hi") == "Hello."
    [request] = server.requests
    assert f"/projects/shop/locations/global/publishers/anthropic/models/{MODEL}" in request.path
    assert request.headers["authorization"].startswith("Bearer ey")


def test_other_providers_do_not_load_its_sdk(server):
    server.add("Hello.")
    program = f"import sys, agent_repl; agent_repl.run_agent('Hi', **{server.options})\n"
    subprocess.run([sys.executable, "-c", program + "exit('anthropic' in sys.modules)"], check=True)
    assert len(server.requests) == 1


def test_thinking_is_still_replayed_after_each_change_to_what_came_before(server, start):
    agent = start("anthropic")
    changed = error(400, "Invalid `signature` in `thinking` block. It is bound to another.")
    server.add(Reply("One.", reasoning="a"), changed, Reply("Two.", reasoning="b"), changed)
    server.add(Reply("", ("1",), "c"), "Three.")
    assert [agent.ask("Go") for _ in range(3)] == ["One.", "Two.", "Three."]
    assert thoughts(server.requests[-1]) == ["c"]
    for _ in range(3):
        agent.undo()
    server.add(Reply("", ("1",), "d"), "Four.")
    assert (agent.ask("Go"), thoughts(server.requests[-1])) == ("Four.", ["d"])


def test_a_refusal_of_thinking_that_was_not_sent_is_not_tried_for_ever(server, start):
    server.default = error(400, "Invalid `signature` in `thinking` block.")
    assert (Turn(start("anthropic")).outcome, len(server.requests)) == ("failed", 2)


def older_claude(request):
    """It thinks only within a budget, and counts the output limit toward its window."""
    limit, thinking = request.body["max_tokens"], request.body.get("thinking", {})
    if thinking.get("type") == "adaptive":
        return error(400, "adaptive thinking is not supported on this model")
    if limit > 32_000:
        return error(400, f"max_tokens: {limit} > 32000, which is the maximum allowed")
    if thinking.get("budget_tokens", 0) >= limit:
        return error(400, "`max_tokens` must be greater than `thinking.budget_tokens`.")
    if 76_000 + limit > 100_000:
        sizes = f"76000 + {limit} > 100000"
        return error(400, f"input length and `max_tokens` exceed context limit: {sizes}, decrease")
    return "Hello."


def test_a_budget_follows_the_limit_down_and_the_limit_fits_the_window(server, start):
    server.default = older_claude
    assert start("anthropic:claude-opus-4-1", effort="max").ask("Hi") == "Hello."
    body = server.requests[-1].body
    assert (body["max_tokens"], body["thinking"]["budget_tokens"]) == (20_000, 10_000)


def test_requests_that_are_refused_at_the_same_time_all_go_on(server, start):
    all_sent = threading.Barrier(4)

    def answer(request):
        if request.body["thinking"]["type"] == "adaptive":
            all_sent.wait(30)
        return older_claude(request)

    server.default = answer
    code = "from concurrent.futures import ThreadPoolExecutor as P\n{*P(4).map(llm, 'abcd')}"
    [result] = (it for it in start("anthropic").eval(code) if isinstance(it, CellResult))
    assert (result.value, result.error) == ("{'Hello.'}", None)


def test_the_user_is_told_if_thinking_is_refused_altogether(server, start):
    server.add(error(400, "'thinking' is not a known field"), "Hello.")
    assert "without thinking" in Turn(start("anthropic")).notices
    assert "thinking" not in server.requests[-1].body


def test_headers_that_are_meant_for_anthropic_go_nowhere_else(server, start, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "X-Team-Secret: hush\nx-api-key: other")
    monkeypatch.setenv("AGENT_REPL_API_KEY", "gateway-key")
    server.default = "Hello."
    start(base_url=f"{server.url}/messages").ask("Hi")
    headers = server.requests[-1].headers
    assert "x-team-secret" not in headers
    assert (headers["x-api-key"], headers["authorization"]) == ("gateway-key", "Bearer gateway-key")
    assert headers["anthropic-version"]
    start("anthropic").ask("Hi")
    assert server.requests[-1].headers["x-team-secret"] == "hush"


def test_every_request_is_accepted_after_undo_resume_cut_offs_and_switches(server, start):
    def work(agent):
        server.add(Reply("Let me see.", ("1", "pass"), "Hm."), Reply("Done.", reasoning="So."))
        assert agent.ask("Go") == "Done."

    def cut_off(*blocks):
        starts = [
            {"type": "content_block_start", "index": at, "content_block": it}
            for at, it in enumerate(blocks)
        ]
        return Raw([*starts, {"type": "message_delta", "delta": {"stop_reason": "max_tokens"}}])

    unsigned, half = {"type": "thinking", "thinking": "If"}, {"type": "text", "text": "Half "}
    with start("anthropic") as agent:
        work(agent)
        work(agent)
        agent.undo()
        work(agent)
        for broken in (cut_off(unsigned), cut_off(half, unsigned), error(401, "No")):
            server.add(broken)
            assert Turn(agent).outcome == "failed"
            work(agent)
        call = {"type": "tool_use", "id": "toolu_9", "name": "python_eval", "input": {}}
        server.add(cut_off({"type": "text", "text": "\n"}, call))
        work(agent)
        server.add(Reply("", ("2",), "Hm."), error(401, "No"))
        assert Turn(agent).outcome == "failed"
        for model in ("anthropic:claude-opus-5", "anthropic"):
            list(agent.switch_model(model))
            work(agent)
        kept = len(thoughts(server.requests[-1]))
    agent = start("anthropic", resume=True, effort="low")
    work(agent)
    assert len(thoughts(server.requests[-1])) > kept > 10
    agent.fork_conversation()
    work(agent)
    server.add("A summary.")
    list(agent.compact())
    work(agent)
    assert (thoughts(server.requests[-1]), server.rejected) == (["Hm."], [])
