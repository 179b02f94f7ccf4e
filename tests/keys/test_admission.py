import ast

import pytest
from support.fake_keys import BRAVE, HEX, PLAIN, private_key, shaped, token

from agent_repl.keys.marks import stand_in

HASH = token(40, HEX)
SHARED = "sk-" + token(48)


def stored(keys):
    return {key.name: key.secret for key in keys.all()}


def test_a_known_key_is_stored_for_its_host_with_no_question(keys, user, notices):
    text = keys.admit(f"here's my Brave key {BRAVE}, search for X").text
    assert text == f"here's my Brave key {stand_in('BRAVE_API_KEY')}, search for X"
    assert stored(keys) == {"BRAVE_API_KEY": BRAVE}
    assert keys.allowed_hosts() == ["api.search.brave.com"]
    assert notices == ["Stored BRAVE_API_KEY for api.search.brave.com."]
    assert keys.admit(text).text == text
    assert not user.questions


def test_each_shape_is_stored_under_its_name(keys):
    keys.admit("\n".join(shaped().values()))
    assert stored(keys) == shaped()


@pytest.mark.parametrize(
    "frame", ["{}\r", '"{}"', "'{}'\r\n", "export BRAVE_API_KEY={}\r", "key: `{}`.", "“{}”"]
)
def test_a_key_as_people_paste_it_is_the_clean_key(keys, frame):
    assert BRAVE not in keys.admit(frame.format(BRAVE)).text
    assert stored(keys) == {"BRAVE_API_KEY": BRAVE}


@pytest.mark.parametrize(
    ("frame", "name"),
    [
        ("WEATHER_KEY={}", "WEATHER_KEY"),
        ("my weather key is {}.", "WEATHER_API_KEY"),
        ("my Acme API key: {}", "ACME_API_KEY"),
        ("here's my key {}, go", "API_KEY"),
        ("call the shop API with {}", "API_KEY"),
        ("Use this for the shop: {}", "API_KEY"),
        ("here you go {}", "API_KEY"),
        ("they gave me {} today", "API_KEY"),
        ("for Acme use {} and list the deals", "API_KEY"),
        ("Acme: {}", "API_KEY"),
        ("I rotated it. {}", "API_KEY"),
        ("{}", "API_KEY"),
        ("The key for the weather service on port 80 is {}", "API_KEY"),
        ("my Acme key, {}, is new", "ACME_API_KEY"),
        ("set ACME_TOKEN={}.", "ACME_TOKEN"),
        ("/keys add ACME {}", "ACME"),
        ("use {} as the API key", "API_KEY"),
        ("{} is my acme token", "ACME_TOKEN"),
        ("Here is the key:\n\n{}\nThanks", "API_KEY"),
        ("I have a key. Here it is: {}", "API_KEY"),
        ("curl -H 'Authorization: Bearer {}' $URL", "API_TOKEN"),
    ],
)
@pytest.mark.parametrize("secret", [PLAIN, token(32, HEX)], ids=["base62", "hex"])
def test_a_token_that_is_called_a_key_is_stored_unbound(keys, frame, name, secret):
    assert keys.admit(frame.format(secret)).text == frame.format(stand_in(name))
    assert stored(keys) == {name: secret}
    assert keys.allowed_hosts() == []


@pytest.mark.parametrize(
    "text",
    [
        f"what changed in {HASH}?",
        f"The key change is in {HASH}",
        f"I removed the API key in commit {HASH}.",
        f"The key is in the vault. Now look at {HASH}",
        f"the cache key is {HASH}",
        f"the token for this has checksum {HASH}",
        "the key for it is in config/settings_production_2024.yaml",
        "the key to it is AbstractSingletonProxyFactoryBean",
        "the token limit is 128000 for claude-3-5-sonnet-20241022",
        f"list the key points of {PLAIN}",
        "/keys add ACME --host api.example.com",
        f"The token for CI expired after {HASH}",
        HASH,
        f"try again with {HASH}",
        f"find the row with {PLAIN}",
        f"here's the spreadsheet: {PLAIN}",
        f"use {PLAIN} as the tenant",
        f"use cus_{token(16)}",
        f'{{"etag2": "{PLAIN}"}}',
    ],
)
def test_ordinary_talk_is_left_alone(keys, user, text):
    assert keys.admit(text).text == text
    assert not keys.all()
    assert not user.questions


@pytest.mark.parametrize("key", [BRAVE, shaped()["XAI_API_KEY"]], ids=["service", "provider"])
def test_a_token_after_the_key_is_no_second_key(keys, user, key):
    text = keys.admit(f"here's my key {key}, now search for this: {PLAIN}").text
    assert keys.admit(text).text == text
    assert text.endswith(PLAIN)
    assert not user.questions


def test_a_token_that_the_model_offered_is_no_key(keys):
    text = f"use {PLAIN}"
    assert keys.admit(text, reply=f"There are two: {PLAIN} and the old one.").text == text


def test_not_a_key_is_asked_once_and_respected(keys, user):
    user.answers = ["no"]
    text = f"the key is {HASH}"
    assert keys.admit(keys.admit(text).text).text == keys.mask(text) == text
    assert len(user.questions) == 1
    assert HASH[:6] not in user.questions[0].text
    assert not keys.all()


def test_a_key_is_replaced_also_where_nothing_calls_it_one(keys):
    assert PLAIN not in keys.admit(f"Try ({PLAIN}).\n\nMY_TOKEN={PLAIN}").text


@pytest.mark.parametrize(
    ("text", "answer", "name", "hosts"),
    [
        ("use {}", "deepseek", "DEEPSEEK_API_KEY", ("api.deepseek.com",)),
        ("use {}", "another", "API_KEY", ()),
        ("use {}, it is cheaper than OpenAI", None, "API_KEY", ()),
        ("MOONSHOT_API_KEY={}", None, "MOONSHOT_API_KEY", ()),
    ],
)
def test_a_shape_of_several_services_is_asked_about(keys, user, text, answer, name, hosts):
    user.answers = [answer]
    keys.admit(text.format(SHARED))
    assert [(key.name, key.hosts) for key in keys.all()] == [(name, hosts)]
    assert len(user.questions) == 1


@pytest.mark.parametrize("text", ["my OpenAI key is {}", "OPENAI_API_KEY={}"])
def test_a_provider_key_is_offered_to_the_model_layer_and_never_to_code(keys, user, text):
    assert keys.admit(text.format(SHARED)).text == text.format("[masked OPENAI_API_KEY]")
    assert keys.pasted_providers == ["openai"]
    assert keys.secret_for("api.openai.com") == SHARED
    assert (keys.environment(), keys.allowed_hosts(), keys.listing()) == ({}, [], "")
    assert keys.keys_in(stand_in("OPENAI_API_KEY")) == []
    assert not user.questions


@pytest.mark.parametrize("answer", ["yes", "no", None])
def test_a_key_replaces_another_only_with_consent(keys, user, answer):
    second = shaped(1)["BRAVE_API_KEY"]
    keys.admit(BRAVE)
    user.answers = [answer]
    text = keys.admit(second).text
    if answer == "yes":
        assert stored(keys) == {"BRAVE_API_KEY": second}
    else:
        assert stored(keys) == {"BRAVE_API_KEY": BRAVE, "BRAVE_API_KEY_2": second}
        assert text == stand_in("BRAVE_API_KEY_2")


def test_a_second_provider_key_does_not_take_over_unasked(keys):
    keys.admit(shaped()["XAI_API_KEY"])
    keys.pasted_providers.clear()
    keys.admit(shaped(1)["XAI_API_KEY"])
    assert keys.secret_for("api.x.ai") == shaped()["XAI_API_KEY"]
    assert keys.pasted_providers == []


def test_code_stays_valid(keys):
    code = f"key = '{BRAVE}'\nheaders = {{'Authorization': 'Bearer {PLAIN}'}}\nf(token=key)"
    admitted = keys.admit(code).text
    assert admitted == code.replace(BRAVE, stand_in("BRAVE_API_KEY")).replace(
        PLAIN, stand_in("API_TOKEN")
    )
    ast.parse(admitted)


def test_a_private_key_is_stored_with_its_frame(keys):
    text = keys.admit(f"sign with\n{private_key()}").text
    assert private_key().splitlines()[2] not in text
    assert stored(keys) == {"PRIVATE_KEY": private_key()}


def test_a_flood_of_keys_is_masked_with_few_questions(keys, user, notices):
    secrets = ["sk-" + token(48, seed=seed) for seed in range(300)]
    text = keys.admit("\n".join(secrets)).text
    assert not any(secret in text for secret in secrets)
    assert (len(user.questions), len(keys.all())) == (5, 50)
    assert notices[-1] == "250 more keys were masked, and not stored."


@pytest.mark.parametrize(
    "frame",
    [
        "mi clave de API es {}, busca",
        "hier ist der Zugangsschlüssel {}",
        "我的密钥是{}，帮我查天气",
        "这是我的key：{}",
        "das Passwort lautet {}.",
        "try this token instead {}",
        "an account (key {}), go",
        "I made an api key just now. {}",
        "{} (weather key)",
        "/keys add {}",
        "/keys add ACME --host api.example.com {}",
        "curl -u me@example.com:{} example.com",
        "curl example.com -u {}: -d a=1",
        "get(url, auth=('me', '{}'))",
        "- name: A_TOKEN\n  value: {}",
    ],
)
@pytest.mark.parametrize("secret", [PLAIN, token(32, HEX)], ids=["base62", "hex"])
def test_other_ways_to_call_it_a_key(keys, frame, secret):
    assert secret not in keys.admit(frame.format(secret)).text
    assert list(stored(keys).values()) == [secret]


@pytest.mark.parametrize(
    ("reply", "text", "name"),
    [
        ("Please paste your Acme API key.", HASH, "ACME_API_KEY"),
        ("What is the token?", f"here you go: {HASH}", "TOKEN"),
        ("Quelle est votre clé ?", f"voilà {HASH}", "API_KEY"),
        ("Please paste your API key.", f"first look at commit {HASH}", None),
        ("Those are the key changes. Which one do you need?", HASH, None),
    ],
)
def test_an_answer_to_a_request_for_a_key(keys, reply, text, name):
    keys.admit(text, reply=reply)
    assert stored(keys) == ({name: HASH} if name else {})


@pytest.mark.parametrize("width", [40, 64, 80])
@pytest.mark.parametrize("name", ["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "STRIPE_API_KEY", "JWT"])
def test_a_key_broken_by_line_wraps_is_joined(keys, name, width):
    line = f"use {shaped()[name]}"
    wrapped = "\r\n".join(line[at : at + width] for at in range(0, len(line), width))
    assert keys.admit(f"{wrapped}\nThanks").text == f"use {keys.get(name).mark}\nThanks"
    assert stored(keys) == {name: shaped()[name]}


@pytest.mark.parametrize("below", ["Thanks", "list my repos", HASH, "A1=2", "my-repo", BRAVE])
def test_the_line_below_a_whole_key_is_not_joined(keys, user, below):
    keys.admit(f"use {shaped()['GITHUB_TOKEN']}\n{below}")
    assert stored(keys)["GITHUB_TOKEN"] == shaped()["GITHUB_TOKEN"]
    assert not user.questions


@pytest.mark.parametrize(
    ("text", "hosts"),
    [
        (f"CLERK_SECRET_KEY=sk_test_{token(42)}", ("api.clerk.com",)),
        (f"my Stripe key is sk_test_{token(24)}", ("api.stripe.com",)),
        (f"use sk_test_{token(42)}", ()),
        (f"my Azure OpenAI key is {HASH}", ()),
        (f"my maps key is {PLAIN}", ()),
        (f"my bot is 1234567890:AA{token(33)}", ("api.telegram.org",)),
    ],
    ids=range(6),
)
def test_a_host_is_never_guessed(keys, text, hosts):
    keys.admit(text)
    assert [key.hosts for key in keys.all()] == [hosts]


def test_each_key_of_a_list_is_taken(keys):
    secrets = [token(32, HEX, seed) for seed in range(2)]
    keys.admit("Here are my API keys: " + ", ".join(secrets))
    assert list(stored(keys).values()) == secrets


def test_a_short_key_typed_as_an_argument_is_not_kept_in_the_history(keys):
    assert keys.admit("/keys add DB hunter22").text == f"/keys add DB {stand_in('DB')}"


def test_a_password_that_is_a_word_does_not_spoil_that_word_for_ever(keys, notices):
    assert keys.admit("DB_PASSWORD=banana").text == "DB_PASSWORD=[masked key]"
    assert "not stored" in notices[0]
    assert keys.mask_bytes(b"banana split") == b"banana split"
