"""Batches of a task's jobs: when one starts, which jobs it has, and what it counts for.

Rules: B1, B2, B3, B4, B5.
"""

import pytest

from tests.store.conformance.kit import (
    ANY_STATE,
    HOUR,
    Worker,
    add,
    add_many,
    asks_again,
    between,
    ids,
    limited,
    new,
    race,
    record,
    tenant,
    totals,
)
from tests.support.waiting import until
from treadle._model.records import ALONE, MAX_BATCH_BYTES, BatchRule, Exchange, Keyed, LimitRule, State
from treadle._store.protocol import BATCH

KEY = "prefix:"


def ask(worker, slots=9, size=3, wait=HOUR / 2, **fields):
    """The answer to one exchange, and its batches, in each of which the job with the slot comes first."""
    answer = worker.ask(slots, batches={"task": BatchRule(size, wait, KEY)}, quick=frozenset({"free"}), **fields)
    found = [[job.id, *ids(answer.batches.get(job.id, []))] for job in answer.jobs]
    worker.tokens |= {job_id: worker.tokens[batch[0]] for batch in found for job_id in batch}
    return answer, found


def take(worker, slots=9, **options):
    found = []
    for _ in range(100):
        answer, more = ask(worker, slots - len(found), **options)
        if len(found := found + more) == slots or not asks_again(answer):
            return found
    pytest.fail("the store keeps asking to be asked again")


def items(store, count, **fields):
    return add_many(store, count, **{"batch_key": KEY} | fields)


@pytest.mark.parametrize("size", [1, 3, 40])
@pytest.mark.parametrize("fields", [{}, {"prefetchable": False, "expires_in": HOUR}], ids=["plain", "other"])
def test_full_batches_start_at_once_and_the_rest_when_it_has_waited(store, worker, size, fields):
    began, jobs = store.now(), items(store, 3 * size - 1, **fields)
    assert take(worker, size=size) == [jobs[:size], jobs[size : 2 * size]]
    if size > 1:
        answer, found = ask(worker, size=size)
        assert found == [] and between(began + HOUR / 2, answer.next_due, store.now() + HOUR / 2)
        assert totals(store)[State.RUNNING] == 2 and [each.jobs for each in store.backlog()] == [size - 1]
        store.advance_clock(HOUR / 2)
        assert take(worker, size=size) == [jobs[2 * size :]]
    worker.finish(jobs)
    assert (totals(store), store.backlog(), store.claims()) == ({State.COMPLETED: len(jobs)}, [], [])


def test_jobs_that_come_one_by_one_gather_for_whichever_worker_sees_the_last(store, worker, reopen):
    other, jobs = Worker(reopen()), []
    for each in worker, other:
        jobs += items(store, 1)
        assert take(each) == []
    [last] = items(store, 1)
    assert take(worker) == [[last, *jobs]]


def test_a_shorter_wait_or_a_task_that_is_no_batch_any_more_frees_the_gathered_jobs(store, worker):
    first = items(store, 2)
    assert take(worker) == [] and take(worker, wait=0) == [first]
    second = items(store, 2)
    assert take(worker) == [] and worker.claim(9) == second


@pytest.mark.parametrize("differs", [{"tenant": "b"}, {"queue": "b"}, {"batch_key": KEY + "b"}, {"task": "free"}])
def test_a_batch_has_the_jobs_of_one_group_however_they_are_mixed(store, differs):
    worker = Worker(store, ["task", "free"])
    jobs = store.insert([new(**{"batch_key": KEY} | kind) for _ in range(3) for kind in ({}, differs)])
    others = [[job_id] for job_id in jobs[1::2]] if "task" in differs else [jobs[1::2]]
    assert sorted(take(worker)) == sorted([jobs[::2], *others])


def test_a_batch_goes_by_priority_and_leaves_out_jobs_that_cannot_run(store, worker):
    low, [expired], [cancelled] = items(store, 3, priority=-1), items(store, 1, expires_in=60), items(store, 1)
    items(store, 1, delay=HOUR)
    high = items(store, 2, priority=9)
    store.cancel([cancelled], ANY_STATE)
    store.advance_clock(HOUR / 4)
    assert take(worker, size=4) == [high + low[:2]] and record(store, expired).token is None


def test_a_batch_is_full_at_its_bound_in_bytes(store, worker):
    jobs = items(store, 5, payload=b"x" * (MAX_BATCH_BYTES * 2 // 5), prefetchable=False)
    assert take(worker, size=9) == [jobs[:2], jobs[2:4]]


def test_a_claim_takes_about_a_thousand_jobs_and_says_that_more_are_left(store, worker):
    jobs = items(store, 3 * BATCH // 2)
    answer, found = ask(worker, size=BATCH // 2)
    assert found == [jobs[: BATCH // 2], jobs[BATCH // 2 : BATCH]] and asks_again(answer)


@pytest.mark.parametrize("size", [3, 20])
def test_a_batch_counts_once_for_its_tenant_and_its_worker(store, worker, size):
    store.set_tenant("acme", {"max_concurrent": 2})
    items(store, 3 * size, tenant="acme")
    first, second = take(worker, size=size)
    assert (tenant(store, "acme").running, len(store.claims())) == (2, 2 * size)
    for job_id in first[1:3]:
        assert record(store, job_id).state is State.PENDING
        worker.update(job_id, lent=True)
        assert record(store, job_id).state is State.RUNNING
    store.cancel(second[-1:], ANY_STATE)
    assert (tenant(store, "acme").running, store.workers()[0].running, take(worker, size=size)) == (2, 2, [])
    worker.finish(first)
    assert len(take(worker, size=size)) == 1


@pytest.mark.parametrize("rule", [{"concurrency": 2}, {"rate": 2, "window": HOUR}])
def test_a_batch_counts_once_against_a_limit_and_takes_waitlisted_jobs(store, rule):
    worker = limited(store, **rule)
    jobs = items(store, 9, limit_key="limit")
    assert take(worker) == [jobs[:3], jobs[3:6]]
    assert store.limit_use({"limit": LimitRule("limit", **rule)})["limit"].running == 2
    assert take(worker) == []
    worker.finish(jobs[:6])
    store.advance_clock(2 * HOUR)
    assert take(worker) == [jobs[6:]]


def test_the_jobs_of_a_batch_give_up_their_unique_keys(store, worker):
    jobs = [add(store, batch_key=KEY, unique_key=key) for key in "abc"]
    assert take(worker) == [jobs]
    assert {add(store, unique_key=key) for key in "abc"}.isdisjoint(jobs)


def test_a_lost_workers_batch_is_rescued_whole(store, worker):
    jobs = items(store, 20)
    take(worker, size=20)
    store.sign_off(worker.id)
    assert sorted(ids(store.abandoned())) == sorted(jobs)


def test_jobs_get_their_batch_keys_from_a_worker_at_first_and_after_each_attempt(store, worker):
    jobs = [add(store, batch_key=key) for key in (None, "of another rule", KEY)]
    for unkeyed, keys in (jobs[:2], [KEY, KEY]), (jobs, [KEY, ALONE, KEY]):
        answer, found = ask(worker)
        assert (ids(answer.unkeyed), found) == (unkeyed, [])
        keyed = [Keyed(id, worker.tokens[id], None, key) for id, key in zip(unkeyed, keys, strict=True)]
        store.exchange(Exchange(keyed=keyed))
        assert take(worker) == ([[jobs[1]]] if ALONE in keys else [jobs])
        worker.finish([jobs[1]] if ALONE in keys else jobs, State.COMPLETED if ALONE in keys else State.PENDING)
    assert take(worker, wait=0) == [jobs[::2]]


def test_racing_workers_fill_every_batch(store, worker, reopen):
    workers, found = [Worker(reopen()) for _ in range(3)], []
    jobs = [new(batch_key=KEY) for _ in range(120)]

    def work(index):
        for job in jobs[index :: len(workers)]:
            workers[index].store.insert([job])
            found.extend(take(workers[index], size=10))

    race(len(workers), work)
    until(lambda: found.extend(take(worker, size=10)) or len(found) == 12, "the last batch")
    assert sorted(job_id for batch in found for job_id in batch) == sorted(ids(jobs))
