"""What operators do to jobs and queues (O1 to O6)."""

from collections.abc import Collection, Sequence

from treadle._model.records import State, Topic
from treadle._store.sqlite import dependencies, settling
from treadle._store.sqlite.codec import LISTED, as_list
from treadle._store.sqlite.database import Transaction

# The plus keeps the planner off the index on state.
CHOSEN = f"id IN {LISTED} AND +state IN {LISTED}"
CANCELLED = "state = 'cancelled', finished_at = ?, error = ?, cause = NULL, unique_key = NULL, parked_on = NULL"
_CANCEL = f"UPDATE treadle_jobs SET {CANCELLED}, revoked = worker IS NOT NULL WHERE {CHOSEN}"
_RESET_FINAL = f"""
UPDATE treadle_jobs SET failures = 0, interruptions = 0, crashes = 0, error = NULL, cause = NULL, expires_at = NULL
WHERE finished_at IS NOT NULL AND {CHOSEN}
"""
_WAIT_AGAIN = f"UPDATE treadle_waits SET position = NULL WHERE job IN (SELECT seq FROM treadle_jobs WHERE {CHOSEN})"
_RETRY = f"""
UPDATE treadle_jobs
SET state = iif(seq IN (SELECT job FROM treadle_waits), 'blocked', 'pending'), run_at = ?, finished_at = NULL
WHERE {CHOSEN}
"""


def cancel(tx: Transaction, ids: Sequence[str], states: Collection[State]) -> int:
    count = tx.execute(_CANCEL, tx.now, None, as_list(ids), as_list(states)).rowcount
    tx.topics |= {Topic.RESULTS, Topic.REVOCATIONS}
    settling.advance_waiting_jobs(tx)
    return count


def retry(tx: Transaction, ids: Sequence[str], states: Collection[State]) -> int:
    chosen = as_list(ids), as_list(states)
    tx.execute(_RESET_FINAL, *chosen)
    tx.execute(_WAIT_AGAIN, *chosen)
    count = tx.execute(_RETRY, tx.now, *chosen).rowcount
    tx.topics.add(Topic.JOBS)
    dependencies.process_events(tx)
    return count


def delete(tx: Transaction, ids: Sequence[str], states: Collection[State]) -> int:
    count = tx.execute(f"DELETE FROM treadle_jobs WHERE {CHOSEN}", as_list(ids), as_list(states)).rowcount
    tx.topics |= {Topic.RESULTS, Topic.REVOCATIONS}
    settling.advance_waiting_jobs(tx)
    return count


def paused(tx: Transaction) -> set[str]:
    return {queue for (queue,) in tx.execute("SELECT queue FROM treadle_paused")}


def set_paused(tx: Transaction, queue: str, paused: bool) -> None:
    if paused:
        tx.execute("INSERT OR IGNORE INTO treadle_paused VALUES (?)", queue)
    else:
        tx.execute("DELETE FROM treadle_paused WHERE queue = ?", queue)
        tx.topics.add(Topic.JOBS)
