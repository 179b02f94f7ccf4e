"""Tells the functions that were written for one moment from those that are worth offering."""

import re

from agent_repl.memory.skill_records import Definition

NUMBERED = r"(?:_?\d+)?"
ALWAYS = re.compile(rf"(?:main|tmp|temp|scratch|foo|bar|baz|demo|tests?|debug){NUMBERED}")
TEST = re.compile(r"test_\w*|Test[A-Z_\d]\w*")
IF_UNDOCUMENTED = re.compile(
    rf"(?:[a-z]|fn|func|run|go|check|helper|step|attempt|try){NUMBERED}"
    r"|(?:tmp|scratch|debug|throwaway)_\w+"
)
CHECK = re.compile(r"(?:check|verify|try|probe|peek|inspect|quick|sanity|temp|demo)_\w+|\w+_test")
NO_PARAMETERS = re.compile(r"\(\)")


def is_scratch(name: str, made: Definition) -> bool:
    """A docstring and parameters are both signs that a function is meant to be used again."""
    is_documented, is_general = bool(made.doc), not NO_PARAMETERS.match(made.signature)
    if ALWAYS.fullmatch(name):
        return True
    if TEST.fullmatch(name):
        return not (is_documented and is_general)
    if not is_general and "assert " in made.source and "return" not in made.source:
        return made.source.startswith(("def ", "async "))
    if is_documented:
        return False
    return bool(IF_UNDOCUMENTED.fullmatch(name) or (not is_general and CHECK.fullmatch(name)))
