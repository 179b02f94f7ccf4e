"""The table in which an index keeps the transcripts' facts, and which of them hold."""

from typing import TYPE_CHECKING

from agent_repl.events import FactChanged
from agent_repl.memory.format import Conversation

if TYPE_CHECKING:
    from sqlite3 import Connection

SCHEMA = """
CREATE TABLE IF NOT EXISTS facts (
    conversation TEXT, folder TEXT, inherited INT, id TEXT, text TEXT, everywhere INT,
    replaces TEXT, by TEXT, time REAL
);
CREATE INDEX IF NOT EXISTS facts_replaced ON facts (replaces);
"""
# Oldest first. A fork has copies, and `min` picks the row of the conversation that made the fact.
IN_FORCE = """SELECT id, text, everywhere, folder, conversation, by, time, min(inherited) FROM facts
    WHERE text != '' AND (:all_projects OR everywhere OR folder = :project) AND NOT EXISTS (
        SELECT 1 FROM facts later WHERE later.replaces = facts.id
        AND (later.everywhere OR later.folder = iif(
            facts.everywhere, iif(:all_projects, NULL, :project), facts.folder
        ))
    ) GROUP BY id ORDER BY time"""
REPLACED_BY = """WITH RECURSIVE older (id) AS (
    SELECT :fact UNION SELECT replaces FROM facts JOIN older USING (id) WHERE replaces != ''
) SELECT id FROM older WHERE id != :fact"""


def add_fact(
    database: "Connection", header: Conversation, it: FactChanged, *, inherited: bool
) -> None:
    place = header.id, header.folder, inherited
    row = *place, it.id, it.text, it.everywhere, it.replaces, it.by, it.time
    database.execute("INSERT INTO facts VALUES (?,?,?,?,?,?,?,?,?)", row)
