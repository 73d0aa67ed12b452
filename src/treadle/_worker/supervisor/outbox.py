"""What the store has yet to hear from this worker. Nothing leaves the ledger until the store has confirmed it."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice

from treadle._base.text import printable
from treadle._model.new_jobs import with_id
from treadle._model.records import Claimed, Exchange, Exchanged, ProgressUpdate, Settlement, State
from treadle._model.registry import TaskDefinition
from treadle._model.rules import attempts
from treadle._model.rules.attempts import AttemptResult
from treadle._model.rules.history import Entry, Outcome
from treadle._store.protocol import BATCH
from treadle._worker.supervisor.in_flight import Flight

log = logging.getLogger("treadle.job")

DEFER_SECONDS = 0.25
# Jobs that are put back return this far apart, so that a long queue of them is not read over and over.
DEFER_SPACING = 0.01


class Ledger:
    def __init__(self, worker: str, counted: Callable[[Claimed, Entry], None], changed: Callable[[], None]) -> None:
        self._worker, self._counted, self._changed = worker, counted, changed
        self._settled: list[tuple[Settlement, Flight, Entry]] = []
        self._released: list[tuple[str, str]] = []
        self._drafted = 0  # How many settlements of the latest draft came from `_settled`. The rest had no attempt.
        self._keyed: list[tuple[str, str, str]] = []
        self._unattempted: list[tuple[Settlement, Claimed]] = []
        self._deferred_until = self._awaited_until = 0.0
        self._notes: dict[str, ProgressUpdate] = {}

    def __len__(self) -> int:
        return len(self._settled) + len(self._released) + len(self._keyed) + len(self._unattempted) + len(self._notes)

    @property
    def awaits_deferred(self) -> bool:
        """Whether a job that this worker has put back is not due yet."""
        return time.monotonic() < self._awaited_until

    def settle(self, flight: Flight, started: float, ended: float, ending: AttemptResult) -> None:
        job, task = flight.job, flight.task
        entry = Entry(
            flight.attempt,
            self._worker,
            started + flight.epoch,
            ended + flight.epoch,
            ending.outcome,
            ending.error,
            ending.traceback,
            ending.log,
        )
        settlement = attempts.settle(job, flight.token, entry, ending, task.retries, task.backoff)
        _add_on_dead(settlement, job, task)
        self._settled.append((settlement, flight, entry))
        self._counted(job, entry)
        self._changed()

    def release(self, claim: tuple[str, str]) -> None:
        self._released.append(claim)
        self._changed()

    def key(self, jobs: Iterable[Claimed], token: str, tasks: Mapping[str, TaskDefinition]) -> None:
        """Hand back jobs whose producer could not work out their limit keys."""
        for job in jobs:
            self._keyed.append((job.id, token, tasks[job.task].limit_key(job.tenant, job.payload) or ""))
            self._changed()

    def expire(self, jobs: Iterable[Claimed], token: str, tasks: Mapping[str, TaskDefinition]) -> None:
        """End jobs that have expired between two attempts. The store leaves them to a worker, which knows `on_dead`."""
        for job in jobs:
            self._settle_unattempted(attempts.expire(job, token), job, tasks[job.task])

    def give_up(self, flight: Flight) -> None:
        self._settle_unattempted(attempts.give_up(flight.job, flight.token), flight.job, flight.task)

    def defer(self, flight: Flight, at_least: float = 0.0) -> None:
        """Put a job back for a moment. Merely released, it would be first in the next claim again."""
        now = time.monotonic()
        self._deferred_until = max(self._deferred_until + DEFER_SPACING, now + DEFER_SECONDS)
        settlement = attempts.defer(flight.job, flight.token, max(self._deferred_until - now, at_least))
        self._settle_unattempted(settlement, flight.job, flight.task)

    def note(self, flight: Flight, started: float, progress: bytes | None = None) -> None:
        flight.held = False
        note = ProgressUpdate(*flight.claim, started + flight.epoch, progress, flight.log.encode() or None, flight.lent)
        if (unsent := self._notes.get(note.id)) and unsent.token == note.token:
            note.progress = progress or unsent.progress
        self._notes[note.id] = note
        self._changed()

    def claims(self) -> Iterator[tuple[str, str]]:
        yield from ((settlement.id, settlement.token) for settlement, _, _ in self._settled)
        yield from ((settlement.id, settlement.token) for settlement, _ in self._unattempted)
        yield from self._released
        yield from ((job_id, token) for job_id, token, _ in self._keyed)

    def draft(self) -> Exchange:
        """The oldest batch of each kind. Until `confirm`, the next draft starts with the same."""
        settlements = [settlement for settlement, _, _ in self._settled[:BATCH]]
        self._drafted = len(settlements)
        settlements += [settlement for settlement, _ in self._unattempted[: BATCH - self._drafted]]
        updates = list(islice(self._notes.values(), BATCH))
        return Exchange(settlements, self._released[:BATCH], updates, keyed=self._keyed[:BATCH])

    def confirm(self, sent: Exchange, answer: Exchanged) -> None:
        refused, verbose = set(answer.refused), log.isEnabledFor(logging.INFO)
        for settlement, flight, entry in self._settled[: self._drafted]:
            if verbose or refused or entry.outcome is not Outcome.COMPLETED:
                _log(settlement, flight, entry, settlement.id in refused)
        unattempted = len(sent.settlements) - self._drafted
        for settlement, job in self._unattempted[:unattempted]:
            if settlement.delay:
                self._awaited_until = max(self._awaited_until, time.monotonic() + settlement.delay)
            elif job.id not in refused:
                _log_unattempted(settlement, job)
        del self._settled[: self._drafted], self._unattempted[:unattempted]
        del self._released[: len(sent.releases)], self._keyed[: len(sent.keyed)]
        for note in sent.updates:
            if self._notes.get(note.id) is note:
                del self._notes[note.id]

    def _settle_unattempted(self, settlement: Settlement, job: Claimed, task: TaskDefinition) -> None:
        _add_on_dead(settlement, job, task)
        self._unattempted.append((settlement, job))
        self._changed()


def _add_on_dead(settlement: Settlement, job: Claimed, task: TaskDefinition) -> None:
    if task.on_dead and settlement.state is State.DEAD:
        settlement.followup = with_id(task.on_dead(job.id), job.id, job.tenant)


def _log_unattempted(settlement: Settlement, job: Claimed) -> None:
    facts = {"job": job.id, "task": job.task, "queue": job.queue, "tenant": job.tenant, "state": settlement.state}
    log.log(
        logging.ERROR if settlement.state is State.DEAD else logging.INFO,
        "%s %s gets no further attempt, and is %s: %s",
        job.task,
        job.id,
        settlement.state,
        printable(settlement.error or ""),
        extra={"treadle": {**facts, "error": settlement.error}},
    )


def _log(settlement: Settlement, flight: Flight, entry: Entry, refused: bool) -> None:
    level, sequel = logging.WARNING, ""
    if entry.outcome is Outcome.CANCELLED:
        level = logging.INFO
    elif refused:
        sequel = "; dropped, as the job was cancelled, given to another worker, or stored before a reply was lost"
    elif settlement.state is State.COMPLETED:
        level = logging.INFO
    elif settlement.state is State.DEAD:
        level, sequel = logging.ERROR, "; the job is dead"
    else:
        level = logging.INFO if entry.outcome is Outcome.POSTPONED else level
        sequel = f"; runs again in {_span(settlement.delay)}" if settlement.delay else "; runs again"
    job, seconds = flight.job, entry.finished_at - entry.started_at
    facts = {"job": job.id, "task": job.task, "queue": job.queue, "tenant": job.tenant, "attempt": entry.number}
    facts |= {"outcome": entry.outcome, "state": None if refused else settlement.state}
    log.log(
        level,
        "%s %s %s in %s%s%s%s",
        job.task,
        job.id,
        entry.outcome.replace("_", " "),
        _span(seconds),
        f" (attempt {entry.number})" if entry.number > 1 else "",
        sequel,
        f": {printable(entry.error)}" if entry.error else "",
        extra={"treadle": {**facts, "seconds": round(seconds, 6), "error": entry.error, "traceback": entry.traceback}},
    )


def _span(seconds: float) -> str:
    return f"{seconds * 1000:.1f} ms" if seconds < 1 else f"{seconds:,.1f} s"
