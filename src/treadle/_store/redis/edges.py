"""Inserting jobs that have upstream jobs. No script gets more than a batch of ties, so any more are sent ahead."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from treadle._model.records import NewJob
from treadle._store.parts import parts_of
from treadle._store.protocol import BATCH
from treadle._store.redis import codec
from treadle._store.redis.scripts import Scripts, text
from treadle._store.upstream import missing_upstream
from treadle.errors import InvalidJob


class Ties(Struct):
    """A stretch of a job's upstream jobs, as tying.lua takes it."""

    id: str
    task: str
    tenant: str
    idempotency_key: str | None
    allow_failed: bool
    offset: int
    after: tuple[str, ...]
    fresh: dict[str, str]


def insert(scripts: Scripts, jobs: Sequence[NewJob]) -> list[str]:
    parts, needed = parts_of(jobs), {upstream for job in jobs for upstream in job.after}
    if len(parts) == 1 and sum(len(job.after) for job in jobs) <= BATCH:
        return _insert(scripts, jobs, needed, staged=False)
    try:
        for batch in _batches(_stretches(jobs)):
            _check(scripts.write("stage", batch))
        ids = [job_id for part in parts for job_id in _insert(scripts, part, needed, staged=True)]
    except InvalidJob:  # After any other failure, a sweep clears up.
        scripts.write("unstage", [job.id for job in jobs if job.after])
        raise
    if replaced := [job.id for job, job_id in zip(jobs, ids, strict=True) if job.after and job_id != job.id]:
        scripts.write("unstage", replaced)
    return ids


def _insert(scripts: Scripts, jobs: Sequence[NewJob], needed: set[str], staged: bool) -> list[str]:
    drafts = [codec.draft(job) for job in jobs]
    for job, draft in zip(jobs, drafts, strict=True):
        draft.needed = job.id in needed
        if job.after:
            draft.blocked, draft.allow_failed = len(job.after), job.allow_failed
            draft.after = None if staged else job.after
    substitutes = scripts.write("insert_dependents", drafts)
    _check(substitutes)
    return codec.ids(jobs, substitutes)


def _check(reply: object) -> None:
    if isinstance(reply, bytes):
        raise missing_upstream(text(reply))


def _stretches(jobs: Sequence[NewJob]) -> Iterator[Ties]:
    earlier: dict[str, str] = {}
    for job in jobs:
        for offset in range(0, len(job.after), BATCH):
            after = job.after[offset : offset + BATCH]
            fresh = {upstream: earlier[upstream] for upstream in after if upstream in earlier}
            yield Ties(job.id, job.task, job.tenant, job.idempotency_key, job.allow_failed, offset, after, fresh)
        earlier[job.id] = job.tenant


def _batches(stretches: Iterator[Ties]) -> Iterator[list[Ties]]:
    batch: list[Ties] = []
    size = 0
    for stretch in stretches:
        if size + len(stretch.after) > BATCH:
            yield batch
            batch, size = [], 0
        batch.append(stretch)
        size += len(stretch.after)
    yield batch
