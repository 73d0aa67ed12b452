"""A schedule as a document in the store. Every change is a compare-and-swap, so any number of workers may race."""

import logging

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from treadle._client.client import born
from treadle._model.records import FINAL, Document, JobRecord, NewJob, Swap
from treadle._model.registry import Schedule
from treadle._model.values.meta import with_tick
from treadle._store.protocol import Store

log = logging.getLogger("treadle.worker")


class ScheduleState(Struct, frozen=True):
    """A schedule, and how far it has come."""

    schedule: Schedule
    declared: bool
    cursor: float  # Ticks up to here have been run or skipped.
    last_at: float | None = None
    last_job: str | None = None
    earlier_jobs: tuple[str, ...] = ()  # Those that were unfinished when someone ran the schedule by hand.
    app_tasks: tuple[str, ...] | None = None  # Some tasks of the app that declares it, to know its workers by.
    removed: bool = False  # That app has run without the declaration.

    @property
    def next_at(self) -> float:
        return self.schedule.timing.next(self.cursor)


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(ScheduleState).decode


def renewed(standing: ScheduleState | None, schedule: Schedule, declared: bool, now: float) -> ScheduleState:
    """New timing starts from now: it has missed nothing. Nor has a schedule that had been removed."""
    if standing is None:
        return ScheduleState(schedule, declared, now)
    cursor = standing.cursor if standing.schedule.timing == schedule.timing else now
    if standing.removed and schedule.timing.next(cursor) <= now:
        cursor = schedule.timing.latest(cursor, now)
    return replace(standing, schedule=schedule, declared=declared, cursor=cursor, removed=False)


def unfinished(store: Store, standing: ScheduleState) -> list[JobRecord]:
    """Its jobs that a new one would overlap. A cancelled job counts until its attempt has stopped."""
    jobs = store.get([*standing.earlier_jobs, standing.last_job]) if standing.last_job else []
    return [job for job in jobs if job.state not in FINAL or job.worker]


def run(store: Store, document: Document, standing: ScheduleState, schedule: Schedule, tick: float) -> Swap:
    job = born(replace(schedule.job, meta=with_tick(schedule.job.meta, tick)))
    # An equal job that has yet to start serves this tick, and so is the one that the next tick must not overlap.
    if job.unique_key and (waiting := store.duplicates([job]).get(job.id)):
        return swap(document.name, document, replace(standing, last_at=tick, last_job=waiting))
    return swap(document.name, document, replace(standing, last_at=tick, last_job=job.id), job)


def swap(name: str, old: Document | None, new: ScheduleState, job: NewJob | None = None) -> Swap:
    # A declared schedule has no due time in the store, since only the workers that declare it may fire it.
    return Swap(name, old.value if old else None, _encode(new), None if new.declared else new.next_at, job)


def read(document: Document | None) -> ScheduleState | None:
    if document is None:
        return None
    try:
        standing = _decode(document.value)
        _ = standing.next_at  # This host may lack its time zone.
    except (ValueError, LookupError) as error:
        log.error("Schedule %r cannot be read (%s). Store it again, or remove it.", document.name, error)
        return None
    return standing
