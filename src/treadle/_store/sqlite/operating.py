"""What operators do to jobs and queues (O1 to O6)."""

from collections.abc import Collection, Sequence

from treadle._model.records import State, Topic
from treadle._store.sqlite import changes, dependencies, prefetches
from treadle._store.sqlite.codec import LISTED, as_list
from treadle._store.sqlite.database import Transaction

# The plus keeps the planner off the index on state.
CHOSEN = f"id IN {LISTED} AND +state IN {LISTED}"
_RESET_FINAL = f"""
UPDATE treadle_jobs SET failures = 0, interruptions = 0, crashes = 0, error = NULL, cause = NULL, expires_at = NULL,
    finished_at = NULL, prune_at = NULL
WHERE finished_at IS NOT NULL AND {changes.THESE}
"""
_RETRY = f"""
UPDATE treadle_jobs SET state = iif(seq IN (SELECT job FROM treadle_waits), 'blocked', 'pending'), run_at = ?
WHERE {changes.THESE}
"""


def cancel(tx: Transaction, ids: Sequence[str], states: Collection[State]) -> int:
    rows = _choose(tx, ids, states)
    changes.update(tx, rows, f"{changes.CANCELLED}, revoked = worker IS NOT NULL", tx.now, None)
    tx.topics |= {Topic.RESULTS, Topic.REVOCATIONS}
    dependencies.process_events(tx)
    return len(rows)


def retry(tx: Transaction, ids: Sequence[str], states: Collection[State]) -> int:
    rows = _choose(tx, ids, states)
    with changes.changing(tx, rows):
        tx.execute(_RESET_FINAL, as_list(rows))
        tx.execute(_RETRY, tx.now, as_list(rows))
    tx.execute(f"UPDATE treadle_waits SET position = NULL WHERE job IN {LISTED}", as_list(rows))
    tx.topics.add(Topic.JOBS)
    dependencies.process_events(tx)
    return len(rows)


def delete(tx: Transaction, ids: Sequence[str], states: Collection[State]) -> int:
    changes.delete(tx, rows := _choose(tx, ids, states))
    tx.topics.add(Topic.REVOCATIONS)
    dependencies.process_events(tx)
    return len(rows)


def _choose(tx: Transaction, ids: Sequence[str], states: Collection[State]) -> list[int]:
    rows = changes.select(tx, f"treadle_jobs WHERE {CHOSEN}", as_list(ids), as_list(states))
    prefetches.unpack_jobs(tx, rows)
    return rows


def paused(tx: Transaction) -> set[str]:
    return {queue for (queue,) in tx.execute("SELECT queue FROM treadle_paused")}


def set_paused(tx: Transaction, queue: str, paused: bool) -> None:
    if paused:
        tx.execute("INSERT OR IGNORE INTO treadle_paused (queue) VALUES (?)", queue)
    else:
        tx.execute("DELETE FROM treadle_paused WHERE queue = ?", queue)
        tx.topics.add(Topic.JOBS)
