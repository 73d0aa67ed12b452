"""Creating and upgrading the tables. Migrations are numbered files, and only go forward."""

import sqlite3
from collections.abc import Iterator
from pathlib import Path

from treadle._store.sqlite.connection import Connection

MIGRATIONS = sorted(Path(__file__).with_name("migrations").glob("*.sql"))


def stored_format(db: Connection) -> int:
    """The number of the last migration applied: 0 for a new store."""
    if not db.value("SELECT 1 FROM sqlite_master WHERE name = 'treadle_meta'"):
        return 0
    return int(db.value("SELECT format FROM treadle_meta"))


def upgrade(db: Connection) -> tuple[int, int]:
    """Apply what is missing. Called with the write lock, so the loser of a race finds nothing to do."""
    before = stored_format(db)
    for number, migration in enumerate(MIGRATIONS[before:], before + 1):
        for statement in _statements(migration.read_text()):
            db.execute(statement)
        db.execute("UPDATE treadle_meta SET format = ?", number)
    return before, stored_format(db)


def _statements(script: str) -> Iterator[str]:
    # `executescript` would commit first.
    statement = ""
    for line in script.splitlines(keepends=True):
        statement += line
        if sqlite3.complete_statement(statement):
            yield statement
            statement = ""
