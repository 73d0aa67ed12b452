"""Claims that are recorded once for a range of jobs.

A prefetched job stays pending, so a claim of plain jobs that have one `Category` and consecutive numbers leaves their
rows alone, and their settlement is the first write since their insert. They stay in the index of the ready lists, where
readers step over them. Any other change to a claimed job must `unpack` first, which moves the claims to the jobs' rows.
"""

from collections.abc import Container, Iterable, Sequence
from itertools import chain, pairwise

from treadle._store.protocol import BATCH
from treadle._store.sqlite.codec import LISTED, NEXT_RANGE, as_list, as_tables, claim_column
from treadle._store.sqlite.database import Transaction

Owner = tuple[str, str, bool]  # The worker, the token, and whether the claims are lent.

MIN_RANGE = 16  # A shorter range costs more than writing each of its rows.
MAX_JOBS = 3 * BATCH  # Every claim steps over the jobs of all workers' ranges, so no range is added beyond this many.

# A job that someone has edited by hand, or that has the number of one that they deleted, may not be pending.
_STILL_PENDING = "+state = 'pending'"
JOBS = f"""treadle_prefetches AS prefetch
CROSS JOIN treadle_jobs ON seq BETWEEN first_seq AND last_seq AND {_STILL_PENDING}"""
IS_OUTSIDE = f"(SELECT first_seq > seq {NEXT_RANGE}) IS NOT 0"
_ADD = """
INSERT INTO treadle_prefetches (first_seq, last_seq, worker, token, lent) SELECT column1, column2, ?, ?, ? FROM ({rows})
"""
_DELETE = "DELETE FROM treadle_prefetches WHERE last_seq = ?"
_OF_TOKENS = f"SELECT worker, token, lent, first_seq, last_seq FROM treadle_prefetches WHERE token IN {LISTED}"
_TOKENS = f"SELECT DISTINCT {claim_column('token')} FROM treadle_jobs WHERE seq IN {LISTED}"
_UNPACK = f"UPDATE treadle_jobs SET worker = ?, token = ?, lent = ? WHERE seq BETWEEN ? AND ? AND {_STILL_PENDING}"


def as_ranges(rows: Sequence[int]) -> list[range]:
    """Split row numbers, in their order, into runs of consecutive ones."""
    gaps = [(last, first) for last, first in pairwise(rows) if first != last + 1]
    bounds = [*rows[:1], *chain(*gaps), *rows[-1:]]
    return [range(first, last + 1) for first, last in zip(bounds[::2], bounds[1::2], strict=True)]


def claim(tx: Transaction, alike: Iterable[Sequence[int]], owner: Owner) -> list[range]:
    """Claim the ranges that are worth it among lists of alike jobs, and return them."""
    ranges = [each for rows in alike if len(rows) >= MIN_RANGE for each in as_ranges(rows) if len(each) >= MIN_RANGE]
    if not ranges or tx.value("SELECT total(last_seq - first_seq + 1) FROM treadle_prefetches") >= MAX_JOBS:
        return []
    _add(tx, ranges, owner)
    return ranges


def shrink(tx: Transaction, tokens: Iterable[str], unsettled: Container[int]) -> None:
    """Leave only these jobs in the ranges that have these tokens."""
    for *owner, first, last in tx.execute(_OF_TOKENS, as_list(tokens)).fetchall():
        if len(left := [seq for seq in range(first, last + 1) if seq in unsettled]) <= last - first:
            tx.execute(_DELETE, last)
            _add(tx, as_ranges(left), owner)


def unpack(tx: Transaction, tokens: Iterable[str]) -> None:
    for *owner, first, last in tx.execute(_OF_TOKENS, as_list(set(tokens))).fetchall():
        tx.execute(_UNPACK, *owner, first, last)
        tx.execute(_DELETE, last)


def unpack_jobs(tx: Transaction, rows: Sequence[int]) -> None:
    unpack(tx, [token for (token,) in tx.execute(_TOKENS, as_list(rows)) if isinstance(token, str)])


def _add(tx: Transaction, ranges: Sequence[range], owner: Sequence[object]) -> None:
    for sql, values in as_tables(_ADD, 2, [seq for rows in ranges for seq in (rows[0], rows[-1])]):
        tx.execute(sql, *owner, *values)
