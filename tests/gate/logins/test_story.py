"""The user pastes a database's URL, the model builds the tool, and the password stays secret."""

from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import pytest
from support import login_servers
from support.login_servers import PASSWORD
from support.model_server import cell
from support.web_server import trust

pytestmark = pytest.mark.programs

SKILL = '''
import os, psycopg
from psycopg.rows import dict_row

def shop_query(sql, params=None):
    """Run SQL on the shop's PostgreSQL database, and return the rows as dicts."""
    url = f"postgresql://app:{os.environ['POSTGRES_PASSWORD']}@HOST/shop?sslmode=verify-full"
    with psycopg.connect(url, row_factory=dict_row) as connection:
        return connection.execute(sql, params).fetchall()

shop_query("select customer, sum(total) from orders group by 1 order by 2 desc limit 1")
'''
ORDERS = """
create table orders as
select * from (values ('Ada', 30), ('Bo', 45), ('Ada', 25)) as given (customer, total)"""
FORMS = [PASSWORD.encode(), quote(PASSWORD, safe="").encode(), PASSWORD.encode("latin-1")]


def memory_of(pid):
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            span, permissions = line.split()[:2]
            low, high = (int(end, 16) for end in span.split("-"))
            if permissions.startswith("rw"):
                with suppress(OSError):
                    memory.seek(low)
                    yield memory.read(high - low)


def held_in_kernel(agent, forms):
    """Those that are in the memory of this agent's kernel, or of its warden."""
    pids, found = [agent.session.kernel._process._warden.pid], set()
    for pid in pids:
        for listing in Path(f"/proc/{pid}/task").glob("*/children"):
            pids += listing.read_text().split()
        for region in memory_of(pid):
            found.update(form for form in forms if form in region)
    return found


def test_a_pasted_url_becomes_a_query_skill_that_outlives_a_restart(
    start, server, monkeypatch, tmp_path
):
    import psycopg

    trust(monkeypatch, tmp_path)
    with login_servers.postgres() as db:
        url = f"postgresql://app:{quote(PASSWORD, safe='')}@{db.host}/shop"
        with psycopg.connect(url) as connection:
            connection.execute(ORDERS)
        again = "shop_query('select count(*) from orders where total > %s', [26])"
        server.add(cell(SKILL.replace("HOST", db.host)), "Ada.", cell(again), "Two.")
        events = []
        for message, result in [
            (f"{url}?sslmode=verify-full who is our best customer?", "'Ada', 'sum': 55"),
            ("how many orders are over 26?", "'count': 2"),
        ]:
            agent = start(trace=True, **server.options)
            events += agent.turn(message)
            assert result in server.requests[-1].last
            stand_in = agent.session.keys.get("POSTGRES_PASSWORD").stand_in.encode()
            assert held_in_kernel(agent, [stand_in, *FORMS]) == {stand_in}
            assert agent.questions == []
            agent.close()

    tail = PASSWORD[-7:]  # the same in every escaped form
    assert not any(tail in request.text for request in server.requests)
    assert tail not in repr(events)
    files = (path for path in tmp_path.rglob("*") if path.is_file())
    assert [path.name for path in files if tail.encode() in path.read_bytes()] == ["keys.json"]
