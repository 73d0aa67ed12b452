"""Bringing back the jobs that claims have set aside, until their batch is due (B2) or their order is known (A5, A6)."""

from collections.abc import Iterator

from treadle._model.records import ClaimRequest, Topic
from treadle._store.protocol import BATCH
from treadle._store.sqlite import changes
from treadle._store.sqlite.codec import distinct_names, next_name_sql
from treadle._store.sqlite.database import Transaction
from treadle._store.sqlite.ordering import Order

_JOBS = f"treadle_jobs INDEXED BY treadle_set_aside WHERE {changes.SET_ASIDE}"
_NEXT_TASK = next_name_sql("task", _JOBS)
_NEXT_QUEUE = next_name_sql("queue", f"{_JOBS} AND task = ?")
_DUE = f"(SELECT seq FROM {_JOBS} AND task = ? AND queue = ? AND run_at <= ? ORDER BY run_at LIMIT ?) WHERE seq <= ?"
_OLDEST = f"SELECT min(run_at) FROM {_JOBS} AND task = ? AND queue = ?"


def bring_back(tx: Transaction, request: ClaimRequest, paused: set[str], order: Order) -> None:
    rows: list[int] = []
    for task, queue, wait in _lists(tx, request, paused):
        rows += changes.select(tx, _DUE, task, queue, tx.now - wait, BATCH - len(rows), order.last_of_task(task))
    if changes.update(tx, rows, "waitlisted = 0"):
        tx.topics.add(Topic.JOBS)


def next_due(tx: Transaction, request: ClaimRequest, paused: set[str], order: Order) -> float | None:
    """Time does not help the jobs that wait for others to get their keys. Giving those keys notifies the workers."""
    lists = [each for each in _lists(tx, request, paused) if order.last_of_task(each[0]) == float("inf")]
    return min((tx.value(_OLDEST, task, queue) + wait for task, queue, wait in lists), default=None)


def _lists(tx: Transaction, request: ClaimRequest, paused: set[str]) -> Iterator[tuple[str, str, float]]:
    """Yield each task and queue of this worker that has such jobs, and how long they wait."""
    for task in request.tasks.intersection(distinct_names(tx, _NEXT_TASK)):
        for queue in distinct_names(tx, _NEXT_QUEUE, task):
            if queue not in paused and (request.queues is None or queue in request.queues):
                yield task, queue, request.batches[task].wait if task in request.batches else 0.0
