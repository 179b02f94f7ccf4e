"""Which model is used, where keys go, and the first run."""

import pytest
from support.cells import ScriptedUser
from support.command import agent_repl
from support.model_server import ModelServer, error
from support.turns import Turn

from agent_repl import Agent
from agent_repl.keys.services import PROVIDER_VARIABLES, SERVICES
from agent_repl.providers import PROVIDERS

pytestmark = pytest.mark.usefixtures("unpriced")

HOSTED = [provider for provider in PROVIDERS.values() if provider.needs_key]
RANDOM = "Zq7Lw2Vx9Kd4" + "Hs8Tn3Bm6Yc1" + "Rf5Gj0Pa2Ue7" + "Wi9Xo4Nl8Ck3"
XAI_KEY, GROQ_KEY, UNCLEAR_KEY = "xai-" + RANDOM, "gsk_" + RANDOM, "sk-" + RANDOM


def bearer(request):
    return request.headers["authorization"].removeprefix("Bearer ")


@pytest.mark.parametrize(
    ("provider", "variable"),
    [(provider, variable) for provider in HOSTED for variable in provider.key_variables],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_key_in_the_environment_is_enough(server, start, monkeypatch, provider, variable):
    monkeypatch.setenv(variable, "the-test-key")
    server.add("Hi.")
    assert start("").ask("Hello") == "Hi."
    request = server.requests[0]
    assert (request.body["model"], bearer(request)) == (provider.model, "the-test-key")
    assert request.path.endswith("/responses") == (provider.name in ("openai", "xai"))


def test_the_key_scanner_knows_every_provider_by_the_same_names():
    known = {(item.provider, item.name, item.hosts[0]) for item in SERVICES if item.provider}
    assert known == {(item.name, item.key_variables[0], item.host) for item in HOSTED}
    assert {name for item in PROVIDERS.values() for name in item.key_variables} <= {
        *PROVIDER_VARIABLES
    }


@pytest.mark.parametrize("model", [None, "groq", "ollama:mock"])
def test_openais_key_and_headers_go_nowhere_else(server, start, monkeypatch, model):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "for-openai-only")
    custom = "X-Team: for-openai-only\nAuthorization: Bearer for-openai-only"
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", custom)
    server.add("Hi.")
    agent = start(model)
    agent.ask("Hello " * 2000)
    assert server.gets
    assert "for-openai-only" not in str([seen.headers for seen in server.requests + server.gets])


def test_openai_gets_its_own_headers(server, start, monkeypatch):
    monkeypatch.setenv("OPENAI_ORG_ID", "my-team")
    server.add("Hi.")
    start("openai").ask("Hello")
    assert server.requests[0].headers["openai-organization"] == "my-team"


def test_the_base_urls_key_goes_to_no_provider(server, start, monkeypatch):
    monkeypatch.setenv("AGENT_REPL_API_KEY", "for-my-server")
    server.default = "Hi."
    start().ask("Hello")
    start("vllm:mock").ask("Hello")
    assert [bearer(request) for request in server.requests] == ["for-my-server", "none"]


@pytest.mark.parametrize("maker", ["OPENAI", "ANTHROPIC"])
def test_a_key_meant_for_a_base_url_is_not_taken_for_the_makers(start, monkeypatch, maker):
    monkeypatch.setenv(f"{maker}_API_KEY", "for-a-gateway")
    monkeypatch.setenv(f"{maker}_BASE_URL", "http://127.0.0.1:1/v1")
    assert "No model is connected" in Turn(start("")).message


@pytest.mark.parametrize("typed", ["my-test-key\r", ' "my-test-key"\n', "'my-test-key'"])
def test_a_key_as_people_save_it_is_cleaned_and_in_no_error(server, start, monkeypatch, typed):
    monkeypatch.setenv("AGENT_REPL_API_KEY", typed)
    server.add(error(401, "my-test-key is wrong"))
    turn = Turn(start())
    assert bearer(server.requests[0]) == "my-test-key"
    assert "my-test-key" not in turn.message


def test_a_key_that_cannot_be_a_header_is_named_but_not_shown(start, monkeypatch):
    monkeypatch.setenv("AGENT_REPL_API_KEY", "first-line\nsecond-line")
    message = Turn(start()).message
    assert "AGENT_REPL_API_KEY" in message
    assert "line" not in message


def test_a_running_local_server_is_found_and_sent_no_key(server, start, monkeypatch):
    monkeypatch.setenv("LLAMA_API_KEY", "llama-test-key")
    names = ["nomic-embed-text", "big:cloud", "qwen3.5:4b"]
    with ModelServer("From LM Studio.") as studio:
        studio.pages["/v1/models"] = {"data": [{"id": name} for name in names]}
        server.pages["/v1/models"] = {"some": "other program"}
        agent = start("", discover=True, provider_urls={"lmstudio": studio.url})
        assert agent.session.model.advice() is None
        assert agent.ask("Hello") == "From LM Studio."
    assert studio.requests[0].body["model"] == "qwen3.5:4b"
    assert {bearer(request) for request in server.gets} == {"none"}


def test_with_no_model_a_script_is_told_how_to_connect_and_nothing_is_recorded(home):
    ran = agent_repl("-p", "Hello")
    assert (ran.returncode, ran.stdout) == (1, "")
    assert "XAI_API_KEY" in ran.stderr
    assert len(ran.stderr.splitlines()) <= 2
    assert not list(home.glob("memory/*.jsonl"))


@pytest.mark.parametrize(
    ("answers", "provider", "key"),
    [
        ([f'export XAI_API_KEY="{XAI_KEY}"\r'], "xai", XAI_KEY),
        ([UNCLEAR_KEY, "DeepSeek"], "deepseek", UNCLEAR_KEY),
    ],
    ids=["known shape", "shared shape"],
)
def test_the_first_run_takes_a_key_and_keeps_it(server, start, answers, provider, key):
    server.default = "Hi."
    user = ScriptedUser("paste", *answers)
    assert start("", user=user).ask("Hello") == "Hi."
    assert {"paste", "run"} <= user.questions[0].choices.keys()
    assert user.questions[1].hidden
    assert Turn(start("")).replies[0].origin == provider
    assert [bearer(request) for request in server.requests] == [key, key]


def test_a_key_pasted_in_a_message_connects_when_there_is_no_model(server, start):
    server.add("Hi.")
    assert "Using xai:" in Turn(start(""), f"here is my key {XAI_KEY}").notices
    assert bearer(server.requests[0]) == XAI_KEY
    assert XAI_KEY not in server.requests[0].text


@pytest.mark.parametrize(("answer", "origin"), [("yes", "groq"), ("no", "xai"), (None, "xai")])
def test_a_pasted_key_offers_to_switch(server, start, monkeypatch, answer, origin):
    monkeypatch.setenv("XAI_API_KEY", "xai-test-key")
    server.default = "Hi."
    agent = start("", user=ScriptedUser(answer))
    assert Turn(agent, f"my groq key is {GROQ_KEY}").replies[0].origin == origin
    assert Turn(start("")).replies[0].origin == origin


def test_a_pasted_key_replaces_a_wrong_one_from_the_environment(server, start):
    server.add(error(401, "Wrong."), "Hi.")
    agent = start("xai")
    assert "XAI_API_KEY" in Turn(agent).message
    agent.ask(f"try {XAI_KEY}")
    assert bearer(server.requests[1]) == XAI_KEY


def test_a_named_provider_with_no_key_asks_for_one(server, start):
    urls = {"groq": server.url}
    with Agent(model="groq", provider_urls=urls) as agent:
        assert "GROQ_API_KEY" in Turn(agent).message
    server.add("Hi.")
    with Agent(model="groq", provider_urls=urls, user=ScriptedUser(GROQ_KEY)) as agent:
        assert agent.ask("Hello") == "Hi."


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--model", "grok-4.7"], "PROVIDER:ID"),
        (["--model", "local:missing.gguf"], "no file"),
        (["--model", "local:qwen"], "Hugging Face name"),
        (["--base-url", "127.0.0.1:1", "--model", "m"], "takes an address"),
        (["--base-url", "http://127.0.0.1:port", "--model", "m"], "takes an address"),
        (["--base-url", "http://me:hunter2@127.0.0.1:1", "--model", "m"], "no password"),
    ],
)
def test_a_wrong_flag_is_wrong_usage(flags, words):
    ran = agent_repl(*flags, "-p", "Hello")
    assert (ran.returncode, words in ran.stderr) == (2, True), ran.stderr


def test_a_base_url_with_one_model_needs_no_name_and_may_be_the_whole_path(server):
    server.add("Hi.")
    with Agent(base_url=f"{server.url}/chat/completions/") as agent:
        assert agent.ask("Hello") == "Hi."
    assert server.requests[0].body["model"] == "mock"


def test_a_last_choice_that_is_gone_is_reported_and_not_replaced(start, home, monkeypatch):
    monkeypatch.setenv("XAI_API_KEY", "xai-test-key")
    agent = start("")
    (home / "model.json").write_text('{"model": "local:/gone.gguf"}')
    assert "/gone.gguf. Choose another model" in agent.session.model.advice()
    assert Turn(agent).outcome == "failed"


def test_the_models_of_each_provider_with_a_key_are_offered_for_completion(server, start):
    server.pages["/v1/models"] = {"data": [{"id": "claude-new"}, {"id": "text-embedding"}]}
    model = start("anthropic").session.model
    assert [models for _endpoint, models in model.offers()] == [["claude-new"]]
    assert {"anthropic:claude-new", "xai:grok-4.7", "local:"} <= {*model.known_models()}
    assert server.gets[0].headers["authorization"] == "Bearer anthropic-test-key"
