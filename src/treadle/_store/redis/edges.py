"""Inserting jobs that have upstream jobs. A script takes at most a batch of edges, so more are staged beforehand."""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct

from treadle._model.records import NewJob
from treadle._store.parts import parts_of
from treadle._store.protocol import BATCH
from treadle._store.redis import codec
from treadle._store.redis.scripts import Scripts, text
from treadle._store.upstream import missing_upstream
from treadle.errors import InvalidJob


class Edges(Struct):
    """The edges to a slice of one job's upstream jobs, as edges.lua takes them."""

    id: str
    task: str
    tenant: str
    idempotency_key: str | None
    allow_failed: bool
    offset: int
    after: tuple[str, ...]
    earlier: dict[str, str]  # The tenant of each job of `after` that is inserted earlier in the same call.


def insert(scripts: Scripts, jobs: Sequence[NewJob]) -> list[str]:
    parts, needed = parts_of(jobs), {upstream for job in jobs for upstream in job.after}
    if len(parts) == 1 and sum(len(job.after) for job in jobs) <= BATCH:
        return _insert(scripts, jobs, needed, staged=False)
    try:
        for batch in _batches(_slices(jobs)):
            _write(scripts, "stage", batch)
        ids = [job_id for part in parts for job_id in _insert(scripts, part, needed, staged=True)]
    except InvalidJob:  # After any other failure, a later sweep drops the staged edges.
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
    return codec.ids(jobs, _write(scripts, "insert_dependents", drafts))


def _write(scripts: Scripts, name: str, request: object) -> Any:
    if isinstance(reply := scripts.write(name, request), bytes):  # It is the id of an upstream job that is missing.
        raise missing_upstream(text(reply))
    return reply


def _slices(jobs: Sequence[NewJob]) -> Iterator[Edges]:
    earlier: dict[str, str] = {}
    for job in jobs:
        for offset in range(0, len(job.after), BATCH):
            after = job.after[offset : offset + BATCH]
            in_batch = {upstream: earlier[upstream] for upstream in after if upstream in earlier}
            yield Edges(job.id, job.task, job.tenant, job.idempotency_key, job.allow_failed, offset, after, in_batch)
        earlier[job.id] = job.tenant


def _batches(slices: Iterator[Edges]) -> Iterator[list[Edges]]:
    batch: list[Edges] = []
    size = 0
    for edges in slices:
        if size + len(edges.after) > BATCH:
            yield batch
            batch, size = [], 0
        batch.append(edges)
        size += len(edges.after)
    yield batch
