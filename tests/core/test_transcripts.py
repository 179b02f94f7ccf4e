import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.cells import value

from agent_repl import Agent
from agent_repl.errors import Failure
from agent_repl.events import CellResult, Notice, Record, UserMessage
from agent_repl.memory.format import read_transcript
from agent_repl.memory.store import Store


def notices(events):
    return " ".join(event.text for event in events if isinstance(event, Notice))


def converse(server, *messages, **options):
    server.default = "Noted."
    with Agent(**server.options, **options) as agent:
        events = [event for message in messages for event in agent.turn(message)]
        return agent.session.transcript.path, notices(events)


def said(path):
    return [r.text for r in read_transcript(path).records if isinstance(r, UserMessage)]


def test_a_cut_off_last_line_costs_only_itself(server):
    path, _ = converse(server, "one")
    path.write_bytes(path.read_bytes()[:-9])
    assert "cut short" in converse(server, "two", resume=True)[1]
    assert converse(server, "three", resume=True)[1] == ""
    assert said(path) == ["one", "two", "three"]


@pytest.mark.parametrize("kind", ["UserMessage", "AssistantMessage", "TurnStarted", "TurnEnded"])
def test_a_damaged_line_in_the_middle_costs_only_itself(server, kind):
    path, _ = converse(server, "one", "two")
    path.write_bytes(path.read_bytes().replace(f'"{kind}"'.encode(), b"\0\xff", 1))
    assert "damaged" in converse(server, "three", resume=True)[1]
    assert said(path)[-2:] == ["two", "three"]
    assert server.rejected == []


LATER_RECORD = '{"type":"FromALaterVersion","when":[1.50,{"é":null}]}\n'.encode()


def test_a_record_of_an_unknown_kind_is_skipped_and_kept_also_by_a_fork(server):
    path, _ = converse(server, "one")
    known = len(read_transcript(path).records)
    path.write_bytes(path.read_bytes() + LATER_RECORD)
    with Agent(**server.options, resume=True) as holder:
        assert len(holder.session.transcript.live) == known + 1  # a Compaction counts it
        assert notices(holder.turn("two")) == ""
        assert "one" in value(holder, "recall('one')")
        fork, told = converse(server, "three", resume=True)
    assert "is a fork" in told
    assert "damaged" not in told
    assert said(fork) == ["one", "two", "three"]
    assert path.read_bytes().count(LATER_RECORD) == fork.read_bytes().count(LATER_RECORD) == 1
    assert "FromALaterVersion" not in server.requests[-1].text


@pytest.mark.parametrize(
    "line", ['{"type":"UserMessage"}', '{"type":7}', '{"text":"x"}', "[]", '{"type":"Later",']
)
def test_a_line_that_is_no_record_of_any_version_is_damage(server, line):
    path, _ = converse(server, "one")
    path.write_text(f"{path.read_text()}{line}\n")
    assert "damaged" in converse(server, "two", resume=True)[1]


def test_a_kind_of_record_must_spell_out_its_tag():
    with pytest.raises(TypeError, match="needs a tag"):
        type(Record)("Untagged", (Record,), {})


def test_a_newer_transcript_is_refused_and_left_alone(server):
    path, _ = converse(server, "one")
    header, _, rest = path.read_text().partition("\n")
    newer = json.dumps({**json.loads(header), "version": 99}) + "\n" + rest
    path.write_text(newer)
    with (
        Agent(**server.options, resume=True) as agent,
        pytest.raises(Failure, match="newer agent-repl"),
    ):
        agent.ask("Hi")
    with Agent() as agent:
        assert value(agent, "def one(): return 1\none()") == "1"
    assert path.read_text() == newer


def test_a_second_writer_forks(server):
    server.default = "Noted."
    with Agent(**server.options) as first:
        first.ask("shared")
        fork, told = converse(server, "only in the fork", resume=True)
        first.ask("only in the first")
        assert said(first.session.transcript.path) == ["shared", "only in the first"]
    assert said(fork) == ["shared", "only in the fork"]
    assert "fork" in told


RECORDS = st.lists(
    st.builds(UserMessage, text=st.text())
    | st.builds(CellResult, id=st.text(), status=st.just("ok"), output=st.text()),
    min_size=1,
    max_size=8,
)


@given(RECORDS, st.data())
def test_the_reader_keeps_every_line_that_damage_did_not_touch(records, data):
    with tempfile.TemporaryDirectory() as folder:
        transcript = Store(Path(folder)).start("folder", "api")
        for record in records:
            transcript.append(record)
        transcript.close()
        assert read_transcript(transcript.path).records == records

        lines = transcript.path.read_bytes().split(b"\n")
        hit = data.draw(st.integers(1, len(records)))
        cut = data.draw(st.integers(1, len(lines[hit]) - 1))
        lines[hit] = lines[hit][:cut] + b"\0" + data.draw(st.binary()).replace(b"\n", b"")
        transcript.path.write_bytes(b"\n".join(lines))
        contents = read_transcript(transcript.path)
        assert contents.records == records[: hit - 1] + records[hit:]
        assert contents.damaged_lines == [hit + 1]
