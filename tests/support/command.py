"""Runs the installed `agent-repl` command, as a user's shell would."""

import subprocess
import sys
from pathlib import Path

AGENT_REPL = str(Path(sys.executable).with_name("agent-repl"))


def with_constants(folder, **values):
    """The command, but with other values for constants. `a__B` is `agent_repl.a.B`."""
    lines = [f"#!{sys.executable}", "from importlib import import_module"]
    for name, value in values.items():
        module, _, constant = f"agent_repl.{name.replace('__', '.')}".rpartition(".")
        lines.append(f"import_module({module!r}).{constant} = {value!r}")
    (program := folder / "agent-repl").write_text("\n".join([*lines, Path(AGENT_REPL).read_text()]))
    program.chmod(0o700)
    return str(program)


def agent_repl(*arguments, input="", **options):
    return subprocess.run(
        [AGENT_REPL, *map(str, arguments)], input=input, capture_output=True, text=True, **options
    )
