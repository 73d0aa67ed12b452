"""Finding jobs. The listing indexes answer most filters. Jobs found by key or by upstream job are filtered here."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from operator import itemgetter

from msgspec.structs import asdict

from treadle._model.filters import Filter
from treadle._model.records import Count, JobSummary, State
from treadle._store.protocol import BATCH, batches
from treadle._store.redis import codec
from treadle._store.redis.database import Database, text

Found = tuple[int, codec.Stored]
_FIELDS = "queue", "tenant", "task", "group", "idempotency_key", "cause"


def find(db: Database, where: Filter, limit: int, before: int | None) -> list[tuple[int, str]]:
    if _has_listing_index(where):
        request = asdict(where) | {"limit": limit, "before": before}
        return [(position, text(job_id)) for position, job_id in db.read("find", request)]
    return [(position, job.id) for position, job in islice(_matches(db, where, limit, before), limit)]


def counts(db: Database, where: Filter) -> list[Count]:
    """Count by the sizes of the listing indexes, which must be able to answer the filter."""
    totals: Counter[tuple[str, str, State]] = Counter()
    for jobs, state, queue, task in db.read("counts", where):
        totals[text(queue), text(task), State(text(state))] += jobs
    return [Count(*kind, jobs) for kind, jobs in sorted(totals.items()) if jobs]


def tally(db: Database, where: Filter) -> dict[State, int]:
    if not _has_listing_index(where):
        return dict(Counter(job.state for _, job in _matches(db, where, BATCH, None)))
    totals: Counter[State] = Counter()
    for count in counts(db, where):
        totals[count.state] += count.jobs
    return dict(totals)


def summaries(db: Database, ids: Sequence[str]) -> list[JobSummary]:
    return [
        JobSummary(job.id, job.task, job.tenant, job.state, job.created_at, size, job.allow_failed)
        for record, size in db.read("summaries", list(ids))
        if (job := codec.stored(record))
    ]


def _has_listing_index(where: Filter) -> bool:
    return where.after is None and where.idempotency_key is None


def _matches(db: Database, where: Filter, page_size: int, before: int | None) -> Iterator[Found]:
    """Yield the jobs that match a filter with an idempotency key or an upstream job, newest first."""
    wanted = {name: value for name in _FIELDS if (value := getattr(where, name)) is not None}
    if where.after is None:
        candidates = _with_key(db, where, before)
    elif where.idempotency_key is None:
        candidates = _dependents(db, where.after, page_size, before)
    else:
        candidates = _among_dependents(db, where.after, list(_with_key(db, where, before)))
    for position, job in candidates:
        if where.tasks is not None and job.task not in where.tasks:
            continue
        if job.state in where.states and all(getattr(job, name) == value for name, value in wanted.items()):
            yield position, job


def _with_key(db: Database, where: Filter, before: int | None) -> Iterator[Found]:
    """Return the jobs that have the filter's idempotency key. There is at most one for each tenant and task."""
    records, entry = db.read("find_by_key", (where.idempotency_key, where.tenant, None))
    while entry:
        more, entry = db.read("find_by_key", (where.idempotency_key, where.tenant, text(entry)))
        records += more
    jobs = [(job.position, job) for job in map(codec.stored, records) if job]
    return (found for found in sorted(jobs, key=itemgetter(0), reverse=True) if before is None or found[0] < before)


def _dependents(db: Database, upstream: str, size: int, before: int | None) -> Iterator[Found]:
    while page := sorted(db.read("find_dependents", (upstream, before, size)), key=itemgetter(0))[-size:]:
        yield from ((position, job) for position, record in reversed(page) if (job := codec.stored(record)))
        before, size = page[0][0], min(size * 4, BATCH)


def _among_dependents(db: Database, upstream: str, jobs: list[Found]) -> Iterator[Found]:
    for batch in batches(jobs):
        edges = db.read("among_dependents", (upstream, [job.id for _, job in batch]))
        yield from (found for found, edge in zip(batch, edges, strict=True) if edge)
