"""How long each tenant's jobs run in each queue, which a store needs in order to share run time fairly (F2)."""

import time
from collections.abc import Container, Iterable

from treadle._model.records import SLOW_SECONDS
from treadle._store.protocol import BATCH
from treadle._worker.supervisor.in_flight import InFlightJob
from treadle._worker.supervisor.samples import RecentMean, Sample

_HISTORY_WEIGHT = 3  # This many new measurements weigh as much as all the earlier ones.


class RunTimes:
    def __init__(self) -> None:
        self._means: dict[tuple[str, str], RecentMean] = {}  # The least recently measured come first.
        self._seconds: dict[tuple[str, str], float] = {}  # Each mean as it was last read. Reading all is slow.
        self._fresh: set[tuple[str, str]] = set()  # Those that have been measured since.

    def observe(self, sample: Sample) -> None:
        names = sample.queue, sample.tenant
        self._means[names] = mean = self._means.pop(names, None) or RecentMean(_HISTORY_WEIGHT)
        mean.add(sum(sample.runs), len(sample.runs))
        self._fresh.add(names)
        if len(self._means) > BATCH:
            del self._means[oldest := next(iter(self._means))]
            self._seconds.pop(oldest, None)
            self._fresh.discard(oldest)

    def estimates(self, running: Iterable[InFlightJob], quick: Container[str]) -> dict[tuple[str, str], float]:
        """A running job counts as slow unless both its task and its tenant's jobs are known to be quick.

        If it counted only once it had taken long, its tenant could fill every slot with more of them meanwhile.
        """
        self._seconds |= {names: self._means[names].read() for names in self._fresh}
        self._fresh.clear()
        estimates, now = self._seconds.copy(), time.monotonic()
        for job in running:
            names, seconds = (job.claimed.queue, job.claimed.tenant), now - (job.started or now)
            if seconds >= SLOW_SECONDS or names not in self._means or job.claimed.task not in quick:
                estimates[names] = max(seconds, SLOW_SECONDS, estimates.get(names, 0.0))
        return estimates
