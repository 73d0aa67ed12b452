"""Where jobs wait for room under a limit, or for a worker that knows their task (L3 to L9, C7).

A waitlist has the waitlisted jobs of one limit key, task and queue. The key is empty for jobs that have none. No job
waits for ever, because one of these is true of every waitlist:

- Its recheck is due, so the next claim that can take its jobs makes the first of them ready.
- Each tenant's first job is ready, and the recheck becomes due when one of them leaves.
- Its key is full, and the recheck is set for when time brings room. If a claim has to end first, it becomes due then.

`changes.py` creates and drops the waitlists, and makes their rechecks due.
"""

import math
from collections.abc import Iterator

from treadle._model.records import Claimed, ClaimRequest, Topic
from treadle._model.rules.limits import fits
from treadle._store.protocol import BATCH
from treadle._store.sqlite import changes, limits
from treadle._store.sqlite.changes import WAITLISTED
from treadle._store.sqlite.codec import Row, distinct_names, next_name_sql, rotated_names
from treadle._store.sqlite.database import Transaction
from treadle._store.sqlite.limits import Limit
from treadle._store.sqlite.ready_lists import IN_ORDER, IS_READY, Candidate
from treadle._store.sqlite.tenants import Shares

Waitlist = tuple[str, str, str]  # The limit key, the task and the queue.

# For each task and queue, a claim rechecks this many waitlists, plus the two for each slot that claims may make due.
RECHECKS_PER_CLAIM = 50
FEW = 16  # How many jobs, or tenants, may be on the ready lists before a claim is known to want them.

KEYED_READY = f"treadle_jobs INDEXED BY treadle_keyed WHERE {IS_READY} AND limit_key >= ' ' AND limit_key = ?"
NEXT_TENANT = next_name_sql("tenant", WAITLISTED)
# The jobs that are ready already count among the first, so repeated rechecks do not empty the waitlist.
_FIRST_JOBS = f"""
SELECT seq, 1, priority, run_at FROM {WAITLISTED} AND tenant = ?
UNION ALL SELECT seq, 0, priority, run_at FROM {KEYED_READY} AND task = ? AND queue = ? AND tenant = ?
{IN_ORDER} LIMIT ?
"""
_FIRST_WAITLISTED = f"{WAITLISTED} AND tenant = ? {IN_ORDER} LIMIT ?"
_HEAD = f"SELECT -priority, run_at + 0, seq FROM {_FIRST_WAITLISTED}"

_DUE = "treadle_waitlists INDEXED BY treadle_due_rechecks WHERE recheck_at = 0"
_NEXT_TASK = next_name_sql("task", _DUE)
_NEXT_QUEUE = next_name_sql("queue", f"{_DUE} AND task = ?")
_FIRST_DUE = f"SELECT CAST(limit_key AS TEXT), last_tenant FROM {_DUE} AND task = ? AND queue = ? LIMIT ?"
_TIMED = "treadle_waitlists INDEXED BY treadle_rechecks WHERE recheck_at > 0"
_NEXT_TIME = f"SELECT min(recheck_at) FROM {_TIMED}"
_MAKE_DUE = "UPDATE treadle_waitlists SET recheck_at = 0 WHERE seq IN (SELECT seq FROM {} LIMIT {})"
_SET_RECHECK = "UPDATE treadle_waitlists SET recheck_at = ? WHERE limit_key = ? AND task = ?"
_SET_TENANT = "UPDATE treadle_waitlists SET last_tenant = ? WHERE limit_key = ? AND task = ? AND queue = ?"


class Waitlists:
    """The waitlists during one claim, which calls `recheck`, then `admits` and `count_claim`, and last `finish`."""

    def __init__(self, tx: Transaction, request: ClaimRequest, paused: set[str], shares: Shares) -> None:
        self._tx, self._request, self._paused, self._shares = tx, request, paused, shares
        self.rules = limits.rules(tx)
        self._limits: dict[str, Limit] = {}
        self._met: set[tuple[str, str]] = set()  # Each key and task whose room was asked for.
        self._last_tenants: dict[Waitlist, str] = {}
        self._heads: dict[tuple[str, ...], Row | None] = {}  # The first waitlisted job, by waitlist and tenant.
        self._in_use = bool(tx.value("SELECT 1 FROM treadle_waitlists LIMIT 1"))
        self._has_overrides, self._has_holds = limits.has_overrides_and_holds(tx) if self.rules else (False, False)

    def recheck(self) -> None:
        """Make ready the first jobs of the waitlists whose recheck is due, as far as their keys have room."""
        if not self._in_use:
            return
        tx, most = self._tx, RECHECKS_PER_CLAIM + 2 * self._request.slots
        tx.execute(_MAKE_DUE.format(f"{_TIMED} AND recheck_at <= ?", BATCH), tx.now)
        rows: list[int] = []
        left = BATCH
        for task, queue in list(self._due()):
            for key, last_tenant in tx.execute(_FIRST_DUE, task, queue, min(most, left)).fetchall():
                if len(rows) < BATCH:
                    rows += self._recheck_one((key, task, queue), last_tenant)
                left -= 1
        changes.update(tx, rows, "waitlisted = 0")

    def admits(self, key: str, candidate: Candidate) -> bool:
        """Return whether the job's key has room, and no waitlisted job of its tenant comes before it (L6)."""
        job, rule = candidate.job, self.rules[candidate.job.task]
        if rule.ordered:  # The job is its key's first, so the key has no claim, and most need no closer look.
            return not (rule.rate or self._has_overrides or self._has_holds) or self._room(key, job.task) > 0
        if not self._room(key, job.task):
            return False
        if self._in_use and (part := (key, job.task, job.queue, job.tenant)) not in self._heads:
            self._heads[part] = self._tx.execute(_HEAD, *part, 1).fetchone()
        head = self._in_use and self._heads[part]
        return not head or (candidate.rank, job.run_at, candidate.seq) < head

    def count_claim(self, key: str, job: Claimed) -> None:
        rule = self.rules[job.task]
        if key in self._limits:
            self._limits[key].count_claim(rule)
        if not rule.by:  # Any other key has only one tenant.
            self._last_tenants[key, job.task, job.queue] = job.tenant

    def finish(self, has_free_slots: bool) -> float | None:
        """Save the turns and recheck times, once the claim's jobs are written. Return when to ask again."""
        tx = self._tx
        for waitlist, tenant in self._last_tenants.items():
            tx.execute(_SET_TENANT, tenant, *waitlist)
        for key, task in self._met:
            if not self._limits[key].room(rule := self.rules[task]):
                tx.execute(_SET_RECHECK, self._limits[key].opens_at(rule), key, task)
        if not self._in_use and not self._met:
            return None
        return tx.now if has_free_slots and any(self._due()) else tx.value(_NEXT_TIME)

    def _due(self) -> Iterator[tuple[str, str]]:
        """Yield each task and queue of this worker that has a recheck due."""
        tasks, queues = self._request.tasks, self._request.queues
        for task in tasks.intersection(distinct_names(self._tx, _NEXT_TASK)):
            for queue in distinct_names(self._tx, _NEXT_QUEUE, task):
                if queue not in self._paused and (queues is None or queue in queues):
                    yield task, queue

    def _room(self, key: str, task: str) -> int:
        if key not in self._limits:
            self._limits[key] = Limit(self._tx, key, self._has_overrides)
        self._met.add((key, task))
        return self._limits[key].room(self.rules[task])

    def _recheck_one(self, waitlist: Waitlist, last_tenant: str) -> list[int]:
        """Return the jobs to make ready."""
        key, task, _ = waitlist
        rule = self.rules.get(task)
        if not rule or not fits(rule, key):
            return self._recheck_unlimited(waitlist, last_tenant)
        # A worker whose prefetched jobs fill each free slot asks for no slots, and may not prefetch this job (C4).
        # One extra job makes its claims stop here, until it has a slot to offer.
        if not (count := min(self._room(key, task), self._request.slots + 1)):
            return []
        tenants, full = list[str](), list[str]()
        for tenant in rotated_names(self._tx, NEXT_TENANT, last_tenant, *waitlist):
            if len(tenants) == count:
                break
            (full if self._shares[tenant].room == 0 else tenants).append(tenant)
        else:
            self._tx.execute(f"{_SET_RECHECK} AND queue = ?", None, *waitlist)
        jobs = [self._first_jobs(waitlist, tenant, math.ceil(count / len(tenants))) for tenant in tenants]
        if jobs and not jobs[0] and not rule.by:
            # The tenant has had other jobs to run first. This job stays ready, and the turn passes to the next tenant.
            self._last_tenants[waitlist] = tenants[0]
        # A full tenant's first job waits in its ready list, where it takes no room from the others.
        return [seq for rows in jobs + [self._first_jobs(waitlist, tenant, 1) for tenant in full] for seq in rows]

    def _recheck_unlimited(self, waitlist: Waitlist, last_tenant: str) -> list[int]:
        """Return little more than this claim can use, since a worker that lacks the task would move the rest back."""
        rows: list[int] = []
        for turn, tenant in enumerate(rotated_names(self._tx, NEXT_TENANT, last_tenant, *waitlist)):
            if turn == FEW or len(rows) >= BATCH:
                break
            rows += changes.select(self._tx, _FIRST_WAITLISTED, *waitlist, tenant, self._request.wanted + FEW)
            self._last_tenants[waitlist] = tenant
        if not rows:  # Its jobs have been edited by hand. A recheck that stayed due would keep workers asking.
            self._tx.execute(f"{_SET_RECHECK} AND queue = ?", None, *waitlist)
        return rows

    def _first_jobs(self, waitlist: Waitlist, tenant: str, count: int) -> list[int]:
        found = self._tx.execute(_FIRST_JOBS, *waitlist, tenant, *waitlist, tenant, count)
        return [seq for seq, is_waitlisted, _, _ in found if is_waitlisted]


def recheck_all(tx: Transaction) -> None:
    """Start on the rechecks that a changed override calls for. Sweeps do the rest (K5)."""
    tx.execute("UPDATE treadle_meta SET rechecked_to = 0")
    recheck_changed_rules(tx)
    tx.topics.add(Topic.JOBS)


def recheck_changed_rules(tx: Transaction) -> bool:
    """After a rule has changed, make due the rechecks of the next batch of waitlists. Return True if more are left."""
    if (after := tx.value("SELECT rechecked_to FROM treadle_meta")) is None:
        return False
    batch = "treadle_waitlists WHERE seq > ? ORDER BY seq"
    if tx.execute(_MAKE_DUE.format(batch, BATCH), after).rowcount:
        tx.topics.add(Topic.JOBS)
    last = tx.value(f"SELECT seq FROM {batch} LIMIT 1 OFFSET {BATCH - 1}", after)
    tx.execute("UPDATE treadle_meta SET rechecked_to = ?", last)
    return last is not None
