"""Jobs as cells see them, and what they outlast."""

import pytest
from support.cells import ScriptedUser, run, value
from support.sandboxes import LINUX_KINDS, require
from support.web_server import WebServer

from agent_repl import Agent
from agent_repl.events import CellOutput, Notice

SECRET = "tok" + "9fQ2mZ7xL4vB" + "8nK1cR5wT3yH6"
SERVER = """
import subprocess, sys, urllib.request
server = subprocess.Popen(
    [sys.executable, "-u", "-m", "http.server", "0", "--bind", "127.0.0.1"],
    stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True,
)
url = "http://127.0.0.1:%s/" % server.stdout.readline().split()[5]
"""
STUBBORN = "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN); hold('never')"
TICKER = "while :; do echo . >> {}; sleep 0.01; done"


def interrupt(agent, code):
    for event in agent.eval(f"print('on')\n{code}"):
        if isinstance(event, CellOutput):
            agent.cancel()


def test_a_function_has_the_namespace_as_it_was(agent):
    value(agent, "from dataclasses import dataclass\n@dataclass\nclass Total:\n    n: int")
    value(
        agent, "rows = [1, 2]\ndef add(a, b): hold(); print('sum'); return Total(sum(rows) + a + b)"
    )
    value(agent, "job = jobs.start(add, 10, b=20); rows.append(100)")
    assert value(agent, "job.done") == "False"
    assert "TimeoutError: Job 1 is still running." in run(agent, "job.result(0.01)").error
    value(agent, "open('go', 'w').close()")
    assert (
        value(agent, "job.result() == Total(33), job.output(), job.done")
        == "(True, 'sum\\n', True)"
    )


@pytest.mark.parametrize(
    ("work", "expected"),
    [
        ("lambda: 1 / 0", "ZeroDivisionError: division by zero\nIt was raised in job 1"),
        ("lambda: os.kill(os.getpid(), 11)", "signal 11"),
        ("lambda: (n for n in [1])", "Its result could not be kept: cannot pickle 'generator'"),
        ("lambda: exit(3)", "SystemExit: 3"),
        ("None", "Write jobs.start(f, x)"),
        ("'ls', shell=True", "A command takes cwd and env, not shell."),
    ],
)
def test_a_failure_is_raised_where_the_result_is_asked_for(agent, work, expected):
    assert expected in run(agent, f"jobs.start({work}).result()").error


def test_other_kinds_of_function_and_result(agent):
    value(agent, "async def double(n): return 2 * n")
    assert value(agent, "jobs.start(double, 4).result()") == "8"
    assert value(agent, "jobs.start(lambda: lambda n: n + 1).result()(1)") == "2"
    assert value(agent, "jobs.start(lambda: jobs.start(abs, -3).result()).result()") == "3"
    assert value(agent, "len(jobs.start(bytes, 50_000_000).result())") == "50000000"


def test_a_command_gives_its_status_and_output(agent):
    value(agent, "done = jobs.start('echo a >&2; echo', 'b; c').result()")
    assert value(agent, "done.returncode, done.stdout") == "(0, 'a\\nb; c\\n')"
    assert value(agent, "jobs.start(['sh', '-c', 'exit 3']).result().returncode") == "3"
    assert value(agent, "jobs.start('pwd', cwd='/').result().stdout") == "'/\\n'"
    assert "No such file" in value(agent, "jobs.start(['no-such-program']).result()")
    flood = value(
        agent, "jobs.start('seq 1500000').result().stdout.split()[::10**9], jobs[5].output()[-8:]"
    )
    assert flood == "(['[earlier'], '1500000\\n')"


@pytest.mark.parametrize("kind", LINUX_KINDS)
def test_cancelling_ends_all_that_it_started(start, kind, workspace, until):
    agent = start(sandbox=require(kind))
    command = (
        "trap '' TERM; setsid sh -c 'echo $$ > pid.new; mv pid.new pid; exec sleep 600' & wait"
    )
    value(agent, f"job = jobs.start({command!r}); hold('pid')")
    assert value(agent, "job.cancel(), job.cancel(), job.done") == "(True, False, True)"
    assert "ProcessLookupError" in run(agent, "os.kill(int(open('pid').read()), 0)").error
    assert "cancelled" in run(agent, "job.result()").error


@pytest.mark.parametrize("kind", LINUX_KINDS)
def test_jobs_and_earlier_servers_outlast_whatever_stops_a_cell(start, kind, workspace, tmp_path):
    agent = start(sandbox=require(kind))
    value(agent, SERVER)
    value(agent, "def work(): hold(); open('made', 'w').close(); return {'n': 7}")
    value(agent, "job = jobs.start(work)")

    def time_out(code):
        agent.change_settings(timeout=0.3)
        assert run(agent, code).status == "timeout"
        agent.change_settings(timeout=None)

    for stop in (
        lambda: time_out("hold('never')"),
        lambda: interrupt(agent, "hold('never')"),
        lambda: interrupt(agent, STUBBORN),
        lambda: run(agent, "os._exit(1)"),
        lambda: agent.session.allowed_paths.allow(tmp_path / "user" / "more", write=True),
    ):
        (tmp_path / "user" / "more").mkdir(exist_ok=True)
        stop()
        assert value(agent, "job.done, urllib.request.urlopen(url).status") == "(False, 200)"
    (workspace / "go").touch()
    assert value(agent, "job.result()") == "{'n': 7}"
    assert (workspace / "made").exists()


@pytest.mark.parametrize("ending", ["hold('never')", STUBBORN])
def test_stopping_a_cell_ends_its_own_processes_but_not_its_job(agent, workspace, ending, until):
    value(agent, "import subprocess")
    started = (
        f"job = jobs.start('sleep 600'); subprocess.Popen({TICKER.format('ticks')!r}, shell=True)"
    )
    for event in agent.eval(f"{started}\nhold('ticks'); print('on')\n{ending}"):
        if isinstance(event, CellOutput):
            agent.cancel()
    grows = "size = os.path.getsize('ticks'); time.sleep(0.3); os.path.getsize('ticks') > size"
    assert value(agent, grows) == "False"
    assert value(agent, "jobs[1].done") == "False"


def test_taking_a_right_away_ends_the_jobs_that_have_it(start, tmp_path, until):
    (folder := tmp_path / "more").mkdir()
    agent = start(allow_write=[folder])
    value(agent, "job = jobs.start(hold)")
    agent.session.allowed_paths.revoke(folder)
    assert "cut short" in run(agent, "job.result()").error


def test_helpers_keys_and_the_gate_work_between_turns(start, workspace, until, server, home):
    def double(n: int) -> int:
        return 2 * n

    server.add("Forty-two.")
    with WebServer() as web:
        agent = start(tools=[double], allow_host=[web.host], **server.options)
        value(agent, "import urllib.request as web")
        agent.session.keys.add("TOKEN", SECRET, [web.host])
        (workspace / "notes").write_text(SECRET)
        value(
            agent,
            f"""def work():
                hold()
                web.urlopen(web.Request({web.url!r}, headers={{"X-Key": os.environ["TOKEN"]}}))
                print(open("notes").read())
                return double(4), llm("What is it?"), recall("nothing like this")
            """,
        )
        value(agent, "job = jobs.start(work)")
        (workspace / "go").touch()
        until(lambda: not agent.jobs.running())
        assert value(agent, "job.result()[:2]") == "(8, 'Forty-two.')"
        assert web.requests[0].headers["X-Key"] == SECRET
    assert value(agent, "job.output().strip() == os.environ['TOKEN']") == "True"
    assert SECRET not in agent.session.transcript.path.read_text()


def test_a_jobs_question_waits_for_someone_to_attend(start, workspace, until):
    with WebServer() as web:
        agent = start(user=(user := ScriptedUser("yes")))
        value(agent, "from urllib.request import urlopen")
        value(agent, f"job = jobs.start(lambda: hold() or urlopen({web.url!r}).status)")
        (workspace / "go").touch()
        until(lambda: agent.session.mailbox.has_calls)
        list(agent.wait(block=False))
        assert len(user.questions) == 1
        assert value(agent, "job.result()") == "200"


def test_a_continued_conversation_has_the_results_and_knows_what_was_cut_short():
    with Agent() as agent:
        value(agent, "first = jobs.start(sorted, 'cab'); first.result()")
        value(
            agent, "second = jobs.start('echo begun; sleep 600')\nwhile not second.output(): pass"
        )
    with Agent(resume=True) as agent:
        notices = [it.text for it in agent.eval("1") if isinstance(it, Notice)]
        assert any("Job 2 (echo begun; sleep 600) was cut short" in it for it in notices)
        assert value(agent, "first.result(), second.done") == "(['a', 'b', 'c'], True)"
        assert value(agent, "second.output(), jobs.start(int).number") == "('begun\\n', 3)"


def test_there_is_a_limit_and_none_in_the_restricted_sandbox(agent, monkeypatch):
    monkeypatch.setattr("agent_repl.agent.jobs.MOST_RUNNING", 2)
    assert "At most 2 jobs" in run(agent, "[jobs.start(hold) for _ in range(3)]").error
    with Agent(sandbox="restricted") as strict:
        assert "runs no jobs" in run(strict, "jobs.start(int)").error


def test_libraries_with_threads_of_their_own_do_not_hang_it(agent, monkeypatch):
    pytest.importorskip("sklearn")
    pytest.importorskip("polars")
    value(
        agent,
        "import numpy, polars, threadpoolctl\nfrom sklearn.cluster import KMeans\n"
        "def fit():\n    with threadpoolctl.threadpool_limits(2):\n"
        "        return KMeans(2, n_init=1).fit(numpy.random.rand(3000, 2)).n_clusters\nfit()",
    )
    assert value(agent, "jobs.start(fit).result(60)") == "2"


@pytest.mark.parametrize("kind", LINUX_KINDS[:2])
def test_a_function_can_use_polars_after_the_kernel_has(start, kind):
    def double(n: int) -> int:
        return 2 * n

    with WebServer() as web:
        agent = start(tools=[double], sandbox=require(kind), allow_host=[web.host])
        value(
            agent,
            "import dataclasses, threading, urllib.request, polars as pl\n"
            "frame = pl.DataFrame({'a': range(10**5)}).sort('a', descending=True)\n"
            "@dataclasses.dataclass\nclass Top:\n    rows: object\n"
            "def top(n):\n"
            f"    print(urllib.request.urlopen({web.url!r}).status)\n"
            "    return Top(frame.sort('a').tail(double(n)))\n"
            "job = jobs.start(top, 1); got = job.result(60)",
        )
    shown = value(agent, "type(got) is Top, got.rows['a'].to_list(), job.output()")
    assert shown == "(True, [99998, 99999], '200\\n')"
    assert "ColumnNotFound" in run(agent, "jobs.start(lambda: frame['b']).result(60)").error
    locked = "jobs.start(lambda lock: frame, threading.Lock())"
    assert "make that value itself" in run(agent, locked).error


def test_jobs_share_no_connection_and_no_place_in_a_file(start, workspace):
    (workspace / "big").write_text("x" * 100_000)
    with WebServer() as site:
        site.routes = {f"/{it}": f"/{it}" for it in range(4)}
        agent = start(allow_host=[site.url])
        value(
            agent,
            f"import requests\nweb, url = requests.Session(), {site.url!r}\n"
            "web.get(url); file = open('big'); file.read(10)\n"
            "def work(n):\n"
            "    return {web.get(f'{url}/{n}', timeout=20).text for _ in range(20)}, "
            "len(file.read())",
        )
        got = value(agent, "[it.result() for it in [jobs.start(work, n) for n in range(4)]]")
        assert got == str([({f"/{n}"}, 99_990) for n in range(4)])
        assert value(agent, "work(0)") == "({'/0'}, 99990)"


@pytest.mark.parametrize("kind", LINUX_KINDS[:2])
def test_it_can_run_a_server_that_a_cell_made(start, kind):
    code = """import http.server as http, urllib.request
site = http.HTTPServer(("127.0.0.1", 0), http.SimpleHTTPRequestHandler)
jobs.start(site.serve_forever)
urllib.request.urlopen(f"http://127.0.0.1:{site.server_port}", timeout=30).status"""
    assert value(start(sandbox=require(kind)), code) == "200"


def test_a_users_own_skill_called_jobs_keeps_working():
    with Agent() as agent:
        value(agent, "def jobs():\n    return ['cook']")
    with Agent() as later:
        assert value(later, "jobs()") == "['cook']"
        assert value(later, "import builtins; builtins.jobs.start(sum, [1, 2]).result()") == "3"


def test_files_that_it_leaves_open_get_what_it_wrote_once(agent, workspace):
    code = """def work():
    global own
    own = open("own", "w"); own.write("data"); shared.write("b")
with open("shared", "w") as shared:
    shared.write("a")
    jobs.start(work).result()"""
    value(agent, code)
    assert (workspace / "own").read_text() == "data"
    assert sorted((workspace / "shared").read_text()) == ["a", "b"]


@pytest.mark.parametrize("module", ["random", "numpy.random"])
def test_each_has_its_own_random_numbers_which_follow_from_the_seed(agent, module):
    code = "chance.seed(0); [jobs.start(chance.random).result() for _ in range(3)]"
    first, again = (value(agent, f"import {module} as chance; {code}") for _ in range(2))
    assert first == again and len(set(first[1:-1].split(", "))) == 3


def test_what_could_never_start_is_refused_at_once(agent):
    assert "must be strings" in run(agent, "jobs.start('echo', env={'N': 1})").error
    assert not agent.jobs.all()


def test_a_routine_runs_none():
    with Agent(sealed=True) as agent:
        assert "A routine runs no jobs" in run(agent, "jobs.start('echo')").error
        assert not agent.jobs.all()
