"""Schedules, as documents in the store. Every change is a compare-and-swap, so any number of workers may race."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from treadle import _checks
from treadle._client.client import born
from treadle._client.describe import batches, decode_arguments
from treadle._registry import Schedule
from treadle._rules.moments import moment
from treadle._rules.timing import Cron, Interval
from treadle._store.protocol import Store
from treadle._store.records import DEFAULT, FINAL, Document, Kind, NewJob, State, Swap
from treadle._values.meta import with_tick
from treadle.errors import InvalidOption
from treadle.info import ScheduleInfo

log = logging.getLogger("treadle.worker")

AT_ONCE = 100  # Each holds its job's arguments.
UNREADABLE_RETRY = 60.0


class Standing(Struct, frozen=True):
    """A schedule, and how far it has come."""

    schedule: Schedule
    declared: bool
    cursor: float  # Ticks up to here have been run or skipped.
    last_at: float | None = None
    last_job: str | None = None

    @property
    def next_at(self) -> float:
        return self.schedule.timing.next(self.cursor)


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Standing).decode


class Scheduler:
    """One worker's part: it fires the stored schedules, and those that its own code declares."""

    def __init__(self, store: Store, lateness: float) -> None:
        self._store, self._lateness = store, lateness
        self._since: float | None = None
        self._announced: dict[str, Schedule] = {}
        self._skipping: dict[str, str] = {}  # The job that each schedule was last said to wait for.

    def catch_up(self, declared: Mapping[str, Schedule]) -> bool:
        """Enqueue a batch of what was due at the first call. True if more may be."""
        return self.fire(declared, self._since) <= 0

    def fire(self, declared: Mapping[str, Schedule], now: float | None = None) -> float:
        """Enqueue a batch of what is due. Return the seconds until more will be."""
        stored = self._store.soonest(Kind.SCHEDULE, AT_ONCE)
        if not stored and not declared and self._since is not None:
            return math.inf
        now = now or self._store.now()
        self._since = now if self._since is None else self._since
        steps = [*self._declared(declared, now), *(self._stored(document, now) for document in stored)]
        swaps = [step for step in steps if isinstance(step, Swap)]
        for some in batches(swaps):
            self._store.swap(Kind.SCHEDULE, some)
        return 0.0 if swaps else min((step - now for step in steps if not isinstance(step, Swap)), default=math.inf)

    def _declared(self, declared: Mapping[str, Schedule], now: float) -> Iterator[Swap | float]:
        chunks = (self._store.documents(Kind.SCHEDULE, names) for names in batches([*declared]))
        documents = {document.name: document for chunk in chunks for document in chunk}
        for name, schedule in declared.items():
            document = documents.get(name)
            standing = _read(document)
            news = self._announced.get(name) != schedule
            # Only news is written, or in a rolling deploy the old code and the new would overwrite each other for ever.
            if not document or not standing or (news and standing.declared and standing.schedule != schedule):
                yield _swap(name, document, _renewed(standing, schedule, True, now))
                continue
            self._announced[name] = schedule
            if standing.declared:
                yield self._step(document, standing, schedule, now)
            elif news:
                log.warning("Schedule %r is stored, so its declaration in code is ignored until it is removed", name)

    def _stored(self, document: Document, now: float) -> Swap | float:
        if document.due_at is not None and document.due_at > now:
            return document.due_at
        if standing := _read(document):
            step = self._step(document, standing, standing.schedule, now)
            return step if isinstance(step, Swap) else _swap(document.name, document, standing)  # Zone rules changed.
        return Swap(document.name, document.value, document.value, now + UNREADABLE_RETRY)  # Out of the others' way.

    def _step(self, document: Document, standing: Standing, schedule: Schedule, now: float) -> Swap | float:
        """The change that is due, or else the time of the next tick."""
        if (due := schedule.timing.next(standing.cursor)) > now:
            return due
        tick = schedule.timing.latest(standing.cursor, now)
        standing = replace(standing, cursor=tick)
        missed = tick < max(self._since or now, now - self._lateness)
        if (missed and not schedule.catch_up) or (not schedule.overlap and self._is_busy(document.name, standing)):
            return _swap(document.name, document, standing)
        return _run(document, standing, schedule, tick)

    def _is_busy(self, name: str, standing: Standing) -> bool:
        """Whether its last job is unfinished. A cancelled one is, until its attempt has stopped."""
        for job in self._store.get([standing.last_job]) if standing.last_job else ():
            if job.state not in FINAL or job.worker:
                if self._skipping.get(name) != job.id:
                    log.warning("Schedule %r skips its ticks until job %s, which is %s, ends", name, job.id, job.state)
                self._skipping[name] = job.id
                return True
        self._skipping.pop(name, None)
        return False


def in_force(store: Store) -> dict[str, Standing]:
    """The stored schedules and those that a live worker declares, by name."""
    live = _live(store)
    standings = {document.name: _read(document) for document in store.documents(Kind.SCHEDULE)}
    return {name: each for name, each in standings.items() if each and (not each.declared or name in live)}


def describe(store: Store) -> list[ScheduleInfo]:
    standings = in_force(store)
    last_jobs = [each.last_job for each in standings.values() if each.last_job]
    states = {job_id: state for ids in batches(last_jobs) for job_id, state in store.states(ids).items()}
    return [_describe(name, each, states.get(each.last_job or "")) for name, each in standings.items()]


def save(store: Store, name: str, schedule: Schedule) -> None:
    def change(document: Document | None, standing: Standing | None) -> Swap:
        _refuse_declared(store, name, standing, "Give this one another name")
        return _swap(name, document, _renewed(standing, schedule, False, store.now()))

    _change(store, name, change)


def remove(store: Store, name: str) -> bool:
    def change(document: Document | None, standing: Standing | None) -> Swap | None:
        _refuse_declared(store, name, standing, "Remove it there, and restart the workers")
        # A declared one keeps its place while its workers are down: they will declare it again.
        return Swap(name, document.value, None) if document and not (standing and standing.declared) else None

    return _change(store, name, change) is not None


def run_now(store: Store, name: str) -> str:
    """Enqueue the schedule's job, and leave its ticks as they are."""

    def change(document: Document | None, standing: Standing | None) -> Swap:
        if not document or not standing or (standing.declared and name not in _live(store)):
            others = in_force(store)
            hint = _checks.suggest(name, others) if others and not standing else "If it is in code, start its worker."
            raise InvalidOption(f"No schedule {name!r} is stored, and no live worker declares it. {hint}")
        schedule = replace(standing.schedule, job=replace(standing.schedule.job, unique_key=None))
        return _run(document, standing, schedule, store.now())

    made = _change(store, name, change)
    assert made and made.job
    return made.job.id


def _describe(name: str, standing: Standing, last_state: State | None) -> ScheduleInfo:
    job, timing = standing.schedule.job, standing.schedule.timing
    return ScheduleInfo(
        name=name,
        task=job.task,
        args=decode_arguments(job.payload),
        queue=job.queue,
        tenant=job.tenant or DEFAULT,
        cron=timing.line if isinstance(timing, Cron) else None,
        tz=timing.zone if isinstance(timing, Cron) else None,
        every=timing.seconds if isinstance(timing, Interval) else None,
        overlap=standing.schedule.overlap,
        catch_up=standing.schedule.catch_up,
        declared=standing.declared,
        next_run=moment(standing.next_at),
        last_run=None if standing.last_at is None else moment(standing.last_at),
        last_job_id=standing.last_job,
        last_state=last_state,
    )


def _change(store: Store, name: str, decide: Callable[[Document | None, Standing | None], Swap | None]) -> Swap | None:
    while True:
        document = next(iter(store.documents(Kind.SCHEDULE, [name])), None)
        if (swap := decide(document, _read(document))) is None or store.swap(Kind.SCHEDULE, [swap])[0]:
            return swap


def _refuse_declared(store: Store, name: str, standing: Standing | None, remedy: str) -> None:
    if (not standing or standing.declared) and name in _live(store):
        raise InvalidOption(f"Schedule {name!r} is declared in the code of a live worker. {remedy}.")


def _live(store: Store) -> set[str]:
    return {name for worker in store.workers() for name in worker.profile.schedules}


def _renewed(standing: Standing | None, schedule: Schedule, declared: bool, now: float) -> Standing:
    """New timing starts from now: it has missed nothing."""
    if standing is None:
        return Standing(schedule, declared, now)
    cursor = standing.cursor if standing.schedule.timing == schedule.timing else now
    return replace(standing, schedule=schedule, declared=declared, cursor=cursor)


def _run(document: Document, standing: Standing, schedule: Schedule, tick: float) -> Swap:
    job = born(replace(schedule.job, meta=with_tick(schedule.job.meta, tick)))
    return _swap(document.name, document, replace(standing, last_at=tick, last_job=job.id), job)


def _swap(name: str, old: Document | None, new: Standing, job: NewJob | None = None) -> Swap:
    # A declared schedule has no due time in the store, since only the workers that declare it may fire it.
    return Swap(name, old.value if old else None, _encode(new), None if new.declared else new.next_at, job)


def _read(document: Document | None) -> Standing | None:
    if document is None:
        return None
    try:
        standing = _decode(document.value)
        _ = standing.next_at  # This host may lack its time zone.
    except (ValueError, LookupError) as error:
        log.error("Schedule %r cannot be read (%s). Store it again, or remove it.", document.name, error)
        return None
    return standing
