"""What the store leaves in Redis, and what it asks of it."""

import random

import pytest

from tests.store.conformance.kit import ANY_STATE, HOUR, Worker, add, add_many, found, key_of, new
from treadle._model.filters import Filter
from treadle._model.records import Exchange, LimitRule, State

pytestmark = [pytest.mark.stores("redis"), pytest.mark.usefixtures("kind")]

OPTIONS = {
    "task": ["task", "task", "unknown"],
    "queue": ["default", "mail"],
    "tenant": ["default", "acme"],
    "group": [None, "group"],
    "priority": [0, 5],
    "delay": [0.0, 0.0, HOUR],
    "expires_in": [None, None, HOUR],
    "idempotency_key": [None, None, None, "a", "b"],
    "unique_key": [None, None, None, "a", "b"],
    "meta": [None, b"meta"],
}


def act_at_random(store, rng):
    worker, known = Worker(store), []
    for _ in range(150):
        known.append(add(store, **{name: rng.choice(values) for name, values in OPTIONS.items()}))
        worker.take(1, prefetch=1)
        job_id, outcome = rng.choice(known), rng.choice([State.COMPLETED, State.DEAD, State.RETRY, State.PENDING])
        action = rng.choice(["settle", "settle", "update", "release", "cancel", "retry", "delete", "wait"])
        if action == "wait":
            store.advance_clock(HOUR / 3)
            store.sweep(HOUR)
        elif action in ("cancel", "retry", "delete"):
            getattr(store, action)([job_id], ANY_STATE if action != "retry" else {State.CANCELLED, State.DEAD})
        elif worker.tokens:
            job_id = rng.choice(list(worker.tokens))
            if action == "settle":
                worker.settle(job_id, outcome, result=b"1", progress=b"1", followup=rng.choice([None, new()]))
            elif action == "update":
                worker.update(job_id, progress=b"1", log=b"1")
            else:
                worker.release(job_id)
    store.exchange(Exchange(releases=[(claim.id, claim.token) for claim in store.claims()]))
    store.sign_off(worker.id)


@pytest.mark.parametrize("ending", ["deleted", "pruned"])
@pytest.mark.parametrize("seed", range(2))
def test_nothing_is_left_of_jobs_and_workers_that_are_gone(store, raw, place, caplog, seed, ending):
    act_at_random(store, random.Random(seed))
    assert not [finding for finding in store.diagnose() if finding.level == "error"]
    assert (store.delete if ending == "deleted" else store.cancel)(found(store), ANY_STATE) > 50
    store.sweep(0)
    meta = f"{{{place.namespace}}}:meta".encode()
    assert raw.keys(f"{{{place.namespace}}}*") == [meta]
    assert set(raw.hkeys(meta)) == {b"format", b"clock_shift", b"tickets"}
    assert not caplog.records


def commands(raw, call):
    raw.config_resetstat()
    call()
    return {name: stat["calls"] for name, stat in raw.info("commandstats").items()}


def add_irrelevant_jobs(store, worker, count):
    """Add jobs that no claim or listing below should have to look at."""
    add_many(store, count, queue="done")
    worker.finish(worker.claim(count, queues=("done",)))
    add_many(store, count, delay=HOUR)
    add_many(store, count, queue="paused", tenant="acme")
    add_many(store, count, task="unknown")
    keys = [key_of(f"{count}-{n % (count // 4)}" if n % 2 else 0) for n in range(count)]
    store.insert([new("limited", priority=9, limit_key=key) for key in keys])
    worker.finish(worker.claim(count))
    assert worker.claim(count) == worker.claim() == []


def test_claims_and_listings_cost_the_same_however_much_else_is_stored(serve, connect):
    server = serve()
    store, costs = connect(server.url), []
    worker = Worker(store, ["task", "limited"], limits={"limited": LimitRule("limit", None, 1, HOUR, "account")})
    store.set_paused("paused", True)
    filters = [Filter(), Filter(tenant="default"), Filter(queue="done", task="unknown"), Filter(group="none")]
    with server.client() as raw:
        for count in (20, 20, 1_000):
            add_irrelevant_jobs(store, worker, count)
            ready = add_many(store, 10)
            cost = [commands(raw, lambda: worker.ask(10)), commands(raw, store.counts)]
            costs.append(cost + [commands(raw, lambda where=where: store.find(where, 10)) for where in filters])
            worker.finish(ready)
    assert costs[1] == costs[2]


def test_a_batch_takes_a_few_commands_and_not_some_for_each_job(serve, connect):
    server = serve()
    store = connect(server.url)
    worker = Worker(store)
    with server.client() as raw:
        assert sum(commands(raw, lambda: add_many(store, 1_000)).values()) < 30
        assert sum(commands(raw, lambda: worker.ask(10, prefetch=990)).values()) < 60
        settlements = [worker.settlement(job_id) for job_id in worker.tokens]
        assert sum(commands(raw, lambda: store.exchange(Exchange(settlements))).values()) < 30
    assert len(found(store, states=frozenset({State.COMPLETED}))) == 1_000


def test_small_indexes_are_not_asked_for_each_job_of_a_batch_that_is_gone(serve, connect):
    server = serve()
    store = connect(server.url)
    for queue in "abc":
        add(store, queue=queue)
    gone = add_many(store, 10)
    store.delete(gone, ANY_STATE)
    with server.client() as raw:
        assert "cmdstat_zmscore" not in commands(raw, lambda: store.delete(gone, ANY_STATE))
