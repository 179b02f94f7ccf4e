"""Finds, in what the user typed, a random-looking token that its sentence calls a key."""

import re
from collections.abc import Iterator

from agent_repl.keys.labels import NOT_SECRET, variable_named
from agent_repl.keys.tokens import (
    LONGEST_KEY,
    Found,
    is_hash,
    is_marked,
    is_wordy,
    looks_random,
    pattern,
)

REACH = 120

_CUES = ("key", "token", "secret", "password", "credential", "creds", "authenticate", "log in")
# Stems of "key" and "token" in other languages. No grammar is read: being near is enough.
_FOREIGN_CUES = (
    r"(?<![a-z])(?:clave|llave|chave|chiave|clé|clef|jeton|klucz|klíč|anahtar|nyckel|nøkkel|nøgle"
    r"|kunci|khóa|kulcs|avain)|schl(?:ü|ue)ssel|sleutel|ключ|токен|κλειδ|מפתח|مفتاح|کلید|कुंजी|คีย์"
    r"|密钥|密鑰|秘钥|金鑰|令牌|鍵|キー(?![ボワ])|トークン|(?<![가-힣])키(?![보워])|토큰"
)
NEAR = 30
# As a noun: "the key to the API", but not "the key change".
_CALLED_A_KEY = (
    rf"(?:{'|'.join(_CUES)})s?\b"
    r"(?=[ \t]*+(?:[^\w\s'-]|-(?:[ >]|\Z)|[\r\n]|\Z|[\w-]{16})|'s\W*\Z"
    r"| (?:is|are|was|for|to|from|of|here|below|that|which|i|we|you|they|and|so|with|at|on|in"
    r"|instead|again|now|please|then|should|ist|es|est)\b)"
)
_TOKEN = r"(?<![\w+/.~%@\\-])[\w+-][\w+/.~:|-]{14,}+=*+(?![(@\\\w])"
_CALLED_OTHERWISE = (
    r"(?i)(?:commit|sha-?\d*|md5|hash|checksum|digest|u?uid|guid|\bid|_id|revision|\brev|version"
    r"|fingerprint|etag|job|pod|branch|tag|file|table|column|order|request|trace|session|user"
    r"|record|row)s?(?: is| was)?\W{0,4}$"
)
# A file, a date, or a slug such as a model's or a pod's.
_NAME_OF_A_THING = (
    r"\.[a-z]{2,5}(?:[/:]|$)|^\d{4}-\d\d-"
    r"|^[a-z]{2,}(?:[-.](?:[a-z]+|\d+|[a-z0-9]{1,4}))+-[a-z0-9]{1,10}$"
)
_SENTENCE_END = r"[.!?]\s|\n"
_INTRODUCED = (
    rf"(?i)(?:\b(?:is|are|with|and|instead|below|{'|'.join(_CUES)})s?"
    r"|[:=(>：-]|key,|\w{16},|'s)$"
)
# In a short message any mention will do, but for "the key points" and the like.
_MENTION = (
    r"""(?<![\w.,'"/-])"""
    r"(?:(?:x-)?(?:api-?)?key(?:s|'s)?|(?:[a-z]+-)?token|secrets?|password|access code|bearer|pat"
    r"|(?:api|access)(?=:? \S{16})|creds|credentials?)\b"
    r"""(?![=,'"\]]| (?!was|has|works)(?:[a-z]{3,15}s|change|point|idea|file|signature|count)\b)"""
)
# An id is introduced by what it identifies or by what to do with it: "playlist X", "decode X".
# These words say neither, and only hand something over.
_HANDED_OVER = (
    r"""(?i)(?:(?<!["'])[:>→](?=\s)|：| = |(?:client|init)\("""
    r"|\b(?:use|using|try|take|me|us|one|this|here|got|go|instead|generated|sent|needs|switch to"
    r"|(?:it|mine|ours|ones?|here|this|new)(?:'s| is| was))"
    r"""|(?:\A|\b(?:again|up|it|try|api|connect|authenticate|log.?in)\b[^.\n]{0,40})\bwith)"""
    r"""[\s"'`‹(]*\Z"""
)
_STANDS_APART = r"""(?:\A|\n|[.,;!?—–-] )[\s"'`]*\0[\s"'`]*?(?:\n|<-|[—–]|[.,]?\Z)"""
_ABOUT_ACCESS = (
    r"(?i)api\b|\b(?:(?:un)?auth(?:[eo][nr]\w+)?|access|licen[cs]e|log.?in|rotated|(?:re)?generated?"
    r"|developer|dashboard|integration|40[13])\b"
)
_ABOUT_DATA = (
    r"(?i)\b(?:(?:de|en)(?:cod|crypt)\w*|base.?\d\d|hex|\w*hash\w*|checksum|md5|sha\d*|commits?|[cu]?ids?"
    r"|string|value(?=:)|(?:spread)?sheet|doc(?:ument)?|folder|playlist|parcel|tracking|serial"
    r"|event|incident|run|code|what is)\b|\0\W{0,2}(?:is|as) (?:the|an?|my|our) (?!\w* ?one\b)"
)
# Git's hashes and UUIDs, which fill ordinary talk.
_AS_IN_GIT = r"(?:0x)?(?:[0-9a-f]{40}|[0-9a-f]{64})|[0-9a-f-]{36}"
# Ids that say what they are: Stripe's and AWS's, ULIDs, IBANs and parcels' numbers.
_SHAPED_AS_AN_ID = (
    r"(?:cus|ch|pi|in|sub|evt|req|price|prod|acct|msg|org|usr|run|i|vol|sg|ami|vpc|subnet)[_-]\w+"
    r"|01[0-9A-Z]{24}|[A-Z]{2}\d\d[A-Z]{0,4}\d{10,}|1Z[0-9A-Z]{16}"
)
_PREPOSITION = r"(?i)\b(?:in|of|on|at|to|for|from|by|with|after|before|since|and|about)\W*$"
# `/keys add NAME SECRET` is a mistake, but its secret must not reach the input history.
_KEY_AS_ARGUMENT = (
    r"""\s*/keys +(?:add|rotate) +(\w+)(?: +--host[ =]+\S++)*+[ =]+["']?"""
    r"""(?!-|standin_|\[masked)([^\s"']{6,8192})"""
)
_MAY_HOLD_A_PASSWORD = r"""(?i:pass|pw)|[^A-Za-z\s.,'?!-]|[a-z][A-Z]|[A-Z]{2}[a-z]|!\w"""
_LONGEST_PROSE = 100_000
_SHORT_MESSAGE = 400


def find_called_keys(text: str, reply: str, *, passwords: bool) -> Iterator[Found]:
    """The tokens that the text calls keys and, if wanted, the words that it gives as passwords.

    Of a very long text only the two ends are read, as the middle is pasted data. If the model's
    last `reply` asked for a key, a short answer need not call it one again.
    """
    by_end = {key.end: key for key in _passwords(text, reply)} if passwords else {}
    for key in _called_tokens(text, reply):
        inner = by_end.get(key.end, key).start
        if inner <= key.start or text[inner - 1] not in ":/":  # in `deploy:SECRET`, a user's name
            yield key
    yield from by_end.values()


def _called_tokens(text: str, reply: str) -> Iterator[Found]:
    """All are marked doubtful, so that the user is asked."""
    if reply and len(text) <= _SHORT_MESSAGE and not is_marked(text):
        for start, token in _tokens(text, 0, len(text)):
            if name := _asked_for(reply):
                yield Found(start, start + len(token), token, name, doubtful=True)
    if command := pattern(_KEY_AS_ARGUMENT).match(text):
        yield Found(*command.span(2), command[2], command[1], doubtful=True)
    if len(text) <= _LONGEST_PROSE:
        yield from _in_prose(text, 0, len(text), reply)
    else:
        yield from _in_prose(text, 0, LONGEST_KEY, reply)
        yield from _in_prose(text, len(text) - LONGEST_KEY, len(text), reply)


def _passwords(text: str, reply: str) -> Iterator[Found]:
    if not pattern(_MAY_HOLD_A_PASSWORD).search(text):
        return
    from agent_repl.keys.passwords import find_passwords

    if len(text) <= _LONGEST_PROSE:
        yield from find_passwords(text, reply)
        return
    head = pattern(r"(?s).*\s|").match(text, 0, LONGEST_KEY)
    tail = pattern(r"\s|\Z").search(text, len(text) - LONGEST_KEY)
    assert head and tail
    yield from find_passwords(head[0])
    for key in find_passwords(text[tail.end() :]):
        yield key._replace(start=tail.end() + key.start, end=tail.end() + key.end)


def _in_prose(text: str, start: int, end: int, reply: str) -> Iterator[Found]:
    for place, token in _tokens(text, start, end):
        past = place + len(token)
        before, after = text[max(place - REACH, 0) : place], text[past : past + REACH]
        may_be_implied = len(text) <= _SHORT_MESSAGE and token not in reply
        if name := _name_in_sentence(before, token, after):
            yield Found(place, past, token, name, doubtful=True)
        elif _is_hinted(before, token, after) or (
            may_be_implied and _is_implied(before, token, after)
        ):
            yield Found(place, past, token, "API_KEY", doubtful=True)


def _tokens(text: str, start: int, end: int) -> Iterator[tuple[int, str]]:
    """The random-looking tokens, with their positions, but not those called a hash or an id."""
    for match in pattern(_TOKEN).finditer(text, start):
        if match.start() >= end:
            return
        token = match[0].rstrip(".:")
        before = text[max(match.start() - 24, 0) : match.start()]
        if len(token) > LONGEST_KEY or pattern(_CALLED_OTHERWISE).search(before):
            continue
        if _could_be_key(token):
            yield match.start(), token


def _asked_for(reply: str) -> str | None:
    """A name for the key that the model's reply ends by asking for, if it does."""
    ending = reply[-_SHORT_MESSAGE:]
    asks = r"(?i)\?|\b(?:need|require|paste|provide|send|give|share|enter|have|get|wrong|invalid)"
    if pattern(asks).search(ending) and (named := next(_key_phrases(ending), None)):
        return _variable_for(named)
    return "API_KEY" if pattern(_FOREIGN_CUES).search(ending.lower()) else None


def _is_hinted(before: str, token: str, after: str) -> bool:
    """Whether a word in another language, its own prefix or `/keys add` marks it as a key."""
    return bool(
        pattern(_FOREIGN_CUES).search(f"{before[-NEAR:]} {after[:NEAR]}".lower())
        or pattern(r"[a-z]{2,12}_(?:live|test|prod|api|key|sk|pat)_\w{20,}$").match(token)
        or before.split() == ["/keys", "add"]
    )


def _is_implied(before: str, token: str, after: str) -> bool:
    """Whether a short message mentions a key, or hands the token over as one would a key."""
    around = f"{before}\0{after}"
    if pattern(_SHAPED_AS_AN_ID).fullmatch(token) or pattern(NOT_SECRET).search(before.lower()):
        return False
    if _holds_key(around):
        return False
    is_as_in_git = pattern(_AS_IN_GIT).fullmatch(token)
    if _is_handed_over(before, token, around):
        return not is_as_in_git or _mentions_a_key(around) or _is_about_access(around)
    if pattern(r"""(?:[,=:'"]|\b(?:in|of) )\Z""").search(before):
        return False
    if is_as_in_git:  # the mention must lead straight to it
        if pattern(_PREPOSITION).search(before):
            return False
        before, after = " ".join(before.rpartition("\n")[2].split()[-2:]) + " ", ""
    return _mentions_a_key(f"{before}{token} {after}")


def _is_handed_over(before: str, token: str, around: str) -> bool:
    is_name = is_wordy(token, 0.5) and pattern(r"[_/-]").search(token)
    if is_name or not pattern(r"[\w+/=-]+").fullmatch(token) or pattern(_ABOUT_DATA).search(around):
        return False
    is_stated = pattern(r"\bis \Z").search(before) and _is_about_access(before)
    return bool(
        is_stated or pattern(_HANDED_OVER).search(before) or pattern(_STANDS_APART).search(around)
    )


def _is_about_access(words: str) -> bool:
    return bool(pattern(_ABOUT_ACCESS).search(words))


def _mentions_a_key(words: str) -> bool:
    return bool(pattern(_MENTION).search(words.lower()))


def _could_be_key(token: str) -> bool:
    return looks_random(token) and not pattern(_NAME_OF_A_THING).search(token)


def _name_in_sentence(before: str, token: str, after: str) -> str | None:
    # A key is often on a line of its own, under the sentence that announces it.
    lead = before.rstrip(" \t\r\n`'\"")
    sentence = pattern(_SENTENCE_END).split(lead)[-1]
    # "I have a key. Here it is: ..."
    if pattern(r"(?i)(?:here it is|it is|it's|here)\W*$").match(sentence.lstrip()):
        sentence = lead
    if is_hash(token) and not pattern(_INTRODUCED).search(lead):
        sentence = ""
    following = pattern(r"(?i)\W{0,2} ?(?:is|as|that's|that is|- that is) [^.\n]*").match(after)
    for part in (sentence, following[0] if following else ""):
        for phrase in _key_phrases(part):
            if phrase[0].lower().endswith("s") or not _holds_key(part[phrase.end() :]):
                return _variable_for(phrase)
    return None


def _key_phrases(words: str) -> Iterator[re.Match[str]]:
    """Each phrase that speaks of a secret key, with the word before it: "weather key"."""
    source = rf"""(?i)(?:(?<![\w-])[a-z][\w-]*+ (?:api[ -]?)?|(?<![\w.'"/-])){_CALLED_A_KEY}"""
    for phrase in pattern(source).finditer(words):
        said = phrase[0].lower()
        if not (said.startswith("masked ") or pattern(NOT_SECRET).search(said)):
            yield phrase


def _variable_for(phrase: re.Match[str]) -> str:
    said = phrase[0].lower()
    if said.endswith(("authenticate", "log in", "creds")):
        return "API_KEY"
    return variable_named(pattern(r"[a-z0-9]+").findall(said.removesuffix("s")))


def _holds_key(words: str) -> bool:
    return is_marked(words) or any(map(_could_be_key, pattern(_TOKEN).findall(words)))
