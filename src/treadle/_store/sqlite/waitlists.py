"""Where jobs wait for room under a limit.

A lane is the pending jobs of one limit key, task and queue. Each is either parked, or on offer in the ready index. No
job is stranded, because for every lane one of these holds:

- its `look_at` has come, and so the claims that can take its jobs offer the first of them;
- each tenant's first job is on offer, and a trigger sets `look_at` when one leaves;
- its key is full, and `look_at` is when time brings room. If that takes the end of a claim, a trigger sets it then.

Only a worker knows the rules, so only a claim decides that a key is full.
"""

from collections.abc import Callable, Iterator
from itertools import islice

from treadle._model.records import KEY_SEPARATOR, Claimed, ClaimRequest, LimitRule, Topic, WorkerProfile
from treadle._store.protocol import BATCH
from treadle._store.sqlite.codec import LISTED, as_list, names, seek
from treadle._store.sqlite.database import Transaction
from treadle._store.sqlite.fairness import IN_ORDER, READY, Lines, Turn
from treadle._store.sqlite.limits import Limit
from treadle._store.sqlite.tenants import Shares

LANES_AT_ONCE = 50  # Of each task and queue, beyond the two for each slot that claims themselves may leave.

KEYED = "treadle_jobs INDEXED BY treadle_keyed WHERE state = 'pending' AND worker IS NULL"
# A new job that is first in its line stays on offer, and so keeps its place among the jobs of other keys.
PARK_BEHIND = f"""
UPDATE treadle_jobs AS new SET parked_on = 'limit'
WHERE id IN {LISTED} AND +state = 'pending' AND worker IS NULL AND parked_on IS NULL AND seq != (
    SELECT seq FROM {KEYED} AND limit_key = new.limit_key AND task = new.task AND queue = new.queue
    AND tenant = new.tenant {IN_ORDER} LIMIT 1
)
"""
_LINES = Lines("seq, tenant", f"{KEYED} AND limit_key = ? AND task = ? AND queue = ?")
_OFFER = f"UPDATE treadle_jobs SET parked_on = NULL WHERE seq IN {LISTED} AND parked_on IS NOT NULL"
_FIRST_READY = f"SELECT seq FROM {READY} AND queue = ? AND tenant = ? {IN_ORDER} LIMIT 1"

_BY_TASK = "treadle_lanes INDEXED BY treadle_lanes_by_task WHERE"
_NEXT_TASK = seek("task", f"{_BY_TASK} true")
_NEXT_QUEUE = seek("queue", f"{_BY_TASK} task = ?")
_DUE = f"""
SELECT seq, CAST(limit_key AS TEXT), turn_of, turn_left FROM {_BY_TASK} task = ? AND queue = ? AND look_at <= ?
ORDER BY look_at LIMIT ?
"""
_NEXT_LOOK = f"SELECT min(look_at) FROM {_BY_TASK} task = ? AND queue = ? AND look_at > ?"
_FULL = f"UPDATE treadle_lanes SET look_at = ?, rule = ? WHERE limit_key = ? AND +task IN {LISTED}"
_TURN = "UPDATE treadle_lanes SET turn_of = ?, turn_left = ? WHERE limit_key = ? AND task = ? AND queue = ?"

_BY_RULE = "treadle_lanes INDEXED BY treadle_lanes_by_rule WHERE task = ? AND queue = ?"
_NEXT_RULE = seek("rule", _BY_RULE)
_DOUBT = (
    f"UPDATE treadle_lanes SET look_at = ?, rule = NULL WHERE seq IN (SELECT seq FROM {_BY_RULE} AND rule = ? LIMIT ?)"
)


class Lanes:
    """One claim's dealings with limits: `offer`, then `limit` and `served` on its walk, and `conclude` at its end."""

    def __init__(self, tx: Transaction, request: ClaimRequest, serves: Callable[[str], bool], shares: Shares) -> None:
        self._tx, self._request, self._serves, self._shares = tx, request, serves, shares
        self._limits: dict[str, Limit] = {}
        self._turns: dict[tuple[str, str, str], Turn] = {}
        self._mine = self._find_mine()
        self._dealt_with = False

    def limit(self, key: str, rule: LimitRule) -> Limit:
        if key not in self._limits:
            self._limits[key] = Limit(self._tx, key, rule)
        return self._limits[key]

    def offer(self) -> None:
        offered = 0
        for task, queue in self._mine:
            due = self._tx.execute(_DUE, task, queue, self._tx.now, LANES_AT_ONCE + 2 * self._request.slots)
            for seq, key, *turn in due.fetchall():
                if offered < BATCH:
                    offered += self._look_at(seq, (key, task, queue), Turn(*turn))

    def served(self, key: str, job: Claimed) -> None:
        self._limits[key].take()
        if turn := self._turns.get((key, job.task, job.queue)):
            turn.serve(job.tenant, self._shares[job.tenant].weight)

    def conclude(self, came_short: bool, met_any: bool) -> float | None:
        """Once the claim's jobs are written. Return when the worker should ask again."""
        tx = self._tx
        for lane, turn in self._turns.items():
            tx.execute(_TURN, turn.tenant, turn.left, *lane)
        for key, limit in self._limits.items():
            if not limit.room:
                tasks = (task for task, rule in self._request.limits.items() if rule.name == limit.rule.name)
                tx.execute(_FULL, limit.opens_at(), _as_text(limit.rule), key, as_list(tasks))
        mine = self._find_mine() if self._limits else self._mine
        # A lane whose tenants are all full stays due. Asking again helps only if this claim changed something.
        after = -1 if came_short and (met_any or self._dealt_with) else tx.now
        looks = (tx.value(_NEXT_LOOK, task, queue, after) for task, queue in mine)
        return min((max(look, tx.now) for look in looks if look is not None), default=None)

    def _find_mine(self) -> list[tuple[str, str]]:
        return [
            (task, queue) for task, queue in _places(self._tx) if task in self._request.tasks and self._serves(queue)
        ]

    def _look_at(self, seq: int, lane: tuple[str, str, str], turn: Turn) -> int:
        """Return how many jobs were newly offered."""
        tx, (key, task, _) = self._tx, lane
        rule, count = self._request.limits.get(task), self._request.slots + self._request.prefetch
        if rule and (key.startswith(rule.name + KEY_SEPARATOR) if rule.by else key == rule.name):
            # One more than the slots, or a worker that lives on held jobs would never meet one that it cannot hold.
            count = min(self.limit(key, rule).room, self._request.slots + 1)
        tenants = list(islice(names(tx, _LINES.next_tenant, *lane), 2)) if count else []
        if len(tenants) > 1:
            return self._offer_in_turns(lane, turn, count)
        self._dealt_with = True
        tx.execute("UPDATE treadle_lanes SET look_at = NULL WHERE seq = ?", seq)
        jobs = [job for tenant in tenants for job, _ in tx.execute(_LINES.page, *lane, tenant, count, 0)]
        return tx.execute(_OFFER, as_list(jobs)).rowcount if jobs else 0

    def _offer_in_turns(self, lane: tuple[str, str, str], turn: Turn, count: int) -> int:
        """The lane stays due. A turn is spent by claiming, so until then each look finds the same jobs."""
        self._turns[lane] = turn
        rows = list(islice(_LINES.rows(self._tx, lane, turn, self._shares, count), count))
        offered = self._tx.execute(_OFFER, as_list(job for job, _ in rows)).rowcount
        for job, tenant in rows[:1]:
            if self._tx.value(_FIRST_READY, lane[2], tenant) != job:
                # It has other jobs to run first. This one stays on offer, and the key's room goes on to the next.
                turn.tenant, turn.left = tenant, 0
        return offered


def doubt(tx: Transaction, workers: Callable[[], list[WorkerProfile]]) -> bool:
    """Have claims look again at a batch of the lanes that were full under another rule than some live worker's."""
    left, places = BATCH, list(_places(tx))
    live = workers() if places else []
    for task, queue in places:
        takers = (each for each in live if task in each.tasks and (each.queues is None or queue in each.queues))
        rules = {_as_text(worker.limits.get(task)) for worker in takers}
        for rule in list(names(tx, _NEXT_RULE, task, queue)):
            if rules - {rule}:
                left -= tx.execute(_DOUBT, tx.now, task, queue, rule, left).rowcount
                tx.topics.add(Topic.JOBS)
    return not left


def _places(tx: Transaction) -> Iterator[tuple[str, str]]:
    """Each task and queue that has lanes."""
    return ((task, queue) for task in names(tx, _NEXT_TASK) for queue in names(tx, _NEXT_QUEUE, task))


def _as_text(rule: LimitRule | None) -> str:
    return repr(rule and (rule.name, rule.concurrency, rule.rate, float(rule.window), rule.by))
