"""Gives an export the statements that make an object which format 1 recorded."""

from __future__ import annotations

import copy
from types import FunctionType
from typing import TYPE_CHECKING, Any

from agent_repl.kernel.skills import imports, state
from agent_repl.kernel.skills.address import Address
from agent_repl.kernel.skills.format1.nodes import Decoder, database_name

if TYPE_CHECKING:
    from agent_repl.kernel.skills.format1.nodes import Graph, Node
    from agent_repl.kernel.skills.format1.recipes import Steps
    from agent_repl.kernel.skills.places import Entry, Made

INNER_CODE = "next(it for it in {}.co_consts if getattr(it, 'co_name', '') == {!r})"


def steps_for(made: Made, entry: Entry, graph: Graph) -> tuple[Steps, str, str, float]:
    """Also return their scope, the path to the object once they have run, and their time."""
    decoder = Decoder(graph, entry)
    node = _find(entry["value"], made.address.removeprefix(entry["address"])) or entry["value"]
    if recipe := node.get("class") or node.get("made"):
        steps = [(text, lazy, decoder.decode(inputs)) for text, lazy, inputs in recipe["steps"]]
        scope = Address(entry["needs"][recipe["scope"]["part"]]).scope
        return steps, scope, recipe["result"], recipe["time"] or entry["time"]
    name = f"_{type(made.value).__name__.lower()}_{made.address.name[1:]}"
    lines, inputs = _construction(name, made.value, node, decoder)
    return [(line, False, inputs) for line in lines], made.address.scope, name, 0


def stand_in(value: Any, *, holds_code: bool) -> Any:
    """For a global that a decorator may add to. The export gives it its real contents later."""
    if type(value) not in (list, dict, set):
        return value
    return type(value)() if holds_code else copy.copy(value)


def class_data(made: Made) -> dict[str, Any]:
    """Format 1 does not tell which of a class's attributes its statement gave."""
    found = state.whole_state(made).items() if made.kind == "class" else ()
    return {name: it for name, it in found if not (callable(it) or hasattr(it, "__get__"))}


def _construction(
    name: str, value: Any, node: Node, decoder: Decoder
) -> tuple[list[str], dict[str, Any]]:
    if "inner" in node:
        outermost, *inner = node["inner"][1].split(".<locals>.")
        code = "outer_.__code__"
        for part in inner:
            code = INNER_CODE.format(code, part)
        outer = imports.imported(node["inner"][0], outermost)
        lines = [f"{name} = function_({code}, vars(module_), closure=cells_)"]
        fields = {it: getattr(value, f"__{it}__") for it in state.FUNCTION_FIELDS}
        lines += [f"{name}.__{field}__ = {field}_" for field, it in fields.items() if it]
        inputs = {"function_": FunctionType, "outer_": outer, "cells_": value.__closure__}
        inputs["module_"] = imports.imported(node["inner"][0], "")
        return lines, inputs | {f"{field}_": it for field, it in fields.items()}
    if "options" in node:
        target = database_name(node["call"][1], node["options"])
        line = f"{name} = connect({target!r}, uri=True, isolation_level={value.isolation_level!r})"
        return [line], {"connect": imports.imported("sqlite3", "connect")}
    if "call" not in node:
        return [f"{name} = {type(value).__name__}()"], {}
    maker, *arguments = map(decoder.decode, node["call"])
    lines, inputs = [f"{name} = make_(*arguments_)"], {"make_": maker, "arguments_": arguments}
    if "state" in node:
        inputs["state_"] = decoder.decode(node["state"])
        has_setter = hasattr(value, "__setstate__")
        lines.append(
            f"{name}.__setstate__(state_)" if has_setter else f"{name}.__dict__.update(state_)"
        )
    return lines, inputs


def _find(root: Any, place: str) -> Node | None:
    pending = [root]
    for part in pending:
        if isinstance(part, dict) and part.get("place") == place:
            return part
        pending += part.values() if type(part) is dict else part if type(part) is list else ()
    return None
