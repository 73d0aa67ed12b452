"""Adding jobs within tenants' quotas. Whatever gathers during one commit goes into the next."""

import threading
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

from msgspec.structs import replace

from treadle._client.client import Client
from treadle._client.describe import describe_jobs
from treadle._service.errors import OverQuota
from treadle._store.protocol import BATCH, Store
from treadle._store.records import DEFAULT, Accepted, JobRecord, NewJob, Refused, State, Submission
from treadle.info import JobInfo


class Receipt(NamedTuple):
    """A job as it was when it was added, or else the kept job that stands for it."""

    job: JobInfo
    added: bool


Request = tuple[Submission, Future[list[Receipt]]]


def submission(client: Client, tenant: str, jobs: Sequence[NewJob] = (), replay: str | None = None) -> Submission:
    return Submission(tenant, list(jobs), replay, None if tenant == DEFAULT else client.settings.max_jobs_per_minute)


class Submitter:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._thread = ThreadPoolExecutor(1, "treadle-submitter")
        self._requests: deque[Request] = deque()
        self._lock = threading.Lock()
        self._serving = False

    def submit(self, tenant: str, jobs: Sequence[NewJob]) -> Future[list[Receipt]]:
        future: Future[list[Receipt]] = Future()
        with self._lock:
            self._requests.append((submission(self._client, tenant, jobs), future))
            if not self._serving:
                self._thread.submit(self._serve)
                self._serving = True
        return future

    def _serve(self) -> None:
        while batch := self._take():
            try:
                self._commit(batch)
            except Exception as error:
                for _, future in batch:
                    future.set_exception(error)

    def _take(self) -> list[Request]:
        batch, room = [], BATCH
        with self._lock:
            while self._requests and (size := len(self._requests[0][0].jobs)) <= room:
                if (request := self._requests.popleft())[1].set_running_or_notify_cancel():
                    batch.append(request)
                    room -= size
            self._serving = bool(batch)
        return batch

    def _commit(self, batch: list[Request]) -> None:
        store, submissions = self._client.store, [request[0] for request in batch]
        answers = store.submit(submissions)
        receipts = iter(_receipts(store, submissions, answers))
        for (asked, future), answer in zip(batch, answers, strict=True):
            if isinstance(answer, Refused):
                future.set_exception(OverQuota(asked.tenant, answer))
            else:
                future.set_result([next(receipts) for _ in answer.ids])


def _receipts(store: Store, submissions: list[Submission], answers: list[Accepted | Refused]) -> list[Receipt]:
    accepted = [
        each
        for asked, answer in zip(submissions, answers, strict=True)
        if isinstance(answer, Accepted)
        for each in zip(asked.jobs, answer.ids, answer.added, strict=True)
    ]
    kept = {job.id: job for job in store.get(list({job_id for _, job_id, _ in accepted}))} if accepted else {}
    records = []
    for job, job_id, added in accepted:
        if job_id not in kept:  # It has been pruned or deleted already.
            records.append(_newborn(replace(job, id=job_id), store.now()))
        else:  # A quick worker may have finished it by now, and the answer should not depend on that race.
            records.append(_newborn(job, kept[job_id].created_at) if added else kept[job_id])
    return [Receipt(info, added) for info, (*_, added) in zip(describe_jobs(store, records), accepted, strict=True)]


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
