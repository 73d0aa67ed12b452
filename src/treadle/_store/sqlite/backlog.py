"""Counting the jobs that more workers could start (R14, R15)."""

import math
from collections.abc import Iterator
from itertools import chain

from treadle._model.records import Backlog
from treadle._store.protocol import BATCH
from treadle._store.sqlite import unknown_tasks
from treadle._store.sqlite.claiming import FUTURE
from treadle._store.sqlite.database import Transaction
from treadle._store.sqlite.fairness import READY
from treadle._store.sqlite.waitlists import KEYED

_UNPAUSED = "queue NOT IN (SELECT queue FROM treadle_paused) AND typeof(queue) = 'text' AND typeof(tenant) = 'text'"
_UNCLAIMED = f"""
SELECT queue, tenant, sum(jobs) FROM (
    SELECT queue, tenant, jobs FROM treadle_counts WHERE state = 'pending' AND NOT limited
    UNION ALL
    SELECT queue, tenant, -1 FROM treadle_jobs INDEXED BY treadle_claimed WHERE worker IS NOT NULL AND state = 'pending'
) WHERE {_UNPAUSED} GROUP BY queue, tenant HAVING sum(jobs) > 0
"""
_DUE = f"""
SELECT queue, tenant, count(*), min(run_at)
FROM (SELECT queue, tenant, run_at FROM {FUTURE} AND run_at <= ? ORDER BY run_at LIMIT {10 * BATCH})
WHERE {_UNPAUSED} GROUP BY queue, tenant
"""
_FIRST_OF_DUE_WAITLISTS = f"""
SELECT queue, tenant, 1, run_at FROM treadle_jobs WHERE parked_on = 'limit' AND {_UNPAUSED} AND seq IN (
    SELECT (SELECT seq FROM {KEYED} AND limit_key = list.limit_key AND task = list.task AND queue = list.queue LIMIT 1)
    FROM treadle_lanes AS list INDEXED BY treadle_lanes_by_time
    WHERE look_at <= ? AND NOT EXISTS (SELECT 1 FROM treadle_holds WHERE limit_key = list.limit_key AND ends_at > ?)
    AND queue NOT IN (SELECT queue FROM treadle_paused) LIMIT {BATCH}
)
"""
_NEXT_PRIORITY = """
SELECT priority, run_at FROM {} AND queue = ? AND tenant = ? AND priority < ? ORDER BY priority DESC, run_at LIMIT 1
"""


def backlog(tx: Transaction) -> list[Backlog]:
    found: dict[tuple[str, str], tuple[int, float]] = {}
    parts = chain(_pending(tx), tx.execute(_DUE, tx.now), tx.execute(_FIRST_OF_DUE_WAITLISTS, tx.now, tx.now))
    for queue, tenant, jobs, due_at in parts:
        others, oldest = found.get((queue, tenant), (0, tx.now))
        found[queue, tenant] = others + jobs, min(oldest, due_at) if isinstance(due_at, float) else oldest
    return [Backlog(*names, *figures) for names, figures in sorted(found.items())]


def _pending(tx: Transaction) -> Iterator[tuple[str, str, int, float]]:
    """Yield each queue and tenant's count, and then, with a count of 0, the oldest due time at each priority."""
    sources = [(READY, []), *((f"{unknown_tasks.UNKNOWN} AND task = ?", [task]) for task in unknown_tasks.tasks(tx))]
    for queue, tenant, jobs in tx.execute(_UNCLAIMED):
        yield queue, tenant, jobs, tx.now
        for source, task in sources:
            priority = math.inf
            while first := tx.execute(_NEXT_PRIORITY.format(source), *task, queue, tenant, priority).fetchone():
                priority, due_at = first
                yield queue, tenant, 0, due_at
