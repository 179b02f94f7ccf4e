"""What one turn did to the workspace, path by path."""

import os
from collections.abc import Callable

from msgspec import Struct

from agent_repl.workspace.snapshot import UNTRUSTED, Snapshot, Version, same


class Step(Struct, array_like=True):
    """A change. One that came while no cell ran is the user's, or a background job's."""

    before: Version | None
    after: Version | None
    by_cell: bool


class TurnChanges(Struct):
    """`skipped` and `outside` are where code could write with no checkpoint."""

    began: int
    steps: dict[bytes, list[Step]] = {}
    skipped: list[bytes] = []
    outside: list[bytes] = []
    ended: int = 0

    def add(self, old: Snapshot, new: Snapshot, by_cell: Callable[[str], bool]) -> bool:
        """Record the differences, and say whether there were any."""
        if old is new:
            return False
        before, after = old.versions, new.versions
        paths = [path for path, version in after.items() if before.get(path) is not version]
        paths += before.keys() - after.keys()
        changed = [path for path in paths if not same(before.get(path), after.get(path))]
        for path in changed:
            step = Step(before.get(path), after.get(path), by_cell(path))
            steps = self.steps.setdefault(os.fsencode(path), [])
            if steps and steps[-1].by_cell == step.by_cell:
                steps[-1].after = step.after
            else:
                steps.append(step)
        return bool(changed)

    def replay(self, start: Snapshot) -> Snapshot:
        """The workspace as it was when the last step was recorded."""
        stamps, versions = start.stamps.copy(), start.versions.copy()
        for name, steps in self.steps.items():
            path = os.fsdecode(name)
            if after := steps[-1].after:
                stamps[path], versions[path] = UNTRUSTED, after
            elif path in stamps:
                del stamps[path], versions[path]
        return Snapshot(stamps, versions)

    def spans(self, ctime: int) -> bool:
        return self.began <= ctime <= self.ended

    def copies(self) -> dict[str, int]:
        """The name and size of each copy that an undo may need."""
        befores = (step.before for steps in self.steps.values() for step in steps)
        return {each.content: each.size for each in befores if each and not each.is_unread}
