"""Code gets tokens with stand-ins, and the tokens are stand-ins too."""

import ast
import base64
import gzip
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qsl, urlencode

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.cells import run, value
from support.cloud_servers import (
    AWS_ID,
    AWS_SECRET,
    CLIENT_ID,
    CLIENT_SECRET,
    OAuth,
    files_with,
    s3_server,
)
from support.model_server import cell
from support.web_server import Reply

from agent_repl.gate.assertions import Assertion
from agent_repl.gate.computed_logins import computed_part
from agent_repl.gate.http_peer import Request
from agent_repl.gate.oauth import SignIn
from agent_repl.gate.token_replies import take_tokens
from agent_repl.keys import Key, Keys, issued
from agent_repl.keys.marks import stand_in
from agent_repl.user import Nobody

CLIENT = """
import json, os, requests
def ask(**fields):
    login = dict(client_id={id!r}, client_secret=os.environ["CLIENT_SECRET"])
    return requests.post({url!r}, dict(grant_type="client_credentials") | login | fields).json()
def call(url, token):
    return requests.get(url + "/orders", headers=dict(Authorization="Bearer " + token)).json()
"""
GOOGLE = """
import json, os
from google.auth.transport.requests import AuthorizedSession, Request
from google.oauth2 import credentials, service_account
"""
ACCOUNT = """
info = json.loads(os.environ["SERVICE_ACCOUNT_JSON"])
account = service_account.Credentials.from_service_account_info(info, scopes=["read"])
"""


@pytest.fixture
def oauth(web, other):
    server = OAuth(web)
    web.routes["/orders"] = other.routes["/orders"] = server.api
    return server


@pytest.fixture
def with_client(start, web, oauth):
    def start_with_client(*servers, secret=CLIENT_SECRET, **options):
        agent = start(*servers, **options)
        agent.session.keys.add("CLIENT_SECRET", secret, [web.host])
        value(agent, CLIENT.format(id=CLIENT_ID, url=oauth.url))
        return agent

    return start_with_client


def received(agent, expression):
    """The value as the kernel has it. Reversed, it gets past the masking of output."""
    reversed_text = value(agent, f"import json; json.dumps({expression})[::-1]")
    return json.loads(ast.literal_eval(reversed_text)[::-1])


def test_an_issued_token_is_a_stand_in_that_works(with_client, web, oauth, tmp_path):
    agent = with_client()
    basic = f"auth=({CLIENT_ID!r}, os.environ['CLIENT_SECRET'])"
    by_basic = f"requests.post({oauth.url!r}, dict(grant_type='client_credentials'), {basic})"
    for request in ("ask()", f"{by_basic}.json()"):
        token = received(agent, f"{request}['access_token']")
        assert token.startswith("standin_ACCESS_TOKEN_")
        reply = received(agent, f"call({web.url!r}, {token!r})")
        assert reply == {"orders": 42, "you_sent": token}
    assert agent.questions == []
    assert [files_with(token, tmp_path) for token in oauth.issued] == [["keys.json"]] * 2


def test_a_wrong_secret_gets_the_servers_own_refusal(with_client):
    agent = with_client(secret=CLIENT_SECRET[::-1])
    result = run(agent, "ask()['error']")
    assert (result.value, result.notes, agent.questions) == ("'invalid_client'", [], [])


def test_only_oauths_own_fields_take_a_key_unasked(with_client, web):
    agent = with_client()
    key = "os.environ['CLIENT_SECRET']"
    post = f"requests.post('{web.url}/posts', dict(grant_type='x', client_secret={key}))"
    for code in (f"ask(comment={key})", post):
        assert "has not agreed" in run(agent, code).notes[0]
    assert not any(CLIENT_SECRET in str(request) for request in web.requests)


@pytest.mark.parametrize("is_allowed", [True, False])
def test_an_api_on_another_host_gets_tokens_but_not_the_key(is_allowed, with_client, other, oauth):
    agent = with_client(*[other] * is_allowed, answers=["yes"])
    assert value(agent, f"call({other.url!r}, ask()['access_token'])['orders']") == "42"
    assert len(agent.questions) == 1
    assert "CLIENT_SECRET's token" in agent.questions[0].text
    agent.close()

    agent = with_client()
    assert value(agent, f"call({other.url!r}, ask(scope='new')['access_token'])['orders']") == "42"
    assert "only for" in run(agent, f"call({other.url!r}, os.environ['CLIENT_SECRET'])").notes[0]
    assert agent.questions == []


def test_with_nobody_to_ask_the_model_is_told_the_command(with_client, other, oauth):
    result = run(with_client(other), f"call({other.url!r}, ask()['access_token'])['error']")
    assert result.value == "'invalid_token'"
    assert f"keys bind CLIENT_SECRET {other.host} --tokens" in result.notes[0]


def test_pasted_keys_take_one_question_and_outlive_rotation(start, web, oauth, server, tmp_path):
    first = oauth.new_refresh_token()
    skill = f"""{GOOGLE}
SAVED = os.environ["REFRESH_TOKEN"]
def orders():
    user = credentials.Credentials(
        None, SAVED, token_uri={oauth.url!r}, client_id={CLIENT_ID!r},
        client_secret=os.environ["CLIENT_SECRET"],
    )
    return AuthorizedSession(user).get("{web.url}/orders").json()["orders"]
orders() + orders()"""
    server.add(cell(skill), "Done.", cell("orders()"), "Done.")
    agent = start(answers=["yes"], **server.options)
    list(agent.turn(f"CLIENT_SECRET={CLIENT_SECRET}\nREFRESH_TOKEN={first}\nHow many orders?"))
    assert (server.requests[-1].last, len(agent.questions)) == ("84", 1)
    agent.close()
    agent = start(**server.options)
    list(agent.turn("And now?"))
    assert (server.requests[-1].last.splitlines()[0], agent.questions) == ("42", [])
    assert [key.name for key in agent.session.keys.all()] == ["CLIENT_SECRET", "REFRESH_TOKEN"]
    for token in (first, *oauth.issued):
        assert files_with(token, tmp_path) in ([], ["keys.json"])


JOB = """
import os, json, requests, boto3

def save_orders():
    grant = {{"grant_type": "refresh_token", "refresh_token": os.environ["REFRESH_TOKEN"]}}
    client = "reports-app", os.environ["CLIENT_SECRET"]
    t = requests.post({token_url!r}, grant, auth=client).json()
    login = {{"Authorization": "Bearer " + t["access_token"]}}
    orders = requests.get({api!r}, headers=login).json()
    s3 = boto3.client("s3", endpoint_url={s3!r})
    if "reports" not in [b["Name"] for b in s3.list_buckets()["Buckets"]]:
        s3.create_bucket(Bucket="reports")
    s3.put_object(Bucket="reports", Key="orders.json", Body=json.dumps(orders))
    return s3.get_object(Bucket="reports", Key="orders.json")["Body"].read()
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
save_orders()"""


@pytest.mark.programs
def test_one_paste_moves_data_from_an_api_to_s3(start, other, oauth, server, stack, tmp_path, home):
    s3 = stack.enter_context(s3_server(tmp_path / "s3", tls=True))
    job = JOB.format(token_url=oauth.url, api=f"{other.url}/orders", s3=s3.url)
    server.add(cell(job), "Saved.", cell("save_orders()"), "Saved.")
    paste = (
        f"Save my orders from {other.url}/orders to the bucket reports on {s3.url}. OAuth token "
        f"url is {oauth.url}, client id {CLIENT_ID}, client secret {CLIENT_SECRET}, refresh token "
        f"{oauth.new_refresh_token()}. The S3 access key is {AWS_ID} and its secret is {AWS_SECRET}"
    )
    for message, most_questions in (paste, 2), ("Again, please.", 0):
        agent = start(answers=["yes", "yes"], **server.options)
        list(agent.turn(message))
        assert '"orders": 42, "you_sent": "standin_' in server.requests[-1].last
        assert len(agent.questions) <= most_questions
        assert not any("CLIENT_SECRET" in question.text for question in agent.questions)
        agent.close()
    for secret in (CLIENT_SECRET, AWS_SECRET, *oauth.issued[-2:]):
        assert files_with(secret, home) == ["keys.json"]


RENEW = "ask(grant_type='refresh_token', refresh_token={})"
RENEW_PASTED = RENEW.format("os.environ['REFRESH_TOKEN']")


@pytest.fixture
def signed_in(with_client, oauth, web):
    agent = with_client()
    agent.session.keys.add("REFRESH_TOKEN", oauth.new_refresh_token(), [web.host])
    return agent


def test_a_new_refresh_token_is_saved_though_the_client_gave_up(signed_in, web, oauth, home):
    gone = threading.Event()

    def slowly(request):
        reply = oauth.token_endpoint(request)
        gone.wait(30)
        return reply

    web.routes["/oauth/token"] = slowly
    value(signed_in, "import functools; _post = requests.post")
    impatient = "requests.post = functools.partial(_post, timeout=(30, 1))\n"
    assert "Timeout" in run(signed_in, impatient + RENEW_PASTED).error
    gone.set()
    assert value(signed_in, f"requests.post = _post\n{RENEW_PASTED}['token_type']") == "'Bearer'"
    assert Keys(home, Nobody()).get("REFRESH_TOKEN").secret in oauth.refresh_tokens


def test_threads_and_agents_may_refresh_at_once(signed_in, with_client):
    code = f"""
from concurrent.futures import ThreadPoolExecutor
set(ThreadPoolExecutor(6).map(lambda _: {RENEW_PASTED}.get("error"), range(12)))"""
    with ThreadPoolExecutor() as pool:
        assert set(pool.map(value, (signed_in, with_client()), (code, code))) == {"{None}"}


def test_a_refresh_token_is_not_used_up_if_the_next_could_not_be_saved(signed_in, web, home):
    (home / "keys.draft").symlink_to(home / "no such folder" / "draft")
    assert "Cannot save" in run(signed_in, RENEW_PASTED).notes[0]
    assert web.requests == []
    assert value(signed_in, RENEW_PASTED + "['token_type']") == "'Bearer'"


def test_a_refresh_token_that_was_issued_rotates_under_one_stand_in(with_client, oauth, other):
    agent = with_client(other, answers=["yes"])
    first = received(agent, RENEW.format(repr(oauth.new_refresh_token())))
    kept = repr(first["refresh_token"])
    value(agent, f"call({other.url!r}, {first['access_token']!r})")
    assert "only for" in run(agent, f"call({other.url!r}, {kept})").notes[0]
    agent.close()
    agent = with_client()
    for _ in range(2):
        assert value(agent, RENEW.format(kept) + "['refresh_token']") == kept


@pytest.mark.parametrize("handed", [["REFRESH_TOKEN"], ["REFRESH_TOKEN", "CLIENT_SECRET"]])
def test_a_handed_refresh_token_is_kept_up_to_date(handed, signed_in, oauth):
    for name in handed:
        signed_in.session.keys.update(name, in_code=True)
    value(signed_in, f"new = {RENEW_PASTED}['refresh_token']")
    assert value(signed_in, RENEW.format("new") + "['token_type']") == "'Bearer'"
    assert received(signed_in, RENEW_PASTED + "['access_token']") in oauth.access_tokens


def test_tokens_do_not_pile_up(signed_in, web, oauth):
    keys = signed_in.session.keys
    value(signed_in, f"old = ask()['access_token']; {RENEW_PASTED}; {RENEW_PASTED}")
    value(signed_in, f"for _ in range(40): ask(), {RENEW_PASTED}")
    assert [len(key.tokens) for key in keys.all()] == [2, 2]
    assert sum(keys.mask_bytes(token.encode()) != token.encode() for token in oauth.issued) < 10
    assert value(signed_in, f"call({web.url!r}, old)['orders']") == "42"
    value(signed_in, f"for number in range({issued.MOST_KEPT}): ask(scope=f's{{number}}')")
    assert len(keys.get("CLIENT_SECRET").tokens) == issued.MOST_KEPT
    assert "no longer kept" in run(signed_in, f"call({web.url!r}, old)").notes[0]


def test_tokens_are_found_in_other_forms_of_reply(with_client, web, secret):
    token = f"1//{secret}+=="
    as_json = json.dumps({"data": {"accessToken": token}}).replace("/", "\\/")
    replies = (
        Reply(urlencode({"scope": "a", "access_token": token})),
        Reply(gzip.compress(as_json.encode()), headers={"Content-Encoding": "gzip"}),
        Reply(iter([as_json[:30].encode(), as_json[30:].encode()])),
    )
    agent = with_client()
    for reply in replies:
        web.routes["/token"] = reply
        code = f"requests.post('{web.url}/token', dict(grant_type='device')).text"
        (name,) = issued.names_in(received(agent, code).encode())
        value(agent, f"call({web.url!r}, {stand_in(name)!r})")
        assert web.requests[-1].headers["Authorization"] == f"Bearer {token}"


def test_a_log_in_page_issues_tokens_but_data_stays_as_it_is(with_client, web, secret):
    web.routes = {
        path: {"token": secret} for path in ("/api/login", "/api/payments", "/token.json")
    }
    agent, key = with_client(), "headers={'X-Key': os.environ['CLIENT_SECRET']}"
    code = f"requests.request({{!r}}, {web.url!r} + {{!r}}, " + key.replace("{", "{{") + "}).json()"
    assert received(agent, code.format("POST", "/api/payments")) == {"token": secret}
    assert received(agent, code.format("GET", "/token.json")) == {"token": secret}
    assert received(agent, code.format("POST", "/api/login"))["token"].startswith("standin_")


def test_an_id_tokens_claims_can_be_read(with_client, web, secret):
    parts = (json.dumps(part).encode() for part in ({"alg": "RS256"}, {"email": "ann@a.test"}))
    token = b".".join(map(base64.urlsafe_b64encode, parts)).decode().replace("=", "") + f".{secret}"
    web.routes["/oauth/token"] = {"id_token": token}
    agent = with_client()
    value(agent, "from google.auth import jwt; got = ask()['id_token']")
    assert received(agent, "jwt.decode(got, verify=False)") == {"email": "ann@a.test"}
    assert secret not in received(agent, "got")
    value(agent, f"call({web.url!r}, got)")
    assert web.requests[-1].headers["Authorization"] == f"Bearer {token}"


def test_an_oversized_reply_costs_only_its_request(with_client, web, oauth, secret):
    agent = with_client()
    web.routes["/oauth/token"] = {"access_token": secret, "padding": "." * 2**21}
    assert "withheld" in run(agent, "ask()").notes[0]
    web.routes["/oauth/token"] = oauth.token_endpoint
    assert value(agent, "ask()['token_type']") == "'Bearer'"


@pytest.mark.parametrize("line_end", ["\\n", "\n"])
def test_a_pasted_service_account_works(line_end, start, web, oauth, server, tmp_path):
    key_file = oauth.service_account()
    fetch = f"def orders(): return AuthorizedSession(account).get('{web.url}/orders').json()\n"
    server.add(cell(f"{GOOGLE}{ACCOUNT}{fetch}orders()"), "Done.", cell("orders()"), "Done.")
    pasted = key_file.replace("\\n", line_end)
    for message in (f"Use this:\n```json\n{pasted}\n```\nHow many orders?", "And now?"):
        agent = start(**server.options)
        list(agent.turn(message))
        assert "'orders': 42, 'you_sent': 'standin_" in server.requests[-1].last
        assert agent.questions == []
        line = json.loads(key_file)["private_key"].splitlines()[9]
        assert line not in received(agent, "__import__('os').environ['SERVICE_ACCOUNT_JSON']")
        agent.close()
    assert files_with(line, tmp_path) == ["keys.json"]


def test_a_service_account_works_from_a_variable(start, web, oauth):
    agent = start(env=[f"SERVICE_ACCOUNT_JSON={oauth.service_account()}"])
    code = f"{GOOGLE}{ACCOUNT}AuthorizedSession(account).get('{web.url}/orders').json()['orders']"
    assert value(agent, code) == "42"
    assert value(agent, "account.token").startswith("'standin_")


@pytest.fixture
def with_account(start, web, other, oauth):
    agent = start()
    agent.session.keys.add("SERVICE_ACCOUNT_JSON", oauth.service_account(), [web.host, other.host])
    value(agent, f"{GOOGLE}{ACCOUNT}import requests; from google.auth import jwt")
    return agent


def test_a_service_account_signs_only_for_its_token_address(with_account, web, other, oauth):
    cases = (oauth.url, other.url), (f"{other.url}/oauth/token", oauth.url), (web.url, oauth.url)
    for url, audience in cases:
        code = f"""
signed = jwt.encode(account.signer, dict(iss=info["client_email"], aud={audience!r})).decode()
grant = "urn:ietf:params:oauth:grant-type:jwt-bearer"
requests.post({url!r}, dict(grant_type=grant, assertion=signed))"""
        assert f"signed only for {oauth.url}" in run(with_account, code).notes[0]
        last = (other if url.startswith(other.url) else web).requests[-1]
        assert dict(parse_qsl(last.body.decode()))["assertion"] == received(with_account, "signed")
    as_text = f"requests.get({web.url!r}, dict(k={stand_in('SERVICE_ACCOUNT_JSON')!r}))"
    assert "only signs" in run(with_account, as_text).notes[0]


def test_a_jwt_made_for_an_api_is_explained(with_account, other):
    code = f"AuthorizedSession(account.with_always_use_jwt_access(True)).get('{other.url}/orders')"
    assert "with_always_use_jwt_access(False)" in run(with_account, code).notes[0]


def test_a_refusal_does_not_show_the_real_jwt(with_account, web):
    web.routes["/oauth/token"] = lambda request: Reply(request.body, 400)
    value(with_account, "try: account.refresh(Request())\nexcept Exception as e: said = str(e)")
    signature = dict(parse_qsl(web.requests[0].body.decode()))["assertion"].rpartition(".")[2]
    assert "assertion=" in (said := received(with_account, "said"))
    assert signature not in said


TOKENS = st.text("aZ09/+=.~-_", min_size=8, max_size=40).filter(lambda text: not text.isalpha())
DATA = st.dictionaries(
    st.sampled_from(["scope", "note", "access", "refresh"]), st.text(max_size=20)
)


@given(TOKENS, TOKENS, DATA, st.sampled_from([None, 2, "form"]))
def test_taking_tokens_changes_nothing_else(access, refresh, rest, style):
    fields = rest | {"access_token": access, "refresh_token": f"{refresh}!"}
    text = urlencode(fields) if style == "form" else json.dumps(fields, indent=style)
    reply, tokens = take_tokens(text.encode(), b"request", "OLD")
    got = dict(parse_qsl(reply.decode(), True)) if style == "form" else json.loads(reply)
    back = {stand_in(name): token for name, token in tokens.items()}
    assert (len(back), got["refresh_token"]) == (2, stand_in("OLD"))
    assert {name: back.get(text, text) for name, text in got.items()} == fields


PIECES = (b'{"', b'":"', b"access_token", b"grant_type", b"=", b"&", b"<", b">", b"\\", b"\\ud800")
PIECES += (b'"}', b".", b"eyJpc3MiOltdfQ", b"assertion", b"%ff%00", b"[" * 2000, b"sign")
JUNK = st.lists(st.sampled_from(PIECES) | st.binary(max_size=9), max_size=12).map(b"".join)


@given(JUNK, JUNK, st.sampled_from([b"application/json", b"application/x-www-form-urlencoded"]))
def test_malformed_messages_raise_nothing(query, body, content_type):
    headers = [(b"Content-Type", content_type), (b"Authorization", query)]
    request = Request(b"POST", b"/token?" + query, headers, body)
    sign_in = SignIn.of(request, None)
    assert not sign_in.is_grant or sign_in.is_credential(Key("ABSENT", "not-in-the-body"))
    assert Assertion.of(body, []) is None
    computed_part(request, trust_url=True)
    reply, tokens = take_tokens(body, sign_in.identity(b"claims"), may_be_token=bool)
    assert all(token.isprintable() for token in tokens.values())
    assert tokens or reply == body


def test_a_refresh_token_from_a_variable_outlives_its_run(start, web, oauth, tmp_path):
    for name, hosts in (("ADDED_REFRESH_TOKEN", [web.host]), ("REFRESH_TOKEN", [])):
        first = oauth.new_refresh_token()
        for number in range(3):
            agent = start(env=[f"{name}={first}"], answers=["yes"])
            if not number:
                agent.session.keys.add("CLIENT_SECRET", CLIENT_SECRET, [web.host])
                if hosts:
                    agent.session.keys.add(name, first, hosts)
            value(agent, CLIENT.format(id=CLIENT_ID, url=oauth.url))
            renew = f"ask(grant_type='refresh_token', refresh_token=os.environ[{name!r}])"
            assert value(agent, f"{renew}['token_type']") == "'Bearer'"
            assert len(agent.questions) == (not (hosts or number))
            agent.close()
        assert files_with(first, tmp_path) == []


def test_the_cookie_of_a_log_in_is_a_stand_in_also_once_renewed(start, web, secret):
    cookies = ["s3ss10n" + "Kq9Zx2Lm8Vb4Nc7R", "r3n3w3d" + "Yw1Hd6Jf3Gp0Ts5U"]
    for path, cookie in zip(("/accounts/login/", "/renew"), cookies, strict=True):
        web.routes[path] = Reply("ok", headers={"Set-Cookie": f"who={cookie}; Path=/; HttpOnly"})
    theme = "dark-with-large-letters"
    web.routes["/theme"] = Reply("ok", headers={"Set-Cookie": f"theme={theme}; Path=/"})
    agent = start()
    agent.session.keys.add("SITE_PASSWORD", secret, [web.host])
    value(agent, "import os, requests; _s = requests.Session(); _pw = os.environ['SITE_PASSWORD']")
    value(agent, f"_s.post('{web.url}/accounts/login/', auth=('ann', _pw))")
    for path, cookie in zip(("/renew", "/theme"), cookies, strict=True):
        assert value(agent, "_s.cookies['who'][:15]") == "'standin_COOKIE_'"
        value(agent, f"_s.get('{web.url}{path}')")
        assert web.requests[-1].headers["Cookie"] == f"who={cookie}"
    assert (value(agent, "_s.cookies['theme']"), agent.questions) == (repr(theme), [])


def test_a_variables_successor_does_not_replace_a_stored_key(tmp_path, secret):
    keys = Keys(tmp_path, Nobody(), project="shop")
    keys.add("REFRESH_TOKEN", "pasted-earlier", [], project="shop")
    keys.admit_variable("REFRESH_TOKEN", secret)
    keys.keep_tokens(keys.named("REFRESH_TOKEN"), {"REFRESH_TOKEN": "the-successor"})
    assert {key.name: key.secret for key in Keys(tmp_path, Nobody(), project="shop").all()} == {
        "REFRESH_TOKEN": "the-successor",
        "REFRESH_TOKEN_2": "pasted-earlier",
    }
