"""The figures behind charts and metrics: the names that they are stored under, and reading them back.

Only the all-time (`lasting`) totals are split by task and queue. So a minute has a few dozen figures in any app.
"""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import accumulate

from treadle._model.records import KEY_SEPARATOR, JobRecord, Totals
from treadle._model.rules.history import Outcome

# The buckets' upper bounds, in seconds. A bucket is stored under its bound, so a later release may add bounds.
BOUNDS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 900, 3600, 21_600, math.inf)
_ATTEMPTS, _RUN, _WAIT, _SUM, _BACKLOG = "attempts", "run", "wait", "sum", "backlog"

Samples = Mapping[tuple[str, str, Outcome], tuple[list[float], list[float]]]
"""By task, queue and outcome: how long attempts ran, and how long they had been due when they started."""


@dataclass
class Histogram:
    counts: dict[float, float] = field(default_factory=lambda: dict.fromkeys(BOUNDS, 0))  # By upper bound.
    sum: float = 0.0

    @property
    def total(self) -> float:
        return math.fsum(self.counts.values())

    def cumulative(self) -> list[tuple[float, float]]:
        bounds = sorted(self.counts)
        return list(zip(bounds, accumulate(map(self.counts.__getitem__, bounds)), strict=True))

    def quantile(self, fraction: float) -> float | None:
        """Estimate it, assuming that the durations are evenly spread within each bucket."""
        wanted, lower, below = fraction * self.total, 0.0, 0.0
        for bound, within in self.cumulative():
            if within >= wanted > 0:
                return lower if bound == math.inf else lower + (bound - lower) * (wanted - below) / (within - below)
            lower, below = bound, within
        return None

    def _add(self, part: str, amount: float) -> None:
        if part == _SUM:
            self.sum += amount
        else:
            self.counts[float(part)] = self.counts.get(float(part), 0) + amount


@dataclass
class Figures:
    """Stored totals, read back. In those of a minute, every task and queue is ""."""

    attempts: defaultdict[tuple[str, str], float] = field(default_factory=lambda: defaultdict(float))  # Task, outcome.
    run: defaultdict[str, Histogram] = field(default_factory=lambda: defaultdict(Histogram))  # By task.
    wait: defaultdict[str, Histogram] = field(default_factory=lambda: defaultdict(Histogram))  # By queue.
    backlog: float = 0.0


def read(*stored: Mapping[str, float]) -> Figures:
    """Read the all-time totals, or add up those of several minutes."""
    figures = Figures()
    for name, amount in (item for each in stored for item in each.items()):
        kind, label, part = name.split(KEY_SEPARATOR)
        if kind == _ATTEMPTS:
            figures.attempts[label, part] += amount
        elif kind in (_RUN, _WAIT):
            (figures.run if kind == _RUN else figures.wait)[label]._add(part, amount)
        elif kind == _BACKLOG:
            figures.backlog = max(figures.backlog, amount)
    return figures


def of_attempts(samples: Samples, worker: str | None = None, serial: int = 0) -> Totals:
    totals = Totals(worker=worker, serial=serial)
    for (task, queue, outcome), (runs, waits) in samples.items():
        amounts = [(_ATTEMPTS, task, str(outcome), float(len(runs)))]
        amounts += [(_RUN, task, *each) for each in _buckets(runs)]
        amounts += [(_WAIT, queue, *each) for each in _buckets(waits)]
        for kind, label, part, amount in amounts:
            for sums, name in (totals.lasting, _name(kind, label, part)), (totals.minutely, _name(kind, "", part)):
                sums[name] = sums.get(name, 0) + amount
    return totals


def of_rescues(jobs: Iterable[JobRecord], now: float) -> Totals:
    """Count the attempts that were interrupted by the loss of their worker, which cannot count them itself."""
    samples: dict[tuple[str, str, Outcome], tuple[list[float], list[float]]] = {}
    for job in jobs:
        if job.started_at is not None:
            runs, waits = samples.setdefault((job.task, job.queue, Outcome.INTERRUPTED), ([], []))
            runs.append(now - job.started_at)
            waits.append(job.started_at - job.run_at)
    return of_attempts(samples)


def of_backlog(jobs: int) -> Totals:
    return Totals(peaks={_name(_BACKLOG, "", ""): jobs})


def _name(*parts: str) -> str:
    return KEY_SEPARATOR.join(parts)


def _buckets(durations: list[float]) -> Iterator[tuple[str, float]]:
    durations, below = sorted(durations), 0
    for bound in BOUNDS:
        if (within := bisect_right(durations, bound)) > below:
            yield str(bound), within - below
            below = within
    # A wait is the difference between two clocks, so a short one can be negative. Those are left out of the sum.
    yield _SUM, sum(durations[bisect_right(durations, 0) :])
