"""What the user has allowed in one project: until they leave, or for good."""

import os
from _blake2 import blake2s  # hashlib's own, without its slow import
from pathlib import Path

from agent_repl.json_file import JsonFile
from agent_repl.user import Question, User

PROJECTS = "projects"  # in the home
CHOICES = {"yes": "yes, until you leave", "always": "always, in this project", "no": "no"}


def attachments_folder(home: Path, project: str) -> Path:
    """Where this project's code finds copies of the attached files that it could not read."""
    return project_folder(home, project) / "attachments"


def project_folder(home: Path, project: str) -> Path:
    """Where the agent keeps what belongs to one project. It may not exist yet."""
    return home / PROJECTS / blake2s(os.fsencode(project)).hexdigest()[:16]


class Remembered:
    """One project's permissions. Each is a value under a topic, such as a path under "read".

    For a `sealed` agent, those that were saved do not count.
    """

    def __init__(self, home: Path, project: str, *, sealed: bool = False) -> None:
        self._sealed = sealed
        path = project_folder(home, project) / "allowed.json"
        self._saved = JsonFile(path, dict[str, list[str]])
        self._for_now: dict[tuple[str, str], bool] = {}  # False: the user declined

    def values(self, topic: str) -> list[str]:
        return [value for about, value, _always in self.listing() if about == topic]

    def listing(self) -> list[tuple[str, str, bool]]:
        """Each topic and value, and whether it is for good."""
        found = {pair: False for pair, allowed in self._for_now.items() if allowed}
        for topic, values in () if self._sealed else self._saved.read().items():
            found |= {(topic, value): True for value in values}
        return [(*pair, always) for pair, always in found.items()]

    def add(self, topic: str, value: str, *, always: bool = True) -> None:
        self._for_now[topic, value] = True
        if always:
            with self._saved.edit() as saved:
                saved[topic] = list(dict.fromkeys([*saved.get(topic, []), value]))
            del self._for_now[topic, value]  # so that another agent can take it back

    def remove(self, topic: str, value: str) -> bool:
        """Return whether it was allowed."""
        was_allowed = value in self.values(topic)
        self._for_now.pop((topic, value), None)
        if value in self.values(topic):
            with self._saved.edit() as saved:
                saved[topic] = [other for other in saved.get(topic, []) if other != value]
        return was_allowed

    def ask(self, user: User, topic: str, value: str, text: str, detail: str = "") -> bool | None:
        """Whether it is allowed, by an earlier answer or a new one. None: nobody can be asked."""
        if value in self.values(topic):
            return True
        if (topic, value) in self._for_now:
            return False
        answer = user.ask(Question(text, CHOICES, detail=detail))
        if answer in ("yes", "always"):
            self.add(topic, value, always=answer == "always")
        elif answer is not None:
            self._for_now[topic, value] = False
        return None if answer is None else answer in ("yes", "always")
