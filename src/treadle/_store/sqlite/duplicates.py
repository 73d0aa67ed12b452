"""Which kept job stands for a new one."""

import os
from collections.abc import Sequence

from treadle._model.records import NewJob
from treadle._store.sqlite.database import Script, Statement

_KEPT = """
SELECT id FROM treadle_jobs WHERE id = ?
UNION ALL SELECT id FROM treadle_jobs WHERE idempotency_key = ? AND tenant = ? AND task = ?
UNION ALL SELECT id FROM treadle_jobs WHERE unique_key = ? AND tenant = ? AND task = ?
LIMIT 1
"""


def kept(job: NewJob) -> Statement:
    return _KEPT, (job.id, job.idempotency_key, job.tenant, job.task, job.unique_key, job.tenant, job.task)


def duplicates(jobs: Sequence[NewJob]) -> Script[dict[str, str]]:
    found = {}
    for job in jobs:
        for (job_id,) in (yield kept(job)):
            found[job.id] = job_id
    return found


def standing_for(jobs: Sequence[NewJob]) -> Script[list[str]]:
    """For jobs that have been inserted."""
    ids = []
    for job in jobs:
        if job.idempotency_key is None and job.unique_key is None:
            ids.append(job.id)
        else:
            [(job_id,)] = yield kept(job)
            ids.append(os.fsdecode(job_id))  # A caller's connection may be set to give text as bytes.
    return ids
