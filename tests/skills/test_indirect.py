"""Set-up counts however code reaches its setter, and whichever package it changes."""

import pytest

SHELF = """
_state = {}
_hidden = lambda: globals()["_" + "state"]
def set_level(value): _hidden()["level"] = value
def set_colour(value): _hidden()["colour"] = value
def set_option(name, value): _state[name] = value
def setRNGSeed(value): _hidden()["seed"] = value
def level(): return _hidden().get("level")
def colour(): return _hidden().get("colour")
def set_marks(rows, mark): rows.append(mark)
def child(rows, tag): return Chart([])
class Chart:
    def __init__(self, traces): self._traces = traces
    def __reduce__(self): return Chart, ([{"y": str(it["y"])} for it in self._traces],)
"""
# Like Shapely, it keeps a geometry's precision out of its pickle.
SHAPELY = """
import numpy as np
class Geometry:
    __slots__ = ("x", "grid", "srid")
    def __init__(self, x, grid=0.0, srid=0): self.x, self.grid, self.srid = x, grid, srid
    def __reduce__(self): return from_wkb, (to_wkb(self, True),)
def to_wkb(it, include_srid): return it.x, it.srid
def from_wkb(wkb): return Geometry(wkb[0], 0.0, wkb[1])
def get_precision(it): return it.grid
def set_precision(it, grid, mode=""): return Geometry(round(it.x / grid) * grid, grid)
def get_srid(it): return it.srid
def set_srid(it, srid): return Geometry(it.x, it.grid, srid)
def get_coordinates(it): return np.array([it.x])
"""
WORK = "open('log', 'a').write('x')"
CHAIN = "\n".join(f"def f{n}(): f{n + 1}()" for n in range(60))
# Each has what is defined first, and then an expression that sets the level to 3.
ROUTES = {
    "an alias": ("choose = shelf.set_level", "choose(3)"),
    "an import under another name": ("from shelf import set_level as choose", "choose(3)"),
    "a local alias": ("def go():\n    choose = shelf.set_level\n    choose(3)", "go()"),
    "a table of setters": ("SET = {'level': shelf.set_level}", "SET['level'](3)"),
    "a table of functions": ("def _a(): shelf.set_level(3)\nMODES = {'a': _a}", "MODES['a']()"),
    "a list of steps": (
        "def _a(): shelf.set_level(3)\nSTEPS = [_a]\ndef go():\n    for it in STEPS: it()",
        "go()",
    ),
    "a table in a module": ("import tools", "tools.MODES['a']()"),
    "a partial": ("import functools\ngo = functools.partial(shelf.set_level, 3)", "go()"),
    "a lambda": ("go = lambda: shelf.set_level(3)", "go()"),
    "an inner function": ("def go():\n    def inner(): shelf.set_level(3)\n    inner()", "go()"),
    "a special method": ("class Go:\n    def __call__(self): shelf.set_level(3)", "Go()()"),
    "map": ("pass", "[*map(shelf.set_level, [3])]"),
    "getattr": ("name = 'level'", "getattr(shelf, f'set_{name}')(3)"),
    "a module as an argument": ("def go(library): library.set_level(3)", "go(shelf)"),
    "a module as an attribute": (
        "class Tool:\n    def go(self): self.library.set_level(3)\n"
        "tool = Tool()\ntool.library = shelf",
        "tool.go()",
    ),
    "an option's name in a local variable": (
        "def go(**options):\n    for k, v in options.items(): shelf.set_option(k, v)",
        "go(level=3)",
    ),
    "a long chain of calls": (f"{CHAIN}\ndef f60(): shelf.set_level(3)", "f0()"),
}


@pytest.fixture
def install(workspace, package):
    def install(name, source):
        (workspace / "site-packages" / f"{name}.py").write_text(source)

    return install


@pytest.mark.parametrize("route", ROUTES)
def test_a_setter_among_work_is_told_of(start, package, workspace, route):
    (workspace / "tools.py").write_text(
        "import shelf\ndef _a(): shelf.set_level(3)\nMODES = {'a': _a}"
    )
    definitions, call = ROUTES[route]
    chat = start()
    chat(package, definitions, f"done = {call}, {WORK}")
    assert "was not repeated" in chat.restart().notes("shelf.level()")
    assert (workspace / "log").read_text() == "x"


@pytest.mark.parametrize(
    "route", ["an alias", "a table of setters", "a table of functions", "a partial", "getattr"]
)
def test_a_setter_alone_comes_back(start, package, route):
    chat = start()
    chat(package, *ROUTES[route])
    assert chat.restart()("shelf.level()") == "3"


def test_setattr_on_a_library_comes_back(start, package):
    chat = start()
    chat(package, "for k, v in {'WIDTH': 3}.items(): setattr(shelf, k, v)")
    assert chat.restart()("shelf.WIDTH") == "3"


def test_a_call_that_takes_another_branch_does_not_replace_the_first(start, package):
    chat = start()
    chat(package, "def go(n):\n    if n: shelf.set_level(3)\n    else: shelf.set_colour(4)")
    chat("n = 1", "done = go(n)", "n = 0", "done = go(n)")
    assert chat.restart()("shelf.level(), shelf.colour()") == "(3, 4)"


def test_work_on_data_is_no_order(start, package):
    chat = start()
    chat(
        package,
        "class Job:\n    def tune(self): shelf.set_level(3)\n"
        "    def go(self, rows):\n        shelf.set_marks(rows, 1)\n"
        f"        shelf.child(rows, 'a').text = 'b'\n        return {WORK}",
        "done = Job().go([])",
    )
    assert chat.restart().notes("shelf.level()") == ""


def test_a_seed_is_told_of_however_it_is_spelled(start, package):
    chat = start()
    chat(package, "shelf.setRNGSeed(3)")
    assert "may start from its first number" in chat.restart().notes("shelf.level()")


@pytest.mark.parametrize("call", ["theme.set_theme()", "theme.apply()", "old = theme.setTheme()"])
def test_set_up_comes_back_with_the_package_that_it_changes(
    start, package, install, tmp_path, call
):
    install(
        "theme",
        "import shelf\ndef set_theme(): shelf.set_level(3)\n"
        "def apply():\n    from shelf import set_level\n    set_level(3)\n"
        "def setTheme(): set_theme(); return 1",
    )
    chat = start()
    chat(package, "import theme", call, "def level(): return shelf.level()")
    assert chat.restart()("shelf.level()") == "3"
    assert start()("level()") == "3"
    (other := tmp_path / "other").mkdir()
    elsewhere = start(workspace=other, allow_read=[str(chat.session.settings.workspace)])
    elsewhere(package)
    assert "was not repeated" in elsewhere.notes("level()")


def test_a_patch_that_did_work_is_told_of_with_the_package_that_it_patched(start, package, install):
    install("cache", f"import shelf\ndef install_cache(): shelf.level = str; {WORK}")
    chat = start()
    chat(package, "import cache", "cache.install_cache()")
    assert "relies on:\ncache.install_cache()" in chat.restart().notes("shelf.level()")


def test_a_package_that_was_only_imported_comes_back_with_the_one_it_adds_to(
    start, package, install
):
    install("extra", "import shelf\nshelf.set_level(3)")
    install("user", "import shelf\ndef one(): return 1")
    chat = start()
    chat(package, "import extra, user", "def one(): return user.one()")
    chat("def level(): return shelf.level()")
    result = chat.restart().run("shelf.level(), 'user' in sys.modules")
    assert (result.value, result.notes) == ("(3, False)", [])
    assert start()("level()") == "3"


def test_arrays_that_a_librarys_pickle_turns_into_text_are_put_back(start, package):
    chat = start()
    chat(package, "import numpy as np\nchart = shelf.Chart([{'y': np.arange(2)}])")
    assert chat.restart()("chart._traces") == "[{'y': array([0, 1])}]"


def test_a_geometry_keeps_its_precision(start, package, install):
    install("shapely", SHAPELY)
    chat = start()
    chat(package, "import shapely as s\nit = s.set_srid(s.set_precision(s.Geometry(1.2), 0.5), 7)")
    chat("odd = s.Geometry(1.2, 0.5)")
    assert chat.restart()("it.x, it.grid, it.srid") == "(1.0, 0.5, 7)"
    result = chat.run("odd.x")
    assert result.value == "1.2" or "odd was not restored" in result.text()


def test_a_view_stays_read_only(start):
    chat = start()
    chat("import numpy as np\nrow = np.arange(3)\nrows = np.broadcast_to(row, (2, 3))")
    assert chat.restart()("rows.flags.writeable, row.flags.writeable") == "(False, True)"


def test_a_link_to_an_object_in_a_collection_is_told_of(start, package):
    chat = start()
    chat("import numpy as np, pandas as pd\nraw, views = np.zeros(2), {}")
    chat("views['a'] = pd.Series(raw[:], copy=False)")
    assert "raw shared data with views" in chat.restart().notes("raw[1] = 2")
