"""What each skill's name means in this conversation, and the lists that people and models read."""

import re
from collections.abc import Callable
from typing import NamedTuple

from agent_repl.errors import Failure
from agent_repl.kernel.skills.address import Address
from agent_repl.skills.folders import Script, SkillFolders
from agent_repl.skills.index import (
    COLUMNS,
    NEWEST_FIRST,
    SkillIndex,
    Version,
    version_from,
    visible,
)

LONGEST_LINE = 160
# The skills that their scope has not since deleted or bound to something else.
CURRENT = f"""kind = 'skill' AND {visible("entries")} AND NOT EXISTS (
    SELECT 1 FROM entries later WHERE later.name = entries.name AND later.scope = entries.scope
    AND later.time > entries.time AND later.kind IN ('skill', 'other') AND {visible("later")})"""
TEXTS = f"""SELECT name, time, json_extract(CAST(entry AS TEXT), '$.skill.doc') AS doc,
    json_extract(CAST(entry AS TEXT), '$.skill.source') AS source FROM entries WHERE {CURRENT}"""
BEST_FIRST = "ORDER BY scope = :here DESC, folder = :project DESC, time DESC, inherited"


class Skill(NamedTuple):
    """A skill as it is listed.

    `scope` is the conversation whose globals it has, or `@NAME` for one from a folder. `project`
    is where it was defined, if that is not this one.
    """

    name: str
    signature: str
    doc: str
    source: str
    scope: str
    time: float
    uses: int
    project: str = ""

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
        for folder in self._folders.listing():
            if folder.script and (skill := self.find(folder.script.name)):
                skills[skill.name] = skill
        return sorted(skills.values())

    def names(self, prefix: str = "") -> list[str]:
        self.refresh()
        sql = f"SELECT DISTINCT name FROM entries WHERE name BETWEEN :a AND :z AND {CURRENT}"
        names = {name for (name,) in self._index.query(sql, a=prefix, z=prefix + "\U0010ffff")}
        scripts = (folder.script.name for folder in self._folders.listing() if folder.script)
        return sorted(names | {name for name in scripts if name.startswith(prefix)})

    def count(self) -> int:
        """The number of skills that the user's conversations have made."""
        self.refresh()
        return int(
            self._index.query(f"SELECT count(DISTINCT name) FROM entries WHERE {CURRENT}")[0][0]
        )

    def recent(self, limit: int) -> list[Skill]:
        """This folder's latest, and then the user's. Takes no longer for there being more."""
        self.refresh()
        names: list[str] = []
        for place in ("folder = :project", "1"):
            sql = f"SELECT name FROM entries WHERE {place} AND {CURRENT} ORDER BY time DESC"
            rows = self._index.query(f"{sql} LIMIT {limit:d}")
            names += [name for (name,) in rows]
        chosen = list(dict.fromkeys(names))[:limit]
        return [skill for name in chosen for skill in self._recorded("name = :name", name=name)]

    def search(self, query: str, limit: int = 10) -> list[Skill]:
        """Those with the most of the words first. A word counts most in the name."""
        words = [_stem(word) for word in re.findall(r"[^\W_]+", query.lower())[:20]]
        if not words:
            return self.recent(limit)
        self.refresh()
        hits = " + ".join(
            f"3 * (name LIKE :w{n}) + 2 * (doc LIKE :w{n}) + (source LIKE :w{n})"
            for n in range(len(words))
        )
        rows = self._index.query(
            f"SELECT name, max({hits}) AS score FROM ({TEXTS}) GROUP BY name HAVING score "
            f"ORDER BY score DESC, max(time) DESC LIMIT {max(int(limit), 0)}",
            **{f"w{n}": f"%{word}%" for n, word in enumerate(words)},
        )
        return [skill for name, _score in rows if (skill := self.find(name))]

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

    def scopes_with(self, name: str) -> list[str]:
        sql = f"SELECT DISTINCT scope FROM entries WHERE name = :name AND {CURRENT}"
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
        name, project = address.name, version.project * (version.project != self._index.project)
        described = made.signature, made.doc, made.source
        return Skill(name, *described, address.scope, version.time, self._uses(name), project)

    def _from_script(self, script: Script) -> Skill:
        import ast

        name = script.name
        nodes = (it for it in ast.parse(script.source).body if getattr(it, "name", None) == name)
        doc = next((ast.get_docstring(node) for node in nodes), None) or ""  # type: ignore[arg-type]
        return Skill(name, script.signature, doc, script.source, f"@{name}", 0, self._uses(name))

    def _uses(self, name: str) -> int:
        sql = "SELECT total(count) FROM uses WHERE name = :name"
        return int(self._index.query(sql, name=name)[0][0])


def _stem(word: str) -> str:
    return re.sub(r"(?<=\w{4})(ing|ed|es|s)$", "", word)
