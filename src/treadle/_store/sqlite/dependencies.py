"""Unblocking dependents, and cancelling those whose upstream job is lost.

Triggers leave news of each upstream job that ends, and calls pass it on a batch at a time. A dependent remembers the
position of an upstream job that it was still waiting for, and looks on from there, so a fan-in reads each edge only a
few times. No count is kept that a retry could make wrong: the jobs themselves are read again before it is unblocked.
"""

from collections.abc import Sequence

from treadle._model.records import UPSTREAM_LOST, Blocker, State, Topic
from treadle._store.protocol import BATCH
from treadle._store.sqlite.codec import LISTED, as_list
from treadle._store.sqlite.database import Transaction

_UNREVIEWED = "treadle_waits INDEXED BY treadle_unreviewed WHERE position IS NULL"
_ANY_WORK = f"SELECT EXISTS (SELECT 1 FROM treadle_news) OR EXISTS (SELECT 1 FROM {_UNREVIEWED})"
_NEXT_UNREVIEWED = f"SELECT job, allow_failed, edges FROM {_UNREVIEWED} LIMIT 1"
_NEXT_NEWS = """
SELECT news.rowid, upstream, state FROM treadle_news AS news LEFT JOIN treadle_jobs ON id = upstream
ORDER BY news.rowid LIMIT 1
"""
_DEPENDENTS = """
SELECT edge.job, state = 'blocked' AND wait.position IS NOT NULL, allow_failed, wait.position
FROM treadle_news AS news
CROSS JOIN treadle_edges AS edge ON edge.upstream = news.upstream AND edge.job > told
LEFT JOIN treadle_waits AS wait ON wait.job = edge.job
LEFT JOIN treadle_jobs ON seq = wait.job
WHERE news.rowid = ? ORDER BY edge.job LIMIT ?
"""
_UPSTREAM = "treadle_edges LEFT JOIN treadle_jobs ON id = upstream WHERE job = ?"
_AWAITED = "iif(?, finished_at IS NULL AND id IS NOT NULL, state IS NOT 'completed')"  # Given `allow_failed`.
_FIRST_AWAITED = f"SELECT position FROM {_UPSTREAM} AND position >= ? AND {_AWAITED} ORDER BY position LIMIT 1"
_LOST = f"SELECT upstream FROM {_UPSTREAM} AND (id IS NULL OR state = 'cancelled') ORDER BY position"
_FIRST_LOST = f"{_LOST} LIMIT 1"
# With max(), the other columns come from the row that has it.
_BLOCKER = f"SELECT id, state, count(*), max(state = 'dead') FROM {_UPSTREAM} AND id IS NOT NULL AND {_AWAITED}"
_BLOCKED = f"""
SELECT id, job, allow_failed FROM treadle_jobs CROSS JOIN treadle_waits ON job = seq
WHERE id IN {LISTED} AND +state = 'blocked'
"""
_CANCELLED_WAITING = f"""
SELECT id, job FROM treadle_jobs CROSS JOIN treadle_waits ON job = seq
WHERE id IN {LISTED} AND +state = 'cancelled' AND NOT allow_failed
"""
_UNBLOCK = """
UPDATE treadle_jobs SET state = iif(run_at > ?, 'scheduled', 'pending'), run_at = max(run_at, ?)
WHERE seq = ? AND state = 'blocked'
"""
_CANCEL = """
UPDATE treadle_jobs SET state = 'cancelled', finished_at = ?, error = ?, unique_key = NULL
WHERE seq = ? AND state = 'blocked'
"""
_WAIT_AT = "UPDATE treadle_waits SET position = ? WHERE job = ?"


def move_on(tx: Transaction) -> bool:
    """Do a batch. True if work is left."""
    if not tx.value(_ANY_WORK):
        return False
    left = BATCH
    while left > 0 and (unreviewed := tx.execute(_NEXT_UNREVIEWED).fetchone()):
        job, allow_failed, edges = unreviewed
        _review(tx, job, allow_failed)
        left -= edges
    while left > 0 and (news := tx.execute(_NEXT_NEWS).fetchone()):
        left -= _tell(tx, left, *news) or 1
    if more := bool(tx.value(_ANY_WORK)):
        tx.topics.add(Topic.JOBS)
    return more


def upstream(tx: Transaction, job_id: str) -> list[str]:
    sql = "SELECT upstream FROM treadle_edges WHERE job = (SELECT seq FROM treadle_jobs WHERE id = ?) ORDER BY position"
    return [each for (each,) in tx.execute(sql, job_id)]


def blockers(tx: Transaction, ids: Sequence[str]) -> dict[str, Blocker]:
    found = {}
    for job_id, job, allow_failed in tx.execute(_BLOCKED, as_list(ids)).fetchall():
        [(blocker, state, remaining, _)] = tx.execute(_BLOCKER, job, allow_failed)
        if state in list(State):
            found[job_id] = Blocker(blocker, State(state), remaining)
    return found


def lost_upstream(tx: Transaction, ids: Sequence[str]) -> dict[str, list[str]]:
    cancelled = tx.execute(_CANCELLED_WAITING, as_list(ids)).fetchall()
    return {job_id: lost for job_id, job in cancelled if (lost := [each for (each,) in tx.execute(_LOST, job)])}


def _review(tx: Transaction, job: int, allow_failed: bool) -> None:
    """For a job that is new or retried, and so has missed the news."""
    tx.execute(_WAIT_AT, 0, job)
    if not allow_failed and (lost := tx.value(_FIRST_LOST, job)):
        _cancel(tx, job, lost)
    else:
        _look_on(tx, job, allow_failed, 0)


def _tell(tx: Transaction, most: int, news: int, upstream: str, state: str | None) -> int:
    """Return how many dependents were told."""
    dependents = tx.execute(_DEPENDENTS, news, most).fetchall()
    if len(dependents) < most:
        tx.execute("DELETE FROM treadle_news WHERE rowid = ?", news)
    else:
        tx.execute("UPDATE treadle_news SET told = ? WHERE rowid = ?", dependents[-1][0], news)
    for job, listening, allow_failed, position in dependents:
        if listening and not allow_failed and state in (None, State.CANCELLED):
            _cancel(tx, job, upstream)
        elif listening:
            _look_on(tx, job, allow_failed, position)
    return len(dependents)


def _look_on(tx: Transaction, job: int, allow_failed: bool, start: int) -> None:
    position = tx.value(_FIRST_AWAITED, job, start, allow_failed)
    if position is None and start:  # One that it has passed may have been retried since.
        position = tx.value(_FIRST_AWAITED, job, 0, allow_failed)
    if position is not None:
        if position != start:
            tx.execute(_WAIT_AT, position, job)
    elif tx.execute(_UNBLOCK, tx.now, tx.now, job).rowcount:
        tx.execute("DELETE FROM treadle_waits WHERE job = ?", job)
        tx.topics.add(Topic.JOBS)


def _cancel(tx: Transaction, job: int, lost: str) -> None:
    tx.execute(_CANCEL, tx.now, UPSTREAM_LOST.format(lost), job)
    tx.topics.add(Topic.RESULTS)
