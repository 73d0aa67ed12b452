"""Keys that were evicted, and records that were overwritten."""

import pytest

from tests.store.conformance.kit import ANY_STATE, HOUR, Worker, add, add_many, found, ids, record, state, totals
from treadle import StoreError
from treadle._model.records import State

pytestmark = pytest.mark.stores("redis")

GARBAGE = [b"", b"not a record", b"\xc1", b"\x81\xa2id\xa1x", b"\x93\x01\x02"]


@pytest.fixture
def key(place):
    return lambda *names: f"{{{place.namespace}}}:" + "\0".join(names)


def errors(store):
    return " ".join(finding.text for finding in store.diagnose() if finding.level == "error")


@pytest.mark.parametrize("garbage", GARBAGE)
def test_a_corrupt_record_is_reported_and_made_dead_while_the_others_run(store, raw, key, caplog, garbage):
    first, damaged, last = add_many(store, 3, tenant="acme", payload=b"kept")
    raw.hset(key("jobs"), damaged, garbage)
    assert ids(store.get(found(store))) == [last, first]
    assert damaged in caplog.text
    caplog.clear()

    assert Worker(store).claim(3) == [first, last]
    assert damaged in caplog.text
    job = record(store, damaged)
    assert (job.state, job.tenant, job.task, job.payload) == (State.DEAD, "acme", "task", b"kept")
    assert totals(store) == {State.RUNNING: 2, State.DEAD: 1}
    assert found(store, tenant="acme", states=frozenset({State.DEAD})) == [damaged]


def test_a_job_without_its_payload_is_dead_and_a_prefetched_one_gets_its_slot(store, raw, key, caplog):
    damaged, second, third = add_many(store, 3)
    raw.hdel(key("payload"), damaged)
    assert "payloads: 1" in errors(store)
    assert ids(Worker(store).ask(1, prefetch=2).jobs) == [second, third]
    assert damaged in caplog.text
    assert [state(store, job_id) for job_id in (damaged, second, third)] == [State.DEAD, State.RUNNING, State.PENDING]


def test_a_corrupt_record_can_be_deleted_or_retried(store, raw, key):
    deleted, retried = add_many(store, 2)
    raw.hset(key("jobs"), mapping=dict.fromkeys([deleted, retried], b"garbage"))
    assert store.delete([deleted], ANY_STATE) == store.retry([retried], ANY_STATE) == 1
    assert Worker(store).claim(5) == found(store) == [retried]


def test_when_all_records_are_evicted_each_unfinished_job_ends_dead(store, raw, key):
    worker, gone = Worker(store), Worker(store)
    worker.settle(worker.start())
    running, abandoned = worker.start(), gone.start()
    waiting, scheduled = add(store, idempotency_key="key"), add(store, delay=HOUR)
    raw.delete(key("jobs"))
    assert "records: 5" in errors(store)

    store.sign_off(gone.id)
    store.advance_clock(2 * HOUR)
    fresh = add(store, idempotency_key="key")
    assert not worker.settle(running)
    assert worker.claim(5) == [fresh]
    assert store.abandoned() == []
    store.sweep(HOUR)
    assert found(store, states=frozenset({State.DEAD})) == [scheduled, waiting, abandoned, running]
    assert totals(store) == {State.DEAD: 4, State.RUNNING: 1}
    assert ids(store.claims()) == [fresh]
    assert not errors(store)


def test_an_evicted_queue_is_reported_and_its_jobs_can_be_put_back(store, raw, key, caplog):
    stuck, other = add(store, queue="mail"), add(store)
    raw.delete(key("ready", "mail", "default"))
    worker = Worker(store)
    assert worker.claim(5) == [other]
    assert "evicted" in caplog.text
    assert "places in a queue: 1" in errors(store)

    store.cancel([stuck], ANY_STATE)
    store.retry([stuck], ANY_STATE)
    assert worker.claim(5) == [stuck]
    assert not errors(store)


def test_new_jobs_run_and_are_listed_whichever_key_is_evicted(store, raw, key):
    def fill():
        worker = Worker(store)
        worker.settle(worker.start(queue="old"), result=b"1", progress=b"1")
        worker.start(queue="old", idempotency_key="key", meta=b"1")
        add(store, task="unknown")
        assert worker.claim() == []
        add(store, delay=HOUR, expires_in=3 * HOUR)
        add(store, tenant="acme", group="group")
        add(store)

    fill()
    for evicted in raw.keys(key("*")):
        raw.delete(*raw.keys(key("*")))
        fill()
        assert raw.delete(evicted) or b"claims\0" in evicted
        store.advance_clock(2 * HOUR)
        worker, fresh = Worker(store), add(store)
        assert fresh in worker.claim(10), evicted
        assert worker.settle(fresh)
        assert ids(store.get(found(store)))[0] == fresh
        assert worker.id in [each.profile.id for each in store.workers()]
        assert fresh not in ids(store.abandoned())
        assert totals(store)[State.COMPLETED] and store.diagnose()
        store.sweep(0)
        assert state(store, fresh) is None


def test_another_programs_key_is_named_as_the_cause(store, raw, key):
    raw.set(key("jobs"), "theirs")
    with pytest.raises(StoreError, match="another program"):
        add(store)
