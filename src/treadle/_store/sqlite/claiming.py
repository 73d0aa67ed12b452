"""Making due jobs pending (X6), and claiming jobs from the ready index for a worker (C1 to C7)."""

from collections import defaultdict
from collections.abc import Iterator

import msgspec

from treadle._model.records import DAMAGED_CAUSE, EXPIRED, Claimed, ClaimRequest, Exchanged, Topic
from treadle._model.rules.limits import key_under
from treadle._store.protocol import BATCH, EXPIRED_BATCH
from treadle._store.sqlite import expiry, operating, settling, unknown_tasks
from treadle._store.sqlite.codec import LISTED, Row, as_list
from treadle._store.sqlite.database import Transaction
from treadle._store.sqlite.fairness import Fairness
from treadle._store.sqlite.tenants import Shares
from treadle._store.sqlite.waitlists import Waitlists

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
_PREFETCH = f"UPDATE treadle_jobs SET worker = ?, token = ?, progress = NULL {_THESE}"
_SET_KEY = f"UPDATE treadle_jobs SET limit_key = ? {_THESE}"
_SET_ASIDE = f"UPDATE treadle_jobs SET parked_on = ? {_THESE}"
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


def claim(tx: Transaction, request: ClaimRequest, fairness: Fairness, fetch_expired: bool) -> Exchanged:
    if not tx.value("SELECT lease_ends_at > ? FROM treadle_workers WHERE id = ?", tx.now, request.worker):
        return Exchanged(tx.now)
    paused = operating.paused(tx)

    def serves(queue: str) -> bool:
        return queue not in paused and (request.queues is None or queue in request.queues)

    shares = Shares(tx, request.max_concurrent)
    waitlists = Waitlists(tx, request, serves, shares)
    scan = Scan(tx, request, shares, waitlists)
    more_expired = fetch_expired and scan.fetch_expired()
    more_unknown = unknown_tasks.take_back(tx, request, serves, fairness, shares)
    waitlists.recheck()
    scan.read(fairness.rows(tx, request, paused, shares))
    scan.write()
    fairness.advance(scan.jobs, shares, request.stride)
    if scan.exhausted and any(share.room == 0 for share in shares.values()):
        settling.notify_when_a_claim_ends(tx)
    next_recheck = waitlists.finish(scan.exhausted, scan.rows_read > 0)
    ask_again = more_expired or scan.cut_short or (scan.exhausted and more_unknown)
    if scan.cancelled or scan.damaged:  # These jobs are now final, which may unblock their dependents.
        ask_again |= settling.advance_waiting_jobs(tx) or (scan.exhausted and Topic.JOBS in tx.topics)
    next_due = tx.now if ask_again else next_recheck
    return Exchanged(tx.now, scan.jobs, next_due=next_due, unkeyed=scan.unkeyed, expired=scan.expired)


class Scan:
    """Decides what becomes of each ready job that a claim reads, and then writes it all with a few statements."""

    def __init__(self, tx: Transaction, request: ClaimRequest, shares: Shares, waitlists: Waitlists) -> None:
        self._tx, self._request, self._shares, self._waitlists = tx, request, shares, waitlists
        self.jobs: list[Claimed] = []
        self.unkeyed: list[Claimed] = []
        self.expired: list[Claimed] = []
        self.rows_read, self.exhausted, self.cut_short = 0, False, False
        # The lists below hold row numbers.
        self.cancelled: list[int] = []
        self.damaged: list[int] = []
        self._claimed: list[int] = []
        self._unkeyed: list[int] = []
        self._expired: list[int] = []
        self._set_aside: defaultdict[str, list[int]] = defaultdict(list)  # By what they wait for: "task" or "limit".
        self._new_keys: defaultdict[str | None, list[int]] = defaultdict(list)

    def fetch_expired(self) -> bool:
        """Claim some jobs that expired between attempts, wherever they wait (E4). True if more may be left."""
        rows, readable = expiry.find_attempted(self._tx, self._request), []
        for row in rows:
            try:
                self.expired.append(msgspec.convert(row, Claimed))
                readable.append(row[-1])
            except msgspec.ValidationError:
                self.damaged.append(row[-1])
        if readable:  # They are written now, so that `read` does not find them again.
            expiry.claim(self._tx, self._request, readable)
        return len(rows) == EXPIRED_BATCH

    def read(self, rows: Iterator[Row]) -> None:
        """Read until the request is met, the rows are exhausted, or a batch of them has been passed over (G2)."""
        wanted = self._request.wanted
        for row in rows:
            if self.rows_read - len(self.jobs) >= BATCH:
                self.cut_short = True
                return
            self.rows_read += 1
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
                self._set_aside["task"].append(seq)
            elif is_expired:
                self.expired.append(job)
                self._expired.append(seq)
            elif not self._take(job, seq, holdable, key) or len(self.jobs) == wanted:
                return
        self.exhausted = True

    def write(self) -> None:
        tx, request = self._tx, self._request
        for key, rows in self._new_keys.items():
            tx.execute(_SET_KEY, key, as_list(rows))
        if started := self._claimed[: request.slots]:
            tx.execute(_START, request.worker, request.token, tx.now, as_list(started))
        if prefetched := self._claimed[request.slots :] + self._unkeyed:
            tx.execute(_PREFETCH, request.worker, request.token, as_list(prefetched))
        if self._expired:
            expiry.claim(tx, request, self._expired)
        for reason, rows in self._set_aside.items():
            tx.execute(_SET_ASIDE, reason, as_list(rows))
        if "task" in self._set_aside:
            tx.topics.add(Topic.JOBS)  # Another worker may know the task.
        endings = (self.cancelled, "cancelled", EXPIRED, None), (self.damaged, "dead", DAMAGED, DAMAGED_CAUSE)
        for rows, *ending in endings:
            if rows:
                tx.execute(_END, *ending, tx.now, as_list(rows))
                tx.topics.add(Topic.RESULTS)

    def _take(self, job: Claimed, seq: int, holdable: bool, stored_key: str | None) -> bool:
        """Take a job, or move it to the waitlist. Return False if it may not be prefetched, which ends the scan."""
        request, share = self._request, self._shares[job.tenant]
        rule = request.limits.get(job.task)
        key = key_under(rule, job.tenant, stored_key) if rule else None
        if key != stored_key:
            self._new_keys[key].append(seq)
        if rule and key is None:
            self.unkeyed.append(job)
            self._unkeyed.append(seq)
        elif rule and key and not self._waitlists.limit(key, rule).room:
            self._set_aside["limit"].append(seq)
        elif len(self.jobs) < request.slots or (
            holdable and not job.interruptions and job.task in request.quick and not rule and share.room is None
        ):
            self.jobs.append(job)
            self._claimed.append(seq)
            if key:
                self._waitlists.count_claim(key, job)
            if share.room:
                share.room -= 1
        else:
            return False
        return True
