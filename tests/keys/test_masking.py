import base64
import html
import json
from urllib.parse import quote

import pytest
from support.fake_keys import BRAVE, HEX, PLAIN, private_key, shaped, token

from agent_repl.keys import Keys
from agent_repl.keys.marks import MASK_PREFIX
from agent_repl.keys.services import SERVICES

HASH = token(40, HEX)
UUID = "-".join(token(length, HEX, place) for place, length in enumerate((8, 4, 4, 4, 12)))


def test_every_service_has_a_sample():
    shared_shape = {
        "DEEPSEEK_API_KEY",
        "GOOGLE_MAPS_API_KEY",
        "YOUTUBE_API_KEY",
        "CLERK_SECRET_KEY",
    }
    assert set(shaped()) | shared_shape == {service.name for service in SERVICES}


@pytest.mark.parametrize(
    "frame",
    [
        "{}",
        "a {}.",
        '"{}"',
        "x\\n{}\\n",
        "\x1b[32m{}\x1b[0m",
        "?q%3D{}&",
        "-{}",
        "钥匙{}。",
        "({})",
    ],
)
def test_known_shapes_are_masked_wherever_they_stand(keys, frame):
    for name, key in shaped().items():
        assert keys.mask(frame.format(key)) == frame.format(f"[masked {name}]")


@pytest.mark.parametrize(
    "frame",
    [
        "WEATHER_API_KEY={}",
        "export WEATHER_KEY='{}'\r\n",
        'SECRET_KEY_BASE="{}" # rails',
        "api_key = '{}'",
        'API_KEY: str = "{}"',
        "  apiKey: {}",
        '{{"client_secret": "{}"}}',
        '"{{\\"access_token\\": \\"{}\\"}}"',
        "'A=1\\nMY_TOKEN={}\\nB=2'",
        "Authorization: Bearer {}",
        "curl -H 'X-Api-Key: {}' example.com",
        "https://example.com/v1?key={}&q=1",
        "postgres://admin:{}@db.internal/app",
        "tool --api-key {} run",
        "os.environ['A_TOKEN'] = '{}'",
        "os.environ.setdefault('A_TOKEN', '{}')",
        "<password>{}</password>",
        "my weather key is {}.",
        "**API key:** {}",
        "the token is “{}”",
    ],
)
@pytest.mark.parametrize("secret", [PLAIN, token(32, HEX), UUID], ids=["base62", "hex", "uuid"])
def test_a_value_with_a_key_like_name_is_masked(keys, frame, secret):
    masked = keys.mask(frame.format(secret))
    assert masked == frame.format("[masked key]")
    assert keys.mask(masked) == masked


@pytest.mark.parametrize(
    ("frame", "secret"),
    [
        ("DB_PASSWORD={}", "hunter2"),
        ("DB_PASSWORD={}", "p&ss;w0rd!"),
        ('PASSWORD="{}"', "correct horse battery"),
        ("PGPASSWORD={} psql", "sunshine"),
        ("password: {}", "Tr0ub4dor"),
        ("redis://:{}@cache", "s3cr3t-99"),
    ],
)
def test_a_password_need_not_look_random(keys, frame, secret):
    assert keys.mask(frame.format(secret)) == frame.format("[masked key]")


@pytest.mark.parametrize(
    "text",
    [
        f"commit {HASH}\n\n    Rotate the key",
        f"id={UUID}",
        f"sha256:{token(64, HEX)}",
        f'{{"key": "{HASH}", "nextPageToken": "{PLAIN}"}}',
        f"CACHE_KEY={HASH} PUBLIC_KEY={PLAIN} KEY_ID={PLAIN}",
        f"the primary key is {UUID}",
        "token = get_token_from_request(request)",
        "API_KEY=os.environ['API_KEY']",
        "call(API_KEY=api_key, PASSWORD=settings.db_password)",
        "API_KEY=your-api-key-here\nTOKEN=${GITHUB_TOKEN}\nSECRET=\nPASSWORD=<password>",
        "SSH_PRIVATE_KEY=/home/me/.ssh/id_ed25519",
        "MAX_TOKENS=100000 TOKEN_URL=https://example.com/oauth2/token PWD=/srv/app",
        "sk-toggleable__label-arrow sk-estimator-id-1234 hf_hub_download_with_retries",
        "postgres://user:password@localhost:5432/db http://localhost:8080/@me",
        "sk-" + "x" * 40,
        "ghp_" + "A1b" * 5000,
    ],
    ids=lambda text: text[:24],
)
def test_ordinary_text_is_left_alone(keys, text):
    assert keys.mask(text) == text


@pytest.mark.parametrize("show", [str, repr, json.dumps, lambda pem: repr(pem.splitlines(True))])
def test_a_private_key_is_masked_whole(keys, show):
    masked = keys.mask(show(private_key()))
    assert "BEGIN" in masked
    assert not any(line[:12] in masked for line in private_key().splitlines()[1:-1])


def test_a_stored_key_of_no_known_shape_becomes_its_stand_in(keys):
    key = keys.add("ODD", "plain words 7", ["example.com"])
    assert keys.mask("<plain words 7>") == f"<{key.stand_in}>"
    assert keys.mask(f"ODD_TOKEN={key.stand_in}") == f"ODD_TOKEN={key.stand_in}"


@pytest.mark.parametrize("padding", ["", "filler " * 1000], ids=["short", "long"])
@pytest.mark.parametrize(
    "encode",
    [
        lambda raw: base64.b64encode(raw).decode(),
        lambda raw: base64.b64encode(b"u:" + raw).decode(),
        lambda raw: base64.urlsafe_b64encode(b"us:r" + raw + b"tail").decode(),
        lambda raw: raw.hex(),
        lambda raw: quote(raw, safe=""),
        lambda raw: json.dumps(raw.decode()),
        repr,
        lambda raw: raw.decode().upper(),
        lambda raw: raw.decode().replace("+", "\\u002B"),
        lambda raw: html.escape(raw.decode()),
    ],
)
def test_encodings_of_a_stored_key_are_masked_one_way(keys, encode, padding):
    secret = PLAIN + '/+"é'
    keys.add("ODD", secret, [])
    for shift in range(24):
        masked = keys.mask(" " * shift + encode(secret.encode()) + padding)
        assert "[masked ODD]" in masked
        assert len(masked.strip()) < len(padding) + 30


def test_a_provider_key_in_the_environment_is_masked_and_not_offered(home, user, monkeypatch):
    monkeypatch.setenv("AGENT_REPL_API_KEY", PLAIN + "\r")
    monkeypatch.setenv("LLAMA_API_KEY", "not-needed")
    keys = Keys(home, user)
    assert keys.mask(f"{PLAIN} not-needed") == "[masked AGENT_REPL_API_KEY] not-needed"
    assert keys.admit(f"my key is {PLAIN}").text == "my key is [masked AGENT_REPL_API_KEY]"
    assert keys.environment() == {}


def test_data_keeps_its_shape_and_tells_a_mask_from_a_stand_in(keys):
    stand_in = keys.add("ODD", PLAIN, []).stand_in
    works = keys.mask_data({PLAIN: [1, None, (PLAIN, 2.5)]})
    assert works == {stand_in: [1, None, (stand_in, 2.5)]}
    assert MASK_PREFIX not in str(works)
    lost = keys.mask_data([{"api_key": token(seed=1), "id": token(seed=2)}, BRAVE])
    assert lost == [{"api_key": "[masked key]", "id": token(seed=2)}, "[masked BRAVE_API_KEY]"]
    assert MASK_PREFIX in str(lost)


def test_a_key_handed_to_code_is_masked_one_way(keys):
    keys.add("SIGNING", PLAIN, [])
    keys.update("SIGNING", in_code=True)
    assert keys.environment() == {"SIGNING": PLAIN}
    assert keys.mask(PLAIN) == "[masked SIGNING]"
    assert PLAIN not in keys.listing()


def test_a_key_from_the_settings_is_masked_by_value(keys):
    keys.hide_if_key("Authorization", f"Bearer {PLAIN}")
    keys.hide_if_key("LOG_LEVEL", "verbose")
    assert keys.mask(f"verbose {PLAIN}") == "verbose [masked Authorization]"
    assert not keys.all()


def test_a_removed_key_stays_masked(keys):
    keys.add("ODD", PLAIN, [])
    keys.remove("ODD")
    assert keys.mask(PLAIN) == "[masked ODD]"


def test_a_longer_key_that_starts_with_a_stored_one_is_masked_whole(keys):
    keys.add("ODD", PLAIN, [])
    assert keys.mask(f"API_KEY={PLAIN}{token(9)}") == "API_KEY=[masked key]"
