import pytest
from support import login_servers
from support.cells import run, value
from support.login_servers import PASSWORD
from support.web_server import authority

pytestmark = pytest.mark.programs

CLIENTS = {
    "psycopg": "import psycopg\npsycopg.connect(url).execute(query).fetchone()[0]",
    "asyncpg": """
import asyncio, asyncpg
async def _ask():
    return await (await asyncpg.connect(url)).fetchval(query)
asyncio.run(_ask())""",
    "sqlalchemy": """
import sqlalchemy
engine = sqlalchemy.create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
engine.connect().exec_driver_sql(query).scalar()""",
    "psql": """
done = subprocess.run(["psql", "-wAtc", query, url], capture_output=True, text=True)
assert done.returncode == 0, done.stderr
done.stdout.strip()""",
}
WHO = "select current_user || ' ' || ssl from pg_stat_ssl where pid = pg_backend_pid()"


@pytest.fixture(scope="module")
def db():
    with login_servers.postgres() as running:
        yield running


@pytest.fixture(scope="module")
def self_signed():
    with login_servers.postgres(trusted=False) as running:
        yield running


def ask(agent, db, options="", *, user="app", password="{PW}", client="psycopg", query=WHO):
    url = f"postgresql://{user}:{password}@{db.host}/shop?{options}"
    return run(agent, f"url, query = f{url!r}, {query!r}\n{CLIENTS[client]}")


def answer(*arguments, **options):
    result = ask(*arguments, **options)
    assert (result.status, list(result.notes)) == ("ok", []), result.text()
    return result.value.strip("'")


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("known_user", ["app", ""])
def test_each_client_logs_in_by_each_method(holding, db, client, known_user):
    agent = holding(db.host, user=known_user)
    for user in ("app", "old", "clear", "free"):
        assert answer(agent, db, "sslmode=require", user=user, client=client) == f"{user} true"
        assert answer(agent, db, "sslmode=disable", user=user, client=client) == f"{user} false"
    assert agent.questions == []


@pytest.mark.parametrize("client", ["psycopg", "asyncpg", "psql"])
def test_every_sslmode_works(holding, db, client):
    agent = holding(db.host, user="app", scheme="postgres", verify_tls=True)
    for mode in ("prefer", "require", "verify-ca", "verify-full"):
        assert answer(agent, db, f"sslmode={mode}", client=client) == "app true"
    assert answer(agent, db, "sslmode=allow", client=client) == "app false"


def test_with_no_key_at_stake_tls_is_the_clients_own(start, db, workspace):
    authority().cert_pem.write_to_path(workspace / "ca.pem")
    agent, options = start(db), "sslmode=verify-full&sslrootcert=ca.pem"
    assert answer(agent, db, options, user="other", password="its-own") == "other true"


def test_a_client_may_insist_on_scram_and_channel_binding(holding, db):
    agent = holding(db.host, user="app")
    options = "sslmode=require&channel_binding=require&require_auth=scram-sha-256"
    assert answer(agent, db, options) == "app true"
    refused = ask(agent, db, options, user="other")
    assert "leave out channel_binding" in refused.text()


def test_the_client_decides_about_a_certificate_that_cannot_be_verified(holding, self_signed):
    agent = holding(self_signed.host, user="app")
    assert answer(agent, self_signed, "sslmode=require&channel_binding=require") == "app true"
    for mode in ("verify-ca", "verify-full"):
        options = f"sslmode={mode}&sslrootcert={{os.environ.get('SSL_CERT_FILE')}}"
        refused = ask(agent, self_signed, options)
        assert "certificate verify failed" in refused.text()
        assert "name a private authority" in refused.text()


@pytest.mark.parametrize("known_user", ["app", ""])
def test_a_wrong_password_gets_the_servers_refusal(holding, db, known_user):
    agent = holding(db.host, secret="not-the-0ne", user=known_user)
    for user in ("app", "old", "clear"):
        for password in ("{PW}", "guess"):
            refused = ask(agent, db, user=user, password=password)
            assert f'password authentication failed for user "{user}"' in refused.text()


def test_code_can_log_in_with_a_password_of_its_own(holding, db):
    agent = holding(db.host, user="app")
    assert answer(agent, db, user="other", password="its-own") == "other true"


def test_of_two_keys_for_one_server_the_one_that_code_gave_is_used(holding, db):
    agent = holding(db.host, secret="an-0ld-one", user="app")
    agent.session.keys.add("NEW", PASSWORD, [db.host])
    assert answer(agent, db, password="{os.environ.get('NEW')}") == "app true"
    assert ask(agent, db).status == "error"


def test_another_server_gets_only_the_stand_in(holding, db, self_signed):
    agent = holding(self_signed.host, user="app", allow_host=[db.host])
    refused = ask(agent, db).text()
    assert "password authentication failed" in refused
    assert f"it is only for {self_signed.host}" in refused


def test_a_key_with_no_host_is_bound_by_one_question(holding, db):
    agent = holding(allow_host=[db.host], answers=["yes"])
    assert answer(agent, db) == answer(agent, db) == "app true"
    assert len(agent.questions) == 1
    assert agent.session.keys.get("DB_PASSWORD").hosts == (db.host,)


def test_a_query_keeps_its_stand_in(holding, db):
    agent = holding(db.host)
    stand_in = agent.session.keys.get("DB_PASSWORD").stand_in
    result = ask(agent, db, query=f"select reverse('{stand_in}')")
    assert result.value == repr(stand_in[::-1])
    assert "only in the log-in" in result.notes[0]


def test_a_password_that_is_a_common_word_leaves_results_whole(holding, db):
    agent = holding(db.host, secret="postgres", is_common=True)
    assert answer(agent, db, user="free", query="select upper(x) || x from lower('postgres') x")
    assert value(agent, "psycopg.connect(url).execute(query).fetchone()[0].count('*')") == "0"


@pytest.mark.parametrize("mode", ["disable", "require"])
def test_a_query_can_be_cancelled(holding, db, mode):
    agent = holding(db.host, user="app")
    answer(agent, db, f"sslmode={mode}")
    for cancel in ("cancel", "cancel_safe"):
        code = f"""
import threading
with psycopg.connect(url) as line:
    threading.Timer(0.3, line.{cancel}).start()
    line.execute("select pg_sleep(100)")"""
        assert "canceling statement due to user request" in run(agent, code).text()


def test_a_bare_password_crosses_a_network_only_verified_or_by_agreement(
    holding, db, self_signed, across_a_network
):
    agent = holding(db.host, self_signed.host, answers=["no", "no", "yes"])
    assert answer(agent, db, "sslmode=require", user="clear") == "clear true"
    for hidden in ("app", "old"):
        assert answer(agent, db, "sslmode=disable", user=hidden) == f"{hidden} false"
    assert agent.questions == []
    assert "there is no TLS" in ask(agent, db, "sslmode=disable", user="clear").text()
    refused = ask(agent, self_signed, "sslmode=require", user="clear")
    assert (refused.status, "/keys plain DB_PASSWORD" in refused.text()) == ("error", True)
    for _ in range(2):
        assert answer(agent, self_signed, "sslmode=require", user="clear") == "clear true"
    assert len(agent.questions) == 3


def test_a_missing_client_certificate_is_explained(holding, db):
    result = ask(holding(db.host), db, "sslmode=require", user="card")
    assert "client certificate cannot pass" in result.notes[0]
