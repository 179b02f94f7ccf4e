"""Finds keys of a known shape that a line wrap has broken."""

from collections.abc import Iterator

from agent_repl.keys.shapes import has_known_prefix, prefixed_key
from agent_repl.keys.tokens import is_hash, is_wordy, pattern

NARROWEST_WINDOW = 30
LONGEST_TEXT = 100_000  # longer ones come from files, where nothing wraps a key
_LAST_WORD = r"(?<![\w.-])[\w.-]{3,}+(?=[ \t]*\r?\n)"
_NEXT_PIECE = r"[ \t]*\r?\n[ \t]*(\.?[\w-]++(?:\.[\w-]++)*+(?:\.(?=\r?\n[\w-]{16}))?)(?![=:(/@])"


def find_wrapped(text: str) -> Iterator[tuple[int, int]]:
    """The start and end of each key that has line breaks in it."""
    if "\n" not in text or len(text) > LONGEST_TEXT:
        return
    end = 0
    for word in pattern(_LAST_WORD).finditer(text):
        if word.start() < end or not has_known_prefix(word[0]):
            continue
        pieces, end = [word[0]], word.end()
        line = end - text.rfind("\n", 0, end) - 1
        while line >= NARROWEST_WINDOW and (piece := pattern(_NEXT_PIECE).match(text, end)):
            is_full = len(pieces[-1]) >= len(pieces[0]) and len(piece[1]) <= line
            if not (is_full and _goes_on(pieces, piece[1])):
                break
            pieces.append(piece[1])
            end = piece.end()
        whole = prefixed_key(key := "".join(pieces), 0)
        if len(pieces) > 1 and whole and whole.secret == key:
            yield word.start(), end


def _goes_on(pieces: list[str], piece: str) -> bool:
    is_digest = len(piece) >= 7 and is_hash(piece) and not is_hash(pieces[-1][-8:])
    if is_digest or prefixed_key(piece, 0):
        return False
    is_word = pattern(r"[A-Z]?[a-z]+(?:[_.-][a-z]+)*|[A-Z]{3,}(?:_[A-Z]+)*").fullmatch(piece)
    return not (is_word and is_wordy(piece)) and (len(pieces) > 1 or not is_wordy(piece, 0.85))
