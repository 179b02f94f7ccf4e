"""Builds the image and runs it for real, with the engine that AGENT_REPL_TEST_ENGINE names."""

import json
import os
import subprocess
import uuid
from pathlib import Path

import pexpect
import pytest
import yaml
from support.model_server import cell
from support.package_index import Index
from support.web_server import WebServer, authority

ENGINE = os.environ.get("AGENT_REPL_TEST_ENGINE")
ENGINE_ENVIRONMENT = dict(os.environ)  # before each test hides the user's own set-up
ROOT = Path(__file__).parents[2]
IMAGE = "localhost/agent-repl-test"
OWNER = (os.getuid() or 1234, os.getgid() or 1234)
KEY = "BSA" + "q7Zk2Lw9" * 3 + "x4Tb"
NAMESPACE_FLAGS, ENOSYS = 0x7E020000, 38

pytestmark = [
    pytest.mark.container,
    pytest.mark.skipif(not ENGINE, reason="AGENT_REPL_TEST_ENGINE is not set"),
    pytest.mark.timeout(1800),
]


def engine(*arguments, input=""):
    command = [ENGINE, *map(str, arguments)]
    return subprocess.run(
        command, input=input, capture_output=True, text=True, env=ENGINE_ENVIRONMENT
    )


def profile_without_landlock(path):
    """As on a host with no Landlock. Like Docker's own profile, it refuses new namespaces."""

    def refuse(*names, **more):
        return {"names": names, "action": "SCMP_ACT_ERRNO", "errnoRet": ENOSYS, **more}

    flags = [1 << bit for bit in range(32) if NAMESPACE_FLAGS >> bit & 1]
    rules = [
        refuse("landlock_create_ruleset", "landlock_add_rule", "landlock_restrict_self"),
        refuse("unshare", "setns", "mount", "pivot_root", "pidfd_getfd", "clone3"),
        *(
            refuse(
                "clone",
                args=[{"index": 0, "value": flag, "valueTwo": flag, "op": "SCMP_CMP_MASKED_EQ"}],
            )
            for flag in flags
        ),
    ]
    path.write_text(json.dumps({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": rules}))
    return ["--security-opt", f"seccomp={path}"]


@pytest.fixture(scope="module", autouse=True)
def image():
    built = engine("build", "-t", IMAGE, ROOT)
    assert built.returncode == 0, built.stdout + built.stderr


@pytest.fixture(scope="module")
def host_network(image):
    """To reach this test's servers. An engine that always shares the network refuses the flag."""
    flag = ["--network", "host"]
    return [] if engine("run", "--rm", *flag, IMAGE, "--version").returncode else flag


class Containers:
    """Each run is a new container, on one home volume."""

    def __init__(self, folder):
        self.folder = folder
        self.volume = f"agent-repl-test-{uuid.uuid4().hex}"
        self.options = ["--user", "{}:{}".format(*OWNER)]

    def project(self, name):
        path = self.folder / name
        path.mkdir(exist_ok=True)
        os.chown(path, *OWNER)
        return path

    def command(self, *arguments, project="a project", options=()):
        mounts = ["-v", f"{self.volume}:/data", "-v", f"{self.project(project)}:/workspace"]
        return ["run", "--rm", "-i", *mounts, *self.options, *options, IMAGE, *arguments]

    def run(self, *arguments, input="", **where):
        done = engine(*self.command(*arguments, **where), input=input)
        assert done.returncode == 0, done.stdout + done.stderr
        return done


@pytest.fixture
def containers(tmp_path, host_network):
    containers = Containers(tmp_path)
    containers.options += host_network
    yield containers
    engine("volume", "rm", containers.volume)


@pytest.fixture(params=["landlock", "container"])
def kind(request, containers, tmp_path):
    if request.param == "container":
        containers.options += profile_without_landlock(tmp_path / "seccomp.json")
    return request.param


def test_a_plain_run_is_not_root_and_can_write():
    done = engine("run", "--rm", IMAGE, "eval", "import os; open('f', 'w'); os.getuid()")
    assert (done.stdout, done.returncode) == ("1000\n", 0), done.stderr


def test_the_sandbox_holds_with_no_privileges(containers, kind):
    report = containers.run("doctor", options=["--cap-drop", "ALL"]).stdout
    assert f"Sandbox: {kind}" in report
    assert report.count(": stopped") == 8


def test_files_belong_to_the_projects_owner(containers, kind):
    code = """
import multiprocessing, os
open("made", "w").write(str(multiprocessing.Pool(1).map(abs, [-1])))
os.chmod("made", 0o640)"""
    done = containers.run("eval", code)
    made = containers.project("a project") / "made"
    assert (made.read_text(), made.stat().st_uid, made.stat().st_gid) == ("[1]", *OWNER)
    assert ("last-resort" in done.stderr) == (kind == "container")


def test_a_workspace_of_another_user_says_what_to_do(containers):
    advised, containers.options = containers.options, ["--user", "4321:4321"]
    assert "--user {}:{}".format(*OWNER) in containers.run("eval", "1").stderr
    containers.options = advised
    containers.run("eval", "open('f', 'w')")


def test_each_project_keeps_its_conversation(containers, server):
    server.default = "Noted."
    for project, text in [("one", "apples"), ("two", "pears"), ("one", "and?")]:
        containers.run(*server.flags, "--continue", "-p", text, project=project)
    assert "apples" in server.requests[-1].text
    assert "pears" not in server.requests[-1].text


def test_packages_survive_the_container(containers, kind):
    with Index() as index:
        index.publish("tiny", "7.0")
        options = ["-e", f"UV_DEFAULT_INDEX={index.url}"]
        containers.run("--allow-install", "eval", "install('tiny')", options=options)
    assert containers.run("eval", "import tiny; tiny.VERSION").stdout == "'7.0'\n"


def test_a_pasted_key_and_its_skill_survive_the_container(containers, kind, server):
    search = """
import json, os, urllib.request
def search():
    headers = {"X-Subscription-Token": os.environ["BRAVE_API_KEY"]}
    request = urllib.request.Request("https://api.search.brave.com/search", headers=headers)
    return json.load(urllib.request.urlopen(request))["found"]
search()"""
    server.add(cell(search), "Found it.")
    trusted = containers.project("trust")
    authority().cert_pem.write_to_path(trusted / "authority.pem")
    with WebServer() as web:  # as the user's proxy, it plays the search service
        web.routes["/search"] = {"found": 42}
        containers.options += ["-v", f"{trusted}:/trust"]
        containers.options += ["-e", f"https_proxy={web.url}", "-e", "no_proxy=127.0.0.1"]
        containers.options += ["-e", "SSL_CERT_FILE=/trust/authority.pem"]
        command = containers.command(*server.flags, options=["-t"])
        with pexpect.spawn(ENGINE, command, env=ENGINE_ENVIRONMENT, timeout=120) as terminal:
            terminal.expect_exact("\x1b[?2004h")  # the prompt takes typing
            terminal.send(f"here's my Brave key {KEY}, search for X\r")
            terminal.expect_exact("Found it.")
            terminal.expect_exact("\x1b[?2004h")
            terminal.send("/exit\r")
            terminal.expect(pexpect.EOF)
        assert containers.run("eval", "search()").stdout == "42\n"
    assert [request.headers["X-Subscription-Token"] for request in web.requests] == [KEY, KEY]
    assert not any(KEY in request.text for request in server.requests)
    reading = engine(*containers.command("eval", f"open('/data/home-{OWNER[0]}/keys.json')"))
    assert "PermissionError" in reading.stderr


def test_the_compose_file_mounts_the_images_volumes():
    service = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]["agent"]
    declared = json.loads(engine("image", "inspect", IMAGE).stdout)[0]["Config"]["Volumes"]
    assert {mount.rpartition(":")[2] for mount in service["volumes"]} == set(declared)


def test_ordinary_jobs_run_in_the_image(containers, kind):
    script = """set -e
        printf 'page:\\n\\tcurl -sS %s > page\\n' "$URL" > Makefile; make -s
        git init -q; git add -A; git -c user.name=a -c user.email=a@example.com commit -qm one
        git show HEAD:page; echo kept > ~/.state"""
    with WebServer() as web:
        web.routes["/page"] = {"found": 42}
        flags = ["--allow-host", web.url, "--env", f"URL={web.url}/page"]
        done = containers.run(*flags, "eval", f"import os; assert not os.system({script!r})")
    assert json.loads(done.stdout) == {"found": 42}
    assert "The sandbox does not" not in done.stderr
    reading = "import mcp, os; os.system('cat ~/.state')"
    assert containers.run("eval", reading).stdout == "kept\n0\n"
