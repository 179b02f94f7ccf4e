"""How fast keys are masked, and how often the scanner is wrong in each direction.

The ordinary text is what is installed beside this project, so it holds no live key, and whatever
is masked in it counts as a false alarm. The samples in `key_samples.py` are model-labelled, and
the rules were mended to fit them, so real misses are likelier than measured here.
"""

import base64
import random
import re
import subprocess
import sysconfig
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from support.fake_keys import shaped, token

from agent_repl.keys import Keys
from agent_repl.keys.marks import STAND_IN
from agent_repl.user import Nobody
from benchmarks.key_samples import ORDINARY, PASTES, REPLIES, REQUEST, fill
from benchmarks.measure import Row, scratch
from benchmarks.password_samples import filled, sets

MB = 10**6
CHUNK = 2**16
FILLS = 5
MARK = rf"{STAND_IN}|\[masked \w+\]"
PACKAGES = Path(sysconfig.get_path("purelib"))


def rows() -> Iterator[Row]:
    texts = {
        "Python source": _installed("*.py", 10 * MB),
        "package lists with checksums": _installed("RECORD", 2 * MB),
        "READMEs": _installed("METADATA", 2 * MB),
        "JSON, JavaScript and CSV": "".join(
            _installed(f"*.{kind}", MB) for kind in ("json", "js", "csv")
        ),
        "base64": base64.encodebytes(random.Random(0).randbytes(3 * MB)).decode(),
        "git history": _history(),
    }
    with scratch() as root:
        keys = Keys(root / "home", Nobody())
        for number in range(10):
            keys.add(f"KEY_{number}", token(seed=f"stored {number}"), [])
        yield from _speed(keys, texts)
        for kind, text in texts.items():
            if text:
                alarms = len(keys.masker().find(text))
                yield Row(f"False alarms in {len(text) / MB:.1f} MB of {kind}", alarms, "")
        yield from _errors(keys)
        yield from _password_errors()
        for size in (MB, 10 * MB):  # last, since its false alarms are stored
            rate = _rate(keys.admit, texts["Python source"][:size])
            yield Row(f"Admit a {size // MB} MB paste", rate, "MB/s", at_least=30)


def _speed(keys: Keys, texts: dict[str, str]) -> Iterator[Row]:
    source = texts["Python source"]
    for size in (MB, 10 * MB):
        for kind in ("Python source", "package lists with checksums"):
            text = (texts[kind] * (size // len(texts[kind]) + 1))[:size]
            yield Row(
                f"Mask {size // MB} MB of {kind}", _rate(keys.mask, text), "MB/s", at_least=30
            )
    for count in (10_000, 100_000):
        line = '{{"id": {0}, "token": "word{0}", "password": "none", "sort_key": "row-{0}"}}\n'
        dense = "".join(map(line.format, range(count)))
        yield Row(f"Mask {count:,} rows with key-like names", _rate(keys.mask, dense), "MB/s")
    yield Row(
        "Mask a cell's output", _rate(_chunked(keys.stream().feed), source), "MB/s", at_least=30
    )
    download = _chunked(keys.byte_stream().feed)
    yield Row("Mask a download, 10 keys", _rate(download, source.encode()), "MB/s", at_least=300)
    for count in (10_000, 100_000):
        table = [{"id": row, "city": f"Town {row}", "price": 1.5} for row in range(count)]
        yield Row(
            f"Mask {count:,} rows of data", _seconds(partial(keys.mask_data, table)) * 1000, "ms"
        )
    for measure, work in (
        ("Mask a short line", lambda: keys.mask("The answer is 832040.")),
        ("Give a cell its stand-ins", keys.environment),
    ):
        yield Row(measure, _seconds(lambda work=work: [work() for _ in range(1000)]) * 1000, "µs")


def _errors(keys: Keys) -> Iterator[Row]:
    samples = [key for seed in range(100) for key in shaped(seed).values()]
    yield _share("Missed keys of a known shape", [key in keys.mask(key) for key in samples])
    chance = random.Random(0)
    for kind, templates in (PASTES | {"an answer to the model": REPLIES}).items():
        reply = REQUEST if templates is REPLIES else ""
        cases = (fill(template, chance) for template in templates * FILLS)
        missed = [_leaks(_admitted(text, reply), secrets) for text, secrets in cases]
        yield _share(f"Missed keys in messages: {kind}", missed)
    templates = PASTES["commands and code"] + PASTES["files"]
    cases = (fill(template, chance) for template in templates * FILLS)
    yield _share("Missed keys in output", [_leaks(keys.mask(text), held) for text, held in cases])
    texts = [fill(text, chance)[0] for texts in ORDINARY.values() for text in texts * FILLS]
    yield _share("Ordinary messages changed", [_admitted(text) != text for text in texts])
    yield _share("Ordinary output changed", [keys.mask(text) != text for text in texts])


def _password_errors() -> Iterator[Row]:
    """A password counts as missed unless it, and nothing else, is replaced."""
    missed, alarms = [], []
    for title, templates in sets().items():
        if title.startswith("ordinary"):
            alarms += (_admitted(text) != text for text in templates)
        else:
            for text, password in filled(templates, FILLS):
                missed.append(re.sub(MARK, "", _admitted(text)) != text.replace(password, ""))
    yield _share("Missed passwords in messages", missed)
    yield _share("Messages about log-ins changed", alarms)


def _admitted(message: str, reply: str = "") -> str:
    with scratch() as root:
        return Keys(root / "home", Nobody()).admit(message, reply=reply).text


def _leaks(text: str, secrets: list[str]) -> bool:
    """Ten characters of a key count as all of it."""
    return any(key[at : at + 10] in text for key in secrets for at in range(len(key) - 9))


def _share(measure: str, outcomes: list[bool]) -> Row:
    return Row(f"{measure} (of {len(outcomes):,})", 100 * sum(outcomes) / len(outcomes), "%")


def _installed(name: str, size: int) -> str:
    paths = sorted(PACKAGES.rglob(name))
    random.Random(0).shuffle(paths)
    parts: list[str] = []
    while paths and size > 0:
        parts.append(paths.pop().read_text(errors="replace")[: min(size, MB // 10)])
        size -= len(parts[-1])
    return "".join(parts)


def _history() -> str:
    command = ["git", "-C", str(Path(__file__).parent), "log", "--raw", "--no-abbrev"]
    return subprocess.run(command, capture_output=True, text=True).stdout


def _chunked(feed: Callable) -> Callable:
    return lambda data: [len(feed(data[at : at + CHUNK])) for at in range(0, len(data), CHUNK)]


def _rate(work: Callable, data: str | bytes) -> float:
    return len(data) / MB / _seconds(lambda: work(data))


def _seconds(work: Callable[[], object]) -> float:
    def once() -> float:
        began = time.process_time()
        work()
        return time.process_time() - began

    return min(once() for _ in range(3))
