"""A later conversation reads a skill, changes it and tries it, and the skill is mended in place."""

AVG = (
    "import statistics as st\nSCALE = 2\nSEEN = []\n"
    "def _scaled(x): return x * SCALE\n"
    "def avg(xs):\n    SEEN.append(xs)\n    return _scaled(st.mean(xs))\n"
    "def report(xs): return f'{avg(xs)} after {len(SEEN)}'"
)
MEDIAN = "def avg(xs):\n    SEEN.append(xs)\n    return _scaled(st.median(xs))"


def test_it_keeps_its_imports_and_data(start):
    maker = start()
    maker(AVG, "avg([1])")
    later = start()
    assert later(f"skills.source('avg')\n{MEDIAN}\nreport([1, 2, 9])") == "'4 after 2'"
    assert start()("report([1, 2, 9])") == "'4 after 3'"
    assert maker.restart()("report([1, 2, 9])") == "'4 after 4'"
    assert later.restart()("avg([3])") == "6"
    assert start().run("print(skills.source('avg'))").output == (
        "import statistics as st\n# SEEN is kept as it last was, from: SEEN = []\nSCALE = 2\n\n"
        f"def _scaled(x): return x * SCALE\n\n{MEDIAN}\n"
    )


def test_it_gets_what_the_mending_cell_binds(start):
    start()(AVG)
    later = start()
    later("SEEN = 'unrelated'\nskills.source('avg')")
    later(
        "import math\nSTEP = 5\ndef avg(xs): return _up(st.mean(xs)), len(SEEN)\n"
        "def _up(x): return math.ceil(x / STEP)"
    )
    assert later("avg([6])") == start()("avg([6])") == "(2, 0)"


def test_a_private_helper_and_a_constant_can_be_mended(start):
    start()(AVG)
    start()("skills.source('avg')", "SCALE = 10\ndef _scaled(x): return x * SCALE + st.mean([1])")
    assert start()("avg([1])") == "11"


def test_callers_follow_within_the_cell(start):
    start()("def rate(): return 1\ndef total(n): return n * rate()")
    later = start()
    later("total(1), skills.source('rate')")
    assert later("rate = lambda: 2; total(10)") == "20"
    assert later("import functools\nrate = functools.partial(int, '3'); total(10)") == "30"
    assert start()("total(10)") == "30"


def test_a_global_that_it_rebinds_is_still_the_skills(start):
    start()("N = 0\ndef tick():\n    global N\n    N += 1\ndef count(): return N", "tick()")
    later = start()
    later("tick()", "def tick():\n    global N\n    N += 10")
    assert later("tick(), count()") == "(None, 12)"


def test_a_skill_that_did_not_come_back_can_be_defined_anew(start, workspace):
    (workspace / "n.txt").write_text("1")
    start()(
        "N = int(open('n.txt').read())\nN += 1\nBY = 3\ndef n(): return N * BY\n"
        "def outer(): return n()"
    )
    (workspace / "n.txt").write_text("5")
    later = start()
    assert "n was not restored" in later.notes("n()")
    assert later("def n(): return int(open('n.txt').read()) * BY\nouter()") == "15"
    assert start()("outer()") == "15"


def test_what_cannot_come_back_is_said_when_it_is_made(start):
    chat = start()
    assert chat.notes("import subprocess\nshell = subprocess.Popen(['cat'], stdin=-1)") == ""
    note = chat.notes("def pid(): return shell.pid")
    assert note.startswith(
        "After a restart, pid cannot come back: shell cannot be stored, and was made by code "
        "that starts a process. Have a function"
    )
    assert chat.notes("pid()") == ""
    chat("shell = None\ndef fine(): return shell")
    assert "pid, fine cannot come back" in chat.notes("shell = subprocess.Popen(['cat'], stdin=-1)")


def test_examples_are_run_when_a_module_has_changed(start, workspace):
    (workspace / "tax.py").write_text("def rate(): return 1")
    start()("import tax\ndef owed(n): return n * tax.rate()", "owed(5)")
    assert start().notes("owed") == ""
    (workspace / "tax.py").write_text("def rate(): return 2")
    assert (
        "owed gives other results since tax.py changed:\nowed(5): was 5, now 10"
        in start().notes("owed")
    )


def test_the_model_is_told_that_a_mended_skill_has_its_own_globals(start):
    start()("LIMIT = 1\ndef limit(): return LIMIT")
    later = start()
    later("limit()", "LIMIT = 5\ndef limit(): return LIMIT + 0")
    assert "keeps its own LIMIT" in later.notes("LIMIT = 6")
    assert later("limit()") == "5"
    later("LIMIT = 7\ndef limit(): return LIMIT")
    assert "keeps its own" not in later.notes("LIMIT = 8\ndef limit(): return LIMIT")
    assert later("limit()") == "8"


def test_examples_run_in_a_kernel_with_over_a_thousand_open_files(start):
    agent = start()
    agent(
        "import resource as r\nr.setrlimit(r.RLIMIT_NOFILE, r.getrlimit(r.RLIMIT_NOFILE)[1:] * 2)"
    )
    agent("def rate(n): return n", "rate(5)", "import os\n_held = [os.dup(0) for _ in range(1100)]")
    assert "rate(5): was 5, now 10" in agent.notes("def rate(n): return 2 * n")
