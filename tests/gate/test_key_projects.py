"""A pasted key belongs to its project, and one request raises one question at most."""

import json

import pytest
from support.cells import run, value
from support.command import agent_repl
from support.fake_keys import token

from agent_repl.errors import Failure
from agent_repl.keys.marks import stand_in

GET = "import os, requests; requests.get({!r}, headers={{'X-Key': os.environ[{!r}]}}).status_code"


def paste(agent, server, secret):
    agent.session.keys.admit(f"ACME_KEY={secret}\nACME_URL={server.url}")


def sent(agent, server, name="ACME_KEY"):
    value(agent, GET.format(server.url, name))
    return server.requests[-1].headers["X-Key"]


def test_a_pasted_command_works_with_no_question(start, web, secret):
    agent = start()
    agent.session.keys.admit(f"curl -H 'X-Api-Key: {secret}' {web.url}/v1")
    assert (sent(agent, web, "X_API_KEY"), agent.questions) == (secret, [])


@pytest.mark.parametrize("host_is_allowed", [True, False])
def test_another_project_is_asked_once(start, web, secret, host_is_allowed):
    paste(start(project="a"), web, secret)
    agent = start(*[web] * host_is_allowed, project="b", answers=["yes"])
    assert agent.session.keys.allowed_hosts() == []
    assert web.host not in agent.session.keys.listing()
    assert [sent(agent, web), sent(agent, web), sent(start(project="b"), web)] == [secret] * 3
    (question,) = agent.questions
    assert "ACME_KEY (pasted in a)" in question.text
    assert sent(start(web, project="c"), web) == stand_in("ACME_KEY")


def test_with_nobody_to_ask_it_takes_the_flag(start, web, secret):
    paste(start(project="a"), web, secret)
    code = GET.format(web.url, "ACME_KEY")
    for agent in (start(project="b"), start(web, project="b")):
        assert "--allow-key ACME_KEY" in run(agent, code).text()
    assert secret not in [request.headers["X-Key"] for request in web.requests]
    assert agent_repl("--allow-key", "ACME_KEY", "eval", code).stdout.strip() == "200"
    assert web.requests[-1].headers["X-Key"] == secret
    assert sent(start(web), web) == stand_in("ACME_KEY")


def test_two_projects_have_keys_of_one_name_and_mask_both(start, web, other, workspace):
    secrets = {"a": token(seed="a"), "b": token(seed="b")}
    (workspace / "notes").write_text(" ".join(secrets.values()))
    a, b = start(project="a"), start(project="b")
    paste(a, web, secrets["a"])
    paste(b, other, secrets["b"])
    assert [sent(a, web), sent(b, other)] == list(secrets.values())
    assert a.questions == b.questions == []
    assert run(b, "print(open('notes').read())").output.split("] ") == [
        "[masked ACME_KEY",
        stand_in("ACME_KEY") + "\n",
    ]
    third = start(project="c", allow_key=["ACME_KEY"])
    assert [sent(third, web), sent(third, other)] == list(secrets.values())


def test_the_flag_does_not_choose_between_two_keys_for_one_host(start, web):
    for project in "ab":
        paste(start(project=project), web, token(seed=project))
    result = run(start(project="c", allow_key=["ACME_KEY"]), GET.format(web.url, "ACME_KEY"))
    assert web.requests[-1].headers["X-Key"] == stand_in("ACME_KEY")
    assert "keys rename" in result.text()


def test_pasting_it_again_gives_it_to_that_project(start, web, secret):
    paste(start(project="a"), web, secret)
    agent = start(project="b")
    agent.session.keys.admit(f"use {secret}")
    assert (sent(agent, web), agent.questions) == (secret, [])


def test_a_handed_key_is_in_one_projects_environment(start, secret):
    code = "import subprocess; subprocess.getoutput('echo $SIGNING')[::-1]"
    a, b = start(project="a"), start(project="b")
    a.session.keys.add("SIGNING", secret, [])
    a.session.keys.update("SIGNING", in_code=True)
    assert value(a, code) == repr(secret[::-1])
    assert value(b, code) == repr(stand_in("SIGNING")[::-1])


def test_keys_of_the_last_release_serve_every_project(start, web, home, secret):
    home.mkdir()
    saved = [
        {"name": "ACME_KEY", "secret": secret, "hosts": [web.host]},
        {"name": "SIGNING", "secret": token(), "in_code": True},
    ]
    (home / "keys.json").write_text(json.dumps({"keys": saved}))
    a, b = start(project="a"), start(project="b")
    assert [sent(a, web), sent(b, web)] == [secret] * 2
    assert b.session.keys.environment()["SIGNING"] == token()
    a.session.keys.update("SIGNING", in_code=True)
    assert b.session.keys.environment()["SIGNING"] == stand_in("SIGNING")


@pytest.mark.parametrize("answer", ["yes", "connect"])
def test_a_new_host_two_keys_and_a_body_are_one_question(start, web, secret, answer):
    agent = start(answers=[answer])
    agent.session.keys.admit(f"CLIENT_SECRET={secret}\nREFRESH_TOKEN={token()}")
    body = "{'a': os.environ['CLIENT_SECRET'], 'b': os.environ['REFRESH_TOKEN']}"
    value(agent, f"import os, requests; requests.post('{web.url}', json={body}).ok")
    real = json.loads(web.requests[0].body) == {"a": secret, "b": token()}
    assert (real, len(agent.questions)) == (answer == "yes", 1)


def test_a_host_from_a_sentence_does_not_shut_out_the_right_one(start, web, secret):
    agent = start(answers=["yes"])
    agent.session.keys.admit(f"the key for acme.test is {secret}")
    (key,) = agent.session.keys.all()
    assert (sent(agent, web, key.name), len(agent.questions)) == (secret, 1)


def test_a_skill_works_after_its_key_is_renamed(start, web, secret):
    with start() as agent:
        paste(agent, web, secret)
        quoted = f"headers={{'X-Key': '{stand_in('ACME_KEY')}'}}"
        value(agent, f"import requests\ndef get(): return requests.get('{web.url}', {quoted}).ok")
    assert agent_repl("keys", "rename", "ACME_KEY", "SHOP_KEY").returncode == 0
    agent = start()
    value(agent, "get()")
    assert web.requests[-1].headers["X-Key"] == secret
    assert [sent(agent, web), sent(agent, web, "SHOP_KEY")] == [secret] * 2
    keys = agent.session.keys
    assert "ACME_KEY" not in keys.listing()
    paste(agent, web, token())
    assert sent(agent, web) == secret
    with pytest.raises(Failure, match="is or was called ACME_KEY"):
        keys.rename("ACME_KEY_2", "ACME_KEY")


def test_another_projects_key_is_there_for_its_skill_and_changes_nothing_else(
    start, web, secret, workspace
):
    with start(project="a") as agent:
        paste(agent, web, secret)
        agent.session.keys.admit(f"DB_PASSWORD={token()}")
        imports, _, call = GET.format(web.url, "ACME_KEY").partition("; ")
        value(agent, f"{imports}\ndef get(): return {call}")
    (workspace / ".env").write_text("DB_PASSWORD=ours\n")
    agent = start(project="b", answers=["yes"])
    assert "standin_" not in value(agent, "import subprocess; subprocess.getoutput('env')")
    assert value(agent, "import os; os.getenv('DB_PASSWORD', 'unset')") == "'unset'"
    assert value(agent, "get()") == "200"
    assert (web.requests[-1].headers["X-Key"], len(agent.questions)) == (secret, 1)


def test_allow_shares_a_key_and_takes_it_back(start, web, secret):
    paste(start(project="a"), web, secret)
    agent = start(web, project="b")
    agent.session.keys.allow("ACME_KEY")
    assert sent(agent, web) == secret
    agent.session.keys.allow("ACME_KEY", remove=True)
    assert sent(agent, web) == stand_in("ACME_KEY")


def test_the_flag_says_if_there_is_no_such_key(secret):
    done = agent_repl("--allow-key", "NOPE", "--allow-key", secret, "eval", "1")
    assert "there is no key called NOPE" in done.stderr
    assert secret not in done.stderr
