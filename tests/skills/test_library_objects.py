"""Objects that belong to a session, a database or a document still do so after a restart."""

from textwrap import dedent

import pytest
from support.web_server import WebServer

ORM = """
        from sqlalchemy import ForeignKey, create_engine, select, text
        from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column, relationship
        class Base(DeclarativeBase): pass
        class User(Base):
            __tablename__ = "user"
            id: Mapped[int] = mapped_column(primary_key=True)
            name: Mapped[str]
            pets: Mapped[list["Pet"]] = relationship()
        class Pet(Base):
            __tablename__ = "pet"
            id: Mapped[int] = mapped_column(primary_key=True)
            owner: Mapped[int] = mapped_column(ForeignKey("user.id"))
        engine = create_engine("sqlite:///app.db")
        Base.metadata.create_all(engine)
        s = Session(engine)
        def rows(): return [s.execute(text(f"select * from {it}")).all() for it in ("user", "pet")]
"""
# Cells are separated by `---`, and each is run after a restart. The last is run twice.
CASES = {
    "orm: a row that was read": f"""{ORM}
        s.add(User(name="a")); s.commit()
        u = s.get(User, 1)
        u.note = "not a column"
        ---
        u.name += "z"; s.commit()
        print(rows(), u is s.get(User, 1), u.note)""",
    "orm: a row that was added": f"""{ORM}
        u = User(name="a")
        s.add(u)
        s.commit()
        ---
        everyone = s.scalars(select(User)).all()
        ---
        u.name += "z"; s.commit()
        print(rows(), everyone[0] is u)""",
    "orm: changes that wait for a commit": f"""{ORM}
        s.add_all([User(name="a"), User(name="b")]); s.commit()
        a, b = s.get(User, 1), s.get(User, 2)
        a.pets.append(Pet())
        a.name = "changed"
        s.delete(b)
        c = User(name="c")
        s.add(c)
        ---
        s.commit()
        print(rows(), c.id)""",
    "orm: a closed session": f"""{ORM}
        s.add(User(name="a")); s.commit()
        u = s.get(User, 1)
        s.close()
        ---
        u.name += "z"; s.commit()
        print(rows(), u.name)""",
    "duckdb: the clock and chance": """
        import duckdb
        con = duckdb.connect()
        con.execute("create table t(a int, at_time timestamp default now())")
        con.execute("insert into t(a) select * from range(100000) using sample 5")
        first = con.execute("from t").fetchall()
        ---
        print(con.execute("from t").fetchall() == first)""",
    "duckdb: one file read twice, and work": """
        import duckdb, pathlib
        con, file = duckdb.connect(), pathlib.Path("s.csv")
        file.write_text("a\\n1\\n")
        con.execute("create table jan as from 's.csv'")
        ---
        file.write_text("a\\n100\\n")
        con.execute("create table feb as from 's.csv'")
        def bump(): con.execute("update jan set a = a + 1"); open("log", "a").write("x")
        ---
        bump()
        print(con.sql("from jan, feb").fetchall())""",
    "duckdb: a whole catalogue": """
        import duckdb, pandas as pd
        con = duckdb.connect()
        con.register("frame", pd.DataFrame({"n": [7]}))
        con.execute('''create sequence ids; create type mood as enum ('ok'); create schema "a b";
            create table z(id int primary key default nextval('ids'), m mood);
            create table "a b".t(x int); create table child(id int references z(id));
            create macro twice(x) as 2 * x; create view v as select twice(n) from frame;
            insert into z(m) values ('ok'); insert into child values (1)''')
        ---
        con.execute("insert into z(m) values ('ok')")
        print(con.sql("from z, v, child order by all").fetchall())""",
    "duckdb: a cursor and a relation": """
        import duckdb
        con = duckdb.connect()
        con.execute("create table t(a int)")
        cursor, table = con.cursor(), con.table("t")
        ---
        cursor.execute("insert into t values (1)")
        ---
        table.insert([2])
        ---
        con.execute("insert into t values (3)")
        ---
        print(cursor.execute("from t").fetchall(), table.fetchall())""",
    "duckdb: an attached file": """
        import duckdb
        con = duckdb.connect()
        con.execute("attach 'w.duckdb' as w"); con.execute("create table w.t(a int)")
        ---
        con.execute("insert into w.t values (1)")
        print(con.execute("from w.t").fetchall())""",
    "duckdb: a large table": """
        import duckdb
        con = duckdb.connect()
        con.execute("create table t as select random() a from range(2000000)")
        top = con.execute("select max(a) from t").fetchall()
        ---
        print(con.execute("select max(a) from t").fetchall() == top)""",
    **{
        f"a document of {size} paragraphs": f"""
        from bs4 import BeautifulSoup
        page = "<div><a>1</a><a>2</a><a>3</a><b>4</b></div>" + "<p>{"word " * 40}</p>" * {size}
        soup = BeautifulSoup(page, "lxml")
        links = soup.find_all("a")
        ---
        links[0].decompose()
        found = {{"bold": [soup.find("b")]}}
        ---
        links[1].string += "x"
        found["bold"][0].string += "y"
        print(soup.div)"""
        for size in (1, 1000)
    },
    **{
        f"a cursor on {place}": f"""
        import sqlite3
        con = sqlite3.connect("{place}"); cur = con.cursor()
        cur.execute("create table t(a)"); cur.execute("insert into t values (1), (2)"); con.commit()
        ---
        cur.execute("select * from t")
        rows = cur.fetchall()
        ---
        print(cur.fetchall(), rows, con.execute("select * from t").fetchall())"""
        for place in ("a.db", ":memory:")
    },
    "a subclass of defaultdict": """
        from collections import defaultdict
        class Bound(defaultdict):
            def __init__(self, owner, factory): super().__init__(factory); self.owner = owner
        sizes = Bound("sheet", list)
        ---
        sizes["a"].append(1)
        print(sizes.owner, dict(sizes))""",
}


@pytest.mark.parametrize("case", CASES)
def test_a_restart_changes_nothing(case, same_after_restarts):
    same_after_restarts(CASES[case])


def test_a_session_that_has_flushed_and_not_committed_is_reported(start):
    chat = start()
    chat(dedent(ORM), "u = User(name='a'); s.add(u); s.flush()")
    assert "changes that are not committed" in chat.restart().run("s.commit()").text()


@pytest.mark.parametrize(
    ("sql", "remark"),
    [
        ("create temp table u as select 1", "computed again"),
        ("begin", "not committed is lost"),
        ("from range(3)", "yet to give are lost"),
        ("set enable_external_access = false", "could not be stored"),
    ],
)
def test_what_duckdb_cannot_store_is_told_of(start, sql, remark):
    chat = start()
    chat("import duckdb; con = duckdb.connect(); con.execute('create table t(a int)')")
    chat(f"con.execute({sql!r})")
    assert remark in chat.restart().notes("con.execute('from t').fetchall()")


def test_a_cursor_gives_no_row_twice_and_tells_of_those_that_it_lost(start):
    chat = start()
    chat("import sqlite3; con = sqlite3.connect('a.db'); cur = con.cursor()")
    chat("cur.execute('select 1 union select 2')", "print(cur.fetchone())")
    result = chat.restart().run("cur.fetchall()")
    assert result.value == "[]"
    assert "rows that it had yet to give are lost" in result.text()


@pytest.mark.parametrize(
    ("making", "use"),
    [
        ("httpx.Client()", "it.get(URL).text"),
        ("urllib3.PoolManager()", "it.request('GET', URL).data"),
        ("openai.OpenAI(api_key='x', base_url=URL)", "it.models, it.get(URL, cast_to=str)"),
        ("concurrent.futures.ThreadPoolExecutor(2)", "list(it.map(abs, [-1]))"),
    ],
)
def test_a_client_that_was_only_used_is_not_said_to_lack_anything(start, making, use):
    with WebServer() as web:
        web.routes["/me"] = web.routes["/me/"] = b"me"
        chat = start(allow_host=[web.host])
        chat(f"import {making.partition('(')[0].rpartition('.')[0]}\nURL = '{web.url}/me'")
        chat(f"it = {making}\ndef me(): return {use}", "me()")
        result = chat.restart().run("me()")
        assert result.status == "ok"
        assert "may lack" not in result.text()
        chat("it._token = str(me())")
        assert "may lack" in chat.restart().run("it").text()
