"""Listing, storing, removing and running schedules, for the admin."""

from collections.abc import Callable

from msgspec.structs import replace

from treadle._client import schedule_state
from treadle._client.describe import batches, decode_arguments
from treadle._client.schedule_state import ScheduleState
from treadle._model import checks
from treadle._model.info import ScheduleInfo
from treadle._model.records import DEFAULT, Document, Filter, Kind, State, Swap
from treadle._model.registry import Schedule
from treadle._model.rules.moments import moment
from treadle._model.rules.timing import Cron, Interval
from treadle._store.protocol import Store
from treadle.errors import InvalidOption

MAX_EARLIER_JOBS = 100


def in_force(store: Store) -> dict[str, ScheduleState]:
    """The stored schedules and those that a live worker declares, by name."""
    live = _live(store)
    found = {document.name: schedule_state.read(document) for document in store.documents(Kind.SCHEDULE)}
    return {name: each for name, each in found.items() if each and (not each.declared or name in live)}


def describe(store: Store) -> list[ScheduleInfo]:
    found = in_force(store)
    last_jobs = [each.last_job for each in found.values() if each.last_job]
    states = {job_id: state for ids in batches(last_jobs) for job_id, state in store.states(ids).items()}
    return [_describe(name, each, states.get(each.last_job or "")) for name, each in found.items()]


def save(store: Store, name: str, schedule: Schedule) -> None:
    def change(document: Document | None, standing: ScheduleState | None) -> Swap:
        _refuse_declared(store, name, standing, "Give this one another name")
        return schedule_state.swap(name, document, schedule_state.renewed(standing, schedule, False, store.now()))

    _change(store, name, change)


def remove(store: Store, name: str) -> bool:
    def change(document: Document | None, standing: ScheduleState | None) -> Swap | None:
        _refuse_declared(store, name, standing, "Remove it there, and restart the workers")
        # A declared one keeps its place while its workers are down: they will declare it again.
        return Swap(name, document.value, None) if document and not (standing and standing.declared) else None

    return _change(store, name, change) is not None


def run_now(store: Store, name: str, idempotency_key: str | None = None) -> str:
    """Enqueue the schedule's job, and leave its ticks as they are."""
    key = idempotency_key and f"{name}:{idempotency_key}"  # Two schedules may have the same task.
    earlier: list[tuple[int, str]] = []

    def change(document: Document | None, standing: ScheduleState | None) -> Swap | None:
        if not document or not standing or (standing.declared and name not in _live(store)):
            others = in_force(store)
            hint = checks.suggest(name, others) if others and not standing else "If it is in code, start its worker."
            raise InvalidOption(f"No schedule {name!r} is stored, and no live worker declares it. {hint}")
        job = replace(standing.schedule.job, unique_key=None, idempotency_key=key)
        if key:  # If a repeat adds its job after this look, the swap fails and this looks again.
            earlier[:] = store.find(Filter(tenant=job.tenant or DEFAULT, task=job.task, idempotency_key=key), 1)
        if earlier:
            return None
        if not standing.schedule.overlap:  # The next tick must wait for these as well as for the new job.
            running = schedule_state.unfinished(store, standing)[:MAX_EARLIER_JOBS]
            standing = replace(standing, earlier_jobs=tuple(each.id for each in running))
        return schedule_state.run(store, document, standing, replace(standing.schedule, job=job), store.now())

    made = _change(store, name, change)
    return made.job.id if made and made.job else earlier[0][1]


def _describe(name: str, standing: ScheduleState, last_state: State | None) -> ScheduleInfo:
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


def _change(
    store: Store, name: str, decide: Callable[[Document | None, ScheduleState | None], Swap | None]
) -> Swap | None:
    while True:
        document = next(iter(store.documents(Kind.SCHEDULE, [name])), None)
        if (swap := decide(document, schedule_state.read(document))) is None or store.swap(Kind.SCHEDULE, [swap])[0]:
            return swap


def _refuse_declared(store: Store, name: str, standing: ScheduleState | None, remedy: str) -> None:
    if (not standing or standing.declared) and name in _live(store):
        raise InvalidOption(f"Schedule {name!r} is declared in the code of a live worker. {remedy}.")


def _live(store: Store) -> set[str]:
    return {name for worker in store.workers() for name in worker.profile.schedules}
