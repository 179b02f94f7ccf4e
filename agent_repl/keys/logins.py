"""Finds passwords by their place in a URL, or in a common tool's command line or settings file."""

from collections.abc import Iterator
from typing import NamedTuple

from agent_repl.keys.tokens import (
    PATH_OR_URL,
    SHORTEST_KEY,
    SHORTEST_PASSWORD,
    Found,
    is_placeholder,
    is_wordy,
    pattern,
)

LONGEST_PASSWORD = 256
_LINE = 250  # how far before a password its tool is looked for; a stream keeps that much


class _Form(NamedTuple):
    """A password follows a match of `lead`, which ends the text that comes before it.

    If a sentence `may_be_prose`, as in "the --password option takes", plain words do not count.
    """

    lead: str
    may_be_prose: bool = False
    tools: tuple[str, ...] = ("",)  # one must be in the text, which is quicker to tell


_NEW_WORD = r"(?:(?<![\w.-])|(?<=\\n))"  # a printed repr has \n for a line break


def _option(tools: str, flag: str) -> _Form:
    """An option of the programs whose names start with one of `tools`."""
    names = tuple(tools.split("|"))
    return _Form(
        rf"{_NEW_WORD}(?:{tools})[\w-]*+(?:\.exe)?(?= )(?:[^\n|;]|\\\r?\n)*? {flag}", tools=names
    )


_START = r"""(?:^|(?<=[\s"'`])|(?<=\\n))"""
_LOGIN = r"""["']?[^\s:%"']{1,99}"""
# The text is searched for each cue, which starts with a rare character and so is fast. The
# `_Form`s are tried only where a cue ends.
_FORMS = {
    rf"-(?<= -)(?:[pP] ?|[aw] |(?:[uU] ?|-user[ =]){_LOGIN}[:%])": (
        _option("mysql|mariadb|mycli|7z|unrar|rar", "-p"),
        _option("redis-|valkey-|keydb-", "-a "),
        _option("mongo|docker login|podman login|registry login|az login|cqlsh", "-p ?"),
        _Form("sshpass -p ?", tools=("sshpass",)),
        _option("sqlcmd|bcp|mosquitto_|unzip|zip|ipmitool", "-P ?"),
        _option("ldap", "-w "),
        _option(r"curl|smbclient|rpcclient", f"(?:-[uU] ?|--user[ =]){_LOGIN}[:%]"),
    ),
    r"ass(?:word|wd|phrase)?[ \t]+": (
        _Form(r"(?:requirepass|auth-pass \S+|-storepass|-keypass)[ \t]+", True),
        _Form(r"(?<!\S)(?:--?(?:(?!no-|ask-)[a-z-]+-)?pass(?:word|wd|phrase)|--pass) ", True),
        _Form(r"(?:machine \S+\.\S+|login \S+|(?:^|\n)user +\S+)(?:\s|\\n)+password[ \t]+", True),
    ),
    r"PASSWORD (?=\\?')": (_Form(r"(?i)(?:create|alter) (?:user|role) [^;]*"),),
    "masterauth ": (_Form("masterauth "),),
    r"IDENTIFIED (?:WITH \w+ )?BY (?=\\?[\"'])": (_Form("BY "),),
    r":(?:\d{4,5}|\*):[A-Za-z_*][\w.-]{0,63}+:[A-Za-z_*][\w.@-]{0,63}+:": (
        _Form(
            rf"{_START}(?:(?:\*|localhost|[\w.-]+\.(?!(?:py|js|ts|go|rs|log|txt|c|h):)\w+):[\d*]+"
            r"|[\w.-]+:(?:[56]43\d|\*)):[^:]+:[^:]+:",
            may_be_prose=True,
        ),
    ),
}
_ARGUMENT = r"""[^,()\n]{1,99}+, ?"""
# Only in what the user types: in a project's files these mostly hold samples. `(...)` is the key.
_TYPED_FORMS = (
    r"""(?i:auth ?= ?\(|(?:basic|digest)_?auth\(|\.login\(|credentials?\(|(?:mysqli(?:_connect)?"""
    rf"""|new PDO|getConnection)\({_ARGUMENT}){_ARGUMENT}["']([^"'\n]+)["']""",
    r"""echo (?:-n )?["']?([^\s"']+)["']? ?\| ?[^|\n]{0,120}(?:--password-stdin|sudo -S|--stdin)""",
    r"""(?:oracle:\w+:|(?:sqlplus|expdp|impdp|sqlldr) (?:-\w+ )?(?:userid=)?)\w+/"?([^\s"]+?)"?"""
    r"@[^@\s]+(?!\S)",
    r"""(?<![\w-])(?:https?|xh) (?:\S+ ){0,4}(?:-a |--auth[ =])["']?[^\s:]+:([^\s"']+)""",
    r"""snmp\w+ [^\n]{0,200}? -A ["']?([^\s"']+)""",
    r"""snmp\w+ [^\n]{0,200}? -X ["']?([^\s"']+)""",
    r"""mc (?:alias set|config host add) \S+ http\S+ \S+ ["']?([^\s"']+)""",
    r"(?i:\bpin)(?: code)?(?: (?:for|of) [\w .-]{1,30}?)?(?: is:?|:) (\d{4,8})(?![\w-]|[.,]\d)",
)
# A connection string: fields, in any order, between spaces or signs.
_PASSWORD_FIELD = (
    r"""(?i)(?<![^\s;&,|"'`])(?:pass(?:word|wd)?|pwd?)=(?!["'{=]|[/~][a-z/]*(?!\S))"""
    r"""([^\s"'`]{1,256}?)(?=[;&,|] ?[a-z][\w ]{1,30}=|[;,.]?[\s"'`]|[;,.?]?\Z)"""
)
_SERVER_FIELD = r"(?i)(?<![\w.-])(?:user(?: ?id|name)?|uid|login|host|server|dbname|database)=\S"
_IN_A_CALL = r"""\w\((?:[^"']|"[^"]*"|'[^']*')*+$|, $"""
# ODBC's quotes, but not a field of a template.
_IN_BRACES = (
    r"=\{(?<=(?i:pwd|ord)=\{)(?!(?:[a-z_][a-z\d_.]*|[A-Za-z_.]+)[}\[(])([^\s{}]{1,256}+)\}(?=;)"
)
_VALUE = (
    r"""(?P<quote>\\?["'])(?P<quoted>(?:(?!(?P=quote))[^\r\n])*+)"""
    r"""|(?P<bare>(?:[^\s"'`\\]|\\[^\snr"']|\\\Z)*+)"""
)
_PROSE = r"[A-Za-z-]+(?:[.,:)]| +[A-Za-z(])"
_IN_URL = r"""[^\s"'`]"""
_URL_LOGIN = r"""://[^\s/:"'`]{0,99}+:(?!\d{1,5}(?:[/?#,;]|(?![^\s"'`])))"""
_GO_LOGIN = r"""(?:(?<![\w:/@.-])|(?<=\\n))[A-Za-z_][\w.-]{0,63}+:(?!//)"""
# The password ends at the first @ that a plain host follows, or else at the last @.
_PLAIN_HOST = r"@(?:(?:[a-z\d-]+\.)+[a-z\d]+|localhost|[\w-]+(?=:\d))(?::\d+)?(?![\w@#!$%*+^=-])"
_SAMPLE = (
    r"(?i)(?:my|test|the|some)?_?(?:pass|secret|pwd)\D*$|[A-Z]+(?:_[A-Z]+)+$(?<=(?-i:[A-Z]))|-"
)


def find_logins(text: str, *, is_typed: bool = False) -> Iterator[Found]:
    shortest = SHORTEST_PASSWORD if is_typed else SHORTEST_KEY
    sources = (_IN_BRACES, *_TYPED_FORMS) if is_typed else (_IN_BRACES,)
    matched = [(*it.span(1), it[1]) for form in sources for it in pattern(form).finditer(text)]
    matched += _in_connection_strings(text) if is_typed else ()
    for start, end, secret in (*_in_forms(text), *_in_addresses(text), *matched):
        if shortest <= end - start <= LONGEST_PASSWORD and not is_sample_password(secret):
            yield Found(start, end, secret, "PASSWORD")


def unfinished_login(text: str) -> int:
    """Where a password may have begun that more text would go on with, or the text's length."""
    offset = max(len(text) - LONGEST_PASSWORD - 2 * _LINE, 0)
    tail = text[offset:]
    starts = [start for start, end, _ in _in_forms(tail) if not tail[end:].strip("\\;, ")]
    word = max(map(tail.rfind, " \t\r\n\"'`")) + 1
    if ":" in tail[word:] and (
        login := pattern(f"{_URL_LOGIN}|{_GO_LOGIN}|://.*?:").search(tail, word)
    ):
        starts.append(login.end())
    return offset + min(starts, default=len(tail))


def is_sample_password(word: str) -> bool:
    if pattern(r"[$%*(](?=.*[a-z])(?=.*[A-Z])(?=.*\d)[^{}()]*$").match(word):
        word = word[1:]  # too mixed for a variable's name
    return is_placeholder(word) or bool(pattern(f"{_SAMPLE}|{PATH_OR_URL}").match(word))


def _in_forms(text: str) -> Iterator[tuple[int, int, str]]:
    for cue, forms in _FORMS.items():
        for start in (match.end() for match in pattern(cue).finditer(text)):
            before = text[max(start - _LINE, 0) : start]
            likely = (it for it in forms if any(map(before.__contains__, it.tools)))
            form = next((it for it in likely if pattern(it.lead + r"\Z").search(before)), None)
            value = form and pattern(_VALUE).match(text, start, start + LONGEST_PASSWORD + 4)
            if not (form and value):
                continue
            if value["quote"]:
                yield *value.span("quoted"), value["quoted"]
            elif not (
                form.may_be_prose and pattern(_PROSE).match(text, start) and is_wordy(value[0])
            ):
                typed = value[0].rstrip(";,")
                yield start, start + len(typed), pattern(r"\\(.)").sub(r"\1", typed)


def _in_connection_strings(text: str) -> Iterator[tuple[int, int, str]]:
    """Beside a user's or a host's field, a password need not look like one."""
    for field in pattern(_PASSWORD_FIELD).finditer(text):
        before = text[max(field.start() - _LINE, 0) : field.start()].rpartition("\n")[2]
        after = text[field.end() : field.end() + _LINE].partition("\n")[0]
        is_argument = pattern(_IN_A_CALL).search(before)
        if pattern(_SERVER_FIELD).search(f"{before} {after}") and not is_argument:
            yield *field.span(1), field[1]


def _in_addresses(text: str) -> Iterator[tuple[int, int, str]]:
    if "@" not in text:
        return
    for login in pattern(_URL_LOGIN).finditer(text):
        start = login.end()
        rest = pattern(f"{_IN_URL}*").match(text, start, start + 2 * LONGEST_PASSWORD)
        candidate = rest[0].partition("://")[0] if rest else ""
        host = pattern(_PLAIN_HOST).search(candidate)
        length = host.start() if host else candidate.rfind("@")
        if length > 0 and "[" not in login[0]:
            yield start, start + length, _unquoted(candidate[:length])
    for at in pattern(r"@tcp\(").finditer(text):
        window = max(at.start() - LONGEST_PASSWORD, 0)
        if dsn := pattern(rf"{_GO_LOGIN}({_IN_URL}+)\Z").search(text, window, at.start()):
            yield *dsn.span(1), dsn[1]


def _unquoted(password: str) -> str:
    """Decode it, unless a sign that a URL must escape shows that it was pasted raw."""
    if "%" not in password or pattern(r"%(?![0-9A-Fa-f]{2})|[@/#]").search(password):
        return password
    from urllib.parse import unquote

    plain = unquote(password)
    return plain if plain.isprintable() and "\ufffd" not in plain and len(plain) > 2 else password
