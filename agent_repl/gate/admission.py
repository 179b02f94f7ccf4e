"""Decides where a program's connect() leads, and whether the user is asked about it."""

from agent_repl.gate.allowed import AllowedHosts, not_allowed, rule
from agent_repl.gate.publishing import is_taken
from agent_repl.gate.reports import Refusal, Reports, Unreachable, nothing_listens
from agent_repl.hosts import LOOPBACK_NAMES, Host

# Chromium goes to these by itself, even with its background requests switched off.
BROWSERS_OWN = """
    accounts.google.com clients2.google.com *.clients.google.com mtalk.google.com *.gvt1.com
    update.googleapis.com content-autofill.googleapis.com optimizationguide-pa.googleapis.com
    safebrowsing.googleapis.com clientservices.googleapis.com passwordsleakcheck-pa.googleapis.com
"""
SIGN_IN = "accounts.google.com"  # the one that a page may need too


def destination_of(
    asked: Host, allowed: AllowedHosts, reports: Reports, *, is_browser: bool
) -> Host:
    """Raise `Refusal` where it is not allowed, and a question would only be in the way."""
    if (port := asked.port) is None:
        raise Unreachable(f"The connection to {asked} names no port.")
    is_own = is_browser and any(rule(text).covers(asked) for text in BROWSERS_OWN.split())
    if is_own and not allowed.covers(asked):
        if asked.name == SIGN_IN:
            advice = not_allowed(Host(SIGN_IN))
            reports.note_once(f"This matters only if a page signs in with Google. {advice}")
        raise Refusal
    if asked.name not in LOOPBACK_NAMES:
        return asked
    # The sandbox resolves `localhost` to 127.0.0.1, but a server may have ::1 alone.
    taken = next((name for name in LOOPBACK_NAMES[:2] if is_taken(name, port)), None)
    first = "localhost" if "::1" in (taken, asked.name) else asked.name
    names = dict.fromkeys([first, "localhost", *LOOPBACK_NAMES])
    destination = allowed.choose([Host(name, port) for name in names])
    if not (taken or allowed.covers(destination)):  # code may be waiting for a server of its own
        reports.note(nothing_listens(port))
        raise Unreachable(not_allowed(destination))
    return destination
