"""A key goes only to its host, and does not come back."""

import ast
import base64
import gzip
import json
import random
import re
import threading
import zlib
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.cells import run, value
from support.web_server import Reply, server_context
from websockets.sync.server import serve

from agent_repl.gate.masking import masked_body
from agent_repl.keys import Keys
from agent_repl.keys.marks import stand_in
from agent_repl.user import Nobody

STAND_IN = stand_in("TOKEN")


@pytest.fixture
def with_key(start, web, secret):
    def start_with_key(*servers, hosts=None, secret=secret, **options):
        agent = start(*servers, **options)
        agent.session.keys.add("TOKEN", secret, [web.host] if hosts is None else hosts)
        value(agent, f"import os, requests; key = os.environ['TOKEN']; url = '{web.url}'")
        return agent

    return start_with_key


def received(agent, expression):
    """The text as the kernel has it. Reversed, it gets past the masking of output."""
    return ast.literal_eval(value(agent, f"({expression})[::-1]"))[::-1]


def test_the_key_goes_in_headers_basic_authentication_and_urls(with_key, web):
    secret = "aB3+/x9=" + "Q&7zK2m:Lp5w"
    agent = with_key(secret=secret)
    code = (
        "requests.get(f'{url}/{key}?k={key}', headers={'X-Key': f'a {key}'}, auth=(key, 'x')).text"
    )
    reply = json.loads(received(agent, code))
    (request,) = web.requests
    assert (request.query["k"], request.headers["X-Key"]) == (secret, f"a {secret}")
    assert request.path.startswith(f"/{secret}?")
    assert base64.b64decode(request.headers["Authorization"][6:]) == f"{secret}:x".encode()
    assert reply["headers"]["X-Key"] == f"a {STAND_IN}"
    assert "Lp5w" not in reply["path"]
    assert reply["headers"]["Authorization"] != request.headers["Authorization"]


def test_another_host_gets_only_the_stand_in_after_a_redirect_too(with_key, web, other, secret):
    web.routes["/go"] = lambda request: Reply(
        status=307, headers={"Location": f"{other.url}/?k={request.query['k']}"}
    )
    result = run(with_key(other), "requests.get(url + '/go', {'k': key}, headers={'X-Key': key})")
    assert web.requests[0].headers["X-Key"] == secret
    assert other.requests[0].headers["X-Key"] == other.requests[0].query["k"] == STAND_IN
    assert result.notes == [
        f"{other.host} got the stand-in of TOKEN, not the key: it is only for {web.host}."
    ]


def test_a_request_may_not_name_another_site_on_the_keys_host(with_key, web):
    code = "requests.get(url, headers={'Host': 'elsewhere.test', 'X-Key': key}).status_code"
    assert (value(with_key(), code), web.requests) == ("403", [])


def test_plain_http_carries_a_key_only_to_loopback(with_key, plain, proxy, secret):
    agent = with_key(hosts=[plain.host, "api.test"])
    value(agent, f"requests.get('{plain.url}', {{'k': key}})")
    result = run(agent, "requests.get('http://api.test/', {'k': key})")
    assert (plain.requests[0].query["k"], proxy.requests[0].query["k"]) == (secret, STAND_IN)
    assert "plain HTTP" in result.notes[0]


def test_a_body_gets_the_key_only_once_the_user_has_agreed(with_key, web):
    secret = "aB3+/x9=" + "Q&7zK2mLp5w"
    agent = with_key(secret=secret, answers=["no", "yes"])
    assert "has not agreed" in run(agent, "requests.post(url, json={'k': key})").notes[0]
    value(agent, "requests.post(url, json={'k': key})")
    value(agent, "requests.post(url, {'k': key})")
    value(agent, "requests.post(url, iter([key[:5].encode(), key[5:].encode()]))")
    refused, as_json, as_form, in_chunks = (request.body.decode() for request in web.requests)
    assert (json.loads(refused), json.loads(as_json)) == ({"k": STAND_IN}, {"k": secret})
    assert (as_form, in_chunks) == ("k=aB3%2B%2Fx9%3DQ%267zK2mLp5w", secret)
    assert len(agent.questions) == 2


def test_a_key_with_no_host_is_bound_by_asking_at_its_first_use(with_key, web, other, secret):
    agent = with_key(web, other, hosts=[], answers=["no", "yes"])
    for server in (other, web, other, web):
        value(agent, f"requests.get('{server.url}', {{'k': key}})")
    assert [request.query["k"] for request in other.requests] == [STAND_IN] * 2
    assert [request.query["k"] for request in web.requests] == [secret] * 2
    assert (agent.session.keys.get("TOKEN").hosts, len(agent.questions)) == ((web.host,), 2)


def test_a_model_providers_key_is_never_substituted(start, web, secret):
    agent = start(web)
    agent.session.keys.add("TOKEN", secret, [web.host], provider="xai")
    value(agent, f"import requests; requests.get('{web.url}?k={STAND_IN}')")
    assert web.requests[0].query["k"] == STAND_IN


def test_the_key_is_masked_in_every_form_of_reply(with_key, web, secret):
    text = f"key={secret};".encode()
    padding = b"." * 3_000_000
    web.routes = {
        "/sized": text,
        "/bytes": Reply(text[at : at + 1] for at in range(len(text))),
        "/gzip": Reply(gzip.compress(text), headers={"Content-Encoding": "gzip"}),
        "/deflate": Reply(zlib.compress(text), headers={"Content-Encoding": "deflate"}),
        "/large": padding + text + padding,
        "/inflating": Reply(gzip.compress(padding + text), headers={"Content-Encoding": "gzip"}),
        "/error": Reply(text, 401),
    }
    agent = with_key()
    for path in web.routes:
        got = received(agent, f"requests.get(url + '{path}').text.strip('.')")
        assert got == f"key={STAND_IN};", path
    assert {request.headers["Accept-Encoding"] for request in web.requests} == {"gzip"}
    length = value(agent, "int(requests.get(url + '/sized').headers['Content-Length'])")
    assert int(length) == len(f"key={STAND_IN};")
    assert value(agent, "requests.head(url + '/large').headers['Content-Length']") == repr(
        str(len(web.routes["/large"]))
    )


def test_the_key_is_masked_however_a_server_escapes_it(with_key, web):
    secret = "aB3x9Qw7zK2m+" + "Lp5wRt8/Yu1Io6Pa4Sd0Fg=="
    in_a_url = quote(secret, safe="")
    forms = [
        secret.replace("=", r"\u003d"),
        secret.replace("+", r"\u002B"),
        secret.replace("+", "&#43;"),
        secret.replace("+", " "),
        secret.lower(),
        quote(in_a_url),
        re.sub("%..", lambda escape: escape[0].lower(), in_a_url),
    ]
    web.routes["/"] = "\n".join(forms).encode() + secret.encode("utf-16")
    got = received(with_key(secret=secret), "requests.get(url).text").replace("\0", "")
    assert ("lp5w" in got.lower(), got.count("TOKEN")) == (False, len(forms) + 1)


def test_the_key_is_masked_in_the_status_line_and_headers(with_key, web, secret):
    web.routes["/"] = Reply(reason=f"Bad {secret}", headers={"X-Seen": secret, secret: "1"})
    head = received(with_key(), "(reply := requests.get(url)).reason + str(reply.headers)")
    assert (secret in head, head.count(STAND_IN)) == (False, 2)


@pytest.mark.parametrize("headers", [{"Content-Encoding": "br"}, {"Bad Header": "KEY"}])
def test_a_reply_that_cannot_be_read_is_withheld(headers, with_key, web, secret):
    headers = {name: text.replace("KEY", secret) for name, text in headers.items()}
    web.routes["/"] = Reply(secret, headers=headers)
    got = received(with_key(), "f'{(reply := requests.get(url)).status_code} {reply.text}'")
    assert got.startswith("502")
    assert secret not in got


def test_masking_does_not_depend_on_where_a_reply_is_cut(home, secret):
    keys = Keys(home, Nobody())
    keys.add("TOKEN", secret, ["api.test"])

    @given(
        st.lists(st.binary(max_size=40), min_size=2, max_size=4), st.integers(1, 50), st.booleans()
    )
    def check(fillers, size, compressed):
        body = secret.encode().join(b" %b " % filler for filler in fillers)
        wire = gzip.compress(body[:9]) + gzip.compress(body[9:]) if compressed else body
        pieces = (wire[at : at + size] for at in range(0, len(wire), size))
        headers = [(b"Content-Encoding", b"gzip")] if compressed else []
        masked = b"".join(masked_body(keys, pieces, headers))
        masked = gzip.decompress(masked) if compressed else masked
        assert masked == body.replace(secret.encode(), STAND_IN.encode())

    check()


@pytest.mark.parametrize("has_key", [False, True])
def test_a_websocket_gets_the_key_and_cannot_send_it_back(has_key, with_key, secret):
    seen = []

    def talk(connection):
        seen.append(token := connection.request.headers["X-Key"])
        connection.send(["é " + token[:9], token[9:]])
        for message in connection:
            connection.send(message)

    with serve(talk, "127.0.0.1", 0, ssl=server_context(), max_size=None) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        host = f"127.0.0.1:{server.socket.getsockname()[1]}"
        agent = with_key(hosts=[host] if has_key else ["api.test"], allow_host=[host])
        code = f"""
from websockets.asyncio.client import connect
async with connect('wss://{host}', additional_headers={{'X-Key': key}}, max_size=None) as line:
    greeting = await line.recv()
    for message in ('é' * 2**21, os.urandom(2**22), ''):
        await line.send(message)
        assert await line.recv() == message
    await (await line.ping())
line.close_code"""
        assert value(agent, code) == "1000"
        assert received(agent, "greeting") == f"é {STAND_IN}"
    assert seen == [secret if has_key else STAND_IN]


def serving_ranges(content, most=None, status=206):
    """A route that honours one range, and sends at `most` so many bytes."""

    def reply(request):
        asked = re.fullmatch(r"bytes=(\d*)-(\d*)", request.headers.get("Range", ""))
        if not asked:
            return content
        first, last = asked.groups()
        wanted = (
            slice(int(first), int(last or len(content)) + 1) if first else slice(-int(last), None)
        )
        span = range(len(content))[wanted][:most]
        if not span:
            return Reply(status=416)
        part = {"Content-Range": f"bytes {span[0]}-{span[-1]}/{len(content)}"}
        return Reply(content[span.start : span.stop], status, part)

    return reply


GET_RANGE = """
def _part(method, span):
    try:
        reply = requests.request(method, url, headers={'Range': f'bytes={span}'})
    except requests.RequestException:
        return None, None, b''
    content = reply.content if reply.ok else b''
    return reply.status_code, reply.headers.get('Content-Range'), content"""


@pytest.mark.parametrize(
    ("method", "most", "status"),
    [("GET", None, 206), ("GET", 500, 206), ("GET", None, 200), ("POST", None, 206)],
)
def test_the_key_cannot_be_read_in_ranges(method, most, status, with_key, web, secret):
    web.routes["/"] = serving_ranges(b"." * 1000 + secret.encode() + b"." * 1000, most, status)
    agent = with_key()
    value(agent, GET_RANGE)
    spans = [f"{at}-{at + 9}" for at in range(995, 1030, 10)]
    spans += ["0-1020", "1001-", "-1020", "690-", "1000-1009,1010-1019"]
    got = value(
        agent, f"b''.join(_part('{method}', span)[2] for span in {spans}).replace(b'.', b'')"
    )
    assert got == repr(STAND_IN.encode())  # several ranges at once get the whole


def test_ranges_of_other_files_on_a_keys_host_are_exact(with_key, web):
    content = random.Random(0).randbytes(2_000_000)
    web.routes["/"] = serving_ranges(content)
    agent = with_key()
    value(agent, GET_RANGE)
    spans = {"0-0": (0, 0), "5-900": (5, 900), "9000-": (9000, 1_999_999)}
    spans |= {"-8": (1_999_992, 1_999_999), "1999990-2999999": (1_999_990, 1_999_999)}
    for span, (first, last) in spans.items():
        code = f"import zlib; *head, body = _part('GET', '{span}'); (*head, zlib.crc32(body))"
        expected = 206, f"bytes {first}-{last}/2000000", zlib.crc32(content[first : last + 1])
        assert value(agent, code) == repr(expected)
    assert value(agent, "_part('GET', '2000000-')[0]") == "416"
    value(agent, "requests.get(url, headers={'Range': 'items=5-9'})")
    assert web.requests[-1].headers["Range"] == "items=5-9"


def test_a_keys_host_gets_no_connection_that_would_go_unmasked(with_key, plain, secret):
    plain.routes["/me"] = secret
    code = f"""
import socket
line = socket.create_connection({plain.server_address})
line.sendall(b'GET  /me HTTP/1.0\\r\\n\\r\\n')
line.recv(999)"""
    result = run(with_key(plain, hosts=[plain.host]), code)
    assert (result.value, plain.requests) == ("b''", [])
    assert "keys hand TOKEN" in result.notes[0]
