"""Running one at a time the jobs that may take their worker down. `_model/rules/suspects.py` has the reasoning."""

import asyncio
import time
from collections.abc import Callable, Iterator

from treadle._model.rules import suspects
from treadle._worker.supervisor.in_flight import InFlightJob
from treadle._worker.supervisor.maintenance import MAX_HEARTBEAT_INTERVAL
from treadle._worker.supervisor.outbox import Outbox

# A rescuer knows only the last heartbeat, so there must be one between the end of a probation and the next.
MARGIN = 1.5 * MAX_HEARTBEAT_INTERVAL
# Every busy worker that meets a job on its last chance stops claiming to make room for it, so that wait must be short.
EMPTYING_TIMEOUT = 10.0


class Probation:
    """On its last chance a job has the worker to itself, so that it is not blamed for what a newer job does."""

    def __init__(self, outbox: Outbox, jobs: Callable[[], Iterator[InFlightJob]], changed: Callable[[], None]) -> None:
        self._outbox, self._jobs, self._changed = outbox, jobs, changed
        self._running: InFlightJob | None = None
        self._emptied_for: str | None = None  # The job for which this worker last let its other jobs end.
        self._ends_at = 0.0

    @property
    def stops_claims(self) -> bool:
        return self._is_on() and (not self._running or suspects.is_last_chance(self._running.claimed))

    def admit(self, jobs: list[InFlightJob], has_unknown_claims: bool) -> list[InFlightJob]:
        """Return the jobs that may start now. The others go back to the store.

        No probation begins while the store has claims of ours that we never heard of, as a rescuer might blame those.
        """
        if not any(job.claimed.interruptions for job in jobs):
            return jobs
        free: list[InFlightJob] = []
        on_probation: list[InFlightJob] = []
        for job in jobs:
            if suspects.takes_workers_down(job.claimed):
                self._outbox.give_up(job)
            else:
                (free if suspects.probation(job.claimed) is None else on_probation).append(job)
        on_probation.sort(key=lambda job: suspects.probation_order(job.claimed))
        if on_probation and suspects.is_last_chance(on_probation[0].claimed):
            # Whether that job starts or goes back, the store has it as running, and a rescuer would blame it for these.
            while free:
                self._outbox.release(free.pop(0))
        if on_probation and not has_unknown_claims and not self._is_on():
            free += self._begin(on_probation.pop(0))
        for job in on_probation:
            # Each claim counts against a rate, so a job with a rate limit stays away until this probation ends.
            has_rate = job.task.limit and job.task.limit.rate
            self._outbox.defer(job, self._ends_at - time.monotonic() if has_rate else 0.0)
        return free

    def _begin(self, job: InFlightJob) -> list[InFlightJob]:
        seconds = (suspects.probation(job.claimed) or 0) + MARGIN
        self._running = job
        self._end_in(seconds)
        if not suspects.is_last_chance(job.claimed) or self._emptied_for == job.claimed.id or not any(self._jobs()):
            return [job]
        # Release the job, which keeps its place in the queue, and stop claiming so that the jobs here can end.
        self._running, self._emptied_for = None, job.claimed.id
        self._end_in(min(seconds, EMPTYING_TIMEOUT))
        self._outbox.release(job)
        return []

    def _end_in(self, seconds: float) -> None:
        self._ends_at = time.monotonic() + seconds
        asyncio.get_running_loop().call_later(seconds, self._changed)

    def _is_on(self) -> bool:
        if time.monotonic() >= self._ends_at:
            return False
        if self._running and self._running.claim in self._outbox.claims():
            return True  # Until the store hears that this job has ended, a rescuer would blame it for the next.
        if not any(self._running in (None, job) for job in self._jobs()):
            self._running, self._ends_at = None, 0.0
        return self._ends_at > 0
