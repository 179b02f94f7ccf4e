"""Finds the packages that an exported module needs, with those its libraries import on demand."""

from __future__ import annotations

import re
from collections.abc import Iterator
from importlib import metadata
from importlib.util import find_spec

from agent_repl.kernel.effects import is_installed
from agent_repl.kernel.skills import origins

REQUIREMENT = re.compile(
    r"""(?P<name>[\w.-]+)\s*(?P<extras>\[.*?\])?(.*extra\s*==\s*["'](?P<feature>[a-z\d]+))?"""
)
# Extras that serve a library's own developers, or that hold everything.
NO_FEATURE = r"all|full|dev\w*|test\w*|docs?|lint\w*|typ\w+|build|benchmark|examples|mypy"
# Words for a feature that name neither its extra nor its package.
HINTS = {
    "markdown": "tabulate",
    "style": "jinja2",
    "latex": "jinja2",
    "hdf": "tables",
    "orc": "pyarrow",
    "arrow": "pyarrow",
    "interpolate": "scipy",
    "corr": "scipy",
    "hist": "matplotlib",
    "boxplot": "matplotlib",
    "xml": "lxml",
    "df": "pandas",
    "fetchdf": "pandas",
    "form": "python-multipart",
    "upload": "python-multipart",
    "testclient": "httpx",
    "async": "greenlet",
}


def requirements(modules: list[str], pinned: set[str], source: str) -> list[str]:
    """The distributions of these top-level modules, and the optional ones that the source uses."""
    distributions = metadata.packages_distributions() if modules else {}
    found: dict[str, str] = {}
    for module in modules:
        spec = find_spec(module)
        if module not in distributions and spec and spec.origin and not is_installed(spec.origin):
            raise LookupError(
                f"It imports {origins.relative(spec.origin)}, which is not an installed package. "
                "Define what it needs from there in a cell."
            )
        for name in distributions.get(module, [module]):
            is_pinned = module in pinned and module in distributions
            found[_normal(name)] = f"{name}=={metadata.version(name)}" if is_pinned else name
    optional = {name: name for name in _optional(list(found), _words(source))}
    return sorted((optional | found).values())


def _optional(used: list[str], words: set[str]) -> Iterator[str]:
    """A library's metadata lists its optional packages by feature, as in `pandas[excel]`.

    One counts if the source names it or its feature. It must be installed, as it is if the skill
    has ever used it.
    """
    for library in used:
        features = {word for word in words if not re.fullmatch(NO_FEATURE, word)}
        listed = [*filter(None, map(REQUIREMENT.match, _requires(library) or ()))]
        for it in sorted(listed, key=lambda it: _normal(it["name"]) != library):
            name = _normal(it["name"])
            if not it["feature"]:
                used += [name] * (name not in used)  # sqlmodel's drivers are SQLAlchemy's
            elif name == library:  # `pandas[parquet]` means `pandas[pyarrow]`
                features |= _words(it["extras"] or "") if it["feature"] in features else set()
            elif it["feature"] in features or name.removesuffix("-binary") in words:
                yield from [name] * (_requires(name) is not None)


def _requires(distribution: str) -> list[str] | None:
    """None if it is not installed."""
    try:
        return metadata.requires(distribution) or []
    except metadata.PackageNotFoundError:
        return None


def _words(source: str) -> set[str]:
    """`read_excel`, `EmailStr` and "postgresql+psycopg://" each give two."""
    found = re.findall(r"[A-Z]?[a-z\d]+", source) + re.findall(r"[A-Za-z]+", source)
    words = {word.lower() for word in found}
    return words | {package for word, package in HINTS.items() if word in words}


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()
