"""Claims that are recorded once for a range of jobs.

A prefetched job stays pending, so a claim of plain jobs that have one `Category` and consecutive numbers leaves their
rows alone, and their settlement is the first write since their insert. They stay in the index of the ready lists, where
readers step over them. Any other change to a claimed job must `unpack` first, which moves the claims to the jobs' rows.
"""

from collections.abc import Iterable, Sequence
from itertools import chain, pairwise

from treadle._store.sqlite.codec import LISTED, NEXT_RANGE, as_list, as_tables
from treadle._store.sqlite.database import Transaction

MIN_RANGE = 16  # A shorter range costs more than writing each of its rows.
JOBS = "treadle_prefetches AS prefetch CROSS JOIN treadle_jobs ON seq BETWEEN first_seq AND last_seq"
IS_OUTSIDE = f"(SELECT first_seq > seq {NEXT_RANGE}) IS NOT 0"
_ADD = "INSERT INTO treadle_prefetches (first_seq, last_seq, worker, token) SELECT column1, column2, ?, ? FROM ({rows})"
_OF_TOKENS = f"SELECT first_seq, last_seq, worker, token FROM treadle_prefetches WHERE token IN {LISTED}"


def ranges(rows: Sequence[int]) -> list[range]:
    """Split row numbers, in their order, into runs of consecutive ones."""
    gaps = [(last, first) for last, first in pairwise(rows) if first != last + 1]
    bounds = [*rows[:1], *chain(*gaps), *rows[-1:]]
    return [range(first, last + 1) for first, last in zip(bounds[::2], bounds[1::2], strict=True)]


def add(tx: Transaction, claimed: Sequence[range], worker: str, token: str) -> None:
    for sql, values in as_tables(_ADD, 2, [seq for rows in claimed for seq in (rows[0], rows[-1])]):
        tx.execute(sql, worker, token, *values)


def remove(tx: Transaction, tokens: Iterable[str], settled: set[int]) -> None:
    for first, last, worker, token in tx.execute(_OF_TOKENS, as_list(tokens)).fetchall():
        if not settled.isdisjoint(rows := range(first, last + 1)):
            tx.execute("DELETE FROM treadle_prefetches WHERE last_seq = ?", last)
            add(tx, ranges([seq for seq in rows if seq not in settled]), worker, token)


def unpack(tx: Transaction) -> None:
    for claim in tx.execute("SELECT worker, token, first_seq, last_seq FROM treadle_prefetches").fetchall():
        tx.execute("UPDATE treadle_jobs SET worker = ?, token = ? WHERE seq BETWEEN ? AND ?", *claim)
        tx.execute("DELETE FROM treadle_prefetches WHERE last_seq = ?", claim[-1])
