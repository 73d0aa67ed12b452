"""Dead jobs, grouped by their task and their cause."""

from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from treadle._base.times import moment
from treadle._client.client import Client
from treadle._client.connection import store_of
from treadle._model.filters import Filter
from treadle._model.records import State
from treadle._ops.callers import Caller
from treadle._ops.jobs.views import describe
from treadle._ops.tenant_view import cause_for_tenant
from treadle._ops.visibility import visible_causes

SAMPLED_FAILURES = 20  # Each sample costs two reads.


class Failure(Struct):
    """The dead jobs of one task that died alike. Only the latest failures have a sample."""

    task: str
    cause: str
    jobs: int
    first_at: datetime
    last_at: datetime
    sample_id: str | None = None
    sample_error: str | None = None


def failures(client: Client, caller: Caller) -> list[Failure]:
    store = store_of(client)
    found = [
        Failure(each.task, each.cause, each.jobs, moment(each.first_at), moment(each.last_at))
        for each in visible_causes(client, caller)
    ]
    for failure in found[:SAMPLED_FAILURES]:
        alike = Filter(frozenset({State.DEAD}), tenant=caller.tenant, task=failure.task, cause=failure.cause)
        for job in describe(client, caller, store.get([job_id for _, job_id in store.find(alike, 1)])):
            failure.sample_id, failure.sample_error = job.info.id, job.info.error
    return found if caller.admin else [replace(each, cause=cause_for_tenant(each.cause)) for each in found]
