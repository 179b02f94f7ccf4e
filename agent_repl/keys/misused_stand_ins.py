"""Explains what code computed from a stand-in and never sent, so that the gate could not."""

from agent_repl.keys.admission import Keys
from agent_repl.keys.handing import offer_to_hand
from agent_repl.keys.service_accounts import account_in
from agent_repl.keys.store import Key
from agent_repl.keys.tokens import pattern
from agent_repl.user import Question

_AWS_URL = r"[?&](?:X-Amz-Credential|AWSAccessKeyId)=standin_"
_GOOGLE_URL = r"[?&](?:X-Goog-Credential|GoogleAccessId)="
_UNREADABLE_KEY = (
    r"binascii\.Error|InvalidKeyError|Could not deserialize key|Unable to load PEM|Fernet key must"
    r"|key format is not supported|non-hexadecimal number|No key could be detected"
)
_DID_NOT_OPEN = (
    r"(?i)(?:bad|wrong|incorrect|invalid) ?pass(?:word|phrase)|password (?:is|was) incorrect"
    r"|PasswordError|bad decrypt|decryption failed|not been decrypted|fernet\.InvalidToken"
)
# With a stand-in these raise no error, and make a signature or a file that is of no use.
_COMPUTES = (
    r"(?i)\bhmac\.|(?:en|de)crypt\w*\(|hashpw|pbkdf2|scrypt|password_hash|jwt\.encode|TOTP\("
    r"|setpassword|\b(?:openssl\W+(?:enc|dgst|pkcs12)|gpg|qpdf|7z|zip\W+-\w*P)\b"
)
_WHY = "Code has only a stand-in, which cannot be decoded or computed with as the key can."


def stand_in_notes(keys: Keys, code: str, shown: str, error: str | None) -> list[str]:
    """For the model, about one cell. The user may be offered to hand a key to code."""

    def ask(question: Question) -> str | None:
        answer = "no" if question.text in keys.consent.declined else keys.user.ask(question)
        if answer == "no":
            keys.consent.declined.add(question.text)
        return answer

    named = [key for key in _guarded(keys) if _names(key, code + (error or ""))]
    if named:
        if not (error and pattern(_UNREADABLE_KEY).search(error)):
            # A key that was sent anywhere has a host by now, and its server judges the log-in.
            failed = pattern(_DID_NOT_OPEN).search(f"{shown}{error}")
            named = [it for it in named if not it.hosts and (failed or _computes_with(it, code))]
        if note := offer_to_hand(keys, ask, named, _WHY):
            return [note]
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
                f"one to share, the user must first run {_commands(signers)}. Then write "
                "it to a file: output is masked."
            ]
    return []


def _guarded(keys: Keys) -> list[Key]:
    return [key for key in keys.all() if keys.may_use(key) and not (key.in_code or key.provider)]


def _names(key: Key, text: str) -> bool:
    return key.stand_in in text or bool(pattern(rf"""["'$]\{{?{key.name}\b""").search(text))


def _computes_with(key: Key, code: str) -> bool:
    """Whether a line that signs or encrypts has the key, or a variable that was set from it."""
    variables: set[str] = set()
    for line in code.splitlines():
        if _names(key, line) or not variables.isdisjoint(pattern(r"\w+").findall(line)):
            if pattern(_COMPUTES).search(line):
                return True
            variables.update(pattern(r"^\s*(\w+) *= *(?:os\.|environ|[bf]?[\"'])").findall(line))
    return False


def _commands(keys: list[Key]) -> str:
    return " and ".join(f"`/keys hand {key.name}`" for key in keys)
