"""Offers to hand a key to code, once a log-in has failed that the gate cannot complete."""

from agent_repl.gate.allowed import AllowedHosts
from agent_repl.gate.reports import Reports
from agent_repl.keys import Key, Keys
from agent_repl.user import YES_OR_NO, Question

MOST_CHOICES = 9  # each is chosen by one digit
RISK = (
    "Code that has the real key can send it to any allowed host, and could print it in a form "
    "that is not masked."
)


def offer_to_hand(
    keys: Keys, allowed: AllowedHosts, reports: Reports, candidates: list[Key], why: str
) -> None:
    """Ask one question at most, and tell the model the outcome.

    `candidates` are the keys that code may have used, and `why` is a sentence that says why a
    stand-in cannot work there.
    """
    with reports.deciding(), allowed.asking:
        latest = [keys.get(key.name) or key for key in candidates[-MOST_CHOICES:]]
        names = [key.name for key in latest if not key.in_code]
        if not names:  # another connection has asked meanwhile
            return
        choices = {str(number): name for number, name in enumerate(names, 1)}
        question = Question(
            f"Hand the real {' or '.join(names)} to code, in this project only?",
            YES_OR_NO if len(names) == 1 else choices | {"no": "no"},
            detail=f"{why} {RISK}",
        )
        answer = allowed.ask(question)
        if name := (choices | {"yes": names[0]}).get(answer or ""):
            keys.update(name, in_code=True)
            outcome = (
                f"The user has now handed {name} to code. From the next cell on, os.environ has "
                "the real value: read it again, and retry."
            )
        elif answer == "no":
            outcome = "The user declined to hand the real key to code. Do not look for it."
        else:
            commands = " or ".join(f"`agent-repl keys hand {name}`" for name in names)
            outcome = f"The user can hand the real key to this project's code with {commands}."
        reports.note(f"{why} {outcome}")
