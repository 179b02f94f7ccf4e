"""Offers to hand a key to code, once a log-in has failed that the gate cannot complete."""

from agent_repl.gate.allowed import AllowedHosts
from agent_repl.gate.reports import Reports
from agent_repl.keys import Key, Keys, handing


def offer_to_hand(
    keys: Keys, allowed: AllowedHosts, reports: Reports, candidates: list[Key], why: str
) -> None:
    with reports.deciding(), allowed.asking:
        if note := handing.offer_to_hand(keys, allowed.ask, candidates, why):
            reports.note(note)
