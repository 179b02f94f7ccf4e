"""Reads, from the text around a pasted key, which server it is for and what kind that is."""

from collections.abc import Iterable
from urllib.parse import unquote

from agent_repl.keys.server_kinds import WEB_PORTS, Place, kind_in, place_at
from agent_repl.keys.tokens import Found, pattern

REACH = 2500  # characters on each side; a service account's file is this long


_IT = "\0"  # stands for the key, and `_OTHER` for other keys: a key may look like a host
_OTHER = "\1"
_NAME = r"(?:\[[0-9a-f:]+\]|[a-z0-9_][\w.-]{0,252}+)"
_ADDRESS = rf"{_NAME}(?::\d{{1,5}})?"
_URL = (
    r"(?i)(?<![\w+])(?P<scheme>[a-z][\w+]{1,30}+)://(?:[^\s/\"'<>]{0,300}@)?"
    rf"(?P<hosts>{_ADDRESS}(?:,{_NAME}:\d+)*)(?![\w$\0\1{{])[^\s\"'<>]*+"
)
_AFTER_AT = rf"(?i)\0[\"']?@(?:tcp\(|//)?({_ADDRESS})"
_PGPASS = rf"(?i)(?<![^\s\"'`])({_NAME}|\*):(\d+|\*):[^\s:]+:[^\s:]+:\0"
_GAP = r"""["']?[ \t]*(?:=>|[=:>])[ \t]*["']?"""
_HOST_SETTING = (
    r"(?i)(?:(?<![\w.-])(?P<group>[\w.-]{0,40}?)"
    r"(?:host(?:_?name|addr)?|server|addr(?:ess)?|data source|endpoint(?:_url)?|ur[li])"
    rf"{_GAP}|(?<!\S)(?:(?-i:-h ?|-S )|--(?:host(?:name)?|server) |machine )[\"']?)"
    rf"(?:jdbc:)?(?:(?P<scheme>[\w+]+)://(?:[^\s/@]*@)?|tcp:)?(?P<host>{_NAME})"
    r"(?:[:,](?P<port>\d{2,5})\b)?(?![\w@(\[\0\1])"
)
_PORT_SETTING = (
    r"(?i)(?:(?<![\w.-])(?P<group>(?:[\w.-]{0,40}?[_.]|pg)?)(?:port[ao]?|puerto|порт|端口)"
    rf"(?:{_GAP}| (?:is )?)|(?<!\S)(?:-p ?|--port[ =]))(?P<port>\d{{2,5}})\b"
)
_USER = (
    r"(?:://|:[\d*]+:[^\s:]+:)([^\s:/]+):\0"
    r"|(?<!\S)(?:-[uU] ?|--user(?:name)?[ =])([\w.@-]+)(?=\s|$)"
    r"|(?i:(?<![\w.])(?:user(?: ?id|name)?|uid)=)([\w.@%-]+)(?=[\s;&,|]|$)"
)
_VERIFIED_TLS = r"(?i)ssl.?mode\W{1,4}verify|ssl.verify.(?:server.cert|identity)"
_ENDINGS = (
    "com|net|org|edu|gov|dev|app|cloud|tech|info|biz|xyz|local|internal|lan|corp|test|example"
)
_FILE_TYPES = "py|md|sh|js|ts|rs|rb|go|cs|gz|db|tf|so|id|pw|ps|xz"
_MENTION = (
    r"(?i)(?<![\w.@/+-])(?:(?P<scheme>[a-z][\w+]{1,30}+)://(?:[^\s/@]{0,99}@)?)?"
    rf"(?P<host>(?(scheme){_NAME}|(?:localhost|\d{{1,3}}(?:\.\d{{1,3}}){{3}}"
    rf"|(?:[a-z0-9-]{{1,63}}+\.){{1,8}}(?:{_ENDINGS}|(?!{_FILE_TYPES})[a-z]{{2}})"
    r"|[a-z][\w-]{1,62}+(?=:\d{4,5}\b))))(?::(?P<port>\d{2,5}))?(?![\w@(=-]|\.\w)"
)
_WEB_CLIENT = (
    r"(?<![\w-])(?:curl|wget|https? [A-Z]+|xh|Invoke-\w+|requests\.\w+|httpx\.\w+|fetch\()"
)
_SHELL_CLIENT = r"(?<![\w-])(?:psql|pg_dump|mysql(?:dump)?|mariadb|(?:redis|valkey)-cli) +-"
_NEXT_SERVER = rf"(?:[,;.]| and| or| &&|, and) (?={_SHELL_CLIENT}|[\w+]+://)"
# In a web client's command, these hold addresses that the request does not go to.
_OPTION_VALUE = (
    r"""(?<!\S)(?:-[HdexFA]|--(?:header|data[\w-]*|json|referer|proxy|form))[ =]?"""
    r"""\$?(?:"[^"]*"|'[^']*'|\S+)"""
)
_TIED_BEFORE = (
    r"(?i)\b(?:(?:key|token|secret)s? (?:\S+ )?for(?: the)?"
    r"|(?:api|service|server|endpoint|host|url|instance)(?: is| runs| lives)?(?: at| on)?):? \W?$"
)
_TIED_TO_AWS = r"(?i)\b(?:s3|minio|bucket|endpoint)\b[^.\n]{0,30}$"
_TOKEN_URL = r"(?i)https?://[^\s\0/]{1,260}+/[^\s\0]{0,200}(?:token|oauth)[^\s\0]*"
_TIED_AFTER = r"(?i)\S* (?:api |access )?(?:key|token)\b"


def place_of(text: str, key: Found, others: Iterable[Found], *, is_password: bool) -> Place:
    start, end = max(key.start - REACH, 0), key.end + REACH
    parts: list[str] = []
    for each in others:
        if start <= each.start and each.end <= end:
            mark = _IT if each.start == key.start else _OTHER
            parts += text[start : each.start].replace(_IT, " "), mark
            start = each.end
    near = "".join([*parts, text[start:end]]).replace("\r\n", "\n").replace("\r", "\n")
    near = pattern(r"[\\^`]\n[ \t]*(?=-|\S*://)|\\\n").sub(" ", near)
    if key.name.startswith("AWS_"):
        near = pattern(_TOKEN_URL).sub(" ", near)
    before, _, after = near.partition(_IT)
    line = before.rpartition("\n")[2][-600:] + _IT + after.partition("\n")[0][:600]
    block = _block(before, after)
    own = next(part for part in pattern(_NEXT_SERVER).split(line) if _IT in part)
    if own != line and pattern(rf"{_SHELL_CLIENT}(?:.*-)?h|://\S*\0").search(own):
        line = block = near = own
    place = (
        _in_address(line)
        or _in_web_command(line)
        or _in_object(line)
        or _in_settings(line, block, near)
        or _in_prose(line, near, key.name, is_password=is_password)
    )
    kind = kind_in(line) or kind_in(_without_other_groups(block, line)) if is_password else None
    user = pattern(_USER).search(line) if is_password else None
    return (place or Place(kind=kind.name if kind else ""))._replace(
        user=unquote(user[1] or user[2] or user[3]) if user else "",
        verify_tls=bool(pattern(_VERIFIED_TLS).search(block)),
    )


def _in_address(line: str) -> Place | None:
    for url in pattern(_URL).finditer(line):
        if _IT in url[0]:
            return place_at(url["hosts"].split(","), None, line, url["scheme"])
    if entry := pattern(_PGPASS).search(line):
        return place_at([entry[1]], entry[2].strip("*"), "postgres") or Place(kind="POSTGRES")
    if at := pattern(_AFTER_AT).search(line):
        return place_at([at[1]], None, "mysql" if "tcp(" in at[0] else line)
    return None


def _in_web_command(line: str) -> Place | None:
    commands = pattern(r"&&|\|\|| \| |; (?=curl|wget)").split(line)
    command = next(command for command in commands if _IT in command)
    if not (client := pattern(_WEB_CLIENT).search(command)):
        return None
    command = command[client.end() :]
    options = [option for option in pattern(_OPTION_VALUE).findall(command) if _IT in option]
    if options and options[0].startswith(("-x", "--proxy")):
        return Place()
    targets = list(pattern(_MENTION).finditer(pattern(_OPTION_VALUE).sub(" ", command)))
    if not targets or (_IT not in command and client[0] != "curl"):
        return None
    target = next((target for target in targets if target["scheme"]), targets[0])
    place = place_at([target["host"]], target["port"], "", target["scheme"] or "http")
    in_body = any(option.startswith(("-d", "-F", "--data", "--json")) for option in options)
    return place and place._replace(in_body=in_body)


def _in_object(line: str) -> Place | None:
    """Of several objects on one line of JSON, only the key's own counts."""
    own = pattern(r"\{[^{}\0]*\0[^{}]*\}").search(line)
    return _in_settings(own[0], own[0], own[0]) if own else None


def _in_settings(line: str, block: str, near: str) -> Place | None:
    """The host that an option or a setting of the same group gives: DB_HOST for DB_PASSWORD."""
    label = pattern(rf"([\w.-]{{1,80}}){_GAP}(?:-----BEGIN[A-Z ]+-----\\n)?\0").search(line)
    name = label[1] if label else ""
    group = _group(
        pattern(r"(?i)(?:api|client|private|refresh)?.?(?:pass|pw|key|token|secret).*").sub(
            "", name
        )
    )
    for scope in (line, block, near) if group else (line, block):
        settings = [
            setting
            for setting in pattern(_HOST_SETTING).finditer(scope)
            if _is_in_group(setting["group"], group, alone=scope is line)
        ]
        ports = [
            setting
            for setting in pattern(_PORT_SETTING).finditer(scope if settings else line)
            if _is_in_group(setting["group"], group, alone=scope is line)
        ]
        port = ports[0]["port"] if len({it["port"] for it in ports}) == 1 else None
        if len({(it["host"], it["port"]) for it in settings}) == 1:
            it = settings[0]
            words = f"{name} {line}\n{_without_other_groups(block, line)}"
            place = place_at([it["host"]], it["port"] or port, words, it["scheme"])
            # ACME_URL may be a site's address, and not its API's.
            return place and place._replace(is_guess=it["scheme"] in WEB_PORTS)
        if settings:
            return None
        if pattern(_SHELL_CLIENT).search(line) and not pattern(" -h|--host").search(line):
            return (
                None
                if pattern(_MENTION).search(near)
                else place_at(["localhost", "127.0.0.1"], port, line)
            )
    return None


def _without_other_groups(block: str, line: str) -> str:
    """In a `.env` file, SMTP_HOST says nothing about the server of DB_PASSWORD."""
    own = pattern(r"(?:export )?([A-Z]+_)\w+=").match(line)
    others = pattern(r"(?m)^(?:export )?([A-Z]+_)\w+=.*")
    return others.sub(lambda it: it[0] * (it[1] == own[1]), block) if own else block


def _group(prefix: str) -> str:
    return pattern(r"[^a-z0-9]+").sub(" ", prefix.lower()).strip()


def _is_in_group(prefix: str | None, group: str, *, alone: bool) -> bool:
    words = [word for word in _group(prefix or "").split() if word not in ("api", "base", "token")]
    if not words:
        return alone or not group
    return words == group.split()[: len(words)] or words[:-1] == group.split() != []


def _in_prose(line: str, near: str, name: str, *, is_password: bool) -> Place | None:
    """The one host that the words name. For a token, they must also tie the two together."""
    if pattern(r"(?:export )?[\w.]+=\S*\0").match(line) and not name.startswith("AWS_"):
        return None
    tie = _TIED_TO_AWS if name.startswith("AWS_") else _TIED_BEFORE
    for scope in (line, near):
        mentions = [
            mention
            for mention in pattern(_MENTION).finditer(scope)
            if is_password
            or pattern(tie).search(scope[max(mention.start() - 60, 0) : mention.start()])
            or pattern(_TIED_AFTER).match(scope, mention.end())
        ]
        ports = {setting["port"] for setting in pattern(_PORT_SETTING).finditer(near)}
        port = ports.pop() if len(ports) == 1 else None
        said = [(it, scope[max(it.start() - 16, 0) : it.end()]) for it in mentions]
        kinds = [kind_in(it["host"]) or kind_in(words) for it, words in said]
        is_mail = len(said) == 2 and {kind and kind.name for kind in kinds} == {"SMTP", "IMAP"}
        if is_mail or len({(it["host"], it["port"]) for it in mentions}) == 1:
            places = [
                place_at([it["host"]], it["port"], kind.name, None)
                if is_mail and kind
                else place_at([it["host"]], it["port"] or port, f"{line}\n{near}", it["scheme"])
                for it, kind in zip(mentions, kinds, strict=True)
            ]
            hosts = tuple(dict.fromkeys(host for it in places if it for host in it.hosts))
            kind = "MAIL" if is_mail else next((it.kind for it in places if it), "")
            return Place(hosts, kind, is_guess=True) if hosts else None
        if mentions:
            return None
    return None


def _block(before: str, after: str) -> str:
    """The lines around the key, as far as an empty line, a heading, a brace or a lesser indent."""
    above, below = before.split("\n"), after.split("\n")
    lines = [(above.pop()[-600:] if above else "") + _IT + below.pop(0)[:600]]
    depth = len(lines[0]) - len(lines[0].lstrip())
    for side, is_above in ((reversed(above), True), (below, False)):
        for line in side:
            is_edge = len(line) - len(line.lstrip()) < depth or line.strip()[:1] in "[{}"
            if is_above or not is_edge:
                lines.insert(0 if is_above else len(lines), line)
            if is_edge:
                break
    return "\n".join(lines)
