"""Reads what format 1 recorded (`memory/skills-format-1.md`). Nothing here writes it.

What comes back goes into the ledger like anything else, so its next change is in format 2.
"""
