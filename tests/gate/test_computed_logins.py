"""What code computes from a stand-in is refused: the model is told why, and the user asked."""

import hashlib
import hmac
from urllib.request import parse_http_list, parse_keqv_list

import pytest
from support.cells import run, value
from support.model_server import cell
from support.web_server import Reply

SETUP = """
import hashlib, hmac, os, requests
def _mac(): return hmac.new(os.environ['API_SECRET'].encode(), b'1', 'sha256').hexdigest()
"""
COMPUTED = {
    "header": "headers={'X-Api-Signature': _mac()}",
    "scheme": "headers={'Authorization': 'HMAC ann:' + _mac()}",
    "query": "params={'signature': _mac()}",
    "digest": "auth=requests.auth.HTTPDigestAuth('ann', os.environ['API_SECRET'])",
}


@pytest.fixture
def with_secret(start, web, secret):
    def md5(*parts):
        return hashlib.md5(":".join(parts).encode()).hexdigest()

    def check(request):
        expected = hmac.new(secret.encode(), b"1", "sha256").hexdigest()
        if (login := request.headers.get("Authorization", "")).startswith("Digest "):
            nonce = parse_keqv_list(parse_http_list(login[7:]))["nonce"]
            expected = md5(md5("ann", "shop", secret), nonce, md5("GET", request.path))
        challenge = {"WWW-Authenticate": 'Digest realm="shop", nonce="n0nce"'}
        return "welcome" if expected in str(request) else Reply("refused", 401, challenge)

    def start_with_secret(**options):
        agent = start(**options)
        agent.session.keys.add("API_SECRET", secret, [web.host])
        value(agent, SETUP)
        return agent

    web.routes["/"] = check
    return start_with_secret


@pytest.mark.parametrize("how", COMPUTED)
def test_the_user_is_offered_to_hand_the_key_over(how, with_secret, web):
    agent, code = with_secret(answers=["yes"]), f"requests.get({web.url!r}, {COMPUTED[how]}).text"
    refused = run(agent, code)
    assert (refused.value, len(agent.questions)) == ("'refused'", 1)
    assert "computed from a key" in refused.notes[0]
    assert "handed API_SECRET to code" in refused.notes[0]
    assert value(agent, code) == "'welcome'"


def test_a_handed_key_stays_in_its_project(with_secret, start, web, tmp_path):
    run(with_secret(answers=["yes"]), f"requests.get({web.url!r}, {COMPUTED['header']})")
    (elsewhere := tmp_path / "elsewhere").mkdir()
    code = "import os; os.environ['API_SECRET'][:8]"
    assert value(start(workspace=elsewhere), code) == "'standin_'"


@pytest.mark.parametrize(("answers", "told"), [(["no"], "declined"), ([], "keys hand API_SECRET")])
def test_without_a_yes_code_keeps_the_stand_in(answers, told, with_secret, web):
    agent = with_secret(answers=answers)
    result = run(agent, f"requests.get({web.url!r}, {COMPUTED['header']})")
    assert told in result.notes[0]
    assert value(agent, "os.environ['API_SECRET'][:8]") == "'standin_'"


def test_of_several_keys_the_user_picks_one(with_secret, web, secret):
    agent = with_secret(answers=["2"])
    keys = agent.session.keys
    keys.add("API_KEY", secret[::-1], [web.host])
    keys.add("PASSPHRASE", secret.upper(), [web.host])
    run(agent, f"requests.get({web.url!r}, {{'k': os.environ['API_KEY'], 'sign': _mac()}})")
    assert agent.questions[0].choices == {"1": "API_SECRET", "2": "PASSPHRASE", "no": "no"}
    assert [key.name for key in keys.all() if key.in_code] == ["PASSPHRASE"]


def test_a_pasted_pair_gets_the_offer_at_its_first_failure(with_secret, start, web, server, secret):
    login = "{'X-Key': os.environ['API_KEY'], 'X-Sign': _mac()}"
    code = f"requests.get({web.url!r}, headers={login}).text"
    server.add(cell(SETUP + code), cell(code), "Done.")
    agent = start(answers=["yes", "yes"], **server.options)
    list(agent.turn(f"API_KEY={secret[::-1]}\nAPI_SECRET={secret}\nLog in."))
    assert server.requests[-1].last == "'welcome'"
    assert [key.name for key in agent.session.keys.all() if key.in_code] == ["API_SECRET"]


def test_a_stand_in_that_code_cannot_load_is_explained(with_secret):
    agent = with_secret()
    value(agent, "import jwt")
    failed = run(agent, "jwt.encode({}, os.environ['API_SECRET'], 'RS256')")
    assert "keys hand API_SECRET" in failed.notes[0]
    assert run(agent, "jwt.encode({}, 'my own', 'RS256')").notes == []


LOCAL_USES = {
    "fails": """
from cryptography.hazmat.primitives.serialization import load_pem_private_key as load
load(open("locked.pem", "rb").read(), os.environ["PASSWORD"].encode()).key_size""",
    "is silently wrong": """
word = os.environ["PASSWORD"]
hmac.new(word.encode(), b"", "md5").hexdigest()""",
}


@pytest.mark.parametrize("given", [False, True])
@pytest.mark.parametrize("kind", LOCAL_USES)
def test_a_key_that_code_only_computes_with_is_offered(kind, given, start, secret):
    from cryptography.hazmat.primitives import serialization as pem
    from cryptography.hazmat.primitives.asymmetric import ec

    agent = start(answers=["yes"], env=[f"PASSWORD={secret}"] * given)
    if not given:
        agent.session.keys.admit(f"the password is {secret}")
    lock = pem.BestAvailableEncryption(secret.encode())
    key = ec.generate_private_key(ec.SECP256R1())
    locked = key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, lock)
    (agent.session.settings.workspace / "locked.pem").write_bytes(locked)
    value(agent, "import hmac, os; login = os.environ['PASSWORD']\nhmac.new(b'a', b'', 'md5')")
    assert agent.questions == []
    assert "handed PASSWORD to code" in run(agent, LOCAL_USES[kind]).notes[-1]
    right = "256" if kind == "fails" else repr(hmac.new(secret.encode(), b"", "md5").hexdigest())
    assert (value(agent, LOCAL_USES[kind]), len(agent.questions)) == (right, 1)


def test_an_offer_that_was_declined_is_not_made_again(start, secret):
    agent = start(answers=["no"])
    agent.session.keys.add("PASSWORD", secret, [])
    for _ in range(2):
        assert (
            "declined" in run(agent, "import hmac, os" + LOCAL_USES["is silently wrong"]).notes[0]
        )
    assert len(agent.questions) == 1


def test_an_ordinary_refusal_raises_no_offer(with_secret, web):
    agent = with_secret()
    for login in (
        "",
        "auth=('ann', os.environ['API_SECRET'])",
        "headers={'Authorization': 'Bearer ' + 'a1' * 20}",
        "params={'design': 'a-long-name-of-a-design-1', 'assignee': 'a1' * 20}",
    ):
        result = run(agent, f"requests.get({web.url!r}, {login}).status_code")
        assert (result.value, result.notes, agent.questions) == ("401", [], []), login
