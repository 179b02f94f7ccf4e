"""The loop, the wiring of the parts, and all that acts on a whole conversation."""

from agent_repl.agent.agent import Agent, Events, run_agent

__all__ = ["Agent", "Events", "run_agent"]
