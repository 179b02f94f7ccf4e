"""Programs on real libraries, and odd objects, give after a restart what plain Python gives."""

import pytest

# Cells are separated by `---`. The last prints, and is run again after each restart.
CASES = {
    "flask": """
        from flask import Blueprint, Flask, g, request
        app, NOTES = Flask(__name__), []
        app.config["GREETING"] = "hi"
        @app.before_request
        def who(): g.user = request.headers.get("X-User", "nobody")
        @app.post("/notes")
        def note():
            NOTES.append(request.json)
            return {"notes": NOTES, "user": g.user, "greeting": app.config["GREETING"]}
        ---
        admin = Blueprint("admin", __name__, url_prefix="/admin")
        @admin.get("/count")
        def count(): return str(len(NOTES))
        app.register_blueprint(admin)
        def call(method, path, **more):
            return app.test_client().open(path, method=method, **more).text
        call("POST", "/notes", json=1)
        ---
        print(call("POST", "/notes", json=2), call("GET", "/admin/count"))""",
    "sqlalchemy": """
        from sqlalchemy import ForeignKey, create_engine, event, select
        from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column, relationship
        class Base(DeclarativeBase): pass
        class Shelf(Base):
            __tablename__ = "shelf"
            id: Mapped[int] = mapped_column(primary_key=True)
            label: Mapped[str]
            books: Mapped[list["Book"]] = relationship()
        class Book(Base):
            __tablename__ = "book"
            id: Mapped[int] = mapped_column(primary_key=True)
            shelf: Mapped[int] = mapped_column(ForeignKey("shelf.id"))
        @event.listens_for(Shelf, "before_insert")
        def lower(mapper, connection, shelf): shelf.label = shelf.label.lower()
        engine = create_engine("sqlite:///library.db")
        Base.metadata.create_all(engine)
        ---
        session = Session(engine)
        session.add(Shelf(label="FIRST"))
        session.commit()
        def shelve(label):
            session.add(Shelf(label=label, books=[Book()]))
            session.commit()
            return [(it.label, len(it.books)) for it in session.scalars(select(Shelf))]
        ---
        print(shelve("NEXT"))""",
    "pydantic": """
        from typing import Generic, TypeVar
        from pydantic import BaseModel, TypeAdapter
        T = TypeVar("T")
        class Page(BaseModel, Generic[T]):
            items: list[T]
            owner: "Owner | None" = None
        class Owner(BaseModel):
            name: str
        FIRST, Numbers = Page[int](items=["1"], owner={"name": "o"}), TypeAdapter(list[int])
        def pages(): return FIRST, isinstance(FIRST, Page[int]), Numbers.validate_python(["2"])
        ---
        print(pages())""",
    "tenacity": """
        from tenacity import retry, stop_after_attempt
        TRIES = []
        @retry(stop=stop_after_attempt(2), reraise=True)
        def flaky():
            TRIES.append(1)
            if len(TRIES) % 2: raise ValueError
            return len(TRIES)
        flaky()
        ---
        print(flaky(), flaky.retry.stop.max_attempt_number)""",
    "duckdb": """
        import duckdb, pandas as pd
        prices = pd.DataFrame({"n": [1, 2]})
        con = duckdb.connect()
        con.execute("create table kept as select * from prices")
        def ask(sql): return con.execute(sql).fetchall()
        ---
        ask("insert into kept select count(*) from kept")
        print(ask("from kept"), ask("select sum(n) from prices"))""",
    "polars": """
        import polars as pl
        pl.Config.set_tbl_hide_dataframe_shape(True)
        sales = pl.DataFrame({"g": ["a", "b", "a"], "v": [1, 2, 3]}).cast({"g": pl.Categorical})
        totals, LARGE = sales.lazy().group_by("g").agg(pl.col("v").sum()), pl.col("v") > 2
        def top(): return totals.filter(LARGE).collect()
        ---
        print(top())""",
    "scikit-learn": """
        from sklearn.datasets import make_classification
        from sklearn.ensemble import RandomForestClassifier
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import FunctionTransformer
        X, y = make_classification(3000, random_state=0)
        FITS = []
        double = FunctionTransformer(lambda x: (FITS.append(len(x)), x * 2)[1])
        model = make_pipeline(double, RandomForestClassifier(30, random_state=0)).fit(X, y)
        def predict(row): return model.predict_proba(X[row : row + 1]).tolist(), FITS
        ---
        print(predict(5))""",
    "objects inside one another": """
        import collections, csv, io, weakref
        class Node: pass
        class Named(collections.OrderedDict):
            def __init__(self, name): super().__init__(); self.name = name
        node, named, text = Node(), Named("n"), io.StringIO()
        reference, proxy, writer = weakref.ref(node), weakref.proxy(node), csv.writer(text)
        node.count = 0
        def step():
            node.count += 1
            named[node.count] = writer.writerow([proxy.count])
            return reference() is node, named.name, dict(named), text.getvalue()
        ---
        print(step())""",
    "a decorator with a memory": """
        def remembering(function):
            seen = {}
            def wrapper(x):
                seen[x] = function(x)
                return seen
            return wrapper
        @remembering
        def square(x): return x * x
        square(2)
        ---
        print(square(len(square(0)) + 2))""",
    "several huge frames": """
        import numpy as np, pandas as pd
        one, other = (pd.DataFrame({"a": np.arange(2_000_000) * n}) for n in (1, 2))
        both = [one, other]
        def last(): return int(other.a.iloc[-1])
        ---
        both[1].loc[1_999_999, "a"] += 1
        print(last(), len(one))""",
    "iterators": """
        def _numbers():
            n = 0
            while True: yield (n := n + 1)
        NUMBERS, PAIRS = _numbers(), zip("abcd", map(str, range(9)))
        def following(): return next(NUMBERS), next(PAIRS)
        following()
        ---
        print(following())""",
    "numbers and sets": """
        import numpy as np
        FAR, GAPS, LONG = float("inf"), [1.0, np.nan], ("é" * 3_000_000, 7**20000)
        DISTANCES, SPARSE = {"a": FAR}, set(range(100))
        SPARSE -= set(range(100)) - {5, 70, 33}
        SPARSE.add(6)
        def look(): return DISTANCES["a"] is FAR, np.nan in GAPS, list(SPARSE), len(LONG[0])
        ---
        print(look())""",
    "changes in place to a huge array": """
        import numpy as np
        big = np.zeros(2_000_000)
        start = big[:4]
        def poke(array): array[1] += 1
        ---
        start[0] += 1
        ---
        np.add(big, 1, out=big)
        ---
        poke(big)
        print(start, big[:4])""",
    "a thread": """
        import threading, time
        STATE = {"done": 0}
        worker = threading.Thread(target=lambda: (time.sleep(0.05), STATE.update(done=1)))
        worker.start()
        while threading.active_count() > 1: time.sleep(0.01)
        ---
        print(STATE)""",
    "a finaliser": """
        import os
        class Noisy:
            def __del__(self, open=open): open("finalised", "w").close()
        kept = Noisy()
        ---
        print(type(kept).__name__, os.path.exists("finalised"))""",
}


@pytest.mark.parametrize("case", CASES)
def test_a_restart_changes_nothing(case, same_after_restarts):
    same_after_restarts(CASES[case])
