"""The lists of a dashboard, other than its jobs. Every function blocks."""

from collections import defaultdict
from datetime import datetime
from itertools import islice

from msgspec import Struct
from msgspec.structs import asdict, replace

from treadle._client.client import Client
from treadle._client.connection import store_of
from treadle._client.describe import describe_worker
from treadle._model.records import FINAL, Filter, State
from treadle._model.rules.moments import moment
from treadle._ops.callers import Caller
from treadle._ops.reading import describe
from treadle._ops.rows import JobRow, page
from treadle._ops.tenant_view import cause_for_tenant
from treadle._ops.tenants import with_limits
from treadle._ops.visibility import visible_causes, visible_counts
from treadle.admin import Admin

SAMPLED_FAILURES = 20  # Each costs two reads.
RUNNING_SHOWN = 200


class Failure(Struct):
    """The dead jobs of one task that died alike. Only the latest failures have a sample."""

    task: str
    cause: str
    jobs: int
    first_at: datetime
    last_at: datetime
    sample_id: str | None = None
    sample_error: str | None = None


class Worker(Struct):
    id: str
    host: str
    pid: int
    version: str
    queues: tuple[str, ...] | None
    tasks: tuple[str, ...]
    concurrency: int
    running: int
    started_at: datetime
    seen_at: datetime
    jobs: list[JobRow]


class Schedule(Struct):
    name: str
    task: str
    cron: str | None
    tz: str | None
    every: float | None
    declared: bool
    next_at: datetime | None
    last_at: datetime | None
    last_job_id: str | None


class Tenant(Struct):
    """Its own settings, each null unless it was set, then what counts against them, and the two limits in force."""

    name: str
    weight: int | None
    max_concurrent: int | None
    max_per_minute: int | None
    max_pending: int | None
    running: int
    waiting: int
    pending: int
    submitted: int
    reset_in: float
    concurrent_limit: int | None
    per_minute_limit: int | None


def failures(client: Client, caller: Caller) -> list[Failure]:
    store = store_of(client)
    found = [
        Failure(each.task, each.cause, each.jobs, moment(each.first_at), moment(each.last_at))
        for each in visible_causes(client, caller)
    ]
    for failure in islice(found, SAMPLED_FAILURES):
        alike = Filter(frozenset({State.DEAD}), tenant=caller.tenant, task=failure.task, cause=failure.cause)
        for job in describe(store, caller.admin, store.get([job_id for _, job_id in store.find(alike, 1)])):
            failure.sample_id, failure.sample_error = job.info.id, job.info.error
    return found if caller.admin else [replace(each, cause=cause_for_tenant(each.cause)) for each in found]


def workers(client: Client, caller: Caller) -> list[Worker]:
    jobs = defaultdict[str | None, list[JobRow]](list)
    for row in page(client, caller, Filter(frozenset({State.RUNNING})), RUNNING_SHOWN).jobs:
        jobs[row.worker].append(row)
    return [Worker(**vars(describe_worker(each)), jobs=jobs[each.profile.id]) for each in store_of(client).workers()]


def schedules(admin: Admin) -> list[Schedule]:
    return [
        Schedule(
            name=each.name,
            task=each.task,
            cron=each.cron,
            tz=each.tz,
            every=each.every,
            declared=each.declared,
            next_at=each.next_run,
            last_at=each.last_run,
            last_job_id=each.last_job_id,
        )
        for each in admin.schedules()
    ]


def tenants(client: Client, caller: Caller) -> list[Tenant]:
    names = None if caller.tenant is None else [caller.tenant]
    found = [
        Tenant(**asdict(each), concurrent_limit=concurrent, per_minute_limit=per_minute)
        for each, concurrent, per_minute in with_limits(store_of(client), client.settings, names)
    ]
    if caller.admin:
        return found
    counts = [each for each in visible_counts(client, caller) if each.state not in FINAL]
    running = sum(each.jobs for each in counts if each.state is State.RUNNING)
    waiting = sum(each.jobs for each in counts) - running
    return [replace(own, running=min(own.running, running), waiting=waiting) for own in found]
