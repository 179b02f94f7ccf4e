"""Finds the skills and skill folders that fit a request, by its meaning and by its words."""

import math
import re
import threading
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from agent_repl.memory.meaning import Vector, coverage, is_known, text_vector, unit
from agent_repl.memory.vectors import Vectors
from agent_repl.memory.words import key_words
from agent_repl.skills.catalogue import Catalogue, Skill
from agent_repl.skills.folders import Folder
from agent_repl.skills.index import SkillIndex
from agent_repl.skills.word_index import WordIndex, texts_of

MOST_WORDS = 32
LONGEST_QUERY = 2_000
CANDIDATES = 30  # by meaning, and as many by words
TEXTS = "SELECT rowid AS row, name, summary, code FROM words"

# A fit is the likeness of two vectors, from 0 to 1, plus these. `benchmarks finding` measures them.
COVERAGE = 0.3
SHARED_WORDS = 0.35
NAMED = 1.0
PAST_REQUEST = -0.1  # two requests have more in common by chance than a request and a docstring
LEAST_FIT = 0.08
PARAPHRASE = 0.8
# What is known of a skill then decides among those that fit about as well.
EACH_DOUBLING_OF_CALLS, MOST_FOR_CALLS = 0.02, 0.1
THIS_PROJECT = 0.05
FAILING = SCRATCH = -0.15


class Match(NamedTuple):
    found: Skill | Folder
    fit: float


class _Candidate(NamedTuple):
    """A row of the index, what it stands for, and its text."""

    row: int
    found: Skill | Folder
    about: str
    bonus: float = 0


class Search:
    """The search of one conversation. Any thread may use it."""

    def __init__(self, index: SkillIndex, catalogue: Catalogue) -> None:
        self._index = index
        self._catalogue = catalogue
        self._words = WordIndex(index)
        self._vectors = Vectors(index.database, TEXTS, _embed)
        self._lock = threading.Lock()
        self._folders: list[tuple[int, Folder]] = []
        self._folders_as_of: object = None

    def best(self, query: str, limit: int, *, scratch: bool) -> list[Skill | Folder]:
        """The best first. Those that share neither a word nor a meaning with it are left out."""
        self._catalogue.refresh()
        with self._lock:
            self._catch_up()
            found = self._matches(query[:LONGEST_QUERY], max(limit, CANDIDATES), scratch)
            ranked = sorted(found, key=lambda it: -it.fit - _standing(it.found))
        in_force = (it.found for it in ranked if self._catalogue.is_in_force(it.found))
        return list(islice(in_force, limit))

    def paraphrases(self, skill: Skill) -> list[Skill]:
        """The others that mean nearly what it does."""
        name, summary, _rest, code = texts_of(skill.name, skill.doc, skill.source)
        vector = _embed(name, summary, code)
        with self._lock:
            self._catch_up()
            nearest = self._catalogue.described_by(self._vectors.nearest(vector, 10))
            close = (it for row, it in nearest if self._vectors.likeness(row, vector) >= PARAPHRASE)
            return [it for it in close if it.name != skill.name]

    def _catch_up(self) -> None:
        self._words.catch_up()
        folders = self._catalogue.usable_folders()
        if self._folders_as_of != (as_of := (folders, self._index.database.openings)):
            texts = [texts_of(it.name, it.description, "") for it in folders]
            self._folders = list(zip(self._words.rows_of_folders(texts), folders, strict=True))
            self._folders_as_of = as_of
        self._vectors.catch_up()

    def _matches(self, query: str, wanted: int, scratch: bool) -> list[Match]:
        words = list(dict.fromkeys(key_words(query, 10 * MOST_WORDS)))[:MOST_WORDS]
        counts, size = {word: self._words.count(word) for word in words}, self._words.size()
        words = words if any(counts[word] or is_known(word) for word in words) else []
        vector = text_vector(words)
        weights = [math.log(1 + size / (1 + counts[word])) for word in words]
        usual_score = 2 * math.sqrt(len(words) or 1) * math.log(size + 2)
        # A name that is also a word, such as `report`, is not taken to be meant as a name.
        names = {it for it in re.findall(r"\w+(?:-\w+)*", query) if re.search(r".[_A-Z-]", it)}
        names.add(query.strip())
        count = wanted
        while True:  # many of the rows may be old versions, or scratch
            scores = self._words.best(counts, count)
            rows = {*scores, *self._vectors.nearest(vector, count)}
            candidates = list(self._candidates(rows, names, scratch))
            if len({it.found.name for it in candidates}) >= wanted * 2 // 3 or count >= size:
                break
            count *= 4
        fits: dict[Skill | Folder, float] = {}
        for row, found, about, bonus in candidates:
            summary = key_words(found.name + " " + about.strip().partition("\n\n")[0], 40)
            fit = self._vectors.likeness(row, vector) + COVERAGE * coverage(words, weights, summary)
            # Squared, so that one word in common, which is often chance, counts for little.
            fit += SHARED_WORDS * (scores.get(row, 0) / usual_score) ** 2
            fit += bonus + NAMED * _is_named(found, names)
            if fit >= LEAST_FIT or row in scores:
                fits[found] = max(fit, fits.get(found, fit))
        return [Match(*it) for it in fits.items()]

    def _candidates(self, rows: set[int], names: set[str], scratch: bool) -> Iterator[_Candidate]:
        requests = self._words.requests(rows)
        served = (name for _row, name, _text in requests)
        described = self._catalogue.described_by(rows, [*names, *served], scratch=scratch)
        yield from (_Candidate(row, skill, skill.doc) for row, skill in described)
        folders = [it for it in self._folders if it[0] in rows or _is_named(it[1], names)]
        yield from (_Candidate(row, folder, folder.description) for row, folder in folders)
        skills = {skill.name: skill for _row, skill in described}
        for row, name, text in requests:
            if name in skills:
                yield _Candidate(row, skills[name], text, PAST_REQUEST)


def _is_named(found: Skill | Folder, names: set[str]) -> bool:
    return found.name in names or found.name.replace("-", "_") in names


def _embed(name: str, summary: str, code: str) -> Vector:
    name_vector, summary_vector, code_vector = (
        text_vector(it.split()) for it in (name, summary, code)
    )
    return unit(summary_vector + 0.6 * (name_vector + code_vector))


def _standing(found: Skill | Folder) -> float:
    if isinstance(found, Folder):
        return THIS_PROJECT
    successes = max(found.calls - found.failures, 0)
    return (
        min(EACH_DOUBLING_OF_CALLS * math.log2(1 + successes), MOST_FOR_CALLS)
        + THIS_PROJECT * (not found.project)
        + FAILING * bool(found.keeps_failing)
        + SCRATCH * found.is_scratch
    )
