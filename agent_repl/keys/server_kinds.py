"""The kinds of server that keys are for, and the hosts and ports that an address then means."""

from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace as changed

from agent_repl.errors import UsageError
from agent_repl.hosts import parse_host
from agent_repl.keys.store import Key
from agent_repl.keys.tokens import pattern


class _Kind(NamedTuple):
    """A kind of server: the `words` (schemes, clients, names) that show it, and its usual ports."""

    name: str
    words: str
    ports: tuple[int, ...]


_KINDS = (
    _Kind(
        "POSTGRES", r"postgres\w*|psql|psycopg\d?|asyncpg|pg(?:_\w+|pass\w*|cli)?|dbname", (5432,)
    ),
    _Kind("MYSQL", r"mysql\w*|pymysql|mariadb|mycli", (3306,)),
    _Kind("REDIS", r"rediss?|valkeys?|requirepass|rediscli", (6379,)),
    _Kind("SMTP", r"smtp\w*|swaks", (587, 465, 25)),
    _Kind("IMAP", r"imap\w*", (993, 143)),
    _Kind("MONGODB", r"mongo\w*", (27017,)),
    _Kind("AMQP", r"amqps?|rabbitmq", (5672, 5671)),
    _Kind("MSSQL", r"mssql|sql ?server|sqlcmd", (1433,)),
    _Kind("ORACLE", r"oracle|sqlplus", (1521,)),
    _Kind("LDAP", r"ldap\w*", (389, 636)),
    _Kind("MQTT", r"mqtts?|mosquitto", (1883, 8883)),
    _Kind("SSH", r"ssh|sshpass|sftp", (22,)),
    _Kind("FTP", r"ftps?|lftp", (21,)),
)
WEB_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443}


class Place(NamedTuple):
    """Where a key is for. `kind` is a word for its name, such as POSTGRES.

    `is_guess` says that a sentence, and no URL, command or setting, gave the hosts.
    """

    hosts: tuple[str, ...] = ()
    kind: str = ""
    is_guess: bool = False
    in_body: bool = False
    user: str = ""
    verify_tls: bool = False

    def given_to(self, key: Key) -> Key:
        """The key, bound to this place as well."""
        return changed(
            key,
            hosts=tuple(dict.fromkeys(key.hosts + self.hosts)),
            scheme=self.kind.lower() if any(kind.name == self.kind for kind in _KINDS) else "",
            is_guess=self.is_guess,
            in_body=self.in_body,
            user=self.user,
            verify_tls=self.verify_tls,
        )


def kind_in(words: str) -> _Kind | None:
    """The kind of server that the words name first."""
    source = "|".join(f"(?P<{kind.name}>{kind.words})" for kind in _KINDS)
    named = pattern(rf"(?i)(?<![a-z0-9])(?:{source})(?![a-z])").search(words)
    return next((kind for kind in _KINDS if named and named[kind.name]), None)


def place_at(
    names: list[str], port: str | None, words: str, scheme: str | None = None
) -> Place | None:
    hosts, kind = [], kind_in(scheme or words)
    web_port = WEB_PORTS.get((scheme or "").lower())
    title = "" if web_port or not scheme else scheme.partition("+")[0].upper()
    for name in names:
        with suppress(UsageError):
            host = parse_host(name)
            host = parse_host(f"{host}:{port}") if port and not host.port else host
            if (address := host.address()) and (address.is_link_local or address.is_unspecified):
                continue  # a cloud's metadata service must be allowed by name
            kind = kind or next((it for it in _KINDS if host.port in it.ports), None)
            if web_port and host.is_public() and host.port in (None, 80, 443):
                hosts.append(str(host._replace(port=None)))
            elif host.port or (host.is_public() and not kind):
                hosts.append(str(host))
            else:  # with no port, a rule would open every port of a private machine
                ports = (web_port,) if web_port else kind.ports if kind else ()
                hosts += (str(host._replace(port=usual)) for usual in ports)
            labels = host.name.split(".")
            if not title and host.is_public() and not address:
                title = labels[-3 if len(labels) > 2 and labels[-2] in ("co", "com") else -2]
    title = kind.name if kind and not web_port else title.upper().replace("-", "_")
    return Place(tuple(hosts), title) if hosts else None
