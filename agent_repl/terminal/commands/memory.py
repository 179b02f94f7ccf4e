"""`/memory` and `agent-repl memory`."""

from argparse import Namespace

from agent_repl.agent import Agent
from agent_repl.agent.facts import Facts
from agent_repl.events import Notice
from agent_repl.memory.recall import local_time
from agent_repl.terminal.commands.arguments import Actions
from agent_repl.terminal.screen import Screen

WHICH = "its id, or words that only it has"


def run(agent: Agent, screen: Screen, words: list[str]) -> None:
    actions = Actions("memory", "List, edit and forget the facts that the model is given.")
    add = actions.add("list", _list, "those that hold in this project (the default)")
    add("--all", action="store_true", help="other projects' too")
    add = actions.add("add", _add, "keep a fact")
    add("text", nargs="+", metavar="TEXT")
    add("--everywhere", action="store_true", help="for every project")
    add = actions.add("edit", _edit, "reword a fact")
    add("fact", metavar="FACT", help=WHICH)
    add("text", nargs="*", metavar="TEXT", help="default: open $EDITOR")
    actions.add("forget", _forget, "drop a fact")("fact", nargs="+", metavar="FACT", help=WHICH)
    arguments = actions.parse(words)
    arguments.handler(agent.facts, screen, arguments)
    for event in agent.session.mailbox.collect():  # such as that a key in the text was stored
        if isinstance(event, Notice):
            screen.note(event.text)


def _list(facts: Facts, screen: Screen, arguments: Namespace) -> None:
    facts.index.refresh(thorough=True)
    listed = facts.listing(all_projects=arguments.all)
    for fact in listed:
        project = "this project" if fact.project == facts.index.project else fact.project
        source = "you" if fact.by == "user" else f"conversation {fact.conversation}"
        scope = f"everywhere · from {source} in {project}"
        scope = scope if fact.everywhere else f"{project} · from {source}"
        screen.say(fact.text)
        screen.note(f"  {fact.id} · {scope} · {local_time(fact.time)}")
    if not listed:
        screen.say("No facts yet. Ask the model to remember one, or use `memory add TEXT`.")


def _add(facts: Facts, screen: Screen, arguments: Namespace) -> None:
    facts.add(" ".join(arguments.text), everywhere=arguments.everywhere)
    screen.say(f"Remembered for {'every' if arguments.everywhere else 'this'} project.")


def _edit(facts: Facts, screen: Screen, arguments: Namespace) -> None:
    fact = facts.find(arguments.fact)
    text = " ".join(arguments.text) or screen.edit(fact.text + "\n", ".txt").strip()
    if text != fact.text:
        facts.edit(fact, text)
    screen.say("Changed." if text != fact.text else "Left as it was.")


def _forget(facts: Facts, screen: Screen, arguments: Namespace) -> None:
    fact = facts.find(" ".join(arguments.fact))
    facts.forget(fact)
    screen.say(f"Forgot: {fact.text}")
