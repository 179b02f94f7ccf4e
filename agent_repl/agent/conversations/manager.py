"""What the user can do with the home's conversations: list, search and delete them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from agent_repl.agent.conversations import deletion
from agent_repl.agent.conversations.listing import Summary, id_of, newest_first, summarise
from agent_repl.errors import Failure, UsageError
from agent_repl.interrupts import deferred
from agent_repl.keys import Keys
from agent_repl.memory import recall
from agent_repl.memory.store import Store
from agent_repl.memory.transcript import Transcript
from agent_repl.safe_files import remove_all
from agent_repl.skills.retention import skills_at_stake

if TYPE_CHECKING:
    from agent_repl.skills.book import SkillBook


class Deletion(Struct):
    """A conversation that is to be deleted, and the `skills` that it made or changed.

    The other fields are set once it is gone. `remaining` are those of the skills that another
    conversation or a folder still provides. `relatives` are the ids of its forks and parents.
    """

    id: str
    title: str | None  # None if the transcript cannot be read
    skills: list[str]
    kept_skills: bool = False
    remaining: list[str] = []
    relatives: list[str] = []


class Conversations(Struct, kw_only=True):
    """The home's conversations, as seen from the project `folder`. Keys are masked in all text.

    `current` gives the agent's own, if it has opened one. `start_another` makes the agent leave it.
    """

    home: Path
    folder: str
    store: Store
    keys: Keys
    skills: Callable[[], "SkillBook"]
    current: Callable[[], Transcript | None]
    start_another: Callable[[], None]
    remove_routines: Callable[[], None]

    def summaries(self) -> Iterator[Summary | Failure]:
        """Newest first, read as they are asked for. One that cannot be read gives its error."""
        for path in newest_first(self.store):
            try:
                yield summarise(path, self.keys)
            except Failure as error:
                yield error

    def find(self, wanted: str) -> Path:
        """The transcript for an id, the start of one, or `last`, which is this folder's latest."""
        if not wanted:
            raise UsageError("The id is empty.")
        if wanted != "last":
            return self.store.find(wanted)
        for entry in self.summaries():
            if isinstance(entry, Summary) and entry.title and entry.header.folder == self.folder:
                return entry.path
        raise Failure("This folder has no conversation.")

    def find_to_read(self, wanted: str) -> Path:
        """As `find`, but the id may also be a sub-agent's."""
        try:
            return self.find(wanted)
        except UsageError:
            if found := self.store.find_subagent(wanted):
                return found
            raise

    def search(self, query: str, limit: int) -> list[recall.Hit]:
        """The passages that have all the words or, if none has, the nearest."""
        if not query.strip() or limit < 1:
            raise UsageError("Give some words to search for, and a limit of 1 or more.")
        hits = recall.search(self.home, query, limit)
        best = (hit for hit in hits if hit.partial == hits[0].partial)
        return [hit._replace(snippet=self.keys.mask(hit.snippet)) for hit in best]

    def delete(
        self,
        ids: Sequence[str],
        review: Callable[[Deletion], bool],
        on_deleted: Callable[[Deletion], object],
    ) -> None:
        """Delete each in turn. `review` returns whether to keep its skills, or raises to stop."""
        paths = dict.fromkeys(map(self.find, ids))
        try:
            for path in paths:
                on_deleted(self._delete(path, review))
        finally:
            if not all(path.exists() for path in paths):  # once, as indexes are slow to rebuild
                with deferred():
                    self.skills().catalogue.refresh(thorough=True)  # other agents hold it open
                    remove_all(self.home.glob("cache/*.sqlite*"))  # deleted rows can linger

    def wipe(self, *, keep_keys: bool) -> None:
        """Remove all that the home remembers."""
        current = self.current()
        deletion.require_closed(self.store, current.path if current else None)
        self.start_another()
        self.remove_routines()
        deletion.wipe(self.home, keep_keys=keep_keys)

    def _delete(self, path: Path, review: Callable[[Deletion], bool]) -> Deletion:
        name, title, book = id_of(path), None, self.skills()
        with suppress(Failure):  # one that cannot be read can still be deleted
            title = summarise(path, self.keys).title
        plan = Deletion(name, title, skills_at_stake(book.catalogue, book.index, name))
        plan.kept_skills = review(plan) and bool(plan.skills)
        if (current := self.current()) and current.path == path:
            self.start_another()
            if successor := self.current():
                successor.make_latest()
            book = self.skills()
        plan.relatives = deletion.delete(self.home, path, book, keep_skills=plan.kept_skills)
        if plan.skills:
            book.catalogue.refresh(thorough=True)
            plan.remaining = sorted(set(plan.skills).intersection(book.catalogue.names()))
        return plan
