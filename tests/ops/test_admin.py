import os

import pytest

import treadle
from tests.support.waiting import PATIENCE, until
from treadle import State


def test_pages_go_newest_first_and_new_jobs_do_not_shift_them(app, add):
    jobs = app.enqueue_many(add.prepare(n, 0) for n in range(6))
    first = app.admin.jobs(limit=3)
    add.enqueue(9, 9)
    second = app.admin.jobs(limit=3, cursor=first.next_cursor)
    assert [info.id for info in [*first, *second]] == [job.id for job in reversed(jobs)]
    assert second.next_cursor is None


def test_filters_combine(app, add):
    odd = "o'; -- %_*{x}"
    plain = add.enqueue(0, 0)
    mail = add.using(queue="mail", tenant="acme").enqueue(0, 0)
    later = add.using(tenant="acme", delay=60, group="g").enqueue(0, 0)
    strange = app.ref(odd).using(queue=odd, tenant=odd, group=odd).enqueue()

    def found(**filters):
        return [app.job(info.id) for info in app.admin.jobs(**filters)]

    assert found(tenant="acme") == [later, mail]
    assert found(tenant="acme", queue="default") == found(group="g") == found(state=" Scheduled ") == [later]
    assert found(task=add, state=[State.PENDING, "dead"]) == [mail, plain]
    assert found(task=odd, queue=odd, tenant=odd, group=odd) == [strange]
    assert found(queue="%") == found(state="dead") == []


def test_stats_count_every_state_by_queue_and_tenant(app, add):
    add.enqueue(0, 0).cancel()
    add.using(queue="mail", tenant="acme").enqueue(0, 0)
    add.using(queue="mail", delay=60).enqueue(0, 0)
    app.admin.pause("empty")

    stats = app.admin.stats()
    assert stats.counts == dict.fromkeys(State, 0) | {"cancelled": 1, "pending": 1, "scheduled": 1}
    assert {name: (sum(queue.counts.values()), queue.paused) for name, queue in stats.queues.items()} == {
        "default": (1, False),
        "empty": (0, True),
        "mail": (2, False),
    }
    assert (stats.total, app.admin.stats(tenant="acme").total) == (3, 1)


def test_a_worker_is_listed_while_it_runs(app, add):
    with app.worker(concurrency=3, queues=["mail", "sums"]):
        [worker] = app.admin.workers()
    assert (worker.pid, worker.version, worker.running) == (os.getpid(), treadle.__version__, 0)
    assert (worker.concurrency, worker.queues, worker.tasks) == (3, ("mail", "sums"), ("add",))
    assert app.admin.workers() == []


def test_bulk_changes_reach_past_one_batch_and_no_further_than_their_filter(app, add):
    spared = add.enqueue(0, 0)
    app.enqueue_many(add.using(queue="mail").prepare(n, 0) for n in range(1_010))
    assert app.admin.cancel(queue="mail", limit=5) == 5
    assert app.admin.cancel(queue="mail") == 1_005
    assert app.admin.retry() == 0
    assert app.admin.retry(state="cancelled", limit=1_001) == 1_001
    assert app.admin.delete(queue="mail") == 1_010
    assert app.admin.jobs() == [spared.info()]


@pytest.mark.stores("sqlite")
def test_retry_means_the_dead_jobs(app, add):
    failing = app.task(lambda: 1 / 0, name="failing", retries=0)
    dead, later = failing.enqueue(), failing.using(delay=600).enqueue()
    with app.worker():
        add.enqueue(1, 1).result(PATIENCE)
        until(lambda: dead.info().state == "dead")
    assert app.admin.retry(task="failing") == 1
    assert (dead.info().state, later.info().state) == ("pending", "scheduled")


def test_apps_in_different_namespaces_share_nothing(app, add, place):
    other = treadle.App(place.url, namespace=f"{place.namespace}_b")
    add.enqueue(1, 1)
    assert (app.admin.stats().total, other.admin.stats().total) == (1, 0)
    other.close()
