"""What workers record for charts, metrics and the grouping of dead jobs."""

import json
import math

import pytest

from tests.support.waiting import PATIENCE, until
from treadle import Outcome
from treadle._model.rules import totals


def test_durations_come_back_as_histograms():
    runs = [0.0005] * 50 + [2.0] * 49 + [1e6]
    stored = totals.of_attempts({("add", "sums", Outcome.COMPLETED): (runs, [-0.001] * 100)})
    lasting, minute = totals.read(stored.lasting), totals.read(stored.minutely, stored.minutely)
    run = lasting.run["add"]

    assert lasting.attempts == {("add", "completed"): 100}
    assert (run.sum, run.cumulative()[0], run.cumulative()[-1]) == (
        pytest.approx(sum(runs)),
        (0.001, 50),
        (math.inf, 100),
    )
    assert (run.quantile(0.25), run.quantile(0.99), run.quantile(1)) == (0.0005, 2.5, 21_600)
    assert (lasting.wait["sums"].sum, minute.run[""].total, totals.Histogram().quantile(0.5)) == (0, 200, None)


def test_a_worker_counts_every_attempt_by_the_time_it_has_stopped(app, add, store):
    fail = app.task(lambda: 1 / 0, name="fail", retries=1, backoff=0)
    jobs = [*app.enqueue_many(add.prepare(n, 0) for n in range(50)), fail.enqueue()]
    with app.worker():
        until(lambda: all(job.info().finished_at for job in jobs))
        add.enqueue(0, 0).result(PATIENCE)

    lasting, minutes = totals.read(store.lasting_totals()), totals.read(*store.minutes(0).values())
    assert lasting.attempts == {("add", "completed"): 51, ("fail", "failed"): 2}
    assert (lasting.wait["default"].total, minutes.run[""].total) == (53, 53)


def test_dead_jobs_are_grouped_by_the_type_of_error_and_the_line_of_the_task(app, store):
    @app.task(name="parse", retries=0)
    def parse(text: str) -> None:
        if not text:
            raise ValueError(text)
        json.loads(text)

    jobs = [parse.enqueue(text) for text in ("{", "[1,", "")]
    with app.worker():
        until(lambda: all(job.info().state == "dead" for job in jobs))

    line = parse.__code__.co_firstlineno
    assert {(each.cause, each.jobs) for each in store.causes()} == {
        (f"ValueError at test_totals.py:{line + 3}", 1),
        (f"JSONDecodeError at test_totals.py:{line + 4}", 2),
    }
