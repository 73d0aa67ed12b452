"""Periodic maintenance: expiring jobs, and deleting what is no longer needed (M1 to M3)."""

from treadle._store.protocol import BATCH
from treadle._store.sqlite import counts, dependencies, expiry, leases, settling, waitlists
from treadle._store.sqlite.codec import LISTED, as_list
from treadle._store.sqlite.database import Transaction

_OLD = """
SELECT seq FROM treadle_jobs INDEXED BY treadle_prunable
WHERE state IN ('completed', 'cancelled') AND NOT pinned AND finished_at <= ? AND worker IS NULL LIMIT ?
"""
# A job that a dependent needs (D7) is pinned, so that later sweeps skip it. A trigger unpins it when a dependent ends.
_PIN = f"""
UPDATE treadle_jobs AS needed SET pinned = 1 WHERE seq IN {LISTED} AND tied AND (
    SELECT 1 FROM treadle_edges CROSS JOIN treadle_jobs AS dependent ON dependent.seq = job
    WHERE upstream = needed.id AND dependent.state NOT IN ('completed', 'cancelled') ORDER BY job DESC LIMIT 1
)
"""
_PRUNE = f"DELETE FROM treadle_jobs WHERE seq IN {LISTED} AND NOT pinned"
_OUTDATED = [
    f"DELETE FROM {table} WHERE rowid IN (SELECT rowid FROM {table} WHERE ends_at < ? LIMIT {BATCH})"
    for table in ("treadle_holds", "treadle_spent", "treadle_serials")
]


def sweep(tx: Transaction, retention: float) -> bool:
    expired = expiry.cancel_unstarted(tx)
    leases.delete_ended(tx)
    more = [
        expired == BATCH,
        _prune(tx, tx.now - retention),
        settling.advance_waiting_jobs(tx) if expired else dependencies.process_events(tx),
        waitlists.recheck_changed_rules(tx, lambda: [worker.profile for worker in leases.workers(tx)]),
        counts.drop_old_minutes(tx),
        *(tx.execute(sql, tx.now).rowcount == BATCH for sql in _OUTDATED),
    ]
    return any(more)


def _prune(tx: Transaction, before: float) -> bool:
    if not (old := [seq for (seq,) in tx.execute(_OLD, before, BATCH)]):
        return False
    tx.execute(_PIN, as_list(old))
    tx.execute(_PRUNE, as_list(old))
    tx.execute("DELETE FROM treadle_counts WHERE jobs = 0")
    return tx.value(_OLD, before, 1) is not None
