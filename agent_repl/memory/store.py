"""The folder of transcripts: starts, finds, continues and forks conversations."""

import os
import time
import zlib
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from agent_repl.errors import UsageError
from agent_repl.events import Record, TurnEnded
from agent_repl.memory.format import (
    VERSION,
    Conversation,
    ConversationKind,
    DamageSeen,
    read_transcript,
)
from agent_repl.memory.transcript import InUse, Transcript


class Store:
    """The home's transcripts.

    Files are named FOLDER-KIND-ID.jsonl, so finding a conversation opens none of them.
    """

    def __init__(self, home: Path) -> None:
        self.directory = home / "memory"

    def paths(self, prefix: str = "") -> list[Path]:
        return [self.directory / name for name in self._names() if name.startswith(prefix)]

    def in_folder(self, folder: str) -> list[Path]:
        return self.paths(_folder_tag(folder))

    def last(self, folder: str, *kinds: ConversationKind) -> Path | None:
        """The folder's conversation, of one of these kinds, that was written to last."""
        paths = [path for path in self.in_folder(folder) if path.name.split("-")[1] in kinds]
        return max(paths, key=lambda path: path.stat().st_mtime_ns, default=None)

    def find(self, conversation: str) -> Path:
        """The conversation whose id starts with this text."""
        names = [name for name in self._names() if name.rpartition("-")[2].startswith(conversation)]
        if len(names) != 1:
            problem = "More than one conversation has" if names else "No conversation has"
            raise UsageError(
                f"{problem} the id {conversation}. `agent-repl conversations` lists them."
            )
        return self.directory / names[0]

    def start(self, folder: str, kind: ConversationKind) -> Transcript:
        return self._new(folder, kind)

    def start_under(self, parent: Conversation) -> Transcript:
        """A sub-agent's transcript, which lies apart and so is neither listed nor indexed."""
        header = replace(parent, id=new_id(), created=time.time(), forked_from=None, inherited=0)
        return Transcript(self.subagents_folder(parent.id) / f"{header.id}.jsonl", header)

    def subagents_folder(self, conversation: str) -> Path:
        return self.directory / f"{conversation}.subagents"

    def find_subagent(self, id: str) -> Path | None:
        """The transcript of the one sub-agent whose id starts with this text."""
        pattern = f"{self.subagents_folder('*').name}/{id}*.jsonl"
        found = list(self.directory.glob(pattern)) if id.isalnum() else []
        return found[0] if len(found) == 1 else None

    def resume(self, path: Path) -> Transcript:
        """Continue a conversation, in a fork if another process is writing it."""
        try:
            transcript = Transcript.open(path)
        except InUse:
            header, records, _damaged = read_transcript(path)
            transcript = self.fork(header, records)
            transcript.warnings.append(
                f"Conversation {header.id} is open in another agent-repl, "
                f"so this is a fork of it: {transcript.header.id}."
            )
        if transcript.turn_is_open():
            transcript.close_open_cells()
            transcript.append(TurnEnded(outcome="interrupted", message="The agent was stopped."))
        return transcript

    def fork(self, parent: Conversation, records: Sequence[Record]) -> Transcript:
        kept = [record for record in records if not isinstance(record, DamageSeen)]
        return self._new(parent.folder, parent.kind, parent.id, kept)

    def _new(
        self,
        folder: str,
        kind: ConversationKind,
        forked_from: str | None = None,
        records: Sequence[Record] = (),
    ) -> Transcript:
        header = Conversation(
            version=VERSION,
            id=new_id(),
            folder=folder,
            kind=kind,
            created=time.time(),
            forked_from=forked_from,
            inherited=len(records),
        )
        path = self.directory / f"{_folder_tag(folder)}{kind}-{header.id}.jsonl"
        return Transcript(path, header, records)

    def _names(self) -> list[str]:
        try:
            return [name for name in os.listdir(self.directory) if name.endswith(".jsonl")]
        except FileNotFoundError:
            return []


def new_id() -> str:
    return os.urandom(6).hex()


def _folder_tag(folder: str) -> str:
    name = os.fsencode(folder)
    return f"{zlib.crc32(name):08x}{zlib.crc32(name[::-1]):08x}-"
