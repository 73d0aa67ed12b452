"""Applying what workers report (X2 to X5), and what the end of a claim means for the jobs that wait."""

from collections import defaultdict
from collections.abc import Sequence
from operator import attrgetter

from treadle._model.records import FINAL, ProgressUpdate, Settlement, Topic
from treadle._store.sqlite import dependencies, limits
from treadle._store.sqlite.codec import LISTED, as_list, as_tables
from treadle._store.sqlite.database import Transaction
from treadle._store.sqlite.inserting import insert

_SHARED = attrgetter("token", "state", "failures", "interruptions", "crashes", "error", "delay", "progress", "cause")
_UNCLAIM = "worker = NULL, token = NULL, started_at = NULL, log = NULL, revoked = 0, lent = 0"
_UPDATE_PROGRESS = """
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
# This is a separate statement, so that settlements without a cause do not pay for its trigger and its indexes.
_SET_CAUSE = f"UPDATE treadle_jobs SET cause = ? WHERE id IN {LISTED}"
_SETTLE_REVOKED = f"UPDATE treadle_jobs SET history = ?, {_UNCLAIM} WHERE id = ? AND token = ?"
RELEASE = f"UPDATE treadle_jobs SET state = iif(revoked, state, 'pending'), {_UNCLAIM}"
_RELEASE = f"{RELEASE} WHERE id = ? AND token = ?"
_RELEASE_KEYED = f"{RELEASE}, limit_key = ? WHERE id = ? AND token = ?"
_ANY_WAITING = "SELECT tenant_skipped, EXISTS (SELECT 1 FROM treadle_lanes WHERE look_at <= ?) FROM treadle_meta"


def update_progress(tx: Transaction, updates: Sequence[ProgressUpdate]) -> None:
    for each in updates:
        tx.execute(_UPDATE_PROGRESS, each.started_at, each.progress, each.log, each.lent, each.id, each.token)


def settle(tx: Transaction, settlements: Sequence[Settlement]) -> list[str]:
    """Return the ids of the refused settlements. Those that agree in `_SHARED` are written by one statement."""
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
            tx.topics.add(Topic.JOBS)  # An operator may have retried the job, which can now be claimed (O4).
    final = first.state in FINAL
    times = tx.now if final else None, None if first.delay is None else tx.now + first.delay
    shared = str(first.state), first.failures, first.interruptions, first.crashes, first.error, *times, first.progress
    for sql, rows in as_tables(_SETTLE, 3, values):
        tx.execute(sql, *shared, *rows)
        tx.topics.add(Topic.RESULTS if final else Topic.JOBS)
    if first.cause is not None:
        tx.execute(_SET_CAUSE, first.cause, as_list(values[::3]))
    return refused


def release(tx: Transaction, releases: Sequence[tuple[str, str]], keyed: Sequence[tuple[str, str, str]]) -> None:
    for job_id, token in releases:
        tx.execute(_RELEASE, job_id, token)
    for job_id, token, key in keyed:
        tx.execute(_RELEASE_KEYED, key, job_id, token)
    if releases or keyed:
        tx.topics.add(Topic.JOBS)


def notify_when_a_claim_ends(tx: Transaction) -> None:
    """Record that a claim skipped a full tenant (F5). Without this record, the end of a claim wakes no idle worker."""
    tx.execute("UPDATE treadle_meta SET tenant_skipped = 1 WHERE NOT tenant_skipped")


def advance_waiting_jobs(tx: Transaction) -> bool:
    """After jobs or claims end, notify of any new room (F5, L7) and process dependency events. True if any are left."""
    [(tenant_skipped, recheck_due)] = tx.execute(_ANY_WAITING, tx.now)
    if tenant_skipped:
        tx.execute("UPDATE treadle_meta SET tenant_skipped = 0")
    if tenant_skipped or recheck_due:
        tx.topics.add(Topic.JOBS)
    return dependencies.process_events(tx)
