"""Picks the skills and folders to show for a request, and writes the line for each."""

import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from agent_repl.skills.catalogue import Catalogue, Skill
from agent_repl.skills.folders import Folder
from agent_repl.skills.index import SkillIndex

if TYPE_CHECKING:
    from agent_repl.skills.outlook import Outlook
    from agent_repl.skills.search import Search

Found = Skill | Folder

FEW = 16  # so many are all offered, and the search is not even loaded
MOST_THAT_FIT = 6
MOST_USED = 3
MOST_RESULTS = 200


class Finder:
    """What one conversation can find. It loads the search, and numpy, only when it must."""

    def __init__(
        self, index: SkillIndex, catalogue: Catalogue, outlook: Callable[[], "Outlook"]
    ) -> None:
        self._index = index
        self._catalogue = catalogue
        self._outlook = outlook
        self._loading = threading.Lock()
        self._loaded: Search | None = None

    def search(self, query: str, limit: int = 10) -> list[Found]:
        """The best first. With no query, the most used and then the latest."""
        limit = max(min(limit, MOST_RESULTS), 0)
        if query.strip():
            return self._search().best(query, limit, scratch=True)
        names = [*self._catalogue.most_used(limit), *self._catalogue.recent(limit)]
        found: list[Found] = [*self._named(names), *self._catalogue.usable_folders()]
        return found[:limit]

    def all_if_few(self) -> list[Found] | None:
        """All that can be offered."""
        names = self._catalogue.recent(FEW + 1)
        folders = self._catalogue.usable_folders(shipped=False) if len(names) <= FEW else []
        if len(names) + len(folders) > FEW:
            return None
        skills = sorted(self._named(names), key=lambda it: (bool(it.project), -it.calls))
        return self._offerable([*skills, *folders])

    def fitting(self, message: str) -> list[Found]:
        found = self._search().best(message, 2 * MOST_THAT_FIT, scratch=False)
        return self._offerable(found)[:MOST_THAT_FIT]

    def most_used(self) -> list[Found]:
        return self._offerable(self._named(self._catalogue.most_used(MOST_USED)))

    def repeated_by(self, name: str) -> list[Found]:
        """The skills that could have been offered, and that this one nearly repeats."""
        from agent_repl.skills.repeats import repeated_by
        from agent_repl.skills.word_index import WordIndex

        skill = self._catalogue.find(name)
        found = repeated_by(skill, self._catalogue, WordIndex(self._index)) if skill else []
        return self._offerable(found)

    def twins_of(self, skill: Skill) -> list[Skill]:
        """This project's skills that may do what it does. A wider net than `repeated_by`."""
        found = [*self.repeated_by(skill.name), *self._search().paraphrases(skill)]
        return [it for it in found if isinstance(it, Skill) and not it.project]

    def lines(self, found: Sequence[Found]) -> list[str]:
        skills = [it for it in found if isinstance(it, Skill)]
        remarks = self._outlook().remarks(skills) if skills else {}
        return [
            it.line()
            if isinstance(it, Folder)
            else f"{it.summary} {remarks.get(it.name, '')}".strip()
            for it in found
        ]

    def warm_up(self) -> None:
        """Do now what the first message would wait for. Another thread may call it."""
        folders = self._catalogue.usable_folders(shipped=False)
        if len(self._catalogue.recent(FEW + 1)) + len(folders) > FEW:
            self._search().best("warm up", 0, scratch=False)

    def _named(self, names: list[str]) -> list[Skill]:
        skills = filter(None, map(self._catalogue.find, dict.fromkeys(names)))
        return [it for it in skills if not it.address.is_from_folder]

    def _offerable(self, found: Sequence[Found]) -> list[Found]:
        """Not the shipped ones, which the prompt names, nor what needs another project's data."""
        foreign = [it for it in found if isinstance(it, Skill) and it.project]
        remarks = self._outlook().remarks(foreign) if foreign else {}
        return [
            it
            for it in found
            if (
                it.origin != "shipped" and self._catalogue.is_in_force(it)
                if isinstance(it, Folder)
                else not (it.is_scratch or remarks.get(it.name, "").startswith("[cannot"))
            )
        ]

    def _search(self) -> "Search":
        with self._loading:
            if self._loaded is None:
                from agent_repl.skills.search import Search

                self._loaded = Search(self._index, self._catalogue)
            return self._loaded
