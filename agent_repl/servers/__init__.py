"""Front ends for other programs: editors over ACP, and other agents over MCP."""
