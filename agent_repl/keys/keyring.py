"""The user's keys: what is stored, what code and the gate get of them, and their masking."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from agent_repl.errors import Failure
from agent_repl.keys import service_accounts
from agent_repl.keys.exposed import ExposedKeys
from agent_repl.keys.known_values import KnownValues
from agent_repl.keys.marks import STAND_IN_PREFIX
from agent_repl.keys.masking import ByteStream, Masker, TextStream
from agent_repl.keys.services import BY_NAME, OFFERED_VARIABLES, PROVIDER_VARIABLES
from agent_repl.keys.settings_files import SettingsFiles, files_named_in
from agent_repl.keys.store import Key, KeyStore, Stored
from agent_repl.keys.tokens import SHORTEST_KEY, Found, is_placeholder, pattern
from agent_repl.keys.validation import clean_secret, is_name
from agent_repl.keys.view import View
from agent_repl.safe_files import open_file, open_parent
from agent_repl.user import User

T = TypeVar("T")
SHORTEST_IN_ENVIRONMENT = 8  # local servers are given keys such as "x" and "none"
_LITERAL_WITH_A_DIGIT = r"""["']((?=[^\s"']{0,99}\d)[^\s"']{6,200}+)(?=["'])"""


class Keyring:
    """The keys that are stored or in the environment. Any thread may call any method.

    `project` is where they are used, and `allowed` names other projects' keys that it may use.
    `notify` tells the user of a key that was stored. `not_keys` are tokens that look like keys but
    are known not to be, and `pasted_providers` the providers whose keys the user has just pasted.
    """

    def __init__(
        self,
        home: Path,
        user: User,
        notify: Callable[[str], object] = lambda _text: None,
        *,
        project: str = "",
        workspace: Path | None = None,
        allowed: Iterable[str] = (),
        sealed: bool = False,
    ) -> None:
        self.project = project
        self.user = user
        self.notify = notify
        self.pasted_providers: list[str] = []
        self.not_keys: set[str] = set()
        # Possible keys in the user's own code. The cell runs with them, and all else masks them.
        self.run_as_typed: set[str] = set()
        self._store = KeyStore(home)
        self.renewing = self._store.renewing
        self._offered = {key.name: key for key in _in_environment(OFFERED_VARIABLES)}
        self._given: dict[str, Key] = {}
        self._workspace = workspace
        self._settings_files = SettingsFiles(workspace) if workspace else None
        self._exposed = ExposedKeys()
        self._named: set[str] = set()  # other projects' keys that code here has asked for
        self._allowed = frozenset(allowed)
        self._sealed = sealed  # then only the allowed keys may be used
        # Every key seen so far stays masked: one that is replaced or removed may still work.
        self._masked: dict[str, Key] = {}
        self._hide([*self._offered.values(), *_in_environment(PROVIDER_VARIABLES)])
        self._last: View | None = None
        with suppress(Failure):  # a damaged store is reported when a cell starts
            for name in sorted(name for name in self._allowed if not self.get(name)):
                shown = name if is_name(name) else "that"  # it may be the key itself
                notify(f"--allow-key: there is no key called {shown}. `keys list` shows them.")

    def all(self) -> list[Key]:
        """The key that each name means here. Some may be other projects': see `may_use`."""
        return list(self._view().keys)

    def everywhere(self) -> list[Key]:
        """As `all`, and with other projects' keys whose names mean another key here."""
        view = self._view()
        return list(({**view.stored} | {key.slot: key for key in view.keys}).values())

    def get(self, name: str) -> Key | None:
        return self._view().named.get(name)

    def may_use(self, key: Key) -> bool:
        return self._view().may_use(key)

    def namesakes(self, key: Key) -> list[Key]:
        """If its name means another project's key here, every project's key of that name."""
        return [other for other in self._view().others if other.name == key.name]

    def secret_for(self, host: str) -> str | None:
        keys = sorted(filter(self.may_use, self.all()), key=lambda key: not key.provider)
        return next((key.secret for key in keys if host in key.hosts), None)

    def environment(self) -> dict[str, str]:
        """What code finds in `os.environ`. Do not change the result.

        Another project's key is there only once code names it. Otherwise a DB_PASSWORD that was
        pasted elsewhere would change what this project's programs do.
        """
        view = self._view()
        if not (unnamed := view.needing_consent - self._named):
            return view.environment
        return {name: value for name, value in view.environment.items() if name not in unnamed}

    def keys_in(self, data: str | bytes) -> list[Key]:
        """The keys whose stand-ins are in this part of a request."""
        text = data if isinstance(data, str) else str(data, "latin-1")
        if STAND_IN_PREFIX not in text:
            return []
        return [key for key in self._view().for_code if key.stand_in in text]

    def allowed_hosts(self) -> list[str]:
        view = self._view()
        usable = filter(view.may_use, (*view.for_code, *view.others))
        return list(dict.fromkeys(host for key in usable for host in key.hosts + key.token_hosts))

    def listing(self) -> str:
        """The keys' names, stand-ins and hosts, as the model is told of them."""
        keys = [key for key in self.all() if not key.provider]
        lines = [
            f"- {key.name} = {_as_told(key)}"
            + (f", for {', '.join(key.hosts)}" if key.hosts else "")
            for key in filter(self.may_use, keys)
        ]
        if others := ", ".join(key.name for key in keys if not self.may_use(key)):
            lines.append(
                f"- Other projects' (set once code names them; the first use asks): {others}"
            )
        return "\n".join(["The user's keys, in os.environ:", *lines]) if lines else ""

    def is_stored(self, key: Key) -> bool:
        """Whether the key is in `keys.json`. If not, it comes from the environment."""
        return key.slot in self._view().stored and key not in self._given.values()

    def note_code(self, code: str) -> None:
        """Learn the keys in the files that a cell names, and stop masking the cell's own literals.

        The model and the transcript have such a sample password already: a mask hides nothing.
        """
        self._note_names(code)
        self.note_settings([".env", *files_named_in(code)])
        if len(code) >= SHORTEST_KEY:
            self._count_as_not_keys(self.output_masker().find(code))
            self.not_keys.update(pattern(_LITERAL_WITH_A_DIGIT).findall(code))

    def note_settings(self, paths: Iterable[str]) -> None:
        """Learn the keys in these files of the workspace, to mask them however code prints them."""
        if self._settings_files:
            for text in filter(None, self._settings_files.new_texts(paths)):
                self._exposed.add(text, self.masker().find(text))

    def is_still_public(self, recorded: object) -> bool:
        """Whether data from a transcript holds none of the stored keys.

        Masking let it pass when it was recorded, so what only looks like a key in it is not one.
        """
        self._note_names(recorded)
        found = self.masker().find_in_data(recorded)
        self._count_as_not_keys(found)
        return not any(key.mark for key in found)

    def mask(self, text: str) -> str:
        return self.masker().mask(text)

    def mask_data(self, value: T) -> T:
        masked: T = self.masker().mask_data(value)
        return masked

    def mask_reply(self, reply: dict[str, Any]) -> dict[str, Any]:
        """Mask what the kernel says of a cell. Its value and its error are output."""
        shown = (part for part in ("value", "error") if isinstance(reply.get(part), str))
        return self.mask_data(reply | {it: self.output_masker().mask(reply[it]) for it in shown})

    def mask_bytes(self, data: bytes) -> bytes:
        """Mask the stored keys only, as `byte_stream` does."""
        return self.masker(by_shape=False).mask(str(data, "latin-1")).encode("latin-1")

    def stream(self) -> TextStream:
        """A masker for code's output, which arrives in pieces."""
        return TextStream(self.output_masker)

    def byte_stream(self) -> ByteStream:
        """A masker for a server's reply. It masks only stored keys: code may need other tokens."""
        return ByteStream(lambda: self.masker(by_shape=False))

    def hide_if_key(self, name: str, value: str) -> None:
        """If this variable or header holds a key, mask that from now on. Nothing is stored."""
        for found in self.masker().find(f'{name.upper()}="{value}"'):
            if not found.mark:
                self.hide(Key(name, found.secret))

    def hide(self, key: Key) -> None:
        """Mask it from now on, and do not store it."""
        self._hide([key])
        self._last = None

    def masker(self, *, by_shape: bool = True) -> Masker:
        return Masker(self._known_values(), self.not_keys, by_shape=by_shape)

    def output_masker(self) -> Masker:
        """For text that code has had, and no other: see `ExposedKeys`."""
        return Masker(self._known_values(), self.not_keys, by_shape=True, exposed=self._exposed)

    def _known_values(self) -> KnownValues:
        try:
            return self._view().values
        except Failure:  # a damaged store: no cell runs, but the error's text must still be masked
            return (self._last or self._view_of({})).values

    def _note_names(self, code: object) -> None:
        with suppress(Failure):  # a damaged store is reported when the cell starts
            if unnamed := self._view().needing_consent - self._named:
                named = unnamed & set(pattern(r"\w+").findall(str(code).replace("\\n", " ")))
                self._named |= named and named - _set_in_dotenv(self._workspace)

    def _count_as_not_keys(self, found: Iterable[Found]) -> None:
        self.not_keys.update(key.secret for key in found if not (key.mark or key.services))

    def _view(self) -> View:
        stored, view = self._store.read(), self._last
        if view is None or view.stored is not stored:
            self._last = view = self._view_of(stored)
        return view

    def _view_of(self, stored: Stored) -> View:
        self._hide(stored.values())
        return View(
            stored,
            self.project,
            offered=list(self._offered.values()),
            given=list(self._given.values()),
            allowed=self._allowed,
            sealed=self._sealed,
            masked=list(self._masked.values()),
        )

    def _hide(self, keys: Iterable[Key]) -> None:
        self._masked |= {key.secret: key for key in keys}


def _as_told(key: Key) -> str:
    if key.in_code:
        return "the real key"
    return (
        service_accounts.FOR_THE_MODEL if service_accounts.account_in(key.secret) else key.stand_in
    )


def _set_in_dotenv(workspace: Path | None) -> set[str]:
    with suppress(OSError):
        if workspace:
            with open_parent(str(workspace), ".env") as place, open_file(*place) as file:
                text = os.read(file, 2**18).decode(errors="replace")
            return set(pattern(r"(?m)^[ \t\ufeff]*(?:export +)?(\w+) *=").findall(text))
    return set()


def _in_environment(names: Iterable[str]) -> list[Key]:
    keys = []
    for name in names:
        value = os.environ.get(name, "")
        if len(value) >= SHORTEST_IN_ENVIRONMENT and not is_placeholder(value):
            with suppress(Failure):
                hosts = BY_NAME[name].hosts if name in BY_NAME else ()
                keys.append(Key(name, clean_secret(value, name), hosts))
    return keys
