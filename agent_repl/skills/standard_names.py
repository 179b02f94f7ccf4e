"""The names that code usually means from Python's library, even where it forgot the import."""

import sys
from functools import cache
from importlib import import_module

_MODULES = """collections contextlib copy dataclasses datetime decimal enum fractions functools glob
    heapq io itertools math os.path pathlib pprint random statistics textwrap time typing
    urllib.parse uuid"""
USUAL_ALIASES = ("np", "pd", "pl", "plt", "sns", "requests", "httpx", "yaml")


def is_standard(name: str) -> bool:
    return name in sys.stdlib_module_names or name in USUAL_ALIASES or name in _members()


@cache
def _members() -> set[str]:
    modules = map(import_module, _MODULES.split())
    return {name for it in modules for name in getattr(it, "__all__", None) or dir(it)}
