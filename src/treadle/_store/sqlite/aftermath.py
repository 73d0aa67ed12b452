"""What follows from the end of a job or of a claim, for the jobs that were waiting for it."""

from treadle._model.records import Topic
from treadle._store.sqlite import dependencies
from treadle._store.sqlite.database import Transaction

_AWAITED = "SELECT tenant_skipped, EXISTS (SELECT 1 FROM treadle_lanes WHERE look_at <= ?) FROM treadle_meta"


def skipped_a_tenant(tx: Transaction) -> None:
    """Have the next end of a claim ring. Otherwise it does not, so that idle workers sleep on."""
    tx.execute("UPDATE treadle_meta SET tenant_skipped = 1 WHERE NOT tenant_skipped")


def follow_up(tx: Transaction) -> bool:
    """Ring if there may be new room under a limit, and move dependencies on. True if work is left."""
    [(tenant_skipped, lane_due)] = tx.execute(_AWAITED, tx.now)
    if tenant_skipped:
        tx.execute("UPDATE treadle_meta SET tenant_skipped = 0")
    if tenant_skipped or lane_due:
        tx.topics.add(Topic.JOBS)
    return dependencies.move_on(tx)
