"""Turns words into vectors that are close when their meanings are, with WordLlama's weights.

The two files are read from the `wordllama` package, which is never imported: its loader sets up
logging for the whole process and may download, and its tokenizer takes 120 ms to build.
"""

from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path

import msgspec
import numpy
from numpy.typing import NDArray

from agent_repl.errors import Failure

Vector = NDArray[numpy.float32]

DIMENSIONS = 256
VOCABULARY = "tokenizers/l2_supercat_tokenizer_config.json"
WEIGHTS = "weights/l2_supercat_256.safetensors"
# Two words that are less alike than the first are unrelated. Beyond the second they are synonyms.
UNRELATED, SYNONYMS = 0.1, 0.5
ENDINGS = [("s", ""), ("es", ""), ("ies", "y"), ("ly", "")]
ENDINGS += [(ending, new) for ending in ("ed", "ing", "er") for new in ("", "e")]
# Like numbers, these say which case is meant, and not what is to be done.
_DATES = """january february march april may june july august september october november december
monday tuesday wednesday thursday friday saturday sunday"""
DATES = frozenset(_DATES.split())
GLOSS_WEIGHT, USUAL_LENGTH = 1.5, 14
PREFIXES = ("un", "re", "over", "mis", "non")


class _Model(msgspec.Struct):
    vocab: dict[str, int]


class _Tokenizer(msgspec.Struct):
    model: _Model


def text_vector(words: Iterable[str]) -> Vector:
    """Of length 1, or 0 if no word has a meaning. A word counts once."""
    return unit(_word_vectors(words).sum(axis=0))


def coverage(words: Sequence[str], weights: Sequence[float], others: Iterable[str]) -> float:
    """The weighted share of these distinct `words` that have a synonym among the `others`."""
    alike = unit(_word_vectors(words)) @ unit(_word_vectors(others)).T
    best = alike.max(axis=1, initial=UNRELATED).clip(max=SYNONYMS)
    return float((best - UNRELATED) @ weights) / (SYNONYMS - UNRELATED) / (sum(weights) or 1)


def is_known(word: str) -> bool:
    """The model knows English. A word that falls into tokens of a letter or two is noise to it."""
    if _gloss(word):
        return True
    return word.isascii() and any(2 * len(tokens(it)) <= len(it) for it in [word, *_stems(word)])


def unit(vectors: Vector) -> Vector:
    scaled: Vector = vectors / (numpy.sqrt((vectors * vectors).sum(axis=-1, keepdims=True)) + 1e-9)
    return scaled


def tokens(word: str) -> list[int]:
    """Byte-pair encoding. Of two tokens, the one with the lower number is merged first."""
    vocabulary, parts = _load()[0], ["▁", *word]
    while merges := [
        (vocabulary[left + right], position)
        for position, (left, right) in enumerate(pairwise(parts))
        if left + right in vocabulary
    ]:
        position = min(merges)[1]
        parts[position : position + 2] = [parts[position] + parts[position + 1]]
    return [vocabulary[part] for part in parts if part in vocabulary and part != "▁"]


def _word_vectors(words: Iterable[str]) -> Vector:
    rows = [_word_vector(word) for word in dict.fromkeys(words)]
    return numpy.array(rows, numpy.float32).reshape(-1, DIMENSIONS)


@lru_cache(8192)
def _word_vector(word: str) -> Vector:
    """A word that falls into several tokens gets a poor vector, so its other forms count too,
    and so does its meaning in the glossary.

    A rare word's vector is long. It is shortened, so that one such word does not drown the rest.
    """
    if word.isdigit() or word in DATES:
        return numpy.zeros(DIMENSIONS, numpy.float32)
    vocabulary, table = _load()
    spelled = tokens(word)
    stem, stem_spelled = word, spelled
    for other in _stems(word) if len(spelled) > 1 else ():
        if len(other_spelled := tokens(other)) < len(stem_spelled):
            stem, stem_spelled = other, other_spelled
    variants = (f"▁{stem.capitalize()}", f"▁{stem}s")
    whole = [vocabulary[it] for it in variants if it in vocabulary]
    forms = table[stem_spelled + whole].sum(axis=0, dtype=numpy.float32) / (1 + len(whole))
    total = (table[spelled].sum(axis=0, dtype=numpy.float32) + 2 * forms) / 3
    if gloss := _gloss(word):
        meant = table[[it for part in gloss.split() for it in tokens(part)]].sum(0, numpy.float32)
        total = USUAL_LENGTH * unit(unit(total) + GLOSS_WEIGHT * unit(meant))
    shortened: Vector = total / (float(total @ total) + 1e-9) ** 0.125
    return shortened


def _gloss(word: str) -> str:
    return next(filter(None, map(_glossary().get, [word, *_stems(word, prefixes=False)])), "")


def _stems(word: str, *, prefixes: bool = True) -> list[str]:
    """What an English word might be without its ending or its prefix."""
    stems = [word.removesuffix(end) + new for end, new in ENDINGS if word[3:].endswith(end)]
    bare = (it.removeprefix(prefix) for it in (word, *stems) for prefix in PREFIXES * prefixes)
    return list(dict.fromkeys([*stems, *(it for it in bare if len(it) > 3 and it != word)]))


@cache
def _glossary() -> dict[str, str]:
    lines = Path(__file__).with_name("glossary.txt").read_text(encoding="utf-8").splitlines()
    entries = (line.split(" = ") for line in lines if line and not line.startswith("#"))
    return {word: meaning for words, meaning in entries for word in words.split()}


@cache
def _load() -> tuple[dict[str, int], NDArray[numpy.float16]]:
    spec = find_spec("wordllama")
    if not (spec and spec.origin):
        raise Failure("Search needs the package wordllama. Install agent-repl again.")
    folder = Path(spec.origin).parent
    vocabulary = msgspec.json.decode((folder / VOCABULARY).read_bytes(), type=_Tokenizer)
    # The file is a header and then one table, of which only the rows that are used get read.
    whole = numpy.asarray(numpy.memmap(folder / WEIGHTS, numpy.float16, "r"))
    table = whole[-len(vocabulary.model.vocab) * DIMENSIONS :]
    return vocabulary.model.vocab, table.reshape(-1, DIMENSIONS)
