"""Inserting jobs, and dropping duplicates.

Rules: G1, G3, I1, I2, I3, I4, I5, I7.
"""

import pytest
from msgspec.structs import asdict, replace

from tests.store.conformance.kit import (
    ANY_STATE,
    HOUR,
    add,
    between,
    found,
    ids,
    moment,
    new,
    race,
    record,
    state,
    sweep,
    totals,
)
from treadle._model.records import State, Submission
from treadle._store.protocol import BATCH

KEYS = pytest.mark.parametrize("key", ["idempotency_key", "unique_key"])


def test_a_plain_job_is_pending_with_nothing_else_set(store):
    before = store.now()
    job = record(store, job_id := add(store))
    assert between(before, job.created_at, store.now())
    assert job.state is State.PENDING and job.revoked is False
    assert {field: value for field, value in asdict(job).items() if value is not None} == {
        "id": job_id,
        "task": "task",
        "queue": "default",
        "tenant": "default",
        "format": "json",
        "payload": b"{}",
        "state": State.PENDING,
        "priority": 0,
        "failures": 0,
        "interruptions": 0,
        "crashes": 0,
        "revoked": False,
        "created_at": job.created_at,
        "run_at": moment(job.created_at),
    }


@pytest.mark.parametrize(("retries", "timeout", "priority"), [(0, 0.25, -100), (2**31 - 1, 86_400.0, 100)])
def test_every_field_comes_back_when_read_and_when_claimed(store, worker, retries, timeout, priority):
    run = {
        "queue": "q",
        "tenant": "t",
        "format": "raw",
        "payload": b"p",
        "meta": b"m",
        "retries": retries,
        "timeout": timeout,
    }
    rest = {"priority": priority, "group": "g", "idempotency_key": "k", "parent_id": new().id}
    expiry = store.now() + HOUR
    job = record(store, add(store, expires_at=expiry, **run, **rest))
    [claimed] = worker.take()
    assert {field: getattr(job, field) for field in run | rest} == run | rest
    assert {field: getattr(claimed, field) for field in run} == run
    assert (job.expires_at, claimed.expires_at, claimed.run_at) == (moment(expiry), moment(expiry), moment(job.run_at))
    assert (claimed.history, claimed.failures, claimed.interruptions, claimed.crashes) == (None, 0, 0, 0)


@pytest.mark.parametrize(("delay", "at", "due"), [(100, None, 100), (0, 200, 200), (300, 200, 300), (100, 200, 200)])
def test_a_job_is_due_at_the_later_of_its_time_and_its_delay(store, delay, at, due):
    now = store.now()
    job = record(store, add(store, delay=delay * HOUR, at=at and now + at * HOUR))
    assert job.state is State.SCHEDULED
    assert job.run_at == moment((now if due == at else job.created_at) + due * HOUR)


def test_a_time_in_the_past_means_now(store):
    job = record(store, add(store, at=store.now() - HOUR))
    assert (job.state, job.run_at) == (State.PENDING, moment(job.created_at))


def test_a_relative_expiry_counts_from_insertion(store):
    job = record(store, add(store, delay=HOUR, expires_in=2 * HOUR))
    assert job.expires_at == moment(job.created_at + 2 * HOUR)


def test_a_full_batch_of_unlike_jobs_keeps_its_order_and_its_values(store):
    jobs = [new(payload=b"%d" % n, queue=f"q{n // 300}", priority=n // 7 % 3) for n in range(BATCH)]
    assert store.insert(jobs) == ids(jobs)
    assert [(job.id, job.payload, job.queue, job.priority) for job in store.get(ids(jobs))] == [
        (job.id, job.payload, job.queue, job.priority) for job in jobs
    ]
    assert found(store) == ids(jobs)[::-1]


def test_a_stored_id_adds_and_changes_nothing(store, worker):
    first, second = new(), new()
    store.insert([first])
    worker.finish(worker.claim())
    assert store.insert([replace(first, payload=b"other"), second, second]) == [first.id, second.id, second.id]
    assert record(store, first.id).payload == b"{}"
    assert totals(store) == {State.COMPLETED: 1, State.PENDING: 1}
    assert worker.claim(5) == [second.id]


@KEYS
def test_a_key_returns_the_job_that_has_it(store, key):
    first = add(store, delay=HOUR, **{key: "k"})
    second = new(payload=b"other", queue="other", delay=HOUR, **{key: "k"})
    assert store.insert([second]) == store.insert([second]) == [first]
    assert store.get([second.id]) == []
    assert totals(store) == {State.SCHEDULED: 1}


@KEYS
def test_a_key_is_exact_and_scoped_to_tenant_and_task(store, key):
    scopes = [("a", "b", "c"), ("x", "b", "c"), ("a", "x", "c"), ("a", "b", "C"), ("a", "b", "c ")]
    for mark in ":|/ ":
        scopes += [(f"a{mark}b", "c", "d"), ("a", f"b{mark}c", "d"), ("a", "b", f"c{mark}d")]
    jobs = [new(task, tenant=tenant, **{key: text}) for tenant, task, text in scopes]
    assert store.insert(jobs) == ids(jobs)
    assert store.insert([replace(job, id=new().id) for job in jobs]) == ids(jobs)


def test_the_two_kinds_of_key_do_not_meet(store):
    assert add(store, idempotency_key="k") != add(store, unique_key="k")


def test_either_of_two_keys_is_enough_and_the_idempotency_key_comes_first(store):
    unique, idempotent = add(store, unique_key="u"), add(store, idempotency_key="i")
    assert add(store, idempotency_key="i", unique_key="u") == idempotent
    assert add(store, idempotency_key="i", unique_key="free") == idempotent
    assert add(store, idempotency_key="free", unique_key="u") == unique
    fresh = new(idempotency_key="free", unique_key="free")
    assert store.insert([fresh]) == [fresh.id]


def test_duplicates_are_told_without_storing_anything(store):
    unique, idempotent = add(store, unique_key="u"), add(store, idempotency_key="i")
    taken = [new(unique_key="u"), new(idempotency_key="i", unique_key="u"), new(idempotency_key="free", unique_key="u")]
    free = [new(), new(idempotency_key="u"), new(unique_key="u", tenant="other"), new(unique_key="u", task="other")]
    assert store.duplicates(free + taken) == {taken[0].id: unique, taken[1].id: idempotent, taken[2].id: unique}
    assert store.states([job.id for job in free + taken]) == {}


@KEYS
def test_within_a_batch_later_jobs_with_a_key_are_duplicates_of_the_first(store, key):
    jobs = [new(**{key: "a"}), new(**{key: "a"}), new(), new(**{key: "b"}), new(priority=5, **{key: "a"})]
    assert store.insert(jobs) == store.insert(jobs) == [jobs[n].id for n in (0, 0, 2, 3, 0)]
    assert totals(store) == {State.PENDING: 3}


@KEYS
def test_twenty_racing_for_a_key_make_one_job_and_all_learn_its_id(store, reopen, key):
    handles = [reopen() for _ in range(5)]
    answers = race(20, lambda n: add(handles[n % 5], **{key: "k"}))
    assert answers == found(store) * 20


def test_batches_racing_for_keys_in_opposite_orders_agree(store, reopen):
    handles, keys = [reopen() for _ in range(4)], [f"key{n}" for n in range(30)]

    def insert(n):
        order = keys[:: (-1) ** n]
        return dict(zip(order, handles[n].insert([new(idempotency_key=key) for key in order]), strict=True))

    first, *others = race(4, insert)
    assert others == [first] * 3
    assert totals(store) == {State.PENDING: 30}


@pytest.mark.parametrize("final", [State.COMPLETED, State.DEAD, State.CANCELLED])
def test_an_idempotency_key_lasts_as_long_as_its_job(store, worker, final):
    first = worker.start(idempotency_key="k")
    assert add(store, idempotency_key="k") == first
    worker.settle(first, final)
    assert add(store, idempotency_key="k") == first
    store.delete([first], ANY_STATE)
    assert state(store, add(store, idempotency_key="k")) is State.PENDING


def test_pruning_frees_an_idempotency_key(store, worker):
    worker.settle(worker.start(idempotency_key="k"))
    store.advance_clock(2 * HOUR)
    sweep(store, HOUR)
    assert state(store, add(store, idempotency_key="k")) is State.PENDING


@pytest.mark.parametrize("how", ["claimed", "cancelled", "deleted", "swept", "expired at a claim"])
def test_a_unique_key_is_freed(store, worker, how):
    first = add(store, unique_key="k", expires_in=HOUR)
    if how in ("swept", "expired at a claim"):
        store.advance_clock(2 * HOUR)
    match how:
        case "cancelled":
            store.cancel([first], ANY_STATE)
        case "deleted":
            store.delete([first], ANY_STATE)
        case "swept":
            sweep(store, HOUR)
        case _:
            worker.claim()
    second = new(unique_key="k")
    assert store.insert([second]) == [second.id]


def test_a_job_that_gave_up_its_unique_key_neither_takes_it_back_nor_frees_it_again(store, worker):
    first = worker.start(unique_key="k")
    second = add(store, unique_key="k", delay=HOUR)
    worker.release(first)
    assert worker.claim() == [first]
    worker.settle(first, State.RETRY, delay=HOUR)
    assert add(store, unique_key="k") == second
    for act in (store.cancel, store.retry, store.delete):
        assert act([first], ANY_STATE) == 1
        assert add(store, unique_key="k") == second


def test_a_repeated_insert_returns_its_own_id_although_another_job_has_the_key_by_now(store, worker):
    store.insert([first := new(unique_key="k")])
    worker.claim()
    add(store, unique_key="k")
    assert store.insert([first]) == [first.id]


def test_a_job_that_is_set_aside_keeps_its_unique_key(store, worker):
    first = add(store, task="unknown", unique_key="k")
    worker.claim()
    assert add(store, task="unknown", unique_key="k") == first


@pytest.mark.parametrize("how", ["insert", "with a dependent", "one submission", "two submissions"])
def test_a_job_with_both_keys_is_not_answered_by_a_later_job_of_its_batch(store, how):
    waiting = add(store, unique_key="u")
    jobs = [new(idempotency_key="i", unique_key="u"), new(idempotency_key="i", unique_key="other")]
    if how == "insert":
        answer = store.insert(jobs)
    elif how == "with a dependent":
        answer = store.insert([*jobs, new(after=(waiting,))])[:2]
    else:
        batches = [jobs] if how == "one submission" else [[job] for job in jobs]
        answer = [id for each in store.submit([Submission("default", some) for some in batches]) for id in each.ids]
    assert answer == [waiting, jobs[1].id]
