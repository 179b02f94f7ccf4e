"""Model-labelled messages with a password, and ordinary ones that resemble them.

Each set in `password_samples.txt` was written afresh and run once before the rules were mended to
fit it. `<pw>` stands for a password of any of the kinds that people have.
"""

import random
import re
import string
from collections.abc import Iterator
from pathlib import Path

WORDS = ["summer", "tiger", "maple", "rocket", "winter", "dragon", "coffee", "harbor", "purple"]


def _random(chance: random.Random, symbols: str = "") -> str:
    letters = chance.choices(string.ascii_letters + string.digits, k=chance.randint(8, 18))
    for symbol in chance.sample(symbols, min(len(symbols), 2)):
        letters.insert(chance.randint(1, len(letters)), symbol)
    return "".join(letters)


def _password(kind: str, chance: random.Random) -> str:
    word, other, third = chance.sample(WORDS, 3)
    if kind == "app":
        return " ".join("".join(chance.choices(string.ascii_lowercase, k=4)) for _ in range(4))
    if kind != "pw":
        return f"{word} {other} {third}" if kind == "phrase" else word + other
    return chance.choice(
        [
            f"{word.title()}{chance.randint(1990, 2027)}!",
            f"{word}{chance.randint(10, 999)}",
            f"{word.title()}{chance.choice('_-.@#')}{other.title()}{chance.randint(1, 99)}",
            word.title().translate(str.maketrans("aeo", "@30")) + f"#{chance.randint(10, 99)}",
            _random(chance),
            _random(chance, "!#$%*+-_@^"),
        ]
    )


def sets(file: str = "password_samples.txt") -> dict[str, list[str]]:
    text = Path(__file__).with_name(file).read_text(encoding="utf-8")
    parts = (part.splitlines() for part in re.split(r"(?m)^## ", text)[1:])
    return {
        title: [line.replace("\\n", "\n").replace("\\t", "\t") for line in lines]
        for title, *lines in parts
    }


def filled(templates: list[str], times: int) -> Iterator[tuple[str, str]]:
    """Each message with its password."""
    chance = random.Random(0)
    for template in templates * times:
        before, kind, after = re.split(r"<(pw|app|word|phrase)>", template)
        password = _password(kind, chance)
        yield before + password + after, password
