"""Moving jobs into the ready index, and out of it to a worker."""

from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import takewhile

import msgspec

from treadle._store.protocol import BATCH
from treadle._store.records import EXPIRED, Claimed, Demand, Topic
from treadle._store.sqlite.database import Transaction
from treadle._store.sqlite.ring import Ring
from treadle._store.sqlite.rows import as_list, names, seek

DAMAGED = "its row in the store is damaged"

_FUTURE = "treadle_jobs INDEXED BY treadle_future WHERE state IN ('scheduled', 'retry')"
_NEXT_DUE = f"SELECT run_at FROM {_FUTURE} AND run_at < 9e999 ORDER BY run_at LIMIT 1"
_PROMOTE = f"""
UPDATE treadle_jobs SET state = 'pending'
WHERE seq IN (SELECT seq FROM {_FUTURE} AND run_at <= ? ORDER BY run_at LIMIT {BATCH})
"""
_PARKED = "treadle_jobs INDEXED BY treadle_parked WHERE"
_NEXT_PARKED_KEY = seek("parked_on", f"{_PARKED} true")
_NEXT_PARKED_QUEUE = seek("queue", f"{_PARKED} parked_on = ?")
_UNPARK = f"""
UPDATE treadle_jobs SET parked_on = NULL
WHERE seq IN (SELECT seq FROM {_PARKED} parked_on = ? AND queue = ? ORDER BY priority DESC, run_at, seq LIMIT ?)
"""
_THESE = "WHERE seq IN (SELECT value FROM json_each(?))"
_START = f"""
UPDATE treadle_jobs SET state = 'running', worker = ?, token = ?, started_at = ?, unique_key = NULL, progress = NULL
{_THESE}
"""
_HOLD = f"UPDATE treadle_jobs SET worker = ?, token = ?, progress = NULL {_THESE}"
_PARK = f"UPDATE treadle_jobs SET parked_on = 'task:' || task {_THESE}"
_END = f"UPDATE treadle_jobs SET state = ?, error = ?, finished_at = ?, unique_key = NULL {_THESE}"


@dataclass
class Picked:
    """The jobs to claim, and the row numbers of all that the walk met."""

    jobs: list[Claimed] = field(default_factory=list)
    claimed: list[int] = field(default_factory=list)
    unknown: list[int] = field(default_factory=list)
    expired: list[int] = field(default_factory=list)
    damaged: list[int] = field(default_factory=list)
    cut_short: bool = False


def promote(tx: Transaction) -> float | None:
    """Make a batch of due jobs pending, and return when the next one is due."""
    due: float | None = tx.value(_NEXT_DUE)
    if due is not None and due <= tx.now:
        tx.execute(_PROMOTE, tx.now)
        tx.topics.add(Topic.JOBS)
        due = tx.value(_NEXT_DUE)
    return due


def claim(tx: Transaction, demand: Demand, ring: Ring) -> Picked:
    if not tx.value("SELECT lease_ends_at > ? FROM treadle_workers WHERE id = ?", tx.now, demand.worker):
        return Picked()
    paused = {queue for (queue,) in tx.execute("SELECT queue FROM treadle_paused")}
    more_parked = _unpark(tx, demand, paused)
    picked = _pick(tx, demand, ring, paused)
    if more_parked and (picked.expired or picked.damaged) and len(picked.jobs) < demand.slots + demand.ahead:
        picked.cut_short = True
    if started := picked.claimed[: demand.slots]:
        tx.execute(_START, demand.worker, demand.token, tx.now, as_list(started))
    if held := picked.claimed[demand.slots :]:
        tx.execute(_HOLD, demand.worker, demand.token, as_list(held))
    if picked.unknown:
        tx.execute(_PARK, as_list(picked.unknown))
        tx.topics.add(Topic.JOBS)
    for state, error, rows in (("cancelled", EXPIRED, picked.expired), ("dead", DAMAGED, picked.damaged)):
        if rows:
            tx.execute(_END, state, error, tx.now, as_list(rows))
            tx.topics.add(Topic.RESULTS)
    return picked


def _unpark(tx: Transaction, demand: Demand, paused: set[str]) -> bool:
    """Take back jobs that other workers did not know, before they can park them again. True if more may be left."""
    wanted, more = demand.slots + demand.ahead, False
    keys = takewhile(lambda key: key.startswith("task:"), names(tx, _NEXT_PARKED_KEY, after="task:"))
    for key in [key for key in keys if key.removeprefix("task:") in demand.tasks]:
        for queue in names(tx, _NEXT_PARKED_QUEUE, key):
            if queue not in paused and (demand.queues is None or queue in demand.queues):
                more |= tx.execute(_UNPARK, key, queue, wanted).rowcount == wanted
    return more


def _pick(tx: Transaction, demand: Demand, ring: Ring, paused: set[str]) -> Picked:
    picked = Picked()
    jobs, wanted = picked.jobs, demand.slots + demand.ahead
    with ExitStack() as cursors:
        for met, row in enumerate(ring.rows(tx, cursors, demand.queues, paused)):
            if met - len(jobs) >= BATCH:
                picked.cut_short = True
                break
            seq, holdable = row[-2:]
            try:
                job = msgspec.convert(row, Claimed)
            except msgspec.ValidationError:
                picked.damaged.append(seq)
                continue
            if job.expires_at is not None and job.expires_at <= tx.now:
                picked.expired.append(seq)
            elif job.task not in demand.tasks:
                picked.unknown.append(seq)
            elif len(jobs) < demand.slots or (holdable and not job.interruptions and job.task in demand.quick):
                jobs.append(job)
                picked.claimed.append(seq)
                if len(jobs) == wanted:
                    break
            else:
                break
    for job in jobs:
        ring.served(job.queue, job.tenant)
    return picked
