"""Jobs that expire while they wait. `protocol.py` says which a store cancels, and which it leaves to a worker."""

from treadle._model.records import EXPIRED, ClaimRequest, Topic
from treadle._store.protocol import BATCH, EXPIRED_BATCH
from treadle._store.sqlite.codec import CLAIMED, LISTED, as_list
from treadle._store.sqlite.database import Transaction
from treadle._store.sqlite.fairness import Row
from treadle._store.sqlite.operating import CANCELLED

_EXPIRED = "treadle_jobs INDEXED BY treadle_expiring WHERE expires_at <= ? AND finished_at IS NULL AND worker IS NULL"
_CANCEL = f"""
UPDATE treadle_jobs SET {CANCELLED} WHERE seq IN (SELECT seq FROM {_EXPIRED} AND history IS NULL LIMIT {BATCH})
"""
_ATTEMPTED = f"SELECT {CLAIMED}, seq FROM {_EXPIRED} AND history IS NOT NULL AND task IN {LISTED} LIMIT {EXPIRED_BATCH}"
_HOLD = f"""
UPDATE treadle_jobs SET state = 'pending', parked_on = NULL, worker = ?, token = ?, lent = 1 WHERE seq IN {LISTED}
"""


def cancel_unstarted(tx: Transaction) -> int:
    """Cancel a batch of the expired jobs that have had no attempt, and return how many that was."""
    if cancelled := tx.execute(_CANCEL, tx.now, EXPIRED, tx.now).rowcount:
        tx.topics.add(Topic.RESULTS)
    return cancelled


def find_attempted(tx: Transaction, request: ClaimRequest) -> list[Row]:
    """The rows of some expired jobs that have had an attempt. Each has the fields of `Claimed`, and then its number."""
    return tx.execute(_ATTEMPTED, tx.now, as_list(request.tasks)).fetchall()


def hold(tx: Transaction, request: ClaimRequest, rows: list[int]) -> None:
    """Claim expired jobs for the worker to end. They will not run, so they take none of their tenant's room."""
    tx.execute(_HOLD, request.worker, request.token, as_list(rows))
