"""Running the jobs that may take their worker down one at a time. `_rules/suspects.py` has the reasoning."""

import asyncio
import time
from collections.abc import Callable, Iterator

from treadle._model.rules import suspects
from treadle._worker.supervisor.in_flight import Flight
from treadle._worker.supervisor.maintenance import MAX_BEAT_INTERVAL
from treadle._worker.supervisor.outbox import Ledger

# A rescuer knows only the last heartbeat, so one has to follow the end of a probation before the next begins.
MARGIN = 1.5 * MAX_BEAT_INTERVAL
# Every busy worker that meets a job on its last chance stops claiming to make room for it, so that wait must be short.
EMPTYING_SECONDS = 10.0


class Probation:
    """On its last chance a job has the worker to itself, so that it is not blamed for what a newer job does."""

    def __init__(self, ledger: Ledger, flights: Callable[[], Iterator[Flight]], changed: Callable[[], None]) -> None:
        self._ledger, self._flights, self._changed = ledger, flights, changed
        self._running: Flight | None = None
        self._emptied_for: str | None = None  # The job for which this worker last let its other jobs end.
        self._ends_at = 0.0

    @property
    def stops_claims(self) -> bool:
        return self._is_on() and (not self._running or suspects.is_last_chance(self._running.job))

    def admit(self, claimed: list[Flight]) -> list[Flight]:
        """Those of the jobs that may start now. The others go back to the store."""
        if not any(flight.job.interruptions for flight in claimed):
            return claimed
        free: list[Flight] = []
        on_probation: list[Flight] = []
        for flight in claimed:
            if suspects.takes_workers_down(flight.job):
                self._ledger.give_up(flight)
            else:
                (free if suspects.probation(flight.job) is None else on_probation).append(flight)
        on_probation.sort(key=lambda flight: suspects.turn(flight.job))
        if on_probation and not self._is_on():
            free = self._begin(on_probation.pop(0), free)
        for flight in on_probation:
            # Each claim counts against a rate, so a job that has one does not come back until its turn may have come.
            has_rate = flight.task.limit and flight.task.limit.rate
            self._ledger.defer(flight, self._ends_at - time.monotonic() if has_rate else 0.0)
        return free

    def _begin(self, flight: Flight, others: list[Flight]) -> list[Flight]:
        seconds = (suspects.probation(flight.job) or 0) + MARGIN
        self._running = flight
        self._end_in(seconds)
        if not suspects.is_last_chance(flight.job):
            return [*others, flight]
        for other in others:
            self._ledger.release(other.claim)
        if self._emptied_for == flight.job.id or not any(self._flights()):
            return [flight]
        # The job keeps its place in the queue, while those that run here have some time to end.
        self._running, self._emptied_for = None, flight.job.id
        self._end_in(min(seconds, EMPTYING_SECONDS))
        self._ledger.release(flight.claim)
        return []

    def _end_in(self, seconds: float) -> None:
        self._ends_at = time.monotonic() + seconds
        asyncio.get_running_loop().call_later(seconds, self._changed)

    def _is_on(self) -> bool:
        if time.monotonic() >= self._ends_at:
            return False
        if self._running and self._running.claim in self._ledger.claims():
            return True  # Until the store hears that this job has ended, a rescuer would blame it for the next.
        if not any(self._running in (None, flight) for flight in self._flights()):
            self._running, self._ends_at = None, 0.0
        return self._ends_at > 0
