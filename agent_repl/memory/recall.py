"""Finds passages in all conversations, for `recall()` and `/search`."""

import re
import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import count, islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple

from agent_repl.errors import Failure
from agent_repl.events import Compaction, TurnStarted
from agent_repl.memory.index import Index
from agent_repl.memory.passages import UNSPACED, WORD_BREAK, open_index, with_word_breaks
from agent_repl.memory.transcript import Transcript

MOST_RESULTS = 100
MOST_TERMS = 32
LONGEST_QUERY = 2000
BATCH = 500

BEST_FIRST = f"""
SELECT id, turn, text, conversation, folder, passages.time, role FROM (
    SELECT rowid AS id, bm25(words) AS score FROM words WHERE words MATCH ?
    ORDER BY score, id DESC LIMIT {BATCH} OFFSET ?
) JOIN passages USING (id) JOIN (SELECT conversation, folder FROM bookmarks) USING (conversation)
ORDER BY score, id DESC
"""
SNIPPET = "SELECT snippet(words, 0, '', '', '…', 32) FROM words WHERE words MATCH ? AND rowid = ?"


class Hit(NamedTuple):
    """A passage that a search found.

    `snippet` is the part of `text` that matches. A `partial` hit lacks some of the words.
    """

    conversation: str
    folder: str
    time: float
    role: str
    text: str
    snippet: str
    partial: bool


def recall(home: Path, transcript: Transcript, query: str, limit: int) -> list[dict[str, str]]:
    """`recall()`, as a cell of this transcript's conversation calls it."""
    if not isinstance(query, str) or not isinstance(limit, int) or not 0 < limit <= MOST_RESULTS:
        raise Failure(f"recall() takes some text, and a limit from 1 to {MOST_RESULTS}.")
    # The model has the present turn before it, unless that has been compacted.
    turn = transcript.last_turn()
    in_view = ""
    if turn and isinstance(turn[0], TurnStarted) and transcript.turn_is_open():
        in_view = "" if any(isinstance(record, Compaction) for record in turn) else turn[0].turn
    hits = search(home, query, limit, skipped_turn=in_view)
    return [
        {
            "conversation": hit.conversation,
            "date": local_time(hit.time),
            "folder": hit.folder,
            "role": hit.role,
            "text": hit.text,
        }
        for hit in hits
    ]


def search(home: Path, query: str, limit: int, *, skipped_turn: str = "") -> list[Hit]:
    """Passages with all the words, then those with some. Only double quotes are syntax."""
    hits: dict[str, Hit] = {}  # by text, since a fork repeats its parent
    with closing(open_index(home)) as index:
        index.refresh()
        for partial, match in enumerate(_matches(query)):
            for row, turn, text, *where in _best_first(index, match):
                if text in hits or (skipped_turn and turn == skipped_turn):
                    continue
                for (snippet,) in index.query(SNIPPET, (match, row)):
                    plain = (part.replace(WORD_BREAK, "").strip() for part in (text, snippet))
                    hits[text] = Hit._make([*where, *plain, bool(partial)])
                if len(hits) == limit:
                    return list(hits.values())
    return list(hits.values())


def _best_first(index: Index, match: str) -> Iterator[Any]:
    for offset in count(0, BATCH):
        rows = index.query(BEST_FIRST, (match, offset))
        yield from rows
        if len(rows) < BATCH:
            return


def local_time(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))


def _matches(query: str) -> list[str]:
    """The search for all the words and, unless it is the same, that for some."""
    text = query[:LONGEST_QUERY].encode(errors="replace").decode().replace("\0", " ")
    found = re.findall(r'"([^"]+)"|([^\s"]+)', text)
    every = _joined(" AND ", (phrase or word for phrase, word in found))
    some = _joined(" OR ", (it for phrase, word in found for it in [phrase, *_pieces(word)]))
    return [match for match in dict.fromkeys([every, some]) if match]


def _pieces(word: str) -> Iterator[str]:
    """Split text in a script without spaces into pairs of characters, as any may be a word."""
    for position, part in enumerate(re.split(f"({UNSPACED})", word)):
        if position % 2 and len(part) > 1:
            yield from map("".join, pairwise(part))
        else:
            yield part


def _joined(joint: str, candidates: Iterable[str]) -> str:
    terms = dict.fromkeys(term for term in candidates if any(map(str.isalnum, term)))
    return joint.join(f'"{with_word_breaks(term)}"' for term in islice(terms, MOST_TERMS))
