"""Where jobs wait for room under a limit (L3 to L9).

A waitlist is the pending jobs of one limit key, task and queue, and has a row in `treadle_lanes`. Each of its jobs is
either waiting (`parked_on = 'limit'`) or ready, which means that it is in the ready index too. The row's `look_at` is
when claims should recheck the key. No job waits for ever, because one of these is true of every waitlist:

- Its recheck is due, so the next claim that can take its jobs makes the first of them ready.
- Each tenant's first job is ready, and a trigger makes the recheck due when one of them leaves.
- Its key is full, and the recheck is set for when time brings room. If a claim has to end first, a trigger makes the
  recheck due then.

Only a worker knows the rules, so only a claim decides that a key is full.
"""

from collections.abc import Callable, Iterator
from itertools import islice

from treadle._model.records import KEY_SEPARATOR, Claimed, ClaimRequest, LimitRule, Topic, WorkerProfile
from treadle._store.protocol import BATCH
from treadle._store.sqlite.codec import LISTED, as_list, distinct_names, next_name_sql
from treadle._store.sqlite.database import Transaction
from treadle._store.sqlite.fairness import IN_ORDER, READY, TenantLists, Turn
from treadle._store.sqlite.limits import Limit
from treadle._store.sqlite.tenants import Shares

Waitlist = tuple[str, str, str]  # The limit key, the task and the queue.

# For each task and queue, a claim rechecks this many waitlists, plus the two for each slot that claims may make due.
RECHECKS_PER_CLAIM = 50

KEYED = "treadle_jobs INDEXED BY treadle_keyed WHERE state = 'pending' AND worker IS NULL"
# A new job that is its tenant's first on the waitlist stays ready, and so keeps its place among the jobs of other keys.
ADD_NEW_JOBS = f"""
UPDATE treadle_jobs AS new SET parked_on = 'limit'
WHERE id IN {LISTED} AND +state = 'pending' AND worker IS NULL AND parked_on IS NULL AND seq != (
    SELECT seq FROM {KEYED} AND limit_key = new.limit_key AND task = new.task AND queue = new.queue
    AND tenant = new.tenant {IN_ORDER} LIMIT 1
)
"""
_LISTS = TenantLists("seq, tenant", f"{KEYED} AND limit_key = ? AND task = ? AND queue = ?")
_MAKE_READY = f"UPDATE treadle_jobs SET parked_on = NULL WHERE seq IN {LISTED} AND parked_on IS NOT NULL"
_FIRST_READY = f"SELECT seq FROM {READY} AND queue = ? AND tenant = ? {IN_ORDER} LIMIT 1"

_BY_TASK = "treadle_lanes INDEXED BY treadle_lanes_by_task WHERE"
_NEXT_TASK = next_name_sql("task", f"{_BY_TASK} true")
_NEXT_QUEUE = next_name_sql("queue", f"{_BY_TASK} task = ?")
_DUE = f"""
SELECT seq, CAST(limit_key AS TEXT), turn_of, turn_left FROM {_BY_TASK} task = ? AND queue = ? AND look_at <= ?
ORDER BY look_at LIMIT ?
"""
_NEXT_RECHECK = f"SELECT min(look_at) FROM {_BY_TASK} task = ? AND queue = ? AND look_at > ?"
_SET_FULL = f"UPDATE treadle_lanes SET look_at = ?, rule = ? WHERE limit_key = ? AND +task IN {LISTED}"
_SAVE_TURN = "UPDATE treadle_lanes SET turn_of = ?, turn_left = ? WHERE limit_key = ? AND task = ? AND queue = ?"

_BY_RULE = "treadle_lanes INDEXED BY treadle_lanes_by_rule WHERE task = ? AND queue = ?"
_NEXT_RULE = next_name_sql("rule", _BY_RULE)
_MAKE_DUE = (
    f"UPDATE treadle_lanes SET look_at = ?, rule = NULL WHERE seq IN (SELECT seq FROM {_BY_RULE} AND rule = ? LIMIT ?)"
)


class Waitlists:
    """The waitlists during one claim, which calls `recheck`, then `limit` and `count_claim`, and last `finish`."""

    def __init__(self, tx: Transaction, request: ClaimRequest, serves: Callable[[str], bool], shares: Shares) -> None:
        self._tx, self._request, self._serves, self._shares = tx, request, serves, shares
        self._limits: dict[str, Limit] = {}
        self._turns: dict[Waitlist, Turn] = {}
        self._served = self._find_served()
        self._cleared_a_recheck = False

    def limit(self, key: str, rule: LimitRule) -> Limit:
        if key not in self._limits:
            self._limits[key] = Limit(self._tx, key, rule)
        return self._limits[key]

    def recheck(self) -> None:
        """Make ready the first jobs of the waitlists whose recheck is due, as far as their keys have room."""
        made_ready = 0
        for task, queue in self._served:
            due = self._tx.execute(_DUE, task, queue, self._tx.now, RECHECKS_PER_CLAIM + 2 * self._request.slots)
            for seq, key, *turn in due.fetchall():
                if made_ready < BATCH:
                    made_ready += self._recheck_one(seq, (key, task, queue), Turn(*turn))

    def count_claim(self, key: str, job: Claimed) -> None:
        self._limits[key].count_claim()
        if turn := self._turns.get((key, job.task, job.queue)):
            turn.serve(job.tenant, self._shares[job.tenant].weight)

    def finish(self, exhausted: bool, read_any_job: bool) -> float | None:
        """Save the turns and recheck times, once the claim's jobs are written. Return when to ask again."""
        tx = self._tx
        for waitlist, turn in self._turns.items():
            tx.execute(_SAVE_TURN, turn.tenant, turn.left, *waitlist)
        for key, limit in self._limits.items():
            if not limit.room:
                tasks = (task for task, rule in self._request.limits.items() if rule.name == limit.rule.name)
                tx.execute(_SET_FULL, limit.opens_at(), _as_text(limit.rule), key, as_list(tasks))
        served = self._find_served() if self._limits else self._served
        # A waitlist whose tenants are all full stays due. Asking again at once helps only if this claim changed things.
        after = -1 if exhausted and (read_any_job or self._cleared_a_recheck) else tx.now
        rechecks = (tx.value(_NEXT_RECHECK, task, queue, after) for task, queue in served)
        return min((max(at, tx.now) for at in rechecks if at is not None), default=None)

    def _find_served(self) -> list[tuple[str, str]]:
        found = _tasks_and_queues(self._tx)
        return [(task, queue) for task, queue in found if task in self._request.tasks and self._serves(queue)]

    def _recheck_one(self, seq: int, waitlist: Waitlist, turn: Turn) -> int:
        """Return how many jobs were made ready."""
        tx, (key, task, _) = self._tx, waitlist
        rule, count = self._request.limits.get(task), self._request.wanted
        if rule and (key.startswith(rule.name + KEY_SEPARATOR) if rule.by else key == rule.name):
            # A worker whose prefetched jobs fill each free slot asks for no slots, and may not prefetch this job (C4).
            # One extra job makes its claims stop here, until it has a slot to offer.
            count = min(self.limit(key, rule).room, self._request.slots + 1)
        tenants = list(islice(distinct_names(tx, _LISTS.next_tenant, *waitlist), 2)) if count else []
        if len(tenants) > 1:
            return self._recheck_shared(waitlist, turn, count)
        self._cleared_a_recheck = True
        tx.execute("UPDATE treadle_lanes SET look_at = NULL WHERE seq = ?", seq)
        jobs = [job for tenant in tenants for job, _ in tx.execute(_LISTS.page, *waitlist, tenant, count, 0)]
        return tx.execute(_MAKE_READY, as_list(jobs)).rowcount if jobs else 0

    def _recheck_shared(self, waitlist: Waitlist, turn: Turn, count: int) -> int:
        """Let several tenants take turns (L6). The recheck stays due, and finds the same jobs until one is claimed."""
        self._turns[waitlist] = turn
        rows = list(islice(_LISTS.rows(self._tx, waitlist, turn, self._shares, count), count))
        made_ready = self._tx.execute(_MAKE_READY, as_list(job for job, _ in rows)).rowcount
        for job, tenant in rows[:1]:
            if self._tx.value(_FIRST_READY, waitlist[2], tenant) != job:
                # The tenant has other jobs to run first. This job stays ready, and the turn passes to the next tenant.
                turn.tenant, turn.left = tenant, 0
        return made_ready


def recheck_changed_rules(tx: Transaction, workers: Callable[[], list[WorkerProfile]]) -> bool:
    """Make due a batch of the waitlists that were full under a rule that a live worker lacks. True if more are left."""
    left, found = BATCH, list(_tasks_and_queues(tx))
    live = workers() if found else []
    for task, queue in found:
        serving = (each for each in live if task in each.tasks and (each.queues is None or queue in each.queues))
        rules = {_as_text(worker.limits.get(task)) for worker in serving}
        for rule in list(distinct_names(tx, _NEXT_RULE, task, queue)):
            if rules - {rule}:
                left -= tx.execute(_MAKE_DUE, tx.now, task, queue, rule, left).rowcount
                tx.topics.add(Topic.JOBS)
    return not left


def _tasks_and_queues(tx: Transaction) -> Iterator[tuple[str, str]]:
    """Yield each task and queue that has waitlists."""
    return ((task, queue) for task in distinct_names(tx, _NEXT_TASK) for queue in distinct_names(tx, _NEXT_QUEUE, task))


def _as_text(rule: LimitRule | None) -> str:
    return repr(rule and (rule.name, rule.concurrency, rule.rate, float(rule.window), rule.by))
