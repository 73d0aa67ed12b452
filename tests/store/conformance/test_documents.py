"""Documents, and swapping them.

Rules: G3, K1, K2, K3, K4.
"""

import pytest

from tests.store.conformance.kit import HOUR, add, found, moment, new, race, record, state
from treadle._model.records import Document, Kind, State, Swap, Topic
from treadle._store.protocol import BATCH

SCHEDULE = Kind.SCHEDULE


def put(store, name, value=b"one", due_at=None, kind=SCHEDULE):
    assert store.swap(kind, [Swap(name, None, value, due_at)]) == [True]


def names(documents):
    return [document.name for document in documents]


@pytest.mark.parametrize("what", list(Kind))
def test_a_document_is_made_changed_and_removed(store, what):
    assert store.documents(what) == store.soonest(what, 5) == store.swap(what, []) == []
    for old, value in ((None, b"\0\xff one"), (b"\0\xff one", b""), (b"", b"two")):
        assert store.swap(what, [Swap("name", old, value)]) == [True]
        assert store.documents(what) == store.documents(what, ["name"]) == [Document("name", value)]
    assert store.swap(what, [Swap("name", b"two", None)]) == [True]
    assert store.documents(what) == []


def test_documents_are_listed_by_name_and_kept_apart_by_kind(store):
    every = ["b", "é", "a b", "B", "a", "a:b", "10", "9", "%'\""]
    assert store.swap(SCHEDULE, [Swap(name, None, name.encode()) for name in every]) == [True] * len(every)
    put(store, "a", b"key", due_at=5.0, kind=Kind.KEY)
    assert store.documents(SCHEDULE) == [Document(name, name.encode()) for name in sorted(every)]
    assert sorted(names(store.documents(SCHEDULE, ["b", "missing", "a"]))) == ["a", "b"]
    assert store.documents(SCHEDULE, []) == store.soonest(SCHEDULE, 5) == []
    assert store.documents(Kind.KEY) == [Document("a", b"key", 5.0)]


def test_a_swap_from_the_wrong_value_changes_nothing_and_spares_its_neighbours(store):
    for name in "abcd":
        put(store, name, due_at=7.0)
    swaps = [
        Swap("a", None, b"two", 9.0, new()),
        Swap("b", b"other", b"two", 9.0, new()),
        Swap("c", b"", None),
        Swap("missing", b"one", b"two", 9.0, new()),
        Swap("empty", b"", b"two"),
        Swap("d", b"one", b"two", 9.0, fired := new()),
    ]
    assert store.swap(SCHEDULE, swaps) == [False] * 5 + [True]
    assert store.documents(SCHEDULE) == [*(Document(name, b"one", 7.0) for name in "abc"), Document("d", b"two", 9.0)]
    assert found(store) == [fired.id]


def test_the_soonest_follow_every_change_of_due_time(store):
    now = store.now()
    for name, due in (("late", 3), ("past", -1), ("soon", 1), ("gone", 0), ("stopped", 0)):
        put(store, name, due_at=now + due * HOUR)
    put(store, "never")
    store.swap(SCHEDULE, [Swap("gone", b"one", None), Swap("stopped", b"one", b"two")])
    assert names(store.soonest(SCHEDULE, 9)) == ["past", "soon", "late"]
    store.swap(SCHEDULE, [Swap("past", b"one", b"two", now + 2 * HOUR)])
    assert store.soonest(SCHEDULE, 2) == [
        Document("soon", b"one", moment(now + HOUR)),
        Document("past", b"two", moment(now + 2 * HOUR)),
    ]


def test_a_repeated_swap_fires_one_job_with_all_its_fields(store, worker):
    put(store, "tick")
    job = new(payload=b"[1]", queue="mail", tenant="acme", priority=4, meta=b"meta", group="g", limit_key="limit")
    swap = Swap("tick", b"one", b"two", job=job)
    assert store.swap(SCHEDULE, [swap]) + store.swap(SCHEDULE, [swap]) == [True, False]
    kept = record(store, job.id)
    assert (kept.payload, kept.queue, kept.tenant, kept.priority) == (b"[1]", "mail", "acme", 4)
    assert (kept.meta, kept.group, kept.limit_key) == (b"meta", "g", "limit")
    assert worker.claim(9) == [job.id]


def test_a_swap_succeeds_although_its_job_is_a_duplicate(store):
    first = add(store, unique_key="k", delay=HOUR)
    assert store.swap(SCHEDULE, [Swap("tick", None, b"one", job=new(unique_key="k", delay=HOUR))]) == [True]
    assert (found(store), state(store, first)) == ([first], State.SCHEDULED)


@pytest.mark.parametrize("old", [None, b"one"])
def test_of_racing_swaps_one_wins_each_document(store, reopen, old):
    handles, every = [reopen() for _ in range(4)], [f"tick{n}" for n in range(10)]
    store.swap(SCHEDULE, [Swap(name, None, old) for name in every if old])

    def fire(n):
        swaps = [Swap(name, old, b"%d" % n, job=new()) for name in every[:: (-1) ** n]]
        return [swap for swap, won in zip(swaps, handles[n].swap(SCHEDULE, swaps), strict=True) if won]

    winners = sorted((swap for won in race(4, fire) for swap in won), key=lambda swap: swap.name)
    assert store.documents(SCHEDULE) == [Document(swap.name, swap.new) for swap in winners]
    assert sorted(found(store)) == sorted(swap.job.id for swap in winners)


def test_all_documents_are_listed_although_they_are_more_than_a_batch(store):
    assert all(store.swap(SCHEDULE, [Swap(f"n{n}", None, b"", float(n), new()) for n in range(BATCH)]))
    put(store, "one more")
    assert (len(store.documents(SCHEDULE)), len(store.soonest(SCHEDULE, BATCH))) == (BATCH + 1, BATCH)


def test_changing_a_schedule_notifies_schedules_and_firing_it_notifies_jobs(store, notifying):
    for old, value in ((None, b"one"), (b"one", b"two"), (b"two", None)):
        with notifying(Topic.SCHEDULES):
            store.swap(SCHEDULE, [Swap("tick", old, value)])
    with notifying(Topic.JOBS):
        store.swap(SCHEDULE, [Swap("tick", None, b"one", job=new())])
    with notifying(Topic.SCHEDULES):
        store.advance_clock(1)
