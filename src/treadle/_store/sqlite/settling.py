"""What workers report. Nothing is written without the claim's token."""

from collections import defaultdict
from collections.abc import Sequence
from operator import attrgetter

from treadle._model.records import FINAL, ProgressUpdate, Settlement, Topic
from treadle._store.sqlite import limits
from treadle._store.sqlite.codec import LISTED, as_list, as_tables
from treadle._store.sqlite.database import Transaction
from treadle._store.sqlite.inserting import insert

_SHARED = attrgetter("token", "state", "failures", "interruptions", "crashes", "error", "delay", "progress", "cause")
_UNCLAIM = "worker = NULL, token = NULL, started_at = NULL, log = NULL, revoked = 0, lent = 0"
_NOTE = """
UPDATE treadle_jobs
SET state = iif(revoked, state, 'running'), started_at = coalesce(started_at, ?),
    progress = coalesce(?, progress), log = coalesce(?, log), lent = ?
WHERE id = ? AND token = ?
"""
_REFUSED = """
SELECT value FROM json_each(?) AS job
WHERE NOT EXISTS (SELECT 1 FROM treadle_jobs WHERE id = job.value AND token = ? AND NOT revoked)
"""
_SETTLE = f"""
UPDATE treadle_jobs
SET state = ?, failures = ?, interruptions = ?, crashes = ?, error = ?, finished_at = ?, run_at = coalesce(?, run_at),
    progress = coalesce(?, progress), history = column2, result = column3, {_UNCLAIM}
FROM {{rows}} WHERE id = column1
"""
# Apart from the rest, so that other endings run neither its trigger nor its indexes.
_BLAME = f"UPDATE treadle_jobs SET cause = ? WHERE id IN {LISTED}"
_SETTLE_REVOKED = f"UPDATE treadle_jobs SET history = ?, {_UNCLAIM} WHERE id = ? AND token = ?"
RELEASE = f"UPDATE treadle_jobs SET state = iif(revoked, state, 'pending'), {_UNCLAIM}"
_RELEASE = f"{RELEASE} WHERE id = ? AND token = ?"
_RELEASE_KEYED = f"{RELEASE}, limit_key = ? WHERE id = ? AND token = ?"


def note(tx: Transaction, updates: Sequence[ProgressUpdate]) -> None:
    for news in updates:
        tx.execute(_NOTE, news.started_at, news.progress, news.log, news.lent, news.id, news.token)


def settle(tx: Transaction, settlements: Sequence[Settlement]) -> list[str]:
    """Return the ids of those refused."""
    alike: defaultdict[tuple[object, ...], list[Settlement]] = defaultdict(list)
    for settlement in settlements:
        alike[_SHARED(settlement)].append(settlement)
    return [job_id for group in alike.values() for job_id in _settle_alike(tx, group)]


def _settle_alike(tx: Transaction, group: list[Settlement]) -> set[str]:
    first = group[0]
    refused = {job_id for (job_id,) in tx.execute(_REFUSED, as_list(each.id for each in group), first.token)}
    values: list[object] = []
    for each in group:
        if each.id not in refused:
            # sqlite3 binds a bytearray five times as fast as bytes, for which it first looks for an adapter.
            values += each.id, each.history and bytearray(each.history), each.result and bytearray(each.result)
            if each.followup:
                insert(tx, [each.followup])
            if each.hold is not None:
                limits.hold(tx, each.id, each.hold)
        elif tx.execute(_SETTLE_REVOKED, each.history, each.id, each.token).rowcount:
            tx.topics.add(Topic.JOBS)  # It may have been retried meanwhile.
    final = first.state in FINAL
    times = tx.now if final else None, None if first.delay is None else tx.now + first.delay
    shared = str(first.state), first.failures, first.interruptions, first.crashes, first.error, *times, first.progress
    for sql, rows in as_tables(_SETTLE, 3, values):
        tx.execute(sql, *shared, *rows)
        tx.topics.add(Topic.RESULTS if final else Topic.JOBS)
    if first.cause is not None:
        tx.execute(_BLAME, first.cause, as_list(values[::3]))
    return refused


def release(tx: Transaction, releases: Sequence[tuple[str, str]]) -> None:
    for job_id, token in releases:
        tx.execute(_RELEASE, job_id, token)
        tx.topics.add(Topic.JOBS)


def release_keyed(tx: Transaction, keyed: Sequence[tuple[str, str, str]]) -> None:
    for job_id, token, key in keyed:
        tx.execute(_RELEASE_KEYED, key, job_id, token)
        tx.topics.add(Topic.JOBS)
