"""Finds, in what the user typed, the word that a sentence gives as a password.

A password need not look random, so two things are weighed: how unlike other words a word is, and
how closely the sentence ties it to a cue such as "password" or "log in". Each cue takes one word.
"""

import re
from bisect import bisect
from collections.abc import Iterator
from enum import IntEnum
from functools import cache
from itertools import islice
from typing import NamedTuple

from agent_repl.keys import password_words as words
from agent_repl.keys.logins import find_logins, is_sample_password
from agent_repl.keys.marks import STAND_IN
from agent_repl.keys.tokens import PATH_OR_URL, Found, is_hash, is_wordy, pattern

REACH = 160
SHORT_MESSAGE = 400
MOST_CUES = 500  # of each kind
LONGEST_LOOSE = 24  # a longer word that no cue points straight at is more likely an id
_MARK = "\0"
_LETTERS = "!#-&(-_a-~À-ÿ"  # no quotes
_WORD = (
    r"""(?<![a-z0-9])(?P<quote>["'`])(?P<quoted>(?:(?!(?P=quote))[^\n]){1,99}+)(?P=quote)(?![a-z0-9])"""
    r"|[“‘«„「](?P<curly>[^\n”’»“」]{1,99}+)[”’»“」]"
    rf"|(?P<bare>[{_LETTERS}{_MARK}]++)"
)
# What may be joined to a password's front: `pw=`, `admin:`, `sa/`, `<pass>`, `call(`.
_JOINED = r"[(\[{<|,;=:>/]+|[\w.@\\$-]{1,60}+\**(?:=>|[=:/(>,])(?=[^\s=])"
_BEHIND = r"@/\w*$|@localhost\b.*|</\w+>.*|;[A-Z][a-z]+$|@(?://[\w.-]+|[\w-]+(?:\.[\w-]+)+(?=[:/]))[\w/.:]*$|,[a-z_]+=.*"
_ASSIGNED = r"""(?i)pass(?:word|phrase)["']?(?: ?[=:] ?| is )["']\Z"""
_USUAL = r"^[A-Z][a-z]{6,}1$|[a-z][0134][a-z]{3}|[a-z]{3}[0134][a-z]"  # Welcome1, my-s3cret
# No call has a number for half its name, as `Tree77(house)` has, or goes on after its bracket.
_BRACKETED = (
    rf"(?!(?i:{words.TERMS})\d)[A-Z][a-z]+\d\d+[a-z]*[(\[]\w+[)\]][\w!]*|\w+[(\[]\w+[)\]]\w+!?"
)
_OTHER_THINGS = (
    PATH_OR_URL,
    r".*/$|[\w.-]+\.[a-z]{1,5}\d?(?::\d+)?(?:/.*)?$|[\w-]+:\d+$",  # a folder, a file, a host
    r"[\w.+-]+@[\w-]+(?:\.[\w-]+)*\.[a-z]{2,}$",  # an address
    r"--?[a-z]|\$[A-Z_{(]+\d*$|\$[a-z_]+$",  # an option, a variable
    r"[a-z/@-]+[@:=^~<>-]*v?\d+(?:\.[\dx]+)+|[v^~]?\d+(?:[.:/x-]\d+)+|.*==\d",  # a version, a date
    r"\d+(?:[a-zA-Z]{1,3}|days|hours|min\w*|chars|times|years|months|weeks)$",  # an amount
    r"[A-Z]{2,}-\d+$|(?:PR|[a-z/-]+)#\d+$|\d+#|[#@.]\w+$",  # a ticket, a handle
    r".*(?:[(\[{].*[)\]}]|\w[\]}]|\w\($|\)!)",  # code
    r"[a-z_]+\.[A-Z][a-z]+\d?$|\w+#[a-z_]+$|[a-z]+\+[a-z]+\d?$",  # a class, a method, a driver
    r"\w+![A-Z]{1,2}\d+(?::|$)|(?i:ctrl|cmd|alt)\+",  # a spreadsheet's cell, a shortcut
    rf"(?i:{words.TERMS})[-_.]?v?\d[\w.-]{{0,5}}!?$",
)
_NOT_A_PASSWORD = "|".join(_OTHER_THINGS)
# What a password manager makes, which may hold any sign. It counts only straight after its cue.
_GENERATED = (
    r"(?=\S*[A-Z])(?=\S*[a-z])(?=\S*[^\sA-Za-z])(?![a-z_.]{3,}\d?[:/(\[=]|\$\{|\S*;\w+=|[\"'`<])"
    r"[!-~]{8,64}(?<![.,\"'`])(?=[.,]?(?:\s|\Z))"
)


class Oddness(IntEnum):
    """How unlike the other words of a message a word is."""

    PLAIN = 0  # swordfish
    NAME = 1  # web-01, Form2, 4711
    LIKELY = 2  # tiger42
    STRONG = 3  # Xk4vTq9z
    SURE = 4  # Summer2024!


class _Word(NamedTuple):
    """A word of the message at `start:end`, without the punctuation around it."""

    start: int
    end: int
    text: str
    oddness: Oddness
    is_quoted: bool


@cache
def _search(source: str) -> re.Pattern[str]:
    return re.compile(source, re.IGNORECASE)


def find_passwords(text: str, reply: str = "") -> Iterator[Found]:
    """`reply` is what the model said last, which may have been a request for a password."""
    yield from (certain := list(find_logins(text, is_typed=True)))
    letters = list(pattern(rf"{STAND_IN}|\[masked \w+\]").sub(lambda it: _MARK * len(it[0]), text))
    for key in certain:
        letters[key.start : key.end] = _MARK * (key.end - key.start)
    text = "".join(letters)
    kinds = {"password": words.PASSWORD, "weak": words.WEAK, "login": words.LOGIN}
    cues = [
        (kind, *cue.span())
        for kind, source in kinds.items()
        for cue in islice(_search(source).finditer(text), MOST_CUES)
    ]
    if len(text) <= SHORT_MESSAGE:
        is_asked = _search(words.PASSWORD).search(reply[-SHORT_MESSAGE:])
        cues.append(("asked" if is_asked else "none", 0, 0))
    in_reach = (word for lines in _lines_near(text, cues) for word in _words(text, *lines))
    found = sorted([*in_reach, *_app_passwords(text)])
    starts = [word.start for word in found]
    taken: dict[int, Found] = {}
    for kind, start, end in cues:
        reach = REACH if end else SHORT_MESSAGE
        near = found[bisect(starts, start - REACH - 1) : bisect(starts, end + reach)]
        if kind == "password" and (whole := _generated(text, end)):
            near = [whole]
        scores = [
            (_score(text, word, kind, start, end), -abs(word.start - end), word)
            for word in near
            if word.oddness or 0 <= word.start - end < 40
        ]
        score, _, word = max(scores, default=(0, 0, None))
        if word and score and _MARK not in word.text:
            is_sure = score >= 6 or (word.start in taken and not taken[word.start].doubtful)
            taken[word.start] = Found(word.start, word.end, word.text, "PASSWORD", (), not is_sure)
    yield from taken.values()


def _lines_near(text: str, cues: list[tuple[str, int, int]]) -> Iterator[tuple[int, int]]:
    """Spans of whole lines that cover each cue's reach, and do not overlap."""
    done = 0
    for _, start, end in sorted(cues, key=lambda cue: cue[1]):
        if (last := end + (REACH if end else SHORT_MESSAGE)) >= done:
            first = max(done, text.rfind("\n", done, max(start - REACH - 1, 0)) + 1)
            done = text.find("\n", last) + 1 or len(text)
            yield first, done


def _generated(text: str, cue_end: int) -> _Word | None:
    link = pattern(r"(?: is)?:? +| ?= ").match(text, cue_end)
    run = link and pattern(_GENERATED).match(text, link.end())
    is_odd = run and (_is_random(run[0]) or len(pattern(r"[^\w.-]").findall(run[0])) > 2)
    if not run or not is_odd or is_sample_password(run[0].lstrip("$%<{[(*")):
        return None
    is_bracketed = (
        run[0][-1] == ")" and "(" in text[max(cue_end - 60, 0) : cue_end].rpartition(")")[2]
    )
    word = run[0][:-1] if is_bracketed else run[0]
    return _Word(run.start(), run.start() + len(word), word, Oddness.STRONG, False)


def _score(text: str, word: _Word, kind: str, start: int, end: int) -> int:
    """How well the word fits the cue at `start:end`. Zero is not at all."""
    if word.start < end and start < word.end:
        return 0
    between = text[end : word.start] if word.start >= end else None
    if kind in ("password", "weak") and between is not None:
        is_next = bool(_search(words.LINK).fullmatch(between))
        is_owned = (word.oddness or word.is_quoted) and bool(
            _search(words.OWNER_THEN_LINK).fullmatch(between)
        )
        if is_next or (is_owned and not (kind == "weak" and is_hash(word.text))):
            link = between if is_next else between[-5:]
            if word.oddness >= Oddness.LIKELY or (
                kind == "password" and _is_given(text, word, link)
            ):
                return 3 + is_next + word.oddness
    if word.oddness < Oddness.LIKELY or kind == "weak":
        is_whole_answer = kind == "asked" and text.strip(" \r\n\"'`") == word.text
        return int(is_whole_answer and word.oddness > Oddness.PLAIN)
    if between is None and _search(words.CALLED_AFTERWARDS).fullmatch(text[word.end : start]):
        between = "" if kind == "password" else None
    lead = text[max(word.start - 40, 0) : word.start]
    is_far = between is not None and len(between.split()) > 3 and kind in ("password", "asked")
    if is_far and word.oddness == Oddness.LIKELY and not _search(words.INTRODUCES).search(lead):
        return 0
    return _loose_score(lead, word, kind, between is not None)


def _loose_score(lead: str, word: _Word, kind: str, is_pointed_at: bool) -> int:
    """As `_score`, for an odd word that only stands near the cue. `lead` is what precedes it."""
    odd, is_sure = word.oddness, word.oddness == Oddness.SURE
    if _search(words.NAMES_ANOTHER_THING).search(lead):
        return 0
    is_long = is_hash(word.text) or len(word.text) > LONGEST_LOOSE
    if not is_sure and (is_long or _search(words.PREPOSITION).search(lead)):
        return 0
    is_introduced = bool(_search(words.INTRODUCES).search(lead))
    if kind in ("password", "asked"):
        fits = is_pointed_at or is_introduced or odd >= Oddness.STRONG
        return odd + is_introduced + is_pointed_at if fits else 0
    if kind == "login":
        is_paired = bool(_search(words.AFTER_A_USER).search(lead))
        fits = is_paired or (odd >= Oddness.STRONG and is_introduced)
        return odd + is_paired if is_sure or (fits and is_pointed_at) else 0
    return int((is_sure and not is_long) or bool(pattern(words.OPTION).search(lead)))


def _is_given(text: str, word: _Word, link: str) -> bool:
    """Whether a word that is hardly odd is the password, as against "the password is wrong"."""
    if _search(words.STATE).fullmatch(word.text.rpartition("-")[2]) or pattern(
        r"[a-zA-Z]+(?:_[a-zA-Z]+)+$"
    ).match(word.text):
        return False
    if "==" in link and not word.is_quoted:
        return False
    is_stated = bool(_search(r"[:=：]|\b(?:is|was)\b|'s").search(link))
    if word.oddness:
        is_word = word.text.isdigit() or word.text.isalpha()
        return _ends_clause(text, word) or (is_stated and not is_word) or word.is_quoted
    if word.is_quoted:  # but not `"password": "Kennwort"`, a label, or ``pass `name` ``
        return pattern(r"[^:=,]* [\"'“‘«„]|: ?[\"'“‘«„]").fullmatch(link) is not None
    return is_stated and len(word.text) >= 6 and "\n" not in link and _ends_clause(text, word)


def _ends_clause(text: str, word: _Word) -> bool:
    return bool(
        pattern(r"""["'`]?(?:[.,;]?[ \t]*(?:\r?\n|\Z)|[.,;] | and | \w+: | ?[^\0-~])""").match(
            text, word.end
        )
    )


def _words(text: str, start: int = 0, end: int | None = None) -> Iterator[_Word]:
    for match in pattern(_WORD).finditer(text, start, len(text) if end is None else end):
        part = str(match.lastgroup)
        first, last = match.span(part)
        if part == "bare":
            yield from _pieces(text, first, last)
        elif pattern(r"[ :=]").search(match[part]):
            is_phrase = not _search(words.MESSAGE).search(match[part])
            is_value = is_phrase and pattern(_ASSIGNED).search(text, max(first - 20, 0), first)
            if is_value and pattern(r"[^\0$%{<]\S*\d[^\0]*").fullmatch(match[part]):
                yield _Word(first, last, match[part], Oddness.SURE, True)
                continue
            yield from _words(text, first, last)
            if is_phrase and pattern(r"[\w !.-]+").fullmatch(match[part]):
                yield _Word(first, last, match[part], Oddness.PLAIN, True)
        elif (odd := _oddness(match[part])) is not None:
            yield _Word(first, last, match[part], odd, True)


def _app_passwords(text: str) -> Iterator[_Word]:
    """Four groups of four letters, as Google shows them. Of a longer row, the least like words."""
    for row in pattern(r"(?<![\w-])[a-z]{4}(?: [a-z]{4}){3,8}(?![\w-])").finditer(text):
        starts = range(row.start(), row.end() - 18, 5)
        groups = (
            [word for word in text[at : at + 19].split() if not _is_short_word(word)]
            for at in starts
        )
        count, start = max(zip(map(len, groups), starts, strict=True))
        if count >= 2:
            yield _Word(start, start + 19, text[start : start + 19], Oddness.STRONG, False)


def _is_short_word(word: str) -> bool:
    return bool(pattern(words.SYLLABLES).fullmatch(word))


def _pieces(text: str, start: int, end: int) -> Iterator[_Word]:
    """The password that a run of characters may hold, without what is joined to it."""
    run = text[start:end]
    if _MARK in run:
        at = start + run.index(_MARK)
        yield _Word(at, at + run.count(_MARK), _MARK, Oddness.SURE, False)
        return
    if ";" in run[:-1] and pattern(r";\w+=").search(run):  # a connection string
        for field in pattern("[^;]+").finditer(text, start, end):
            yield from _pieces(text, *field.span())
        return
    if "://" in run.replace("@//", "") or len(run) > 200 or pattern(PATH_OR_URL).match(run):
        return
    run, front = pattern(_BEHIND).sub("", run), 0
    while (joined := pattern(_JOINED).match(run, front)) and not _is_random(joined[0][:-1]):
        if pattern(_BRACKETED).fullmatch(run[front:].rstrip(".,;")):
            break
        front = joined.end()
    if run[front - 1 : front] in (":", "/"):  # `user:password@host`, with no scheme
        cut = pattern(r"@(?:[a-z][a-z.-]{2,}|[A-Z]{2,})\d?(?::\d+)?$").sub("", run)
        run = cut if (_oddness(cut[front:]) or 0) >= Oddness.LIKELY else run  # not P@ssword1
    if pattern(r"\*+[^*]+\*+[.,:]?$").match(run, front):  # Markdown's emphasis
        front = len(run) - len(run[front:].lstrip("*"))
        run = run.rstrip("*.,:")
    word = run[front:].rstrip(".,;:?|").removesuffix("**")
    if word[-1:] in ")]}>" and not pattern(r"[(\[{<]").search(word):
        word = word.rstrip(")]}>.,;")
    if (odd := _oddness(word)) is not None:
        yield _Word(start + front, start + front + len(word), word, odd, False)


def _is_random(word: str) -> bool:
    """Names in code are made of long pieces, and random letters change case every other time."""
    pieces = pattern(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+").findall(word)
    is_mixed = pattern("[a-z]").search(word) and pattern("[a-z0-9][A-Z]|[A-Z]{2}[a-z]").search(word)
    return bool(is_mixed) and (len(word) < 2.5 * len(pieces) or not is_wordy(word, 0.35))


def _oddness(word: str) -> Oddness | None:
    if word.startswith(_MARK):
        return Oddness.SURE
    if len(word) < 4 or not any(map(str.isalnum, word)):
        return None
    lower, upper, digits = (len(pattern(kind).findall(word)) for kind in ("[a-z]", "[A-Z]", r"\d"))
    if is_sample_password(word) and not (digits and pattern("(?i)pass|secret").match(word)):
        return None
    if pattern(_BRACKETED).fullmatch(word):
        return Oddness.LIKELY
    if pattern(_NOT_A_PASSWORD).match(word):
        return None
    has_sign = bool(pattern(r"[!@#$%^&*+]").search(word.rstrip("!") if not digits else word))
    is_random = len(word) >= 8 and _is_random(word)
    if len(word) < 6 or not (lower or upper):
        return Oddness.NAME if digits or has_sign else Oddness.PLAIN
    is_typed = has_sign and not pattern(r"[\w+/=-]+$").match(word)  # and not base64
    if is_typed and lower and upper and (digits or is_random) and len(word) >= 8:
        return Oddness.SURE
    if is_random or (has_sign and digits):
        return Oddness.STRONG
    is_slug = pattern(
        r"[a-z0-9]+(?:[_./-][a-z0-9]+)+|[A-Z0-9]+(?:[_-][A-Z0-9]+)+|[A-Z]+\d+"
    ).fullmatch(word)
    is_usual = pattern(_USUAL).search(word)
    if (
        has_sign
        or is_usual
        or (
            not is_slug
            and (digits >= 2 or (digits and pattern(r"[_.-][A-Z]|\d[a-z]").search(word)))
        )
    ):
        return Oddness.LIKELY
    return Oddness.NAME if digits or pattern("[a-z][A-Z]").search(word) else Oddness.PLAIN
