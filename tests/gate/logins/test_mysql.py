"""MariaDB, and MySQL too if AGENT_REPL_TEST_MYSQLD names its server's program."""

import os
from pathlib import Path

import pytest
from support import login_servers
from support.cells import run, value

pytestmark = pytest.mark.programs

MYSQLD = os.environ.get("AGENT_REPL_TEST_MYSQLD")
only_mysql = pytest.mark.parametrize("db", ["mysql"], indirect=True)
PLAIN, TLS = "ssl_disabled=True", "ssl={'ca': os.environ.get('SSL_CERT_FILE')}"
WHO = "select substring_index(user(), '@', 1)"


@pytest.fixture(scope="module", params=["mariadb", "mysql"])
def db(request):
    if request.param == "mysql" and not MYSQLD:
        pytest.skip("AGENT_REPL_TEST_MYSQLD is not set")
    with login_servers.mysql(MYSQLD if request.param == "mysql" else None) as running:
        yield running


def ask(agent, db, options=PLAIN, *, user="app", password="PW", query=WHO):
    code = f"""
import pymysql
line = pymysql.connect(
    host="127.0.0.1", port={db.port}, user={user!r}, password={password}, {options}
)
with line.cursor() as cursor:
    cursor.execute({query!r})
    row = cursor.fetchone()
row and row[-1]"""
    return run(agent, code)


def forget_log_ins(db):
    """MySQL takes a challenge's answer only from a user whose password it has seen lately."""
    import pymysql

    password = login_servers.PASSWORD.encode()
    with pymysql.connect(host="127.0.0.1", port=db.port, user="app", password=password) as line:
        line.query("flush privileges")


@pytest.mark.parametrize("options", [PLAIN, TLS, "database='shop'"])
def test_pymysql_logs_in(holding, db, options):
    agent = holding(db.host)
    forget_log_ins(db)
    for _ in range(2):
        result = ask(agent, db, options)
        assert result.value == "'app'", result.text()
    cipher = ask(agent, db, options, query="show status like 'Ssl_cipher'").value
    assert (cipher == "''") == (options == PLAIN)
    assert ask(agent, db, options, query="select connection_id()").value == value(
        agent, "line.thread_id()"
    )
    assert ask(agent, db, options, user="other", password="'its-own'").value == "'other'"


def test_the_mysql_program_logs_in(holding, db):
    agent = holding(db.host)
    variants = [["--skip-ssl"], ["--ssl"], ["--compress"], ["--default-auth=caching_sha2_password"]]
    commands = [["mysql", "--no-defaults", *options] for options in variants]
    for command in commands:
        forget_log_ins(db)
        command += ["-h127.0.0.1", f"-P{db.port}", "-uapp", "-NBe", WHO, "shop"]
        done = value(agent, f"subprocess.run({command} + ['-p' + PW], capture_output=True)")
        assert "stdout=b'app\\n'" in done


def test_a_wrong_password_gets_the_servers_refusal(holding, db):
    agent = holding(db.host, secret="not-the-0ne")
    for options in (PLAIN, TLS):
        for password in ("PW", "'guess'"):
            refused = ask(agent, db, options, password=password)
            assert "Access denied for user 'app'" in refused.text()
    assert not any("Hand" in question.text for question in agent.questions)


@only_mysql
def test_the_password_itself_goes_only_to_a_verified_server(holding, db, across_a_network):
    agent = holding(db.host)
    forget_log_ins(db)
    assert "/keys plain DB_PASSWORD" in ask(agent, db, PLAIN).text()
    assert ask(agent, db, TLS).value == "'app'"
    assert ask(agent, db, PLAIN).value == "'app'"  # the server now takes a challenge's answer
    assert ask(agent, db, TLS, user="rare").value == "'rare'"


@pytest.mark.parametrize("db", ["mariadb"], indirect=True)
def test_a_method_that_the_gate_lacks_is_explained(holding, db):
    agent = holding(db.host, answers=["yes"])
    command = ["mysql", "--no-defaults", "-h127.0.0.1", f"-P{db.port}", "-urare", "-edo 1"]
    code = f"subprocess.run({command} + ['-p' + os.environ['DB_PASSWORD']]).returncode"
    assert "cannot log in by client_ed25519" in run(agent, code).text()
    assert value(agent, code) == "0"


@only_mysql
@pytest.mark.parametrize("mode", ["DISABLED", "REQUIRED", "VERIFY_IDENTITY"])
def test_mysqls_own_program_logs_in(holding, db, mode):
    if not (program := Path(MYSQLD).with_name("mysql")).exists():
        pytest.skip("MySQL's client is not beside its server")
    agent = holding(db.host, allow_read=[str(program.parents[1])])
    command = [str(program), "--no-defaults", f"--ssl-mode={mode}", "-h127.0.0.1", f"-P{db.port}"]
    more = "['-p' + PW, '--ssl-ca=' + os.environ['SSL_CERT_FILE']]"
    forget_log_ins(db)
    for user in ("app", "app", "rare"):
        given = [*command, f"-u{user}", "-NBe", WHO]
        done = value(agent, f"subprocess.run({given} + {more}, capture_output=True)")
        assert f"stdout=b'{user}\\n'" in done


def test_changing_the_user_is_explained(holding, db):
    agent = holding(db.host)
    ask(agent, db)
    code = r"line._execute_command(0x11, b'app\0\0\0'); line._read_packet()"
    assert "Connect anew" in run(agent, code).notes[0]
