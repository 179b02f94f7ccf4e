"""Warns of a URL that code signed with a stand-in. Nothing else would tell before it is shared."""

from agent_repl.keys.keyring import Keyring
from agent_repl.keys.service_accounts import account_in
from agent_repl.keys.tokens import pattern

_AWS = r"[?&](?:X-Amz-Credential|AWSAccessKeyId)=standin_"
_GOOGLE = r"[?&](?:X-Goog-Credential|GoogleAccessId)="


def signed_url_notes(keys: Keyring, shown: str) -> list[str]:
    """For the model, about what a cell has shown."""
    if "Signature=" not in shown:
        return []
    guarded = [key for key in keys.all() if not (key.in_code or key.provider)]
    names: list[str] = []
    if pattern(_AWS).search(shown):
        names += (key.name for key in guarded if key.name.startswith("AWS_"))
    if pattern(_GOOGLE).search(shown):
        names += (key.name for key in guarded if account_in(key.secret))
    if not names:
        return []
    commands = " and ".join(f"`/keys hand {name}`" for name in names)
    return [
        "That URL is signed with a stand-in, so it will not work outside the sandbox. For one to "
        f"share, the user must first run {commands}. Then write it to a file: output is masked."
    ]
