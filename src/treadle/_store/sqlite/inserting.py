"""New jobs."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import attrgetter

from treadle._store.records import NewJob, Topic
from treadle._store.sqlite.database import Transaction
from treadle._store.sqlite.rows import as_tables

_SHARED = attrgetter(*(field for field in NewJob.__struct_fields__ if field not in ("id", "payload")))
# `WHERE true` tells the parser that the ON is not a join's.
_INSERT = """
INSERT INTO treadle_jobs (
    state, queue, tenant, task, priority, created_at, run_at, expires_at, holdable,
    retries, timeout, idempotency_key, unique_key, group_name, parent_id, format, meta, id, payload
)
SELECT ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, column1, column2 FROM {rows} WHERE true
ON CONFLICT DO NOTHING
"""
STANDS_FOR = """
SELECT id FROM treadle_jobs WHERE id = ?
UNION ALL SELECT id FROM treadle_jobs WHERE idempotency_key = ? AND tenant = ? AND task = ?
UNION ALL SELECT id FROM treadle_jobs WHERE unique_key = ? AND tenant = ? AND task = ?
LIMIT 1
"""


def insert(tx: Transaction, jobs: Sequence[NewJob]) -> list[str]:
    tx.topics.add(Topic.JOBS)
    inserted = 0
    for sql, parameters in statements(jobs, tx.now):
        inserted += tx.execute(sql, *parameters).rowcount
    if inserted == len(jobs):
        return [job.id for job in jobs]
    return [tx.value(STANDS_FOR, *keys) if (keys := lookup(job)) else job.id for job in jobs]


def statements(jobs: Sequence[NewJob], now: float) -> Iterator[tuple[str, Sequence[object]]]:
    """Neighbours that differ only in id and payload share a statement."""
    for alike in [jobs] if len(jobs) == 1 else (list(run) for _, run in groupby(jobs, _SHARED)):
        shared = _shared_columns(alike[0], now)
        values: list[object] = []
        for job in alike:
            values += job.id, job.payload
        for sql, rows in as_tables(_INSERT, 2, values):
            yield sql, (*shared, *rows)


def lookup(job: NewJob) -> tuple[object, ...] | None:
    """The parameters of `STANDS_FOR`, or None if the job has no key and so stands for itself."""
    if job.idempotency_key is None and job.unique_key is None:
        return None
    return job.id, job.idempotency_key, job.tenant, job.task, job.unique_key, job.tenant, job.task


def _shared_columns(job: NewJob, now: float) -> tuple[object, ...]:
    run_at = max(now + job.delay, job.at or 0)
    return (
        "scheduled" if run_at > now else "pending",
        job.queue,
        job.tenant,
        job.task,
        job.priority,
        now,
        run_at,
        job.expires_at if job.expires_in is None else now + job.expires_in,
        int(job.holdable),
        job.retries,
        job.timeout,
        job.idempotency_key,
        job.unique_key,
        job.group,
        job.parent_id,
        job.format,
        job.meta,
    )
