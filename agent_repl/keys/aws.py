"""Names the parts of an AWS credential as its libraries expect, however the user words them."""

from agent_repl.keys.tokens import Found, is_hash, looks_random, pattern

_KEY_ID = r"\bA[KS]IA[A-Z0-9]{16}\b"
_SECRET = r"[A-Za-z0-9+/]{40}"
_SESSION_TOKEN = r"[A-Za-z0-9+/]{100,4000}={0,2}"
_NEAR = 4500


def with_aws_names(text: str, found: list[Found]) -> list[Found]:
    """Only a message with one key id is read: several accounts' parts must not be mixed."""
    ids = [key for key in found if not key.mark and pattern(_KEY_ID).fullmatch(key.secret)]
    if len({key.secret for key in ids}) != 1:
        return found
    shapes = {"AWS_SECRET_ACCESS_KEY": _SECRET}
    if ids[0].secret.startswith("ASIA"):
        shapes["AWS_SESSION_TOKEN"] = _SESSION_TOKEN
    near = max(ids[0].start - _NEAR, 0), ids[0].end + _NEAR
    for name, shape in shapes.items():
        matches = pattern(rf"(?<![\w+/-]){shape}(?![\w+/=-])").finditer(text, *near)
        tokens = [it for it in matches if looks_random(it[0]) and not is_hash(it[0])]
        if len({it[0] for it in tokens}) == 1:
            found = _with(found, Found(*tokens[0].span(), tokens[0][0], name, is_variable=True))
    return _with(found, ids[0]._replace(name="AWS_ACCESS_KEY_ID", is_variable=True))


def _with(found: list[Found], new: Found) -> list[Found]:
    """A key that is known, or that stands in a variable such as BACKUP_AWS_SECRET, stays."""
    same = [key for key in found if key.start < new.end and new.start < key.end]
    if any(key.mark or (key.is_variable and _is_own_name(key.name)) for key in same):
        return found
    return sorted([*(key for key in found if key not in same), new], key=lambda key: key.start)


def _is_own_name(name: str) -> bool:
    return not pattern(r"(?:AWS|ACCESS|SECRET|SESSION|KEY|TOKEN|ID|_)*").fullmatch(name)
