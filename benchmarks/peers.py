"""How to install and drive each program in the comparison, this one included."""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from support.model_server import Http, cell

from benchmarks.measure import AGENT_REPL

PEERS_FOLDER = Path(os.environ.get("BENCH_PEERS") or Path(__file__).parents[1] / ".venv-peers")
PACKAGES = {
    "llm": "llm==0.38",
    "smolagents": "smolagents[openai]==1.26.0",
    "gptme": "gptme==0.35.1",
    "ipykernel": "ipykernel==7.4.0",
}
CODE, OUTPUT = "print(48271 * 16807)", b"811290697"
# gptme asks for a title on the side, in its only request that is not streamed.
TITLE = Http(200, {"choices": [{"finish_reason": "stop", "message": {"content": "Title"}}]})

LLM_TOOL = '''
import contextlib, io
namespace = {}
def python_eval(code: str) -> str:
    """Run Python."""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        exec(code, namespace)
    return output.getvalue()
'''
# Its command line stops at 20 steps.
SMOLAGENTS_TASK = """
import sys
from smolagents import CodeAgent, OpenAIModel
model = OpenAIModel("mock", api_base=sys.argv[1], api_key="x")
CodeAgent([], model, max_steps=2000, stream_outputs=True).run("Go")
"""
BARE_SDK = """
import sys, openai
client = openai.OpenAI(base_url=sys.argv[1], api_key="x")
for _ in range(2):
    messages = [{"role": "user", "content": "Go"}]
    list(client.chat.completions.create(model="mock", messages=messages, stream=True))
"""


class Program(NamedTuple):
    """`task` runs one task, in which the model sends `step` until it sends `last`."""

    task: list[str]
    step: object
    last: object
    chat: list[str] | None = None
    prompt: str = ""


def executable(peer: str, name: str = "python") -> str:
    return str(PEERS_FOLDER / peer / "bin" / name)


def install_peers() -> None:
    uv = [sys.executable, "-m", "uv", "--quiet"]
    for peer, package in PACKAGES.items():
        environment = PEERS_FOLDER / peer
        subprocess.run(
            [*uv, "venv", "--allow-existing", "-p", sys.executable, environment], check=True
        )
        install = ["pip", "install", "--compile-bytecode", "-p", environment, package]
        subprocess.run([*uv, *install], check=True)


def agent_repl(url: str) -> Program:
    command = [AGENT_REPL, "--base-url", url, "--model", "mock", "--max-steps", "2000"]
    return Program([*command, "-p", "Go"], cell(CODE), "42", [*command, "--new"], "›")


def bare_sdk(url: str) -> Program:
    return Program([sys.executable, "-c", BARE_SDK, url], cell(CODE), "42")


def llm(url: str) -> Program:
    folder = Path.home() / "llm"
    folder.mkdir(exist_ok=True)
    model = {"model_id": "mock", "model_name": "mock", "api_base": url, "supports_tools": True}
    (folder / "extra-openai-models.yaml").write_text(json.dumps([model]))
    (folder / "tool.py").write_text(LLM_TOOL)
    os.environ["LLM_USER_PATH"] = str(folder)
    options = ["-m", "mock", "--functions", str(folder / "tool.py"), "--cl", "0"]
    command = executable("llm", "llm")
    return Program([command, *options, "Go"], cell(CODE), "42", [command, "chat", *options], "\n> ")


def smolagents(url: str) -> Program:
    os.environ["HF_HUB_OFFLINE"] = "1"
    task = [executable("smolagents"), "-c", SMOLAGENTS_TASK, url]
    return Program(task, f"<code>{CODE}</code>", "<code>final_answer(42)</code>")


def gptme(url: str) -> Program:
    os.environ.update(
        OPENAI_BASE_URL=url,
        OPENAI_API_KEY="x",
        GPTME_TELEMETRY_ENABLED="false",
        GPTME_NO_LOCAL_DISCOVERY="1",
        GPTME_TIKTOKEN_TIMEOUT="0",
    )
    command = [executable("gptme", "gptme"), "-m", "local/mock"]
    step = f"```ipython\n{CODE}\n```"
    chat = ["sh", "-c", 'exec "$@" --name "chat-$$"', "-", *command]  # or it opens a menu
    return Program([*command, "-n", "Go"], step, "42\n\n```complete\n```", chat, "User\x1b")


PEERS: list[Callable[[str], Program]] = [llm, smolagents, gptme]
