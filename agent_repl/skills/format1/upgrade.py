"""Gives format 1 entries the forms, origins and links that the rest of the package goes by."""

import ast
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from sys import stdlib_module_names
from typing import Any

import msgspec
from msgspec.structs import replace

from agent_repl.events import (
    CellResult,
    CellStarted,
    HostAllowed,
    Irreversible,
    Record,
    TurnStarted,
)
from agent_repl.kernel.skills.address import Address
from agent_repl.memory.skill_records import Entry, StateChanged
from agent_repl.skills.format1.cells import NOWHERE, Cells, Moment, Source, executed

Node = dict[str, Any]

SETTINGS = ("__os_environ__", "__sys_path__", "__decimal_context__")
SET_UP, NEW_SET_UP = "__setup__", "__set_up__"
CODE = ("function", "cell", "inner", "class", "made")
# Format 1 took these apart, and format 2 cannot.
UNPICKLABLE = re.compile(
    r"database|Cursor|getLogger|\w*Logger|\w*FileHandler|TypeVar|ParamSpec|TypeAliasType|NewType"
)
WORTH_A_LOOK = re.compile(rb'\{"(function|cell|inner|class|made|module|import)":')
LONGEST_LITERAL = 2_000
LONGEST_SOURCE = 300
LONGEST_CELL = 20_000
UNKNOWN_OPTIONS = "is a database connection whose options an earlier version did not record"


def upgraded(records: Sequence[Record], project: str) -> list[Record]:
    """One transcript's live records, each in its place."""
    upgrade = Upgrade(project)
    found = [upgrade.next(record) for record in records]
    upgrade.finish()
    return found


class Upgrade:
    """Goes through the records of one transcript, in order."""

    def __init__(self, project: str) -> None:
        self._project = project
        self._cells = Cells()
        self._latest: dict[str, Entry] = {}
        self._options: dict[str, dict[str, Any] | None] = {}
        self._sources: list[tuple[dict[str, Any], Source]] = []
        self._code, self._made_requests, self._has_cells = "", False, False
        self._last_code = ""
        self._now = 0.0
        self._estimated: list[Moment] = []

    def next(self, record: Record) -> Record:
        if isinstance(record, TurnStarted):
            self._now, self._estimated, self._made_requests = record.time, [], False
        elif isinstance(record, CellStarted):
            self._code, self._has_cells = record.code, True
        elif isinstance(record, Irreversible | HostAllowed):
            self._made_requests |= getattr(record, "kind", "") != "package"
        elif isinstance(record, CellResult):
            self._now += record.seconds * bool(self._code)
            self._end_cell()
        elif isinstance(record, StateChanged):
            self._now = record.time
            self._end_cell()
            for moment in self._estimated:
                moment.time = record.time
            self._estimated = []
            if any(it.is_format1 for it in record.entries):
                return replace(record, entries=self._entries(record))
        return record

    def finish(self) -> None:
        """What the conversation's own code later wrote to a file makes nothing stale."""
        written = self._cells.written
        for old, source in self._sources:
            old["read"] = {
                path: max(moment.time, written.get(path, moment).time)
                for path, moment in source.read.items()
            }
            old["opened"] = sorted(source.opened - written.keys())
            old["unnamed"] = source.unnamed

    def _end_cell(self) -> None:
        if code := self._code:
            self._code, self._last_code = "", code
            self._cells.taken_in = NOWHERE
            self._estimated.append(moment := Moment(self._now))
            self._cells.add(code, moment, made_requests=self._made_requests)

    def _entries(self, record: StateChanged) -> list[Entry]:
        entries = [replace(it) for it in record.entries]
        self._latest |= {it.address: it for it in entries}
        sources = self._sources_by_address(entries)
        old = [it for it in entries if it.is_format1]
        for entry in sorted(old, key=lambda it: it.place.is_object):
            entry.may_use = [it for it in entry.may_use if not Address(it).name.startswith("__")]
            entry.form = {"format1": {"digests": entry.files} if entry.files else {}}
            entry.files = {}
            source = sources.get(entry.address, NOWHERE)
            if not (entry.place.is_own or entry.skill):
                entry.form["format1"]["visitor"] = self._last_code[:LONGEST_CELL]
                source = source.joined(self._cells.taken_in)
            try:
                if entry.place.is_object:
                    self._object(entry, record.version)
                else:
                    self._variable(entry)
            except (LookupError, TypeError, AttributeError):  # it costs only what needs it
                entry.problem, entry.form, entry.value = "has a record that is damaged", {}, None
                continue
            if source.private:
                entry.private = entry.private or source.private
                self._sources.append((entry.form["format1"], source))
        return entries

    def _sources_by_address(self, entries: list[Entry]) -> dict[str, Source]:
        """A variable's source is also that of the data inside it."""
        by_name = {it: source for it, source in self._cells.sources.items() if source.private}
        if not self._has_cells:  # they were deleted, and only their skills were kept
            by_name = self._guessed_sources(entries)
        found: dict[str, Source] = {}
        for name, source in by_name.items():
            pending = [f":{name}"]
            for address in pending:
                if not (entry := self._latest.get(address)) or _is_only_code(entry, len(pending)):
                    continue
                found[address] = found.get(address, NOWHERE).joined(source)
                pending += [it for it in entry.needs if it not in pending]
        return found

    def _guessed_sources(self, entries: list[Entry]) -> dict[str, Source]:
        """Any variable may have come from what the skills read, or from the files they write."""
        cells, moment = Cells(), Moment(self._now)
        for entry in self._latest.values():
            if entry.skill:
                code = f"{entry.skill.source}\n_ = [_, {entry.place.name}()]"
                cells.add(code, moment, made_requests=False)
        saved = dict.fromkeys((it for it in cells.written if "." in it), moment)
        source = cells.sources.get("_", NOWHERE)
        source = source.joined(Source("may have been read from a file", saved))
        holders = (it for it in self._latest.values() if it.needs and not it.skill)
        return {it.place.name: source for it in holders if not it.place.is_object}

    def _variable(self, entry: Entry) -> None:
        name, value, form = entry.place.name, entry.value, entry.form
        kind, entry.value = _kind(value), None
        binding = self._cells.bindings.get(name, "") * entry.place.is_own
        if len(binding) <= LONGEST_SOURCE and binding and not entry.skill:
            form["source"] = binding
        if name == SET_UP:
            held = self._latest.get(entry.needs[0]) if entry.needs else None
            content = held.value if held and isinstance(held.value, dict) else {}
            pairs = content.get("pairs") or content.get("dict", {}).items()
            texts = [text for text, setting in pairs if not setting and isinstance(text, str)]
            entry.address, entry.needs = str(Address.of(entry.place.scope, NEW_SET_UP)), []
            form["statements"] = [{"text": text, "package": ""} for text in texts]
        elif kind == "part":
            form["format1"]["at"] = entry.needs[0]
            form["object"] = {"at": entry.needs[0]}
            entry.private = "is a setting" * (name in SETTINGS)
        elif kind in ("module", "import"):
            form[kind] = value[kind]
            package = value[kind][0].partition(".")[0]
            if ":__sys_path__" in self._latest and package not in stdlib_module_names:
                form["format1"]["own_module"] = True  # it may be, so the host does not look for it
            if _is_own_module(value):
                form |= {"file": value[kind][0], "version": value["file"][:24]}
                form["format1"]["own_module"] = True
                entry.private = f"imports {value[kind][0]}"
        elif kind or len(repr(value)) > LONGEST_LITERAL or self._is_private(entry):
            form["format1"]["atom"] = value
        else:
            form["literal"] = repr(value)

    def _is_private(self, entry: Entry) -> bool:
        return bool(self._cells.sources.get(entry.place.name, NOWHERE).private)

    def _object(self, entry: Entry, version: str) -> None:
        root = entry.value
        entry.may_use += [f"{entry.address}n0"] * (_kind(root) != "statement")
        if WORTH_A_LOOK.search(text := msgspec.json.encode(root)):
            root = entry.value = msgspec.json.decode(text)  # a copy, as it is about to be marked
            for number, node in enumerate(_nodes(root)):
                if _needs_place(node):
                    node["place"] = f"n{number}v{version[:6]}" if number else "n0"
                    entry.may_use += [entry.address + node["place"]] * bool(number)
                self._look_at(entry, node)
        if _kind(root) == "statement":
            self._note_source(entry, root["statement"])
        elif _kind(root) == "function":
            statement = self._latest.get(entry.needs[root["function"][0]["part"]])
            if statement and _kind(statement.value) == "statement":
                entry.form["source"] = str(statement.value["statement"])
        elif _kind(root) in ("class", "made"):
            self._recipe(entry, root[_kind(root)])

    def _look_at(self, entry: Entry, node: Node) -> None:
        if _is_own_module(node):
            entry.private = f"imports {node[_kind(node)][0]}"
        elif _imported(node).endswith("FileHandler"):
            entry.private = "writes to a log"
        elif _imported(node) == "memmap":
            entry.problem = "is a memory-mapped array whose file an earlier version did not record"
        elif _kind(node) == "call" and _imported(node["call"][0]) == "database":
            path = str(node["call"][1])
            key = f"{entry.address} {path}"
            if key not in self._options:
                self._options[key] = self._cells.connection_options(path)
            node["options"] = self._options[key]
            if node["options"] is None:
                entry.problem = UNKNOWN_OPTIONS
            if path:
                entry.private = f"was read from {path}"
                entry.form["format1"].setdefault("databases", []).append(path)

    def _recipe(self, entry: Entry, recipe: Node) -> None:
        """Note the globals that its steps may reach, as they were: format 2 may replace them."""
        old = entry.form["format1"]
        if _kind(entry.value) == "class":
            self._note_source(entry, recipe["steps"][0][0])
        if recipe["files"]:
            entry.private = f"was read from {next(iter(recipe['files']))}"
        inputs = (it for step in recipe["steps"] for it in _nodes(step[2]))
        calls = [entry.needs[it["part"]] for it in inputs if _kind(it) == "part"]
        pending = list(dict.fromkeys([*calls, *entry.uses]))
        old["calls"], old["globals"] = list(pending), []
        for address in pending:
            if found := self._latest.get(address):
                pending += [it for it in (*found.needs, *found.uses) if it not in pending]
                if found.form and not found.place.is_object:
                    old["globals"].append({"at": address, "form": found.form})
        old["calls"] = [{"at": it} for it in old["calls"]]

    def _note_source(self, entry: Entry, source: object) -> None:
        """With the globals that the statement itself reads, such as its decorators."""
        entry.form["source"] = str(source)
        for module in re.findall(r"(?m)(?:^|:)\s*(?:from|import) (\w+)", str(source)):
            for file in (f"{module}.py", f"{module}/__init__.py"):
                if os.path.isabs(self._project) and os.path.exists(f"{self._project}/{file}"):
                    entry.private = f"imports {file}"
        with suppress(SyntaxError, ValueError):
            names = (it.id for it in executed(ast.parse(str(source))) if isinstance(it, ast.Name))
            scope = entry.place.scope
            entry.form["inputs"] = [{"at": f"{scope}:{it}"} for it in dict.fromkeys(names)]


def _is_only_code(entry: Entry, depth: int) -> bool:
    """Whether it has no data of the variable from which it was reached in `depth` steps."""
    kind = _kind(entry.value)
    if kind == "function":
        return not entry.value.keys() & {"closure", "defaults", "kwdefaults", "dict"}
    is_import = kind in ("module", "import") or entry.form.keys() & {"module", "import"}
    return bool(is_import) or kind == "statement" or (kind == "class" and depth > 2)


def _is_own_module(node: Node) -> bool:
    kind = _kind(node)
    is_marked = kind in ("module", "import") and "file" in node
    return is_marked and not node[kind][0].startswith("agent_repl.")


def _needs_place(node: Node) -> bool:
    if _kind(node) != "call":
        return _kind(node) in CODE and "digest" not in node  # that one is only large
    parts = node["call"][:2]
    if _kind(parts[0]) == "call":  # a `partial` of the class
        parts = parts[0]["call"][1:2]
    elif _imported(parts[0]) != "__newobj__":
        parts = parts[:1]
    return any(UNPICKLABLE.fullmatch(_imported(it)) for it in parts)


def _nodes(root: Any) -> Iterator[Node]:
    pending = [root]
    for part in pending:
        if isinstance(part, list):
            pending += (it for it in part if isinstance(it, list | dict))
        elif isinstance(part, dict):
            yield part
            kind = _kind(part)
            for field, content in part.items():
                is_table = field in ("attributes", "outlines") or field == kind == "dict"
                if field == kind and kind in ("class", "made"):
                    pending.append(content["steps"])
                elif field != "options":
                    pending.append(list(content.values()) if is_table else content)


def _kind(node: Any) -> str:
    return next(iter(node), "") if isinstance(node, dict) else ""


def _imported(node: Any) -> str:
    return str(node["import"][1]) if _kind(node) == "import" else ""
