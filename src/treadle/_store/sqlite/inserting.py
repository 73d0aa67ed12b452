"""New jobs."""

from collections.abc import Sequence

from treadle._store.records import NewJob, Topic
from treadle._store.sqlite.database import Transaction

_INSERT = """
INSERT INTO treadle_jobs (
    id, state, queue, tenant, task, priority, created_at, run_at, expires_at, holdable,
    retries, timeout, idempotency_key, unique_key, group_name, parent_id, format, meta, payload
) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING
"""
_STANDS_FOR = """
SELECT id FROM treadle_jobs WHERE id = ?1
UNION ALL SELECT id FROM treadle_jobs WHERE idempotency_key = ?2 AND tenant = ?4 AND task = ?5
UNION ALL SELECT id FROM treadle_jobs WHERE unique_key = ?3 AND tenant = ?4 AND task = ?5
"""


def insert(tx: Transaction, jobs: Sequence[NewJob]) -> list[str]:
    tx.topics.add(Topic.JOBS)
    return [
        job.id
        if tx.execute(_INSERT, *_row(job, tx.now)).rowcount
        else tx.value(_STANDS_FOR, job.id, job.idempotency_key, job.unique_key, job.tenant, job.task)
        for job in jobs
    ]


def _row(job: NewJob, now: float) -> tuple[object, ...]:
    run_at = max(now + job.delay, job.at or 0)
    return (
        job.id,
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
        job.payload,
    )
