"""Looking at a store and operating on it. Every front end goes through here."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypedDict, Unpack

from msgspec.structs import replace

from treadle._base.async_variant import async_variant
from treadle._client.client import Client
from treadle._client.connection import store_of
from treadle._client.describe import batches, describe_jobs, describe_worker
from treadle._model import checks
from treadle._model.info import JobPage, QueueStats, ScheduleInfo, Stats, TenantInfo, WorkerInfo
from treadle._model.options import ScheduleOptions, schedule_of
from treadle._model.records import Filter, Finding, State
from treadle._model.rules.transitions import CANCELLABLE, RETRYABLE
from treadle._ops import doctor, retry_order, schedules, tenants
from treadle._ops.tenants import TenantOptions
from treadle._store.protocol import BATCH
from treadle.errors import InvalidOption
from treadle.job import Job
from treadle.task import PreparedJob, TaskRef, unpack

MAX_PAGE = 100_000


class Filters(TypedDict, total=False):
    state: str | Iterable[str] | None
    queue: str | None
    tenant: str | None
    task: str | TaskRef[..., Any] | None
    group: str | None


class Admin:
    """`app.admin`. The bulk methods work in batches, newest first, and return how many jobs they changed."""

    def __init__(self, client: Client) -> None:
        self._client = client

    def jobs(self, *, limit: int = 100, cursor: str | None = None, **filters: Unpack[Filters]) -> JobPage:
        """A page of the jobs that match every filter, newest first."""
        where, store = _filter("jobs()", filters), store_of(self._client)
        limit = checks.count("limit", limit, 1, MAX_PAGE)
        found = store.find(where, limit + 1, _position(cursor))
        ids = [job_id for _, job_id in found[:limit]]
        jobs = [job for some in batches(ids) for job in store.get(some)]
        # A job may have moved on between the two reads.
        infos = describe_jobs(store, [job for job in jobs if job.state in where.states])
        return JobPage(infos, str(found[limit - 1][0]) if len(found) > limit else None)

    def stats(self, *, tenant: str | None = None) -> Stats:
        """Counts by state, in all and for each queue that has jobs or is paused."""
        store = store_of(self._client)
        paused = store.paused()
        by_queue: defaultdict[str, Counter[State]] = defaultdict(Counter, {queue: Counter() for queue in paused})
        for count in store.counts(None if tenant is None else checks.name("tenant", tenant)):
            by_queue[count.queue][count.state] += count.jobs
        return Stats(
            counts={state: sum(counts[state] for counts in by_queue.values()) for state in State},
            queues={
                queue: QueueStats({state: counts[state] for state in State}, queue in paused)
                for queue, counts in sorted(by_queue.items())
            },
        )

    def workers(self) -> list[WorkerInfo]:
        """The workers that are in touch with the store."""
        return [describe_worker(worker) for worker in store_of(self._client).workers()]

    def pause(self, queue: str) -> None:
        """Start no more of the queue's jobs. Running ones finish, and enqueueing goes on."""
        store_of(self._client).set_paused(checks.queue("queue", queue), True)

    def resume(self, queue: str) -> None:
        store_of(self._client).set_paused(checks.queue("queue", queue), False)

    def retry(self, *, limit: int | None = None, **filters: Unpack[Filters]) -> int:
        """Retry the matching dead jobs, or those in another `state` from which `Job.retry` works."""
        return self._retry(limit=limit, **filters).logged()

    def cancel(self, *, limit: int | None = None, **filters: Unpack[Filters]) -> int:
        """Cancel the matching jobs that are not final, running ones too."""
        where = _within(CANCELLABLE, _filter("cancel()", filters, required=True), "cancelled")
        return sum(store_of(self._client).cancel(*batch) for batch in self._matching(where, limit))

    def delete(self, *, limit: int | None = None, **filters: Unpack[Filters]) -> int:
        """Remove the matching jobs for good. Running ones are stopped."""
        where = _filter("delete()", filters, required=True)
        return sum(store_of(self._client).delete(*batch) for batch in self._matching(where, limit))

    def tenants(self) -> list[TenantInfo]:
        """The tenants that have jobs or settings, by name."""
        return tenants.describe(store_of(self._client), self._client.settings)

    def set_tenant(self, name: str, **settings: Unpack[TenantOptions]) -> None:
        """Change the settings that are given, for running workers too. None puts one back to its default."""
        name, checked = checks.name("A tenant's name", name), tenants.checked(settings)
        store_of(self._client).set_tenant(name, checked)

    def schedules(self) -> list[ScheduleInfo]:
        """The stored schedules and those that a live worker declares, by name."""
        return schedules.describe(store_of(self._client))

    def schedule(self, name: str, job: PreparedJob[Any], **options: Unpack[ScheduleOptions]) -> None:
        """As `App.schedule`, but stored until `unschedule`. It replaces a stored one of this name."""
        name, schedule = _schedule_name(name), schedule_of(*unpack(job, "schedule"), options)
        schedules.save(store_of(self._client), name, schedule)

    def unschedule(self, name: str) -> bool:
        """Remove a stored schedule, and leave the jobs that it made. False if there was none."""
        return schedules.remove(store_of(self._client), _schedule_name(name))

    def run_schedule(self, name: str) -> Job[Any]:
        """Enqueue a schedule's job now, beside its ticks."""
        return Job(self._client, schedules.run_now(store_of(self._client), _schedule_name(name)))

    ajobs = async_variant(jobs)
    astats = async_variant(stats)
    aworkers = async_variant(workers)
    apause = async_variant(pause)
    aresume = async_variant(resume)
    aretry = async_variant(retry)
    acancel = async_variant(cancel)
    adelete = async_variant(delete)
    atenants = async_variant(tenants)
    aset_tenant = async_variant(set_tenant)
    aschedules = async_variant(schedules)
    aschedule = async_variant(schedule)
    aunschedule = async_variant(unschedule)
    arun_schedule = async_variant(run_schedule)

    # For the front ends, and not part of the public interface.

    @property
    def _location(self) -> str:
        return store_of(self._client).location

    def _delete_job(self, job_id: str) -> bool:
        return bool(store_of(self._client).delete([job_id], frozenset(State)))

    def _migrate(self) -> tuple[int, int]:
        return store_of(self._client).migrate()

    def _diagnose(self) -> list[Finding]:
        return doctor.diagnose(store_of(self._client), self._client.worker_command)

    def _retry(self, *, limit: int | None = None, **filters: Unpack[Filters]) -> retry_order.Retried:
        where = _filter("retry()", {**filters, "state": State.DEAD} if filters.get("state") is None else filters)
        return retry_order.retry(store_of(self._client), self._matching(_within(RETRYABLE, where, "retried"), limit))

    def _retry_jobs(self, ids: list[str]) -> retry_order.Retried:
        return retry_order.retry(store_of(self._client), ((some, RETRYABLE) for some in batches(ids)))

    def _cancel_jobs(self, ids: list[str]) -> int:
        return sum(store_of(self._client).cancel(some, CANCELLABLE) for some in batches(ids))

    def _matching(self, where: Filter, limit: int | None) -> Iterator[tuple[list[str], frozenset[State]]]:
        """Batches of the newest jobs that match, each with the states in which to change them."""
        left, before = checks.MAX_COUNT if limit is None else checks.count("limit", limit, 1), None
        # The position only falls, so this ends even if jobs come to match again as fast as they are changed.
        while left and (found := store_of(self._client).find(where, min(BATCH, left), before)):
            yield [job_id for _, job_id in found], where.states
            left, before = left - len(found), found[-1][0]


def _filter(method: str, filters: Mapping[str, Any], required: bool = False) -> Filter:
    checks.known(method, filters, [*_FILTER_CHECKS, "limit"])  # A near miss of either deserves its suggestion.
    given = checks.options(method, filters, _FILTER_CHECKS)
    if required and not given:
        raise InvalidOption(f"{method} needs a filter, such as state or queue. For every job, pass state=list(State).")
    return Filter(given.pop("state", frozenset(State)), **given)


def _within(allowed: frozenset[State], where: Filter, done: str) -> Filter:
    if not (states := where.states & allowed):
        raise InvalidOption(f"Only jobs that are {', '.join(sorted(allowed))} can be {done}. Choose another state.")
    return replace(where, states=states)


def _states(option: str, value: object) -> frozenset[State]:
    words = [word.lower() for word in checks.names(option, value)]
    if not words:
        raise checks.refuse(option, "at least one state, or left out", value)
    for word in words:
        if word not in set(State):
            raise checks.refuse(option, "a job's state", word, checks.suggest(word, map(str, State)))
    return frozenset(map(State, words))


def _schedule_name(name: object) -> str:
    return checks.name("A schedule's name", name)


def _task_name(option: str, value: object) -> str:
    return value.name if isinstance(value, TaskRef) else checks.name(option, value)


def _position(cursor: object) -> int | None:
    if cursor is None:
        return None
    if not isinstance(cursor, str) or not re.fullmatch("[0-9]{1,18}", cursor.strip()):
        raise checks.refuse("cursor", "the next_cursor of an earlier page", cursor)
    return int(cursor.strip())


_FILTER_CHECKS: dict[str, checks.Check] = {
    "state": _states,
    "queue": checks.queue,
    "tenant": checks.name,
    "task": _task_name,
    "group": checks.name,
}
