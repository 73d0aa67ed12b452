"""How many jobs to claim ahead of free slots.

Claiming only for free slots costs a transaction for every few jobs. Claiming far ahead keeps jobs from idle workers,
and delays urgent ones. So a worker holds about as many as it will start in `WINDOW`, by how long its tasks have taken.
"""

from collections import defaultdict

WINDOW = 0.04
HOLD_SECONDS = 0.1  # A held job that has not started by then is handed back.
SLOW = 0.075  # No job of a task that takes longer is held.
MAX_HELD = 2_000
MAX_STRIDE = 32
_MEMORY = 10  # So many new measurements weigh as much as all before them.


def stride(prefetch: int) -> int:
    """The jobs in a tenant's turn. Visiting a tenant costs a store many jobs' worth, so a claim visits a few dozen."""
    return max(1, min(prefetch // 16, MAX_STRIDE))


class Lookahead:
    def __init__(self) -> None:
        self.quick: frozenset[str] = frozenset()
        self._means: dict[str, float] = {}
        self._fresh: defaultdict[str, list[float]] = defaultdict(list)
        self._mix = SLOW  # The mean over the quick jobs that ran last.

    def observe(self, task: str, seconds: float) -> None:
        self._fresh[task].append(seconds)

    def depth(self, slots: int) -> int:
        """How many jobs to hold for this many slots that are turning over."""
        if self._fresh:
            self._learn()
        return min(MAX_HELD, int(WINDOW * max(slots, 0) / max(self._mix, 1e-6))) if self.quick else 0

    def _learn(self) -> None:
        for task, durations in self._fresh.items():
            mean, weight = sum(durations) / len(durations), len(durations) / (len(durations) + _MEMORY)
            self._means[task] = weight * mean + (1 - weight) * self._means.get(task, mean)
        self.quick = frozenset(task for task, mean in self._means.items() if mean < SLOW)
        if jobs := {task: len(durations) for task, durations in self._fresh.items() if task in self.quick}:
            self._mix = sum(self._means[task] * count for task, count in jobs.items()) / sum(jobs.values())
        self._fresh.clear()
