"""However a server cuts a reply into pieces, the same reply comes out."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st
from support.model_server import Reply
from support.model_wire import chat_chunks, chunk, response_events

from agent_repl.events import CodeDelta, TextDelta
from agent_repl.model.chat import Chat
from agent_repl.model.client import DONE
from agent_repl.model.draft import Draft
from agent_repl.model.endpoint import Endpoint
from agent_repl.model.responses import Responses
from agent_repl.model.wire import Wanted
from agent_repl.providers import CUSTOM

ENDPOINT = Endpoint(CUSTOM, "mock", "")
AWKWARD = st.lists(st.sampled_from([*'\\"{}\n\tu😀é ', '"code": "', "\\u00e9", "d83d"])).map(
    "".join
)
TEXT = st.text(max_size=20) | AWKWARD
CODES = st.lists(TEXT.filter(str.strip), max_size=4)


def assemble(wire, events):
    draft = Draft()
    events = (DONE if event == "[DONE]" else event for event in events)
    return draft, [shown for event in events for shown in wire.read(event, draft)]


def check(draft, shown, text, codes):
    calls = draft.finish_calls({"used"})
    assert [(call.code, call.problem) for call in calls] == [(code, None) for code in codes]
    assert len({call.id for call in calls} - {"used", ""}) == len(codes)
    assert draft.text == "".join(item.text for item in shown if isinstance(item, TextDelta)) == text
    for index, code in enumerate(codes):
        deltas = (item for item in shown if isinstance(item, CodeDelta) and item.index == index)
        assert "".join(delta.text for delta in deltas) == code


@settings(max_examples=400)
@given(
    text=TEXT,
    codes=CODES,
    indexing=st.sampled_from(["counted", "from one", "zero", "none"]),
    ids=st.sampled_from(["first", "every", "none", "used"]),
    repeats_name=st.booleans(),
    escapes=st.booleans(),
    random=st.randoms(use_true_random=False),
)
def test_chat_in_any_dialect(text, codes, indexing, ids, repeats_name, escapes, random):
    events = [chunk(content=letter) for letter in text]
    for number, code in enumerate(codes):
        arguments = json.dumps({"code": code}, ensure_ascii=escapes)
        cuts = sorted({0, *(random.randrange(len(arguments)) for _ in range(random.randrange(9)))})
        for begin, end in zip(cuts, [*cuts[1:], None], strict=True):
            part = {"function": {"arguments": arguments[begin:end]}}
            if not begin or repeats_name:
                part["function"]["name"] = "python_eval"
            if indexing != "none":
                part["index"] = {"counted": number, "from one": number + 1, "zero": 0}[indexing]
            if ids == "every" or (not begin and ids != "none"):
                part["id"] = "used" if ids == "used" else f"call_{number}"
            events.append(chunk(tool_calls=[part]))
    check(*assemble(Chat(ENDPOINT, Wanted()), [*events, chunk("stop")]), text, codes)


@settings(max_examples=200)
@given(TEXT, CODES, st.integers(1, 9), st.booleans(), st.data())
def test_both_formats_whole_or_cut_off(text, codes, piece, responses, data):
    wire, render = (Responses, response_events) if responses else (Chat, chat_chunks)
    calls = [(f"call_{number}", json.dumps({"code": code})) for number, code in enumerate(codes)]
    events = list(render(Reply(text, reasoning="Hmm.", piece=piece), calls, (9, 3, 5)))
    draft, shown = assemble(wire(ENDPOINT, Wanted()), events)
    check(draft, shown, text, codes)
    assert (draft.ending, draft.reasoning, draft.counts[:3]) == ("done", "Hmm.", (9, 5, 3))

    cut = data.draw(st.integers(0, len(events) - (1 if responses else 3)))
    assert assemble(wire(ENDPOINT, Wanted()), events[:cut])[0].ending is None
