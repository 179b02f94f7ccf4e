"""Says ahead of time which skills and variables will not come back."""

from collections.abc import Callable, Container, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from agent_repl.kernel.skills.address import HIDDEN_NAMES, Address
from agent_repl.memory.skill_records import Entry
from agent_repl.sandbox.workspace import libraries, packages_folder
from agent_repl.skills.index import SkillIndex
from agent_repl.skills.obstacles import Obstacle, Obstacles
from agent_repl.skills.own_entries import OwnEntries
from agent_repl.skills.resolver import Resolver

if TYPE_CHECKING:
    from agent_repl.memory.values import ValueStore
    from agent_repl.skills.catalogue import Skill

ADVICE = "Have a function make or open it when it is called, and keep only plain data in globals."
MOST_WARNINGS = 5
LONGEST_REMARK = 160


class Outlook:
    """The marks and warnings of one conversation. `here` is that conversation's id."""

    def __init__(
        self, index: SkillIndex, values: Callable[[], "ValueStore"], home: Path, workspace: Path
    ) -> None:
        self._index = index
        self._values = values
        self._home = home
        self._workspace = workspace
        self._warned: set[tuple[Address, Obstacle]] = set()
        self._troubled: set[str] = set()

    def remarks(self, skills: Sequence["Skill"]) -> dict[str, str]:
        """By name, for those that cannot come back, keep failing or are another project's."""
        obstacles, found = self._obstacles(), {}
        for skill in skills:
            if not skill.address.is_from_folder and (why := obstacles.find(skill.address)):
                found[skill.name] = f"[{str(why)[:LONGEST_REMARK]}]"
            elif skill.keeps_failing:
                found[skill.name] = f"[keeps failing: {skill.keeps_failing[:LONGEST_REMARK]}]"
            elif skill.project:
                found[skill.name] = f"[from {Path(skill.project).name}]"
        return found

    def lost(self, variables: list[Address], wanted: Container[str], here: str) -> Iterator[str]:
        """A changed file loses only those that are `wanted` by a skill."""
        obstacles = self._obstacles()
        for address in (it for it in variables if it.name not in HIDDEN_NAMES):
            why = obstacles.find(address.moved("", here), stale=address in wanted)
            if why and why.is_certain:
                yield address.name

    def warnings(self, written: list[Entry], own: OwnEntries, here: str) -> Iterator[str]:
        """What these new entries cost is said now, while the model can still do it another way."""
        obstacles, skills = self._obstacles(), [it.place for it in written if it.skill]
        troubled = {it.address for it in written if it.problem or "doubt" in it.form}
        if not troubled <= self._troubled:
            self._troubled, self._warned = self._troubled | troubled, set()
        skills += [it.place for it in own.latest.values() if it.skill and troubled]
        reasons: dict[Obstacle, list[str]] = {}
        for address in list(dict.fromkeys(skills))[:100]:
            why = obstacles.find(address.moved("", here), stale=False)
            if why and (address, why) not in self._warned:
                self._warned.add((address, why))
                reasons.setdefault(why, []).append(address.name)
        for why, names in list(reasons.items())[:MOST_WARNINGS]:
            yield f"After a restart, {', '.join(names[:5])} {why}. {ADVICE}"

    def _obstacles(self) -> Obstacles:
        folders = [str(packages_folder(self._home)), *libraries()]
        return Obstacles(Resolver(self._index, self._values), self._workspace, folders)
