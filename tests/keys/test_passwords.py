"""Passwords, which need not look random, are found by their place or their sentence."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_repl.keys import Keys
from agent_repl.user import Nobody

PASSWORDS = ["Summer2024!", "tiger42", "Xk4v#Tq9@z2L", "aB3/x9Kq+Zt"]
IN_FILES = [
    "redis-cli -h cache.test -a {} ping",
    "mysql -h db.test -uroot -p{} shop",
    "mysql -u root -p'{}'",
    "mongo -u root -p{}",
    "mongosh --username ops --password {}",
    "curl -u admin:{} https://a.test",
    "db.test:5432:*:app:{}",
    "*:*:*:postgres:{}\r",
    "requirepass {}",
    'masterauth "{}"',
    "machine a.test login me password {}",
    "CREATE USER bi IDENTIFIED BY '{}';",
    "ALTER ROLE app PASSWORD '{}';",
    "Server=db;Uid=sa;Pwd={};Encrypt=yes",
    "Host=db;Password={};",
    "postgres://app:{}@db.test/shop?application_name=a@b",
    "app:{}@tcp(10.0.0.5:3306)/shop",
]
IN_MESSAGES = [
    "the password is {}",
    "snmpwalk -v3 -u mon -a SHA -A {} 10.0.0.1",
    'echo "{}" | docker login -u me --password-stdin',
    "mc alias set store https://s3.test admin {}",
    "http -a jo:{} GET a.test/me",
    "jdbc:oracle:thin:hr/{}@ora:1521:orcl",
    'requests.get(url, auth=("api", "{}"))',
    'new mysqli("localhost", "shop", "{}", "shop");',
    "the login is admin / {}, thanks",
    "I changed the password to {} yesterday",
    "{} is the db password",
    'smtp.login("me@a.test", "{}")',
    "mein Passwort fürs Postfach ist {}.",
    "数据库密码是{}，帮我查一下",
]


@pytest.mark.parametrize("frame", IN_FILES + IN_MESSAGES)
def test_it_is_stored_whole(tmp_path, frame):
    for number, password in enumerate(PASSWORDS):
        keys = Keys(tmp_path / str(number), Nobody())
        text = keys.admit(frame.format(password)).text
        (key,) = keys.all()
        assert (key.secret, text) == (password, frame.format(key.stand_in))
        assert keys.admit(text).text == text


@pytest.mark.parametrize(
    ("text", "secret", "name", "hosts"),
    [
        ("redis://:a@b/c#d9@cache.test", "a@b/c#d9", "REDIS_PASSWORD", "cache.test:6379"),
        ("postgres://app:pw1@db/x", "pw1", "POSTGRES_PASSWORD", "db:5432"),
        ("db.test:6432:shop:app:a\\:b9Kq2", "a:b9Kq2", "POSTGRES_PASSWORD", "db.test:6432"),
        ("mysql -h db.test -P 3307 -ptiger42", "tiger42", "MYSQL_PASSWORD", "db.test:3307"),
        (
            "redis-cli -p 7000 -a tiger42",
            "tiger42",
            "REDIS_PASSWORD",
            "localhost:7000 127.0.0.1:7000",
        ),
        ("app password: abcd efgh ijkl mnop", "abcd efgh ijkl mnop", "PASSWORD", ""),
        ("the password is q[7;Zx,M}2(k", "q[7;Zx,M}2(k", "PASSWORD", ""),
        (
            "imap.a.com:993 and smtp.a.com:587, password tiger42",
            "tiger42",
            "MAIL_PASSWORD",
            "imap.a.com:993 smtp.a.com:587",
        ),
    ],
)
def test_awkward_ones(keys, text, secret, name, hosts):
    keys.admit(text)
    assert [(key.secret, key.name, " ".join(key.hosts)) for key in keys.all()] == [
        (secret, name, hosts)
    ]


@pytest.mark.parametrize(
    ("frame", "secret"),
    [
        ("Server=db;Uid=ops;Pwd={§};Encrypt=yes", "a;b9!Xk2"),
        ("the login is admin:§", "P@ssword1"),
        ('[client]\npassword = "§"', "b4ck up#now"),
        ('The passphrase for the key is "§"', "correct horse battery staple"),
        ("the PIN for the pdf is §", "482913"),
        ("user = me\npassword = §", "Winter2025?"),
        ("can you log in with the password §?", "Winter2025"),
        ("POSTGRES_PASSWORD=§", "Tr33(house)"),
        ("my password is §.", "Blue(Sky)42"),
        ("creds are ops / §", "Welcome1"),
        ("the zip is protected with §", "my-s3cret-pw"),
    ],
)
def test_where_it_starts_and_ends(keys, frame, secret):
    text = keys.admit(frame.replace("§", secret)).text
    (key,) = keys.all()
    assert (key.secret, text) == (secret, frame.replace("§", key.stand_in))


@pytest.mark.parametrize("gap", " ;&,|")
@pytest.mark.parametrize("secret", ["swordfish", "48291377", "Blue_Sky", "/x9Kq3a", "a:9KqZt3a"])
def test_any_value_of_a_connection_strings_field_is_one(keys, gap, secret):
    frame = gap.join(["pwd={}", "user=sam", "host=db.test"])
    text = keys.admit(frame.format(secret)).text
    (key,) = keys.all()
    assert (key.secret, key.user, key.hosts) == (secret, "sam", ("db.test",))
    assert text == frame.format(key.stand_in)


def test_an_answer_to_a_request_for_a_password(keys):
    assert "tiger" not in keys.admit("sure, tiger42", reply="What is the password?").text


@given(st.sampled_from(IN_FILES), st.sampled_from(PASSWORDS), st.integers(1, 20))
def test_output_is_masked_however_it_is_cut(keys, frame, password, size):
    text, stream = f"one\n{frame.format(password)}\ntwo", keys.stream()
    pieces = [stream.feed(text[at : at + size]) for at in range(0, len(text), size)]
    assert "".join(pieces) + stream.flush() == text.replace(password, "[masked key]")
    assert keys.mask(repr(text)) == repr(text.replace(password, "[masked key]"))


@pytest.mark.parametrize(
    "text",
    [
        "the password is wrong",
        "password = Sha256(text)",
        'password: "must have 8 characters"',
        "my boarding pass is LH1234",
        "if password == confirm_password2:",
        'f"Uid={user};Pwd={password};Encrypt=yes"',
        "the password is hashed with SHA-256",
        "mysql -u root -p shop_v2",
        "mkdir -p build2024 && cp -a source1 build2024",
        "the --password option takes a value, and the default password policy applies",
        "http://localhost:8080/users/@me",
        "daemon:*:1:1:System:/var/root:/bin/false",
        "app.py:1204:def:name:other_name",
        "user alice123 can't log in on Safari17",
        "PWD=/work/app2",
        "PWD=/srv USER=sam",
        'connect(user="sam",password=settings.word)',
    ],
)
def test_ordinary_text_is_left_alone(keys, text):
    assert keys.admit(text).text == keys.mask(text) == text


PARTS = [*IN_FILES, *IN_MESSAGES, *"\0\1\n\\'\"[]:@%", "://", "é", "host=", "tiger42"]


@given(st.lists(st.sampled_from(PARTS) | st.text(max_size=4), max_size=8))
def test_any_message_can_be_read(keys, parts):
    text = keys.admit("".join(parts).replace("{}", "Xk4vTq9z2L")).text
    assert not any(key.secret in text for key in keys.all() if not key.is_common)
