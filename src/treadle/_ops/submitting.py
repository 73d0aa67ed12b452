"""Adding jobs within tenants' quotas. Whatever gathers during one commit goes into the next."""

import threading
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

from msgspec.structs import replace

from treadle._client.client import Client
from treadle._client.connection import store_of
from treadle._model.records import DEFAULT, Accepted, JobRecord, JobSummary, NewJob, Refused, State, Submission
from treadle._ops.errors import OverQuota
from treadle._ops.reading import JobView, describe
from treadle._store.protocol import BATCH, Store


class Receipt(NamedTuple):
    """A job as it was submitted. If it was not added, `kept` is the one that stands for it, unless that is gone.

    The kept job is not read here. A small request can repeat a thousand large jobs, and all tenants share this thread.
    """

    job: JobView
    added: bool
    kept: JobSummary | None


class Request(NamedTuple):
    submission: Submission
    by_admin: bool
    future: Future[list[Receipt]]


def submission(client: Client, tenant: str, jobs: Sequence[NewJob] = (), replay: str | None = None) -> Submission:
    return Submission(tenant, list(jobs), replay, None if tenant == DEFAULT else client.settings.max_jobs_per_minute)


class Submitter:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._thread = ThreadPoolExecutor(1, "treadle-submitter")
        self._requests: deque[Request] = deque()
        self._lock = threading.Lock()
        self._serving = False

    def submit(self, jobs: Sequence[NewJob], by_admin: bool) -> Future[list[Receipt]]:
        future: Future[list[Receipt]] = Future()
        with self._lock:
            self._requests.append(Request(submission(self._client, jobs[0].tenant, jobs), by_admin, future))
            if not self._serving:
                self._thread.submit(self._serve)
                self._serving = True
        return future

    def _serve(self) -> None:
        while batch := self._take():
            try:
                self._commit(batch)
            except Exception as error:
                for request in batch:
                    request.future.set_exception(error)

    def _take(self) -> list[Request]:
        batch, room = [], BATCH
        with self._lock:
            while self._requests and (size := len(self._requests[0].submission.jobs)) <= room:
                if (request := self._requests.popleft()).future.set_running_or_notify_cancel():
                    batch.append(request)
                    room -= size
            self._serving = bool(batch)
        return batch

    def _commit(self, batch: list[Request]) -> None:
        store = store_of(self._client)
        answered = list(zip(batch, store.submit([request.submission for request in batch]), strict=True))
        accepted = [(request, answer) for request, answer in answered if isinstance(answer, Accepted)]
        receipts = {by_admin: iter(_receipts(store, accepted, by_admin)) for by_admin in (False, True)}
        for (asked, by_admin, future), answer in answered:
            if isinstance(answer, Refused):
                future.set_exception(OverQuota(asked.tenant, answer))
            else:
                future.set_result([next(receipts[by_admin]) for _ in answer.ids])


def _receipts(store: Store, accepted: list[tuple[Request, Accepted]], by_admin: bool) -> list[Receipt]:
    """For the requests of admins, or for those of tenants."""
    jobs = [
        each
        for request, answer in accepted
        if request.by_admin == by_admin
        for each in zip(request.submission.jobs, answer.ids, answer.added, strict=True)
    ]
    if not jobs:
        return []
    kept = {job.id: job for job in store.summaries(list({job_id for _, job_id, _ in jobs}))}
    # A quick worker may have finished a job by now, or it may be deleted. The answer should not depend on that race.
    records = [
        _newborn(replace(job, id=job_id), kept[job_id].created_at if job_id in kept else store.now())
        for job, job_id, _ in jobs
    ]
    return [
        Receipt(view, added, None if added else kept.get(job_id))
        for view, (_, job_id, added) in zip(describe(store, by_admin, records), jobs, strict=True)
    ]


def _newborn(job: NewJob, now: float) -> JobRecord:
    run_at = max(job.at or 0.0, now + job.delay)
    return JobRecord(
        **{field: getattr(job, field) for field in _GIVEN},
        **_UNSET,
        state=State.SCHEDULED if run_at > now else State.PENDING,
        created_at=now,
        run_at=run_at,
        failures=0,
        interruptions=0,
        crashes=0,
        revoked=False,
    )


_GIVEN = [field for field in JobRecord.__struct_fields__ if field in NewJob.__struct_fields__]
_UNSET: dict[str, Any] = dict.fromkeys(
    ["history", "finished_at", "result", "error", "progress", "worker", "token", "started_at", "log"]
)
