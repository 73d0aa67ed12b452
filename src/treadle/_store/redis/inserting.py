"""Inserting jobs (I1 to I7). A script takes at most a batch of edges, so any more are staged beforehand."""

from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import Any

from msgspec import Struct

from treadle._model.records import NewJob
from treadle._store.errors import missing_upstream
from treadle._store.parts import cut, parts_of
from treadle._store.protocol import BATCH
from treadle._store.redis import codec
from treadle._store.redis.database import Database, text
from treadle.errors import InvalidJob

_upstream = attrgetter("after")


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


def insert(db: Database, jobs: Sequence[NewJob]) -> list[str]:
    if any(map(_upstream, jobs)):
        return _insert_dependents(db, jobs)
    ids = []
    for part in parts_of(jobs):
        ids += codec.ids(part, db.write("insert", [codec.draft(job) for job in part]))
    return ids


def duplicates(db: Database, jobs: Sequence[NewJob]) -> dict[str, str]:
    names = ("tenant", "task", "idempotency_key", "unique_key")
    keys = [{name: value for name in names if (value := getattr(job, name))} for job in jobs]
    return {job.id: text(job_id) for job, job_id in zip(jobs, db.read("duplicates", keys), strict=True) if job_id}


def _insert_dependents(db: Database, jobs: Sequence[NewJob]) -> list[str]:
    parts, needed = parts_of(jobs), {upstream for job in jobs for upstream in job.after}
    if len(parts) == 1 and sum(len(job.after) for job in jobs) <= BATCH:
        return _insert_part(db, jobs, needed, staged=False)
    slices = list(_slices(jobs))
    try:
        for batch in cut(slices, (len(edges.after) for edges in slices), BATCH):
            _write(db, "stage", batch)
        ids = [job_id for part in parts for job_id in _insert_part(db, part, needed, staged=True)]
    except InvalidJob:  # After any other failure, a later sweep drops the staged edges.
        db.write("unstage", [job.id for job in jobs if job.after])
        raise
    if replaced := [job.id for job, job_id in zip(jobs, ids, strict=True) if job.after and job_id != job.id]:
        db.write("unstage", replaced)
    return ids


def _insert_part(db: Database, jobs: Sequence[NewJob], needed: set[str], staged: bool) -> list[str]:
    drafts = [codec.draft(job) for job in jobs]
    for job, draft in zip(jobs, drafts, strict=True):
        draft.needed = job.id in needed
        if job.after:
            draft.blocked, draft.allow_failed = len(job.after), job.allow_failed
            draft.after = None if staged else job.after
    return codec.ids(jobs, _write(db, "insert_dependents", drafts))


def _write(db: Database, name: str, request: object) -> Any:
    if isinstance(reply := db.write(name, request), bytes):  # It is the id of an upstream job that is missing.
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
