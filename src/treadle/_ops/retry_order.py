"""Retrying jobs in an order that lets them run.

A retried job waits for its upstream jobs again, so the store cancels it again at once if one of those is still
cancelled. Such a job is therefore retried only after its upstream jobs, and is left alone if they are not retried.
"""

import logging
from collections.abc import Collection, Iterable, Sequence
from graphlib import TopologicalSorter
from typing import NamedTuple

from treadle._client.describe import batches
from treadle._model.records import State
from treadle._store.protocol import Store

log = logging.getLogger("treadle")


class Retried(NamedTuple):
    jobs: int
    reason: str | None = None  # Why some of the jobs stay cancelled, if any do.

    def logged(self) -> int:
        """The number of jobs, for a caller who gets nothing else back. The reason goes to the log."""
        if self.reason:
            log.warning("%s", self.reason)
        return self.jobs


def retry(store: Store, selected: Iterable[tuple[Sequence[str], Collection[State]]]) -> Retried:
    """Retry batches of jobs, which may come in any order. Each batch has the states in which its jobs are to be."""
    retried = 0
    deferred: dict[str, list[str]] = {}
    for ids, states in selected:
        lost = store.lost_upstream(ids) if State.CANCELLED in states else {}
        deferred |= lost
        retried += store.retry([job_id for job_id in ids if job_id not in lost], states)

    left: list[tuple[str, str]] = []
    for ids in batches([job_id for job_id in TopologicalSorter(deferred).static_order() if job_id in deferred]):
        lost = store.lost_upstream(ids)
        ready: set[str] = set()
        for job_id in ids:
            if upstream := next((each for each in lost.get(job_id, ()) if each not in ready), None):
                left.append((job_id, upstream))
            else:
                ready.add(job_id)
        retried += store.retry([*ready], {State.CANCELLED})
    return Retried(retried, _explain(store, *left[0], others=len(left) - 1) if left else None)


def _explain(store: Store, job_id: str, upstream: str, others: int) -> str:
    if store.states([upstream]):
        why = "is cancelled. Retry that job too."
    else:
        why = "was deleted or pruned. Enqueue the jobs anew."
    more = (
        f" For a like reason, so {'does 1 more job' if others == 1 else f'do {others:,} more jobs'}." if others else ""
    )
    return f"Job {job_id} stays cancelled, since its upstream job {upstream} {why}{more}"
