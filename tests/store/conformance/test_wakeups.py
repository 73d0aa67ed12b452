"""Wake-ups may be spurious, so these tests can only ask that the needed ones arrive."""

from contextlib import closing

import pytest

from tests.store.conformance.kit import ANY_STATE, HOUR, Worker, add, new
from tests.support.waiting import until
from treadle._model.records import Exchange, State, Topic


@pytest.mark.parametrize("delay", [0, HOUR])
def test_an_insert_rings_jobs(store, ringing, delay):
    with ringing(Topic.JOBS):
        add(store, delay=delay)


@pytest.mark.parametrize("how", ["release", "hand back", "retry later", "follow up", "end a revoked claim"])
def test_a_claim_that_ends_with_work_to_do_rings_jobs(store, worker, ringing, how):
    job_id = worker.start()
    if how == "end a revoked claim":
        store.cancel([job_id], ANY_STATE)
        store.retry([job_id], ANY_STATE)
    with ringing(Topic.JOBS):
        match how:
            case "release":
                worker.release(job_id)
            case "hand back":
                worker.settle(job_id, State.PENDING)
            case "retry later":
                worker.settle(job_id, State.RETRY, delay=HOUR)
            case _:
                worker.settle(job_id, followup=new())


def test_retrying_resuming_and_moving_the_clock_ring_jobs(store, ringing):
    job_id = add(store, delay=HOUR)
    store.set_paused("default", True)
    with ringing(Topic.JOBS):
        store.retry([job_id], ANY_STATE)
    with ringing(Topic.JOBS):
        store.set_paused("default", False)
    with ringing(Topic.JOBS):
        store.advance_clock(HOUR)


def test_making_a_due_job_pending_rings_jobs(store, ringing):
    add(store, delay=HOUR)
    store.advance_clock(2 * HOUR)
    with ringing(Topic.JOBS):
        store.exchange(Exchange())


@pytest.mark.parametrize("final", [State.COMPLETED, State.DEAD, State.CANCELLED])
def test_a_final_settlement_rings_results(worker, ringing, final):
    job_id = worker.start()
    with ringing(Topic.RESULTS):
        worker.settle(job_id, final)


@pytest.mark.parametrize("by", ["claim", "sweep"])
def test_expiry_rings_results(store, worker, ringing, by):
    add(store, expires_in=HOUR)
    store.advance_clock(2 * HOUR)
    with ringing(Topic.RESULTS):
        worker.claim() if by == "claim" else store.sweep(HOUR)


@pytest.mark.parametrize("verb", ["cancel", "delete"])
def test_taking_a_running_job_away_rings_results_and_revocations(store, worker, ringing, verb):
    job_id = worker.start()
    with ringing(Topic.RESULTS), ringing(Topic.REVOCATIONS):
        getattr(store, verb)([job_id], ANY_STATE)


def test_each_listener_hears_its_own_handle_again_and_again(store):
    worker = Worker(store)
    with closing(store.listen(list(Topic))) as first, closing(store.listen([Topic.RESULTS])) as second:
        for _ in range(2):
            worker.settle(worker.start())
            until(lambda: Topic.RESULTS in first.wait(0.1))
            assert until(lambda: second.wait(0.1)) == {Topic.RESULTS}


def test_a_listener_falls_quiet_and_can_be_asked_without_waiting(store):
    with closing(store.listen([Topic.JOBS])) as listener:
        until(lambda: listener.wait(0.06) == set())
        add(store)
        assert until(lambda: listener.wait(0)) == {Topic.JOBS}
