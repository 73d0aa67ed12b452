"""Adding the jobs that the servers' callers send, within their tenants' quotas."""

import asyncio
from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from treadle._client.client import Client
from treadle._client.connection import store_of
from treadle._client.group_commit import GroupCommit
from treadle._model.records import DEFAULT, Accepted, JobRecord, JobSummary, NewJob, Refused, State, Submission
from treadle._ops.callers import ADMIN, Caller
from treadle._ops.errors import START_TIMEOUT, OverQuota, WrongState, too_slow
from treadle._ops.jobs import read, views
from treadle._ops.jobs.views import JobView
from treadle._ops.tenants import submission
from treadle._ops.visibility import can_see
from treadle._store.protocol import BATCH
from treadle.errors import InvalidJob

_A_TENANT = Caller(DEFAULT)  # A job is described alike to every tenant.


class Receipt(NamedTuple):
    """A job as it was submitted. If it was a duplicate, `original` is the stored job, unless that is gone since.

    The original's values are not read here, because a small request can repeat a thousand large jobs, and one thread
    makes the receipts of all tenants.
    """

    job: JobView
    added: bool
    original: JobSummary | None


class Submitter:
    """Requests that arrive together share a commit."""

    def __init__(self, client: Client) -> None:
        self._client, self._group = client, GroupCommit(self._commit)

    async def submit(self, caller: Caller, jobs: Sequence[NewJob]) -> list[Receipt]:
        """Add all of the jobs, which are of one tenant, or none."""
        if not 0 < len(jobs) <= BATCH:
            raise InvalidJob(f"A batch must have 1 to {BATCH:,} jobs, not {len(jobs):,}.")
        loop = asyncio.get_running_loop()
        stored: asyncio.Future[list[Receipt]] = loop.create_future()
        self._group.submit(stored, (submission(self._client, jobs[0].tenant, jobs), caller.admin), len(jobs))
        timer = loop.call_later(START_TIMEOUT, lambda: self._group.withdraw(stored, too_slow()))
        try:
            receipts = await stored
        finally:
            timer.cancel()
        if any(each.original and not can_see(self._client, caller, each.original) for each in receipts):
            raise WrongState("This ID is taken, so the job was not added. Choose another.")
        return receipts

    def _commit(self, batch: list[tuple[Submission, bool]]) -> list[list[Receipt] | Exception]:
        """Each submission comes with whether an admin sent it. Receipts are made in bulk for each kind of caller."""
        answered = [*zip(batch, store_of(self._client).submit([asked for asked, _ in batch]), strict=True)]
        accepted: dict[bool, list[tuple[NewJob, str, bool]]] = {}
        for (asked, by_admin), answer in answered:
            if isinstance(answer, Accepted):
                accepted.setdefault(by_admin, []).extend(zip(asked.jobs, answer.ids, answer.added, strict=True))
        receipts = {by_admin: iter(self._receipts(jobs, by_admin)) for by_admin, jobs in accepted.items()}
        return [
            OverQuota(asked.tenant, answer)
            if isinstance(answer, Refused)
            else [next(receipts[by_admin]) for _ in asked.jobs]
            for (asked, by_admin), answer in answered
        ]

    def _receipts(self, jobs: list[tuple[NewJob, str, bool]], by_admin: bool) -> list[Receipt]:
        store = store_of(self._client)
        stored = {job.id: job for job in store.summaries(list({job_id for _, job_id, _ in jobs}))}
        # A quick worker may have finished a job by now, or it may be deleted. The answer must not depend on that race.
        records = [
            _as_inserted(replace(job, id=job_id), stored[job_id].created_at if job_id in stored else store.now())
            for job, job_id, _ in jobs
        ]
        described = views.describe(self._client, ADMIN if by_admin else _A_TENANT, records)
        return [
            Receipt(view, added, None if added else stored.get(job_id))
            for view, (_, job_id, added) in zip(described, jobs, strict=True)
        ]


def received(client: Client, caller: Caller, receipts: Sequence[Receipt]) -> list[JobView]:
    """Each job as it was added or, for a duplicate, its original as it is now."""
    records = read.records(client, caller, [each.original.id for each in receipts if each.original])
    originals = {job.info.id: job for job in views.describe(client, caller, records)}
    return [originals.get(each.original.id, each.job) if each.original else each.job for each in receipts]


def _as_inserted(job: NewJob, now: float) -> JobRecord:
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
