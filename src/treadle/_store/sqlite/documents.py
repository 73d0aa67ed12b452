"""Documents, which hold schedules, API keys and overrides of limits (K1 to K5)."""

from collections.abc import Sequence
from operator import attrgetter

from treadle._model.records import Document, Kind, Swap, Topic
from treadle._store.sqlite.codec import LISTED, as_list
from treadle._store.sqlite.database import Transaction
from treadle._store.sqlite.inserting import insert
from treadle._store.sqlite.waitlists import recheck_all

_ALL = "SELECT name, CAST(value AS BLOB), due_at FROM treadle_documents WHERE kind = ?"
_VALUE = "SELECT CAST(value AS BLOB) FROM treadle_documents WHERE kind = ? AND name = ?"
_WRITE = """
INSERT INTO treadle_documents (kind, name, due_at, value) VALUES (?, ?, ?, ?)
ON CONFLICT (kind, name) DO UPDATE SET due_at = excluded.due_at, value = excluded.value
"""
_SOONEST = f"{_ALL} AND due_at < 9e999 ORDER BY due_at LIMIT ?"


def read(tx: Transaction, kind: Kind, names: Sequence[str] | None = None) -> list[Document]:
    if names is None:
        found = tx.execute(_ALL, str(kind))
    else:
        found = tx.execute(f"{_ALL} AND name IN {LISTED}", str(kind), as_list(names))
    return sorted((Document(*row) for row in found), key=attrgetter("name"))


def soonest(tx: Transaction, kind: Kind, limit: int) -> list[Document]:
    return [Document(*row) for row in tx.execute(_SOONEST, str(kind), limit)]


def swap(tx: Transaction, kind: Kind, swaps: Sequence[Swap]) -> list[bool]:
    made = [_swap_one(tx, kind, change) for change in swaps]
    if kind is Kind.LIMIT:
        recheck_all(tx)
    return made


def _swap_one(tx: Transaction, kind: Kind, change: Swap) -> bool:
    which = str(kind), change.name
    if tx.value(_VALUE, *which) != change.old:
        return False
    if change.new is None:
        tx.execute("DELETE FROM treadle_documents WHERE kind = ? AND name = ?", *which)
    else:
        tx.execute(_WRITE, *which, change.due_at, change.new)
    if change.job:
        insert(tx, [change.job])
    elif kind is Kind.SCHEDULE:
        tx.topics.add(Topic.SCHEDULES)
    return True
