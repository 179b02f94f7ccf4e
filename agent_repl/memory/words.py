"""Splits prose and code into the words that a search compares."""

import re
from collections.abc import Iterator
from itertools import pairwise

# Scripts that are written without spaces.
UNSPACED = "[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]+"
WORD = re.compile(r"[^\W\d_]+|\d+")
CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
LONGEST_WORD = 24
_COMMON = """a about am an and any are as at be been but by can could d did do does for from get
give had has have he her here his how i if in into is it its just like ll m me my need of on or our
please python re s shall she should so some t that the their them there these they this those to us
ve want was we were what when where which who why will with would you your"""
COMMON = frozenset(_COMMON.split())


def key_words(text: str, limit: int) -> list[str]:
    """The first that say something, in lower case. `parseDate` and `parse_date` are two each."""
    words = WORD.findall(CAMEL_HUMP.sub(" ", text[: limit * 60]).lower())
    if not text.isascii():
        words = [piece for word in words for piece in pieces(word)]
    return [it for it in words if it not in COMMON and 0 < len(it) <= LONGEST_WORD][:limit]


def pieces(word: str) -> Iterator[str]:
    """Split text in a script without spaces into pairs of characters, as any may be a word."""
    for position, part in enumerate(re.split(f"({UNSPACED})", word)):
        if position % 2 and len(part) > 1:
            yield from map("".join, pairwise(part))
        else:
            yield part
