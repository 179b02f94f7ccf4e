"""Each case runs in a kernel that is restarted, and in plain Python that is not."""

import sys
from textwrap import dedent

import pytest

# Cells are separated by `---`. The last is an expression, asked after each restart.
CASES = {
    "decorator": """
        def plus_one(f):
            def wrapper(*args):
                return f(*args) + 1
            return wrapper
        @plus_one
        def five(): return 5
        ---
        five()""",
    "class, enum and dataclass": """
        from dataclasses import dataclass, field, asdict
        from enum import Enum, Flag, auto
        class Colour(Enum):
            RED = auto()
            GREEN = auto()
            def shout(self): return self.name + "!"
        class Mode(Flag):
            A = 1
            B = 2
        @dataclass(order=True)
        class Point:
            x: int = 1
            colour: Colour = Colour.RED
            tags: list[str] = field(default_factory=lambda: ["new"])
        ORIGIN, BOTH = Point(0, Colour.GREEN), Mode.A | Mode.B
        def origin(): return ORIGIN, BOTH, asdict(Point()), ORIGIN.colour is Colour.GREEN
        ---
        origin(), Point() < Point(2), isinstance(origin()[0], Point), Colour(2).shout()""",
    "data filled later": """
        RATES = {}
        def rate(code): return RATES[code]
        ---
        RATES["EUR"] = 1.1
        ---
        rate("EUR")""",
    "exact types": r"""
        import collections as c, datetime, decimal, fractions, pathlib, re, uuid, array, types
        DATA = [1, 1.0, True, None, -0.0, float("nan"), float("inf"), 10**30, 2j,
                b"\xff\0", "é\ud800", ..., 1e16, 5e-324,
                (1,), {1: 2, (3,): 4}, {5}, frozenset([6]), bytearray(b"a"), range(3), slice(1),
                c.Counter("aab"), c.OrderedDict(a=1), c.deque([1], 3), c.defaultdict(list, a=[1]),
                datetime.datetime(2020, 1, 2, tzinfo=datetime.UTC), decimal.Decimal("1.10"), int,
                fractions.Fraction(1, 3), pathlib.Path("a/b"), re.compile("a+", re.I), len,
                uuid.UUID(int=5), array.array("d", [1]), types.SimpleNamespace(a=1), str.upper,
                types.MappingProxyType({"a": 1}), ValueError("x"), {"part": 0, "id": 1}]
        def data(): return DATA
        ---
        data()""",
    "shared and cyclic": """
        shared = [0]
        A, B = {"list": shared}, (shared, shared)
        A["self"] = A
        def put(): A["list"].append(len(B[0]))
        def get(): return B, B[0] is B[1], A["self"] is A
        ---
        del shared
        ---
        put(), get()""",
    "changed through an alias": """
        ITEMS = [[1]]
        def items(): return ITEMS
        ---
        box = {"inner": [ITEMS[0]]}
        ---
        box["inner"][0].append(2)
        ---
        items()""",
    "closures": """
        def counter():
            n = 0
            def up():
                nonlocal n
                n += 1
                return n
            return up, lambda: n
        up, peek = counter()
        adders = [lambda x, i=i: x + i for i in range(3)]
        def add_all(x): return [add(x) for add in adders]
        a, b = lambda: "a", lambda: "b"
        ---
        up(); up()
        ---
        up(), peek(), add_all(1), a(), b()""",
    "partial and alias of an old version": """
        from functools import partial
        def scale(x, by): return x * by
        double, old, binary = partial(scale, by=2), scale, partial(int, base=2)
        ---
        def scale(x, by): return 0
        ---
        double(4), old(1, 3), scale(1, 3), binary("11")""",
    "attributes and defaults": """
        LIMIT = 3
        def log(x, seen=[], *, limit=LIMIT):
            log.calls += 1
            seen.append(x)
            return seen, limit, log.calls
        log.calls = 0
        ---
        LIMIT = 9
        log("a")
        ---
        log("b")""",
    "global counter": """
        def tick():
            global COUNT
            try:
                COUNT += 1
            except NameError:
                COUNT = 1
            return COUNT
        ---
        tick()
        ---
        tick()""",
    "caches": """
        import functools
        RUNS = []
        @functools.lru_cache(maxsize=2, typed=True)
        def small(x, y=0):
            RUNS.append(x)
            return len(RUNS)
        @functools.cache
        def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2) + 0 * small(n, y=1)
        ---
        fib(10), small(1), small(2.0, y=3)
        ---
        fib(10), small(1), small(2.0, y=3), small(1), small.__name__, len(RUNS)""",
    "library decorators": """
        from contextlib import contextmanager
        from functools import singledispatch, cached_property, total_ordering
        @singledispatch
        def kind(x): return "other"
        @kind.register
        def _(x: int): return "int"
        @contextmanager
        def tag(name): yield f"<{name}>"
        def tagged():
            with tag("b") as text: return text
        @total_ordering
        class Box:
            def __lt__(self, other): return True
            @cached_property
            def size(self): return 4
        ---
        kind(1), kind(""), tagged(), Box().size, Box() >= Box()""",
    "registries": """
        import itertools
        HANDLERS, ORDER, IDS = {}, [], itertools.count()
        def handles(name):
            def register(thing):
                assert name not in HANDLERS
                HANDLERS[name] = thing
                ORDER.append((name, next(IDS)))
                return thing
            return register
        def dispatch(name): return HANDLERS[name]()
        ---
        @handles("a")
        def _a(): return "A"
        ---
        @handles("b")
        class B:
            def __repr__(self): return "B"
        ---
        dispatch("a"), dispatch("b"), handles("x")(int), HANDLERS.pop("x"), ORDER""",
    "class hierarchy": """
        import abc
        class Shape(abc.ABC):
            kinds, made = [], 0
            def __init_subclass__(cls): Shape.kinds.append(cls.__name__)
            def __init__(self): Shape.made += 1
            @abc.abstractmethod
            def area(self): ...
            @classmethod
            def all(cls): return [kind.__name__ for kind in Shape.__subclasses__()]
            @property
            def twice(self): return 2 * self.area()
            @staticmethod
            def unit(): return "m"
        ---
        class Square(Shape):
            class Style:
                width = 1
            def __init__(self, side):
                super().__init__()
                self.__side = side
            def area(self): return self.__side ** 2
        class Dot(Shape):
            def area(self): return 0
        ---
        Square.Style.width = 5
        Square.extra = lambda self: "patched"
        ---
        (Square(3).twice, Shape.all(), Shape.kinds, Shape.made, Square.Style.width,
         Square(1).extra(), Square.unit())""",
    "a base that is redefined": """
        class Base:
            def who(self): return "old"
        class Child(Base): pass
        ---
        class Base:
            def who(self): return "new"
        ---
        Child().who(), Base().who(), issubclass(Child, Base)""",
    "instances": """
        class Node:
            __slots__ = ("value", "next")
            def __init__(self, value, next): self.value, self.next = value, next
        class Bag(dict):
            def __init__(self, owner): self.owner = owner
            def __setitem__(self, key, value): super().__setitem__(key, value + 1)
            def size(self): return len(self)
        head = None
        for i in range(1500): head = Node(i, head)
        bag = Bag("me")
        bag["a"] = 1
        size = bag.size
        def total():
            node, sum = head, 0
            while node: sum, node = sum + node.value, node.next
            return sum, bag, bag.owner
        ---
        total(), size()""",
    "made classes": """
        from __future__ import annotations
        from collections import namedtuple
        from dataclasses import dataclass
        from typing import ClassVar, Generic, NamedTuple, Optional, TypedDict, TypeVar
        T = TypeVar("T")
        Pair = namedtuple("Pair", "a b")
        class Row(NamedTuple):
            n: int = 4
        class Options(TypedDict):
            deep: bool
        @dataclass(frozen=True)
        class Stack(Generic[T]):
            limit: ClassVar[int] = 3
            top: Optional[T] = None
        def make(n):
            class Sized:
                def size(self): return n
            return Sized
        Three = make(3)
        def singleton(cls):
            one = cls()
            return lambda: one
        @singleton
        class Config:
            level = 2
        KEPT = Pair(1, Row()), Stack(5)
        def kept(x: Optional[int] = None): return KEPT
        ---
        kept(), Stack[int](1), Three().size(), Options(deep=True), Config().level""",
    "async": """
        import asyncio
        async def slow(x):
            await asyncio.sleep(0)
            return x + 1
        ---
        await slow(1)""",
    "under if and try": '''
        try:
            import no_such_module as codec
        except ImportError:
            import json as codec
            def dump(x):
                return codec.dumps(x) + """
            tail"""
        if len("a") == 2:
            class Which:
                name = "first"
        else:
            class Which:
                name = """second
                """
        ---
        dump([1]), Which.name''',
    "helpers defined later, and imports": """
        import xml.etree.ElementTree
        from os.path import join as glue
        from math import *
        ---
        def outer(): return _inner(), xml.etree.ElementTree.fromstring("<a/>").tag
        ---
        def _inner(): return glue("a", "b"), floor(pi)
        ---
        outer()""",
    "names in strings": """
        def cmd_hello(): return "hello"
        FACTOR, RATE_EUR = 3, 1.1
        def by_name(name): return globals()["cmd_" + name](), globals().get("RATE_" + "eur".upper())
        def calc(text): return eval(text + " * FACTOR")
        ---
        by_name("hello"), calc("2"), eval("cmd_hello()")""",
    "a look at the namespace": """
        def there(): pass
        ---
        [name for name in dir() if name.startswith("the")]""",
    "a built-in's name": """
        def filter(x): return "mine"
        def use(): return filter(1), max(1, 2)
        ---
        max = min
        ---
        use()""",
    "stateful library objects": """
        import io, random, sqlite3, threading, queue
        rng, lock, text, jobs = random.Random(4), threading.Lock(), io.StringIO(), queue.Queue()
        db = sqlite3.connect(":memory:")
        db.execute("CREATE TABLE t (x)")
        def step():
            with lock:
                text.write("x")
                jobs.put(1)
                db.execute("INSERT INTO t VALUES (?)", [rng.randrange(100)])
            return db.execute("SELECT * FROM t").fetchall(), text.getvalue(), jobs.qsize()
        ---
        step()
        ---
        step()""",
    "objects that pickle would spoil": """
        import argparse, requests
        class Odd(Exception):
            def __init__(self, a, b): super().__init__(f"{a}-{b}")
        class Shy:
            def __getstate__(self): return {}
        class Two(set):
            def __init__(self, a, b): super().__init__([a, b])
        shy, session, parser, table = Shy(), requests.Session(), argparse.ArgumentParser(), {}
        shy.kept, session.base, odd, two, keys = 1, "url", Odd(1, 2), Two(1, 2), table.keys()
        def look():
            table[len(table)] = 1
            return shy.kept, session.base, odd, two, keys, parser.parse_args([])
        ---
        look()""",
    "a class made with things that have changed since": """
        def numbering():
            n = 0
            def number(cls):
                nonlocal n
                n += 1
                cls.number = n
                return cls
            return number
        numbered, N = numbering(), 1
        def current(): return N
        @numbered
        class A:
            sizes = [i * N for i in range(2)]
            def first(self, n=current()): return n
        N = 5
        ---
        A.number, A.sizes, A().first(), numbered(type("B", (), {})).number""",
    "settings of the process": """
        import os
        from decimal import Decimal, getcontext
        os.environ["SKILL_MODE"] = "fast"
        def mode(): return os.getenv("SKILL_MODE"), os.getenv("SKILL_SIZE"), Decimal(1) / 3
        ---
        getcontext().prec = 5
        os.environ["SKILL_SIZE"] = "9"
        ---
        mode()""",
    "arrays that share memory": """
        import numpy as np
        grid = np.zeros((2, 2))
        column = grid[:, 1]
        def bump():
            column[:] += 1
            return grid
        ---
        bump()""",
    "a library's models": """
        from __future__ import annotations
        from pydantic import BaseModel, Field, field_validator
        class Address(BaseModel):
            town: str = "Bern"
        class User(BaseModel):
            name: str = Field(min_length=1)
            home: Address | None = None
            @field_validator("name")
            @classmethod
            def titled(cls, name): return name.title()
        ADMIN = User(name="ann", home={})
        def admin(): return ADMIN
        ---
        admin(), User(name="bo", home={"town": "Oslo"}), admin().model_dump()""",
    "loggers, pools and generated code": """
        import logging
        from concurrent.futures import ThreadPoolExecutor
        log, pool = logging.getLogger("skill"), ThreadPoolExecutor(2)
        log.setLevel(logging.DEBUG)
        exec("def made(x): return x + OFFSET")
        OFFSET = 2
        def work(): return log.level, list(pool.map(made, [1, 2]))
        ---
        work()
        ---
        work()""",
    "configured clients": """
        import httpx
        BASE = "https://api.example"
        client = httpx.Client(base_url=BASE, timeout=3)
        class Api:
            def __init__(self): self.http = httpx.Client(params={"a": 1})
        api, _lazy = Api(), None
        def login(): client.headers["x-user"] = "me"
        def setup():
            global _lazy
            if _lazy is None:
                _lazy = httpx.Client(base_url=BASE)
            return client.base_url, client.headers.get("x-user"), api.http.params, _lazy.base_url
        ---
        login(), setup()
        ---
        setup()""",
    "a logger that writes to shared data": """
        import io, logging
        buffer, log = io.StringIO(), logging.Logger("app", "INFO")
        log.addHandler(logging.StreamHandler(buffer))
        def work(): log.info("done"); log.debug("hidden"); return buffer.getvalue()
        ---
        work()
        ---
        work()""",
    "thread and context variables": """
        import contextvars, threading
        local, unset = threading.local(), contextvars.ContextVar("unset")
        count = contextvars.ContextVar("count", default=0)
        def bump():
            local.n = getattr(local, "n", 0) + 1
            count.set(count.get() + 1)
            return local.n, count.get(), unset.get("none")
        ---
        bump()
        ---
        bump()""",
    "row numbers in a database": """
        import sqlite3
        db = sqlite3.connect(":memory:")
        db.executescript('''
            create table "a b"(x); create table keyed(id integer primary key); create table log(x);
            create trigger seen after update on "a b" begin insert into log values(1); end;
            insert into "a b" values(1), (2), (3); insert into keyed values(5), (9);
            delete from "a b" where x = 1; pragma user_version = 3;''')
        def ask(*queries): return [db.execute(it).fetchall() for it in queries]
        ---
        ask('select rowid, x from "a b"', "select * from keyed", "select * from log",
            "pragma user_version", "select count(*) from sqlite_master")""",
    "a star import that no skill uses": """
        from string import *
        ---
        capwords("a b"), digits""",
    "a variable named in a query": """
        import pandas as pd
        LIMIT = 1
        def above(): return len(pd.DataFrame({"a": [1, 2]}).query("a > @LIMIT"))
        ---
        above()""",
    "a view of a large array": """
        import numpy as np
        grid = np.zeros(150_000, "int8")
        corner = grid[:3]
        def poke(): corner[0] += 1; return int(grid.sum())
        ---
        poke()""",
}

if sys.version_info >= (3, 12):
    CASES["type parameters"] = """
        type Pair[T] = tuple[T, T]
        class Box[T]:
            def __init__(self, item: T): self.item = item
        def first[T](pair: Pair[T]) -> T: return Box(pair[0]).item
        ---
        first((1, 2)), Box[int](3).item"""

if sys.version_info >= (3, 14):
    CASES["annotations that name what is defined later"] = """
        from dataclasses import dataclass, field, fields
        from typing import ClassVar, get_type_hints
        @dataclass
        class Order:
            made: ClassVar[int] = 0
            lines: list[Line] = field(default_factory=list)
            parent: Order | None = None
            def add(self, line: Line, seen: list[Missing] = []) -> Total:
                seen.append(line); Order.made += 1; self.lines.append(line)
                return len(seen)
        def total(order: Order, unit: Unit = 1) -> Total: return sum(it.n for it in order.lines)
        def scaled(by):
            def scale(line: Line, never: Missing = None): return line.n * by
            return scale
        double = scaled(2)
        ---
        @dataclass(frozen=True, slots=True)
        class Line: n: int
        Total, Unit, order = float, int, Order()
        order.add(Line(2))
        ---
        (order.add(Line(1)), order, Order.made, total(order), double(Line(4)),
            get_type_hints(total), get_type_hints(Order), [it.name for it in fields(Order)])"""


@pytest.mark.parametrize("case", CASES)
def test_a_restart_changes_nothing(case, start, plain_python):
    *cells, question = dedent(CASES[case]).split("---\n")
    conversation, reference = start(), plain_python()
    for cell in cells:
        reference(cell)
        conversation(cell)
    for _restart in range(2):
        result = conversation.restart().run(question)
        assert result.value == reference(question), result.text()
