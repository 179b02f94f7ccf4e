"""Has PostgreSQL's clients trust the gate, where a pasted URL tells them to verify the server.

They ignore SSL_CERT_FILE. Their own variable also makes `sslmode=require` verify, so it is set only
where it is needed.
"""

from pathlib import Path

from agent_repl.kernel.confine import AUTHORITY_FILE, TRUST_FOLDER
from agent_repl.keys.keyring import Keyring


def is_needed(keys: Keyring) -> bool:
    return any(key.verify_tls and not key.in_code and keys.may_use(key) for key in keys.all())


def with_variable(variables: dict[str, str], keys: Keyring, home: Path) -> dict[str, str]:
    if not is_needed(keys):
        return variables
    return {"PGSSLROOTCERT": str(home / TRUST_FOLDER / AUTHORITY_FILE)} | variables
