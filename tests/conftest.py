import os
import re
import signal

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# A shell starts background jobs with Ctrl-C ignored, and every process under test would inherit it.
signal.signal(signal.SIGINT, signal.default_int_handler)

OUTSIDE_SETTINGS = re.compile(r"(?i)AGENT_REPL_(?!TEST_)|OPENAI_|XDG_|.*(_API_KEY|_PROXY)$")


def pytest_runtest_setup(item):
    if item.get_closest_marker("programs") and not os.environ.get("AGENT_REPL_TEST_PROGRAMS"):
        pytest.skip("AGENT_REPL_TEST_PROGRAMS is not set")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Every test gets its own user, home and workspace, and can find no real provider."""
    for name in [name for name in os.environ if OUTSIDE_SETTINGS.match(name)]:
        monkeypatch.delenv(name)
    for folder in ("user", "workspace"):
        (tmp_path / folder).mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    monkeypatch.setenv("AGENT_REPL_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("AGENT_REPL_DISCOVER", "false")
    monkeypatch.setenv("AGENT_REPL_SCHEDULER", "none")  # never this machine's crontab
    monkeypatch.chdir(tmp_path / "workspace")


@pytest.fixture
def home(tmp_path):
    return tmp_path / "home"


@pytest.fixture
def workspace(tmp_path):
    return tmp_path / "workspace"


@pytest.fixture
def server():
    from support.model_server import ModelServer

    with ModelServer() as running:
        yield running
