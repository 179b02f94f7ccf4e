"""What is retried, what is not, and what the user is told."""

import os
import signal
import socket
import socketserver
import threading
import time
from email.utils import formatdate

import pytest
from support.model_server import Http, ModelServer, Raw, Reply, Stall, cell, error
from support.model_wire import chunk
from support.turns import Turn

from agent_repl import run_agent
from agent_repl.events import Retrying, SideRequest, TextDelta
from agent_repl.interrupts import deferred
from agent_repl.model.endpoint import Endpoint
from agent_repl.model.provider_errors import Overflow, refusal
from agent_repl.providers import CUSTOM

ENDPOINT = Endpoint(CUSTOM, "mock", "")
FUNCTION = {"name": "python_eval", "arguments": "{\"code\": \"open('ran', 'w')\"}"}
DAILY = {"violations": [{"quotaId": "GenerateRequestsPerDayPerProjectPerModel-FreeTier"}]}
CALL = chunk(tool_calls=[{"index": 0, "id": "a", "function": FUNCTION}])


@pytest.mark.parametrize(
    "failure",
    [
        *(error(status, "Busy.") for status in (408, 409, 429, 500, 503, 529)),
        Http(502, "<html><h1>Bad Gateway</h1></html>"),
        Raw([chunk(content="Half an ans")]),
        Raw([chunk(content="Half an ans")], drop=True),
        Raw([CALL]),
        Raw([CALL, {"error": {"message": "Overloaded"}}, "[DONE]"]),
        Raw([CALL, chunk("error"), "[DONE]"]),
        Raw([CALL, "{not json", "[DONE]"]),
        Raw([CALL, {"choices": [5]}, "[DONE]"]),
        Raw([]),
    ],
)
def test_what_can_succeed_is_retried_and_nothing_of_it_is_kept(server, start, workspace, failure):
    server.add(failure, "Whole.")
    turn = Turn(start())
    assert [reply.text for reply in turn.replies] == ["Whole."]
    assert len(turn.of(Retrying)) == 1
    assert server.requests[0].raw == server.requests[1].raw
    assert not (workspace / "ran").exists()


@pytest.mark.parametrize(
    ("failure", "words"),
    [
        (error(401, "Bad key."), "refused the key from AGENT_REPL_API_KEY: Bad key."),
        (Http(400, [{"error": {"message": "API key not valid."}}]), "refused the key"),
        (Http(400, {"code": "x", "error": "Incorrect API key provided"}), "refused the key"),
        (error(429, "Quota.", code="insufficient_quota"), "no credit"),
        (error(429, "None.", code="credit_balance_exhausted"), "no credit"),
        (error(429, "Over.", code="project_spend_limit_exceeded"), "no credit"),
        (error(400, "Your credit balance is too low."), "no credit"),
        (Http(429, {"error": "Your team has used all available credits."}), "no credit"),
        (error(402, "Pay."), "no credit"),
        (error(403, "Not in your region."), "Not in your region"),
        (error(404, "No such model."), "does not know 'mock'"),
        (Http(400, [{"error": {"message": "In a list."}}]), "(HTTP 400): In a list."),
        (Http(400, "Plain words"), "Plain words"),
        (Http(200, "<html>Log in</html>"), "text/html"),
        (error(429, "Daily limit.", {"Retry-After": "3600"}), "Try again in 60 minutes"),
        (error(429, "Please retry in 9s.", details=[DAILY]), "the day's quota is used up"),
    ],
)
def test_what_cannot_succeed_is_not_retried(server, start, monkeypatch, failure, words):
    monkeypatch.setenv("AGENT_REPL_API_KEY", "some-test-key")
    server.add(failure, "Next.")
    agent = start()
    turn = Turn(agent)
    assert (turn.outcome, len(server.requests)) == ("failed", 1)
    assert words in turn.message
    assert agent.ask("Again.") == "Next."


def test_retries_come_to_an_end(server, start):
    server.default = error(500, "Down.")
    turn = Turn(start())
    waits = [event.seconds for event in turn.of(Retrying)]
    assert (turn.outcome, len(server.requests)) == ("failed", 6)
    assert waits == sorted(set(waits))


def test_retry_after_is_honoured(server, start):
    server.add(error(429, "Slow down.", {"Retry-After": "0.3"}), "Done.")
    assert Turn(start()).of(Retrying)[0].seconds == 0.3
    assert server.requests[1].received - server.requests[0].received >= 0.3


def test_retry_after_may_be_a_date_or_milliseconds():
    date = {"retry-after": formatdate(time.time() + 100, usegmt=True)}
    assert 50 < refusal(ENDPOINT, 429, "", date).wait <= 100
    assert refusal(ENDPOINT, 429, "", {"retry-after-ms": "250"}).wait == 0.25
    assert refusal(ENDPOINT, 429, "", {"retry-after": "soon"}).wait is None


@pytest.mark.parametrize(
    ("status", "body", "wait"),
    [
        (429, [{"error": {"message": "Quota exceeded.\nPlease retry in 34.5s."}}], 34.5),
        (429, [{"error": {"details": [{"retryDelay": "37s"}]}}], 37),
        (None, {"type": "error", "error": {"message": "Please try again in 250ms."}}, 0.25),
    ],
)
def test_a_wait_that_is_given_in_words_is_honoured(status, body, wait):
    assert refusal(ENDPOINT, status, body).wait == wait


def test_a_models_name_is_not_taken_for_a_complaint_about_pictures(server):
    server.add(error(503, "llama3.2-vision is loading."), "Ready.")
    assert run_agent("Hi", base_url=server.url, model="llama3.2-vision") == "Ready."


@pytest.mark.parametrize(
    "complaint",
    [
        error(400, "'messages.2' : property 'reasoning_content' is unsupported"),
        error(400, "Extra inputs are not permitted, field: 'messages[2].reasoning_content'"),
        Http(422, {"detail": [{"loc": ["messages", "reasoning_content"], "msg": "not permitted"}]}),
    ],
)
def test_a_server_that_refuses_its_own_reasoning_is_sent_none(server, start, complaint):
    server.add(Reply(cells=("1",), reasoning="Hmm."), complaint, "Done.")
    assert start().ask("Go.") == "Done."
    assert ["Hmm." in request.text for request in server.requests] == [False, True, False]


def test_the_model_is_told_when_llama_cpp_cannot_parse_its_call(server, start):
    complaint = {"code": 500, "message": "Failed to parse input at pos 12: </tool_call>"}
    server.add(Raw([{"error": complaint}]), "Done.")
    assert start().ask("Go.") == "Done."
    assert "Not run" in server.requests[1].results[0]


@pytest.mark.parametrize(
    ("status", "body", "window"),
    [
        (400, {"message": "Too long.", "code": "context_length_exceeded"}, None),
        (400, "This model's maximum prompt length is 131072 but the request has more", 131072),
        (400, "This endpoint's maximum context length is 200000 tokens.", 200000),
        (400, "prompt is too long: 210000 tokens > 200000 maximum", 200000),
        (413, {"type": "request_too_large"}, None),
        (400, "The input token count (9) exceeds the maximum number of tokens allowed (800)", 800),
        (400, "Please reduce the length of the messages or completion.", None),
        (400, "prompt too long; exceeded max context length by 12 tokens", None),
        (400, {"type": "exceed_context_size_error", "n_prompt_tokens": 9000, "n_ctx": 8192}, 8192),
        (400, "The number of tokens to keep is greater than the context length", None),
        (429, "Request too large for m on tokens per min (TPM): Limit 30000, Requested 5", 30000),
    ],
)
def test_each_providers_overflow_is_recognised(status, body, window):
    found = refusal(ENDPOINT, status, body)
    assert (type(found), found.window) == (Overflow, window)


def test_a_server_that_does_not_stream_is_understood(server, start):
    message = {"content": None, "tool_calls": [{"id": "a", "function": FUNCTION}]}
    replies = ({"choices": [{"message": item}]} for item in (message, {"content": "Done."}))
    server.add(*(Http(200, reply) for reply in replies))
    turn = Turn(start())
    assert (turn.results[0].status, turn.answer) == ("ok", "Done.")


def test_a_finished_reply_counts_even_if_the_connection_then_breaks(server, start):
    server.add(Raw([chunk(content="Whole."), chunk("stop")], drop=True))
    assert start().ask("Hi") == "Whole."


def test_a_stream_is_over_at_its_closing_mark_even_if_the_server_holds_it_open(server, start):
    server.add(Raw([chunk(content="Whole."), "[DONE]", Stall()]), "Next.")
    agent = start()
    assert (agent.ask("Hi"), agent.ask("Again.")) == ("Whole.", "Next.")
    assert not server.requests[0].answered


@pytest.mark.parametrize("kind", ["text/plain; charset=utf-8", "application/x-ndjson", ""])
def test_a_stream_under_another_content_type_is_understood(server, start, kind):
    server.add(Raw([chunk(content="Café."), "[DONE]"], content_type=kind))
    assert start().ask("Hi") == "Café."


@pytest.mark.parametrize(("answer", "retries"), [(b"", 3), (b"HTTP/1.1 400 Bad\r\n\r\n", 0)])
def test_a_dropped_tls_handshake_is_retried_but_not_one_with_plain_http(start, answer, retries):
    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.recv(2**16)
            self.request.sendall(answer)

    with socketserver.TCPServer(("127.0.0.1", 0), Handler) as other:
        threading.Thread(target=other.serve_forever, args=(0.01,)).start()
        turn = Turn(start(base_url=f"https://127.0.0.1:{other.server_address[1]}/v1"))
        other.shutdown()
    assert (turn.outcome, len(turn.of(Retrying))) == ("failed", retries)


def test_an_unreachable_server_is_named(start):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/v1"
        turn = Turn(start(base_url=url))
    assert f"Cannot reach {url}" in turn.message


def test_a_redirect_is_not_followed(server, start):
    with ModelServer(default="Elsewhere.") as other:
        server.add(Http(307, "", {"Location": f"{other.url}/chat/completions"}))
        assert "not followed" in Turn(start()).message
    assert other.requests == []


def test_one_connection_serves_every_step(server, start):
    server.add(cell("1"), cell("2"), "Done.")
    start().ask("Go.")
    assert len(server.connections) == 1


@pytest.mark.parametrize("after", [0, 1], ids=["waiting for headers", "streaming"])
def test_ctrl_c_ends_a_stalled_request_and_the_next_turn_works(server, start, after):
    stall = Stall(Reply("Never finished", piece=5), after)
    server.add(stall, "Next.")
    agent = start()
    press = lambda: stall.reached.wait() and os.kill(os.getpid(), signal.SIGINT)  # noqa: E731
    threading.Thread(target=press).start()
    assert Turn(agent).outcome == "interrupted"
    assert agent.ask("Again.") == "Next."
    roles = [message["role"] for message in server.requests[1].messages]
    assert roles == ["system", "user", "assistant", "user"]


@pytest.mark.parametrize(
    ("reply", "moment"),
    [(error(429, "Wait.", {"Retry-After": "100"}), Retrying), (Reply("Some text"), TextDelta)],
)
def test_ctrl_c_thrown_at_an_event_ends_the_turn(server, start, reply, moment):
    server.add(reply, "Next.")
    agent = start()
    events = agent.turn("Go.")
    next(event for event in events if isinstance(event, moment))
    rest = [events.throw(KeyboardInterrupt), *events]
    assert rest[-1].outcome == "interrupted"
    assert any(isinstance(event, SideRequest) for event in rest) == (moment is TextDelta)
    assert agent.ask("Again.") == "Next."


def test_ctrl_c_does_not_wait_for_a_stalled_name_lookup(server, start, monkeypatch):
    look_up, over, waited = socket.getaddrinfo, threading.Event(), []

    def stalled(*args):  # like the system's resolver, it is deaf to signals
        monkeypatch.setattr(socket, "getaddrinfo", look_up)
        with deferred():
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            waited.append(not over.wait(20))
        return look_up(*args)

    monkeypatch.setattr(socket, "getaddrinfo", stalled)
    server.add("Next.")
    agent = start()
    assert (Turn(agent).outcome, waited) == ("interrupted", [])
    over.set()
    assert agent.ask("Again.") == "Next."
    assert len(server.requests) == 1
