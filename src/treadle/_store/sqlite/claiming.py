"""Making due jobs pending (X6), and claiming jobs from the ready lists for a worker (C1 to C7)."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain

from treadle._model.records import DAMAGED_CAUSE, EXPIRED, Claimed, ClaimRequest, Exchanged, Topic
from treadle._model.rules.limits import key_under
from treadle._store.fairness import Fairness, Plan, Step, Survey
from treadle._store.protocol import BATCH, EXPIRED_BATCH
from treadle._store.sqlite import changes, dependencies, expiry, operating, prefetches, ready_lists
from treadle._store.sqlite.changes import CANCELLED, THESE, Category
from treadle._store.sqlite.codec import as_list
from treadle._store.sqlite.database import Transaction
from treadle._store.sqlite.ready_lists import Candidate, Page
from treadle._store.sqlite.tenants import Shares
from treadle._store.sqlite.waitlists import Waitlists

DAMAGED = "its row in the store is damaged"

FUTURE = "treadle_jobs INDEXED BY treadle_future WHERE state IN ('scheduled', 'retry')"
_NEXT_DUE = f"SELECT run_at FROM {FUTURE} AND run_at < 9e999 ORDER BY run_at LIMIT 1"
# OR FAIL spares SQLite a copy of each page for undoing the one statement. An error undoes the whole transaction anyway.
_CLAIM = "UPDATE OR FAIL treadle_jobs SET worker = ?, token = ?, progress = NULL"
_START = f"{_CLAIM}, state = 'running', started_at = ?, unique_key = NULL WHERE {THESE}"
_PREFETCH = f"{_CLAIM} WHERE {THESE}"
# These jobs are claimed for the worker to key or to settle. They will not run, so the claims are lent (F4).
_LEND = "state = 'pending', waitlisted = 0, worker = ?, token = ?, lent = 1"
_MAKE_DEAD = "state = 'dead', finished_at = ?, error = ?, cause = ?, unique_key = NULL, waitlisted = 0"


def promote(tx: Transaction) -> float | None:
    """Make a batch of due jobs pending, and return when the next one is due."""
    due: float | None = tx.value(_NEXT_DUE)
    if due is not None and due <= tx.now:
        rows = changes.select(tx, f"{FUTURE} AND run_at <= ? ORDER BY run_at LIMIT {BATCH}", tx.now)
        changes.update(tx, rows, "state = 'pending'")
        tx.topics.add(Topic.JOBS)
        due = tx.value(_NEXT_DUE)
    return due


def claim(tx: Transaction, request: ClaimRequest, fairness: Fairness, fetch_expired: bool) -> Exchanged:
    if not tx.value("SELECT lease_ends_at > ? FROM treadle_workers WHERE id = ?", tx.now, request.worker):
        return Exchanged(tx.now)
    return Claim(tx, request).run(fairness, fetch_expired)


class Claim:
    """One claim. It decides what becomes of each ready job that it reads, and writes that with a few statements."""

    def __init__(self, tx: Transaction, request: ClaimRequest) -> None:
        self._tx, self._request, self._paused = tx, request, operating.paused(tx)
        self._shares = Shares(tx, request.max_concurrent)
        self._waitlists = Waitlists(tx, request, self._paused, self._shares)
        self._rules = self._waitlists.rules
        self._passed_over, self._ended_jobs = 0, False
        self._updates: defaultdict[tuple[str, tuple[object, ...]], list[int]] = defaultdict(list)

    def run(self, fairness: Fairness, fetch_expired: bool) -> Exchanged:
        tx, request, fetched = self._tx, self._request, Exchanged(self._tx.now)
        rows = expiry.find_attempted(tx, request) if fetch_expired else []
        for each in ready_lists.read_whole(tx, rows).values():
            self._sort_out(each, fetched)
        self._write_updates()
        self._waitlists.recheck()
        answer = fairness.claim(request, self._survey, self._take)
        answer.expired += fetched.expired
        is_short = len(answer.jobs) < request.wanted
        if is_short and any(share.room == 0 for share in self._shares.values()):
            tx.execute("UPDATE treadle_meta SET tenant_skipped = 1 WHERE NOT tenant_skipped")  # See F5.
        next_recheck = self._waitlists.finish(len(answer.jobs) < request.slots)
        ask_again = len(rows) == EXPIRED_BATCH or self._passed_over == BATCH
        if self._ended_jobs:  # That may unblock their dependents.
            ask_again |= dependencies.process_events(tx) or (is_short and Topic.JOBS in tx.topics)
        answer.next_due = tx.now if ask_again else answer.next_due or next_recheck
        return answer

    def _survey(self, survey: Survey) -> Step:
        request = self._request
        lists = ready_lists.find_lists(self._tx, survey, request.queues, self._paused, self._shares)
        if len(lists) != 1:
            return Step(Exchanged(self._tx.now), ready_lists.describe(self._tx, lists, self._shares))
        room = self._shares[lists[0][1]].room or request.wanted
        return self._take(request, Plan(lists, [0] * min(request.wanted, room)))

    def _take(self, request: ClaimRequest, plan: Plan) -> Step:
        step, sizes = Step(Exchanged(self._tx.now)), Counter(plan.picks)
        pages = {pick: ready_lists.read(self._tx, *plan.lists[pick], size) for pick, size in sizes.items()}
        firsts = {pick: next(each) for pick, each in pages.items()}
        if (taken := self._take_plain(plan, firsts)) is None:
            lists = {pick: self._runnable(chain([firsts[pick]], pages[pick]), step.answer) for pick in pages}
            taken = self._take_each(request, plan, lists, step)
        step.answer.jobs = [each.job for each in taken]
        self._write_updates()
        self._write_claims(taken[: request.slots], taken[request.slots :])
        return step

    def _take_plain(self, plan: Plan, pages: Mapping[int, Page]) -> list[Candidate] | None:
        """Mostly a worker may take all the jobs that it is offered. If so, return them in order."""
        request, lists = self._request, {}
        tasks = (request.tasks & request.quick if request.prefetch else request.tasks).difference(self._rules)
        for pick, page in pages.items():
            plain = [each for each in page if type(each) is Candidate and each.is_plain and each.job.task in tasks]
            if len(plain) < len(page) or self._shares[plan.lists[pick][1]].room is not None:
                return None
            lists[pick] = iter(plain)
        return [each for pick in plan.picks if (each := next(lists[pick], None))]

    def _take_each(
        self, request: ClaimRequest, plan: Plan, lists: Mapping[int, Iterator[Candidate]], step: Step
    ) -> list[Candidate]:
        taken: list[Candidate] = []
        for pick in plan.picks:
            if (each := next(lists[pick], None)) is None:
                continue
            share = self._shares[plan.lists[pick][1]]
            job, is_limited = each.job, each.limit_key or share.room is not None
            if len(taken) >= request.slots and (
                is_limited or job.interruptions or not each.prefetchable or job.task not in request.quick
            ):
                step.stopped = True  # C4
                break
            taken.append(each)
            if each.limit_key:
                self._waitlists.count_claim(each.limit_key, job)
            if share.room:
                share.room -= 1
        step.stopped |= self._passed_over == BATCH
        return taken

    def _runnable(self, pages: Iterable[Page], answer: Exchanged) -> Iterator[Candidate]:
        """Yield the jobs of a list that can run, until the claim has passed over a batch of others (G2)."""
        for each in chain.from_iterable(pages):
            if self._passed_over == BATCH:
                return
            if runnable := self._sort_out(each, answer):
                yield runnable
            else:
                self._passed_over += 1

    def _sort_out(self, each: Candidate | int, answer: Exchanged) -> Candidate | None:
        """Return the job if it can run now, and otherwise deal with it."""
        now = self._tx.now
        if isinstance(each, int):
            self._end(each, _MAKE_DEAD, DAMAGED, DAMAGED_CAUSE)
            return None
        job = each.job
        is_expired = job.expires_at is not None and job.expires_at <= now
        if is_expired and job.history is None:
            self._end(each.seq, CANCELLED, EXPIRED)
        elif job.task not in self._request.tasks:
            self._updates["waitlisted = 1", ()].append(each.seq)
            self._tx.topics.add(Topic.JOBS)  # Another worker may know the task.
        elif is_expired:
            self._lend(each, answer.expired)
        elif (each.limit_key is None and job.task not in self._rules) or self._check_limit(each, answer):
            return each
        return None

    def _check_limit(self, each: Candidate, answer: Exchanged) -> bool:
        """Correct the job's key (L8), and return whether it has room."""
        rule = self._rules.get(each.job.task)
        key = key_under(rule, each.job.tenant, each.limit_key) if rule else None
        if key != each.limit_key:
            each.limit_key = key
            self._updates["limit_key = ?", (key,)].append(each.seq)
        if rule and key is None:
            self._lend(each, answer.unkeyed)
        elif key and not self._waitlists.admits(key, each):
            self._updates["waitlisted = 1", ()].append(each.seq)
        else:
            return True
        return False

    def _end(self, seq: int, assignments: str, *values: object) -> None:
        self._updates[assignments, (self._tx.now, *values)].append(seq)
        self._ended_jobs = True

    def _lend(self, each: Candidate, extra_jobs: list[Claimed]) -> None:
        extra_jobs.append(each.job)
        self._updates[_LEND, (self._request.worker, self._request.token)].append(each.seq)

    def _write_updates(self) -> None:
        if self._updates:
            with changes.changing(self._tx, [seq for rows in self._updates.values() for seq in rows]):
                for (assignments, values), rows in self._updates.items():
                    self._tx.execute(f"UPDATE treadle_jobs SET {assignments} WHERE {THESE}", *values, as_list(rows))
            self._updates.clear()

    def _write_claims(self, started: list[Candidate], prefetched: list[Candidate]) -> None:
        tx, claim, moved = self._tx, (self._request.worker, self._request.token), Counter[Category]()
        plain = []
        for state, taken in ("running", started), ("pending", prefetched):
            alike = defaultdict(list)
            for each in taken:
                job = each.job
                alike[job.tenant, job.queue, job.task, each.submitted, each.limit_key, each.is_plain].append(each.seq)
            for (tenant, queue, task, submitted, key, is_plain), rows in alike.items():
                moved[Category(tenant, "ready", queue, task, "pending", submitted, key)] -= len(rows)
                moved[Category(tenant, "claimed", queue, task, state, submitted, key)] += len(rows)
                if state == "pending" and is_plain:
                    plain.append(rows)
        if started:
            tx.execute(_START, *claim, tx.now, as_list([each.seq for each in started]))
        if others := {each.seq for each in prefetched}.difference(*prefetches.claim(tx, plain, *claim)):
            tx.execute(_PREFETCH, *claim, as_list(others))
        changes.record(tx, moved)
