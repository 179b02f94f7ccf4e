"""Lets the rest of the package read what format 1 recorded (`memory/skills-format-1.md`).

`upgrade` gives each entry a form as it is indexed, with the origin that `cells` infers from the
transcript. The transcript itself is never rewritten.
"""
