"""Offers to hand a key to code, where its stand-in cannot work."""

from collections.abc import Callable

from agent_repl.keys.editing import EditableKeyring
from agent_repl.keys.store import Key
from agent_repl.user import YES_OR_NO, Question

MOST_CHOICES = 9  # each is chosen by one digit
RISK = (
    "Code that has the real key can send it to any allowed host, and could print it in a form "
    "that is not masked."
)


def offer_to_hand(
    keys: EditableKeyring, ask: Callable[[Question], str | None], candidates: list[Key], why: str
) -> str | None:
    """Ask one question at most. Return what to tell the model, unless all are handed already.

    `candidates` are the keys that code may have used, and `why` is a sentence that says why a
    stand-in cannot work there.
    """
    latest = [keys.get(key.name) or key for key in candidates[-MOST_CHOICES:]]
    if not (names := [key.name for key in latest if not key.in_code]):
        return None
    choices = {str(number): name for number, name in enumerate(names, 1)}
    question = Question(
        f"Hand the real {' or '.join(names)} to code, in this project only?",
        YES_OR_NO if len(names) == 1 else choices | {"no": "no"},
        detail=f"{why} {RISK}",
    )
    answer = ask(question)
    if name := (choices | {"yes": names[0]}).get(answer or ""):
        keys.update(name, in_code=True)
        return (
            f"{why} The user has now handed {name} to code. From the next cell on, os.environ has "
            "the real value: read it again, and retry."
        )
    if answer == "no":
        return f"{why} The user declined to hand the real key to code. Do not look for it."
    commands = " or ".join(f"`agent-repl keys hand {name}`" for name in names)
    return f"{why} The user can hand the real key to this project's code with {commands}."
