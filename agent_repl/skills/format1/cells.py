"""Infers from a conversation's code where its data came from, which format 1 did not record.

It errs towards saying that a value came from outside, as that costs only a report.
"""

import ast
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

READS = re.compile(
    r"open|(read|scan)_(?!text|bytes)\w+|read_text|read_bytes|load(?!s$)\w*|\w*from_?(file|txt|path)"
    r"|imread|(?!Temp|NamedTemp)[A-Z]\w*(File|Reader)|r?glob|iglob|listdir|scandir|iterdir|walk"
)
MAY_READ = re.compile(r"read|parse|connect")  # these count if they are given a file's name
WRITES = re.compile(r"write\w*|dump|save\w*|to_\w+|commit|unlink|remove|rename")
FETCHES = re.compile(r"urlopen|check_output|[Pp]open|getoutput|fetch_page|llm|recall|recv")
MAY_FETCH = re.compile(r"get|post|put|patch|request|stream|send|run")  # given a client or a URL
CLIENTS = re.compile(r"\b(requests|httpx|aiohttp|urllib3|subprocess|Session|\w*Client)\b|://")
FILE_NAME = re.compile(r"[^\n:{}\0]{0,200}\.[A-Za-z]\w{0,9}")
FOLDER_NAME = re.compile(r"[\w*/.~-]{0,200}[\w*]/?")
LISTS = re.compile(r"r?glob|iglob|listdir|scandir|iterdir|walk")
# What a SQLite connection can be told after it is opened, and format 1 left out.
CONFIGURES = re.compile(r"(?i)query_only|recursive_triggers|set_authorizer|text_factory|setlimit")
PLAIN_OPTIONS = {"database", "check_same_thread", "isolation_level", "timeout", "uri"}


class Moment:
    """When a cell ended. It is estimated, until a record of the same turn gives a later time."""

    def __init__(self, time: float) -> None:
        self.time = time


class Source(NamedTuple):
    """Where a value came from. `read` may be files; those in `opened` surely were."""

    private: str
    read: dict[str, Moment]
    opened: frozenset[str] = frozenset()
    unnamed: bool = False  # a file was read, whether or not its name is known

    def joined(self, other: "Source") -> "Source":
        return Source(
            self.private or other.private,
            other.read | self.read,
            self.opened | other.opened,
            self.unnamed or other.unnamed,
        )


NOWHERE = Source("", {})


class Cells:
    """Follows the cells in order.

    By variable, `sources` has where its value came from and `bindings` the statement that bound it.
    `written` has the last time that the code may have written each file, and `taken_in` is all
    that the cells have read.
    """

    def __init__(self) -> None:
        self.sources: dict[str, Source] = {}
        self.bindings: dict[str, str] = {}
        self.written: dict[str, Moment] = {}
        self.taken_in = NOWHERE
        self._bodies: dict[str, list[ast.AST]] = {}
        self._texts: dict[str, list[str]] = {}  # the strings that went into each variable
        self._connections: list[tuple[int, list[str], dict[str, Any] | None]] = []
        self._count = 0
        self._is_configured = self._sets_environment = False

    def add(self, code: str, moment: Moment, *, made_requests: bool) -> None:
        try:
            statements = ast.parse(code).body
        except (SyntaxError, ValueError, RecursionError):
            return
        self._count += 1
        self._is_configured |= bool(CONFIGURES.search(code))
        self._sets_environment |= bool(re.search(r"environ(\[.*\] *=[^=]|\.update|\.setd)", code))
        for statement in statements:
            self._add_statement(statement, code, moment, made_requests)

    def connection_options(self, path: str) -> dict[str, Any] | None:
        """How the SQLite connection to this file was opened, unless the cells leave a doubt."""
        name = path.rpartition("/")[2] or ":memory:"
        named = [it for it in self._connections if any(name in text for text in it[1])]
        calls = named or self._connections
        latest = [it for it in calls if it[0] == self._count] or calls
        options = [it[2] for it in latest] or [None if path else {}]
        is_sure = all(it == options[0] for it in options) and not self._is_configured
        return options[0] if is_sure else None

    def _add_statement(
        self, statement: ast.stmt, code: str, moment: Moment, requests: bool
    ) -> None:
        own = list(executed(statement))
        for node in ast.walk(statement):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                self._bodies[node.name] = list(ast.walk(node))
        nodes = self._with_called(own)
        names = {it.id for it in nodes if isinstance(it, ast.Name) and _is_load(it)}
        calls = [it for it in nodes if isinstance(it, ast.Call)]
        source = self._taken_in(nodes, calls, moment, requests)
        self.taken_in = self.taken_in.joined(source)
        for name in sorted(names & self.sources.keys()):
            source = source.joined(self.sources[name])
        for call in (it for it in calls if _called(it) == "connect"):
            self._connections.append((self._count, self._strings([call]), self._options(call)))
        if any(WRITES.fullmatch(_called(it)) or _opens_to_write(it) for it in calls):
            self.written |= dict.fromkeys(self._strings(calls), moment)
        stored = (it for it in own if isinstance(it, ast.Name) and not _is_load(it))
        bound = {it.id for it in stored} | {getattr(statement, "name", "")}
        for name in _changed(nodes) - bound if source != NOWHERE else ():
            if name in self.bindings and name not in self._bodies:
                self.sources[name] = self.sources.get(name, NOWHERE).joined(source)
        texts, is_short = self._strings(own)[:20], statement.end_lineno or 0
        text = ast.get_source_segment(code, statement) if is_short - statement.lineno < 8 else ""
        for name in bound:
            self.sources[name], self._texts[name], self.bindings[name] = source, texts, text or ""
            if isinstance(value := getattr(statement, "value", None), ast.Lambda):
                self._bodies[name] = list(ast.walk(value))

    def _taken_in(
        self, nodes: list[ast.AST], calls: list[ast.Call], moment: Moment, requests: bool
    ) -> Source:
        words = {_word(it) for it in nodes}
        readers = [it for it in calls if self._reads(it)]
        if readers:
            lists = any(LISTS.fullmatch(_called(it)) for it in readers)
            texts = [it for it in self._strings(nodes) if FILE_NAME.fullmatch(it)]
            given = self._strings(readers)
            texts += [it for it in given if lists and FOLDER_NAME.fullmatch(it)]
            folders = [it for it in given if FOLDER_NAME.fullmatch(it) and it not in "rbt"][:3]
            texts += [f"{it}/{name}" for it in folders for name in texts[:5] if name != it]
            is_optional = words & {"exists", "is_file", "isfile", "FileNotFoundError", "OSError"}
            firsts = (it.args[0] for it in readers if it.args and _called(it) != "connect")
            opened = {it.value for it in firsts if isinstance(it, ast.Constant)} & {*texts}
            return Source(
                f"was read from {texts[0] if texts else 'a file'}",
                dict.fromkeys(texts, moment),
                frozenset(() if is_optional or lists else map(str, opened)),
                unnamed=not is_optional,
            )
        is_definition = isinstance(nodes[0], ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)
        if (calls and requests and not is_definition) or any(map(self._fetches, calls)):
            return Source("came from a request or a program", {})
        if self._sets_environment and words & {"environ", "getenv"}:
            return Source("was read from the environment", {})
        return NOWHERE

    def _reads(self, call: ast.Call) -> bool:
        name = _called(call)
        if isinstance(call.func, ast.Name | ast.Attribute) and name in self._bodies:
            return False  # its own code tells
        if MAY_READ.fullmatch(name):
            return any(map(FILE_NAME.fullmatch, self._strings(call.args[:1])))
        return bool(READS.fullmatch(name)) and not _opens_to_write(call)

    def _fetches(self, call: ast.Call) -> bool:
        name = _called(call)
        if MAY_FETCH.fullmatch(name):
            words = [_word(it) for it in ast.walk(call.func)]
            texts = [*words, *(self.bindings.get(it, "") for it in words), *self._strings([call])]
            return any(map(CLIENTS.search, texts))
        return bool(FETCHES.fullmatch(name))

    def _with_called(self, own: list[ast.AST]) -> list[ast.AST]:
        """With the bodies of the functions and methods that it names, if it calls anything."""
        nodes, seen = list(own), set()
        for node in nodes if any(isinstance(it, ast.Call) for it in own) else ():
            if (word := _word(node)) in self._bodies and word not in seen:
                seen.add(word)
                nodes += self._bodies[word]
        return nodes

    def _strings(self, roots: Iterable[ast.AST]) -> list[str]:
        found: dict[str, None] = {}
        for node in {it: None for root in roots for it in executed(root)}:
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                found[node.value[:300]] = None
            elif isinstance(node, ast.Name) and not self.sources.get(node.id, NOWHERE).private:
                found |= dict.fromkeys(self._texts.get(node.id, ()))
        return list(found)

    def _options(self, call: ast.Call) -> dict[str, Any] | None:
        keywords = {it.arg: it.value for it in call.keywords}
        if len(call.args) > 1 or not keywords.keys() <= PLAIN_OPTIONS:
            return None
        options: dict[str, Any] = {}
        if isinstance(timeout := keywords.get("timeout"), ast.Constant):
            options["timeout"] = timeout.value
        texts = self._strings([call])
        queries = {it.partition("?")[2] for it in texts if "?" in it}
        if "uri" not in keywords and not queries:
            return options
        is_whole = len(queries) == 1 and re.fullmatch(r"(\w+=\w+&?)+", query := queries.pop())
        return options | {"query": query} if is_whole and "memory" not in query else None


def executed(root: ast.AST) -> Iterator[ast.AST]:
    """Its nodes, without the bodies of the functions that it only defines."""
    pending = [root]
    for node in pending:
        yield node
        is_named = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        body = getattr(node, "body", ()) if is_named else ()
        pending += (it for it in ast.iter_child_nodes(node) if it not in body)


def _changed(nodes: list[ast.AST]) -> set[str]:
    """The variables whose contents it may change."""
    targets: list[ast.AST] = []
    found: set[str] = set()
    for node in nodes:
        if isinstance(node, ast.Global):
            found.update(node.names)
        elif isinstance(node, ast.Attribute | ast.Subscript) and not _is_load(node):
            targets.append(node)
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            is_method = isinstance(node.value.func, ast.Attribute)
            prints = _called(node.value) == "print"
            targets += [node.value.func] if is_method else [] if prints else node.value.args
    for target in targets:
        while isinstance(target, ast.Attribute | ast.Subscript | ast.Call):
            target = target.func if isinstance(target, ast.Call) else target.value
        found.add(getattr(target, "id", ""))
    return found


def _opens_to_write(call: ast.Call) -> bool:
    modes = (it for it in (*call.args, *(it.value for it in call.keywords)))
    texts = (it.value for it in modes if isinstance(it, ast.Constant))
    return _called(call) == "open" and any(it in ("w", "wb", "wt", "a", "ab", "x") for it in texts)


def _called(call: ast.Call) -> str:
    return _word(call.func)


def _word(node: ast.AST) -> str:
    return node.id if isinstance(node, ast.Name) else getattr(node, "attr", "")


def _is_load(node: ast.Name | ast.Attribute | ast.Subscript) -> bool:
    return isinstance(node.ctx, ast.Load)
