"""The tutorial, followed at a real terminal. The model's part is read from the page."""

import re
from pathlib import Path

from support.command import agent_repl
from support.fake_keys import shaped
from support.model_server import cell
from support.terminal import Terminal
from support.web_server import as_users_proxy

PAGE = (Path(__file__).parents[2] / "docs/tutorial.md").read_text()
STARS = {"hello-world": 3120, "spoon-knife": 13400}


def test_the_screen_shows_what_the_tutorial_does(server, monkeypatch, tmp_path):
    token = shaped()["GITHUB_TOKEN"]
    building, reusing = re.findall(r"(?s)```text\n(.*?)```", PAGE)
    with as_users_proxy(monkeypatch, tmp_path) as github:
        for name, count in STARS.items():
            github.routes[f"/repos/octocat/{name}"] = {"stargazers_count": count}
        for shown, flags in ((building, []), (reusing, ["--new"])):
            message, *lines = shown.splitlines()
            server.add(cell("\n".join(line[2:] for line in lines if line[:1] == "│")), lines[-1])
            with Terminal(*server.flags, *flags, columns=100) as repl:
                repl.run(message.removeprefix("› ").replace("ghp_…", token))
                repl.wait_for(lines[-1])
                assert set(lines) <= set(repl.text.splitlines()), repl.text
                repl.run("/skills show stars")
                repl.wait_for('"""How many stars')
                assert token not in repl.text
                assert repl.leave() == 0
        assert agent_repl("eval", 'stars("octocat/hello-world")').stdout == "3120\n"
    assert {request.headers["Authorization"] for request in github.requests} == {f"Bearer {token}"}
    assert not any(token in request.text for request in server.requests)
