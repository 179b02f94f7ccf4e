"""`/model`, `/effort`, `/cost` and `/compact`."""

from agent_repl.agent import Agent
from agent_repl.events import Usage
from agent_repl.model.spending import money
from agent_repl.providers import EFFORTS, LOCAL_MODEL, PROVIDERS
from agent_repl.terminal.commands.arguments import CommandParser
from agent_repl.terminal.screen import Screen

MODELS_SHOWN = 8


def choose(agent: Agent, screen: Screen, words: list[str]) -> None:
    parser = CommandParser(prog="/model", description="List models, or switch to one.")
    parser.add_argument("name", nargs="?", metavar="PROVIDER:ID")
    if name := parser.parse_args(words).name:
        screen.play(agent.switch_model(name), agent.cancel)
    else:
        _list_models(agent, screen)


def set_effort(agent: Agent, screen: Screen, words: list[str]) -> None:
    parser = CommandParser(prog="/effort", description="Show or change how hard the model thinks.")
    parser.add_argument("level", nargs="?", choices=(*EFFORTS, "default"))
    if level := parser.parse_args(words).level:
        agent.change_settings(effort=None if level == "default" else level)
    screen.say(f"The effort is {agent.settings.effort or 'the default of the model'}.")


def show_cost(agent: Agent, screen: Screen, words: list[str]) -> None:
    CommandParser(prog="/cost", description="Show tokens and money spent.").parse_args(words)
    status = agent.session.model.status(agent.session.transcript)
    rows = [["Last turn", *_figures(status.turn)], ["Conversation", *_figures(status.total)]]
    screen.table(["", "Input", "Of that, cached", "Output", "Cost"], rows)
    if status.window_share is None:
        screen.note("The size of the window is unknown. --context-window sets it.")
    else:
        screen.note(
            f"{status.window_share:.0%} of the window of {status.window:,} tokens is in use."
        )


def compact(agent: Agent, screen: Screen, words: list[str]) -> None:
    CommandParser(prog="/compact", description="Summarise older turns.").parse_args(words)
    screen.play(agent.compact(), agent.cancel)


def _list_models(agent: Agent, screen: Screen) -> None:
    model = agent.session.model
    screen.say(model.advice() or f"Using {model.describe()}.")
    offers = model.offers()
    rows = [
        [endpoint.origin, _some(sorted(models, key=endpoint.model.__ne__))]
        for endpoint, models in offers
    ]
    ready = {endpoint.origin for endpoint, _models in offers}
    rows += [
        [name, f"{provider.model} (needs {(*provider.key_variables, 'its credentials')[0]})"]
        for name, provider in PROVIDERS.items()
        if provider.hosted and name not in ready
    ]
    rows.append(["local", f"{LOCAL_MODEL}, another Hugging Face name, or a .gguf file"])
    screen.table(["Provider", "Models"], rows)
    screen.note("Switch with /model PROVIDER:ID. Tab completes the names.")


def _some(models: list[str]) -> str:
    more = f" and {len(models) - MODELS_SHOWN} more" if len(models) > MODELS_SHOWN else ""
    return ", ".join(models[:MODELS_SHOWN]) + more


def _figures(usage: Usage) -> list[str]:
    counts = (usage.input_tokens, usage.cached_tokens, usage.output_tokens)
    return [*(f"{count:,}" for count in counts), money(usage.cost)]
