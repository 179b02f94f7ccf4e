"""Puts a text's keys back, after it was read masked and written again."""

from typing import NamedTuple

from agent_repl.keys.marks import STAND_IN
from agent_repl.keys.masking import Masker, replaced
from agent_repl.keys.tokens import pattern, same_start

_MARK = rf"{STAND_IN}|\[masked (\w+)\]"
_WORD = r"\[masked \w+\]|\w+"
_NEAR = 400  # characters on each side of a mark that show which one it is
MOST_MARKS = 1000


class _Spot(NamedTuple):
    """A mark in a text. `before` has the words that precede it, nearest first."""

    start: int
    end: int
    name: str
    before: list[str]
    after: list[str]
    headings: list[str]


def restore(old: str, new: str, masker: Masker) -> str:
    """`new`, with each mark that took the place of a key of `old` replaced by that key.

    Only pieces of `old` are ever put in. A mark that could stand for either of two is left.
    """
    found = masker.find(old)
    if not found or len(found) > MOST_MARKS:
        return new
    masked, typed, position, length = [], {}, 0, 0
    for key in found:
        masked.append(replaced(old, [key], position, key.end))
        typed[length + key.start - position] = old[key.start : key.end]
        position, length = key.end, length + len(masked[-1])
    shown = "".join([*masked, old[position:]])
    olds, news = _spots(shown), _spots(new)
    # A mark that the old text already had stands for itself.
    values = {spot.start: typed.get(spot.start, shown[spot.start : spot.end]) for spot in olds}
    by_label: dict[tuple[str, ...], list[_Spot]] = {}
    for spot in olds:
        by_label.setdefault(tuple(spot.before[:1]), []).append(spot)
    labels = {tuple(spot.before[:1]) for spot in news}
    unclaimed = [
        spot
        for spot in olds
        if values[spot.start] not in new and tuple(spot.before[:1]) not in labels
    ]
    parts: list[str] = []
    position = 0
    for number, spot in enumerate(news):
        in_order = olds[number] if len(olds) == len(news) else None
        same_label = by_label.get(tuple(spot.before[:1]))
        fitting = [it for it in same_label or unclaimed if spot.name in (it.name, "key")]
        if not same_label and spot.name == "key":  # a variable that was renamed where it stood
            fitting = [it for it in fitting if it is in_order and _has_same_neighbours(it, spot)]
        scores = [_likeness(it, spot) for it in fitting]
        top = max(scores, default=None)
        best = [it for it, score in zip(fitting, scores, strict=True) if score == top]
        best = [it for it in best if it is in_order] or best
        if len({values[it.start] for it in best}) == 1:
            parts += new[position : spot.start], values[best[0].start]
            position = spot.end
    return "".join([*parts, new[position:]])


def _spots(text: str) -> list[_Spot]:
    spots: list[_Spot] = []
    for mark in pattern(_MARK).finditer(text):
        if len(spots) == MOST_MARKS:
            break
        start, end = mark.span()
        before = pattern(_WORD).findall(text[max(start - _NEAR, 0) : start])[::-1]
        after = pattern(_WORD).findall(text[end : end + _NEAR])
        name = mark[1] or mark[2]
        spots.append(_Spot(start, end, name, before, after, _headings(text, start)))
    return spots


def _headings(text: str, position: int) -> list[str]:
    """The words of the lines that a setting lies under: those indented less, and its [section]."""
    *above, line = text[max(position - 10 * _NEAR, 0) : position].split("\n")
    depth = len(line) - len(line.lstrip())
    headings = pattern(r"^\s*(#|;|//)").findall(line)  # an old key is often kept in a comment
    for line in filter(str.strip, reversed(above)):
        indent = len(line) - len(line.lstrip())
        if indent < depth or line.startswith("["):
            headings += pattern(r"\w+").findall(line)
            depth = indent
            if not indent:
                break
    return headings


def _has_same_neighbours(old: _Spot, new: _Spot) -> bool:
    return old.before[1:4] == new.before[1:4] and old.after[:3] == new.after[:3]


def _likeness(old: _Spot, new: _Spot) -> tuple[bool, int]:
    # The words after a mark say less: they may belong to the next entry, which can be another.
    shared = 2 * same_start(old.before, new.before) + min(same_start(old.after, new.after), 1)
    return old.headings == new.headings, shared
