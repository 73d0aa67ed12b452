"""What a new job does to the waiting job that has its unique key.

Rules: I4, I8.
"""

import pytest

from tests.store.conformance.kit import (
    ANY_STATE,
    HOUR,
    add,
    between,
    drain,
    found,
    ids,
    key_of,
    limited,
    moment,
    new,
    race,
    record,
    tenant,
    totals,
)
from tests.store.postgres.kit import insert_statements
from treadle._model.records import ORDERED, Exchange, Keyed, Refused, State, Submission, Topic

REPLACING = {"replace_key": "k", "unique_key": "replace k"}
OPTIONS = {"queue": "q", "priority": 5, "retries": 7, "timeout": 9.0, "group": "g", "parent_id": "p", "meta": b"m"}


def replacing(payload=b"{}", **fields):
    return new(payload=payload, **REPLACING, **fields)


@pytest.mark.parametrize("delays", [(0, 0), (0, HOUR), (HOUR, 0), (2 * HOUR, HOUR)])
@pytest.mark.parametrize("options", [({}, OPTIONS), (OPTIONS, {})], ids=["gains options", "loses options"])
def test_the_waiting_job_takes_the_new_fields_and_keeps_its_id_and_place(store, notifying, delays, options):
    [first] = store.insert([replacing(b"old", delay=delays[0], expires_in=9 * HOUR, **options[0])])
    later, created_at, began = add(store, task="other"), record(store, first).created_at, store.now()
    with notifying(Topic.JOBS):
        assert store.insert([request := replacing(b"new", delay=delays[1], **options[1])]) == [first]
    job = record(store, first)
    assert {name: getattr(job, name) for name in OPTIONS} == {name: getattr(request, name) for name in OPTIONS}
    assert (job.payload, job.created_at, job.expires_at, job.replace_key) == (b"new", created_at, None, "k")
    assert between(began + delays[1], job.run_at, store.now() + delays[1]) if any(delays) else job.run_at == created_at
    assert job.state is (State.SCHEDULED if delays[1] else State.PENDING)
    assert found(store) == [later, first] and found(store, group="g") == [first] * bool(options[1])
    assert {(each.queue, each.state) for each in store.counts() if each.task == "task"} == {(job.queue, job.state)}


def test_max_delay_counts_from_the_first_request(store, worker):
    [first] = store.insert([replacing(delay=9 * HOUR, max_delay=2.5 * HOUR)])
    for payload in b"1", b"2", b"3":
        assert record(store, first).run_at == moment(record(store, first).created_at + 2.5 * HOUR)
        assert worker.claim() == []
        store.advance_clock(HOUR)
        assert store.insert([replacing(payload, delay=2 * HOUR, max_delay=2.5 * HOUR)]) == [first]
    assert [(job.id, job.payload) for job in worker.take()] == [(first, b"3")]


@pytest.mark.parametrize("how", ["running", "retry", "completed", "cancelled"])
def test_a_job_that_has_started_or_ended_is_not_replaced(store, worker, how):
    [first] = store.insert([replacing(b"old")])
    if how == "cancelled":
        store.cancel([first], ANY_STATE)
    elif worker.claim() and how != "running":
        worker.end(first, how)
    assert store.insert([second := replacing(b"new")]) == [second.id]
    assert record(store, first).payload == b"old" and found(store, replace_key="k") == [second.id, first]
    store.delete([first], ANY_STATE)
    assert (found(store, replace_key="k"), found(store, replace_key="K")) == ([second.id], [])


def test_the_last_request_of_a_batch_wins_and_a_repeat_of_an_old_one_changes_nothing(store, worker):
    jobs = [replacing(b"1"), new(), replacing(b"2", queue="q"), replacing(b"3"), replacing(b"4", tenant="other")]
    assert store.insert(jobs) == [jobs[0].id, jobs[1].id, jobs[0].id, jobs[0].id, jobs[4].id]
    assert sorted(job.payload for job in worker.take(9)) == [b"3", b"4", b"{}"]
    [newer] = store.insert([replacing(b"5")])
    assert store.insert(jobs[:1]) == ids(jobs[:1]) and record(store, newer).payload == b"5"


def test_a_job_that_is_replaced_while_its_key_is_computed_is_asked_about_again(store):
    worker = limited(store, concurrency=1, by="account")
    [job_id] = store.insert([replacing(b"old")])
    assert ids(worker.ask().unkeyed) == [job_id] == store.insert([replacing(b"new")])
    store.exchange(Exchange(keyed=[Keyed(job_id, worker.tokens[job_id], key_of("old"))]))
    assert [job.payload for job in worker.ask().unkeyed] == [b"new"]


@pytest.mark.parametrize("ordered", [False, True])
def test_a_job_that_is_replaced_out_of_its_key_lets_the_next_go_on(store, ordered):
    worker = limited(store, concurrency=1, by="account", ordered=ordered)
    one, other = (ORDERED * ordered + key_of(value) for value in "ab")
    _, second = store.insert([replacing(limit_key=one), new(limit_key=one)])
    store.insert([replacing(limit_key=other, delay=HOUR)])
    assert drain(worker) == [[second]]


def test_replacing_is_free_of_quotas_unless_its_submission_is_refused(store):
    store.set_tenant("acme", {"max_pending": 1})
    [first] = store.submit([Submission("acme", [replacing(b"1", tenant="acme")])])[0].ids
    requests = [[replacing(b"2", tenant="acme")], [replacing(b"3", tenant="acme"), new(tenant="acme")]]
    accepted, refused = store.submit([Submission("acme", jobs) for jobs in requests])
    assert (accepted.ids, accepted.added, type(refused)) == ([first], [False], Refused)
    assert (record(store, first).payload, tenant(store, "acme").pending) == (b"2", 1)


@pytest.mark.stores("sqlite", "postgres")
@pytest.mark.parametrize(("end", "payload"), [("commit", b"new"), ("rollback", b"old")])
def test_a_replacement_commits_or_rolls_back_with_its_transaction(store, kind, caller, end, payload):
    worker, key = limited(store, concurrency=1, by="account", ordered=True), ORDERED + key_of("a")
    first, second = store.insert([new(limit_key=key), replacing(b"old", limit_key=key)])
    worker.claim()
    caller.execute("BEGIN")
    assert insert_statements(store, caller, [replacing(b"new", limit_key=key)]) == [second]
    if kind == "postgres":  # On SQLite the caller has the only write lock.
        worker.finish([first])
        assert worker.claim() == []
    getattr(caller, end)()
    worker.settle(first)
    assert [(job.id, job.payload) for job in worker.take()] == [(second, payload)]


def test_no_request_is_lost_when_it_races_the_start_of_the_job(store, worker, reopen):
    producer, asked, ran = reopen(), [], {}

    def act(index):
        while len(asked) < 150:
            if index:
                ran.update((job.id, int(job.payload)) for job in worker.take())
            else:
                asked.append(*producer.insert([replacing(b"%d" % len(asked))]))

    race(2, act)
    ran.update((job.id, int(job.payload)) for job in worker.take(9))
    assert ran == {job_id: number for number, job_id in enumerate(asked)}


@pytest.mark.parametrize(
    ("stored", "again", "delay", "priority"),
    [
        ({"delay": 2 * HOUR, "priority": 5}, {"delay": HOUR}, HOUR, 5),
        ({"delay": HOUR}, {"delay": 2 * HOUR, "priority": 5}, HOUR, 5),
        ({"delay": HOUR, "priority": -5}, {}, 0, 0),
        ({"priority": -9}, {"delay": HOUR, "priority": -5}, 0, -5),
    ],
)
def test_a_unique_job_gets_the_earlier_time_and_the_higher_priority(store, worker, stored, again, delay, priority):
    began, first = store.now(), add(store, unique_key="u", **stored)
    assert add(store, unique_key="u", payload=b"other", queue="other", **again) == first
    job = record(store, first)
    assert (job.priority, job.payload, job.queue) == (priority, b"{}", "default")
    assert between(began + delay, job.run_at, store.now() + delay)
    assert totals(store) == {State.SCHEDULED if delay else State.PENDING: 1}
    lower = add(store, priority=priority - 1)
    store.advance_clock(HOUR)
    assert worker.claim(2) == [first, lower]
