"""The streaming renderer, without a terminal."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len
from rich.text import Text

from agent_repl.terminal.drawing import blocks, canvas, columns, highlight, markdown, style
from agent_repl.terminal.drawing.inline import styled
from agent_repl.terminal.drawing.markdown import MarkdownStream
from agent_repl.terminal.drawing.rich_text import wrapped_rows
from agent_repl.terminal.screen import Screen


@pytest.fixture(autouse=True)
def forty_columns(monkeypatch):
    monkeypatch.setattr(markdown, "text_width", lambda: 40)
    monkeypatch.setattr(columns, "text_width", lambda: 40)
    monkeypatch.setattr(markdown, "terminal_size", lambda: os.terminal_size((40, 24)))


def render(text, piece=3):
    stream, lines = MarkdownStream(), []
    for start in range(0, len(text), piece):
        lines += stream.feed(text[start : start + piece])
        assert "\x1b" not in "".join(stream.preview())
    return "\n".join(lines + stream.finish())


@pytest.mark.parametrize(
    ("source", "shown"),
    [
        ("\n\n# Title\n\n\n\nText\n\n", "Title\n\nText"),
        ("**bold** *it* `a*b*c` ~~no~~", "bold it a*b*c no"),
        ("__init__, a_b_c, 2 * 3 * 4, List<int>", "__init__, a_b_c, 2 * 3 * 4, List<int>"),
        ("[bank](https://example.org)", "bank (https://example.org)"),
        ("a&#x202e;b&#27;c", "ab\ufffdc"),
        ("- a\n  * b\n\n10. " + "word " * 8, "• a\n  • b\n\n10. " + "word " * 6 + "word\n    word"),
        ("> quoted\n>\n> more", "│ quoted\n│\n│ more"),
        (">> deep\n>   - item", "│ │ deep\n│ • item"),
        ("> ```py\n> a = *b*\n>\n>   c\n> ```\n> d", "│ ─── py\n│ a = *b*\n│ \n│   c\n│ ───\n│ d"),
        ("> ```\n> a\n\n*b*", "│ ───\n│ a\n\nb"),
        ("- a\n  > ~~~\n  > - b\n  > ~~~\n- c", "• a\n  │ ───\n  │ - b\n  │ ───\n• c"),
        ("- ```\n  a\n\n  b\n  ```\n  - c\n  - d", "• ───\n  a\n  \n  b\n  ───\n  • c\n  • d"),
        ("```\n    ```\n> *a*\n```", "───\n    ```\n> *a*\n───"),
        ("> a | b\n> --|--\n> 1 | 2", "│ a  b\n│ 1  2"),
        ("|a|b|\n|-|-|\n|1|2|3|\n|||4|\n|5||", "a  b\n1  2  3\n      4\n5"),
        ("1. a\n  - b\n2. c\n- ## d ##", "1. a\n  • b\n2. c\n• d"),
        ("[a]: https://example.org\nb\n---", "[a]: https://example.org\nb\n" + "─" * 40),
        (">" * 70 + " deep", ">" * 40 + "\n" + ">" * 30 + " deep"),
        ("1. a\n   ```py\n   # *y*\n   ```\n2. b", "1. a\n   ─── py\n   # *y*\n   ───\n2. b"),
        ("1. ```\n   x\n   ```", "1. ───\n   x\n   ───"),
        ("````\n```\n````\n*a*", "───\n```\n───\na"),
        ("a **b\nc** d *e\nf\ng*", "a b\nc d e\nf\ng"),
        ("- **a\n  b**\n- *args\n- c*", "• a\n  b\n• *args\n• c*"),
        ("**.env**, **/help**, **a**/**b**.**c**", ".env, /help, a/b.c"),
        ("> *a\n> b*", "│ a\n│ b"),
        ("**S**ingle, **b**[1], (*it*), *...so*", "Single, b[1], (it), ...so"),
        ("**注意：**これは**率（比）**です", "注意：これは率（比）です"),
        (r"**$5** or **$6**, \*not\* a\_b", "$5 or $6, *not* a_b"),
        ("a | b\n--- | ---\nx | `1|2`", "a  b\nx  1|2"),
        ("| a | b |\n|-|-|\n| x<br>y | |\n| | z |", "a  b\nx\ny\n   z"),
        ("text\n\n    x = *a*", "text\n\n    x = *a*"),
        ("| a | n |\n|---|--:|\n| x\\|y | 1 |\n| z | 22 |", "a     n\nx|y   1\nz    22"),
        ("|x| is the size of x", "|x| is the size of x"),
        ("one\r\ntwo\r\n", "one\ntwo"),
    ],
)
def test_forms(source, shown):
    assert render(source) == shown


def contained(mark, parts):
    """These blocks in a quote or a list item, with an empty line after each."""
    first, *others = [line for part in parts for line in [*part, ""]]
    indent = mark if mark == "> " else " " * len(mark)
    return [mark + first, *(indent + line for line in others)]


LEAVES = ["a", "a\nb\nc", "# h", "```\n- a\n\n> b\n```", "|a|b|\n|-|-|\n|1|2|\n|3|4|"]
BLOCKS = st.recursive(
    st.sampled_from([leaf.split("\n") for leaf in LEAVES]),
    lambda inner: st.builds(
        contained, st.sampled_from(["> ", "- ", "1. "]), st.lists(inner, min_size=1, max_size=3)
    ),
    max_leaves=8,
)


@given(BLOCKS)
def test_a_line_is_read_as_if_all_the_lines_before_it_were_parsed(lines):
    reader = blocks.BlockReader()
    for count, line in enumerate(lines, 1):
        tokens = blocks._parser().parse("\n".join(lines[:count]) + "\n")
        read, expected = reader.read(line), blocks._last_line(lines[:count], tokens)
        assert read == expected or read.kind == expected.kind == "empty"


@pytest.mark.parametrize("unit", ["a\n", "- a\n\n", "  1. a\n", "> a\n>\n", "|-|\n", "\n", "```\n"])
@pytest.mark.parametrize("start", ["", "- a\n", "> ~~~\n", "~~~\n"])
def test_few_lines_are_parsed_again_however_long_the_block(start, unit):
    reader = blocks.BlockReader()
    for line in (start + unit * 50).splitlines():
        reader.read(line)
    assert len(reader._context) < 9


def test_an_endless_paragraph_is_shown_as_it_comes_with_full_rows():
    source = "plain **two bold** words " * 120
    assert len(MarkdownStream().feed(source)) > 30
    rows = render(source, piece=11).splitlines()
    assert " ".join(rows).split() == source.replace("*", "").split()
    assert all(34 <= len(row) <= 40 for row in rows[:-1])


@pytest.mark.parametrize(
    "source",
    [
        "2*3*4 = 24 and x**2 + y**2",
        "(a+b)*(c+d)*e",
        "*.py, src/*.txt and lib/*.md",
        "**/*.py or a/**/b, .*x.*",
        "y = 2*a\n    z",
        "COUNT(*) or COUNT(*)",
        "f(*args, **kwargs) and 2*3",
        r"\( \{a\}_i *b* \), $x^*$ or $_a *b*$",
        "\\[\na *b* \\\\\n- c\n\\]",
        "$$\n# a\n+ b\n$$",
        r"C:\me\_data\.git and \d+\.\d+",
        "ls | wc\nps | wc",
    ],
)
def test_maths_code_and_paths_lose_no_character(source):
    assert render(source) == source


@pytest.mark.parametrize("address", ["https://example.org/a", "https://example.org/Go_(game)"])
def test_a_link_leads_to_its_whole_address(address):
    assert [span.style.link for span in styled(f"See [it]({address}).").spans] == [address]


def test_a_long_table_has_one_heading_and_even_columns():
    source = "| n | m |\n|---|---|\n" + "".join(f"| {number} | x |\n" for number in range(120))
    assert render(source, 200).splitlines() == ["n    m", *(f"{n:<3}  x" for n in range(120))]


def test_a_wide_table_is_shown_in_parts_with_every_number_whole():
    numbers = [f"{1_234_567.89 + number:,}" for number in range(30)]
    rows = render(f"|{'Net sales|' * 31}\n|{'--:|' * 31}\n|North|{'|'.join(numbers)}|").splitlines()
    figures = [row.split() for row in rows if "1,234" in row]
    assert [number for _name, *found in figures for number in found] == numbers
    assert {name for name, *_ in figures} == {"North"}
    assert max(map(len, rows)) <= 40


def test_chinese_fills_its_rows_and_starts_none_with_a_stop():
    assert render("Python " + "語" * 35 + "文。字").splitlines() == [
        "Python " + "語" * 16,
        "語" * 19,
        "文。字",
    ]


@given(
    st.lists(st.sampled_from(["a", "word" * 4, " ", "  ", "語", "。", "\n"])), st.integers(4, 30)
)
def test_wrapping_fits_and_loses_nothing(parts, room):
    rows = [row.plain for row in wrapped_rows(Text("".join(parts)), room)]
    assert "".join(rows) == "".join(parts).replace("\n", "")
    assert all(cell_len(row.rstrip()) <= room for row in rows)


@given(
    st.lists(st.sampled_from([*"$*_`~[]()<>|#-:\\&\n\n \t語\r", "```", "1. ", "ab", "\x1b[1m"])),
    st.integers(1, 9),
)
def test_the_pieces_that_text_comes_in_make_no_difference(parts, piece):
    text = "".join(parts)
    assert render(text, piece) == render(text, len(text) + 1)
    assert "\x1b" not in render(text, piece)


def test_a_string_is_highlighted_across_lines(monkeypatch):
    for module in (highlight, style):
        monkeypatch.setattr(module, "is_coloured", lambda: True)
    lines = ['x = """start', "if inside", "", 'end"""', "if outside: pass"]
    painted = list(map(highlight.Highlighter("python").finish, lines))
    assert painted[1] == style.paint("if inside", "green")
    assert painted[4].startswith(style.paint("if", "magenta"))


def test_a_piped_screen_is_plain_and_cuts_nothing(capsys, monkeypatch):
    monkeypatch.setattr(columns, "text_width", canvas.text_width)
    screen = Screen()
    screen.table(["name", "text"], [["[red]a", "long " * 100 + "\x1b[2Jend"]])
    screen.warn("careful")
    out, error = capsys.readouterr()
    assert out == "name    text\n[red]a  " + "long " * 100 + "end\n"
    assert error == "careful\n"
