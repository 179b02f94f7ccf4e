"""Real programs, each with its own resolver and store of authorities, get through the gate."""

import shutil
import sys

import httpx
import pytest
from support.cells import run, value
from support.login_servers import free_port, postgres
from support.model_server import cell
from support.sandboxes import LINUX_KINDS, require, works

pytestmark = pytest.mark.programs

NODE = "fetch(process.argv[1]).then(reply => reply.text()).then(console.log)"
CERTIFI = """
import certifi, ssl, sys, urllib.request
context = ssl.create_default_context(cafile=certifi.where())
print(urllib.request.urlopen(sys.argv[1], context=context).read().decode())"""
JAVA = """
class Get {
    public static void main(String[] words) throws Exception {
        new java.net.URL(words[0]).openStream().transferTo(System.out);
    }
}"""
COMMANDS = {
    "curl": ["curl", "-sS"],
    "node": ["node", "-e", NODE],
    "certifi": [sys.executable, "-c", CERTIFI],
    "java": ["sh", "-c", 'java $MAVEN_OPTS Get.java "$0"'],
}
BROWSE = """
import os, shutil
from playwright.async_api import async_playwright
quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
async with async_playwright() as playwright:
    browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
    page, texts = await browser.new_page(), []
    for url in {}:
        await page.goto(url, timeout=100_000)
        texts.append(await page.inner_text("body"))
    await browser.close()
texts"""


@pytest.fixture(params=LINUX_KINDS)
def kind(request):
    return require(request.param)


@pytest.mark.parametrize("program", COMMANDS)
def test_a_program_reaches_a_site_by_name_and_by_address(
    program, kind, start, web, proxy, workspace
):
    if program == "java" and not shutil.which("javac"):
        pytest.skip("needs a Java development kit")
    (workspace / "Get.java").write_text(JAVA)
    web.routes["/"] = proxy.routes["/"] = "hello"
    agent = start(allow_host=[web.host, "site.test"], sandbox=kind)
    for url in (web.url, "https://site.test"):
        result = run(agent, f"import subprocess; _ = subprocess.run({[*COMMANDS[program], url]})")
        assert result.output.strip() == "hello", result.text()


def test_nodes_own_resolver_gets_a_stand_in(kind, start):
    script = (
        "require('dns').resolve4('site.test', (error, found) => console.log(error || found[0]))"
    )
    code = f"import subprocess; subprocess.check_output(['node', '-e', {script!r}], text=True)"
    assert value(start(sandbox=kind), code).startswith("'198.1")


def test_c_drivers_reach_a_database(start):
    with postgres() as database:
        for kind in filter(works, LINUX_KINDS):
            agent = start(allow_host=[database.host], sandbox=kind)
            port = database.host.rpartition(":")[2]
            for name in ("127.0.0.1", "localhost"):
                code = f"""
import psycopg, subprocess
url = "postgresql://free@{name}:{port}/shop"
with psycopg.connect(url) as connection:
    row = connection.execute("select 6 * 7").fetchone()
row, subprocess.check_output(["psql", url, "-Atc", "select 6 * 7"])"""
                assert value(agent, code) == repr(((42,), b"42\n"))


def test_chromium_reaches_allowed_sites(kind, start, web, plain, proxy):
    web.routes["/"] = plain.routes["/"] = proxy.routes["/"] = "hello"
    agent = start(allow_host=[web.host, plain.host, "site.test"], sandbox=kind, timeout=300)
    urls = [plain.url, web.url, f"https://localhost:{web.server_port}", "https://site.test"]
    result = run(agent, BROWSE.format(urls))
    assert result.value == repr(["hello"] * 4), result.text()
    assert not [it.text for it in agent.questions if "connect" in it.text]
    assert not [note for note in result.notes if "UDP" in note or "googleapis" in note]


def test_a_node_site_is_tested_photographed_and_opened(start, server, workspace):
    port = free_port()
    (workspace / "app.js").write_text(f"""
        module.exports = require("http").createServer((_, reply) => reply.end("Todos"));
        if (require.main === module) module.exports.listen({port});""")
    (workspace / "app.test.js").write_text("""
        const app = require("./app");
        require("node:test")("home", async () => {
            await new Promise(listening => app.listen(0, listening));
            const reply = await fetch("http://localhost:" + app.address().port);
            require("assert").equal(await reply.text(), "Todos");
            app.close();
        });""")
    waits = f"""
import socket, time
while socket.socket().connect_ex(("localhost", {port})):
    time.sleep(0.05)"""
    server.add(
        cell(
            "import subprocess; subprocess.run(['node', '--test'], capture_output=True).returncode"
        ),
        cell("app = subprocess.Popen(['node', 'app.js'])" + waits),
        cell(BROWSE.format([f"http://localhost:{port}"])),
        "It runs.",
    )
    agent = start(answers=["yes"], sandbox=require("landlock"), timeout=300, **server.options)
    agent.ask("Test the site, run it so that I can open it, and look at it.")
    tested, started, seen = server.requests[-1].results
    assert (tested, "['Todos']" in seen, len(agent.questions)) == ("0", True, 1)
    assert f"http://127.0.0.1:{port}" in started
    assert httpx.get(f"http://127.0.0.1:{port}", trust_env=False).text == "Todos"
