"""Finds the older skills that a function nearly repeats. It needs no vectors, and so is quick."""

import ast
import re
from collections import Counter
from collections.abc import Iterator
from difflib import SequenceMatcher

from agent_repl.memory.words import key_words
from agent_repl.skills.catalogue import Catalogue, Skill
from agent_repl.skills.word_index import WordIndex, texts_of

CANDIDATES = 20
MOST_WORDS = 40
LEAST_PARTS = 3  # of code, or words of a description, for a likeness to mean anything
LONGEST_SOURCE = 20_000
NEARLY_THE_SAME, ALIKE, TOGETHER = 0.85, 0.5, 1.4  # in either, in each, and in their sum


def repeated_by(skill: Skill, catalogue: Catalogue, words: WordIndex) -> list[Skill]:
    """The most alike first. One that calls the other builds on it, and does not repeat it."""
    code, purpose = _parts(skill.source), _purpose(skill)
    if skill.is_scratch or max(code.total(), len(purpose)) < LEAST_PARTS:
        return []
    words.catch_up()
    own = dict.fromkeys(" ".join(texts_of(skill.name, skill.doc, skill.source)).split())
    rows = words.best({it: words.count(it) for it in list(own)[:MOST_WORDS]}, CANDIDATES)
    found = []
    for _row, other in catalogue.described_by(rows):
        its_code = _parts(other.source)
        if other.name == skill.name or other.name in code or skill.name in its_code:
            continue
        total = code.total() + its_code.total()
        by_code = 2 * (code & its_code).total() / total if total >= 2 * LEAST_PARTS else 0
        by_purpose = SequenceMatcher(None, purpose, _purpose(other)).ratio()
        by_purpose *= len(purpose) >= LEAST_PARTS
        if max(by_code, by_purpose) >= NEARLY_THE_SAME or (
            min(by_code, by_purpose) >= ALIKE and by_code + by_purpose >= TOGETHER
        ):
            found.append((by_code + by_purpose, other))
    return [other for _likeness, other in sorted(found, reverse=True)]


def _purpose(skill: Skill) -> list[str]:
    """In order, since miles to kilometres is not kilometres to miles."""
    sentence = re.split(r"\n|\. (?=[A-Z])", skill.doc.strip(), maxsplit=1)[0]
    return [word[:5] for word in key_words(sentence, 30)]


def _parts(source: str) -> Counter[str]:
    """What a definition does, whatever it calls itself and its own variables."""
    try:
        [definition] = ast.parse(source[:LONGEST_SOURCE]).body
    except (SyntaxError, ValueError, RecursionError):
        return Counter()
    if not isinstance(definition, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return Counter(_features(list(ast.walk(definition)), set()))
    body = definition.body[ast.get_docstring(definition) is not None :]
    parameters = {it.arg for it in ast.walk(definition) if isinstance(it, ast.arg)}
    return Counter(_features([it for part in body for it in ast.walk(part)], parameters))


def _features(nodes: list[ast.AST], parameters: set[str]) -> Iterator[str]:
    names = [it for it in nodes if isinstance(it, ast.Name)]
    own = parameters | {it.id for it in names if isinstance(it.ctx, ast.Store)}
    yield from (it.id for it in names if it.id not in own)
    for node in nodes:
        if isinstance(node, ast.Attribute):
            yield f".{node.attr}"
        elif isinstance(node, ast.Constant):
            yield f"={node.value:x}" if type(node.value) is int else f"={node.value!r}"
        elif isinstance(node, ast.operator | ast.cmpop | ast.boolop | ast.comprehension) or (
            isinstance(node, ast.stmt) and not isinstance(node, ast.Assign | ast.Expr | ast.Import)
        ):
            yield f"<{type(node).__name__}>"
