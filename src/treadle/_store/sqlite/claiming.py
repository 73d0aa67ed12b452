"""Moving jobs into the ready index, and out of it to a worker."""

from collections import defaultdict
from collections.abc import Iterator

import msgspec

from treadle._model.records import DAMAGED_CAUSE, EXPIRED, Claimed, ClaimRequest, Exchanged, Topic
from treadle._store.protocol import BATCH, EXPIRED_BATCH
from treadle._store.sqlite import aftermath, expiry, unknown_tasks
from treadle._store.sqlite.codec import LISTED, as_list
from treadle._store.sqlite.database import Transaction
from treadle._store.sqlite.fairness import Ring, Row
from treadle._store.sqlite.limits import key_under
from treadle._store.sqlite.tenants import Shares
from treadle._store.sqlite.waitlists import Lanes

DAMAGED = "its row in the store is damaged"

FUTURE = "treadle_jobs INDEXED BY treadle_future WHERE state IN ('scheduled', 'retry')"
_NEXT_DUE = f"SELECT run_at FROM {FUTURE} AND run_at < 9e999 ORDER BY run_at LIMIT 1"
_PROMOTE = f"""
UPDATE treadle_jobs SET state = 'pending'
WHERE seq IN (SELECT seq FROM {FUTURE} AND run_at <= ? ORDER BY run_at LIMIT {BATCH})
"""
_THESE = f"WHERE seq IN {LISTED}"
_START = f"""
UPDATE treadle_jobs SET state = 'running', worker = ?, token = ?, started_at = ?, unique_key = NULL, progress = NULL
{_THESE}
"""
_HOLD = f"UPDATE treadle_jobs SET worker = ?, token = ?, progress = NULL {_THESE}"
_REKEY = f"UPDATE treadle_jobs SET limit_key = ? {_THESE}"
_PARK = f"UPDATE treadle_jobs SET parked_on = ? {_THESE}"
_END = f"""
UPDATE treadle_jobs SET state = ?, error = ?, cause = ?, finished_at = ?, unique_key = NULL, parked_on = NULL {_THESE}
"""


def promote(tx: Transaction) -> float | None:
    """Make a batch of due jobs pending, and return when the next one is due."""
    due: float | None = tx.value(_NEXT_DUE)
    if due is not None and due <= tx.now:
        tx.execute(_PROMOTE, tx.now)
        tx.topics.add(Topic.JOBS)
        due = tx.value(_NEXT_DUE)
    return due


def claim(tx: Transaction, request: ClaimRequest, ring: Ring, fetch_expired: bool) -> Exchanged:
    if not tx.value("SELECT lease_ends_at > ? FROM treadle_workers WHERE id = ?", tx.now, request.worker):
        return Exchanged(tx.now)
    paused = {queue for (queue,) in tx.execute("SELECT queue FROM treadle_paused")}

    def serves(queue: str) -> bool:
        return queue not in paused and (request.queues is None or queue in request.queues)

    shares = Shares(tx, request.max_concurrent)
    lanes = Lanes(tx, request, serves, shares)
    walk = Walk(tx, request, shares, lanes)
    more_expired = fetch_expired and walk.fetch_expired()
    more_unknown = unknown_tasks.take_back(tx, request, serves, ring, shares)
    lanes.offer()
    walk.go(ring.rows(tx, request, paused, shares))
    walk.write()
    ring.served(walk.jobs, shares, request.stride)
    if walk.ran_dry and any(share.room == 0 for share in shares.values()):
        aftermath.skipped_a_tenant(tx)
    next_look = lanes.conclude(walk.ran_dry, walk.met > 0)
    ask_again = more_expired or walk.cut_short or (walk.ran_dry and more_unknown)
    if walk.cancelled or walk.damaged:  # That may unblock dependents.
        ask_again |= aftermath.follow_up(tx) or (walk.ran_dry and Topic.JOBS in tx.topics)
    next_due = tx.now if ask_again else next_look
    return Exchanged(tx.now, walk.jobs, next_due=next_due, unkeyed=walk.unkeyed, expired=walk.expired)


class Walk:
    """Decides what becomes of each ready job that a claim meets, and then writes it all with a few statements."""

    def __init__(self, tx: Transaction, request: ClaimRequest, shares: Shares, lanes: Lanes) -> None:
        self._tx, self._request, self._shares, self._lanes = tx, request, shares, lanes
        self.jobs: list[Claimed] = []
        self.unkeyed: list[Claimed] = []
        self.expired: list[Claimed] = []
        self.met, self.ran_dry, self.cut_short = 0, False, False
        # By row number.
        self.cancelled: list[int] = []
        self.damaged: list[int] = []
        self._claimed: list[int] = []
        self._unkeyed: list[int] = []
        self._expired: list[int] = []
        self._parked: defaultdict[str, list[int]] = defaultdict(list)
        self._rekeyed: defaultdict[str | None, list[int]] = defaultdict(list)

    def fetch_expired(self) -> bool:
        """Claim some of the jobs that have expired between attempts, wherever they wait. True if more may be left."""
        rows, readable = expiry.find_attempted(self._tx, self._request), []
        for row in rows:
            try:
                self.expired.append(msgspec.convert(row, Claimed))
                readable.append(row[-1])
            except msgspec.ValidationError:
                self.damaged.append(row[-1])
        if readable:  # They are written now, so that the walk does not meet them again.
            expiry.hold(self._tx, self._request, readable)
        return len(rows) == EXPIRED_BATCH

    def go(self, rows: Iterator[Row]) -> None:
        wanted = self._request.slots + self._request.prefetch
        for row in rows:
            if self.met - len(self.jobs) >= BATCH:
                self.cut_short = True
                return
            self.met += 1
            seq, holdable, key = row[-3:]
            try:
                job = msgspec.convert(row, Claimed)
            except msgspec.ValidationError:
                self.damaged.append(seq)
                continue
            is_expired = job.expires_at is not None and job.expires_at <= self._tx.now
            if is_expired and job.history is None:
                self.cancelled.append(seq)
            elif job.task not in self._request.tasks:
                self._parked["task"].append(seq)
            elif is_expired:
                self.expired.append(job)
                self._expired.append(seq)
            elif not self._meet(job, seq, holdable, key) or len(self.jobs) == wanted:
                return
        self.ran_dry = True

    def write(self) -> None:
        tx, request = self._tx, self._request
        for key, rows in self._rekeyed.items():
            tx.execute(_REKEY, key, as_list(rows))
        if started := self._claimed[: request.slots]:
            tx.execute(_START, request.worker, request.token, tx.now, as_list(started))
        if held := self._claimed[request.slots :] + self._unkeyed:
            tx.execute(_HOLD, request.worker, request.token, as_list(held))
        if self._expired:
            expiry.hold(tx, request, self._expired)
        for reason, rows in self._parked.items():
            tx.execute(_PARK, reason, as_list(rows))
        if "task" in self._parked:
            tx.topics.add(Topic.JOBS)
        endings = (self.cancelled, "cancelled", EXPIRED, None), (self.damaged, "dead", DAMAGED, DAMAGED_CAUSE)
        for rows, *ending in endings:
            if rows:
                tx.execute(_END, *ending, tx.now, as_list(rows))
                tx.topics.add(Topic.RESULTS)

    def _meet(self, job: Claimed, seq: int, holdable: bool, stored_key: str | None) -> bool:
        """Take a job that the worker can run, or set it aside for its limit. False if the walk ends before it."""
        request, share = self._request, self._shares[job.tenant]
        rule = request.limits.get(job.task)
        key = key_under(rule, job.tenant, stored_key) if rule else None
        if key != stored_key:
            self._rekeyed[key].append(seq)
        if rule and key is None:
            self.unkeyed.append(job)
            self._unkeyed.append(seq)
        elif rule and key and not self._lanes.limit(key, rule).room:
            self._parked["limit"].append(seq)
        elif len(self.jobs) < request.slots or (
            holdable and not job.interruptions and job.task in request.quick and not rule and share.room is None
        ):
            self.jobs.append(job)
            self._claimed.append(seq)
            if key:
                self._lanes.served(key, job)
            if share.room:
                share.room -= 1
        else:
            return False
        return True
