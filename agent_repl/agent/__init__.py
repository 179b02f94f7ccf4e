"""The loop, the wiring of the parts, and all that acts on a whole conversation."""

from agent_repl.agent.agent import Agent, run_agent
from agent_repl.agent.runner import Events

__all__ = ["Agent", "Events", "run_agent"]
