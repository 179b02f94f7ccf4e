"""Whatever a log-in gets, and wherever the server puts it, code has a stand-in that works."""

import ast
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.cells import value
from support.fake_keys import HEX, token
from support.web_server import Reply

from agent_repl.gate.token_replies import take_from_headers
from agent_repl.keys import issued
from agent_repl.keys.marks import stand_in

SESSION, OTHER = token(32, HEX, seed="session"), token(24, seed="other")
UUID = "7dff04ae-8611-48b9-8c79-50fa2273ea38"
LOG_IN = "post(url + '/rpc', json=dict(params=dict(user='ann', password=pw)))"
WITH_KEY = "post(url + {!r}, headers=dict(key=pw))"


@pytest.fixture
def agent(start, web, secret):
    agent = start(answers=["yes"])
    agent.session.keys.add("SITE_PASSWORD", secret, [web.host])
    value(agent, f"import os; from requests import *; url = {web.url!r}")
    value(agent, "pw = os.environ['SITE_PASSWORD']")
    return agent


def in_kernel(agent, request):
    """The whole reply. Reversed, it gets past the masking of output."""
    code = f"_r = {request}; (str(_r.headers) + _r.text)[::-1]"
    return ast.literal_eval(value(agent, code))[::-1]


def test_a_session_is_a_stand_in_in_any_place(agent, web):
    replies = [
        {"result": SESSION, "id": 1},
        {"id": SESSION},
        {"data": {"x-ticket": SESSION, "org": OTHER}},
        {"token": f"Bearer {SESSION}", "user_id": UUID},
        Reply(json.dumps(SESSION), headers={"Content-Type": "application/json"}),
        Reply(SESSION, headers={"Content-Type": "text/plain"}),
        Reply(json.dumps({"sid": SESSION}), headers={"Content-Type": "text/html"}),
        Reply(f"<r><a:sessionId>{SESSION}</a:sessionId></r>", headers={"Content-Type": "text/xml"}),
        Reply("ok", headers={"X-Subject-Token": SESSION}),
        Reply("ok", headers={"Set-Cookie": f"who={SESSION}; Path=/"}),
    ]
    for number, reply in enumerate(replies):
        # A token that is known already would be masked by its value.
        session = token(32, HEX, seed=f"session {number}")
        web.routes["/rpc"] = _with(reply, session)
        got = in_kernel(agent, LOG_IN)
        assert session not in got, reply
        (name,) = issued.names_in(got.encode())
        value(agent, f"get(url, headers=dict(Auth={stand_in(name)!r}))")
        assert web.requests[-1].headers["Auth"] == session


def _with(reply, session):
    if isinstance(reply, dict):
        return json.loads(json.dumps(reply).replace(SESSION, session))
    headers = {name: text.replace(SESSION, session) for name, text in reply.headers.items()}
    return Reply(reply.body.replace(SESSION, session), headers=headers)


def test_what_gives_no_access_stays(agent, web):
    web.routes["/api/chat/session"] = web.routes["/api/items"] = {"session_id": SESSION}
    for path in ("/api/chat/session", "/api/items"):
        assert SESSION in in_kernel(agent, WITH_KEY.format(path))
    replies = [
        {"id": SESSION, "name": "Ann"},
        {"csrf_token": SESSION, "expires": "2027-01-04T22:07:46.120Z"},
        {"files": [{"key": SESSION}, {"key": OTHER}]},
        Reply(f"<html><code>{SESSION}</code></html>", headers={"Content-Type": "text/html"}),
        Reply("ok", headers={"Set-Cookie": f"XSRF-TOKEN={SESSION}", "X-Request-Id": OTHER}),
    ]
    for reply in replies:
        web.routes["/rpc"] = reply
        got = in_kernel(agent, LOG_IN)
        assert SESSION in got
        assert "standin_" not in got


def test_a_session_cookie_of_any_request_with_a_key_is_a_stand_in(agent, web):
    web.routes["/a"] = Reply("ok", headers={"Set-Cookie": f"JSESSIONID={SESSION}; Path=/"})
    web.routes["/b"] = Reply("ok", headers={"Set-Cookie": f"cart={OTHER}; Path=/"})
    value(agent, "_s = Session()")
    assert SESSION not in in_kernel(agent, "_s.get(url + '/a', auth=('ann', pw))")
    assert OTHER in in_kernel(agent, "_s.get(url + '/b')")
    assert web.requests[-1].headers["Cookie"] == f"JSESSIONID={SESSION}"


def test_a_session_from_before_the_log_in_is_masked_after_it(agent, web):
    web.routes["/"] = Reply("ok", headers={"Set-Cookie": f"PHPSESSID={SESSION}"})
    web.routes["/rpc"] = Reply("welcome")
    value(agent, f"_s = Session(); _s.get(url); _s.{LOG_IN}; _s.get(url + '/rpc')")
    assert web.requests[-1].headers["Cookie"] == f"PHPSESSID={SESSION}"
    assert value(agent, "_s.cookies['PHPSESSID']").startswith("'standin_COOKIE_")


def test_a_key_that_the_reply_repeats_is_no_token(agent, web, secret):
    web.routes["/login"] = Reply({"api_key": secret}, headers={"X-Auth-Token": secret})
    got = in_kernel(agent, WITH_KEY.format("/login"))
    assert got.count(stand_in("SITE_PASSWORD")) == 2
    assert agent.session.keys.get("SITE_PASSWORD").tokens == ()


PIECES = st.sampled_from([b"sid=", b'"', b";", b" HttpOnly", b"Bearer ", SESSION.encode()])
TEXT = st.lists(PIECES | st.binary(max_size=4), max_size=6).map(b"".join)


@given(st.sampled_from([b"Set-Cookie", b"X-Auth-Token", b"Server"]), TEXT)
def test_a_header_loses_only_its_token(field, text):
    ((_, kept),), tokens = take_from_headers([(field, text)], lambda *_: "IT", is_log_in=True)
    assert kept.replace(stand_in("IT").encode(), tokens.get("IT", "").encode()) == text
