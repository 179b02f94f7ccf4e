"""Does the product help a model? Small tasks with checkable answers, for any model.

    python -m benchmarks.tasks --model PROVIDER:ID [--base-url URL] [--verbose]

Each task starts with an empty home. Its second question comes after a restart, in a new
conversation, where the model has only the skills that it left behind.
"""

import argparse
import json
import re
import secrets
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from agent_repl import Agent
from agent_repl.events import AssistantMessage, CellResult, TurnEnded
from agent_repl.user import Question

PATIENCE = 3600  # seconds for one question: a model on a busy CPU writes a few tokens in each
KEY = secrets.token_urlsafe(24) + "9aZ"
STOCK = {"bolts": 7319, "nuts": 2854}
SALES = "region,amount\n" + "".join(
    f"{('north', 'south', 'east')[row % 3]},{row * 37 % 101}\n" for row in range(300)
)


class Task(NamedTuple):
    name: str
    first: tuple[str, int]
    reuse: tuple[str, int] | None = None


def tasks(port: int) -> list[Task]:
    return [
        Task("Multiply", ("What is 48271 * 16807?", 811290697)),
        Task("Primes", ("What is the sum of all primes below 2000?", 277050)),
        Task(
            "Fibonacci",
            ("What is the 30th Fibonacci number? The first two are 1 and 1.", 832040),
            ("What is the 35th Fibonacci number?", 9227465),
        ),
        Task(
            "Collatz",
            ("Write a function that counts Collatz steps down to 1. How many does 27 take?", 111),
            ("How many Collatz steps does 97 take?", 118),
        ),
        Task(
            "Analyse a file",
            ("sales.csv has the columns region and amount. What is the total for north?", sold(0)),
            ("What is the total for the region south in sales.csv?", sold(1)),
        ),
        Task(
            "API client with a key",
            (
                f"STOCK_API_KEY={KEY}\nGET http://127.0.0.1:{port}/stock/ITEM with the key as a "
                'Bearer token returns {"count": N}. Write a function for it. How many bolts '
                "are in stock?",
                STOCK["bolts"],
            ),
            ("How many nuts are in stock?", STOCK["nuts"]),
        ),
    ]


def sold(region: int) -> int:
    return sum(row * 37 % 101 for row in range(region, 300, 3))


class StockApi(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        item = self.path.removeprefix("/stock/")
        status = 401 if self.headers["Authorization"] != f"Bearer {KEY}" else 200
        self.send_response_only(status if item in STOCK else 404)
        self.end_headers()
        if status == 200 and item in STOCK:
            self.wfile.write(json.dumps({"count": STOCK[item]}).encode())


@contextmanager
def stock_api() -> Iterator[int]:
    with HTTPServer(("127.0.0.1", 0), StockApi) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port
        server.shutdown()


class Owner(NamedTuple):
    """A user who agrees to whatever concerns the stock API, and to nothing else."""

    port: int

    def ask(self, question: Question) -> str | None:
        if f"127.0.0.1:{self.port}" not in question.text:
            return None
        return next((answer for answer in ("yes", "always") if answer in question.choices), None)


def attempt(question: str, answer: int, verbose: bool, **options: object) -> str:
    deadline = time.monotonic() + PATIENCE
    with Agent(max_steps=6, **options) as agent, closing(agent.turn(question)) as turn:
        events = list(takewhile(lambda _event: time.monotonic() < deadline, turn))
    replies = [event for event in events if isinstance(event, AssistantMessage)]
    for event in events if verbose else ():
        if isinstance(event, AssistantMessage | CellResult | TurnEnded):
            print(event)
    said = replies[-1].text if events[-1] == TurnEnded(outcome="done") else ""
    # An answer that no cell gave is the model's memory, which says nothing of the product.
    computed = " ".join(event.text() for event in events if isinstance(event, CellResult))
    solved = all(str(answer) in re.findall(r"\d+", it.replace(",", "")) for it in (said, computed))
    usages = [reply.usage for reply in replies if reply.usage]
    read = sum(usage.input_tokens for usage in usages)
    written = sum(usage.output_tokens for usage in usages)
    return f"{'yes' if solved else 'no'} | {len(replies)} | {read:,} / {written:,}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--model", required=True)
    parser.add_argument("--base-url")
    parser.add_argument("--verbose", action="store_true", help="show each reply and result")
    options = vars(parser.parse_args())
    print("| Task | Solved | Steps | Tokens in / out | Reuse: solved | Steps | Tokens in / out |")
    print("|---" * 7 + "|")
    with stock_api() as port:
        for task in tasks(port):
            with tempfile.TemporaryDirectory() as home, tempfile.TemporaryDirectory() as workspace:
                Path(workspace, "sales.csv").write_text(SALES)
                options |= {"home": home, "workspace": workspace, "user": Owner(port)}
                first = attempt(*task.first, **options)
                reuse = attempt(*task.reuse, **options) if task.reuse else "| |"
            print(f"| {task.name} | {first} | {reuse} |", flush=True)


if __name__ == "__main__":
    main()
