"""State that no look finds is reported by a skill's last call, with no false alarms."""

import re

import pytest
from support.sandboxes import require

from agent_repl.attachments import Attachment

ALARM = "gives other results than before the restart"
TABLE = "con.sql('from t').fetchall()[0][0]"
SHELF = """
def count(n, _total=[0]): _total[0] += n; return _total[0]
class Disk:
    files = {}
    def put(self, name): self.files[name] = 1
class LockedDisk(Disk):
    def __init__(self): self.lock = __import__('threading').Lock()
class Watched:
    def __init__(self): self.watchers = []
    def __getstate__(self): return {"watchers": []}
    def watch(self, function): self.watchers.append(function)
    def tell(self, news): return [it(news) for it in self.watchers]
"""
CLIENT = """import boto3
s3 = boto3.client("s3", endpoint_url="http://127.0.0.1:9", region_name="eu-west-1",
                  aws_access_key_id="a", aws_secret_access_key="b")
def region(): return s3.meta.region_name"""


@pytest.mark.parametrize("is_new", [False, True])
@pytest.mark.parametrize(
    ("library", "one"),
    [
        ("math", "1"),
        ("polars as pl", "pl.DataFrame({'a': [1, 0]}).lazy().sum().collect().item()"),
        ("duckdb; con = duckdb.connect()", "con.sql('select 1').fetchall()[0][0]"),
        ("duckdb; con = duckdb.connect(); con.sql('create table t as select 1')", TABLE),
    ],
)
def test_state_that_no_look_finds_is_reported_once(start, package, library, one, is_new):
    chat = start()
    chat(package, f"import {library}", f"def hits(n): return shelf.count(n) * {one}")
    chat("def hit(): return shelf.count(1)", "hit()", "hits(0)", "hits(0)")
    chat = start() if is_new else chat.restart()
    notes = chat.notes("hits(0)")
    assert f"hits {ALARM}" in notes
    assert "hits(0): was 1, now 0" in notes
    assert ALARM not in chat.restart().notes("hits(0)")


def test_a_check_in_the_kernel_leaves_a_package_that_is_in_use_alone(start, package):
    skill = "def ticket(): return pl.Series([shelf.count(1)]).sum()"
    start()(package, "import polars as pl", skill, "ticket()")
    assert start()(package, "shelf.count(10)", "ticket()") == "11"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (["f(1)", "RATE = 3"], "f(2)"),
        (["f(1)\nRATE = 3"], "f(2)"),
        (["f(1)", "np.set_printoptions(precision=2)"], "f(2)"),
        (["f(1)"], "RATE = 3\nf(2)"),
        (["f(1)"], "np.set_printoptions(precision=2)\nf(2)"),
        (["first(1)"], "first(2)"),
        (["there()", "open('flag', 'w').close()"], "there()"),
    ],
)
def test_a_result_that_has_rightly_changed_raises_no_alarm(start, before, after):
    chat = start()
    chat(
        "import os, numpy as np\nRATE, SEEN = 2, set()\n"
        "def f(x): return str(np.array([x * RATE / 7]))\n"
        "def first(x): new = x not in SEEN; SEEN.add(x); return bool(np.all(new))\n"
        "def there(): return bool(np.all(os.path.exists('flag')))\n"
        "str(np.array([0.5]))",
        *before,
    )
    result = chat.restart().run(after)
    assert (result.status, ALARM in result.text()) == ("ok", False)


def test_a_client_takes_no_origin_from_statements_that_do_not_use_it(start, workspace):
    (workspace / "notes.txt").write_text("1")
    start()(CLIENT, "text = open('notes.txt').read()")
    (workspace / "notes.txt").write_text("22")
    assert start()("region()") == "'eu-west-1'"


@pytest.mark.parametrize("kind", ["Disk", "LockedDisk"])
def test_what_a_librarys_class_holds_comes_back(start, package, kind):
    chat = start()
    chat(CLIENT, package, f"disk = shelf.{kind}()", "disk.put('a')")
    assert chat.restart()("disk.files") == "{'a': 1}"


@pytest.mark.parametrize("given", ["lambda n: n * 2", "double"])
def test_a_callback_that_a_pickle_drops_comes_back(start, package, given):
    chat = start()
    chat(package, "it = shelf.Watched()\ndef double(n): return n * 2", f"it.watch({given})")
    assert chat.restart()("it.tell(4)") == "[8]"


@pytest.mark.parametrize(
    "key",
    [
        "fernet.Fernet(fernet.Fernet.generate_key())",
        "ed25519.Ed25519PrivateKey.generate()",
        "ec.generate_private_key(ec.SECP256R1())",
    ],
)
def test_a_generated_key_does_not_come_back_as_another(start, key):
    chat = start()
    chat("from cryptography import fernet")
    chat("from cryptography.hazmat.primitives.asymmetric import ec, ed25519")
    assert "may not come back" in chat.notes(f"key = {key}\ndef signer(): return key")
    assert "signer was not restored: key drew on" in start().notes("signer()")


def test_a_skill_that_names_a_path_in_tmp_is_told_of(start):
    chat = start(sandbox=require("bubblewrap"))
    chat("def keep(text): return open('/tmp/kept.txt', 'a').write(text)", "keep('a')")
    assert "restored code uses /tmp/kept.txt" in chat.restart().notes("keep('b')")
    assert "/tmp" not in chat.notes("keep('c')")


def test_data_is_read_anew_after_a_shell_command_changes_its_file(start, workspace):
    (workspace / "rate.txt").write_text("1")
    chat = start()
    chat("RATE = int(open('rate.txt').read())\ndef rate(): return RATE", "!echo 7 > rate.txt")
    assert chat.restart()("rate()") == "7"


def test_data_from_an_attached_file_outlives_its_conversation(start, server, tmp_path):
    (outside := tmp_path / "rates.bin").write_bytes(b"\0\xff\7")
    server.add("Seen.")
    chat = start(**server.options)
    list(chat.agent.turn("Look.", [Attachment.read(outside)]))
    path = re.findall(r"/[\w/.-]*rates\.bin", str(server.requests[-1].body))[-1]
    chat(f"RAW = open({path!r}, 'rb').read()\ndef rate(): return RAW[-1]")
    chat(f"def size(): return len(open({path!r}, 'rb').read())")
    assert chat.restart()("rate(), size()") == "(7, 3)"
    assert start()("rate(), size()") == "(7, 3)"
