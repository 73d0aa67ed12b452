"""Progress updates, settlements and releases.

Rules: G3, X1, X2, X3, X4, X5, O2, O4.
"""

import pytest

from tests.store.conformance.kit import (
    ANY_STATE,
    HOUR,
    Worker,
    add,
    add_many,
    between,
    found,
    ids,
    moment,
    new,
    race,
    record,
    state,
    totals,
)
from treadle._model.records import FINAL, Exchange, ProgressUpdate, Settlement, State
from treadle._store.protocol import BATCH


def unclaimed(job):
    return (job.worker, job.token, job.started_at, job.log, job.revoked) == (None, None, None, None, False)


@pytest.mark.parametrize("after", sorted(set(State) - {State.RUNNING, State.BLOCKED}))
def test_a_settlement_stores_the_job_as_given_and_ends_the_claim(store, worker, after):
    job_id = worker.start()
    worker.update(job_id, log=b"line")
    given = {
        "history": b"h",
        "failures": 1,
        "interruptions": 2,
        "crashes": 3,
        "result": b"r",
        "error": "e",
        "progress": b"p",
    }
    waits, due, before = after in (State.RETRY, State.SCHEDULED), record(store, job_id).run_at, store.now()
    assert worker.settle(job_id, after, delay=HOUR if waits else None, **given)
    job = record(store, job_id)
    assert {field: getattr(job, field) for field in given} == given
    assert job.state is after and unclaimed(job)
    assert between(before, job.finished_at, store.now()) if after in FINAL else job.finished_at is None
    assert between(before, job.run_at - HOUR, store.now()) if waits else job.run_at == moment(due)
    assert (store.claims(), totals(store)) == ([], {after: 1})
    assert worker.claim() == ([job_id] if after is State.PENDING else [])


def test_a_settlement_replaces_the_error_and_leaves_the_progress_unless_it_has_one(store, worker):
    worker.settle(job_id := worker.start(), State.PENDING, error="first try", failures=1)
    worker.claim()
    worker.update(job_id, progress=b"half")
    worker.settle(job_id)
    job = record(store, job_id)
    assert (job.error, job.failures, job.progress) == (None, 0, b"half")


@pytest.mark.parametrize("waiting", [State.RETRY, State.SCHEDULED])
def test_a_delayed_job_runs_again_when_due(store, worker, waiting):
    job_id = worker.start()
    answer = store.exchange(Exchange([worker.settlement(job_id, waiting, delay=HOUR)]))
    assert answer.next_due == moment(record(store, job_id).run_at)
    store.advance_clock(2 * HOUR)
    assert worker.claim() == [job_id]


def test_a_prefetched_job_can_be_settled_without_an_update(store, worker):
    job_id = add(store)
    worker.finish(worker.claim(0, prefetch=1))
    assert (state(store, job_id), totals(store)) == (State.COMPLETED, {State.COMPLETED: 1})


def test_each_settlement_of_a_full_batch_has_its_own_fate(store, worker):
    jobs = add_many(store, BATCH)
    assert worker.claim(10, prefetch=BATCH - 10) == jobs
    fates = {job: State.DEAD if n % 7 == 0 else State.COMPLETED for n, job in enumerate(jobs)}
    stale = jobs[20::100]
    worker.tokens |= dict.fromkeys(stale, "stale")
    answer = store.exchange(Exchange([worker.settlement(job, fates[job], result=job.encode()) for job in jobs]))
    assert sorted(answer.refused) == sorted(stale)
    assert [(job.state, job.result) for job in store.get(jobs)] == [
        (State.PENDING, None) if job in stale else (fates[job], job.encode()) for job in jobs
    ]


def test_one_exchange_updates_then_settles_and_releases_then_promotes_then_claims(store, worker):
    done, released, again = add_many(store, 3)
    worker.claim(1, prefetch=2)
    store.advance_clock(1)
    followup = new(priority=1)
    answer = store.exchange(
        Exchange(
            [worker.settlement(done, followup=followup), worker.settlement(again, State.RETRY, delay=0)],
            [(released, worker.tokens[released])],
            [ProgressUpdate(done, worker.tokens[done], store.now(), progress=b"all")],
            worker.request(9),
        )
    )
    assert ids(answer.jobs) == [followup.id, released, again]
    assert (state(store, done), record(store, done).progress) == (State.COMPLETED, b"all")


def test_a_repeated_settlement_is_refused_and_changes_nothing(store, worker):
    job_id = worker.start()
    exchange = Exchange([worker.settlement(job_id, State.RETRY, delay=2 * HOUR, failures=1)])
    store.exchange(exchange)
    before = record(store, job_id)
    store.advance_clock(HOUR)
    assert store.exchange(exchange).refused == [job_id]
    assert (record(store, job_id), totals(store)) == (before, {State.RETRY: 1})


@pytest.mark.parametrize("successor", ["nobody", "itself", "another"])
def test_a_stale_token_writes_nothing(store, worker, successor):
    job_id = worker.start()
    stale = worker.tokens[job_id]
    worker.release(job_id)
    if successor != "nobody":
        (worker if successor == "itself" else Worker(store)).claim()
    before, worker.tokens[job_id] = (record(store, job_id), store.claims(), totals(store)), stale
    worker.update(job_id, progress=b"late", log=b"late")
    worker.release(job_id)
    assert not worker.settle(job_id, followup=new())
    assert (record(store, job_id), store.claims(), totals(store)) == before


def test_writes_for_a_job_that_does_not_exist_make_none(store):
    job_id = new().id
    exchange = Exchange(
        [Settlement(job_id, "t", State.DEAD, b"h")], [(job_id, "t")], [ProgressUpdate(job_id, "t", 1.0, b"p")]
    )
    assert store.exchange(exchange).refused == [job_id]
    assert store.get([job_id]) == store.counts() == found(store) == []


def test_of_racing_settlements_one_counts(store, worker, reopen):
    job_id, handles = worker.start(), [reopen() for _ in range(4)]
    exchanges = [Exchange([worker.settlement(job_id, result=b"%d" % n, followup=new())]) for n in range(4)]
    refusals = race(4, lambda n: handles[n].exchange(exchanges[n]).refused)
    assert record(store, job_id).result == b"%d" % refusals.index([])
    assert (refusals.count([]), totals(store)) == (1, {State.COMPLETED: 1, State.PENDING: 1})


def test_an_update_starts_a_prefetched_job_and_keeps_what_it_leaves_out(store, worker):
    job_id, began = add(store), store.now() - 5
    worker.claim(0, prefetch=1)
    worker.update(job_id, began, progress=b"1", log=b"a")
    worker.update(job_id, began, progress=b"2")
    job = record(store, job_id)
    assert (job.state, job.started_at, job.progress, job.log) == (State.RUNNING, moment(began), b"2", b"a")
    worker.update(job_id, began + 1, log=b"b")
    job = record(store, job_id)
    assert (job.started_at, job.progress, job.log) == (moment(began), b"2", b"b")
    assert totals(store) == {State.RUNNING: 1}


@pytest.mark.parametrize("slots", [0, 1])
def test_a_release_leaves_the_job_as_it_was_before_the_claim(store, worker, slots):
    before = record(store, add(store))
    assert worker.claim(slots, prefetch=1 - slots) == [before.id]
    worker.release(before.id)
    worker.release(before.id)
    assert (record(store, before.id), store.claims(), totals(store)) == (before, [], {State.PENDING: 1})


def test_a_followup_is_inserted_once_with_its_settlement(store, worker):
    job_id = worker.start()
    followup = new("mourn", b"why", queue="q", tenant="t", parent_id=job_id, delay=HOUR)
    assert worker.settle(job_id, State.DEAD, followup=followup)
    job = record(store, followup.id)
    assert (job.task, job.payload, job.queue, job.tenant, job.parent_id) == ("mourn", b"why", "q", "t", job_id)
    assert job.state is State.SCHEDULED
    store.delete([followup.id], ANY_STATE)
    assert not worker.settle(job_id, State.DEAD, followup=followup)
    assert found(store) == [job_id]


def test_a_followup_obeys_keys(store, worker):
    job_id, first = worker.start(), add(store, idempotency_key="k")
    assert worker.settle(job_id, followup=new(idempotency_key="k"))
    assert found(store) == [first, job_id]


@pytest.mark.parametrize("slots", [0, 1])
@pytest.mark.parametrize(
    "steps", ["settle", "release", "settle retry", "release retry", "retry settle", "retry release"]
)
def test_a_revoked_claim_lasts_until_its_worker_ends_it_and_the_operator_has_the_last_word(store, worker, slots, steps):
    job_id, other = add(store), Worker(store)
    worker.claim(slots, prefetch=1 - slots)
    assert store.cancel([job_id], ANY_STATE) == 1
    expected, claimed = State.CANCELLED, True
    for step in steps.split():
        worker.update(job_id)
        assert state(store, job_id) is expected
        assert [(claim.id, claim.revoked) for claim in store.claims(worker.id)] == [(job_id, True)] * claimed
        assert record(store, job_id).revoked is claimed
        assert other.claim() == []
        if step == "retry":
            assert store.retry([job_id], {State.CANCELLED}) == 1
            expected = State.PENDING
        elif step == "release":
            worker.release(job_id)
        else:
            assert not worker.settle(job_id, State.DEAD, result=b"r", error="e", failures=1, followup=new())
        claimed = claimed and step == "retry"
    job = record(store, job_id)
    assert (job.state, job.result, job.error, job.failures) == (expected, None, None, 0)
    assert job.history == (b"history" if "settle" in steps else None)
    assert unclaimed(job) and (job.finished_at is None) == (expected is State.PENDING)
    assert (store.claims(), totals(store)) == ([], {expected: 1})
    assert other.claim() == ([job_id] if expected is State.PENDING else [])


def test_a_revoked_job_that_is_retried_and_cancelled_again_stays_cancelled(store, worker):
    job_id = worker.start()
    assert [act([job_id], ANY_STATE) for act in (store.cancel, store.retry, store.cancel)] == [1, 1, 1]
    assert not worker.settle(job_id, State.PENDING)
    assert (worker.claim(), totals(store)) == ([], {State.CANCELLED: 1})


def test_a_cancel_racing_settlements_leaves_each_job_one_final_state(store, worker, reopen):
    jobs, operator = add_many(store, 40), reopen()
    worker.claim(40)
    exchange = Exchange([worker.settlement(job) for job in jobs])
    cancelled, refused = race(
        2, lambda n: store.exchange(exchange).refused if n else operator.cancel(jobs[::-1], {State.RUNNING})
    )
    assert cancelled == len(refused)
    assert store.states(jobs) == {job: State.CANCELLED if job in refused else State.COMPLETED for job in jobs}
    assert store.claims() == []
