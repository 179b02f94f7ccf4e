# /// script
# dependencies = ["beautifulsoup4>=4.13", "lxml>=5", "markdownify>=1.2"]
# ///
"""Turns a web page into readable text."""

import codecs
import gzip
import re
import urllib.parse
import urllib.request

from bs4 import BeautifulSoup
from markdownify import MarkdownConverter

LARGEST_PAGE = 10 * 2**20
HEADERS = {
    "User-Agent": "Mozilla/5.0 (compatible; agent-repl)",
    "Accept": "text/html,text/plain;q=0.9,*/*;q=0.5",
}
TEXT_ENDINGS = ("json", "xml", "javascript", "yaml", "toml")
DECLARED_CHARSET = rb"(?i)(?:<meta[^<>]+charset|<\?xml[^<>]+encoding)=[\"']?([\w-]+)"
# The web's standard reads these labels so.
WIDER_CHARSETS = {
    "ascii": "cp1252",
    "iso8859-1": "cp1252",
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "shift_jis": "cp932",
    "euc_kr": "cp949",
}
UNREAD = ["title", "script", "style", "template", "nav", "select", "iframe", "img", "video"]
HEADINGS = ["h1", "h2", "h3", "h4", "h5", "h6"]
MARKDOWN = {
    "heading_style": "atx",
    "bullets": "-",
    "sup_symbol": "^",  # or 10<sup>6</sup> would read as 106
    "table_infer_header": True,
    "escape_asterisks": False,
    "escape_underscores": False,
}


def fetch_page(url: str, links: bool = False) -> str:
    """Return the readable text of a web page. `links` keeps its links, as Markdown."""
    request = urllib.request.Request(_address(url), headers=HEADERS)
    with urllib.request.urlopen(request, timeout=30) as response:
        headers, address = response.headers, response.url
        kind = headers.get_content_type()
        if not kind.startswith("text/") and not kind.endswith(TEXT_ENDINGS):
            raise ValueError(f"{address} is {kind}, not text. Download it with urllib.request.")
        is_compressed = headers.get("Content-Encoding", "").lower() == "gzip"
        body = (gzip.open(response) if is_compressed else response).read(LARGEST_PAGE + 1)  # noqa: SIM115
        if len(body) > LARGEST_PAGE:
            raise ValueError(f"{address} is over 10 MB. Download it with urllib.request.")
        if response.length:
            raise ConnectionError(f"{address} was cut short.")
    text, title = _decode(body, headers.get_content_charset()), ""
    if "html" in kind:
        text, title = _read(text, address, links)
    try:  # noqa: SIM105
        cite(address, title)
    except NameError:
        pass  # outside agent-repl, nothing shows links
    return text


def _address(url: str) -> str:
    url = url.strip()
    parts = urllib.parse.urlsplit(url if "://" in url else f"https://{url}")
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("fetch_page() takes an http or https address.")
    ascii_host = parts._replace(netloc=parts.netloc.encode("idna").decode())
    return urllib.parse.quote(ascii_host.geturl(), safe="%/:?#[]@!$&'()*+,;=")


def _decode(body: bytes, charset: str | None) -> str:
    """As browsers do: by the byte order mark, the header, the page's own word, or as UTF-8."""
    if body.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        charset = "utf-16"
    elif body.startswith(codecs.BOM_UTF8):
        charset = "utf-8-sig"
    elif not charset and (declared := re.search(DECLARED_CHARSET, body[:4096])):
        charset = declared[1].decode()
    try:
        name = codecs.lookup((charset or "utf-8").removeprefix("x-")).name
        return body.decode(WIDER_CHARSETS.get(name, name), "replace")
    except LookupError:
        return body.decode("utf-8", "replace")


def _read(html: str, address: str, links: bool) -> tuple[str, str]:
    """The page as Markdown, and its title."""
    # Without the doctype, bs4 warns of a page that looks like XML or like a file's name.
    page = BeautifulSoup("<!doctype html>" + html, "lxml")
    for picture in page.find_all("svg"):  # it may have a title of its own
        picture.extract()
    title = " ".join(page.title.text.split()) if page.title else ""
    for tag in page.find_all(UNREAD):
        tag.extract()
    for table in page.find_all("table"):
        if table.find([*HEADINGS, "pre", "table"]):  # it only lays out the page
            parts = table.find_all(["tr", "td", "th"])
            for part in [table, *(it for it in parts if it.find_parent("table") is table)]:
                part.name = "div"
    base = (page.base and _target(page.base, address)) or address
    for link in page.find_all("a"):
        link.attrs = {"href": _target(link, base)} if links else {}
    try:
        text = MarkdownConverter(**MARKDOWN).convert_soup(page).strip()
    except RecursionError:  # hundreds of tags were never closed
        text = page.get_text("\n", strip=True)
    text = text or "(The page has no text. It may need JavaScript.)"
    return f"# {title}\n\n{text}" if title and not text.startswith(f"# {title}") else text, title


def _target(link, base: str) -> str | None:
    """Where a link leads, if that is another web page."""
    target = (link.get("href") or "#").strip()
    try:
        address = urllib.parse.urljoin(base, target)
    except ValueError:
        return None
    is_elsewhere = address.startswith(("http://", "https://")) and not target.startswith("#")
    return address if is_elsewhere else None


if __name__ == "__main__":
    import sys

    print(fetch_page(sys.argv[1]))
