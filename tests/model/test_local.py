"""The embedded engine. The tests that run it need AGENT_REPL_TEST_GGUF, and install it."""

import hashlib
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from support.cells import ScriptedUser
from support.model_server import Http
from support.turns import Turn

from agent_repl import Agent
from agent_repl.errors import Failure
from agent_repl.events import Progress
from agent_repl.model.local.serve import Problem, choose_files, trained_window
from agent_repl.providers import LOCAL_MODEL

GGUF = os.environ.get("AGENT_REPL_TEST_GGUF")
FILES = ["README.md", "mmproj-Q8_0.gguf", "M-Q8_0.gguf", "M-UD-Q4_K_M.gguf", "M-Q4_K_M.gguf"]
SPLIT = [f"BF16/M-BF16-0000{part}-of-00002.gguf" for part in (1, 2)]


def needs_engine(test):
    skip = pytest.mark.skipif(not GGUF, reason="AGENT_REPL_TEST_GGUF is not set")
    return pytest.mark.real_model(pytest.mark.timeout(900)(skip(test)))


@pytest.mark.parametrize(
    ("names", "quantisation", "chosen"),
    [
        (FILES, "", ["M-Q4_K_M.gguf"]),
        (FILES, "q8_0", ["M-Q8_0.gguf"]),
        (FILES, "M-UD-Q4_K_M.gguf", ["M-UD-Q4_K_M.gguf"]),
        (FILES, "Q4_K", []),
        (FILES[:3], "", ["M-Q8_0.gguf"]),
        (FILES + SPLIT, "F16", []),
        (FILES + SPLIT[1:], "BF16", SPLIT),
    ],
)
def test_the_right_files_of_a_repository_are_chosen(names, quantisation, chosen):
    assert choose_files(names, quantisation) == chosen


def test_a_file_that_is_no_model_is_named(workspace):
    (workspace / "page.gguf").write_text("<html>")
    with pytest.raises(Problem, match="is not a GGUF file"):
        trained_window(workspace / "page.gguf")


@pytest.fixture(scope="module")
def engine_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("engine")


@pytest.fixture
def model(home, workspace, engine_folder):
    """A model file. The engine is installed once for all these tests."""
    home.mkdir()
    (home / "engine").symlink_to(engine_folder)
    (workspace / "model.gguf").symlink_to(GGUF)
    if template := os.environ.get("AGENT_REPL_TEST_TEMPLATE"):
        (workspace / "model.jinja").symlink_to(template)
    return "local:model.gguf"


def is_up(url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", urlsplit(url).port)) == 0


@needs_engine
def test_a_gguf_file_answers_through_the_tool_and_the_engine_stops_with_the_agent(model):
    with Agent(model=model, max_steps=3) as agent:
        turn = Turn(agent, "What is 48271 * 16807? Use python_eval.")
        status = agent.session.model.status(agent.session.transcript)
        url = agent.session.model._engine.endpoint.url
    assert turn.results, turn.events[-2:]
    assert status.total.cost == 0
    assert not is_up(url)


@needs_engine
def test_the_engine_ends_when_the_agent_is_killed(model):
    program = f"""
from agent_repl import Agent
model = Agent(model={model!r}, context_window=2048).session.model
list(model.connect())
print(model._engine.endpoint.url, flush=True)
input()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as agent:
        url = agent.stdout.readline().strip()
        assert is_up(url)
        agent.send_signal(signal.SIGKILL)
    deadline = time.monotonic() + 30
    while is_up(url):
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture
def publish(model, server, monkeypatch):
    """Puts the start of the model on a hub. If its page is cut short, the download stalls."""
    monkeypatch.setenv("HF_ENDPOINT", server.url.removesuffix("/v1"))
    with Path(GGUF).open("rb") as file:
        data = file.read(min(3_000_000, os.path.getsize(GGUF) // 2))

    def publish(repository, name):
        size = len(data)
        headers = {"ETag": f'"{hashlib.sha256(data).hexdigest()}"', "X-Repo-Commit": "0" * 40}
        entry = {"type": "file", "path": name, "size": size, "oid": "0" * 40}
        server.pages[f"/api/models/{repository}/tree/main"] = [entry]
        page = Http(200, data, headers | {"Content-Length": size})
        server.pages[f"/{repository}/resolve/main/{name}"] = page
        return page

    return publish


@needs_engine
def test_the_first_run_fetches_the_default_and_resumes_after_an_interruption(publish, home, server):
    name = "Qwen3.5-4B-Q4_K_M.gguf"
    page = publish(LOCAL_MODEL, name)
    whole, page.body = page.body, page.body[: 2**20]
    with Agent(user=ScriptedUser("run", "run")) as agent:
        events = agent.turn("Hi")
        next(event for event in events if "GB" in getattr(event, "text", ""))
        assert [events.throw(KeyboardInterrupt), *events][-1].outcome == "interrupted"
        assert not (home / "model.json").exists()

        def rest(request):
            if "range" not in request.headers:
                return page
            return Http(206, whole[int(request.headers["range"].strip("bytes=-")) :])

        server.pages[f"/{LOCAL_MODEL}/resolve/main/{name}"] = rest
        assert "could not load" in list(agent.turn("Hi"))[-1].message  # it is only a model's start
    assert server.gets[-1].headers["range"] == f"bytes={2**20}-"
    assert [it.read_bytes() for it in (home / "models").rglob("*.gguf*")] == [whole]


@needs_engine
def test_a_download_shows_progress_happens_once_and_a_damaged_model_is_reported(publish, server):
    publish("some/model", "m-Q4_K_M.gguf")

    def connect(name):
        events = []
        with Agent(model=name) as agent, pytest.raises(Failure) as failure:
            events.extend(agent.session.model.connect())
        shares = [event.fraction for event in events if isinstance(event, Progress)]
        return str(failure.value), shares

    message, shares = connect("local:some/model")
    assert ("could not load" in message, 1.0 in shares) == (True, True), message
    server.gets.clear()
    assert "could not load" in connect("local:some/model")[0]
    assert server.gets == []
    assert "choose one of: m-Q4_K_M.gguf" in connect("local:some/model:Q2_K")[0]
    assert "Cannot download no/such" in connect("local:no/such")[0]
