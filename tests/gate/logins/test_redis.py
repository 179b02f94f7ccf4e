from hashlib import sha256

import pytest
from support import login_servers
from support.cells import run, value
from support.login_servers import PASSWORD

pytestmark = pytest.mark.programs

ACL_PASSWORD = PASSWORD.replace(" ", "_")


@pytest.fixture(scope="module")
def db():
    with login_servers.redis() as running:
        yield running


def connect(agent, url):
    value(agent, f"import redis; r = redis.from_url(f{url!r})")


@pytest.mark.parametrize("protocol", [2, 3])
@pytest.mark.parametrize(("user", "secret"), [("", PASSWORD), ("app", ACL_PASSWORD)])
def test_redis_py_logs_in(holding, db, protocol, user, secret):
    agent = holding(db.host, db.tls_host, secret=secret)
    for scheme, host in (("redis", db.host), ("rediss", db.tls_host)):
        connect(agent, f"{scheme}://{user}:{{PW}}@{host}/1?protocol={protocol}")
        assert (user or "default") in value(agent, "r.acl_whoami()")
        assert value(agent, "r.set('big', bytes(3_000_000)); len(r.get('big'))") == "3000000"


def test_redis_cli_logs_in(holding, db):
    agent = holding(db.host, db.tls_host)
    for options, typed in [
        (f"-p {db.port} -a {{PW}}", "ping"),
        (f"-3 -u redis://default:{{PW}}@{db.host}", "ping"),
        (f"-p {db.tls_port} --tls -a {{PW}}", "ping"),
        (f"-p {db.port}", "get a\\nauth wrong\\nauth {PW}\\nping"),
    ]:
        command = f"f'redis-cli -h 127.0.0.1 {options}'.split(), input=f'{typed}'"
        assert "PONG" in value(agent, f"subprocess.run({command}, text=True, capture_output=True)")


def test_a_wrong_password_gets_the_servers_refusal(holding, db):
    agent = holding(db.host, secret="not-the-0ne")
    connect(agent, f"redis://:{{PW}}@{db.host}")
    assert "invalid username-password pair" in run(agent, "r.ping()").text()


def test_the_server_cannot_show_its_password(holding, db):
    agent = holding(db.host)
    connect(agent, f"redis://:{{PW}}@{db.host}")
    result = run(agent, "set(r.config_get('requirepass')['requirepass'])")
    assert (result.value, "asterisks" in result.notes[0]) == ("{'*'}", True)
    digest = sha256(PASSWORD.encode()).hexdigest()
    assert value(agent, f"{digest[:12]!r} in str(r.acl_list())") == "False"
    assert value(agent, "r.set('a', PW); r.get('a')[::-1] == PW.encode()[::-1]") == "True"


def test_a_common_word_is_masked_only_as_the_password(holding):
    with login_servers.redis(password="orange") as db:
        agent = holding(db.host, secret="orange", is_common=True)
        connect(agent, f"redis://:{{PW}}@{db.host}")
        assert value(agent, "set(r.config_get('requirepass')['requirepass'])") == "{'*'}"
        assert value(agent, "r.set('fruit', 'orange'); r.get('fruit')[::-1]") == "b'egnaro'"


def test_a_log_in_inside_a_value_or_an_error_gives_nothing_away(holding):
    with login_servers.redis("--rename-command", "HELLO", "") as db:
        agent = holding(db.host)
        code = f"""
import socket
def command(*words):
    return b"*%d\\r\\n" % len(words) + b"".join(b"$%d\\r\\n%b\\r\\n" % (len(w), w) for w in words)
auth = command(b"AUTH", PW.encode())
quoted = [command(b"HELLO", b"3", b"AUTH", b"u" * size, PW.encode()) for size in range(90, 120)]
line = socket.create_connection(("127.0.0.1", {db.port}))
line.sendall(b"".join([*quoted, auth, command(b"ECHO", auth), command(b"QUIT")]))
replies = line.makefile("rb").read()
replies.count(b"unknown command"), auth in replies, {PASSWORD[:3].encode()} in replies"""
        assert value(agent, code) == "(30, True, False)"


def test_a_password_crosses_a_network_only_under_tls(holding, db, across_a_network):
    agent = holding(db.host, db.tls_host)
    connect(agent, f"rediss://:{{PW}}@{db.tls_host}")
    assert value(agent, "r.ping()") == "True"
    connect(agent, f"redis://:{{PW}}@{db.host}")
    refused = run(agent, "r.ping()")
    assert (refused.status, "Have the client use TLS" in refused.text()) == ("error", True)


def test_a_self_signed_server_needs_the_users_word_and_gets_no_web_requests(holding):
    with login_servers.redis(trusted=False) as db:
        agent = holding(db.tls_host, scheme="redis", answers=["no", "yes"])
        connect(agent, f"rediss://:{{PW}}@{db.tls_host}?ssl_cert_reqs=none")
        assert "cannot be verified" in run(agent, "r.ping()").text()
        assert value(agent, "r.ping(), r.close(), r.ping()") == "(True, None, True)"
        assert len(agent.questions) == 2
        fetch = f"import requests; requests.get('https://{db.tls_host}').status_code"
        assert value(agent, fetch) == "502"
