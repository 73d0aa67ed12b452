"""The jobs that a caller may see, and what it may do to them. Every method blocks."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from treadle._client.client import Client
from treadle._client.connection import store_of
from treadle._client.describe import batches
from treadle._model.records import Filter, JobRecord, JobSummary, Refused, State
from treadle._model.rules.transitions import CANCELLABLE
from treadle._ops.callers import Caller
from treadle._ops.dependents import HiddenDependents, needed_elsewhere
from treadle._ops.errors import OverQuota, WrongState
from treadle._ops.reading import JobView, describe
from treadle._ops.submitting import Receipt, submission
from treadle._ops.visibility import can_see, in_sight, visible_counts
from treadle.errors import InvalidOption, JobNotFound
from treadle.job import clean_id

MAX_PAGE_BYTES = 64 * 2**20


class Page(NamedTuple):
    """Jobs that have been found and not yet read, newest first."""

    jobs: list[JobSummary]
    next_cursor: str | None

    def require_bounded(self, example: str) -> None:
        if len(self.jobs) > 1 and sum(job.size for job in self.jobs) > MAX_PAGE_BYTES:
            raise InvalidOption(
                f"These jobs come to over {MAX_PAGE_BYTES // 2**20} MiB. Ask for fewer, as in {example}."
            )


class Jobs:
    def __init__(self, client: Client) -> None:
        self._client = client

    def get(self, caller: Caller, job_id: str) -> JobView:
        return self._describe(caller, [self._record(caller, job_id)])[0]

    def read(self, caller: Caller, where: Filter, jobs: Sequence[JobSummary]) -> list[JobView]:
        """A part of a page, without the jobs that have left the filter's states since it was found."""
        records = self._records(caller, [job.id for job in jobs])
        return self._describe(caller, [job for job in records if job.state in where.states])

    def received(self, caller: Caller, receipts: Sequence[Receipt]) -> list[JobView]:
        """Each job as it was added, or else the kept job that stands for it."""
        records = self._records(caller, [each.kept.id for each in receipts if each.kept])
        kept = {job.info.id: job for job in self._describe(caller, records)}
        return [kept.get(each.kept.id, each.job) if each.kept else each.job for each in receipts]

    def tally(self, caller: Caller, where: Filter) -> Counter[State]:
        return Counter(store_of(self._client).tally(in_sight(self._client, caller, where)))

    def counts_by_queue(self, caller: Caller) -> dict[str, Counter[State]]:
        """A tenant is not told of paused queues in which it has nothing."""
        paused = store_of(self._client).paused() if caller.admin else ()
        queues = defaultdict[str, Counter[State]](Counter, {queue: Counter() for queue in paused})
        for count in visible_counts(self._client, caller):
            queues[count.queue][count.state] += count.jobs
        return dict(sorted(queues.items()))

    def cancel(self, caller: Caller, job_id: str, force: bool = False) -> JobView:
        """Only `force` cancels a running job."""
        job_id = self._record(caller, job_id).id
        if HiddenDependents(self._client, caller).protect([job_id]):
            raise needed_elsewhere(job_id)
        cancelled = store_of(self._client).cancel([job_id], CANCELLABLE if force else CANCELLABLE - {State.RUNNING})
        job = self.get(caller, job_id)
        if cancelled:
            return job
        if job.info.state in CANCELLABLE:
            raise WrongState(f"Job {job_id} is running. To stop it, cancel it with force=true.")
        raise WrongState(f"Job {job_id} is {job.info.state} already, so it cannot be cancelled.")

    def replay(self, caller: Caller, job_id: str) -> JobView:
        """Give a dead job fresh retries, within its tenant's quotas."""
        job = self._record(caller, job_id)
        [answer] = store_of(self._client).submit([submission(self._client, job.tenant, replay=job.id)])
        if isinstance(answer, Refused):
            raise OverQuota(job.tenant, answer)
        if not answer.added[0]:
            raise WrongState(f"Job {job.id} is {self._record(caller, job.id).state}. Only a dead job can be retried.")
        # As the retry left it, whatever a quick worker has made of it since.
        job = replace(job, state=State.PENDING, failures=0, error=None, finished_at=None, progress=None)
        return self._describe(caller, [replace(job, run_at=store_of(self._client).now())])[0]

    def _record(self, caller: Caller, job_id: str) -> JobRecord:
        return record(self._client, caller, job_id)

    def _records(self, caller: Caller, ids: Sequence[str]) -> list[JobRecord]:
        """They are checked again, since a job may have been deleted and its `taskId` given to another meanwhile."""
        return [job for job in store_of(self._client).get(ids) if can_see(self._client, caller, job)]

    def _describe(self, caller: Caller, jobs: Sequence[JobRecord]) -> list[JobView]:
        return describe(store_of(self._client), caller.admin, jobs)


def record(client: Client, caller: Caller, job_id: str) -> JobRecord:
    for job in store_of(client).get([clean_id(job_id)]):
        if can_see(client, caller, job):
            return job
    raise JobNotFound(f"No job {clean_id(job_id)} is kept. It may have been pruned, or be one that you may not see.")


def find(client: Client, caller: Caller, where: Filter, limit: int, before: int | None = None, skip: int = 0) -> Page:
    """A page from a cursor's position, or after a number of jobs."""
    found = store_of(client).find(in_sight(client, caller, where), skip + limit + 1, before)[skip:]
    jobs = [job for ids in batches([job_id for _, job_id in found[:limit]]) for job in store_of(client).summaries(ids)]
    return Page(jobs, str(found[limit - 1][0]) if len(found) > limit else None)
