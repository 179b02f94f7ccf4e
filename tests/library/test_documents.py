import base64
import os

import nbformat
import pytest
from markdown_it import MarkdownIt
from support.library import add_turn, conversation, start_conversation

from agent_repl.errors import Failure, UsageError
from agent_repl.events import Source, TurnUndone
from agent_repl.memory.pictures import pictures_folder, save_picture

PNG = b"\x89PNG\r\n\x1a\n not much of a picture"


@pytest.fixture
def varied(home):
    transcript = start_conversation(home)
    picture = save_picture(pictures_folder(home, transcript.header.id), PNG)
    result = {"output": "working\n", "value": "42", "notes": ["a note"], "images": [picture]}
    sources = [Source("https://example.com/a b>")]
    add_turn(transcript, "What is it?", "It is **42**.", "6 * 7", sources=sources, **result)
    transcript.append(TurnUndone(turn=add_turn(transcript, "A mistake")))
    add_turn(transcript, "Break it", code="1 / 0", status="error", error="ZeroDivisionError: no")
    transcript.close()


def test_markdown_has_the_live_turns_in_order(varied, shell, workspace):
    shell("conversations", "export", "last")
    (page,) = workspace.glob("conversation-*.md")
    text = page.read_text()
    parts = ["What is it?", "```python\n6 * 7\n```", "working\n42", ".png)", "a%20b%3E", "**42**"]
    places = [text.index(part) for part in [*parts, "ZeroDivisionError"]]
    assert places == sorted(places)
    assert "mistake" not in text
    assert shell("conversations", "export", "last", "-") == text


@pytest.mark.filterwarnings("error")
def test_the_notebook_is_valid_and_holds_the_outputs(varied, shell):
    shell("conversations", "export", "last", "out/talk.ipynb")
    notebook = nbformat.read("out/talk.ipynb", nbformat.NO_CONVERT)
    nbformat.validate(notebook)
    good, bad = (cell for cell in notebook.cells if cell.cell_type == "code")
    printed, picture, result, _note = good.outputs
    assert (good.source, printed.text, result.data["text/plain"]) == ("6 * 7", "working\n", "42")
    assert base64.b64decode(picture.data["image/png"]) == PNG
    assert bad.outputs[0].ename == "ZeroDivisionError"


@pytest.mark.parametrize(
    "text",
    [
        "<script>alert(1)</script>",
        "<\x1b[0mscript>alert(1)",
        "![x](https://example.com/?secret)",
        "```\nnever closed",
        "````\n<b>\n```",
        "<!-- never closed",
        "| a |\n|---|\n| <img src=x> |",
    ],
)
def test_text_stays_text_in_the_page(home, shell, text):
    transcript = start_conversation(home)
    add_turn(transcript, text, text, code=text, output=text)
    add_turn(transcript, "The end")
    html = MarkdownIt().enable("table").render(shell("conversations", "export", "last", "-"))
    assert not any(markup in html for markup in ["<script", "<img", "<b>", "<!--", "\x1b"])
    assert "<p>The end</p>" in html


def test_a_file_is_replaced_only_when_the_user_says_so(home, workspace, shell, user):
    conversation(home, "hello")
    page = workspace / "page.md"
    page.write_text("mine")
    with pytest.raises(Failure, match="--force"):
        shell("conversations", "export", "last", page)
    assert page.read_text() == "mine"
    user.answers.append("yes")
    shell("conversations", "export", "last", page)
    assert "hello" in page.read_text()
    assert os.listdir(workspace) == ["page.md"]


def test_links_that_code_could_plant_lead_nowhere(home, workspace, tmp_path, shell):
    conversation(home, "hello")
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "page.md").write_text("mine")
    (workspace / "soft.md").symlink_to(outside / "page.md")
    (workspace / "dangling.md").symlink_to(outside / "new.md")
    (workspace / "folder").symlink_to(outside)
    (workspace / "hard.md").hardlink_to(outside / "page.md")
    for target in ["soft.md", "dangling.md", "folder/page.md", "folder"]:
        with pytest.raises(Failure, match="is a link"):
            shell("conversations", "export", "last", target, "--force")
    shell("conversations", "export", "last", "hard.md", "--force")
    assert {path.name: path.read_text() for path in outside.iterdir()} == {"page.md": "mine"}


def test_the_users_own_link_is_followed(home, tmp_path, shell):
    conversation(home, "hello")
    (tmp_path / "real").mkdir()
    (tmp_path / "user" / "notes").symlink_to("../real")
    shell("conversations", "export", "last", "~/notes/page.md")
    assert "hello" in (tmp_path / "real" / "page.md").read_text()


def test_a_target_that_cannot_be_written_is_explained(home, workspace, shell):
    conversation(home, "hello")
    (workspace / "file").touch()
    with pytest.raises(UsageError, match=r"Cannot export as \.pdf"):
        shell("conversations", "export", "last", "page.pdf")
    with pytest.raises(Failure, match="Not a directory"):
        shell("conversations", "export", "last", "file/page.md")
