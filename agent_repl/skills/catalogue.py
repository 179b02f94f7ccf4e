"""What each skill's name means in this conversation, and the lists that people and models read."""

import json
import re
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from agent_repl.errors import Failure
from agent_repl.kernel.skills.address import Address
from agent_repl.memory.skill_records import Definition
from agent_repl.skills.folders import Folder, Script, SkillFolders
from agent_repl.skills.index import (
    COLUMNS,
    NEWEST_FIRST,
    SkillIndex,
    Version,
    version_from,
    visible,
)
from agent_repl.skills.scratch import is_scratch

LONGEST_LINE = 160
FAILURES_IN_A_ROW = 3
# The skills that their scope has not since deleted or bound to something else.
CURRENT = f"""kind = 'skill' AND {visible("entries")} AND NOT EXISTS (
    SELECT 1 FROM entries later WHERE later.name = entries.name AND later.scope = entries.scope
    AND later.time > entries.time AND later.kind IN ('skill', 'other') AND {visible("later")})"""
USES = """SELECT total(count), total(failures), max(succeeded * (folder = :project)) FROM uses
    WHERE name = :name AND folder IN (:project, :its_project)"""
LATEST_ERRORS = f"""SELECT error FROM failures WHERE name = :name AND folder = :project
    AND time >= :since ORDER BY time DESC LIMIT {FAILURES_IN_A_ROW}"""
BEST_FIRST = "ORDER BY scope = :here DESC, folder = :project DESC, time DESC, inherited"


class Skill(NamedTuple):
    """A skill as it is listed.

    `scope` is the conversation whose globals it has, or `@NAME` for one from a folder. `project`
    is where it was defined, if that is not this one. `calls` counts the cells that called it, here
    and there, and `failures` those of them that its error ended. `keeps_failing` is its last
    error, if this version's latest calls in this project all failed.
    """

    name: str
    signature: str
    doc: str
    source: str
    scope: str
    time: float
    project: str = ""
    is_scratch: bool = False
    calls: int = 0
    failures: int = 0
    keeps_failing: str = ""

    @property
    def address(self) -> Address:
        return Address.of(self.scope, self.name)

    @property
    def summary(self) -> str:
        first_line = self.doc.strip().partition("\n")[0][:LONGEST_LINE]
        return f"{self.name}{self.signature}" + f": {first_line}" * bool(first_line)


class Catalogue:
    """A name means this conversation's skill, a shipped one, this folder's, or the user's."""

    def __init__(
        self, index: SkillIndex, folders: SkillFolders, conversation: Callable[[], str]
    ) -> None:
        self._index = index
        self._folders = folders
        self._conversation = conversation
        self.refresh = index.refresh
        self._usable: dict[bool, tuple[object, list[Folder]]] = {}

    def find(self, name: str) -> Skill | None:
        self.refresh()
        found = self._recorded("name = :name", name=name)
        if found and found[0].scope == self._conversation():
            return found[0]
        script = self._folders.script(name)
        if script and (script.origin == "shipped" or not found):
            return self._from_script(script)
        return found[0] if found else None

    def get(self, name: str) -> Skill:
        if skill := self.find(name):
            return skill
        import difflib

        close = difflib.get_close_matches(name, self.names(), n=1)
        raise Failure(
            f"There is no skill {name}." + "".join(f" Did you mean {it}?" for it in close)
        )

    def all(self) -> list[Skill]:
        self.refresh(thorough=True)
        skills = {skill.name: skill for skill in self._recorded("1")}
        for folder in self.usable_folders():
            if folder.script and (skill := self.find(folder.script.name)):
                skills[skill.name] = skill
        return sorted(skills.values())

    def names(self, prefix: str = "") -> list[str]:
        self.refresh()
        sql = f"SELECT DISTINCT name FROM entries WHERE name BETWEEN :a AND :z AND {CURRENT}"
        names = {name for (name,) in self._index.query(sql, a=prefix, z=prefix + "\U0010ffff")}
        scripts = (folder.script.name for folder in self.usable_folders() if folder.script)
        return sorted(names | {name for name in scripts if name.startswith(prefix)})

    def count(self) -> int:
        """The number of skills that the user's conversations have made."""
        self.refresh()
        return int(
            self._index.query(f"SELECT count(DISTINCT name) FROM entries WHERE {CURRENT}")[0][0]
        )

    def recent(self, limit: int) -> list[str]:
        """The names of the latest, without scratch. Takes no longer for there being more."""
        self.refresh()
        sql = f"""SELECT DISTINCT name FROM entries INDEXED BY recent
            WHERE NOT is_scratch AND {CURRENT} ORDER BY time DESC LIMIT :limit"""
        return [name for (name,) in self._index.query(sql, limit=limit)]

    def most_used(self, limit: int) -> list[str]:
        """The names of those that this project has called with success again and again."""
        self.refresh()
        sql = f"""SELECT name FROM (
            SELECT name AS used, sum(count - failures) AS successes FROM uses
            WHERE folder = :project GROUP BY name HAVING successes > 1
        ) JOIN entries ON name = used WHERE NOT is_scratch AND {CURRENT}
        GROUP BY name ORDER BY successes DESC LIMIT :limit"""
        return [name for (name,) in self._index.query(sql, limit=limit)]

    def usable_folders(self, *, shipped: bool = True) -> list[Folder]:
        """They are read again only when one has changed."""
        stamp = self._folders.stamp()
        if self._usable.get(shipped, [None])[0] != stamp:
            self._usable[shipped] = stamp, self._folders.listing(shipped=shipped)
        return self._usable[shipped][1]

    def described_by(
        self, rows: Collection[int], names: Iterable[str] = (), *, scratch: bool = False
    ) -> list[tuple[int, Skill]]:
        """What these names and those of these `WordIndex` rows mean here, each with its own row."""
        named = """SELECT value FROM json_each(:names) UNION SELECT name FROM json_each(:rows)
            CROSS JOIN described ON row = value
            CROSS JOIN entries ON entries.rowid = described.entry
            WHERE :scratch OR NOT is_scratch"""
        sql = f"""SELECT name, (SELECT row FROM described WHERE described.entry = entries.rowid),
            {COLUMNS} FROM entries WHERE name IN ({named}) AND {CURRENT} {BEST_FIRST}"""
        lists = {"rows": json.dumps([*rows]), "names": json.dumps([*names])}
        found = self._index.query(sql, here=self._conversation(), scratch=scratch, **lists)
        best = {name: columns for name, *columns in reversed(found)}
        skills = ((row, self._skill(version_from(*rest))) for row, *rest in best.values())
        return [(row, skill) for row, skill in skills if scratch or not skill.is_scratch]

    def is_in_force(self, found: Skill | Folder) -> bool:
        """Whether its name means it here, since a cell's skill and a script can share one."""
        if isinstance(found, Skill):
            meant = self.find(found.name)
            return bool(meant and meant.scope == found.scope)
        meant = self.find(found.script.name) if found.script else None
        return not meant or meant.address.is_from_folder

    def history(self, name: str) -> list[Skill]:
        """Every version, oldest first."""
        return [self._skill(version) for version in self.versions(name)]

    def versions(self, name: str) -> list[Version]:
        self.refresh()
        condition = f"name = :name AND kind = 'skill' AND {visible('entries')}"
        sql = f"SELECT {COLUMNS} FROM entries WHERE {condition} {NEWEST_FIRST}"
        distinct: dict[str, Version] = {}
        for row in self._index.query(sql, name=name):
            distinct.setdefault(row[1], version_from(*row))  # a fork has copies
        return list(distinct.values())[::-1]

    def scopes_with(self, name: str, *, in_project: bool = False) -> list[str]:
        self.refresh()
        sql = f"SELECT DISTINCT scope FROM entries WHERE name = :name AND {CURRENT}"
        sql += " AND folder = :project" * in_project
        return [scope for (scope,) in self._index.query(sql, name=name)]

    def made_in(self, conversation: str) -> list[str]:
        self.refresh(thorough=True)
        sql = f"SELECT DISTINCT name FROM entries WHERE conversation = :id AND {CURRENT}"
        project = self._index.project_of(conversation)
        return sorted(name for (name,) in self._index.query(sql, id=conversation, project=project))

    def _recorded(self, condition: str, **values: str) -> list[Skill]:
        """For each name, the one that it means here."""
        sql = f"SELECT name, {COLUMNS} FROM entries WHERE {condition} AND {CURRENT} {BEST_FIRST}"
        rows = self._index.query(sql, here=self._conversation(), **values)
        best = {name: row for name, *row in reversed(rows)}
        return [self._skill(version_from(*row)) for row in best.values()]

    def _skill(self, version: Version) -> Skill:
        address, made = version.entry.place, version.entry.skill
        assert made
        project = version.project * (version.project != self._index.project)
        signature, doc = _as_written(made) if project else (made.signature, made.doc)
        described = address.name, signature, doc, made.source, address.scope, version.time
        return self._with_record(Skill(*described, project, is_scratch(address.name, made)))

    def _from_script(self, script: Script) -> Skill:
        import ast

        name = script.name
        nodes = (it for it in ast.parse(script.source).body if getattr(it, "name", None) == name)
        doc = next((ast.get_docstring(node) for node in nodes), None) or ""  # type: ignore[arg-type]
        return self._with_record(Skill(name, script.signature, doc, script.source, f"@{name}", 0))

    def _with_record(self, skill: Skill) -> Skill:
        query = self._index.query
        [(calls, failures, succeeded)] = query(USES, name=skill.name, its_project=skill.project)
        since = max(skill.time, succeeded or 0)
        errors = query(LATEST_ERRORS, name=skill.name, since=since) if failures else []
        error = errors[0][0] if len(errors) == FAILURES_IN_A_ROW else ""
        return skill._replace(calls=int(calls), failures=int(failures), keeps_failing=error)


def _as_written(made: Definition) -> tuple[str, str]:
    """The signature and docstring, without what was computed and so may be a project's data.

    That is, the defaults of a `partial`, a closure or a dataclass, and an assigned `__doc__`.
    """
    signature = made.signature
    if not re.match(r"(?:@.*\n)*(?:async )?def ", made.source):
        signature = re.sub(r"(?s)\s*=.*", "=…, …)", signature)
    return signature, made.doc * (made.doc.strip().partition("\n")[0] in made.source)
