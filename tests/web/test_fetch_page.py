import ast
import datetime
import gzip
import runpy
from pathlib import Path

import pytest
import skills_ref
from support.cells import run, value
from support.command import agent_repl
from support.web_server import Reply

from agent_repl import Agent
from agent_repl.events import Source

SKILLS = Path(__file__).parents[2] / "skills"
HTML = {"Content-Type": "text/html"}
PAGE = """<!doctype html><html><head><title>Sea
 otters</title><style>p { color: red }</style><script>if (a < b) alert("<p>")</script>
<body><nav><nav>Home</nav><a href="/about">About</a></nav><svg><title>Icon</title></svg>
<header><nav><div>Never closed</div></header>
<h2>Diet</h2><p>They   eat <b>sea</b> urchins &amp; <a href="crabs">crabs</a>.
<p>10<sup>6</sup> hairs
<ul><li><p>one<li>two</ul>
<table><tr><th>Name<th>Kg<tr><td><div>Ada</div><td>23<tr><td><td>7</table>
<pre>def f():
    <span>return</span> 1</pre>end"""
TEXT = """# Sea otters

## Diet

They eat **sea** urchins & crabs.

10^6^ hairs

- one
- two

| Name | Kg |
| --- | --- |
| Ada | 23 |
|  | 7 |

```
def f():
    return 1
```

end"""


@pytest.fixture
def agent(sites):
    with Agent(allow_host=["site.test"]) as started:
        yield started


def fetch(agent, arguments):
    return ast.literal_eval(value(agent, f"fetch_page({arguments})"))


def test_a_page_becomes_readable_text_and_a_source(agent, sites):
    sites.routes["/old"] = Reply(status=301, headers={"Location": "/wiki/otters"})
    sites.routes["/wiki/otters"] = Reply(PAGE, headers=HTML)
    result = run(agent, "fetch_page('site.test/old')")
    assert ast.literal_eval(result.value) == TEXT
    assert result.sources == [Source("https://site.test/wiki/otters", "Sea otters")]
    assert "[crabs](https://site.test/wiki/crabs)." in fetch(agent, "'site.test/old', links=True")


def test_encodings_are_read_as_declared(agent, sites):
    text = "café “x”"
    sites.routes = {
        "/caf%C3%A9%20x": Reply(text.encode("utf-8-sig"), headers=HTML),
        "/meta": Reply(f"<meta charset=iso-8859-1>{text}".encode("cp1252"), headers=HTML),
        "/header": Reply(
            text.encode("utf-16"), headers={"Content-Type": "text/plain; charset=utf-16"}
        ),
        "/gzip": Reply(gzip.compress(text.encode()), headers={"Content-Encoding": "gzip"}),
    }
    for path in ("café x", "meta", "header", "gzip"):
        assert fetch(agent, f"'https://site.test/{path}'") == text


def test_pages_are_read_as_browsers_read_them(agent, sites):
    pages = {
        "héllo": "<p>héllo".encode("utf-16"),
        "朱镕基": "<meta charset=gb2312>朱镕基".encode("gbk"),
        "①日本": "<meta charset=x-sjis>①日本".encode("cp932"),
        "é": "<?xml version='1.0' encoding='iso-8859-1'?><p>é".encode("latin-1"),
        "hi": b"<meta charset=hex>hi",
        "ab": b"a<![endif x]><![word]>b",
        "[l](https://site.test/x/y)": b"<base href=/x/><a href=y>l</a>",
        "# T\n\none\n\n```\na\n```": b"<table><tr><td><h1>T</h1><p>one<pre>a</pre></table>",
        "x\n\n| a |\n| --- |": b"<table><tr><td>x<table><tr><td>a</table></table>",
        "a_b * c": b"<img src=x alt=y><a href='javascript:f()'>a_b</a> <a href='//[x'>*</a> c",
        "\n".join("x" * 200): b"<div><b><i><u><s>x" * 200,
        "(The page has no text. It may need JavaScript.)": b"",
    }
    for text, page in pages.items():
        sites.routes["/"] = Reply(page, headers=HTML)
        assert fetch(agent, "'site.test', links=True") == text


def test_a_page_is_read_the_same_in_restricted_mode(sites):
    sites.routes["/"] = Reply(PAGE, headers=HTML)
    with Agent(allow_host=["site.test"], sandbox="restricted") as agent:
        assert fetch(agent, "'site.test'") == TEXT


def test_an_exported_caller_declares_every_package(workspace):
    agent_repl("eval", "def size(url): return len(fetch_page(url))")
    assert agent_repl("skills", "export", "size", "out").returncode == 0
    script = (workspace / "out/size/scripts/size.py").read_text()
    declared = next(line for line in script.splitlines() if line.startswith("# dependencies"))
    assert all(f'"{name}' in declared for name in ("beautifulsoup4", "lxml", "markdownify"))


def test_what_cannot_be_read_is_explained(agent, sites):
    sites.routes = {
        "/pdf": Reply(b"%PDF", headers={"Content-Type": "application/pdf"}),
        "/huge": Reply(gzip.compress(bytes(2**24)), headers={"Content-Encoding": "gzip"}),
        "/half": Reply([b"half"], headers={"Content-Length": 9, "Connection": "close"}),
        "/gone": Reply(status=404),
    }
    explanations = {
        "site.test/pdf": "application/pdf",
        "site.test/huge": "over 10 MB",
        "site.test/half": "cut short",
        "site.test/gone": "404",
        "file:///notes.txt": "http or https",
        "elsewhere.test": "--allow-host elsewhere.test",
    }
    for url, explanation in explanations.items():
        assert explanation in run(agent, f"fetch_page({url!r})").text()


def test_the_date_is_the_users_own(monkeypatch):
    monkeypatch.setenv("TZ", "XYZ-14")
    zone = datetime.timezone(datetime.timedelta(hours=14))
    with Agent() as agent:
        before = datetime.datetime.now(zone)
        told = ast.literal_eval(value(agent, "get_current_date()"))
    assert told[:10] in {str(before.date()), str(datetime.datetime.now(zone).date())}
    assert told.endswith("+14:00 XYZ")


@pytest.mark.parametrize("name", ["web-search", "fetch-page", "get-current-date"])
def test_a_shipped_folder_is_valid_and_loads_without_the_agent(name):
    function = name.replace("-", "_")
    assert skills_ref.validate(SKILLS / name) == []
    assert runpy.run_path(str(SKILLS / name / "scripts" / f"{function}.py"))[function].__doc__
