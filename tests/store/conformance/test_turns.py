"""The order in which jobs are claimed.

Rules: F1, F3, X5.
"""

from collections import Counter

import pytest

from tests.store.conformance.kit import HOUR, Worker, add, add_many, ids, new
from treadle._model.records import State

LEVELS = pytest.mark.parametrize("level", ["queue", "tenant"])
SIZES = pytest.mark.parametrize("size", [1, 2, 12])


def take(worker, count, size, **request):
    """`count` jobs, in claims of `size`."""
    return [job for _ in range(count // size) for job in worker.take(size, **request)]


@SIZES
def test_jobs_go_by_priority_then_due_time_then_insertion(store, worker, size):
    now = store.now()
    jobs = [new(priority=priority, at=now + due * HOUR) for due in (2, 1, 1) for priority in (-100, 100, -1, 0)]
    store.insert(jobs[:6])
    store.insert(jobs[6:])
    store.advance_clock(3 * HOUR)
    assert ids(take(worker, 12, size)) == ids(sorted(jobs, key=lambda job: (-job.priority, job.at)))


def test_insertion_order_owes_nothing_to_ids_or_tasks(store):
    descending = sorted(ids(new() for _ in range(120)), reverse=True)
    jobs = [new("ab"[n % 2], id=job_id) for n, job_id in enumerate(descending)]
    store.insert(jobs[:110])
    for job in jobs[110:]:
        store.insert([job])
    assert Worker(store, ["a", "b"]).claim(60, prefetch=60) == descending


def test_an_urgent_job_that_arrives_between_claims_is_next(store, worker):
    jobs = add_many(store, 9)
    assert worker.claim(3) == jobs[:3]
    urgent = add(store, priority=1)
    assert worker.claim(2) == [urgent, jobs[3]]


def test_released_jobs_keep_their_places_for_any_worker(store, worker, reopen):
    jobs, other = add_many(store, 8), Worker(reopen())
    assert worker.claim(1, prefetch=3) + other.claim(2) == jobs[:6]
    worker.release(jobs[3], jobs[0], jobs[2])
    assert other.claim(4) == [jobs[0], jobs[2], jobs[3], jobs[6]]


def test_a_settlement_keeps_the_jobs_place_unless_it_has_a_delay(store, worker):
    moved, kept, waiting = add_many(store, 3)
    worker.claim(2)
    store.advance_clock(1)
    worker.settle(moved, State.RETRY, delay=0)
    worker.settle(kept, State.PENDING)
    assert worker.claim(3) == [kept, waiting, moved]


@LEVELS
@SIZES
def test_turns_are_taken_whatever_the_priority_and_backlog(store, worker, level, size):
    ready_lists = {"b": add_many(store, 30, priority=100, **{level: "b"})}
    ready_lists |= {name: add_many(store, 4, **{level: name}) for name in "ca"}
    jobs = take(worker, 12, size)
    names = [getattr(job, level) for job in jobs]
    assert [sorted(names[start : start + 3]) for start in range(0, 12, 3)] == [["a", "b", "c"]] * 4
    for name, ready_list in ready_lists.items():
        assert [job.id for job in jobs if getattr(job, level) == name] == ready_list[:4]


def test_named_queues_take_turns_whatever_order_they_are_named_in(store, worker):
    for queue in "abcd":
        add_many(store, 4, queue=queue)
    assert Counter(job.queue for job in take(worker, 6, 1, queues=("d", "a", "c"))) == {"a": 2, "c": 2, "d": 2}


@SIZES
def test_a_queues_share_does_not_grow_with_its_tenants(store, worker, size):
    for queue, tenants in (("a", "xyz"), ("b", "xy")):
        for tenant in tenants:
            add_many(store, 6, queue=queue, tenant=tenant)
    shares = Counter(job.queue + job.tenant for job in take(worker, 12, size))
    assert shares == {"ax": 2, "ay": 2, "az": 2, "bx": 3, "by": 3}


@LEVELS
def test_one_ready_list_fills_the_claim_when_the_others_run_out(store, worker, level):
    jobs = add_many(store, 1, **{level: "a"}) + add_many(store, 8, **{level: "b"}) + add_many(store, 2, **{level: "c"})
    assert sorted(worker.claim(11)) == sorted(jobs)


@LEVELS
def test_the_end_of_a_round_is_not_an_empty_store(store, worker, level):
    for name in "mzzaamaz":
        job_id = add(store, **{level: name})
        assert worker.claim() == [job_id]
        assert worker.claim() == []


@LEVELS
def test_a_newcomer_is_served_within_one_round(store, worker, level):
    add_many(store, 20, **{level: "m"})
    for name in "az":
        worker.claim(2)
        assert add(store, **{level: name}) in worker.claim() + worker.claim()


def test_many_tenants_are_each_served_once_before_any_is_served_again(store, worker):
    store.insert([new(tenant=f"tenant{n}") for n in range(60) for _ in range(2)])
    assert len({job.tenant for job in take(worker, 60, 12)}) == 60
