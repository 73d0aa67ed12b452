"""Whose jobs a claim takes (F1 to F4). Every store uses this code, and supplies two steps.

The first step *surveys* the ready lists. `Fairness` then makes a `Plan`, and the second step *takes* the jobs. To spare
a round trip, a server whose survey finds just one list takes from it at once.

Queues share the slots, and so do the tenants within each queue. A free slot goes to the one that has the fewest claims
for its weight, over all workers. Of several, it goes to the one that has had the least run time from this handle.
"""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from treadle._model.records import SLOW_SECONDS, Claimed, ClaimRequest, Exchanged
from treadle._store.protocol import BATCH

MIN_PAGE, MAX_PAGE = 16, 256
PREFETCHED_PER_LIST = 20  # A store pays for each list that it takes from, as much as for several jobs.
MAX_ROUNDS = 3
# A job costs at least its trips to the store, and shorter times are mostly noise.
MIN_SECONDS = 0.002


class Survey(Struct, frozen=True):
    """Which ready lists to report. It leaves out full tenants, and queues that are paused or not the worker's.

    Queues come in the order of their names, from the first after `after_queue` and then round from the start. The
    tenants of each come likewise. The survey ends with `page` queues, or with the one that brings it to `BATCH` lists,
    and it has at most `page` tenants of a queue.
    """

    page: int
    after_queue: str
    after_tenant: dict[str, str]  # By queue. A queue that is missing begins with its first tenant.


class ReadyList(Struct, frozen=True, array_like=True, gc=False):
    """The counts are of all workers' claims that are not lent."""

    queue: str
    tenant: str
    weight: int
    claims: int  # Of this tenant in this queue.
    queue_claims: int  # Of all tenants in this queue.
    room: int | None  # How many more claims the tenant may have (F4), or None if it has no limit.


class Plan(Struct, frozen=True):
    """For each pick in turn, a store takes the next job that it can from `lists[pick]`, if there is one."""

    lists: list[tuple[str, str]]  # The queue and the tenant.
    picks: list[int]


class Step(Struct):
    """What a store answers to either step."""

    answer: Exchanged
    lists: list[ReadyList] = []  # The survey, unless the store has taken from its only list.
    stopped: bool = False  # It left the plan early: at a job that may not be prefetched, or at one of its bounds (G2).
    was_locked: bool = False  # It did nothing, because other transactions have locked all the planned jobs.


@dataclass(slots=True)
class _Share:
    """A queue, or a tenant in one queue, during one claim."""

    weight: int
    claims: int
    seconds: float  # How long its next job is expected to run.


class _Turns:
    """The run time that each queue has had, or each tenant of one queue, divided by its weight.

    If there are more of them than a survey shows, a page stays in view until all in it have had their turn.
    """

    def __init__(self) -> None:
        self.after = ""
        self.used: dict[str, float] = {}
        self._page_end: str | None = None
        self._turn = 0.0

    def begin(self, shares: Mapping[str, _Share], is_partial: bool) -> None:
        self._turn = max(share.seconds / share.weight for share in shares.values())
        if is_partial and self._page_end is not None:  # One that has come into view since waits for the next page.
            self.used = {name: self.used.get(name, self._turn) for name in shares}
        elif is_partial:
            self.used, self._page_end = dict.fromkeys(shares, 0.0), [*shares][-1]
        else:  # Nobody saves up time by being idle, or owes more than one turn. Newcomers lose ties.
            known = {name: used for name, used in self.used.items() if name in shares}
            least = min(known.values(), default=0.0)
            self.used = {name: min(used - least, self._turn) for name, used in known.items()}
            self.used |= {name: 0.0 for name in shares if name not in known}
            self.after, self._page_end = "", None

    def end(self, shares: Mapping[str, _Share]) -> None:
        if self._page_end is None:
            return
        for name, share in shares.items():
            # A turn ends after `weight` jobs. If it lasted as long as a neighbour's slow job, other pages would wait.
            if share.claims < share.weight and _rounded(self.used[name]) < _rounded(min(self._turn, share.seconds)):
                return
            self.after = name  # Others come into view in its place, or a large claim would serve this one again.
        self.after, self._page_end, self.used = self._page_end, None, {}


class _Order:
    """Yields names in their fair order, as if each got a job. It changes neither the shares nor the turns."""

    def __init__(self, shares: Mapping[str, _Share], turns: _Turns, by_claims: bool) -> None:
        self._shares, self._by_claims = shares, by_claims
        self._heap = [
            self._entry(name, place, shares[name].claims, used)
            for place, (name, used) in enumerate(turns.used.items())
            if name in shares
        ]
        heapq.heapify(self._heap)

    def first(self) -> str | None:
        return self._heap[0][3] if self._heap else None

    def serve(self, seconds: float) -> None:
        _, _, place, name, claims, used = self._heap[0]
        heapq.heapreplace(self._heap, self._entry(name, place, claims + 1, used + seconds / self._shares[name].weight))

    def drop(self) -> None:
        heapq.heappop(self._heap)

    def _entry(self, name: str, place: int, claims: int, used: float) -> tuple[int, int, int, str, int, float]:
        return claims // self._shares[name].weight if self._by_claims else 0, _rounded(used), place, name, claims, used


class Fairness:
    """Runs the claims of one handle, and remembers whose turn it is. Only one thread may use it at a time."""

    def __init__(self) -> None:
        self._queues = _Turns()
        self._tenants: dict[str, _Turns] = {}
        self._page = MIN_PAGE
        self._was_stopped = False

    def claim(
        self, request: ClaimRequest, survey: Callable[[Survey], Step], take: Callable[[ClaimRequest, Plan], Step]
    ) -> Exchanged:
        after_tenant = {queue: turns.after for queue, turns in self._tenants.items() if turns.after}
        first = survey(Survey(self._page, self._queues.after, after_tenant))
        if first.lists:
            claim = _Claim(request, first.lists, self._page, self._queues, self._tenants)
            self._was_stopped = claim.run(first.answer, take, self._was_stopped)
            # A survey costs the store something for each list, so it is kept in step with what claims get.
            started = min(taken := len(first.answer.jobs), request.slots)
            self._page = max(MIN_PAGE, min(2 * started + (taken - started) // PREFETCHED_PER_LIST, MAX_PAGE))
            for queue in [*islice(self._tenants, max(0, len(self._tenants) - BATCH))]:
                del self._tenants[queue]
        return first.answer


class _Claim:
    def __init__(
        self, request: ClaimRequest, lists: list[ReadyList], page: int, queues: _Turns, tenants: dict[str, _Turns]
    ) -> None:
        self._request, self._queue_turns, self._tenant_turns = request, queues, tenants
        self._room = {each.tenant: math.inf if each.room is None else each.room for each in lists}
        self._tenants = defaultdict[str, dict[str, _Share]](dict)
        for each in lists:
            seconds = max(request.seconds.get((each.queue, each.tenant), 0.0), MIN_SECONDS)
            self._tenants[each.queue][each.tenant] = _Share(each.weight, each.claims, seconds)
        slowest = {queue: max(each.seconds for each in shares.values()) for queue, shares in self._tenants.items()}
        self._queues = {each.queue: _Share(1, each.queue_claims, slowest[each.queue]) for each in lists}
        # Prefetched jobs count as claims, so their tenant could lose slots to one that has slow jobs.
        if max(slowest.values()) >= SLOW_SECONDS:
            self._request = replace(request, prefetch=0)
        # Most claims of quick jobs are prefetched and have no slot, so among such jobs only run time is compared.
        self._by_claims = not self._request.prefetch
        self._is_partial = len(self._queues) >= page or len(lists) >= BATCH
        queues.begin(self._queues, self._is_partial)
        for queue, shares in self._tenants.items():
            tenants[queue] = tenants.pop(queue, _Turns())  # This keeps the least recently used first.
            tenants[queue].begin(shares, len(shares) >= page)
            self._is_partial |= len(shares) >= page

    def run(self, answer: Exchanged, take: Callable[[ClaimRequest, Plan], Step], was_stopped: bool) -> bool:
        """Add the jobs to `answer`, and return whether the store has stopped early since it last prefetched a job.

        A survey does not tell how long the lists are. When one runs out, another round gives its picks to the others.
        """
        request, stopped, rounds = self._request, False, 0
        while rounds < MAX_ROUNDS:
            # A store reads, and may lock, all the jobs of a plan. So after one that stopped, we try a short one first.
            plan = self._plan(min(request.slots + 1, request.wanted) if was_stopped else request.wanted)
            if not plan.picks:
                break
            step = take(request, plan)
            _merge(answer, step.answer)
            self._record(plan, step)
            rounds += not step.was_locked  # A few lists that stay locked would otherwise use up every claim's rounds.
            taken, stopped = len(step.answer.jobs), step.stopped
            was_stopped = stopped or (was_stopped and taken <= request.slots and not step.was_locked)
            slots = max(request.slots - taken, 0)
            request = replace(request, slots=slots, prefetch=request.wanted - taken - slots)
            if stopped or not request.wanted:
                break
        else:
            self._is_partial = True
        if self._is_partial and request.wanted and not stopped:
            answer.next_due = answer.now
        self._queue_turns.end(self._queues)
        for queue, shares in self._tenants.items():
            self._tenant_turns[queue].end(shares)
        return was_stopped

    def _plan(self, most: int) -> Plan:
        queues, room = _Order(self._queues, self._queue_turns, self._by_claims), self._room.copy()
        orders: dict[str, _Order] = {}
        numbers: dict[tuple[str, str], int] = {}
        picks: list[int] = []
        while len(picks) < most and (queue := queues.first()) is not None:
            if queue not in orders:
                orders[queue] = _Order(self._tenants[queue], self._tenant_turns[queue], self._by_claims)
            if (tenant := orders[queue].first()) is None:
                queues.drop()
            elif not room[tenant]:
                orders[queue].drop()
            else:
                seconds = self._tenants[queue][tenant].seconds
                picks.append(numbers.setdefault((queue, tenant), len(numbers)))
                room[tenant] -= 1
                orders[queue].serve(seconds)
                queues.serve(seconds)
        return Plan([*numbers], picks)

    def _record(self, plan: Plan, step: Step) -> None:
        taken = _count(step.answer.jobs)
        for number, picks in Counter(plan.picks).items():
            queue, tenant = plan.lists[number]
            share, jobs = self._tenants[queue][tenant], taken[queue, tenant]
            share.claims += jobs
            self._queues[queue].claims += jobs
            self._room[tenant] -= jobs
            self._tenant_turns[queue].used[tenant] += jobs * share.seconds / share.weight
            self._queue_turns.used[queue] += jobs * share.seconds
            if jobs < picks and not step.stopped:
                del self._tenants[queue][tenant]
                if not self._tenants[queue]:
                    del self._queues[queue]


def _count(jobs: Iterable[Claimed]) -> Counter[tuple[str, str]]:
    return Counter((job.queue, job.tenant) for job in jobs)


def _merge(answer: Exchanged, more: Exchanged) -> None:
    answer.now = more.now
    answer.jobs += more.jobs
    answer.unkeyed += more.unkeyed
    answer.expired += more.expired
    answer.batches |= more.batches
    answer.needs_keys |= more.needs_keys
    answer.next_due = min((due for due in (answer.next_due, more.next_due) if due is not None), default=None)


def _rounded(seconds: float) -> int:
    """Three thirds of a turn have to equal one turn, which sums of floats do not promise."""
    return round(seconds * 1e9)
