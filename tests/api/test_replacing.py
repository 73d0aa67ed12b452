"""`replace_key` and `max_delay`, and a list as `backoff`."""

from datetime import UTC, datetime, timedelta

import pytest

from treadle import App, InvalidOption
from treadle.testing import isolated


@pytest.fixture
def queue():
    with isolated(app := App()) as queue:
        queue.app = app
        yield queue


def test_a_burst_of_requests_runs_once_with_the_last_arguments_and_within_max_delay(queue):
    ran = []
    reindex = queue.app.task(ran.append, name="reindex").using(replace_key="product-7", delay=50, max_delay=100)
    jobs = []
    for version in range(4):
        jobs.append(reindex.enqueue(version).id)
        queue.advance(40)
        queue.drain()
    assert ran == [2] and jobs[:3] == [jobs[0]] * 3 and jobs[3] != jobs[0]
    assert [job.replace_key for job in queue.jobs(replace_key="product-7")] == ["product-7"] * 2


def test_a_reminder_can_be_moved_and_cancelled_by_its_key(app, add):
    soon, later = (datetime.now(UTC).replace(microsecond=0) + timedelta(days=days) for days in (1, 2))
    job = add.using(replace_key="event-1", at=later).enqueue(1, 1)
    assert add.using(replace_key="event-1", at=soon).enqueue(2, 2).id == job.id and job.info().run_at == soon
    others = [add.using(at=soon, **key).enqueue(1, 1) for key in ({"replace_key": "event-2"}, {})]
    assert app.admin.cancel(replace_key="event-1") == 1
    assert [each.info().state for each in (job, *others)] == ["cancelled", "scheduled", "scheduled"]


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ({"replace_key": "k"}, {"idempotency_key": "k"}, "the last request win, and idempotency_key the first"),
        ({"idempotency_key": "k"}, {"replace_key": "k"}, "the last request win"),
        ({}, {"max_delay": 5}, "Give a replace_key too"),
        ({"delay": 9}, {"replace_key": "k", "max_delay": 5}, "delay is 9 s, and max_delay only 5 s"),
        ({"replace_key": "k"}, {"after": "01900000-0000-7000-8000-000000000000"}, "cannot go with after"),
        ({}, {"replace_key": ""}, "replace_key must be text of 1 to 500"),
    ],
)
def test_options_that_contradict_each_other_are_refused_where_they_are_written(first, second, message):
    ref = App().ref("task").using(**first)
    with pytest.raises(InvalidOption, match=message):
        ref.using(**second)


def test_a_unique_task_and_a_schedule_take_no_replace_key():
    app = App()
    with pytest.raises(InvalidOption, match="has unique=True"):
        app.task(print, name="once", unique=True).using(replace_key="k")
    with pytest.raises(InvalidOption, match="cannot have replace_key"):
        app.schedule("often", app.ref("task").using(replace_key="k").prepare(), every=5)


def test_the_waits_of_a_backoff_list_come_in_turn_and_the_last_repeats(queue):
    job = queue.app.task(lambda: 1 / 0, name="fail", retries=4, backoff=[10, timedelta(minutes=1), 600]).enqueue()
    waits = []
    while queue.drain() and (info := job.info()).state == "retry":
        waits.append(round((info.run_at - info.attempts[-1].finished_at).total_seconds() / 10) * 10)
        queue.advance(600)
    assert waits == [10, 60, 600, 600]


@pytest.mark.parametrize(
    ("waits", "message"), [([], "a list of 1 to"), ([1, -1], "Each wait"), ([1, "2"], "Each wait")]
)
def test_a_bad_backoff_list_is_refused(waits, message):
    with pytest.raises(InvalidOption, match=message):
        App().task(backoff=waits)
