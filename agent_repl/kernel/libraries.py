"""What some libraries need in order to treat cells as they treat a script."""

from __future__ import annotations

from agent_repl.kernel.display import adapt_pandas
from agent_repl.kernel.on_import import on_import

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def adapt_libraries() -> None:
    on_import("inspect", _adapt_inspect)
    on_import("multiprocessing.spawn", _adapt_spawn)
    on_import("pandas", adapt_pandas)


def _adapt_inspect(inspect: Any) -> None:
    from agent_repl.kernel.class_source import adapt_inspect

    adapt_inspect(inspect)


def _adapt_spawn(spawn: Any) -> None:
    prepare = spawn.get_preparation_data

    def get_preparation_data(name: str) -> dict[str, Any]:
        from agent_repl.kernel.workers import main_script

        return {**prepare(name), "init_main_from_path": main_script()}

    spawn.get_preparation_data = get_preparation_data
