"""Retrying jobs that were cancelled along with their upstream jobs."""

import pytest

from tests.support.waiting import PATIENCE, until


@pytest.mark.slow
def test_a_cancelled_fan_in_of_more_than_a_batch_runs_again(app, add):
    parts = app.enqueue_many(add.using(group="sum").prepare(n, 0) for n in range(1_500))
    last = add.using(group="sum", after=parts).enqueue(1, 1)
    app.group("sum").cancel()
    assert app.admin.retry(group="sum", state="cancelled") == 1_501
    with app.worker():
        assert last.result(PATIENCE) == 2


def test_a_limit_takes_the_newest_jobs_and_counts_only_those_that_will_run(app, add):
    chain = [add.enqueue(0, 0)]
    for _ in range(3):
        chain.append(add.using(after=chain[-1]).enqueue(0, 0))
    app.admin.cancel(task=add)
    assert app.admin.retry(state="cancelled", limit=3) == 0
    assert app.admin.retry(state="cancelled", limit=4) == 4
    assert [job.info().state for job in chain] == ["pending", "blocked", "blocked", "blocked"]


def test_a_job_is_not_retried_until_its_cancelled_upstream_job_is(app, add, caplog):
    first = add.enqueue(1, 1)
    second = add.using(after=first).enqueue(2, 2)
    first.cancel()
    before = second.info()
    assert second.retry() is False
    assert second.info() == before
    assert f"Job {second.id} stays cancelled, since its upstream job {first.id} is cancelled." in caplog.text
    assert first.retry() and second.retry()
    with app.worker():
        assert second.result(PATIENCE) == 4


def test_a_job_whose_upstream_job_was_deleted_is_not_retried(app, add, caplog):
    first = add.using(queue="gone").enqueue(1, 1)
    second = add.using(after=first).enqueue(2, 2)
    app.admin.delete(queue="gone")
    assert (second.retry(), app.admin.retry(state="cancelled"), second.info().state) == (False, 0, "cancelled")
    assert caplog.text.count(f"its upstream job {first.id} was deleted or pruned.") == 2


def test_a_lost_upstream_job_does_not_hold_back_a_job_that_no_longer_needs_it(app, add):
    first = add.using(queue="gone").enqueue(1, 1)
    lenient = add.using(after=[first, add.using(queue="idle").enqueue(0, 0)], allow_failed=True).enqueue(2, 2)
    unblocked = add.using(after=first, delay=3_600).enqueue(3, 3)
    with app.worker(queues="gone"):
        until(lambda: unblocked.info().state == "scheduled")
    assert lenient.cancel() and unblocked.cancel()
    app.admin.delete(queue="gone")
    assert lenient.retry() and unblocked.retry()
    assert (lenient.info().state, unblocked.info().state) == ("blocked", "pending")
