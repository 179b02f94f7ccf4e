"""Judges a change to a protected file while the warden holds it, before it takes effect."""

import os
import shlex
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from agent_repl.kernel.confine.protected import (
    ALWAYS,
    DIVERT,
    DIVERTED,
    ONCE,
    PROTECTED_FOLDERS,
    REFUSE,
    VENV,
)
from agent_repl.safe_files import shown_path
from agent_repl.sandbox.grants import Grants
from agent_repl.sandbox.held_calls import Request
from agent_repl.sandbox.repository import find_repository
from agent_repl.workspace.protected_places import Watches
from agent_repl.workspace.protected_review import diff_lines, is_git_settings, runs_nothing_new
from agent_repl.workspace.protected_watch import Seen, Watch

WHY = "which your other tools run outside the sandbox"
# Why a git setting needs a yes: for the question, and for the note on a refusal.
RUNS_PROGRAMS = (
    "It can make git run programs.",
    "Code may not set what can run a program in {} `git -c` and `git config --global` hold only "
    "in the sandbox, and need no approval.",
)
REDIRECTS = (
    "Your next push or pull would use the new address.",
    "Code may not change a remote's address in {} A remote of another name needs no approval.",
)
Ask = Callable[[str, list[str], str], bool | None]  # a question, its detail, and a lexer
AskOnce = Callable[[str, str, str], bool | None]  # what to remember, a question, and its detail


class HeldChanges:
    """The verdicts on held changes. `code` is that of the running cell, if there is one.

    A change to what was there before the cell is put to the user at once. A new file is let
    through, and put to the user after the cell, when there are contents to show.
    """

    def __init__(self, watches: Watches, ask: Ask, ask_once: AskOnce) -> None:
        self._watches = watches
        self._ask = ask
        self._ask_once = ask_once
        self._notes: dict[str, None] = {}
        self._answers: dict[str, bool | None] = {}
        self._removed_by_git: set[str] = set()
        self._diverted: set[str] = set()
        self.code: str | None = None

    def begin_cell(self, code: str) -> None:
        self._answers, self.code = {}, code

    def end_cell(self) -> list[str]:
        """Settle what git did with no yes from the user. Return notes for the model and user."""
        self.code = None
        with self._watches.lock:
            for path in self._diverted | self._removed_by_git:
                with suppress(OSError):
                    self._settle(path)
            self._diverted, self._removed_by_git = set(), set()
            notes, self._notes = list(self._notes), {}
        return notes

    def judge(self, request: Request, grants: Grants) -> bytes:
        kind, path = request.kind, request.path
        part = grants.protected_names.part(path)
        if part is None or os.path.normpath(path) != path:
            return REFUSE
        name = os.path.basename(part)
        if name == VENV:
            return self._judge_environment(request, part)
        is_settings = is_git_settings(part)
        is_inert = kind == "attributes" and (is_settings or name in PROTECTED_FOLDERS)
        if is_inert or kind == "mkdir" or part in self._watches.allowed:
            return ONCE
        content = None if request.content is None else request.content.encode("latin-1")
        with self._watches.lock:
            watch, inside = self._watches.include(part, path)
            old, now = watch.seen.get(inside), watch.look(inside)
        present = (now and now.content) or b""
        risk = RUNS_PROGRAMS
        if is_settings and content is not None and runs_nothing_new(present, content, path, grants):
            if not self._watches.remotes.redirected(path, present, content):
                return ONCE
            risk = REDIRECTS
        is_git = os.path.basename("".join(request.command[:1])) == "git"
        is_checkout = is_git and not (name == ".git" or self._watches.in_git_folder(part))
        if is_checkout and kind == "remove":  # git goes on whatever we say, and this runs nothing
            self._removed_by_git.add(path)
            return ONCE
        # It may go with its whole folder, which shows only after the cell.
        may_be_along = kind == "remove" and not _must_stay(part, grants)
        if may_be_along or (self.code is not None and not self._watches.was_there(part)):
            return ONCE
        if is_settings and content is not None:
            return self._judge_settings(watch, inside, old, content, risk)
        if part not in self._answers:
            self._answers[part] = self._put_to_user(request, part, old, content)
        if self._answers[part]:
            self._watches.allowed.add(part)
            self._note(f"The user let this cell change {self._shown(part)}.")
            return ONCE
        if is_checkout and kind == "open" and now is None:
            self._diverted.add(path)
            return DIVERT
        self._note(f"Code may not change {self._refusal(path, part)}")
        return REFUSE

    def _judge_environment(self, request: Request, part: str) -> bytes:
        name = self._shown(part)
        if part not in self._answers:
            question = f"Let code change {name}? Your other tools run it outside the sandbox."
            self._answers[part] = self._ask_once(name, question, self._source(request)[0])
        if self._answers[part]:
            self._watches.free.add(part)
            return ALWAYS
        self._note(
            f"Code may not change {self._refusal(part, part)} A virtual environment under "
            "another name, such as env, needs no approval."
        )
        return REFUSE

    def _judge_settings(
        self, watch: Watch, inside: str, old: Seen | None, content: bytes, risk: tuple[str, str]
    ) -> bytes:
        path = f"{watch.root}/{inside}"
        question = f"Let code make this change to {self._shown(path)}? {risk[0]}"
        if path not in self._answers:
            answer = self._ask(question, diff_lines(old and old.content, content), "diff")
            if answer:
                with self._watches.lock:
                    watch.accept(inside, content)
                return ONCE
            self._answers[path] = answer
        self._note(risk[1].format(self._refusal(path, path)))
        return REFUSE

    def _put_to_user(
        self, request: Request, part: str, old: Seen | None, content: bytes | None
    ) -> bool | None:
        verb = "remove" if request.kind == "remove" else "change"
        scope = "that" if part == request.path else f"this cell to change {self._shown(part)}"
        question = f"Code is about to {verb} {self._shown(request.path)}, {WHY}. Allow {scope}?"
        if content is not None:
            return self._ask(question, diff_lines(old and old.content, content), "diff")
        source, lexer = self._source(request)
        return self._ask(question, source.splitlines(), lexer)

    def _source(self, request: Request) -> tuple[str, str]:
        """The command or the cell that makes the change, and its language."""
        is_cell = any("agent_repl import kernel" in word for word in request.command)
        if is_cell or not request.command:
            return self.code or "", "python"
        return shlex.join(request.command), "bash"

    def _settle(self, path: str) -> None:
        watch, inside = self._watches.locate(path)
        old, draft = watch.seen.get(inside), watch.look(inside + DIVERTED)
        if watch.look(inside):
            return
        if old:
            self._watches.had.add((path, old.stamp[0], old.content))
        if not (draft and path in self._diverted):
            watch.seen.pop(inside, None)
            if old and not old.is_folder:
                self._note(f"git removed {self._shown(path)}.")
        elif (
            draft.content is not None and (path, draft.stamp[0], draft.content) in self._watches.had
        ):
            watch.rename(inside + DIVERTED, inside)  # as after a stash and its pop
        else:
            if old:
                watch.put_back(inside, old)
            part = self._watches.names.part(path) or path
            self._note(
                f"git has finished, but its version of this file is in "
                f"{self._shown(path + DIVERTED)}, so do not commit the difference: "
                f"{self._refusal(path, part)}"
            )

    def _refusal(self, path: str, part: str) -> str:
        way = f"The user can allow that with --allow-write {shlex.quote(self._shown(part))}."
        declined = self._answers.get(part) is False
        return (
            f"{self._shown(path)}, which other tools run outside the sandbox. "
            f"{'The user declined.' if declined else way}"
        )

    def _shown(self, path: str) -> str:
        return shown_path(os.path.relpath(path, self._watches.workspace))

    def _note(self, text: str) -> None:
        self._notes[text] = None


def _must_stay(part: str, grants: Grants) -> bool:
    """Whether its removal needs a yes first.

    A repository may be deleted, unless that would make the workspace part of a larger one.
    """
    if part not in grants.protected_names.at_the_top:
        return False
    if os.path.dirname(part) in grants.git_folders:  # other work trees need it
        return True
    if not part.endswith(("/.git/config", "/.git/config.worktree")):
        return True
    return find_repository(Path(part).parents[1].parent, Path(grants.home)) is not None
