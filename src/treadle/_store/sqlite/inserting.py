"""New jobs."""

from collections.abc import Sequence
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
_STANDS_FOR = """
SELECT id FROM treadle_jobs WHERE id = ?1
UNION ALL SELECT id FROM treadle_jobs WHERE idempotency_key = ?2 AND tenant = ?4 AND task = ?5
UNION ALL SELECT id FROM treadle_jobs WHERE unique_key = ?3 AND tenant = ?4 AND task = ?5
"""


def insert(tx: Transaction, jobs: Sequence[NewJob]) -> list[str]:
    tx.topics.add(Topic.JOBS)
    if len(jobs) == 1:
        return _insert_alike(tx, jobs)
    return [job_id for _, alike in groupby(jobs, _SHARED) for job_id in _insert_alike(tx, list(alike))]


def _insert_alike(tx: Transaction, jobs: Sequence[NewJob]) -> list[str]:
    shared = _shared_columns(jobs[0], tx.now)
    values: list[object] = []
    for job in jobs:
        values += job.id, job.payload
    inserted = 0
    for sql, rows in as_tables(_INSERT, 2, values):
        inserted += tx.execute(sql, *shared, *rows).rowcount
    if inserted == len(jobs):
        return [job.id for job in jobs]
    return [tx.value(_STANDS_FOR, job.id, job.idempotency_key, job.unique_key, job.tenant, job.task) for job in jobs]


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
