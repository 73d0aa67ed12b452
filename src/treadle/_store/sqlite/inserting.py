"""Inserting jobs, and finding the stored jobs that they duplicate (I1 to I7)."""

import os
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import attrgetter

from treadle._model.records import Accepted, NewJob, Topic
from treadle._store.errors import missing_upstream
from treadle._store.parts import runs_of
from treadle._store.sqlite import dependencies, waitlists
from treadle._store.sqlite.codec import LISTED, as_list, as_tables
from treadle._store.sqlite.database import Script, Statement, Transaction

_SHARED = attrgetter(*(field for field in NewJob.__struct_fields__ if field not in ("id", "payload")))
_INTO = """
INSERT INTO treadle_jobs (
    state, queue, tenant, task, priority, created_at, run_at, expires_at, holdable, retries, timeout,
    idempotency_key, unique_key, group_name, parent_id, limit_key, format, meta, submitted, id, payload
)
"""
# `WHERE true` tells the parser that the ON is not a join's.
_INSERT = f"{_INTO} SELECT {'?, ' * 19} column1, column2 FROM {{rows}} WHERE true ON CONFLICT DO NOTHING"
_INSERT_ONE = f"{_INTO} VALUES ({'?, ' * 19} ?, ?) ON CONFLICT DO NOTHING"  # This avoids SELECT's temporary table.
_NEWEST = "SELECT id FROM treadle_jobs ORDER BY seq DESC LIMIT ?"
_FIND_STORED = """
SELECT id FROM treadle_jobs WHERE id = ?
UNION ALL SELECT id FROM treadle_jobs WHERE idempotency_key = ? AND tenant = ? AND task = ?
UNION ALL SELECT id FROM treadle_jobs WHERE unique_key = ? AND tenant = ? AND task = ?
LIMIT 1
"""
_MISSING_UPSTREAM = """
SELECT key FROM json_each(?) AS upstream
WHERE NOT EXISTS (SELECT 1 FROM treadle_jobs WHERE id = upstream.value AND +tenant = ?) LIMIT 1
"""
_WAIT = "INSERT INTO treadle_waits SELECT seq, ?, ?, NULL FROM treadle_jobs WHERE id = ?"
_EDGES = """
INSERT INTO treadle_edges SELECT job.seq, upstream.key, upstream.value
FROM treadle_jobs AS job CROSS JOIN json_each(?) AS upstream WHERE job.id = ?
"""
_FLAG_BOTH_ENDS = f"UPDATE treadle_jobs SET tied = 1 WHERE NOT tied AND id IN {LISTED}"


def insert(tx: Transaction, jobs: Sequence[NewJob], *, submitted: bool = False) -> Accepted:
    tx.topics.add(Topic.JOBS)
    dependents = tx.run(check_dependents(jobs)) if any(job.after for job in jobs) else []
    answer = Accepted([], [])
    for run in runs_of(jobs):
        accepted = _insert_run(tx, run, submitted)
        answer.ids.extend(accepted.ids)
        answer.added.extend(accepted.added)
    for sql, parameters in waiting_statements(jobs, dependents):
        tx.execute(sql, *parameters)
    if dependents:
        dependencies.process_events(tx)
    return answer


def _insert_run(tx: Transaction, jobs: Sequence[NewJob], submitted: bool) -> Accepted:
    inserted = 0
    for sql, parameters in statements(jobs, tx.now, submitted):
        inserted += tx.execute(sql, *parameters).rowcount
    if inserted == len(jobs):
        return Accepted([job.id for job in jobs], [True] * inserted)
    ids = tx.run(stored_ids(jobs))
    new = {job_id: True for (job_id,) in tx.execute(_NEWEST, inserted)}
    return Accepted(ids, [new.pop(job_id, False) for job_id in ids])


def duplicates(tx: Transaction, jobs: Sequence[NewJob]) -> dict[str, str]:
    return {job.id: found for job in jobs for (found,) in tx.execute(_FIND_STORED, *_identity(job))}


def check_dependents(jobs: Sequence[NewJob]) -> Script[list[NewJob]]:
    """Check and return the new jobs that have `after`. It writes nothing, since a caller may commit after an error."""
    dependents = []
    earlier: dict[str, str] = {}  # The tenant of each earlier job of the batch.
    for job in jobs:
        if job.after and job.id not in earlier and not (yield _FIND_STORED, _identity(job)):
            external = [upstream for upstream in job.after if earlier.get(upstream) != job.tenant]
            if missing := (yield _MISSING_UPSTREAM, (as_list(external), job.tenant)):
                raise missing_upstream(external[missing[0][0]])
            dependents.append(job)
        earlier.setdefault(job.id, job.tenant)
    return dependents


def stored_ids(jobs: Sequence[NewJob]) -> Script[list[str]]:
    """Once the jobs have been inserted, return each one's id, or that of the job that it duplicates."""
    ids = []
    for job in jobs:
        if job.idempotency_key is None and job.unique_key is None:
            ids.append(job.id)
        else:
            [(job_id,)] = yield _FIND_STORED, _identity(job)
            ids.append(os.fsdecode(job_id))  # A caller's connection may be set to give text as bytes.
    return ids


def statements(jobs: Sequence[NewJob], now: float, submitted: bool = False) -> Iterator[Statement]:
    """Yield the inserts. Neighbouring jobs that differ only in id and payload share a statement."""
    for alike in [jobs] if len(jobs) == 1 else (list(run) for _, run in groupby(jobs, _SHARED)):
        shared = *_shared_columns(alike[0], now), int(submitted)
        if len(alike) == 1:
            yield _INSERT_ONE, (*shared, alike[0].id, alike[0].payload)
            continue
        values: list[object] = []
        for job in alike:
            values += job.id, job.payload
        for sql, rows in as_tables(_INSERT, 2, values):
            yield sql, (*shared, *rows)


def waiting_statements(jobs: Sequence[NewJob], dependents: Sequence[NewJob]) -> Iterator[Statement]:
    """Yield the statements that put inserted jobs on their waitlists (L4) and store their edges."""
    if keyed := [job.id for job in jobs if job.limit_key is not None]:
        yield waitlists.ADD_NEW_JOBS, [as_list(keyed)]
    for job in dependents:
        yield _WAIT, (int(job.allow_failed), len(job.after), job.id)
        yield _EDGES, (as_list(job.after), job.id)
        yield _FLAG_BOTH_ENDS, [as_list((job.id, *job.after))]


def _identity(job: NewJob) -> tuple[object, ...]:
    return job.id, job.idempotency_key, job.tenant, job.task, job.unique_key, job.tenant, job.task


def _shared_columns(job: NewJob, now: float) -> tuple[object, ...]:
    run_at = max(now + job.delay, job.at or 0)
    return (
        "blocked" if job.after else "scheduled" if run_at > now else "pending",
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
        job.limit_key,
        job.format,
        job.meta,
    )
