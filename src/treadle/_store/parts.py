"""Splitting a batch into parts (G1). A server limits the size of one message, and keeps copies of it in memory."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from operator import attrgetter

from msgspec.structs import replace

from treadle._model.records import Exchange, Exchanged, NewJob

PART_BYTES = 32 * 2**20
_unique_key = attrgetter("unique_key")


def parts_of(jobs: Sequence[NewJob]) -> list[Sequence[NewJob]]:
    return [jobs[part] for part in _cut(len(job.payload) + len(job.meta or b"") for job in jobs)]


def runs_of(jobs: Sequence[NewJob]) -> list[Sequence[NewJob]]:
    """Split a batch so that a SQL store can insert each run whole, and only then look up the ids to return.

    A job that is dropped for its unique key (I4) does not take its idempotency key, so a later job with that key is
    added. If both were in one run, the look-up would return the later job's id for the earlier one.
    """
    if not any(map(_unique_key, jobs)):
        return [jobs]
    starts, keys = [0], set[str]()
    for position, job in enumerate(jobs):
        if job.idempotency_key in keys:
            starts.append(position)
            keys.clear()
        if job.idempotency_key is not None and job.unique_key is not None:
            keys.add(job.idempotency_key)
    return [jobs[start:end] for start, end in pairwise([*starts, len(jobs)])]


def exchange_in_parts(exchange: Exchange, send: Callable[[Exchange], Exchanged]) -> Exchanged:
    """Send a large exchange in parts. To keep the order of X1, updates go first and all but settlements go last."""
    ends = exchange.settlements
    parts = [ends[part] for part in _cut(len(end.result or b"") + len(end.history or b"") for end in ends)]
    if len(parts) < 2:
        return send(exchange)
    first = send(Exchange(parts[0], updates=exchange.updates))
    between = [job_id for part in parts[1:-1] for job_id in send(Exchange(part)).refused]
    last = send(replace(exchange, settlements=parts[-1], updates=[]))
    return replace(last, refused=first.refused + between + last.refused)


def _cut(sizes: Iterable[int]) -> Iterator[slice]:
    start = total = 0
    for end, size in enumerate(sizes):
        total += size
        if total > PART_BYTES and end > start:
            yield slice(start, end)
            start, total = end, size
    yield slice(start, None)
