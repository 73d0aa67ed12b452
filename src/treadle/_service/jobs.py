"""The jobs that a caller may see, and what it may do to them. Every method blocks."""

from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from treadle._client.describe import describe_jobs
from treadle._rules.transitions import CANCELLABLE
from treadle._service.callers import Caller, cause_for, narrowed, visible
from treadle._service.errors import Forbidden, OverQuota, WrongState
from treadle._service.orders import reachable
from treadle._service.submitting import submission
from treadle._store.protocol import Store
from treadle._store.records import Filter, JobRecord, Refused, State
from treadle.app import App
from treadle.errors import InvalidOption, JobNotFound
from treadle.info import JobInfo, JobPage, Stats
from treadle.job import clean_id

PART = 50
MAX_PAGE_BYTES = 64 * 2**20


class Jobs:
    def __init__(self, app: App) -> None:
        self._client, self._admin = app._client, app.admin

    def get(self, caller: Caller, job_id: str) -> JobInfo:
        return self._describe(caller, [self._record(caller, job_id)])[0]

    def page(self, caller: Caller, where: Filter, limit: int, before: int | None = None, skip: int = 0) -> JobPage:
        """Newest first, from a cursor's position or after a number of jobs."""
        store, jobs, size = self._client.store, [], 0
        records, cursor = find(store, in_sight(store, caller, where), limit, before, skip)
        for job in records:
            jobs.append(job)
            size += sum(len(part or b"") for part in (job.payload, job.result, job.history))
            if size > MAX_PAGE_BYTES and len(jobs) > 1:
                raise InvalidOption(f"These jobs come to over {MAX_PAGE_BYTES // 2**20} MiB. Ask for fewer at a time.")
        return JobPage(self._describe(caller, jobs), cursor)

    def tally(self, caller: Caller, where: Filter) -> Counter[State]:
        return Counter(self._client.store.tally(in_sight(self._client.store, caller, where)))

    def stats(self, caller: Caller) -> Stats:
        """A tenant is not told of paused queues in which it has nothing."""
        stats = self._admin.stats(tenant=caller.tenant)
        queues = {name: queue for name, queue in stats.queues.items() if caller.admin or any(queue.counts.values())}
        return Stats(stats.counts, queues)

    def cancel(self, caller: Caller, job_id: str, force: bool = False) -> JobInfo:
        """Only `force` cancels a running job."""
        job_id = self._record(caller, job_id).id
        cancelled = self._client.store.cancel([job_id], CANCELLABLE if force else CANCELLABLE - {State.RUNNING})
        job = self.get(caller, job_id)
        if cancelled:
            return job
        if job.state in CANCELLABLE:
            raise WrongState(f"Job {job_id} is running. To stop it, cancel it with force=true.")
        raise WrongState(f"Job {job_id} is {job.state} already, so it cannot be cancelled.")

    def replay(self, caller: Caller, job_id: str) -> JobInfo:
        """Give a dead job fresh retries, within its tenant's quotas."""
        job = self._record(caller, job_id)
        if not caller.admin and job.task not in reachable(self._client, caller):
            raise Forbidden(f"Only an admin may retry job {job.id}, since its task is not public.")
        [answer] = self._client.store.submit([submission(self._client, job.tenant, replay=job.id)])
        if isinstance(answer, Refused):
            raise OverQuota(job.tenant, answer)
        if not answer.added[0]:
            raise WrongState(f"Job {job.id} is {self._record(caller, job.id).state}. Only a dead job can be retried.")
        # As the retry left it, whatever a quick worker has made of it since.
        job = replace(job, state=State.PENDING, failures=0, error=None, finished_at=None, progress=None)
        return self._describe(caller, [replace(job, run_at=self._client.store.now())])[0]

    def _record(self, caller: Caller, job_id: str) -> JobRecord:
        return record(self._client.store, caller, job_id)

    def _describe(self, caller: Caller, jobs: Sequence[JobRecord]) -> list[JobInfo]:
        return [visible(caller, job) for job in describe_jobs(self._client.store, jobs)]


def record(store: Store, caller: Caller, job_id: str) -> JobRecord:
    for job in store.get([clean_id(job_id)]):
        if caller.tenant in (None, job.tenant):
            return job
    raise JobNotFound(f"No job {clean_id(job_id)} is kept. It may have been pruned, or be another tenant's.")


def find(
    store: Store, where: Filter, limit: int, before: int | None = None, skip: int = 0
) -> tuple[Iterator[JobRecord], str | None]:
    """A page and the next one's cursor. Its jobs are read a few at a time, since each may be megabytes."""
    found = store.find(where, skip + limit + 1, before)[skip:]
    ids = [job_id for _, job_id in found[:limit]]
    jobs = (job for start in range(0, len(ids), PART) for job in store.get(ids[start : start + PART]))
    cursor = str(found[limit - 1][0]) if len(found) > limit else None
    return (job for job in jobs if job.state in where.states), cursor  # Some may have moved on.


def in_sight(store: Store, caller: Caller, where: Filter) -> Filter:
    if where.cause and not caller.admin:
        causes = {cause_for(caller, each.cause): each.cause for each in store.causes(caller.tenant)}
        where = replace(where, cause=causes.get(where.cause, where.cause))
    return replace(where, tenant=narrowed(caller, where.tenant).tenant)
