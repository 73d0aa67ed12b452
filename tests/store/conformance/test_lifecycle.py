"""Creating, opening, diagnosing and closing a store, and its clock.

Rules: S1, S2, S3, S4, S5, S6.
"""

import sys
import time
from contextlib import closing

import pytest

from tests.store.conformance.kit import ANY_STATE, HOUR, Worker, add, between, found, race, record, totals
from treadle._model.records import State, Topic


def test_the_clock_is_in_epoch_seconds_and_moves_for_every_handle(store, reopen):
    other = reopen()
    before = other.now()
    assert abs(before - time.time()) < HOUR
    store.advance_clock(5 * HOUR)
    store.advance_clock(5 * HOUR)
    assert between(before + 10 * HOUR, other.now(), before + 11 * HOUR)
    assert record(store, add(other)).created_at > before + 9 * HOUR


def test_the_clock_is_not_pythons(store, monkeypatch):
    before = store.now()
    monkeypatch.setattr(time, "time", lambda: before + 5 * HOUR)
    assert between(before, record(store, add(store)).created_at, before + HOUR)


def test_asking_whether_a_store_exists_does_not_create_it(store, place, reopen):
    assert [store.exists(), store.exists()] == [False, False]
    store.delete([add(store)], ANY_STATE)
    assert [store.exists(), reopen(f"{place.namespace}_b").exists()] == [True, False]


def test_a_closed_store_opens_again(store):
    store.close()
    first = add(store)
    store.close()
    store.close()
    assert [add(store), first] == found(store)


@pytest.mark.parametrize("read", ["counts", "workers", "claims", "abandoned", "paused"])
def test_a_new_store_reads_as_empty(store, read):
    assert len(getattr(store, read)()) == 0


def test_namespaces_share_nothing(store, worker, place, reopen):
    other = reopen(f"{place.namespace}_b")
    job_id = worker.start(idempotency_key="k")
    add(store)
    store.set_paused("default", True)
    store.advance_clock(5 * HOUR)
    assert other.get([job_id]) == found(other) == other.counts() == other.workers() == other.claims() == []
    assert other.now() < store.now() - 4 * HOUR
    assert other.delete([job_id], ANY_STATE) == 0
    assert Worker(other).start(idempotency_key="k") != job_id
    assert totals(store) == {State.RUNNING: 1, State.PENDING: 1}
    assert other.location != store.location == reopen().location


def test_migrating_creates_the_store_and_then_has_nothing_to_do(store):
    before, after = store.migrate()
    job_id = add(store)
    assert before == 0 < after
    assert store.migrate() == (after, after)
    assert found(store) == [job_id]


def test_of_racing_migrations_one_does_the_work(reopen):
    handles = [reopen() for _ in range(6)]
    first, *others = sorted(race(6, lambda n: handles[n].migrate()))
    assert first[0] == 0
    assert others == [(first[1], first[1])] * 5


def test_handles_that_race_to_use_a_new_store_all_succeed(store, reopen):
    handles = [reopen() for _ in range(8)]

    def use(n):
        if n % 2:
            handles[n].counts()
        return add(handles[n])

    assert sorted(race(8, use)) == sorted(found(store))


def test_diagnosing_a_missing_store_says_so_and_creates_nothing(store):
    for _ in range(2):
        [finding] = [finding for finding in store.diagnose() if finding.blocking]
        assert finding.level != "ok" and "treadle migrate" in finding.text
    assert store.migrate()[0] == 0


def test_diagnosing_a_sound_store_changes_nothing(store):
    before = record(store, add(store))
    findings = store.diagnose()
    assert "ok" in {finding.level for finding in findings}
    assert not any(finding.blocking for finding in findings)
    assert (store.get(found(store)), store.workers()) == ([before], [])


def test_closing_a_listener_leaves_the_store_usable(store):
    with closing(store.listen(list(Topic))):
        first = add(store)
    assert [add(store), first] == found(store)


@pytest.mark.slow
def test_parent_and_child_both_enqueue_after_a_fork(store, project):
    script = """
        import os
        from treadle import App

        send = App().ref("task").enqueue
        send("before")
        child = os.fork()
        for n in range(20):
            send(n)
        if child:
            assert os.waitpid(child, 0)[1] == 0
            send("after the child has gone")
    """
    done = project.run(sys.executable, project.write("forking.py", script))
    assert done.returncode == 0, done.stderr
    assert totals(store) == {State.PENDING: 42}
