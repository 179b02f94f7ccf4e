"""A pasted credential is bound to the host that it comes with, and named after it."""

from urllib.parse import urlsplit

import pytest
from support.cells import ScriptedUser
from support.cloud_servers import AWS_ID, AWS_SECRET, CLIENT_SECRET
from support.fake_keys import PLAIN

from agent_repl.keys import Keys
from agent_repl.keys.marks import stand_in

PW = "Xk4vTq9z2Lm"
PG, MY = "POSTGRES_PASSWORD", "MYSQL_PASSWORD"


@pytest.mark.parametrize(
    ("text", "name", "hosts"),
    [
        ("use postgres://app:PW@db.example.com:6543/shop, thanks", PG, "db.example.com:6543"),
        ("postgresql+asyncpg://app:PW@db/shop", PG, "db:5432"),
        ("postgres://app:PW@a.test:1,b.test:2/shop", PG, "a.test:1 b.test:2"),
        ("DATABASE_URL='mysql://app:PW@[::1]/shop'", MY, "[::1]:3306"),
        ("rediss://:PW@cache.example.com:6380/0", "REDIS_PASSWORD", "cache.example.com:6380"),
        ("smtp://me%40x.org:PW@mail.x.org:587", "SMTP_PASSWORD", "mail.x.org:587"),
        ("imaps://me:PW@mail.x.org", "IMAP_PASSWORD", "mail.x.org:993 mail.x.org:143"),
        ("jdbc:postgresql://db.test/shop?user=app&password=PW", PG, "db.test:5432"),
        (
            "host=127.0.0.1 port=5544 dbname=shop user=app password=PW",
            "POSTGRES_PASSWORD",
            "127.0.0.1:5544",
        ),
        ("Server=tcp:sql.test,1433;User Id=sa;Password=PW;", "MSSQL_PASSWORD", "sql.test:1433"),
        ("PGPASSWORD=PW psql -h db.test -p 5433 -U app", "PGPASSWORD", "db.test:5433"),
        (
            "DB_HOST=a.test\nDB_PORT=3307\nDB_PASSWORD=PW\nMAIL_HOST=b.test",
            "DB_PASSWORD",
            "a.test:3307",
        ),
        (
            "db:\n  host: a.test\n  port: 5432\n  password: PW\nmail:\n  host: b.test",
            PG,
            "a.test:5432",
        ),
        ("My postgres is on db.test port 5433, user app, password is PW", PG, "db.test:5433"),
        (
            "curl -H 'Authorization: Bearer KEY' \\\n  https://api.acme.com/v1",
            "ACME_API_TOKEN",
            "api.acme.com",
        ),
        ("curl -e https://a.test -u me:KEY localhost:8080/x", "API_KEY", "localhost:8080"),
        ("https://api.acme.co.uk/v1?key=KEY&to=https://b.test", "ACME_API_KEY", "api.acme.co.uk"),
        ("curl https://a.test -b 'lang=en; sessionid=KEY; x=1'", "SESSION_COOKIE", "a.test"),
        ("Host: db.test\rPort: 5432\rPassword: PW", PG, "db.test:5432"),
        ('[{"host": "a.test"}, {"host": "b.test", "port": 3306, "pass": "PW"}]', MY, "b.test:3306"),
        ("my key is KEY, summarise https://example.com/news", "API_KEY", ""),
        ("A_KEY=KEY\nB_URL=https://example.com", "A_KEY", ""),
        ("the password is PW, for a.example.com or b.example.com", "PASSWORD", ""),
        ("on localhost the password is PW", "PASSWORD", ""),
        ("http://me:PW@169.254.169.254/", "PASSWORD", ""),
    ],
)
def test_its_name_and_hosts(keys, user, text, name, hosts):
    before, secret, after = text.rpartition("PW" if "PW" in text else "KEY")
    secret = PW if secret == "PW" else PLAIN
    assert keys.admit(before + secret + after).text == before + stand_in(name) + after
    assert [(key.name, key.secret, " ".join(key.hosts)) for key in keys.all()] == [
        (name, secret, hosts)
    ]


def test_an_escaped_password_is_stored_plain_and_masked_in_both_forms(keys):
    for _ in range(2):
        url = keys.admit("postgres://a%40b:p%40ss@db.test/shop?sslmode=verify-full").text
        assert urlsplit(url).password == stand_in(PG)
    (key,) = keys.all()
    assert (key.secret, key.user, key.scheme, key.verify_tls) == ("p@ss", "a@b", "postgres", True)
    assert keys.mask("p@ss or p%40ss") == f"{stand_in(PG)} or [masked {PG}]"


def test_a_second_server_raises_no_question(keys, user):
    keys.admit(f"postgres://app:{PW}@a.test/shop and postgres://app:{PLAIN}@b.test/shop")
    keys.admit(f"postgres://app:{PW}@c.test/shop")
    assert [key.hosts for key in keys.all()] == [("a.test:5432", "c.test:5432"), ("b.test:5432",)]
    assert not user.questions


def test_one_password_in_two_urls_is_for_both(keys):
    keys.admit(f"imaps://me:{PW}@imap.a.test:993 and smtp://me:{PW}@smtp.a.test:587")
    assert [key.hosts for key in keys.all()] == [("imap.a.test:993", "smtp.a.test:587")]


def test_a_plain_word_logs_in_and_is_masked_only_as_a_password(keys):
    keys.admit("postgres://app:banana@db.test/shop")
    assert keys.get(PG).secret == "banana"
    assert keys.mask("banana split, x://a:banana@b").count("banana") == 1


def test_a_variable_gets_stand_ins_that_are_not_saved(keys, home):
    url = keys.admit_variable("DATABASE_URL", f"postgres://app:{PW}@db.test/shop")
    assert [(key.secret, key.hosts) for key in keys.keys_in(url)] == [(PW, ("db.test:5432",))]
    assert keys.admit_variable("ACME_TOKEN", PLAIN) == stand_in("ACME_TOKEN")
    assert keys.admit_variable("TZ", "Europe/Oslo") == "Europe/Oslo"
    assert not (home / "keys.json").exists()


@pytest.mark.parametrize("joint", [" and ", ", ", "\n"])
def test_each_server_in_a_message_gets_its_own_password(keys, joint):
    servers = [
        f"mysql://app:{PW}1@db.test/shop",
        f"redis-cli -h cache.test -a {PW[::-1]}",
        "psql -h pg.test -U app --password=Gr8.Times77",
    ]
    keys.admit(joint.join(servers))
    assert {key.name: (key.hosts, key.user) for key in keys.all()} == {
        MY: (("db.test:3306",), "app"),
        "REDIS_PASSWORD": (("cache.test:6379",), ""),
        PG: (("pg.test:5432",), "app"),
    }


def test_another_account_on_a_server_is_no_reason_to_replace_a_key(tmp_path):
    keys = Keys(tmp_path, user := ScriptedUser("yes"))
    keys.admit(f"postgres://app:{PW}@db.test/shop")
    keys.admit(f"postgres://reports:{PW[::-1]}@db.test/shop")
    assert ([key.user for key in keys.all()], user.questions) == (["app", "reports"], [])


def test_a_password_that_is_pasted_for_more_servers_is_for_each(keys):
    keys.admit(f"postgres://app:{PW}@db.test/shop")
    keys.admit(f"imap://app:{PW}@mail.test:993 and smtp://app:{PW}@mail.test:587")
    keys.admit(f"host=new.test dbname=shop user=reports password={PW}")
    (key,) = keys.all()
    assert key.hosts == ("db.test:5432", "mail.test:993", "mail.test:587", "new.test:5432")
    assert key.user == ""  # it is now two users' password


def test_one_group_of_settings_gives_no_ports_to_another(keys):
    keys.admit(f"SMTP_HOST=mail.acme.com\nDB_HOST=db.acme.com\nDB_PASSWORD={PW}")
    assert [(key.hosts, key.scheme) for key in keys.all()] == [(("db.acme.com",), "")]


@pytest.mark.parametrize(
    "frame",
    [
        "The token endpoint is {}, client secret {}. AWS key {} secret {}",
        "token_url={} client_secret={} aws_access_key_id={} aws_secret_access_key={}",
    ],
)
def test_aws_keys_are_not_for_a_token_address(keys, frame):
    keys.admit(frame.format("https://auth.acme.com/token", CLIENT_SECRET, AWS_ID, AWS_SECRET))
    assert [key.hosts for key in keys.all()] == [("auth.acme.com",), (), ()]


def test_a_sentence_adds_a_server_to_a_password_but_not_to_a_token(keys):
    keys.admit(f"postgres://app:{PW}@db.test/shop")
    keys.admit(f"curl -H 'X-Api-Key: {PLAIN}' https://api.acme.com")
    keys.admit(f"my mail is at mail.test:993, password {PW}")
    keys.admit(f"the key for other.test is {PLAIN}")
    assert {(key.hosts, key.is_guess) for key in keys.all()} == {
        (("db.test:5432", "mail.test:993"), False),
        (("api.acme.com",), False),
    }


def test_exported_aws_keys_are_for_the_endpoint_above_them(keys):
    lines = f"export AWS_ACCESS_KEY_ID={AWS_ID}\nexport AWS_SECRET_ACCESS_KEY={AWS_SECRET}"
    keys.admit(f"S3 endpoint https://s3.acme.com\n{lines}")
    assert [key.hosts for key in keys.all()] == [("s3.acme.com",)] * 2
