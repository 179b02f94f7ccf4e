"""The typed events that the loop yields. Those that are a `Record` are also kept on disk."""

from typing import Any, Literal

from msgspec import Struct


class Event(Struct, tag=True, kw_only=True):
    """Something that happened. In JSON, `type` holds the name of the class."""


def _demand_tag(class_name: str) -> str:
    if class_name != "Record":
        raise TypeError(f'A record needs a tag: class {class_name}(Record, tag="{class_name}").')
    return class_name


class Record(Event, tag=_demand_tag):
    """An event that is appended to the transcript before anyone is shown it.

    Each kind spells out its `tag`, the `type` that is stored, so renaming a class changes no file.
    """


class Image(Struct):
    """A picture, kept as a file in the agent's home."""

    path: str
    media_type: str


class Source(Struct):
    """A page that a cell cited."""

    url: str
    title: str = ""


class Usage(Struct):
    """What one request took. `input_tokens` includes the cached ones; an unknown cost is None."""

    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None


class Call(Struct):
    """A call of `python_eval`. One with a `problem` is not run: the model is told the problem.

    `timeout` is the seconds that the model has asked for.
    """

    id: str
    code: str
    problem: str | None = None
    timeout: float | None = None


class TurnStarted(Record, tag="TurnStarted"):
    """Opens a turn: a message with all that answers it, or one cell that the user ran."""

    turn: str
    time: float


class UserMessage(Record, tag="UserMessage"):
    """What the user said and attached, with keys masked. `files` are copies made for code.

    A `steering` message came in mid-turn. A `waking` one is the agent's, when a job has ended.
    """

    text: str
    images: list[Image] = []
    files: list[str] = []
    role: Literal["opening", "steering", "waking"] = "opening"


class Note(Record, tag="Note"):
    """What the agent itself tells the model. The last note on a topic outlives compaction."""

    text: str
    topic: str | None = None


class AssistantMessage(Record, tag="AssistantMessage"):
    """One whole reply. `reasoning` and `extras` go back only to `origin`, which sent them."""

    text: str
    calls: list[Call] = []
    model: str = ""
    origin: str = ""
    reasoning: str = ""
    extras: dict[str, Any] = {}
    usage: Usage | None = None


class CellStarted(Record, tag="CellStarted"):
    """A cell is about to run. For the model's cells, `id` is that of the call."""

    id: str
    code: str
    by: Literal["model", "user"] = "model"


CellStatus = Literal["ok", "error", "timeout", "interrupted", "crashed", "refused"]


class CellResult(Record, tag="CellResult"):
    """How a cell ended. `output` and `value` are cut to their head and tail."""

    id: str
    status: CellStatus
    output: str = ""
    value: str | None = None
    error: str | None = None
    notes: list[str] = []
    images: list[Image] = []
    sources: list[Source] = []
    seconds: float = 0.0

    def text(self) -> str:
        """The result as the model reads it."""
        notes = (f"[{note}]" for note in self.notes)
        parts = (self.output.rstrip("\n"), self.value, self.error, *notes)
        return "\n".join(part for part in parts if part) or "(no output)"


class JobStarted(Record, tag="JobStarted"):
    """A cell has started a job. Its result is stored under `id`."""

    id: str
    number: int
    title: str
    time: float


JobStatus = Literal["done", "failed", "cancelled", "cut short"]


class JobEnded(Record, tag="JobEnded"):
    """How a job ended. `output` is only the end of it, and only a command has an `exit` status.

    The model is told, unless the result `was_collected` by a cell already.
    """

    id: str
    number: int
    title: str
    status: JobStatus
    seconds: float = 0.0
    output: str = ""
    value: str = ""
    error: str = ""
    exit: int | None = None
    was_collected: bool = False

    def summary(self) -> str:
        verb = {"done": "is done", "failed": "failed"}.get(self.status, f"was {self.status}")
        after = f" after {duration(self.seconds)}" * bool(self.seconds)
        why = self.error.rstrip().rpartition("\n")[2][:200]
        return f"Job {self.number} ({self.title}) {verb}{after}. {why}".rstrip()

    def text(self) -> str:
        """The news as the model reads it."""
        if self.was_collected:
            return ""
        gave = self.error if "\n" in self.error else self.value
        parts = [f"[{self.summary()}]"]
        parts += [f"[What it printed:]\n{self.output.rstrip()}"] * bool(self.output.strip())
        parts += [f"[jobs[{self.number}].result(), in brief:]\n{gave}"] * bool(gave)
        return "\n".join(parts)


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


class Compaction(Record, tag="Compaction"):
    """Shortens what the model is sent. Positions count the transcript's live records.

    `summary` stands for the records before `summarised_until`. The outputs of those before
    `shrunk_until` are cut short.
    """

    shrunk_until: int = 0
    summarised_until: int = 0
    summary: str = ""


class SideRequest(Record, tag="SideRequest"):
    """A request outside the conversation, such as `llm()` or a summary, kept for its cost."""

    purpose: str
    model: str
    usage: Usage | None = None


class HostAllowed(Record, tag="HostAllowed"):
    """The user let this conversation reach a host. `*` stands for every public site."""

    host: str


class HostRevoked(Record, tag="HostRevoked"):
    """The user took back a host that this conversation could reach."""

    host: str


class FactChanged(Record, tag="FactChanged"):
    """A lasting fact, for this project or `everywhere`.

    It `replaces` the fact with that id. With no `text`, it only forgets that one.
    """

    id: str
    text: str
    time: float
    everywhere: bool = False
    replaces: str = ""
    by: Literal["cell", "user"] = "cell"


class Irreversible(Record, tag="Irreversible"):
    """Something that a cell did and that undo cannot take back. A turn has each one once."""

    kind: Literal["request", "package", "function"]
    what: str


TurnOutcome = Literal["done", "failed", "limit", "interrupted"]


class TurnEnded(Record, tag="TurnEnded"):
    """Closes a turn. `message` says why, unless it is simply done."""

    outcome: TurnOutcome
    message: str = ""


class SubagentStarted(Record, tag="SubagentStarted"):
    """A sub-agent has begun. `id` names its transcript, and `task` is how its task begins.

    `number` counts those of the turn. `parent` is the sub-agent that started it, if one did.
    """

    id: str
    number: int
    task: str
    model: str
    parent: str | None = None


class SubagentEnded(Record, tag="SubagentEnded"):
    """A sub-agent has returned its value, or else `message` says why not."""

    id: str
    outcome: TurnOutcome
    message: str = ""


class TurnUndone(Record, tag="TurnUndone"):
    """Takes back every record from that turn's start up to this one."""

    turn: str
    time: float = 0.0


class TurnRedone(Record, tag="TurnRedone"):
    """Puts the records that the last undo of that turn took back in force again."""

    turn: str


class TextDelta(Event):
    """More of the reply's text."""

    text: str


class ReasoningDelta(Event):
    """More of the model's reasoning."""

    text: str


class CodeDelta(Event):
    """More of the code of the reply's call number `index`."""

    index: int
    text: str


class CellOutput(Event):
    """More of the running cell's output."""

    text: str


class Progress(Event):
    """What is going on now. It replaces the one before, and ends with the next other event."""

    text: str
    fraction: float | None = None


class Retrying(Event):
    """A request failed and is sent again in `seconds`. What it had streamed is void."""

    reason: str
    seconds: float


class SubagentEvent(Event):
    """A record of that sub-agent's own transcript, or its `Retrying` or `Notice`."""

    id: str
    event: Any


class SkillChanged(Event):
    """A cell made, changed or forgot a skill."""

    name: str
    change: Literal["new", "changed", "forgotten"]


class FileChange(Struct):
    """What a turn did to one file. Lines are not counted in binary files, nor in very many."""

    path: str
    change: Literal["new", "changed", "deleted", "moved"]
    added: int | None = None
    removed: int | None = None
    moved_from: str | None = None

    def text(self) -> str:
        signed = (("+", self.added), ("-", self.removed))
        counts = "".join(f" {sign}{number:,}" for sign, number in signed if number)
        if self.moved_from:
            return f"{self.moved_from} → {self.path}"
        return self.path + ("" if self.change == "changed" else f" ({self.change})") + counts


class FilesChanged(Event):
    """The files that the turn's code changed, as it ends. Paths are from the workspace."""

    files: list[FileChange]

    def text(self, most: int = 5) -> str:
        more = f" and {len(self.files) - most:,} more" * (len(self.files) > most)
        return f"Changed {', '.join(file.text() for file in self.files[:most])}{more}"


class Notice(Event):
    """Something for the user to read."""

    text: str
    level: Literal["info", "warning"] = "info"
