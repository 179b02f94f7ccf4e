"""The parsers and the rule for passwords, and servers and clients that break their protocol."""

import socket
import threading
from base64 import b64decode, b64encode
from contextlib import contextmanager, suppress
from itertools import product
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.cells import run, value
from support.login_servers import PASSWORD

from agent_repl.gate.logins import imap, mysql, postgres, redis, smtp
from agent_repl.gate.logins.dispatch import protocol_of
from agent_repl.gate.logins.echoes import EchoMask
from agent_repl.gate.logins.framing import Malformed, line_size, read
from agent_repl.gate.logins.passwords import may_cross
from agent_repl.gate.logins.sasl import Sasl
from agent_repl.gate.reports import Abandoned
from agent_repl.hosts import Host

PIECES = [b"*", b"$", b"%", b"-", b"1", b"2", b"250", b"\r\n", b" ", b"\0", b"\xfc", b'"', b"{1}"]
JUNK = st.lists(st.sampled_from(PIECES) | st.binary(max_size=8), max_size=30).map(b"".join)
TEXT = st.binary(max_size=20).map(lambda data: data.translate(None, b"\0\r\n"))
WORDS = st.lists(JUNK, min_size=1, max_size=5)
REDIS_VALUES = st.recursive(
    st.sampled_from([b"+OK\r\n", b":3\r\n", b"_\r\n", b"$-1\r\n", b"*-1\r\n"])
    | JUNK.map(lambda data: b"$%d\r\n%b\r\n" % (len(data), data)),
    lambda values: st.lists(values).map(
        lambda items: b"*%d\r\n%b%%1\r\n+a\r\n+b\r\n" % (len(items) + 1, b"".join(items))
    ),
)
MESSAGES = {
    line_size: TEXT.map(lambda text: text + b"\r\n"),
    postgres.startup_size: JUNK.map(lambda body: postgres.message(b"", b"\0\3\0\0" + body)),
    postgres.message_size: JUNK.map(lambda body: postgres.message(b"R", body)),
    mysql.packet_size: JUNK.map(lambda body: len(body).to_bytes(3, "little") + b"\1" + body),
    redis.value_size: REDIS_VALUES,
    smtp.reply_size: st.lists(TEXT).map(
        lambda lines: b"".join(b"250-%b\r\n" % line for line in lines) + b"250 OK\r\n"
    ),
}


class Pieces:
    """A link on which these bytes arrive, so many at a time."""

    def __init__(self, data, step):
        self.pieces = [data[at : at + step] for at in range(0, len(data), step)]

    def receive(self, _timeout=None):
        return self.pieces.pop(0) if self.pieces else b""

    def put_back(self, data):
        self.pieces[:0] = [data] if data else []

    def send(self, _data):
        pass

    def rest(self):
        return b"".join(self.pieces)


def test_a_password_crosses_a_network_only_hidden_verified_or_agreed():
    for hidden, verified, agreed in product([False, True], repeat=3):
        facts = {"hidden": hidden, "verified": verified, "agreed": agreed}
        for name in ("db.example.com", "10.0.0.5", "db", "localhost.example.com", "fe80::1"):
            assert may_cross(Host(name, 5432), **facts) == any(facts.values())
        assert all(may_cross(Host(name, 1), **facts) for name in ("localhost", "127.0.0.1", "::1"))


@pytest.mark.parametrize("size_of", MESSAGES)
@given(data=st.data(), rest=JUNK, step=st.integers(1, 50))
def test_a_message_is_read_whole_however_it_is_cut(size_of, data, rest, step):
    message = data.draw(MESSAGES[size_of])
    link = Pieces(message + rest, step)
    assert (read(link, size_of), link.rest()) == (message, rest)


@pytest.mark.parametrize("size_of", MESSAGES)
@given(junk=JUNK, step=st.integers(1, 50))
def test_junk_is_read_or_refused_and_no_byte_is_lost(size_of, junk, step):
    link, message = Pieces(junk, step), b""
    with suppress(Malformed, Abandoned):
        message = read(link, size_of)
        assert message
    assert message + link.rest() == junk


@given(WORDS, JUNK)
def test_a_redis_command_is_passed_on_exactly(words, junk):
    assert redis.words_in(redis.as_command(words)) == words
    assert not (found := redis.words_in(junk)) or redis.as_command(found) == junk


@pytest.mark.parametrize(
    ("command", "is_password"),
    [
        *((text, True) for text in ("auth X", "AUTH u X", "HELLO 3 auth u X SETNAME n")),
        ("HELLO 3 SETNAME AUTH AUTH u X", True),
        *((text, False) for text in ("AUTH X p", "AUTH a b X", "SET AUTH X", "HELLO 3 AUTH X")),
        *((text, False) for text in ("HELLO 3 SETNAME AUTH u X", "ECHO 3 AUTH u X")),
    ],
)
def test_only_the_password_of_a_redis_log_in_is_swapped(command, is_password):
    words = command.encode().split()
    assert (redis.password_position(words) == words.index(b"X")) == is_password


@given(TEXT, st.binary(max_size=300), st.binary(max_size=300), TEXT, JUNK)
def test_a_mysql_handshake_changes_only_in_its_answer(user, answer, other, database, junk):
    flags = mysql.WITH_DATABASE | mysql.WITH_PLUGIN | mysql.WITH_LONG_ANSWER
    before = flags.to_bytes(32, "little") + user + b"\0"
    response = mysql.Response(before, answer, database + b"\0plugin\0" + junk, b"plugin")
    assert mysql.parse_response(response.holding(answer)) == response
    assert mysql.parse_response(response.holding(other)) == response._replace(answer=other)
    with suppress(Malformed):
        assert mysql.parse_response(before + junk).answer in junk
    assert len(mysql.salt_in(junk)) <= 20 >= len(mysql.parse_switch(junk).salt)


@given(TEXT, TEXT.filter(lambda name: name != b"user"))
def test_the_postgres_user_is_found_among_other_settings(user, name):
    assert postgres.user_in(b"%b%b\0user\0user\0%b\0\0" % (bytes(8), name, user)) == user


@given(st.lists(st.tuples(TEXT, st.booleans()), min_size=2, max_size=2), JUNK)
def test_the_arguments_of_an_imap_log_in_are_read_in_each_form(arguments, junk):
    def written(text, is_literal):
        quoted = text.replace(b"\\", b"\\\\").replace(b'"', b'\\"')
        return b"{%d}\r\n%b" % (len(text), text) if is_literal else b'"%b"' % quoted

    line, _, rest = (b" ".join(written(*one) for one in arguments) + b"\r\n").partition(b"\r\n")
    assert imap.read_arguments(Pieces(rest, 3), line) == [text for text, _ in arguments]
    with suppress(Malformed, Abandoned):
        assert len(imap.read_arguments(Pieces(junk, 3), junk)) == 2


@given(st.sampled_from([b"PLAIN", b"LOGIN", b"CRAM-MD5", b"XOAUTH2", b"X"]), JUNK, JUNK)
def test_sasl_changes_nothing_but_a_stand_in(mechanism, response, challenge):
    def swap(given):
        return b"real" if given == b"stand-in" else given

    passwords = SimpleNamespace(swap=swap, swap_user=swap, stand_ins=lambda: [b"stand-in"])
    for encoded in (response, b64encode(response)):
        assert Sasl(mechanism, passwords).response(encoded, challenge) == encoded
    bearer = Sasl(b"XOAUTH2", passwords).response(b64encode(b"user=a\1auth=Bearer stand-in\1\1"))
    assert b64decode(bearer) == b"user=a\1auth=Bearer real\1\1"


@given(st.lists(st.sampled_from([b"abaXY123", b"ab", b"a", b"XY", b"."])), st.integers(1, 20))
def test_an_echo_is_masked_however_it_is_cut(parts, step):
    data, secret = b"".join(parts), b"abaXY123"
    server, passed = Pieces(data, step), b""
    mask = EchoMask([(b"", secret)], server, lambda: None)
    while piece := server.receive():
        passed += mask(piece)
    expected = data.replace(secret, b"*" * len(secret))
    assert len(passed) == len(data)
    for at, (got, wanted) in enumerate(zip(passed, expected, strict=True)):
        assert got == wanted or data.startswith(secret, at)  # a first letter is not held back


@given(JUNK)
def test_http_is_never_taken_for_a_log_in(junk):
    assert protocol_of(b"GET /" + junk, from_server=False) is None


@contextmanager
def saying(*replies, first=b""):
    """A server that answers each of the client's messages with the next of the replies."""
    heard = []

    def serve():
        with suppress(OSError):
            while True:
                with listener.accept()[0] as line, suppress(OSError):
                    line.sendall(first)
                    for reply in replies:
                        heard.append(line.recv(2**16))
                        line.sendall(reply)
                    while data := line.recv(2**16):
                        heard.append(data)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        port = listener.getsockname()[1]
        yield SimpleNamespace(port=port, host=f"127.0.0.1:{port}", heard=heard, first=first)
        listener.shutdown(socket.SHUT_RDWR)


def talk(agent, server, sent):
    code = f"""
import contextlib, socket
with socket.create_connection(("127.0.0.1", {server.port})) as line, contextlib.suppress(OSError):
    line.recv({len(server.first)}, socket.MSG_WAITALL)
    line.sendall({sent})
    while line.recv(999):
        pass"""
    return run(agent, code).text()


STARTUP = postgres.message(b"", b"\0\3\0\0user\0app\0\0")
GREETING = b"\x05\0\0\0\n8.0\0"
SCRAM = postgres.message(b"R", postgres.SASL + b"SCRAM-SHA-256\0\0")
ANSWER = f"{STARTUP} + b'p' + (len(PW) + 5).to_bytes(4) + PW.encode() + bytes(1)"


@pytest.mark.parametrize(
    ("first", "replies", "sent", "told"),
    [
        (b"", [b"R\x7f\xff\xff\xff"], STARTUP, "is over"),
        (b"", [b"R\0\0\0\0"], STARTUP, "shorter than its header"),
        (b"", [SCRAM, postgres.message(b"R", bytes(4))], ANSWER, "left SCRAM unfinished"),
        (b"", [SCRAM, postgres.message(b"R", postgres.SASL_CONTINUE + b"?")], ANSWER, "broke down"),
        (GREETING, [], b"\xff\xff\xff\1", "is over"),
        (GREETING, [], b"\1\0\0\1x", "cut short"),
        (b"", [b"HTTP/1.1 400 No\r\n"], redis.as_command([b"PING"]), "unknown type"),
        (b"220 hi\r\n", [], "b'x' * 2**21", "is over"),
        (b"220 hi\r\n", [], b"NOOP\rDATA\r\n", "control character"),
        (b"220 hi\r\n", [b"what?\r\n"], b"EHLO me\r\n", "start with a code"),
        (b"* OK hi\r\n", [], b"a LOGIN app {999999999}\r\n", "is over"),
        (b"* OK hi\r\n", [], b'a LOGIN "app\r\n', "a user and a password"),
    ],
    ids=lambda argument: argument if isinstance(argument, str) and len(argument) < 30 else "",
)
def test_a_bad_message_costs_only_its_connection(holding, plain, first, replies, sent, told):
    with saying(*replies, first=first) as server:
        agent = holding(server.host, allow_host=[plain.host])
        assert told in talk(agent, server, sent)
        assert PASSWORD.encode() not in b"".join(server.heard)
    fetch = f"import urllib.request; urllib.request.urlopen({plain.url!r}).status"
    assert value(agent, fetch) == "200"


@pytest.mark.parametrize(
    "refusal", [b"421 busy\r\n", b"* BYE busy\r\n", b"-ERR busy\r\n", b"\7\0\0\0\xff\x10\4busy"]
)
def test_a_busy_server_is_heard_and_not_taken_for_another_protocol(holding, refusal):
    with saying(first=refusal) as server:
        agent = holding(server.host)
        code = f"import socket; socket.create_connection(('127.0.0.1', {server.port})).recv(99)"
        assert (value(agent, code), agent.questions) == (repr(refusal), [])


def test_another_protocol_gets_an_explanation_and_an_offer(holding):
    with saying() as server:
        agent = holding(server.host, answers=["no", "yes"])
        code = f"""
import socket
with socket.create_connection(("127.0.0.1", {server.port})) as line:
    line.sendall(b"AMQP\\0\\0\\x09\\1" + os.environ["DB_PASSWORD"].encode())
    line.shutdown(socket.SHUT_WR)
    line.recv(1)"""
        declined, handed = run(agent, code).text(), run(agent, code).text()
        assert ("A stand-in cannot work" in declined, "declined" in declined) == (True, True)
        assert ("now handed DB_PASSWORD" in handed, server.heard) == (True, [])
        value(agent, code)
        assert server.heard[0].endswith(PASSWORD.encode())
        assert len(agent.questions) == 2


def test_a_web_apis_key_is_not_offered_for_another_protocol(start, secret):
    with saying(first=b"SSH-2.0-test\r\n") as server:
        agent = start()
        agent.session.keys.add("GITHUB_TOKEN", secret, ["127.0.0.1"])
        assert "it is not HTTP" in talk(agent, server, b"")
        assert agent.questions == []
