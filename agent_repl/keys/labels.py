"""Finds keys of no known shape by what stands before them: `NAME=`, `"token": `, `my key is`."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Literal, NamedTuple

from agent_repl.keys.marks import LONGEST_NAME
from agent_repl.keys.shapes import has_known_prefix
from agent_repl.keys.tokens import (
    LONGEST_KEY,
    PATH_OR_URL,
    SHORTEST_KEY,
    SHORTEST_RANDOM,
    Found,
    is_hash,
    is_marked,
    is_placeholder,
    is_wordy,
    looks_random,
    pattern,
)

# Each is searched for by itself: a pattern that starts with a literal is many times faster.
_CUES = {
    b"key": rb"""(?!(?<=["']key)["'])""",  # JSON is full of "key", and it names no secret
    b"token": b"",
    b"secret": b"",
    b"pass": b"(?:word|wd|phrase)?",
    b"pw": b"d?",
    b"auth": b"(?:orization)?",
    b"bearer": b"",
    b"appid": b"",
    b"credential": b"s?",
}
# `?` is what a curly quote becomes in the bytes that are searched.
_AFTER_CUE = rb"""
    (?P<suffix> [_-][a-z0-9]{1,12} | \d{1,2} )?
    (?: (?P<sign> ["']? ,? \s{1,40} "?value"? :\ ?  # a name, and then its value
                | \\?["'`]? \]? \*{0,2} [ \t]{0,40} (?: :\ ?str\ ?= | := | => | =(?!=) | [:|\t] )
                  (?: \*\*\ )? [ \t\xa0]{0,40}
                | > | "\ value= )
      | (?P<words> ["'],\ ?(?=b?["']) | \ (?:is|was):?\ {1,4} | \ {1,4}(?=[^\s]{16}|[^\s]*\Z)
                 | (?: :(?:\ [>|][-+]?)? | > ) \r?\n [ \t]{1,40}  # alone on the next line
                   (?= [\w+/=.~-]{16,}+ (?![^\r\n]) | [^\s]*\Z ) ) )
    (?P<quote> b?\\?["'] | [`?] )?
    (?: (?:bearer|basic|token|bot)\ )?
    (?= [^\s]{6} | [^\s]*\Z | (?<=["']) [^\s"'] )
    (?! (?:true|false|null|none)[,;)}] | (?<=") [^"\\]{0,5} " )
"""
# Only a password is a key at this length, and tables of words and ids are full of such fields.
_NO_SHORT_FIELD = rb"""
    (?! (?: (?<=:) | (?<=:[ "']) | (?<=:\ ["']) ) [\w.-]{0,9} ,? ["'\s] )
"""
_CURLY_QUOTES = "“”‘’"
_VALUES = {
    "quoted": r"""(?:(?!\\?QUOTE)[^\r\n“”‘’])""",
    "variable": r"""[^\s"'`\\]""",
    "password": r"""(?:(?![&|]\w+=)[!#-&(-+\--:=?-\[\]^_a-~])""",
    "bare": r"""[!#-%(-+\--:=?-\[\]^_a-~]""",  # printable, but for quotes and `&,;<>\`
}

_PASSWORD = r"(?:passw(?:or)?d|passphrase|(?<![a-z])(?:(?<!ing_)pass|pwd?))$"
_SECRET = (
    r"(?:(?:api|access|secret|private|auth|licen[cs]e|subscription|app|application|client|master"
    r"|encryption|signing|service|account|consumer|admin|shared|developer)_?key"
    r"|token|secret|credentials?|authorization|(?<![a-z])auth|bearer)$"
)
_MAYBE_SECRET = r"(?<![a-z])(?:key|appid)$"
NOT_SECRET = (
    r"(?<![a-z])(?:page|next|prev|continuation|pagination|cursor|sync|[cx]srf|cancel|resume|lock"
    r"|public|pub|publishable|site|primary|foreign|cache|sort|partition|idempotency|gpg|pgp|host"
    r"|object|s3|row|unique|lookup|hash|dict|dictionary|map|index|registry|websocket|dedup"
    r"|[be]os|pad|unk|sep|cls|mask|start|end|stop|special)[_ ]?(?:key|token)"
)
_ABOUT_A_KEY = (
    "|id|identifier|file|path|dir|url|uri|name|type|hash|sha1|sha256|md5|digest|fingerprint|size|length"
    "|prefix|header|env|var|arn|endpoint|regex|pattern|re|chars|format|algorithm|version|oid|"
)
_USER_NAME = r"[a-z][a-z\d]{1,11}[/:](?=[^/:]{6,}$)"
_FILLERS = "|my|the|a|an|our|your|this|that|new|old|other|with|use|using|and|is|s|as|api|of|for|"


class _Labelled(NamedTuple):
    """A value at `start:end`, with the label that stands before it.

    `name` is the label in snake case. `variable` is the label as typed, if that is in capitals.
    """

    name: str
    variable: str
    suffix: str
    style: Literal["variable", "query", "field", "prose", "beside"]
    quoted: bool
    start: int
    end: int


def find_labelled(text: str, data: bytes) -> Iterator[Found]:
    """The values that their labels show to be keys. `data` is `one_byte_each(text)`."""
    last = range(0)
    for label in _labelled_values(text, data):
        if label.start in last and label.end <= last.stop:
            continue
        value = text[label.start : label.end]
        if label.style != "variable" and not label.quoted and pattern(_PASSWORD).search(label.name):
            value = value.removesuffix("**").rstrip(".:?)]},")
        elif label.style == "variable" and not label.quoted:
            value = value.rstrip(",;)" if "pass" in label.name else ",;).")
        elif not label.quoted:
            value = value.rstrip(".:?!)]}*")
        if label.name.endswith("auth") and (user := pattern(_USER_NAME).match(value)):
            label = label._replace(start=label.start + user.end(), name=f"{label.name}_password")
            value = value[user.end() :]
        if _is_key(label, value):
            doubtful = label.style in ("prose", "beside") and is_hash(value)
            name = label.variable or _variable_for(label)
            end = label.start + len(value)
            last = range(label.start, label.end)
            yield Found(label.start, end, value, name, (), doubtful, "", bool(label.variable))


def unfinished_label(text: str, data: bytes) -> int:
    """Where the value of a key-like name starts, if more text would go on with it."""
    # The name may be on the line above.
    line = max(text.rfind("\n", 0, max(text.rfind("\n"), 0)), len(text) - LONGEST_KEY - 200) + 1
    open_ended = (
        line + label.start
        for label in _labelled_values(text[line:], data[line:])
        if line + label.end == len(text)
    )
    return min(open_ended, default=len(text))


@cache
def _cue_pattern(cue: bytes) -> re.Pattern[bytes]:
    last = b"" if cue in (b"pass", b"pw") else _NO_SHORT_FIELD
    return re.compile(cue + _CUES[cue] + b"(?P<label>)" + _AFTER_CUE + last, re.X)


def _labelled_values(text: str, data: bytes) -> Iterator[_Labelled]:
    lowered = data.lower()
    for cue in _CUES:
        position = lowered.find(cue)
        while position >= 0 and (match := _cue_pattern(cue).search(lowered, position)):
            position = match.end()
            if label := _read_label(text, match):
                if label.end - label.start < LONGEST_KEY:
                    yield label
                else:
                    position = label.end


def _read_label(text: str, match: re.Match[bytes]) -> _Labelled | None:
    suffix = (match["suffix"] or b"").decode().lstrip("_-")
    if suffix and f"|{suffix}|" in _ABOUT_A_KEY:
        return None
    name_end = match.end("label")
    backwards = text[max(name_end - LONGEST_NAME, 0) : name_end][::-1]
    parts = pattern(r"([\w-]+)(?: ((?i:ipa) )?([A-Za-z][\w-]*))?(.?)").match(backwards)
    assert parts
    typed, api, word, before = (part[::-1] for part in parts.groups(""))
    if is_marked(f"{before}{word} {typed}"):
        return None
    if before == "\\" and not word:  # an escaped line break, as in a printed repr
        typed = typed[1:]
    typed = typed.lstrip("-")
    style: Literal["variable", "query", "field", "prose", "beside"] = "field"
    variable = text[name_end - len(typed) : max(name_end, match.end("suffix"))]
    variable = variable.replace("-", "_") if variable.isupper() else ""
    if match["words"]:
        style = "prose" if match["words"].strip(b" :") in (b"is", b"was") else "beside"
    elif before in ("?", "&") and not word:
        style = "query"
    elif variable and match["sign"] == b"=":
        style = "variable"
    elif word and typed.isalpha() and (b":" in match["sign"] or api or word.lower() == "api"):
        style = "prose"
    if word and style in ("prose", "beside") and typed.isalpha() and not variable:
        typed = f"{word.lower()}_{'api_' if api else ''}{typed}"
    name = pattern(r"(?<=[a-z]{2})(?=[A-Z])|-").sub("_", typed).lower()

    quote = text[match.end("quote") - 1] if match["quote"] else ""
    if quote and quote not in "\"'`" + _CURLY_QUOTES:
        return None
    kind = "quoted" if quote else "variable" if style == "variable" else "bare"
    if kind == "bare" and style != "query" and pattern(_PASSWORD).search(name):
        kind = "password"
    character = _VALUES[kind].replace("QUOTE", quote)
    value = pattern(f"{character}*+").match(text, match.end(), match.end() + LONGEST_KEY)
    assert value
    return _Labelled(name, variable, suffix, style, bool(quote), *value.span())


def _is_key(label: _Labelled, value: str) -> bool:
    name = label.name
    if len(value) < SHORTEST_KEY:
        return False
    is_password = bool(pattern(_PASSWORD).search(name))
    is_secret = is_password or name == "my_key" or bool(pattern(_SECRET).search(name))
    said_to_be_key = label.variable or label.style in ("query", "prose")
    if not (is_secret or (said_to_be_key and pattern(_MAYBE_SECRET).search(name))):
        return False
    if name == "pwd" and pattern(r"[/~]|\w:(?:[\\/]|$)").match(value):  # the working folder
        return False
    if pattern(NOT_SECRET + "$").search(name) or is_placeholder(value):
        return False
    if label.style == "beside" and "=" in value.rstrip("="):
        return False
    if looks_random(value):
        return True
    if len(value) >= SHORTEST_RANDOM and has_known_prefix(value) and "-" in value:
        return " " not in value
    if not is_secret or label.suffix or label.style == "beside" or _is_reference(label, value):
        return False
    if label.style == "variable" and not name.endswith("auth"):
        return is_password or " " not in value
    if label.style == "prose" and pattern(r"(?=.*\d{3})[\w-]{12,}$").match(value):
        return True
    if value.startswith("0x") and not is_password:
        return False
    # Elsewhere a name such as `token` mostly holds a word. Letters with digits are no word.
    mixed = bool(pattern(r"(?=.*\d)(?=.*[A-Za-z])\S+$").match(value))
    mixed |= is_password and label.style == "query" and not is_wordy(value)
    return mixed and (is_password or (len(value) >= 10 and not is_wordy(value)))


def _is_reference(label: _Labelled, value: str) -> bool:
    """Whether a value only says where the key is, or repeats its label."""
    if pattern(PATH_OR_URL + r"|\d{1,7}$|[A-Z]+(?:_[A-Z0-9]+)+$").match(value):
        return True
    if pattern(r"(?i)[a-z_-]*(?:key|token|secret|pass(?:word|wd)?|pwd?)(?:_[a-z_]+)?$").match(
        value
    ):
        return is_wordy(value)
    is_code = pattern(r"[A-Za-z_][\w.]*[(\[{]|[a-z_]\w*(?:\.[a-z_]\w*)+$").match(value)
    return not label.quoted and bool(is_code)


def _variable_for(label: _Labelled) -> str:
    return variable_named([*label.name.split("_"), label.suffix])


def variable_named(words: list[str]) -> str:
    """`my`, `weather`, `key` gives WEATHER_API_KEY."""
    words = [word for word in words if word and f"|{word}|" not in _FILLERS]
    if words[-1:] == ["key"] and not pattern(_SECRET).search("_".join(words)):
        words.insert(-1, "api")
    elif words[-1:] in (["authorization"], ["auth"], ["bearer"]):
        words = ["api", "token"]
    return "_".join(words).upper().lstrip("0123456789_")
