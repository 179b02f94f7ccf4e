"""Explains what code computed from a stand-in and never sent, so that the gate could not."""

from agent_repl.keys.keyring import Keyring
from agent_repl.keys.service_accounts import account_in
from agent_repl.keys.store import Key
from agent_repl.keys.tokens import pattern

_AWS_URL = r"[?&](?:X-Amz-Credential|AWSAccessKeyId)=standin_"
_GOOGLE_URL = r"[?&](?:X-Goog-Credential|GoogleAccessId)="
_UNREADABLE_KEY = (
    r"binascii\.Error|InvalidKeyError|Could not deserialize key|Unable to load PEM|Fernet key must"
    r"|key format is not supported|non-hexadecimal number|No key could be detected"
)


def stand_in_notes(keys: Keyring, code: str, shown: str, error: str | None) -> list[str]:
    """For the model, about one cell."""
    if error and pattern(_UNREADABLE_KEY).search(error):
        named = [key for key in _guarded(keys) if key.name in code + error]
        if named:
            return [
                "Code has only a stand-in, which cannot be decoded or loaded as the key can. "
                f"If it must compute with the key, ask the user to run {_commands(named, 'or')}."
            ]
    if "Signature=" in shown:
        is_aws, is_google = (pattern(url).search(shown) for url in (_AWS_URL, _GOOGLE_URL))
        signers = [
            key
            for key in _guarded(keys)
            if (is_aws and key.name.startswith("AWS_")) or (is_google and account_in(key.secret))
        ]
        if signers:
            return [
                "That URL is signed with a stand-in, so it will not work outside the sandbox. For "
                f"one to share, the user must first run {_commands(signers, 'and')}. Then write "
                "it to a file: output is masked."
            ]
    return []


def _guarded(keys: Keyring) -> list[Key]:
    return [key for key in keys.all() if not (key.in_code or key.provider)]


def _commands(keys: list[Key], joint: str) -> str:
    return f" {joint} ".join(f"`/keys hand {key.name}`" for key in keys)
