"""Rows that someone has edited by hand. Columns have types, so only what is inside them can be wrong."""

import pytest

from tests.support.waiting import PATIENCE, until

pytestmark = pytest.mark.stores("postgres")

FATAL = [r"payload = '\xff00'", "payload = '[1, 2'", "format = 'pickle'"]
HARMLESS = [r"history = '\xc1'", r"history = '\x9101'", "meta = 'nonsense'", r"progress = '\xff'", r"log = '\xff'"]
HARMLESS += ["created_at = 'NaN'", "expires_at = 'Infinity'"]


def test_damaged_rows_are_reported_and_the_jobs_around_them_run(app, sql):
    echo = app.task(lambda text: text, name="echo")
    jobs = {damage: echo.enqueue(damage) for damage in FATAL + HARMLESS}
    for damage, job in jobs.items():
        sql(f"UPDATE {{}}.jobs SET {damage} WHERE id = '{job.id}'")
    healthy = echo.enqueue("healthy")
    assert len(app.admin.jobs()) == len(jobs) + 1

    with app.worker():
        assert healthy.result(PATIENCE) == "healthy"
        assert [jobs[damage].result(PATIENCE) for damage in HARMLESS] == HARMLESS
        until(lambda: len(app.admin.jobs(state="dead")) == len(FATAL))
    assert all(jobs[damage].info().error for damage in FATAL)


def test_a_damaged_worker_is_left_out_until_its_next_heartbeat(store, worker, sql):
    sql("UPDATE {}.workers SET profile = '7'")
    assert store.workers() == []
    store.heartbeat(worker.profile, 3600)
    assert [each.profile for each in store.workers()] == [worker.profile]


@pytest.mark.parametrize("run_at", ["'Infinity'", "'NaN'", "run_at * 1000"])
def test_a_job_whose_time_is_no_date_is_listed_as_damaged_and_delays_no_other(app, sql, run_at):
    echo = app.task(lambda text: text, name="echo")
    job = echo.using(delay=60).enqueue("damaged")
    sql(f"UPDATE {{}}.jobs SET run_at = {run_at}")
    with app.worker():
        assert [echo.using(delay=delay).enqueue("healthy").result(PATIENCE) for delay in (0, 0.05)] == ["healthy"] * 2
    assert (len(app.admin.jobs()), job.info().error) == (3, "damaged in the store: times")
