"""Talks to models: providers, the two wire formats, errors, cost, and fitting the window."""
