"""Sub-agents: conversations that a cell starts, and that end by returning a value to it."""
