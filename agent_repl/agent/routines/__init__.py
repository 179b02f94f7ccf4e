"""Routines: cells that run at set times, with no model."""
