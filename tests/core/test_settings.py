import pytest

from agent_repl.errors import UsageError
from agent_repl.settings import load_settings


@pytest.fixture
def config(home):
    home.mkdir()
    return home / "config.toml"


def test_flags_win_over_the_environment_which_wins_over_the_file(config, monkeypatch):
    config.write_text("timeout = 1\nmax_steps = 1\nmemory_mb = 1")
    monkeypatch.setenv("AGENT_REPL_TIMEOUT", "2")
    monkeypatch.setenv("AGENT_REPL_MAX_STEPS", "2")
    settings = load_settings(timeout="3")
    assert (settings.timeout, settings.max_steps, settings.memory_mb) == (3, 2, 1)


def test_lists_add_up(config):
    config.write_text('allow_host = ["a.example"]')
    assert load_settings(allow_host=["b.example"]).allow_host == ("a.example", "b.example")


def test_a_named_provider_is_not_sent_to_a_configured_server(config):
    config.write_text('base_url = "http://127.0.0.1:1/v1"\nmodel = "mine"')
    assert load_settings(model="xai:grok-4.7").base_url is None
    assert load_settings(model="XAI").base_url is None
    assert load_settings(model="llama3:8b").base_url == "http://127.0.0.1:1/v1"


def test_a_file_saved_on_windows_reads_the_same(config):
    config.write_bytes(b"\xef\xbb\xbfmax-steps = 7\r\n")
    assert load_settings().max_steps == 7


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("timeout = -1", "timeout"),
        ('max_steps = "many"', "max_steps"),
        ("timout = 5", "Did you mean timeout"),
        ("model = grok", "line 1"),
        ('mcpServers = "x"', "mcpServers"),
    ],
)
def test_a_wrong_value_names_its_file_and_key(config, text, named):
    config.write_text(text)
    with pytest.raises(UsageError, match=named) as problem:
        load_settings()
    assert str(config) in str(problem.value)


def test_the_home_is_private(home):
    home.mkdir(mode=0o755)
    load_settings()
    assert home.stat().st_mode & 0o777 == 0o700


def test_nothing_is_read_from_the_workspace(workspace):
    (workspace / "config.toml").write_text("max_steps = 1")
    (workspace / ".env").write_text("AGENT_REPL_MAX_STEPS=1")
    assert load_settings().max_steps == 100
