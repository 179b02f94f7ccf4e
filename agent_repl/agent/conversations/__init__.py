"""Conversations as the user manages them: listed, exported and deleted."""
