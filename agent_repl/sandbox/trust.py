"""The folder from which programs in the sandbox learn to trust the gate's authority."""

import os
from pathlib import Path

from agent_repl.kernel.confine import AUTHORITY_FILE, TRUST_FOLDER


def trust_folder(home: Path) -> str:
    """The first launch in a home fills it."""
    if not os.path.exists(home / TRUST_FOLDER / AUTHORITY_FILE):
        from agent_repl.gate.authority import Authority

        Authority(home)
    return str(home / TRUST_FOLDER)
