"""Tokens, prices, `--max-cost` and `llm()`."""

import os
import subprocess
import sys
import threading
from datetime import UTC, datetime
from itertools import product

import genai_prices
import pytest
from genai_prices.data_snapshot import get_snapshot
from support.cells import run, value
from support.command import agent_repl
from support.model_server import Raw, Reply, error
from support.model_wire import chunk
from support.turns import Turn

from agent_repl.events import SideRequest
from agent_repl.model import connection, prices
from agent_repl.model.draft import Counts
from agent_repl.providers import PROVIDERS

DOLLAR = (1_000_000, 0, 0)


@pytest.fixture
def dollar_a_million(monkeypatch):
    rates = prices.Rates(*[[(0, 1.0)]] * 4)
    listing = prices.Listing(10_000_000, [rates])
    monkeypatch.setattr(connection, "find_listing", lambda *_: listing)


def status(agent):
    return agent.session.model.status(agent.session.transcript)


@pytest.mark.parametrize("name", [name for name, item in PROVIDERS.items() if item.hosted])
def test_every_default_model_is_listed(home, name):
    listing = prices.find_listing(home, PROVIDERS[name].model, PROVIDERS[name].price_id)
    assert listing.window >= 100_000 and listing.cost(Counts(*DOLLAR)) > 0


def test_a_cached_price_is_the_packages_at_any_date_and_hour(home):
    models = {(item.price_id, item.model) for item in PROVIDERS.values() if item.hosted}
    models |= {
        (provider.id, model.id)
        for provider in get_snapshot().providers
        for model in provider.models
        if provider.id in ("deepseek", "openai") and isinstance(model.prices, list)
        if model.is_match(model.id)
    }
    for provider, model in models:
        prices.find_listing(home, model, provider)
        listing = prices.find_listing(home, model, provider)
        for year, hour, tokens in product((2024, 2026, 2030), (0, 2, 7, 17), (10_000, 400_000)):
            now = datetime(year, 6, 1, hour, tzinfo=UTC)
            usage = genai_prices.Usage(
                input_tokens=tokens, output_tokens=70, cache_read_tokens=300, cache_write_tokens=50
            )
            expected = genai_prices.calc_price(
                usage, model, provider_id=provider, genai_request_timestamp=now
            )
            cost = listing.cost(Counts(tokens, 70, 300, 50), now)
            assert cost == pytest.approx(float(expected.total_price)), (model, now)


def test_prices_are_read_once_and_a_damaged_cache_costs_nothing(server, home):
    program = f"""
import sys
from agent_repl import Agent
with Agent(model="xai", provider_urls={{"xai": {server.url!r}}}) as agent:
    agent.ask("Hello")
    status = agent.session.model.status(agent.session.transcript)
    print(status.total.cost > 0, "genai_prices" in sys.modules)
"""
    server.default = "Hi."
    cache = home / "cache" / "prices.json"
    cache.parent.mkdir(parents=True)
    cache.write_text("{damaged")
    environment = os.environ | {"XAI_API_KEY": "xai-test-key"}
    for printed in (b"True True\n", b"True False\n"):
        assert subprocess.check_output([sys.executable, "-c", program], env=environment) == printed


def test_tokens_and_money_add_up_by_turn_and_across_a_restart(server, start, dollar_a_million):
    server.add(Reply("", ["1"], usage=(1000, 0, 100)), Reply("A.", usage=(2000, 900, 200)))
    with start("groq") as agent:
        agent.ask("One")
    server.add(Reply("B.", usage=(4000, 2000, 1000)))
    agent = start("groq", resume=True, context_window=10_000)
    agent.ask("Two")
    now = status(agent)
    assert (now.turn.input_tokens, now.turn.cached_tokens, now.turn.cost) == (4000, 2000, 0.005)
    assert (now.total.input_tokens, now.total.output_tokens) == (7000, 1300)
    assert (now.total.cost, now.window_share) == (pytest.approx(0.0083), 0.5)


@pytest.mark.parametrize(("model", "cost"), [(None, None), ("xai:unheard-of", None), ("vllm", 0)])
def test_an_unknown_price_is_unknown_and_a_local_model_is_free(server, start, model, cost):
    server.add("Hi.")
    agent = start(model)
    agent.ask("Hello")
    assert status(agent).total.cost == cost


@pytest.mark.parametrize(
    ("own_key", "upstream", "cost"), [(False, 5, 0.25), (True, 5, 5.25), (True, None, None)]
)
def test_a_cost_that_the_server_states_is_used(server, start, own_key, upstream, cost):
    usage = {"prompt_tokens": 10, "completion_tokens": 1, "cost": 0.25, "is_byok": own_key}
    usage["cost_details"] = {"upstream_inference_cost": upstream}
    server.add(Raw([chunk("stop", content="Hi."), {"usage": usage}]))
    assert Turn(start()).replies[0].usage.cost == cost


def test_max_cost_stops_the_turn_and_not_the_next(server, start, dollar_a_million):
    server.default = Reply("", ["1"], usage=DOLLAR)
    agent = start("groq", max_cost=2.5)
    turn = Turn(agent)
    assert (turn.outcome, len(server.requests)) == ("limit", 3)
    assert "$3.00" in turn.message
    server.add("Fine.", Reply("Dear.", usage=(3_000_000, 0, 0)), "A summary.")
    assert [agent.ask("Again"), agent.ask("And again")] == ["Fine.", "Dear."]
    session = agent.session
    assert "Compacted" in list(session.model.compact("System", session.transcript))[-1].text


@pytest.mark.parametrize(("model", "words"), [("grok-4.7", "limit of $0.5"), ("mock", "unknown")])
def test_max_cost_behind_a_base_url_goes_by_the_makers_price_or_stops(server, model, words):
    server.default = Reply("", ["1"], usage=DOLLAR)
    ran = agent_repl("--base-url", server.url, "--model", model, "--max-cost", 0.5, "-p", "Go.")
    assert (ran.returncode, len(server.requests), words in ran.stderr) == (3, 1, True)


def test_llm_asks_one_question_with_no_history_or_tool(server, start):
    server.add(error(503, "Busy."), "Paris.")
    agent = start()
    assert value(agent, "llm('Capital of France?')") == "'Paris.'"
    assert server.requests[1].messages == [{"role": "user", "content": "Capital of France?"}]
    assert "tools" not in server.requests[1].body
    recorded = [item for item in agent.session.transcript.records if isinstance(item, SideRequest)]
    assert [request.purpose for request in recorded] == ["llm"]


def test_llm_calls_run_at_once(server, start, dollar_a_million):
    together = threading.Barrier(8, timeout=60)
    server.default = lambda request: (together.wait(), Reply(request.last * 2, usage=DOLLAR))[1]
    agent = start("xai")
    code = """from concurrent.futures import ThreadPoolExecutor
''.join(ThreadPoolExecutor(8).map(llm, 'abcdefgh'))"""
    assert value(agent, code) == "'aabbccddeeffgghh'"
    assert status(agent).turn.cost == 8


def test_llm_counts_toward_max_cost(server, start, dollar_a_million):
    server.add(Reply("", ["while True: llm('More')"], usage=(10, 0, 0)))
    server.default = Reply("Yes.", usage=DOLLAR)
    turn = Turn(start("groq", max_cost=3))
    assert (turn.outcome, len(server.requests)) == ("limit", 4)
    assert "--max-cost" in turn.results[0].error


@pytest.mark.parametrize(
    ("code", "words"),
    [("llm(5)", "takes a string"), ("llm('Hi')", "cut off"), ("llm('Hi ' * 9999)", "too long")],
)
def test_llm_says_what_went_wrong(server, start, code, words):
    server.window, server.default = 1000, Raw([chunk("length", content="Half")])
    assert words in run(start(), code).error


def test_llm_with_no_model_says_how_to_connect(start):
    assert "No model is connected" in run(start(""), "llm('Hi')").error
