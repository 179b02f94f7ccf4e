"""Objects come back right whatever their library does with them. `SHELF` stands for many."""

import pytest

SHELF = """
import ctypes, threading, time
SCHEMAS = {}
class Registering(type):
    def __init__(cls, name, *rest):
        super().__init__(name, *rest)
        SCHEMAS[name] = cls
        cls.states = {name: it for name, it in vars(cls).items() if isinstance(it, State)}
class State: pass
class Schema(metaclass=Registering):
    def nested(self): return SCHEMAS[self.inner].__name__
class Table:
    def __init__(self, rows): self.rows = rows
    def __len__(self): return len(self.rows)
class Database:
    def __init__(self): self.tables = {}
    def table(self, name): return self.tables.setdefault(name, Table([]))
    def close(self): pass
    def __exit__(self, *error): pass
class Tree:
    def __init__(self, name, *parts): self.name, self.parts = name, list(parts)
    def flat(self): return self.name, *(it.flat() for it in self.parts)
    def __reduce__(self): return grow, (self.flat(),)
def grow(flat): return Tree(flat[0], *map(grow, flat[1:]))
class Lazy(Database):
    tags = property(lambda self: self.tables.setdefault("tags", []), lambda self, it: None)
class Address(ctypes.c_void_p): pass
class Text:
    def __init__(self, text): self._at = Address(_keep(ctypes.create_string_buffer(text)))
    def read(self): return ctypes.string_at(self._at)
_kept = []
def _keep(buffer): _kept.append(buffer); return ctypes.addressof(buffer)
class Breaker(Database):
    failures = 0
    def call(self): self.failures += 1; return self.failures < 2
class Graph:
    def __init__(self): self.names = ["a"]
    def vertices(self): return Vertices(self.names)
class Vertices(__import__("itertools").cycle):
    def __reduce__(self): raise TypeError
class World: pass
class Ant:
    _counts = {}
    def __init__(self, world): self.number = self._counts[world] = self._counts.get(world, 0) + 1
class Frozen:
    def __exit__(self, *error): pass
    def start(self): time.time_ns = time.perf_counter = lambda: 10**9
"""
CASES = {
    "a class that is named in a string": (
        "class Author(shelf.Schema): pass\nclass Book(shelf.Schema): inner = 'Author'",
        "Book().nested()",
        "'Author'",
    ),
    "a table that a metaclass builds": (
        "class Light(shelf.Schema): red = shelf.State()",
        "Light.states['red'] is Light.red",
        "True",
    ),
    "a handle that a replayed object gives out": (
        "db = shelf.Database()\ntodo = db.table('todo')\n---\ntodo.rows.append(1)",
        "len(db.table('todo'))",
        "1",
    ),
    "a part of what pickles as a flat copy": (
        "tree = shelf.grow(['a', 'b'])\nleaf = tree.parts[0]\n---\nleaf.name = 'c'",
        "tree.flat()",
        "('a', ('c',))",
    ),
    "an older object put into that": (
        "leaf = shelf.Tree('b')\ntree = shelf.Tree('a', leaf)\n---\nleaf.name = 'c'",
        "tree.flat()",
        "('a', ('c',))",
    ),
    "a native handle on data": (
        "graph = shelf.Graph()\nvertices = graph.vertices()\n---\ngraph.names[0] = 'b'",
        "next(vertices)",
        "'b'",
    ),
    "a property that changes its object": ("it = shelf.Lazy()", "it.tables", "{}"),
    "an address in native memory": ("text = shelf.Text(b'abc')", "text.read()", "b'abc'"),
    "an array on another object's memory": (
        "import array, numpy\nraw = array.array('i', [1, 2])\n"
        "view = numpy.frombuffer(raw, 'i', offset=4)\n---\nraw[1] = 7",
        "view.tolist()",
        "[7]",
    ),
    "a class's table with a row for each object": (
        "world = shelf.World()\nants = [shelf.Ant(world)]\nants.append(shelf.Ant(world))\n"
        "world.ants = ants",
        "shelf.Ant(world).number",
        "3",
    ),
    "a frozen clock": (
        "db = shelf.Database()\nfrozen = shelf.Frozen()\nfrozen.start()\ndb.tables['a'] = 1",
        "db.tables, __import__('time').time_ns()",
        "({'a': 1}, 1000000000)",
    ),
    "a call that changes a replayed object": (
        "breaker = shelf.Breaker()\ndef attempt(): return breaker.call()\nattempt()",
        "attempt()",
        "False",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_it_comes_back_with_no_warning(start, package, case):
    program, question, answer = CASES[case]
    chat = start()
    chat(package)
    for cell in program.split("\n---\n"):
        chat.restart()(cell)
    result = chat.restart().run(question)
    assert result.value == answer, result.text()
    assert all(it.startswith("Restored data") and ";" not in it for it in result.notes)
