"""Seeded walks through everything at once, checked against the jobs themselves after each step.

Rules: L1, L5, F4, R5, R12.
"""

import random
from collections import Counter

import pytest

from tests.store.conformance.kit import HOUR, YEAR, Worker, asks_again, found, ids, key_of, new, sweep
from treadle._model.records import CANCELLABLE, FINAL, RETRYABLE, Exchange, Keyed, LimitRule, State, Submission

RULES = {
    "shared": LimitRule("shared", concurrency=2),
    "also shared": LimitRule("shared", concurrency=2),
    "keyed": LimitRule("keyed", concurrency=1, by="account"),
    "rated": LimitRule("rated", rate=2, window=2.5 * HOUR),
}
TASKS, TENANTS, QUEUES = ("free", *RULES), ("default", "a", "b"), ("p", "q")
STEPS = {"add": 8, "claim": 7, "end": 7, "update": 1, "operate": 2, "configure": 1, "wait": 1, "sweep": 1, "fill": 2}


def true_key(job):
    rule = RULES.get(job.task)
    return rule and (key_of(job.payload.decode(), job.tenant, rule.name) if rule.by else rule.name)


class Walk:
    def __init__(self, handles, seed):
        self.store, self.random = handles[0], random.Random(seed)
        self.workers = [Worker(handle, TASKS, limits=RULES) for handle in handles]
        self.added, self.jobs, self.ended = {}, {}, {}
        self.submitted, self.lent, self.paused = set(), set(), set()
        self.max_concurrent, self.held_until, self.rated = {}, {}, []
        self.hour = 0

    def pick(self, *choices):
        return self.random.choice(choices)

    def some(self, condition, count=1):
        fitting = [job for job in self.jobs.values() if condition(job)]
        return self.random.sample(fitting, min(count, len(fitting)))

    def holder(self, job):
        return next(worker for worker in self.workers if worker.id == job.worker)

    def add(self):
        fields = {"task": self.pick(*TASKS), "payload": self.pick(b"x", b"y"), "tenant": self.pick(*TENANTS)}
        upstream = self.some(lambda job: job.tenant == fields["tenant"], self.pick(0, 0, 0, 1, 2))
        job = new(
            **fields,
            queue=self.pick(*QUEUES),
            priority=self.pick(0, 0, 1),
            delay=self.pick(0, 0, 0, HOUR / 2),
            expires_in=self.pick(None, None, None, 1.5 * HOUR),
            limit_key=self.pick(None, *[true_key(new(**fields))] * 2),
            after=tuple(ids(upstream)),
            allow_failed=self.pick(False, True),
        )
        self.added[job.id] = job
        if upstream or self.pick(True, False):
            self.store.insert([job])
        else:
            self.store.submit([Submission(job.tenant, [job])])
            self.submitted.add(job.id)

    def claim(self, worker=None, **request):
        """Return whether to ask again."""
        worker = worker or self.pick(*self.workers)
        answer = worker.ask(**request or {"slots": self.pick(1, 3), "queues": self.pick(None, ("p",), ("q",))})
        for job in answer.jobs:
            assert not self.obstacle(job), f"claimed in spite of {self.obstacle(job)}"
            self.jobs[job.id].worker = worker.id
            self.rated += [self.hour] * (job.task == "rated")
        if answer.unkeyed:
            worker.store.exchange(
                Exchange(keyed=[Keyed(job.id, worker.tokens[job.id], true_key(job)) for job in answer.unkeyed])
            )
        worker.finish([job.id for job in answer.expired], State.DEAD)
        self.look()
        return bool(answer.jobs or answer.unkeyed or answer.expired) or asks_again(answer)

    def end(self):
        for job in self.some(lambda job: job.worker, self.pick(1, 2)):
            state = self.pick(*[State.COMPLETED] * 4, State.DEAD, State.RETRY, State.PENDING, None)
            hold = HOUR / 2 if state is State.RETRY and not job.revoked and self.pick(True, False) else None
            if state:
                self.holder(job).settle(job.id, state, delay=HOUR / 2 if state is State.RETRY else None, hold=hold)
            else:
                self.holder(job).release(job.id)
            if hold and job.limit_key:
                self.held_until[job.limit_key] = self.hour + 1
            self.lent.discard(job.id)

    def update(self):
        for job in self.some(lambda job: job.worker):
            self.lent ^= {job.id}
            self.holder(job).update(job.id, lent=job.id in self.lent)

    def operate(self):
        act, states = self.pick(
            (self.store.cancel, CANCELLABLE), (self.store.retry, RETRYABLE), (self.store.delete, set(State))
        )
        jobs = self.some(lambda job: job.state in states, 2)
        assert act(ids(jobs), states) == len(jobs)

    def configure(self):
        name, queue = self.pick(*TENANTS), self.pick(*QUEUES)
        self.max_concurrent[name] = self.pick(None, 1, 2)
        self.store.set_tenant(name, {"max_concurrent": self.max_concurrent[name], "weight": self.pick(None, 3)})
        self.paused = self.pick(set(), set(), {queue})
        for queue in QUEUES:
            self.store.set_paused(queue, queue in self.paused)

    def wait(self):
        self.hour += 1
        self.store.advance_clock(HOUR)

    def sweep(self):
        sweep(self.store, self.pick(YEAR, HOUR / 2))

    def fill(self):
        """With no help from a sweep, claims take all that can run."""
        worker = self.pick(*self.workers)
        assert not all(self.claim(worker, slots=20) for _ in range(50))
        for job in self.jobs.values():
            if job.state is State.PENDING and not job.worker:
                assert self.obstacle(job), f"stranded: {job}"
            elif job.state is State.BLOCKED:
                assert self.is_rightly_blocked(self.added[job.id]), f"stranded: {job}"

    def obstacle(self, job):
        claimed = [each for each in self.jobs.values() if each.worker]
        rule, limit = RULES.get(job.task), self.max_concurrent.get(job.tenant)
        if job.queue in self.paused:
            return "a pause"
        if limit and sum(each.tenant == job.tenant and each.id not in self.lent for each in claimed) >= limit:
            return "the tenant's limit"
        if rule and rule.concurrency and sum(true_key(each) == true_key(job) for each in claimed) >= rule.concurrency:
            return "a full key"
        if rule and rule.rate and sum(hour > self.hour - rule.window / HOUR for hour in self.rated) >= rule.rate:
            return "a rate"
        return "a hold" if self.held_until.get(true_key(job), 0) > self.hour else None

    def is_rightly_blocked(self, job):
        states = {self.jobs[each].state if each in self.jobs else None for each in job.after}
        if job.allow_failed:
            return states - FINAL - {None}
        return states != {State.COMPLETED} and not states & {None, State.CANCELLED}

    def look(self):
        self.jobs = {job.id: job for job in self.store.get(list(self.added))}
        for job_id in self.added:
            state = self.jobs[job_id].state if job_id in self.jobs else None
            if state is None or state in FINAL:
                self.ended.setdefault(job_id, set()).add(state)
        for job in self.jobs.values():
            if job.state not in (State.BLOCKED, State.CANCELLED):
                ends = [self.ended.get(each, set()) for each in self.added[job.id].after]
                assert all(end if self.added[job.id].allow_failed else State.COMPLETED in end for end in ends), job

    def check_counts(self):
        jobs = list(self.jobs.values())
        counts = {(each.queue, each.task, each.state): each.jobs for each in self.store.counts()}
        assert counts == Counter((job.queue, job.task, job.state) for job in jobs)
        for tenant in self.store.tenants(TENANTS):
            own = [job for job in jobs if job.tenant == tenant.name]
            waiting = {job.id for job in own if job.state not in {State.RUNNING, *FINAL}}
            assert (tenant.waiting, tenant.pending) == (len(waiting), len(waiting & self.submitted))
            assert tenant.running == sum(bool(job.worker) and job.id not in self.lent for job in own)
        rules = {true_key(job): RULES[job.task] for job in self.added.values() if job.task in RULES}
        running = Counter({key: use.running for key, use in self.store.limit_use(rules).items()})
        assert running == Counter(true_key(job) for job in jobs if job.worker and job.task in RULES)
        assert sum(cause.jobs for cause in self.store.causes()) == sum(job.state is State.DEAD for job in jobs)
        blocked = {job.id for job in jobs if job.state is State.BLOCKED}
        assert set(found(self.store, states=frozenset({State.BLOCKED}))) == blocked


@pytest.mark.parametrize("seed", range(4))
def test_no_limit_is_passed_no_job_is_stranded_and_kept_counts_are_true(store, reopen, seed):
    walk = Walk([store, reopen()], seed)
    for number, step in enumerate(walk.random.choices(list(STEPS), list(STEPS.values()), k=300)):
        getattr(walk, step)()
        walk.look()
        if number % 5 == 0:
            walk.check_counts()
    walk.fill()
    walk.check_counts()
