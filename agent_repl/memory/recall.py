"""Finds passages in all conversations, for `recall()` and `/search`."""

import json
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import count, islice
from pathlib import Path
from typing import Any, NamedTuple

from agent_repl.errors import Failure
from agent_repl.events import Compaction, TurnStarted
from agent_repl.memory.index import Index
from agent_repl.memory.passages import WORD_BREAK, open_index, with_word_breaks
from agent_repl.memory.transcript import Transcript
from agent_repl.memory.words import key_words, pieces

MOST_RESULTS = 100
MOST_TERMS = 32
LONGEST_QUERY = 2000
BATCH = 500
LONGEST_SNIPPET = 200
CANDIDATES = 60  # by meaning, and as many by words
PASSAGE_WORDS = 150
# A fit is the likeness of two vectors, from 0 to 1, plus these.
COVERAGE, SHARED_WORDS = 0.4, 0.3
LEAST_FIT = 0.3

BEST_FIRST = f"""
SELECT id, turn, text, conversation, folder, passages.time, role FROM (
    SELECT rowid AS id, bm25(words) AS score FROM words WHERE words MATCH ?
    ORDER BY score, id DESC LIMIT {BATCH} OFFSET ?
) JOIN passages USING (id) JOIN (SELECT conversation, folder FROM bookmarks) USING (conversation)
ORDER BY score, id DESC
"""
ROWS = """
SELECT id, passages.turn, text, conversation, folder, passages.time, role FROM passages
JOIN bookmarks USING (conversation) WHERE id IN (SELECT value FROM json_each(?))
"""
SAID = "SELECT id AS row, text FROM passages WHERE role IN ('user', 'assistant')"
SNIPPET = "SELECT snippet(words, 0, '', '', '…', 32) FROM words WHERE words MATCH ? AND rowid = ?"


class Hit(NamedTuple):
    """A passage that a search found.

    `snippet` is the part of `text` that matches. A `partial` hit lacks some or all of the words.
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
    """Passages with all the words, then those with some or with a like meaning.

    Only double quotes are syntax. A query with a phrase is searched by its words alone.
    """
    hits: dict[str, Hit] = {}  # by text, since a fork repeats its parent
    text = query[:LONGEST_QUERY].encode(errors="replace").decode().replace("\0", " ")
    every, some = _matches(text)
    if not every:
        return []
    with closing(open_index(home)) as index:
        index.refresh()
        rest = _best_first(index, some)
        if not re.search('"[^"]+"', text):
            rest = _by_meaning(index, text, rest)
        for partial, match, rows in ((False, every, _best_first(index, every)), (True, some, rest)):
            for row, turn, passage, *where in rows:
                if passage in hits or (skipped_turn and turn == skipped_turn):
                    continue
                start = passage[:LONGEST_SNIPPET] + "…" * (len(passage) > LONGEST_SNIPPET)
                [(snippet,)] = index.query(SNIPPET, (match, row)) or [(start,)]
                plain = (part.replace(WORD_BREAK, "").strip() for part in (passage, snippet))
                hits[passage] = Hit._make([*where, *plain, partial])
                if len(hits) == limit:
                    return list(hits.values())
    return list(hits.values())


def _by_meaning(index: Index, query: str, by_words: Iterator[Any]) -> Iterator[Any]:
    """The best of these rows and the nearest in meaning, in one order, and then the other rows."""
    from agent_repl.memory.meaning import coverage, is_known, text_vector
    from agent_repl.memory.vectors import Vectors

    words = list(dict.fromkeys(key_words(query, MOST_TERMS)))
    if any(map(is_known, words)):
        vector = text_vector(words)
        vectors = Vectors(index, SAID, lambda text: text_vector(key_words(text, PASSAGE_WORDS)))
        vectors.catch_up()
        places = {row: place for place, row in enumerate(islice(by_words, CANDIDATES))}
        nearest = index.query(ROWS, [json.dumps(vectors.nearest(vector, CANDIDATES))])
        fits = {}
        for row in {*places, *nearest}:
            its_words = key_words(row[2], PASSAGE_WORDS)
            fit = float(text_vector(its_words) @ vector)
            fit += COVERAGE * coverage(words, [1] * len(words), its_words)
            if row in places or fit >= LEAST_FIT:
                fits[row] = fit + (SHARED_WORDS / (3 + places[row]) if row in places else 0)
        yield from sorted(fits, key=lambda row: (fits[row], row[0]), reverse=True)
    yield from by_words


def _best_first(index: Index, match: str) -> Iterator[Any]:
    for offset in count(0, BATCH):
        rows = index.query(BEST_FIRST, (match, offset))
        yield from rows
        if len(rows) < BATCH:
            return


def local_time(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))


def _matches(text: str) -> tuple[str, str]:
    """The search for all the words, and that for some."""
    found = re.findall(r'"([^"]+)"|([^\s"]+)', text)
    every = _joined(" AND ", (phrase or word for phrase, word in found))
    some = _joined(" OR ", (it for phrase, word in found for it in [phrase, *pieces(word)]))
    return every, some


def _joined(joint: str, candidates: Iterable[str]) -> str:
    terms = dict.fromkeys(term for term in candidates if any(map(str.isalnum, term)))
    return joint.join(f'"{with_word_breaks(term)}"' for term in islice(terms, MOST_TERMS))
