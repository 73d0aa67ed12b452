"""The jobs that cannot run in a shared child: which of them go together, and which may have a process now."""

from collections import deque
from collections.abc import Collection, Iterator

from treadle._model.rules import suspects
from treadle._worker.supervisor.child_handle import Child
from treadle._worker.supervisor.in_flight import Flight

MAX_SOLO = 64
GROUPS = 4  # Each crash splits its suspects into so many processes. With two, 500 jobs would take nine crashes.


def needs_solo_child(flight: Flight) -> bool:
    return flight.task.runs_alone(flight.job.timeout) or suspects.is_suspect(flight.job)


class SoloQueue:
    """Claimed jobs that wait for a solo child, as a list for each child. Only suspects share one."""

    def __init__(self, children: Collection[Child], room: float) -> None:
        self._children, self._room = children, room
        self.groups: deque[list[Flight]] = deque()

    def flights(self) -> Iterator[Flight]:
        return (flight for group in self.groups for flight in group)

    def remove(self, flight: Flight) -> None:
        for group in self.groups:
            if flight in group:
                return group.remove(flight) if len(group) > 1 else self.groups.remove(group)

    def join_suspects(self, flight: Flight) -> bool:
        """Add a suspect to the smallest group of those interrupted as often. False if it is to begin a group."""
        if (level := _level(flight)) is None:
            return False
        queued = [group for group in self.groups if _level(group[0]) == level and len(group) < self._room]
        running = [
            child for child in self._in_use() if child.available and _level(next(iter(child.flights.values()))) == level
        ]
        if len(queued) + len(running) < GROUPS:
            return False
        group, child = min(queued, key=len, default=None), min(running, key=lambda each: each.busy, default=None)
        if child and (not group or child.busy < len(group)):
            child.assign(child.busy + 1, [flight])
        elif group:
            group.append(flight)
        return True

    @property
    def spare(self) -> int | None:
        """How many more jobs to claim, in case each needs a process. None while no such job is running or about to.

        When all of them wait for other jobs, the worker has to go on claiming to reach those.
        """
        in_use = self._in_use()
        if not self.groups and not any(child.busy for child in in_use):
            return None
        return MAX_SOLO - len(self.groups) - len(in_use)

    @property
    def is_crowded(self) -> bool:
        """Whether so many solo children wait for other jobs that the rest are kept for those jobs."""
        return sum(not child.busy for child in self._in_use()) >= MAX_SOLO // 2

    def has_process_for(self, flight: Flight, is_awaited: bool) -> bool:
        in_use = self._in_use()
        if self.is_crowded and not is_awaited:
            waiting = {each.job.task for child in in_use if not child.busy for each in child.flights.values()}
            if flight.job.task in waiting:  # It would most likely wait too.
                return False
        # If every process waits, only one more can keep them all from waiting for ever.
        return len(self.groups) + len(in_use) < MAX_SOLO or self.spare is None

    def _in_use(self) -> list[Child]:
        return [child for child in self._children if child.solo and child.flights]


def _level(flight: Flight) -> int | None:
    """How often a job that may share its process with other suspects was interrupted."""
    job = flight.job
    return None if flight.task.runs_alone(job.timeout) or suspects.must_run_alone(job) else job.interruptions
