"""The engine's process: fetches a model if need be, and serves it on loopback.

It sees only the standard library and the engine's own packages. Its orders are one line of JSON
on stdin, and it reports in lines of JSON on stdout.
"""

import json
import os
import re
import shutil
import sys
import threading
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

USUAL_WINDOW = 32_768
USUAL_QUANTISATION = "Q4_K_M"

Report = Callable[..., None]


class Problem(Exception):
    """An error whose text is written for the user."""


def choose_files(names: list[str], quantisation: str) -> list[str]:
    """All the parts of one model among a repository's files, or none."""
    models = sorted(name for name in names if name.endswith(".gguf") and "mmproj" not in name)
    wanted = rf"(?i)(^|[-_./]){re.escape(quantisation or USUAL_QUANTISATION)}($|[-./])"
    matches = [name for name in models if re.search(wanted, name)]
    if not matches and not quantisation and len(models) == 1:
        matches = models
    if not matches:
        return []
    first = min(matches, key=len)
    if split := re.fullmatch(r"(.*)-\d{5}-of-(\d{5})\.gguf", first):
        stem, count = split.groups()
        return [f"{stem}-{part:05}-of-{count}.gguf" for part in range(1, int(count) + 1)]
    return [first]


def fetch(name: str, models: Path, partial: Path, report: Report) -> Path:
    """A download cannot be resumed, so it goes into `partial`, which is deleted as we end."""
    repository, _, quantisation = name.partition(":")
    folder = models / repository / (quantisation.replace("/", "_").upper() or USUAL_QUANTISATION)
    present = [str(path.relative_to(folder)) for path in folder.rglob("*.gguf")]
    files = choose_files(present, quantisation)
    if files and set(files) <= set(present):
        return folder / files[0]

    hub = import_module("huggingface_hub")

    class Bar(import_module("tqdm").tqdm):  # type: ignore[misc]
        furthest = 0  # the hub may draw two bars for a file, one lagging behind the other

        def display(self, *_args: Any, **_kwargs: Any) -> None:
            if self.total and self.n >= Bar.furthest:
                Bar.furthest = self.n
                doing = f"Downloading {repository}: {self.n / 1e9:.2f} of {self.total / 1e9:.2f} GB"
                report(doing=doing, fraction=min(self.n / self.total, 1.0))

    report(doing=f"Looking up {repository}")
    try:
        names = hub.list_repo_files(repository)
        files = choose_files(names, quantisation)
        for file in (file for file in files if file not in present):
            report(notice=f"Downloading {file} into {folder}.", doing="Downloading")
            Bar.furthest = 0
            hub.hf_hub_download(repository, file, local_dir=partial, tqdm_class=Bar)
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            (partial / file).replace(folder / file)
    except Exception as error:  # the hub's, its HTTP library's, or a full disk
        why = " ".join(str(error).split())[:300]
        raise Problem(f"Cannot download {repository} from Hugging Face: {why}") from None
    if not files:
        offered = ", ".join([name for name in names if name.endswith(".gguf")][:30])
        raise Problem(
            f"{repository} has no {quantisation or USUAL_QUANTISATION} file. "
            f"Add :QUANTISATION or :FILE to choose one of: {offered}"
            if offered
            else f"{repository} has no GGUF file. Such repositories mostly end in -GGUF."
        )
    return folder / files[0]


def trained_window(path: Path) -> int:
    """The engine sets memory aside for the whole window, so ask for no more than it can use."""
    with path.open("rb") as file:
        head = file.read(2**20)
    if not head.startswith(b"GGUF"):
        raise Problem(f"{path} is not a GGUF file.")
    found = re.search(rb"(?s)\.context_length\x04\0\0\0(.{4})", head)
    return int.from_bytes(found[1], "little") if found else USUAL_WINDOW


def serve(path: Path, window: int | None, key: str) -> Any:
    engine = import_module("xllamacpp")
    options = engine.CommonParams()
    options.model.path = str(path)
    options.n_ctx = min(window or USUAL_WINDOW, trained_window(path))
    options.api_keys = [key]
    options.hostnames = ["127.0.0.1"]
    options.ui = options.endpoint_slots = options.warmup = False
    options.cache_ram_mib = 1024
    options.verbosity = 1  # errors only
    if (template := path.with_suffix(".jinja")).is_file():
        options.chat_template = template.read_text(encoding="utf-8-sig")
    return engine.Server(options)


def main() -> None:
    orders = json.loads(sys.stdin.readline())
    sys.path.insert(0, orders["packages"])
    name, models, partial = orders["model"], Path(orders["models"]), Path(orders["partial"])
    reports = os.dup(1)
    os.dup2(2, 1)

    def report(**fields: object) -> None:
        os.write(reports, json.dumps(fields).encode() + b"\n")

    def end_with_agent() -> None:
        os.read(0, 1)
        shutil.rmtree(partial, ignore_errors=True)
        os._exit(0)

    watcher = threading.Thread(target=end_with_agent, daemon=True)
    watcher.start()
    try:
        path = Path(name) if name.startswith("/") else fetch(name, models, partial, report)
        report(doing=f"Loading {path.name}")
        server = serve(path, orders["window"], orders["key"])
    except (Problem, OSError) as error:
        report(error=str(error))
    except RuntimeError:
        os._exit(1)  # the engine has written why
    else:
        report(url=f"{server.listening_address}/v1")
    watcher.join()


if __name__ == "__main__":
    main()
