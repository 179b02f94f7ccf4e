"""Adapts a library to the kernel when a cell first imports it, so that launch imports none."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_adapters: dict[str, list[Callable[[Any], object]]] = {}
_finding: set[str] = set()


def on_import(name: str, adapt: Callable[[Any], object]) -> None:
    """Call `adapt` with the module once it is loaded, which may be now."""
    if name in sys.modules:
        adapt(sys.modules[name])
        return
    if not _adapters:
        sys.meta_path.insert(0, _Finder)
    _adapters.setdefault(name, []).append(adapt)


class _Finder:
    """An import finder that has the others find the module, and adds a step to its loading."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> Any:
        if name not in _adapters or name in _finding:
            return None
        _finding.add(name)  # another finder of this kind asks this one in turn
        try:
            specs = (finder.find_spec(name, path) for finder in sys.meta_path)
            spec: Any = next(filter(None, specs), None)
        finally:
            _finding.discard(name)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_adapt(module: Any) -> None:
                execute(module)
                if module.__name__ == name:  # one loader may serve many modules
                    for adapt in _adapters[name]:
                        adapt(module)

            spec.loader.exec_module = execute_and_adapt
        return spec
