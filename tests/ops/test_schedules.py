"""Schedules, fired step by step under a moved clock, and by a worker."""

import logging
import threading
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.waiting import PATIENCE, until
from treadle import InvalidJob, InvalidOption, current_job
from treadle._client.connection import store_of
from treadle._model.records import Kind, Swap
from treadle._worker.supervisor.schedules import Scheduler


def started(app):
    """What a new worker of this app does about schedules, as a function to call."""
    scheduler = Scheduler(store_of(app._client), max_lateness=10)

    def fire():
        while not (seconds := scheduler.fire(app._client.registry.schedules)):
            pass
        return seconds

    fire()
    return fire


@pytest.fixture(params=["declared", "stored"])
def schedule(request, app):
    return app.schedule if request.param == "declared" else app.admin.schedule


def test_each_tick_makes_one_job_however_many_workers_look(app, add, store, schedule):
    schedule("sum", add.using(queue="slow", tenant="acme").prepare(1, 2), every=600, overlap=True)
    workers = [started(app) for _ in range(3)]
    for tick in range(3):
        assert app.admin.stats().total == tick
        store.advance_clock(600)
        assert all(0 < fire() <= 600 for fire in workers)
    jobs = app.admin.jobs()
    assert [(job.args, job.queue, job.tenant, job.meta) for job in jobs] == [({"a": 1, "b": 2}, "slow", "acme", {})] * 3


@pytest.mark.parametrize(("catch_up", "runs"), [(True, 1), (False, 0)])
def test_a_hundred_missed_ticks_make_one_run_or_none(app, add, store, schedule, catch_up, runs):
    schedule("sum", add.prepare(1, 2), every=600, overlap=True, catch_up=catch_up)
    started(app)
    store.advance_clock(100 * 600)
    fire = started(app)
    assert app.admin.stats().total == runs
    store.advance_clock(fire())
    fire()
    assert app.admin.stats().total == runs + 1


def test_a_tick_is_skipped_while_the_last_job_is_unfinished(app, add, store, schedule, caplog):
    schedule("sum", add.prepare(1, 2), every=600)
    fire = started(app)
    for _ in range(3):
        store.advance_clock(600)
        fire()
    [job] = app.admin.jobs()
    assert caplog.text.count(f"Schedule 'sum' skips its ticks until job {job.id}, which is pending, ends") == 1
    assert app.admin.cancel(task=add) == 1
    fire()
    assert app.admin.stats().total == 1
    store.advance_clock(600)
    fire()
    assert app.admin.stats().total == 2


def test_only_a_worker_that_declares_a_schedule_fires_it(app, other_app, add, store):
    app.schedule("sum", add.prepare(1, 2), every=600)
    started(app)
    store.advance_clock(600)
    started(other_app)
    assert (app.admin.stats().total, app.admin.schedules()) == (0, [])


def test_a_declared_schedule_whose_workers_are_down_is_not_removed_and_still_catches_up(app, other_app, add, store):
    app.schedule("sum", add.prepare(1, 2), every=600)
    started(app)
    store.advance_clock(600)
    assert other_app.admin.unschedule("sum") is False
    with pytest.raises(InvalidOption, match="If it is in code, start its worker"):
        other_app.admin.run_schedule("sum")
    started(app)
    assert app.admin.stats().total == 1


@pytest.mark.parametrize(("tasks", "runs"), [(["other"], 0), (["another app's"], 1), ([], 1)])
def test_only_a_worker_of_its_own_app_shows_that_a_schedule_was_removed(app, other_app, add, store, tasks, runs):
    app.task(lambda: None, name="other")
    app.schedule("sum", add.prepare(1, 2), every=600)
    for name in tasks:
        other_app.task(lambda: None, name=name)
    with app.worker():
        pass
    with other_app.worker():
        store.advance_clock(600)
    started(app)
    assert app.admin.stats().total == runs


def test_a_worker_that_was_only_out_of_touch_still_catches_up(app, other_app, add, store):
    app.schedule("sum", add.prepare(1, 2), every=600)
    fire = started(app)  # It has no lease.
    other_app.task(lambda: None, name="add")
    with other_app.worker():
        store.advance_clock(600)
    fire()
    assert app.admin.stats().total == 1


def test_a_waiting_job_of_a_unique_task_stands_for_a_tick(app, store):
    refresh = app.task(lambda: None, name="refresh", unique=True)
    waiting = refresh.enqueue()
    app.admin.schedule("refresh", refresh.prepare(), every=600)
    store.advance_clock(600)
    started(app)
    [info] = app.admin.schedules()
    assert [job.id for job in app.admin.jobs()] == [waiting.id]
    assert (info.last_job_id, info.last_state) == (waiting.id, "pending")


@pytest.mark.parametrize("how", ["stood for a tick", "was followed by a run by hand"])
def test_a_tick_does_not_overlap_a_job_that(app, store, how):
    gate = threading.Event()
    refresh = app.task(lambda: gate.wait(PATIENCE), name="refresh", unique=how == "stood for a tick")
    if how == "stood for a tick":
        refresh.enqueue()
    app.admin.schedule("refresh", refresh.prepare(), every=600)
    store.advance_clock(600)
    started(app)
    if how == "was followed by a run by hand":
        app.admin.run_schedule("refresh").cancel()
    jobs = app.admin.stats().total

    def tick():
        store.advance_clock(600)
        until(lambda: app.admin.schedules()[0].next_run.timestamp() > store.now())
        return app.admin.stats().total

    app._client.adopt(type(app.settings)(**vars(app.settings) | {"lease_timeout": 36_000}))
    with app.worker():
        [running] = until(lambda: app.admin.jobs(state="running"))
        during = tick()
        gate.set()
        app.job(running.id).result(PATIENCE)
        assert (during, tick()) == (jobs, jobs + 1)


@pytest.mark.parametrize("month", [3, 10], ids=["spring", "autumn"])
def test_daily_schedules_make_one_job_a_day_through_a_clock_change(app, add, store, month):
    # The clocks change on the last Sunday, at 01:00 in London and at 02:00 in Berlin.
    end = datetime(datetime.now(UTC).year + 1, month, 31, tzinfo=UTC)
    sunday = end - timedelta(days=end.isoweekday() % 7)
    store.advance_clock((sunday - timedelta(hours=36)).timestamp() - store.now())
    for hour, zone in ((1, "Europe/London"), (2, "Europe/Berlin")):
        app.admin.schedule(zone, add.prepare(hour, 30), cron=f"30 {hour} * * *", tz=zone, overlap=True)
    for day in (1, 2, 3):
        # Every look is a new worker's, which knows only what the store does. Some fall within the repeated hour.
        for hours in (12, *[0.25] * 8, 10):
            store.advance_clock(hours * 3_600)
            started(app)
        assert Counter(job.args["a"] for job in app.admin.jobs()) == {1: day, 2: day}


def test_new_timing_has_missed_nothing_and_old_code_does_not_undo_it(app, other_app, add, store):
    app.schedule("sum", add.prepare(1, 2), every=6_000)
    old = started(app)
    store.advance_clock(3_000)
    other_app.schedule("sum", other_app.ref("add").prepare(3, 4), every=600)
    new = started(other_app)
    before = store.documents(Kind.SCHEDULE)
    old()
    assert (store.documents(Kind.SCHEDULE), app.admin.stats().total) == (before, 0)
    store.advance_clock(600)
    new()
    assert [job.args for job in app.admin.jobs()] == [{"0": 3, "1": 4}]


def test_storing_a_schedule_again_keeps_its_ticks_and_removing_it_ends_them(app, add, store):
    app.admin.schedule("sum", add.prepare(1, 2), every=600)
    [before] = app.admin.schedules()
    store.advance_clock(300)
    app.admin.schedule(" sum ", add.prepare(3, 4), every=600)
    [after] = app.admin.schedules()
    assert (after.next_run, after.args, after.every, after.declared) == (before.next_run, {"a": 3, "b": 4}, 600, False)

    assert [app.admin.unschedule("sum") for _ in range(2)] == [True, False]
    store.advance_clock(600)
    started(app)
    assert app.admin.stats().total == 0


def test_more_schedules_than_one_look_takes_all_fire(app, add, store):
    for n in range(120):
        app.admin.schedule(f"sum-{n}", add.prepare(n, 0), cron="@hourly")
    store.advance_clock(3_600)
    started(app)
    assert sorted(job.args["a"] for job in app.admin.jobs(limit=200)) == [*range(120)]


def test_an_unreadable_schedule_is_reported_and_the_others_go_on(app, add, store, caplog):
    store.swap(Kind.SCHEDULE, [Swap("broken", None, b"\xc1", due_at=0)])
    app.admin.schedule("sum", add.prepare(1, 2), every=600)
    store.advance_clock(600)
    started(app)
    assert app.admin.stats().total == 1
    assert "Schedule 'broken' cannot be read" in caplog.text
    assert app.admin.unschedule("broken")


def test_a_worker_hears_of_a_new_schedule_and_its_job_knows_its_tick_in_every_attempt(app, store):
    app._client.adopt(type(app.settings)(**vars(app.settings) | {"poll_interval": 3_600}))
    seen = []

    @app.task(backoff=0)
    def report() -> None:
        seen.append((current_job().scheduled_for, current_job().meta))
        assert len(seen) > 1

    with app.worker():
        app.admin.schedule("daily", report.using(meta={"by": "ops"}).prepare(), cron="0 3 * * *", tz="Asia/Tokyo")
        tick = app.admin.schedules()[0].next_run
        store_of(app._client).advance_clock(86_400)
        until(lambda: app.admin.schedules()[0].last_state == "completed")
    [info] = app.admin.schedules()
    assert seen == [(tick, {"by": "ops"})] * 2
    assert (tick.hour, info.last_run, info.next_run) == (18, tick, tick + timedelta(days=1))


def test_a_declared_schedule_is_in_force_while_its_worker_lives(app, other_app, add):
    app.schedule("sum", add.prepare(1, 2), cron="@yearly")
    with app.worker():
        [before] = other_app.admin.schedules()
        assert (before.declared, before.cron, before.tz, before.last_run) == (True, "@yearly", "UTC", None)
        job = other_app.admin.run_schedule("sum")
        assert job.result(PATIENCE) == 3
        [after] = other_app.admin.schedules()
        assert (after.last_job_id, after.next_run) == (job.id, before.next_run)
        with pytest.raises(InvalidOption, match="declared in the code of a live worker"):
            other_app.admin.unschedule("sum")
        with pytest.raises(InvalidOption, match="declared in the code of a live worker"):
            other_app.admin.schedule("sum", add.prepare(0, 0), every=1)
        with pytest.raises(InvalidOption, match="Did you mean 'sum'"):
            other_app.admin.run_schedule("summ")
    assert other_app.admin.schedules() == []


@pytest.mark.stores("sqlite")
def test_a_declaration_leaves_a_stored_schedule_of_its_name_in_force(app, add, caplog):
    app.admin.schedule("sum", add.prepare(1, 2), every=600)
    app.schedule("sum", add.prepare(3, 4), every=60)
    with caplog.at_level(logging.WARNING):
        started(app)()
    assert [each.every for each in app.admin.schedules()] == [600]
    assert caplog.text.count("its declaration in code is ignored") == 1


@pytest.mark.parametrize(
    "options", [{"idempotency_key": "k"}, {"at": datetime(2030, 1, 1, tzinfo=UTC)}, {"after": "0" * 32}]
)
def test_a_job_that_suits_one_run_only_is_refused(unused, options):
    with pytest.raises(InvalidOption, match=f"cannot have {next(iter(options))}"):
        unused.schedule("once", unused.ref("task").using(**options).prepare(), every=5)


def test_a_schedule_needs_a_prepared_job_and_a_name_of_its_own(unused):
    with pytest.raises(InvalidJob, match=r"what task.prepare\(...\) returns"):
        unused.schedule("poll", unused.ref("task"), every=5)
    unused.schedule("poll", unused.ref("task").prepare(), every=5)
    with pytest.raises(InvalidOption, match="declared already"):
        unused.schedule("poll", unused.ref("task").prepare(), every=6)
