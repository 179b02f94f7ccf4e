"""The `--trace` log: every request and cell as a line of JSON, with keys masked."""

import time
from pathlib import Path

import msgspec

from agent_repl.errors import Failure
from agent_repl.keys import Keys


class Trace:
    """The log at `path`. With no path, writing to it does nothing."""

    def __init__(self, path: Path | None, keys: Keys) -> None:
        self.path = path
        self._keys = keys

    def write(self, kind: str, data: object) -> None:
        if self.path is None:
            return
        masked = self._keys.mask_data(msgspec.to_builtins(data, enc_hook=repr))
        line = msgspec.json.encode({"time": time.time(), "kind": kind, "data": masked})
        try:
            self.path.parent.mkdir(exist_ok=True)
            with self.path.open("ab") as log:
                log.write(line + b"\n")
        except OSError as error:
            raise Failure(f"Cannot write the trace {self.path}: {error.strerror}.") from None


def trace_path(home: Path, conversation: str) -> Path:
    return home / "traces" / f"{conversation}.jsonl"
