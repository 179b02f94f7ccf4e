"""`schedule()`: turns a cell's request into a routine, with what it needs of this conversation."""

import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from agent_repl.agent.routines import times
from agent_repl.agent.routines.manager import Routines
from agent_repl.agent.routines.saved import Routine
from agent_repl.agent.routines.terms import Terms, free_names
from agent_repl.errors import Failure, UsageError
from agent_repl.events import HostAllowed, HostRevoked, Irreversible
from agent_repl.hosts import parse_host
from agent_repl.keys import Keys
from agent_repl.keys.marks import STAND_IN_PREFIX
from agent_repl.keys.store import Key
from agent_repl.mailbox import Mailbox
from agent_repl.memory.format import read_transcript
from agent_repl.memory.store import Store
from agent_repl.settings import Settings

if TYPE_CHECKING:
    from agent_repl.gate.allowed import AllowedHosts

LONGEST_CODE = 10_000
MOST_IN_A_CELL = 5
LIMITS = ("sandbox", "timeout", "memory_mb", "checkpoints")
# A scheduler gives a process almost no environment. These change what a run finds and reaches.
KEPT_VARIABLES = r"PATH|LANG|LC_\w+|TZ|SSL_CERT_(FILE|DIR)|(?i:(https?|all|no)_proxy)"
KEPT_VARIABLES += "|AGENT_REPL_(CHECKPOINT|VALUES)_MB"
READ_AWS_KEYS = {"boto3", "botocore", "s3fs", "s3"}


class Request(Struct):
    """A routine that a cell has asked for. Its `hosts` and `keys` are worked out if not given."""

    routine: Routine
    hosts: list[str] | None
    keys: list[str] | None


class Proposals(Struct, kw_only=True):
    """One conversation's requests for routines.

    The user is asked when the cell has ended, since only then are the skills that it made recorded.
    """

    settings: Callable[[], Settings]
    project: str
    workspace: Path
    store: Store
    keys: Keys
    allowed_hosts: Callable[[], "AllowedHosts"]
    variables: Callable[[], dict[str, str]]
    mailbox: Mailbox
    waiting: list[Request] = []
    warned_of: set[int] = set()

    def schedule(
        self,
        code: str,
        when: str,
        *,
        hosts: list[str] | None = None,
        keys: list[str] | None = None,
        replaces: int = 0,
    ) -> str:
        """The helper that cells call."""
        if len(self.waiting) == MOST_IN_A_CELL:
            raise Failure(f"A cell can schedule at most {MOST_IN_A_CELL} routines.")
        request = self.request(code, when, hosts, keys, replaces)
        self.waiting.append(request)
        said = times.describe(request.routine.crons, request.routine.zone)
        return f"{said}. The user is asked when this cell ends."

    def after_cell(self, *, succeeded: bool, changed_skills: bool) -> list[str]:
        """Ask about what the cell has scheduled, and say which routines it has held up."""
        routines, notes = Routines(self.settings()), []
        waiting, self.waiting = self.waiting, []
        for request in waiting:
            try:
                if not succeeded:
                    raise Failure("the cell failed.")
                notes.append(routines.add(self.completed(request), self.mailbox.ask))
            except Failure as error:
                notes.append(f"Not scheduled: {error}")
        if any(it.startswith("Routine") for it in notes):
            self.mailbox.post(Irreversible(kind="function", what="schedule"))
        with suppress(Failure):  # a damaged file is reported at the start
            for it in routines.file.read().routines if changed_skills else ():
                is_here = it.settings["project"] == self.project
                if is_here and it.number not in self.warned_of and routines.changes(it):
                    self.warned_of.add(it.number)
                    notes.append(
                        f"Routine {it.number} uses what has changed, so it waits for the user's "
                        f"new yes: /schedule approve {it.number}"
                    )
        return notes

    def request(
        self, code: object, when: object, hosts: object = None, keys: object = None, number: int = 0
    ) -> Request:
        settings = self.settings()
        if not isinstance(code, str) or not 0 < len(code.strip()) <= LONGEST_CODE:
            raise UsageError(f"A routine's code is a text of at most {LONGEST_CODE:,} characters.")
        if settings.sandbox == "restricted":
            raise Failure("A routine runs with nobody watching, so it needs a sandbox.")
        free_names(code := code.strip())
        if number and Routines(settings).get(number).settings["project"] != self.project:
            raise Failure(f"Routine {number} is another project's.")
        crons, zone = times.parse_when(when)
        limits = {name: getattr(settings, name) for name in LIMITS}
        limits["timeout"] = settings.cell_limit()
        place = {"workspace": str(self.workspace), "project": self.project}
        routine = Routine(number=number, code=code, crons=crons, zone=zone, settings=place | limits)
        rules = hosts is not None and [str(parse_host(it, wildcards=True)) for it in _names(hosts)]
        for name in _names(keys):
            if not ((key := self.keys.get(name)) and self._may_have(key)):
                raise Failure(f"This project has no stored key {name[:80]}.")
        return Request(
            routine, None if rules is False else rules, None if keys is None else _names(keys)
        )

    def completed(self, request: Request) -> Routine:
        routine, settings = request.routine, self.settings()
        variables = self.variables().items()
        routine.settings |= {
            "allow_read": [*map(str, settings.allow_read)],
            "allow_write": [*map(str, settings.allow_write)],
            "allow_key": [],
            "env": [f"{name}={it}" for name, it in variables if STAND_IN_PREFIX not in it],
        }
        routine.environment = {
            name: value
            for name, value in os.environ.items()
            if re.fullmatch(KEPT_VARIABLES, name) and value.isprintable()
            if not (name.lower().endswith("_proxy") and "@" in value)  # it holds a password
        }
        terms = Terms(routine, settings.home)
        if terms.missing:
            raise Failure(
                f"a routine would not have {', '.join(terms.missing)}. It runs in a new "
                "conversation, with skills but no variables, imports, tools or model."
            )
        text = "\n".join([routine.code, *terms.texts.values(), *terms.shipped])
        usable = filter(self._may_have, self.keys.all())
        if request.keys is None:
            keys = [key for key in usable if _is_mentioned(key, text)]
        else:
            keys = list(filter(None, map(self.keys.get, request.keys)))
        hosts = self._hosts(terms) if request.hosts is None else request.hosts
        hosts = [*hosts, *(host for key in keys for host in key.hosts + key.token_hosts)]
        routine.settings["allow_host"] = list(dict.fromkeys(hosts))
        routine.settings["allow_key"] = [key.name for key in keys]
        return routine

    def _may_have(self, key: Key) -> bool:
        """A key that is only in this process's environment is not there when a routine runs."""
        return self.keys.may_use(key) and self.keys.is_stored(key) and not key.provider

    def _hosts(self, terms: Terms) -> list[str]:
        """Those allowed now, and those allowed in the conversations that made its skills."""
        from agent_repl.gate.allowed import KEY

        hosts = [host for host, source in self.allowed_hosts().listing() if source != KEY]
        skills = (it for it in terms.versions if it.entry.skill and it.project == self.project)
        makers = {name for it in skills for name in (it.conversation, it.entry.place.scope)}
        for conversation in sorted(makers):
            with suppress(Failure):  # it was deleted
                header, records, _damaged = read_transcript(self.store.find(conversation))
                changes = (it for it in records if isinstance(it, HostAllowed | HostRevoked))
                last = {it.host: it for it in changes if header.folder == self.project}
                hosts += [host for host, it in last.items() if isinstance(it, HostAllowed)]
        return hosts


def _names(given: object) -> list[str]:
    if not isinstance(given, str | list | None):
        raise UsageError("`hosts` and `keys` are lists of names.")
    names: Iterable[object] = [given] if isinstance(given, str) else given or []
    return [*map(str, names)]


def _is_mentioned(key: Key, text: str) -> bool:
    """By its name, its host, or its service's name, since a library may read it unasked."""
    words = set(re.findall(r"\w+", text.lower()))
    service = key.name.partition("_")[0].lower()
    names = {it.lower() for it in (key.name, key.stand_in, *key.former_names)}
    names |= READ_AWS_KEYS if service == "aws" else {service} - {"api", "db", "my"}
    hosts = (host.partition(":")[0].lstrip("*.") for host in key.hosts)
    return not names.isdisjoint(words) or any(host in text for host in hosts)
