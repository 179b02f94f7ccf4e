"""Removes a conversation's text from everywhere in the home, or all that the home remembers."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from agent_repl.agent.conversations.listing import id_of
from agent_repl.errors import Failure
from agent_repl.events import CellResult, TurnStarted, UserMessage
from agent_repl.interrupts import deferred
from agent_repl.memory.format import decode_record, read_transcript
from agent_repl.memory.pictures import pictures_folder
from agent_repl.memory.prompt_history import history_path
from agent_repl.memory.store import Store
from agent_repl.memory.transcript import InUse, lock
from agent_repl.model.trace import trace_path
from agent_repl.safe_files import remove_all
from agent_repl.sandbox.skill_roots import imported_root

if TYPE_CHECKING:
    from agent_repl.skills.book import SkillBook

# By name, because the home also holds the user's own: settings and the private workspace.
REMEMBERED = (
    "memory",
    "values",
    "routines",
    "projects",
    "pictures",
    "traces",
    "history",
    "checkpoints",
    "packages",
    "engine",
    "models",
    "cache",
    "checkpoint-secret.json",
    "authority.json",
    "trust",
    "hosts.json",
    "mcp-sign-ins",
    "model.json",
    "trusted-skills.json",
    "trusted-tools.json",
)


def delete(home: Path, transcript: Path, skills: "SkillBook", *, keep_skills: bool) -> list[str]:
    """Delete a conversation. Return the ids of its forks and parents, which share its turns."""
    from agent_repl.skills.retention import carry_over, delete_values
    from agent_repl.workspace.pruning import delete_checkpoints

    store, conversation = Store(home), id_of(transcript)
    with _closed(transcript), deferred():
        first_turn = _first_turn(transcript)
        others = (path for path in store.paths() if path != transcript)
        relatives = [path for path in others if first_turn and _first_turn(path) == first_turn]
        if keep_skills:
            carry_over(store, skills.index, conversation)
        delete_values(skills.values(), skills.index, conversation, transcript)
        _remove_files(home, transcript, relatives)
        delete_checkpoints(home, conversation)
        remove_all([store.subagents_folder(conversation)])
        # The transcript goes last of these, so that a deletion that was cut short can be repeated.
        remove_all([trace_path(home, conversation), history_path(home, conversation), transcript])
    return sorted(map(id_of, relatives))


def require_closed(store: Store, own: Path | None) -> None:
    for transcript in store.paths():
        if transcript != own:
            with _closed(transcript):
                pass


def wipe(home: Path, *, keep_keys: bool) -> None:
    names = REMEMBERED if keep_keys else (*REMEMBERED, "keys.json")
    with suppress(OSError):  # tools such as Go make their caches in code's home read-only
        for *_names, folder in os.fwalk(home / "projects"):
            os.fchmod(folder, 0o700)
    with deferred():
        remove_all([imported_root(home), *(home / name for name in names)])


@contextmanager
def _closed(transcript: Path) -> Iterator[None]:
    try:
        file = lock(transcript)
    except InUse:
        raise Failure(
            f"Conversation {id_of(transcript)} is open in another agent-repl. Leave that first."
        ) from None
    try:
        yield
    finally:
        os.close(file)


def _first_turn(transcript: Path) -> str | None:
    """The id of the first turn, which all forks of a conversation have in common."""
    with suppress(OSError), transcript.open("rb") as lines:
        for line in lines:
            with suppress(ValueError):
                if isinstance(record := decode_record(line), TurnStarted):
                    return record.turn
    return None


def _remove_files(home: Path, transcript: Path, relatives: list[Path]) -> None:
    """A fork uses its parent's pictures and attached files. They go with their last user."""
    conversation = id_of(transcript)
    own = [
        pictures_folder(home, conversation),
        *home.glob(f"projects/*/attachments/{conversation}"),
    ]
    needed = {file for path in relatives for file in _files(home, path)}
    unneeded = {*(it for folder in own for it in folder.glob("*")), *_files(home, transcript)}
    remove_all(unneeded - needed)
    for folder in {*own, *(file.parent for file in unneeded)}:
        with suppress(OSError):
            folder.rmdir()


def _files(home: Path, transcript: Path) -> Iterator[Path]:
    """Its pictures, and the folders of its attached files. The home may have been moved since."""
    with suppress(Failure):
        for record in read_transcript(transcript).records:
            for image in record.images if isinstance(record, UserMessage | CellResult) else ():
                path = Path(image.path)
                if path.parent.name.isalnum():
                    yield pictures_folder(home, path.parent.name) / path.name
            for copy in record.files if isinstance(record, UserMessage) else ():
                folders = Path(copy).parts[-5:-1]  # PROJECT/attachments/CONVERSATION/COPY
                if len(folders) == 4 and folders[1] == "attachments" and ".." not in folders:
                    yield home.joinpath("projects", *folders)
