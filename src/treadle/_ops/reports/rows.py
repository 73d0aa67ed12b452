"""Jobs as a dashboard shows them: brief in a list, and whole on their own page."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from msgspec import Raw, Struct
from msgspec.structs import asdict, replace

from treadle._base.text import shorten
from treadle._client.client import Client
from treadle._client.connection import store_of
from treadle._model.filters import Filter
from treadle._model.info import Attempt, JobInfo, Progress
from treadle._model.records import JobRecord, State
from treadle._ops.callers import Caller
from treadle._ops.jobs import read
from treadle._ops.jobs.views import JsonObject, describe, in_parts
from treadle._ops.visibility import visible_filter, visible_jobs

PREVIEW = 200
RELATIVES = 50


class JobRow(Struct):
    id: str
    task: str
    state: State
    queue: str
    tenant: str
    priority: int
    group: str | None
    args_preview: str
    error: str | None
    progress: Progress | None
    wait_reason: str | None
    failures: int
    retries: int | None
    worker: str | None
    created_at: datetime
    run_at: datetime
    started_at: datetime | None
    finished_at: datetime | None


class JobRows(Struct):
    jobs: list[JobRow]
    next_cursor: str | None


class Relative(Struct):
    """Its task and state are null once it is gone."""

    id: str
    task: str | None = None
    state: State | None = None


class JobDetail(JobRow):
    args: JsonObject
    result: Raw
    meta: Mapping[str, Any]
    idempotency_key: str | None
    replace_key: str | None
    parent_id: str | None
    expires_at: datetime | None
    attempts: tuple[Attempt, ...]
    upstream: list[Relative]
    upstream_total: int
    dependents: list[Relative]
    dependents_total: int


def page(client: Client, caller: Caller, where: Filter, limit: int, before: int | None = None) -> JobRows:
    jobs, cursor = read.page(client, caller, where, limit, before)
    rows = []
    for part in in_parts(store_of(client), jobs):
        matching = [job for job in part if job.state in where.states]  # Some may have moved on since they were found.
        views = describe(client, caller, [replace(job, payload=b"{}", result=None) for job in matching])
        rows += [_row(client, view.info, _preview(job)) for view, job in zip(views, matching, strict=True)]
    return JobRows(rows, cursor)


def detail(client: Client, caller: Caller, job_id: str) -> JobDetail:
    store, job = store_of(client), read.record(client, caller, job_id)
    [(info, args, result)] = describe(client, caller, [job])
    upstream, parent = store.upstream(job.id), job.parent_id
    if not caller.admin:
        upstream = [each.id for each in visible_jobs(client, caller, upstream)]
        parent = parent if parent and visible_jobs(client, caller, [parent]) else None
    below = visible_filter(client, caller, Filter(after=job.id))
    dependents = [each for _, each in store.find(below, RELATIVES)]
    shown = visible_jobs(client, caller, [*upstream[:RELATIVES], *dependents])
    kept = {each.id: Relative(each.id, each.task, each.state) for each in shown}
    return JobDetail(
        **asdict(replace(_row(client, info, _preview(job)), error=info.error)),
        args=args,
        result=result,
        meta=info.meta,
        idempotency_key=info.idempotency_key,
        replace_key=info.replace_key,
        parent_id=parent,
        expires_at=info.expires_at,
        attempts=info.attempts,
        upstream=[kept.get(each) or Relative(each) for each in upstream[:RELATIVES]],
        upstream_total=len(upstream),
        dependents=[kept.get(each) or Relative(each) for each in dependents],
        dependents_total=len(dependents) if len(dependents) < RELATIVES else sum(store.tally(below).values()),
    )


def retries_of(client: Client, job: JobInfo) -> int | None:
    """A job that was enqueued by name leaves its retries to its task, which this server may know."""
    task = client.registry.tasks.get(job.task)
    return task.retries if task and job.retries is None else job.retries


def retries_made(job: JobInfo) -> int:
    return max(0, job.failures - (job.state is State.DEAD))  # No retry followed a dead job's last failure.


def _preview(job: JobRecord) -> str:
    return job.payload[:PREVIEW].decode(errors="ignore") + ("…" if len(job.payload) > PREVIEW else "")


def _row(client: Client, job: JobInfo, preview: str) -> JobRow:
    return JobRow(
        id=job.id,
        task=job.task,
        state=job.state,
        queue=job.queue,
        tenant=job.tenant,
        priority=job.priority,
        group=job.group,
        args_preview=preview,
        error=job.error and shorten(job.error, 2 * PREVIEW),
        progress=job.progress,
        wait_reason=job.wait_reason,
        failures=job.failures,
        retries=retries_of(client, job),
        worker=(job.attempts[-1].worker or None) if job.attempts else None,
        created_at=job.created_at,
        run_at=job.run_at,
        started_at=job.started_at,
        finished_at=job.finished_at,
    )
