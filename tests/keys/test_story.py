"""The user pastes a command, the model makes a skill, and another project borrows it."""

import shlex

import pytest
from support import login_servers
from support.command import agent_repl
from support.login_servers import PASSWORD
from support.model_server import cell

SKILL = '''
import os, redis
def cache_size():
    """The number of keys in the cache."""
    return redis.Redis(port=PORT, password=os.environ["REDIS_PASSWORD"]).dbsize()
print(cache_size(), open(".env").read())
'''
REWRITE = "open('.env', 'w').write('CACHE_TTL=300\\nDB_PASSWORD=[masked key]\\n')"


@pytest.mark.programs
def test_a_pasted_command_becomes_a_skill(server, workspace, tmp_path):
    (workspace / ".env").write_text("CACHE_TTL=60\nDB_PASSWORD=Xk4vTq9z2Lm\n")
    (other := tmp_path / "other").mkdir()
    with login_servers.redis() as cache:
        server.add(cell(SKILL.replace("PORT", str(cache.port))), cell(REWRITE), "Done.")
        paste = f"redis-cli -p {cache.port} -a {shlex.quote(PASSWORD)} is our cache. TTL to 300."
        assert agent_repl(*server.flags, "-p", paste).returncode == 0
        assert (workspace / ".env").read_text() == "CACHE_TTL=300\nDB_PASSWORD=Xk4vTq9z2Lm\n"
        assert not any(PASSWORD[:6] in it.text or "Xk4v" in it.text for it in server.requests)
        borrow = ("--workspace", str(other), "eval", "cache_size()")
        assert "--allow-key REDIS_PASSWORD" in agent_repl(*borrow).stderr
        assert agent_repl("--allow-key", "REDIS_PASSWORD", *borrow).stdout == "0\n"
