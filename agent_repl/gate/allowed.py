"""Which hosts code may reach, and how the user adds and removes them."""

import threading
from collections.abc import Iterator
from functools import lru_cache

from msgspec import Struct

from agent_repl.errors import Failure, UsageError
from agent_repl.events import HostAllowed, HostRevoked, TurnStarted
from agent_repl.gate.reports import Dropped, Refusal
from agent_repl.hosts import EVERY_PUBLIC_SITE, Host, parse_host
from agent_repl.json_file import JsonFile
from agent_repl.keys import Keys
from agent_repl.keys.consent import how_to_allow
from agent_repl.mailbox import Mailbox
from agent_repl.memory.transcript import Transcript
from agent_repl.settings import Settings
from agent_repl.user import Question

WEB_PORTS = (80, 443)
CONVERSATION = "this conversation"
ALWAYS = "always"
SETTING = "--allow-host or config.toml"
KEY = "a key is for it"


class _Saved(Struct):
    """The contents of `hosts.json`: the hosts that are allowed in every conversation."""

    hosts: list[str] = []


@lru_cache(maxsize=4096)
def rule(text: str) -> Host:
    return parse_host(text, wildcards=True)


def rule_for(destination: Host) -> Host:
    """What to allow for it: a whole web site, but only one port of anything else."""
    is_site = destination.is_public() and destination.port in WEB_PORTS
    return Host(destination.name) if is_site else destination


def not_allowed(wanted: Host) -> str:
    return (
        f"Code may not reach {wanted}. The user can allow it with --allow-host {wanted} "
        f"or, in the REPL, /allow {wanted}"
    )


class AllowedHosts:
    """The hosts that code may reach: by a setting, a key, or the user's answer to a question."""

    def __init__(
        self, settings: Settings, keys: Keys, mailbox: Mailbox, transcript: Transcript
    ) -> None:
        self.saved = JsonFile(settings.home / "hosts.json", _Saved)
        self._settings = settings
        self._keys = keys
        self._mailbox = mailbox
        self._transcript = transcript
        self._records_read = 0
        self._conversation: dict[str, None] = {}
        self._declined: set[str] = set()
        self._lock = threading.Lock()
        self.asking = threading.Lock()

    def rules(self) -> Iterator[tuple[Host, str]]:
        """Each rule in force, with where it comes from."""
        yield from ((rule(text), SETTING) for text in self._settings.allow_host)
        yield from ((rule(text), CONVERSATION) for text in self._conversation_rules())
        if self._settings.sealed:
            return
        yield from ((rule(text), KEY) for text in self._keys.allowed_hosts())
        try:
            yield from ((rule(text), ALWAYS) for text in self.saved.read().hosts)
        except UsageError as error:
            raise Failure(f"{self.saved.path}: {error}") from None

    def covers(self, destination: Host) -> bool:
        meant = destination.spellings()
        return any(known.covers(host) for known, _source in self.rules() for host in meant)

    def names_port(self, destination: Host) -> bool:
        return any(known in destination.spellings() for known, _source in self.rules())

    def require_port(self, destination: Host) -> None:
        """Raise `Dropped` unless the user allows other protocols than HTTP there."""
        with self.asking:
            if not self.names_port(destination):
                text = f"Let code use {destination} for something other than HTTP?"
                choices = {"yes": "yes, in this conversation", "always": "always", "no": "no"}
                self._obey(self.ask(Question(text, choices)), destination)
        if not self.names_port(destination):
            raise Dropped(
                f"This connection to {destination} is not HTTP. For that, the user must allow "
                f"the host with its port: /allow {destination}"
            )

    def choose(self, spellings: list[Host]) -> Host:
        """Which name to serve a server under: an allowed one, and if possible a key's."""
        hosts = [rule(text) for key in self._keys.everywhere() for text in key.hosts]
        hosts += map(rule, self._keys.allowed_hosts())
        keyed = [it for it in spellings if any(host.covers(it) for host in hosts)]
        return next(filter(self.covers, keyed + spellings), (keyed + spellings)[0])

    def require(self, destination: Host) -> bool:
        """Raise `Refusal` unless the user allows it. Return whether that took a question."""
        if self.covers(destination):
            return False
        wanted = rule_for(destination)
        with self.asking:  # many connections to a new host make one question
            answer = "yes" if self.covers(destination) else self._offer(wanted, destination)
        if answer == "no":
            raise Refusal(
                f"The user declined to let code reach {wanted}. Do not try another way there. "
                f"They can change their mind with /allow {wanted}"
            )
        if answer is None:
            expected = self._keys.consent.expected_at(destination)
            if others := [key for key in expected if key.is_for(destination)]:
                raise Refusal(
                    f"Code may not reach {wanted}: its key belongs to another project. "
                    + how_to_allow(others)
                    + f". For the host alone, they can give --allow-host {wanted}"
                )
            raise Refusal(not_allowed(wanted))
        return True

    def ask(self, question: Question) -> str | None:
        """Hold `asking` for this. A "no" stands for the rest of the turn."""
        self._conversation_rules()  # reads the transcript, where a new turn may have begun
        answer = "no" if question.text in self._declined else self._mailbox.ask(question)
        if answer == "no":
            self._declined.add(question.text)
        return answer if answer in question.choices else None

    def listing(self) -> list[tuple[str, str]]:
        return list(dict.fromkeys((str(host), source) for host, source in self.rules()))

    def allow(self, text: str, *, always: bool = False) -> str:
        """Allow a host that the user named, between turns. Return what to tell them."""
        host = rule(text)
        if always:
            self._remember(host)
        else:
            self._transcript.append(HostAllowed(host=str(host)))
        how_long = "from now on" if always else "in this conversation"
        return f"Code may reach {_spoken(host)} {how_long}."

    def revoke(self, text: str) -> str:
        host = rule(text)
        sources = {source for known, source in self.rules() if known == host}
        if CONVERSATION in sources:
            self._transcript.append(HostRevoked(host=str(host)))
        if ALWAYS in sources:
            with self.saved.edit() as saved:
                saved.hosts = [known for known in saved.hosts if rule(known) != host]
        left = [
            f"{_spoken(known)} ({source})"
            for known, source in self.rules()
            if known.covers(host) or known.name == host.name
        ]
        if left and (host.port is None or self.covers(host)):
            raise Failure(f"Code may still reach {', '.join(left)}.")
        if not sources:
            raise Failure(f"{host} is not among the allowed hosts.")
        return f"Code may no longer reach {_spoken(host)}."

    def _remember(self, host: Host) -> None:
        with self.saved.edit() as saved:
            if str(host) not in saved.hosts:
                saved.hosts.append(str(host))

    def _offer(self, wanted: Host, destination: Host) -> str | None:
        choices = {"yes": "yes, in this conversation", "always": "always", "no": "no"}
        if wanted.is_public():
            choices["every"] = "every public site, in this conversation"
        place = "" if wanted.is_public() else ", on this machine or its network"
        consent = self._keys.consent
        detail = ""
        if expected := consent.expected_at(destination):
            detail = "Once a key has been sent there, this project may send it there from now on."
            place += f", and send it {consent.describe(expected)}"
            choices["connect"] = "connect, but send no key"
        answer = self.ask(Question(f"Let code connect to {wanted}{place}?", choices, detail=detail))
        if answer in ("yes", "always", "connect"):
            consent.answered(expected, destination, agreed=answer != "connect")
        self._obey(answer, wanted)
        return answer

    def _obey(self, answer: str | None, wanted: Host) -> None:
        if answer == "always":
            self._remember(wanted)
        elif answer in ("yes", "every", "connect"):
            text = EVERY_PUBLIC_SITE if answer == "every" else str(wanted)
            with self._lock:
                self._conversation[text] = None
            self._mailbox.post(HostAllowed(host=text))

    def _conversation_rules(self) -> list[str]:
        with self._lock:
            unread = self._transcript.records[self._records_read :]
            self._records_read += len(unread)
            for record in unread:
                if isinstance(record, HostAllowed):
                    self._conversation[record.host] = None
                elif isinstance(record, HostRevoked):
                    self._conversation.pop(record.host, None)
                elif isinstance(record, TurnStarted):
                    self._declined.clear()
            return list(self._conversation)


def _spoken(host: Host) -> str:
    return "every public site" if host == Host(EVERY_PUBLIC_SITE) else str(host)
