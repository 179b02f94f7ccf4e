"""A developer's jobs that need a server: pushing with a stored token, and adding a dependency."""

import base64
import os
import subprocess
import sys
from urllib.parse import urlsplit

import pytest
import uv
from support.cells import ScriptedUser, run
from support.folders import write
from support.package_index import Index
from support.web_server import Reply, WebServer, trust

TOKEN = "tok" + "9fQ2mZ7xL4vB" + "8nK1cR5wT3yH6"
PROJECT = '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.11"\n'


def shell(agent, script):
    return run(agent, f"import subprocess; _ = subprocess.run(['bash', '-ec', {script!r}])")


@pytest.fixture
def forge(tmp_path, monkeypatch):
    """git's own HTTP back end, behind a check of the token."""
    subprocess.run(["git", "init", "-q", "--bare", tmp_path / "forge/app.git"], check=True)

    def serve(request):
        sent = request.headers.get("Authorization", "").removeprefix("Basic ")
        if not base64.b64decode(sent).endswith(f":{TOKEN}".encode()):
            return Reply("", 401, {"WWW-Authenticate": 'Basic realm="git"'})
        url = urlsplit(request.path)
        variables = {
            "GIT_PROJECT_ROOT": str(tmp_path / "forge"),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "ada",
            "REQUEST_METHOD": request.method,
            "PATH_INFO": url.path,
            "QUERY_STRING": url.query,
            "CONTENT_TYPE": request.headers.get("Content-Type", ""),
        }
        command = ["git", "http-backend"]
        reply = subprocess.check_output(command, input=request.body, env=os.environ | variables)
        head, _, body = reply.partition(b"\r\n\r\n")
        return Reply(body, headers=dict(it.split(": ") for it in head.decode().split("\r\n")))

    trust(monkeypatch, tmp_path)
    with WebServer(tls=True) as server:
        for name in ("info/refs", "git-receive-pack", "git-upload-pack"):
            server.routes[f"/app.git/{name}"] = serve
        yield server


@pytest.fixture
def index():
    with Index() as server:
        for name in ("first", "second"):
            server.publish(name)
        yield server


@pytest.mark.parametrize("user_info", ["", "ada:$FORGE_TOKEN@"])
def test_a_push_logs_in_with_a_stored_token(start, forge, workspace, tmp_path, user_info):
    write(tmp_path / "user", {".gitconfig": "[user]\nname = Ada\nemail = ada@example.com\n"})
    user = ScriptedUser()
    agent = start(user=user)
    agent.session.keys.add("FORGE_TOKEN", TOKEN, [forge.host])
    script = f"""git init -qb main; head -c 3000000 /dev/urandom > data
        git add -A; git commit -qm one
        git remote add origin https://{user_info}{forge.host}/app.git
        git push -qu origin main; git pull -q; git status -sb"""
    assert shell(agent, script).text() == "## main...origin/main"
    log = ["git", "log", "--format=%s", "main"]
    assert subprocess.check_output(log, cwd=tmp_path / "forge/app.git") == b"one\n"
    assert TOKEN not in (workspace / ".git/config").read_text()
    assert not user.questions


@pytest.mark.parametrize("tool", ["pip", "uv"])
def test_a_dependency_is_added_after_one_question(start, index, workspace, tool):
    write(workspace, {"pyproject.toml": PROJECT})
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", ".venv"], check=True)
    bundled = f"{sys.base_prefix}/lib/python3.*/ensurepip/_bundled/pip*.whl"
    add = {
        "pip": f".venv/bin/python $(echo {bundled})/pip --disable-pip-version-check install -qi",
        "uv": f"{uv.find_uv_bin()} add -q --default-index",
    }[tool] + f" {index.url}"
    user = ScriptedUser()
    agent = start(user=user, allow_host=[index.host])
    assert "--allow-write .venv" in shell(agent, f"{add} first").text()
    user.answers, user.questions = ["yes"], []
    for name in ("first", "second"):
        assert shell(agent, f"{add} {name}").text() == "(no output)"
    assert len(user.questions) == 1
    subprocess.run([".venv/bin/python", "-c", "import first, second"], check=True)
