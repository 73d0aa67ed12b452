"""What workers report. Every statement here checks the claim's token."""

from collections.abc import Sequence

from treadle._store.records import FINAL, Note, Settlement, Topic
from treadle._store.sqlite.database import Transaction
from treadle._store.sqlite.inserting import insert

_UNCLAIM = "worker = NULL, token = NULL, started_at = NULL, log = NULL, revoked = 0"
_NOTE = """
UPDATE treadle_jobs
SET state = iif(revoked, state, 'running'), started_at = coalesce(started_at, ?),
    progress = coalesce(?, progress), log = coalesce(?, log)
WHERE id = ? AND token = ?
"""
_SETTLE = f"""
UPDATE treadle_jobs
SET state = ?, history = ?, failures = ?, interruptions = ?, crashes = ?, result = ?, error = ?, finished_at = ?,
    run_at = coalesce(?, run_at), progress = coalesce(?, progress), {_UNCLAIM}
WHERE id = ? AND token = ? AND NOT revoked
"""
_SETTLE_REVOKED = f"UPDATE treadle_jobs SET history = ?, {_UNCLAIM} WHERE id = ? AND token = ?"
_RELEASE = f"UPDATE treadle_jobs SET state = iif(revoked, state, 'pending'), {_UNCLAIM} WHERE id = ? AND token = ?"


def note(tx: Transaction, notes: Sequence[Note]) -> None:
    for news in notes:
        tx.execute(_NOTE, news.started_at, news.progress, news.log, news.id, news.token)


def settle(tx: Transaction, settlements: Sequence[Settlement]) -> list[str]:
    """Return the ids of those refused."""
    refused = []
    for after in settlements:
        final = after.state in FINAL
        settled = tx.execute(
            _SETTLE,
            str(after.state),
            after.history,
            after.failures,
            after.interruptions,
            after.crashes,
            after.result,
            after.error,
            tx.now if final else None,
            None if after.delay is None else tx.now + after.delay,
            after.progress,
            after.id,
            after.token,
        ).rowcount
        tx.topics.add(Topic.RESULTS if settled and final else Topic.JOBS)
        if not settled:
            refused.append(after.id)
            tx.execute(_SETTLE_REVOKED, after.history, after.id, after.token)
        elif after.followup:
            insert(tx, [after.followup])
    return refused


def release(tx: Transaction, releases: Sequence[tuple[str, str]]) -> None:
    for job_id, token in releases:
        tx.execute(_RELEASE, job_id, token)
        tx.topics.add(Topic.JOBS)
