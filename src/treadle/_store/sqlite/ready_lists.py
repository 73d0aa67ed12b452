"""Reading the ready lists: which there are, for `_store/fairness.py` to choose among, and the first jobs of one."""

from binascii import a2b_hex
from collections.abc import Iterator
from itertools import islice, takewhile
from typing import Any

import msgspec

from treadle._model.records import JSON, Claimed
from treadle._store.fairness import ReadyList, Survey
from treadle._store.protocol import BATCH
from treadle._store.sqlite.codec import CLAIMED, LISTED, as_list, next_name_sql, rotated_names
from treadle._store.sqlite.database import Transaction
from treadle._store.sqlite.prefetches import IS_OUTSIDE
from treadle._store.sqlite.tenants import Shares

IS_READY = "state = 'pending' AND worker IS NULL AND NOT waitlisted"
READY = f"treadle_jobs INDEXED BY treadle_ready WHERE {IS_READY} AND {IS_OUTSIDE}"
IN_ORDER = "ORDER BY priority DESC, run_at, seq"
NEXT_TENANT = next_name_sql("tenant", f"{READY} AND queue = ?")
_NEXT_QUEUE = next_name_sql("queue", READY)
_CLAIMS = "SELECT coalesce(sum(jobs), 0) FROM treadle_counts WHERE tenant = ? AND place = 'claimed' AND queue = ?"

# sqlite3 gives up the GIL for each column of each row, and a busy supervisor is slow to hand it back. So a page comes
# as one JSON text, which has the small, sound jobs that await their first attempt. The others are read as rows.
_FITS_JSON = f"""coalesce(meta, history, expires_at, progress) IS NULL AND format = '{JSON}' AND length(payload) < 2000
AND (failures, interruptions, crashes, prefetchable) = (0, 0, 0, 1) AND submitted IN (0, 1) AND id < x'' AND task < x''
AND typeof(retries) IN ('integer', 'null') AND timeout IS CAST(timeout AS INT) AND run_at BETWEEN {2**30} AND {2**40}"""
_TICKS = 2**22  # SQLite rounds the floats that it writes as JSON. A time in that range is a whole number of these.
_AS_JSON = f"""json_array(
    seq, -priority, submitted, CAST(limit_key AS TEXT), id, task, hex(payload), CAST(run_at * {_TICKS} AS INT), retries,
    timeout, CAST(batch_key AS TEXT)
)"""
_JOB = f"iif({_FITS_JSON}, {_AS_JSON}, seq)"
_ARRAY = "SELECT '[' || coalesce(group_concat(job), '') || ']' FROM"
_PAGE = f"""
{_ARRAY} (SELECT {_JOB} AS job FROM {READY} AND queue = ? AND tenant = ? {IN_ORDER} LIMIT ? OFFSET ?)
"""
_ALIKE = f"""{_ARRAY} (
    SELECT iif(
        (batch_key, task, submitted, retries, timeout, limit_key) IS (?, ?, ?, ?, ?, NULL) AND {_FITS_JSON},
        json_array(seq, id, hex(payload), CAST(run_at * {_TICKS} AS INT)), 'null'
    ) AS job FROM {READY} AND queue = ? AND tenant = ? AND priority = ? AND run_at >= ? ORDER BY run_at, seq LIMIT ?
)"""
_ROWS = f"{_ARRAY} (SELECT {_JOB} AS job FROM {LISTED} CROSS JOIN treadle_jobs ON seq = value)"
_JOBS = f"""
SELECT {CLAIMED}, seq, -priority, submitted, prefetchable, CAST(limit_key AS TEXT), CAST(batch_key AS TEXT)
FROM treadle_jobs WHERE seq IN {LISTED}
"""


class Candidate(msgspec.Struct, gc=False):
    """A job that a claim has read."""

    job: Claimed
    seq: int
    rank: int  # Its priority, negated so that the first job has the lowest.
    submitted: int
    prefetchable: bool
    limit_key: str | None
    batch_key: str | None
    is_plain: bool = False  # It may be prefetched, and has no attempt, progress, limit key or expiry.


Page = list[Candidate | int]  # An unreadable job comes as its row number.


def find_lists(
    tx: Transaction, survey: Survey, queues: tuple[str, ...] | None, paused: set[str], shares: Shares
) -> list[tuple[str, str]]:
    """Return the queue and the tenant of each list. None for `queues` is all of them."""
    if queues is None:
        names = rotated_names(tx, _NEXT_QUEUE, survey.after_queue)
    else:
        names = iter(sorted(set(queues), key=lambda queue: (queue <= survey.after_queue, queue)))
    lists: list[tuple[str, str]] = []
    pages = 0
    for queue in (name for name in names if name not in paused):
        tenants = rotated_names(tx, NEXT_TENANT, survey.after_tenant.get(queue, ""), queue)
        page = [(queue, name) for name in islice((name for name in tenants if shares[name].room != 0), survey.page)]
        lists += page
        pages += bool(page)
        if pages == survey.page or len(lists) >= BATCH:
            break
    return lists


def describe(tx: Transaction, lists: list[tuple[str, str]], shares: Shares) -> list[ReadyList]:
    of_queue = {queue: tx.value(_CLAIMS, "", queue) for queue in {queue for queue, _ in lists}}
    return [
        ReadyList(queue, name, shares[name].weight, tx.value(_CLAIMS, name, queue), of_queue[queue], shares[name].room)
        for queue, name in lists
    ]


def read(tx: Transaction, queue: str, tenant: str, size: int) -> Iterator[Page]:
    """Yield a list's jobs in growing pages. None may change meanwhile."""
    start = 0
    while True:  # An open cursor for each list would need the statement compiled anew.
        page = _decode(tx, queue, tenant, tx.value(_PAGE, queue, tenant, size, start))
        yield page
        if len(page) < size:
            return
        start, size = start + size, min(start + size, BATCH)


def read_alike(tx: Transaction, first: Candidate, most: int) -> tuple[list[int], list[Claimed]]:
    """Return the row numbers and the jobs that a list begins with, as far as they are plain and like this one."""
    job = first.job
    task, queue, tenant, retries, timeout = job.task, job.queue, job.tenant, job.retries, job.timeout
    start = queue, tenant, -first.rank, job.run_at  # This spares a second walk over the prefetched jobs before it.
    text = tx.value(_ALIKE, first.batch_key, task, first.submitted, retries, timeout, *start, most)
    found = list(takewhile(bool, msgspec.json.decode(text)))
    return [each[0] for each in found], [
        Claimed(id, task, queue, tenant, JSON, a2b_hex(data), None, None, due / _TICKS, None, retries, timeout, 0, 0, 0)
        for _, id, data, due in found
    ]


def read_rows(tx: Transaction, queue: str, tenant: str, rows: list[int]) -> Page:
    """Return these jobs of one queue and tenant, in that order."""
    return _decode(tx, queue, tenant, tx.value(_ROWS, as_list(rows)))


def _decode(tx: Transaction, queue: str, tenant: str, text: str) -> Page:
    page = msgspec.json.decode(text)
    others = read_whole(tx, [each for each in page if type(each) is int])
    return [others[each] if type(each) is int else _from_json(queue, tenant, each) for each in page]


def _from_json(queue: str, tenant: str, fields: list[Any]) -> Candidate:
    seq, rank, submitted, key, id, task, payload, ticks, retries, timeout, batch_key = fields
    payload, due = a2b_hex(payload), ticks / _TICKS
    job = Claimed(id, task, queue, tenant, JSON, payload, None, None, due, None, retries, timeout, 0, 0, 0)
    return Candidate(job, seq, rank, submitted, True, key, batch_key, key is None)


def read_whole(tx: Transaction, rows: list[int]) -> dict[int, Candidate | int]:
    found: dict[int, Candidate | int] = {}
    for row in tx.execute(_JOBS, as_list(rows)) if rows else ():
        try:
            found[row[-6]] = Candidate(msgspec.convert(row, Claimed), *row[-6:])
        except msgspec.ValidationError:
            found[row[-6]] = row[-6]
    return found
