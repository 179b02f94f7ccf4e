"""The engine's process: fetches a model if need be, and serves it on loopback.

It sees only the standard library and the engine's own packages. Its orders are one line of JSON
on stdin, and it reports in lines of JSON on stdout.
"""

import fcntl
import glob
import hashlib
import json
import os
import re
import sys
import threading
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

USUAL_WINDOW = 32_768
USUAL_QUANTISATION = "Q4_K_M"
PARTIAL_CONTENT = 206
PATIENCE = 60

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


def fetch(name: str, models: Path, report: Report) -> Path:
    repository, _, quantisation = name.partition(":")
    folder = models / repository / (quantisation.replace("/", "_").upper() or USUAL_QUANTISATION)
    present = [str(path.relative_to(folder)) for path in folder.rglob("*.gguf")]
    files = choose_files(present, quantisation)
    if files and set(files) <= set(present):
        return folder / files[0]

    hub = import_module("huggingface_hub")

    report(doing=f"Looking up {repository}")
    try:
        names = hub.list_repo_files(repository)
        files = choose_files(names, quantisation)
        for file in (file for file in files if file not in present):
            report(notice=f"Downloading {file} into {folder}.", doing="Downloading")
            download(hub, repository, file, folder / file, report)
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


def download(hub: Any, repository: str, file: str, target: Path, report: Report) -> None:
    """Goes on where an earlier download of the same contents stopped. The hub's own does not."""
    url = hub.hf_hub_url(repository, file)
    about = hub.get_hf_file_metadata(url)
    version = re.sub(r"\W", "", about.etag)
    partial = target.with_name(f"{target.name}.{version[:16]}.partial")
    target.parent.mkdir(parents=True, exist_ok=True)
    with partial.open("a+b") as saved:
        fcntl.flock(saved, fcntl.LOCK_EX)  # another agent may be fetching it
        if target.exists():
            return
        if (have := saved.seek(0, os.SEEK_END)) < about.size:
            headers = hub.utils.build_hf_headers() | {"Accept-Encoding": "identity"}
            headers |= {"Range": f"bytes={have}-"} if have else {}
            with hub.get_session().stream("GET", url, headers=headers, timeout=PATIENCE) as reply:
                if reply.raise_for_status().status_code != PARTIAL_CONTENT:
                    have = saved.truncate(0)
                for chunk in reply.iter_bytes(2**20):
                    have += saved.write(chunk)
                    amount = f"{have / 1e9:.2f} of {about.size / 1e9:.2f} GB"
                    report(doing=f"Downloading {repository}: {amount}", fraction=have / about.size)
        saved.seek(0)
        is_hash = len(version) == 64
        if is_hash and hashlib.file_digest(saved, "sha256").hexdigest() != version:
            partial.unlink()
            raise Problem("the file arrived damaged. Try again.")
        partial.replace(target)
    for other_version in target.parent.glob(f"{glob.escape(target.name)}.*.partial"):
        other_version.unlink()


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
    name, models = orders["model"], Path(orders["models"])
    reports = os.dup(1)
    os.dup2(2, 1)

    def report(**fields: object) -> None:
        os.write(reports, json.dumps(fields).encode() + b"\n")

    def end_with_agent() -> None:
        os.read(0, 1)
        os._exit(0)

    watcher = threading.Thread(target=end_with_agent, daemon=True)
    watcher.start()
    try:
        path = Path(name) if name.startswith("/") else fetch(name, models, report)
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
