"""Objects that belong to a session, a database or a document still do so after a restart."""

import subprocess
import sys
from textwrap import dedent

import pytest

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
}


@pytest.mark.parametrize("case", CASES)
def test_a_restart_changes_nothing(case, start, tmp_path):
    *cells, question = dedent(CASES[case]).split("---\n")
    (plain := tmp_path / "plain").mkdir()
    program = "\n".join([*cells, question, question])
    expected = subprocess.check_output([sys.executable, "-c", program], cwd=plain, text=True)
    chat = start()
    for cell in cells:
        chat.restart()(cell)
    results = [chat.restart().run(question) for _again in range(2)]
    assert "".join(it.output for it in results) == expected, [it.text() for it in results]


def test_a_session_that_has_flushed_and_not_committed_is_reported(start):
    chat = start()
    chat(dedent(ORM), "u = User(name='a'); s.add(u); s.flush()")
    assert "changes that are not committed" in chat.restart().run("s.commit()").text()


@pytest.mark.parametrize(
    ("sql", "remark"),
    [("create temp table u as select 1", "computed again"), ("begin", "not committed is lost")],
)
def test_what_duckdb_cannot_store_is_told_of(start, sql, remark):
    chat = start()
    chat("import duckdb; con = duckdb.connect(); con.execute('create table t(a int)')")
    chat(f"con.execute({sql!r})")
    assert remark in chat.restart().notes("con.execute('from t').fetchall()")
