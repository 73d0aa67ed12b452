"""Keys that queues, tasks and tenants share, and keys that do not fit their task's rule.

Rules: L1, L5, L6, L7, L8, L9, R19.
"""

from collections import Counter

import pytest

from tests.store.conformance.kit import (
    ANY_STATE,
    HOUR,
    Worker,
    add,
    add_many,
    asks_again,
    catch_up,
    drain,
    ids,
    key_of,
    limited,
    record,
    totals,
)
from treadle._model.records import Exchange, Keyed, LimitRule, State, Topic
from treadle._store.protocol import BATCH

KEYED = {"limit_key": "limit"}
KEY_HISTORIES = pytest.mark.parametrize("key_was", ["never full", "full"])


def add_keyed(worker, key_was, *kinds):
    """Three jobs of each kind on a key that has room: it was either never full, or has just been freed."""
    first = worker.start(**KEYED) if key_was == "full" else None
    jobs = [add_many(worker.store, 3, **KEYED, **fields) for fields in kinds]
    if first:
        assert worker.claim(9) == []
        worker.settle(first)
    return jobs


def one_by_one(jobs):
    return [[job_id] for job_id in jobs]


def name_keys(worker, key=lambda job: key_of(job.payload.decode(), job.tenant)):
    """Claim as a worker does, which hands back each unkeyed job with its key."""
    claimed, keyed = [], []
    for _ in range(BATCH):
        request = worker.request(50)
        answer = worker.store.exchange(Exchange(request=request, keyed=keyed))
        worker.tokens |= dict.fromkeys(ids(answer.jobs), request.token)
        claimed += ids(answer.jobs)
        keyed = [Keyed(job.id, request.token, key(job)) for job in answer.unkeyed]
        if not keyed and not asks_again(answer):
            return claimed
    pytest.fail("the store keeps returning unkeyed jobs")


def test_tasks_queues_and_tenants_share_one_key(store):
    worker = limited(store, ["task", "other"], concurrency=2)
    for fields in ({}, {"task": "other"}, {"queue": "q"}, {"tenant": "acme"}):
        add_many(store, 2, **KEYED, **fields)
    assert [len(claimed) for claimed in drain(worker)] == [2] * 4


@KEY_HISTORIES
def test_tenants_take_turns_at_a_key_whatever_their_priority(store, key_was):
    worker = limited(store, concurrency=1)
    add_many(store, 20, tenant="b", priority=100, delay=HOUR, **KEYED)
    lists = add_keyed(worker, key_was, {"tenant": "a"}, {"tenant": "c"})
    store.advance_clock(2 * HOUR)
    order = [job_id for [job_id] in drain(worker)]
    assert [[job_id for job_id in order[:12] if job_id in jobs] for jobs in lists] == lists


def test_no_queue_starves_another_of_a_key(store):
    worker = limited(store, concurrency=1)
    for queue in "ab":
        add_many(store, 10, queue=queue, **KEYED)
    first = [job_id for [job_id] in drain(worker)][:10]
    assert min(Counter(job.queue for job in store.get(first))[queue] for queue in "ab") >= 4


@KEY_HISTORIES
def test_a_paused_queue_keeps_no_slot_and_loses_no_job(store, key_was):
    worker = limited(store, concurrency=1)
    paused, other = add_keyed(worker, key_was, {"queue": "a", "priority": 9}, {"queue": "b"})
    store.set_paused("a", True)
    assert drain(worker) == one_by_one(other)
    store.set_paused("a", False)
    assert drain(worker) == one_by_one(paused)


@KEY_HISTORIES
def test_a_queue_without_a_worker_keeps_no_slot_and_loses_no_job(store, reopen, key_was):
    worker = limited(store, concurrency=1)
    unserved, served = add_keyed(worker, key_was, {"queue": "a", "priority": 9}, {"queue": "b"})
    assert worker.claim(9, queues=("empty",)) == []
    assert drain(limited(reopen(), concurrency=1), queues=("b",)) == one_by_one(served)
    assert drain(worker, queues=("a",)) == one_by_one(unserved)


def test_a_rate_opens_for_the_worker_of_each_queue(store, reopen):
    workers = {queue: limited(reopen(), rate=1, window=HOUR) for queue in "ab"}
    jobs = {queue: add_many(store, 2, queue=queue, **KEYED) for queue in "ab"}
    assert workers["a"].claim(9, queues=("a",)) == jobs["a"][:1]
    assert workers["b"].claim(9, queues=("b",)) == []
    assert all(workers[queue].ask(queues=(queue,)).next_due <= store.now() + HOUR + 1 for queue in "ab")
    store.advance_clock(2 * HOUR)
    assert workers["a"].claim(9, queues=("empty",)) == []
    assert workers["b"].claim(9, queues=("b",)) == jobs["b"][:1]


@KEY_HISTORIES
def test_a_task_that_the_worker_does_not_know_keeps_no_slot_and_loses_no_job(store, key_was):
    newer, older = limited(store, ["task", "new"], concurrency=1), limited(store, concurrency=1)
    unknown, known = add_keyed(newer, key_was, {"task": "new", "priority": 9}, {})
    assert drain(older) == one_by_one(known)
    assert drain(newer) == one_by_one(unknown)


@KEY_HISTORIES
def test_a_worker_that_knows_none_of_a_keys_tasks_strands_nothing(store, key_was):
    worker = limited(store, concurrency=1)
    [jobs] = add_keyed(worker, key_was, {})
    assert Worker(store, ["free"]).claim(9) == []
    assert drain(worker) == one_by_one(jobs)


@KEY_HISTORIES
@pytest.mark.parametrize("full", ["a", "z"])
def test_a_tenant_at_its_own_limit_keeps_no_slot_and_loses_no_job(store, key_was, full):
    worker = limited(store, concurrency=1)
    busy = worker.start(task="free", tenant=full)
    waiting, other = add_keyed(worker, key_was, {"tenant": full}, {"tenant": "m"})
    store.set_tenant(full, {"max_concurrent": 1})
    assert drain(worker) == one_by_one(other)
    worker.settle(busy)
    assert drain(worker) == one_by_one(waiting)


@pytest.mark.parametrize("busy", ["a", "z"])
@pytest.mark.parametrize("max_concurrent", [None, 1])
def test_a_tenant_that_has_more_urgent_work_keeps_no_slot(store, busy, max_concurrent):
    worker = limited(store, concurrency=1)
    store.set_tenant(busy, {"max_concurrent": max_concurrent})
    _, other = add_keyed(worker, "full", {"tenant": busy}, {"tenant": "m"})
    add_many(store, 100, task="free", tenant=busy, priority=9)
    for job_id in other:
        assert any(job_id in worker.claim() for _ in range(8))
        worker.settle(job_id)


@pytest.mark.parametrize("key", [None, "former", key_of("x"), "limit:"])
def test_a_job_gets_the_one_key_of_its_tasks_rule(store, key):
    worker, jobs = limited(store, concurrency=2), add_many(store, 6, limit_key=key)
    assert worker.claim(9) == jobs[:2]
    assert {job.limit_key for job in store.get(jobs[:2])} == {"limit"}
    worker.finish(jobs[:2])
    assert drain(worker) == [jobs[2:4], jobs[4:]]


def test_jobs_lose_their_key_if_their_task_has_no_rule(store, worker):
    jobs = add_many(store, 30, **KEYED)
    assert worker.claim(50) == jobs
    assert {job.limit_key for job in store.get(jobs)} == {None}


@pytest.mark.parametrize("old", [{"concurrency": 1}, {"rate": 1, "window": 9 * HOUR}], ids=["concurrency", "rate"])
@pytest.mark.parametrize("change", ["removed", "renamed", "loosened", "given by"])
def test_jobs_that_were_waitlisted_under_a_former_rule_come_back_by_the_next_sweep(store, old, change):
    former = limited(store, **old)
    jobs = [job_id for queue in "ab" for job_id in add_many(store, 5, queue=queue, **KEYED)]
    [first] = former.claim(9)
    store.sign_off(former.id)
    rules = {"renamed": {"name": "other"}, "loosened": {}, "given by": {"by": "account"}}
    worker = Worker(store) if change == "removed" else limited(store, concurrency=50, **rules[change])
    catch_up(store)
    assert sorted([first, *name_keys(worker)]) == sorted(jobs)


def test_a_task_that_was_removed_with_the_rule_strands_no_other_task_of_its_key(store):
    old = limited(store, ("task", "removed"), concurrency=1)
    old.start(**KEYED)
    add_many(store, 9, task="removed", **KEYED)
    waiting = add_many(store, 9, **KEYED)
    assert old.claim() == []
    store.sign_off(old.id)
    worker = Worker(store)
    catch_up(store)
    assert [job_id for _ in waiting for job_id in worker.claim()] == waiting


def test_a_tightened_rule_binds_at_once(store):
    loose, jobs = limited(store, concurrency=3), add_many(store, 6, **KEYED)
    running, tight = loose.claim(9), limited(store, concurrency=2)
    for job_id, expected in zip(running, ([], jobs[3:4], jobs[4:5]), strict=True):
        loose.settle(job_id)
        assert tight.claim(9) == expected


@pytest.mark.parametrize("key", [None, "limit", key_of("x", name="limit2")])
def test_a_job_without_a_fitting_key_is_claimed_for_the_worker_to_name_one(store, key):
    worker = limited(store, rate=1, window=HOUR, by="account")
    job_id, free = add(store, payload=b"x", limit_key=key), add(store, task="free")
    answer = worker.ask(9)
    assert [(job.id, job.payload) for job in answer.unkeyed] == [(job_id, b"x")]
    assert ids(answer.jobs) + worker.claim(9) == [free]
    job = record(store, job_id)
    assert (job.state, job.worker, job.started_at) == (State.PENDING, worker.id, None)
    for named in ("x", "repeated"):
        store.exchange(Exchange(keyed=[Keyed(job_id, worker.tokens[job_id], key_of(named))]))
    job = record(store, job_id)
    assert (job.state, job.worker, job.limit_key, job.history) == (State.PENDING, None, key_of("x"), None)
    assert worker.claim(9) == [job_id]


def test_unkeyed_jobs_keep_their_order_and_share_keys_with_the_others(store):
    worker = limited(store, concurrency=1, by="account")
    jobs = [add(store, payload=account) for account in (b"a", b"a", b"b", b"b")]
    jobs.append(add(store, limit_key=key_of("b"), priority=-1, delay=HOUR))
    for expected in ([0, 2], [1, 3], [4]):
        claimed = name_keys(worker)
        assert sorted(claimed) == sorted(jobs[n] for n in expected)
        worker.finish(claimed)
        store.advance_clock(2 * HOUR)


def test_a_flood_of_unkeyed_jobs_comes_in_batches_and_hides_nothing(store):
    worker = limited(store, concurrency=2, by="account")
    flood, free = add_many(store, BATCH + 50), add(store, task="free")
    unkeyed = worker.ask().unkeyed
    assert 0 < len(unkeyed) <= BATCH
    worker.release(*ids(unkeyed))
    assert sorted(name_keys(worker)) == sorted([*flood[:2], free])
    assert totals(store) == {State.RUNNING: 3, State.PENDING: BATCH + 48}


def test_naming_a_key_notifies_jobs(store, notifying):
    worker, job_id = limited(store, concurrency=1, by="account"), add(store)
    worker.ask()
    with notifying(Topic.JOBS):
        store.exchange(Exchange(keyed=[Keyed(job_id, worker.tokens[job_id], key_of("x"))]))


@pytest.mark.parametrize(("how", "left"), [("released", 1), ("rescued", 1), ("dead", 0), ("cancel", 0), ("delete", 0)])
def test_the_claim_on_an_unkeyed_job_ends_like_any_other(store, how, left):
    worker, job_id = limited(store, concurrency=1, by="account"), add(store, tenant="acme")
    store.set_tenant("acme", {"max_concurrent": 1})
    assert ids(worker.ask().unkeyed) == ids(store.claims(worker.id)) == [job_id]
    if how in ("cancel", "delete"):
        getattr(store, how)([job_id], ANY_STATE)
    else:
        worker.end(job_id, how)
    store.exchange(Exchange(keyed=[Keyed(job_id, worker.tokens[job_id], key_of("{}", "acme"))]))
    assert store.claims() == []
    later = add(store, tenant="acme")
    assert name_keys(limited(store, concurrency=1, by="account")) == [job_id if left else later]


def test_the_stored_rule_binds_every_worker_and_outlasts_them(store, worker, reopen, notifying):
    rule, jobs = LimitRule("limit", 2, 50, 1.5), add_many(store, 5)
    other = LimitRule("é", rate=3, window=HOUR, by="account")
    with notifying(Topic.JOBS):
        reopen().set_limits({"task": rule, "other": other, "never limited": None})
    assert worker.claim(9) == jobs[:2]
    store.sign_off(worker.id)
    catch_up(store)
    assert store.limits() == {"task": rule, "other": other}
    store.set_limits({"task": None})
    assert store.limits() == {"other": other}
