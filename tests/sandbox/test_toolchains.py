"""Real tools, run as the model would run them. None may need a permission, or cause a note."""

import json
import shutil
import subprocess
import tarfile

import pytest
from support.cells import run
from support.model_server import cell
from support.package_index import Index
from support.web_server import Reply, WebServer

PLAYWRIGHT = """
import shutil
from playwright.sync_api import sync_playwright
quiet = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.*"]
with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
    page = browser.new_page()
    page.goto({url!r})
    page.click("button")
    page.screenshot(path="page.png")
    print(page.inner_text("button"))
    browser.close()"""


@pytest.fixture(autouse=True)
def only_the_systems_programs(monkeypatch):
    monkeypatch.setenv("PATH", "/usr/local/bin:/usr/bin:/bin")


def output(agent, code):
    result = run(agent, code)
    assert (result.status, result.notes) == ("ok", []), result.text()
    return result.output


def shell(script):
    return f"import subprocess; _ = subprocess.run(['sh', '-ec', {script!r}], check=True)"


@pytest.mark.programs
def test_a_program_built_with_a_sanitizer_runs_within_the_memory_cap(start, workspace):
    (workspace / "a.c").write_text("""#include <stdio.h>
        #include <stdlib.h>
        int main() { printf("%d %d", !malloc(1 << 20), !malloc(1 << 30)); }""")
    agent = start(memory_mb=600)
    script = "cc -fsanitize=address a.c; ASAN_OPTIONS=allocator_may_return_null=1{} ./a.out"
    assert "detect_leaks=0" in run(agent, shell(script.format(""))).notes[0]
    assert output(agent, shell(script.format(":detect_leaks=0"))) == "0 1"


def test_joblib_workers_measure_themselves_with_psutil(agent):
    code = """
import joblib, psutil
print(all(joblib.Parallel(2)(joblib.delayed(lambda: psutil.Process().memory_info().rss)()
                             for _ in range(4))))"""
    assert output(agent, code) == "True\n"


def test_uv_installs_into_an_environment_and_keeps_its_cache(start):
    making = "uv venv -q --clear env; uv pip install -q --python env/bin/python tiny {}; "
    using = "env/bin/python -c 'import tiny; print(tiny.VERSION)'"
    with Index() as index:
        index.publish("tiny", "7.0")
        agent = start(allow_host=[index.url], env=[f"UV_DEFAULT_INDEX={index.url}"])
        assert output(agent, shell(making.format("") + using)) == "7.0\n"
    agent.session.restart_kernel()
    assert output(agent, shell(making.format("--offline") + using)) == "7.0\n"


@pytest.mark.programs
def test_npm_installs_a_packed_library(agent, workspace, tmp_path):
    if not shutil.which("npm"):
        pytest.skip("npm is not installed")
    (source := tmp_path / "package").mkdir()
    (source / "package.json").write_text(json.dumps({"name": "lib", "version": "1.0.0"}))
    (source / "index.js").write_text("module.exports = 42")
    with tarfile.open(workspace / "lib.tgz", "w:gz") as archive:
        archive.add(source, "package")
    script = (
        "npm init -y >/dev/null; npm install -s --no-audit ./lib.tgz; node -p 'require(\"lib\")'"
    )
    assert output(agent, shell(script)) == "42\n"


@pytest.mark.programs
def test_node_is_told_how_to_do_without_network_interfaces(agent, workspace):
    """Dev servers list them to print their addresses, and end if that throws."""
    if not shutil.which("node"):
        pytest.skip("node is not installed")
    (note,) = run(agent, shell("node -p 'os.networkInterfaces()'")).notes
    (workspace / "stub.js").write_text(note.split("`")[1])
    assert output(agent, shell("node -r ./stub.js -p 'os.networkInterfaces()'")) == "{}\n"


def test_a_library_that_tries_the_uuid_daemon_causes_no_note(agent):
    assert output(agent, shell("python -c 'import uuid; print(uuid.uuid1().version)'")) == "1\n"


@pytest.mark.programs
def test_the_model_builds_tests_fixes_and_commits_a_c_project(start, server, workspace, tmp_path):
    (tmp_path / "user/.gitconfig").write_text("[user]\nname = Dev\nemail = dev@example.com")
    (workspace / "add.c").write_text("int add(int a, int b) { return a - b; }\n")
    (workspace / "check.c").write_text("int add(int, int); int main() { return add(2, 2) != 4; }\n")
    (workspace / "Makefile").write_text("test: check\n\t./check\ncheck: check.o add.o\n")
    subprocess.run("git init -q; git add -A; git commit -qm first", shell=True, check=True)
    testing = "import subprocess; subprocess.run('make -Bs', shell=True).returncode"
    fixing = shell("sed -i 's/a - b/a + b/' add.c")
    server.add(*map(cell, [testing, fixing, testing, shell("git commit -qam Add")]), "Fixed.")
    start(model="scripted", base_url=server.url).ask("Fix the test.")
    failed, _fixed, passed, committed = server.requests[-1].results
    assert (failed[-1], passed, "sandbox" in failed + committed) == ("2", "0", False)
    assert subprocess.getoutput("git log -1 --format='%an: %s'") == "Dev: Add"


@pytest.mark.programs
def test_libreoffice_makes_a_pdf(agent, workspace):
    (workspace / "letter.txt").write_text("Dear reader")
    output(agent, shell("soffice --headless --convert-to pdf letter.txt"))
    assert (workspace / "letter.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.programs
def test_playwright_drives_chromium_on_an_allowed_site(start, workspace):
    page = b"""<button onclick="this.innerText = 6 * 7">?</button>"""
    with WebServer() as web:
        web.routes["/"] = Reply(page, headers={"Content-Type": "text/html"})
        assert output(start(allow_host=[web.url]), PLAYWRIGHT.format(url=web.url)) == "42\n"
    assert (workspace / "page.png").read_bytes().startswith(b"\x89PNG")


def test_the_agents_python_can_list_its_packages(agent):
    listing = "import os, sys; [os.listdir(it) for it in sys.path if os.path.isdir(it)]; print(1)"
    assert output(agent, shell(f"python -c '{listing}'")) == "1\n"
