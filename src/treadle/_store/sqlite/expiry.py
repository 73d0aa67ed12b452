"""Jobs that expire while they wait. The store cancels some (E2), and leaves the others to a worker (E3)."""

from treadle._model.records import EXPIRED, ClaimRequest, Topic
from treadle._store.protocol import BATCH, EXPIRED_BATCH
from treadle._store.sqlite.codec import CLAIMED, LISTED, Row, as_list
from treadle._store.sqlite.database import Transaction
from treadle._store.sqlite.operating import CANCELLED

_EXPIRED = "treadle_jobs INDEXED BY treadle_expiring WHERE expires_at <= ? AND finished_at IS NULL AND worker IS NULL"
_CANCEL = f"""
UPDATE treadle_jobs SET {CANCELLED} WHERE seq IN (SELECT seq FROM {_EXPIRED} AND history IS NULL LIMIT {BATCH})
"""
_ATTEMPTED = f"SELECT {CLAIMED}, seq FROM {_EXPIRED} AND history IS NOT NULL AND task IN {LISTED} LIMIT {EXPIRED_BATCH}"
_CLAIM = f"""
UPDATE treadle_jobs SET state = 'pending', parked_on = NULL, worker = ?, token = ?, lent = 1 WHERE seq IN {LISTED}
"""


def cancel_unstarted(tx: Transaction) -> int:
    """Cancel a batch of the expired jobs that have had no attempt, and return how many that was."""
    if cancelled := tx.execute(_CANCEL, tx.now, EXPIRED, tx.now).rowcount:
        tx.topics.add(Topic.RESULTS)
    return cancelled


def find_attempted(tx: Transaction, request: ClaimRequest) -> list[Row]:
    """Return some expired jobs that have had an attempt, each as the fields of `Claimed` and then its row number."""
    return tx.execute(_ATTEMPTED, tx.now, as_list(request.tasks)).fetchall()


def claim(tx: Transaction, request: ClaimRequest, rows: list[int]) -> None:
    """Claim expired jobs for the worker to settle. They will not run, so the claims are lent (F4)."""
    tx.execute(_CLAIM, request.worker, request.token, as_list(rows))
