"""The workers that are in touch with the store."""

from collections import defaultdict
from dataclasses import dataclass

from treadle._client.client import Client
from treadle._client.connection import store_of
from treadle._client.describe import describe_worker
from treadle._model.filters import Filter
from treadle._model.info import WorkerInfo
from treadle._model.records import State
from treadle._ops.callers import Caller, require_admin
from treadle._ops.reports import rows

RUNNING_SHOWN = 200


@dataclass(frozen=True)
class Worker(WorkerInfo):
    jobs: list[rows.JobRow]  # The newest of the jobs that it runs.


def workers(client: Client, caller: Caller) -> list[WorkerInfo]:
    require_admin(caller)
    return [*map(describe_worker, store_of(client).workers())]


def with_jobs(client: Client, caller: Caller) -> list[Worker]:
    jobs = defaultdict[str | None, list[rows.JobRow]](list)
    for row in rows.page(client, caller, Filter(frozenset({State.RUNNING})), RUNNING_SHOWN).jobs:
        jobs[row.worker].append(row)
    return [Worker(**vars(each), jobs=jobs[each.id]) for each in workers(client, caller)]
