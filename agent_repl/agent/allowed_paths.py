"""Changes which paths code may touch, while the agent runs."""

import os
from collections.abc import Callable
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from agent_repl.errors import Failure, UsageError
from agent_repl.events import Note
from agent_repl.kernel.confine import within
from agent_repl.memory.transcript import Transcript
from agent_repl.remembered import Remembered
from agent_repl.sandbox.grants import Grants, check_grant
from agent_repl.sandbox.kernel import Kernel
from agent_repl.settings import Settings

RESTARTED = " The kernel was restarted: running processes have ended, variables stay."
REPLACED = " The kernel was restarted: variables stay, and running processes keep their old rights."
LENT = " So that no variable is lost, programs that a cell starts cannot yet: only its own Python."
MOST_NAMES = 8


class AllowedPaths(Struct, kw_only=True):
    """The `allow_read` and `allow_write` settings. Each change returns what to tell the user.

    `keep` puts new settings in force. Some changes need `restart` to replace the kernel, and
    `unsaved` names the variables that would not come back.
    """

    settings: Callable[[], Settings]
    keep: Callable[[Settings], None]
    grants: Callable[[Settings], Grants]
    kernel: Kernel
    restart: Callable[..., None]
    unsaved: Callable[[], list[str]]
    remembered: Remembered
    transcript: Transcript

    def allow(
        self,
        *named: Path,
        write: bool,
        always: bool = False,
        tell_model: bool = True,
        to_run: bool = False,
    ) -> str:
        """With `always`, it holds whenever the agent works in this project.

        Paths that are `to_run` hold programs, so it would not do to lend them to the kernel.
        """
        settings, grants, paths = (
            self.settings(),
            self.grants(self.settings()),
            [real(path) for path in named],
        )
        for path in paths:
            check_grant(path, settings, write=write)
            if not os.path.exists(path):
                raise UsageError(f"{path} does not exist.")
        spellings = list(dict.fromkeys([*paths, *named]))
        for path in spellings if always else []:
            self.remembered.add("write" if write else "read", str(path))
        what = f"{'read and change' if write else 'read'} {', '.join(map(str, paths))}"
        how_long = "in this project" if always else "until you leave"
        is_protected = write and any(map(grants.is_protected, paths))
        if not write and self.is_lent(*paths):
            self.restart(keep_others=True)
            return f"Programs too may {what}.{REPLACED}"
        if not is_protected and all(map(grants.can_write if write else grants.can_read, paths)):
            return f"Code may {what} {how_long}." if always else f"Code may already {what}."
        name = "allow_write" if write else "allow_read"
        if tell_model:
            self.transcript.append(Note(text=f"The user has let code {what}."))
        wider = {name: (*getattr(settings, name), *spellings)}
        restarted = self._change(wider, is_wider=True, lend=not to_run and self._would_lose())
        restarted += LENT * self.is_lent(*paths)
        return f"Code may {what} {how_long}.{restarted}"

    def check(self, path: Path, *, write: bool) -> None:
        check_grant(path, self.settings(), write=write)

    def revoke(self, named: Path) -> str:
        settings, path = self.settings(), real(named)
        was_remembered = False
        for topic, value, _always in self.remembered.listing():
            if topic in ("read", "write") and real(Path(value)) == path:
                was_remembered = self.remembered.remove(topic, value)
        if not was_remembered and path not in (*settings.allow_read, *settings.allow_write):
            raise Failure(f"{path} is not among the allowed paths. /allow lists them.")
        left = {
            name: tuple(other for other in getattr(settings, name) if real(other) != path)
            for name in ("allow_read", "allow_write")
        }
        restarted = self._change(left, is_wider=False, lend=False)
        if self.grants(self.settings()).can_read(path):
            return f"Removed, but code may still read {path} by its folder.{restarted}"
        return f"Code may no longer reach {path}.{restarted}"

    def is_worth_offering(self, path: Path) -> bool:
        """Whether code cannot read this real path, but could if the user agreed."""
        if not (path.is_file() or path.is_dir()):
            return False
        try:
            check_grant(path, self.settings(), write=False)
        except UsageError:
            return False
        return not self.grants(self.settings()).can_read(path)

    def is_lent(self, *paths: Path) -> bool:
        """Whether the kernel can read one of these real paths, and its programs cannot."""
        lent = self.kernel.start().lent if self.kernel.greeted else []
        return any(within(str(path), *lent) for path in paths)

    def cost(self, *named: Path, write: bool, to_run: bool = False) -> str:
        """What allowing these would end, for the end of a question."""
        settings = self.settings()
        name = "allow_write" if write else "allow_read"
        wider = replace(settings, **{name: (*getattr(settings, name), *map(real, named))})
        can_widen = self.kernel.can_widen(
            self.grants(wider), lend=not to_run and self._would_lose()
        )
        if not self.kernel.greeted or (can_widen and not self.is_lent(*map(real, named))):
            return ""
        lost = ", ".join(self.unsaved()[:MOST_NAMES])
        return f" The kernel will restart{f', and code must make {lost} again' if lost else ''}."

    def _would_lose(self) -> bool:
        return (
            self.kernel.greeted and self.kernel.start().kind == "landlock" and bool(self.unsaved())
        )

    def _change(self, paths: dict[str, tuple[Path, ...]], *, is_wider: bool, lend: bool) -> str:
        self.keep(settings := replace(self.settings(), **paths))
        was_used = self.kernel.greeted
        if was_used and self.kernel.widen(settings, self.grants(settings), lend=lend):
            return ""
        self.restart(keep_others=is_wider)
        return (REPLACED if is_wider else RESTARTED) * was_used


def real(path: Path) -> Path:
    return Path(os.path.realpath(path))
